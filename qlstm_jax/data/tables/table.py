"""A table of strings, and the finding of its columns by name and by content."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data.files import containers
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.tables import names, numerals
from qlstm_jax.data.tables.pattern import column_kind, kind
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError


@dataclass(eq=False)
class Table:
    """Cells as text, so that 'NA' or '007' in a text stays as written. Columns count from 0."""

    name: str
    frame: pd.DataFrame  # its index holds each row's place, and is named line, row or file
    headers: list[list[str]]  # for each column, its names in the header rows, best first
    notes: Notes
    separator: str | None = None  # None unless the source is delimited text
    complete: bool = True  # false if the last line has no line end
    wanted: dict[str, str] = field(default_factory=dict)  # the columns that settings name
    used: dict[str, str | list[str]] = field(default_factory=dict)
    also_used: list[int] = field(default_factory=list)  # columns that are read under no role

    def __len__(self) -> int:
        return len(self.frame)

    def cells(self, column: int) -> list[str]:
        return self.frame[column].tolist()

    def sample(self, column: int) -> list[str]:
        """Cells from all over the column, since files are often sorted."""
        most = min(500, 10 + 200_000 // len(self.headers))
        return self.frame[column].to_numpy()[:: len(self) // most + 1].tolist()

    @cached_property
    def kinds(self) -> list[str]:
        return [self._kind(column) for column in range(len(self.headers))]

    def _kind(self, column: int) -> str:
        """Marks and codes among numbers make no column of words, which would go unused."""
        cells = self.sample(column)
        if (found := column_kind(cells)) != "word":
            return found
        distinct = {cell for cell in cells if not numerals.is_missing(cell)}
        numbers = sum(
            kind(x[:61]) == "number" or bool(numerals.MARKED.fullmatch(x[:61])) for x in distinct
        )
        return "number" if numbers >= max(0.8 * len(distinct), 5) else found

    @cached_property
    def content(self) -> list[int]:
        """The columns that are neither empty nor row numbers."""
        columns = [c for c in range(len(self.headers)) if any(map(str.strip, self.frame[c]))]
        columns = [c for c in columns if len(columns) == 1 or not self._is_index(c)]
        spilt = list(filter(self._is_spilt, columns))
        if not spilt or len(columns) - len(spilt) < 2:
            return columns
        rows = np.flatnonzero((self.frame[spilt] != "").any(axis=1))
        self.notes.append(
            f"left out the cells under no name in {self.places(rows)}; "
            "if they belong to the cell before, put quotes around the whole"
        )
        return [c for c in columns if c not in spilt]

    def _is_spilt(self, column: int) -> bool:
        """Whether a column has no name, and only what a few rows with stray separators spilt."""
        unnamed = re.fullmatch(r"(unnamed \d+)?", self.key(column))
        return bool(unnamed) and (self.frame[column] != "").mean() < 0.2

    def _is_index(self, column: int) -> bool:
        cells = [cell.strip() for cell in self.sample(column)]
        if not all(cell.isdecimal() and len(cell) < 19 for cell in cells):
            return False
        if not any(self.headers):
            start = int(cells[0])
            counting = map(str, range(start, start + len(self)))
            return start < 2 < len(self) and list(counting) == self.cells(column)
        return self.key(column) in names.INDEX and len(set(cells)) == len(cells)

    def key(self, column: int) -> str:
        return names.key(self.headers[column][0]) if self.headers[column] else ""

    def title(self, column: int) -> str:
        return self.headers[column][0] if self.headers[column] else f"column {column + 1}"

    def show(self, column: int) -> str:
        """The column, for messages."""
        return (
            f"column {excerpt(self.title(column))}" if self.headers[column] else self.title(column)
        )

    def listing(self, columns: Iterable[int] | None = None) -> str:
        """Columns by number and name, or by number and first value where they have no name."""

        def label(c: int) -> str:
            if self.headers[c] or not len(self):
                return f"{c + 1} {excerpt(self.title(c))}"
            return f"{c + 1} (starts {excerpt(self.frame[c].iloc[0])})"

        return some(map(label, range(len(self.headers)) if columns is None else columns), 30)

    def where(self, row: int) -> str:
        return f"{self.name}, {self.places([row])}"

    def places(self, rows: Sequence[int] | np.ndarray) -> str:
        found = self.frame.index[np.asarray(rows)].unique()  # a line may hold many steps
        return f"{found.name}{'s' if len(found) > 1 else ''} {some(found)}"

    def drop(self, unwanted: Sequence[bool] | np.ndarray, reason: str) -> None:
        """Remove rows, and say so."""
        mask = np.asarray(unwanted, bool)
        if len(rows := np.flatnonzero(mask)):
            self.notes.append(f"dropped {count(len(rows), 'row')} {reason} ({self.places(rows)})")
            self.frame = self.frame[~mask]

    def _called(self, given: str) -> list[int]:
        """The columns with exactly this name, or else with one like it in any header row."""
        exact = [c for c, parts in enumerate(self.headers) if given in parts[:1]]
        spellings = ([*parts, " ".join(parts)] for parts in self.headers)
        return exact or [
            c for c, x in enumerate(spellings) if names.key(given) in map(names.key, x)
        ]

    def asked(self, setting: str, *, several: bool = False) -> int | None:
        """The column that a setting names. One that is only preferred may be absent, or taken.

        With ``several``, a list such as ``a,b`` gives a new column that joins them with spaces.
        """
        if (given := self.wanted.get(setting)) is None:
            return None
        listed = several and "," in given and not self._called(given)
        parts = [part.strip() for part in given.split(",")] if listed else [given]
        if isinstance(given, names.Preferred):
            firm = (x for x in self.wanted.values() if not isinstance(x, names.Preferred))
            taken = [[], *map(self._called, firm)]
            if any(self._called(part) in taken for part in parts):
                return None
        found = [self.find(part, option(setting)) for part in parts]
        return self.join(found) if listed else found[0]

    def asked_or_none(self, setting: str, *, several: bool = False) -> int | None:
        """As `asked`, for a role that the user may leave empty by saying ``none``."""
        return None if self.says(setting, "none") else self.asked(setting, several=several)

    def join(self, columns: list[int]) -> int:
        """Put the columns' cells, joined by spaces, into the first, and leave the others empty."""
        self._check_calculated(columns)
        cells = [" ".join(filter(None, row)) for row in zip(*map(self.cells, columns), strict=True)]
        titles = [self.name_of(c) for c in columns]
        self.notes.append(f"joined columns {self.listing(columns)}")
        self.replace(columns[0], cells)
        for column in columns[1:]:
            self.take_out(column)
        self.headers = [[] if c in columns else given for c, given in enumerate(self.headers)]
        self.headers[columns[0]] = [",".join(map(str, titles))] if all(titles) else []
        return columns[0]

    def take_out(self, column: int) -> None:
        """Empty a column whose cells are used elsewhere, so that it is taken for nothing else."""
        self.replace(column, [""] * len(self))
        self.also_used.append(column)
        vars(self).pop("content", None)

    def replace(self, column: int, cells: Sequence[str] | np.ndarray) -> None:
        self.frame[column] = pd.Series(cells, index=self.frame.index, dtype=object)
        if "kinds" in vars(self):
            self.kinds[column] = self._kind(column)

    def says(self, setting: str, word: str) -> bool:
        """Whether a setting is a word such as ``none`` or ``all``, and no column has that name."""
        given = self.wanted.get(setting, "")
        return given.lower() == word and not self._called(given)

    def name_of(self, column: int) -> str | None:
        """A name that finds this column alone, if there is one."""
        tried = [*self.headers[column][:1], " ".join(self.headers[column])]
        return next((name for name in tried if name and self._called(name) == [column]), None)

    def find(self, given: str, flag: str) -> int:
        """The column that a flag names: by name, in any case, or else by number from 1."""
        found = self._called(given)
        if len(found) > 1:
            raise InputError(
                f"{self.name}: {flag} {given!r} fits columns {self.listing(found)}; give its number"
            )
        if found:
            return found[0]
        number = re.fullmatch(r"(?:column )?(\d{1,9})", given.strip())
        if number and 1 <= int(number[1]) <= len(self.headers):
            return int(number[1]) - 1
        why = f", since {fault}" if (fault := self.notes.decided.get("no_names")) else ""
        raise InputError(
            f"{self.name} has no column {given!r}{why}; give {flag} one of: {self.listing()}"
            + (f"; or check {option('header_line')}" if self.frame.index.name == "line" else "")
        )

    def find_all(self, given: Iterable[str], flag: str) -> list[int]:
        """The columns that a flag lists, once each. One word may list several, as ``a,b``."""
        parts = ([x] if self._called(x) else x.split(",") for x in given)
        return list(dict.fromkeys(self.find(x, flag) for words in parts for x in words))

    def named(self, groups: names.Groups, among: Iterable[int]) -> list[int]:
        """The columns with the likeliest name for a role, whole ('text') or part ('full_text')."""
        keys = {c: [names.key(name) for name in self.headers[c]] for c in among}
        for group in groups:
            whole = [c for c in keys if group.intersection(keys[c])]
            part = [c for c in keys if group.intersection(self.key(c).split()[-1:])]
            if whole or part:
                return whole or part
        return []

    def only(self, candidates: list[int], role: str, flag: str) -> int:
        """The one candidate for a role. With none or several, the user has to say."""
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            bare = self.separator and not any(self.headers)
            raise InputError(
                f"{self.name}: several columns could be the {role}; "
                f"give {flag} one of: {self.listing(candidates)}"
                + (f"; or {option('separator', 'none')} if each line is one value" if bare else "")
            )
        empty = (c for c in range(len(self.headers)) if not any(map(str.strip, self.frame[c])))
        if role == "label" and (unfilled := self.named(names.LABEL, empty)):
            raise InputError(
                f"{self.name}: {self.show(unfilled[0])} is empty; fill in the labels, or name "
                f"another column with {flag}"
            )
        undivided = len(self.headers) == 1 and self.separator == ""
        hint = f", or check {option('separator')}" if undivided else ""
        raise InputError(
            f"{self.name}: found no {role} column among: {self.listing()}; "
            f"add one or name it with {flag}{hint}"
        )

    def use(self, **roles: int) -> None:
        """Say which column serves each setting, and keep their names for ``Dataset.columns``."""
        self.used |= {role: name for role, c in roles.items() if (name := self.name_of(c))}
        used = (f"{role.removesuffix('_column')} from {self.show(c)}" for role, c in roles.items())
        unused = sorted(set(range(len(self.headers))) - {*roles.values(), *self.also_used})
        rest = f"; {count(len(unused), 'column')} not used: {some(map(self.title, unused))}"
        self.notes.append(", ".join(used) + (rest if unused else ""))
        self.notes.decided |= {role: self.title(column) for role, column in roles.items()}
        self.notes.decided["rows_from"] = f"{self.places([0])} to {self.frame.index[-1]}"
        for role, column in roles.items():
            self._flatten(column, words=role != "label_column")
        if self.notes.decided.get("format") == "xlsx":
            dated = (c for c in unused if kind(self.frame[c].iloc[0]) == "date")
            self._check_calculated([*roles.values(), *dated])

    def _check_calculated(self, columns: list[int]) -> None:
        for column in columns:
            for row, cell in enumerate(self.frame[column]):
                if isinstance(cell, numerals.Uncalculated):
                    raise InputError(
                        f"{self.where(row)}: the formula in {self.show(column)} was never "
                        "calculated; open the workbook in a spreadsheet program, recalculate it "
                        "and save it"
                    )

    def _flatten(self, column: int, words: bool) -> None:
        """Join lists of words, and refuse other lists, whose spelling would pass for a text."""
        cells = self.cells(column)
        nested = {row: x for row, x in enumerate(cells) if isinstance(x, containers.Nested)}
        if bad := [row for row, cell in nested.items() if cell.words is None or not words]:
            raise InputError(
                f"{self.where(bad[0])}: {self.show(column)} holds a list or an array, "
                f"{excerpt(cells[bad[0]])}; give one text, label or number a cell. To forecast "
                "numbers, give one a row"
            )
        if nested:
            self.replace(column, [getattr(cell, "words", cell) for cell in cells])
            self.notes.append(f"{self.show(column)}: joined {count(len(nested), 'list')} of words")

    def clean(self, column: int, clean: Callable[[str], str]) -> None:
        cells = self.frame[column].to_numpy(object, copy=True)
        self.frame[column] = ""  # so that each text is freed once it is cleaned
        changed = 0
        for row, cell in enumerate(cells):
            cells[row] = clean(cell)
            changed += cells[row] != cell.strip()
        self.replace(column, cells)
        if changed:
            what = f"markup, spacing or Unicode in {count(changed, 'cell')}"
            self.notes.append(f"{self.show(column)}: cleaned {what}")
