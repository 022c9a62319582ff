"""The steps that a regular series leaves out, which become gaps so that its season stays in line.

A series is regular if half of its steps are one length, and nine in ten a multiple of it. Weekdays
and times of day that it hardly ever has, such as a market's weekends and nights, are not steps, and
nor is the hour that the clocks skip. Holidays are gaps. In any other series, each row is one step.
"""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from qlstm_jax.console import option
from qlstm_jax.data import limits
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.wording import count
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.forecast.data.order import at_clock_change

_HOUR, _DAY, _WEEK = np.timedelta64(1, "h"), np.timedelta64(1, "D"), np.timedelta64(7, "D")
_MOST_GAPS_A_ROW = 20

Added = tuple[Int[np.ndarray, " added"], np.ndarray]
"""For each step that is left out, the row after it, and its own time."""


def missing_steps(table: Table, times: np.ndarray, owner: np.ndarray, rows: np.ndarray) -> Added:
    """``times`` are those of the table's ``rows``, series after series and oldest first."""
    found: list[Added] = [(np.zeros(0, int), times[:0])]
    firsts, uneven = np.flatnonzero(np.diff(owner, prepend=-1)), 0
    for first, own in zip(firsts, np.split(times, firsts[1:]), strict=True):
        moves = np.diff(own)
        if len(moves) < 2 or moves.max() <= 1.5 * moves.min():
            continue
        if (steps := _steps(own)) is None:
            uneven += 1
            continue
        lengths, step = steps
        if (missing := np.maximum(lengths - 1, 0)).sum() > _MOST_GAPS_A_ROW * len(own):
            at = int(missing.argmax())
            raise InputError(
                f"{table.name}, {table.places(rows[first + at : first + at + 2])}: the time jumps "
                f"by {lengths[at]:,} steps, so the series would be nearly all gaps; correct the "
                f"date, or give {option('date_column', 'none')} to take each row as one step"
            )
        limits.check(
            table.name, missing.sum(), limits.ROWS, "gaps", f"give {option('date_column', 'none')}"
        )
        before = np.repeat(np.arange(len(moves)), missing)
        nth = np.arange(len(before)) - (np.cumsum(missing) - missing)[before] + 1
        added = _later(own, before, nth * step)
        if own.dtype.kind == "M" and step.dtype != "m8[M]" and len(added):
            real = _is_open(own, added, step) & ~_is_skipped(added, moves[before] - step, step)
            before, added = before[real], added[real]
        found.append((first + before + 1, added))
    if uneven:
        whose = f" of {uneven:,} series" if len(firsts) > 1 else ""
        table.notes.append(f"the times{whose} are on no regular grid; each row is one step")
    after, added = map(np.concatenate, zip(*found, strict=True))
    if len(after):
        table.notes.append(
            f"the times jump in {count(len(places := np.unique(after)), 'place')} "
            f"({table.places(rows[places])}); made gaps of the {count(len(after), 'step')} left out"
        )
    return after, added


def _steps(times: np.ndarray) -> tuple[Int[np.ndarray, " moves"], np.ndarray] | None:
    """How many steps each move takes, and the step, if the series is regular."""
    moves = np.diff(times)
    step = np.sort(moves)[(len(moves) - 1) // 2]
    if times.dtype.kind == "M" and step >= 28 * _DAY and (step % _WEEK or (moves % step).any()):
        months = np.diff(times.astype("datetime64[M]"))
        if (months.astype(int) > 0).all():
            moves, step = months, np.sort(months)[(len(moves) - 1) // 2]
    if not step.astype(float) > 0:
        return None
    whole = np.round(lengths := moves / step).astype(int)
    if times.dtype.kind != "M" and _rolls_over(whole):
        return None
    on_grid = np.abs(lengths - whole) < 0.1
    return (whole, step) if on_grid.mean() >= 0.9 and (whole == 1).mean() >= 0.5 else None


def _rolls_over(lengths: np.ndarray) -> bool:
    """Whether numbers leap in a steady rhythm, as 959 does to 1000, or 2020.4 to 2021.1."""
    leaps = np.flatnonzero(lengths > 2)
    return len(leaps) > 2 and len(set(lengths[leaps])) == len(set(np.diff(leaps))) == 1


def _later(times: np.ndarray, rows: np.ndarray, by: np.ndarray) -> np.ndarray:
    """These rows' times, moved on. Months keep their day, or else end."""
    start = times[rows]
    if by.dtype != "m8[M]":
        return start + by
    months = start.astype("datetime64[M]")
    days = start.astype("datetime64[D]")
    last = (months + by + np.timedelta64(1, "M")).astype("datetime64[D]") - _DAY
    at_ends = pd.DatetimeIndex(times).is_month_end.mean() > 0.5
    return (last if at_ends else np.minimum(months + by + (days - months), last)) + (start - days)


def _is_open(times: np.ndarray, added: np.ndarray, step: np.ndarray) -> Bool[np.ndarray, " added"]:
    """Which of the added times the series' timetable has."""
    # Rounding forgives the hour by which summer time moves a daily stamp in UTC.
    seen, asked = (np.round((x - times[0]) / step).astype(int) for x in (times, added))
    every = np.arange(seen[-1] + 1)
    is_open = np.ones(len(every), bool)
    if step < _DAY and not _DAY % step:
        is_open &= _is_kept(every % (_DAY // step), seen, least=2)
    if step <= _DAY and not _DAY % step:
        days = (times[0] + every * step).astype("datetime64[D]").astype(int)
        weekdays = (days + 3) % 7  # 1970 began on a Thursday
        # A weekday counts as closed once it has been passed over twice; a weekend, once.
        least = np.where(weekdays < 5, 2, 1) * (_DAY // step)
        is_open &= _is_kept(weekdays, seen, least) & _is_kept(every % (_WEEK // step), seen, 3)
    if step <= _HOUR and not is_open.all():
        # It moves a session too, so its first and last hours count only if the weeks around agree.
        hour, week = _HOUR // step, _WEEK // step
        edge = ~is_open[np.maximum(asked - hour, 0)] | ~is_open[np.minimum(asked + hour, seen[-1])]
        around = [np.isin(x, seen) | (x < 0) | (x > seen[-1]) for x in (asked - week, asked + week)]
        return is_open[asked] & (~edge | np.all(around, axis=0))
    return is_open[asked]


def _is_kept(slots: np.ndarray, seen: np.ndarray, least: int | np.ndarray) -> np.ndarray:
    """For each step, whether its slot has rows about as often as others, or is too rare to tell."""
    passed = np.bincount(slots)
    share = np.bincount(slots[seen], minlength=len(passed)) / np.maximum(passed, 1)
    return (share[slots] > share.max() / 4) | (passed[slots] < least)


def _is_skipped(added: np.ndarray, hole: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Which of the added times lie in a hole of just the hour that the clocks skip."""
    skipped = (hole == _HOUR) & (step <= _HOUR)
    skipped[skipped] = at_clock_change(pd.DatetimeIndex(added[skipped]), back=False)
    return skipped
