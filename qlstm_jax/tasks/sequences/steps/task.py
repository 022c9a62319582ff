"""With ``--per-step``, the cell reads one row a step: each feature, standardised by the training
split's labelled rows. A feature with one value in all of those is left out. One that usually moves
by under a fifth of its deviation also gives its change since the row before. A linear map turns the
state and that row into the answer. The cell's units start with memories of up to half a window.

The cell reads at most ``window`` rows at once. A longer sequence is read in pieces that overlap by
half, so each answer rests on at least half a window of rows. Unless it is given, the window holds
the longest training sequence, up to twice the median length and up to 512 rows. It is shorter if
there would otherwise be few pieces to train on.

Every figure is given over all labelled steps, and with ``last_`` before it over each sequence's
last labelled step. A class is rare if the commonest has at least four times as many training steps.
If the test has a rare class, ``precision``, ``recall``, ``f1`` and ``average_precision`` are those
of that class, or their mean over the rare classes. An answer is the likeliest class, while average
precision covers every threshold. A figure that the steps leave undefined is left out.

``linear`` is ridge or logistic regression on the inputs of the last 8 rows, and on their means over
the last 16, 32, 64, … rows of the same window.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax import nnx
from scipy.special import softmax

from qlstm_jax.console import option
from qlstm_jax.data.source import Source
from qlstm_jax.data.wording import excerpt
from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.tasks.base import Figures, Splits
from qlstm_jax.tasks.per_step import PerStep, Steps, places, usual_window
from qlstm_jax.tasks.protocol import Part
from qlstm_jax.tasks.scoring import class_figures, class_numbers
from qlstm_jax.tasks.sequences import KIND
from qlstm_jax.tasks.sequences.baselines import number_figures
from qlstm_jax.tasks.sequences.batches import moments, standardised, with_changes
from qlstm_jax.tasks.sequences.cases import Series
from qlstm_jax.tasks.sequences.reading import read, require_numbers
from qlstm_jax.tasks.sequences.settings import SequencesSettings
from qlstm_jax.tasks.sequences.steps.baselines import linear_outputs
from qlstm_jax.tasks.sequences.steps.model import Sizes, StepLabeller
from qlstm_jax.tasks.sequences.steps.reading import LabelledSteps, varying
from qlstm_jax.tasks.sequences.task import as_answers, check_width

_LONGEST_WINDOW, _SHORT_WINDOW = 512, 64
_ENOUGH_WINDOWS = 32
"""A window is no longer than lets the training rows fill so many, unless it is short anyway."""
_RARE = 4
_SMOOTH = 0.2
"""The cell would overlook smaller changes than this, and larger ones mostly add noise."""


def _rows(series: list[Series]) -> np.ndarray:
    return np.concatenate(list(map(with_changes, series)))


def _worth_reading(rows: np.ndarray) -> list[int]:
    """Of the features and their changes, the features that vary and the smooth ones' changes."""
    width = rows.shape[1] // 2
    features = varying(rows[:, :width])
    changes, values = moments(np.nan_to_num(rows[:, features + width])), moments(rows[:, features])
    smooth = np.divide(changes["deviation"], values["deviation"]) < _SMOOTH
    return [*features.tolist(), *np.intersect1d(features[smooth] + width, varying(rows)).tolist()]


class Stepwise(PerStep[SequencesSettings, LabelledSteps]):
    """``fitted`` holds the classes and which are rare, or the labels' scale; the number of
    features, which of them and their changes are used, and their scale; and the window."""

    kind = KIND

    @classmethod
    def fit(cls, settings: SequencesSettings, data: LabelledSteps) -> dict[str, Any]:
        train, _, test = data.split
        rows, lengths = _rows(data.series)[train], data.lengths
        labels, rare = [data.labels[row] for row in train], []
        if data.classes:
            if len(set(labels)) == 1:
                raise InputError(
                    f"every label in the training split is {excerpt(labels[0])}, and one class "
                    f"cannot be learned; lower {option('val_fraction')} and "
                    f"{option('test_fraction')}, or give {option('test_data')}"
                )
            counts = np.bincount(class_numbers(labels, data.classes), minlength=len(data.classes))
            tested = class_numbers([data.labels[row] for row in test], data.classes)
            rare = np.intersect1d(np.flatnonzero(_RARE * counts <= counts.max()), tested).tolist()
        owners = np.searchsorted(np.cumsum(lengths), train, side="right")
        spans = np.zeros(len(lengths), int)  # each sequence up to its last training row
        np.maximum.at(spans, owners, places(lengths)[train] + 1)
        most = min(max(spans.sum() // _ENOUGH_WINDOWS, _SHORT_WINDOW), _LONGEST_WINDOW)
        return {
            "classes": data.classes,
            "rare": rare,
            "labels": None if data.classes else moments(require_numbers(labels)[:, None]),
            "features": data.series[0].shape[1],
            "used": (used := _worth_reading(rows)),
            "inputs": moments(rows[:, used]),
            "window": settings.window or usual_window(spans[spans > 0], most),
        }

    @property
    def shaping(self) -> tuple[Sizes, list[int]]:
        outputs = len(self.classes) if self.classes else 1
        return Sizes(len(self.fitted["used"]), outputs, self.fitted["window"]), self.fitted["rare"]

    def unlabelled(self, series: list[Series]) -> Steps:
        """Every step of these sequences, to answer for."""
        check_width(series, self.fitted["features"])
        inputs = standardised(_rows(series)[:, self.fitted["used"]], self.fitted["inputs"])
        return Steps(
            inputs.astype(self.settings.precision),
            np.zeros(len(inputs), np.int32 if self.classes else self.settings.precision),
            np.ones(len(inputs), bool),
            np.array(list(map(len, series))),
            self.fitted["window"],
            self.settings.bidirectional,
        )

    def examples(self, data: LabelledSteps) -> Steps:
        steps, labels = self.unlabelled(data.series), list(filter(None, data.labels))
        scored = np.array(list(map(bool, data.labels)))
        if self.classes:
            steps.targets[scored] = class_numbers(labels, self.classes)
        else:
            steps.targets[scored] = standardised(require_numbers(labels), self.fitted["labels"])
        return replace(steps, scored=scored)

    def splits(self, data: LabelledSteps) -> Splits[Steps]:
        every, rows = self.examples(data), np.arange(len(data.labels))
        train, val, test = (replace(every, scored=np.isin(rows, part)) for part in data.split)
        return Splits(train, val if len(val) else None, test)

    def build(self, blueprint: Blueprint, rngs: nnx.Rngs) -> StepLabeller:
        return StepLabeller(blueprint, self.settings, self.shaping[0], rngs)

    def kept(self, outputs: Any) -> Part:
        if not (rare := self.fitted["rare"]):
            return super().kept(outputs)
        chances = softmax if isinstance(outputs, np.ndarray) else jax.nn.softmax
        return super().kept(outputs) | {"chances": chances(outputs, axis=-1)[..., np.array(rare)]}

    def figures(self, examples: Steps, answers: Part) -> Figures:
        last = np.diff(examples.owners[examples.scored], append=-1) != 0
        at_ends = self._figures(examples.truth[last], {n: x[last] for n, x in answers.items()})
        figures = self._figures(examples.truth, answers)
        return figures | {f"last_{name}": x for name, x in at_ends.items()}

    def _figures(self, truth: np.ndarray, answers: Part) -> Figures:
        from sklearn import metrics

        predicted, rare = answers["predicted"], self.fitted["rare"]
        if self.classes is None:
            return number_figures(truth, predicted, *self.fitted["labels"]["deviation"])
        if not rare:
            return class_figures(truth, predicted, len(self.classes))
        figures = {"accuracy": float(np.mean(truth == predicted))}
        if not (present := [number for number in rare if number in truth]):
            return figures
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            truth, predicted, labels=present, average="macro", zero_division=0
        )
        areas = [
            metrics.average_precision_score(truth == n, answers["chances"][:, rare.index(n)])
            for n in present
        ]
        found = {"f1": f1, "precision": precision, "recall": recall}
        return figures | found | {"average_precision": float(np.mean(areas))}

    def baselines(self, splits: Splits[Steps]) -> dict[str, Figures]:
        train, test = splits.train, splits.test
        n_classes = len(self.classes) if self.classes else None
        if n_classes:
            name, usual = "majority", np.log1p(np.bincount(train.truth, minlength=n_classes))
        else:
            name, usual = "mean", train.truth.mean(keepdims=True)
        outputs = {
            name: np.tile(usual, (len(test.truth), 1)),
            "linear": linear_outputs(train, test, n_classes),
        }
        return {name: self.figures(test, self.kept(x)) for name, x in outputs.items()}

    def predict(
        self, model: StepLabeller, data: Source | None, text: list[str] | None, **options: Any
    ) -> pd.DataFrame:
        if text is not None:
            raise InputError("a sequences run reads no text; give a file, a table or an array")
        cases = read(data, self.settings, needs_labels=False)
        cases.notes.tell(cases.name)
        steps = self.unlabelled(cases.series)
        answers = self.answers(model, steps)
        answers.insert(0, "id", np.array(cases.ids)[steps.owners])
        answers.insert(1, "step", places(steps.lengths) + 1)
        if cases.rows is None:
            return answers
        return answers.iloc[np.argsort(cases.rows)].reset_index(drop=True)

    def answers(self, model: StepLabeller, steps: Steps) -> pd.DataFrame:
        """Each scored step's ``label`` and each class's probability, or its ``value``."""
        return as_answers(self.outputs(model, steps), self.fitted)
