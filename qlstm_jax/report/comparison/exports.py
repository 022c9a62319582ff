"""A comparison's tables as cells of text, and as CSV, Markdown and LaTeX."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from qlstm_jax.console import number
from qlstm_jax.data.output import to_csv
from qlstm_jax.report.comparison.ranks import MEAN_RANK
from qlstm_jax.report.comparison.significance import Contrast

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"±": r"$\pm$", "→": r"$\to$", **{sign: f"\\{sign}" for sign in "&%$#_{}"}}
_FORMATS = {"seeds": ",", "failed": ",", "parameters": ",", "epochs": "g", "seconds": ".1f"}
_FORMATS |= {MEAN_RANK: ".2f"}
"""Those of the columns that are no figures."""
_LONG_HEADING = re.compile(r"^(.{16,}) (\S+)$")
"""LaTeX breaks no cell by itself, so the last word of this gets a second line."""
_MISSING = number(None)


class Tables(NamedTuple):
    """What a file for a paper is made of."""

    rows: pd.DataFrame
    best: str | None
    contrasts: Sequence[Contrast]
    by_data: pd.DataFrame | None


def cells(table: pd.DataFrame) -> list[list[str]]:
    """The headings, then a line for each row. ``NAME_std`` and ``NAME_rank`` join ``NAME``."""

    def cell(row: dict[Any, Any], name: str) -> str:
        value, spread, rank = (row.get(f"{name}{end}", math.nan) for end in ("", "_std", "_rank"))
        if pd.isna(value):
            text = _MISSING
        elif name in _FORMATS or isinstance(value, str):
            text = format(value, _FORMATS.get(name, ""))
        else:
            text = number(value) if pd.isna(spread) else f"{number(value)} ± {_short(spread, 2)}"
        return text if pd.isna(rank) else f"{text} ({rank:g})"

    names = [name for name in table.columns if not name.endswith(("_std", "_rank"))]
    lines = [[str(table.index.name or ""), *names]]
    for model, row in table.to_dict("index").items():
        lines.append([str(model), *(cell(row, name) for name in names)])
    return [[" ".join(text.split()) for text in line] for line in lines]


def _short(value: float, digits: int, sign: str = "") -> str:
    """So many significant digits, with no exponent where a whole number is as short."""
    return format(float(f"{value:.{digits}g}"), f"{sign}g")


def ranks(by_data: pd.DataFrame) -> list[list[str]]:
    """The cells of the models by data sets, which have no room for the medians."""
    names = [name for name in by_data.columns if not name.endswith("_median")]
    return cells(by_data[names].rename_axis("model"))


def answers(contrasts: Sequence[Contrast]) -> list[list[str]]:
    """The headings, then a line for each contrast."""
    figures = " or ".join(dict.fromkeys(one.figure for one in contrasts))
    lines = [["tested on", "model", "against", f"{figures} difference", "adjusted p", "answer"]]
    for one in contrasts:
        rows = (" ".join(name.split()) for name in one.short_names())
        gap = _short(one.difference, 3, "+") if math.isfinite(one.difference) else _MISSING
        p = _MISSING if one.p_adjusted is None else f"{one.p_adjusted:.2g}"
        lines.append([*rows, gap, p, one.answer])
    return lines if contrasts[0].tested_on else [line[1:] for line in lines]


def _csv(tables: Tables) -> str:
    """One file holds one table, so each row says how the others did against it."""
    if tables.by_data is not None:
        return to_csv(tables.by_data.rename_axis("model").reset_index())
    table = tables.rows.assign(best=tables.rows.index == tables.best)
    against = defaultdict(list)
    for one in tables.contrasts:
        p = "" if one.p_adjusted is None else f" (adjusted p {one.p_adjusted:.2g})"
        against[one.against].append(f"{one.model}: {one.answer}{p}")
    table["answers"] = ["; ".join(against[name]) for name in table.index]
    return to_csv(table.reset_index())


def _escaped(tables: Tables, escape: Callable[[str], str], bold: str) -> list[list[list[str]]]:
    """The cells of the models by data sets, of the rows and of the answers, where there are any."""
    found = [] if tables.by_data is None else [ranks(tables.by_data)]
    found += [cells(tables.rows), *([answers(tables.contrasts)] if tables.contrasts else [])]
    found = [[list(map(escape, line)) for line in lines] for lines in found]
    if tables.best is not None:  # then there is one data set
        line = found[0][1 + list(tables.rows.index).index(tables.best)]
        line[0] = bold.format(line[0])
    return found


def _markdown(tables: Tables) -> str:
    special = re.compile(r"[\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_])")
    found = _escaped(tables, lambda cell: special.sub(r"\\\g<0>", cell), "**{}**")
    for lines in found:
        lines.insert(1, ["---", *["---:"] * (len(lines[0]) - 1)])
    return "\n".join("".join(f"| {' | '.join(line)} |\n" for line in lines) for lines in found)


def _latex(tables: Tables) -> str:
    def tabular(lines: list[list[str]]) -> str:
        headings = [_LONG_HEADING.sub(r"\\shortstack[r]{\1\\\\\2}", cell) for cell in lines[0]]
        top, *body = (" & ".join(line) + r" \\" for line in (headings, *lines[1:]))
        begin = rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}"
        end = r"\bottomrule", r"\end{tabular}", ""
        return "\n".join([begin, r"\toprule", top, r"\midrule", *body, *end])

    def escape(cell: str) -> str:
        return "--" if cell == _MISSING else re.sub(r"^-(?=\d)", "$-$", cell.translate(signs))

    signs = str.maketrans(_LATEX)
    return "\n\\medskip\n".join(map(tabular, _escaped(tables, escape, r"\textbf{{{}}}")))


WRITERS: dict[str, Callable[[Tables], str]] = {".csv": _csv, ".md": _markdown, ".tex": _latex}
"""By the file's ending."""
