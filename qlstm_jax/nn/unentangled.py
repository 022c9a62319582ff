"""A circuit without its entangling gates, which is what ``--no-entangle`` trains.

Templates are opened into their gates, and then every gate on several wires is removed whole, with
any angle that it has: the CNOTs and rotations that would make it up are one choice among many. The
weights keep their shape, so a seed draws the same ones, and those of a removed gate have no effect.
``SWAP``, ``BasisState`` and ``PauliError`` stay, since they cannot entangle, and so do the
observables. Noise is added afterwards, so a removed gate takes its noise with it.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from qlstm_jax.circuits.circuit import Circuit, altered, outline
from qlstm_jax.circuits.dependence import parameter_forms
from qlstm_jax.circuits.groups.heads import Heads, side_by_side
from qlstm_jax.circuits.late_pennylane import Operator, qml
from qlstm_jax.data.wording import some
from qlstm_jax.errors import InputError


@functools.lru_cache(maxsize=256)  # one function for each circuit, so that it compiles once
def unentangled(circuit: Circuit) -> Circuit:
    """The circuit with the gates that act on one wire each."""
    if isinstance(heads := circuit.fn, Heads):
        return side_by_side(unentangled(heads.head), heads.count).with_noise(circuit.noise)

    def fn(inputs: Any, weights: Any) -> Any:
        with qml.queuing.AnnotatedQueue() as queue:
            returned = circuit.fn(inputs, weights)
        tape = qml.tape.QuantumScript.from_queue(queue)
        with qml.QueuingManager.stop_recording():
            gates = list(_on_one_wire(tape.operations))
        qml.GlobalPhase(0.0, tape.wires)  # labelled wires are numbered as they are met
        for part in (*gates, *tape.measurements):
            qml.apply(part)
        return returned

    fn.__name__ = f"{circuit.name} (unentangled)"
    return altered(circuit, fn=fn)


def objection(circuit: Circuit) -> str | None:
    """Why a user's circuit has no unentangled form that reads the same inputs, if so."""
    outline(circuit)  # a fault of the circuit itself is no objection, but an error
    try:
        lost = _inputs_read(circuit) - _inputs_read(unentangled(circuit))
    except _PreparesAState as error:
        return f"circuit {circuit.name} has {error}, which makes one state of several wires"
    if lost:
        inputs = some(f"inputs[{i}]" for i in sorted(lost))
        return f"circuit {circuit.name} reads {inputs} only in gates on several wires"
    return None


class _PreparesAState(InputError):
    """A template that is defined by its result, and not by its gates."""


def _inputs_read(circuit: Circuit) -> set[int]:
    return {i for forms in parameter_forms(circuit) for form in forms for i in form.inputs}


def _on_one_wire(operations: Iterable[Operator]) -> Iterator[Operator]:
    for op in operations:
        if len(op.wires) <= 1 or isinstance(op, qml.SWAP | qml.BasisState | qml.PauliError):
            yield op
        elif isinstance(op, qml.ops.Conditional):
            yield from (qml.ops.Conditional(op.meas_val, g) for g in _on_one_wire([op.base]))
        elif isinstance(op, qml.PauliRot):
            word = zip(op.hyperparameters["pauli_word"], op.wires, strict=True)
            if len(acting := [(letter, wire) for letter, wire in word if letter != "I"]) == 1:
                yield qml.PauliRot(op.data[0], *acting[0])
        elif _prepares_a_state(op):
            raise _PreparesAState(op.name)
        elif _is_made_of_gates(op):
            yield from _on_one_wire(op.decomposition())


def _prepares_a_state(op: Operator) -> bool:
    return isinstance(op, qml.operation.StatePrepBase | qml.QubitDensityMatrix) or (
        "state_preparations" in type(op).__module__
    )


def _is_made_of_gates(op: Operator) -> bool:
    """Whether it is a template or a product of gates, and not itself one gate."""
    if isinstance(op, qml.ops.Controlled) or not op.has_decomposition:
        return False
    if isinstance(op, qml.ops.Adjoint | qml.ops.Pow):
        return _is_made_of_gates(op.base)
    template = type(op).__module__.startswith("pennylane.templates")
    return template or isinstance(op, qml.ops.Prod) or not op.has_matrix
