"""The user's own circuit, optimiser, cell and noise model, which a run folder cannot hold.

A run records a fingerprint of each, asks for the object again, and checks that it is the same.
"""

import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from qlstm_jax.console import command, on_command_line, option, user_path
from qlstm_jax.errors import InputError, Miscomputed
from qlstm_jax.settings import CELLS, CIRCUITS, CUSTOM, NOISES, Role, Settings, cell_kind, read_toml
from qlstm_jax.settings.registry import MEMORY
from qlstm_jax.storage.record import Record
from qlstm_jax.tasks import TASKS, resolve

if TYPE_CHECKING:
    from optax import GradientTransformation as Optimizer

    from qlstm_jax.circuits import Circuit
    from qlstm_jax.circuits.noise import Model
    from qlstm_jax.nn.cells.own import OwnCell

NO_NOISE = "none"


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


def _objects_among(given: dict[str, Any]) -> dict[str, Any]:
    return {n: x for n, x in given.items() if n in UserObjects._fields and not isinstance(x, str)}


def is_no_noise(given: object) -> bool:
    """Whether ``noise=given`` asks for none."""
    return given is None or (isinstance(given, str) and given.lower() == NO_NOISE)


def as_names(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords, with the name that a run records in place of each object."""
    names = {n: getattr(x, "named_as", CUSTOM) for n, x in _objects_among(given).items()}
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
    objects = _objects_among(given)
    settings = resolve(task, preset, config, **as_names(given))
    for name in UserObjects._fields:
        if getattr(settings, name) == CUSTOM and objects.get(name) is None:
            raise InputError(f"{name} needs a name, or in Python the object itself")

    given = ({} if config is None else read_toml(config)) | given
    if not among_cells:
        check_memory(settings, given)
    optimizer = objects.get("optimizer")
    if optimizer is not None:
        _check_optimizer_type(optimizer)
        if clash := [name for name in settings.having(Role.UPDATE) if name in given]:
            raise InputError(
                f"{clash[0]} has no effect beside your own optimiser, which is the whole update "
                "rule; put it into the Optax transformation"
            )
    circuit, noise = None, settings.noise and objects.get("noise", settings.noise)
    if settings.circuit not in CIRCUITS:
        circuit = _as_circuit(objects.get("circuit", settings.circuit))
        if circuit.noise and (noise or any(getattr(settings, name) for name in NOISES)):
            raise InputError("the circuit has noise and so do the settings; give it in one place")
        # The settings hold a run's noise, so that `evaluate` can vary it.
        noise = noise or circuit.noise
        settings, circuit = _fitted_to(circuit, settings, given), circuit.with_noise(None)
    settings, model = under_noise(settings, noise) if noise is not None else (settings, None)
    if settings.cell in CELLS:
        return _with_model(settings, UserObjects(circuit, optimizer), model)

    with _trying(objects.get("cell", settings.cell)) as (own, cell):
        if not isinstance(cell, own.OwnCell):
            cell = own.examined(cell, settings.cell, settings, circuit)
    usual = resolve(task, given.get("preset") if preset is None else preset, cell=settings.cell)
    if not among_cells:
        check_reaches(cell.fingerprint, settings, usual)
    unreached = {name: getattr(usual, name) for name in out_of_reach(settings, cell.fingerprint)}
    settings = replace(settings, **unreached)
    circuit = None if settings.circuit in CIRCUITS else circuit
    return _with_model(settings, UserObjects(circuit, optimizer, cell), model)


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


def _with_model(
    settings: Settings, own: UserObjects, model: "Model | None"
) -> tuple[Settings, UserObjects]:
    """A classical cell leaves the noise model out, so that its run never asks for it."""
    if model is None or settings.noise is None or settings.classical:
        return replace(settings, noise=None), own
    own = own._replace(noise=model)
    noise_notice(settings, own)  # refuses one that matches nothing
    return settings, own


def under_noise(settings: Settings, given: object) -> tuple[Settings, "Model | None"]:
    """The settings with this noise: rates, a PennyLane model, or the FILE.py:NAME of either."""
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
    """The task's usual number, unless the user's cell has refused the first sizes tried."""
    from qlstm_jax.nn.cells.own import ANY_SIZE, Trial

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


def is_same_noise(record: Record, own: UserObjects) -> bool:
    """Whether the run's circuits have the values under this noise model that they trained with."""
    if record.noise is None or own.noise is None:
        return record.noise is own.noise
    from qlstm_jax.circuits.fingerprint import alike

    found = noise_fingerprint(record.settings, own) or {}
    return alike(found["values"], record.noise["values"])


def same_noise(record: Record, own: UserObjects, given: object) -> "Model | None":
    """The run's own noise model, if ``given`` acts as that did."""
    other = f"to test the run under other noise, give that to {command('evaluate')}"
    rates: dict[str, Any] = dict.fromkeys(NOISES, 0.0)
    clean = replace(record.settings, noise=None, **rates)
    settings, model = (clean, None) if is_no_noise(given) else under_noise(clean, given)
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


def require_noise(settings: Settings, own: UserObjects) -> None:
    """Ask for the noise model that these settings name, if it is not at hand."""
    if settings.noise and own.noise is None:
        was = "" if settings.noise == CUSTOM else f" (it was {settings.noise!r})"
        flag = option("noise", "file.py:name") if on_command_line() else "qj.load(..., noise=...)"
        raise InputError(
            f"this run used its own noise model{was}, and opening a run executes no code by "
            f"itself; pass it again with {flag}"
        )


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


def check_reaches(cell: dict[str, Any] | None, settings: Settings, usual: Settings) -> None:
    """Refuse a change from the ``usual`` settings that would not change the user's cell."""
    if cell is None:
        return
    for name, why in out_of_reach(settings, cell).items():
        if getattr(settings, name) != getattr(usual, name):
            flag = option("entangle", False) if name == "entangle" else option(name)
            raise InputError(
                f"{flag} has no effect on the cell {cell['name']}, which {why}; leave it out, or "
                "change the class"
            )


@contextmanager
def _trying(given: object) -> Iterator[tuple[Any, Any]]:
    """`nn.cells.own`, and the class that ``given`` is or names. Its trial runs on the CPU."""
    import jax

    from qlstm_jax.circuits.user_file import from_file
    from qlstm_jax.distributed.devices import choose_device
    from qlstm_jax.nn.cells import own
    from qlstm_jax.nn.programs import TRACING

    device = choose_device("cpu")  # first, since the user's code may make the first array
    cell = from_file(given, own.SOUGHT) if isinstance(given, str) else given
    with TRACING, jax.default_device(device):
        yield own, cell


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


def require(record: Record, circuit: object, cell: object) -> None:
    """Ask for whichever of the run's own circuit and cell is None."""
    settings, given = record.settings, {"circuit": circuit, "cell": cell}
    if lacking := [name for name in own_code(settings) if given[name] is None]:
        specs = {name: getattr(settings, name) for name in lacking}
        named = (n if spec == CUSTOM else f"{n} (it was {spec!r})" for n, spec in specs.items())
        flags = (option(name, "file.py:name" if on_command_line() else None) for name in lacking)
        raise InputError(
            f"this run used its own {' and '.join(named)}, and opening a run executes no code by "
            f"itself; pass {'them' if lacking[1:] else 'it'} again with {' and '.join(flags)}"
        )


def own_code(settings: Settings) -> list[str]:
    """Those of ``circuit`` and ``cell`` that are the user's own."""
    ours = {"circuit": CIRCUITS, "cell": tuple(CELLS)}
    return [name for name, known in ours.items() if getattr(settings, name) not in known]


def same_cell(record: Record, given: object, circuit: "Circuit | None") -> "OwnCell | None":
    """The run's own cell, if ``given`` behaves as that did."""
    name = record.settings.cell
    if record.cell is None:
        if given is not None and given != name:
            raise InputError(f"this run uses the built-in cell {name}; pass no cell")
        return None
    if isinstance(given, str) and ":" not in given:
        raise InputError(
            f"cell is {given!r}, but this run used its own, {record.cell['name']}; give that as "
            "FILE.py:NAME, or in Python the class itself"
        )
    with _trying(given) as (own, cell):
        return own.same(cell, name, record.cell, circuit)


def is_same_cell(record: Record, cell: "OwnCell | None", circuit: "Circuit | None") -> bool:
    """Whether a new run of this cell would be the recorded one, from its first weights on."""
    if cell is None or record.cell is None:
        return cell is record.cell
    try:
        with _trying(cell) as (own, _):
            found = own.same(cell, cell.named_as, record.cell, circuit).fingerprint
    except Miscomputed:
        raise
    except InputError:
        return False
    return own.agree(found["first"], record.cell["first"])


def same_circuit(record: Record, given: "Circuit | str | None") -> "Circuit | None":
    """``given`` as a circuit, if but for any noise it behaves as the run's own did."""
    name = record.settings.circuit
    if name in CIRCUITS:
        if given is not None and given != name:
            raise InputError(f"this run uses the preset circuit {name}; pass no circuit")
        return None
    from qlstm_jax.circuits.fingerprint import check_same
    from qlstm_jax.nn.programs import TRACING

    circuit = _as_circuit(given)
    with TRACING:
        check_same(circuit.with_noise(None), record.circuit or {})
    return circuit


def _check_optimizer_type(optimizer: object) -> None:
    if not all(callable(getattr(optimizer, name, None)) for name in ("init", "update")):
        raise InputError(
            f"optimizer is a {type(optimizer).__name__}, but it must be adam, rmsprop or an Optax "
            "transformation such as optax.sgd(0.1)"
        )


def check_optimizer_given(record: Record, optimizer: object) -> None:
    """Resuming needs an optimiser exactly if the run used its own."""
    name = record.settings.optimizer
    if name != CUSTOM:
        if optimizer is not None:
            raise InputError(f"this run uses the optimiser {name}; pass no optimizer")
    elif optimizer is None:
        raise InputError(
            "this run used its own optimiser; resume it from Python and pass that again as "
            "optimizer="
        )
    else:
        _check_optimizer_type(optimizer)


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
