"""Groups of sequences, such as one person's trials, which a split must keep together.

A column that never changes within a sequence, and repeats across them, is a group until the user
says otherwise. One called ``subject``, ``patient``, ``user`` or the like is taken unasked, if it is
the only one. A group is no feature, and each group may number its sequences from 1 again.
"""

import re
from collections import Counter

import numpy as np
from jaxtyping import Bool, Int

from qlstm_jax.console import option
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.text.cleaning import folded, usual_spellings
from qlstm_jax.data.wording import excerpt
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.long_tables import Owners, cells

USUAL_NAME = re.compile(
    r"(subj|subject|participant|patient|person|user|volunteer|speaker|writer|athlete|animal|machine)"
    r" ?(id|no|nr|num|number|code|name)?"
)
_DRAWS = 30


def steady(table: Table, columns: list[int], owners: Owners) -> list[int]:
    """The columns that never change within a sequence. Empty cells do not count."""
    return [c for c in columns if cells(table, c).groupby(owners).nunique().max() == 1]


def of_each(table: Table, column: int, owners: Owners) -> list[str]:
    """Each sequence's group, which may stand on any of its rows. Empty if it has none."""
    return cells(table, column).groupby(owners).first().fillna("").tolist()


def of_each_respelt(table: Table, column: int | None, owners: Owners) -> list[str]:
    """`of_each` in the commonest spellings, so that Ann is not tested after training on ANN."""
    if column is None:
        return []
    names = of_each(table, column, owners)
    usual = usual_spellings(Counter(sorted(names)))
    return [usual[name] for name in names]


def check_no_slip(table: Table, column: int) -> None:
    """Refuse a name that one row spells otherwise than the next, which would part that row."""
    names = cells(table, column).dropna()
    lone = ~names.duplicated(keep=False).to_numpy()
    for at in np.flatnonzero(lone[:-1] != lone[1:]):
        one, other = names.iloc[at : at + 2]
        if folded(one) == folded(other):
            raise InputError(
                f"{table.name}, {table.places(names.index[at : at + 2].tolist())}: "
                f"{table.show(column)} has {excerpt(one)} and {excerpt(other)}; spell them alike"
            )


def check_not_joined(table: Table, columns: list[int], ids: list[int], owners: Owners) -> None:
    """Refuse an id that comes back in another stretch of rows, as a trial's number does."""
    stretches = np.cumsum(np.diff(owners, prepend=-1) != 0)
    if not owners.max() + 1 < stretches[-1] <= len(table) / 2:
        return
    whole = steady(table, columns, owners)
    for column in (c for c in steady(table, columns, stretches) if c not in whole):
        name, both = table.title(column), ",".join(map(table.title, [column, *ids]))
        raise InputError(
            f"{table.name}: the same {table.show(ids[-1])} comes again with another "
            f"{table.show(column)}; if that is another sequence, give "
            f"{option('group_column', name, quoted=True)} or "
            f"{option('id_column', both, quoted=True)}, and otherwise "
            f"{option('group_column', 'none')}"
        )


def check_one_recording(table: Table, columns: list[int], time: int | None) -> None:
    """Refuse to read a table as one while a column may be an id.

    Such a column has each value in one stretch of rows, or tells apart the rows of each time.
    """
    repeats = time is not None and table.frame[time].duplicated().mean() > 0.25
    for column in columns:
        names = cells(table, column).dropna()
        stretches = np.count_nonzero(names != names.shift())
        interleaved = repeats and not table.frame[[column, time]].duplicated().any()
        if 1 < names.nunique() <= len(names) / 4 and (interleaved or stretches == names.nunique()):
            raise InputError(
                f"{table.name}: {table.show(column)} may name each row's sequence; give "
                f"{option('id_column', table.title(column), quoted=True)} if it does, or "
                f"{option('id_column', 'none')} if all the rows are one recording"
            )


def check_no_other(
    table: Table, columns: list[int], owners: Owners, group: int | None, labels: list[str]
) -> None:
    """Refuse to split while one of these columns may be a group, beside any that was detected."""

    def may_be_one(column: int) -> bool:
        values = of_each(table, column, owners)
        pairs = set(zip(values, labels or values, strict=True))
        # Words that follow from the label are its other names, and the model does not read them.
        renames = labels and table.kinds[column] == "word" and len(pairs) == len(set(labels))
        given = list(filter(None, values))
        return 1 < len(set(given)) < len(given) and not renames

    if found := list(filter(may_be_one, steady(table, columns, owners))):
        raise InputError(
            f"{table.name}: {table.show(found[0])} never changes within a sequence and repeats "
            "across them, so it may name a group, such as a person, that must not be in both "
            f"training and test; give {option('group_column')} one of: "
            f"{table.listing(found if group is None else [group, *found])}; or "
            f"{option('group_column', 'none')} if the sequences are independent"
        )


def held_out(
    groups: Int[np.ndarray, " sequences"],
    classes: Int[np.ndarray, " sequences"],
    number: int,
    rng: np.random.Generator,
) -> Bool[np.ndarray, " sequences"] | None:
    """Whole groups with about ``number`` sequences, or None if the rest would lack a class.

    Of some random draws, it is the one whose classes are most nearly in proportion.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    counts = np.zeros((groups.max() + 1, classes.max() + 1), int)
    np.add.at(counts, (groups, classes), 1)
    totals, best, least = counts.sum(axis=0), None, np.inf
    for _ in range(_DRAWS):
        order = rng.permutation(len(counts))
        # The last group with each class stays, so that training has them all.
        order = np.delete(order, len(order) - 1 - (counts[order[::-1]] > 0).argmax(axis=0))
        held = counts[order].cumsum(axis=0)
        misses = np.abs(held - totals * number / len(groups)).sum(axis=1)
        misses += number * (held == 0).sum(axis=1) / len(totals)
        if len(order) and misses.min() < least:
            best, least = order[: misses.argmin() + 1], misses.min()
    return None if best is None else np.isin(groups, best)
