"""The user's own circuit, optimiser, cell and noise model, which a run folder cannot hold.

A run records a fingerprint of each, asks for the object again, and checks that it is the same.
"""

import functools
import hashlib
import os
from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from qlstm_jax.console import command, on_command_line, option, user_path
from qlstm_jax.errors import InputError, Miscomputed
from qlstm_jax.settings import CELLS, CIRCUITS, CUSTOM, NOISES, Role, Settings, cell_kind, read_toml
from qlstm_jax.settings.registry import MEMORY
from qlstm_jax.settings.shared import OPTIMIZERS
from qlstm_jax.storage.record import Record
from qlstm_jax.tasks import TASKS, resolve

if TYPE_CHECKING:
    from optax import GradientTransformation as Optimizer

    from qlstm_jax.circuits import Circuit
    from qlstm_jax.circuits.noise import Model
    from qlstm_jax.nn.cells.own import OwnCell

NO_NOISE = "none"
_OURS: dict[str, Collection[str | None]] = {
    "circuit": CIRCUITS,
    "optimizer": OPTIMIZERS,
    "cell": CELLS,
    "noise": [None],
}
"""By setting, the values that need nothing of the user's."""


class UserObjects(NamedTuple):
    """The settings that take an object in place of a name. Each is None if the run uses ours."""

    circuit: "Circuit | None" = None
    optimizer: "Optimizer | None" = None
    cell: "OwnCell | None" = None
    noise: "Model | None" = None

    def fingerprints(self) -> dict[str, Any]:
        """Those of the ``circuit`` and the ``cell``, as a run records them."""
        found = {"circuit": None, "cell": self.cell and self.cell.fingerprint}
        if self.circuit is None:
            return found
        from qlstm_jax.circuits.fingerprint import fingerprint
        from qlstm_jax.nn.programs import TRACING

        with TRACING:
            return found | {"circuit": fingerprint(self.circuit)}


def own_code(settings: Settings) -> dict[str, str]:
    """The settings that name an object of the user's, each with its FILE.py:NAME or `CUSTOM`."""
    named = {name: getattr(settings, name) for name in _OURS}
    return {name: value for name, value in named.items() if value not in _OURS[name]}


def is_no_noise(given: object) -> bool:
    """Whether ``noise=given`` asks for none."""
    return given is None or (isinstance(given, str) and given.lower() == NO_NOISE)


def as_names(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords, with the name that a run records in place of each object."""
    objects = {n: x for n, x in given.items() if n in _OURS and not isinstance(x, str)}
    names = {name: getattr(one, "named_as", CUSTOM) for name, one in objects.items()}
    if "noise" in given and is_no_noise(given["noise"]):
        names["noise"] = None
    return given | names


def separate(
    task: str,
    preset: str | None,
    config: str | os.PathLike | None,
    given: dict[str, Any],
    among_cells: bool = False,
) -> tuple[Settings, UserObjects]:
    """``train``'s keywords as plain settings, and the user's own objects.

    A setting that cannot reach the user's cell is refused. ``among_cells`` leaves it to the others.
    """
    settings = resolve(task, preset, config, **as_names(given))
    given = ({} if config is None else read_toml(config)) | given
    theirs = {name: given[name] for name in own_code(settings)}
    for name, one in theirs.items():
        if one is None or (isinstance(one, str) and one == CUSTOM):
            raise InputError(f"{name} needs a name, or in Python the object itself")
    if not among_cells:
        check_memory(settings, given)

    circuit, optimizer, cell, noise = None, None, None, theirs.get("noise")
    if "optimizer" in theirs:
        optimizer = _as_optimizer(theirs["optimizer"])
        if clash := [name for name in settings.having(Role.UPDATE) if name in given]:
            raise InputError(
                f"{clash[0]} has no effect beside your own optimiser, which is the whole update "
                "rule; put it into the Optax transformation"
            )
    if "circuit" in theirs:
        circuit = _as_circuit(theirs["circuit"])
        if circuit.noise and (noise or any(getattr(settings, name) for name in NOISES)):
            raise InputError("the circuit has noise and so do the settings; give it in one place")
        # The settings hold a run's noise, so that `evaluate` can vary it.
        noise = noise or circuit.noise
        settings, circuit = _fitted_to(circuit, settings, given), circuit.with_noise(None)
    settings, model = under_noise(settings, noise)
    if "cell" in theirs:
        cell = _as_cell(theirs["cell"], settings, circuit)
        usual = resolve(task, given.get("preset") if preset is None else preset, cell=settings.cell)
        if not among_cells:
            check_reaches(cell.fingerprint, settings, usual)
        unreached = out_of_reach(settings, cell.fingerprint)
        settings = replace(settings, **{name: getattr(usual, name) for name in unreached})
        circuit = None if settings.circuit in CIRCUITS else circuit

    if settings.noise is None or settings.classical:  # a classical run never asks for a model
        return replace(settings, noise=None), UserObjects(circuit, optimizer, cell)
    own = UserObjects(circuit, optimizer, cell, model)
    noise_notice(settings, own)  # refuses one that matches nothing
    return settings, own


def check_memory(settings: Settings, given: dict[str, Any]) -> None:
    """Refuse a setting of the qrnn cell that was given for another."""
    if settings.cell != "qrnn" and (stray := [name for name in MEMORY if name in given]):
        raise InputError(
            f"{option(stray[0], given[stray[0]])} is for a cell with quantum memory; give "
            f"{option('cell', 'qrnn')}, or leave it out"
        )


def _fitted_to(circuit: "Circuit", settings: Settings, given: dict[str, Any]) -> Settings:
    """The settings, with the qubits of the user's circuit."""
    if given.get("qubits", circuit.n_qubits) != circuit.n_qubits or "circuit_layers" in given:
        raise InputError(
            f"qubits and circuit_layers shape only the preset circuits, and yours has "
            f"{circuit.n_qubits} qubits and its own layers; leave them out"
        )
    return replace(settings, qubits=circuit.n_qubits)


def under_noise(settings: Settings, given: object) -> tuple[Settings, "Model | None"]:
    """The settings with this noise: none, rates, a PennyLane model, or a FILE.py:NAME."""
    if is_no_noise(given):
        return replace(settings, noise=None), None
    from qlstm_jax.circuits.noise import Model, Noise
    from qlstm_jax.circuits.user_file import NOISE, from_file
    from qlstm_jax.engines.machine.backends import start_backends

    if rates := [name for name in NOISES if getattr(settings, name)]:
        raise InputError(
            f"{option('noise')} and {option(rates[0])} both give noise; give it in one place"
        )
    start_backends()  # the user's code may make the first array
    name = given if isinstance(given, str) else CUSTOM
    noise = from_file(given, NOISE) if isinstance(given, str) else given
    if isinstance(noise, Noise):
        return replace(settings, noise=None, **asdict(noise)), None
    return replace(settings, noise=name), noise if isinstance(noise, Model) else Model(noise)


def usual_features(settings: Settings, cell: "OwnCell | None") -> int:
    """The task's usual number, unless the cell ties it to its other sizes."""
    from qlstm_jax.nn.cells.own import ANY_SIZE, Trial

    if settings.cell == "chen" and settings.hidden_size:
        return max(settings.qubits * settings.heads - settings.hidden_size, 1)
    trial = Trial(**cell.fingerprint["trial"]) if cell else ANY_SIZE
    return settings.sequence_shape()[1] if trial == ANY_SIZE else trial.in_features


def _cell_circuits(settings: Settings, own: UserObjects) -> "list[Circuit]":
    """The circuits of the run's first cell, with all their gates and without noise."""
    from flax import nnx

    from qlstm_jax.circuits.groups.heads import head_of
    from qlstm_jax.nn.blueprint import Blueprint
    from qlstm_jax.nn.quantum import banks

    plain = replace(settings, noise=None, entangle=True, shots=None, engine="auto")
    blueprint = Blueprint(plain, own.circuit, cell=own.cell)
    features = usual_features(settings, own.cell)
    cell = nnx.eval_shape(lambda: blueprint.direction(features, False, nnx.Rngs(0)))
    held: list[Any] = [bank.circuit for bank in banks(cell).values()]
    return list(dict.fromkeys(head_of(circuit)[0] for circuit in held))


def noise_notice(settings: Settings, own: UserObjects) -> str:
    """A sentence on which gates the noise model acts on. If on none, it is refused."""
    from qlstm_jax.circuits.circuit import coverage
    from qlstm_jax.nn.programs import TRACING

    assert own.noise is not None
    with TRACING:
        return coverage(own.noise, _cell_circuits(settings, own))


def noise_fingerprint(settings: Settings, own: UserObjects) -> dict[str, Any] | None:
    """What a run records of its noise model."""
    if own.noise is None:
        return None
    from qlstm_jax.circuits.fingerprint import values_under
    from qlstm_jax.nn.programs import TRACING

    with TRACING:
        values = values_under(own.noise, _cell_circuits(settings, own))
    return {"name": str(settings.noise).rpartition(":")[2], "values": values}


def out_of_reach(settings: Settings, cell: dict[str, Any]) -> dict[str, str]:
    """The settings that mean nothing to the user's cell, each with the reason."""
    kind = cell_kind(settings.cell, cell)
    ignores = [name for name in kind.ignores if name != "qubits" or settings.hidden_size]
    how = "does not use" if "qubits" in kind.ignores else "uses only the width of"
    found = dict.fromkeys(ignores, f"{how} the circuit that it is given")
    if kind.classical:
        found |= dict.fromkeys(settings.having(Role.CIRCUIT), "has no qj.QuantumLayer")
    found |= dict.fromkeys(MEMORY, "is not the built-in qrnn")
    return found | {"share": "makes its own linear maps"}


def check_reaches(cell: dict[str, Any], settings: Settings, usual: Settings) -> None:
    """Refuse a change from the ``usual`` settings that would not change the user's cell."""
    for name, why in out_of_reach(settings, cell).items():
        if getattr(settings, name) != getattr(usual, name):
            flag = option("entangle", False) if name == "entangle" else option(name)
            raise InputError(
                f"{flag} has no effect on the cell {cell['name']}, which {why}; leave it out, or "
                "change the class"
            )


def _as_cell(
    given: object, settings: Settings, circuit: "Circuit | None", recorded: dict | None = None
) -> "OwnCell":
    """The class that ``given`` is or names, after its trial on the CPU.

    It must behave as the fingerprint that a run has ``recorded`` says.
    """
    import jax

    from qlstm_jax.circuits.user_file import from_file
    from qlstm_jax.distributed.devices import choose_device
    from qlstm_jax.nn.cells import own
    from qlstm_jax.nn.programs import TRACING

    device = choose_device("cpu")  # first, since the user's code may make the first array
    cell = from_file(given, own.SOUGHT) if isinstance(given, str) else given
    with TRACING, jax.default_device(device):
        if recorded is not None:
            return own.same(cell, settings.cell, recorded, circuit)
        if isinstance(cell, own.OwnCell):
            return cell
        return own.examined(cell, settings.cell, settings, circuit)


def _as_circuit(given: object) -> "Circuit":
    from qlstm_jax.circuits import Circuit
    from qlstm_jax.circuits.user_file import from_file
    from qlstm_jax.engines.machine.backends import start_backends

    start_backends()  # the user's code may make the first array
    circuit = from_file(given) if isinstance(given, str) else given
    if not isinstance(circuit, Circuit):
        raise InputError(
            f"circuit is a {type(given).__name__}; wrap your function as "
            "qj.Circuit(fn, n_qubits=..., weight_shape=...)"
        )
    return circuit


def _as_optimizer(given: Any) -> "Optimizer":
    if not all(callable(getattr(given, name, None)) for name in ("init", "update")):
        raise InputError(
            f"optimizer is a {type(given).__name__}, but it must be adam, rmsprop or an Optax "
            "transformation such as optax.sgd(0.1)"
        )
    return given


def require(settings: Settings, **at_hand: object) -> None:
    """Ask for those of these objects that are None, if the settings name them."""
    needed = {name: spec for name, spec in own_code(settings).items() if name in at_hand}
    lacking = {name: spec for name, spec in needed.items() if at_hand[name] is None}
    if "optimizer" in lacking:  # which has no flag
        raise InputError(
            "this run used its own optimiser; resume it from Python and pass that again as "
            "optimizer="
        )
    if lacking:
        was = {name: "" if x == CUSTOM else f" (it was {x!r})" for name, x in lacking.items()}
        named = (("noise model" if name == "noise" else name) + was[name] for name in lacking)
        flags = (option(name, "file.py:name" if on_command_line() else None) for name in lacking)
        raise InputError(
            f"this run used its own {' and '.join(named)}, and opening a run executes no code by "
            f"itself; pass {'them' if len(lacking) > 1 else 'it'} again with "
            f"{' and '.join(flags)} when you open it"
        )


def given_again(record: Record, own: UserObjects, given: dict[str, Any]) -> UserObjects:
    """``own``, and each object that is ``given``, once it has behaved as the run's did.

    No path that the run recorded is imported.
    """
    settings, given = record.settings, {name: x for name, x in given.items() if x is not None}
    nouns = {"circuit": "preset circuit", "cell": "built-in cell", "optimizer": "optimiser"}
    for name, noun in nouns.items():
        if (ours := getattr(settings, name)) in _OURS[name] and given.pop(name, ours) != ours:
            raise InputError(f"this run uses the {noun} {ours}; pass no {name}")
    require(settings, circuit=given.get("circuit", own.circuit), cell=given.get("cell", own.cell))
    noises = [given["noise"]] if "noise" in given else []
    if "circuit" in given:
        circuit = _same_circuit(record, given["circuit"])
        noises += [circuit.noise] if circuit.noise else []
        own = own._replace(circuit=circuit.with_noise(None))
    if "cell" in given:
        own = own._replace(cell=_same_cell(record, given["cell"], own.circuit))
    if "optimizer" in given:  # only a model's weights can show whether it is the same
        own = own._replace(optimizer=_as_optimizer(given["optimizer"]))
    for noise in noises:
        own = own._replace(noise=_same_noise(record, own, noise))
    return own


def what_differs(record: Record, own: UserObjects) -> str | None:
    """Which of these objects, if any, would make a new run another than the recorded one."""

    def accepted(check: Callable[..., Any], *given: object) -> Any:
        try:
            return check(record, *given)
        except Miscomputed:
            raise
        except InputError:
            return None

    if own.circuit and not accepted(_same_circuit, own.circuit):
        return "circuit"
    if own.cell and record.cell:
        from qlstm_jax.nn.cells.own import agree

        cell = accepted(_same_cell, own.cell, own.circuit)
        if not (cell and agree(cell.fingerprint["first"], record.cell["first"])):
            return "cell"
    return "noise model" if own.noise and not is_same_noise(record, own) else None


def _same_circuit(record: Record, given: object) -> "Circuit":
    """``given`` as a circuit, if but for any noise it behaves as the run's own did."""
    from qlstm_jax.circuits.fingerprint import check_same
    from qlstm_jax.nn.programs import TRACING

    circuit = _as_circuit(given)
    with TRACING:
        check_same(circuit.with_noise(None), record.circuit or {})
    return circuit


def _same_cell(record: Record, given: object, circuit: "Circuit | None") -> "OwnCell":
    """The run's own cell, if ``given`` behaves as that did."""
    assert record.cell is not None
    if isinstance(given, str) and ":" not in given:
        raise InputError(
            f"cell is {given!r}, but this run used its own, {record.cell['name']}; give that as "
            "FILE.py:NAME, or in Python the class itself"
        )
    return _as_cell(given, record.settings, circuit, record.cell)


def _same_noise(record: Record, own: UserObjects, given: object) -> "Model | None":
    """The run's own noise model, if ``given`` acts as that did."""
    other = f"to test the run under other noise, give that to {command('evaluate')}"
    rates: dict[str, Any] = dict.fromkeys(NOISES, 0.0)
    settings, model = under_noise(replace(record.settings, **rates), given)
    if any(getattr(settings, name) != getattr(record.settings, name) for name in NOISES):
        raise InputError(f"the run trained under other noise; leave it out, and {other}")
    if record.noise is None and model is not None:
        raise InputError(f"this run trained under no noise model; leave it out, and {other}")
    if not is_same_noise(record, own._replace(noise=model)):
        raise InputError(
            "this noise gives other values than the run's noise model did; pass the one that the "
            f"run was trained with ({record.settings.noise}), and {other}"
        )
    return model


def is_same_noise(record: Record, own: UserObjects) -> bool:
    """Whether the run's circuits have the values under this noise model that they trained with."""
    if record.noise is None or own.noise is None:
        return record.noise is own.noise
    from qlstm_jax.circuits.fingerprint import alike

    found = noise_fingerprint(record.settings, own) or {}
    return alike(found["values"], record.noise["values"])


def file_digests(task: str, settings: Settings) -> dict[str, str]:
    """By setting, the digest of each file from which a new model takes weights."""
    given = {name: getattr(settings, name) for name in TASKS[task].files}
    paths = {n: user_path(x) for n, x in given.items() if x != getattr(type(settings), n)}
    return {
        name: _file_digest(path.resolve(), path.stat().st_size, path.stat().st_ctime_ns)
        for name, path in paths.items()
        if os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113
    }


@functools.lru_cache(maxsize=16)
def _file_digest(path: Path, *stamp: int) -> str:
    """Each member of a study asks, and the file may hold gigabytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
