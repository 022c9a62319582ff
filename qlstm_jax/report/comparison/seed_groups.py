"""Runs that differ only in their seed, gathered into rows."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from qlstm_jax.console import short_path
from qlstm_jax.report.comparison import row_names
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.settings import Role, Settings, cell_kind
from qlstm_jax.storage.record import Record

_INCIDENTAL = Role.LOG | Role.LAUNCH | Role.READ | Role.DEFAULTS
"""They change no result. How the data was read shows in its digest."""


@dataclass(frozen=True, eq=False)
class Group:
    """Finished runs, each with another seed. ``recipe`` is all that they have in common."""

    name: str
    model: str
    """The name, without the words of ``test``."""
    test: str
    """What it was tested on, such as ``data=sine horizon=6``, as far as the rows differ in that."""
    data: str
    """The name of its data set."""
    words: row_names.Words
    recipe: dict[str, Any]
    runs: list[SavedRun]
    failed: int = 0
    """How many more seeds were tried, and diverged or ran out of memory."""
    unfinished: int = 0
    """How many more have a folder but no result."""

    @property
    def classical(self) -> bool:
        return self.runs[0].record.classical

    @property
    def seeds(self) -> list[int]:
        return [run.record.settings.seed for run in self.runs]

    @property
    def caveat(self) -> str:
        """Why its means may be too good, or nothing if it has every seed that was tried."""
        tried = f"of its {len(self.runs) + self.failed + self.unfinished} seeds"
        if self.failed:
            return f"{self.failed} {tried} failed, which flatters it"
        if self.unfinished:
            return f"{self.unfinished} {tried} did not finish, which flatters it if any diverged"
        return ""

    @property
    def tested_on(self) -> dict[str, Any]:
        """Test figures can be compared only where this is equal."""
        names = self.runs[0].record.settings.examined()
        rows = {"the rows tested": self.summary.get("tested_rows")}
        return {name: self.recipe.get(name) for name in ("data", *names)} | rows

    @property
    def summary(self) -> dict[str, Any]:
        """The first run's, for what does not depend on the seed."""
        return self.runs[0].summary or {}

    @property
    def parameters(self) -> int:
        """How many are trained."""
        return self.summary["parameters"]["trained"]

    @property
    def val_loss(self) -> float:
        """The mean validation loss of the weights that were tested; NaN without that split."""
        return float(np.mean([run.val_loss for run in self.runs]))

    def values(self, *path: str) -> np.ndarray:
        """One number of each run's summary, such as ``"test", "loss"``; NaN if not finite."""
        found: list[Any] = [run.summary for run in self.runs]
        for name in path:
            found = [one.get(name) for one in found]
        return np.array(found, float)

    def statistics(self, figure: str, name: str) -> dict[str, float]:
        """A test figure's mean under this name, its deviation and its median, or NaN."""
        seeds = pd.Series(self.values("test", figure))
        return {
            name: seeds.mean(skipna=False),
            f"{name}_std": seeds.std(skipna=False),
            f"{name}_median": seeds.median(skipna=False),
        }


def gather(
    runs: Sequence[SavedRun], failed: Sequence[SavedRun] = ()
) -> tuple[list[Group], list[str]]:
    """The groups, in the order of their first runs, and notes on what is left out.

    The groups whose every seed ``failed`` come last, and have no runs.
    """
    seeds: dict[str, dict[int, SavedRun]] = {}
    begun: dict[str, set[int]] = defaultdict(set)
    notes = []
    for run in runs:
        begun[_key(run)].add(run.record.settings.seed)
        if run.summary is None:
            why = run.failure or "it has not finished"
            notes.append(f"{short_path(run.path)} is left out: {why}.")
            continue
        alike = seeds.setdefault(_key(run), {})
        if (first := alike.setdefault(run.record.settings.seed, run)) is not run:
            notes.append(
                f"{short_path(run.path)} is left out: it repeats {short_path(first.path)}, seed "
                "and all, so it would make the spread look smaller."
            )
    firsts = {key: next(iter(alike.values())) for key, alike in seeds.items()}
    firsts |= {key: run for run in failed if (key := _key(run)) not in firsts}
    if not firsts:
        return [], notes
    lost, recipes = Counter(map(_key, failed)), [recipe_of(run.record) for run in firsts.values()]
    # Rows whose recipes are equal differ in their optimisers or noise, so those must name them.
    twins = [recipes.count(recipe) > 1 for recipe in recipes]
    for recipe, run, is_twin in zip(recipes, firsts.values(), twins, strict=True):
        if is_twin and run.record.noise:
            recipe["noise"] = own_name(run.record.noise)
        if is_twin and run.record.optimizer is not None:
            recipe["optimizer"] += f"-{_tag(run.record.digests.get('optimizer'))}"
    samples = list(firsts.values())
    tests, data = row_names.tested_on(samples), row_names.sources(samples)
    words = row_names.words(samples, recipes, tests)
    own_words = [
        {name: word for name, word in row.items() if name not in test}
        for row, test in zip(words, tests, strict=True)
    ]
    names, models = row_names.names(recipes, words), row_names.names(recipes, own_words)
    groups = []
    for n, key in enumerate(firsts):
        done = list(seeds.get(key, {}).values())
        called = names[n], models[n], " ".join(tests[n].values()), data[n], own_words[n]
        groups.append(Group(*called, recipes[n], done, lost[key], len(begun[key]) - len(done)))
    return groups, notes


def by_test(groups: Sequence[Group]) -> dict[str, list[Group]]:
    """The groups of each ``test``."""
    found = defaultdict(list)
    for group in groups:
        found[group.test].append(group)
    return dict(found)


def _key(run: SavedRun) -> str:
    """An optimiser's digest and the noise's values depend on the model, and part only like rows."""
    marks = run.record.digests.get("optimizer"), _tag(run.record.noise)
    return json.dumps([recipe_of(run.record), *marks], sort_keys=True)


def recipe_of(record: Record) -> dict[str, Any]:
    """All that decides a run's result, but for its seed."""
    recipe = asdict(record.settings) | {"data": record.data_digest[:8]}
    if record.began_with.get("epochs", recipe["epochs"]) != recipe["epochs"] and (
        recipe["schedule"] != "constant" and record.optimizer is None
    ):  # a stretched schedule is another schedule
        recipe["epochs"] = f"{record.began_with['epochs']}→{recipe['epochs']}"
    if record.circuit is not None:
        recipe["circuit"] = own_name(record.circuit)
        if record.classical:  # the circuit gives it nothing but its width
            recipe["qubits"] = width(record)
    if record.cell is not None:
        recipe["cell"] = own_name(record.cell)
    if record.noise is not None:
        recipe["noise"] = record.noise["name"]
    if record.optimizer is not None:
        recipe["optimizer"] = f"own-{_tag(record.optimizer)}"
    for name in record.digests.keys() - {"optimizer"}:
        recipe[name] += f"#{record.digests[name][:6]}"
    left_out = unused(record.settings, record.cell)
    return {name: value for name, value in recipe.items() if name not in left_out}


def width(record: Record) -> int:
    """How many numbers go into each circuit, or into the tanh that stands in for it."""
    if record.cell and "qubits" in record.cell["ignores"] and not record.classical:
        return max(record.cell["circuits"].values())
    return (record.circuit or {}).get("n_inputs", record.settings.qubits)


def unused(settings: Settings, own: dict[str, Any] | None = None) -> list[str]:
    """The settings that make no difference to a row. ``own`` is the user's cell's fingerprint."""
    kind = cell_kind(settings.cell, own)
    roles = _INCIDENTAL | (Role.CIRCUIT if kind.classical else Role.NONE)
    ignored = [n for n in kind.ignores if n != "qubits" or settings.hidden_size]
    return ["seed", *settings.having(roles), *ignored]


def own_name(fingerprint: dict[str, Any]) -> str:
    """The name of the user's circuit or cell, with a tag that tells it from others of that name."""
    return f"{fingerprint['name']}#{_tag(fingerprint)}"


def _tag(fingerprint: object) -> str:
    """A short name for a fingerprint, blind to the rounding that differs between machines."""
    rounded = json.loads(json.dumps(fingerprint), parse_float=lambda x: _rounded(float(x)))
    return hashlib.sha256(json.dumps(rounded).encode()).hexdigest()[:6]


def _rounded(value: float) -> float:
    return float(f"{round(value, 9):.3g}") + 0.0  # adding zero turns -0.0 into 0.0
