"""Finding the table in a sheet: below titles and header rows, and above footers.

The rows in the middle show what data looks like. The table starts at the first that looks the same.

Title lines, comments, site details, further header rows, blank rows, repeats of the header, totals,
legends and a column of row numbers are left out. A header that comes again under a blank row and a
title opens another table. Of several tables of one shape, the one with the column that you name is
read; otherwise give ``--header-line``. A row with too few cells is filled with empty ones.

A header must have as many names as the rows have cells. One that has not stops the reader until
``--header-line`` confirms it. Where it is a comment, or spaces divide the cells, the columns go by
their numbers instead. Between spaces, words after a row's last cell are a remark, and are left out.

A first line of ``0`` or ``0,1`` above text or decimals is taken as pandas' column names, and above
whole numbers as data. A last row such as ``sum,3`` is kept if it is a pair for ``seq2seq``, or if
other texts have its label.
"""

import re
from collections.abc import Iterable
from itertools import chain, islice, takewhile, zip_longest

import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data import limits
from qlstm_jax.data.files.delimited import Grid
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.tables.blocks import Blocks
from qlstm_jax.data.tables.names import is_known, key
from qlstm_jax.data.tables.pattern import (
    HEADER_REACH,
    REMARK,
    Pattern,
    Row,
    counts_up,
    filled,
    kind,
)
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.settings import Settings

_RULE = re.compile(r"(?=.*[-=]{3})[-=:+ ]+")
_TOTAL = re.compile(r"(?i)((grand|sub) ?)?(totals?|sum|summe|average|mean|count):?")


class Sheet:
    """The rows from the first with content. ``every_row`` keeps the empty ones, for prediction.

    Under ``series_in_rows``, rows may be of any length.
    """

    def __init__(
        self, grid: Grid, name: str, notes: Notes, every_row: bool, series_in_rows: bool | None
    ) -> None:
        self.grid, self.name, self.notes, self.every_row = grid, name, notes, every_row
        self.rows, self.lines, self.series_in_rows = grid.rows, grid.lines, series_in_rows

    def _keep(self, start: int, end: int | None = None) -> None:
        self.rows, self.lines = self.rows[start:end], self.lines[start:end]
        self.pattern = Pattern(self.rows)
        limits.check(self.name, self.pattern.width, limits.COLUMNS, "columns", "remove some")

    def _begin(self, header_line: int | None) -> None:
        """Leave out blank rows and comments at the start."""
        rows, least = self.rows, header_line or 1
        first = next((i for i, x in enumerate(rows) if self.lines[i] >= least and filled(x)), -1)
        if header_line and (first < 0 or self.lines[first] != header_line):
            raise InputError(
                f"{self.name} has nothing on line {header_line}; check {option('header_line')}"
            )
        if first < 0:
            raise InputError(f"{self.name} is empty; check the file")
        # Comments may be many. The last one stays, since some programs put the column names there.
        comments = len(list(takewhile(_is_comment, islice(rows, first, None))))
        if comments > 1 and not self.every_row and rows[first + comments - 1] == ["#"]:
            comments -= 1
            rows[first + comments] = []  # it only parts the names from the data
        if 1 < comments < len(rows) - first and not self.every_row and not header_line:
            self._skip(range(first, first + comments - 1), "of comments")
            first += comments - 1
        self._keep(first)

    def _leave_other_blocks(self, settings: Settings, wanted: list[str]) -> None:
        """Keep the main table alone, where details, a legend or other tables stand beside it."""
        blocks, start, main = Blocks(self.rows), 0, 0
        tables = {} if settings.header == "no" else blocks.tables()
        if tables and not settings.header_line:
            named = [i for i in tables if blocks.names(i, wanted)] or list(tables)
            main = max(named, key=tables.__getitem__)
            if len(rivals := [i for i in named if i == main or tables[i] > 1]) > 1:
                lines = " or ".join(str(self.lines[i]) for i in rivals[:5])
                raise InputError(
                    f"{self.name} holds several tables; give {option('header_line')} {lines}"
                )
            top = self._find_header("auto", wanted)[0] if main else 0
            start = main if top is None or blocks.is_detail(top, main) else 0
        # Only a blank row shows that words among the data open another table.
        tops = (i - blocks.is_titled(i) for i in tables if i > main + 2)
        later = (i for i in tops if not filled(self.rows[i - 1]))
        end = next(later, blocks.end())
        self._skip(range(start), "above the table")
        self._skip(range(end, len(self.rows)), "below the table")
        if start or end < len(self.rows):
            self._keep(start, end)

    def table(self, settings: Settings, wanted: list[str]) -> tuple[list[Row], pd.DataFrame]:
        """Each column's names, best first, and the data by line. The user named ``wanted``."""
        if self.series_in_rows:
            width = max(map(len, self.rows), default=0)
            self.rows = [row + [""] * (width - len(row)) if row[1:] else row for row in self.rows]
        self._begin(settings.header_line)
        if not self.every_row:
            self._leave_other_blocks(settings, wanted)
        header, pattern = "first" if settings.header_line else settings.header, self.pattern
        if self.every_row and pattern.width == 1:
            named = key(self.rows[0][0]) in map(key, wanted) or is_known(self.rows[0][0])
            if header == "no" or (header == "auto" and not named):
                self.rows, self.lines, header = self.grid.rows, self.grid.lines, "no"
            top, start = (None, 0) if header == "no" else (0, 1)
        else:
            top, start = self._find_header(header, wanted)
        if self.every_row and top is not None:
            start = top + 1
        names, used = ([[]] * pattern.width, []) if top is None else self._names(top, start)
        if top is not None and (fault := self._misfit(top, start)):
            if self.grid.separator == " " or _is_comment(self.rows[top]):
                names, used = [[]] * pattern.width, []
                self.notes.decided["no_names"] = fault
                self.notes.append(f"{fault}, so the columns go by their numbers")
            elif not settings.header_line:
                raise InputError(
                    f"{self.name}: {fault}; correct it, check {option('separator')}, or give "
                    f"{option('header_line', self.lines[top])} if the names belong to the first "
                    "columns"
                )
        self.notes.decided["header_line"] = None if top is None else self.lines[top]
        self._skip((i for i in range(start) if i not in used), "above the table")
        if len(used) > 1:
            self.notes.append(f"took lines {some(self.lines[i] for i in used)} as the header")
        if header == "auto" and top is None:
            numbered = counts_up(self.rows[start])
            like = ", but may be the names that pandas gives" if numbered else ""
            self.notes.append(
                f"found no header, so line {self.lines[start]} is data{like}; if it is a header, "
                f"give {option('header', 'yes')}"
            )
        elif header == "auto" and top is not None and not any(map(is_known, self.rows[top])):
            self.notes.append(
                f"took line {self.lines[top]} as the header; see {option('header_line')} and "
                f"{option('header', 'no')}"
            )
        end = self._find_end(start, len(names), settings.has_totals)
        return names, self._square(range(start, end), len(names), top)

    def _find_header(self, header: str, wanted: list[str]) -> tuple[int | None, int]:
        """The row of column names, if any, and the first row of data."""
        rows, pattern = self.rows[:HEADER_REACH], self.pattern
        least = min(pattern.filled, 2)
        full = [i for i, row in enumerate(rows) if len(filled(row)) >= least] or [0]
        if header == "no":
            data = (i for i in full if pattern.fits(rows[i]) or not _is_comment(rows[i]))
            return None, next(data, full[0])
        asked = {key(name) for name in wanted if not name.isdecimal()}
        fitting = [i for i, row in enumerate(rows) if pattern.fits(row)]
        typed = pattern.kinds or pattern.repeats

        def over_values(i: int) -> set[str]:
            return {kind(x) for c, x in enumerate(rows[i]) if c in pattern.kinds} - {"missing"}

        def is_named(i: int) -> bool:
            """Among free text, a later row of usual names is data unless it follows a blank."""
            placed = i not in fitting if typed else i == full[0] or not filled(rows[i - 1])
            return placed and (pattern.names(rows[i]) or not asked.isdisjoint(map(key, rows[i])))

        def opens_block(i: int) -> bool:
            """Export details can look like data, but a blank row and column names follow them."""
            titled = over_values(i) == {"word"} if typed else i < 10 and i not in fitting
            return i > 0 and not filled(rows[i - 1]) and titled

        def merit(i: int) -> tuple[int, int, int]:
            words = {key(cell[:200]) for cell in rows[i][:500] if kind(cell) == "word"}
            # In a tie: units may follow the names of numbers, while titles can only precede names.
            place = all(map(filled, rows[i:start])) if pattern.kinds else i
            return len(words), len(words & asked) + sum(map(is_known, words)), place

        def with_units(top: int, start: int) -> tuple[int, int]:
            """Only a word over numbers or dates shows that a row after the names is not data."""
            worded = (i for i in range(top, start) if "word" in over_values(i))
            return top, max(worded, default=top) + 1

        if header == "first":
            return with_units(0, next((i for i in fitting if i), 1))
        new = [i for i in full if rows[i] not in rows[:i]]  # a repeated header opens nothing
        anchor = next(chain(filter(is_named, new), filter(opens_block, new)), -1)
        start = next((i for i in fitting if i > anchor), max(anchor, full[0]) + 1)
        above = [i for i in range(start) if 2 * len(filled(rows[i])) >= pattern.filled]
        if not (above := [i for i in above if len(rows[i]) > 1 or pattern.width == 1]):
            return (start, start + 1) if header == "yes" else (None, start)
        return with_units(max(above, key=merit), start)

    def _head(self, top: int, start: int) -> Row:
        """A header without the mark of a comment. Over row numbers, # is their name."""
        head = self.rows[top]
        if head[0].startswith("# "):  # as NumPy writes it
            return [head[0][2:], *head[1:]]
        firsts = [row[0] for row in self.rows[start : start + 3] if row]
        counts = firsts in (["0", "1", "2"], ["1", "2", "3"])
        spaced = self.grid.separator == " " and not counts
        return head[1:] if head[0] == "#" and (spaced or len(head) > self.pattern.width) else head

    def _misfit(self, top: int, start: int) -> str | None:
        """What is wrong, if a header's names are too many or too few for the rows under it."""
        head, width = self._head(top, start), self.pattern.width
        rows = [row for row in self.rows[start : start + 1000] if len(row) == width]
        if self.grid.separator == " ":
            head, width = filled(head), self.pattern.filled
            numbered = all(row[0] == str(i) for i, row in enumerate(rows[:3], 1))  # as R writes
            wrong = len(head) != width and not (numbered and len(head) == width - 1)
        else:
            # A row with just one cell too many is refused by its own line.
            unnamed = len(head) < width - 1 and all(filled(row[len(head) :]) for row in rows)
            wrong = unnamed or bool(filled(head[max(map(len, self.rows[start:]), default=0) :]))
        if not wrong or len(rows) < 3 or (self.every_row and not self.pattern.kinds):
            return None
        names, cells = count(len(head), "name"), count(width, "cell")
        return f"line {self.lines[top]} has {names}, but the rows have {cells}"

    def _names(self, top: int, start: int) -> tuple[list[Row], list[int]]:
        """Each column's names from all header rows, and which rows those are."""
        rows, width = self.rows, self.pattern.width
        below = (i for i in range(top + 1, start) if len(rows[i]) == width and filled(rows[i]))
        used = [top, *below]
        if top > 0 and len(rows[top - 1]) == width and len(filled(rows[top - 1])) > 1:
            used.append(top - 1)
        head = self._head(top, start)
        data = [row for row in rows[start : start + 20] if len(row) == width]
        if len(head) == width - 1 and data and all(row[-1].strip() for row in data):
            if len({row[0] for row in data if row[0].strip().isdecimal()}) == len(data):
                head = ["", *head]  # R writes no name above its row numbers
            else:
                width -= 1  # so that rows with a separator too many are refused
        columns = zip_longest(head, *(rows[i] for i in used[1:]), [""] * width, fillvalue="")
        names = [[name.strip() for name in column if name.strip()] for column in columns]
        return names[: max(width, len(head))], used

    def _find_end(self, start: int, width: int, totals: bool) -> int:
        """Where the data ends. ``totals`` says whether it can end in a row of sums."""
        rows = self.rows
        last = (i for i in range(len(rows) - 1, start - 1, -1) if self._has_data(rows[i], width))
        end = next((i + 1 for i in last if not self._is_footer(i, start, totals)), start)
        self._skip(range(end, len(rows)), "below the table")
        at_end = end == len(rows) and rows[-1] is self.grid.rows[-1]
        if at_end and not self.grid.complete and len(rows[-1]) < self.pattern.width:
            raise InputError(
                f"{self.name}, line {self.lines[-1]}: the last row stops after {len(rows[-1])} of "
                f"{self.pattern.width} cells; the file may be cut short"
            )
        return end

    def _has_data(self, row: Row, width: int) -> bool:
        """In a single column an empty cell is a value that is missing, unlike a blank line."""
        if self.every_row and len(row) >= min(width, 2):
            return True
        return any(map(str.strip, row)) or (width == 1 and row == [""])

    def _is_footer(self, i: int, start: int, totals: bool) -> bool:
        row, cells, pattern = self.rows[i], filled(self.rows[i]), self.pattern
        if not cells or i <= max(start, len(self.rows) - HEADER_REACH):
            return False
        apart = not all(map(filled, self.rows[max(start, i - 5) : i]))
        lone = len(cells) == 1 < pattern.filled and bool(row[0].strip())
        marked = bool(REMARK.match(row[0]))
        if self.every_row:
            return lone and len(row) < pattern.width and marked
        total = bool(_TOTAL.fullmatch(cells[0].strip())) and "word" not in map(kind, cells[1:])
        if 0 in pattern.kinds:
            worded = bool(re.search(r"[^\W\d]{3}|```", row[0])) and kind(row[0]) == "word"
            return total or (worded and (lone or apart or marked or bool(_TOTAL.match(row[0]))))
        if total and not apart:
            # Under texts, "sum" or "average" is one more, if its label is one that others have.
            # So it is if it is itself a label or an id that others have.
            above = self.rows[start:i]
            total = totals and not any(x[1:] == row[1:] or x[:1] == row[:1] for x in above)
        return total or (lone and apart) or (marked and not pattern.fits(row))

    def _square(self, body: range, width: int, top: int | None) -> pd.DataFrame:
        """Rows of equal width, without blank rows or repeats of the header."""
        kept: dict[int, Row] = {}
        blank, repeated, short, remarks = [], [], [], []
        for i in body:
            row, line = self.rows[i], self.lines[i]
            if not self._has_data(row, width) and not (self.every_row and width == 1):
                blank.append(line)
            elif not kept and not self.every_row and _RULE.fullmatch("".join(row)):
                blank.append(line)  # drawn under the header
            elif top is not None and row == self.rows[top] and not self.every_row:
                repeated.append(line)
            elif len(row) > width and self._is_remark(row, width):
                kept[line] = row[:width]
                remarks.append(row[width:])
            elif len(row) > width and filled(row[width:]):
                may_be_series = self.series_in_rows is None and width > 8
                hint = f"; if each row is a series, give {option('series_in_rows', True)}"
                raise InputError(
                    f"{self.name}, line {line}: {len(row)} cells where the table has {width}; put "
                    "quotes around a value that holds the separator, or check "
                    f"{option('separator')} (none reads each line as one value) and "
                    f"{option('header_line')}{hint if may_be_series else ''}"
                )
            else:
                kept[line] = row if len(row) == width else (row + [""] * width)[:width]
                if 0 < len(row) < width:
                    short.append(line)
        for found, note in (
            (blank, "skipped {} with no content"),
            (repeated, "skipped {} repeating the header"),
            (short, "too few cells in {}, so the last are empty; is a line break not in quotes?"),
        ):
            if found:
                self.notes.append(f"{note.format(count(len(found), 'row'))} (line {some(found)})")
        if remarks:
            example = excerpt(" ".join(remarks[0]))
            self.notes.append(f"left out a remark after {count(len(remarks), 'row')}: {example}")
        index = pd.Index(list(kept), name="line")
        return pd.DataFrame(list(kept.values()), index, range(width), dtype=object)

    def _is_remark(self, row: Row, width: int) -> bool:
        """Whether words follow a whole row of numbers that spaces divide."""
        whole = "word" not in map(kind, row[:width])
        return self.grid.separator == " " and whole and kind(row[width]) == "word"

    def _skip(self, rows: Iterable[int], place: str) -> None:
        if found := [i for i in rows if filled(self.rows[i])]:
            example = excerpt(" ".join(filled(self.rows[found[0]])))
            self.notes.append(
                f"skipped {count(len(found), 'line')} {place}, from line {self.lines[found[0]]}: "
                f"{example}"
            )


def _is_comment(row: Row) -> bool:
    return bool(row) and f"{row[0]} ".startswith("# ")
