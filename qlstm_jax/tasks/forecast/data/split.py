"""Where each series' training, validation and test parts lie, and the windows that they hold."""

from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from qlstm_jax.console import option
from qlstm_jax.data.wording import excerpt
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.settings import ForecastSettings

Spans = Int[np.ndarray, "series 2"]
"""For each series, a first row and the row after a last one."""


class Parts(NamedTuple):
    train: Spans
    val: Spans
    test: Spans


def parts(series: Series, settings: ForecastSettings) -> Parts:
    """The parts, oldest first. They depend on no value in the data."""
    first, end = series.spans.T
    if settings.split:
        cuts = [_cut(series, settings, at) for at in settings.cuts]
        val, test, end = [*cuts, end][:3]
        if (crossed := (val > test) | (test > end)).any() and not crossed.all():
            raise InputError(
                f"the cuts of {option('split', settings.split_text)} cross in the series "
                f"{excerpt(series.labels[crossed.argmax()])}; count them all from the start, or "
                "all from the end"
            )
        if crossed.any():
            raise InputError(
                f"{option('split', settings.split_text)} is not in order of time; give where "
                "validation begins, where the test begins, and then, if you like, where the test "
                "ends"
            )
    else:
        shared = end - first
        if settings.split_by == "windows":
            shared = shared - settings.window - settings.reach + 1
        n_val, n_test = (
            np.maximum(np.round(shared * fraction).astype(int), bool(fraction))
            for fraction in (settings.val_fraction, settings.test_fraction)
        )
        val, test = np.maximum(end - n_val - n_test, first), np.maximum(end - n_test, first)
    return Parts(*map(np.column_stack, [(first, val), (val, test), (test, end)]))


def _cut(
    series: Series, settings: ForecastSettings, at: int | datetime
) -> Int[np.ndarray, " series"]:
    """Each series' first row from this row number or date on."""
    first, end = series.spans.T
    flag, dates, rows = option("split", settings.split_text), series.dates, int((end - first).max())
    if isinstance(at, int):
        years = range(0) if dates is None else range(dates.min().year, dates.max().year + 2)
        if all(word.isdecimal() and int(word) in years for word in settings.split):
            raise InputError(
                f"{flag} may be years or rows; write {at}-01-01 for a date, or +{at} for a row"
            )
        if abs(at) > rows:
            raise InputError(
                f"{flag} names row {at:,}, but the {'longest series' if series.labels else 'data'} "
                f"has {rows:,}; give rows, counted from 0, or dates such as 2017-06-26"
            )
        return np.clip((end if at < 0 else first) + at, first, end)
    if dates is None:
        raise InputError(f"{flag} names a date, but the data has none; give rows, counted from 0")
    return first + np.add.reduceat(np.asarray(dates < pd.Timestamp(at), int), first)


def steps(settings: ForecastSettings) -> Int[np.ndarray, " horizon"]:
    """The rows to forecast, counted from the first one after the window."""
    return np.arange(settings.lead - 1, settings.reach)


def window_starts(
    series: Series, settings: ForecastSettings, spans: Spans, training: bool = False
) -> np.ndarray:
    """Where the windows end whose targets all lie in ``spans``, and are not all gaps.

    Padded windows may be cut short. Training takes all those, and another part takes one if it is
    too short for a whole horizon.
    """
    skipped, horizon = settings.lead - 1, settings.horizon
    first, end = series.spans[:, 0], spans[:, 1]
    history = _least_read(end - first, settings, training)
    earliest, latest = np.maximum(spans[:, 0], first + history + skipped), end - horizon
    if settings.padded:
        latest = end - 1 if training else np.minimum(np.maximum(latest, earliest), end - 1)
    firsts = np.flatnonzero(series.rows_in(np.column_stack([earliest, latest + 1])))
    readings = np.concatenate([[0], np.cumsum(~series.filled)])
    lasts = np.minimum(firsts + horizon, end[series.owner[firsts]])
    return firsts[readings[lasts] > readings[firsts]] - skipped


def _least_read(rows: int | np.ndarray, settings: ForecastSettings, training: bool) -> Any:
    """Of so many rows, those that a window reads at least: more where it is to be scored."""
    if not settings.padded:
        return settings.window
    return np.clip(rows // (4 if training else 2), 2, settings.window)


def least_training_rows(settings: ForecastSettings, ahead: int = 0) -> int:
    """The fewest that hold a training window, or else one with so many rows ``ahead`` of it."""
    rows = ahead = ahead or (settings.lead if settings.padded else settings.reach)
    while rows < (needed := ahead + int(_least_read(rows, settings, training=True))):
        rows = needed
    return rows


def rows_read(
    starts: Any, first: Any, settings: ForecastSettings
) -> tuple[Int[np.ndarray, "... window"], Bool[np.ndarray, "... window"]]:
    """The rows of the windows before ``starts``, and which of them are the series' own.

    Before the series' ``first`` row, its first season repeats. Both may be NumPy's arrays or JAX's.
    """
    xp = starts.__array_namespace__()
    starts, first = starts[..., None], first[..., None]
    rows = starts + np.arange(-settings.window, 0, dtype=starts.dtype)
    if not settings.padded:
        return rows, rows >= first
    cycle = xp.minimum(starts - first, settings.season or 1)
    return xp.where(rows < first, first + (rows - first) % cycle, rows), rows >= first


def rows_ahead(
    starts: Any, end: Any, settings: ForecastSettings
) -> tuple[Int[np.ndarray, "... horizon"], Bool[np.ndarray, "... horizon"]]:
    """The rows to forecast, and which lie before the part's ``end``. The others repeat its last."""
    rows, end = starts[..., None] + steps(settings).astype(starts.dtype), end[..., None]
    return starts.__array_namespace__().minimum(rows, end - 1), rows < end


def has_windows(
    series: Series, settings: ForecastSettings, spans: Spans, training: bool = False
) -> Bool[np.ndarray, " series"]:
    """Whether each series has a window in its span."""
    starts = window_starts(series, settings, spans, training)
    return np.isin(np.arange(len(spans)), series.owner[starts])


def check_lengths(series: Series, settings: ForecastSettings) -> None:
    """Refuse parts that are too short to train, validate or test on."""
    train, val, test = parts(series, settings)

    def size(spans: Spans) -> str:
        gaps = int(series.filled[series.rows_in(spans)].sum())
        among = f" in {len(spans):,} series" if series.labels else ""
        rows = f"{np.diff(spans).sum():,} of {len(series.values):,} rows{among}"
        return f"{rows}, {gaps:,} of them gaps" if gaps else rows

    # Two values for each step of the horizon are the least that a line can be fitted to.
    starts = window_starts(series, settings, train, training=True)
    ends = train[series.owner[starts], 1]
    reached = (starts[starts + step < ends] + step for step in steps(settings))
    if any((~series.gaps[rows]).sum(axis=0).min() < 2 for rows in reached):
        shares = f"{option('val_fraction')} or {option('test_fraction')}"
        rest = f"or move {option('split')}" if settings.split else shares
        raise InputError(
            f"the training part ({size(train)}) is too short for "
            f"{option('window', settings.window)} and {settings.span_text}, which need "
            f"{least_training_rows(settings, settings.reach + 1)}; add rows, or lower "
            f"{option('window')}, {option('horizon')}, {rest}"
        )
    for name, share, spans in (
        ("validation", "val_fraction", val),
        ("test", "test_fraction", test),
    ):
        asked = name == "test" or settings.validated
        if asked and not len(window_starts(series, settings, spans)):
            remedy = f"move {option('split')}" if settings.split else f"raise {option(share)}"
            raise InputError(
                f"the {name} part ({size(spans)}) is too short for {settings.span_text}; "
                f"add rows, or {remedy}"
            )
