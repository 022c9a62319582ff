"""What a comparison calls its rows: the cell, and the settings that tell them apart."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.settings import Role

Words = dict[str, str]
"""For each setting that differs among the rows, how one row's name spells its value."""

ABLATIONS: dict[str, tuple[str, Any]] = {
    "unentangled": ("entangle", False),
    "frozen": ("freeze_circuits", True),
}
"""The controls that keep the circuit, each with the setting that makes it."""


def differing(recipes: Iterable[dict[str, Any]]) -> list[str]:
    """The names that have more than one value among the recipes that use them."""
    values: dict[str, set[str]] = {}
    for recipe in recipes:
        for name, value in recipe.items():
            values.setdefault(name, set()).add(repr(value))
    return [name for name, found in values.items() if len(found) > 1]


def words(runs: Sequence[SavedRun], recipes: Sequence[dict[str, Any]]) -> list[Words]:
    """Each row's value of every setting in which the rows differ."""
    plain = ["cell", *(name for name, _ in ABLATIONS.values())]
    varied = [name for name in differing(recipes) if name not in plain]
    if "circuit" not in varied and any(
        run.record.circuit and not run.record.classical for run in runs
    ):
        varied.insert(0, "circuit")
    shown = {name: _shown([r[name] for r in recipes if name in r]) for name in varied}
    found = [{n: f"{n}={shown[n][str(r[n])]}" for n in varied if n in r} for r in recipes]
    if "data" in varied:
        for row, data in zip(found, _readings(runs) or _sources(runs), strict=True):
            row["data"] = data
    models = [place for place, recipe in enumerate(recipes) if recipe["cell"] != "lstm"]
    if len({recipes[place]["hidden_size"] for place in models}) == 1:
        for place in models:  # only the LSTM was resized, to match them
            found[place].pop("hidden_size", None)
    return found


def names(recipes: Sequence[dict[str, Any]], spelled: Sequence[Words]) -> list[str]:
    """Each row's name: its cell, its `words`, and any word of `ABLATIONS`."""
    cells = _shown([recipe["cell"] for recipe in recipes])
    found = []
    for recipe, own_words in zip(recipes, spelled, strict=True):
        cuts = [word for word, (name, value) in ABLATIONS.items() if recipe.get(name) == value]
        found.append(" ".join([cells[recipe["cell"]], *own_words.values(), *cuts]))
    return found


def _readings(runs: Sequence[SavedRun]) -> list[str]:
    """How each run read the data, if that accounts for every difference in the data."""

    def text(value: object) -> str:
        return (",".join(value) or "none") if isinstance(value, tuple) else str(value)

    names = runs[0].record.settings.having(Role.READ)
    read = [{name: getattr(run.record.settings, name) for name in names} for run in runs]
    varied = differing(read)
    spelled = [" ".join(f"{name}={text(one[name])}" for name in varied) for one in read]
    data = {(words, run.record.data_digest) for words, run in zip(spelled, runs, strict=True)}
    one_source = len({run.record.data_path for run in runs}) == 1
    return spelled if one_source and len(data) == len(set(spelled)) else []


def _sources(runs: Sequence[SavedRun]) -> list[str]:
    """Each run's data by its name, with a number where one name has held different data."""
    paths: dict[str, str] = {}
    for run in runs:
        paths.setdefault(run.record.data_digest, run.record.data_path or "in-memory")
    shown, uses = _shown(list(paths.values())), Counter(paths.values())
    numbers = {path: itertools.count(1) for path in uses}
    named = {}
    for digest, path in paths.items():
        suffix = f"#{next(numbers[path])}" if uses[path] > 1 else ""
        named[digest] = f"data={shown[path]}{suffix}"
    return [named[run.record.data_digest] for run in runs]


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
