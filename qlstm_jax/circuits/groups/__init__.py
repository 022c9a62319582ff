"""Groups of wires that no gate connects.

Their joint state is a product, so each can be simulated alone. The expectation value of a Pauli
word that spans several groups is the product of its factors' values.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from qlstm_jax.circuits.late_pennylane import QuantumScript, qml
from qlstm_jax.circuits.values import tracers

Word = tuple[tuple[Any, str], ...]
"""Wires, each with the letter of its Pauli operator."""


class Group(NamedTuple):
    """Some wires, and what is measured on them: the tape's own outputs, by number, or words."""

    wires: list[Any]
    measured: list[int | Word]

    def of(self, tape: QuantumScript) -> QuantumScript:
        """This group's share of the tape."""
        gates = [gate for gate in tape.operations if set(gate.wires) <= set(self.wires)]
        with qml.QueuingManager.stop_recording():
            measurements = [
                tape.measurements[one]
                if isinstance(one, int)
                else qml.expval(qml.pauli.PauliWord(dict(one)).operation())
                for one in self.measured
            ]
        return qml.tape.QuantumScript(gates, measurements)


class Term(NamedTuple):
    """A coefficient times some of the groups' values: each one's group, and its place there."""

    coefficient: float
    factors: list[tuple[int, int]]


class Separation(NamedTuple):
    """The groups in which anything is measured, and each output as a sum of terms."""

    groups: list[Group]
    outputs: list[list[Term]]

    def joined(self, values: Sequence[Sequence[Any]]) -> list[Any]:
        """The outputs, from each group's values."""

        def product(term: Term) -> Any:
            factors = [values[group][place] for group, place in term.factors]
            if term.coefficient != 1 or not factors:
                factors.append(term.coefficient)
            return functools.reduce(operator.mul, factors)

        return [functools.reduce(operator.add, map(product, terms)) for terms in self.outputs]


def separate(tape: QuantumScript, sampled: bool = False) -> Separation | None:
    """The tape in groups, or None if it has only one.

    If the outputs are ``sampled``, no word is cut: a product of means varies less than a device's
    mean of products.
    """
    if not _is_separable(tape):
        return None
    words = [_words(observable) for observable in tape.observables]
    links = [gate.wires for gate in tape.operations]
    for observable, own in zip(tape.observables, words, strict=True):
        if not own:
            links.append(observable.wires)
        elif sampled:
            links += [word.wires for word in own]
    owners = _connected(tape.wires, links)
    if len(set(owners.values())) < 2:
        return None

    found: dict[frozenset[Any], Group] = {}

    def place(wires: frozenset[Any], measured: int | Word) -> tuple[int, int]:
        group = found.setdefault(wires, Group([w for w in tape.wires if w in wires], []))
        if measured not in group.measured:
            group.measured.append(measured)
        return list(found).index(wires), group.measured.index(measured)

    def term(word: Any, coefficient: Any) -> Term:
        factors = [
            place(wires, tuple(pair for pair in word.items() if pair[0] in wires))
            for wires in dict.fromkeys(owners[wire] for wire in word)
        ]
        return Term(complex(coefficient).real, factors)

    outputs = []
    for number, (observable, own) in enumerate(zip(tape.observables, words, strict=True)):
        if len(spanned := {owners[wire] for wire in observable.wires}) == 1:
            outputs.append([Term(1.0, [place(spanned.pop(), number)])])
        else:
            outputs.append([term(*pair) for pair in own.items()])
    return Separation(list(found.values()), outputs) if found and all(outputs) else None


def _is_separable(tape: QuantumScript) -> bool:
    """A measurement before the end ties gates together, although they share no wire."""
    if any(isinstance(gate, qml.ops.MidMeasure | qml.Projector) for gate in tape.operations):
        return False
    return all(measurement.obs is not None for measurement in tape.measurements)


def _words(observable: Any) -> dict[Any, Any]:
    """Its Pauli words with their coefficients, or none if it is no fixed sum of such."""
    return {} if tracers(observable) else observable.pauli_rep or {}


def _connected(wires: Iterable[Any], links: Iterable[Iterable[Any]]) -> dict[Any, frozenset[Any]]:
    """For each wire, all those that the links join it to."""
    owners = {wire: frozenset([wire]) for wire in wires}
    for link in links:
        joined = frozenset().union(*(owners[wire] for wire in link))
        owners.update(dict.fromkeys(joined, joined))
    return owners


def on_wires(tape: QuantumScript, old: Iterable[Any], first: int = 0) -> QuantumScript:
    """The tape with these wires numbered from ``first``."""
    with qml.QueuingManager.stop_recording():
        (moved,), _ = qml.map_wires(tape, {wire: new for new, wire in enumerate(old, first)})
    return moved


def replay(*tapes: QuantumScript) -> list[Any]:
    """Apply the tapes' gates and return their measurements, as a circuit's function does."""
    for tape in tapes:
        for gate in tape.operations:
            qml.apply(gate)
    return [qml.apply(measurement) for tape in tapes for measurement in tape.measurements]
