"""The one table reader: any file, folder or DataFrame becomes a `Table`.

The content decides the format. The name matters only for text that may not be a table at all: in a
file of one column, CSV quoting applies only if it is called ``.csv`` or ``.tsv``.

- Delimited text is divided by commas, semicolons, tabs or bars, by spaces between numbers, or as
  Excel's ``sep=`` line says. Stray quotes in a file that uses no quoting stay as text.
- JSON may be JSON Lines, a list of records, or pandas' ``columns``, ``index`` and ``split`` forms.
  Nested keys become ``outer.inner``.
- An index of dates or years counts as a column, and so does a named index in Parquet, Feather or a
  DataFrame.
- Of a workbook's visible sheets, the one with at least twice the rows of any other is read, or else
  ``--sheet``. Old ``.xls`` files are refused, and so are formulas that were never calculated.
- A zip holds one data file. Unpack tar archives first.
- In IMDB's own layout of folders, ``train`` and ``test`` are read as one set and split afresh, and
  ``unsup`` is skipped. Name ``aclImdb/train`` to read only that.

For a file or folder that has a built-in name, write ``./imdb``. Where a flag takes a column, a name
wins over a number, over ``none`` and over a list.

The ``digest`` that ``qlstm inspect`` prints is the SHA-256 of the content as read, so every
spelling of one table has the same one. Column names are no part of it, and for ``classify`` neither
is the order of the rows.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data import limits
from qlstm_jax.data.datasets import imdb
from qlstm_jax.data.files import containers, delimited, opening, workbooks
from qlstm_jax.data.files.decoding import Text, decode
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.source import Source, as_path, is_file
from qlstm_jax.data.tables import names
from qlstm_jax.data.tables.header import Sheet
from qlstm_jax.data.tables.numerals import StoredNumber
from qlstm_jax.data.tables.pattern import are_years, column_kind
from qlstm_jax.data.tables.table import Table
from qlstm_jax.errors import InputError
from qlstm_jax.settings import Settings

_LAYOUT = "separator", "sheet", "header"

OwnFormat = Callable[[Text, Notes], pd.DataFrame | None]
"""A task's reader for lines that are not delimited. It gives None for any other text."""


def read_table(
    source: Source,
    settings: Settings,
    *columns: str,
    every_row: bool = False,
    own_format: OwnFormat | None = None,
    series_in_rows: bool | None = False,
) -> Table:
    """Read any table. ``columns`` are the settings that name columns, which help find the header.

    ``every_row`` is for prediction, where an empty row still needs its answer.
    """
    notes = Notes()
    given = {setting: getattr(settings, setting) for setting in columns}
    if isinstance(source, pd.DataFrame | pd.Series):
        table = _from_frame(pd.DataFrame(source), "the DataFrame", notes)
    elif imdb.is_meant(source):
        table = _from_frame(imdb.read_reviews(), imdb.NAME, notes)
        if Path(imdb.NAME).exists():
            notes.append("read the built-in reviews; for the imdb in this folder, write ./imdb")
    elif is_file(source):
        lists = (x if isinstance(x, tuple) else [x] for x in given.values() if x)
        wanted = list(chain(*lists))
        wanted += [part for x in wanted if "," in x for part in map(type(x), x.split(","))]
        read = partial(_from_file, as_path(source), wanted, every_row, own_format, series_in_rows)
        table = _as_laid_out(read, settings, wanted)
    else:
        notes.decided["format"] = "a folder for each class"
        frame = containers.read_folder(as_path(source), settings.encoding, notes)
        table = _from_frame(frame.reset_index(drop=True), str(source), notes, frame.index)
    if not len(table) or not table.headers:
        raise InputError(
            f"{table.name} has no rows of data; check the file, and {option('header')}"
        )
    cells = table.frame.to_numpy().ravel("F")
    lengths = np.fromiter(map(len, cells), int, len(cells))
    cell = f"{table.where(int(lengths.argmax()) % len(table))}: a cell"
    limits.check(cell, lengths.max(), limits.CELL_CHARACTERS, "characters", "shorten it")
    table.wanted = {setting: x for setting, x in given.items() if isinstance(x, str)}
    return table


def _as_laid_out(read: Callable[[Settings], Table], settings: Settings, wanted: list[str]) -> Table:
    """The file under a run's flags for its layout, unless they find none of the run's columns."""
    inherited = [name for name in _LAYOUT if isinstance(getattr(settings, name), names.Preferred)]
    if "header" in inherited:
        inherited.append("header_line")
    known = {names.key(name) for name in wanted if isinstance(name, names.Preferred)}
    if not inherited or not known:
        return read(settings)

    def has_columns(table: Table) -> bool:
        return not known.isdisjoint(map(names.key, chain(*table.headers)))

    refusal = None
    try:
        if has_columns(table := read(settings)):
            return table
    except InputError as error:
        refusal = error
    table = read(replace(settings, **{name: getattr(Settings, name) for name in inherited}))
    if refusal and not has_columns(table) and len(table.headers) > 1:
        raise refusal
    table.notes.append("the file is not laid out as the run's was, so its layout was detected")
    return table


def _from_file(
    path: Path,
    wanted: list[str],
    every_row: bool,
    own_format: OwnFormat | None,
    series_in_rows: bool | None,
    settings: Settings,
) -> Table:
    notes = Notes()
    data, name = opening.read_bytes(path, table=True), str(path)
    if settings.header_line and settings.header == "no":
        raise InputError(
            f"{option('header_line')} names a header, but {option('header')} is no; leave one out"
        )
    if data.startswith((opening.PARQUET, opening.FEATHER)):
        return _from_frame(containers.read_arrow(data, name, notes), name, notes)
    if data.startswith(opening.OLD_WORKBOOK):
        raise InputError(f"{name} is an old or password-protected workbook; save it as xlsx or CSV")
    if data.startswith(opening.WORKBOOK):
        grid = workbooks.read_workbook(data, name, settings.sheet, notes)
    else:
        text = decode(data, name, settings.encoding, notes)
        del data
        if re.match(r"(?i)\s*<(!doctype html|html|\?xml)", start := text.open().read(200)):
            raise InputError(f"{name} is a web page or XML, not a table; download the raw data")
        if start.startswith("version https://git-lfs"):
            raise InputError(f"{name} is a Git LFS pointer, not the data; run git lfs pull")
        if containers.is_json(text) and settings.separator is None:
            notes.decided["format"] = "JSON"
            frame, lines = containers.read_json(text, notes)
            return _from_frame(frame, name, notes, lines)
        if settings.header_line:  # what is above may have other separators, and open quotes
            text = text.from_line(settings.header_line)
        if own_format and (own := own_format(text, notes)) is not None:
            return _from_frame(own.reset_index(drop=True), name, notes, own.index)
        listed = every_row and not _shows_columns(text, settings, wanted)
        grid = delimited.split(text, settings.separator, notes, prose=every_row, listed=listed)
        notes.decided |= {"format": "delimited text", "separator": grid.separator or "none"}
    headers, frame = Sheet(grid, name, notes, every_row, series_in_rows).table(settings, wanted)
    complete = grid.complete or list(frame.index[-1:]) != grid.lines[-1:]
    return Table(name, frame, headers, notes, grid.separator, complete)


def _shows_columns(text: Text, settings: Settings, wanted: list[str]) -> bool:
    """Whether the file's name, its first line or the user says that it is a table."""
    asked = any(not isinstance(name, names.Preferred) for name in wanted)
    headed = settings.header == "yes" or settings.header_line
    if asked or headed or delimited.named_as_table(text.name):
        return True
    known = {*map(names.key, wanted)}
    return any(name in known or names.is_known(name) for name in delimited.heading(text))


def _from_frame(
    frame: pd.DataFrame, name: str, notes: Notes, places: pd.Index | None = None
) -> Table:
    """A frame's own index is a column, unless it only numbers the rows."""
    limits.check(name, len(frame), limits.ROWS, "rows")
    limits.check(name, frame.shape[1], limits.COLUMNS, "columns", "remove some")
    columns = list(frame.items())
    for index in map(frame.index.get_level_values, range(frame.index.nlevels)):
        dated = isinstance(index, pd.PeriodIndex) or column_kind(map(str, index[:20])) == "date"
        # A slice of a longer frame may be numbered from 1990 too.
        sliced = isinstance(index, pd.RangeIndex) and index.step > 0
        if index.name is not None or dated or (not sliced and are_years(index)):
            title = index.name or ("index" if "date" in frame else "date")
            columns.append((title, index.to_series()))
    labels = [label if isinstance(label, tuple) else (label,) for label, _ in columns]
    headers = [[str(part).strip() for part in label if str(part).strip()] for label in labels]
    cells = {i: _strings(column) for i, (_, column) in enumerate(columns)}
    places = pd.RangeIndex(1, len(frame) + 1, name="row") if places is None else places
    return Table(name, pd.DataFrame(cells, index=places, dtype=object), headers, notes)


def _strings(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if column.dtype.kind in "iuf":
        cells: Iterable[str] = map(StoredNumber, column.astype(str))
    else:
        cells = map(containers.as_cell, column) if column.dtype == object else column.astype(str)
    return np.where(column.isna(), "", np.fromiter(cells, object, len(column)))
