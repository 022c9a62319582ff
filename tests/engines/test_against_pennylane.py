"""Every engine against a step-by-step PennyLane loop: outputs, final carry and every gradient."""

import functools

import pytest
from flax import nnx
from kernels import BUILDS, Kernel
from reference import Problem, chen_step, qgru_step, qlstm_step

import qlstm_jax as qj
from qlstm_jax.engines import cpu
from qlstm_jax.engines.features import Tanh

pytestmark = pytest.mark.heavy

PRESETS = ("chain", "basic", "strong", "chen", "reupload", "fellner")
KERNELS = ("cpu_kernel", "gpu_kernel")
ENGINES = ("qnode", "polynomial", "unitary", "statevector", *KERNELS)
COVERING = {("chain", 6), ("basic", 4), ("strong", 1), ("chen", 3), ("reupload", 2), ("fellner", 2)}


def layer(kind, *sizes, **options):
    return lambda engine: kind(*sizes, engine, **options, rngs=nnx.Rngs(1))


@functools.cache
def table_problem(preset, qubits):
    circuit = getattr(qj.circuits, preset)(qubits, 2)
    return Problem(layer(qj.QLSTM, 3, 5, circuit), qlstm_step, [2, 0, 1])


def table():
    for preset in PRESETS:
        for qubits in range(1, 7):
            for engine in ENGINES:
                # These two compile slowly, and treat every preset alike.
                alike = engine in ("qnode", "unitary") and preset not in ("chen", "reupload")
                marks = [pytest.mark.slow] * (alike or (preset, qubits) not in COVERING)
                yield pytest.param(preset, qubits, engine, marks=marks)


@pytest.mark.parametrize(("preset", "qubits", "engine"), list(table()))
@pytest.mark.one_in(2)
def test_preset(preset, qubits, engine):
    problem = table_problem(preset, qubits)
    if engine not in KERNELS:
        problem.check(engine, "float64")
    elif (preset, qubits, engine) == ("reupload", 6, "cpu_kernel"):
        with pytest.raises(qj.InputError, match="4096 terms"):
            problem.check(engine, "float32")
    else:
        problem.check(engine, "float32")


@functools.cache
def long_problem():
    """Odd sizes, lengths from 0 to 32, and angles up to 100."""
    make = layer(qj.QLSTM, 3, 19, qj.circuits.chain(2))
    return Problem(make, qlstm_step, [7, 32, 0, 1, 2], angles=100)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("engine", ENGINES[:4])
@pytest.mark.one_in(3)
def test_32_steps(engine, dtype):
    long_problem().check(engine, dtype)


@pytest.mark.parametrize("build", BUILDS)
def test_32_steps_on_each_build(build, monkeypatch):
    loop = Kernel(build, monkeypatch).loop
    long_problem().check("cpu_kernel" if loop is cpu else "gpu_kernel", "float32")


@pytest.mark.parametrize("engine", ["polynomial", "statevector", *KERNELS])
def test_reverse(engine):
    make = layer(qj.QLSTM, 2, 3, qj.circuits.chain(2))
    Problem(make, qlstm_step, [3, 0, 1], reverse=True).check(engine, "float32")


@pytest.mark.parametrize("engine", ["polynomial", *KERNELS])
def test_bottleneck_control(engine):
    Problem(layer(qj.QLSTM, 2, 5, Tanh(3)), qlstm_step, [6, 0, 1]).check(engine, "float32")


@functools.cache
def cell_problem(cell, reverse=False):
    make, step = {
        "qlstm": (layer(qj.QLSTM, 2, 3, qj.circuits.reupload(2, 2)), qlstm_step),
        "qgru": (layer(qj.QGRU, 2, 19, qj.circuits.basic(2, 2)), qgru_step),
        "chen": (layer(qj.ChenQLSTM, 1, 2, qj.circuits.chen(3)), chen_step),
    }[cell]
    return Problem(make, step, [3, 0, 1], reverse=reverse)


@pytest.mark.parametrize("cell", ["qgru", "chen"])
@pytest.mark.parametrize("engine", [*ENGINES[:3], "gpu_kernel"])
@pytest.mark.one_in(3)
def test_other_cells(engine, cell):
    cell_problem(cell, reverse=False).check(engine, "float32" if engine in KERNELS else "float64")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("instructions", cpu.instruction_sets())
@pytest.mark.parametrize("engine", ["cpu_kernel", "statevector"])
@pytest.mark.parametrize("cell", ["qlstm", "qgru", "chen"])
def test_each_fused_loop_on_each_instruction_set(cell, engine, instructions, dtype, monkeypatch):
    monkeypatch.setenv("QLSTM_INSTRUCTIONS", instructions)
    cell_problem(cell, reverse=dtype == "float32").check(engine, dtype)


@functools.cache
def shared_problem(share):
    return Problem(layer(qj.QLSTM, 2, 3, qj.circuits.chain(2), share=share), qlstm_step, [3, 0, 1])


@pytest.mark.versions
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("share", ["input", "both"])
@pytest.mark.one_in(5)
def test_shared_maps(share, engine):
    shared_problem(share).check(engine, "float32")


def test_a_qgru_with_shared_maps():
    make = layer(qj.QGRU, 2, 3, qj.circuits.chain(2), share="both")
    Problem(make, qgru_step, [3, 0, 1]).check("auto", "float32")
