"""A circuit as the parameter-shift rule takes it.

PennyLane decomposes the gates until only RX, RY and RZ have parameters. An expectation value's
derivative in one such angle is half its difference between that angle + π/2 and − π/2. So a
controlled rotation takes four circuits, and an input takes two for each gate that it enters. The
chain rule from the angles to the inputs and the weights is classical, and JAX's.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks import reference
from qlstm_jax.circuits.checks.domain import domain
from qlstm_jax.circuits.circuit import outline, preset, record, record_known
from qlstm_jax.circuits.dependence import follow, varying
from qlstm_jax.circuits.late_pennylane import qml
from qlstm_jax.circuits.simulation import evaluate_eagerly
from qlstm_jax.circuits.tapes import is_plain
from qlstm_jax.circuits.values import in_numpy
from qlstm_jax.engines.statevector import gates


class Shifts(NamedTuple):
    """The rotations whose angles depend on the inputs or the weights."""

    circuit: Circuit
    """The same gates and noise, with those angles as its inputs. Its one weight is unused."""
    places: tuple[int, ...]
    """Where they are among the decomposed gates."""
    of_inputs: int
    """How many depend on the inputs."""


def _elementary(circuit: Circuit, inputs: Any, weights: Any) -> list[Any]:
    return gates.elementary(record(circuit, inputs, weights))


@functools.lru_cache(maxsize=256)
def shifts(circuit: Circuit) -> Shifts:
    """Raises `Unsupported` for a circuit that has no such rule."""
    outline(circuit)  # explains a circuit that cannot be traced
    elementary = functools.partial(_elementary, circuit)
    operations = follow(elementary, circuit.n_inputs, circuit.weight_shape)
    places, of_inputs = [], 0
    for place, op in enumerate(operations):
        if not (forms := varying(op)):
            operations[place] = in_numpy(op)
        elif not gates.axis(op):
            raise gates.Unsupported(
                f"{op.name} depends on the inputs or the weights, and is no rotation"
            )
        elif (angle := forms[0].value) is not None:
            with qml.QueuingManager.stop_recording():
                operations[place] = type(op)(angle, op.wires)
        else:
            places.append(place)
            of_inputs += bool(forms[0].inputs)

    def shifted(angles: Any, _: Any) -> list[Any]:
        free = dict(zip(places, angles, strict=False))
        for place, op in enumerate(operations):
            if place in free:
                type(op)(free[place], op.wires)
            else:
                qml.apply(op)
        return [qml.expval(qml.Z(0))]

    free = preset(shifted, circuit.n_qubits, (1,), max(len(places), 1))
    return Shifts(free, tuple(places), of_inputs)


@functools.lru_cache(maxsize=256)
def check_shifts(circuit: Circuit) -> None:
    """Raises `Unsupported` if a composite or a custom gate is not what it is decomposed into."""
    if all(map(is_plain, outline(circuit).operations)):
        return
    inputs, weights = domain(circuit)[:2]
    with jax.enable_x64(True), jax.core.eval_context():
        turns = angles(circuit, weights[None], inputs[None, None])[0, 0]
    operations = record_known(shifts(circuit).circuit, turns, [0.0]).operations
    tape = record_known(circuit, inputs, weights).copy(operations=operations)
    if not reference.agree(evaluate_eagerly(tape), reference.expected(circuit)):
        raise gates.Unsupported("its QNode does not agree with its gates' decompositions")


@functools.partial(jax.jit, static_argnums=0)
def angles(
    circuit: Circuit,
    weights: Float[Array, "copies ..."],
    inputs: Float[Array, "copies batch inputs"],
) -> Float[Array, "copies batch angles"]:
    """The inputs of `Shifts.circuit`."""

    def one(sample: Array, weights: Array) -> Array:
        operations = _elementary(circuit, sample, weights)
        picked = [operations[place].data[0] for place in shifts(circuit).places]
        return jnp.array(picked or [0], inputs.dtype)

    return jax.vmap(jax.vmap(one, in_axes=(0, None)))(inputs, weights)
