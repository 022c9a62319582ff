"""From delimited text to rows of cells, each with its line number.

pandas' parsers give no line numbers and no rows of unequal width, and both are needed to find a
table among titles and to say where a file is broken. So this uses the tokeniser beneath them.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import PurePath

from qlstm_jax.console import option
from qlstm_jax.data import limits
from qlstm_jax.data.files.decoding import Text
from qlstm_jax.data.tables.names import is_known, key
from qlstm_jax.data.wording import count
from qlstm_jax.errors import InputError

_SEPARATORS = "\t;|,"  # in a tie the first wins: a comma is the likeliest to be part of a value
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_VALUE = re.compile(r' *"(?:""|\\"|[^"])*+" *(?![^\t;|,\n])|[^\t;|,\n]+')
_QUOTED = re.compile(r' *"(?:[^"]|"")*+" *')
_SPACED = re.compile(r" *[-+.\deE]+[*#]?( +([-+.\deE]+[*#]?|nan|NaN|NA|MM))+ *")
_ENDS_IN_SEMICOLON = re.compile(r"[^;]*[\t|,][^;]*[\t|,][^;]*\d; *")
_THOUSANDS = re.compile(r" *-?\d{1,3}( \d{3})+(\.\d+)? *")
_COMMA_NUMBER = re.compile(r" *[-+]?\d[\d.]*(,\d+)*(\.\d+)? *")


@dataclass
class Grid:
    """Rows as they stand in the file, titles and footers included. A blank line has no cells."""

    rows: list[list[str]]
    lines: list[int]
    separator: str | None = None
    complete: bool = True  # false if the last line has no line end


def split(text: Text, given: str | None, notes: list[str], *, prose: bool, listed: bool) -> Grid:
    """``prose`` says that the file may well be one text a line, commas and all.

    ``listed`` says that it is, unless tabs divide the lines.
    """
    declared = re.fullmatch(r'(?i)"?sep=(.)"?\n', text.open().readline(9))
    if given not in (";", "semicolon", "none") and _most(_ENDS_IN_SEMICOLON, sample(text)):
        notes.append("took the ; after a row for its end")
        text = Text(text.name, re.sub(rb"; *(\r\n?|\n)?", b"\n", text.utf8))
    if given is not None:
        separator = "" if given.lower() == "none" else _NAMED.get(given.lower(), given)
        if len(separator) > 1 or not given or separator in ('"', "\r", "\n"):
            raise InputError(
                f"{option('separator', given, quoted=True)}: give one character, tab, space or none"
            )
    else:
        separator = declared[1] if declared else sniff(text, prose, "\t" if listed else _SEPARATORS)
    if listed and not separator and given is None:
        notes.append(f"read each line as one text; for a table, give {option('separator')}")
    # Checked here too, so that the cells of too wide a table are never parsed.
    widths = [len(_cut(line, separator)) for line in sample(text)[:9] if separator.strip(" ")]
    limits.check(text.name, max(widths, default=0), limits.COLUMNS, "columns", "remove some")
    previous = csv.field_size_limit(limits.CELL_CHARACTERS)
    try:
        rows, lines = _rows(text, separator, notes)
    finally:
        csv.field_size_limit(previous)
    if declared:
        rows[0] = []
    return Grid(rows, lines, separator, text.complete)


def _most(form: re.Pattern[str], lines: list[str]) -> bool:
    return sum(bool(form.fullmatch(line)) for line in lines) >= 0.8 * len(lines) > 0


def named_as_table(name: str) -> bool:
    return bool(re.search(r"(?i)\.[ct]sv\b", PurePath(name).name))


def heading(text: Text) -> list[str]:
    """The first line's cells, as keys, if they could be names of columns rather than a sentence."""
    lines = sample(text)
    for separator in _SEPARATORS if lines else "":
        cells = _cut(lines[0][:5000], separator)
        words = [cell.strip('" ').split() for cell in cells]
        fits = len(cells) > 1 and max(map(len, words)) <= 6
        if separator != "\t" and any(cell.startswith(" ") for cell in cells[1:]):
            # Sentences are spaced so too. Only single words over rows as wide are a table.
            even = sum(len(_cut(line, separator)) == len(cells) for line in lines)
            fits &= set(map(len, words)) == {1} and even >= 0.9 * len(lines)
        if fits:
            return [key(" ".join(name)) for name in words]
    return []


def sample(text: Text) -> list[str]:
    """The first lines that have content."""
    stream = text.open()
    *lines, last = (stream.read(2**19) + stream.readline()).rstrip("\n").split("\n")
    # A huge line keeps its two ends, since the cells after a long text show the separator.
    lines.append(last if len(last) <= 2**20 else last[: 2**19] + last[-(2**19) :])
    return list(islice(filter(str.strip, lines), 500))


def sniff(text: Text, prose: bool, separators: str = _SEPARATORS) -> str:
    """The separator, or '' if the file has one column."""
    lines = [line for line in sample(text) if not f"{line} ".startswith("# ")]
    first, middle = "".join(lines[:1]), lines[1:-1] or lines
    numbers = all(map(_COMMA_NUMBER.fullmatch, middle))
    if not prose and _most(_SPACED, middle[len(middle) // 4 :]):
        return "" if all(map(_THOUSANDS.fullmatch, middle[len(middle) // 4 :])) else " "
    if "," not in first and (numbers or is_known(first.strip('" '))):
        separators = separators.strip(",")  # under a single name, commas belong to the values
    joined = "\n".join(lines)
    if not (headed := any(map(is_known, heading(text)))) and prose:
        joined = joined.replace(", ", " ")  # as sentences are written
    # Values would mislead the sniffer with their quotes, and so would titles and broken rows.
    shapes = _VALUE.sub("x", joined).split("\n")
    divided = [i for i, shape in enumerate(shapes) if shape != "x"]
    shapes = shapes[divided[0] : divided[-1] + 1] if len(divided) >= 10 else shapes
    seen = Counter(shapes[len(shapes) // 4 : len(shapes) - len(shapes) // 4])
    shapes = [shape for shape in seen.elements() if 4 * seen[shape] > max(seen.values())]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(separators)
    try:
        return sniffer.sniff("\n".join(shapes), separators).delimiter
    except csv.Error:
        for separator in separators:  # long rows may differ in length, as series do
            if shapes and all(shape.count(separator) >= 8 for shape in shapes):
                return separator
        if not headed and not all(set(shape) & set(separators) for shape in shapes):
            return ""
    raise InputError(
        f"{text.name}: no separator divides the lines evenly; give {option('separator')} one of , "
        "; | and tab, or none if each line is one value"
    )


def _rows(text: Text, separator: str, notes: list[str]) -> tuple[list[list[str]], list[int]]:
    """Follow the CSV rules for quotes, unless the file's writer plainly did not.

    A plain list of texts has no quoting at all.
    Tab-separated files are mostly written without quoting, and two stray quotes there can pass
    for one quoted cell that swallows the lines between them. So for those, lines come first.
    """
    rows: list[list[str]] | None = None
    if not separator and not named_as_table(text.name):
        rows = [[line.rstrip("\n")] if line != "\n" else [] for line in text.open()]
    elif separator == "\t":
        rows = _by_line(text, separator, notes)
    if rows is None:
        spaces, starts, rows = separator != "\t", [1], []
        reader = csv.reader(
            text.open(), delimiter=separator or "\x1f", strict=True, skipinitialspace=spaces
        )
        try:
            for row in reader:
                rows.append(row)
                starts.append(reader.line_num + 1)
            return rows, starts[:-1]
        except csv.Error as error:
            if "field limit" in str(error) or not (rows := _by_line(text, separator, notes)):
                raise InputError(f"{text.name}, line {starts[-1]}: {_explain(error)}") from None
    return rows, list(range(1, len(rows) + 1))


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return (
            f"a cell is over the limit of {limits.CELL_CHARACTERS:,} characters; shorten it, or "
            "close the quote opened there"
        )
    if "end of data" in str(error):
        return "the quote opened here never closes; the file may be cut short"
    return 'a quote inside a quoted cell is not doubled; write it as ""'


def _by_line(text: Text, separator: str, notes: list[str]) -> list[list[str]] | None:
    """One row a line, with quotes as ordinary characters; None unless that gives a whole table."""
    head = (line.rstrip("\n") for line in islice(text.open(), 500))
    widths = Counter(len(_cut(line, separator)) for line in head if line.strip())
    width = max(widths, key=lambda n: (widths[n], n), default=1)
    rows: list[list[str]] = []
    for line in text.open():
        line = line.rstrip("\n")
        row = line.split(separator) if separator else [line]
        if '"' in line and (separator != "\t" or len(row) != width):
            row = cut if len(cut := _cut(line, separator)) == width else row
            if len(row) != width and line.count('"') % 2:
                return None
        rows.append(row if line else [])
    with_quotes = [cell for row in rows for cell in row if '"' in cell]
    stray = [cell for cell in with_quotes if not _QUOTED.fullmatch(cell)]
    quoting = sum(map(_is_enclosed, with_quotes)) > len(with_quotes) / 2
    # An open quote is text only if the writer uses no quoting, the file does not end in it, and
    # the next line is a row of its own.
    if any(map(_is_open, stray)) and (
        quoting
        or (not text.complete and stray[:1] == list(filter(_is_open, rows[-1]))[:1])
        or any(_is_open(a[-1]) and len(b) != width for a, b in pairwise(filter(None, rows)))
    ):
        return None
    if stray:
        notes.append(f"kept the stray quotes in {count(len(stray), 'cell')} as text")
    return [[_unquote(cell) for cell in row] for row in rows] if quoting else rows


def _cut(line: str, separator: str) -> list[str]:
    """A line's cells, where a quote closes a cell only just before a separator."""
    s = re.escape(separator)
    return re.findall(rf'( *"(?>""|\\"|.)*?" *|[^{s}]*){s}', line + separator) if s else [line]


def _is_open(cell: str) -> bool:
    return cell.lstrip().startswith('"') and cell.count('"') % 2 == 1 and not _is_enclosed(cell)


def _is_enclosed(cell: str) -> bool:
    cell = cell.strip()
    return len(cell) > 1 and cell[0] == cell[-1] == '"'


def _unquote(cell: str) -> str:
    return re.sub(r'["\\]"', '"', cell.strip()[1:-1]) if _is_enclosed(cell) else cell
