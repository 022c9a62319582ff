"""A study's data sets, and the word by which each is known in the names of its folders."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from qlstm_jax import tasks
from qlstm_jax.console import option, quietly
from qlstm_jax.data.source import Source
from qlstm_jax.errors import InputError
from qlstm_jax.settings import Settings
from qlstm_jax.storage.folder import RunFolder

_LONGEST = 24


def listed(data: Source) -> list[Source]:
    """A list of paths, names or DataFrames is several data sets. Any other list is numbers."""
    kinds = str | os.PathLike | pd.DataFrame
    several = isinstance(data, list) and data and all(isinstance(one, kinds) for one in data)
    return list(data) if several else [data]  # type: ignore[arg-type]


def word_in(name: str) -> str:
    """The word in the name of a member's folder. A study that began with one data set has none."""
    found = re.match(r"data-([^_]+)_", name)
    return found[1] if found else ""


def words(
    task: str, sources: list[Source], settings: Settings, earlier: Iterable[RunFolder]
) -> list[str]:
    """Each data set's word. One that has ``earlier`` runs keeps theirs, even after a move."""
    records = [(word_in(folder.path.name), folder.read_record()) for folder in earlier]
    if len(sources) == 1 and not any(word for word, _ in records):
        return [""]
    if len(sources) > 1 and getattr(settings, "test_data", None):
        raise InputError(
            f"{option('test_data')} is the test of one data set, and this study has several; make "
            "a study of each, and compare their folders"
        )
    paths, digests = [tasks.locate(task, source) for source in sources], list[str]()
    for place, source in enumerate(sources):
        with quietly():
            digest = tasks.load(task, source, settings).digest
        if digest in digests:
            first, second = (
                paths[n] or f"data set {n + 1}" for n in (digests.index(digest), place)
            )
            raise InputError(f"{first} and {second} hold the same data; leave one out")
        digests.append(digest)
    by_digest = {record.data_digest: word for word, record in records}
    by_path = {record.data_path: word for word, record in records if record.data_path}
    found = {n: by_digest[digest] for n, digest in enumerate(digests) if digest in by_digest}
    for place, path in enumerate(paths):
        if place in found:
            continue
        if path in by_path and by_path[path] not in found.values():
            found[place] = by_path[path]  # if the file has changed, its runs will refuse it
        else:
            found[place] = _fresh(path, {*by_digest.values(), *found.values()})
    return [found[place] for place in range(len(sources))]


def _fresh(path: str | None, taken: set[str]) -> str:
    """The file's name, with a number if another data set has that."""
    name = Path(path or "in-memory").name.lower().partition(".")[0]
    stem = re.sub(r"[^a-z0-9]+", "-", name)[:_LONGEST].strip("-") or "set"
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(word for word in itertools.chain([stem], numbered) if word not in taken)
