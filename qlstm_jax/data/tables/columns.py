"""Finding a table's column of text."""

from collections.abc import Callable

import regex

from qlstm_jax.console import option
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.source import Source
from qlstm_jax.data.tables import names
from qlstm_jax.data.tables.loading import OwnFormat, read_table
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.wording import count
from qlstm_jax.settings import Settings

_WORD = regex.compile(
    r"(?<!\S)\p{P}?\p{L}[\p{L}\p{M}\p{P}]*(?!\S)|[\p{Han}\p{Hiragana}\p{Thai}]{3}"
)


def find_text(table: Table, taken: int | None = None) -> int:
    """The column with a usual name for text, or else the one with much the most words in it."""
    if (given := table.asked("text_column", several=True)) is not None:
        return given
    if len(table.headers) == 1 and not table.named(names.LABEL[:1], [0]) and taken is None:
        return 0
    columns = [c for c in range(len(table.headers)) if c != taken]
    wordy = [c for c in columns if table.kinds[c] == "word"]
    found = table.named(names.TEXT[:1], wordy) or table.named(names.TEXT, columns)
    if not found:
        wordy = [c for c in wordy if c not in table.named(names.LABEL[:1], wordy)]
        size = {c: sum(map(len, set(table.sample(c)))) for c in wordy}
        found = [c for c in wordy if 2 * size[c] > max(size.values())]
    others = [c for c in columns if c not in found and table.kinds[c] == "word"]
    if len(texts := [c for c in sorted(found + others) if c in found or _is_prose(table, c)]) > 1:
        joined = ",".join(table.name_of(c) or str(c + 1) for c in texts)
        if found and any(_is_prose(table, c) for c in texts):
            flag = f"{option('text_column', joined)} to join them, or {option('text_column')}"
            return table.only(texts, "text", flag)
    return table.only(found, "text", option("text_column"))


def _is_prose(table: Table, column: int) -> bool:
    """Whether a column holds sentences, rather than names, ids or a few labels."""
    cells = [cell[:500] for cell in table.sample(column) if cell.strip()]
    sentences = {cell for cell in cells if len(_WORD.findall(cell)) >= 3 and "://" not in cell[:9]}
    is_label = bool(table.named(names.LABEL, [column]))
    return not is_label and len(sentences) >= max(len(cells) / 4, 5)


def for_prediction(
    source: Source,
    settings: Settings,
    role: str,
    detect: Callable[[Table], int],
    clean: Callable[[str], str],
    own_format: OwnFormat | None = None,
) -> tuple[list[str], Notes]:
    """One cleaned cell for each input row, and the notes. A lone column needs no name."""
    table = read_table(source, settings, f"{role}_column", every_row=True, own_format=own_format)
    column = 0 if len(table.headers) == 1 else detect(table)
    table.use(**{role: column})
    table.clean(column, clean)
    cells = table.cells(column)
    if empty := [row for row, cell in enumerate(cells) if not cell]:
        table.notes.append(f"no {role} in {count(len(empty), 'row')} ({table.places(empty)})")
    return cells, table.notes
