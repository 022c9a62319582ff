"""The model that reads one row a step."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Key

from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.cells.lstm import LSTMCell
from qlstm_jax.nn.cells.mapped import MappedCell
from qlstm_jax.tasks.per_step import StepHead
from qlstm_jax.tasks.protocol import Part
from qlstm_jax.tasks.sequences.model import Sizes, jittered
from qlstm_jax.tasks.sequences.settings import SequencesSettings


def _vary_memory(cell: Any, steps: float) -> None:
    """Start the units as running means over 2 to about so many steps.

    From short memories alone, training often never finds a slow trend under noise.
    """
    if not isinstance(cell, LSTMCell | MappedCell):
        return
    keep = jnp.linspace(0, math.log(max(steps, 1)), cell.hidden_features)
    if isinstance(cell, LSTMCell):  # Flax puts the input gate first
        bias: Any = cell.lstm.dense_h.bias
        bias[...] = bias[...].at[: 2 * len(keep)].set(jnp.concatenate([-keep, keep]))
    elif len(biases := cell.readout_bias[...]) > 1:  # or else all the gates share one
        if "input" in cell.gate_names:
            biases = biases.at[cell.gate_names.index("input")].set(-keep)
        cell.readout_bias[...] = biases.at[0].set(keep)


class StepLabeller(StepHead):
    """``keys``, one a piece, turn on dropout and jitter."""

    def __init__(
        self, blueprint: Blueprint, settings: SequencesSettings, sizes: Sizes, rngs: nnx.Rngs
    ) -> None:
        inputs, window, outputs = sizes
        super().__init__(blueprint, inputs, outputs, settings.bidirectional, rngs)
        for cell in self.rnn.cells:
            _vary_memory(cell, window / 2)
        self.jitter = settings.jitter

    def __call__(
        self, part: Part, keys: Key[Array, " batch"] | None = None
    ) -> Float[Array, "batch time outputs"]:
        x = part["inputs"]
        if keys is not None and self.jitter:
            for_noise, keys = jax.vmap(jax.random.split)(keys).T
            x = jax.vmap(jittered, (0, None, 0))(x, self.jitter, for_noise)
        return self.answer(x, part["lengths"], keys)
