"""The classical forecasts that stand beside a model's, as levels."""

import numpy as np

from qlstm_jax.console import option
from qlstm_jax.data import limits
from qlstm_jax.tasks.forecast.data import seasons, split
from qlstm_jax.tasks.forecast.linear import MOST_NUMBERS, Linear
from qlstm_jax.tasks.forecast.windows import Residual, Steps, Windows

_MOST_KEPT = 1_000_000
"""Weights of a linear model that a run folder keeps."""
_LEAST_WINDOWS = 100
"""In the sample that a linear model is fitted to, however wide they are."""


def forecasts(train: Windows, test: Windows) -> dict[str, Steps]:
    """Each baseline's forecasts for the test windows."""
    series, settings, n = test.series, test.settings, test.series.targets
    last = test.starts[:, None] - 1
    found = {"persistence": test.levels[last.repeat(settings.horizon, 1), :n]}
    if season := seasons.season(series, settings, split.parts(series, settings).train):
        rows = last + 1 - season + split.steps(settings) % season
        begun = rows >= series.spans[test.owner, :1]  # else the series is younger than a season
        found["seasonal"] = test.levels[np.where(begun, rows, last), :n]
    if test.residual is not None:
        return found | {"linear": test.frames.origin}
    linear = _fit(train)
    return found | {"linear": np.concatenate([linear(test.rows(ids)) for ids in test.chunks()])}


def residual(train: Windows) -> Residual:
    """The linear baseline, for a cell to correct."""
    inputs, outputs = _blank(train).sizes(train.rows(slice(1)))
    remedy = (
        f"lower {option('window')} or {option('horizon')}, read fewer columns, or give "
        f"{option('independent', True)}"
    )
    limits.check(
        f"the linear model of {option('residual')}", inputs * outputs, _MOST_KEPT, "weights", remedy
    )
    linear, errors, sizes = _fit(train), np.zeros(1), np.zeros(1)
    for ids in train.chunks():
        future, scored = train.future(ids)
        weight = scored / train.unit[ids]
        errors = errors + np.square(weight * (future - linear(train.rows(ids)))).sum(axis=(0, 1))
        sizes = sizes + np.square(weight * train.framed(ids).size).sum(axis=(0, 1))
    return Residual(linear, np.sqrt(errors / np.where(sizes > 0, sizes, 1)))


def _blank(windows: Windows) -> Linear:
    return Linear(windows.settings.independent, centred=windows.settings.scaling == "window")


def _fit(train: Windows) -> Linear:
    blank = _blank(train)
    cases_a_window = train.series.targets if blank.independent else 1
    numbers_a_window = cases_a_window * sum(blank.sizes(train.rows(slice(1))))
    most = max(MOST_NUMBERS // numbers_a_window, _LEAST_WINDOWS)
    ids = np.sort(np.random.default_rng(0).permutation(len(train))[:most])
    return blank.fit(train.rows(ids), *train.future(ids))
