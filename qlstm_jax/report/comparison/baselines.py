"""The classical baselines as rows of a comparison. They have no seeds, so each has one result."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from qlstm_jax.console import number
from qlstm_jax.report.comparison.seed_groups import Group, by_test


@dataclass(frozen=True, eq=False)
class Baseline:
    """The result that a method gave beside these ``groups``."""

    name: str
    model: str
    """The method, such as ``linear``."""
    figures: dict[str, Any]
    groups: list[Group]


def gather(groups: Sequence[Group]) -> list[Baseline]:
    """Each method once a test, or once for each result if the rows' settings change it."""
    found = []
    for test, rows in by_test(groups).items():
        for method in dict.fromkeys(name for row in rows for name in row.summary["baselines"]):
            having = [row for row in rows if method in row.summary["baselines"]]
            by_result = defaultdict(list)
            for row in having:
                result = row.summary["baselines"][method].get(row.headline[0])
                by_result[number(result)].append(row)
            for alike in by_result.values():
                others = [row for row in having if row not in alike]
                name = " ".join(filter(None, [method, _set_apart(alike, others), test]))
                found.append(Baseline(name, method, alike[0].summary["baselines"][method], alike))
    return found


def beside(group: Group, baselines: Iterable[Baseline]) -> list[Baseline]:
    """Those with a figure on the group's test, best first."""
    figure, sign = group.headline
    alike = [
        baseline
        for baseline in baselines
        if baseline.figures.get(figure) is not None
        and any(other.tested_on == group.tested_on for other in baseline.groups)
    ]
    return sorted(alike, key=lambda baseline: -sign * baseline.figures[figure])


def _set_apart(alike: list[Group], others: list[Group]) -> str:
    """The words that these rows' names share, if those tell them from the others."""
    if not others:
        return ""
    shared = [w for w in alike[0].words.values() if all(w in g.words.values() for g in alike)]
    if any(set(shared) <= set(other.words.values()) for other in others):
        return f"beside {alike[0].model}"
    return " ".join(shared)
