"""Three ways to take a step from the kept wires' state, named after the engines they build on.

Each is an `Engine` whose inputs are the circuit's and then the carry. Its outputs are the circuit's
and then the next carry, but only the probabilities if the circuit is measured in a basis.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import derived, outline, record
from qlstm_jax.circuits.encoding import Bloch, probe_gates, suggest_basis
from qlstm_jax.circuits.late_pennylane import QuantumScript, qml
from qlstm_jax.circuits.simulation import results, simulating
from qlstm_jax.engines import polynomial, unitary
from qlstm_jax.engines.memory.carry import Kept

_MOST_COEFFICIENTS, _MOST_UNITARY_QUBITS = 2**20, 10


def _gives_probabilities(tape: QuantumScript) -> bool:
    return isinstance(tape.measurements[0], qml.measurements.ProbabilityMP)


def _started(circuit: Circuit, wires: tuple[int, ...], inputs: Any, weights: Any) -> QuantumScript:
    """The circuit from a product state of the kept wires, with two more inputs for each of them.

    It measures all their Pauli words too.
    """
    tape = record(circuit, inputs[: circuit.n_inputs], weights)
    first = probe_gates(wires, inputs[circuit.n_inputs :])
    paulis = [[p(wire) for p in (qml.I, qml.X, qml.Y, qml.Z)] for wire in wires]
    words = [qml.expval(qml.prod(*w or [qml.I(0)])) for w in itertools.product(*paulis)]
    measurements = tape.measurements + ([] if _gives_probabilities(tape) else words)
    return qml.tape.QuantumScript(first + tape.operations, measurements)


@dataclass(frozen=True)
class Polynomial:
    """A step is linear in the carry r, and a polynomial in the inputs: Σₜ φₜ(x) Tₜ r.

    So each kept wire is one more axis of probes, and T is found once for each optimiser step.
    """

    kept: Kept

    def objection(self, circuit: Circuit) -> str | None:
        if self.kept.pure:
            return "the state stays pure, and has fewer amplitudes than Pauli words"
        if isinstance(basis := suggest_basis(circuit), str):
            return basis
        gates = outline(circuit).operations
        encoded = (
            [gates[run[0]].wires[0] for run in basis.encoders] if isinstance(basis, Bloch) else []
        )
        if set(encoded) & set(self.kept.wires):
            return "a kept wire takes an input that is not a rotation's angle"
        if (count := math.prod(basis.sizes) * self.kept.size**2) > _MOST_COEFFICIENTS:
            return f"{count:,} coefficients are too many"
        return polynomial.objection(circuit)

    def footprint(self, circuit: Circuit, copies: int, batch: int) -> int:
        probes = polynomial.terms(circuit) * self.kept.size
        preparing = polynomial.simulator(circuit).footprint(circuit, copies, probes)
        matrix = self.kept.size * (self.kept.size + circuit.n_outputs)
        return preparing + 4 * copies * matrix * (batch + polynomial.terms(circuit))

    def prepare(self, circuit: Circuit, weights: Float[Array, "copies ..."]) -> Any:
        """Each term's matrix, from the carry to the results, is flattened into its outputs."""
        basis, wires = polynomial.basis_of(circuit), self.kept.wires
        probed = basis.probed(circuit)
        started = derived(probed, _started, wires, probed.n_inputs + 2 * len(wires))
        bases = basis, Bloch(((),) * len(wires), arctan=False)
        run = polynomial.simulator(started).evaluate
        found = polynomial.coefficients(started, bases, run, weights)
        matrices = found.reshape(len(weights), polynomial.terms(circuit), -1)
        return polynomial.Prepared(matrices, weights)

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def evaluate(self, circuit: Circuit, prepared: polynomial.Prepared, inputs: Array) -> Array:
        def one(prepared: polynomial.Prepared, x: Array, carry: Array) -> Array:
            features = polynomial.basis_of(circuit).features(circuit, x, prepared.weights)
            terms = _kron([feature.astype(x.dtype) for feature in features])
            matrix = jnp.matmul(prepared.coefficients.T, terms, precision="highest")
            matrix = matrix.reshape(self.kept.size, -1, len(x))
            # XLA's CPU reductions are slow, and a broadcast's gradient would be one.
            repeated = jax.lax.concatenate([carry.T[:, None]] * matrix.shape[1], 1)
            return functools.reduce(jnp.add, jnp.unstack(matrix * repeated)).T

        # Cut in the shape in which the cell joined them, so that XLA can drop the data's gradient.
        x, carry = jnp.split(inputs.swapaxes(0, 1), [circuit.n_inputs], axis=2)
        return jax.vmap(one, (0, 1, 1))(prepared, x, carry)


def _kron(factors: list[Float[Array, "_ batch"]]) -> Float[Array, "product batch"]:
    """As `polynomial.kron`. Its gradient is matrix products, which XLA does faster than sums."""
    places = np.indices([*map(len, factors)]).reshape(len(factors), -1)
    spread = (
        jnp.matmul(np.eye(len(factor), dtype=factor.dtype)[rows], factor, precision="highest")
        for factor, rows in zip(factors, places, strict=True)
    )
    return functools.reduce(jnp.multiply, spread)


def _measured(tape: QuantumScript, state_of: Callable[..., Array]) -> Float[Array, " outputs"]:
    """From the density matrices of some wires. PennyLane's own way takes the roots of the
    probabilities, and so has no gradient where one is 0."""
    outputs = [
        jnp.diag(state_of(*m.wires))
        if m.obs is None
        else (qml.matrix(m.obs, wire_order=m.wires).T * state_of(*m.wires)).sum()
        for m in tape.measurements
    ]
    return jnp.hstack(outputs).real


@dataclass(frozen=True)
class _OnEachSample:
    kept: Kept

    def step(self, circuit: Circuit, prepared: Any, x: Array, carry: Array) -> tuple[Array, Array]:
        """One sample's outputs, and its kept wires' next amplitudes or density matrix."""
        raise NotImplementedError

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def evaluate(self, circuit: Circuit, prepared: Any, inputs: Array) -> Array:
        def one(sample: Array, prepared: Any) -> Array:
            outputs, state = self.step(circuit, prepared, *jnp.split(sample, [circuit.n_inputs]))
            if _gives_probabilities(outline(circuit)):
                return outputs
            return jnp.concatenate([outputs, self.kept.carry(state)]).astype(sample.dtype)

        with simulating():
            return jax.vmap(jax.vmap(one, in_axes=(0, None)))(inputs, prepared)


class Unitary(_OnEachSample):
    """Without noise, the gates act on a pure state, or else on each basis state of the kept wires.

    If those become the columns of V, all the wires end in the state V ρ V†. Only its partial traces
    are formed, on the kept wires and on those of each output.
    """

    def objection(self, circuit: Circuit) -> str | None:
        if circuit.n_qubits > _MOST_UNITARY_QUBITS:
            return f"dense matrices cost more than gates beyond {_MOST_UNITARY_QUBITS} qubits"
        return unitary.objection(circuit)

    def footprint(self, circuit: Circuit, copies: int, batch: int) -> int:
        if self.kept.pure:
            return unitary.footprint(circuit, copies, batch)
        traces = sum(4 ** len(wires) for wires in {m.wires for m in outline(circuit).measurements})
        columns = 3 * 2 ** len(self.kept.wires)
        return unitary.footprint(circuit, copies, batch * columns) + 4 * copies * batch * traces

    def prepare(self, circuit: Circuit, weights: Float[Array, "copies ..."]) -> Any:
        return unitary.prepare(circuit, weights)

    def step(self, circuit: Circuit, prepared: Any, x: Array, carry: Array) -> tuple[Array, Array]:
        products, weights = prepared
        tape = record(circuit, x, weights)
        evolve = functools.partial(unitary.evolve, circuit, tape, products)
        if self.kept.pure:
            state = evolve(self.kept.amplitudes(carry))
            return unitary.measure(circuit, tape.measurements, state), state
        rho = self.kept.matrix(carry)
        columns = jax.vmap(evolve)(self.kept.basis_states(circuit.n_qubits, rho.dtype))
        both = (rho.T @ columns, columns.conj())

        @functools.cache
        def state_of(*wires: int) -> Array:
            left, right = (side.T.reshape(*(2,) * circuit.n_qubits, -1) for side in both)
            left, right = (jnp.moveaxis(a, wires, range(len(wires))) for a in (left, right))
            return left.reshape(2 ** len(wires), -1) @ right.reshape(2 ** len(wires), -1).T

        return _measured(tape, state_of), state_of(*self.kept.wires)


class QNode(_OnEachSample):
    """PennyLane's simulator starts from the state, and gives the next one."""

    def objection(self, circuit: Circuit) -> None:
        return None

    def footprint(self, circuit: Circuit, copies: int, batch: int) -> int:
        gates = outline(circuit).operations
        # The simulator takes another wire for each measurement before the end.
        wires = circuit.n_qubits + sum(isinstance(gate, qml.ops.MidMeasure) for gate in gates)
        return 4 * copies * batch * (len(gates) + 2) * (2 if self.kept.pure else 4) ** wires

    def prepare(self, circuit: Circuit, weights: Float[Array, "copies ..."]) -> Any:
        return weights

    def step(self, circuit: Circuit, prepared: Any, x: Array, carry: Array) -> tuple[Array, Array]:
        tape, kept, wires = record(circuit, x, prepared), self.kept, range(circuit.n_qubits)
        gates = [*map(unitary.as_gate, tape.operations)]
        if kept.pure:
            first = qml.StatePrep(kept.amplitudes(carry), wires)
            measurements = [*tape.measurements, qml.state()]
            *outputs, state = results(qml.tape.QuantumScript([first, *gates], measurements))
            return jnp.hstack(outputs).real, state
        rho = kept.matrix(carry)
        basis = kept.basis_states(circuit.n_qubits, rho.dtype)
        first = qml.QubitDensityMatrix(basis.T @ rho @ basis, wires)
        # A measured wire collapses in the simulator only if some gate follows.
        gates += map(qml.I, wires)
        (whole,) = results(qml.tape.QuantumScript([first, *gates], [qml.density_matrix(wires)]))

        def state_of(*some: int) -> Array:
            return qml.math.reduce_dm(whole, some) if some else jnp.trace(whole).reshape(1, 1)

        return _measured(tape, state_of), state_of(*kept.wires)
