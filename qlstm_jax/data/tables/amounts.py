"""A table's column as numbers. The whole column decides what its points and commas mean.

A number may have a decimal point or comma, thousands separators, a currency sign, and one unit
throughout. A footnote's ``*`` or ``#`` is left out.
``(5)`` and ``5-`` are negative. True and false, or yes and no, are 1 and 0. An empty
cell, ``NA``, ``null``, ``-``, ``#N/A``, ``***``, ``inf`` and the like are gaps.

- Any value that shows the decimal mark decides it, such as ``1,5`` or ``1,234.5``. If every mark
  has three digits after it, a comma-separated file is read the English way, with a note. A
  semicolon-separated one, or ``950`` beside ``1.020``, needs ``--decimal``. Lines like ``103,52``
  with no header need ``--separator none`` for one number, or ``--separator ,`` for two.
- A letter multiplies, as in ``700K``, ``1.25M`` and ``2B``. But ``21.5M`` among plain numbers near
  21 may be a quality flag, and stops the reader. In a column of only ``1.2 M`` or ``1.2MM``, the
  letters may be molars or millimetres, so the value is 1.2, with a note. With a currency sign, or
  beside ``900K``, they are millions.
- A value looks like a code for a gap, and stops the reader until ``--missing`` is given, if it is
  far outside the rest and repeats, or is 0 or made of nines. So does a whole number that is the
  only negative one and stands apart, as −1 does among counts. A single spike is data.
- A series runs from its first target to its last, or with no dates to the last row. A column that
  begins later holds its first value until then, and one with no value in a series stops the reader.
  In a feature that holds words, each word of the training rows gets a column of 0 and 1.
"""

import re
from decimal import Decimal
from statistics import mode

import numpy as np
import pandas as pd
import regex

from qlstm_jax.console import option
from qlstm_jax.data.tables import numerals
from qlstm_jax.data.tables.names import Preferred
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.wording import count, excerpt
from qlstm_jax.errors import InputError

_PLAIN = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_POWERS = {"K": 3, "k": 3, "M": 6, "m": 6, "mn": 6, "Mio": 6, "Mio.": 6, "B": 9, "b": 9, "bn": 9}
_POWERS |= {"Mrd": 9, "Mrd.": 9, "T": 12, "MM": 6}
_KELVIN = re.compile(r"(?<!\bat)temp|kelvin|^t\d?m?\b")
_CODE = re.compile(
    r"-?(9{2,}(\.9+)?|9\.9+|9{2,}[0-8]|999\.25|7{4,}|8{4,}|3276[678]|65535)|-[67]999"
)
_MARKS = {".": "point", ",": "comma"}


def is_truth(cells: list[str]) -> bool:
    answers = (cell.strip().lower() for cell in cells if not numerals.is_missing(cell))
    return next(answers, None) in _TRUTH and all(answer in _TRUTH for answer in answers)


def read_numbers(table: Table, column: int, decimal: str) -> np.ndarray:
    """The column in float64, with NaN for each gap."""
    cells = table.cells(column)
    if is_truth(cells):
        table.notes.append(f"{table.show(column)}: read true or yes as 1, and false or no as 0")
        return np.array([_TRUTH.get(cell.strip().lower(), np.nan) for cell in cells])
    if decimal == "auto" or isinstance(decimal, Preferred):  # a run's mark yields to proof
        decimal = next(numerals.proven_marks(cells), decimal)
    # The quick way, for what Python's float reads beyond doubt.
    plain = np.array([isinstance(cell, numerals.StoredNumber) for cell in cells])
    if decimal == ".":
        plain |= pd.Series(cells, dtype="str").str.fullmatch(_PLAIN).all()
    values = np.full(len(cells), np.nan)
    values[plain] = np.array(cells, dtype=object)[plain].astype(float)
    written = {}
    for row in np.flatnonzero(~plain).tolist():
        if not numerals.is_missing(cells[row]):
            if (number := numerals.match(cells[row])) is None:
                raise _not_a_number(table, column, row, "")
            written[row] = number
    if written:
        powers = _powers(table, column, written)
        _check_units(table, column, written, powers)
        mark = _unproven_mark(table, column, written) if decimal == "auto" else decimal
        if not all(number["digits"].isdecimal() for number in written.values()):
            table.notes.decided[f"decimal in {table.title(column)}"] = mark
        for row, number in written.items():
            if (value := numerals.value(number, mark)) is None:
                raise _not_a_number(table, column, row, f" with a decimal {_MARKS[mark]}")
            values[row] = Decimal(repr(value)).scaleb(powers[row]) if row in powers else value
        if powers:
            _check_not_flags(table, column, values, list(powers))
        if odd := [row for row in written if mark == "," or not re.fullmatch(_PLAIN, cells[row])]:
            table.notes.append(
                f"{table.show(column)}: converted {count(len(odd), 'number')}, such as "
                f"{excerpt(cells[odd[0]])} to {values[odd[0]]:.12g}; see {option('decimal')}"
            )
    before = [len(cell) for cell in cells[-21:-1]]
    if not table.complete and len(before) == 20 and len(cells[-1]) < min(before) - 1:
        table.notes.append(f"the last value is only {excerpt(cells[-1])}; is the file cut short?")
    values[np.isinf(values)] = np.nan
    return values + 0.0  # one zero, not two


def _unproven_mark(table: Table, column: int, written: dict[int, regex.Match[str]]) -> str:
    digits = {row: number["digits"] for row, number in written.items()}
    marked = [row for row, number in digits.items() if re.search("[.,]", number)]
    if not marked:
        return "."
    # Each mark has three digits after it. Other columns may settle it.
    mark = "." if "." in digits[marked[0]] else ","
    cells = (x for c in table.content if table.kinds[c] == "number" for x in table.sample(c))
    if len(proven := set(numerals.proven_marks(cells))) == 1:
        return proven.pop()
    # Otherwise the separator tells the file's convention. But 950 beside 1.020 casts doubt on it,
    # as do numbers kept as text in a format that could have stored them.
    doubt = table.separator in (";", None) or any(
        number.isdecimal() and len(number) == 3 for number in digits.values()
    )
    if mark == "," and table.separator == ",":
        return "."
    if mark == "." and not doubt:
        table.notes.append(
            f"{table.show(column)}: read the point in {excerpt(digits[marked[0]])} as a decimal "
            f"point; if it marks thousands, give {option('decimal', ',')}"
        )
        return "."
    number = digits[marked[0]]
    raise InputError(
        f"{table.where(marked[0])}: {excerpt(number)} in {table.show(column)} may be "
        f"{number.replace(mark, '')} or {number.replace(mark, '.')}; give the decimal mark, as "
        f"{option('decimal', '.')} or {option('decimal', ',')}"
    )


def _powers(table: Table, column: int, written: dict[int, regex.Match[str]]) -> dict[int, int]:
    """The power of ten in each number such as 1.25M, unless its letter is a unit."""
    last = {row: x.captures("unit")[-1] for row, x in written.items() if x.captures("unit")}
    found = {row: _POWERS[unit] for row, unit in last.items() if unit in _POWERS}
    if len(suffixes := {last[row] for row in found}) != 1:
        return found
    suffix, number = suffixes.pop(), written[next(iter(found))]
    if suffix in ("K", "k") and _KELVIN.search(table.key(column)):
        return {}
    is_money = len(number.captures("unit")) > 1
    may_be_unit = len(suffix) == 1 and re.search(r"\d\s", number[0])
    if is_money or not (may_be_unit or suffix in ("m", "b", "T", "MM")):
        return found
    if suffix in ("M", "MM", "B"):
        table.notes.append(
            f"{table.show(column)}: took the {suffix} in {excerpt(number[0])} for a unit, so the "
            f"values are not multiplied by {10 ** _POWERS[suffix]:,}"
        )
    return {}


def _check_not_flags(table: Table, column: int, values: np.ndarray, scaled: list[int]) -> None:
    """Among plain numbers near 21, the letter of 21.5M marks a reading's quality."""
    sizes = np.abs(values)
    large, plain = (x[x > 0] for x in (sizes[scaled], np.delete(sizes, scaled)))
    most = 100 if len(plain) > len(large) else 10_000
    if len(large) and len(plain) and large.min() > most * plain.max():
        cell = table.cells(column)[scaled[0]].strip()
        raise InputError(
            f"{table.where(scaled[0])}: the letter in {excerpt(cell)} may be a quality flag, "
            f"since the plain numbers in {table.show(column)} reach only {plain.max():.6g}; write "
            f"the number out, or give {option('missing', cell, quoted=True)} to make it a gap"
        )


def _check_units(
    table: Table, column: int, written: dict[int, regex.Match[str]], powers: dict[int, int]
) -> None:
    """A unit may be dropped only if it is the same throughout: '1.2 kg' beside '900 g' may not."""
    units = {
        row: "".join(number.captures("unit")[: -1 if row in powers else None])
        for row, number in written.items()
    }
    present = [unit for unit in units.values() if unit]
    if not present:
        return
    usual = mode(present)
    optional = bool(regex.search(r"\p{Sc}", usual))
    if not optional and len(present) < len(table) / 2:
        usual = ""
    for row, unit in units.items():
        if unit != usual and (unit or not optional):
            raise _not_a_number(table, column, row, " in the same unit as the others")


def _not_a_number(table: Table, column: int, row: int, how: str) -> InputError:
    cell = table.cells(column)[row]
    remedy = f"correct it, or name it with {option('missing')} if it stands for a gap"
    if numerals.MARKED.fullmatch(cell) or numerals.match(cell):  # a gap would lose its value
        other = f", or give another {option('decimal')}" if "decimal" in how else ""
        remedy = f"write the plain number{other}"
    if row < 30 and table.frame.index.name == "line":
        remedy += f", or check {option('header_line')}"
    what = f"{excerpt(cell)} in {table.show(column)}"
    return InputError(f"{table.where(row)}: {what} is not a number{how}; {remedy}")


def blank_words(table: Table, missing: tuple[str, ...]) -> None:
    """Empty the cells that hold a code for a gap that is not a number, such as M."""
    if codes := {code for code in missing if _as_number(code) is None and code.lower() != "none"}:
        for column in range(len(table.headers)):
            if times := sum(found := [cell.strip() in codes for cell in table.cells(column)]):
                table.replace(column, np.where(found, "", table.frame[column]))
                table.notes.append(
                    f"{table.show(column)}: {option('missing')} made {count(times, 'gap')}"
                )


def blank_codes(table: Table, column: int, values: np.ndarray, missing: tuple[str, ...]) -> None:
    """Make gaps of the codes given, and stop at a value that looks like one more."""
    codes = [number for number in map(_as_number, missing) if number is not None]
    # A code may have been stored in single precision.
    given = np.isin(values, codes + np.array(codes, np.float32).tolist())
    if given.any():
        values[given] = np.nan
        table.notes.append(
            f"{table.show(column)}: {option('missing')} made {count(given.sum(), 'gap')}"
        )
    if "none" in map(str.lower, missing):
        return
    distinct, times = np.unique(values[~np.isnan(values)], return_counts=True)
    places = range(len(distinct))
    coded = [i for i in {*places[:3], *places[-3:]} if _is_code(distinct[i])]
    for end in (0, len(distinct) - 1):
        # Neighbours such as -200 and -201 would hide each other, so they are also tried together.
        for size in range(1, min(4, len(distinct))):
            group = [abs(end - i) for i in range(size)]
            rest = np.delete(distinct, [*group, *(j for j in coded if abs(distinct[j]) >= 990)])
            odd = distinct[group]
            if not len(rest) or 10 * np.ptp(odd) > np.abs(rest - odd[-1]).min():
                continue
            far = any(_is_far(distinct[i], times[i], rest) for i in group)
            if far or (size == 1 and _is_lone_negative(odd[0], rest, values)):
                shown = [f"{value:.12g}" for value in odd]
                codes = [float(x) if set(x) & set(".e") else int(x) for x in shown]
                raise InputError(
                    f"{table.where(int(np.isin(values, odd).argmax()))}: {table.show(column)} is "
                    f"{' or '.join(shown)} in {count(times[group].sum(), 'row')}, far from its "
                    f"other values ({rest[0]:.6g} to {rest[-1]:.6g}); if that stands for a gap, "
                    f"give {option('missing', codes if size > 1 else codes[0])}, and otherwise "
                    f"{option('missing', 'none')}"
                )


def _as_number(code: str) -> float | None:
    number = numerals.match(code)
    if number is None or number["unit"] in _POWERS:  # 21.5M stands for that cell, not for 21.5
        return None
    return numerals.value(number, "," if "," in code else ".")


def _is_code(value: float) -> bool:
    return abs(value) >= 1e19 or bool(_CODE.fullmatch(f"{value:.7g}"))


def _is_far(value: float, times: int, rest: np.ndarray) -> bool:
    """Whether a column's least or greatest value may stand for a gap, by its distance alone.

    Clipped values and the levels of a switch are data, and so is a single spike.
    """
    gap, spread = max(rest[0] - value, value - rest[-1]), rest[-1] - rest[0]
    varied, repeated = len(rest) >= 5, times > 1
    if _is_code(value) and gap > max(abs(value), spread) / 2 and (varied or abs(value) >= 999):
        return True
    if repeated and value <= -99 and rest[0] >= 0 and (varied or gap > 30 * spread > 0):
        return True
    return varied and gap > 3 * spread and (repeated or value == 0)


def _is_lone_negative(value: float, rest: np.ndarray, values: np.ndarray) -> bool:
    """Whether a round number, the only one below zero, stands apart from the rest.

    It may do so in size, or only in time: a frost of −1 comes between days near 0.
    """
    if not (value < 0 <= rest[0] and len(rest) >= 5 and (value % 1 == 0 or _is_code(value))):
        return False
    values = values[~np.isnan(values)]
    gap, there = rest[0] - value, values == value
    apart = gap >= 5 * np.median(np.diff(rest[:10]))
    if there.sum() == 1:
        return bool(apart and gap > (rest[-1] - rest[0]) / 5)
    usual = np.abs(np.diff(values[~there])).mean()
    return bool(apart or np.abs(np.diff(values))[there[1:] != there[:-1]].mean() > 3 * usual)
