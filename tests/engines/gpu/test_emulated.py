"""The GPU kernel around its arithmetic: launches, races, the first-use check and training."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from engines.gpu.elsewhere import recorded_calls
from flax import nnx
from kernels import Kernel, problem, recur, run, spans
from reference import assert_close

import qlstm_jax as qj
from qlstm_jax.engines import cpu, gpu
from qlstm_jax.engines.gpu import emulation, launch, trial

CHAIN = qj.circuits.chain(2)


@pytest.fixture(autouse=True)
def _emulated(monkeypatch):
    monkeypatch.setenv("QLSTM_EMULATE_GPU", "1")
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def spoil(monkeypatch, right, wrong):
    def spoilt(text, module=emulation.module):
        assert right in text
        return module(text.replace(right, wrong))

    monkeypatch.setattr(emulation, "module", spoilt)


def elsewhere(name, **variables):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.getenv("PYTHONPATH")]))
    command = [sys.executable, Path(__file__).with_name("elsewhere.py"), name]
    variables |= {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"}
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.versions
def test_both_directions_are_one_launch_each_way():
    first, starts, lengths, *one = problem(0, 5, 33, (1, 1), 2)
    other = jax.tree.map(lambda a: a[::-1], (first, *one))
    where = spans(starts, lengths, len(first))

    def gradient(loop):
        def loss(forward, backward):
            results = recur(loop, (1, 1), where, (*forward, False), (*backward, True))
            return sum(jnp.sin(r + i).sum() for i, r in enumerate(jax.tree.leaves(results)))

        return jax.device_get(jax.jit(jax.value_and_grad(loss, (0, 1)))((first, *one), other))

    launch.card()
    recorded_calls()
    assert_close(gradient(gpu), gradient(cpu), "float32")
    assert [call for call in recorded_calls() if "load" not in call] == [
        "context 1: qlstm_forward on 5 x 2 x 1 blocks of 32",
        "context 1: qlstm_backward on 5 x 2 x 1 blocks of 32",
    ]


@pytest.mark.heavy
@pytest.mark.slow
def test_each_card_loads_the_kernel_once():
    done = elsewhere("on_two_cards", JAX_NUM_CPU_DEVICES="2")
    assert done.returncode == 0, done.stderr
    assert Counter(line.split(" on ")[0] for line in done.stdout.splitlines()) == {
        f"context {card}: {call}": count
        for card in (1, 2)
        for call, count in (("load", 1), ("qlstm_forward", 2), ("qlstm_backward", 2))
    }


@pytest.mark.heavy
@pytest.mark.slow
def test_clean_under_the_sanitizers():
    runtimes = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    done = elsewhere(
        "sanitized",
        CXXFLAGS="-Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all",
        LD_PRELOAD=" ".join(runtimes),
        ASAN_OPTIONS="detect_leaks=0",
    )
    assert done.stdout == "ran clean\n", done.stderr
    assert "heap-buffer-overflow" in done.stderr


@pytest.mark.heavy
def test_the_two_orders_show_a_race(monkeypatch):
    def in_each_order():
        given = problem(0, 1, 128, (1, 1), 2)
        kernels = (Kernel(f"gpu-{order}", monkeypatch) for order in ("forward", "reverse"))
        return [run(kernel.recur, *given, codes=(1, 1), reverse=False)[0][1] for kernel in kernels]

    np.testing.assert_array_equal(*in_each_order())
    spoil(monkeypatch, "turn_ ^= 1;", "")
    assert not np.allclose(*in_each_order(), atol=1e-3)


@pytest.mark.heavy
def test_a_shuffle_that_some_lanes_miss_is_an_error(monkeypatch):
    spoil(monkeypatch, "  step.CloseCircuits();", "  if (Lane() == 3) From(0.0f, 0);")
    with pytest.raises(Exception, match="did not keep step"):
        run(
            Kernel("gpu-forward", monkeypatch).recur,
            *problem(0, 1, 1, (1,), 1),
            codes=(1,),
            reverse=False,
        )


@pytest.fixture
def first_use(monkeypatch, tmp_path):
    """An empty cache, and a short trial."""
    launch.card()  # the driver is loaded once, and later tests look for it in the usual cache
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(trial, "BATCH", 4)
    monkeypatch.setattr(trial, "STEPS", 4)


@pytest.mark.heavy
def test_a_kernel_is_checked_once_on_each_card(first_use, capsys, monkeypatch):
    rnn = qj.QLSTM(3, 32, CHAIN, rngs=nnx.Rngs(0))
    assert nnx.jit(lambda rnn: rnn(jnp.ones((4, 8, 3))))(rnn).shape == (4, 8, 32)
    assert qj.choose_engine(CHAIN).name == "gpu_kernel"
    assert capsys.readouterr().err.count("Checking the GPU kernel") == 2  # the loop and the probes
    monkeypatch.setattr(launch, "EMULATED", launch.EMULATED._replace(name="another card"))
    assert qj.choose_engine(CHAIN).name == "gpu_kernel"
    assert "for the recurrence on another card" in capsys.readouterr().err


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("qubits", "right", "wrong", "said"),
    [
        (2, "__fdividef(1.0f,", "__fdividef(1.001f,", "disagrees with the CPU"),
        (2, "  step.CloseCircuits();", "  not C++", "it failed"),
        (5, "AddTo(gradients + i.b,", "AddTo(gradients + i.a,", "disagrees with the CPU"),
    ],
)
def test_a_wrong_kernel_is_never_taken(qubits, right, wrong, said, first_use, monkeypatch):
    spoil(monkeypatch, right, wrong)
    name, reason = qj.choose_engine(qj.circuits.chain(qubits))
    assert name in ("cpu_kernel", "statevector")
    assert "not gpu_kernel, as on an emulated H100" in reason
    assert said in reason
    with pytest.raises(qj.InputError, match=said):
        qj.choose_engine(qj.circuits.chain(qubits), "gpu_kernel")


@pytest.mark.heavy
def test_the_attention_has_a_trial_of_its_own(first_use, monkeypatch, capsys):
    assert trial.of_attention((1, 1), 8) is None
    spoil(monkeypatch, "dbias += back", "dbias -= back")
    assert "disagrees" in trial.of_attention((1, 1), 9)
    assert "will not run the attention: it disagrees" in capsys.readouterr().err


@pytest.mark.slow
def test_the_trial_sees_the_shots_and_a_circuit_alone(first_use, monkeypatch):
    def engine(hidden):
        return qj.QGRU(2, hidden, CHAIN, shots=10, rngs=nnx.Rngs(0)).explain(8, 8).name

    assert engine(3) == "gpu_kernel"
    spoil(monkeypatch, "return turned ? n - rarer", "return !turned ? n - rarer")
    assert engine(4) != "gpu_kernel"
    spoil(monkeypatch, "Results(0)[i];", "-Results(0)[i];")
    layer = qj.QuantumLayer(qj.circuits.chain(5), "gpu_kernel", rngs=nnx.Rngs(0))
    with pytest.raises(qj.InputError, match="disagrees"):
        layer(jnp.ones((3, 5)))


def test_what_it_does_not_run_is_refused():
    with pytest.raises(qj.InputError, match="not float64"):
        qj.choose_engine(CHAIN, "gpu_kernel", dtype="float64")
    with pytest.raises(qj.InputError, match="more than 13 qubits"):
        qj.choose_engine(qj.circuits.chain(14), "gpu_kernel")


@pytest.mark.parametrize("cell", ["qlstm", "bottleneck"])
def test_without_a_card_it_is_an_error_with_the_remedy(cell, tiny_reviews, tmp_path, monkeypatch):
    monkeypatch.delenv("QLSTM_EMULATE_GPU")
    with pytest.raises(qj.InputError, match=r"needs an NVIDIA GPU.*cuda12.*QLSTM_EMULATE_GPU=1"):
        qj.train(
            "classify",
            tiny_reviews,
            out=tmp_path / "r",
            engine="gpu_kernel",
            device="cpu",
            cell=cell,
        )
    assert not (tmp_path / "r").exists()


@pytest.mark.heavy
def test_training_matches_the_cpu_kernel(tiny_reviews, tiny_settings, tmp_path):
    """Packed rows, both directions, two layers, the attention, dropout and noise."""
    settings = tiny_settings | {"epochs": 1, "bidirectional": True, "rnn_layers": 2}
    on_gpu, on_cpu = (
        qj.train(
            "classify", tiny_reviews, out=tmp_path / e, engine=e, depolarizing=0.05, **settings
        )
        for e in ("gpu_kernel", "cpu_kernel")
    )
    assert on_gpu.summary["engine"] == "gpu_kernel"
    for name in ("train_loss", "val_loss"):
        assert on_gpu.history[0][name] == pytest.approx(on_cpu.history[0][name], abs=1e-4)
