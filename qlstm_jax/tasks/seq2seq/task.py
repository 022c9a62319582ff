"""From one sequence to another, by characters or by words.

``words`` keeps case, and makes each punctuation mark a token. A token includes the space before it,
so predictions are spaced as the targets are. Use ``characters`` for scripts without spaces.

Scheduled teacher forcing takes two passes. The first, without a gradient, reads the true tokens and
gives the model's own guess at each place. The second reads a random mix of the two, and is trained.
The share of true tokens falls linearly from 1 to ``teacher_forcing`` over the planned epochs.
``--teacher-forcing 1`` skips the first pass.

``--matching`` (Luo et al., 2018) adds a source decoder, a target encoder and an MLP. With h the
source's state and s the target's, ``train_loss`` then sums four terms: the cross-entropy of the
source decoded from h, that of the target decoded from s, 0.01 ‖MLP(h) − s‖², and that of the target
decoded from MLP(h). Only the last uses attention, and the other figures hold it alone.

``loss`` is the mean cross-entropy over the target's tokens and its end, given the true tokens
before. Decoding is greedy, and stops at ``max_length``. A target with an unknown token never
matches, and such a token is written as ``<unk>``, or by characters as ``�``. In predicting, a
source over ``max_length`` is read in full, and an empty one gives an empty prediction.

The baselines are Kneser-Ney models, with the discount chosen on the validation split. ``trigram``
reads the two target tokens before. ``aligned`` reads the one before, and the source token at the
same relative place with its two neighbours.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
import regex
from flax import nnx

from qlstm_jax.console import option, say
from qlstm_jax.data.source import Source
from qlstm_jax.data.text.vocabulary import UNKNOWN, Ragged, Vocabulary
from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.tasks.base import Figures, Splits, Task
from qlstm_jax.tasks.ngrams import Grams, NGrams, perplexity
from qlstm_jax.tasks.protocol import Part, Result, TrainingPass
from qlstm_jax.tasks.seq2seq import KIND
from qlstm_jax.tasks.seq2seq.buckets import Bucketed, bucket_shapes
from qlstm_jax.tasks.seq2seq.model import END, Text, Translator, text_loss
from qlstm_jax.tasks.seq2seq.reading import Pairs, normalise, read_sources
from qlstm_jax.tasks.seq2seq.settings import Seq2SeqSettings

_WORD = regex.compile(r" ?(?:\w+|\S)")
_GRAM = "token", "last", "last but one", "source", "source's right", "source's left"
"""The columns that `_grams` gives."""


def cut(text: str, unit: str) -> list[str]:
    """Tokens that join up to the text again: a word or a mark keeps the space before it.

    >>> cut("Wait, Ann", "words")
    [' Wait', ',', ' Ann']
    """
    return _WORD.findall(f" {text}") if unit == "words" else list(text)


@dataclass(frozen=True)
class Side:
    """How the sources, or the targets, become ids and back."""

    name: str
    unit: str
    vocabulary: Vocabulary

    def encode(self, texts: list[str]) -> Ragged:
        encoded = self.vocabulary.encode(cut(text, self.unit) for text in texts)
        if unknown := np.count_nonzero(encoded.values == UNKNOWN):
            say(
                f"{unknown:,} of {len(encoded.values):,} {self.name} {self.unit} are unknown to "
                "the model, and count as one symbol"
            )
        return encoded

    def decode(self, ids: np.ndarray) -> str:
        if self.unit == "words":
            return self.vocabulary.decode(ids, " <unk>").removeprefix(" ")
        return self.vocabulary.decode(ids)


class Seq2Seq(Task[Seq2SeqSettings, Pairs]):
    """``fitted`` holds the source's and the target's vocabulary."""

    kind = KIND

    @classmethod
    def fit(cls, settings: Seq2SeqSettings, data: Pairs) -> dict[str, Any]:
        def tokens(texts: list[str], unit: str) -> list[str]:
            lists = (cut(texts[row], unit) for row in data.split[0])
            return Vocabulary.fit(lists, settings.vocab_size, settings.min_count).tokens

        return {
            "source": tokens(data.sources, settings.source_tokens),
            "target": tokens(data.targets, settings.target_tokens),
        }

    @functools.cached_property
    def source(self) -> Side:
        return Side("source", self.settings.source_tokens, Vocabulary(self.fitted["source"]))

    @functools.cached_property
    def target(self) -> Side:
        return Side("target", self.settings.target_tokens, Vocabulary(self.fitted["target"]))

    def _bucketed(self, data: Pairs, groups: dict[str, np.ndarray]) -> list[Bucketed]:
        """Each group of rows without its over-long pairs, all in the same few shapes."""
        sources, targets = self.source.encode(data.sources), self.target.encode(data.targets)
        lengths = np.stack([sources.lengths, targets.lengths], axis=1)
        most, kept = self.settings.max_length, []
        fits = lengths.max(axis=1) <= most
        for name, rows in groups.items():
            kept.append(rows[fits[rows]])
            if len(rows) and not len(kept[-1]):
                raise InputError(
                    f"every one of the {name} has more than {most} tokens on a side; train with a "
                    f"larger {option('max_length')}, or by words"
                )
            if over := len(rows) - len(kept[-1]):
                say(
                    f"left out {over:,} of {len(rows):,} {name}, which have more than {most} "
                    f"tokens on a side ({option('max_length')})"
                )
        shapes = np.zeros_like(lengths)
        shapes[fits] = bucket_shapes(lengths[fits])
        return [Bucketed(sources, targets, rows, shapes[rows]) for rows in kept]

    def splits(self, data: Pairs) -> Splits[Bucketed]:
        names = "training pairs", "validation pairs", "test pairs"
        train, val, test = self._bucketed(data, dict(zip(names, data.split, strict=True)))
        return Splits(train, val if len(val) else None, test)

    def examples(self, data: Pairs) -> Bucketed:
        return self._bucketed(data, {"pairs": np.arange(len(data.sources))})[0]

    def build(self, blueprint: Blueprint, rngs: nnx.Rngs) -> Translator:
        sizes = len(self.source.vocabulary), len(self.target.vocabulary)
        settings = self.settings
        return Translator(blueprint, sizes, settings.embedding_size, settings.matching, rngs)

    def forward(
        self, model: Translator, part: Part, carry: None, training: TrainingPass | None
    ) -> Result:
        source, target = Text(*part["source"]), Text(*part["target"])
        real, outputs = source.lengths > 0, {}
        if training is None:
            logits = model(source, target)
            loss = text_loss(logits, target)
            # Greedy decoding writes the target if and only if each true prefix leads to the next
            # true token, so an exact match needs no decoding loop.
            right = (logits.argmax(axis=-1) == target.tokens) & (target.tokens != UNKNOWN)
            past_end = jnp.arange(right.shape[1]) > target.lengths[:, None]
            outputs["exact"] = (right | past_end).all(axis=1)
        else:
            last = self.settings.teacher_forcing
            forcing = None if last == 1 else 1 - (1 - last) * training.progress
            loss = model.training_loss(source, target, training.keys, forcing)
        weight = jnp.where(real, target.lengths + 1, 0).astype(loss.dtype)
        return Result(jnp.where(real, loss, 0), weight, outputs)

    def metrics(self, examples: Bucketed, outputs: dict[str, np.ndarray], loss: float) -> Figures:
        return {"perplexity": perplexity(loss), "accuracy": float(outputs["exact"].mean())}

    def baselines(self, splits: Splits[Bucketed]) -> dict[str, Figures]:
        sources, targets, rows = splits.train.sources, splits.train.targets, splits.train.rows
        pace = sources.lengths[rows].sum() / targets.lengths[rows].sum()
        grams = [None if split is None else _grams(split, pace) for split in splits]
        ends = np.cumsum(targets.lengths[splits.test.rows] + 1)

        def figures(*context: str) -> Figures:
            columns = [_GRAM.index(name) for name in ("token", *context)]
            train, val, test = (None if g is None else g[:, columns] for g in grams)
            assert train is not None and test is not None
            model = NGrams(train, val, test, len(self.target.vocabulary))
            right = model.guessed() & (test[:, 0] != UNKNOWN)
            exact = np.logical_and.reduceat(right, np.append(0, ends[:-1]))
            return model.figures() | {"accuracy": float(exact.mean())}

        return {
            "trigram": figures("last", "last but one"),
            "aligned": figures("source", "last", "source's right", "source's left"),
        }

    def predict(
        self, model: Translator, data: Source | None, text: list[str] | None, **options: Any
    ) -> pd.DataFrame:
        if text is None:
            assert data is not None
            text, notes = read_sources(data, self.settings)
            notes.tell(tuple(text))
        sources, most = self.source.encode(list(map(normalise, text))), self.settings.max_length
        if over := np.count_nonzero(sources.lengths > most):
            say(f"{over:,} of {len(text):,} sources are longer than any in training; read in full")
        translate = self.compiled(Translator.translate, model, steps=most + 1)
        predictions, endless = [""] * len(text), 0
        for rows in self.prediction_batches(np.argsort(sources.lengths)):
            real, time = rows[rows >= 0], 32  # or 128, 512 and so on: each width is a compilation
            while time < sources.lengths[real].max():
                time *= 4
            written = translate(Text(*map(jnp.asarray, sources.padded(rows, time))))
            for row, ids in zip(real, np.asarray(written), strict=False):
                predictions[row] = self.target.decode(ids[ids != END][:most])
                endless += ids[-1] != END
        if endless:
            say(f"{endless:,} of {len(text):,} predictions had not ended at {most} tokens")
        return pd.DataFrame({"source": text, "prediction": predictions})


def _grams(pairs: Bucketed, pace: float) -> Grams:
    """Each target token and end; the two before it; the source token ``pace`` times as far in;
    and that one's right and left neighbours."""
    counts = pairs.targets.lengths[pairs.rows] + 1
    rows = np.repeat(pairs.rows, counts)
    places = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    across = np.rint(places * pace).astype(int)

    def at(texts: Ragged, places: np.ndarray) -> np.ndarray:
        inside = (places >= 0) & (places < texts.lengths[rows])
        return np.where(inside, texts.values.take(texts.offsets[rows] + places, mode="clip"), END)

    columns = [at(pairs.targets, places - back) for back in range(3)]
    return np.stack(columns + [at(pairs.sources, across + by) for by in (0, 1, -1)], axis=1)
