"""What a comparison shows of "does the quantum cell help?", and what it cannot."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from qlstm_jax.console import number, option
from qlstm_jax.data.wording import count
from qlstm_jax.report.comparison.row_names import differing, differing_within
from qlstm_jax.report.comparison.seed_groups import Group
from qlstm_jax.report.comparison.significance import LEVEL, Contrast, controls
from qlstm_jax.report.tables import MISSING, Table, short
from qlstm_jax.settings import Role

_CONTROLS = {
    "unentangled": "an unentangled row lacks the gates on several wires",
    "frozen": "a frozen row keeps the circuits' first, random weights",
    "memoryless": "a memoryless row resets every wire after each step",
    "bottleneck": "bottleneck is the qlstm cell with tanh in place of each circuit",
}


def answers(found: Sequence[Contrast]) -> Table:
    """A line for each contrast."""
    figures = " or ".join(dict.fromkeys(one.figure for one in found))
    lines = [["tested on", "model", "against", f"{figures} difference", "adjusted p", "answer"]]
    for one in found:
        rows = (" ".join(name.split()) for name in one.short_names())
        gap = short(one.difference, 3, "+") if math.isfinite(one.difference) else MISSING
        p = MISSING if one.p_adjusted is None else f"{one.p_adjusted:.2g}"
        lines.append([*rows, gap, p, one.answer])
    return lines if found[0].tested_on else [line[1:] for line in lines]


def notes(groups: Sequence[Group], found: list[Contrast]) -> list[str]:
    """The answer in sentences: warnings, then ``found``, then the baselines, then the limits."""
    said, is_repeated = [], len({group.model for group in groups}) < len(groups)
    data = [group.data if is_repeated else "" for group in groups]  # else it may be an oversight
    if unlike := differing_within(data, (group.tested_on for group in groups)):
        said.append(
            f"Warning: the runs differ in {', '.join(unlike)}, so they were not all tested on the "
            "same thing. Only rows that agree there can be compared."
        )
    run, varied = groups[0].runs[0], differing_within(data, (group.recipe for group in groups))
    said += [
        f"Warning: each {name} has its own unit of loss; compare {run.headline[0]} instead."
        for name in run.record.settings.having(Role.UNIT)
        if name in varied
    ]
    rows, pairs = {group.name: group for group in groups}, controls(groups)
    said += [_sentence(one) + _cautions(one, rows) for one in found if not one.baseline]
    if not pairs:
        none = all(group.classical for group in groups)
        remedy = (
            f"add runs with {option('cell', 'qlstm')}"
            if none
            else f"a study with {option('controls', True)} adds some"
        )
        said.append(
            "No quantum cell stands beside a classical one on the same test, so this cannot say "
            f"whether it helps; {remedy}."
        )
    said += _beside_baselines([one for one in found if one.baseline], rows)
    if kinds := [text for kind, text in _CONTROLS.items() if any(p.control == kind for p in pairs)]:
        said.append(f"Of the controls, {'; '.join(kinds)}.")
    return said + _limits([one for one in found if one.p_value is not None], rows)


def _sentence(contrast: Contrast) -> str:
    (test, model, other), figure = contrast.short_names(), contrast.figure
    model = f"On {test}, {model}" if test else model
    gap = f"test {figure} {contrast.difference:+.3g}"
    if contrast.interval and contrast.p_adjusted is not None:
        gap += ", 95% interval {:+.3g} to {:+.3g}".format(*contrast.interval)
        gap += f", adjusted p {contrast.p_adjusted:.2g}"
    parts = {
        "unentangled": "entangling",
        "frozen": "training the circuits",
        "memoryless": "the quantum memory",
    }
    shown = "which is better"
    if contrast.control is not None:
        shown = f"that {parts.get(contrast.control, 'the quantum cell')} helps or hurts"
    counts_alone = (contrast.p_value or 1) < LEVEL
    alone = " once the number of comparisons is allowed for" if counts_alone else ""
    return {
        "not finite": f"{model} against {other}: no answer, as a {figure} is not finite.",
        "too few seeds": f"{model} against {other}: {gap}, but one seed or two are too few to "
        "tell a difference from chance; train each with five or more.",
        "no spread": f"{model} against {other}: {gap}, but each one's seeds all tie, so "
        "there is no spread to judge by; test on more examples.",
        "within the spread": f"{model} against {other}: the difference is within the spread"
        f"{alone} ({gap}), so these runs do not show {shown}.",
        "better": f"{model} is better than {other}, beyond the spread ({gap}).",
        "worse": f"{model} is worse than {other}, beyond the spread ({gap}).",
    }[contrast.answer]


def _cautions(contrast: Contrast, rows: dict[str, Group]) -> str:
    """What else may account for the difference."""
    model, control = rows[contrast.model], rows[contrast.against]
    others, said = contrast.also_differ, ""
    if contrast.control == "lstm":  # whose hidden size says less than this does
        others = [name for name in others if name != "hidden_size"]
        said += f" They train {model.parameters:,} and {control.parameters:,} parameters."
    if contrast.control == "bottleneck" and (cell := model.recipe["cell"]) != "qlstm":
        said += (
            f" The {cell.partition('#')[0]} cell differs from bottleneck in more than its circuits."
        )
    if others:
        said += f" They differ in {', '.join(others)} too, not in the cell alone."
    return said + "".join(f" For {g.name}, {g.caveat}." for g in (model, control) if g.caveat)


def _limits(tested: list[Contrast], rows: dict[str, Group]) -> list[str]:
    if not tested:
        return []
    how = f"Holm's method allows for making {len(tested)} comparisons. " if len(tested) > 1 else ""
    said = [
        f"A difference counts if its adjusted p is under {LEVEL}. {how}The spread is over seeds, "
        "on one split and with these settings, and a baseline has none. Another split, or tuning "
        "each model, can change the order."
    ]
    # The chance that n seeds all favour one of two equal rows is 2 in this many.
    by_sign = any(one.paired or one.baseline for one in tested)
    ways = (lambda n: 2**n) if by_sign else (lambda n: math.comb(2 * n, n))
    enough = next(n for n in itertools.count(2) if 2 * len(tested) / ways(n) < LEVEL)
    names = {name for one in tested for name in (one.model, one.against)}
    seeds = min(len(rows[name].runs) for name in names & rows.keys())
    if seeds < enough:
        said.append(
            f"{seeds} seeds are few for {count(len(tested), 'comparison')}. All could favour one "
            "row by chance, so the answers rest on the figures following a bell curve. "
            f"Train {enough} or more."
        )
    return said


def _beside_baselines(found: list[Contrast], rows: dict[str, Group]) -> list[str]:
    """For each baseline, the rows that do not beat it, those that seem to, and those that do."""
    verdicts: dict[str, list[str]] = {}
    for one in found:
        group = rows[one.model]
        if not group.headline[1] * one.difference > 0:
            verdict = f"is not beaten on mean test {one.figure} by"
        elif one.answer == "better":
            verdict = f"is beaten on test {one.figure}, beyond the spread, by"
        else:
            verdict = f"is beaten on mean test {one.figure}, though perhaps by luck, by"
        test, name, baseline = one.short_names()
        start = f"On {test}, the" if test else "The"
        name += f" ({group.caveat})" if group.caveat else ""
        verdicts.setdefault(f"{start} baseline {baseline} {verdict}", []).append(name)
    return [f"{verdict} {'; '.join(names)}." for verdict, names in verdicts.items()]


def pick(groups: Sequence[Group]) -> tuple[str | None, list[str]]:
    """The row to choose, and a note if there was a choice. The test figures play no part in it."""
    units = groups[0].runs[0].record.settings.having(Role.UNIT)
    measures = [
        group.tested_on | {name: group.recipe.get(name) for name in units} for group in groups
    ]
    if differing(measures) or not np.isfinite([group.val_loss for group in groups]).all():
        return None, []
    best = min(groups, key=lambda group: group.val_loss)
    if best.caveat:
        return None, [
            f"Warning: no row is picked. {best.name} has the lowest mean validation loss, but "
            f"{best.caveat}."
        ]
    note = (
        f"By mean validation loss, the row to pick is {best.name} ({number(best.val_loss)}). "
        "Picking by a test figure would flatter it."
    )
    return best.name, [note] if len(groups) > 1 else []
