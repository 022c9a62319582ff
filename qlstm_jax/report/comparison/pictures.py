"""A comparison's plots: each seed's test figure, and the learning curves."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from qlstm_jax.console import number
from qlstm_jax.drawing.canvas import Picture, literal, spell_out_powers
from qlstm_jax.drawing.markup import BLUE, LOG_SPAN, MOST_DOTS
from qlstm_jax.report.comparison.baselines import Baseline, beside
from qlstm_jax.report.comparison.seed_groups import Group, by_test
from qlstm_jax.report.plots import over_epochs

_REACH = 2
"""The axis holds the seeds, the best baseline, and what lies within so many times their range.
A poor baseline would squeeze the seeds into one dot."""
_NAME_WIDTH = 40
_DASHES = "-", "--", "-.", ":"


def seeds(groups: Sequence[Group], baselines: Sequence[Baseline]) -> Picture:
    """A panel for each test, with a dot for each seed and a line for each baseline."""
    panels = [(rows, beside(rows[0], baselines)) for rows in by_test(groups).values()]
    heights = [max(0.36 * len(rows), 0.24 * len(lines), 0.8) for rows, lines in panels]
    figure = Picture(9.6, sum(heights) + 0.9 * len(panels))
    grid = figure.grid(len(panels), 1, height_ratios=heights)
    methods = dict.fromkeys(baseline.model for baseline in baselines)
    colours = dict(zip(methods, cycle(colormaps["tab10"](range(1, 10)))))
    for axes, (rows, lines) in zip(grid[:, 0], panels, strict=True):
        _dots(axes, rows, lines, colours)
    spell_out_powers(figure)
    return figure


def _dots(
    axes: Axes, rows: list[Group], baselines: list[Baseline], colours: dict[str, Any]
) -> None:
    name, sign = rows[0].headline
    for place, row in enumerate(rows):
        values = row.values("test", name)
        offsets = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]  # so that equal seeds stay apart
        axes.plot(values, place + offsets, "o", color=BLUE, alpha=0.7, markersize=5, zorder=3)
        axes.vlines(values.mean(), place - 0.35, place + 0.35, color="black", zorder=4)
    figures = [baseline.figures[name] for baseline in baselines]
    core = np.concatenate([*(row.values("test", name) for row in rows), figures[:1]])
    low, high = min(core[np.isfinite(core)], default=0), max(core[np.isfinite(core)], default=0)
    reach = _REACH * (high - low) or math.inf
    for baseline, value, dashes in zip(baselines, figures, cycle(_DASHES)):
        label = f"{literal(baseline.name.removesuffix(rows[0].test), 24)}: {number(value)}"
        style = {"color": colours[baseline.model], "linestyle": dashes, "linewidth": 1.3}
        if low - reach <= value <= high + reach:
            axes.axvline(value, label=label, **style)
        else:
            axes.plot([], [], " ", label=f"{label}, off the axis")
    if 0 < LOG_SPAN * low < high:
        axes.set_xscale("log")
    axes.autoscale()
    axes.set_yticks(range(len(rows)), [literal(row.model, _NAME_WIDTH, 2) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    scale = ", on a logarithmic axis" if axes.get_xscale() == "log" else ""
    axes.set_xlabel(f"test {name}{scale} ({'more' if sign > 0 else 'less'} is better)")
    axes.set_title(_title(rows[0]), loc="left", fontsize=11)
    if baselines:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def curves(groups: Sequence[Group]) -> Picture:
    """A row of panels for each test, in which a model has one colour."""
    tests, models = by_test(groups), {group.model: group.classical for group in groups}
    colours = colormaps["tab10" if len(models) <= 10 else "tab20"]
    styles: dict[str, dict[str, Any]] = {
        model: {"color": colours(place % colours.N), "linestyle": "--" if classical else "-"}
        for place, (model, classical) in enumerate(models.items())
    }
    panels = 3 if any(run.validated for group in groups for run in group.runs) else 1
    across = 1 if max(map(len, models)) > 30 or panels == 1 else 3
    height = 0.7 + 2.8 * len(tests) + 0.22 * math.ceil(len(models) / across)
    figure = Picture(1.5 + 3.1 * panels, height)
    for line, rows in zip(figure.grid(len(tests), panels), tests.values(), strict=True):
        headline = rows[0].headline[0]
        labels = {"train_loss": "training loss", "val_loss": "validation loss"}
        labels[headline] = f"validation {headline}"
        for axes, (name, label) in zip(line, labels.items(), strict=False):
            for row in rows:
                _median_curve(axes, [run.curve(name) for run in row.runs], styles[row.model])
            over_epochs(axes, label)
        line[0].set_title(_title(rows[0], 40), loc="left", fontsize=11)
    keys = [Line2D([], [], **style) for style in styles.values()]
    names = [literal(model, 90) for model in models]
    figure.legend(keys, names, loc="outside lower center", ncols=across, frameon=False)
    return figure


def _median_curve(axes: Axes, seeds: list[list[float]], style: dict[str, Any]) -> None:
    """A stopped seed keeps its last value, since the others alone would flatter the row."""
    ends = np.array([len(seed) for seed in seeds])
    held = [np.pad(seed, (0, ends.max() - len(seed)), "edge") for seed in seeds]
    low, median, high = np.percentile(held, [25, 50, 75], axis=0)
    epochs = np.arange(len(median)) + 1
    axes.plot(epochs, median, marker="." if len(epochs) <= MOST_DOTS else None, **style)
    axes.fill_between(epochs, low, high, fc=style["color"], alpha=0.15)
    if len(set(ends)) > 1:
        axes.plot(ends, median[ends - 1], "|", color=style["color"], markersize=9)


def _title(group: Group, longest: int = 60) -> str:
    """The data set, and what else tells this test from the others."""
    rest = group.test.removeprefix(f"data={group.data}").strip()
    return literal(f"{group.data} {rest}", longest)
