"""Text classification: the terms that are read, the loss, the figures and the predictions.

The vocabulary, the pairs and their weights come from the training split alone. A pair must occur 5
times, and its vector is added to its second word's. ``--weigh-words`` multiplies each vector by 0.1
plus a measure of how unevenly the classes use its term, and starts it leaning toward that class.
For two even classes, the measure is the size of naive Bayes' log-count ratio. Both apply to learned
vectors only. With those, a gate's weights on the hidden state start at zero, which makes the result
depend less on the seed. ``--word-pairs 0 --no-weigh-words`` reads plain words.

The defaults were chosen on the validation data of ``imdb``, of 1,400 of its reviews, and of 1,000
single sentences (Kotzias et al., 2015). With over 20 classes they are ``--qubits 4
--embedding-size 32 --learning-rate 0.02 --dropout 0.1 --word-dropout 0.1``.

Two classes share one logit, so their loss is the binary cross-entropy. With C > 2 classes, the
logits are multiplied by √(C − 1), to learn faster. With two, ``f1`` is that of the second class in
sorted order; with more, it is the mean over the classes.

The attention's circuits are the run's preset on ``--attention-qubits`` wires, or ``chain`` beside
your own circuit. In ``self-attention``, circuits give each token a query q, a key k and a value,
and values are mixed with weights ∝ exp(−(q − k)²), at a cost that grows with the length squared.

``tfidf`` is logistic regression (C = 4, untuned) on sublinear TF-IDF of the model's own terms, so a
lower ``--max-length``, ``--vocab-size`` or ``--word-pairs`` weakens it too. Past 4 million
classes × terms, it fits one class at a time.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from flax import nnx

from qlstm_jax.console import option, say
from qlstm_jax.data.source import Source
from qlstm_jax.data.text.cleaning import clean, words
from qlstm_jax.data.text.terms import Terms, leanings
from qlstm_jax.data.text.vectors import load_vectors
from qlstm_jax.data.text.vocabulary import PADDING, UNKNOWN, Numbered
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.cells import Cell
from qlstm_jax.tasks.base import Figures, Splits, Task, shuffled_batches
from qlstm_jax.tasks.classify import KIND
from qlstm_jax.tasks.classify.baselines import Counted, classical_baselines
from qlstm_jax.tasks.classify.labels import identity, probability_columns
from qlstm_jax.tasks.classify.model import Classifier
from qlstm_jax.tasks.classify.packing import Packer
from qlstm_jax.tasks.classify.reading import Labelled, read_texts
from qlstm_jax.tasks.classify.settings import ClassifySettings
from qlstm_jax.tasks.protocol import Part, Result, TrainingPass
from qlstm_jax.tasks.scoring import class_columns, class_figures, class_numbers

_LEAN = 0.1
"""The size of a weighed vector's first entries."""
_LEAST_SCALE = 0.1
"""A word that favours no class, such as "not", must still be able to act on its neighbours."""


@dataclass(frozen=True, eq=False)
class Texts:
    """Some rows of the packer's texts, with their classes."""

    packer: Packer
    rows: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, size: int, rng: np.random.Generator | None) -> list[np.ndarray]:
        return shuffled_batches(len(self), size, rng)

    def collate(self, ids: np.ndarray) -> Part:
        real = ids >= 0
        packed = self.packer.pack(np.where(real, self.rows[ids], -1))
        return packed | {"labels": self.labels[ids], "real": real}

    def tokens(self, ids: np.ndarray) -> int:
        return int(self.packer.texts.lengths[self.rows[ids]].sum())


@functools.lru_cache(maxsize=1)
def _vectors(spec: str, tokens: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """`fit` needs the vectors' width, and `initialise` their values: the file is read once."""
    return load_vectors(spec, list(tokens))


class Classify(Task[ClassifySettings, Labelled]):
    """``fitted`` holds the classes, the words, the word pairs and the width of a word vector."""

    kind = KIND

    @classmethod
    def fit(cls, settings: ClassifySettings, data: Labelled) -> dict[str, Any]:
        texts = data.words.take(data.split[0], settings.max_length)
        pairs = settings.word_pairs if settings.embeddings == "learned" else 0
        terms = Terms.fit(texts, settings.vocab_size, pairs, settings.min_count)
        tokens = terms.vocabulary.tokens
        width = settings.embedding_size
        if settings.embeddings != "learned":
            for name in ("embedding_size", "word_pairs"):
                if getattr(settings, name) not in (0, getattr(ClassifySettings, name)):
                    say(f"{option(name)} has no effect: it is for learned vectors only")
            _vectors.cache_clear()
            width = _vectors(settings.embeddings, tuple(tokens))[0].shape[1]
        return {
            "classes": data.classes,
            "vocabulary": tokens,
            "pairs": terms.pairs,
            "vector_size": width,
        }

    @functools.cached_property
    def terms(self) -> Terms:
        return Terms(self.fitted["vocabulary"], self.fitted["pairs"])

    def _packer(self, texts: Numbered) -> Packer:
        most, lengths = self.settings.max_length, texts.places.lengths
        if cut := np.count_nonzero(lengths > most):
            say(
                f"{option('max_length', most)}: {cut:,} of {len(lengths):,} texts are cut to "
                f"{most} tokens"
            )
            texts = texts.take(np.arange(len(lengths)), most)
        return Packer(self.terms.encode(texts), self.terms.endings)

    def splits(self, data: Labelled) -> Splits[Texts]:
        packer = self._packer(data.words)
        train, val, test = (Texts(packer, rows, data.labels[rows]) for rows in data.split)
        return Splits(train, val if len(val) else None, test)

    def examples(self, data: Labelled) -> Texts:
        known = self.fitted["classes"]
        alike = {identity(name, self.settings): name for name in known} | {x: x for x in known}
        found = [alike.get(x) or alike.get(identity(x, self.settings), x) for x in data.classes]
        labels = class_numbers(found, known)[data.labels]
        return Texts(self._packer(data.words), np.arange(len(labels)), labels)

    def build(self, blueprint: Blueprint, rngs: nnx.Rngs) -> Classifier:
        sizes = len(self.terms), self.fitted["vector_size"], len(self.fitted["classes"])
        return Classifier(blueprint, self.settings, sizes, rngs)

    def initialise(self, model: Classifier, train: Texts) -> None:
        if self.settings.embeddings != "learned":
            return self._load_vectors(model)
        # Random feedback through the angles drowns small vectors, and a seed's luck then lasts.
        for cell in model.rnn.cells:
            if isinstance(cell, Cell):
                cell.silence_feedback()
        if self.settings.weigh_words:
            self._weigh_words(model, train)

    def _weigh_words(self, model: Classifier, train: Texts) -> None:
        """Scale each vector by how telling its term is, and start it toward the term's class."""
        table = model.embed.embedding
        shape = len(self.fitted["classes"]), table.shape[1]
        directions = np.random.default_rng(self.settings.seed).normal(0, _LEAN, shape)
        blocks = [(far, to @ directions) for far, to in leanings(*self._counted(train))]
        scale, start = (np.concatenate(part) for part in zip(*blocks, strict=True))
        scale += _LEAST_SCALE
        scale[PADDING] = 0
        model.embed.scale[...] = jnp.asarray(scale, table.dtype)
        table[...] = jnp.asarray(np.asarray(table[...]) + start, table.dtype)

    def _counted(self, texts: Texts) -> Counted:
        return self.terms.count(texts.packer.texts.take(texts.rows)), texts.labels

    def _load_vectors(self, model: Classifier) -> None:
        spec, tokens = self.settings.embeddings, self.fitted["vocabulary"]
        vectors, found, notes = _vectors(spec, tuple(tokens))
        _vectors.cache_clear()
        say(*notes)
        table = np.zeros(model.embed.embedding.shape, model.embed.embedding.dtype)
        table[-len(tokens) :] = vectors
        model.embed.embedding[...] = jnp.asarray(table)
        if missing := np.count_nonzero(~found):
            fate = "start from" if self.settings.tune_embeddings else "keep"
            say(f"the {missing:,} words that have no vector {fate} a vector of zeros")

    def forward(
        self, model: Classifier, part: Part, carry: None, training: TrainingPass | None
    ) -> Result:
        logits = model(part, None if training is None else training.keys)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, part["labels"])
        weight = part["real"].astype(loss.dtype)
        return Result(loss * weight, weight, {"predicted": logits.argmax(axis=-1)})

    def metrics(self, examples: Texts, outputs: dict[str, np.ndarray], loss: float) -> Figures:
        return class_figures(examples.labels, outputs["predicted"], len(self.fitted["classes"]))

    def baselines(self, splits: Splits[Texts]) -> dict[str, Figures]:
        sides = self._counted(splits.train), self._counted(splits.test)
        return classical_baselines(*sides, len(self.fitted["classes"]))

    def predict(
        self, model: Classifier, data: Source | None, text: list[str] | None, **options: Any
    ) -> pd.DataFrame:
        if text is None:
            assert data is not None
            text, notes = read_texts(data, self.settings)
            notes.tell(tuple(text))
            cleaned = text
        else:
            cleaned = [clean(one) for one in text]
        classes, packer = self.fitted["classes"], self._packer(Numbered.of(map(words, cleaned)))
        if blank := sum(bool((tokens == UNKNOWN).all()) for tokens in packer.texts):
            say(f"{blank:,} of {len(text):,} texts have no known word, so their labels mean little")
        probabilities = self.compiled(Classifier.probabilities, model)
        rows = [np.empty((0, len(classes)))]  # so that no texts give an empty table
        for ids in self.prediction_batches(np.arange(len(text))):
            rows.append(np.asarray(probabilities(packer.one_part(ids)))[ids >= 0])
        columns = class_columns(classes, probability_columns(classes), np.concatenate(rows))
        return pd.DataFrame({"text": text, **columns})

    def attention(self, model: Classifier, texts: list[str]) -> list[list[tuple[str, float]]]:
        """For each of a few texts, the tokens that were read, with the attention gate's weights."""
        cleaned = [clean(text) for text in texts]
        part = self._packer(Numbered.of(map(words, cleaned))).one_part(np.arange(len(texts)))
        alpha = np.asarray(self.compiled(Classifier.token_weights, model)(part)).reshape(-1)
        return [
            list(zip(words(text)[:length], alpha[start : start + length].tolist(), strict=True))
            for text, start, length in zip(cleaned, part["starts"], part["lengths"], strict=True)
        ]
