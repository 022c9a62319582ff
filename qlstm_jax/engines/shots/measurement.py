"""What a device measures to estimate a circuit's outputs."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import derived, is_preset, outline, record
from qlstm_jax.circuits.dependence import follow
from qlstm_jax.circuits.late_pennylane import QuantumScript, qml
from qlstm_jax.engines.statevector import gates
from qlstm_jax.engines.statevector.gates import Unsupported, Word

_MOST_WIRES = 20
"""In one basis. Every one of their outcomes is counted."""


class Measurement(NamedTuple):
    """The circuit runs once for each basis, and every output is a sum over all their outcomes."""

    bases: tuple[Word, ...]
    values: tuple[Float[np.ndarray, "outcomes outputs"], ...]
    """What each outcome adds to each output. An outcome's highest bit is its basis's first wire."""

    def of(self, circuit: Circuit) -> list[Circuit]:
        """For each basis, the circuit that gives the probabilities of its outcomes."""
        return [derived(circuit, _in_basis, basis, circuit.n_inputs) for basis in self.bases]


def _in_basis(circuit: Circuit, basis: Word, inputs: Any, weights: Any) -> QuantumScript:
    turns = {"X": [qml.H], "Y": [qml.Z, qml.S, qml.H], "Z": []}
    gates = record(circuit, inputs, weights).operations
    turning = [turn(wire) for wire, letter in basis for turn in turns[letter]]
    return qml.tape.QuantumScript(gates + turning, [qml.probs([wire for wire, _ in basis])])


@functools.lru_cache(maxsize=256)
def measurement(circuit: Circuit) -> Measurement:
    """Pauli words share their shots if they agree on every common wire. Raises `Unsupported`."""
    outputs = _pauli_words(circuit)
    words = dict.fromkeys(word for output in outputs for word in output)
    groups: list[tuple[dict[int, str], list[Word]]] = [({}, [])]
    for word in sorted(words, key=len, reverse=True):
        fitting = (g for g in groups if all(g[0].get(wire, p) == p for wire, p in word))
        if (group := next(fitting, None)) is None:
            groups.append(group := ({}, []))
        group[0].update(word)
        group[1].append(word)

    bases, tables = [], []
    for letters, members in groups:
        bases.append(basis := tuple(sorted(letters.items())) or ((0, "Z"),))
        if len(basis) > _MOST_WIRES:
            raise Unsupported(
                f"it measures {len(basis)} wires at once, and {_MOST_WIRES} is the most"
            )
        outcomes = np.arange(2 ** len(basis))
        signs = {wire: 1 - 2 * (outcomes >> i & 1) for i, (wire, _) in enumerate(basis[::-1])}
        tables.append(table := np.zeros((len(outcomes), len(outputs))))
        for word in members:
            sign = functools.reduce(np.multiply, (signs[w] for w, _ in word), np.ones(len(table)))
            table += np.outer(sign, [output.get(word, 0.0) for output in outputs])
    return Measurement(tuple(bases), tuple(tables))


def _pauli_words(circuit: Circuit) -> list[dict[Word, float]]:
    if is_preset(circuit):
        return [{((wire, "Z"),): 1.0} for wire in range(circuit.n_qubits)]
    if any(m.obs is None for m in outline(circuit).measurements):
        raise Unsupported("it returns the result of a mid-circuit measurement")
    observables = follow(
        lambda *point: record(circuit, *point).observables, circuit.n_inputs, circuit.weight_shape
    )
    outputs = []
    for output in map(gates.pauli_words, observables):
        # A matrix's rounding errors must not cost a basis of their own.
        least = 1e-14 * max(map(abs, output.values()), default=0)
        outputs.append({tuple(sorted(w)): c for w, c in output.items() if abs(c) > least})
    return outputs
