"""A comparison's table for a paper: no paths and no timings, so it is the same each time."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import pandas as pd

from qlstm_jax.console import number
from qlstm_jax.data.output import to_csv
from qlstm_jax.report.comparison.significance import Contrast

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"±": r"$\pm$", "→": r"$\to$", **{sign: f"\\{sign}" for sign in "&%$#_{}"}}


def with_spread(mean: float | None, deviation: float | None) -> str:
    """A mean, and ± its standard deviation if it has one."""
    known = deviation is not None and math.isfinite(deviation)
    return f"{number(mean)} ± {deviation:.2g}" if known else number(mean)


def _cells(table: pd.DataFrame) -> list[list[str]]:
    """The headings, then a line for each row."""

    def cell(row: dict[str, float], name: str) -> str:
        if pd.isna(row[name]):
            return ""
        if name in ("seeds", "failed", "parameters"):
            return f"{int(row[name]):,}"
        return with_spread(row[name], row.get(f"{name}_std"))

    names = [name for name in table.columns if not name.endswith("_std")]
    rows = ({str(k): x for k, x in row.items()} for row in table.to_dict("records"))
    lines = (
        [" ".join(str(model).split()), *(cell(row, name) for name in names)]
        for model, row in zip(table.index, rows, strict=True)
    )
    return [["model", *names], *lines]


def answers(contrasts: Sequence[Contrast]) -> list[list[str]]:
    """The headings, then a line for each model against each of its controls."""
    lines = [["model", "against", f"{contrasts[0].figure} difference", "adjusted p", "answer"]]
    for one in contrasts:
        rows = (" ".join(name.split()) for name in (one.quantum, one.classical))
        p = "" if one.p_adjusted is None else f"{one.p_adjusted:.2g}"
        lines.append([*rows, f"{one.difference:+.3g}", p, one.answer])
    return lines


def _csv(table: pd.DataFrame, best: str | None, contrasts: Sequence[Contrast]) -> str:
    """One file holds one table, so each control's row says how the models did against it."""
    table = table.assign(best=table.index == best)
    if contrasts:
        against = defaultdict(list)
        for one, (model, _, _, p, answer) in zip(contrasts, answers(contrasts)[1:], strict=True):
            against[one.classical].append(
                f"{model}: {answer}" + (f" (adjusted p {p})" if p else "")
            )
        table["answers"] = ["; ".join(against[name]) for name in table.index]
    return to_csv(table.reset_index())


def _tables(
    table: pd.DataFrame,
    best: str | None,
    contrasts: Sequence[Contrast],
    escaped: Callable[[str], str],
    bold: str,
) -> list[list[list[str]]]:
    """The cells of the figures, and of the answers if there are any."""
    tables = [_cells(table), *([answers(contrasts)] if contrasts else [])]
    tables = [[list(map(escaped, line)) for line in lines] for lines in tables]
    if best is not None:
        line = tables[0][1 + list(table.index).index(best)]
        line[0] = bold.format(line[0])
    return tables


def _markdown(table: pd.DataFrame, best: str | None, contrasts: Sequence[Contrast]) -> str:
    special = re.compile(r"[\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_])")
    tables = _tables(table, best, contrasts, lambda cell: special.sub(r"\\\g<0>", cell), "**{}**")
    ruled = ([head, ["---", *["---:"] * (len(head) - 1)], *body] for head, *body in tables)
    return "\n".join("".join(f"| {' | '.join(line)} |\n" for line in lines) for lines in ruled)


def _latex(table: pd.DataFrame, best: str | None, contrasts: Sequence[Contrast]) -> str:
    def tabular(lines: list[list[str]]) -> str:
        top, *body = (" & ".join(line) + r" \\" for line in lines)
        begin = rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}"
        end = r"\bottomrule", r"\end{tabular}", ""
        return "\n".join([begin, r"\toprule", top, r"\midrule", *body, *end])

    signs = str.maketrans(_LATEX)
    tables = _tables(table, best, contrasts, lambda cell: cell.translate(signs), r"\textbf{{{}}}")
    return "\n\\medskip\n".join(map(tabular, tables))


WRITERS: dict[str, Callable[[pd.DataFrame, str | None, Sequence[Contrast]], str]] = {
    ".csv": _csv,
    ".md": _markdown,
    ".tex": _latex,
}
"""By the file's ending. Each takes the table, the name of the picked row, and the contrasts."""
