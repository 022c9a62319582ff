"""The frequencies with which a circuit's outputs can follow its inputs.

An angle is a sum of multiples of *variables*: inputs, or functions of them such as arctan(x0). The
outputs are a Fourier series in each variable. The gates bound its frequencies, and a fit to the
outputs, as that variable alone moves, shows which of those are there.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import derived, original, outline, record
from qlstm_jax.circuits.dependence import Form, formula, parameter_forms
from qlstm_jax.circuits.encoding import reads_inputs
from qlstm_jax.circuits.late_pennylane import qml
from qlstm_jax.diagnostics.sampling import ROUNDING, Domain, outputs

if TYPE_CHECKING:
    from pennylane.operation import Operator
    from pennylane.tape import QuantumScript

_MOST_FREQUENCIES, _DRAWS = 128, 4

_Slopes = tuple[tuple[tuple[int, int, float], ...], ...]
"""For each variable, each gate and each of its angles that holds it, with its multiple."""


def _shifted(circuit: Circuit, slopes: _Slopes, inputs: Any, weights: Any) -> QuantumScript:
    """The circuit with one more input for each variable, which is added to that variable."""
    own = circuit.n_inputs
    tape = record(circuit, inputs[:own], weights)
    gates = list(tape.operations)
    for variable, places in enumerate(slopes):
        for gate, place, slope in places:
            angles, structure = jax.tree.flatten(gates[gate])
            angles[place] = angles[place] + slope * inputs[own + variable]
            gates[gate] = jax.tree.unflatten(structure, angles)
    return qml.tape.QuantumScript(gates, tape.measurements)


def spectrum(
    circuit: Circuit, domain: Domain, rng: np.random.Generator
) -> dict[str, list[float]] | str:
    """Each variable's frequencies above 0, or why the outputs are not a known Fourier series."""
    gates, forms = outline(circuit).operations, parameter_forms(circuit)
    if any(map(reads_inputs, forms[len(gates) :])):
        return "an observable depends on the inputs"
    slopes: dict[str, list[tuple[int, int, float]]] = defaultdict(list)
    bounds: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1))
    unnamed: dict[Form, str] = {}
    for number, (gate, angles) in enumerate(zip(gates, forms, strict=False)):
        if reads_inputs(angles):
            if (own := _of_gate(gate)) is None or len(own) != len(angles):
                return f"the inputs enter {gate.name}, which is not a rotation of known frequencies"
            for place, (angle, steps) in enumerate(zip(angles, own, strict=True)):
                for name, slope in _terms(angle, unnamed).items():
                    slopes[name].append((number, place, slope))
                    bounds[name] = _widened(bounds[name], slope * np.array(steps))
                    if len(bounds[name]) > _MOST_FREQUENCIES + 1:
                        return f"{name} may have more than {_MOST_FREQUENCIES} frequencies"

    places = tuple(map(tuple, slopes.values()))
    shifted = derived(circuit, _shifted, places, circuit.n_inputs + len(slopes))
    found = {}
    for variable, name in enumerate(slopes):
        if (present := _present(shifted, variable, bounds[name], domain, rng)) is None:
            return f"the outputs do not fit the frequencies that the gates give {name}"
        found[name] = present
    read = {i for angles in forms for angle in angles for i in angle.inputs}
    return found | {f"x{i}": [] for i in range(circuit.n_inputs) if i not in read}


def _of_gate(gate: Operator) -> list[tuple[float, ...]] | None:
    """The frequencies that each of a gate's parameters gives an expectation value."""
    if isinstance(gate, qml.ops.Exp) or any(gate.ndim_params):
        return None
    try:
        return gate.parameter_frequencies
    except qml.exceptions.ParameterFrequenciesUndefinedError:
        return None


def _widened(frequencies: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The frequencies from 0 up, after one more gate: sums and differences, and the old ones."""
    sums = np.sort(abs(np.add.outer(frequencies, [0, *steps, *-steps])), axis=None)
    return sums[np.diff(sums, prepend=-np.inf) > ROUNDING * sums[-1]]


def _terms(form: Form, unnamed: dict[Form, str]) -> dict[str, float]:
    """An angle's multiple of each variable."""
    terms: dict[str, float] = defaultdict(float)
    waiting = [(1.0, form)]  # not by recursion, because a long sum is a deep tree
    while waiting:
        factor, form = waiting.pop()
        a, b = (form.operands[0], form.operands[-1]) if form.operands else (form, form)
        if form.slopes is not None:
            for i, slope in form.slopes.items():
                terms[f"x{i}"] += factor * slope
        elif form.operation in ("add", "sub"):
            waiting += [(factor if form.operation == "add" else -factor, b), (factor, a)]
        elif form.operation == "neg":
            waiting.append((-factor, a))
        elif form.operation == "mul" and a.value is not None:
            waiting.append((factor * a.value, b))
        elif form.operation in ("mul", "div") and b.value:
            waiting.append((factor * b.value if form.operation == "mul" else factor / b.value, a))
        elif name := formula(form):
            terms[name] += factor
        else:
            inputs = ", ".join(f"x{i}" for i in sorted(form.inputs))
            terms[unnamed.setdefault(form, f"f{len(unnamed) + 1}({inputs})")] += factor
    return terms


def _present(
    shifted: Circuit, variable: int, bound: np.ndarray, domain: Domain, rng: np.random.Generator
) -> list[float] | None:
    """Those of ``bound`` that the outputs have, or None if the outputs are no sum of such waves."""
    if len(bound) == 1:
        return []
    # One beat of the closest two frequencies tells them apart.
    shifts = rng.uniform(-np.pi, np.pi, 16 * len(bound)) / np.diff(bound).min()
    circuit = original(shifted)
    weights, inputs = (a.repeat(len(shifts), 0) for a in domain.draw(circuit, _DRAWS, rng))
    moves = np.outer(np.tile(shifts, _DRAWS), np.eye(shifted.n_inputs - circuit.n_inputs)[variable])
    values = outputs(shifted, weights, np.hstack([inputs, moves]))
    values = np.hstack(np.split(values, _DRAWS)) / max(1, abs(values).max())
    if not np.isfinite(values).all():
        return None
    waves = np.exp(1j * np.outer(shifts, np.concatenate([bound[1:], -bound])))
    coefficients = np.linalg.lstsq(waves, values)[0]
    if (error := abs(waves @ coefficients - values).max()) > 1e-9:
        return None
    there = abs(coefficients[: len(bound) - 1]).max(axis=1) > max(ROUNDING, 10 * error)
    return [float(f"{frequency:.12g}") for frequency in bound[1:][there]]
