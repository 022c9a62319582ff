"""One sheet of an xlsx workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from qlstm_jax.console import option
from qlstm_jax.data.files.containers import as_cell
from qlstm_jax.data.files.delimited import Grid
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.tables.numerals import Uncalculated
from qlstm_jax.data.tables.pattern import Row
from qlstm_jax.data.wording import some
from qlstm_jax.errors import InputError


def read_workbook(data: bytes, name: str, wanted: str | None, notes: Notes) -> Grid:
    """The sheet named, or else the visible one with much the most rows."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            sheets, hidden = _sheets(data)
    except Exception as error:  # openpyxl has no error class of its own for a damaged file
        raise InputError(f"{name} is not a readable workbook ({error}); save it again") from None
    if not (filled := [title for title in sheets if sheets[title]]):
        raise InputError(f"{name} is empty; check the file")
    if wanted is None:
        visible = [title for title in filled if title not in hidden] or filled
        longest = max(len(sheets[title]) for title in visible)
        found = [title for title in visible if 2 * len(sheets[title]) > longest]
    else:
        found = [title for title in sheets if title.casefold() == wanted.casefold()]
    if len(found) != 1:
        problem = "several sheets of data" if wanted is None else f"no sheet {wanted!r}"
        raise InputError(
            f"{name} has {problem}; give {option('sheet')} one of: {some(map(repr, sheets), 30)}"
        )
    if others := [f"{x!r} (hidden)" if x in hidden else repr(x) for x in filled if x not in found]:
        notes.append(f"read sheet {found[0]!r}, not {some(others)}; see {option('sheet')}")
    notes.decided |= {"format": "xlsx", "sheet": found[0]}
    rows = sheets[found[0]]
    width = max(map(len, rows), default=0)
    return Grid([row + [""] * (width - len(row)) for row in rows], list(range(1, len(rows) + 1)))


def _sheets(data: bytes) -> tuple[dict[str, list[Row]], set[str]]:
    """Each sheet's rows by its title, and the titles of the hidden ones."""
    from openpyxl import load_workbook

    # openpyxl gives either a cell's result or its formula.
    results, formulas = (
        load_workbook(io.BytesIO(data), read_only=True, data_only=only, keep_links=False)
        for only in (True, False)
    )
    book = zipfile.ZipFile(io.BytesIO(data)).read("xl/workbook.xml")
    pending = bool(re.search(rb'fullCalcOnLoad="(1|true)"', book))
    sheets = {x.title: _rows(x, formulas[x.title], pending) for x in results.worksheets}
    return sheets, {x.title for x in results.worksheets if x.sheet_state != "visible"}


def _rows(results: Any, formulas: Any, pending: bool) -> list[Row]:
    """A program that writes formulas stores no result, or else 0 with a calculation ``pending``."""
    rows, computed = [], []
    for values, written in zip(_cells(results), _cells(formulas), strict=True):
        rows.append(row := list(map(_text, values)))
        for column, cell in enumerate(written):
            if cell.data_type == "f":
                computed.append((row, column))
                if values[column].value is None and values[column].data_type == "n":
                    row[column] = Uncalculated("0")
    if pending and all(row[column] == "0" for row, column in computed):
        for row, column in computed:
            row[column] = Uncalculated("0")
    for row in rows:
        while row and not row[-1]:
            row.pop()
    while rows and not rows[-1]:
        rows.pop()
    return rows


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # which some programs write wrongly
    return iter(sheet.rows)


def _text(cell: Any) -> str:
    if (value := cell.value) is None or cell.data_type == "e":
        return ""
    return as_cell(int(value) if isinstance(value, float) and value.is_integer() else value)
