"""A circuit's tape as the few kinds of gate that the kernel has, or the reason why it cannot be.

A gate with parameters is decomposed by PennyLane until only RX, RY and RZ have any. Every other
operation must be a constant: a unitary matrix, or a channel.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex

from qlstm_jax.circuits.circuit import Circuit, record
from qlstm_jax.circuits.dependence import Form, all_forms, follow, varying
from qlstm_jax.circuits.late_pennylane import Operator, QuantumScript, qml
from qlstm_jax.circuits.values import in_numpy, tracers, with_values

Wires = tuple[int, ...]
Word = tuple[tuple[int, str], ...]
"""A Pauli word: each wire with X, Y or Z."""

# The most wires of a matrix. A channel's acts on two copies of its wires.
_MOST_WIRES = 6
_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


class Unsupported(Exception):
    """The kernel cannot run the circuit exactly. The message says why."""


class Gate(NamedTuple):
    """One of the kernel's gates.

    ``X``, ``Y`` and ``Z`` are rotations by ``numbers[0]``. ``state`` sets its wires' amplitudes,
    whose real and imaginary parts alternate in ``numbers``. A ``unitary`` has a matrix, and a
    ``channel`` the matrix that acts on a flattened density matrix. ``CNOT`` and ``SWAP`` have none.
    """

    kind: str
    wires: Wires
    numbers: Sequence[Form] = ()
    matrix: Complex[np.ndarray, "size size"] = np.ones((1, 1))


class Gates(NamedTuple):
    """A circuit: its wires, its gates, and each output as a sum of Pauli words."""

    wires: Wires
    gates: list[Gate]
    outputs: list[dict[Word, float]]
    measured: Wires = ()
    """If there are any, the outputs are the probabilities of these wires' outcomes instead."""


def read(circuit: Circuit) -> Gates:
    """The circuit's gates. Raises `Unsupported`."""

    def trace(inputs: Array, weights: Array) -> tuple[Wires, list[Any], list[Any]]:
        tape = record(circuit, inputs, weights)
        operations = elementary(tape)
        if stray := {wire for op in operations for wire in op.wires} - set(tape.wires):
            raise Unsupported(f"a gate's decomposition borrows wire {stray.pop()}")
        numbered = [(op, numbers(op)) for op in operations]
        return tuple(sorted(tape.wires)) or (0,), numbered, tape.measurements

    wires, numbered, measurements = follow(trace, circuit.n_inputs, circuit.weight_shape)
    with qml.QueuingManager.stop_recording():
        gates = [_gate(op, all_forms(own)) for op, own in numbered]
        if isinstance(measurements[0], qml.measurements.ProbabilityMP):
            return Gates(wires, gates, [], tuple(measurements[0].wires))
        return Gates(wires, gates, [pauli_words(m.obs) for m in measurements])


def _is_state(op: Operator) -> bool:
    return isinstance(op, qml.StatePrep | qml.BasisState)


def elementary(tape: QuantumScript) -> list[Operator]:
    """The gates, decomposed until only rotations have traced angles. Raises `Unsupported`."""
    first = [op for op in tape.operations[:1] if _is_state(op)]
    with qml.QueuingManager.stop_recording():
        return [*first, *_decomposed(tape.operations[len(first) :], set())]


def _decomposed(operations: Iterable[Operator], trusted: set[Any] | None) -> Iterator[Operator]:
    """``trusted`` has the kinds of gate that passed `_check_angles`, or is None inside one."""
    for op in operations:
        if axis(op) or isinstance(op, qml.operation.Channel):
            yield op
        elif isinstance(op, qml.GlobalPhase | qml.Identity | qml.Barrier):
            continue
        elif isinstance(op, qml.ops.MidMeasure | qml.ops.Conditional):
            raise Unsupported("the circuit measures a wire before its end")
        elif isinstance(op, qml.operation.StatePrepBase):
            raise Unsupported(f"{op.name} prepares a state that is not the circuit's first")
        else:
            angles = (traced := tracers(op)) and all(np.ndim(p) == 0 for p in op.data)
            if op.has_matrix and len(op.wires) <= _MOST_WIRES and not angles:
                yield op
                continue
            parts = _decomposition(op)
            moving = tuple(isinstance(p, jax.core.Tracer) for p in op.data)
            kind = type(op), op.name, len(op.wires), moving, len(traced)
            if trusted is not None and traced and (kind not in trusted or hasattr(op, "operands")):
                _check_angles(op)
                trusted.add(kind)
            yield from _decomposed(parts, None)


def _decomposition(op: Operator) -> list[Operator]:
    if isinstance(op, qml.ops.Controlled) and len(op.control_wires) > 1 and axis(op.base):
        # PennyLane has none. The controls reverse half of the turn, which otherwise cancels.
        turn, wire = type(op.base), op.base.wires[0]
        reverser = qml.Z(wire) if turn is qml.RX else qml.X(wire)
        flip = qml.ctrl(reverser, op.control_wires, op.control_values)
        return [turn(op.data[0] / 2, wire), flip, turn(-op.data[0] / 2, wire), flip]
    try:  # `has_decomposition` denies some that exist
        return op.decomposition()
    except Exception:  # some need the values that JAX traces
        raise Unsupported(f"PennyLane cannot decompose {op.name} into smaller gates") from None


def _check_angles(op: Operator) -> None:
    """Refuse a decomposition that finds its angles from the gate's matrix, as Euler's angles, say.

    Their derivatives are singular at some values, where the gate's own are not.
    """
    if any(np.ndim(p) for p in (*op.data, *tracers(op))):
        raise Unsupported(f"{op.name} is made from an array that is not a constant")

    def parts(angles: Array, _: Array) -> list[Operator]:
        return list(_decomposed(_decomposition(with_values(op, angles)), None))

    if any(form.slopes is None for form in varying(follow(parts, len(tracers(op)), (0,)))):
        raise Unsupported(f"the decomposition of {op.name} is not linear in its angles")


def numbers(op: Operator) -> list[Array]:
    """The array, if any, whose elements are the ``numbers`` of an `elementary` gate."""
    if not _is_state(op):
        return list(op.data) if axis(op) else []
    amplitudes = jnp.asarray(op.state_vector()).reshape(-1)
    if jnp.iscomplexobj(amplitudes):
        return [jnp.stack([amplitudes.real, amplitudes.imag], axis=1)]
    return [jnp.stack([amplitudes, np.zeros(len(amplitudes))], axis=1)]


def _gate(op: Operator, forms: list[Form]) -> Gate:
    wires = tuple(op.wires)
    if forms:
        return Gate(axis(op) or "state", wires, forms)
    if type(op) in (qml.CNOT, qml.SWAP):
        return Gate(op.name, wires)
    if varying(op):
        raise Unsupported(f"{op.name} depends on the inputs or the weights, and is no rotation")
    op = in_numpy(op)
    with jax.enable_x64(True), jax.core.eval_context():
        if isinstance(op, qml.operation.Channel):
            if 2 * len(wires) > _MOST_WIRES:
                raise Unsupported(f"{op.name} acts on more than {_MOST_WIRES // 2} wires")
            kraus = np.array(op.kraus_matrices(), complex)
            return Gate("channel", wires, matrix=np.sum([np.kron(k, k.conj()) for k in kraus], 0))
        matrix = np.array(op.matrix(), complex)
    # Having a matrix does not make an operation unitary, and only what is can be undone.
    if not np.allclose(matrix.conj().T @ matrix, np.eye(len(matrix)), rtol=0, atol=1e-11):
        raise Unsupported(f"{op.name} is not unitary")
    return Gate("unitary", wires, matrix=matrix)


def pauli_words(observable: Operator) -> dict[Word, float]:
    """An observable that `follow` gave, as a sum."""
    if forms := varying(observable):
        cause = "inputs" if any(form.inputs for form in forms) else "weights"
        raise Unsupported(f"an observable depends on the {cause}")
    observable = in_numpy(observable)
    if observable.pauli_rep is not None:
        terms = {tuple(word.items()): complex(c) for word, c in observable.pauli_rep.items()}
    elif observable.has_matrix and len(observable.wires) <= _MOST_WIRES:
        terms = _expansion(np.array(observable.matrix(), complex), tuple(observable.wires))
    else:
        raise Unsupported(
            f"the observable {observable.name} is neither a sum of Pauli words nor a matrix on at "
            f"most {_MOST_WIRES} wires"
        )
    if any(abs(factor.imag) > 1e-12 for factor in terms.values()):
        raise Unsupported(f"the observable {observable.name} is not Hermitian")
    return {word: factor.real for word, factor in terms.items() if factor.real}


def _expansion(matrix: np.ndarray, wires: Wires) -> dict[Word, complex]:
    """A matrix as Σ Tr(P M) P / 2ⁿ over the Pauli words P."""
    factors = matrix.reshape((2,) * 2 * len(wires))
    for left in range(len(wires), 0, -1):
        factors = np.tensordot(factors, _PAULIS / 2, ([0, left], [2, 1]))
    return {
        tuple((wire, " XYZ"[p]) for wire, p in zip(wires, index, strict=True) if p): complex(factor)
        for index, factor in np.ndenumerate(factors)
    }


def axis(op: Operator) -> str | None:
    """The axis of a plain rotation."""
    return {qml.RX: "X", qml.RY: "Y", qml.RZ: "Z"}.get(type(op))
