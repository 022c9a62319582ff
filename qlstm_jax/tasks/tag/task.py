"""Tagging: a word's vector is the sum of learned vectors for its clues. These are the word in lower
case and as written, its first one to four letters, its last one to five, and its shape, such as
``Xx-d`` for ``Covid-19``. A clue other than the word must occur twice in training. Training often
hides rare clues (``word_dropout``), so that the model learns to do without the word itself.

The cell reads those vectors, and a linear map turns its states and the word's own vector into the
tag. A sentence that is more than about twice as long as the usual one is read in overlapping
pieces. Each word gets its likeliest tag, whatever its neighbours get.

``unseen_accuracy`` covers the words that training lacks, in upper or lower case. A tag that
training lacks counts as wrong, and has no part in the loss. If most of the different tags mark
spans, with B-, I- and O or as in BIOES, BILOU and BMES, ``span_f1`` counts a span as right only if
both its ends and its type are, as CoNLL's scorer does. It takes any other tag for O, and says so.

``commonest`` gives each word its commonest tag in training, and an unseen word the commonest of
all. ``linear`` is a linear support-vector machine on the clues of the word and of its neighbours.
"""

import functools
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from flax import nnx
from scipy.special import softmax

from qlstm_jax.console import option, say
from qlstm_jax.data.source import Source
from qlstm_jax.data.text.vocabulary import PADDING, Vocabulary
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.tasks.base import Figures, Splits
from qlstm_jax.tasks.labelling import Labelling
from qlstm_jax.tasks.per_step import Steps, usual_window
from qlstm_jax.tasks.protocol import Part
from qlstm_jax.tasks.tag import KIND, spelling
from qlstm_jax.tasks.tag.baselines import commonest_tags, linear_tags
from qlstm_jax.tasks.tag.lines import words_of
from qlstm_jax.tasks.tag.model import Tagger
from qlstm_jax.tasks.tag.reading import Sentences, Tagged, read_words
from qlstm_jax.tasks.tag.settings import TagSettings
from qlstm_jax.tasks.tag.spans import marks_spans, span_figures, spans

_LONGEST_WINDOW = 128
_UNDECODED = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True, eq=False)
class Words(Steps):
    """``names`` are the run's tags, and then any others that these sentences have."""

    names: np.ndarray


class Tag(Labelling[TagSettings, Tagged]):
    """``fitted`` holds the training split's tags and clues, and the window."""

    kind = KIND

    @classmethod
    def fit(cls, settings: TagSettings, data: Tagged) -> dict[str, Any]:
        words, tags = ([part[row] for row in data.split[0]] for part in (data.words, data.tags))
        if len(classes := sorted(set(chain(*tags)) - {""})) < 2:
            raise InputError(
                f"every tag in the training split is {excerpt(classes[0])}, and one tag cannot be "
                f"learned; give another {option('tag_column')}"
            )
        return {
            "classes": classes,
            "clues": spelling.learn(chain(*words)),
            "window": usual_window(np.array(list(map(len, words))), _LONGEST_WINDOW),
        }

    @functools.cached_property
    def clues(self) -> Vocabulary:
        return Vocabulary(self.fitted["clues"])

    @property
    def shaping(self) -> tuple[int, int]:
        return len(self.clues), len(self.fitted["classes"])

    def _words(self, words: Sentences, tags: list[str], name: str = "") -> Words:
        names = [*self.fitted["classes"], *self._strange(tags, name)]
        numbers = {tag: number for number, tag in enumerate(names)}
        return Words(
            spelling.encode(list(chain(*words)), self.clues),
            np.array([numbers.get(tag, 0) for tag in tags], np.int32),
            np.array(list(map(bool, tags))),
            np.array(list(map(len, words))),
            self.fitted["window"],
            self.settings.bidirectional,
            np.array(names, object),
        )

    def _strange(self, tags: list[str], name: str) -> list[str]:
        """The tags that training lacks, which get a warning, or if they are most an error."""
        counts = Counter(filter(None, tags))
        if not (strange := sorted(counts.keys() - self.fitted["classes"])):
            return []
        times = sum(counts[tag] for tag in strange)
        found = (
            f"the {name} has a tag that training lacks ({some(map(excerpt, strange))}) on "
            f"{times:,} of {count(counts.total(), 'word')}"
        )
        if 2 * times > counts.total():
            raise InputError(
                f"{found}; give data with the tags {some(map(excerpt, self.fitted['classes']))}, "
                f"or check {option('tag_column')}"
            )
        say(f"Warning: {found}, so any answer there is wrong.")
        return strange

    def part(self, data: Tagged, rows: Any, name: str) -> Words:
        """These sentences of the data."""
        tags = [tag for row in rows for tag in data.tags[row]]
        return self._words([data.words[row] for row in rows], tags, name)

    def splits(self, data: Tagged) -> Splits[Words]:
        train, val, test = data.split
        return Splits(
            self.part(data, train, "training split"),
            self.part(data, val, "validation split") if len(val) else None,
            self.part(data, test, "test split"),
        )

    def examples(self, data: Tagged) -> Words:
        return self.part(data, range(len(data.words)), "data")

    def build(self, blueprint: Blueprint, rngs: nnx.Rngs) -> Tagger:
        return Tagger(blueprint, self.settings, self.shaping, rngs)

    def initialise(self, model: Tagger, train: Words) -> None:
        counts = np.maximum(np.bincount(train.inputs.ravel(), minlength=len(self.clues)), 1)
        chances = self.settings.word_dropout / (self.settings.word_dropout + counts)
        model.hiding[...] = chances.astype(model.hiding[...].dtype)

    def figures(self, examples: Words, answers: Part) -> Figures:
        predicted = answers["predicted"]
        right, unseen = predicted == examples.truth, examples.inputs[examples.scored, 0] == PADDING
        figures = {"accuracy": float(right.mean())}
        if unseen.any():
            figures["unseen_accuracy"] = float(right[unseen].mean())
        if marks_spans(self.fitted["classes"]):
            sentences = examples.owners[examples.scored].tolist()
            found = (spans(examples.names[tags], sentences) for tags in (examples.truth, predicted))
            figures |= span_figures(*found)
        return figures

    def baselines(self, splits: Splits[Words]) -> dict[str, Figures]:
        given = splits.train, splits.test, len(self.clues)
        answers = {"commonest": commonest_tags(*given), "linear": linear_tags(*given)}
        return {name: self.figures(splits.test, {"predicted": x}) for name, x in answers.items()}

    def predict(
        self, model: Tagger, data: Source | None, text: list[str] | None, **options: Any
    ) -> pd.DataFrame:
        if data is not None:
            sentences, notes = read_words(data, self.settings, set(self.fitted["classes"]))
            notes.tell(None)
        elif not (sentences := list(map(words_of, text or ()))) or not all(sentences):
            raise InputError(f"there is a {option('text')} with no words; give it a sentence")
        elif broken := [word for word in chain(*sentences) if _UNDECODED.search(word)]:
            raise InputError(
                f"the {option('text')} has bytes that are not UTF-8, in {broken[0]!a}; set the "
                "terminal to UTF-8, or give the text as a file"
            )
        return self.answers(model, sentences)

    def answers(self, model: Tagger, sentences: Sentences) -> pd.DataFrame:
        """A row for each word, with its likeliest ``tag`` and that tag's ``probability``."""
        composed = [[unicodedata.normalize("NFC", word) for word in one] for one in sentences]
        words = list(chain(*sentences))
        examples = self._words(composed, self.fitted["classes"][:1] * len(words))
        chances = softmax(self.outputs(model, examples), axis=1)
        return pd.DataFrame(
            {
                "sentence": examples.owners + 1,
                "word": words,
                "tag": examples.names[chances.argmax(axis=1)].tolist(),
                "probability": chances.max(axis=1),
            }
        )
