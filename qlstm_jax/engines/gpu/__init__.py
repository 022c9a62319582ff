"""The ``gpu_kernel`` engine: a whole time loop as one launch on an NVIDIA GPU.

The kernels are CUDA C++, which NVRTC compiles on first use: the pieces in ``kernels/`` and the
``formulas/`` that the CPU's kernel has too, around the cell's step as `writer` gives it. That takes
a few seconds, and is cached.

One block of threads walks one sequence, and the models of a ``vmap`` are one more axis of the grid.
Each thread keeps a few hidden units in its registers, with their weights and, on the way back, the
weights' gradients, which are added up in a fixed order. The angles are sums across the threads.
A small circuit is a polynomial on eight lanes of a warp. Any other is a state vector in the block's
shared memory, from which shots are drawn too.

An LSTM's weights fit in registers up to a hidden size of 768 with 2 qubits, and of 512 with 4.
Wider ones are read through the card's cache, which is slower. So is a polynomial of more than 96
terms on the way forward, or of more than 32 on the way back. Float64, and shots under noise, are
left to the other engines.
"""

import jax.numpy as jnp

from qlstm_jax.circuits import Circuit
from qlstm_jax.engines import features, statevector
from qlstm_jax.engines.base import Work
from qlstm_jax.engines.features import Tanh
from qlstm_jax.engines.gpu import engine, launch, recurrence, trial
from qlstm_jax.engines.gpu.attention import attend as attend
from qlstm_jax.engines.gpu.launch import platform as platform
from qlstm_jax.engines.gpu.launch import unavailable as unavailable
from qlstm_jax.engines.gpu.recurrence import WIDE_FROM as WIDE_FROM
from qlstm_jax.engines.gpu.recurrence import walk as walk
from qlstm_jax.engines.library import Form
from qlstm_jax.engines.steps.program import Program, compile_step
from qlstm_jax.engines.steps.tracing import Step, Unfusable


def fuses(circuit: Circuit | Tanh | None, part: object) -> bool:
    """Whether this `Work.part` is one launch. If not, JAX runs it, and launches the circuits."""
    if isinstance(circuit, Circuit) and engine.takes_gates(circuit):
        return isinstance(part, Step) and statevector.fits_a_loop(circuit)
    return part is not None


def objection(circuit: Circuit | Tanh | None, work: Work) -> str | None:
    """See `FusedLoop.objection`. A kernel that has none has passed its `trial`."""
    if reason := unavailable():
        return reason
    if work.dtype != jnp.float32:
        return f"the GPU kernel computes in float32, not {jnp.dtype(work.dtype).name}"
    circuits = _circuits(circuit, work)
    if isinstance(circuit, Circuit) and not all(fuses(one, work.part) for one in circuits):
        return engine.gates_objection(circuit) or trial.of_samples(engine.form_of(circuit))
    if work.shots and isinstance(circuit, Circuit) and not engine.takes_gates(circuit):
        return f"shots need its state vector, and {engine.gates_objection(circuit)}"
    if reason := next(filter(None, map(_objection_to_circuit, circuits)), None):
        return reason
    if not isinstance(work.part, Step):
        return trial.of_attention(_form(circuits[0]).codes, work.width)
    try:
        program, forms = loop_of(work.part, circuits)
    except Unfusable as error:
        return str(error)
    return (
        recurrence.objection(program)
        or launch.too_large(recurrence.kernel(program, forms))
        or trial.of_loop(program, forms)
    )


def _circuits(circuit: Circuit | Tanh | None, work: Work) -> list[Circuit | Tanh]:
    if isinstance(work.part, Step):
        return list(work.running or work.part.circuits)
    return [circuit] if circuit else []


def _objection_to_circuit(circuit: Circuit | Tanh) -> str | None:
    if engine.takes_gates(circuit):
        return None
    reason = features.objection(circuit)
    if reason and isinstance(circuit, Circuit):
        return f"{engine.gates_objection(circuit)}, and {reason}"
    return reason


def _form(circuit: Circuit | Tanh) -> Form:
    if isinstance(circuit, Circuit) and engine.takes_gates(circuit):
        shots = statevector.program_of(circuit).measured
        return engine.form_of(circuit)._replace(shots=int(shots))
    return Form(features.features_of(circuit).codes)


def loop_of(step: Step, circuits: list[Circuit | Tanh]) -> tuple[Program, tuple[Form, ...]]:
    """What `recurrence.kernel` takes for a step whose banks run these circuits."""
    scales = [
        (1.0,) * one.n_inputs if engine.takes_gates(one) else features.features_of(one).scales
        for one in circuits
    ]
    return compile_step(step, WIDE_FROM, scales)[0], tuple(map(_form, circuits))


def build() -> str:
    card, compiler = launch.toolchain()
    return f"{card.name}, {compiler}"
