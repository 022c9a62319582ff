"""Tables of figures as cells of text, and those as Markdown and LaTeX."""

import math
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from qlstm_jax.console import number

Table = list[list[str]]
"""The headings, and then a line for each row."""

MISSING, MEAN_RANK = number(None), "mean rank"
_FORMATS = {"seeds": ",", "failed": ",", "parameters": ",", "epochs": "g", "seconds": ".1f"}
_FORMATS |= {MEAN_RANK: ".2f"}
"""Those of the columns that are no figures."""
_MARKDOWN = re.compile(r"[\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"±": r"$\pm$", "→": r"$\to$", **{sign: f"\\{sign}" for sign in "&%$#_{}"}}
_LONG_HEADING = re.compile(r"^(.{16,}) (\S+)$")
"""LaTeX breaks no cell by itself, so the last word of this gets a second line."""


class Bold(str):
    """A cell that stands out in a paper."""


def statistics(name: str, seeds: Iterable[float]) -> dict[str, float]:
    """The columns of one figure: its mean, deviation and median, or NaN if a seed has none."""
    values = pd.Series(list(seeds), dtype=float)
    return {
        name: values.mean(skipna=False),
        f"{name}_std": values.std(skipna=False),
        f"{name}_median": values.median(skipna=False),
    }


def with_statistics(figures: Iterable[str]) -> list[str]:
    """The names of those columns."""
    return [f"{name}{end}" for name in figures for end in ("", "_std", "_median")]


def cells(frame: pd.DataFrame, medians: Iterable[str] = ()) -> Table:
    """``NAME_std`` and ``NAME_rank`` join ``NAME`` in its cell. Only ``medians`` show theirs."""

    def cell(row: dict[Any, Any], name: str) -> str:
        value, spread, rank = (row.get(f"{name}{end}", math.nan) for end in ("", "_std", "_rank"))
        if pd.isna(value):
            text = MISSING
        elif name in _FORMATS:
            text = format(value, _FORMATS[name])
        else:
            text = number(value) if pd.isna(spread) else f"{number(value)} ± {short(spread, 2)}"
        return text if pd.isna(rank) else f"{text} ({rank:g})"

    shown, beside = {f"{name}_median" for name in medians}, ("_std", "_rank", "_median")
    names = [name for name in frame.columns if name in shown or not name.endswith(beside)]
    lines = [["model", *names]]
    for model, row in frame.to_dict("index").items():
        lines.append([str(model), *(cell(row, name) for name in names)])
    return [[" ".join(text.split()) for text in line] for line in lines]


def short(value: float, digits: int, sign: str = "") -> str:
    """So many significant digits, with no exponent where a whole number is as short."""
    return format(float(f"{value:.{digits}g}"), f"{sign}g")


def for_a_paper(tables: Iterable[Table], ending: str) -> str:
    """The text of a ``.md`` or a ``.tex`` file."""
    if ending == ".md":
        return "\n".join(map(_markdown, tables))
    return "\n\\medskip\n".join(map(_latex, tables))


def _markdown(table: Table) -> str:
    def escaped(cell: str) -> str:
        text = _MARKDOWN.sub(r"\\\g<0>", cell)
        return f"**{text}**" if isinstance(cell, Bold) else text

    lines = [table[0], ["---", *["---:"] * (len(table[0]) - 1)], *table[1:]]
    return "".join(f"| {' | '.join(map(escaped, line))} |\n" for line in lines)


def _latex(table: Table) -> str:
    def escaped(cell: str) -> str:
        text = "--" if cell == MISSING else cell.translate(str.maketrans(_LATEX))
        text = re.sub(r"^-(?=\d)", "$-$", text)
        return rf"\textbf{{{text}}}" if isinstance(cell, Bold) else text

    headings, *rows = (map(escaped, line) for line in table)
    broken = (_LONG_HEADING.sub(r"\\shortstack[r]{\1\\\\\2}", cell) for cell in headings)
    top, *body = (" & ".join(line) + r" \\" for line in (broken, *rows))
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}"
    end = r"\bottomrule", r"\end{tabular}", ""
    return "\n".join([begin, r"\toprule", top, r"\midrule", *body, *end])
