"""The ``unitary`` engine: the gates that ignore the inputs are multiplied together.

That is done once for each optimiser step. A sample then costs its encoding and one matrix product
for each stretch of such gates, however deep the stretch is.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import outline, record
from qlstm_jax.circuits.dependence import parameter_forms
from qlstm_jax.circuits.encoding import leading_runs, opaque_part, reads_inputs, wire_state
from qlstm_jax.circuits.late_pennylane import Operator, QuantumScript, qml
from qlstm_jax.circuits.simulation import simulating
from qlstm_jax.circuits.tapes import is_mixed
from qlstm_jax.engines import qnode

# RX and RY are RZ in another basis. The change of basis joins the neighbouring matrices, so an
# input that is uploaded again costs one phase for each amplitude.
_TO_Z = {"RX": np.array([[1, 1], [1, -1]]) / 2**0.5, "RY": np.array([[1, -1j], [1, 1j]]) / 2**0.5}


class _Plan(NamedTuple):
    """A circuit as: a first state; then for each stage, some gates as a matrix and some singly."""

    first: list[Operator]
    stages: list[tuple[list[Operator], list[Operator]]]


def objection(circuit: Circuit) -> str | None:
    tape = outline(circuit)
    if is_mixed(tape):
        return "noise makes the circuit's evolution non-unitary"
    for i, gate in enumerate(tape.operations):
        if not gate.has_matrix and not (i == 0 and isinstance(gate, qml.operation.StatePrepBase)):
            return opaque_part(circuit) or f"{gate.name} has no matrix"
    return opaque_part(circuit)


def _plan(circuit: Circuit, gates: list[Operator]) -> _Plan:
    reads = [reads_inputs(forms) for forms in parameter_forms(circuit)]
    if gates and isinstance(gates[0], qml.operation.StatePrepBase):
        first = [0]
    else:
        first = sorted(i for run in leading_runs(gates, reads).values() for i in run)
    stages: list[tuple[list[Operator], list[Operator]]] = []
    # Slot 2s is stage s's matrix, and 2s + 1 its single gates. A gate takes the earliest slot of
    # its kind that keeps the order on its wires.
    reached = dict.fromkeys(range(circuit.n_qubits), 0)

    def place(gate: Operator, single: bool) -> None:
        slot = max(reached[wire] for wire in gate.wires)
        slot += (slot - single) % 2
        if slot // 2 == len(stages):
            stages.append(([], []))
        stages[slot // 2][single].append(gate)
        reached.update(dict.fromkeys(gate.wires, slot))

    with qml.QueuingManager.stop_recording():
        for i, gate in enumerate(gates):
            if i in first:
                continue
            if reads[i] and gate.name in _TO_Z:
                place(qml.QubitUnitary(_TO_Z[gate.name], gate.wires), False)
                place(qml.RZ(gate.data[0], gate.wires), True)
                place(qml.QubitUnitary(_TO_Z[gate.name].conj().T, gate.wires), False)
            else:
                place(gate, reads[i])
    return _Plan([gates[i] for i in first], stages)


def footprint(circuit: Circuit, copies: int, batch: int) -> int:
    states = sum(map(reads_inputs, parameter_forms(circuit))) + 2
    building = qnode.footprint(circuit, copies, 2**circuit.n_qubits)
    return building + 2 * copies * batch * states * 2**circuit.n_qubits


@functools.partial(jax.jit, static_argnums=0)
def prepare(circuit: Circuit, weights: Float[Array, "copies ..."]) -> Any:
    size = 2**circuit.n_qubits

    def matrix(gates: list[Operator]) -> Float[Array, "2*size 2*size"]:
        # Row j is the image of basis state j. XLA multiplies real matrices much faster.
        basis = jnp.eye(size, dtype=jnp.result_type(weights, 1j))
        rows = jax.vmap(lambda state: _apply(circuit, gates, state))(basis)
        real = jnp.block([[rows.real, rows.imag], [-rows.imag, rows.real]])
        return real.astype(weights.dtype)

    def one(weights: Array) -> list[Array | None]:
        tape = record(circuit, jnp.ones(circuit.n_inputs, weights.dtype), weights)  # any inputs
        stages = _plan(circuit, tape.operations).stages
        return [matrix(fused) if fused else None for fused, _ in stages]

    with simulating():
        return jax.vmap(one)(weights), weights


@functools.partial(jax.jit, static_argnums=0)
def evaluate(
    circuit: Circuit, prepared: Any, inputs: Float[Array, "copies batch inputs"]
) -> Float[Array, "copies batch outputs"]:
    def one(sample: Array, prepared: Any) -> Array:
        products, weights = prepared
        tape = record(circuit, sample, weights)
        return measure(circuit, tape.measurements, evolve(circuit, tape, products))

    with simulating():
        return jax.vmap(jax.vmap(one, in_axes=(0, None)))(inputs, prepared)


def evolve(
    circuit: Circuit, tape: QuantumScript, products: list[Any], start: Array | None = None
) -> Complex[Array, " size"]:
    """What one sample's gates make of |0⟩, or of another state, up to a global phase."""
    plan = _plan(circuit, tape.operations)
    if start is None:
        state = _first_state(circuit, plan.first)
    else:
        state = _apply(circuit, [*map(as_gate, plan.first)], start)
    for product, (_, singles) in zip(products, plan.stages, strict=True):
        if product is not None:
            parts = jnp.concatenate([state.real, state.imag]).astype(product.dtype) @ product
            state = jax.lax.complex(*jnp.split(parts, 2))
        state = _upload(circuit, singles, state)
    return state


def as_gate(op: Operator) -> Operator:
    """A state's preparation as the matrix |ψ⟩⟨0|, which is right for wires that are in |0⟩."""
    if not isinstance(op, qml.operation.StatePrepBase):
        return op
    state = jnp.ravel(op.state_vector()) + 0j
    return qml.QubitUnitary(jnp.outer(state, np.arange(len(state)) == 0), op.wires)


def _apply(circuit: Circuit, gates: list[Operator], state: Array) -> Complex[Array, " size"]:
    state = state.reshape((2,) * circuit.n_qubits)
    for gate in gates:
        state = qml.devices.qubit.apply_operation(gate, state)
    return state.reshape(-1)


def _product(pairs: list[Any]) -> Complex[Array, " size"]:
    """The Kronecker product of one pair of numbers for each wire."""
    if len(pairs) == 1:
        return jnp.stack(pairs[0]) + 0j
    half = len(pairs) // 2
    return jnp.outer(_product(pairs[:half]), _product(pairs[half:])).reshape(-1)


def _first_state(circuit: Circuit, gates: list[Operator]) -> Complex[Array, " size"]:
    wires = range(circuit.n_qubits)
    if gates and isinstance(gates[0], qml.operation.StatePrepBase):
        return jnp.asarray(gates[0].state_vector(wire_order=wires)).reshape(-1) + 0j
    return _product([wire_state([g for g in gates if g.wires[0] == wire]) for wire in wires])


def _upload(circuit: Circuit, gates: list[Operator], state: Array) -> Complex[Array, " size"]:
    if not gates or any(gate.name != "RZ" for gate in gates):
        return _apply(circuit, gates, state)
    phases: list[Any] = [1.0] * circuit.n_qubits
    for gate in gates:
        phases[gate.wires[0]] *= jnp.exp(1j * gate.data[0])
    return state * _product([(1.0, phase) for phase in phases])  # up to a global phase


def measure(circuit: Circuit, measurements: list[Any], state: Array) -> Float[Array, " outputs"]:
    if all(isinstance(m.obs, qml.Z) for m in measurements):
        shifts = [circuit.n_qubits - 1 - m.wires[0] for m in measurements]
        signs = 1 - 2 * (np.arange(len(state))[:, None] >> shifts & 1)
        probabilities = state.real**2 + state.imag**2
        return probabilities @ signs.astype(probabilities.dtype)
    state = state.reshape((2,) * circuit.n_qubits)
    return jnp.hstack([jnp.real(qml.devices.qubit.measure(m, state)) for m in measurements])
