"""A machine whose CUDA plug-in is installed, but fails to start."""

import json
import os
import subprocess
import sys

import pytest

PLUGIN = """
from jax._src import hardware_utils
from jax.extend.backend import register_backend_factory

def fail():
    raise RuntimeError("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")

def initialize():
    hardware_utils.has_visible_nvidia_gpu = lambda: True
    register_backend_factory("cuda", fail, priority=500, fail_quietly=False)
"""

CIRCUIT = """
import jax.numpy as jnp
import pennylane as qml
import qlstm_jax as qj

SCALE = jnp.ones(1)

def turn(inputs, weights):
    qml.RY(SCALE[0] * inputs[0] + weights[0], wires=0)
    return [qml.expval(qml.Z(0))]

circuit = qj.Circuit(turn, n_qubits=1, weight_shape=(1,))
"""

# JAX raises the failure only once, so each call gets backends that have not been started.
CALLS = """
import contextlib, io, json, sys
import jax, jax.extend.backend
import qlstm_jax as qj
from qlstm_jax.engines.machine.backends import start_backends
from qlstm_jax.cli import execute
from qlstm_jax.distributed.devices import choose_device

def qlstm(words):
    return execute(words.split())

outcomes = {}
for name, call in json.loads(sys.argv[1]).items():
    jax.extend.backend.clear_backends()
    start_backends.cache_clear()
    choose_device.cache_clear()
    with contextlib.redirect_stderr(io.StringIO()) as said:
        outcomes[name] = eval(call), said.getvalue()
print(json.dumps(outcomes))
"""

TRAIN = "train forecast sine --epochs 1 --hidden-size 2"

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """For each call, what it returned and what it said."""
    folder = tmp_path_factory.mktemp("broken")
    (folder / "jax_plugins").mkdir()
    (folder / "jax_plugins" / "broken_cuda.py").write_text(PLUGIN)
    (folder / "mine.py").write_text(CIRCUIT)
    calls = {
        "cpu": f"qlstm('{TRAIN} --device cpu --out run')",
        "predict": "qlstm('predict run --device cpu')",
        "resume": "qlstm('resume run --epochs 2')",
        "own circuit": f"qlstm('{TRAIN} --device cpu --circuit mine.py:circuit')",
        "auto": f"qlstm('{TRAIN}')",
        "python": "len(qj.train('forecast', 'sine', epochs=1, hidden_size=2).history)",
        "gpu": f"qlstm('{TRAIN} --device gpu')",
        "demanded": f"jax.config.update('jax_platforms', 'cuda') or qlstm('{TRAIN} --device cpu')",
    }
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(folder), *sys.path]),
        "JAX_PLATFORMS": "",
    }
    command = [sys.executable, "-c", CALLS, json.dumps(calls)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("call", ["cpu", "predict", "resume", "own circuit"])
def test_the_cpu_serves_without_a_warning_when_it_is_asked_for(outcomes, call):
    status, said = outcomes[call]
    assert status == 0, said
    assert "Warning" not in said


@pytest.mark.parametrize(("call", "returned"), [("auto", 0), ("python", 1)])
def test_auto_goes_on_with_the_cpu_and_gives_the_cause(outcomes, call, returned):
    assert outcomes[call][0] == returned
    assert "DRIVER_MISMATCH, so the CPU does the work" in outcomes[call][1]


@pytest.mark.parametrize(("call", "remedy"), [("gpu", "--device cpu"), ("demanded", "unset it")])
def test_demanding_cuda_is_refused_with_the_cause(outcomes, call, remedy):
    status, said = outcomes[call]
    assert status == 2
    assert "DRIVER_MISMATCH" in said
    assert remedy in said
