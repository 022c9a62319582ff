"""The classical forecasts that stand beside a model's, as levels."""

from dataclasses import replace

import numpy as np

from qlstm_jax.console import option
from qlstm_jax.data import limits
from qlstm_jax.tasks.forecast.classical.linear import MOST_NUMBERS, Linear
from qlstm_jax.tasks.forecast.classical.theta import theta
from qlstm_jax.tasks.forecast.data import seasons, split
from qlstm_jax.tasks.forecast.settings import USUAL_WINDOW
from qlstm_jax.tasks.forecast.windows import Residual, Steps, Windows

_MOST_KEPT = 1_000_000
"""Weights of a linear model that a run folder keeps."""
_LEAST_WINDOWS = 100
"""In the sample that a linear model is fitted to, however wide they are."""
_SHAPE_TRIALS = 2000
_SHAPE_GAIN = 0.97
"""A shape that leaves more than this share of the error is taken for chance."""
_THETA_ROWS = 240
"""The latest rows that the Theta method is fitted to, unless the window or a season needs more."""
_THETA_CASES = 1024
"""Histories that it takes at once, which then stay in the processor's cache."""


def forecasts(train: Windows, test: Windows) -> dict[str, Steps]:
    """Each baseline's forecasts for the test windows."""
    series, settings, n = test.series, test.settings, test.series.targets
    last = test.starts[:, None] - 1
    found = {"persistence": test.levels[last.repeat(settings.horizon, 1), :n]}
    # One that is set has been checked already, perhaps on a series that was then left out.
    season = settings.season or seasons.season(series, settings, train.part) or 1
    if season > 1:
        rows = last + 1 - season + split.steps(settings) % season
        begun = rows >= series.spans[test.owner, :1]  # else the series is younger than a season
        found["seasonal"] = test.levels[np.where(begun, rows, last), :n]
    if test.shaped:  # the cell's own origin, unless that is a linear model's forecast
        alone = test if test.residual is None else replace(test, residual=None)
        found["shape"] = alone.frames.origin
    found["theta"] = _theta(test, seasons.readable(season))
    if test.residual is not None:
        return found | {"linear": test.frames.origin}
    return found | {"linear": _forecast(fit_linear(_blank(train), train), test)}


def _forecast(linear: Linear, windows: Windows) -> Steps:
    return np.concatenate([linear(windows.rows(ids)) for ids in windows.chunks()])


def shape_helps(train: Windows) -> bool:
    """Whether the seasonal shape alone errs less than persistence, on a sample of these windows."""
    if not len(chosen := np.random.default_rng(0).permutation(len(train))[:_SHAPE_TRIALS]):
        return False
    sample = replace(train, starts=train.starts[chosen])
    future, scored = sample.future()
    guesses = sample.frames.origin, sample.levels[sample.starts - 1, None, : future.shape[-1]]
    shape, last = (np.abs((guess - future) * scored / sample.unit).sum() for guess in guesses)
    return bool(shape < _SHAPE_GAIN * last)


def _theta(test: Windows, season: int) -> Steps:
    series, n, steps = test.series, test.series.targets, split.steps(test.settings)
    first = series.spans[test.owner, 0]
    most = max(_THETA_ROWS, test.settings.window, 3 * season)
    found = np.empty((len(test), len(steps), n))
    order = np.argsort(test.starts - first, kind="stable")  # so that a chunk needs little padding
    for ids in np.array_split(order, 1 + len(test) * n // _THETA_CASES):
        if len(ids):
            starts = test.starts[ids]
            rows = starts + np.arange(-min((starts - first[ids]).max(), most), 0)[:, None]
            values = series.values[np.maximum(rows, first[ids]), :n].reshape(len(rows), -1)
            each = theta(values, (rows >= first[ids]).repeat(n, axis=1), season, steps)
            found[ids] = each.reshape(len(steps), -1, n).swapaxes(0, 1)
    centre, spread = test.scale.of_targets()
    return (found - centre[test.owner, None]) / spread[test.owner, None]


def residual(train: Windows) -> Residual:
    """The linear baseline, for a cell to correct."""
    blank = _blank(train)
    inputs, outputs = blank.sizes(train.rows(slice(1)))
    remedy = (
        f"lower {option('window')} or {option('horizon')}, read fewer columns, or give "
        f"{option('independent', True)}"
    )
    limits.check(
        f"the linear model of {option('residual')}", inputs * outputs, _MOST_KEPT, "weights", remedy
    )
    linear, (future, scored) = fit_linear(blank, train), train.future()
    errors, sizes = (
        np.square(x * scored / train.unit).sum(axis=(0, 1))
        for x in (future - _forecast(linear, train), train.frames.size)
    )
    return Residual(linear, np.sqrt(errors / np.where(sizes > 0, sizes, 1)))


def _blank(windows: Windows) -> Linear:
    """A padded window may be longer than its series, and a linear model is better with less."""
    settings, latest = windows.settings, 0
    if settings.padded:
        quarter = int(np.median(np.diff(windows.part))) // 4
        latest = min(max(quarter, USUAL_WINDOW, 2 * (settings.season or 1)), settings.window)
    return Linear(settings.independent, settings.scaling == "window", latest=latest)


def fit_linear(blank: Linear, train: Windows) -> Linear:
    """A linear model that reads what ``blank`` does, fitted to these windows."""
    cases_a_window = train.series.targets if blank.independent else 1
    numbers_a_window = cases_a_window * sum(blank.sizes(train.rows(slice(1))))
    most = max(MOST_NUMBERS // numbers_a_window, _LEAST_WINDOWS)
    first, end = train.part[train.owner].T
    fits = (train.starts - blank.latest >= first) & (train.starts + train.settings.reach <= end)
    ids = np.flatnonzero(fits) if fits.mean() >= 0.5 else np.arange(len(train))
    ids = np.sort(ids[np.random.default_rng(0).permutation(len(ids))[:most]])
    return blank.fit(train.rows(ids), *train.future(ids))
