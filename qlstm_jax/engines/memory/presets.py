"""The built-in circuits as ``--cell qrnn`` takes them: only the first wires carry data."""

import functools
from typing import Any

import numpy as np

from qlstm_jax import circuits
from qlstm_jax.circuits.checks.function import as_written
from qlstm_jax.circuits.circuit import Circuit
from qlstm_jax.circuits.late_pennylane import qml

_FELLNER_AXES = {1: "Y", 2: "XY", 3: "YXY"}
"""By the number of inputs, the axis about which each turns every data wire."""
_EDGE = 1 - 1e-6
"""Inputs are clipped to this, as arccos has no value beyond 1, and no finite slope at it."""


@functools.lru_cache(maxsize=256)  # one function for each circuit, so that it compiles once
def with_memory(name: str, n_qubits: int, n_layers: int, memory: int, features: int) -> Circuit:
    """The preset's gates, with an input of 0 on the other wires.

    It measures X, Y and Z on every wire, since its outputs are all that the model sees of it.
    """
    data_wires = n_qubits - memory
    if name == "fellner":
        return _fellner(n_qubits, n_layers, data_wires, min(features, 3))
    whole: Circuit = getattr(circuits, name)(n_qubits, n_layers)

    def fn(inputs: Any, weights: Any) -> list[Any]:
        padded = qml.math.hstack([inputs, np.zeros(memory)])
        for gate in as_written(whole.fn, padded, weights).operations:
            qml.apply(gate)
        return [qml.expval(p(wire)) for wire in range(n_qubits) for p in (qml.X, qml.Y, qml.Z)]

    fn.__name__ = name
    return Circuit(fn, n_qubits, whole.weight_shape, data_wires, weight_range=whole.weight_range)


def _fellner(n_qubits: int, n_layers: int, data_wires: int, n_inputs: int) -> Circuit:
    """The QRNN of Fellner et al. (2025)."""

    def fellner(inputs: Any, weights: Any) -> list[Any]:
        angles = qml.math.arccos(qml.math.clip(inputs, -_EDGE, _EDGE))
        for wire in range(data_wires):
            for axis, angle in zip(_FELLNER_AXES[n_inputs], angles, strict=True):
                getattr(qml, f"R{axis}")(angle, wire)
        for layer in weights:
            for wire in range(n_qubits):
                for gate, angle in zip((qml.RX, qml.RZ, qml.RX), layer[wire, :3], strict=True):
                    gate(angle, wire)
            for wire in range(n_qubits if n_qubits > 1 else 0):
                qml.IsingZZ(layer[wire, 3], [wire, (wire + 1) % n_qubits])
        return [qml.expval(qml.Z(wire)) for wire in range(data_wires)]

    return Circuit(fellner, n_qubits, (n_layers, n_qubits, 4), n_inputs)
