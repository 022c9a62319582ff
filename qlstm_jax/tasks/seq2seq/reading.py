"""Sources and their targets, for ``seq2seq``.

The columns are those named like ``source`` and ``target``, or else the first and second of two. A
column of credits or addresses does not count. Only spacing and accents (NFC) are normalised. Where
the cells are single words, a header with unusual names looks like a pair: give ``--header yes``.
"""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np

from qlstm_jax.console import option
from qlstm_jax.data.datasets.base import Dataset, Split, digest
from qlstm_jax.data.datasets.splits import NO_SPLIT, held_out
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.source import Source
from qlstm_jax.data.tables import names
from qlstm_jax.data.tables.columns import for_prediction
from qlstm_jax.data.tables.loading import read_table
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.text.cleaning import tidy
from qlstm_jax.data.wording import count
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.seq2seq.settings import Seq2SeqSettings

# Markup may be what is being translated, and NFKC would turn the phoneme "pʰ" into "ph".
normalise = partial(tidy, form="NFC")
_CREDIT = re.compile(
    r"(?i)\bcc[- ]?(by|0)\b|attribution|tatoeba|licen[cs]e|public domain|©|https?://"
)


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(Dataset):
    """``split`` holds train, validation and test row numbers; a source is in only one of them."""

    sources: list[str]
    targets: list[str]
    split: Split

    def describe(self) -> dict[str, object]:
        return {
            "rows": len(self.sources),
            "digest": self.digest,
            "first": [self.sources[0], self.targets[0]],
            "last": [self.sources[-1], self.targets[-1]],
            "split": dict(zip(("train", "val", "test"), map(len, self.split), strict=True)),
        }


def load_pairs(source: Source, settings: Seq2SeqSettings, *, training: bool) -> Pairs:
    table = read_table(source, settings, "source_column", "target_column")
    columns = _columns(table)
    table.use(source_column=columns["source"], target_column=columns["target"])
    for role, column in columns.items():
        table.clean(column, normalise)
        table.drop([not cell for cell in table.cells(column)], f"with no {role}")
    if not len(table):
        raise InputError(f"{table.name}: no row has both a source and a target; check the columns")
    sources, targets = map(table.cells, columns.values())
    content = digest(cell for pair in zip(sources, targets, strict=True) for cell in pair)
    rng = np.random.default_rng(settings.split_seed)
    if settings.limit is not None and settings.limit < len(sources):
        table.notes.append(
            f"{option('limit', settings.limit)}: sampled {settings.limit:,} of "
            f"{len(sources):,} rows"
        )
        kept = np.sort(rng.choice(len(sources), settings.limit, replace=False))
        sources, targets = [sources[row] for row in kept], [targets[row] for row in kept]
    split = _split(table, sources, settings, rng) if training else NO_SPLIT
    return Pairs(sources, targets, split, digest=content, notes=table.notes, columns=table.used)


def read_sources(source: Source, settings: Seq2SeqSettings) -> tuple[list[str], Notes]:
    """One source for each input row, empty ones included, and the notes."""
    return for_prediction(source, settings, "source", _source, normalise)


def _source(table: Table) -> int:
    given = table.asked("source_column")
    found = table.named(names.SOURCE, table.content) if given is None else [given]
    return found[0] if len(found) == 1 else _columns(table)["source"]


def _columns(table: Table) -> dict[str, int]:
    """By flag, else by usual name, else by place if there are just two."""
    roles = {"source": names.SOURCE, "target": names.TARGET}
    found = {role: c for role in roles if (c := table.asked(f"{role}_column")) is not None}
    for role, usual in roles.items():
        named = table.named(usual, [c for c in table.content if c not in found.values()])
        if len(named) == 1:
            found.setdefault(role, named[0])
    for role in roles:
        if role not in found:
            free = [c for c in table.content if c not in found.values()]
            if len(free) > len(roles) - len(found):
                free = [c for c in free if not _is_aside(table, c)] or free
            first = not found and len(free) == 2
            found[role] = table.only(free[:1] if first else free, role, option(f"{role}_column"))
    if found["source"] == found["target"]:
        table.notes.append("the source and the target are the same column")
    return {role: found[role] for role in roles}


def _is_aside(table: Table, column: int) -> bool:
    """Whether a column holds credits, addresses or ids rather than one side of a pair."""
    cells = [cell for cell in table.sample(column) if cell.strip()]
    if table.kinds == ["number", "word"] * 2:  # each sentence after its id, as Tatoeba exports them
        return column % 2 == 0
    return sum(bool(_CREDIT.search(cell)) for cell in cells) >= 0.9 * len(cells)


def _split(
    table: Table, sources: list[str], settings: Seq2SeqSettings, rng: np.random.Generator
) -> Split:
    numbers: dict[str, int] = {}
    group = np.array([numbers.setdefault(text.casefold(), len(numbers)) for text in sources])
    if repeats := len(sources) - len(numbers):
        table.notes.append(f"{count(repeats, 'row')} with a repeated source, kept in one split")
    n_val, n_test = held_out(len(numbers), 1, settings, table.name, "rows with different sources")
    rank = rng.permutation(len(numbers))[group]
    rows = np.argsort(rank, kind="stable")
    test, val, train = np.split(rows, np.searchsorted(rank[rows], [n_test, n_test + n_val]))
    return train, val, test
