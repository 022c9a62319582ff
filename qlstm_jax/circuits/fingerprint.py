"""Telling whether a circuit or a noise model is a run's own, without keeping its code."""

from typing import Any

import numpy as np

from qlstm_jax.circuits.checks.changes import check_unchanged
from qlstm_jax.circuits.checks.domain import require_any_inputs
from qlstm_jax.circuits.circuit import Circuit, outline, record_known
from qlstm_jax.circuits.late_pennylane import qml
from qlstm_jax.circuits.noise import Model
from qlstm_jax.circuits.simulation import evaluate_eagerly
from qlstm_jax.circuits.tapes import is_plain
from qlstm_jax.errors import InputError, Miscomputed

CORRECTED = "corrected"
"""A key that only the fingerprint of a circuit which `_was_miscomputed` has."""


def _sizes(circuit: Circuit) -> dict[str, object]:
    return {
        "n_qubits": circuit.n_qubits,
        "n_inputs": circuit.n_inputs,
        "n_outputs": circuit.n_outputs,
        "weight_shape": list(circuit.weight_shape),
    }


def _values(
    circuit: Circuit, weight_range: list[float], rebound: bool = False
) -> list[list[float]]:
    """The outputs at fixed, irregular points: from small inputs to ones that show any clipping."""
    count = circuit.n_inputs + int(np.prod(circuit.weight_shape))
    values = []
    for point, reach in enumerate((0.3, 1.0, 1.0, 3.0, 3.0, 10.0, 1000.0)):
        numbers = np.sin((np.arange(count) + point * count + 1.0) ** 2)
        inputs, weights = np.split(numbers, [circuit.n_inputs])
        weights = np.interp(weights, (-1, 1), weight_range).reshape(circuit.weight_shape)
        try:
            with np.errstate(all="ignore"):
                tape = record_known(circuit, reach * inputs, weights)
                if rebound:
                    given = tape.get_parameters(trainable_only=False)
                    tape = tape.bind_new_parameters(given, range(len(given)))
                values.append(evaluate_eagerly(tape))
        except ValueError:  # outside the circuit's domain, which is part of its behaviour too
            values.append([np.nan] * circuit.n_outputs)
    return values


def _as_json(values: list[list[float]]) -> list[list[float | None]]:
    return [[v if np.isfinite(v) else None for v in row] for row in values]


def alike(ours: Any, theirs: Any) -> bool:
    """Whether two fingerprints' values differ by no more than rounding."""
    ours, theirs = np.array(ours, float), np.array(theirs, float)
    return np.allclose(ours, theirs, rtol=1e-6, atol=1e-6, equal_nan=True)


def _was_miscomputed(circuit: Circuit, weight_range: list[float], values: Any) -> bool:
    """Whether ``bind_new_parameters``, which the runs without `CORRECTED` used, alters it."""
    tape = outline(circuit)
    if all(
        is_plain(op) and not isinstance(op, qml.ControlledQubitUnitary) for op in tape.operations
    ):
        return False
    try:
        with qml.QueuingManager.stop_recording():
            return not alike(_values(circuit, weight_range, rebound=True), values)
    except Exception:  # then no run was trained with it
        return False


def check_computed_rightly(corrected: bool, name: str, recorded: dict[str, Any]) -> None:
    """Refuse a run that has this circuit or cell in its wrong form."""
    if corrected and CORRECTED not in recorded:
        raise Miscomputed(
            f"this run was trained by an earlier qlstm-jax, which computed a gate of {name} "
            "wrongly: a matrix controlled on 0 acted as if controlled on 1, or a custom gate was "
            "altered. The folder is intact, but its weights do not suit the right circuit; train "
            "again into another folder, or open it with the version that trained it"
        )


def fingerprint(circuit: Circuit) -> dict[str, Any]:
    """The circuit's sizes and behaviour, as JSON. Renaming or reformatting does not change it."""
    check_unchanged(circuit)
    require_any_inputs(circuit)
    found = _values(circuit, span := list(circuit.weight_range))
    values = _as_json(found)
    mark = {CORRECTED: True} if _was_miscomputed(circuit, span, found) else {}
    return {"name": circuit.name, **_sizes(circuit), "weight_range": span, "values": values} | mark


def values_under(model: Model, circuits: list[Circuit]) -> list[float | None]:
    """The circuits' outputs at fixed points, under a noise model, as JSON."""
    noisy = [circuit.with_noise(model) for circuit in circuits]
    for circuit in noisy:
        outline(circuit)  # explains a model that fails, which `_values` would pass over
    rows = [row for circuit in noisy for row in _values(circuit, list(circuit.weight_range))]
    return [value for row in _as_json(rows) for value in row]


def check_same(circuit: Circuit, recorded: dict[str, Any]) -> None:
    """Refuse a circuit that does not behave as the recorded one did."""
    remedy = f"pass the circuit that the run was trained with ({recorded['name']})"
    for name, size in _sizes(circuit).items():
        if size != recorded[name]:
            raise InputError(f"this circuit has {name}={size}, not {recorded[name]}; {remedy}")
    actual = _values(circuit, span := recorded["weight_range"])
    same = alike(actual, recorded["values"])
    if CORRECTED not in recorded and (same or circuit.name == recorded["name"]):
        check_computed_rightly(_was_miscomputed(circuit, span, actual), circuit.name, recorded)
    if not same:
        raise InputError(f"this circuit gives other values than the run's circuit did; {remedy}")
