"""Evaluation on a named PennyLane device, exactly or with shots, by calls back to the host."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks.domain import domain
from qlstm_jax.circuits.checks.reference import check_gates
from qlstm_jax.circuits.circuit import outline, record, record_known, require_positive
from qlstm_jax.circuits.late_pennylane import QuantumScript, qml
from qlstm_jax.circuits.tapes import is_mixed
from qlstm_jax.circuits.values import in_numpy, tracers, with_values
from qlstm_jax.errors import InputError

_MOST_CHECKED = 22
"""A device may hold more qubits than the simulator that the gates are checked on."""


@dataclass(eq=False)
class Backend:
    """A PennyLane device by name. It has no gradients, and its calls are far slower than an engine.

    The calls run in order and draw from one generator, so a new Backend with the same seed repeats
    its samples. Under noise, ``default.qubit`` means ``default.mixed``.
    """

    name: str = "default.qubit"
    shots: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.shots is not None:
            require_positive(shots=self.shots)
        self._rng = np.random.default_rng(self.seed)
        self._devices: dict[Circuit, Any] = {}

    def __str__(self) -> str:
        return f"{self.name}, {f'{self.shots} shots' if self.shots else 'exact expectations'}"

    def evaluate(
        self, circuit: Circuit, weights: Array, inputs: Float[Array, "copies batch inputs"]
    ) -> Float[Array, "copies batch outputs"]:
        """As an engine's ``evaluate``, with the weights as they are."""
        device = self._open(circuit)

        # The user's function may call JAX, which a callback must not. So the gates' parameters are
        # computed here, and the host puts them into a tape recorded beforehand.
        tapes = []

        def one(sample: Array, weights: Array) -> list[Array]:
            tapes.append(in_numpy(record(circuit, sample, weights)))
            return tracers(tapes[0])

        values = jax.vmap(jax.vmap(one, in_axes=(0, None)))(inputs, weights)
        count = inputs.shape[0] * inputs.shape[1]
        layouts = [(value.dtype, (count, *value.shape[2:])) for value in values]
        result = jax.ShapeDtypeStruct((count, circuit.n_outputs * inputs.dtype.itemsize), np.uint8)

        # Numbers cross as bytes: the callback's thread may not have 64 bits turned on.
        def on_host(*raw: Any) -> np.ndarray:
            columns = [
                np.asarray(r).view(t).reshape(s) for r, (t, s) in zip(raw, layouts, strict=True)
            ]
            return self._run(device, template, columns, count).astype(dtype).view(np.uint8)

        template, dtype = tapes.pop(), inputs.dtype
        raw = [value.reshape(-1).view(np.uint8) for value in values]
        outputs = io_callback(on_host, result, *raw, ordered=True)
        return outputs.view(dtype).reshape(*inputs.shape[:2], circuit.n_outputs)

    def _open(self, circuit: Circuit) -> Any:
        if circuit in self._devices:
            return self._devices[circuit]
        trial = record_known(circuit, *domain(circuit)[:2])
        if circuit.n_qubits <= _MOST_CHECKED:
            check_gates(circuit)
        mixed = is_mixed(outline(circuit))
        name = "default.mixed" if mixed and self.name == "default.qubit" else self.name
        spare = sum(isinstance(gate, qml.ops.MidMeasure) for gate in outline(circuit).operations)
        seed = {"seed": int(self._rng.integers(2**31))} if self.shots else {}
        try:
            device = qml.device(name, wires=circuit.n_qubits + spare, **seed)
            qml.execute([trial.copy(shots=self.shots)], device, diff_method=None)
        except Exception as error:
            remedy = (
                "choose default.mixed, or set the noise to 0"
                if mixed
                else "install its plug-in, or choose another, such as lightning.qubit"
            )
            raise InputError(
                f"the PennyLane device {name!r} cannot run this circuit "
                f"({type(error).__name__}: {error}); {remedy}"
            ) from error
        self._devices[circuit] = device
        return device

    def _run(
        self, device: Any, template: QuantumScript, columns: list[np.ndarray], count: int
    ) -> Float[np.ndarray, "count outputs"]:
        columns = [
            c.astype(np.result_type(c, float)) if c.dtype.kind in "fc" else c for c in columns
        ]
        # A tape for each sample, because plug-in devices need not broadcast.
        rows = ([column[i] for column in columns] for i in range(count))
        tapes = [with_values(template, row).copy(shots=self.shots) for row in rows]
        outputs = qml.execute(tapes, device, diff_method=None, cache=False)
        return np.real(np.array(outputs)).reshape(count, len(template.measurements))
