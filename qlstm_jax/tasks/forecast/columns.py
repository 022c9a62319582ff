"""The columns that a model reads: words as 0 and 1, the calendar, and each series' own scale."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from qlstm_jax.tasks.forecast.data.seasons import calendar
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.data.split import Spans

_BY_CHANGES = ("adjusted", "changes")
"""The scalings whose loss is in units of the usual change."""


class Encoding(NamedTuple):
    """What training saw: each column's words, and the cycles of the calendar."""

    words: dict[int, list[str]]
    cycles: list[str]

    def __call__(
        self, series: Series, values: np.ndarray, dates: pd.DatetimeIndex | None
    ) -> Float[np.ndarray, "rows columns"]:
        """Rows of this series, with a column for each word, and last the calendar."""
        if not self.words and not self.cycles:
            return values
        columns = []
        for c, column in enumerate(values.T):
            if c in self.words:
                place = {word: i for i, word in enumerate(series.categories[c])}
                columns += [column == place.get(word, -1) for word in self.words[c]]
            else:
                columns.append(column)
        if self.cycles:
            assert dates is not None
            columns.append(calendar(dates, self.cycles))
        return np.column_stack(columns)

    def known(self, series: Series) -> int:
        """How many of the columns, at the end, have a known future."""
        own = range(len(series.names) - series.known, len(series.names))
        return self.dated + sum(len(self.words[c]) if c in self.words else 1 for c in own)

    @property
    def dated(self) -> int:
        """How many of the last columns are the calendar's."""
        return calendar(pd.DatetimeIndex([0]), self.cycles).size if self.cycles else 0


class Scale(NamedTuple):
    """Each series' scale, from its training rows. The targets are the first columns.

    A *level* is ``(value - centre) / spread``. The loss is an error in ``unit``s, so that for one
    target the best loss is the best RMSE or MAE.
    """

    centre: Float[np.ndarray, "series columns"]
    spread: Float[np.ndarray, "series columns"]
    unit: Float[np.ndarray, "series targets"]
    mean_change: Float[np.ndarray, "series targets"]
    """MASE's divisor. It is 0 for a target that never changes."""
    deviation: Float[np.ndarray, "series targets"]

    @classmethod
    def fit(
        cls, kind: str, series: Series, values: np.ndarray, known: int, on: Spans, dated: int = 0
    ) -> "Scale":
        """From the rows ``on``. A series with none has NaN.

        The last ``known`` columns have a known future, and the last ``dated`` are the calendar.
        """
        rows, n, every = series.rows_in(on), series.targets, range(len(on))
        owner, values = series.owner[rows], values[rows]

        def each(array: np.ndarray, how: str, **options: Any) -> np.ndarray:
            return pd.DataFrame(array).groupby(owner).agg(how, **options).reindex(every).to_numpy()

        low, high, deviation = each(values, "min"), each(values, "max"), each(values, "std", ddof=0)
        centre, spread = {
            "minmax": ((high + low) / 2, (high - low) / 2),
            "zero-one": (low, high - low),
        }.get(kind, (each(values, "mean"), deviation))
        centre, spread = np.array(centre), np.where(high > low, spread, 1)
        spread[:, n:] = _borrowed(centre, spread, high > low)[:, n:]
        # A holiday or an hour of the day must mean the same in every series.
        from_end = np.arange(values.shape[1], 0, -1)
        flags = np.abs(values).max(axis=0, initial=0) == 1
        as_given = (from_end <= dated) | (from_end <= known) & flags
        centre[:, as_given], spread[:, as_given] = 0, 1

        changes = np.diff(values[:, :n], axis=0, prepend=np.nan)
        changes[np.diff(owner, prepend=-1) > 0] = np.nan
        unit = np.sqrt(each(changes**2, "mean")) if kind in _BY_CHANGES else spread[:, :n]
        mean_change = each(np.where(series.gaps[rows], np.nan, np.abs(changes)), "mean")
        return cls(centre, spread, unit, np.nan_to_num(mean_change), deviation[:, :n])

    @classmethod
    def recorded(cls, fitted: dict[str, Any]) -> "Scale":
        """As `record` wrote it. A run of release 0.1.0 has no deviation."""
        count = max(len(fitted.get("series", ())), 1)
        found = fitted["scaler"] | {"mean_change": fitted["mean_change"]}
        found.setdefault("deviation", np.full(np.shape(found["unit"]), np.nan))
        return cls(*(np.reshape(found[name], (count, -1)) for name in cls._fields))

    def record(self) -> dict[str, Any]:
        """Its part of ``fitted``."""
        lists = {name: array.tolist() for name, array in self._asdict().items()}
        return {"mean_change": lists.pop("mean_change"), "scaler": lists}

    def take(self, places: np.ndarray) -> "Scale":
        """That of some series."""
        return Scale(*(array[places] for array in self))

    def of_targets(self) -> tuple[np.ndarray, np.ndarray]:
        """The targets' centre and spread."""
        n = self.unit.shape[1]
        return self.centre[:, :n], self.spread[:, :n]

    def zero_and_unit(self) -> tuple[np.ndarray, np.ndarray]:
        """The data's own 0 and the loss's unit, as levels of shape ``[series, 1, targets]``."""
        centre, spread = self.of_targets()
        return (-centre / spread)[:, None], (self.unit / spread)[:, None]


def _borrowed(centre: np.ndarray, spread: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """The spreads, with the other series' usual one where a column is constant in a series.

    That is relative to the centre, so that a price's first change does not arrive in raw units.
    """
    size = pd.DataFrame(np.abs(centre)).where(centre != 0)
    own = pd.DataFrame(spread).where(varies)
    relative = size * (own / size).median().fillna(1)
    return own.fillna(relative).fillna(own.median()).fillna(1).to_numpy()
