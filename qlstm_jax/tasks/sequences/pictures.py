"""A run's answers on its test split, and the sequences that it gets most wrong."""

import numpy as np
import pandas as pd

from qlstm_jax.drawing.canvas import Picture, literal
from qlstm_jax.drawing.markup import BLUE
from qlstm_jax.tasks.confusion import confusion_matrix
from qlstm_jax.tasks.views import Subject, View

_SHOWN, _MOST_FEATURES, _MOST_DOTS = 6, 12, 2000


def _answers(run: Subject) -> pd.DataFrame:
    """The predictions on the test split, with each one's ``row``, ``truth`` and ``error``."""
    data, rows = run.dataset, run.dataset.split[2]
    with run.best() as (task, model):
        answers = task.answers(model, [data.series[row] for row in rows])
    return with_truth(answers, [data.labels[row] for row in rows]).assign(row=rows)


def with_truth(answers: pd.DataFrame, truth: list[str]) -> pd.DataFrame:
    """Predictions with each one's ``truth`` and ``error``."""
    if "value" in answers:
        values = np.array(truth, float)
        return answers.assign(truth=values, error=abs(answers["value"] - values))
    chances = answers.drop(columns="label")
    columns = chances.columns.get_indexer(pd.Index([f"p_{label}" for label in truth]))
    return answers.assign(truth=truth, error=1 - chances.to_numpy()[range(len(truth)), columns])


def against_truth(answers: pd.DataFrame, classes: list[str] | None, what: str) -> Picture:
    """A confusion matrix, or for numbers a dot for each answer."""
    if classes:
        return confusion_matrix(classes, [*answers["truth"]], [*answers["label"]], what)
    figure = Picture(4.6, 4.4)
    axes, middle = figure.grid(1, 1)[0, 0], answers["truth"].median()
    axes.axline((middle, middle), slope=1, color="grey", linestyle=":")
    many = len(answers) > _MOST_DOTS
    style = {"s": 3, "alpha": 0.2, "rasterized": True} if many else {"s": 14, "alpha": 0.6}
    axes.scatter(answers["truth"], answers["value"], color=BLUE, **style)
    axes.set(xlabel="true", ylabel="predicted", title=f"{len(answers):,} test {what}")
    return figure


def _hardest(run: Subject) -> Picture:
    worst = run.once(_answers).nlargest(_SHOWN, "error").to_dict("records")
    across = min(len(worst), 3)
    down = -(-len(worst) // across)
    figure = Picture(3.2 * across, 2.4 * down)
    panels = list(figure.grid(down, across).flat)
    for axes, answer in zip(panels, worst, strict=False):
        axes.plot(run.dataset.series[answer["row"]][:, :_MOST_FEATURES], linewidth=1)
        if run.dataset.classes:
            truth, given = (literal(answer[name], 12) for name in ("truth", "label"))
            title = f"{truth}, called {given} ({answer['p_' + answer['label']]:.0%})"
        else:
            title = f"{answer['truth']:.4g}, predicted as {answer['value']:.4g}"
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("step")
    for axes in panels[len(worst) :]:
        axes.remove()
    return figure


VIEWS = {
    "confusion": View(
        "Answers against the truth",
        "The best weights' answers on the test split.",
        lambda run: against_truth(run.once(_answers), run.dataset.classes, "sequences"),
    ),
    "hardest": View(
        "The hardest sequences",
        f"The test sequences with the highest loss, with up to {_MOST_FEATURES} of their features.",
        _hardest,
    ),
}
