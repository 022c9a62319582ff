"""Several data sets: a table of models by data sets, with each model's mean rank."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from qlstm_jax.data.wording import count
from qlstm_jax.report.comparison.baselines import Baseline, beside
from qlstm_jax.report.comparison.row_names import differing_within
from qlstm_jax.report.comparison.seed_groups import Group, by_test
from qlstm_jax.report.comparison.significance import controls
from qlstm_jax.report.tables import MEAN_RANK, statistics, with_statistics

_DIGITS = 7
"""Means that agree in as many digits as float32 holds share a rank."""


def by_data(
    groups: Sequence[Group], baselines: Sequence[Baseline]
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and notes on it. Each data set is judged by its own headline.

    Only the rows that were tried on every data set are ranked, and a failure ranks last.
    """
    finished = by_test([group for group in groups if group.runs])
    models = _models(groups)
    rows: dict[str, dict[str, Any]] = {name: {} for name in models}
    signs = {}
    for test, (first, *_) in finished.items():
        figure, sign = first.headline
        column = f"{test.removeprefix('data=')} {figure}"
        signs[column] = sign
        for name in (name for name in models if test in models[name]):
            rows[name] |= statistics(column, models[name][test].values("test", figure))
        for baseline in beside(first, baselines):  # the best of each method
            rows.setdefault(baseline.model, {}).setdefault(column, baseline.figures[figure])
    ranked = [name for name, row in rows.items() if signs.keys() <= row.keys()]
    table = pd.DataFrame(list(rows.values()), list(rows), dtype=float)
    for column, sign in signs.items():
        means = table.loc[ranked, column].map(lambda mean: float(f"{mean:.{_DIGITS}g}"))
        table[f"{column}_rank"] = (-sign * means).fillna(math.inf).rank()
    table[MEAN_RANK] = table[[f"{column}_rank" for column in signs]].mean(axis=1)
    fewest = {name: min(len(g.runs) for g in row.values()) for name, row in models.items()}
    table["seeds"] = pd.Series(fewest, dtype="Int64")
    figures = [name for c in signs for name in (*with_statistics([c]), f"{c}_rank")]
    unranked = [name for name in rows if name not in ranked]
    return table[["seeds", *figures, MEAN_RANK]], _notes(groups, unranked, len(signs))


def _models(groups: Sequence[Group]) -> dict[str, dict[str, Group]]:
    """Each model's group on each test.

    The LSTM that matches a model in parameters may have another size on each data set. It is one
    row all the same.
    """
    models: dict[str, dict[str, Group]] = defaultdict(dict)
    nearest: dict[str, dict[str, Group]] = defaultdict(dict)
    for group in groups:
        models[group.model][group.test] = group
    for model, lstm, control, _ in controls([group for group in groups if group.runs]):
        if control == "lstm" and isinstance(lstm, Group):
            nearest[f"lstm sized as {model.model}"][model.test] = lstm
    resized = {
        name: row
        for name, row in nearest.items()
        if len({lstm.words.get("hidden_size") for lstm in row.values()}) > 1
    }
    placed = {lstm for row in resized.values() for lstm in row.values()}
    return {n: row for n, row in models.items() if not placed.issuperset(row.values())} | resized


def _notes(groups: Sequence[Group], unranked: list[str], tests: int) -> list[str]:
    said = [
        f"A mean rank sums up {count(tests, 'column')}, whatever the size of each gap. It is no "
        "evidence that one model is better on other data."
    ]
    if unranked:
        said.append(f"These are not ranked, as some column lacks them: {'; '.join(unranked)}.")
    models, recipes = [group.model for group in groups], [group.recipe for group in groups]
    if unlike := [name for name in differing_within(models, recipes) if name != "data"]:
        said.append(f"From column to column, a model's runs differ in {', '.join(unlike)}.")
    said += [f"Warning: for {g.name}, {g.caveat}." for g in groups if g.runs and g.caveat]
    return said
