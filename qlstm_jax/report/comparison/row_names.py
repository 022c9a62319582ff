"""What a comparison calls its rows: the cell, and the settings that tell them apart."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.settings import Role
from qlstm_jax.storage.record import Record

Words = dict[str, str]
"""For each setting that differs among the rows, how one row's name spells its value."""

ABLATIONS: dict[str, tuple[str, Any]] = {
    "unentangled": ("entangle", False),
    "frozen": ("freeze_circuits", True),
    "memoryless": ("memory", False),
}
"""The controls that keep the circuit, each with the setting that makes it."""
_PLAIN = ["cell", *(name for name, _ in ABLATIONS.values())]
"""The settings that a name spells without an equals sign."""


def differing(recipes: Iterable[dict[str, Any]]) -> list[str]:
    """The names that have more than one value among the recipes that use them."""
    values: dict[str, set[str]] = {}
    for recipe in recipes:
        for name, value in recipe.items():
            values.setdefault(name, set()).add(repr(value))
    return [name for name, found in values.items() if len(found) > 1]


def differing_within(parts: Iterable[object], recipes: Iterable[dict[str, Any]]) -> list[str]:
    """The names that differ among the recipes of some one part, such as a data set."""
    by_part = defaultdict(list)
    for part, recipe in zip(parts, recipes, strict=True):
        by_part[part].append(recipe)
    return list(dict.fromkeys(name for some in by_part.values() for name in differing(some)))


def names(
    runs: Sequence[SavedRun], recipes: Sequence[dict[str, Any]]
) -> Iterator[tuple[str, str, str, Words]]:
    """The ``model``, ``test``, ``data`` and ``words`` of each row, given one run of each."""
    sources, cells = _sources(runs), _shown([recipe["cell"] for recipe in recipes])
    tests = _tested_on(runs, sources)
    words = _words(runs, recipes, tests)
    for recipe, own, test, source in zip(recipes, words, tests, sources, strict=True):
        cuts = [word for word, (name, value) in ABLATIONS.items() if recipe.get(name) == value]
        model = " ".join([cells[recipe["cell"]], *own.values(), *cuts])
        yield model, " ".join(test.values()), source, own


def _sources(runs: Sequence[SavedRun]) -> list[str]:
    """Each run's data by its name, with a number where one name has held different data."""
    digests = defaultdict(list)
    for digest, record in _by_digest(runs).items():
        names = [*record.settings.having(Role.READ | Role.SCORING), "test_data"]
        how = repr([getattr(record.settings, name, None) for name in names])
        digests[record.data_path or "in-memory", how].append(digest)
    shown, named = _shown([path for path, _ in digests]), {}
    for (path, _), alike in digests.items():
        for number, digest in enumerate(alike, 1):
            named[digest] = f"{shown[path]}#{number}" if alike[1:] else shown[path]
    return [named[run.record.data_digest] for run in runs]


def _tested_on(runs: Sequence[SavedRun], named: list[str]) -> list[Words]:
    """Each row's data, how it was read and what was asked of it, as far as the rows differ."""

    def text(value: object) -> str:
        return (",".join(value) or "none") if isinstance(value, tuple) else str(value)

    firsts, tests = _by_digest(runs), []
    for run in runs:
        read, own = firsts[run.record.data_digest].settings, run.record.settings
        reading = {name: getattr(read, name) for name in read.having(Role.READ)}
        tests.append(reading | {name: getattr(own, name) for name in own.examined()})
    varied, found = differing_within(named, tests), []
    for source, test in zip(named, tests, strict=True):
        data = {"data": f"data={source}"} if len(set(named)) > 1 else {}
        found.append(data | {n: f"{n}={text(test[n])}" for n in varied if n in test})
    return found


def _words(
    runs: Sequence[SavedRun], recipes: Sequence[dict[str, Any]], tests: Sequence[Words]
) -> list[Words]:
    """Each row's value of every setting in which the rows differ, apart from those of its test."""
    varied = [name for name in differing(recipes) if name not in ("data", *_PLAIN)]
    own_circuit = any(run.record.circuit and not run.record.classical for run in runs)
    if own_circuit and "circuit" not in varied:
        varied.insert(0, "circuit")
    shown = {name: _shown([r[name] for r in recipes if name in r]) for name in varied}
    found = [
        {n: f"{n}={shown[n][str(recipe[n])]}" for n in varied if n in recipe and n not in test}
        for recipe, test in zip(recipes, tests, strict=True)
    ]
    models = [i for i, r in enumerate(recipes) if r["cell"] != "lstm" and "hidden_size" in r]
    if "data" in tests[0]:
        # The folders of a study name what it varied, so those settings come first.
        varied.sort(key=lambda name: not any(f"{name}-" in run.path.name for run in runs))
        for cell in {recipe["cell"] for recipe in recipes}:
            places = [place for place, recipe in enumerate(recipes) if recipe["cell"] == cell]
            rows = [(repr(tests[place]), recipes[place]) for place in places]
            needed = _telling_apart(rows, varied, ["circuit"] if own_circuit else [])
            for place in places:
                found[place] = {n: word for n, word in found[place].items() if n in needed}
    elif len({recipes[place]["hidden_size"] for place in models}) == 1:
        for place in models:  # only the LSTM was resized, to match them
            found[place].pop("hidden_size", None)
    return found


def _telling_apart(
    rows: list[tuple[str, dict[str, Any]]], varied: list[str], always: list[str]
) -> list[str]:
    """Just enough settings to tell apart the recipes of each test.

    Each data set chooses defaults of its own, such as the window, and a model's name must not
    depend on those. So the settings that take the same values on every test are tried first.
    """

    def told_apart(names: list[str]) -> int:
        return len({(test, *(repr(recipe.get(n)) for n in names)) for test, recipe in rows})

    def depends_on_test(name: str) -> bool:
        values = {repr(recipe.get(name)) for _, recipe in rows}
        return told_apart([name]) < told_apart([]) * len(values)

    needed = [*_PLAIN, *always]
    for name in sorted(varied, key=depends_on_test):
        if told_apart([*needed, name]) > told_apart(needed):
            needed.append(name)
    return needed


def _by_digest(runs: Sequence[SavedRun]) -> dict[str, Record]:
    """The first record of each data."""
    firsts: dict[str, Record] = {}
    for run in runs:
        firsts.setdefault(run.record.data_digest, run.record)
    return firsts


def _shown(values: Sequence[object]) -> dict[str, str]:
    """Each value without its tag, and with only as many folders as tell it from the others."""
    forms = {str(value): _short_forms(str(value)) for value in values}
    uses = Counter(form for some in forms.values() for form in set(some))
    return {text: next((f for f in some if uses[f] == 1), text) for text, some in forms.items()}


def _short_forms(text: str) -> list[str]:
    """The ends of a path, shortest first."""
    windows = os.name == "nt" or re.match(r"[A-Za-z]:\\", text)
    bare = re.sub(r"#[0-9a-f]{6}$", "", text)
    parts = re.split(r"[/\\]" if windows else "/", bare.rstrip("/"))
    return ["/".join(parts[-length:]) for length in range(1, len(parts) + 1)]
