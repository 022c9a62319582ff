"""Which of a table's rows each series keeps, and which of its cells are gaps."""

from typing import NamedTuple

import numpy as np
import pandas as pd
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
    values: np.ndarray,
    owner: np.ndarray,
    labels: list[str],
    *,
    dated: bool,
) -> tuple[Bool[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
    """Which of the ordered ``rows`` lie from a series' first target to its last, and which after.

    Rows after the last target are gaps only if there are neither dates nor known features.
    """
    columns, targets, owner = chosen.read, len(chosen.targets), owner[rows]
    present = pd.DataFrame(~np.isnan(values[rows]))
    begun = present.groupby(owner).cummax().to_numpy()
    counts = present.iloc[:, :targets].any(axis=1) | (not dated and not chosen.known)
    ended = ~counts[::-1].groupby(owner[::-1]).cummax().to_numpy()[::-1]
    body = begun[:, :targets].any(axis=1) & ~ended
    kept = np.isin(owner, owner[body])
    before, after = kept & ~body & ~ended, kept & ended
    for column, has_begun in zip(columns, begun.T, strict=True):
        if not has_begun.any():
            raise InputError(f"{table.name}: {table.show(column)} holds no number; name another")
        if len(lacking := np.setdiff1d(owner[body], owner[body & has_begun])):
            whose = f" of the series {some(excerpt(labels[i]) for i in lacking)}" if labels else ""
            raise InputError(
                f"{table.name}: {table.show(column)} has no value up to the last target{whose}; "
                "fill it in, or leave the column out"
            )
    if empty := [excerpt(labels[i]) for i in np.unique(owner[~kept])]:
        table.notes.append(f"left out {len(empty):,} series with no target ({some(empty)})")
    if after.any():
        what = f"the last {count(int(after.sum()), 'row')}, with no target"
        fate = f"kept {what}, for their known features" if chosen.known else f"dropped {what}"
        table.notes.append(f"{fate} ({table.places(rows[after])})")
    if before.any():
        table.notes.append(
            f"dropped the first {count(int(before.sum()), 'row')}, with no target "
            f"({table.places(rows[before])})"
        )
    for column, gaps, has_begun in zip(columns, ~present.to_numpy().T & body, begun.T, strict=True):
        for filler, among in (("its first value", ~has_begun), ("the value before", has_begun)):
            if len(found := rows[gaps & among]):
                what = f"filled {count(len(found), 'gap')} with {filler}"
                table.notes.append(f"{table.show(column)}: {what} ({table.places(found)})")
    return body, after
