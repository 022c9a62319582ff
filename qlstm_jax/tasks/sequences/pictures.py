"""A run's answers on its test split: against the truth, and beside the sequences."""

from typing import Any

import numpy as np
import pandas as pd

from qlstm_jax.drawing.canvas import Picture, literal
from qlstm_jax.drawing.markup import BLUE
from qlstm_jax.tasks.confusion import confusion_matrix
from qlstm_jax.tasks.views import Subject, View

_SHOWN, _MOST_FEATURES, _MOST_NAMED, _MOST_DOTS = 6, 12, 12, 2000


def _answers(run: Subject) -> pd.DataFrame:
    """The predictions on the test split, with each one's ``row``, ``truth`` and ``error``."""
    data, rows = run.dataset, run.dataset.split[2]
    with run.best() as (task, model):
        answers = task.answers(model, task.splits(data).test)
    truth = [data.labels[row] for row in rows]
    if not data.classes:
        values = np.array(truth, float)
        return answers.assign(row=rows, truth=values, error=abs(answers["value"] - values))
    chances = answers.drop(columns="label")
    columns = chances.columns.get_indexer(pd.Index([f"p_{label}" for label in truth]))
    errors = 1 - chances.to_numpy()[range(len(truth)), columns]
    return answers.assign(row=rows, truth=truth, error=errors)


def _against_truth(run: Subject) -> Picture:
    """A confusion matrix, or for numbers a dot for each answer."""
    answers, what = run.once(_answers), "steps" if run.settings.per_step else "sequences"
    if classes := run.dataset.classes:
        return confusion_matrix(classes, [*answers["truth"]], [*answers["label"]], what)
    figure = Picture(4.6, 4.4)
    axes, middle = figure.grid(1, 1)[0, 0], answers["truth"].median()
    axes.axline((middle, middle), slope=1, color="grey", linestyle=":")
    many = len(answers) > _MOST_DOTS
    style = {"s": 3, "alpha": 0.2, "rasterized": True} if many else {"s": 14, "alpha": 0.6}
    axes.scatter(answers["truth"], answers["value"], color=BLUE, **style)
    axes.set(xlabel="true", ylabel="predicted", title=f"{len(answers):,} test {what}")
    return figure


def _panels(figure: Picture, count: int, down: int, across: int, **options: Any) -> list[Any]:
    """So many axes of a grid, with the steps along each."""
    panels = list(figure.grid(down, across, subplot_kw={"xlabel": "step"}, **options).flat)
    for axes in panels[count:]:
        axes.remove()
    return panels[:count]


def _hardest(run: Subject) -> Picture:
    worst = run.once(_answers).nlargest(_SHOWN, "error").to_dict("records")
    across = min(len(worst), 3)
    down = -(-len(worst) // across)
    figure = Picture(3.2 * across, 2.4 * down)
    for axes, answer in zip(_panels(figure, len(worst), down, across), worst, strict=True):
        axes.plot(run.dataset.series[answer["row"]][:, :_MOST_FEATURES], linewidth=1)
        if run.dataset.classes:
            truth, given = (literal(answer[name], 12) for name in ("truth", "label"))
            title = f"{truth}, called {given} ({answer['p_' + answer['label']]:.0%})"
        else:
            title = f"{answer['truth']:.4g}, predicted as {answer['value']:.4g}"
        axes.set_title(title, fontsize=10)
    return figure


def _steps(run: Subject) -> Picture:
    answers, data, classes = run.once(_answers), run.dataset, run.dataset.classes
    starts = np.cumsum(data.lengths) - data.lengths
    sequences = answers.groupby(np.searchsorted(starts, answers["row"], side="right") - 1)
    ranked = sequences["error"].mean().sort_values(kind="stable").index
    shown = ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), _SHOWN)).round().astype(int)]
    across = 2 if len(shown) > 2 else 1
    down = -(-len(shown) // across)
    figure = Picture(9.6, 0.6 + 2.2 * down)
    panels = _panels(figure, len(shown), down, across, sharey=True)
    for axes, sequence in zip(panels, shown, strict=True):
        own = sequences.get_group(sequence)
        steps = own["row"] - starts[sequence] + 1
        truth, given = own["truth"], own["label" if classes else "value"]
        if classes:
            truth, given = truth.map(classes.index), given.map(classes.index)
            if len(classes) == 2:  # a probability, on the same axis
                given = own[f"p_{classes[1]}"]
            if len(classes) <= _MOST_NAMED:
                axes.set_yticks(range(len(classes)), [literal(name, 12) for name in classes])
        marker = "." if len(own) < 30 else ""
        style = {"drawstyle": "steps-mid" if classes else None, "marker": marker}
        axes.plot(steps, truth, color="grey", linewidth=2.5, label="true", **style)
        axes.plot(steps, given, color=BLUE, linewidth=1, label="predicted", **style)
        axes.set_title(f"sequence {literal(str(data.ids[sequence]), 24)}", fontsize=10)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


VIEWS = {
    "confusion": View(
        "Answers against the truth",
        "The best weights' answers on the test split.",
        _against_truth,
    ),
    "hardest": View(
        "The hardest sequences",
        f"The test sequences with the highest loss, with up to {_MOST_FEATURES} of their features.",
        _hardest,
        objection=lambda run: "this run answers at every step" if run.settings.per_step else None,
    ),
    "steps": View(
        "Answers along the sequences",
        "Test sequences, from the one with the smallest error to the one with the largest. Between "
        "two classes, the line is the probability of the upper one.",
        _steps,
        objection=lambda run: None if run.settings.per_step else "this run labels whole sequences",
    ),
}
