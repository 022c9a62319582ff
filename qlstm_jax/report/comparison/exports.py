"""A comparison's tables as cells of text, and as CSV, Markdown and LaTeX."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from qlstm_jax.console import number
from qlstm_jax.data.output import to_csv
from qlstm_jax.report.comparison.significance import Contrast

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"±": r"$\pm$", "→": r"$\to$", **{sign: f"\\{sign}" for sign in "&%$#_{}"}}
_FORMATS = {"seeds": ",", "failed": ",", "parameters": ",", "epochs": "g", "seconds": ".1f"}
"""Those of the columns that are no figures."""


def cells(table: pd.DataFrame) -> list[list[str]]:
    """The headings, then a line for each row. ``NAME_std`` follows ``NAME`` after a ±."""

    def cell(row: dict[Any, Any], name: str) -> str:
        value, spread = row[name], row.get(f"{name}_std")
        if pd.isna(value):
            return ""
        if name in _FORMATS or isinstance(value, str):
            return format(value, _FORMATS.get(name, ""))
        return number(value) if pd.isna(spread) else f"{number(value)} ± {spread:.2g}"

    names = [name for name in table.columns if not name.endswith("_std")]
    lines = [[str(table.index.name or ""), *names]]
    for model, row in table.to_dict("index").items():
        lines.append([" ".join(str(model).split()), *(cell(row, name) for name in names)])
    return lines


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
    tables = [cells(table), *([answers(contrasts)] if contrasts else [])]
    tables = [[list(map(escaped, line)) for line in lines] for lines in tables]
    if best is not None:
        line = tables[0][1 + list(table.index).index(best)]
        line[0] = bold.format(line[0])
    return tables


def _markdown(table: pd.DataFrame, best: str | None, contrasts: Sequence[Contrast]) -> str:
    special = re.compile(r"[\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_])")
    tables = _tables(table, best, contrasts, lambda cell: special.sub(r"\\\g<0>", cell), "**{}**")
    for lines in tables:
        lines.insert(1, ["---", *["---:"] * (len(lines[0]) - 1)])
    return "\n".join("".join(f"| {' | '.join(line)} |\n" for line in lines) for lines in tables)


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
