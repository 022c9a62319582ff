"""The right answer: the user's own gates, as they were written, in PennyLane's simulator."""

import functools
from typing import Any

import jax
import numpy as np

from qlstm_jax.circuits.checks.domain import as_traced, domain
from qlstm_jax.circuits.checks.function import as_written
from qlstm_jax.circuits.circuit import (
    Circuit,
    is_bare,
    is_preset,
    known_arguments,
    original,
    record,
)
from qlstm_jax.circuits.simulation import evaluate_eagerly
from qlstm_jax.circuits.tapes import simulator_for
from qlstm_jax.errors import InputError

DISAGREES = "its QNode does not agree with that engine at a trial point"
"""An engine's objection, after which no other is taken untried."""
REMEDY = "write its composite and custom operators with standard gates"


def values_at(circuit: Circuit, inputs: Any, weights: Any) -> list[float]:
    """For a noisy or a derived circuit these include our own work, and `check_gates` is plain."""
    return _values(circuit, inputs, weights, is_bare(circuit) and not is_preset(circuit))


def _values(circuit: Circuit, inputs: Any, weights: Any, plain: bool) -> list[float]:
    with jax.enable_x64(True), jax.core.eval_context(), np.errstate(invalid="ignore"):
        point = known_arguments(circuit, inputs, weights)
        tape = as_written(circuit.fn, *point) if plain else record(circuit, *point)
        try:
            # A template may hold channels, which show only once it is opened.
            opened = as_traced(circuit)(inputs, weights) if plain else tape
            return evaluate_eagerly(tape, simulator_for(opened))
        except Exception as error:
            raise InputError(
                f"PennyLane cannot run circuit {circuit.name} in a plain QNode "
                f"({type(error).__name__}: {error}); {REMEDY}"
            ) from error


@functools.lru_cache(maxsize=256)
def expected(circuit: Circuit) -> list[float]:
    """The circuit's values at the point of its `domain`."""
    return values_at(circuit, *domain(circuit)[:2])


def agree(actual: Any, wanted: Any) -> bool:
    """Whether they differ by no more than a part of the function in float32 would explain."""
    return np.allclose(actual, wanted, rtol=1e-5, atol=1e-5, equal_nan=True)


@functools.lru_cache(maxsize=256)
def check_gates(circuit: Circuit) -> None:
    """Refuse a circuit whose traced gates, which every engine starts from, are not its own."""
    if is_preset(circuit):
        return
    circuit = original(circuit)
    point = domain(circuit)[:2]
    wanted = expected(circuit) if is_bare(circuit) else _values(circuit, *point, plain=True)
    with jax.enable_x64(True), jax.core.eval_context(), np.errstate(invalid="ignore"):
        actual = evaluate_eagerly(as_traced(circuit)(*point))
    if not agree(actual, wanted):
        raise disagreement(circuit, actual, wanted)


def disagreement(circuit: Circuit, actual: Any, wanted: Any) -> InputError:
    """The error for a circuit that nothing computes as PennyLane does."""
    worst = np.nan_to_num(abs(np.subtract(actual, wanted)), nan=np.inf).argmax()
    return InputError(
        f"circuit {circuit.name} gives {actual[worst]:.6g} while JAX traces it, where a plain "
        f"QNode does not agree and gives {wanted[worst]:.6g}, so no engine can run it; let it "
        f"treat traced and known numbers alike, and {REMEDY}"
    )
