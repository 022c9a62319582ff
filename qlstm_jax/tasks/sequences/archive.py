"""The ``.ts`` files of the UCR and UEA archives, and of aeon and sktime.

Below the lines that start with @, a line is one sequence. Colons divide its features and its
label, and commas a feature's values, which may each be written as (time, value).
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from qlstm_jax.data import limits
from qlstm_jax.data.files.decoding import Text, decode
from qlstm_jax.data.files.opening import open_bytes, read_bytes
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.sequences.cases import Cases, Series, as_numbers, spell

Header = dict[str, list[str]]
Lines = Iterator[tuple[int, str]]

_STAMPED = re.compile(r"\(([^()]*),([^(),]*)\)")
_COLON_OUTSIDE = re.compile(r":(?![^()]*\))")
_CUT = "the file may be cut short"


def is_archive(path: Path) -> bool:
    """Whether the file's name, or else its first lines, show this format."""
    if ".ts" in map(str.lower, path.suffixes):
        return True
    if not path.is_file():  # a pipe can be read only once
        return False
    with open_bytes(path) as stream:
        return bool(re.search(rb"(?im)^\W{0,3}@(problemname|relation)\s", stream.read(2**16)))


def read_archive(path: Path, encoding: str | None) -> Cases:
    notes = Notes()
    notes.decided["format"] = "the archive's .ts"
    text = decode(read_bytes(path), str(path), encoding, notes)
    stripped = enumerate(map(str.strip, text.open()), 1)
    lines = ((number, line) for number, line in stripped if line and line[0] not in "#%")
    header = _header(lines, text.name)
    declared: Literal["classes", "numbers"] | None = None
    if _is_on(header, "classlabel") or _is_on(header, "targetlabel"):
        declared = "classes" if _is_on(header, "classlabel") else "numbers"
    classes = list(dict.fromkeys(map(spell, header.get("classlabel", [])[1:])))
    stamped = _is_on(header, "timestamps")
    series: list[Series] = []
    labels = []
    for number, line in lines:
        where = f"{text.name}, line {number}"
        limits.check(text.name, len(series), limits.ROWS, "sequences")
        parts = _COLON_OUTSIDE.split(line) if stamped else line.split(":")
        if declared:
            labels.append(_label(parts, classes, where))
        series.append(_series(_unstamped(parts, where) if stamped else parts, where))
        _check_shape(series[-1], series[0], header, where)
    if stamped:
        notes.append("each value is one step, however far apart the time stamps are")
    _check_end(text, labels, classes, notes)
    ids = range(1, len(series) + 1)
    return Cases(text.name, series, [[label] for label in labels], ids, notes, declared)


def _header(lines: Lines, name: str) -> Header:
    header: Header = {}
    for number, line in lines:
        tag, *words = line.split()
        if tag.lower() == "@data":
            return header
        if tag.lower() == "@relation":
            raise InputError(f"{name} is an ARFF file; give the .ts or .tsv file of the same data")
        if not tag.startswith("@"):
            raise InputError(
                f"{name}, line {number}: {excerpt(line)} comes before the line @data; check that "
                "this is a .ts file of sequences"
            )
        header[tag[1:].lower()] = words
    raise InputError(f"{name} has no line @data; {_CUT}")


def _is_on(header: Header, tag: str) -> bool:
    return [word.lower() for word in header.get(tag, [])[:1]] == ["true"]


def _label(parts: list[str], classes: list[str], where: str) -> str:
    """Take the label off the end of a line's parts."""
    if len(parts) < 2 or "," in parts[-1]:
        raise InputError(f"{where}: the line does not end in a colon and a label; {_CUT}")
    label = spell(parts.pop())
    if not label or not classes or label in classes:
        return label
    alike = [name for name in classes if name.casefold() == label.casefold()]
    if len(alike) != 1:
        raise InputError(
            f"{where}: the label {excerpt(label)} is not among those of @classLabel "
            f"({some(map(excerpt, classes))}); correct one of them"
        )
    return alike[0]


def _unstamped(parts: list[str], where: str) -> list[str]:
    """Each feature's values without their times, which must be the same for all."""
    if any(_STAMPED.sub("", part).strip(", ") for part in parts):
        raise InputError(f"{where}: @timeStamps is true, so write each value as (time,value)")
    pairs = [_STAMPED.findall(part) for part in parts]
    stamps = {tuple(time.strip() for time, _ in one) for one in pairs if one}
    if len(stamps) > 1:
        raise InputError(
            f"{where}: the features have different time stamps; resample them to the same times, "
            "or give a long table with gaps"
        )
    if stamps and _goes_back(list(stamps.pop())):
        raise InputError(f"{where}: the time stamps are out of order; write the earliest first")
    return [",".join(value for _, value in one) for one in pairs]


def _goes_back(stamps: list[str]) -> bool:
    """Only numbers and ISO dates are compared."""
    if (times := as_numbers(stamps)) is None:
        dates = pd.to_datetime(stamps, format="ISO8601", errors="coerce", utc=True)
        times = dates.tz_convert(None).to_numpy()
    return bool((times[1:] < times[:-1]).any())


def _series(parts: list[str], where: str) -> Series:
    try:
        features = [np.array((p or "?").replace("?", "nan").split(","), float) for p in parts]
    except ValueError as error:
        cell = excerpt(str(error).partition(": ")[2].strip("'"))
        raise InputError(
            f"{where}: {cell} is no number; correct it, or write ? for a gap"
        ) from None
    values = np.full((max(map(len, features)), len(features)), np.nan)
    for column, feature in enumerate(features):
        values[: len(feature), column] = feature
    return values


def _check_shape(values: Series, first: Series, header: Header, where: str) -> None:
    if values.shape[1] != first.shape[1]:
        raise InputError(
            f"{where}: the line has {count(values.shape[1], 'feature')}, but the first has "
            f"{first.shape[1]}; correct it, or {_CUT}"
        )
    if _is_on(header, "equallength") and len(values) != len(first):
        raise InputError(
            f"{where}: the line has {count(len(values), 'step')} and the first has {len(first):,}, "
            f"but @equalLength is true; correct one of them, or {_CUT}"
        )


def _check_end(text: Text, labels: list[str], classes: list[str], notes: Notes) -> None:
    """A last label of 1 may be what is left of 12."""
    if labels and not text.complete:
        longer = [name for name in classes if name != labels[-1]]
        if not classes or any(name.startswith(labels[-1]) for name in longer):
            notes.append(f"the last line has no end; is its label, {excerpt(labels[-1])}, whole?")
