"""Circuits as people write them for PennyLane: QNodes, weights by name, and wires with labels."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from qlstm_jax.circuits.late_pennylane import QuantumScript, Wires, qml
from qlstm_jax.errors import InputError

Shape = tuple[int, ...]


def _beyond_its_function(node: Any) -> str | None:
    if node.shots:
        return f"{node.shots.total_shots} shots"
    if len(node.compile_pipeline):
        return "transforms"
    # Adding noise to a device makes a subclass of it.
    kind = type(node.device)
    ideal = kind in (qml.devices.DefaultQubit, qml.devices.DefaultMixed)
    ideal = ideal or kind.__module__.startswith("pennylane_lightning.")
    if not ideal or getattr(node.device, "readout_err", None):
        return "a device that is not known to be a noiseless simulator"
    return None


def plain_function(fn: Any, by_name: bool) -> Callable[..., Any]:
    """The function itself, or a QNode's if nothing else about the QNode changes its values."""
    if not inspect.isfunction(fn) and isinstance(fn, qml.QNode):
        name = fn.func.__name__
        if extra := _beyond_its_function(fn):
            raise InputError(
                f"the QNode {name} has {extra}, which a Circuit would not apply; pass its .func "
                "for the exact values of the gates that it lists, and add any noise by with_noise "
                "and any shots by the layer's or the run's shots="
            )
        if not by_name and list(inspect.signature(fn.func).parameters)[1:2] == ["inputs"]:
            raise InputError(
                f"the QNode {name} takes its inputs second; put them first, or give weight_shape "
                "as a dict of the other arguments' shapes"
            )
        return fn.func
    if not callable(fn):
        raise InputError(
            f"a Circuit takes a function fn(inputs, weights) or a QNode, not a {type(fn).__name__}"
        )
    return fn


def name_of(fn: Callable[..., Any]) -> str:
    """What messages and runs call the function."""
    return getattr(fn, "__name__", type(fn).__name__).lstrip("_")


def as_shape(given: object) -> Shape:
    """A size, or some sizes, as Python's own numbers."""
    shape: Any = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(size, Integral) and int(size) >= 0 for size in shape):
        raise InputError(f"weight_shape={given!r}: give a tuple of sizes, as (2, 3)")
    return tuple(map(int, shape))


@dataclass(frozen=True, eq=False)
class WeightsByName:
    """``fn(inputs, **weights)`` as a function of one array, in which the weights lie end to end."""

    fn: Callable[..., Any]
    shapes: dict[str, Shape]

    @classmethod
    def of(cls, fn: Callable[..., Any], given: Mapping[str, object]) -> "WeightsByName":
        """``given`` is as for PennyLane's ``TorchLayer``, where a size of 1 is a single number."""
        scalar = {name for name, size in given.items() if isinstance(size, Integral) and size == 1}
        return cls(fn, {n: () if n in scalar else as_shape(size) for n, size in given.items()})

    @property
    def shape(self) -> Shape:
        """The one array's shape. A single named weight keeps its own."""
        shapes = list(self.shapes.values())
        return shapes[0] if len(shapes) == 1 else (sum(map(math.prod, shapes)),)

    @property
    def __name__(self) -> str:
        return name_of(self.fn)

    def __call__(self, inputs: Any, weights: Any) -> Any:
        named, flat = {}, weights.reshape(-1)
        for name, shape in self.shapes.items():
            named[name], flat = flat[: math.prod(shape)].reshape(shape), flat[math.prod(shape) :]
        if "inputs" in inspect.signature(self.fn).parameters:
            return self.fn(inputs=inputs, **named)
        return self.fn(inputs, **named)


def numbered(tape: QuantumScript, written: Wires, n_qubits: int, name: str) -> QuantumScript:
    """The tape on wires 0 to ``n_qubits - 1``. No expectation value depends on the labels.

    Other whole numbers keep their order, and other labels the order in which they are ``written``.
    """
    if all(wire in range(n_qubits) for wire in tape.wires):
        return tape
    labels = (written + tape.wires).tolist()
    if len(labels) > n_qubits:
        raise InputError(
            f"circuit {name} uses {len(labels)} wires ({', '.join(map(repr, labels))}), but "
            f"n_qubits={n_qubits}; raise n_qubits, or correct a wire's label"
        )
    if all(isinstance(label, Integral) for label in labels):
        labels.sort()
    (tape,), _ = qml.map_wires(tape, {label: i for i, label in enumerate(labels)})
    return tape
