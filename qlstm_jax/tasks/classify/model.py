"""The QSA-QLSTM: complex embedding, recurrent layers, pooling, and a logit for each class."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, Key

from qlstm_jax.nn import pooling
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.embedding import ComplexEmbedding, dropout
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.maps import linear
from qlstm_jax.tasks.classify.settings import ClassifySettings

Packed = dict[str, Array]
"""One part of what `packing.Packer.pack` gives."""


class Classifier(nnx.Module):
    """From a packed batch to a logit for each class. ``keys``, one a text, turn dropout on."""

    def __init__(
        self,
        blueprint: Blueprint,
        settings: ClassifySettings,
        sizes: tuple[int, int, int],
        rngs: nnx.Rngs,
    ) -> None:
        n_terms, vector_size, n_classes = sizes
        learned = settings.embeddings == "learned"
        self.embed = ComplexEmbedding(
            n_terms, vector_size, learned or settings.tune_embeddings, rngs
        )
        self.rnn = blueprint.stack(2 * vector_size, rngs, settings.bidirectional)
        width = self.rnn.out_features
        pooled = pooling.Sizes(width, settings.bidirectional, settings.attention_qubits)
        self.attention = pooling.named(settings.pooling)(blueprint, pooled, rngs)
        """The pooling, of whatever kind. Stored weights have this name in their paths."""
        self.paired = learned and settings.word_pairs > 0
        self.dropout, self.word_dropout = settings.dropout, settings.word_dropout
        # Two classes need one logit, which makes the loss the binary cross-entropy.
        self.head = linear(width, 1 if n_classes == 2 else n_classes, rngs)

    def read(
        self, part: Packed, keys: Key[Array, " batch"] | None = None
    ) -> tuple[Float[Array, "rows time width"], Layout]:
        """The state at each token, and where the texts lie."""
        layout, tokens = Layout(part["starts"], part["lengths"], part["owners"]), part["tokens"]
        words = part["words"]
        vectors = self.embed(words, part["endings"]) if self.paired else self.embed(words)
        if keys is not None and self.word_dropout:
            tokens = jnp.where(_dropped_words(part, keys, self.word_dropout), 0, tokens)
            vectors = vectors / (1 - self.word_dropout)
        return self.rnn(vectors, layout, tokens=tokens)[1], layout

    def __call__(
        self, part: Packed, keys: Key[Array, " batch"] | None = None
    ) -> Float[Array, "batch classes"]:
        pooled = self.attention(*self.read(part, keys))
        logits = self.head(pooled if keys is None else dropout(pooled, self.dropout, keys))
        if self.head.out_features == 1:
            return jnp.pad(logits, ((0, 0), (1, 0)))  # the first class's logit is 0
        # Among many classes a logit must grow further, and Adam's steps do not grow with it.
        return logits * (self.head.out_features - 1) ** 0.5

    def probabilities(self, part: Packed) -> Float[Array, "batch classes"]:
        return jax.nn.softmax(self(part))

    def token_weights(self, part: Packed) -> Float[Array, "rows time"]:
        return self.attention.weigh(*self.read(part))


def _dropped_words(
    part: Packed, keys: Key[Array, " batch"], rate: float
) -> Int[Array, "rows time"]:
    """Which tokens to drop. The draw depends on the text and the word, never on the packing."""

    def draw(owner: Array, word: Array) -> Array:
        # Dropout on the pooled vector uses the key itself, and the low numbers under it.
        return jax.random.bernoulli(jax.random.fold_in(keys[owner], ~word), rate)

    return jnp.vectorize(draw)(part["owners"], part["words"][part["tokens"]])
