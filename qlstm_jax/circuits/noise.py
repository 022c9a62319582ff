"""The noise model: which channels act, and where."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from qlstm_jax.circuits.late_pennylane import Operator, QuantumScript, qml
from qlstm_jax.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Noise:
    """Hardware-like noise, simulated exactly by ``default.mixed``.

    A wire is depolarised and then damped after each multi-qubit gate on it, and after each run of
    single-qubit gates, which hardware performs as one gate.

    Attributes:
        depolarizing: ``qml.DepolarizingChannel``'s probability.
        amplitude_damping: ``qml.AmplitudeDamping``'s probability.
        readout_error: the probability that a measured bit is flipped, at most 0.5.

    >>> import qlstm_jax as qj
    >>> qj.circuits.chain(2).with_noise(qj.Noise(depolarizing=0.01)).noise
    Noise(depolarizing=0.01, amplitude_damping=0.0, readout_error=0.0)
    """

    depolarizing: float = 0.0
    amplitude_damping: float = 0.0
    readout_error: float = 0.0

    def __post_init__(self) -> None:
        for name, most in (("depolarizing", 1), ("amplitude_damping", 1), ("readout_error", 0.5)):
            value: Any = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) <= most):
                raise InputError(f"{name}={value!r}: give a probability from 0 to {most}")


def add_noise(tape: QuantumScript, noise: Noise) -> QuantumScript:
    """The tape with the noise's channels in their places."""
    operations: list[Operator] = []
    in_a_run: dict[int, None] = {}

    def disturb(wires: list[int]) -> None:
        for wire in wires:
            in_a_run.pop(wire, None)
            if noise.depolarizing:
                operations.append(qml.DepolarizingChannel(noise.depolarizing, wires=wire))
            if noise.amplitude_damping:
                operations.append(qml.AmplitudeDamping(noise.amplitude_damping, wires=wire))

    with qml.QueuingManager.stop_recording():
        for operation in tape.operations:
            if len(operation.wires) == 1:
                operations.append(operation)
                in_a_run[operation.wires[0]] = None
            else:
                disturb([wire for wire in operation.wires if wire in in_a_run])
                operations.append(operation)
                disturb(list(operation.wires))
        disturb(list(in_a_run))
        # A flip of the measured bit shrinks that qubit's Pauli expectation by 1 - 2p, in whichever
        # basis it is measured. This channel does the same for all bases at once.
        if noise.readout_error:
            operations += [
                qml.DepolarizingChannel(1.5 * noise.readout_error, w) for w in tape.wires
            ]
    return qml.tape.QuantumScript(operations, tape.measurements)
