"""Which of a table's rows each series keeps, and which of its cells are gaps."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError


class Kept(NamedTuple):
    """Masks over rows that are in order of series and time."""

    body: Bool[np.ndarray, " rows"]
    """From where every column has begun, to the last target."""
    after: Bool[np.ndarray, " rows"]


def trim(
    table: Table,
    columns: list[int],
    rows: Int[np.ndarray, " rows"],
    present: Bool[np.ndarray, "rows columns"],
    owner: Int[np.ndarray, " rows"],
    targets: int,
    labels: list[str],
    tail: str | None,
) -> Kept:
    """``tail`` says what becomes of the rows after the last target. With None they are gaps."""
    for column, has_value in zip(columns, present.T, strict=True):
        if not has_value.any():
            raise InputError(f"{table.name}: {table.show(column)} holds no number; name another")
    place = np.arange(len(rows))
    firsts = np.flatnonzero(np.diff(owner, prepend=-1))
    series = np.searchsorted(firsts, place, "right") - 1
    counts = present[:, :targets].any(axis=1) if tail else True
    last = np.maximum.reduceat(np.where(counts, place, -1), firsts)
    begun = np.minimum.reduceat(np.where(present, place[:, None], len(rows)), firsts).max(axis=1)
    whole = begun <= last
    if not whole.any():
        raise InputError(f"{table.name}: a feature starts after the target ends; leave it out")
    if lacking := [excerpt(labels[i]) for i in owner[firsts[~whole]]]:
        table.notes.append(
            f"left out {len(lacking):,} series in which a column has no value up to the last "
            f"target ({some(lacking)})"
        )
    before, after = whole[series] & (place < begun[series]), whole[series] & (place > last[series])
    if tail and after.any():
        what = f"the last {count(int(after.sum()), 'row')}"
        table.notes.append(f"{tail.format(what)} ({table.places(rows[after])})")
    if before.any():
        table.notes.append(
            f"dropped the first {count(int(before.sum()), 'row')}, whose gaps have no past to be "
            f"filled from ({table.places(rows[before])})"
        )
    body = whole[series] & ~before & ~after
    for column, gaps in zip(columns, ~present.T & body, strict=True):
        if gaps.any():
            table.notes.append(
                f"{table.show(column)}: filled {count(int(gaps.sum()), 'gap')} with the value "
                f"before ({table.places(rows[gaps])})"
            )
    return Kept(body, after)
