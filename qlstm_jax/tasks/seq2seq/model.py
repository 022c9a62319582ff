"""An encoder and an attention decoder.

The decoder's recurrence reads only the tokens written so far, and attention follows it. So with the
tokens given, the recurrence is one call of the kernel and the attention is two matrix products.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, Key

from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.embedding import dropout
from qlstm_jax.nn.language import Reader, cross_entropy
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.maps import linear
from qlstm_jax.nn.shots import forward_only
from qlstm_jax.nn.stack import Carries

END = 0
"""The padding's id. It also starts and ends whatever a decoder writes."""
MATCHING_WEIGHT = 0.01
_Loop = tuple[int | Array, Carries, Array]
"""In greedy decoding: the place, the state, and the tokens written."""


class Text(NamedTuple):
    """Padded sequences. There is room for `END` after the longest."""

    tokens: Int[Array, "batch time"]
    lengths: Int[Array, " batch"]


class Memory(NamedTuple):
    """What a decoder attends to."""

    states: Float[Array, "batch source width"]
    real: Bool[Array, "batch source"]


def shifted(tokens: Int[Array, "batch time"]) -> Int[Array, "batch time"]:
    """The token before each place: what a decoder reads in order to write ``tokens``."""
    return jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=END)


class Encoder(Reader):
    """Reads in both directions. A text's state is the two directions' last outputs."""

    def __init__(self, blueprint: Blueprint, tokens: int, width: int, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, tokens, width, rngs, both_ways=True)

    def encode(self, text: Text) -> tuple[Float[Array, "batch out"], Memory]:
        _, states = self(*text)
        layout = Layout.padded(text.lengths, states.shape[1])
        return layout.last(states, bidirectional=True), Memory(states, layout.real)


class Decoder(nnx.Module):
    """Writes from an encoder's state, of ``encoded`` features."""

    def __init__(
        self,
        blueprint: Blueprint,
        tokens: int,
        width: int,
        encoded: int,
        rngs: nnx.Rngs,
        attends: bool = True,
    ) -> None:
        self.reader = Reader(blueprint, tokens, width, rngs)
        hidden = self.reader.out_features
        carried = sum(direction.settable for direction in self.reader.rnn.directions)
        if not carried:
            raise InputError(
                "the cell's carry holds no real numbers, so the encoder cannot start the decoder; "
                "give it a state, or use it for another task"
            )
        self.bridge = linear(encoded, carried, rngs)
        if attends:
            self.query = linear(hidden, encoded, rngs)
            self.from_context = linear(encoded, 2 * hidden, rngs, use_bias=False)
        self.from_state = linear(hidden, 2 * hidden, rngs)
        self.dropout = blueprint.settings.dropout
        self.head = linear(2 * hidden, tokens, rngs)

    def __call__(
        self,
        state: Float[Array, "batch width"],
        memory: Memory | None,
        inputs: Text,
        keys: Key[Array, " batch"] | None = None,
    ) -> Float[Array, "batch time tokens"]:
        """The logits of the token after each input."""
        _, outputs = self.reader(*inputs, self._first_carry(state))
        return self._logits(outputs, memory, keys)

    def greedy(
        self, state: Float[Array, "batch width"], memory: Memory, steps: int
    ) -> Int[Array, "batch steps"]:
        """The likeliest token at each step, until every row has written `END`."""
        batch = len(state)
        step = self.reader.stepper(batch, steps)

        def unfinished(loop: _Loop) -> Array:
            place, _, written = loop
            return (place < steps) & ((place == 0) | (written[:, place] != END).any())

        def advance(loop: _Loop) -> _Loop:
            place, carry, written = loop
            carry, y = step(carry, written[:, place], jnp.asarray(place))
            best = self._logits(y[:, None], memory)[:, 0].argmax(axis=-1).astype(written.dtype)
            going = memory.real[:, 0] & ((place == 0) | (written[:, place] != END))
            return place + 1, carry, written.at[:, place + 1].set(jnp.where(going, best, END))

        start: _Loop = 0, self._first_carry(state), jnp.full((batch, steps + 1), END, jnp.int32)
        return jax.lax.while_loop(unfinished, advance, start)[2][:, 1:]

    def _first_carry(self, state: Array) -> Carries:
        """The cells' first carries, which a map of the state sets."""
        cells = self.reader.rnn.directions
        pieces = jax.lax.split(jnp.tanh(self.bridge(state)), [c.settable for c in cells], axis=1)
        return [cell.started(piece) for cell, piece in zip(cells, pieces, strict=True)]

    def _logits(self, outputs: Array, memory: Memory | None, keys: Array | None = None) -> Array:
        features = self.from_state(outputs)
        if memory is not None:
            scores = jnp.einsum(
                "btw,bsw->bts", self.query(outputs), memory.states, precision="highest"
            )
            # Finite, so that a row with no source has a softmax, and a context of zeros.
            scores = jnp.where(memory.real[:, None], scores, -1e9)
            weights = jax.nn.softmax(scores)
            context = jnp.einsum("bts,bsw->btw", weights, memory.states, precision="highest")
            features += self.from_context(context)
        features = jnp.tanh(features)
        return self.head(features if keys is None else dropout(features, self.dropout, keys))


class Matching(nnx.Module):
    """What auto-encoder matching (Luo et al., 2018) adds to an encoder and a decoder."""

    def __init__(
        self, blueprint: Blueprint, tokens: tuple[int, int], width: int, size: int, rngs: nnx.Rngs
    ) -> None:
        self.source_decoder = Decoder(blueprint, tokens[0], width, size, rngs, attends=False)
        self.target_encoder = Encoder(blueprint, tokens[1], width, rngs)
        self.inner, self.outer = linear(size, size, rngs), linear(size, size, rngs)

    def __call__(self, state: Float[Array, "batch width"]) -> Float[Array, "batch width"]:
        """From a source's state to its target's."""
        return self.outer(jnp.tanh(self.inner(state)))


class Translator(nnx.Module):
    """``tokens`` holds the sizes of the source's and the target's vocabulary."""

    def __init__(
        self,
        blueprint: Blueprint,
        tokens: tuple[int, int],
        width: int,
        matching: bool,
        rngs: nnx.Rngs,
    ) -> None:
        self.encoder = Encoder(blueprint, tokens[0], width, rngs)
        encoded = self.encoder.out_features
        self.decoder = Decoder(blueprint, tokens[1], width, encoded, rngs)
        self.matching = Matching(blueprint, tokens, width, encoded, rngs) if matching else None

    def __call__(self, source: Text, target: Text) -> Float[Array, "batch time tokens"]:
        """The logits of each target token and of `END`, given the true tokens before it."""
        state, memory = self.encoder.encode(source)
        return self.decoder(self._mapped(state), memory, _inputs(target))

    def translate(self, source: Text, steps: int) -> Int[Array, "batch steps"]:
        """Greedy decoding. An empty source gives an empty target."""
        state, memory = self.encoder.encode(source)
        return self.decoder.greedy(self._mapped(state), memory, steps)

    def training_loss(
        self, source: Text, target: Text, keys: Key[Array, " batch"], forcing: Array | None
    ) -> Float[Array, " batch"]:
        """Each pair's summed loss. A decoder input is the true token with chance ``forcing``.

        Otherwise it is the model's own guess, from a first pass that reads only true tokens.
        """
        for_inputs, for_dropout = jax.vmap(jax.random.split, out_axes=1)(keys)
        state, memory = self.encoder.encode(source)
        mapped, inputs = self._mapped(state), _inputs(target)
        if forcing is not None:
            decoder, given = forward_only(self.decoder), jax.lax.stop_gradient((mapped, memory))
            own = shifted(decoder(*given, inputs).argmax(axis=-1).astype(inputs.tokens.dtype))
            chances = jax.vmap(lambda key: jax.random.uniform(key, own.shape[1:]))(for_inputs)
            inputs = inputs._replace(tokens=jnp.where(chances < forcing, inputs.tokens, own))
        loss = text_loss(self.decoder(mapped, memory, inputs, for_dropout), target)
        if self.matching is None:
            return loss
        # The auto-encoders get no attention, which would let them copy and leave the state empty.
        wanted, _ = self.matching.target_encoder.encode(target)
        loss += text_loss(self.matching.source_decoder(state, None, _inputs(source)), source)
        loss += text_loss(self.decoder(wanted, None, _inputs(target)), target)
        return loss + MATCHING_WEIGHT * jnp.square(mapped - wanted).sum(axis=-1)

    def _mapped(self, state: Array) -> Array:
        return state if self.matching is None else self.matching(state)


def _inputs(text: Text) -> Text:
    return Text(shifted(text.tokens), text.lengths + 1)


def text_loss(logits: Float[Array, "batch time tokens"], text: Text) -> Float[Array, " batch"]:
    """The cross-entropy of each text's tokens and its `END`, summed."""
    return cross_entropy(logits, text.tokens, text.lengths + 1)
