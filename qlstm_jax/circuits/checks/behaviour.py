"""What a circuit's function does, in a form that can be compared with what it did before."""

from collections.abc import Callable, Iterator
from numbers import Number
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from qlstm_jax.circuits.late_pennylane import Operator, QuantumScript, qml


class _Constant(NamedTuple):
    dtype: np.dtype
    content: bytes


def behaviour(record: Callable[..., QuantumScript], *arguments: jax.ShapeDtypeStruct) -> list[Any]:
    """The gates that ``record`` lists, and the program that computes their parameters.

    Values at some inputs would not do: a clip, say, changes none of the small ones.
    """
    gates = []

    def parameters(*traced: jax.Array) -> list[Any]:
        tape = record(*traced)
        gates.extend(structure([*tape.operations, *([m.obs, m.mv] for m in tape.measurements)]))
        return tape.get_parameters(trainable_only=False)

    program = jax.make_jaxpr(parameters)(*arguments)
    return [*_contents(program, {}), gates]


def real_constants(found: list[Any]) -> set[bytes]:
    """The real and complex constants of a `behaviour`, rounded to single precision."""
    return {
        np.frombuffer(item.content, item.dtype).astype(np.complex64).tobytes()
        for item in found
        if isinstance(item, _Constant) and jax.dtypes.issubdtype(item.dtype, np.inexact)
    }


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

    A variable comes as its number in its own jaxpr.
    """
    if isinstance(part, core.Var):
        yield numbers.setdefault(part, len(numbers))
    elif isinstance(part, core.Literal):
        yield _constant(part.val)
    elif isinstance(part, str | Number | np.dtype):
        yield repr(part)
    elif isinstance(part, list | tuple):
        yield len(part)
        for item in part:
            yield from _contents(item, numbers)
    elif hasattr(part, "eqns"):
        inner = getattr(part, "jaxpr", part)
        yield from map(_constant, getattr(part, "consts", ()))
        steps = [(e.primitive.name, e.invars, e.outvars, [*e.params.values()]) for e in inner.eqns]
        yield from _contents([inner.constvars, inner.invars, steps, inner.outvars], {})


def _constant(value: Any) -> _Constant:
    key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(value) if key else value)
    return _Constant(array.dtype, array.tobytes())
