"""The model that reads one row a step."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Key

from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.cells.lstm import LSTMCell
from qlstm_jax.nn.cells.mapped import MappedCell
from qlstm_jax.tasks.per_step import StepHead
from qlstm_jax.tasks.protocol import Part
from qlstm_jax.tasks.sequences.settings import SequencesSettings


class Sizes(NamedTuple):
    inputs: int
    outputs: int
    window: int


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
        super().__init__(blueprint, sizes.inputs, sizes.outputs, settings.bidirectional, rngs)
        for cell in self.rnn.cells:
            _vary_memory(cell, sizes.window / 2)
        self.jitter = settings.jitter

    def __call__(
        self, part: Part, keys: Key[Array, " batch"] | None = None
    ) -> Float[Array, "batch time outputs"]:
        x = part["inputs"]
        if keys is not None and self.jitter:
            for_noise, keys = jax.vmap(jax.random.split)(keys).T
            noise = jax.vmap(lambda key: jax.random.uniform(key, x.shape[1:], minval=-1))(for_noise)
            x += self.jitter * math.sqrt(3) * noise
        return self.answer(x, part["lengths"], keys)
