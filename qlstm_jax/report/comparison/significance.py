"""Each model against its controls: t-tests over the seeds, with Holm's allowance for many."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qlstm_jax.report.comparison.row_names import ABLATIONS, differing
from qlstm_jax.report.comparison.seed_groups import Group, width

LEVEL = 0.05
"""The most that chance may have of making any one of a comparison's differences look real."""
FEWEST_SEEDS = 3
_TIE = 1e-6


class Contrast(NamedTuple):
    """A quantum group's mean test figure less that of a control. The fields are JSON keys."""

    quantum: str
    classical: str
    """The control's row, which has circuits too if it is unentangled or frozen."""
    figure: str
    difference: float
    interval: tuple[float, float] | None
    """At 95%, for this difference taken alone."""
    answer: str
    also_differ: list[str]
    control: str
    """``unentangled``, ``frozen``, or the name of a classical cell."""
    paired: bool
    """Whether the t-test is of each seed's own difference. Otherwise it is Welch's."""
    p_value: float | None
    p_adjusted: float | None
    """By Holm's method, over all the contrasts that have a ``p_value``. It decides the answer."""


def ablation(model: dict[str, object], other: dict[str, object]) -> str | None:
    """Which control of the first recipe the second is, if it is one that keeps the circuit."""
    for word, (name, value) in ABLATIONS.items():
        if other.get(name) == value != model.get(name) and other == model | {name: value}:
            return word
    return None


def in_order(groups: Sequence[Group]) -> list[Group]:
    """Where a circuit has been cut down, the models first and then each kind of control."""
    found = {b: word for a in groups for b in groups if (word := ablation(a.recipe, b.recipe))}
    places = {word: place for place, word in enumerate([*ABLATIONS, "bottleneck", "lstm"], 1)}
    if not found:
        return list(groups)
    return sorted(groups, key=lambda g: (not g.runs, places.get(found.get(g, g.recipe["cell"]), 0)))


def contrasts(groups: Sequence[Group]) -> list[Contrast]:
    """Each quantum group that is no control itself against its controls, on the same test."""
    models = (
        group
        for group in groups
        if not (group.classical or any(ablation(other.recipe, group.recipe) for other in groups))
    )
    found = [_contrast(model, *control) for model in models for control in _controls(model, groups)]
    tested = {place: one.p_value for place, one in enumerate(found) if one.p_value is not None}
    for place, p in zip(tested, holm(list(tested.values())), strict=True):
        answer = found[place].answer if p < LEVEL else "within the spread"
        found[place] = found[place]._replace(answer=answer, p_adjusted=p)
    return found


def _controls(model: Group, groups: Sequence[Group]) -> Iterator[tuple[Group, str, list[str]]]:
    """Each control, with its kind and the settings in which it differs beyond that kind's own.

    Of each classical cell's most alike rows, that is the one of the model's hidden size. For the
    LSTM, and where there is no such row, it is also the one nearest in parameters.
    """
    yield from ((g, word, []) for g in groups if (word := ablation(model.recipe, g.recipe)))
    rivals = [group for group in groups if group.classical and group.tested_on == model.tested_on]
    ours = model.recipe | {"qubits": width(model.runs[0].record)}
    for cell in dict.fromkeys(group.recipe["cell"] for group in rivals):
        rows = [group for group in rivals if group.recipe["cell"] == cell]
        others = {g: differing([ours | {"cell": cell}, g.recipe]) for g in rows}
        counts = {g: len(set(names) - {"hidden_size"}) for g, names in others.items()}
        alike = [g for g in rows if counts[g] == min(counts.values())]
        as_wide = [g for g in alike if "hidden_size" not in others[g]][:1]
        nearest = min(
            as_wide + alike, key=lambda g: (abs(g.parameters - model.parameters), -g.parameters)
        )
        chosen = as_wide if as_wide and cell != "lstm" else dict.fromkeys([*as_wide, nearest])
        yield from ((group, cell.partition("#")[0], others[group]) for group in chosen)


def _contrast(model: Group, control: Group, kind: str, confounds: list[str]) -> Contrast:
    """Its answer is the one to give if the difference proves real."""
    figure, sign = model.runs[0].headline
    ours, theirs = (g.values("test", figure)[np.argsort(g.seeds)] for g in (model, control))
    difference, seeds = float(ours.mean() - theirs.mean()), min(len(ours), len(theirs))
    interval, p, paired = None, None, False
    if not np.isfinite(difference):
        answer = "not finite"
    elif seeds < 2:
        answer = "too few seeds"
    elif _all_tie(ours, ours) and _all_tie(theirs, theirs):
        answer = "no spread"
    else:
        # With one seed these start from the same weights, so their luck is shared. Differences
        # that all tie, as accuracies on a small test split may, would give an interval of no width.
        paired = kind in ABLATIONS and sorted(model.seeds) == sorted(control.seeds)
        paired = paired and not _all_tie(ours - theirs, ours)
        interval, p = t_test(ours, theirs, paired)
        answer = "better" if sign * difference > 0 else "worse"
        if seeds < FEWEST_SEEDS:
            answer, p = "too few seeds", None
    rows = model.name, control.name
    return Contrast(*rows, figure, difference, interval, answer, confounds, kind, paired, p, None)


def _all_tie(values: np.ndarray, scale: np.ndarray) -> bool:
    """Whether they differ by no more than float32's rounding of figures of this size."""
    return bool(np.ptp(values) <= _TIE * np.abs(scale).max())


def t_test(a: np.ndarray, b: np.ndarray, paired: bool) -> tuple[tuple[float, float], float]:
    """The 95% interval and the p-value of two means' difference. The variances may differ."""
    from scipy.stats import ttest_ind, ttest_rel

    with warnings.catch_warnings():  # one side's seeds may all tie
        warnings.filterwarnings("ignore", "Precision loss")
        result = ttest_rel(a, b) if paired else ttest_ind(a, b, equal_var=False)
    low, high = result.confidence_interval(1 - LEVEL)
    return (float(low), float(high)), float(result.pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, which hold however the tests depend on one another.

    >>> holm([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted.tolist()
