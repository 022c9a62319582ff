"""The tagger."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Key

from qlstm_jax.data.text.vocabulary import PADDING
from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint, cell_class
from qlstm_jax.nn.embedding import dropout
from qlstm_jax.nn.quantum import Frozen
from qlstm_jax.tasks.per_step import StepHead
from qlstm_jax.tasks.protocol import Part
from qlstm_jax.tasks.tag.settings import TagSettings


class Tagger(StepHead):
    """A word's vector is the sum of its clues'. ``keys``, one a piece, turn on dropout."""

    def __init__(
        self, blueprint: Blueprint, settings: TagSettings, sizes: tuple[int, int], rngs: nnx.Rngs
    ) -> None:
        if reason := cell_class(settings).refuses_text:
            raise InputError(reason)
        (clues, tags), width = sizes, settings.embedding_size
        super().__init__(blueprint, width, tags, settings.bidirectional, rngs)
        # Small, so that a rare clue's first random vector is no noise.
        self.embedding = nnx.Param(0.01 * jax.random.normal(rngs.params(), (clues, width)))
        self.hiding = Frozen(jnp.zeros(clues))
        """How likely training is to hide each clue."""

    def __call__(
        self, part: Part, keys: Key[Array, " batch"] | None = None
    ) -> Float[Array, "batch time tags"]:
        ids, shown = part["inputs"], part["inputs"] != PADDING
        if keys is not None:
            for_words, keys = jax.vmap(jax.random.split)(keys).T
            # One draw a word, so that it loses its rarest clues together, as an unseen word does.
            draws = jax.vmap(lambda key: jax.random.uniform(key, (ids.shape[1], 1)))(for_words)
            shown &= draws >= self.hiding[...][ids]
        vectors = jnp.sum(self.embedding[...][ids] * shown[..., None], axis=-2)
        if keys is not None:
            vectors = dropout(vectors, self.dropout, keys)
        return self.answer(vectors, part["lengths"])
