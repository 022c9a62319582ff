"""The dates that come after a series."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from pandas.tseries import offsets

from qlstm_jax.console import say

_HOUR, _DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)
_RECENT = 5000
"""Rows that the calendar is read from: a long series may once have kept another."""


def continue_dates(
    dates: pd.DatetimeIndex,
    steps: int,
    tell: Callable[[str], object] = say,
    closed: Sequence[int] = (),
) -> pd.DatetimeIndex:
    """The next ``steps`` dates after two or more, at their own frequency.

    Under a week of days cannot show its weekend, so it takes the weekdays ``closed`` in training.

    >>> month_ends = pd.to_datetime(["2023-10-31", "2023-11-30", "2023-12-31"])
    >>> continue_dates(month_ends, 2).strftime("%F").tolist()
    ['2024-01-31', '2024-02-29']
    """
    dates = _without_summer_time(dates[-_RECENT:])
    gaps = dates[1:] - dates[:-1]
    few_days = gaps.min() >= _DAY and dates[-1] - dates[0] < 7 * _DAY
    if few_days and closed and not dates.day_of_week.isin(closed).any():
        return _by_timetable(dates, steps, closed, tell)
    if frequency := _exact_frequency(dates):
        return pd.date_range(dates[-1], periods=steps + 1, freq=frequency)[1:]
    step = gaps.sort_values()[(len(gaps) - 1) // 2]
    months = np.diff(12 * dates.year + dates.month)
    if step >= 28 * _DAY and months.min() > 0:
        return _by_months(dates, int(np.bincount(months).argmax()), steps)
    on_grid = (gaps % step == pd.Timedelta(0)).all() and not _DAY % step
    if on_grid and dates[-1] - dates[0] >= 2 * _DAY:
        return _by_timetable(dates, steps, closed_weekdays(dates), tell)
    if gaps.nunique() > 1:
        tell(f"The dates are unevenly spaced, so they go on by their median step, {step}.")
    return pd.date_range(dates[-1], periods=steps + 1, freq=step)[1:]


def closed_weekdays(dates: pd.DatetimeIndex) -> list[int]:
    """Those that the series has passed over twice, or at a weekend once. Monday is 0."""
    days = _without_summer_time(dates[-_RECENT:]).normalize()
    passed = np.bincount(pd.date_range(days[0], days[-1]).day_of_week, minlength=7)
    return np.setdiff1d(np.flatnonzero(passed >= [2, 2, 2, 2, 2, 1, 1]), days.day_of_week).tolist()


def _without_summer_time(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Days whose stamps in UTC move by an hour, all at the last one's time of day."""
    even = dates[-1] - (dates[-1] - dates).round("D")
    return even if even.is_unique and np.abs((even - dates).to_numpy()).max() <= _HOUR else dates


def _exact_frequency(dates: pd.DatetimeIndex) -> str | None:
    if len(dates) < 3:
        return None
    for twice_a_month in ("SMS", "SME"):  # which pandas does not infer
        if dates[-24:].equals(pd.date_range(end=dates[-1], periods=24, freq=twice_a_month)):
            return twice_a_month
    if (dates[1:] - dates[:-1]).min() < _DAY:  # pandas takes any eight hours for nine to five
        return None
    return pd.DatetimeIndex(dates, freq="infer").freqstr


def _by_months(dates: pd.DatetimeIndex, months: int, steps: int) -> pd.DatetimeIndex:
    """Every so many months, at the place in the month where most of the dates are."""
    places = [offsets.MonthEnd(), offsets.BMonthEnd(), offsets.BMonthBegin()]
    votes = [sum(map(place.is_on_offset, dates)) for place in places]
    days = np.bincount(dates.day)
    firsts = [dates[-1] + pd.DateOffset(months=months * (i + 1), day=1) for i in range(steps)]
    if max(votes) >= days.max():
        return pd.DatetimeIndex([places[np.argmax(votes)].rollforward(date) for date in firsts])
    return pd.DatetimeIndex([date + pd.DateOffset(day=int(days.argmax())) for date in firsts])


def _by_timetable(
    dates: pd.DatetimeIndex, steps: int, closed: Sequence[int], tell: Callable[[str], object]
) -> pd.DatetimeIndex:
    """On the weekdays and at the times of day that the series keeps, as a market does."""
    days = dates.normalize()
    times = np.unique(dates - days)
    sizes = days.value_counts()
    latest = days == sizes.index[sizes == sizes.max()].max()
    if np.ptp(times) - np.ptp((dates - days)[latest].to_numpy()) == _HOUR:
        times = np.unique((dates - days)[latest])  # summer time moves a session in UTC
    if closed:
        tell("The dates go on over the weekdays that the series has; holidays are not left out.")
    coming = pd.date_range(days[-1], periods=7 * (steps // len(times) + 2))
    open_days = coming[~coming.day_of_week.isin(closed)].to_numpy()
    slots = pd.DatetimeIndex(np.add.outer(open_days, times).ravel())
    return slots[slots > dates[-1]][:steps]
