"""Putting rows in order of time, and what becomes of a time that is repeated.

A row that only repeats another is dropped. The hour that comes twice when the clocks go back keeps
both of its rows. Any other repeat stops the reader, until ``--repeated`` says what counts.
"""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from qlstm_jax.console import option
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.wording import count, excerpt
from qlstm_jax.errors import InputError

# One for each usual rule of summer time.
_ZONES = ["Europe/London", "Europe/Berlin", "Europe/Athens", "Europe/Moscow", "Asia/Jerusalem"]
_ZONES += ["America/New_York", "America/Mexico_City", "America/Santiago", "America/Sao_Paulo"]
_ZONES += ["Australia/Sydney", "Pacific/Auckland"]
_HOUR = pd.Timedelta(hours=1)


def at_clock_change(times: pd.DatetimeIndex, *, back: bool) -> Bool[np.ndarray, " times"]:
    """Which local times come twice as the clocks go ``back``, or else never as they go forward.

    A row may be stamped with the end of its interval, so the hour's end counts too.
    """
    found, summer = np.zeros(len(times), bool), np.ones(len(times), bool)
    for zone in _ZONES if len(times) else ():
        for at in (times, times - pd.Timedelta(seconds=1)):
            if back:
                found |= at.tz_localize(zone, "NaT", "shift_forward").isna()
            else:
                found |= at.tz_localize(zone, summer, "NaT").isna()
    return found


def chronological(
    table: Table,
    times: pd.Index,
    values: np.ndarray,
    owner: Int[np.ndarray, " rows"],
    repeated: str | None,
    worded: list[int],
) -> Int[np.ndarray, " kept"]:
    """Row numbers, series after series and oldest first, one for each step of a series.

    ``owner`` numbers each row's series. The ``values`` of a repeated time are merged into the row
    that is kept. Their ``worded`` columns have no mean.
    """
    rows = np.argsort(owner, kind="stable")
    stamps = owner * len(times) + np.unique(times.to_numpy(), return_inverse=True)[1]
    moves = np.sign(np.diff(stamps[rows]))[np.diff(owner[rows]) == 0]
    if moves.sum() < 0:
        rows = np.argsort(-owner, kind="stable")[::-1]
        table.notes.append(f"the file is newest first; reversed its {count(len(rows), 'row')}")
    if isinstance(times, pd.DatetimeIndex):
        stamps[rows] = _with_second_hours(
            table, times[rows], stamps[rows], values[rows], owner[rows]
        )
    order = np.argsort(stamps[rows], kind="stable")
    if moved := int((order != np.arange(len(rows))).sum()):
        table.notes.append(f"moved {count(moved, 'row')} into order of time")
    rows = rows[order]
    if not len(repeats := np.flatnonzero(np.diff(stamps[rows]) == 0)):
        return rows
    groups = pd.DataFrame(values[rows]).groupby(stamps[rows])
    merged = np.array(groups.ffill())
    differ = (np.abs(merged[repeats] - merged[repeats + 1]) > 0).any(axis=1)
    if differ.any() and repeated is None:
        first = repeats[differ.argmax()]
        raise InputError(
            f"{table.name}, {table.places(rows[first : first + 2])}: the date "
            f"{excerpt(str(times[rows[first]]))} comes again with other values, as in "
            f"{count(int(differ.sum()), 'row')} in all. To make one row of each date, give "
            f"{option('repeated', 'last')} or {option('repeated', 'mean')}; if the file holds "
            f"several series, give {option('series_column', 'a,b')} with the columns that name "
            "them; if another column has the rest of the time, give "
            f"{option('date_column', 'a,b')}; if each row is a step, give "
            f"{option('date_column', 'none')}"
        )
    if repeated == "mean":
        numeric = [c for c in range(values.shape[1]) if c not in worded]
        merged[:, numeric] = groups.transform("mean").to_numpy()[:, numeric]
    values[rows] = merged
    how = (
        f"{differ.sum():,} had other values, and the {repeated} counts"
        if differ.any()
        else "none had other values"
    )
    table.notes.append(
        f"dropped {count(len(repeats), 'row')} whose date comes again "
        f"({table.places(rows[repeats])}); {how}"
    )
    return np.delete(rows, repeats)


def _with_second_hours(
    table: Table, times: pd.DatetimeIndex, stamps: np.ndarray, values: np.ndarray, owner: np.ndarray
) -> np.ndarray:
    """The stamps, with the second pass through a clock change's hour after the whole first."""
    again = pd.Index(stamps).duplicated()
    if not again.any() or times.is_normalized:
        return stamps
    second = again.copy()
    second[again] = at_clock_change(times[again], back=True)
    if not (again == second).all():  # where other rows are copied, these may be copies too
        second &= ~pd.DataFrame(values).assign(stamp=stamps).duplicated().to_numpy()
    # So may they be in a file that has several rows for most times.
    if not second.any() or (again & ~second).mean() > 0.2:
        return stamps
    night = [owner[second], (times[second] + 2 * _HOUR).normalize()]
    after = stamps.copy()
    after[second] = pd.Series(stamps[second]).groupby(night).transform("max")
    table.notes.append(
        f"kept {count(int(second.sum()), 'row')} of an hour that a clock change repeats"
    )
    keys = np.column_stack([after, second, stamps])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()
