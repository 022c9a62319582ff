"""Files with a label and a text on each line, and only a space between them."""

import re
from contextlib import suppress

import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data.files import delimited
from qlstm_jax.data.files.decoding import Text
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.wording import excerpt
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.classify.settings import ClassifySettings

_MARKED = re.compile(r"(?<!\S)__label__(\S+)(?: , )?")
_NUMBER = re.compile(r"[-+]?\d{1,3}(\.\d)?")
_USUAL = re.compile(
    rf"{_NUMBER.pattern}|[A-Z]{{3,}}(:\w+)?|(?i:pos(itive)?|neg(ative)?|neutral|spam|ham|true|false)"
)


def read_lines(
    text: Text, notes: Notes, settings: ClassifySettings, *, labelled: bool
) -> pd.DataFrame | None:
    """fastText's ``__label__good a fine film``, or ``1 a fine film``. None for any other text.

    Unless the file must be ``labelled``, a first word is taken for a label only if it is a number.
    """
    asked = settings.separator in ("space", " ")
    lines = delimited.sample(text)
    if settings.header_line or not lines or (settings.separator and not asked):
        return None
    marked = all(map(_MARKED.search, lines)) and not re.match(r"__label__[^ ]*[,;][^ ]", lines[0])
    starts = [line.split(maxsplit=1)[0] for line in lines]
    if asked and not marked:
        if settings.header == "yes" or all(
            line.rstrip().endswith('"') or line[0] == '"' for line in lines[1:]
        ):
            return None  # a table with quoted texts
        if len({len(line.split()) for line in lines}) == 1 and len(lines[0].split()) < 4:
            return None
    elif not marked:
        usual = _USUAL if labelled else _NUMBER
        worded = sum(bool(re.search(r"\s.*[^\W\d]", line)) for line in lines) > 0.9 * len(lines)
        if not (
            worded and all(map(usual.fullmatch, starts)) and len(set(starts)) <= len(lines) / 3
        ):
            return None
    with suppress(InputError):
        if not asked and delimited.sniff(text, prose=True) and not marked:
            return None

    rows = {}
    for number, line in enumerate(text.open(), start=1):
        if line.strip() or not labelled:
            found = _MARKED.findall(line) if marked else line.split(maxsplit=1)[:1]
            if len(set(found)) > 1 and labelled:
                raise InputError(
                    f"{text.name}, line {number}: a text has several labels, {excerpt(found[0])} "
                    f"and {excerpt(found[1])}; keep one, since a run learns one class for each text"
                )
            rest = _MARKED.sub("", line) if marked else "".join(line.split(maxsplit=1)[1:])
            rows[number] = "".join(found[:1]), rest.strip()
    form = "its __label__ word" if marked else "its first word"
    notes.append(
        f"took each line's label from {form}; if that is wrong, give {option('separator')}"
    )
    notes.decided["format"] = "a label and a text on each line"
    index = pd.Index(list(rows), name="line")
    return pd.DataFrame(list(rows.values()), index, ["label", "text"], dtype=object)
