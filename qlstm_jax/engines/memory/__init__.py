"""Circuits of which some wires keep their state from step to step, while the others are reset."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import outline
from qlstm_jax.circuits.late_pennylane import qml
from qlstm_jax.circuits.noise import Model, Noise
from qlstm_jax.circuits.tapes import is_mixed
from qlstm_jax.engines import choice
from qlstm_jax.engines.base import Bound, Work
from qlstm_jax.engines.memory.carry import Kept
from qlstm_jax.engines.memory.methods import Polynomial, QNode, Unitary
from qlstm_jax.engines.shots import Sampler
from qlstm_jax.errors import InputError

METHODS: dict[str, Any] = {"polynomial": Polynomial, "unitary": Unitary, "qnode": QNode}
_MOST_QUICK_WIRES = 3
"""With more kept wires than this, `unitary` is faster than `polynomial`."""
_MOST_NUMBERS = 4**10


def kept_state(circuit: Circuit, wires: tuple[int, ...]) -> Kept:
    """The form of these wires' state. Refuses a circuit that cannot go on from such a state."""
    tape, used = outline(circuit), set(wires)
    measures = any(isinstance(op, qml.ops.MidMeasure) for op in tape.operations)
    if any(measurement.obs is None for measurement in tape.measurements):
        raise InputError(
            f"circuit {circuit.name} returns the result of qml.measure, which a cell that keeps "
            "wires cannot; copy the wire to a spare one by a CNOT, and return that one's qml.Z"
        )
    for op in tape.operations:
        if isinstance(op, qml.Projector) or getattr(op, "postselect", None) is not None:
            raise InputError(
                f"circuit {circuit.name} postselects, which would reweigh the steps before it; "
                "leave that out of a circuit that keeps wires"
            )
        prepares = isinstance(op, qml.operation.StatePrepBase | qml.QubitDensityMatrix)
        if prepares and (clash := used & set(op.wires)):
            raise InputError(
                f"circuit {circuit.name} has {op.name} on wire {min(clash)}, which holds a state "
                "already; prepare a state only on wires that are reset, before their other gates"
            )
        used.update(op.wires)
    kept = Kept(wires, len(wires) == circuit.n_qubits and not (measures or is_mixed(tape)))
    if kept.size > _MOST_NUMBERS:
        raise InputError(
            f"the state of {len(wires)} kept wires is {kept.size:,} numbers for each sequence, and "
            f"{_MOST_NUMBERS:,} is the most; keep fewer wires"
        )
    return kept


@functools.lru_cache(maxsize=256)
def _without_readout(circuit: Circuit) -> Circuit:
    noise = circuit.noise
    if isinstance(noise, Noise):
        return circuit.with_noise(replace(noise, readout_error=0.0))
    if noise and noise.source.meas_map:
        gates_only = qml.NoiseModel(noise.source.model_map, **noise.source.metadata)
        return circuit.with_noise(Model(gates_only))
    return circuit


def choose(
    circuit: Circuit, kept: Kept, sampler: Sampler | None, engine: str, work: Work
) -> choice.Choice:
    """The first method that is exact and fits in memory, or the one that was asked for."""
    circuits = [_without_readout(circuit), *(sampler.running() if sampler else [circuit])]
    reasons = [f"the carry is the state of {len(kept.wires)} of {circuit.n_qubits} wires"]
    few = len(kept.wires) <= _MOST_QUICK_WIRES
    order = ["polynomial", "unitary", "qnode"] if few else ["unitary", "polynomial", "qnode"]
    for name in order if engine == "auto" else [engine]:
        why = _objection(name, circuits, kept, work)
        if why is None:
            return choice.Choice(name, ", ".join([*reasons, str(sampler or "with no shots")]))
        reasons.append(f"not {name}, as {why}")
    choice.refuse(engine, None if engine == "auto" else why)
    raise InputError(
        f"no engine can keep {len(kept.wires)} of {circuit.n_qubits} wires for {work.batch:,} "
        f"sequences of {work.steps:,} steps: {why}; use fewer qubits or a smaller batch"
    )


def _objection(name: str, circuits: Sequence[Circuit], kept: Kept, work: Work) -> str | None:
    method = METHODS[name](kept)
    if why := next(filter(None, map(method.objection, circuits)), None):
        return why
    # The way back keeps each step's carry, and its gradient's.
    carries = 2 * work.copies * work.batch * work.steps * kept.size
    numbers = carries + sum(method.footprint(one, work.copies, work.batch) for one in {*circuits})
    if shortfall := choice.memory_shortfall(numbers):
        return f"it {shortfall}"
    return choice.failed_trial(circuits[0], name)


def bind(circuit: Circuit, kept: Kept, sampler: Sampler | None, name: str, weights: Array) -> Bound:
    """From the circuit's inputs and the carry, to its outputs and the next carry.

    Neither shots nor read-out errors touch the carry, since a device would run the sequence anew
    up to each step that it measures.
    """
    method, evolving = METHODS[name](kept), _without_readout(circuit)
    read = sampler.running() if sampler else [] if circuit == evolving else [circuit]

    def evaluate(prepared: Any, inputs: Array, *keys: Any) -> Float[Array, "copies batch both"]:
        both = method.evaluate(evolving, prepared[0], inputs)
        outputs, carry = jnp.split(both, [circuit.n_outputs], axis=-1)
        if sampler:
            outputs = sampler.estimate(method, prepared[1:], inputs, *keys)
        elif read:
            outputs = method.evaluate(circuit, prepared[1], inputs)[..., : circuit.n_outputs]
        return jnp.concatenate([outputs, kept.normalised(carry)], axis=-1)

    return Bound(evaluate, [method.prepare(one, weights) for one in (evolving, *read)])
