"""What a tape's gates are opened into, and which of PennyLane's simulators runs them."""

import copy
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from qlstm_jax.circuits.checks.behaviour import options
from qlstm_jax.circuits.late_pennylane import Device, Operator, QuantumScript, qml
from qlstm_jax.circuits.values import tracers
from qlstm_jax.errors import InputError

_LAYERED = ("pennylane.templates.layers", "pennylane.templates.embeddings")
_PLAIN = "pennylane.ops.qubit.", "pennylane.ops.channel", "pennylane.ops.op_math.controlled_ops"


def is_plain(op: Operator) -> bool:
    """Whether it has no parameters, or is one of PennyLane's gates that are not made of others."""
    return not op.num_params or type(op).__module__.startswith(_PLAIN)


def open_templates(operations: Iterable[Operator], noisy: bool) -> Iterator[Operator]:
    """The gates, with templates decomposed as far as the engines and the noise need."""
    for op in operations:
        if isinstance(op, qml.Barrier | qml.Snapshot | qml.GlobalPhase | qml.Identity):
            continue  # no expectation value depends on them
        if (rotation := _as_rotation(op)) is not op:
            yield from open_templates([rotation], noisy)
            continue
        if any(hasattr(p, "toarray") for p in op.data):
            op = _dense(op)
        opened = (
            not op.has_matrix
            or _holds_iqp(op)
            or (isinstance(op, qml.ops.Adjoint) and op.num_params > 0)
            or (noisy and type(op).__module__.startswith("pennylane.templates"))
        )
        if (
            opened
            and op.has_decomposition
            and not isinstance(op, qml.operation.StatePrepBase | qml.ops.Conditional)
        ):
            yield from open_templates(_quick_to_open(op).decomposition(), noisy)
        else:
            yield op


def open_for_conditions(operations: Iterable[Operator]) -> Iterator[Operator]:
    """The gates with templates and adjoints opened, as ``qml.add_noise`` has them."""
    for op in operations:
        composite = hasattr(qml.templates, op.name) or isinstance(op, qml.ops.Adjoint)
        if composite and op.has_decomposition and not isinstance(op, qml.operation.StatePrepBase):
            yield from open_for_conditions(_quick_to_open(op).decomposition())
        else:
            yield op


def gate_names(gate_set: Any) -> set[str]:
    """The names of a noise model's ``gate_set``, which holds classes or their names."""
    listed = gate_set if isinstance(gate_set, set | frozenset | list | tuple) else [gate_set]
    names = set()
    for gate in listed:
        kind = getattr(qml, gate, None) if isinstance(gate, str) else gate
        if not (isinstance(kind, type) and issubclass(kind, qml.operation.Operator)):
            raise InputError(
                f"the noise model's gate_set holds {gate!r}; give PennyLane's gates or their "
                "names, as in {'RZ', 'SX', 'CNOT'}"
            )
        names.add(kind.__name__)
    if not ("RZ" in names and names & {"SX", "RX"} and names & {"CNOT", "CZ"}):
        raise InputError(
            f"a circuit cannot be rewritten in {', '.join(sorted(names))}; a gate_set needs RZ, "
            "one of SX and RX, and one of CNOT and CZ. For another, write the circuit in its gates"
        )
    return names


def in_gate_set(operations: Iterable[Operator], names: set[str]) -> Iterator[Operator]:
    """Each gate rewritten on its own in the gates of these names. None is merged or cancelled."""
    no_gates = (
        *(qml.operation.Channel, qml.operation.StatePrepBase, qml.Identity, qml.Barrier),
        *(qml.GlobalPhase, qml.Snapshot, qml.ops.MidMeasure, qml.ops.Conditional),
    )
    for op in operations:
        if op.name in names or isinstance(op, no_gates):
            yield op
        else:
            yield from in_gate_set(_rewritten(op), names)


def _rewritten(op: Operator) -> list[Operator]:
    """Up to a phase. PennyLane's own rules lead neither to SX nor from one of CNOT and CZ."""
    wires = op.wires
    match op.name:
        case "Hadamard":
            return [qml.RZ(np.pi / 2, wires), qml.SX(wires), qml.RZ(np.pi / 2, wires)]
        case "RX":
            return [qml.H(wires), qml.RZ(op.data[0], wires), qml.H(wires)]
        case "RY":
            turn = qml.RZ(op.data[0] + np.pi, wires)
            return [qml.SX(wires), turn, qml.SX(wires), qml.RZ(np.pi, wires)]
        case "SX":
            return [qml.RX(np.pi / 2, wires)]
        case "CNOT":
            return [qml.H(wires[1]), qml.CZ(wires), qml.H(wires[1])]
        case "CZ":
            return [qml.H(wires[1]), qml.CNOT(wires), qml.H(wires[1])]
    if not op.has_decomposition:
        raise InputError(
            f"PennyLane cannot rewrite {op.name} in the noise model's gate_set; add it to the set, "
            "or write it with standard gates"
        )
    return op.decomposition()


def _holds_iqp(op: Operator) -> bool:
    """That template keeps its weights as an option, where they cannot be followed."""
    inner = (part for part in options(op) if isinstance(part, qml.operation.Operator))
    return isinstance(op, qml.IQP) or any(map(_holds_iqp, inner))


def _dense(op: Operator) -> Operator:
    """JAX cannot hold SciPy's sparse matrices."""
    if isinstance(op, qml.StatePrep):
        return qml.StatePrep(op.data[0].toarray().ravel(), op.wires)
    return qml.QubitUnitary(
        op.matrix() if op.has_matrix else op.sparse_matrix().toarray(), op.wires
    )


def _as_rotation(op: Operator) -> Operator:
    """Evolution under one Pauli word as a rotation, also inside a control, a power or a product."""
    if type(op) is qml.ops.Prod:
        parts = list(map(_as_rotation, op.operands))
        return op if all(map(operator.is_, parts, op.operands)) else qml.prod(*parts)
    if isinstance(op, qml.ops.Controlled | qml.ops.Adjoint | qml.ops.Pow):
        base = _as_rotation(op.base)
        if isinstance(op, qml.ops.Pow) and isinstance(base, qml.ops.Exp):
            return as_trained(qml.pow(base, op.z))[0] if tracers(base) else op
        if base is op.base:
            return op
        if isinstance(op, qml.ops.Adjoint):
            return qml.adjoint(base, lazy=False)
        if isinstance(op, qml.ops.Pow):
            return qml.pow(base, op.z)
        return qml.ctrl(base, op.control_wires, op.control_values)
    if not isinstance(op, qml.ops.Evolution):
        return op
    if len(terms := op.base.pauli_rep or {}) != 1:
        # An Evolution leaves its Hamiltonian's coefficients out of its parameters.
        return qml.exp(op.base, -1j * op.data[0]) if op.base.num_params else op
    ((word, factor),) = terms.items()
    if not word:
        return qml.GlobalPhase(factor.real * op.data[0])
    return qml.PauliRot(2 * factor.real * op.data[0], "".join(word.values()), [*word])


def as_trained(op: Operator) -> list[Operator]:
    """PennyLane takes RX(a) ** z for RX(a z) if a is trained, and else for the principal root."""
    trained = isinstance(op, qml.ops.Pow) and any(isinstance(p, jax.Array) for p in op.data)
    if trained and isinstance(op.base, qml.ops.Exp):  # whose power PennyLane fails to list
        return [qml.exp(op.base.base, op.base.coeff * op.z)]
    return op.decomposition() if trained and op.z % 1 and op.has_decomposition else [op]


def _quick_to_open(op: Operator) -> Operator:
    """A template indexes its parameters once a gate, which NumPy does far faster than eager JAX."""
    traced = any(isinstance(p, jax.core.Tracer) for p in jax.tree.leaves(op.data))
    if traced or not type(op).__module__.startswith(_LAYERED):
        return op
    op = copy.copy(op)
    op.data = tuple(np.asarray(p) if isinstance(p, jax.Array) else p for p in op.data)
    return op


def simulator_for(tape: QuantumScript) -> Device:
    """``default.qubit``, or ``default.mixed`` if the tape needs a density matrix."""
    # A fixed seed, because the default draws one from NumPy's global generator.
    return qml.device("default.mixed" if is_mixed(tape) else "default.qubit", seed=0)


def is_mixed(tape: QuantumScript) -> bool:
    """Whether the tape needs a density matrix."""
    return any(
        isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix) for op in tape.operations
    )
