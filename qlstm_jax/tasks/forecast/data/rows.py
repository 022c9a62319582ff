"""Which of a table's rows each series keeps, and which of its cells are gaps."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.tables.time_columns import TimeColumns
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError


class Columns(NamedTuple):
    """The table's columns by their role."""

    targets: list[int]
    features: list[int]
    known: list[int]
    time: TimeColumns

    @property
    def read(self) -> list[int]:
        """In the order of ``Series.values``."""
        return self.targets + self.features + self.known


def trim(
    table: Table,
    chosen: Columns,
    rows: Int[np.ndarray, " rows"],
    present: Bool[np.ndarray, "rows columns"],
    owner: Int[np.ndarray, " rows"],
    labels: list[str],
    *,
    dated: bool,
) -> tuple[Bool[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
    """Which of the ordered ``rows`` lie from a series' first target to its last, and which after.

    Rows after the last target are gaps only if there are neither dates nor known features.
    """
    columns, targets = chosen.read, len(chosen.targets)
    for column, has_value in zip(columns, present.T, strict=True):
        if not has_value.any():
            raise InputError(f"{table.name}: {table.show(column)} holds no number; name another")
    place = np.arange(len(rows))
    firsts = np.flatnonzero(np.diff(owner, prepend=-1))
    series = np.searchsorted(firsts, place, "right") - 1
    # For each series and column, the first row with a value.
    begins = np.minimum.reduceat(np.where(present, place[:, None], len(rows)), firsts)
    first = begins[:, :targets].min(axis=1)
    counts = present[:, :targets].any(axis=1) if dated or chosen.known else True
    last = np.maximum.reduceat(np.where(counts, place, -1), firsts)
    kept = first <= last
    for column, begin in zip(columns, begins.T, strict=True):
        if len(lacking := owner[firsts[kept & (begin > last)]]):
            whose = f" of the series {some(excerpt(labels[i]) for i in lacking)}" if labels else ""
            raise InputError(
                f"{table.name}: {table.show(column)} has no value up to the last target{whose}; "
                "fill it in, or leave the column out"
            )
    if empty := [excerpt(labels[i]) for i in owner[firsts[~kept]]]:
        table.notes.append(f"left out {len(empty):,} series with no target ({some(empty)})")
    before, after = kept[series] & (place < first[series]), kept[series] & (place > last[series])
    if after.any():
        what = f"the last {count(int(after.sum()), 'row')}, with no target"
        fate = f"kept {what}, for their known features" if chosen.known else f"dropped {what}"
        table.notes.append(f"{fate} ({table.places(rows[after])})")
    if before.any():
        table.notes.append(
            f"dropped the first {count(int(before.sum()), 'row')}, with no target "
            f"({table.places(rows[before])})"
        )
    body = kept[series] & ~before & ~after
    for column, gaps, begin in zip(columns, ~present.T & body, begins.T, strict=True):
        early = place < begin[series]
        for filler, among in (("its first value", early), ("the value before", ~early)):
            if len(found := rows[gaps & among]):
                what = f"filled {count(len(found), 'gap')} with {filler}"
                table.notes.append(f"{table.show(column)}: {what} ({table.places(found)})")
    return body, after
