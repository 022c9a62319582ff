"""What a circuit's function does, in a form that can be compared with what it did before."""

from collections.abc import Callable, Iterator
from numbers import Number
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

    return [_as_plain_values(jax.make_jaxpr(parameters)(*arguments)), gates]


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


def _as_plain_values(part: Any) -> Any:
    """A jaxpr, or one of its options, as plain values. Printing it would leave out constants."""
    if hasattr(part, "eqns"):
        inner, numbers = getattr(part, "jaxpr", part), dict[Any, int]()

        def atoms(many: Any) -> list[Any]:
            return [
                numbers.setdefault(a, len(numbers)) if isinstance(a, core.Var) else _bytes(a.val)
                for a in many
            ]

        return [
            list(map(_bytes, getattr(part, "consts", ()))),
            atoms([*inner.constvars, *inner.invars]),
            *(
                (
                    e.primitive.name,
                    atoms([*e.invars, *e.outvars]),
                    _as_plain_values([*e.params.values()]),
                )
                for e in inner.eqns
            ),
            atoms(inner.outvars),
        ]
    if isinstance(part, list | tuple):
        return list(map(_as_plain_values, part))
    return repr(part) if isinstance(part, str | Number | np.dtype) else None


def real_constants(part: Any) -> set[bytes]:
    """The real and complex constants anywhere in a jaxpr, rounded to single precision."""
    if isinstance(part, list | tuple):
        return set().union(*map(real_constants, part))
    if not hasattr(part, "eqns"):
        return set()
    inner = getattr(part, "jaxpr", part)
    atoms = [*inner.outvars, *(atom for equation in inner.eqns for atom in equation.invars)]
    values = [*getattr(part, "consts", ()), *(a.val for a in atoms if not isinstance(a, core.Var))]
    reals = (v for v in values if jax.dtypes.issubdtype(jax.typeof(v).dtype, np.inexact))
    nested = real_constants([list(equation.params.values()) for equation in inner.eqns])
    return nested | {np.asarray(value).astype(np.complex64).tobytes() for value in reals}


def _bytes(value: Any) -> bytes:
    key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if key else value).tobytes()
