"""The picture of a diagnosis: a panel for each thing that was found."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from qlstm_jax.data.wording import count
from qlstm_jax.drawing.canvas import Picture, literal
from qlstm_jax.drawing.markup import BLUE, ORANGE

Found = dict[str, Any]
"""The fields of a ``Diagnosis``, as ``diagnosis.json`` has them."""

_MOST_VARIABLES = 16
_HAAR: dict[str, Any] = {"color": "black", "linestyle": "--"}


def draw(found: Found, title: str) -> Picture:
    """Two panels a row."""
    panels: list[Callable[[Axes, Found], None]] = []
    if found["expressibility"] is not None:
        panels += [_fidelities, _entanglement]
    if found["gradient_scaling"]:
        panels.append(_scaling)
    if found["gradient_variance"] is not None:
        panels.append(_weights)
    panels.append(_frequencies)
    if found["test"]:
        panels += [
            partial(_test, name) for name in ("shots", "depolarizing") if found["test"][name]
        ]
    rows = math.ceil(len(panels) / 2)
    figure = Picture(9.6, 0.4 + 3 * rows)
    grid = list(figure.grid(rows, 2).flat)
    for panel, axes in zip(panels, grid, strict=False):
        panel(axes, found)
        axes.title.set_fontsize(11)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(edgecolor="none", fontsize=9)
    for unused in grid[len(panels) :]:
        unused.remove()
    figure.suptitle(literal(title, 100), size=12)
    return figure


def _shares(axes: Axes, counts: list[int]) -> np.ndarray:
    edges = np.linspace(0, 1, len(counts) + 1)
    axes.stairs(np.divide(counts, sum(counts)), edges, fill=True, color=BLUE, label="this circuit")
    return edges


def _fidelities(axes: Axes, found: Found) -> None:
    drawn = found["_drawn"]
    edges = _shares(axes, drawn["fidelities"])
    axes.stairs(drawn["haar_fidelities"], edges, baseline=None, label="Haar-random", **_HAAR)
    title = f"Expressibility {found['expressibility']:.3g} (idle circuit: {drawn['idle']:,.1f})"
    axes.set(title=title, xlabel="fidelity of two states", ylabel="share of pairs")


def _entanglement(axes: Axes, found: Found) -> None:
    _shares(axes, found["_drawn"]["entanglement"])
    axes.axvline(found["haar"]["entangling_capability"], label="Haar-random mean", **_HAAR)
    title = f"Entangling capability {found['entangling_capability']:.3g}"
    axes.set(title=title, xlabel="Meyer-Wallach Q", ylabel="share of states")


def _scaling(axes: Axes, found: Found) -> None:
    """A line for each depth."""
    rows = found["gradient_scaling"]
    depths = sorted({row["layers"] for row in rows})
    for depth, shade in zip(depths, np.linspace(0, 0.8, len(depths)), strict=True):
        line = [(row["qubits"], row["variance"]) for row in rows if row["layers"] == depth]
        label = count(depth, "layer")
        axes.plot(*np.transpose(line), "o-", color=colormaps["viridis"](shade), ms=4, label=label)
    widths, haar = zip(*sorted({(row["qubits"], row["haar"]) for row in rows}), strict=True)
    axes.plot(widths, haar, label="Haar-random", **_HAAR)
    own = found["_drawn"]["size"][0], found["gradient_variance"] or 0
    axes.plot(*own, "o", color=ORANGE, fillstyle="none", ms=12, mew=2, label="this circuit")
    axes.set(title="Gradients by size", xlabel="qubits", ylabel="gradient variance", xticks=widths)
    if any(row["variance"] for row in rows):
        axes.set_yscale("log", nonpositive="mask")


def _weights(axes: Axes, found: Found) -> None:
    variances, dead = found["_drawn"]["by_weight"], found["_drawn"]["dead_places"]
    axes.bar(range(len(variances)), variances, color=BLUE)
    if dead:
        axes.plot(dead, [0] * len(dead), "x", color=ORANGE, clip_on=False, label="no effect")
    axes.set(title="Gradients by weight", xlabel="weight, flattened", ylabel="gradient variance")
    axes.set_ylim(0, 1.25 * max(variances) or 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _frequencies(axes: Axes, found: Found) -> None:
    if found["frequencies"] is None:
        axes.text(0.5, 0.5, "The frequencies are not known.", ha="center")
        axes.set_axis_off()
        return
    shown = dict(list(found["frequencies"].items())[:_MOST_VARIABLES])
    for row, frequencies in enumerate(shown.values()):
        axes.plot(frequencies, [row] * len(frequencies), "o", color=BLUE, ms=5)
    highest = max((f for frequencies in shown.values() for f in frequencies), default=1)
    part = f" (the first {len(shown)} variables)" if len(shown) < len(found["frequencies"]) else ""
    axes.set_yticks(range(len(shown)), [literal(name, 24) for name in shown], size=9)
    axes.set(title=f"Frequencies{part}", xlabel="frequency in that variable")
    axes.set(xlim=(0, 1.15 * highest), ylim=(len(shown) - 0.5, -0.5))


def _test(across: str, axes: Axes, found: Found) -> None:
    test = found["test"]
    levels, values = list(map(float, test[across])), np.array([*test[across].values()], float)
    axes.plot(levels, values, "o-", color=BLUE, ms=4)
    if test["noiseless"] is not None:  # as JSON has one that is not finite
        axes.axhline(test["noiseless"], color=BLUE, linestyle=":", label="no noise, exact")
    if best := found["_drawn"]["best_baseline"]:
        label = f"best baseline: {literal(best, 24)}"
        axes.axhline(test["baselines"][best], color=ORANGE, linestyle="--", label=label)
    axes.set(title=f"Test {test['figure']} against {across}", xscale="log", ylabel=test["figure"])
    axes.set_xlabel("shots of each circuit" if across == "shots" else "depolarising probability")
    axes.set_xticks(levels, list(test[across]))
    axes.xaxis.set_minor_locator(NullLocator())
