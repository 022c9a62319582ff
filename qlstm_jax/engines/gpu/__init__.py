"""The ``gpu_kernel`` engine: a whole time loop as one launch on an NVIDIA GPU.

The kernels are CUDA C++, which NVRTC compiles on first use: the pieces in ``kernels/``, around the
cell's step as `writer` gives it. That takes about a second for a small circuit, and is cached.

One block of threads walks one sequence. Each thread keeps a few hidden units in its registers, with
their weights and, on the way back, the weights' gradients, which are added up in a fixed order. The
angles are sums across the threads, and each circuit has eight lanes of a warp for its polynomial.

An LSTM's weights fit in registers up to a hidden size of 768 with 2 qubits, and of 512 with 4.
Wider ones are read through the card's cache, which is slower. So is a polynomial of more than 96
terms on the way forward, or of more than 32 on the way back. Under ``vmap``, each model is a launch
of its own. Float64, shots and a decoder run on the scan.
"""

import jax.numpy as jnp

from qlstm_jax.circuits import Circuit
from qlstm_jax.engines import features
from qlstm_jax.engines.base import Work
from qlstm_jax.engines.features import Tanh
from qlstm_jax.engines.gpu import launch, recurrence, trial
from qlstm_jax.engines.gpu.attention import attend as attend
from qlstm_jax.engines.gpu.launch import platform as platform
from qlstm_jax.engines.gpu.recurrence import WIDE_FROM as WIDE_FROM
from qlstm_jax.engines.gpu.recurrence import walk as walk
from qlstm_jax.engines.steps.program import compile_step
from qlstm_jax.engines.steps.tracing import Step, Unfusable
from qlstm_jax.errors import InputError


def unavailable() -> str | None:
    try:
        launch.toolchain()
    except InputError as error:
        return str(error)
    return None


def objection(circuit: Circuit | Tanh | None, work: Work) -> str | None:
    if reason := unavailable():
        return reason
    if work.shots:
        return "the GPU kernel draws no shots"
    if work.dtype != jnp.float32:
        return f"the GPU kernel computes in float32, not {jnp.dtype(work.dtype).name}"
    if not isinstance(work.part, Step):
        return features.objection(circuit) if circuit else None
    try:
        reason = recurrence.objection(compile_step(work.part, WIDE_FROM)[0])
    except Unfusable as error:
        reason = str(error)
    return reason or next(filter(None, map(features.objection, work.part.circuits)), None)


def drawback(circuit: Circuit | Tanh | None, work: Work) -> str | None:
    if isinstance(work.part, Step):
        found = [*map(features.features_of, work.part.circuits)]
        program, _ = compile_step(work.part, WIDE_FROM, [one.scales for one in found])
        return trial.of_loop(program, tuple(one.codes for one in found))
    assert circuit is not None
    return trial.of_attention(features.features_of(circuit).codes, work.width)


def build() -> str:
    card, compiler = launch.toolchain()
    return f"{card.name}, {compiler}"
