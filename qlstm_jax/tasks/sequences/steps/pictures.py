"""A per-step run's answers on its test split, against the truth and along the sequences."""

import numpy as np
import pandas as pd

from qlstm_jax.drawing.canvas import Picture, literal
from qlstm_jax.drawing.markup import BLUE
from qlstm_jax.tasks.per_step import places
from qlstm_jax.tasks.sequences.pictures import against_truth, with_truth
from qlstm_jax.tasks.views import Subject, View

_SHOWN, _MOST_NAMED = 6, 12


def _answers(run: Subject) -> pd.DataFrame:
    """The predictions on the test split, with each one's ``sequence`` and ``step``."""
    data, rows = run.dataset, run.dataset.split[2]
    with run.best() as (task, model):
        test = task.splits(data).test
        answers = with_truth(task.answers(model, test), [data.labels[row] for row in rows])
    return answers.assign(sequence=test.owners[rows], step=places(test.lengths)[rows] + 1)


def _steps(run: Subject) -> Picture:
    sequences, classes = run.once(_answers).groupby("sequence"), run.dataset.classes
    ranked = sequences["error"].mean().sort_values(kind="stable").index
    shown = ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), _SHOWN)).round().astype(int)]
    across = 2 if len(shown) > 2 else 1
    down = -(-len(shown) // across)
    figure = Picture(9.6, 0.6 + 2.2 * down)
    panels = list(figure.grid(down, across, sharey=True).flat)
    for axes, sequence in zip(panels, shown, strict=False):
        own = sequences.get_group(sequence)
        truth, given = own["truth"], own["label" if classes else "value"]
        if classes:
            truth, given = truth.map(classes.index), given.map(classes.index)
            if len(classes) == 2:  # a probability, on the same axis
                given = own[f"p_{classes[1]}"]
            if len(classes) <= _MOST_NAMED:
                axes.set_yticks(range(len(classes)), [literal(name, 12) for name in classes])
        style = {"drawstyle": "steps-mid" if classes else None, "marker": "." * (len(own) < 30)}
        axes.plot(own["step"], truth, color="grey", linewidth=2.5, label="true", **style)
        axes.plot(own["step"], given, color=BLUE, linewidth=1, label="predicted", **style)
        axes.set_title(f"sequence {literal(str(run.dataset.ids[sequence]), 24)}", fontsize=10)
        axes.set_xlabel("step")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    for axes in panels[len(shown) :]:
        axes.remove()
    return figure


VIEWS = {
    "confusion": View(
        "Answers against the truth",
        "The best weights' answers at each labelled step of the test split.",
        lambda run: against_truth(run.once(_answers), run.dataset.classes, "steps"),
    ),
    "steps": View(
        "Answers along the sequences",
        "Test sequences, from the one with the smallest error to the one with the largest. Between "
        "two classes, the line is the probability of the upper one.",
        _steps,
    ),
}
