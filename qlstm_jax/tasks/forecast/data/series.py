"""One series or many, as read."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from qlstm_jax.data.datasets.base import Dataset


@dataclass(frozen=True, eq=False, repr=False)
class Series(Dataset):
    """``values[row, column]``: series after series, each with its oldest row first.

    The columns are the targets, the features, and last the ``known`` features. A gap holds the
    last value before it, or else the first after; ``gaps[row, target]`` marks the targets' own.
    A column of words holds each one's place among that column's ``categories``.
    """

    values: np.ndarray
    names: list[str]
    stamps: pd.Index | None
    """Each row's date, or its time as a plain number, if the file gives either."""
    gaps: np.ndarray
    owner: Int[np.ndarray, " rows"]
    """Each row's series, from 0."""
    categories: dict[int, list[str]] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    """The series' names. A file that is one series has none."""
    known: int = 0
    coming: "Series | None" = None
    """The rows after each series' last target, for their known features. No gap is filled."""

    @property
    def dates(self) -> pd.DatetimeIndex | None:
        return self.stamps if isinstance(self.stamps, pd.DatetimeIndex) else None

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
        if self.stamps is None:
            return np.arange(len(self.owner)) - self.spans[self.owner, 0]
        times = self.stamps.to_numpy()
        return times.astype(np.int64) if self.dates is None and not (times % 1).any() else times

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

    def take(self, rows: Bool[np.ndarray, " rows"]) -> Self:
        """Some of the rows."""
        stamps = None if self.stamps is None else self.stamps[rows]
        arrays = {name: getattr(self, name)[rows] for name in ("values", "gaps", "owner")}
        return replace(self, stamps=stamps, **arrays)

    def only(self, kept: Bool[np.ndarray, " series"]) -> Self:
        """Some of the series."""
        if kept.all():
            return self
        some, labels = self.take(kept[self.owner]), list(compress(self.labels, kept))
        owner, coming = (np.cumsum(kept) - 1)[some.owner], self.coming and self.coming.only(kept)
        return replace(some, owner=owner, labels=labels, coming=coming)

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
