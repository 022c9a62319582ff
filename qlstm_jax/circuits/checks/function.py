"""Calling the user's function, and saying what is wrong with it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from qlstm_jax.circuits.checks.behaviour import options
from qlstm_jax.circuits.late_pennylane import Operator, QuantumScript, qml
from qlstm_jax.circuits.spellings import name_of
from qlstm_jax.circuits.values import tracers
from qlstm_jax.errors import InputError

_SKIPS_GATES = (
    "does not apply all its gates on every call; take jax.jit and any cache off the function "
    "and its parts, and make each qml.expval inside it"
)


def as_written(fn: Callable[..., Any], inputs: Any, weights: Any) -> QuantumScript:
    """The function's own operators and measurements, untouched."""
    with qml.queuing.AnnotatedQueue() as queue:
        returned = fn(inputs, weights)
    measurements = list(returned) if isinstance(returned, list | tuple) else [returned]
    if not measurements or not all(
        isinstance(m, qml.measurements.ExpectationMP) for m in measurements
    ):
        raise InputError(
            f"circuit {name_of(fn)} must return a list of qml.expval(...), such as "
            "[qml.expval(qml.Z(0))]; for a probability, use qml.expval(qml.Projector(...))"
        )
    if any(isinstance(m.obs, qml.SparseHamiltonian) for m in measurements):
        raise InputError(
            f"circuit {name_of(fn)} measures a SparseHamiltonian, which JAX cannot "
            "differentiate; use qml.Hermitian, or a sum of Pauli words"
        )
    if not (queued := qml.tape.QuantumScript.from_queue(queue)).measurements:
        raise InputError(f"circuit {name_of(fn)} {_SKIPS_GATES}")
    return qml.tape.QuantumScript(queued.operations, measurements)


def check_traced(tape: QuantumScript, again: QuantumScript, name: str) -> None:
    """Refuse a function that no engine could follow, given its tapes from two tracings."""
    for op in (*tape.operations, *tape.observables):
        if isinstance(op, qml.operation.Operator) and _hides_a_tracer(op):
            raise InputError(
                f"circuit {name} gives {op.name} an input or a weight where PennyLane cannot "
                "trace one, such as an exponent; write it as a rotation, as "
                "qml.RX(jnp.pi * x, 0) is for qml.pow(qml.X(0), x)"
            )
    if len(tape) != len(again):
        raise InputError(f"circuit {name} {_SKIPS_GATES}")
    if tape.batch_size is not None:
        raise InputError(
            f"circuit {name} gives a gate an array of angles; it takes one sample, so give each "
            "gate one number, as in qml.RY(inputs[0], wires=0)"
        )


def _hides_a_tracer(op: Operator) -> bool:
    """Whether something that is no parameter, and so cannot be followed, depends on an argument."""
    if not type(op).__module__.startswith("pennylane."):
        parameters = set(map(id, jax.tree.leaves(op)))
        if any(id(tracer) not in parameters for tracer in tracers(op)):
            return True
    return any(
        _hides_a_tracer(part)
        if isinstance(part, qml.operation.Operator)
        else isinstance(part, jax.core.Tracer)
        for part in options(op)
    )


@contextlib.contextmanager
def explained(fn: Callable[..., Any], inputs: Any, weights: Any) -> Iterator[None]:
    """Turn a failure in the user's function into a message about it."""
    name = name_of(fn)
    try:
        yield
    except InputError:
        raise
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise InputError(
            f"circuit {name} needs the values of its inputs or weights, which JAX traces; "
            "use jax.numpy in place of numpy or math, and jnp.where in place of if"
        ) from error
    except Exception as error:
        if isinstance(error, TypeError | AttributeError) and "Tracer" in str(error):
            raise InputError(
                f"circuit {name} passes its inputs or weights, which JAX traces, to a "
                f"function that cannot take them ({str(error).splitlines()[0]}); use qml.math or "
                "jax.numpy in place of torch, as in qml.math.arctan(inputs)"
            ) from error
        raise InputError(
            f"circuit {name} fails on inputs of shape {inputs.shape} and weights of "
            f"shape {weights.shape}: {type(error).__name__}: {str(error).rstrip('. ')}. "
            "Correct the function, n_inputs or weight_shape"
        ) from error
