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
If there is one, ``precision``, ``recall``, ``f1`` and ``average_precision`` are those of that
class, or their mean over the rare classes that the steps have. An answer is the likeliest class,
while average precision covers every threshold. A figure that the steps leave undefined is left out.

``linear`` is ridge or logistic regression on the inputs of the last 8 rows, and on their means over
the last 16, 32, 64, … rows of the same window.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax import nnx
from scipy.special import softmax

from qlstm_jax.console import option
from qlstm_jax.data.wording import excerpt
from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.tasks.base import Figures, Splits
from qlstm_jax.tasks.per_step import Steps, places, usual_window
from qlstm_jax.tasks.protocol import Part
from qlstm_jax.tasks.sequences.batches import moments, standardised, with_changes
from qlstm_jax.tasks.sequences.cases import Cases, Series
from qlstm_jax.tasks.sequences.model import Sizes
from qlstm_jax.tasks.sequences.reading import Labelled
from qlstm_jax.tasks.sequences.settings import SequencesSettings
from qlstm_jax.tasks.sequences.steps.baselines import linear_outputs
from qlstm_jax.tasks.sequences.steps.model import StepLabeller
from qlstm_jax.tasks.sequences.steps.reading import varying
from qlstm_jax.tasks.sequences.task import Numeric, check_width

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


class Stepwise(Numeric):
    """``fitted`` also holds which classes are rare; the number of features, which of them and their
    changes are used, and their scale; and the window."""

    @classmethod
    def fit(cls, settings: SequencesSettings, data: Labelled) -> dict[str, Any]:
        train, classes = data.split[0], data.classes or []
        rows, lengths = _rows(data.series)[train], data.lengths
        counts = Counter(data.labels[row] for row in train)
        if classes and len(counts) == 1:
            raise InputError(
                f"every label in the training split is {excerpt(*counts)}, and one class cannot be "
                f"learned; lower {option('val_fraction')} and {option('test_fraction')}, or give "
                f"{option('test_data')}"
            )
        commonest = max(counts.values())
        owners = np.searchsorted(np.cumsum(lengths), train, side="right")
        spans = np.zeros(len(lengths), int)  # each sequence up to its last training row
        np.maximum.at(spans, owners, places(lengths)[train] + 1)
        most = min(max(spans.sum() // _ENOUGH_WINDOWS, _SHORT_WINDOW), _LONGEST_WINDOW)
        return cls.fit_labels(data) | {
            "rare": [n for n, name in enumerate(classes) if _RARE * counts[name] <= commonest],
            "features": data.series[0].shape[1],
            "used": (used := _worth_reading(rows)),
            "inputs": moments(rows[:, used]),
            "window": settings.window or usual_window(spans[spans > 0], most),
        }

    @property
    def shaping(self) -> tuple[Sizes, list[int]]:
        sizes = len(self.fitted["used"]), self.fitted["window"], self.n_outputs
        return sizes, self.fitted["rare"]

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

    def examples(self, data: Labelled) -> Steps:
        steps, scored = self.unlabelled(data.series), np.array(list(map(bool, data.labels)))
        steps.targets[scored] = self.targets(list(filter(None, data.labels)))
        return replace(steps, scored=scored)

    def splits(self, data: Labelled) -> Splits[Steps]:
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
        if not rare:
            return self.plain_figures(truth, predicted)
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
        outputs = linear_outputs(splits.train, splits.test, len(self.classes or ()))
        return super().baselines(splits) | {"linear": self.figures(splits.test, self.kept(outputs))}

    def predictions(self, model: StepLabeller, cases: Cases) -> pd.DataFrame:
        steps = self.unlabelled(cases.series)
        answers = self.answers(model, steps)
        answers.insert(0, "id", np.array(cases.ids)[steps.owners])
        answers.insert(1, "step", places(steps.lengths) + 1)
        if cases.rows is None:
            return answers
        return answers.iloc[np.argsort(cases.rows)].reset_index(drop=True)
