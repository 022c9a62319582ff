"""Runs side by side."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from qlstm_jax.console import option, short_path
from qlstm_jax.data.output import to_csv
from qlstm_jax.data.wording import some
from qlstm_jax.drawing.markup import FAINT, Html, table, tag
from qlstm_jax.errors import InputError, suggest
from qlstm_jax.report import page, tables
from qlstm_jax.report.comparison import baselines, conclusions, ranks, significance
from qlstm_jax.report.comparison.seed_groups import Group, gather
from qlstm_jax.report.result import Result
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.report.tables import Table
from qlstm_jax.storage import outputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KEY = "Test figures are means over seeds, ± a standard deviation. Seconds are of training alone."
_RANKS_KEY = "Ranks are in brackets, and 1 is the best. Seeds are the fewest on any data set."
_PLOTS = {
    "seeds": (
        "Each seed",
        "A dot is one seed's test figure, a black bar their mean, and a line a baseline.",
    ),
    "curves": (
        "Learning curves",
        "A line is the median over seeds, in the band of their middle half, and classical cells "
        "are dashed. A tick marks where a seed stopped, and from there on its last value counts.",
    ),
}
"""Each picture's title and caption."""
_COSTS = ["val_loss", "parameters", "epochs", "seconds"]


class Comparison(Result):
    """What ``compare`` returns. It displays itself, in a notebook or with ``print``."""

    table: pd.DataFrame
    """A row for each group of seeds and each baseline. ``NAME`` is a figure's mean, and beside it
    are ``NAME_std``, which is NaN for a single seed, and ``NAME_median``."""
    tests: pd.DataFrame
    """A row for each test of one ``model`` ``against`` another, with its ``difference``,
    ``interval``, ``p_value``, ``p_adjusted`` and ``answer``."""
    by_data: pd.DataFrame | None
    """With several data sets, each model's figure and rank on each, and its ``mean rank``."""
    best: str | None
    """The row with the lowest mean validation loss. None if the rows' losses are not alike, or if
    that row lost seeds, or has unfinished ones."""
    notes: list[str]
    """What the figures do and do not show, and which runs were left out."""

    def __init__(self, runs: Sequence[SavedRun], against: str | None = None) -> None:
        first, self._runs, self._inputs = runs[0], runs, {run.record.data_path for run in runs}
        if other := next((run for run in runs if run.record.task != first.record.task), None):
            raise InputError(
                f"{short_path(first.path)} is a {first.record.task} run and "
                f"{short_path(other.path)} a {other.record.task} run; compare runs of one task"
            )
        groups, left_out = gather(runs)
        groups = significance.in_order(groups)
        self._groups = [group for group in groups if group.runs]
        if not self._groups:
            why = next((f"{short_path(r.path)} failed: {r.failure}" for r in runs if r.failure), "")
            raise InputError(
                f"none of these runs has finished; {why or 'resume them, and compare again'}"
            )
        headlines = sorted({group.headline[0] for group in self._groups})
        shared = [h for h in headlines if all(h in g.summary["test"] for g in self._groups)]
        self._task, self._headlines = first.record.task, shared[-1:] or headlines
        tested = (name for group in self._groups for name in group.summary["test"])
        self._figures = list(dict.fromkeys([*self._headlines, *tested]))
        self._data = list(dict.fromkeys(group.data for group in groups))
        self._counts = ["seeds", "failed"] if any(g.failed for g in groups) else ["seeds"]
        self._rows = {group.name: self._row(group) for group in groups}
        self._baselines = baselines.gather(self._groups)
        rows = self._rows | {baseline.name: baseline.figures for baseline in self._baselines}
        self.table = pd.DataFrame(list(rows.values()), list(rows))
        self.table = self.table.astype(dict.fromkeys([*self._counts, "parameters"], "Int64"))

        chosen, unmatched = significance.chosen(groups, self._baselines, against)
        self._contrasts = significance.contrasts(self._groups, self._baselines, chosen)
        self.tests = pd.DataFrame(self._contrasts, columns=significance.Contrast._fields)
        self.best, picking = conclusions.pick(self._groups)
        self.notes = left_out + unmatched + conclusions.notes(self._groups, self._contrasts)
        self.notes += picking
        self.by_data = None
        if len(self._data) > 1:
            self.by_data, ranking = ranks.by_data(groups, self._baselines)
            self.notes += ranking

    def plot(self, kind: str = "curves") -> "Figure":
        """Each row's learning ``"curves"``, or its ``"seeds"`` as dots beside the baselines."""
        from qlstm_jax.report.comparison import pictures

        if not isinstance(kind, str) or kind not in _PLOTS:
            raise InputError(f"a comparison has no plot {kind!r}; {suggest(str(kind), _PLOTS)}")
        if kind == "seeds":
            return pictures.seeds(self._groups, self._baselines)
        return pictures.curves(self._groups)

    def save(self, out: str | os.PathLike, plot: str | None = None) -> Path:
        """Write a file in the format that its ending names, and return its path.

        ``.html`` is a page with the tables, the notes and both plots. ``.png``, ``.svg`` and
        ``.pdf`` are the curves or another ``plot``, and ``.csv``, ``.md`` and ``.tex`` the table
        for a paper.
        """
        file = outputs.Output(out, self.FILES, *self._inputs)
        if plot is not None and file.ending not in outputs.PICTURE:
            raise InputError(f"{option('plot')} is for a .png, .svg or .pdf file; leave it out")
        return self._write(file, plot or "curves")

    def to_csv(self) -> str:
        """The table for a paper, with a column for each mean, standard deviation and median.

        With several data sets, it is ``by_data``.
        """
        return self._exported(".csv")

    def to_markdown(self) -> str:
        """The table for a paper: each figure's mean ± deviation, and the parameter counts.

        The tests follow as a second table. With several data sets, ``by_data`` comes first.
        """
        return self._exported(".md")

    def to_latex(self) -> str:
        """The same as a ``tabular``, which needs the booktabs package."""
        return self._exported(".tex")

    def _title(self) -> str:
        return f"{self._task} on {some(self._data)}"

    def _parts(self) -> list[Table | str]:
        rows = self._cells([*self._counts, *tables.with_statistics(self._headlines), *_COSTS])
        if self.by_data is None:
            return [rows, _KEY, *self._other_figures(), *self._answers()]
        return [tables.cells(self.by_data), _RANKS_KEY, rows, _KEY, *self._answers()]

    def _only_on_a_page(self) -> list[Html]:
        parts = [] if self.by_data is None else list(map(table, self._other_figures()))
        for kind, (title, caption) in _PLOTS.items():
            picture = page.embedded(self.plot(kind), title)
            parts += [tag("h2", title), tag("p", caption, style=FAINT), picture]
        folders = [[g.name, ", ".join(run.path.name for run in g.runs)] for g in self._groups]
        return [*parts, tag("h2", "Runs"), table([["row", "folders"], *folders], "left")]

    def _exported(self, ending: str) -> str:
        """The table without paths and timings, so that it is the same each time."""
        figures = self._figures if self.by_data is None else self._headlines
        columns = [*self._counts, "parameters", "val_loss", *tables.with_statistics(figures)]
        best = self.best if len(self._groups) > 1 and self.by_data is None else None
        if ending == ".csv":
            frame = self._with_answers(columns, best) if self.by_data is None else self.by_data
            return to_csv(frame.rename_axis("model").reset_index())
        rows = self._cells(columns)
        if best is not None:
            line = rows[1 + list(self._rows).index(best)]
            line[0] = tables.Bold(line[0])
        ranked = [] if self.by_data is None else [tables.cells(self.by_data)]
        return tables.for_a_paper([*ranked, rows, *self._answers()], ending)

    def _with_answers(self, columns: list[str], best: str | None) -> pd.DataFrame:
        """A CSV file holds one table, so each row says how the others did against it."""
        against = defaultdict(list)
        for one in self._contrasts:
            p = "" if one.p_adjusted is None else f" (adjusted p {one.p_adjusted:.2g})"
            against[one.against].append(f"{one.model}: {one.answer}{p}")
        answers = ["; ".join(against[name]) for name in self.table.index]
        return self.table[columns].assign(best=self.table.index == best, answers=answers)

    def _cells(self, columns: list[str]) -> Table:
        """These columns of the table. If there is a ``by_data``, that has the baselines."""
        rows = self.table if self.by_data is None else self.table.loc[list(self._rows)]
        return tables.cells(rows[columns].round({"epochs": 1}), medians=self._headlines)

    def _other_figures(self) -> list[Table]:
        """A table of those that are no headline, if there are any."""
        others = self._figures[len(self._headlines) :]
        return [tables.cells(self.table[others])] if others else []

    def _answers(self) -> list[Table]:
        return [conclusions.answers(self._contrasts)] if self._contrasts else []

    def _row(self, group: Group) -> dict[str, Any]:
        row: dict[str, Any] = {"seeds": len(group.runs)}
        if "failed" in self._counts:
            row["failed"] = group.failed
        if not group.runs:
            return row | {"runs": []}
        for name in self._figures:
            row |= tables.statistics(name, group.values("test", name))
        return row | {
            "val_loss": group.val_loss,
            "parameters": group.parameters,
            "epochs": group.values("epochs").mean(),
            "seconds": group.values("train_seconds").mean(),
            "runs": [str(run.path) for run in group.runs],
        }


def as_json(comparison: Comparison) -> dict[str, Any]:
    """What ``qlstm compare --json`` prints. ``contrasts`` are those tests that are of controls."""
    by_data, tests = comparison.by_data, comparison._contrasts
    return {
        "task": comparison._task,
        "data": comparison._data,
        "rows": [{"name": name, **row} for name, row in comparison._rows.items()],
        "baselines": {baseline.name: baseline.figures for baseline in comparison._baselines},
        "by_data": None if by_data is None else by_data.to_dict("index"),
        "best": comparison.best,
        "tests": [test._asdict() for test in tests],
        "contrasts": [
            {"quantum": test.model, "classical": test.against, **test._asdict()}
            for test in tests
            if test.control
        ],
        "notes": comparison.notes,
    }
