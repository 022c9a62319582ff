"""Noise, by three rates or by a PennyLane model: which channels act, and where."""

import io
import pickle
import pkgutil
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import cloudpickle
import jax

from qlstm_jax.circuits.checks.behaviour import structure
from qlstm_jax.circuits.late_pennylane import Operator, QuantumScript, qml
from qlstm_jax.circuits.tapes import gate_names, in_gate_set, open_for_conditions
from qlstm_jax.circuits.values import tracers
from qlstm_jax.errors import InputError

_READOUT = "the read-out"
_NEEDS_VALUES = jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError
_CONVERTED = (
    "Warning: qml.from_qiskit_noise swaps the wires of a two-qubit error, and gives a gate the "
    "errors of both its directions; the docs' page on noise models shows how to avoid that. "
)


@dataclass(frozen=True, kw_only=True)
class Noise:
    """Hardware-like noise, simulated exactly by ``default.mixed``.

    A wire is depolarised and then damped after each multi-qubit gate on it, and after each run of
    single-qubit gates, which hardware performs as one gate.

    - ``depolarizing`` is the probability of ``qml.DepolarizingChannel``.
    - ``amplitude_damping`` is the probability of ``qml.AmplitudeDamping``.
    - ``readout_error`` is the probability that a measured bit is flipped, at most 0.5.

    >>> import qlstm_jax as qj
    >>> qj.circuits.chain(2).with_noise(qj.Noise(depolarizing=0.01)).noise
    Noise(depolarizing=0.01, amplitude_damping=0.0, readout_error=0.0)
    """

    depolarizing: float = 0.0
    amplitude_damping: float = 0.0
    readout_error: float = 0.0

    def __post_init__(self) -> None:
        for name, most in (("depolarizing", 1), ("amplitude_damping", 1), ("readout_error", 0.5)):
            value: Any = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) <= most):
                raise InputError(f"{name}={value!r}: give a probability from 0 to {most}")


def add_noise(tape: QuantumScript, noise: Noise) -> QuantumScript:
    """The tape with the noise's channels in their places."""
    operations: list[Operator] = []
    in_a_run: dict[int, None] = {}

    def disturb(wires: list[int]) -> None:
        for wire in wires:
            in_a_run.pop(wire, None)
            if noise.depolarizing:
                operations.append(qml.DepolarizingChannel(noise.depolarizing, wires=wire))
            if noise.amplitude_damping:
                operations.append(qml.AmplitudeDamping(noise.amplitude_damping, wires=wire))

    with qml.QueuingManager.stop_recording():
        for operation in tape.operations:
            if len(operation.wires) == 1:
                operations.append(operation)
                in_a_run[operation.wires[0]] = None
            else:
                disturb([wire for wire in operation.wires if wire in in_a_run])
                operations.append(operation)
                disturb(list(operation.wires))
        disturb(list(in_a_run))
        # A flip of the measured bit shrinks that qubit's Pauli expectation by 1 - 2p, in whichever
        # basis it is measured. This channel does the same for all bases at once.
        if noise.readout_error:
            operations += [
                qml.DepolarizingChannel(1.5 * noise.readout_error, w) for w in tape.wires
            ]
    return qml.tape.QuantumScript(operations, tape.measurements)


@dataclass(frozen=True, eq=False)
class Model:
    """A ``qml.NoiseModel`` as a circuit holds it, since PennyLane's own cannot be hashed."""

    source: Any

    def __post_init__(self) -> None:
        if not isinstance(self.source, qml.NoiseModel):
            kind = type(self.source)
            name = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
            raise InputError(
                f"noise is a {name}; give a qj.Noise, as qj.Noise(depolarizing=0.01), or a "
                "qml.NoiseModel. The docs' page on noise models makes one of a Qiskit device"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        _Pickler(file := io.BytesIO()).dump(self.source)
        return _unpickled, (file.getvalue(),)

    def gates(self, tape: QuantumScript) -> list[Operator]:
        """The gates that the conditions see."""
        gates = open_for_conditions(tape.operations)
        if (gate_set := self.source.metadata.get("gate_set")) is not None:
            gates = in_gate_set(gates, gate_names(gate_set))
        return [gate for gate in gates if not isinstance(gate, qml.GlobalPhase | qml.Snapshot)]

    def effects(self, part: Any) -> list[list[Operator]]:
        """What each condition that matches this gate or measurement applies."""
        measured = isinstance(part, qml.measurements.MeasurementProcess)
        rules = self.source.meas_map if measured else self.source.model_map
        try:
            return [
                qml.tape.make_qscript(function)(part, **self.source.metadata).operations
                for condition, function in rules.items()
                if condition(part)
            ]
        except Exception as error:
            cause, remedy = f"{type(error).__name__}: {error}", "correct the model or the circuit"
            if isinstance(error, _NEEDS_VALUES):
                cause = "it needs an angle's value, which JAX traces"
                remedy = "use jax.numpy in place of numpy, and jnp.where in place of if"
            raise InputError(
                f"the noise model fails on {_named(part)} ({cause}); {remedy}"
            ) from error

    def apply(self, tape: QuantumScript) -> QuantumScript:
        """What ``qml.add_noise`` makes of the tape, but as one tape, and right under tracing too.

        That takes a traced gate's copy for another gate, and then applies both.
        """
        operations = []
        for gate in self.gates(tape):
            noisy = [gate]
            for added in self.effects(gate):
                places = (i for i, other in enumerate(added) if _is_copy(gate, other))
                if (place := next(places, None)) is None:
                    noisy = [*noisy, *added]
                else:
                    noisy = [*added[:place], *noisy, *added[place + 1 :]]
            operations += noisy
        operations += self._readout(tape.measurements)
        if stray := {wire for op in operations for wire in op.wires} - set(tape.wires):
            raise InputError(
                f"the noise model acts on wire {stray.pop()!r}, and the circuit has only "
                f"{tape.wires.tolist()}; let each function act on the wires of its gate"
            )
        return qml.tape.QuantumScript(operations, tape.measurements)

    def _readout(self, measurements: list[Any]) -> list[Operator]:
        """One list of channels that gives every measurement its own read-out noise."""
        joined: list[Operator] = []
        settled: dict[Any, list[Operator]] = {}
        for measurement in measurements:
            added = [op for effect in self.effects(measurement) for op in effect]
            joined += [op for op in added if not settled.keys() & set(op.wires)]
            for wire in {*measurement.wires, *(wire for op in added for wire in op.wires)}:
                here = [op for op in added if wire in op.wires]
                before = settled.setdefault(wire, here)
                if len(here) != len(before) or not all(map(qml.equal, here, before)):
                    raise InputError(
                        f"the noise model reads wire {wire!r} with other errors in "
                        f"{_named(measurement)} than in an earlier output; let its meas_map give "
                        "each wire the same channels in every measurement that has that wire"
                    )
        return joined

    def coverage(self, tapes: Iterable[QuantumScript]) -> str:
        """A sentence on what gets noise. A model whose conditions are never met is refused."""
        parts = [part for tape in tapes for part in (*self.gates(tape), *tape.measurements)]
        hit, missed = list[Any](), list[Any]()
        for part in parts:
            (hit if self.effects(part) else missed).append(part)
        kinds = dict.fromkeys(map(_kind, hit))
        if self.source.meas_map and _READOUT not in kinds:
            raise InputError(
                "no condition in the noise model's meas_map matches a measurement; those are "
                "qml.expval, which qml.noise.meas_eq(qml.expval) matches"
            )
        if not kinds or (self.source.model_map and list(kinds) == [_READOUT]):
            seen = dict.fromkeys(_named(part) for part in parts if _kind(part) != _READOUT)
            raise InputError(
                f"no condition of the noise model matches any gate. They see {_listed(seen)}; "
                "name those, or give the model a gate_set to have the circuit rewritten in others"
            )
        spared = dict.fromkeys(_named(p) if _kind(p) in kinds else _kind(p) for p in missed)
        notice = f"The noise model acts on {_listed(kinds)}"
        notice += f", and not on {_listed(spared)}." if spared else "."
        return _CONVERTED + notice if self._has_converted_pairs() else notice

    def _has_converted_pairs(self) -> bool:
        """The converter's functions go by names such as ``QubitChannel(…, num_wires=2)``."""
        names = (getattr(function, "__name__", "") for function in self.source.model_map.values())
        return any(name.endswith("num_wires=2)") for name in names)


class _Pickler(cloudpickle.Pickler):
    """What ``qml.noise.partial_wires`` makes refers to a transform, which cannot be pickled."""

    def reducer_override(self, obj: object) -> Any:
        if obj is qml.map_wires:
            return pkgutil.resolve_name, ("pennylane:map_wires",)
        return super().reducer_override(obj)


def _unpickled(source: bytes) -> Model:
    return Model(pickle.loads(source))


def _is_copy(gate: Operator, other: Operator) -> bool:
    if traced := list(map(id, tracers(gate))):
        return traced == list(map(id, tracers(other))) and structure(gate) == structure(other)
    return qml.equal(gate, other)


def _listed(names: Iterable[str]) -> str:
    return textwrap.shorten(", ".join(names), 160, placeholder=" and more")


def _kind(part: Any) -> str:
    return part.name if isinstance(part, qml.operation.Operator) else _READOUT


def _named(part: Any) -> str:
    return f"{_kind(part)} {part.wires.tolist()}"
