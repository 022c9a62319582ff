"""What a circuit can do, whatever its weights: the figures behind ``diagnose``."""

import math
from typing import Any

import numpy as np

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks.changes import check_unchanged
from qlstm_jax.circuits.checks.domain import require_any_inputs
from qlstm_jax.circuits.checks.reference import check_gates
from qlstm_jax.circuits.circuit import outline
from qlstm_jax.circuits.groups.heads import head_of
from qlstm_jax.circuits.late_pennylane import qml
from qlstm_jax.circuits.simulation import state_size
from qlstm_jax.circuits.spellings import WeightsByName
from qlstm_jax.circuits.tapes import is_mixed
from qlstm_jax.data.wording import count
from qlstm_jax.diagnostics import frequencies, gradients, plateaus, states
from qlstm_jax.diagnostics.gradients import Gradients
from qlstm_jax.diagnostics.sampling import Domain, Span, find_domain
from qlstm_jax.engines import statevector
from qlstm_jax.errors import InputError

MOST_QUBITS, MOST_NOISY_QUBITS = 12, 6
_MOST_WEIGHTS, _MOST_OUTPUTS, _MOST_WORK = 1000, 64, 1_000_000


def examine(circuit: Circuit, seed: int) -> dict[str, Any]:
    """The fields of a ``Diagnosis``, as plain JSON. Call it on the CPU, with 64 bits on."""
    circuit, heads = head_of(circuit)
    exact = circuit.with_noise(None)
    _check_size(exact)
    require_any_inputs(exact, "diagnose tries it on")
    check_gates(circuit)
    notes = [f"The circuit's figures are those of each of its {heads} heads."] if heads > 1 else []
    if circuit.noise and (circuit.n_qubits > MOST_NOISY_QUBITS or _work(circuit) > _MOST_WORK):
        notes.append("Every figure leaves out the noise, which is slow to simulate at this size.")
        circuit = exact
    elif is_mixed(outline(exact)):
        notes.append("Expressibility and entangling capability leave out the circuit's channels.")
    elif circuit.noise:
        notes.append("Only the gradients include the noise.")

    def rng(part: int) -> np.random.Generator:
        return np.random.default_rng([seed, part])

    domain = find_domain(exact, rng(0))
    spectrum = frequencies.spectrum(exact, domain, rng(1))
    if isinstance(spectrum, str):
        notes.append(f"The frequencies are not known, because {spectrum}.")
    dead = gradients.dead_weights(exact, domain, rng(2))
    n, layers, drawn = circuit.n_qubits, plateaus.preset_layers(circuit), dict[str, Any]()
    depth = f" and {count(layers, 'layer')}" if layers else ""
    drawn["subject"] = f"the circuit {circuit.name}, with {count(n, 'qubit')}{depth}"
    names, indices = _weight_names(circuit), list(np.ndindex(circuit.weight_shape))
    drawn |= {"weights": len(names), "dead": [names[place] for place in dead], "dead_places": dead}
    return {
        **_of_states(exact, domain, rng(3), notes, drawn),
        **_of_gradients(circuit, domain, seed, notes, drawn),
        "frequencies": None if isinstance(spectrum, str) else spectrum,
        "dead_weights": [list(indices[place]) for place in dead],
        "haar": {
            "expressibility": states.sampling_floor(n),
            "entangling_capability": states.haar_entanglement(n),
            "gradient_variance": gradients.haar_variance(n),
        },
        "notes": notes,
        "_drawn": drawn,
    }


def _check_size(circuit: Circuit) -> None:
    def limit(size: int, most: int, what: str) -> None:
        if size > most:
            raise InputError(
                f"diagnose takes at most {most:,} {what}, and circuit {circuit.name} has {size:,}; "
                "diagnose a smaller one"
            )

    limit(circuit.n_qubits, MOST_QUBITS, "qubits")
    limit(math.prod(circuit.weight_shape), _MOST_WEIGHTS, "weights")
    check_unchanged(circuit)
    if is_mixed(outline(circuit)):
        limit(circuit.n_qubits, MOST_NOISY_QUBITS, "qubits with channels")
    limit(circuit.n_outputs, _MOST_OUTPUTS, "outputs")
    limit(_work(circuit), _MOST_WORK, "gates × amplitudes")


def _work(circuit: Circuit) -> int:
    gates = outline(circuit).operations
    # PennyLane takes one more wire for each measurement before the end.
    spare = sum(isinstance(gate, qml.ops.MidMeasure) for gate in gates)
    return len(gates) * state_size(circuit) * 2**spare


def _weight_names(circuit: Circuit) -> list[str]:
    """Each of the flattened weights, as the circuit's function knows it."""
    fn = circuit.fn
    shapes = fn.shapes if isinstance(fn, WeightsByName) else {"weights": circuit.weight_shape}
    return [f"{name}{list(i) or ''}" for name, shape in shapes.items() for i in np.ndindex(shape)]


def _between(span: Span) -> str:
    named = {-math.pi: "−π", math.pi: "π", 2 * math.pi: "2π"}
    return "from {} to {}".format(*(named.get(end, f"{end:.3g}") for end in span))


def _of_states(
    circuit: Circuit,
    domain: Domain,
    rng: np.random.Generator,
    notes: list[str],
    drawn: dict[str, Any],
) -> dict[str, Any]:
    found, n = states.sample(circuit, domain.weights, rng), circuit.n_qubits
    if isinstance(found, str):
        notes.append(
            "Expressibility and entangling capability are defined for pure states, and this "
            f"circuit gives none: {found}."
        )
        return {"expressibility": None, "entangling_capability": None}
    counts, haar = states.histogram(found.fidelities), states.haar_log_shares(n)
    notes.append(
        f"Expressibility and entangling capability are of {len(found.entanglement):,} states, in "
        f"{states.PAIRS:,} pairs, with weights {_between(domain.weights)} and every input at "
        f"{found.inputs:g}."
    )
    if (share := math.exp(haar[0])) > 0.95:
        notes.append(
            f"At {n} qubits, {share:.0%} of Haar-random pairs fall in the first of the "
            f"{states.BINS} bins, so a low expressibility figure says little."
        )
    drawn["fidelities"], drawn["haar_fidelities"] = counts.tolist(), np.exp(haar).tolist()
    drawn["entanglement"], drawn["idle"] = states.histogram(found.entanglement).tolist(), -haar[-1]
    return {
        "expressibility": float(states.divergence(counts, n)),
        "entangling_capability": float(found.entanglement.mean()),
    }


def _of_gradients(
    circuit: Circuit, domain: Domain, seed: int, notes: list[str], drawn: dict[str, Any]
) -> dict[str, Any]:
    if not math.prod(circuit.weight_shape):
        notes.append("The circuit has no weights, so it has no gradients.")
        return {"gradient_variance": None, "gradient_scaling": []}

    def measure(one: Circuit, where: Domain = domain) -> Gradients:
        return gradients.measure(one, where, np.random.default_rng([seed, 4]))

    own, n, layers = measure(circuit), circuit.n_qubits, plateaus.preset_layers(circuit)
    notes.append(
        f"Gradients are taken at {gradients.POINTS} points, with weights "
        f"{_between(domain.weights)} and inputs {_between(domain.inputs)}."
    )
    if circuit.weight_range != domain.weights:
        start = measure(circuit, domain._replace(weights=circuit.weight_range))
        notes[-1] += (
            f" Where training starts, with weights {_between(circuit.weight_range)}, their mean "
            f"square is {start.mean_square:.2g}."
        )
    grid: dict[tuple[int, int], Gradients] = {}
    if not layers:
        notes.append(
            "Only an unchanged preset can be made at other sizes. To see how this circuit's "
            "gradients fall, write it at other widths and depths, and diagnose each."
        )
    elif reason := statevector.objection(circuit):
        notes.append(f"Other sizes would be slow to simulate, and were not tried: {reason}.")
    else:
        grid = {size: measure(one) for size, one in plateaus.other_sizes(circuit, layers).items()}
    notes[:0] = plateaus.notes(own, n, {w: g for (w, d), g in grid.items() if d == layers})
    drawn["by_weight"], drawn["size"] = own.by_weight.tolist(), [n, layers]
    rows = [
        {"qubits": w, "layers": d, "variance": g.variance, "flattest_output": g.least}
        | {"haar": gradients.haar_variance(w)}
        for (w, d), g in grid.items()
    ]
    return {"gradient_variance": own.variance, "gradient_scaling": rows}
