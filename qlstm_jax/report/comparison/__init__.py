"""Runs side by side."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from qlstm_jax.console import option, short_path
from qlstm_jax.data.wording import some
from qlstm_jax.drawing.markup import FAINT, Html, piece, table, tag
from qlstm_jax.errors import InputError, suggest
from qlstm_jax.report import page
from qlstm_jax.report.comparison import baselines, conclusions, exports, ranks, significance
from qlstm_jax.report.comparison.seed_groups import Group, gather
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.report.text import aligned, wrapped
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


class Comparison:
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

    def __init__(
        self, runs: Sequence[SavedRun], failed: Sequence[SavedRun] = (), against: str | None = None
    ) -> None:
        first, self._inputs = runs[0], {run.record.data_path for run in runs}
        if other := next((run for run in runs if run.record.task != first.record.task), None):
            raise InputError(
                f"{short_path(first.path)} is a {first.record.task} run and "
                f"{short_path(other.path)} a {other.record.task} run; compare runs of one task"
            )
        groups, left_out = gather(runs, failed)
        groups = significance.in_order(groups)
        self._groups = [group for group in groups if group.runs]
        if not self._groups:
            why = next((f"{short_path(r.path)} failed: {r.failure}" for r in runs if r.failure), "")
            raise InputError(
                f"none of these runs has finished; {why or 'resume them, and compare again'}"
            )
        headlines = sorted({group.runs[0].headline[0] for group in self._groups})
        shared = [h for h in headlines if all(h in g.summary["test"] for g in self._groups)]
        if not shared:
            raise InputError(
                f"some of these runs are judged by {' and some by '.join(headlines)}; compare runs "
                "that predict the same thing"
            )
        self._task, self._headline = first.record.task, shared[-1]
        tested = (name for group in self._groups for name in group.summary["test"])
        self._figures = list(dict.fromkeys([self._headline, *tested]))
        self._data = list(dict.fromkeys(group.data for group in groups))
        self._counts = ["seeds", "failed"] if failed else ["seeds"]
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
        file = outputs.Output(out, outputs.PAGE | outputs.PICTURE | outputs.TABLE, *self._inputs)
        if file.ending in outputs.PICTURE:
            from qlstm_jax.drawing.canvas import render

            file.write(render(self.plot(plot or "curves"), file.ending[1:]))
        elif plot is not None:
            raise InputError(f"{option('plot')} is for a .png, .svg or .pdf file; leave it out")
        else:
            file.write(self._page() if file.ending in outputs.PAGE else self._exported(file.ending))
        return file.path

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

    def _exported(self, suffix: str) -> str:
        """The table without paths and timings, so that it is the same each time."""
        columns = [*self._counts, "parameters", "val_loss", *self._in_full(self._headline)]
        for name in self._figures[1:] if self.by_data is None else ():
            columns += self._in_full(name) if suffix == ".csv" else [name, f"{name}_std"]
        rows = self.table[columns].rename_axis("model")
        if self.by_data is not None:  # which has the baselines
            rows = rows.loc[list(self._rows)]
        best = self.best if len(self._groups) > 1 and self.by_data is None else None
        return exports.WRITERS[suffix](exports.Tables(rows, best, self._contrasts, self.by_data))

    @staticmethod
    def _in_full(figure: str) -> list[str]:
        return [figure, f"{figure}_std", f"{figure}_median"]

    def _parts(self, lesser: bool) -> list[list[list[str]] | str]:
        """The tables for a screen, each with its key. The ``lesser`` figures have their own."""
        main = self.table[[*self._counts, *self._in_full(self._headline), *_COSTS]]
        parts: list[list[list[str]] | str] = []
        if self.by_data is not None:
            parts += [exports.ranks(self.by_data), _RANKS_KEY]
            main = main.loc[list(self._rows)]
        parts += [exports.cells(main.round({"epochs": 1})), _KEY]
        if lesser and self._figures[1:]:
            parts.append(exports.cells(self.table[self._figures[1:]]))
        return [*parts, exports.answers(self._contrasts)] if self._contrasts else parts

    def _title(self) -> str:
        return f"{self._task} on {some(self._data)}"

    def __repr__(self) -> str:
        lines = [wrapped(self._title())]
        for part in self._parts(lesser=self.by_data is None):
            lines += [part] if isinstance(part, str) else ["", *aligned(part)]
        return "\n".join([*lines, "", *map(wrapped, self.notes)])

    def _repr_html_(self) -> str:
        return str(piece(tag("b", self._title()), *self._html(lesser=self.by_data is None)))

    def _html(self, lesser: bool) -> list[Html]:
        parts = [
            tag("p", p, style=FAINT) if isinstance(p, str) else table(p)
            for p in self._parts(lesser)
        ]
        return [*parts, tag("ul", *(tag("li", note) for note in self.notes))]

    def _page(self) -> str:
        parts = self._html(lesser=True)
        for kind, (title, caption) in _PLOTS.items():
            picture = page.embedded(self.plot(kind), title)
            parts += [tag("h2", title), tag("p", caption, style=FAINT), picture]
        folders = [[g.name, ", ".join(run.path.name for run in g.runs)] for g in self._groups]
        parts += [tag("h2", "Runs"), table([["row", "folders"], *folders], "left")]
        return page.document(self._title(), *parts)

    def _row(self, group: Group) -> dict[str, Any]:
        row: dict[str, Any] = {"seeds": len(group.runs)}
        if "failed" in self._counts:
            row["failed"] = group.failed
        if not group.runs:
            return row | {"runs": []}
        for name in self._figures:
            row |= group.statistics(name, name)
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
