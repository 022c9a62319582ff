"""A circuit's value, from PennyLane's simulators."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from qlstm_jax.circuits.circuit import Circuit, outline
from qlstm_jax.circuits.groups import replay, separate
from qlstm_jax.circuits.late_pennylane import Device, QuantumScript, qml
from qlstm_jax.circuits.tapes import as_trained, is_mixed, simulator_for
from qlstm_jax.circuits.values import in_numpy, with_copied_constants
from qlstm_jax.errors import InputError

_MOST_AT_ONCE = 2**12
"""Of amplitudes. A larger tape is evaluated in groups, if it has any."""


def state_size(circuit: Circuit) -> int:
    """How many amplitudes the simulator holds for one sample."""
    return (4 if is_mixed(outline(circuit)) else 2) ** circuit.n_qubits


def as_qnode(tape: QuantumScript, simulator: Device | None = None, **options: Any) -> Any:
    """A QNode that replays the tape on ``default.qubit``, or under noise on ``default.mixed``."""
    return qml.QNode(lambda: replay(tape), simulator or simulator_for(tape), **options)


@contextlib.contextmanager
def simulating() -> Iterator[None]:
    """The setting in which PennyLane's arithmetic is traced."""
    # A GPU would otherwise multiply float32 in TF32, with errors near 1e-3.
    with jax.default_matmul_precision("highest"), warnings.catch_warnings():
        # PennyLane always asks for 64 bits, and JAX warns each time that it has only 32.
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        try:
            yield
        except TypeError as error:  # as all of JAX's errors about tracers are
            raise InputError(
                f"PennyLane cannot run this circuit under JAX ({str(error).splitlines()[0]}); "
                "write powers and other composite operators with standard gates and observables"
            ) from error


def results(tape: QuantumScript) -> list[Array]:
    """What the tape measures, from PennyLane's simulator through the JAX interface."""
    node = as_qnode(tape, interface="jax", diff_method="backprop")
    with simulating():
        return with_copied_constants(node)


def evaluate_eagerly(tape: QuantumScript, simulator: Device | None = None) -> list[float]:
    """The expectation values of a tape whose parameters are known, in NumPy: nothing compiles."""
    amplitudes = (4 if is_mixed(tape) else 2) ** len(tape.wires)
    if amplitudes > _MOST_AT_ONCE and (apart := separate(tape)):
        return apart.joined([evaluate_eagerly(group.of(tape), simulator) for group in apart.groups])
    with qml.QueuingManager.stop_recording():
        gates = [part for gate in tape.operations for part in as_trained(gate)]
    tape = in_numpy(qml.tape.QuantumScript(gates, tape.measurements))
    return np.hstack(as_qnode(tape, simulator, diff_method=None)()).real.tolist()
