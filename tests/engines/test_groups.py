"""Circuits whose wires fall into groups, against the whole circuit in a plain QNode."""

import math
from dataclasses import replace

import autograd
import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import reference
from flax import nnx

import qlstm_jax as qj
from qlstm_jax.circuits import chain, side_by_side, strong
from qlstm_jax.circuits.circuit import record_known
from qlstm_jax.circuits.export import draw, to_qasm
from qlstm_jax.circuits.fingerprint import fingerprint
from qlstm_jax.circuits.groups.heads import head_of
from qlstm_jax.circuits.groups.splitting import split
from qlstm_jax.circuits.simulation import as_qnode
from qlstm_jax.nn.unentangled import unentangled


def pair(x, w, a, b):
    qml.RY(x[0], a)
    qml.RX(x[1], b)
    qml.CRY(w[0], [a, b])
    qml.RY(w[1], a)


def three_pairs(x, w):
    """The first two are alike and share an input, and the last shares a weight with the first."""
    pair([x[0], x[1]], [w[0], w[1]], "a", "d")
    pair([x[2], x[1]], [w[3], w[2]], "e", "b")
    pair([2 * x[3], x[0]], [w[0], w[4]], "c", "f")
    z = qml.Z
    spanning = 0.5 * z("a") @ z("b") - 2 * qml.X("a") @ z("f") + 0.25 * qml.I("c")
    return [qml.expval(o) for o in (z("b"), z("d"), spanning, qml.X("e"), z("e") + z("c"))]


def unlike(x, w):
    """Angles that are not understood, a matrix on two groups, and wires that nothing measures."""
    pair([x[0] ** 5, x[1]], w[:2], 0, 1)
    pair([x[2] ** 7, x[3]], w[2:], 2, 3)
    qml.RX(w[4], 4)
    qml.RY(0.3, 5)
    qml.Hadamard(6)
    qml.RY(x[0], 7)
    matrix = np.cos(np.outer(np.arange(4), np.arange(4)))
    observables = qml.Z(1), qml.Z(3), qml.Hermitian(matrix, [4, 5]), qml.X(6)
    return [qml.expval(o) for o in observables]


def same_but_for_a_constant(x, w):
    for k, turn in enumerate([0.3, 0.3, 0.4]):
        pair([x[k] + turn, x[3]], w[k:], 2 * k, 2 * k + 1)
    return [qml.expval(qml.Z(wire)) for wire in (1, 3, 5)]


def measures_midway(x, w):
    for k in range(3):
        pair(x[k:], w[k:], 2 * k, 2 * k + 1)
    qml.cond(qml.measure(0), qml.X)(3)
    return [qml.expval(qml.Z(3))]


def two_strong_heads(x, w):
    for k in range(2):
        qml.AngleEmbedding(x[2 * k : 2 * k + 2], [2 * k, 2 * k + 1])
        qml.StronglyEntanglingLayers(w[k], [2 * k, 2 * k + 1])
    return [qml.expval(qml.Z(wire)) for wire in range(4)]


PAIRS = qj.Circuit(three_pairs, 6, (5,), 4)
UNLIKE = qj.Circuit(unlike, 8, (5,), 4)
CONSTANTS = qj.Circuit(same_but_for_a_constant, 6, (5,), 4)
HEADS = side_by_side(strong(2), 2)
NOISE = qj.Noise(depolarizing=0.05, amplitude_damping=0.1, readout_error=0.02)
slow = pytest.mark.slow


def point(circuit):
    rng = np.random.default_rng(1)
    return rng.normal(size=circuit.n_inputs), rng.normal(size=circuit.weight_shape)


def layer_of(circuit, weights, **options):
    layer = qj.QuantumLayer(circuit, rngs=nnx.Rngs(0), **options)
    layer.weights[...] = jnp.asarray(weights)
    return layer


def test_heads_are_the_circuit_written_out_on_further_wires():
    written = qj.Circuit(two_strong_heads, 4, HEADS.weight_shape)
    ours, wanted = (reference.pennylane_function(c)(*point(HEADS)) for c in (HEADS, written))
    np.testing.assert_allclose(ours, wanted, atol=1e-12)
    assert side_by_side(strong(2), 2) == HEADS != side_by_side(strong(2), 3)
    assert head_of(side_by_side(HEADS.with_noise(NOISE), 3)) == (strong(2).with_noise(NOISE), 6)
    assert head_of(unentangled(HEADS)) == (unentangled(strong(2)), 2)


@pytest.mark.parametrize(("circuit", "k"), [(chain(2), 0), (chain(2), 1.5), (three_pairs, 2)])
def test_side_by_side_refuses_other_arguments(circuit, k):
    with pytest.raises(qj.InputError, match=r"whole number|takes a qj.Circuit"):
        side_by_side(circuit, k)


def test_a_circuit_too_wide_to_simulate_is_drawn_exported_and_fingerprinted():
    wide = side_by_side(chain(4), 8)
    weights = np.arange(32).reshape(wide.weight_shape) / 100
    assert "RY(0.31)" in draw(wide, weights).splitlines()[-1]
    program = to_qasm(wide, weights)
    assert "qreg q[32];" in program
    assert "cx q[30],q[31];" in program
    assert "cx q[3],q[4];" not in program
    assert np.shape(fingerprint(wide)["values"]) == (7, 32)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("circuit", "sampled", "kinds"),
    [
        (CONSTANTS, False, [(2, 2), (2, 1)]),
        pytest.param(PAIRS, False, [(2, 1)] * 3, marks=slow),
        pytest.param(PAIRS, True, None, marks=slow),
        pytest.param(UNLIKE, False, [(2, 1), (2, 1), (2, 1), (1, 1)], marks=slow),
        pytest.param(qj.Circuit(measures_midway, 6, (5,), 4), False, None, marks=slow),
        pytest.param(side_by_side(CONSTANTS, 2), True, [(2, 4), (2, 2)], marks=slow),
    ],
)
def test_groups_that_are_alike_share_a_part(circuit, sampled, kinds):
    found = split(circuit, sampled)
    assert (found and [(one.n_qubits, groups) for one, groups in found.circuits]) == kinds


@slow
@pytest.mark.parametrize(
    "circuit", [PAIRS, UNLIKE, side_by_side(CONSTANTS, 2), HEADS], ids=lambda c: c.name
)
def test_a_layer_has_the_values_and_gradients_of_the_whole(circuit):
    x, w = point(circuit)
    probe = np.cos(np.arange(circuit.n_outputs))
    run = reference.pennylane_function(circuit)
    pull, wanted = autograd.make_vjp(lambda both: run(*both))((x, w))
    with jax.enable_x64(True):
        actual, ours = jax.vjp(lambda x, layer: layer(x), x, layer_of(circuit, w))
        reference.assert_close((actual, ours(probe)), (wanted, pull(probe)), "float64")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("circuit", "engine"),
    [
        (HEADS, "cpu_kernel"),
        *(pytest.param(HEADS, e, marks=slow) for e in ("gpu_kernel", "statevector", "qnode")),
        *(pytest.param(PAIRS, e, marks=slow) for e in ("cpu_kernel", "gpu_kernel", "unitary")),
        pytest.param(CONSTANTS, "statevector", marks=slow),
    ],
    ids=lambda given: getattr(given, "name", given),
)
def test_a_cell_has_the_values_and_gradients_of_the_whole(circuit, engine):
    def make(engine):
        return qj.QLSTM(2, 6, circuit, engine, rngs=nnx.Rngs(0))

    assert "scan" not in make(engine).explain(2, 3).reason
    reference.Problem(make, reference.qlstm_step, [2, 1]).check(engine, "float32")


@slow
@pytest.mark.parametrize("engine", ["cpu_kernel", "gpu_kernel"])
def test_eight_heads_of_four_qubits_are_fused(engine):
    x = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
    wide = side_by_side(chain(4), 8)
    fused, plain = (qj.QLSTM(5, 32, wide, e, rngs=nnx.Rngs(0)) for e in (engine, "qnode"))
    assert "8 groups of 4 wires" in fused.explain(3, 4).reason
    both = nnx.jit(nnx.value_and_grad(lambda layer: (layer(x) ** 2).sum()))
    reference.assert_close(both(fused), both(plain), "float32")


@slow
@pytest.mark.parametrize("circuit", [HEADS, PAIRS], ids=lambda c: c.name)
def test_noise_acts_as_on_the_whole(circuit):
    noisy, (x, w) = circuit.with_noise(NOISE), point(circuit)
    assert split(noisy, False)
    wanted = as_qnode(record_known(noisy, x, w))()
    with jax.enable_x64(True):
        np.testing.assert_allclose(layer_of(noisy, w)(x), wanted, atol=1e-9)


@slow
@pytest.mark.parametrize("circuit", [HEADS, CONSTANTS], ids=lambda c: c.name)
def test_each_group_draws_its_own_shots(circuit):
    """The groups have the same inputs and weights, so shared draws would be correlated."""
    x, w = np.ones(circuit.n_inputs), np.full(circuit.weight_shape, 0.7)
    exact, samples, shots = reference.pennylane_function(circuit)(x, w), 4000, 10
    layer = layer_of(circuit, w, shots=shots)
    drawn = np.asarray(layer(np.tile(x, (samples, 1)), rngs=jax.random.key(0)))
    np.testing.assert_allclose(drawn.mean(0), exact, atol=4 / math.sqrt(samples * shots))
    np.testing.assert_allclose(drawn.var(0), (1 - exact**2) / shots, rtol=0.15)
    assert abs(np.corrcoef(drawn.T)[0, circuit.n_outputs // 2 :]).max() < 0.07


@slow
@pytest.mark.parametrize(
    ("engine", "gradient"),
    [("cpu_kernel", "exact"), ("gpu_kernel", "exact"), ("auto", "parameter-shift")],
)
@pytest.mark.parametrize("circuit", [side_by_side(chain(3), 8), CONSTANTS], ids=lambda c: c.name)
def test_many_shots_give_the_exact_values_and_gradients(circuit, engine, gradient):
    x = np.random.default_rng(0).normal(size=(2, 3, 2)).astype(np.float32)
    exact = qj.QLSTM(2, 6, circuit, rngs=nnx.Rngs(0))
    sampled = qj.QLSTM(2, 6, circuit, engine, shots=10**8, gradient=gradient, rngs=nnx.Rngs(0))
    both = nnx.jit(nnx.value_and_grad(lambda layer: layer(x).sum()))
    for ours, wanted in zip(*map(jax.tree.leaves, (both(sampled), both(exact))), strict=True):
        assert 0 < abs(ours - wanted).max() < 1e-2


@slow
def test_a_run_with_heads_is_billed_drawn_and_diagnosed(tmp_path):
    settings = {"epochs": 1, "window": 4, "hidden_size": 6, "qubits": 2, "shots": 20}
    one, wide = (
        qj.train("forecast", "sine", out=tmp_path / str(k), heads=k, **settings) for k in (1, 8)
    )
    for use in ("training", "prediction"):
        bills = [run.summary["bill"][use]["executions"] for run in (one, wide)]
        assert bills[1] == 8 * bills[0]
    assert all("qreg q[16];" in program for program in wide.to_qasm().values())
    assert math.isfinite(wide.evaluate(pennylane_device="default.qubit", shots=None)["rmse"])
    found = qj.diagnose(wide)
    assert found.expressibility == qj.diagnose(chain(2)).expressibility
    assert "each of its 8 heads" in " ".join(found.notes)
    assert found.test["depolarizing"]


@slow
def test_a_run_takes_a_circuit_of_the_users_that_is_too_wide_to_simulate(tmp_path):
    def twenty_pairs(x, w):
        for k in range(20):
            pair(x[2 * k :], w[k], 2 * k, 2 * k + 1)
        return [qml.expval(qml.Z(2 * k + 1)) for k in range(20)]

    circuit = qj.Circuit(twenty_pairs, 40, (20, 2))
    run = qj.train("forecast", "sine", out=tmp_path, circuit=circuit, epochs=1, window=4)
    assert run.summary["engine"] in ("cpu_kernel", "statevector")
    assert qj.load(tmp_path, circuit=replace(circuit)).evaluate() == run.evaluate()


@slow
def test_the_bottleneck_is_widened_alike(tmp_path):
    settings = {"epochs": 1, "window": 4, "cell": "bottleneck"}
    heads, qubits = (
        qj.train("forecast", "sine", out=tmp_path / str(k), heads=k, qubits=6 // k, **settings)
        for k in (3, 1)
    )
    assert heads.summary["test"] == qubits.summary["test"]
