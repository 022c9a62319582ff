"""Bases in which a circuit's outputs are exactly multilinear, and how a circuit's is found.

Each basis has some axes. It gives an axis's features for a batch of inputs, as many probes as an
axis has features, and the circuit whose inputs are one probe on each axis.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from qlstm_jax.circuits.checks.domain import domain
from qlstm_jax.circuits.checks.reference import DISAGREES, values_at
from qlstm_jax.circuits.circuit import (
    Circuit,
    derived,
    known_arguments,
    outline,
    record,
    record_known,
)
from qlstm_jax.circuits.dependence import Form, formula, parameter_forms
from qlstm_jax.circuits.late_pennylane import Operator, QuantumScript, qml
from qlstm_jax.circuits.simulation import evaluate_eagerly, state_size

# The frequencies that each parameter of these gates gives an expectation value.
_FREQUENCIES: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("RX", "RY", "RZ", "Rot", "PhaseShift", "U1", "U2", "U3"), (1.0,)),
    **dict.fromkeys(("IsingXX", "IsingYY", "IsingZZ", "MultiRZ", "PauliRot"), (1.0,)),
    "ControlledPhaseShift": (1.0,),
    **dict.fromkeys(("CRX", "CRY", "CRZ", "CRot"), (0.5, 1.0)),
}
# Past these, even one set of probes takes longer than any batch that it could serve.
_MOST_TERMS, _MOST_AMPLITUDES = 20_000, 2**25
# Rounding errors in the features grow with the degree.
_MOST_DEGREE = 32


@dataclass(frozen=True)
class Fourier:
    """An axis for each input, with features 1, cos ωx, sin ωx, ..., cos dωx, sin dωx."""

    degrees: tuple[int, ...]
    scales: tuple[float, ...]

    def __str__(self) -> str:
        return "the inputs enter as rotation angles"

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(2 * degree + 1 for degree in self.degrees)

    def features(self, circuit: Circuit, inputs: Any, weights: Any, xp: Any = jnp) -> list[Any]:
        """For each axis, an array [features, batch]."""
        return [waves(inputs[:, i] * self.scales[i], d, xp) for i, d in enumerate(self.degrees)]

    def probes(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The axis's probes, and their features as [features, probes]."""
        angles = np.linspace(-np.pi, np.pi, 2 * self.sizes[axis] + 1)[1::2]
        return angles / self.scales[axis], waves(angles, self.degrees[axis], np)

    def probed(self, circuit: Circuit) -> Circuit:
        """The circuit whose inputs are one probe on each axis."""
        return circuit


@dataclass(frozen=True)
class Bloch:
    """An axis for each wire that is encoded on its own, with features 1 and its Bloch vector."""

    encoders: tuple[tuple[int, ...], ...]
    """For each axis, the positions of the gates that make its wire's state."""
    arctan: bool
    """Axis i is H, RY(arctan xᵢ), RZ(arctan xᵢ²), whose Bloch vector has a closed form."""

    def __str__(self) -> str:
        return "the inputs enter through single-wire states"

    @property
    def sizes(self) -> tuple[int, ...]:
        return (4,) * len(self.encoders)

    def features(self, circuit: Circuit, inputs: Any, weights: Any, xp: Any = jnp) -> list[Any]:
        """For each axis, an array [features, batch]."""
        if self.arctan:
            return [arctan_features(x, xp) for x in inputs.T]

        def one(sample: Any) -> list[Any]:
            gates = (record if xp is jnp else record_known)(circuit, sample, weights).operations
            return [_bloch(wire_state([gates[i] for i in run]), xp) for run in self.encoders]

        if xp is jnp:
            return jax.vmap(one, out_axes=1)(inputs)
        return list(np.stack([one(sample) for sample in inputs], axis=-1))

    def probes(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The corners of a tetrahedron as (polar, azimuth), and their features."""
        polar = np.array([0.0, *[math.acos(-1 / 3)] * 3])
        azimuth = np.array([0.0, 0.0, 2 * math.pi / 3, -2 * math.pi / 3])
        state = np.cos(polar / 2), np.sin(polar / 2) * np.exp(1j * azimuth)
        return np.stack([polar, azimuth], axis=1), _bloch(state, np)

    def probed(self, circuit: Circuit) -> Circuit:
        """The circuit with each encoded wire put in a probe's state instead."""
        return derived(circuit, _in_probe_states, self.encoders, 2 * len(self.encoders))


Basis = Fourier | Bloch


def _in_probe_states(
    circuit: Circuit, encoders: tuple[tuple[int, ...], ...], probe: Any, weights: Any
) -> QuantumScript:
    # Any inputs will do, since the gates that read them are replaced.
    tape = record(circuit, jnp.ones(circuit.n_inputs, weights.dtype), weights)
    wires = [tape.operations[run[0]].wires[0] for run in encoders]
    replaced = {i for run in encoders for i in run}
    rest = [gate for i, gate in enumerate(tape.operations) if i not in replaced]
    return qml.tape.QuantumScript(probe_gates(wires, probe) + rest, tape.measurements)


def probe_gates(wires: Sequence[int], probe: Float[Array, " 2*wires"]) -> list[Operator]:
    """The gates that turn each wire from |0⟩ to its polar angle and azimuth."""
    angles = zip(wires, probe.reshape(-1, 2), strict=True)
    return [qml.Rot(0.0, polar, azimuth, wire) for wire, (polar, azimuth) in angles]


def waves(angle: Any, degree: int, xp: Any) -> Any:
    rows = [xp.ones_like(angle)]
    if degree:
        rows += [xp.cos(angle), xp.sin(angle)]
    for _ in range(1, degree):  # by angle addition: rounding d × x would lose digits at large x
        cos, sin = rows[-2:]
        rows += [cos * rows[1] - sin * rows[2], sin * rows[1] + cos * rows[2]]
    return xp.stack(rows)


def arctan_features(x: Any, xp: Any) -> Any:
    limit = 1e9 if x.dtype == np.float32 else 1e70  # x⁴ must not overflow
    x = xp.clip(x, -limit, limit)
    cos_a, cos_b = (1 + x**2) ** -0.5, (1 + x**4) ** -0.5
    return xp.stack([xp.ones_like(x), cos_a * cos_b, cos_a * (x**2 * cos_b), -x * cos_a])


def _bloch(state: tuple[Any, Any], xp: Any) -> Any:
    up, down = state
    cross, height = 2 * up.conj() * down, (up.conj() * up - down.conj() * down).real
    return xp.stack([xp.ones_like(height), cross.real, cross.imag, height])


def wire_state(gates: list[Operator]) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The two amplitudes that single-qubit gates make of |0⟩."""
    up: Any = np.complex64(1)
    down: Any = np.complex64(0)
    for gate in gates:
        m = gate.matrix()
        up, down = m[0, 0] * up + m[0, 1] * down, m[1, 0] * up + m[1, 1] * down
    return up, down


def reads_inputs(forms: list[Form]) -> bool:
    """Whether any of an operator's parameters depends on an input."""
    return any(form.inputs for form in forms)


def leading_runs(gates: list[Operator], reads: list[bool]) -> dict[int, tuple[int, ...]]:
    """Each wire's opening single-qubit gates, by position, as far as the last to read an input."""
    runs: dict[int, list[int]] = {}
    joined: set[int] = set()
    ends = {}
    for i, gate in enumerate(gates):
        if len(gate.wires) > 1 or not gate.has_matrix:
            joined.update(gate.wires)
        elif (wire := gate.wires[0]) not in joined:
            runs.setdefault(wire, []).append(i)
            if reads[i]:
                ends[wire] = len(runs[wire])
    return {wire: tuple(runs[wire][:end]) for wire, end in ends.items()}


def opaque_part(circuit: Circuit) -> str | None:
    """What keeps every engine but the QNode from this circuit, if anything does."""
    gates = outline(circuit).operations
    if any(isinstance(gate, qml.ops.MidMeasure) for gate in gates):
        return "the circuit measures a wire before its end"
    if any(isinstance(gate, qml.Projector) for gate in gates):
        return "Projector is not unitary"  # and the simulator normalises the state after it
    if any(map(reads_inputs, parameter_forms(circuit)[len(gates) :])):
        return "an observable depends on the inputs"
    return None


@functools.lru_cache(maxsize=256)
def find_basis(circuit: Circuit) -> Basis | str:
    """The smallest basis that the circuit's structure allows and its QNode confirms, or why not."""
    basis = suggest_basis(circuit)
    return basis if isinstance(basis, str) else _confirmed(circuit, basis)


@functools.lru_cache(maxsize=256)
def suggest_basis(circuit: Circuit) -> Basis | str:
    """What `find_basis` would give if the QNode confirmed it, which takes a while to ask."""
    if reason := opaque_part(circuit):
        return reason
    if needs := domain(circuit).needs:
        return f"the circuit takes only {needs}"
    gates = outline(circuit).operations
    forms = parameter_forms(circuit)[: len(gates)]
    fourier, bloch = _fourier(circuit, gates, forms), _single_wire(circuit, gates, forms)
    # The kernel has Fourier features, which makes up for a few times as many terms.
    if bloch and (
        isinstance(fourier, str) or math.prod(fourier.sizes) > 4 * math.prod(bloch.sizes)
    ):
        return bloch
    return fourier


def _fourier(circuit: Circuit, gates: list[Operator], forms: list[list[Form]]) -> Fourier | str:
    uploads: list[list[list[float]]] = [[] for _ in range(circuit.n_inputs)]
    for gate, parameters in zip(gates, forms, strict=True):
        for form in filter(lambda form: form.inputs, parameters):
            if gate.name not in _FREQUENCIES:
                return f"the inputs enter {gate.name}, which is not a Pauli rotation"
            if form.slopes is None:
                return (
                    f"the angle of {gate.name} on wires {gate.wires.tolist()} is not a fixed "
                    "multiple of the inputs"
                )
            for i, slope in form.slopes.items():
                if slope:
                    uploads[i].append([abs(slope) * f for f in _FREQUENCIES[gate.name]])
    degrees, scales = [], []
    for i, frequencies in enumerate(uploads):
        scale = min((f for upload in frequencies for f in upload), default=1.0)
        multiples = np.array([f / scale for upload in frequencies for f in upload])
        if not np.allclose(multiples, multiples.round(), rtol=1e-15, atol=0):
            return f"input {i} enters at scales that are not whole multiples of the smallest"
        degrees.append(sum(round(max(upload) / scale) for upload in frequencies))
        scales.append(scale)
    return Fourier(tuple(degrees), tuple(scales))


def _single_wire(circuit: Circuit, gates: list[Operator], forms: list[list[Form]]) -> Bloch | None:
    reads = [reads_inputs(parameters) for parameters in forms]
    runs = tuple(leading_runs(gates, reads).values())
    if not runs or sum(reads[i] for run in runs for i in run) < sum(reads):
        return None
    spelt = {tuple((gates[i].name, *map(formula, forms[i])) for i in run): run for run in runs}
    chen = [
        (("Hadamard",), ("RY", f"arctan(x{i})"), ("RZ", f"arctan(x{i}²)"))
        for i in range(circuit.n_inputs)
    ]
    if len(runs) == len(chen) and all(spelling in spelt for spelling in chen):
        return Bloch(tuple(spelt[spelling] for spelling in chen), arctan=True)
    return Bloch(runs, arctan=False)


def _confirmed(circuit: Circuit, basis: Basis) -> Basis | str:
    """Check, along each axis through a random point, that the QNode's value is as the basis says.

    That takes Σ sizes evaluations, where building the whole polynomial takes ∏ sizes.
    """
    terms = math.prod(basis.sizes)
    if terms > _MOST_TERMS or terms * state_size(circuit) > _MOST_AMPLITUDES:
        return f"{terms:,} probes of {circuit.n_qubits} qubits are too many"
    if max(basis.sizes) > 2 * _MOST_DEGREE + 1:
        return f"an input has more than {_MOST_DEGREE} frequencies"
    inputs, weights = domain(circuit)[:2]
    with jax.enable_x64(True), jax.core.eval_context(), np.errstate(invalid="ignore"):
        # Widely spread inputs, unless they leave the domain of a function such as arcsin.
        if np.isfinite(expected := values_at(circuit, 10 * inputs - 5, weights)).all():
            inputs = 10 * inputs - 5
        else:
            expected = values_at(circuit, inputs, weights)
        features = [f[:, 0] for f in basis.features(circuit, inputs[None], weights, np)]
        here, probed = inputs, basis.probed(circuit)
        if isinstance(basis, Bloch):
            here = np.array(
                [(np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)) for _, x, y, z in features]
            )
        for axis, feature in enumerate(features):
            probes, matrix = basis.probes(axis)
            points = np.repeat(here[None], len(probes), axis=0)
            points[:, axis] = probes
            tapes = (record(probed, *known_arguments(probed, p.ravel(), weights)) for p in points)
            values = [evaluate_eagerly(tape) for tape in tapes]
            if not np.allclose(np.linalg.solve(matrix, feature) @ values, expected, 1e-9, 1e-9):
                return DISAGREES
    return basis
