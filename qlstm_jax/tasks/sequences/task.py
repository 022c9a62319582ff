"""Numeric sequences: their scaling, the loss, the figures and the predictions.

The cell moves on by ``patch`` steps at a time, and reads a window twice as long, or of 3 steps.
Unless it is given, the patch is the least of 1, 2, 3, 4, 6, 8, 12, … that takes a sequence of
median length in at most 32 moves. With ``stretch``, training also starts each sequence anywhere
within its first patch. Label smoothing applies to the training loss only.

A feature's size in a sequence is its mean absolute value there. If the upper quartile of those
sizes is over 30 times the lower, one scale would flatten most sequences. Such a feature is divided
by its size in each sequence, and the logarithm of the size is a further input.

Classes get ``accuracy`` and ``f1``. Numbers are standardised and trained on the squared error, and
get ``rmse`` and ``mae`` in their own unit, and ``r2``. ``nearest`` goes by the Euclidean distance
between the standardised features, with every sequence stretched to the median length.

The defaults were chosen by cross-validation within the training files of eight small archive sets:
ArrowHead, BasicMotions, GunPoint, ItalyPowerDemand, JapaneseVowels, OSULeaf, PickupGestureWiimoteZ
and PLAID. No test file played a part.
"""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from flax import nnx
from scipy.special import softmax

from qlstm_jax.console import option, say
from qlstm_jax.data.source import Source
from qlstm_jax.data.wording import count
from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.tasks.base import Figures, Splits
from qlstm_jax.tasks.labelling import Labelling
from qlstm_jax.tasks.protocol import Part
from qlstm_jax.tasks.scoring import class_columns, class_figures, class_numbers
from qlstm_jax.tasks.sequences import KIND
from qlstm_jax.tasks.sequences.baselines import nearest, number_figures
from qlstm_jax.tasks.sequences.batches import (
    Padded,
    as_inputs,
    moments,
    standardised,
    uneven_features,
)
from qlstm_jax.tasks.sequences.cases import Cases, Series, spell
from qlstm_jax.tasks.sequences.model import Labeller, Sizes
from qlstm_jax.tasks.sequences.reading import Labelled, read, require_numbers
from qlstm_jax.tasks.sequences.settings import SequencesSettings

_USUAL_STEPS = 32
"""Unless ``patch`` is set, the most steps that the cell takes over a sequence of median length."""
_LONGEST_PATCH = 10_000


class Numeric(Labelling[SequencesSettings, Labelled]):
    """What is the same for whole sequences and for steps: how labels become targets, and outputs
    answers. ``fitted`` holds the ``classes`` or the ``labels``' scale."""

    kind = KIND

    @staticmethod
    def fit_labels(data: Labelled) -> dict[str, Any]:
        labels = [data.labels[row] for row in data.split[0]]
        scale = None if data.classes else moments(require_numbers(labels)[:, None])
        return {"classes": data.classes, "labels": scale}

    @property
    def n_outputs(self) -> int:
        return len(self.classes) if self.classes else 1

    def targets(self, labels: list[str]) -> np.ndarray:
        """Each label's class by number, or its standardised value."""
        if self.classes is None:
            return standardised(require_numbers(labels), self.fitted["labels"])
        return class_numbers(labels, [*map(spell, self.classes)])

    def plain_figures(self, truth: np.ndarray, predicted: np.ndarray) -> Figures:
        if self.classes is None:
            return number_figures(truth, predicted, *self.fitted["labels"]["deviation"])
        return class_figures(truth, predicted, len(self.classes))

    def baselines(self, splits: Splits) -> dict[str, Figures]:
        """Those of the same answer to everything."""
        seen, test = splits.train.truth, splits.test
        if self.classes:
            name, usual = "majority", np.log1p(np.bincount(seen, minlength=self.n_outputs))
        else:
            name, usual = "mean", seen.mean(keepdims=True)
        return {name: self.figures(test, self.kept(np.tile(usual, (len(test.truth), 1))))}

    def predict(
        self, model: Any, data: Source | None, text: list[str] | None, **options: Any
    ) -> pd.DataFrame:
        if text is not None:
            raise InputError("a sequences run reads no text; give a file, a table or an array")
        cases = read(data, self.settings, needs_labels=False)
        cases.notes.tell(cases.name)
        return self.predictions(model, cases)

    @abstractmethod
    def predictions(self, model: Any, cases: Cases) -> pd.DataFrame:
        """The `answers`, after the columns that say what each is for."""

    def answers(self, model: Any, examples: Any) -> pd.DataFrame:
        """Each scored target's ``label`` and each class's probability, or its ``value``."""
        outputs, scale = self.outputs(model, examples), self.fitted["labels"]
        if self.classes is None:
            return pd.DataFrame({"value": outputs[:, 0] * scale["deviation"] + scale["mean"]})
        names = [f"p_{name}" for name in self.classes]
        return pd.DataFrame(class_columns(self.classes, names, softmax(outputs, axis=1)))


class Sequences(Numeric):
    """``fitted`` also holds the inputs' scale, the uneven features, the patch, and the training
    sequences' length if they all have one."""

    scores_each_class = False

    @classmethod
    def fit(cls, settings: SequencesSettings, data: Labelled) -> dict[str, Any]:
        series = [data.series[row] for row in data.split[0]]
        uneven, lengths = uneven_features(series), list(map(len, series))
        rows = np.concatenate([as_inputs(values, uneven) for values in series])
        if (empty := np.isnan(rows[:, len(uneven) :]).all(axis=0)).any():
            raise InputError(
                f"feature {empty.argmax() + 1} has no value in the training split; leave it out"
            )
        patch = settings.patch or _patch(float(np.median(lengths)))
        if patch > min(max(lengths), _LONGEST_PATCH):
            raise InputError(
                f"a patch of {patch:,} steps is more than the longest sequence's "
                f"{max(lengths):,}, or than the limit of {_LONGEST_PATCH:,}; give a smaller "
                f"{option('patch')}"
            )
        return cls.fit_labels(data) | {
            "inputs": moments(rows),
            "uneven": uneven,
            "patch": patch,
            "length": lengths[0] if len(set(lengths)) == 1 else None,
        }

    @property
    def uneven(self) -> list[int]:
        return self.fitted.get("uneven", [])  # a run of format 1 has none

    @property
    def features(self) -> int:
        return (len(self.fitted["inputs"]["mean"]) - len(self.uneven)) // 2

    @property
    def shaping(self) -> Sizes:
        return len(self.fitted["inputs"]["mean"]), self.fitted["patch"], self.n_outputs

    def _padded(self, series: list[Series], targets: np.ndarray) -> Padded:
        check_width(series, self.features)
        inputs = (as_inputs(values, self.uneven) for values in series)
        scaled = [standardised(values, self.fitted["inputs"]) for values in inputs]
        return Padded.of(scaled, targets, self.settings.precision)

    def splits(self, data: Labelled) -> Splits[Padded]:
        train, val, test = map(self.examples(data).take, data.split)
        return Splits(train, val if len(val) else None, test)

    def examples(self, data: Labelled) -> Padded:
        return self._padded(data.series, self.targets(data.labels))

    def build(self, blueprint: Blueprint, rngs: nnx.Rngs) -> Labeller:
        return Labeller(blueprint, self.settings, self.shaping, rngs)

    def figures(self, examples: Padded, answers: Part) -> Figures:
        return self.plain_figures(examples.truth, answers["predicted"])

    def baselines(self, splits: Splits[Padded]) -> dict[str, Figures]:
        train, test = splits.train, splits.test
        neighbours = train.truth[nearest(train, test, self.features)]
        return super().baselines(splits) | {"nearest": self.plain_figures(test.truth, neighbours)}

    def predictions(self, model: Labeller, cases: Cases) -> pd.DataFrame:
        lengths, usual = set(map(len, cases.series)), self.fitted["length"]
        if usual and len(lengths) == 1 and abs(min(lengths) - usual) == 1:
            say(
                f"Warning: these sequences have {count(min(lengths), 'step')}, and the run's had "
                f"{usual:,}. If a label was taken for a step, or a step for a label, give "
                f"{option('label_column')}, or {option('label_column', 'none')}."
            )
        answers = self.answers(model, self._padded(cases.series, np.zeros(len(cases.series))))
        answers.insert(0, "id", cases.ids)
        return answers


def check_width(series: list[Series], wanted: int) -> None:
    """Refuse sequences with another number of features than the run's."""
    if (found := series[0].shape[1]) != wanted:
        raise InputError(
            f"the data has {count(found, 'feature')} at each step, but the run was trained on "
            f"{wanted}; give each sequence as [time, {wanted}], or check {option('features')}"
        )


def _patch(usual_length: float) -> int:
    """One of 1, 2, 3, 4, 6, 8, 12, ..., so that samples of the same data mostly agree on it."""
    ladder = sorted(first * 2**power for first in (1, 3) for power in range(32))
    return next(patch for patch in ladder if patch * _USUAL_STEPS >= usual_length)
