"""What the dates say of a series' cycles: its season, and the calendar as features."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from qlstm_jax.console import option
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.data.split import Spans
from qlstm_jax.tasks.forecast.settings import ForecastSettings

_YEAR = 365.25
"""Days, as is every length of time here."""
_LONGEST_READ = 1500
"""The rows of a season. A day of minutes is shorter."""


def _step(series: Series, train: Spans) -> float | None:
    """The usual time from one training row to the next."""
    rows = series.rows_in(train)
    within = rows[1:] & rows[:-1] & (np.diff(series.owner) == 0)
    if series.dates is None or not within.any():
        return None
    return float(np.median(np.diff(series.times)[within] / np.timedelta64(1, "D")))


def season(series: Series, settings: ForecastSettings, train: Spans) -> int | None:
    """The rows in a day, or else in a week, or else in a year: the first to hold several.

    Rows are counted, so a market's week has five. Training must hold a whole season.
    """
    longest = int(np.diff(train).max())
    if settings.season is not None:
        if settings.season > longest:
            raise InputError(
                f"season is {settings.season:,}, but the training part has only {longest:,} rows; "
                "give the number of rows after which the pattern repeats, such as 12 for months"
            )
        return settings.season if settings.season > 1 else None
    if (step := _step(series, train)) is None:
        return None
    if step < 6:
        rows = series.rows_in(train)
        days = series.times[rows].astype("datetime64[D]").astype(np.int64)
        cycles = pd.DataFrame({"of": series.owner[rows], "n": days if step < 0.9 else days // 7})
        found = int(cycles.value_counts().mode().max())
    else:
        found = round(_YEAR / step)
    return found if 1 < found <= longest else None


def readable(season: int | None) -> int:
    """The season as a window holds it twice: 1 if there is none, or if that would be too long."""
    return season if season and season <= _LONGEST_READ else 1


def cycles(series: Series, train: Spans) -> list[str]:
    """The cycles that the rows are fine enough to show, and that training holds twice."""
    if series.dates is None or (step := _step(series, train)) is None:
        raise InputError(
            f"{option('calendar', True)} needs dates, and the data has none; check "
            f"{option('date_column')}"
        )
    dates = series.dates[series.rows_in(train)]
    days = (dates.max() - dates.min()) / pd.Timedelta(days=1) + step
    shown = {
        "time of day": step < 0.9 and days >= 2,
        "weekday": step < 6 and days >= 14,
        "time of year": step < 27 and days >= 1.95 * _YEAR,
        "month": 27 <= step < 200 and days >= 1.95 * _YEAR,
    }
    if not any(shown.values()):
        raise InputError(
            f"{option('calendar', True)} finds no day, week or year that repeats in training rows "
            f"{step:.3g} days apart over {days:,.3g} days; leave it out"
        )
    return [name for name, shows in shown.items() if shows]


def calendar(dates: pd.DatetimeIndex, names: list[str]) -> Float[np.ndarray, "rows columns"]:
    """A weekday or a month is a 0 or 1 for each. A time of day or of year is two harmonics."""

    def harmonics(turns: object) -> np.ndarray:
        angles = 2 * np.pi * np.asarray(turns, float)[:, None] * [1, 2]
        return np.hstack([np.sin(angles), np.cos(angles)])

    columns = {
        "time of day": lambda: harmonics((dates - dates.normalize()) / pd.Timedelta(days=1)),
        "weekday": lambda: np.eye(7)[dates.day_of_week],
        "time of year": lambda: harmonics(dates.day_of_year / _YEAR),
        "month": lambda: np.eye(12)[dates.month - 1],
    }
    return np.hstack([columns[name]() for name in names])
