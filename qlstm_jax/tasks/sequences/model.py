"""Overlapping windows, recurrent layers, three poolings, and a linear map."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, Key

from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.embedding import dropout
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.maps import linear
from qlstm_jax.tasks.labelling import calm_stack, narrowed
from qlstm_jax.tasks.protocol import Part
from qlstm_jax.tasks.sequences.settings import SequencesSettings

Sizes = tuple[int, int, int]
"""The inputs at each step, the patch or the window, and the outputs."""


def jittered(x: Array, deviation: float, key: Array) -> Array:
    """With uniform noise. JAX draws each entry from its own place, so padding changes none."""
    return x + deviation * math.sqrt(3) * jax.random.uniform(key, x.shape, minval=-1)


class Labeller(nnx.Module):
    """From a padded batch to its logits, or to one standardised number each.

    ``keys``, one a sequence, turn on dropout, jitter and stretching.
    """

    def __init__(
        self, blueprint: Blueprint, settings: SequencesSettings, sizes: Sizes, rngs: nnx.Rngs
    ) -> None:
        inputs, self.patch, outputs = sizes
        self.window = max(2 * self.patch, 3)
        self.rnn = calm_stack(blueprint, self.window * inputs, settings.bidirectional, rngs)
        self.bidirectional = settings.bidirectional
        self.head = linear(3 * self.rnn.out_features, outputs, rngs)
        self.dropout = settings.dropout
        self.jitter, self.stretch = settings.jitter, settings.stretch

    def windows(
        self, values: Float[Array, "time inputs"], length: Int[Array, ""], key: Array | None
    ) -> tuple[Float[Array, "steps window*inputs"], Int[Array, ""]]:
        """What the cell reads at each of its steps, and how many of those the sequence fills.

        A window is centred on its patch. Past either end, it repeats the value at that end.
        """
        slowest = 1 if key is None else 1 + self.stretch
        steps = math.ceil(len(values) * slowest / self.patch)
        lags = jnp.arange(self.window) - (self.window - self.patch) // 2
        places, filled = self.patch * jnp.arange(steps)[:, None] + lags, -(-length // self.patch)
        if key is not None and self.stretch:
            pace, shift = jax.random.uniform(jax.random.fold_in(key, 0), (2,), minval=-1)
            pace = slowest**pace
            places = jnp.round(places * pace + shift * (self.patch - 1) / 2).astype(int)
            filled = jnp.minimum(jnp.ceil(length / (self.patch * pace)).astype(int), steps)
        read = values[jnp.clip(places, 0, jnp.maximum(length - 1, 0))].reshape(steps, -1)
        if key is not None and self.jitter:
            read = jittered(read, self.jitter, jax.random.fold_in(key, 1))
        return narrowed(read), filled

    def __call__(
        self, part: Part, keys: Key[Array, " batch"] | None = None
    ) -> Float[Array, "batch outputs"]:
        for_windows, for_dropout = None, None
        if keys is not None:
            for_windows, for_dropout = jax.vmap(jax.random.split)(keys).T
        x, lengths = jax.vmap(self.windows)(part["values"], part["lengths"], for_windows)
        layout = Layout.padded(lengths, x.shape[1])
        states = self.rnn(x, layout)[1]
        real = layout.real[..., None]
        mean = states.sum(axis=1) / jnp.maximum(lengths, 1)[:, None].astype(states.dtype)
        highest = jnp.where(real[:, 0], jnp.where(real, states, -jnp.inf).max(axis=1), -1)
        pooled = jnp.concatenate([mean, highest, layout.last(states, self.bidirectional)], axis=1)
        if for_dropout is not None:
            pooled = dropout(pooled, self.dropout, for_dropout)
        return self.head(pooled)
