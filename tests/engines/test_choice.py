"""Which engine is taken, and what is refused."""

import jax
import numpy as np
import pennylane as qml
import pytest
from flax import nnx

import qlstm_jax as qj
from qlstm_jax.engines import library
from qlstm_jax.engines.base import Work
from qlstm_jax.engines.choice import choose
from qlstm_jax.engines.fused import ATTENTION

CHAIN = qj.circuits.chain(2)
NOISE = qj.Noise(depolarizing=0.1)


@pytest.fixture
def no_library(monkeypatch):
    monkeypatch.setattr(library, "find_spec", lambda name: None)
    monkeypatch.setattr(library, "_library", library._library.__wrapped__)


def few_inputs(x, w):
    qml.AngleEmbedding(x, range(len(x)))
    for wire in range(1, len(x)):
        qml.CNOT([wire, 0])
    return [qml.expval(qml.Z(0))]


@pytest.mark.versions
@pytest.mark.parametrize("preset", ["chain", "basic", "strong", "chen", "reupload"])
@pytest.mark.parametrize("dtype", ["float32", np.float64])
def test_every_preset_reaches_a_kernel_at_four_qubits(preset, dtype):
    choice = qj.choose_engine(getattr(qj.circuits, preset)(4, 2), dtype=dtype)
    assert choice.name in ("cpu_kernel", "statevector")


@pytest.mark.parametrize(
    ("circuit", "work", "name", "reason"),
    [
        (CHAIN, {}, "cpu_kernel", "9 terms are exact"),
        (qj.circuits.strong(4).with_noise(NOISE), {}, "cpu_kernel", "81 terms are exact"),
        (CHAIN, {"batch": 1, "steps": 2}, "statevector", "probes do not pay for 2 samples"),
        (CHAIN.with_noise(NOISE), {"batch": 1, "steps": 2}, "statevector", "do not pay"),
        (qj.circuits.strong(8), {}, "statevector", "6,561 terms cost more than the circuit's"),
        (qj.circuits.strong(12), {}, "statevector", "terms cost more"),
    ],
)
def test_auto_says_why(circuit, work, name, reason):
    choice = qj.choose_engine(circuit, **work)
    assert choice.name == name
    assert reason in choice.reason


@pytest.mark.parametrize(
    ("circuit", "work", "name", "reason"),
    [
        (CHAIN, {}, "polynomial", "reinstall qlstm-jax"),
        (qj.Circuit(few_inputs, 11, (1,), 6), {}, "polynomial", "729 terms"),
        (CHAIN, {"batch": 1, "steps": 2}, "qnode", "probes do not pay for 2 samples"),
        (qj.circuits.strong(8), {}, "unitary", "6,561 probes"),
        (qj.circuits.strong(12), {}, "qnode", "dense matrices"),
    ],
)
@pytest.mark.usefixtures("no_library")
def test_without_the_library_auto_steps_aside_and_says_why(circuit, work, name, reason):
    choice = qj.choose_engine(circuit, **work)
    assert choice.name == name
    assert reason in choice.reason


@pytest.mark.parametrize(
    ("circuit", "engine", "message"),
    [
        (CHAIN, "polynomal", "did you mean 'polynomial'"),
        (CHAIN.with_noise(qj.Noise(depolarizing=0.1)), "unitary", "non-unitary"),
        (qj.circuits.strong(40), "auto", r"40 qubits .* would need about [\d,]+ GB"),
        (qj.circuits.strong(16), "unitary", r"would need about [\d,]+ GB"),
    ],
)
def test_refusals(circuit, engine, message):
    with pytest.raises(qj.InputError, match=message):
        qj.choose_engine(circuit, engine)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"circuit": "chain"}, r"is a str; pass a qj\.Circuit"),
        ({"batch": -1}, "batch=-1"),
        ({"dtype": "float16"}, "give float32 or float64"),
    ],
)
def test_bad_arguments(given, message):
    with pytest.raises(qj.InputError, match=message):
        qj.choose_engine(**{"circuit": CHAIN} | given)


@pytest.mark.parametrize("engine", ["cpu_kernel", "statevector"])
@pytest.mark.usefixtures("no_library")
def test_without_the_library_its_engines_are_refused(engine):
    with pytest.raises(qj.InputError, match="not built"):
        qj.choose_engine(CHAIN, engine)


def test_gpu_kernel_refuses_a_layer_that_fits_no_card_and_is_no_polynomial():
    with pytest.raises(qj.InputError, match="the gpu_kernel engine cannot run this"):
        choose(qj.circuits.chain(14), "gpu_kernel", Work(2, 1, np.float32, 1))


def test_a_small_attention_gate_stays_in_its_fused_loop():
    assert choose(CHAIN, "auto", Work(2000, 1, np.float32, 1, ATTENTION)).name == "cpu_kernel"
    assert choose(CHAIN, "auto", Work(2000, 1, np.float32, 1, None)).name == "statevector"


def test_every_engine_starts_from_the_same_weights():
    first, *others = (
        jax.tree.leaves(nnx.state(qj.QLSTM(3, 4, CHAIN, engine, rngs=nnx.Rngs(5))))
        for engine in ("auto", "qnode", "polynomial", "unitary", "statevector", "cpu_kernel")
    )
    for other in others:
        np.testing.assert_equal(jax.device_get(first), jax.device_get(other))


@pytest.mark.heavy
def test_twelve_qubits_run():
    """One layer of chain has a closed form."""
    layer = qj.QuantumLayer(qj.circuits.chain(12), rngs=nnx.Rngs(0))
    x = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 12))
    expected = np.cumprod(-np.sin(layer.weights[0]) * np.cos(x), axis=1)
    np.testing.assert_allclose(layer(x), expected, atol=1e-5)
