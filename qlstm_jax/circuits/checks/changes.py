"""What a circuit's function does, in a form that can be compared with what it did before."""

from collections.abc import Callable, Iterator
from numbers import Number
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax.extend import core

from qlstm_jax.circuits.late_pennylane import Operator, QuantumScript, qml


def behaviour(record: Callable[..., QuantumScript], *arguments: jax.ShapeDtypeStruct) -> list[Any]:
    """The gates that ``record`` lists, and the program that computes their parameters.

    Values at some inputs would not do: a clip, say, changes none of the small ones.
    """
    gates = []

    def parameters(*traced: jax.Array) -> list[Any]:
        tape = record(*traced)
        gates.extend(structure([*tape.operations, *([m.obs, m.mv] for m in tape.measurements)]))
        return tape.get_parameters(trainable_only=False)

    contents = _contents(jax.make_jaxpr(parameters)(*arguments), {})
    return [[_bytes(item.val) if hasattr(item, "val") else item for item in contents], gates]


def options(operator: Operator) -> Iterator[Any]:
    """All that an operator holds other than its parameters, such as operands or a Pauli word."""
    yield from getattr(operator, "operands", ())
    yield from (value for name, value in operator.hyperparameters.items() if name != "meas_uid")
    yield getattr(operator, "meas_val", None)


def structure(part: Any) -> Any:
    """An operator's names, wires and options, without its parameters."""
    if isinstance(part, qml.operation.Operator):
        return part.name, part.wires, structure(list(options(part)))
    if isinstance(part, qml.ops.MeasurementValue):
        return structure([part.measurements, list(part.branches.items())])
    if isinstance(part, list | tuple):
        return list(map(structure, part))
    if isinstance(part, np.ndarray | np.generic):
        return part.tolist()
    return part if isinstance(part, str | Number) else None


def _contents(part: Any, numbers: dict[core.Var, int]) -> Iterator[Any]:
    """All that a jaxpr, or a part of one, holds. Printing it would leave out constants.

    A constant comes as an object with a ``val``, and a variable as its number in its own jaxpr.
    """
    if isinstance(part, core.Var):
        yield numbers.setdefault(part, len(numbers))
    elif isinstance(part, core.Literal | SimpleNamespace):
        yield part
    elif isinstance(part, str | Number | np.dtype):
        yield repr(part)
    elif isinstance(part, list | tuple):
        yield len(part)
        for item in part:
            yield from _contents(item, numbers)
    elif hasattr(part, "eqns"):
        inner = getattr(part, "jaxpr", part)
        constants = [SimpleNamespace(val=value) for value in getattr(part, "consts", ())]
        steps = [(e.primitive.name, e.invars, e.outvars, [*e.params.values()]) for e in inner.eqns]
        yield from _contents([constants, inner.constvars, inner.invars, steps, inner.outvars], {})


def real_constants(jaxpr: core.ClosedJaxpr) -> set[bytes]:
    """The real and complex constants anywhere in a jaxpr, rounded to single precision."""
    values = [item.val for item in _contents(jaxpr, {}) if hasattr(item, "val")]
    reals = (v for v in values if jax.dtypes.issubdtype(jax.typeof(v).dtype, np.inexact))
    return {np.asarray(value).astype(np.complex64).tobytes() for value in reals}


def _bytes(value: Any) -> bytes:
    key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if key else value).tobytes()
