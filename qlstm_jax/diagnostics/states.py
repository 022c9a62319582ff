"""Expressibility and entangling capability, after Sim, Johnson and Aspuru-Guzik (2019).

Both describe the pure states that a circuit makes as its weights vary. The engines give only
expectation values, so the states come from PennyLane's simulator, many at a time, in NumPy.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jaxtyping import Complex, Float, Int
from scipy.special import xlogy

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import outline, record
from qlstm_jax.circuits.late_pennylane import qml
from qlstm_jax.circuits.simulation import simulating
from qlstm_jax.circuits.values import in_numpy, tracers, with_values
from qlstm_jax.diagnostics.sampling import Span

if TYPE_CHECKING:
    from pennylane.operation import Operator

BINS, PAIRS = 75, 5000
_HELD_AT = 0.0, 1.0
"""The inputs. The second is for an encoding that has no state at 0, such as amplitudes."""
# Gates × amplitudes × states that take a few seconds, and the amplitudes simulated at once.
_QUICK, _AT_ONCE = 100_000_000, 2**18


class States(NamedTuple):
    """What was found of a circuit's states."""

    fidelities: Float[np.ndarray, " pairs"]
    entanglement: Float[np.ndarray, " states"]
    inputs: float
    """The value that every input was held at."""


def sample(circuit: Circuit, span: Span, rng: np.random.Generator) -> States | str:
    """The states at random weights, without noise, or why the circuit has no pure state."""
    gates = outline(circuit).operations
    for gate in gates:
        if isinstance(gate, qml.ops.MidMeasure | qml.Projector):
            return "it measures a wire before its end"
        if isinstance(gate, qml.QubitDensityMatrix):
            return "it starts from a density matrix"
    # In a large circuit, each state has several partners. That leaves every pair's law as it was.
    size = 2**circuit.n_qubits
    partners = next((n for n in (1, 2, 5) if len(gates) * size * 2 * PAIRS <= n * _QUICK), 10)
    weights = rng.uniform(*span, (2 * PAIRS // partners, *circuit.weight_shape))
    for held in _HELD_AT:
        gates, columns = _columns(circuit, np.full(circuit.n_inputs, held), weights)
        if all(np.isfinite(column).all() for column in columns):
            break
    else:
        return "its gates are undefined when every input is 0, and when every input is 1"

    fidelities, entanglement = [], []
    step = 2 * partners * max(1, _AT_ONCE // (2 * partners * size))
    for start in range(0, len(weights), step):
        count = min(step, len(weights) - start)
        some = [c if len(c) == 1 else c[start : start + step] for c in columns]
        states = _simulate(circuit, gates, some, count)
        left, right = np.split(states, 2)
        fidelities += [abs(np.vecdot(left, np.roll(right, n, 0))) ** 2 for n in range(partners)]
        entanglement.append(meyer_wallach(states))
    return States(np.concatenate(fidelities), np.concatenate(entanglement), held)


def _columns(
    circuit: Circuit, inputs: np.ndarray, weights: np.ndarray
) -> tuple[list[Operator], list[np.ndarray]]:
    """The gates, and each one's `tracers`: with a row for each state, or one without a weight."""
    gates: list[Operator] = []

    def traced(*arguments: jax.Array) -> list[jax.Array]:
        gates.extend(in_numpy(record(circuit, *arguments)).operations)
        return [tracer for gate in gates for tracer in tracers(gate)]

    # Traced, because given known values, some templates leave gates out.
    closed = jax.make_jaxpr(traced)(inputs, weights[0])
    fixed: dict[int, np.ndarray] = {}

    def varying(one: jax.typing.ArrayLike) -> dict[int, jax.Array]:
        values = dict(enumerate(jax.core.eval_jaxpr(closed.jaxpr, closed.consts, inputs, one)))
        for place in [p for p, value in values.items() if not isinstance(value, jax.core.Tracer)]:
            fixed[place] = np.asarray(values.pop(place))[None]
        return values

    columns = jax.device_get(jax.vmap(varying)(weights)) | fixed
    return gates, [columns[place] for place in range(len(columns))]


def _simulate(
    circuit: Circuit, gates: list[Operator], columns: list[np.ndarray], count: int
) -> Complex[np.ndarray, "count amplitudes"]:
    left = iter(columns)
    given = [(gate, [next(left) for _ in tracers(gate)]) for gate in gates]
    with qml.QueuingManager.stop_recording():
        gates = [_bound(*pair) for pair in given if not isinstance(pair[0], qml.operation.Channel)]
        tape = qml.tape.QuantumScript(gates, [qml.state()])
    device = qml.device("default.qubit", wires=circuit.n_qubits, seed=0)
    (states,) = qml.execute([tape], device, diff_method=None, cache=False)
    return np.broadcast_to(states, (count, 2**circuit.n_qubits))


def _bound(gate: Operator, columns: list[np.ndarray]) -> Operator:
    """The gate with a row of parameters for each state."""
    bind = functools.partial(with_values, gate)
    if (count := max(map(len, columns), default=1)) == 1:
        return bind([column[0] for column in columns]) if columns else gate
    columns = [np.broadcast_to(column, (count, *column.shape[1:])) for column in columns]
    if gate in qml.ops.qubit.attributes.supports_broadcasting:
        return jax.tree.map(lambda leaf: leaf, bind(columns))  # made anew, to learn its batch size
    with simulating():
        matrices = jax.vmap(lambda row: qml.matrix(bind(row)))(columns)
    return qml.QubitUnitary(np.asarray(matrices), gate.wires)


def meyer_wallach(states: Complex[np.ndarray, "count amplitudes"]) -> Float[np.ndarray, " count"]:
    """Q = 2 (1 − the mean purity of a single qubit), which is the mean of 4 det ρ over qubits."""
    determinants = []
    for wire in range(round(math.log2(states.shape[1]))):
        halves = states.reshape(len(states), 2**wire, 2, -1)
        up, down = (halves[:, :, bit].reshape(len(states), -1) for bit in (0, 1))
        diagonal = np.vecdot(up, up).real * np.vecdot(down, down).real
        determinants.append(diagonal - abs(np.vecdot(up, down)) ** 2)
    return np.clip(4 * np.mean(determinants, axis=0), 0, 1).round(12)


def histogram(values: Float[np.ndarray, " count"]) -> Int[np.ndarray, " bins"]:
    """Counts in equal bins from 0 to 1."""
    return np.histogram(np.clip(values, 0, 1), BINS, (0, 1))[0]


def haar_log_shares(n_qubits: int) -> Float[np.ndarray, " bins"]:
    """The log of each bin's share of Haar-random fidelities, of which (1 − F)ᴺ⁻¹ lie above F.

    The shares themselves underflow from 8 qubits.
    """
    power, above = 2**n_qubits - 1, np.arange(BINS, 0, -1)
    return power * np.log(above / BINS) + np.log1p(-(((above - 1) / above) ** power))


def divergence(counts: Int[np.ndarray, "... bins"], n_qubits: int) -> Float[np.ndarray, "..."]:
    """The Kullback-Leibler divergence of a histogram of fidelities from Haar's, in nats."""
    shares = counts / counts.sum(axis=-1, keepdims=True)
    return np.sum(xlogy(shares, shares) - shares * haar_log_shares(n_qubits), axis=-1)


def sampling_floor(n_qubits: int) -> float:
    """The mean divergence of Haar-random states themselves, which a finite sample puts above 0."""
    shares = np.exp(haar_log_shares(n_qubits))
    counts = np.random.default_rng(0).multinomial(PAIRS, shares / shares.sum(), 1000)
    return float(divergence(counts, n_qubits).mean())


def haar_entanglement(n_qubits: int) -> float:
    """The mean Q of Haar-random states."""
    return (2**n_qubits - 2) / (2**n_qubits + 1)
