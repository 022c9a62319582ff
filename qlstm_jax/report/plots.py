"""The plots of one run."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from qlstm_jax.drawing.canvas import Picture
from qlstm_jax.drawing.markup import BLUE, LOG_SPAN, MOST_DOTS, ORANGE
from qlstm_jax.report.saved_run import SavedRun


def curves(run: SavedRun) -> Picture:
    """The losses, and beside them the task's headline on the validation split."""
    headline, epochs = run.headline[0], run.curve("epoch")
    figure = Picture(9.6 if run.validated else 5.5, 3.6)
    panels = figure.grid(1, 2 if run.validated else 1)[0]
    style = {"marker": "o" if len(epochs) <= MOST_DOTS else None, "markersize": 4}
    panels[0].plot(epochs, run.curve("train_loss"), color=BLUE, label="training", **style)
    if run.validated:
        panels[0].plot(epochs, run.curve("val_loss"), color=ORANGE, label="validation", **style)
        panels[1].plot(epochs, run.curve(headline), color=ORANGE, **style)
    for axes, name in zip(panels, ("loss", f"validation {headline}"), strict=False):
        over_epochs(axes, name)
        if run.validated:
            so_far = epochs[np.argmin(run.curve("val_loss"))]
            best = run.summary["best_epoch"] if run.summary else so_far
            axes.axvline(best, color="grey", linestyle=":", label=f"weights kept: epoch {best}")
    panels[0].legend(edgecolor="none")
    return figure


def over_epochs(axes: Axes, name: str) -> None:
    """Label the axes of some curves, and make a wide range logarithmic."""
    axes.set(xlabel="epoch", ylabel=name)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    values = np.concatenate([line.get_ydata() for line in axes.lines])
    values = values[np.isfinite(values)]
    if len(values) and "accuracy" not in name and 0 < LOG_SPAN * values.min() < values.max():
        axes.set_yscale("log")


def gates(
    place: str, inputs: list[str], sweep: np.ndarray, responses: dict[str, np.ndarray]
) -> Picture:
    """A column for each gate and a row for each input: a thin line a unit, and their mean.

    Each gate's response is ``[inputs, sweep, units]``, as one input at a time moves by ``sweep``.
    """
    figure = Picture(2.4 * len(responses), 1.1 + 1.6 * len(inputs))
    grid = figure.grid(len(inputs), len(responses), sharex=True)
    for column, (gate, activations) in zip(grid.T, responses.items(), strict=True):
        column[0].set_title(gate, fontsize=11)
        for axes, units in zip(column, activations, strict=True):
            n_units = units.shape[1]
            lines = [np.column_stack([sweep, unit]) for unit in units.T]
            alpha = min(0.8, 2 / n_units**0.5)
            thin = LineCollection(lines, color=BLUE, linewidth=0.7, alpha=alpha)
            thin.set_rasterized(n_units > 16)  # or a page would hold megabytes of paths
            axes.add_collection(thin)
            axes.plot(sweep, units.mean(axis=1), color="black", linewidth=1.8)
            low = -1 if gate == "candidate" else 0
            axes.set(ylim=(low - 0.04, 1.04), yticks=(low, (low + 1) / 2, 1))
            axes.set_xticks([-np.pi, 0, np.pi], ["−π", "0", "π"])
    for axes, name in zip(grid[:, 0], inputs, strict=True):
        axes.set_ylabel(f"moving {name}")
    figure.suptitle(f"The gates of {place}: each of {n_units} units, and their mean", size=12)
    figure.supxlabel(
        "one circuit input, less its value at x = h = 0; the others are held at +π/4", size=10
    )
    return figure
