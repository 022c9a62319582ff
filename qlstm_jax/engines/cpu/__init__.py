"""The ``cpu_kernel`` engine: a whole time loop as one C++ call inside the XLA program.

The library interprets the step's program, so a new cell needs no compiler.
"""

import jax
import jax.numpy as jnp

from qlstm_jax.circuits import Circuit
from qlstm_jax.engines import features, library
from qlstm_jax.engines.base import Work
from qlstm_jax.engines.cpu.assembler import assemble
from qlstm_jax.engines.cpu.attention import attend as attend
from qlstm_jax.engines.features import Tanh
from qlstm_jax.engines.fused import Spans
from qlstm_jax.engines.library import instruction_set as instruction_set
from qlstm_jax.engines.library import instruction_sets as instruction_sets
from qlstm_jax.engines.library import unavailable as unavailable
from qlstm_jax.engines.machine import hardware
from qlstm_jax.engines.steps.program import Arrays, Plan

WIDE_FROM = 5
"""A smaller state would leave lanes empty, so the lanes hold its sequences instead."""


def platform() -> str:
    return "cpu"


def objection(circuit: Circuit | Tanh | None, work: Work) -> str | None:
    if circuit and work.shots and circuit.n_outputs > features.MAX_OUTPUTS:
        return (
            f"with shots, the kernel measures at most {features.MAX_OUTPUTS.bit_length() - 1} wires"
        )
    if circuit and (reason := features.objection(circuit)):
        return reason
    if hardware.platform() != platform():
        return "the kernel runs on a CPU only"
    return unavailable()


def build() -> str:
    return f"{instruction_set()} instructions"


def walk(
    plan: Plan,
    backward: bool,
    spans: Spans,
    shots: list[tuple[jax.Array, ...]],
    arrays: Arrays,
    shapes: list[tuple[int, int]],
) -> Arrays:
    """See `FusedLoop.walk`."""
    code = assemble(plan.program, backward)
    options = library.Options("loop", plan.forms, code.words, code.constants, plan.reversed)
    where = spans.starts.astype(jnp.int32), spans.lengths.astype(jnp.int32)
    circuits = list(zip(arrays.numbers, shots, strict=True))
    wanted = [arrays.carry.shape, *shapes]
    if backward:
        wanted += [array.shape for array in (arrays.weights, *arrays.numbers)]
    # `PlanLoop` in native/handlers.cc takes the operands in this order.
    operands = [arrays.carry, arrays.weights, where, circuits, arrays.rows]
    last, *results = library.call(options, wanted, operands, backward=backward)
    if not backward:
        return Arrays(last, arrays.weights, [], results)
    dweights, *dnumbers = results[len(shapes) :]
    return Arrays(last, dweights, dnumbers, results[: len(shapes)])
