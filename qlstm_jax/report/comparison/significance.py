"""Rows against one another: t-tests over the seeds, with Holm's allowance for many."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from qlstm_jax.console import option
from qlstm_jax.data.wording import some
from qlstm_jax.errors import InputError, suggest
from qlstm_jax.report.comparison.baselines import Baseline, beside
from qlstm_jax.report.comparison.row_names import ABLATIONS, differing
from qlstm_jax.report.comparison.seed_groups import Group, width
from qlstm_jax.settings import Role

Row = TypeVar("Row", Group, Baseline)

LEVEL = 0.05
"""The most that chance may have of making any one of a comparison's differences look real."""
FEWEST_SEEDS = 3
_TIE = 1e-6


class Pair(NamedTuple):
    """Two rows that were tested on the same thing."""

    model: Group
    against: Group | Baseline
    control: str | None = None
    also_differ: Sequence[str] = ()


class Contrast(NamedTuple):
    """A row's mean test figure less that of another row. The fields are JSON keys."""

    model: str
    against: str
    tested_on: str
    """The words of both names that tell their test from others, such as ``data=sine``, if any."""
    figure: str
    difference: float
    interval: tuple[float, float] | None
    """At 95%, for this difference taken alone."""
    answer: str
    also_differ: list[str]
    control: str | None
    """If ``against`` is a control of the model: its word of `ABLATIONS`, or its classical cell."""
    baseline: bool
    """Whether ``against`` is a baseline, so that the t-test is of one sample."""
    paired: bool
    """Whether the t-test is of each seed's own difference. If it is neither, it is Welch's."""
    p_value: float | None
    p_adjusted: float | None
    """By Holm's method, over all the contrasts that have a ``p_value``. It decides the answer."""

    def short_names(self) -> tuple[str, str, str]:
        """What was tested on, and the two names without that."""
        model, against = (n.removesuffix(f" {self.tested_on}") for n in (self.model, self.against))
        return self.tested_on.removeprefix("data="), model, against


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


def named(against: object, rows: Iterable[Row]) -> list[Row]:
    """The rows of the one model whose name has these words, on each test. There may be none.

    If one name lies within all the others that have the words, it is that one.
    """
    if not isinstance(against, str) or not against.split():
        raise InputError(f"{option('against')} is {against!r}, but it must be the name of a row")
    matches = [row for row in rows if set(against.split()) <= set(row.name.split())]
    models = {row.model: set(row.model.split()) for row in matches}
    plainest = [name for name, words in models.items() if all(words <= w for w in models.values())]
    if matches and not plainest:
        raise InputError(
            f"{option('against', against, quoted=True)} fits several rows; give one in full: "
            f"{some(map(repr, models))}"
        )
    return [row for row in matches if row.model == plainest[0]]


def no_such_row(against: str, names: Iterable[str]) -> InputError:
    """For a name that is neither a row's nor a baseline's."""
    remedy = suggest(against, dict.fromkeys(names))
    return InputError(f"there is no row {against!r} to test against; {remedy}")


def contrasts(
    groups: Sequence[Group], baselines: Sequence[Baseline], chosen: Iterable[Pair]
) -> list[Contrast]:
    """Models against their controls, the ``chosen`` pairs, and rows against the best baseline.

    No two rows are tested twice. The baselines do not depend on the seeds, so choosing the best of
    them by its test figure gives the seeds' luck no further chance.
    """
    pairs = {(pair.model.name, pair.against.name): pair for pair in controls(groups)}
    bests = [Pair(group, best) for group in groups for best in beside(group, baselines)[:1]]
    for pair in (*chosen, *bests):
        pairs.pop((pair.against.name, pair.model.name), None)
        pairs.setdefault((pair.model.name, pair.against.name), pair)
    found = [_contrast(*pair) for pair in pairs.values()]
    tested = {place: one.p_value for place, one in enumerate(found) if one.p_value is not None}
    for place, p in zip(tested, holm(list(tested.values())), strict=True):
        answer = found[place].answer if p < LEVEL else "within the spread"
        found[place] = found[place]._replace(answer=answer, p_adjusted=p)
    return found


def chosen(
    groups: Sequence[Group], baselines: Sequence[Baseline], against: str | None
) -> tuple[list[Pair], list[str]]:
    """Every other row with the named one of the same test, and a warning if some have none."""
    if against is None:
        return [], []
    rows = named(against, groups)
    methods = [] if rows else named(against, baselines)
    if not rows and not methods:
        raise no_such_row(against, [g.model for g in groups] + [b.model for b in baselines])
    pairs, alone = [], []
    for model in (group for group in groups if group.runs and group not in rows):
        alike = [row for row in rows if row.runs and row.tested_on == model.tested_on]
        if others := alike or beside(model, methods):
            pairs.append(Pair(model, others[0]))
        else:
            alone.append(model.name)
    warning = f"Warning: {against} has no result to set beside {'; '.join(alone)}."
    return pairs, [warning] if alone else []


def controls(groups: Sequence[Group]) -> list[Pair]:
    """Each quantum group that is no control itself, with each of its controls."""
    models = (
        group
        for group in groups
        if not (group.classical or any(ablation(other.recipe, group.recipe) for other in groups))
    )
    return [pair for model in models for pair in _controls(model, groups)]


def _controls(model: Group, groups: Sequence[Group]) -> Iterator[Pair]:
    """Each control, with its kind and the settings in which it differs beyond that kind's own.

    Of each classical cell's most alike rows, that is the one of the model's hidden size. For the
    LSTM, and where there is no such row, it is also the one nearest in parameters.
    """
    yield from (Pair(model, g, word) for g in groups if (word := ablation(model.recipe, g.recipe)))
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
        yield from (Pair(model, group, cell.partition("#")[0], others[group]) for group in chosen)


def _contrast(
    model: Group, other: Group | Baseline, control: str | None, also_differ: Sequence[str]
) -> Contrast:
    """Its answer is the one to give if the difference proves real."""
    figure, sign = model.headline
    ours = model.values("test", figure)[np.argsort(model.seeds)]
    if is_baseline := isinstance(other, Baseline):
        theirs, paired = np.full_like(ours, other.figures[figure]), False
    else:
        theirs = other.values("test", figure)[np.argsort(other.seeds)]
        # Differences that all tie, as accuracies on a small test split may, would give an interval
        # of no width.
        paired = _start_alike(model, other) and not _all_tie(ours - theirs, ours)
    difference, seeds = float(ours.mean() - theirs.mean()), min(len(ours), len(theirs))
    interval, p = None, None
    if not np.isfinite(difference):
        answer = "not finite"
    elif seeds < 2:
        answer = "too few seeds"
    elif _all_tie(ours, ours) and _all_tie(theirs, theirs):
        answer = "no spread"
    else:
        interval, p = t_test(ours, theirs, paired or is_baseline)
        answer = "better" if sign * difference > 0 else "worse"
        if seeds < FEWEST_SEEDS:
            answer, p = "too few seeds", None
    if _all_tie(np.array([difference, 0]), ours):
        difference = 0.0
    result = model.test, figure, difference, interval, answer, list(also_differ)
    return Contrast(model.name, other.name, *result, control, is_baseline, paired, p, None)


def _start_alike(a: Group, b: Group) -> bool:
    """Whether each seed of one has the first weights of a seed of the other, and so its luck."""
    afterwards = a.runs[0].record.settings.having(Role.VALUE | Role.PLAN | Role.EVALUATE)
    afterwards += [name for name, _ in ABLATIONS.values()]
    same_seeds = sorted(a.seeds) == sorted(b.seeds)
    return same_seeds and set(differing([a.recipe, b.recipe])) <= set(afterwards)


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
