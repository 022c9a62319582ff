"""Sequences with their labels, as every reader hands them over."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from qlstm_jax.console import option
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.wording import count, some
from qlstm_jax.errors import InputError

Series = Float[np.ndarray, "time features"]

_NUMBER = re.compile(r"[-+]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][-+]?\d{1,2})?")
_NO_LABEL = re.compile(r"(?i)\??|nan|#n/a|<na>|null|\\n")


@dataclass(frozen=True, eq=False, repr=False)
class Cases:
    """One source's sequences, in its order. A gap is NaN, and a missing label is empty."""

    name: str
    series: list[Series]
    labels: list[list[str]]
    """Each sequence's one label, or with ``per_step`` its steps'. Empty if the source has none."""
    ids: Sequence[str | int]
    notes: Notes
    declared: Literal["classes", "numbers"] | None = None
    """What the source itself says that its labels are."""
    columns: dict[str, str | list[str]] = field(default_factory=dict)
    groups: list[str] = field(default_factory=list)
    rows: np.ndarray | None = None
    """Each step's row in a long table."""

    @property
    def width(self) -> int:
        return self.series[0].shape[1]

    def take(self, rows: Sequence[int] | np.ndarray) -> "Cases":
        """These sequences, in this order."""
        each = {name: getattr(self, name) for name in ("series", "labels", "ids", "groups")}
        taken: dict[str, Any] = {name: [x[row] for row in rows] for name, x in each.items() if x}
        return replace(self, **taken, rows=None)

    def listed(self, rows: Sequence[int] | np.ndarray) -> str:
        """Some sequences, for messages."""
        noun = "sequences" if len(rows) > 1 else "sequence"
        return f"{noun} {some(repr(self.ids[row]) for row in rows)}"


def spell(label: object) -> str:
    """One spelling for a label: 1, '1.0' and '1e0' are all '1'. Letters keep their case."""
    text = "" if label is None else unicodedata.normalize("NFC", str(label))
    text = text.strip().strip("\u200b\ufeff").strip()
    if _NUMBER.fullmatch(text):
        return f"{Decimal(text).normalize() + 0:f}"
    return "" if _NO_LABEL.fullmatch(text) else text


def as_numbers(labels: list[str]) -> np.ndarray | None:
    """The labels' values, if every one is a number."""
    try:
        numbers = np.array(labels, float)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _check_values(cases: Cases, may_be_gaps: bool) -> None:
    """``may_be_gaps`` lets a whole sequence be nothing else."""
    if not cases.series:
        raise InputError(f"{cases.name} holds no sequence; check that it is the right data")
    for row, values in enumerate(cases.series):
        if values.shape[1] != cases.width:
            raise InputError(
                f"{cases.name}: {cases.listed([row])} has {count(values.shape[1], 'feature')}, but "
                f"the first has {cases.width}; give every sequence as [time, features]"
            )
        empty = not values.size or (not may_be_gaps and np.isnan(values).all())
        if empty or np.isinf(values).any():
            fault = "no value" if empty else "an infinite value"
            raise InputError(
                f"{cases.name}: {cases.listed([row])} has {fault}; correct or remove it"
            )


def carried_forward(cases: Cases) -> Cases:
    """With the last value before it in each gap, so that no step learns of a later one.

    A gap before a feature's first value stays NaN, until the training split's mean is known.
    """
    _check_values(cases, may_be_gaps=True)
    series = list(cases.series)
    if gapped := [row for row, values in enumerate(series) if np.isnan(values).any()]:
        cases.notes.append(
            f"{cases.name}: filled each gap with the last value before it, or else the training "
            f"mean ({cases.listed(gapped)})"
        )
    for row in gapped:
        series[row] = pd.DataFrame(series[row]).ffill().to_numpy()
    return replace(cases, series=series)


def with_gaps_filled(cases: Cases) -> Cases:
    """Without the empty steps that pad each sequence's end, and with its other gaps filled.

    A gap takes the line between its neighbours in the same sequence. A feature with no value in a
    whole sequence stays NaN, until the training split's mean is known.
    """
    _check_values(cases, may_be_gaps=False)
    series, padded, gapped, lacking = list(cases.series), [], [], []
    for row, values in enumerate(series):
        if (known := ~np.isnan(values)).all():
            continue
        steps = np.arange(np.flatnonzero(known.any(axis=1))[-1] + 1)
        if len(steps) < len(values):
            padded.append(row)
        series[row], known = values[steps], known[steps]
        partly = known.any(axis=0) & ~known.all(axis=0)
        for column, has in zip(np.flatnonzero(partly), known.T[partly], strict=True):
            series[row][:, column] = np.interp(steps, steps[has], series[row][has, column])
        if partly.any():
            gapped.append(row)
        if not known.any(axis=0).all():
            lacking.append(row)
    for rows, what in (
        (padded, "took the empty steps at the end as padding"),
        (gapped, "filled gaps from their neighbours"),
        (lacking, "gave a feature with no value at all its training mean"),
    ):
        if rows:
            cases.notes.append(f"{cases.name}: {what} ({cases.listed(rows)})")
    return replace(cases, series=series)


def _unlabel_padding(cases: Cases) -> None:
    """Empty the labels of the steps with no value at each sequence's end."""
    for values, labels in zip(cases.series, cases.labels, strict=False):
        end = np.flatnonzero(~np.isnan(values).all(axis=1)).max(initial=-1) + 1
        labels[end:] = [""] * (len(labels) - end)
    if empty := sum(labels.count("") for labels in cases.labels):
        cases.notes.append(
            f"{cases.name}: no score for {count(empty, 'step')} with no label, or with no value at "
            "a sequence's end"
        )


def labelled(cases: Cases, per_step: bool) -> Cases:
    """Without the sequences that have no label."""
    if per_step:
        _unlabel_padding(cases)
    if not (kept := [row for row, labels in enumerate(cases.labels) if any(labels)]):
        raise InputError(
            f"{cases.name} has no labels; give a file that has, name their column with "
            f"{option('label_column')}, or in Python pass (X, y)"
        )
    if lost := [row for row, labels in enumerate(cases.labels) if not any(labels)]:
        dropped = f"dropped {count(len(lost), 'sequence')} with no label"
        cases.notes.append(f"{cases.name}: {dropped} ({cases.listed(lost)})")
    return cases.take(kept)
