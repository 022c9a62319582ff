"""Evaluation on a PennyLane device, exactly or with shots, by calls back to the host."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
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
from qlstm_jax.console import option
from qlstm_jax.errors import InputError, TrainingError

_MOST_CHECKED = 22
"""A device may hold more qubits than the simulator that the gates are checked on."""


@dataclass(eq=False)
class Backend:
    """A PennyLane device or its name. It has no gradients, and is far slower than an engine.

    The calls run in order, each as one batch. Under a name they draw from one generator, so a new
    Backend with the same seed repeats its samples, and with noise ``default.qubit`` means
    ``default.mixed``.
    """

    device: Any = "default.qubit"
    shots: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.shots is not None:
            require_positive(shots=self.shots)
        self._rng = np.random.default_rng(self.seed)
        self._opened: dict[Circuit, tuple[Any, int]] = {}
        self._counted: list[int] | None = None
        self._failure: BaseException | None = None

    @property
    def name(self) -> str:
        """As ``qml.device`` takes it."""
        if isinstance(self.device, str):
            return self.device
        return getattr(self.device, "short_name", self.device.name)

    def __str__(self) -> str:
        return f"{self.name}, {f'{self.shots} shots' if self.shots else 'exact expectations'}"

    def bill(self, work: Callable[[], object], decodes: bool = False) -> str:
        """A sentence on what ``work`` will ask of the device, from a rehearsal that sends nothing.

        If it ``decodes``, its length depends on the device's answers.
        """
        self._counted = batches = list[int]()
        try:
            work()
            jax.effects_barrier()
        finally:
            self._counted = None
        each = f"of {self.shots:,} shots each" if self.shots else "without shots"
        about = "about " if decodes else ""
        return (
            f"{self.name} will get {about}{sum(batches):,} executions {each}, in "
            f"{len(batches):,} batches of up to {max(batches, default=0):,}."
        )

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        """Raise the device's failure, which a callback cannot. Nothing is sent after one."""
        try:
            yield
        except KeyboardInterrupt as interrupt:
            self._failure = interrupt
        if isinstance(error := self._failure, Exception):
            raise TrainingError(
                f"the PennyLane device {self.name!r} failed ({type(error).__name__}: {error}), so "
                "there are no figures; correct its set-up, or try again"
            ) from error
        if error is not None:
            raise error

    def evaluate(
        self, circuit: Circuit, weights: Array, inputs: Float[Array, "copies batch inputs"]
    ) -> Float[Array, "copies batch outputs"]:
        """As an engine's ``evaluate``, with the weights as they are."""
        if circuit not in self._opened:
            self._opened[circuit] = self._open(circuit)
        device, executions = self._opened[circuit]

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
            outputs = np.zeros((count, len(template.measurements)), dtype)
            if self._counted is not None:
                self._counted.append(count * executions)
            elif self._failure is None:
                try:
                    outputs[:] = self._run(device, template, columns, count)
                except BaseException as error:
                    self._failure = error
            if self._failure is not None:
                outputs[:] = np.nan
            return outputs.view(np.uint8)

        template, dtype = tapes.pop(), inputs.dtype
        raw = [value.reshape(-1).view(np.uint8) for value in values]
        outputs = io_callback(on_host, result, *raw, ordered=True)
        return outputs.view(dtype).reshape(*inputs.shape[:2], circuit.n_outputs)

    def _open(self, circuit: Circuit) -> tuple[Any, int]:
        """The device, and its executions for one sample. It checks the circuit, but runs none."""
        trial = record_known(circuit, *domain(circuit)[:2])
        if circuit.n_qubits <= _MOST_CHECKED:
            check_gates(circuit)
        mixed, device = is_mixed(outline(circuit)), self.device
        spare = sum(isinstance(gate, qml.ops.MidMeasure) for gate in outline(circuit).operations)
        remedy = "install its plug-in, or choose another, such as lightning.qubit"
        try:
            if isinstance(device, str):
                name = "default.mixed" if mixed and device == "default.qubit" else device
                seed = {"seed": int(self._rng.integers(2**31))} if self.shots else {}
                device = qml.device(name, wires=circuit.n_qubits + spare, **seed)
            remedy = "choose another, such as default.mixed"
            if device.wires is not None and len(device.wires) < circuit.n_qubits:
                remedy = f"give it {circuit.n_qubits} wires"
            elif mixed:
                remedy += f", or leave the noise to the device with {option('noise', 'none')}"
            with warnings.catch_warnings(action="ignore"):  # a plug-in may warn that it adds shots
                tapes, _ = device.preprocess_transforms()([self._for(device, trial)])
            if isinstance(device, qml.devices.LegacyDeviceFacade):  # which finds this out too late
                for tape in tapes:
                    device.target_device.check_validity(tape.operations, [])
        except Exception as error:
            raise InputError(
                f"the PennyLane device {self.name!r} cannot run this circuit "
                f"({type(error).__name__}: {error}); {remedy}"
            ) from error
        if not self.shots and any(tape.shots for tape in tapes):
            raise InputError(
                f"the PennyLane device {self.name!r} gives no exact values; add "
                f"{option('shots', 1000)} or another number"
            )
        return device, len(tapes)

    def _for(self, device: Any, tape: QuantumScript) -> QuantumScript:
        """The tape with its shots, and on the device's first wires if it lacks the tape's own."""
        if device.wires is not None and not set(tape.wires) <= set(device.wires):
            (tape,), _ = qml.map_wires(tape, dict(enumerate(device.wires)))
        return tape.copy(shots=self.shots)

    def _run(
        self, device: Any, template: QuantumScript, columns: list[np.ndarray], count: int
    ) -> Float[np.ndarray, "count outputs"]:
        columns = [
            c.astype(np.result_type(c, float)) if c.dtype.kind in "fc" else c for c in columns
        ]
        # A tape for each sample, because plug-in devices need not broadcast.
        rows = ([column[i] for column in columns] for i in range(count))
        tapes = [self._for(device, with_values(template, row)) for row in rows]
        outputs = qml.execute(tapes, device, diff_method=None, cache=False)
        return np.real(np.array(outputs)).reshape(count, len(template.measurements))
