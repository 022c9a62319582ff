"""Other numbers in the same operators, which are copied attribute by attribute.

PennyLane's ``bind_new_parameters`` calls each constructor again, and so loses whatever it does not
pass on, such as the control values of a ``ControlledQubitUnitary``.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import numpy as np

from qlstm_jax.circuits.late_pennylane import qml

Part = TypeVar("Part")
"""A tape, an operator, a measurement, or a list of them."""


def tracers(part: object) -> list[Any]:
    """Each traced array that the part holds, once: its parameters, and any that it keeps aside."""
    found = []

    def note(array: Any) -> Any:
        if isinstance(array, jax.core.Tracer):
            found.append(array)
        return array

    _mapped(part, note)
    return found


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
    holders = qml.operation.Operator, qml.measurements.MeasurementProcess
    done: dict[int, Any] = {}

    def visit(part: Any) -> Any:
        if id(part) not in done:
            done[id(part)] = changed(part)
        return done[id(part)]

    def changed(part: Any) -> Any:
        if type(part) in (list, tuple):
            items = [visit(item) for item in part]
            return part if _same(items, part) else type(part)(items)
        if isinstance(part, dict):
            items = [visit(item) for item in part.values()]
            return (
                part if _same(items, part.values()) else type(part)(zip(part, items, strict=True))
            )
        if isinstance(part, holders):
            if (attributes := visit(vars(part))) is vars(part):
                return part
            fresh = object.__new__(type(part))
            vars(fresh).update(attributes)
            if "_hash" in attributes:  # PennyLane looks eigenvalues up by it
                fresh._hash = None
            return fresh
        return change(part) if isinstance(part, np.ndarray | jax.Array) else part

    if isinstance(whole, qml.tape.QuantumScript):
        return qml.tape.QuantumScript(visit(whole.operations), visit(whole.measurements))
    return visit(whole)


def _same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))
