"""Circuits that are measured with a finite number of shots, on any engine.

The engine gives the exact probability of every outcome, and the shots are drawn from those.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks.changes import check_unchanged
from qlstm_jax.circuits.checks.reference import check_gates
from qlstm_jax.data.wording import count
from qlstm_jax.engines import choice, features
from qlstm_jax.engines.base import Bound, Engine, ShotKeys, Shots, Work
from qlstm_jax.engines.registry import ENGINES, FUSED
from qlstm_jax.engines.shots.measurement import measurement
from qlstm_jax.engines.shots.sampling import counts
from qlstm_jax.engines.shots.shifts import angles, check_shifts, shifts
from qlstm_jax.engines.statevector.gates import Unsupported
from qlstm_jax.errors import InputError


def objection(circuit: Circuit) -> str | None:
    """Why no engine can draw this circuit's shots, or None."""
    try:
        measurement(circuit)
    except Unsupported as reason:
        return str(reason)
    return None


def executions(circuit: Circuit, differentiated: bool, frozen: bool) -> int | None:
    """How many circuits a device runs for one sample. None if it cannot find the gradient."""
    moved = 0
    if differentiated:
        try:
            moved = shifts(circuit).of_inputs if frozen else len(shifts(circuit).places)
        except Unsupported:
            return None
    return len(measurement(circuit).bases) * (1 + 2 * moved)


@dataclass(frozen=True)
class Sampler:
    """A circuit with its shots. With ``shifted``, its gradient is by the parameter-shift rule."""

    circuit: Circuit
    shots: int
    shifted: bool

    def check(self) -> None:
        """Refuse a circuit that cannot be run so."""
        if reason := objection(self.circuit):
            raise InputError(
                f"circuit {self.circuit.name} cannot be measured with shots: {reason}; return "
                "fixed observables, and do any other arithmetic outside the circuit"
            )
        try:
            self.running()
            if self.shifted:
                check_shifts(self.circuit)
        except Unsupported as reason:
            raise InputError(
                f"circuit {self.circuit.name} has no parameter-shift rule: {reason}; "
                "use gradient 'exact'"
            ) from None

    def running(self) -> list[Circuit]:
        """What the engine runs: a circuit for each basis."""
        circuit = shifts(self.circuit).circuit if self.shifted else self.circuit
        return measurement(self.circuit).of(circuit)

    @property
    def unfused(self) -> str | None:
        """Why no fused loop can run it, or None."""
        if self.shifted:
            return "no fused loop has parameter-shift gradients"
        if (bases := len(measurement(self.circuit).bases)) > 1:
            return f"no fused loop measures in {bases} bases"
        return None

    def choose(self, engine: str, work: Work) -> choice.Choice:
        """As `choice.choose`."""
        check_unchanged(self.circuit)
        widest = max(self.running(), key=lambda circuit: circuit.n_outputs)
        unfused = self.unfused if work.part or self.shifted else None
        if engine in FUSED and not choice.on_card(widest, engine):
            choice.refuse(engine, unfused)
        work = work._replace(
            batch=work.batch * (2 * widest.n_inputs if self.shifted else 1),
            part=None if unfused else work.part,
            shots=True,
        )
        name, reason = choice.choose(widest, engine, work)
        if self.shifted:  # then the engine has seen only our own circuit
            check_gates(self.circuit)
        return choice.Choice(name, "; ".join(filter(None, [reason, unfused, str(self)])))

    def __str__(self) -> str:
        return count(self.shots, "shot")

    def bind(self, name: str, weights: Float[Array, "copies ..."]) -> Bound:
        """The circuits at these weights, on this engine. The caller gives them their keys."""
        engine = ENGINES[name]
        if not self.shifted:
            prepared = [engine.prepare(circuit, weights) for circuit in self.running()]
            return Bound(functools.partial(self.estimate, engine), prepared)
        unused = jnp.zeros((len(weights), 1), weights.dtype)
        prepared = [engine.prepare(circuit, unused) for circuit in self.running()]

        def evaluate(both: Any, inputs: Array, shot_keys: ShotKeys) -> Array:
            turns = angles(self.circuit, both[0], inputs)
            return _by_shifts(functools.partial(self.estimate, engine), both[1], turns, shot_keys)

        return Bound(evaluate, (weights, prepared))

    def estimate(
        self,
        engine: Engine,
        prepared: Any,
        inputs: Float[Array, "copies batch inputs"],
        shot_keys: ShotKeys,
    ) -> Float[Array, "copies batch outputs"]:
        total = jnp.zeros((), inputs.dtype)
        each = zip(self.running(), prepared, measurement(self.circuit).values, strict=True)
        for basis, (circuit, ready, values) in enumerate(each):
            chances = engine.evaluate(circuit, ready, inputs).astype(inputs.dtype)
            own = shot_keys._replace(keys=shot_keys.keys + np.array([basis, 0], np.uint32))
            drawn = counts(self.shots, chances, own)
            total += jnp.matmul(drawn, values.astype(drawn.dtype), precision="highest")
        return total / self.shots

    def operands(self, bound: Bound, dtype: Any) -> features.Operands:
        """As `features.operands`, if it is not `unfused`."""
        (circuit,), (values,) = self.running(), measurement(self.circuit).values
        assert bound.shot_keys is not None
        given = features.operands(circuit, replace(bound, prepared=bound.prepared[0]), dtype)
        shots = Shots(self.shots, bound.shot_keys.keys, jnp.asarray(values, dtype))
        return given._replace(form=given.form._replace(shots=self.shots), shots=shots)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _by_shifts(estimate: Any, prepared: Any, turns: Array, shot_keys: ShotKeys) -> Array:
    return estimate(prepared, turns, shot_keys)


@_by_shifts.defjvp
def _shift(estimate: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    prepared, turns, shot_keys = primals
    copies, batch, count = turns.shape
    moves = (np.pi / 2 * np.concatenate([np.eye(count), -np.eye(count)])).astype(turns.dtype)
    # Each shifted circuit has shots of its own.
    others = np.arange(1, 2 * count + 1, dtype=np.uint32)[:, None] * np.array([0, 1], np.uint32)
    keys = (shot_keys.keys[:, None] + others).reshape(-1, 2)
    moved = (turns[:, :, None] + moves).reshape(copies, -1, count)
    values = estimate(
        prepared, moved, ShotKeys(keys, shot_keys.places.repeat(2 * count), shot_keys.copies)
    )
    up, down = jnp.split(values.reshape(copies, batch, 2 * count, values.shape[-1]), 2, axis=2)
    change = ((up - down) / 2 * tangents[1][..., None]).sum(axis=2)
    return _by_shifts(estimate, prepared, turns, shot_keys), change
