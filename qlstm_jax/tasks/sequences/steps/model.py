"""The model that reads one row a step."""

import math

import jax
from flax import nnx
from jaxtyping import Array, Float, Key

from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.tasks.per_step import StepHead
from qlstm_jax.tasks.protocol import Part
from qlstm_jax.tasks.sequences.settings import SequencesSettings


class StepLabeller(StepHead):
    """``keys``, one a piece, turn on dropout and jitter."""

    def __init__(
        self,
        blueprint: Blueprint,
        settings: SequencesSettings,
        sizes: tuple[int, int],
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(blueprint, *sizes, settings.bidirectional, rngs)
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
