"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

import regex

_MISSING = re.compile(
    r"|[-–—.?]+|n\.?/?a\.?|<na>|nan|nat|null|none|nil|missing|\\n|#[a-z/0]+[!?]?|[-+]?inf(inity)?"
    r"|\*+|:|n/e|n\.d\.?|no data",
    re.IGNORECASE,
)
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CHF|INR|CNY|Rs\.?|kr\.?)"
_NUMBER = regex.compile(
    rf"(?P<sign>[-+(])? ?(?P<unit>{_CURRENCY})? ?(?P<sign>[-+(])?"
    r"(?P<digits>\d+(?:[.,]\d+|[ '’_]\d{3})*\.?|[.,]\d+)(?P<exponent>[eE][-+]?\d+)?"
    r" ?(?P<unit>[\p{Sc}%‰°\p{L}][\p{L}\p{Sc}/.]{0,5}(?:(?<=m)[23])?)? ?(?P<sign>[-)])?"
    r"(?: ?[*#†‡]{1,3})?"  # a footnote's mark
)
MARKED = re.compile(r"\s*[<>~≈≤≥]?=? ?[-+]?\d[\d.,]* ?([^\w\s]{1,2}|[(\[]\w{1,2}[)\]])?\s*")
"""A number with a mark that may change its meaning, such as <0.5 or 12.3 (p)."""
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{2,3})*[.,]\d{3}")


class StoredNumber(str):
    """A number that its source held as a number, so its spelling is Python's and beyond doubt."""

    __slots__ = ()


class Uncalculated(StoredNumber):
    """A workbook's formula that has no result. It passes for a number until its column is used."""

    __slots__ = ()


def is_missing(cell: str) -> bool:
    """Whether a cell among numbers or dates stands for no value."""
    return bool(_MISSING.fullmatch(cell.strip()))


def match(cell: str) -> regex.Match[str] | None:
    """The parts of a number: ``sign``, ``digits``, ``exponent`` and ``unit``."""
    if len(cell) > 60:
        return None
    if not cell.isascii():
        cell = re.sub("[−–]", "-", unicodedata.normalize("NFKC", cell))
    return _NUMBER.fullmatch(cell.strip())


def proven_marks(cells: Iterable[str]) -> Iterator[str]:
    """The decimal mark of each written number that proves one. '1,234' and '1.234' do not."""
    for cell in cells:
        if not isinstance(cell, StoredNumber) and not cell.isdecimal() and (number := match(cell)):
            marks = re.findall("[.,]", number["digits"])
            if len(marks) > 1 and len(set(marks)) == 1:
                yield "," if marks[0] == "." else "."
            elif len(marks) > 1 or (marks and not _GROUPED.fullmatch(number["digits"])):
                yield marks[-1]


def value(number: regex.Match[str], decimal: str) -> float | None:
    """The number under that decimal mark, or None if it cannot be read so."""
    whole, _, fraction = re.sub("[ '’_]", "", number["digits"]).partition(decimal)
    if re.search("[.,]", fraction) or (re.search("[.,]", whole) and not _GROUPED.fullmatch(whole)):
        return None
    size = float(f"{re.sub('[.,]', '', whole)}.{fraction}{number['exponent'] or ''}")
    signs = "".join(number.captures("sign"))
    if signs not in ("", "+", "-", "()"):
        return None
    return -size if signs in ("-", "()") else size
