"""One series or many, as read."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from qlstm_jax.data.datasets.base import Dataset


class Coming(NamedTuple):
    """The rows after a series' last target. Only their known features count, and none is filled."""

    values: Float[np.ndarray, "rows columns"]
    dates: pd.DatetimeIndex | None
    owner: Int[np.ndarray, " rows"]


@dataclass(frozen=True, eq=False, repr=False)
class Series(Dataset):
    """``values[row, column]``: series after series, each with its oldest row first.

    The columns are the targets, the features, and last the ``known`` features. A gap holds the
    last value before it, or else the first after; ``gaps[row, target]`` marks the targets' own.
    A column of words holds each one's place among that column's ``categories``.
    """

    values: np.ndarray
    names: list[str]
    dates: pd.DatetimeIndex | None
    gaps: np.ndarray
    owner: Int[np.ndarray, " rows"]
    """Each row's series, from 0."""
    categories: dict[int, list[str]] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    """The series' names. A file that is one series has none."""
    known: int = 0
    coming: Coming | None = None
    counter: np.ndarray | None = None
    """Each row's time, where the file gives it as a plain number."""

    @property
    def targets(self) -> int:
        return self.gaps.shape[1]

    @property
    def filled(self) -> np.ndarray:
        """The rows in which every target was a gap."""
        return np.all(self.gaps, axis=1)

    @property
    def called(self) -> list[str]:
        """The labels, or the name of the one series that ``--series`` chose, if it did."""
        chosen = self.notes.decided.get("series")
        return self.labels or ([] if chosen is None else [str(chosen)])

    @cached_property
    def spans(self) -> Int[np.ndarray, "series 2"]:
        """Each series' first row, and the row after its last."""
        ends = np.cumsum(np.bincount(self.owner))
        return np.column_stack([np.append(0, ends[:-1]), ends])

    @cached_property
    def times(self) -> np.ndarray:
        """Each row's date; failing that, its time as a number, or its place in its series."""
        if self.dates is not None:
            return self.dates.to_numpy()
        if self.counter is not None:
            return self.counter if (self.counter % 1).any() else self.counter.astype(np.int64)
        return np.arange(len(self.owner)) - self.spans[self.owner, 0]

    @cached_property
    def varied(self) -> Bool[np.ndarray, "rows targets"]:
        """Whether a target has changed up to each row. Until then, it is forecast to stay."""
        targets, first = self.values[:, : self.targets], self.spans[self.owner, 0]
        differing = np.cumsum(targets != targets[first], axis=0)
        return differing > differing[first]

    def rows_in(self, spans: Int[np.ndarray, "series 2"]) -> Bool[np.ndarray, " rows"]:
        """The rows that lie in their own series' span."""
        rows = np.arange(len(self.owner))
        return (spans[self.owner, 0] <= rows) & (rows < spans[self.owner, 1])

    def only(self, kept: Bool[np.ndarray, " series"]) -> "Series":
        """Some of the series."""
        if kept.all():
            return self
        rows, number, coming = kept[self.owner], np.cumsum(kept) - 1, self.coming
        if coming is not None:
            later = kept[coming.owner]
            dates = None if coming.dates is None else coming.dates[later]
            coming = Coming(coming.values[later], dates, number[coming.owner[later]])
        return replace(
            self,
            values=self.values[rows],
            dates=None if self.dates is None else self.dates[rows],
            gaps=self.gaps[rows],
            owner=number[self.owner[rows]],
            labels=[label for label, stays in zip(self.labels, kept, strict=True) if stays],
            coming=coming,
            counter=None if self.counter is None else self.counter[rows],
        )

    def describe(self) -> dict[str, object]:
        categories = {self.names[column]: words for column, words in self.categories.items()}
        past, dates = len(self.names) - self.known, self.dates
        lengths = np.diff(self.spans)
        several = {"series": len(lengths), "lengths": [int(lengths.min()), int(lengths.max())]}
        return {
            "rows": len(self.values),
            "digest": self.digest,
            "target": self.names[0],
            **({"targets": self.names[: self.targets]} if self.targets > 1 else {}),
            "features": self.names[self.targets : past],
            **({"known": self.names[past:]} if self.known else {}),
            **(several if self.labels else {}),
            "first": float(self.values[0, 0]),
            "last": float(self.values[-1, 0]),
            "gaps": int(self.gaps.sum()),
            "dates": None if dates is None else [str(dates.min()), str(dates.max())],
            **({"categories": categories} if categories else {}),
        }
