"""A test figure against noise or shots, as a table and a plot."""

from itertools import cycle
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qlstm_jax.console import number
from qlstm_jax.data.output import to_csv
from qlstm_jax.drawing.markup import Html
from qlstm_jax.report import page, tables
from qlstm_jax.report.comparison import Comparison
from qlstm_jax.report.comparison.baselines import beside
from qlstm_jax.report.comparison.seed_groups import Group, by_test
from qlstm_jax.report.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LOG_SPAN = 10
"""Numbers that span more than this factor get a logarithmic axis."""
_KEY = (
    "Figures are means over seeds, ± a standard deviation. Each seed draws its shots once. "
    "Noise and shots do not touch the classical rows."
)


class Robustness(Result):
    """What ``robustness`` returns. It displays itself, in a notebook or with ``print``."""

    table: pd.DataFrame
    """A row for each group of seeds and each baseline. A column such as ``shots=100`` has the test
    figure's mean, and beside it are ``shots=100_std`` and ``shots=100_median``."""
    scores: pd.DataFrame
    """A row for each ``model``, ``seed`` and value, with its test figure."""

    def __init__(
        self,
        comparison: Comparison,
        name: str,
        found: dict[Group, dict[Any, list[float]]],
        fixed: dict[str, Any],
    ) -> None:
        """``fixed`` has the settings that held at every value of the setting ``name``."""
        plain = {n: x if isinstance(x, str | Real) else "custom" for n, x in fixed.items()}
        self._fixed = "".join(f", {n}={x}" for n, x in plain.items())
        self._comparison, self._name, self._found = comparison, name, found
        self._figure, self._levels = comparison._headlines[0], list(next(iter(found.values())))
        self._inputs = comparison._inputs
        self.notes = [_KEY, *(f"{row.name}: {row.caveat}." for row in found if row.caveat)]
        self.scores = pd.DataFrame(
            {"model": group.name, "seed": seed, name: level, self._figure: score}
            for group, by_level in found.items()
            for level, scores in by_level.items()
            for seed, score in zip(group.seeds, scores, strict=True)
        )
        rows: dict[str, dict[str, Any]] = {}
        for group, by_level in found.items():
            rows[group.name] = {"seeds": len(group.runs)}
            for level, scores in by_level.items():
                rows[group.name] |= tables.statistics(f"{name}={level}", scores)
        for baseline in comparison._baselines:
            value = baseline.figures.get(self._figure)
            rows[baseline.name] = {f"{name}={level}": value for level in self._levels}
        self.table = pd.DataFrame(list(rows.values()), list(rows)).astype({"seeds": "Int64"})
        self.table.index.name = "model"

    def plot(self) -> "Figure":
        """Each row's mean as a line and each seed as a dot, beside the best baseline."""
        from qlstm_jax.drawing.canvas import Picture, literal, spell_out_powers

        tests = by_test(list(self._found))
        figure = Picture(9, 4 * len(tests))
        for axes, rows in zip(figure.grid(len(tests), 1)[:, 0], tests.values(), strict=True):
            self._draw(axes, rows)
            title = literal((rows[0].test or rows[0].data) + self._fixed)
            axes.set_title(title, loc="left", fontsize=11)
        spell_out_powers(figure)
        return figure

    def _draw(self, axes: "Axes", rows: list[Group]) -> None:
        from qlstm_jax.drawing.canvas import literal

        numeric = all(isinstance(level, Real) for level in self._levels)
        levels = sorted(self._levels) if numeric else self._levels
        x = np.array(levels if numeric else range(len(levels)), float)
        for row, colour in zip(rows, cycle(f"C{i}" for i in range(10)), strict=False):
            scores = np.array([self._found[row][level] for level in levels])
            label, dashes = literal(row.model, 32, 2), "--" if row.classical else "-"
            axes.plot(x, scores.mean(1), dashes, color=colour, marker="_", label=label)
            if not row.classical:
                axes.plot(x, scores, "o", color=colour, alpha=0.4, markersize=4)
        drawn = pd.Series(np.concatenate([line.get_ydata() for line in axes.lines]))
        for baseline in beside(rows[0], self._comparison._baselines)[:1]:
            value = baseline.figures[self._figure]
            label = f"{literal(baseline.model)}: {number(value)}"
            if min(abs(drawn)) / _LOG_SPAN <= abs(value) <= max(abs(drawn)) * _LOG_SPAN:
                axes.axhline(value, color="black", linestyle=":", label=label)
            else:  # it would flatten the lines
                axes.plot([], [], " ", label=f"{label},\noff the scale")
        if 0 < _LOG_SPAN * drawn.min() < drawn.max():
            axes.set_yscale("log")
        if numeric and x.max() >= _LOG_SPAN * (least := x[x > 0].min(initial=np.inf)):
            axes.set_xscale("symlog", linthresh=least)  # which has room for 0
            axes.set_xlim(x.min() - 0.1 * least, 1.25 * x.max())
        axes.set_xticks(x, [literal(str(level), 16, 2) for level in levels])
        axes.set_xticks([], minor=True)
        axes.set_xlabel(self._name.replace("_", " "))
        better = "more" if rows[0].headline[1] > 0 else "less"
        axes.set_ylabel(f"test {self._figure} ({better} is better)")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

    def _title(self) -> str:
        return f"{self._comparison._title()}: test {self._figure} against {self._name}{self._fixed}"

    def _parts(self) -> list[tables.Table | str]:
        return [tables.cells(self.table)]

    def _only_on_a_page(self) -> list[Html]:
        return [page.embedded(self.plot(), self._title())]

    def _exported(self, ending: str) -> str:
        if ending == ".csv":
            return to_csv(self.table.reset_index())
        return tables.for_a_paper([tables.cells(self.table)], ending)
