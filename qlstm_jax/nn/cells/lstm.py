"""The classical LSTM cell."""

from typing import Any, Self

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from qlstm_jax.nn.cells.base import Cell
from qlstm_jax.settings import Settings


class LSTMCell(Cell):
    """Flax's own LSTM cell, as the classical control."""

    def __init__(self, in_features: int, hidden_features: int, *, rngs: nnx.Rngs) -> None:
        self.in_features = in_features
        self.hidden_features = self.out_features = hidden_features
        dtype = jnp.result_type(float)
        self.lstm = nnx.OptimizedLSTMCell(
            in_features, hidden_features, param_dtype=dtype, rngs=rngs
        )
        # The forget gate starts as open as the quantum cells' does.
        bias = self.lstm.dense_h.bias
        assert bias is not None
        bias[...] = bias[...].at[hidden_features : 2 * hidden_features].set(1.0)

    @classmethod
    def build(
        cls, settings: Settings, in_features: int, circuit: object, engine: object, rngs: nnx.Rngs
    ) -> Self:
        return cls(in_features, settings.hidden_size, rngs=rngs)

    def __call__(self, carry: Any, inputs: Array) -> tuple[Any, Array]:
        return self.lstm(carry, inputs)
