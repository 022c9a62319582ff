"""``robustness``: trained runs, tested again at several strengths of noise or numbers of shots."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from qlstm_jax.console import option, quietly, say
from qlstm_jax.data.source import Source
from qlstm_jax.data.wording import count
from qlstm_jax.errors import InputError
from qlstm_jax.report.comparison.seed_groups import Group
from qlstm_jax.report.robustness import Robustness
from qlstm_jax.run import user_objects
from qlstm_jax.run.comparing import Named, compare
from qlstm_jax.run.handle import Run
from qlstm_jax.run.opened import Opened, importing
from qlstm_jax.settings import NOISES, Settings

if TYPE_CHECKING:
    from flax.nnx import RNNCellBase

    from qlstm_jax.circuits import Circuit

_AXES = "shots", *NOISES, "noise"
_NONE = {"shots": "exact", "noise": user_objects.NO_NOISE}
"""What None stands for among the values."""


def robustness(
    *runs: Named | Iterable[Named],
    vary: Mapping[str, Iterable[Any]],
    data: Source | None = None,
    circuit: "Circuit | str | None" = None,
    cell: "Callable[..., RNNCellBase] | str | None" = None,
    **settings: Any,
) -> Robustness:
    """The test figure of trained runs against noise or shots, over their seeds.

    ``runs`` are as for ``compare``. ``vary`` has the values of one of ``shots``, ``depolarizing``,
    ``amplitude_damping``, ``readout_error`` and ``noise``. The other ``settings`` go to each
    ``evaluate``, and ``data``, ``circuit`` and ``cell`` to the runs that need them again.
    The result displays itself, and has ``table``, ``scores``, ``plot()`` and ``save()``.

    >>> import qlstm_jax as qj
    >>> runs = [qj.train("forecast", "sine", epochs=1, seed=seed) for seed in (0, 1)]
    >>> qj.robustness(runs, vary={"readout_error": [0, 0.1]}).scores.shape
    (4, 4)
    """
    name, levels = _axis(vary, settings)
    comparison = compare(*runs)
    (figure, *others), groups = comparison._headlines, comparison._groups
    if others:
        raise InputError(
            f"some of these runs are judged by {figure} and some by {others[0]}; give runs that "
            "predict the same thing"
        )
    if all(group.classical for group in groups):
        raise InputError("these runs are all classical, so shots and noise do not touch them")
    tests = {label: settings | {name: level} for label, level in levels.items()}
    rows = {g: _opened(g, data, circuit, cell, tests) for g in groups if not g.classical}
    _read_noise(tests.values())
    say(f"Scoring {count(sum(map(len, rows.values())), 'run')} at {count(len(tests), 'value')}.")

    def scores(group: Group, test: dict[str, Any]) -> list[float]:
        if group.classical:
            return list(group.values("test", figure))
        found: list[float] = []
        for opened in rows[group]:
            with quietly() if found else nullcontext():
                found.append(Run(opened).evaluate(**test).get(figure, float("nan")))
        return found

    found = {g: {label: scores(g, test) for label, test in tests.items()} for g in groups}
    return Robustness(comparison, name, found, settings)


def _axis(vary: object, settings: dict[str, Any]) -> tuple[str, dict[Any, Any]]:
    """The setting to vary, and its values by their labels."""
    if not isinstance(vary, Mapping) or len(vary) != 1 or next(iter(vary)) not in _AXES:
        raise InputError(f"{option('vary')} must give the values of one of {', '.join(_AXES)}")
    ((name, values),) = vary.items()
    if name in settings:
        raise InputError(f"{name} is both set and varied; leave one out")
    if isinstance(values, str) or not isinstance(values, Iterable) or not (values := list(values)):
        raise InputError(f"{option('vary')} needs a list of values for {name}")
    values = [_NONE.get(name, 0.0) if value is None else value for value in values]
    if name != "noise":
        return name, {value: value for value in values}
    return name, {x if isinstance(x, str) else f"#{i}": x for i, x in enumerate(values, 1)}


def _opened(
    group: Group, data: Source | None, circuit: Any, cell: Any, tests: dict[Any, dict[str, Any]]
) -> list[Opened]:
    """A row's runs, which share their data and the user's objects, and so their programs."""
    first = Opened.at(group.runs[0].path, data=data)
    circuit, cell = circuit if first.record.circuit else None, cell if first.record.cell else None
    first = first.given_again(circuit=circuit, cell=cell)
    for test in tests.values():  # a wrong value is refused before the others have taken their time
        changes = {n: x for n, x in test.items() if n not in ("shots", "noise", "seed")}
        chosen = first.settings_to("robustness", changes, test.get("shots"))
    if first.record.noise and any(test.get("noise") is None for test in tests.values()):
        raise InputError(
            f"{group.name} trained under its own noise model, which a run folder does not hold; "
            f"give that with {option('noise')}, or test without it by "
            f"{option('noise', user_objects.NO_NOISE)}"
        )
    with quietly():
        dataset = first.training_data(chosen)
    # The engine that a run named may be unable to take noise.
    shared: dict[str, Any] = {"own": first.own, "dataset": dataset, "overrides": {"engine": "auto"}}
    return [replace(Opened.at(run.path), **shared) for run in group.runs]


def _read_noise(tests: Iterable[dict[str, Any]]) -> None:
    """Make each noise model once, since the runs can share a program only under the same one."""
    for test in tests:
        if not user_objects.is_no_noise(noise := test.get("noise")):
            with importing():
                test["noise"] = user_objects.under_noise(Settings(), noise)[1] or noise
