"""Recurrent layers over tokens, and the loss of the tasks that write them."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint, cell_class
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.loop.scan import Advance
from qlstm_jax.nn.stack import Carries


class Reader(nnx.Module):
    """A learned vector for each token, and the recurrent layers that read them."""

    def __init__(
        self, blueprint: Blueprint, tokens: int, width: int, rngs: nnx.Rngs, both_ways: bool = False
    ) -> None:
        if reason := cell_class(blueprint.settings).refuses_text:
            raise InputError(reason)
        self.embedding = nnx.Param(0.5 * jax.random.normal(rngs.params(), (tokens, width)))
        self.rnn = blueprint.stack(width, rngs, both_ways)
        self.out_features = self.rnn.out_features

    def __call__(
        self,
        tokens: Int[Array, "batch time"],
        lengths: Int[Array, " batch"],
        carry: Carries | None = None,
    ) -> tuple[Carries | None, Float[Array, "batch time out"]]:
        layout = Layout.padded(lengths, tokens.shape[1])
        return self.rnn(self.embedding[...], layout, carry, tokens)

    def stepper(self, batch: int, steps: int) -> Advance:
        """As `Stack.stepper`, for a loop that chooses each token from the last output."""
        vectors = self.embedding[...]
        step = self.rnn.stepper(batch, steps, vectors.dtype)
        return lambda carry, tokens, place: step(carry, vectors[tokens], place)


def cross_entropy(
    logits: Float[Array, "batch time tokens"],
    targets: Int[Array, "batch time"],
    lengths: Int[Array, " batch"],
) -> Float[Array, " batch"]:
    """The loss summed over each row's first ``lengths`` places."""
    # A one-hot sum fuses with the softmax, where a gather's gradient is a slow scatter.
    right = jnp.where(targets[..., None] == jnp.arange(logits.shape[-1]), logits, 0).sum(axis=-1)
    real = jnp.arange(targets.shape[1]) < lengths[:, None]
    return jnp.where(real, jax.nn.logsumexp(logits, axis=-1) - right, 0).sum(axis=1)
