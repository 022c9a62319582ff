"""What a table's data looks like: which columns hold numbers, dates, or a few repeated words."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice, pairwise

from qlstm_jax.data.tables import numerals
from qlstm_jax.data.tables.dates import is_date
from qlstm_jax.data.tables.names import is_known, key

Row = list[str]

HEADER_REACH = 60  # a header is looked for in this many rows
REMARK = re.compile(r"(?i)#|```|©|\(\d+ rows|(sources?|notes?|total)\s*:|(generated|exported) ")
_SAMPLE = 400
_IDENTIFIER = re.compile(r"[^\W\d]\w{0,29}")
_FRACTION = re.compile(r"-?\d+(\.\d+|(\.\d+)?e[-+]\d+)|")
_PLAIN = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,20})?")


@lru_cache(maxsize=4096)
def kind(cell: str) -> str:
    """'missing', 'date', 'number' or 'word'."""
    if _PLAIN.fullmatch(cell):
        return "number"
    if numerals.is_missing(cell):
        return "missing"
    return "date" if is_date(cell) else "number" if numerals.match(cell) else "word"


def column_kind(cells: Iterable[str]) -> str:
    """The kind of nearly all the cells that have a value, or else 'word'."""
    kinds = Counter(found for cell in cells if (found := kind(cell[:61])) != "missing")
    commonest, times = kinds.most_common(1)[0] if kinds else ("missing", 0)
    return commonest if times >= 0.8 * kinds.total() else "word"


def are_years(labels: Iterable[object]) -> bool:
    """Whether the labels of rows are one year after another."""
    cells = [str(label).strip().removesuffix(".0") for label in islice(labels, 301)]
    if len(cells) < 3 or not all(re.fullmatch(r"(18|19|20)\d\d", cell) for cell in cells):
        return False
    return {int(b) - int(a) for a, b in pairwise(cells)} in ({1}, {-1})


def filled(row: Row) -> list[str]:
    return list(filter(str.strip, row))


def counts_up(row: Row) -> bool:
    return all(cell == str(number) for number, cell in enumerate(row))


class Pattern:
    """What the data rows look like."""

    def __init__(self, rows: list[Row]) -> None:
        sample = [row for row in rows[:_SAMPLE] if filled(row)]
        widths = Counter(len(row) for row in sample)
        self.width = max(widths, key=lambda n: (n > 1 and widths[n], widths[n], n))
        sample = [row for row in sample if len(row) == self.width]
        later = sample[min(len(sample) // 2, HEADER_REACH) :]
        later = later[:-2] if len(later) > 5 else later
        self.filled = sorted(len(filled(row)) for row in later)[len(later) // 2]
        self.kinds: dict[int, str] = {}
        self.repeats: dict[int, set[str]] = {}
        columns = [[cell.strip() for cell in cells] for cells in zip(*later, strict=True)]
        columns = list(filter(any, columns))
        self.phrases = all(sum(" " in cell for cell in c) >= 0.9 * len(c) for c in columns)
        self.fractions = any(all(map(_FRACTION.fullmatch, c)) for c in columns)
        distinct = set(map(tuple, sample))  # so that a repeated header does not count
        for column in range(min(self.width, 50)):
            found = column_kind(row[column] for row in later)
            if found in ("number", "date"):
                self.kinds[column] = found
            elif found == "word" and self.width > 1:
                seen = Counter(key(row[column][:60]) for row in distinct)
                repeated = {word for word, times in seen.items() if times > 1 and word}
                if sum(key(row[column][:60]) in repeated for row in later) >= 0.8 * len(later):
                    self.repeats[column] = repeated

    def fits(self, row: Row) -> bool:
        cells = filled(row)
        if not cells or (REMARK.match(row[0]) and len(cells) < self.filled):
            return False
        if counts_up(cells):  # pandas' names for columns, unless they could be values
            numbers = list(self.kinds.values()).count("number") == self.width
            if self.fractions and len(cells) == self.width:
                return False
            if self.width > 1 and (not row[0] or (len(cells) > 1 and not numbers)):
                return False
        row = row + [""] * (self.width - len(row))
        if self.kinds:
            agree = sum(kind(row[column]) == found for column, found in self.kinds.items())
            words = [row[column] for column in self.kinds if kind(row[column]) == "word"]
            return agree >= max(len(words), 1) and not any(map(is_known, words))
        if self.repeats:
            return any(key(row[column][:60]) in seen for column, seen in self.repeats.items())
        words = [cell.strip() for cell in cells]
        if all(map(_IDENTIFIER.fullmatch, words)) and (self.phrases or any(map(is_known, words))):
            return False
        return len(cells) >= min(self.filled, 2) and not self.names(row)

    def names(self, row: Row) -> bool:
        """Whether the row is made of usual column names."""
        return sum(map(is_known, row)) >= min(self.filled, 2)
