"""Which rows of a table make one sequence or sentence, by the ids that they have."""

import re
import unicodedata

import numpy as np
import pandas as pd
from jaxtyping import Int

from qlstm_jax.data.tables.table import Table

Owners = Int[np.ndarray, " rows"]
"""Each row's sequence, from 0."""


def plain_digits(text: str) -> str:
    """The text with the digits of any width or script as 0 to 9."""
    return text if text.isascii() else re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def cells(table: Table, column: int) -> pd.Series:
    """A column of names, with one spelling for each, and None where there is none."""
    written = table.cells(column)
    names = {cell: unicodedata.normalize("NFC", cell.strip()) or None for cell in set(written)}
    return pd.Series([names[cell] for cell in written], dtype=object)


def owners_by(table: Table, columns: list[int]) -> tuple[Owners, list[str]]:
    """Each row's sequence, and the sequences' ids. An empty cell repeats the one above."""
    if not columns:
        return np.zeros(len(table), int), ["1"]
    ids = [cells(table, column).ffill().fillna("") for column in dict.fromkeys(columns)]
    keys = [one.map(plain_digits) for one in ids]
    owners = keys[0].groupby(keys, sort=False).ngroup().to_numpy()
    firsts = np.unique(owners, return_index=True)[1]
    return owners, list(map(" ".join, zip(*(one[firsts] for one in ids), strict=True)))
