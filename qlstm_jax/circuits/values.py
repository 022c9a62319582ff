"""Operators through JAX's tracing: they are copied attribute by attribute, with other numbers.

PennyLane's ``bind_new_parameters`` calls each constructor again, and so loses whatever it does not
pass on, such as the control values of a ``ControlledQubitUnitary``.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import core

from qlstm_jax.circuits.late_pennylane import qml

Part = TypeVar("Part")
"""An array, a tape, an operator, a measurement, or lists and tuples of them."""


def arrays(part: object) -> list[Any]:
    """Each array that the part holds, once: its parameters, and any that it keeps aside."""
    found = []

    def note(array: Any) -> Any:
        found.append(array)
        return array

    _mapped(part, note)
    return found


def tracers(part: object) -> list[Any]:
    """Those of its `arrays` that JAX is tracing."""
    return [array for array in arrays(part) if isinstance(array, jax.core.Tracer)]


def traced(function: Callable[..., Part], *shapes: Any) -> tuple[core.ClosedJaxpr, Part]:
    """The program that computes the `tracers` of the function's result, and that result."""
    results = []

    def flat(*arguments: Any) -> list[Any]:
        results.append(function(*arguments))
        return tracers(results[0])

    return jax.make_jaxpr(flat)(*shapes), results.pop()


def with_copied_constants(function: Callable[[], Part]) -> Part:
    """``function()``, as a program that holds copies of the NumPy arrays that it reads.

    JAX 0.10 remembers an array in the precision that it first met it in, for as long as any program
    holds it. With copies, a user's constants and PennyLane's serve both precisions in one process.
    """
    closed, result = traced(function)
    constants = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
    return with_values(result, jax.core.eval_jaxpr(closed.jaxpr, constants))


def while_tracing(function: Callable[..., Any], *shapes: Any) -> Any:
    """What the function returns, which need not be arrays, when JAX traces it and runs nothing."""
    returned = []
    jax.eval_shape(lambda *arguments: returned.append(function(*arguments)), *shapes)
    return returned[0]


def with_values(part: Part, values: Iterable[Any]) -> Part:
    """The part with these values for its `tracers`, and with copies of its NumPy arrays."""
    left = iter(values)

    def change(array: Any) -> Any:
        if isinstance(array, jax.core.Tracer):
            return next(left)
        return array.copy() if isinstance(array, np.ndarray) else array

    return _mapped(part, change)


def in_numpy(part: Part) -> Part:
    """The part with its known arrays in NumPy, so that computing with them compiles nothing."""

    def change(array: Any) -> Any:
        if isinstance(array, jax.core.Tracer):
            return array
        return np.asarray(array) if array.ndim else np.asarray(array).item()

    return _mapped(part, change)


def _mapped(whole: Any, change: Callable[[Any], Any]) -> Any:
    """What holds no changed array is shared with the original."""
    done: dict[int, Any] = {}

    def visit(part: Any) -> Any:
        if id(part) not in done:
            done[id(part)] = changed(part)
        return done[id(part)]

    def changed(part: Any) -> Any:
        if isinstance(part, np.ndarray | jax.Array):
            return change(part)
        if type(part) in (list, tuple):
            items = [visit(item) for item in part]
            return part if _same(items, part) else type(part)(items)
        if isinstance(part, dict):
            items = [visit(item) for item in part.values()]
            return (
                part if _same(items, part.values()) else type(part)(zip(part, items, strict=True))
            )
        if isinstance(part, qml.tape.QuantumScript):
            return qml.tape.QuantumScript(visit(part.operations), visit(part.measurements))
        if isinstance(part, (qml.operation.Operator, qml.measurements.MeasurementProcess)):
            if (attributes := visit(vars(part))) is vars(part):
                return part
            fresh = object.__new__(type(part))
            vars(fresh).update(attributes)
            if "_hash" in attributes:  # PennyLane looks eigenvalues up by it
                fresh._hash = None
            return fresh
        return part

    return visit(whole)


def _same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))
