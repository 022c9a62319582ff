"""The controls of a study: for each quantum row, some that each lack one thing that it has."""

import bisect
import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from qlstm_jax import tasks
from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import is_preset
from qlstm_jax.circuits.fingerprint import fingerprint
from qlstm_jax.console import quietly
from qlstm_jax.distributed.devices import computing
from qlstm_jax.errors import InputError
from qlstm_jax.nn.programs import TRACING
from qlstm_jax.nn.quantum import circuits_of
from qlstm_jax.nn.unentangled import objection, unentangled
from qlstm_jax.report.comparison.row_names import ABLATIONS
from qlstm_jax.report.comparison.seed_groups import recipe_of, width
from qlstm_jax.report.comparison.significance import ablation
from qlstm_jax.run.studies import grid
from qlstm_jax.run.studies.grid import Member
from qlstm_jax.run.user_objects import UserObjects
from qlstm_jax.settings import CELLS, Role, Settings, declarations
from qlstm_jax.tasks.architecture import Architecture
from qlstm_jax.training.weights import Skeleton

_ROUNDING = 1e-9


def add(members: list[Member]) -> tuple[list[Member], list[str]]:
    """The members and then their controls, and a note on each control that is not made.

    One that equals a row of the study, or an earlier control, comes once.
    """
    seeds = [member.settings.seed for member in members[: members[0].seeds]]
    rows = {member: recipe_of(member.intended_record()) for member in members[:: len(seeds)]}
    known = list(rows.values())
    more, notes = list[Member](), []
    for model, recipe in rows.items():
        is_ablation = any(ablation(other, recipe) for other in rows.values())
        if is_ablation or model.intended_record().classical:
            notes.append(f"{_name(model)} is a control itself, so it gets none of its own.")
            continue
        try:
            with quietly():
                found = list(_controls(model))
        except InputError as error:
            raise InputError(f"{model.name}: {error}") if model.row else error from None
        for control in found:
            if isinstance(control, str):
                notes.append(control)
            elif (its_recipe := recipe_of(control.intended_record())) not in known:
                known.append(its_recipe)
                if any(other.row == control.row for other in more[:: len(seeds)]):
                    # The data suited the two rows differently, in a setting that no name shows.
                    control = replace(control, row=f"{control.row}for_{model.row}")
                grid.check_size(len(members) + len(more) + len(seeds))
                more += grid.seeded(control, model.folder.path.parent, seeds)
    return members + more, notes


def _controls(model: Member) -> Iterator[Member | str]:
    """Each control, or why there is none."""
    dataset = model.dataset()
    settings = dataset.suit(model.settings)
    # Only shapes are wanted, and an executor's workers may have a device that this machine lacks.
    here = replace(settings, device="auto", engine="auto")
    kind = tasks.get(model.task, model.settings)
    with computing(here):
        fitted = json.loads(json.dumps(kind.fit(here, dataset)))

    def blank(settings: Settings, own: UserObjects) -> Any:
        with computing(here):
            task = kind(settings, fitted)
            return Architecture(task, own.circuit, cell=own.cell, noise=own.noise).blank

    def size(model: Any) -> int:
        return sum(array.size for array in Skeleton.split(model)[0].values())

    ours = blank(here, model.own)
    with TRACING:
        reasons = {
            "unentangled": _why_not_unentangled(model, circuits_of(ours)),
            "frozen": _why_not_frozen(model, circuits_of(ours)),
        }
    if settings.cell == "qrnn":
        keeps = settings.memory and (settings.memory_qubits or not settings.reset)
        reasons["memoryless"] = None if keeps else "it keeps no wire already"
    for word, reason in reasons.items():
        if reason:
            yield f"{_name(model)} has no {word} control: {reason}."
        else:
            name, value = ABLATIONS[word]
            changed = replace(model.settings, **{name: value})
            yield replace(model, row=f"{grid.CONTROL}{word}_{model.row}", settings=changed)

    qubits = width(model.intended_record())
    yield _classical(model, _without_circuits(settings, "bottleneck"), qubits=qubits)
    lstm = _without_circuits(here, "lstm")
    nearest = _nearest(
        lambda hidden: size(blank(replace(lstm, hidden_size=hidden), UserObjects())), size(ours)
    )
    yield _classical(model, _without_circuits(settings, "lstm"), hidden_size=nearest)
    if nearest == 1:
        yield (
            f"{_name(model)} has so few parameters that the nearest LSTM has a single unit, and "
            "beating that shows little; judge by the bottleneck too."
        )


def _nearest(parameters: Callable[[int], int], wanted: int) -> int:
    """The size at which a growing count is nearest to the one wanted. A tie goes to the larger."""
    count, most = functools.cache(parameters), 1
    while count(most) < wanted:
        most *= 2
    above = bisect.bisect_left(range(most), wanted, most // 2 + 1, key=count)
    return min(above, max(above - 1, 1), key=lambda size: abs(count(size) - wanted))


def _why_not_unentangled(model: Member, circuits: set[Circuit]) -> str | None:
    if not model.settings.entangle:
        return "it has no entangling gates already"
    # The user's cell may hold any circuits. Ours hold the one that was given, and the attention's.
    held = circuits if model.own.cell else filter(None, [model.own.circuit])
    own = (circuit.with_noise(None) for circuit in held if not is_preset(circuit))
    if why := min(filter(None, map(objection, own)), default=None):
        return why
    if all(circuit.n_qubits == 1 for circuit in circuits):
        return "one qubit has nothing to be entangled with"
    if not any(_entangling_matters(circuit.with_noise(None)) for circuit in circuits):
        return "its circuits have no entangling gate that changes an output"
    return None


@functools.lru_cache(maxsize=256)
def _entangling_matters(circuit: Circuit) -> bool:
    """Whether its outputs change at any of a few irregular inputs and weights."""
    both = circuit, unentangled(circuit)
    whole, cut = (np.array(fingerprint(one)["values"], float) for one in both)
    return not np.allclose(whole, cut, rtol=0, atol=_ROUNDING, equal_nan=True)


def _why_not_frozen(model: Member, circuits: set[Circuit]) -> str | None:
    if model.settings.freeze_circuits:
        return "its circuits are frozen already"
    if all(0 in circuit.weight_shape for circuit in circuits):
        return "its circuits have no weights"
    return None


def _without_circuits(settings: Settings, cell: str) -> Settings:
    """A classical cell's settings, with the default for all that it ignores, such as noise.

    So it is the same run whichever row asked for it, and it loads without the user's circuit.
    """
    known = declarations(type(settings))
    ignored = *settings.having(Role.CIRCUIT), *CELLS[cell].ignores
    changes: dict[str, Any] = {name: known[name].default for name in ignored}
    # The data has chosen its defaults for the model already, and must not choose them anew.
    changes |= dict.fromkeys(settings.having(Role.DEFAULTS), ())
    return replace(settings, cell=cell, **changes)


def _classical(model: Member, settings: Settings, **size: Any) -> Member:
    """Its folders are named by its size, and by the varied settings that it does not ignore."""
    settings = replace(settings, **size)
    left_out = {"cell", *grid.ignored(settings)}
    labels = {name: x for name, x in model.labels.items() if name not in left_out} | size
    row = f"{grid.CONTROL}{settings.cell}_{grid.row_of(dict(sorted(labels.items())))}"
    return replace(model, row=row, settings=settings, own=UserObjects(None, model.own.optimizer))


def _name(member: Member) -> str:
    labels = (f"{n}={x}".partition("#")[0] for n, x in member.labels.items() if n != "cell")
    return " ".join([member.own.cell.name if member.own.cell else member.settings.cell, *labels])
