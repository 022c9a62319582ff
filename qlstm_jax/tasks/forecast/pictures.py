"""The forecasts of the test part, beside the truth and the baselines."""

from itertools import islice, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from qlstm_jax.console import number
from qlstm_jax.data.wording import count
from qlstm_jax.drawing.canvas import Picture, literal
from qlstm_jax.drawing.markup import BLUE, ORANGE
from qlstm_jax.errors import InputError, suggest
from qlstm_jax.tasks.forecast import baselines
from qlstm_jax.tasks.forecast.data import split
from qlstm_jax.tasks.forecast.predictions import Forecasts
from qlstm_jax.tasks.forecast.windows import Steps, Windows
from qlstm_jax.tasks.views import Subject, View, check_from_one

_COLOURS = {
    "this model": BLUE,
    "persistence": "#2a9d6a",
    "seasonal": "#c99700",
    "shape": "#8c8c8c",
    "theta": "#c4508a",
    "linear": "#9a5fb5",
}
_SHOWN = 8
"""Targets and series in a report."""
_SHOWN_ROWS = 250
"""More forecasts than this would merge into a band."""


class _Tested(NamedTuple):
    """The test windows, and for each the model's forecasts and the baselines'."""

    windows: Windows
    own: Forecasts
    baselines: dict[str, Steps]


def _tested(run: Subject) -> _Tested:
    with run.best() as (task, model):
        train, _, test = task.splits(run.dataset)
        others = baselines.forecasts(train, test)
        own = task.predictor(model).over(test)
    lowest = test.lowest[test.starts - 1, None]
    return _Tested(test, own, {n: np.maximum(test.values(x), lowest) for n, x in others.items()})


def _place(windows: Windows, label: str | None) -> int:
    """The number of the series with this name, or of the first that is tested."""
    labels = windows.series.labels
    if label is None:
        return int(windows.owner[0])
    if not labels:
        raise InputError("the run has one series; leave out series")
    tested = [labels[n] for n in np.unique(windows.owner)]
    if str(label) not in tested:
        raise InputError(f"the test part has no series {label!r}; {suggest(str(label), tested)}")
    return labels.index(str(label))


def _forecast(
    run: Subject, step: int | None = None, target: int = 1, series: str | None = None
) -> Picture:
    """The whole series and its parts; the test part's forecasts; and their errors."""
    settings = run.settings
    step = settings.lead if step is None else step
    check_from_one("step", step, settings.reach, "the run's horizon")
    if step < settings.lead:
        raise InputError(f"step is {step}, but the run forecasts from step {settings.lead} on")
    check_from_one("target", target, run.dataset.targets, "the number of the run's targets")
    windows, own, others = run.once(_tested)
    data, place, column = windows.series, _place(windows, series), target - 1
    in_test = (windows.owner == place) & (windows.starts + step <= windows.part[place, 1])
    if not in_test.any():
        raise InputError(f"step is {step}, but this series' test part is shorter; lower it")
    dates, tested = data.times, windows.starts[in_test] + step - 1
    known = np.where(data.gaps[:, column], np.nan, data.values[:, column])

    figure = Picture(9.6, 6.8)
    whole, near, errors = figure.grid(3, 1, height_ratios=(1, 2.6, 1.2))[:, 0]
    errors.sharex(near)
    names, colours = ("training", "validation", "test"), ("#bbbbbb", ORANGE, "black")
    for part, name, colour in zip(split.parts(data, settings), names, colours, strict=True):
        if (end := part[place, 1]) > (first := part[place, 0]):
            span = slice(max(first - 1, data.spans[place, 0]), end)
            whole.plot(dates[span], known[span], color=colour, linewidth=0.9, label=name)
    whole.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderpad=0)
    title = f"The series {literal(data.labels[place], 30)}" if data.labels else "The whole series"
    whole.set_title(title, loc="left", fontsize=11)

    def by_row(forecasts: Steps) -> np.ndarray:
        line = np.full(len(known), np.nan)
        line[tested] = forecasts[in_test, step - settings.lead, column]
        return line

    rows = np.arange(tested[0], tested[-1] + 1)
    shown = rows[-_SHOWN_ROWS:]
    times, truth = dates[shown], known[shown]
    marker = "." if len(shown) <= 60 else None
    near.plot(times, truth, color="black", linewidth=2.2, marker=marker, label="truth")
    for name, forecasts in {"this model": own.centre, **others}.items():
        line, colour = by_row(forecasts), _COLOURS[name]
        rmse = pd.Series(line - known).pow(2).mean() ** 0.5
        style = {"color": colour, "marker": marker, "linewidth": 1.0, "linestyle": "--"}
        if colour == BLUE:
            style |= {"linewidth": 1.4, "linestyle": "-", "zorder": 3}
        near.plot(times, line[shown], label=f"{name}: RMSE {number(rmse)}", **style)
        errors.plot(times, line[shown] - truth, **style)
    for n, (level, (lower, upper)) in enumerate(own.bounds.items()):
        band = by_row(lower)[shown], by_row(upper)[shown]
        style = {"color": BLUE, "alpha": 0.22 / (n + 1), "linewidth": 0}
        near.fill_between(times, *band, label=f"{level}% interval", **style)
    errors.axhline(0, color="black", linewidth=0.6)
    title = f"The test part, {count(step, 'step')} ahead"
    if len(shown) < len(rows):
        title += f": the last {len(shown)} of {len(rows):,} rows, with the RMSE of all"
    near.set_title(title, loc="left", size=11)
    near.set_ylabel(literal(data.names[column], 20, lines=3))
    near.tick_params(labelbottom=False)
    errors.set_ylabel("forecast − truth")
    for axes in (whole, errors):
        if np.issubdtype(dates.dtype, np.datetime64):
            axes.xaxis.set_major_locator(locator := AutoDateLocator())
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            errors.set_xlabel("row")
    legend = near.get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _several(run: Subject) -> list[Picture]:
    """The first targets and series, at the first and the last step ahead."""
    windows, settings = run.once(_tested).windows, run.settings
    data = windows.series
    pictures = []
    for place, target in islice(product(np.unique(windows.owner), range(data.targets)), _SHOWN):
        rows = windows.part[place, 1] - windows.starts[windows.owner == place].min()
        for step in sorted({settings.lead, min(settings.reach, int(rows))}):
            label = data.labels[place] if data.labels else None
            pictures.append(_forecast(run, step, target + 1, label))
    return pictures


VIEWS = {
    "forecast": View(
        "Forecasts",
        "Each forecast is made from the true values before it. Persistence repeats the last one, "
        "seasonal repeats the last season, shape is this model without its cell, theta is the "
        "Theta method, and linear is a ridge regression on the same window. "
        f"Of many targets or series, the first {_SHOWN} are shown.",
        _forecast,
        _several,
    )
}
