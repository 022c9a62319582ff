"""Copies of a circuit on wires of their own."""

import functools
from dataclasses import dataclass
from typing import Any

from qlstm_jax.circuits.circuit import Circuit, is_preset, preset, record, require_positive
from qlstm_jax.circuits.groups import on_wires, replay
from qlstm_jax.errors import InputError


@dataclass(frozen=True, eq=False)
class Heads:
    """The function of a circuit that `side_by_side` made."""

    head: Circuit
    count: int

    @property
    def __name__(self) -> str:
        return f"{self.head.name} × {self.count}"

    def __call__(self, inputs: Any, weights: Any) -> list[Any]:
        rows, n = inputs.reshape(self.count, self.head.n_inputs), self.head.n_qubits
        tapes = [record(self.head, rows[k], weights[k]) for k in range(self.count)]
        return replay(*(on_wires(tape, range(n), k * n) for k, tape in enumerate(tapes)))


_heads = functools.lru_cache(maxsize=256)(Heads)  # one function for each, so that it compiles once


def side_by_side(circuit: Circuit, k: int) -> Circuit:
    """``k`` copies of a circuit, each with its own wires, inputs, weights and outputs.

    These *heads* are simulated one by one, so they cost ``k`` times as much as the circuit. Their
    wires, inputs and outputs follow one another, and the weights gain a first axis of size ``k``.

    >>> import qlstm_jax as qj
    >>> wide = qj.circuits.side_by_side(qj.circuits.strong(n_qubits=4), 8)
    >>> wide.n_qubits, wide.n_inputs, wide.n_outputs, wide.weight_shape
    (32, 32, 32, (8, 1, 4, 3))
    """
    if not isinstance(circuit, Circuit):
        raise InputError(
            f"side_by_side takes a qj.Circuit, not a {type(circuit).__name__}; pass one such as "
            "qj.circuits.chain(4) or qj.Circuit(fn, n_qubits=..., weight_shape=...)"
        )
    require_positive(k=k)
    return (preset if is_preset(circuit) else Circuit)(
        _heads(circuit.with_noise(None), int(k)),
        k * circuit.n_qubits,
        (k, *circuit.weight_shape),
        k * circuit.n_inputs,
        weight_range=circuit.weight_range,
        noise=circuit.noise,
    )


def head_of(circuit: Circuit) -> tuple[Circuit, int]:
    """One head with the circuit's noise, and how many there are. Any other circuit is one head."""
    if not isinstance(circuit.fn, Heads):
        return circuit, 1
    head, count = head_of(circuit.fn.head)
    return head.with_noise(circuit.noise), count * circuit.fn.count
