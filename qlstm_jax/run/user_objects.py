"""The user's own circuit, optimiser and cell, which a run folder cannot hold.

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

from qlstm_jax.console import on_command_line, option, user_path
from qlstm_jax.errors import InputError, Miscomputed
from qlstm_jax.settings import CELLS, CIRCUITS, CUSTOM, Role, Settings, cell_kind, read_toml
from qlstm_jax.storage.folder import Record
from qlstm_jax.tasks import TASKS, resolve

if TYPE_CHECKING:
    from optax import GradientTransformation as Optimizer

    from qlstm_jax.circuits import Circuit
    from qlstm_jax.nn.cells.own import OwnCell


class UserObjects(NamedTuple):
    """The settings that take an object in place of a name. Each is None if the run uses ours."""

    circuit: "Circuit | None" = None
    optimizer: "Optimizer | None" = None
    cell: "OwnCell | None" = None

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


def as_names(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords, with the name that a run records in place of each object."""
    return given | {n: getattr(x, "named_as", CUSTOM) for n, x in _objects_among(given).items()}


def separate(
    task: str,
    preset: str | None,
    config: str | os.PathLike | None,
    given: dict[str, Any],
    among_cells: bool = False,
) -> tuple[Settings, UserObjects]:
    """``train``'s keywords as plain settings, and the user's circuit, optimiser and cell.

    A setting that cannot reach the user's cell is refused. ``among_cells`` leaves it to the others.
    """
    objects = _objects_among(given)
    settings = resolve(task, preset, config, **as_names(given))
    for name in UserObjects._fields:
        if getattr(settings, name) == CUSTOM and objects.get(name) is None:
            raise InputError(f"{name} needs a name, or in Python the object itself")

    given = ({} if config is None else read_toml(config)) | given
    optimizer = objects.get("optimizer")
    if optimizer is not None:
        _check_optimizer_type(optimizer)
        if clash := [name for name in settings.having(Role.UPDATE) if name in given]:
            raise InputError(
                f"{clash[0]} has no effect beside your own optimiser, which is the whole update "
                "rule; put it into the Optax transformation"
            )
    circuit = None
    if settings.circuit not in CIRCUITS:
        circuit = _as_circuit(objects.get("circuit", settings.circuit))
        settings, circuit = _fitted_to(circuit, settings, given), circuit.with_noise(None)
    if settings.cell in CELLS:
        return settings, UserObjects(circuit, optimizer)

    with _trying(objects.get("cell", settings.cell)) as (own, cell):
        if not isinstance(cell, own.OwnCell):
            cell = own.examined(cell, settings.cell, settings, circuit)
    usual = resolve(task, given.get("preset") if preset is None else preset)
    if not among_cells:
        check_reaches(cell.fingerprint, settings, usual)
    unreached = {name: getattr(usual, name) for name in out_of_reach(settings, cell.fingerprint)}
    settings = replace(settings, **unreached)
    return settings, UserObjects(None if settings.circuit in CIRCUITS else circuit, optimizer, cell)


def _fitted_to(circuit: "Circuit", settings: Settings, given: dict[str, Any]) -> Settings:
    """The settings, with the qubits and the noise of the user's circuit."""
    if given.get("qubits", circuit.n_qubits) != circuit.n_qubits or "circuit_layers" in given:
        raise InputError(
            f"qubits and circuit_layers shape only the preset circuits, and yours has "
            f"{circuit.n_qubits} qubits and its own layers; leave them out"
        )
    if circuit.noise is not None:  # the settings hold a run's noise, so that `evaluate` can vary it
        noise = asdict(circuit.noise)
        if any(getattr(settings, name) for name in noise):
            raise InputError("the circuit has noise and so do the settings; give it in one place")
        settings = replace(settings, **noise)
    return replace(settings, qubits=circuit.n_qubits)


def out_of_reach(settings: Settings, cell: dict[str, Any]) -> dict[str, str]:
    """The settings that mean nothing to the user's cell, each with the reason."""
    kind = cell_kind(settings.cell, cell)
    ignores = [name for name in kind.ignores if name != "qubits" or settings.hidden_size]
    how = "does not use" if "qubits" in kind.ignores else "uses only the width of"
    found = dict.fromkeys(ignores, f"{how} the circuit that it is given")
    if kind.classical:
        found |= dict.fromkeys(settings.having(Role.CIRCUIT), "has no qj.QuantumLayer")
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
    """The run's own circuit, if ``given`` behaves as that did."""
    name = record.settings.circuit
    if name in CIRCUITS:
        if given is not None and given != name:
            raise InputError(f"this run uses the preset circuit {name}; pass no circuit")
        return None
    from qlstm_jax.circuits.fingerprint import check_same
    from qlstm_jax.nn.programs import TRACING

    circuit = _as_circuit(given)
    if circuit.noise is not None:
        if any(getattr(record.settings, name) != p for name, p in asdict(circuit.noise).items()):
            raise InputError(
                "this circuit has other noise than the run; pass it without noise, and give "
                "`evaluate` the noise that you want"
            )
        circuit = circuit.with_noise(None)
    with TRACING:
        check_same(circuit, record.circuit or {})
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
