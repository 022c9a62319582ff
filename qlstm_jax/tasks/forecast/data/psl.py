"""The monthly series of NOAA's Physical Sciences Laboratory, such as its climate indices.

The first line gives the first year and the last. Each line below is a year and its twelve months.
Then come the code for a gap, on a line of its own, and any remarks.
"""

import re
from itertools import chain, islice

import pandas as pd

from qlstm_jax.data.files.decoding import Text
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.wording import count, excerpt
from qlstm_jax.errors import InputError

FORMAT = "NOAA PSL"
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_YEARS = re.compile(r"([12]\d{3})\s+([12]\d{3})")
# In columns of fixed width, a minus sign may touch the number before it.
_ROW = re.compile(rf"[12]\d{{3}}(?:(?:\s+|(?=-))(?>{_NUMBER.pattern}))+")


def read_psl(text: Text, notes: Notes) -> pd.DataFrame | None:
    """A row for each month, with its date. None for any other text."""
    lines = ((number, line.strip()) for number, line in enumerate(text.open(), 1) if line.strip())
    start = list(islice(lines, 2))
    if len(start) < 2 or not (span := _YEARS.fullmatch(start[0][1])):
        return None
    if not _ROW.fullmatch(start[1][1]) or len(_NUMBER.findall(start[1][1])) != 13:
        return None
    body = list(chain(start[1:], lines))
    end = 1 + max(i for i, (_, line) in enumerate(body) if _ROW.fullmatch(line))
    remarks, code = [line for _, line in body[end:]], None
    if remarks and _NUMBER.fullmatch(remarks[0]):
        code = float(remarks.pop(0))
        notes.append(f"took {code:g} for a gap, as the file says")
    if remarks:
        notes.append(f"skipped {count(len(remarks), 'line')} below the table")
    places, months = [], []
    for number, line in body[:end]:
        if not _ROW.fullmatch(line) or len(cells := _NUMBER.findall(line)) != 13:
            raise InputError(
                f"{text.name}, line {number}: {excerpt(line)} is not a year and twelve numbers; "
                "correct it, or check that the file is not cut short"
            )
        for month, cell in enumerate(cells[1:], 1):
            places.append(number)
            months.append((f"{cells[0]}-{month:02}-01", "" if float(cell) == code else float(cell)))
    if (last := months[-1][0][:4]) < span[2]:
        notes.append(f"the first line runs to {span[2]}, but the rows to {last}; is it cut short?")
    notes.decided["format"] = FORMAT
    return pd.DataFrame(months, pd.Index(places, name="line"), ["date", "value"], dtype=object)
