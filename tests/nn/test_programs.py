"""Compiled programs are shared within a process and kept between two, and never go stale."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qlstm_jax.engines.machine import program_cache
from qlstm_jax.nn import programs
from qlstm_jax.nn.programs import Identity, Program

X = np.arange(3, dtype=np.float32)


@pytest.fixture
def run(request):
    """Runs a new program that is known by ``text``, and says whether it had to be traced."""

    def run(text="", *objects, x=X, factor=2):
        def scale(x):
            traces.append(factor)
            return jnp.cumsum(jnp.sin(x)) * factor

        traces = []
        program = Program(scale, Identity(request.node.name + text, objects), note=lambda: factor)
        assert program.trace(x) == factor
        np.testing.assert_allclose(program(x), np.cumsum(np.sin(x)) * factor, rtol=1e-6)
        return bool(traces)

    return run


def test_only_the_same_identity_shapes_and_precision_share_a_program(run):
    assert [run(), run(), run("other", factor=3), run(x=X[:2])] == [True, False, True, True]
    assert [run("", min), run("", min), run("", max, factor=4)] == [True, False, True]
    with jax.enable_x64(True):
        assert run()


@pytest.mark.versions
def test_the_next_process_finds_it_unless_it_holds_the_users_code(run):
    jax.jit(lambda x: jnp.cumsum(jnp.sin(x)) * 2)(X)
    assert [run(), run("with the same code"), run("", min)] == [True] * 3
    programs._shared.cache_clear()
    assert [run(), run("with the same code"), run("", min)] == [False, False, True]


ON_TWO_DEVICES = """
import jax, numpy as np
from qlstm_jax.nn import programs
from qlstm_jax.training.mesh import DIVIDED, WHOLE, DeviceMesh

mesh = DeviceMesh(jax.devices("cpu"))
for _ in range(2):
    program = programs.Program(mesh.on_each(mesh.total, DIVIDED, WHOLE), programs.Identity("sum"))
    print(program(mesh.divide(np.float32([1, 2]))))
    programs._shared.cache_clear()
"""


@pytest.mark.heavy
@pytest.mark.versions
def test_a_program_for_several_devices_runs_again():
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", ON_TWO_DEVICES]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["[3.]", "[3.]"], done.stderr


def test_a_change_to_the_package_or_a_damaged_file_compiles_again(run, monkeypatch):
    written, write = [], program_cache._write
    monkeypatch.setattr(program_cache, "_write", lambda *a: (written.append(a[0]), write(*a)))
    assert run(factor=5)
    for file in written:
        file.write_bytes(file.read_bytes()[:-1])
    programs._shared.cache_clear()
    assert run(factor=5)
    monkeypatch.setattr(program_cache, "sources", lambda: "edited")
    programs._shared.cache_clear()
    assert run(factor=6)


@pytest.mark.versions
def test_a_program_that_calls_a_library_which_tracing_loads_is_not_kept():
    def factor(x):
        traces.append(x)
        return jnp.linalg.qr(x)

    traces = []
    for _ in range(2):
        Program(lambda x: factor(x), Identity("LAPACK"))(np.eye(2, dtype=np.float32))
        programs._shared.cache_clear()
    assert len(traces) == 2


@pytest.mark.versions
def test_functions_that_differ_only_in_their_unused_arguments_keep_their_own_code():
    def call(used, classes):
        weights = [np.float32(2), np.float32(3), np.ones(classes, np.float32)]
        return Program(lambda w, x: w[used] * x, Identity(f"{used} of {classes}"))(weights, X)[1]

    assert [call(0, 3), call(1, 3), call(1, 4)] == [2, 3, 3]
