"""A character language model, trained by truncated backpropagation through time.

The text is cut into ``batch_size`` lanes, and each optimiser step takes the next chunk of each.
Gradients stop at a chunk's start, but the state passes on, and checkpoints hold it. Each epoch
starts its lanes from zeros, at a new offset.

Every held-out character is scored once. A lane has at least about 1,000 characters and starts with
no context, so the figure depends slightly on ``batch_size``. ``loss`` is in nats a character;
divide it by ln 2 for bits. Characters outside the vocabulary are counted in a warning and scored as
one symbol, by the baselines too. With a large alphabet such as Chinese, ``--min-count 2`` lets the
model train on that symbol. A sample never holds it.

The baselines are interpolated Kneser-Ney models. Their discount is chosen on the validation text,
or is 0.75 if there is none.

A prompt is read as the start of a line. The same seed and prompts give the same text, and a
repeated prompt gets a new sample. A temperature of 0 always takes the likeliest character.
"""

import functools
import math
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from flax import nnx
from jaxtyping import Int

from qlstm_jax.console import command, option, say
from qlstm_jax.data.datasets.splits import held_out
from qlstm_jax.data.source import Source
from qlstm_jax.data.text.vocabulary import UNKNOWN, Ragged, Vocabulary
from qlstm_jax.data.wording import some
from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.language import cross_entropy
from qlstm_jax.nn.stack import Carries
from qlstm_jax.tasks.base import Figures, Splits, Task
from qlstm_jax.tasks.lm import KIND
from qlstm_jax.tasks.lm.model import LanguageModel
from qlstm_jax.tasks.lm.reading import Corpus
from qlstm_jax.tasks.lm.settings import LMSettings
from qlstm_jax.tasks.ngrams import Grams, NGrams, perplexity
from qlstm_jax.tasks.protocol import Part, Result, TrainingPass

START = "\n"
"""Read before every split and every prompt, so that the first character is predicted too."""
_FIRST_CHARACTER = UNKNOWN + 1
_LEAST_SCORED_LANE = 1024
_ROUND_STEPS = 128
"""Sampling takes a multiple of so many, so that other prompts and lengths share a compilation."""


@dataclass(frozen=True, eq=False)
class Chunks:
    """A text's ids after `START`'s, as consecutive examples of ``length`` characters.

    The text is cut into lanes, one for each row of a batch. A batch takes the next chunk of every
    lane, so a row's state always belongs to the characters just before.
    """

    ids: Int[np.ndarray, " characters+1"]
    length: int

    def __len__(self) -> int:
        return math.ceil((len(self.ids) - 1) / self.length)

    def batches(self, size: int, rng: np.random.Generator | None) -> list[np.ndarray]:
        chunks = np.arange(len(self))
        if rng is None:  # a lane starts with no context, so a short text is scored in few
            size = max(1, min(size, len(self.ids) // _LEAST_SCORED_LANE))
        else:
            chunks = np.roll(chunks, rng.integers(len(chunks)))
        lanes = np.array_split(chunks, size)  # the longer ones come first, so rows keep their place
        firsts = np.cumsum([0, *map(len, lanes[:-1])])
        return [chunks[firsts[: len(chunks) - step * size] + step] for step in range(len(lanes[0]))]

    def collate(self, ids: np.ndarray) -> Part:
        places = ids[..., None].astype(np.int64) * self.length + np.arange(self.length + 1)
        return {"tokens": self.ids.take(places, mode="clip"), "lengths": self._lengths(ids)}

    def tokens(self, ids: np.ndarray) -> int:
        return int(self._lengths(ids).sum())

    def grams(self, order: int) -> Grams:
        """Each character with those before it, nearest first."""
        padded = np.pad(self.ids, (order - 2, 0), mode="edge")
        return np.lib.stride_tricks.sliding_window_view(padded, order)[:, ::-1]

    def _lengths(self, ids: np.ndarray) -> np.ndarray:
        left = len(self.ids) - 1 - ids.astype(np.int64) * self.length
        return np.where(ids >= 0, np.minimum(left, self.length), 0).astype(np.int32)


def _divide(text: str, settings: LMSettings) -> tuple[str, str, str]:
    """The training, validation and test text, in that order in the file."""
    text = text[: settings.limit]
    val, test = held_out(len(text), 2, settings, "the text", "characters")
    train = len(text) - val - test
    return text[:train], text[train : train + val], text[train + val :]


class LM(Task[LMSettings, Corpus]):
    """``fitted`` holds the characters of the training text."""

    kind = KIND

    @classmethod
    def fit(cls, settings: LMSettings, data: Corpus) -> dict[str, Any]:
        text = _divide(data.text, settings)[0]
        vocabulary = Vocabulary.fit([text], settings.vocab_size, settings.min_count)
        return {"vocabulary": vocabulary.tokens}

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.fitted["vocabulary"])

    def _encode(self, text: str, name: str, fate: str) -> np.ndarray:
        ids = self.vocabulary.encode([START + text]).values  # a string is a list of characters
        if len(places := np.flatnonzero(ids[1:] == UNKNOWN)):
            shown = some(dict.fromkeys(repr(text[place]) for place in places))
            say(
                f"warning: {len(places):,} of {len(text):,} characters in the {name} are unknown "
                f"to the model ({shown}), and are {fate} as one symbol"
            )
        return ids

    def _chunks(self, text: str, name: str) -> Chunks:
        return Chunks(self._encode(text, name, "scored"), self.settings.chunk_length)

    def splits(self, data: Corpus) -> Splits[Chunks]:
        if self.settings.limit is not None and self.settings.limit < len(data.text):
            say(
                f"{option('limit', self.settings.limit)}: took the first "
                f"{self.settings.limit:,} of {len(data.text):,} characters"
            )
        train, val, test = _divide(data.text, self.settings)
        return Splits(
            self._chunks(train, "training text"),
            self._chunks(val, "validation text") if val else None,
            self._chunks(test, "test text"),
        )

    def examples(self, data: Corpus) -> Chunks:
        return self._chunks(data.text, "text")

    def build(self, blueprint: Blueprint, rngs: nnx.Rngs) -> LanguageModel:
        return LanguageModel(blueprint, len(self.vocabulary), self.settings.embedding_size, rngs)

    def initial_carry(self, model: LanguageModel, size: int) -> Carries:
        return model.reader.rnn.initial_carry(size)

    def forward(
        self, model: LanguageModel, part: Part, carry: Carries, training: TrainingPass | None
    ) -> Result:
        tokens, lengths = part["tokens"], part["lengths"]
        after, logits = model(
            tokens[:, :-1], lengths, carry, None if training is None else training.keys
        )
        loss = cross_entropy(logits, tokens[:, 1:], lengths)
        return Result(loss, lengths.astype(loss.dtype), {}, after)

    def metrics(self, examples: Chunks, outputs: dict[str, np.ndarray], loss: float) -> Figures:
        return {"perplexity": perplexity(loss)}

    def baselines(self, splits: Splits[Chunks]) -> dict[str, Figures]:
        def figures(order: int) -> Figures:
            train, test = splits.train.grams(order), splits.test.grams(order)
            val = None if splits.val is None else splits.val.grams(order)
            return NGrams(train, val, test, len(self.vocabulary) - 1).figures()

        return {"bigram": figures(2), "trigram": figures(3)}

    def predict(
        self, model: LanguageModel, data: Source | None, text: list[str] | None, **options: Any
    ) -> pd.DataFrame:
        length, temperature, seed = options["length"], options["temperature"], options["seed"]
        if data is not None:
            raise InputError(
                f"an lm run continues a prompt, not a file; give one with {option('text')}, or "
                f"score the file with {command('evaluate')}"
            )
        prompts = [""] if text is None else text
        composed = (unicodedata.normalize("NFC", prompt) for prompt in prompts)
        encoded = Ragged.of(self._encode(prompt, "prompt", "read") for prompt in composed)
        needed = int(encoded.lengths.max(initial=0)) + length
        time = _ROUND_STEPS * math.ceil(needed / _ROUND_STEPS)
        sample = self.compiled(LanguageModel.sample, model, first=_FIRST_CHARACTER)
        continuations = []
        for rows in self.prediction_batches(np.arange(len(prompts))):
            tokens, lengths = encoded.padded(rows, time)
            drawn = np.asarray(sample(tokens, lengths, rows, seed, temperature))
            for ids, start in zip(drawn[rows >= 0], lengths, strict=False):
                continuations.append(self.vocabulary.decode(ids[start : start + length]))
        return pd.DataFrame({"prompt": prompts, "continuation": continuations})
