"""Runs that differ only in their seed, gathered into rows."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from qlstm_jax.console import short_path
from qlstm_jax.report.comparison import row_names
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.settings import Role, Settings, cell_kind
from qlstm_jax.storage.folder import natural_order
from qlstm_jax.storage.record import Record

_INCIDENTAL = Role.LOG | Role.LAUNCH | Role.READ | Role.DEFAULTS
"""They change no result. How the data was read shows in its digest."""


@dataclass(frozen=True, eq=False)
class Group:
    """Finished runs, each with another seed. ``recipe`` is all that they have in common."""

    model: str
    """Its cell, and the settings that tell it from the other rows."""
    test: str
    """What it was tested on, such as ``data=sine horizon=6``, as far as the rows differ in that."""
    data: str
    """The name of its data set."""
    words: row_names.Words
    recipe: dict[str, Any]
    runs: list[SavedRun]
    failed: int
    """How many more seeds were tried, and diverged or ran out of memory."""
    unfinished: int
    """How many more have a folder but no result."""

    @property
    def name(self) -> str:
        return f"{self.model} {self.test}" if self.test else self.model

    @property
    def headline(self) -> tuple[str, int]:
        return self.runs[0].headline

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


def gather(runs: Sequence[SavedRun]) -> tuple[list[Group], list[str]]:
    """The groups, by data set and then as their first runs come, and notes on what is left out.

    The groups whose every seed failed come last, and have no runs.
    """
    by_key: dict[str, dict[int, SavedRun]] = defaultdict(dict)
    notes = []
    for run in sorted(runs, key=lambda run: run.summary is None):
        first = by_key[_key(run)].setdefault(run.record.settings.seed, run)
        if run.summary is None:
            why = run.failure or "it has not finished"
            notes.append(f"{short_path(run.path)} is left out: {why}.")
        elif first is not run:
            notes.append(
                f"{short_path(run.path)} is left out: it repeats {short_path(first.path)}, seed "
                "and all, so it would make the spread look smaller."
            )
    rows = [list(seeds.values()) for seeds in by_key.values()]
    rows = [row for row in rows if any(run.summary or run.failure for run in row)]
    if not rows:
        return [], notes
    rows.sort(key=lambda row: _place_in_study(row[0]))
    samples = [row[0] for row in rows]
    recipes, groups = _distinct_recipes([run.record for run in samples]), []
    for name, recipe, row in zip(row_names.names(samples, recipes), recipes, rows, strict=True):
        done = [run for run in row if run.summary]
        failed = sum(not run.summary and bool(run.failure) for run in row)
        groups.append(Group(*name, recipe, done, failed, len(row) - len(done) - failed))
    return sorted(groups, key=lambda group: not group.runs), notes


def _place_in_study(run: SavedRun) -> str:
    """A study's data sets go by their words in its folders' names, however the runs are listed."""
    word = re.search(r"(?:^|(?<!test)_)data-([^_]+)_", run.path.name)
    return natural_order(word[1]) if word else ""


def _distinct_recipes(records: list[Record]) -> list[dict[str, Any]]:
    """Rows whose recipes are equal differ in their optimisers or noise, so those must name them."""
    recipes = list(map(recipe_of, records))
    twins = [recipes.count(recipe) > 1 for recipe in recipes]
    for recipe, record, is_twin in zip(recipes, records, twins, strict=True):
        if is_twin and record.noise:
            recipe["noise"] = own_name(record.noise)
        if is_twin and record.optimizer is not None:
            recipe["optimizer"] += f"-{_tag(record.digests.get('optimizer'))}"
    return recipes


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
