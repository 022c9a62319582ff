"""Runs side by side."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from qlstm_jax.console import number, short_path
from qlstm_jax.drawing.markup import FAINT, Html, piece, table, tag
from qlstm_jax.errors import InputError
from qlstm_jax.report import page
from qlstm_jax.report.comparison import conclusions, exports, significance
from qlstm_jax.report.comparison.seed_groups import Group, gather
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.report.text import aligned, wrapped
from qlstm_jax.storage import outputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KEY = "Test figures are means over seeds, ± a standard deviation. Seconds are of training alone."
_CURVES = (
    "A band is one standard deviation over seeds, and classical cells are dashed. Once a seed has "
    "stopped early, the others go on as thin lines."
)


class Comparison:
    """What ``compare`` returns. It displays itself, in a notebook or with ``print``."""

    table: pd.DataFrame
    """A row for each group of seeds and each baseline. ``NAME_std`` is NaN for a single seed."""
    best: str | None
    """The row with the lowest mean validation loss. None if the rows' losses are not alike, or if
    that row lost seeds, or has unfinished ones."""
    notes: list[str]
    """What the figures do and do not show, and which runs were left out."""

    def __init__(self, runs: Sequence[SavedRun], failed: Sequence[SavedRun] = ()) -> None:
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
        self._contrasts = significance.contrasts(self._groups)
        self._counts = ["seeds", "failed"] if failed else ["seeds"]
        self._rows = {group.name: self._row(group) for group in groups}
        self._baselines = _baselines(self._groups, self._headline)
        self.best, picking = conclusions.pick(self._groups)
        self.notes = left_out + conclusions.notes(self._groups, self._contrasts) + picking
        rows = self._rows | self._baselines
        self.table = pd.DataFrame(list(rows.values()), list(rows))
        self.table = self.table.astype(dict.fromkeys([*self._counts, "parameters"], "Int64"))

    def plot(self) -> "Figure":
        """Each row's learning curves, overlaid, in a band of one standard deviation."""
        from qlstm_jax.report import plots

        return plots.overlaid(self._groups, self._headline)

    def save(self, out: str | os.PathLike) -> Path:
        """Write a file in the format that its ending names, and return its path.

        ``.html`` is a page with the table, the notes and the curves. ``.png``, ``.svg`` and
        ``.pdf`` are the curves, and ``.csv``, ``.md`` and ``.tex`` the table for a paper.
        """
        file = outputs.Output(out, outputs.PAGE | outputs.PICTURE | outputs.TABLE, *self._inputs)
        if file.ending in outputs.TABLE:
            file.write(self._exported(file.ending))
        elif file.ending in outputs.PAGE:
            file.write(self._page())
        else:
            from qlstm_jax.drawing.canvas import render

            file.write(render(self.plot(), file.ending[1:]))
        return file.path

    def to_csv(self) -> str:
        """The table for a paper, with a column for each mean and each standard deviation."""
        return self._exported(".csv")

    def to_markdown(self) -> str:
        """The table for a paper: each figure's mean ± deviation, and the parameter counts.

        A second table sets each model against its controls, if it has any.
        """
        return self._exported(".md")

    def to_latex(self) -> str:
        """The same as a ``tabular``, which needs the booktabs package."""
        return self._exported(".tex")

    def _exported(self, suffix: str) -> str:
        """The table without paths and timings, so that it is the same each time."""
        columns = [f"{name}{std}" for name in self._figures for std in ("", "_std")]
        table = self.table[[*self._counts, "parameters", "val_loss", *columns]]
        best = self.best if len(self._groups) > 1 else None
        return exports.WRITERS[suffix](table.rename_axis("model"), best, self._contrasts)

    def __repr__(self) -> str:
        answers = [*aligned(exports.answers(self._contrasts)), ""] if self._contrasts else []
        return "\n".join([*aligned(self._cells()), _KEY, "", *answers, *map(wrapped, self.notes)])

    def _repr_html_(self) -> str:
        notes = tag("ul", *(tag("li", note) for note in self.notes))
        answers = table(exports.answers(self._contrasts)) if self._contrasts else None
        return str(piece(table(self._cells()), tag("p", _KEY, style=FAINT), answers, notes))

    def _page(self) -> str:
        folders = [[g.name, ", ".join(run.path.name for run in g.runs)] for g in self._groups]
        return page.document(
            f"{self._task} runs compared",
            Html(self._repr_html_()),
            tag("h2", "Learning curves"),
            tag("p", _CURVES, style=FAINT),
            page.embedded(self.plot(), "Learning curves"),
            tag("h2", "Runs"),
            table([["row", "folders"], *folders], "left"),
        )

    def _row(self, group: Group) -> dict[str, Any]:
        row: dict[str, Any] = {"seeds": len(group.runs)}
        if "failed" in self._counts:
            row["failed"] = group.failed
        if not group.runs:
            return row | {"runs": []}
        for name in self._figures:
            values = group.values("test", name)
            spread = values.std(ddof=1) if len(values) > 1 else math.nan
            row |= {name: values.mean(), f"{name}_std": spread}
        return row | {
            "val_loss": group.val_loss,
            "parameters": group.parameters,
            "epochs": group.values("epochs").mean(),
            "seconds": group.values("train_seconds").mean(),
            "runs": [str(run.path) for run in group.runs],
        }

    def _cells(self) -> list[list[str]]:
        """The table for a screen, which has room for the headline's deviation only."""
        costs = ["val_loss", "parameters", "epochs", "seconds"]
        shown = self.table[[*self._counts, *self._figures, f"{self._headline}_std", *costs]]
        runs = {g.name: g.runs[0].path.name + (", …" if g.runs[1:] else "") for g in self._groups}
        return exports.cells(shown.round({"epochs": 1}).assign(runs=pd.Series(runs)))


def as_json(comparison: Comparison) -> dict[str, Any]:
    """What ``qlstm compare --json`` prints."""
    return {
        "task": comparison._task,
        "rows": [{"name": name, **row} for name, row in comparison._rows.items()],
        "baselines": comparison._baselines,
        "best": comparison.best,
        "contrasts": [contrast._asdict() for contrast in comparison._contrasts],
        "notes": comparison.notes,
    }


def _baselines(groups: Sequence[Group], headline: str) -> dict[str, dict[str, Any]]:
    """Each baseline once, or once for each result if the rows' data or settings change it."""
    found: dict[str, dict[str, Any]] = {}
    for name in dict.fromkeys(name for group in groups for name in group.summary["baselines"]):
        having = [group for group in groups if name in group.summary["baselines"]]
        by_result = defaultdict(list)
        for group in having:
            by_result[number(group.summary["baselines"][name][headline])].append(group)
        for alike in by_result.values():
            others = [group for group in having if group not in alike]
            row = f"{name} {_set_apart(alike, others)}" if others else name
            found[row] = alike[0].summary["baselines"][name]
    return found


def _set_apart(alike: list[Group], others: list[Group]) -> str:
    """The words that these rows' names share, if those tell them from the others."""
    shared = [w for w in alike[0].words.values() if all(w in g.words.values() for g in alike)]
    if any(set(shared) <= set(other.words.values()) for other in others):
        return f"beside {alike[0].name}"
    return " ".join(shared)
