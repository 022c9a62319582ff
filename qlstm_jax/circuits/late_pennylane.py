"""PennyLane, imported on first use: it takes seconds, and a kept program runs without it."""

import importlib
import warnings
from typing import TYPE_CHECKING, Any

import jax
import jax._src.core


class _Late:
    def __getattr__(self, name: str) -> object:
        return getattr(importlib.import_module("pennylane"), name)


if TYPE_CHECKING:
    import pennylane as qml
    from pennylane.devices import Device
    from pennylane.operation import Operator
    from pennylane.tape import QuantumScript
    from pennylane.wires import Wires
else:
    qml = _Late()
    Device = Operator = QuantumScript = Wires = Any  # for annotations only

__all__ = ["Device", "Operator", "QuantumScript", "Wires", "qml", "supply_removed_names"]


def supply_removed_names() -> None:
    """Put back what PennyLane 0.45 takes from ``jax.core`` and JAX 0.11 removed, if it is gone."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for name in ("is_concrete", "concrete_or_error"):
            if not hasattr(jax.core, name):
                setattr(jax.core, name, getattr(jax._src.core, name))
