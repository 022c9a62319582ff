"""Shots: their distribution, the kernel against its twin, and the two gradients."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from flax import nnx
from reference import QUICKLY
from scipy import stats

import qlstm_jax as qj
from qlstm_jax.circuits.circuit import record_known
from qlstm_jax.engines import cpu
from qlstm_jax.engines.base import ShotKeys
from qlstm_jax.engines.shots import executions, measurement, sampling
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.pooling import AttentionGate, Sizes
from qlstm_jax.nn.quantum import Bank

NOISE = qj.Noise(depolarizing=0.03, amplitude_damping=0.05, readout_error=0.02)
CHAIN, X = qj.circuits.chain(2), np.array([0.9, 2.4], np.float32)
REPEATS = 4000


def quickly(function, *arguments):
    return jax.device_get(jax.jit(function, compiler_options=QUICKLY)(*arguments))


def layer(circuit, engine="statevector", seed=0, **options):
    return qj.QuantumLayer(circuit, engine, rngs=nnx.Rngs(seed), **options)


def repeated(model, x):
    return quickly(lambda m, x: m(x), model, np.tile(x, (REPEATS, 1)))


def errors_apart(ours, theirs):
    """The differences of the means and of the covariances, in standard errors."""

    def moments(values):
        centred = values - values.mean(axis=0)
        products = (centred[:, :, None] * centred[:, None]).reshape(len(values), -1)
        both = np.hstack([values, products])
        return both.mean(axis=0), both.var(axis=0) / len(both)

    (a, u), (b, v) = moments(ours.astype(float)), moments(theirs)
    return abs(a - b) / np.sqrt(u + v)


def on_pennylane(circuit, weights, x, shots, observables=None):
    """`REPEATS` estimates, each from PennyLane's own samples."""
    tape = record_known(circuit, x, weights)
    samples = [qml.sample(o) for o in observables or tape.observables]
    device = qml.device("default.mixed" if circuit.noise else "default.qubit", seed=1)
    (drawn,) = qml.execute([tape.copy(measurements=samples, shots=REPEATS * shots)], device)
    return np.reshape(drawn, (len(samples), REPEATS, shots)).mean(axis=2).T


@pytest.mark.parametrize("noise", [None, NOISE], ids=["pure", "noisy"])
@pytest.mark.parametrize("shots", [10, 1000])
def test_means_and_covariances_are_pennylanes(shots, noise):
    circuit = CHAIN.with_noise(noise)
    model = layer(circuit, shots=shots)
    ours, theirs = repeated(model, X), on_pennylane(circuit, model.weights[...], X, shots)
    assert errors_apart(ours, theirs).max() < 4
    apart = np.stack([ours[:, 0], np.roll(ours[:, 1], 1)], axis=1)
    assert errors_apart(apart, theirs).max() > 8  # as wires with shots of their own would be


@pytest.mark.parametrize("shots", [1, 19, 200, 10**6])
def test_counts_are_multinomial_even_if_outcomes_are_rare(shots):
    chances = np.array([0.6, 0, 1e-5, 0.04, 0.3, 0.002, 0, 0.05799], np.float32)
    size = 40_000
    shot_keys = ShotKeys(np.full((size, 2), 7, np.uint32), np.arange(size), np.arange(1))
    drawn = quickly(
        lambda *a: sampling.counts(shots, *a), np.tile(chances, (1, size, 1)), shot_keys
    )[0]
    assert (drawn.sum(axis=1) == shots).all()
    assert (drawn[:, chances == 0] == 0).all()
    for column, p in zip(drawn.T, chances.astype(float), strict=True):
        values, times = np.unique(column, return_counts=True)
        gap = abs(times.cumsum() / size - stats.binom.cdf(values, shots, p)).max()
        assert gap < 2 / np.sqrt(size)  # Kolmogorov's bound, for a chance below 1 in 1,000


def test_the_gaussian_limit_is_as_close_as_the_docs_say():
    z = np.linspace(-6, 6, 400_001)
    mass = stats.norm.pdf(z) * (z[1] - z[0])
    expansion, least = jax.jit(sampling.expansion), sampling.GAUSSIAN_FROM
    for n, mean in [(2 * least, least), (30, least), (100, least), (10**6, least), (1000, 300)]:
        found = np.bincount(np.asarray(expansion(n, mean / n, z), int), mass)
        exact = stats.binom.pmf(np.arange(len(found)), n, mean / n)
        assert abs(found - exact).sum() / 2 < 1e-3


def gradients(model, call, *arguments):
    """The results, and the gradients of a sum that weighs every entry differently."""

    def both(model, *arguments):
        graph, weights, rest = nnx.split(model, nnx.Param, ...)

        def total(weights, x):
            y = call(nnx.merge(graph, weights, rest, copy=True), x, *arguments[1:])
            return (y * jnp.cos(jnp.arange(y.size)).reshape(y.shape)).sum(), y

        return jax.grad(total, (0, 1), has_aux=True)(weights, arguments[0])

    return jax.tree.leaves(quickly(both, model, *arguments))


LENGTHS = np.arange(19) % 6
STATES = np.random.default_rng(0).normal(size=(19, 5, 1))


@pytest.mark.parametrize(
    ("kind", "circuit", "shots"),
    [
        pytest.param(qj.QLSTM, CHAIN, 200, marks=pytest.mark.heavy),
        pytest.param(qj.QGRU, CHAIN.with_noise(NOISE), 40, marks=pytest.mark.slow),
        pytest.param(qj.ChenQLSTM, qj.circuits.chen(3), 7, marks=pytest.mark.slow),
    ],
    ids=["qlstm", "qgru", "chen"],
)
def test_the_fused_loops_draw_what_the_scan_does(kind, circuit, shots):
    def run(engine):
        model = kind(1, 2, circuit, engine, shots=shots, reverse=True, rngs=nnx.Rngs(0))
        return gradients(model, lambda m, x: m(x, seq_lengths=LENGTHS), STATES)

    with jax.enable_x64(True):
        twin = run("polynomial")
        for engine in ("cpu_kernel", "statevector"):
            for ours, theirs in zip(run(engine), twin, strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_each_build_of_the_attention_gate_draws_what_jax_does(dtype, monkeypatch):
    lengths = np.array([37, 0, 5, 20])
    states = np.random.default_rng(0).normal(size=(4, 37, 3)).astype(dtype)

    def run(engine):
        rngs = nnx.Rngs(0)
        blueprint = SimpleNamespace(
            attention=lambda _, names, rngs: Bank(CHAIN, names, engine, rngs, shots=50)
        )
        gate = AttentionGate(blueprint, Sizes(3, False, 2), rngs)
        return gradients(gate, lambda m, x: m(x, Layout.padded(jnp.array(lengths), 37)), states)

    with jax.enable_x64(dtype == "float64"):
        twin = run("polynomial")
        for build in cpu.instruction_sets():
            monkeypatch.setenv("QLSTM_INSTRUCTIONS", build)
            for ours, theirs in zip(run("cpu_kernel"), twin, strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-4 if dtype == "float32" else 1e-9)


def awkward(x, w):
    """Inputs that enter twice, controlled rotations, and observables in two bases."""
    qml.RY(x[0] * w[0], 0)
    qml.CRX(x[1], [0, 1])
    qml.IsingXX(w[1], [0, 1])
    qml.RZ(0.4, 0)
    qml.CRY(2 * x[0] + w[2], [1, 0])
    observables = qml.Z(1), qml.Y(0) @ qml.Z(1), 0.5 * qml.X(0) + 2 * qml.I(0)
    return [qml.expval(o) for o in observables]


AWKWARD = qj.Circuit(awkward, 2, (3,))


def test_observables_share_shots_only_if_a_device_could():
    assert measurement(AWKWARD).bases == (((0, "Y"), (1, "Z")), ((0, "X"),))
    model = layer(AWKWARD, shots=10)
    weights = model.weights[...]
    together = on_pennylane(AWKWARD, weights, X, 10, [qml.Z(1), qml.Y(0) @ qml.Z(1)])
    alone = 0.5 * on_pennylane(AWKWARD, weights, X, 10, [qml.X(0)])[::-1] + 2
    assert errors_apart(repeated(model, X), np.hstack([together, alone])).max() < 4
    assert [executions(AWKWARD, *how) for how in [(0, 0), (1, 0), (1, 1)]] == [2, 26, 22]
    rnn = qj.QLSTM(1, 2, AWKWARD, "statevector", shots=10, rngs=nnx.Rngs(0))
    assert "no fused loop measures in 2 bases" in rnn.explain(8, 8).reason
    assert jax.eval_shape(lambda m: m(np.ones((8, 8, 1))), rnn).shape == (8, 8, 2)


@pytest.mark.parametrize(
    ("noise", "engine"),
    [
        (None, "statevector"),
        pytest.param(NOISE, "statevector", marks=pytest.mark.heavy),
        pytest.param(NOISE, "qnode", marks=pytest.mark.slow),
        pytest.param(None, "unitary", marks=pytest.mark.slow),
    ],
)
def test_the_shifted_gradients_mean_is_the_exact_one(noise, engine):
    circuit, mix = AWKWARD.with_noise(noise), np.array([1.0, -0.7, 2.0], np.float32)

    def each_gradient(model, x, keys):
        graph, weights, rest = nnx.split(model, nnx.Param, ...)

        def output(weights, x, key):
            return nnx.merge(graph, weights, rest)(x, rngs=key) @ mix

        found = jax.vmap(jax.grad(output, (0, 1)), (None, None, 0))(weights, x, keys)
        return jnp.hstack(jax.tree.leaves(found))

    model = layer(circuit, engine, shots=10, gradient="parameter-shift")
    drawn = quickly(each_gradient, model, X, jax.random.split(jax.random.key(0), REPEATS))

    def exact(both):
        tape = record_known(circuit, both[3:], both[:3])
        return np.array(qml.execute([tape], qml.device("default.mixed"))[0]) @ mix

    here = np.append(model.weights[...], X).astype(float)
    expected = (
        np.array([exact(here + step) - exact(here - step) for step in 1e-5 * np.eye(5)]) / 2e-5
    )
    error = drawn.std(axis=0) / np.sqrt(REPEATS)
    assert (abs(drawn.mean(axis=0) - expected) < 4 * error).all()
    assert (abs(expected) > 8 * error).sum() >= 4
    if noise is None:
        fast = quickly(each_gradient, layer(circuit, engine, shots=10), X, jax.random.key(0)[None])
        np.testing.assert_allclose(fast[0], expected, atol=1e-5)


@pytest.mark.versions
def test_a_seed_repeats_its_shots_and_each_call_and_step_has_new_ones():
    x, call = np.ones((3, 4, 1), np.float32), nnx.jit(lambda m, x: m(x))
    one, same = (qj.QLSTM(1, 2, CHAIN, shots=10**4, rngs=nnx.Rngs(0)) for _ in range(2))
    first = call(one, x)
    assert np.array_equal(first, call(same, x))
    assert len(np.unique([first, call(one, x)])) == 2 * first.size
    exact = qj.QLSTM(1, 2, CHAIN, rngs=nnx.Rngs(0))
    assert jax.tree.all(
        jax.tree.map(np.array_equal, *(nnx.state(m, nnx.Param) for m in (one, exact)))
    )

    sample = layer(CHAIN, shots=10**8)
    values = np.array([call(sample, np.ones((5, 2), np.float32)) for _ in range(2)])
    assert len(np.unique(values.reshape(10, 2), axis=0)) == 10


def test_shots_without_a_source_of_keys_are_refused():
    exact, sampled = layer(CHAIN), layer(CHAIN, shots=5)
    for rngs in (0, nnx.Rngs(dropout=0)):
        with pytest.raises(qj.InputError, match="has no key for the shots"):
            sampled(X, rngs=rngs)
    exact.set_attributes(shots=5)
    with pytest.raises(qj.InputError, match="was made without shots"):
        exact(X)
    other = layer(CHAIN, seed=1)
    nnx.update(sampled, nnx.state(other))
    assert np.array_equal(sampled.weights[...], other.weights[...])


def certain(x, w):
    qml.RX(x[0], 0)
    qml.CNOT([0, 1])
    qml.RZ(w[0], 1)
    return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]


def test_certain_outcomes_equal_wires_and_nans():
    x = np.array([0, np.pi, 0.02, 1.5, np.nan], np.float32).repeat(100)[:, None]
    y = quickly(lambda m, x: m(x), layer(qj.Circuit(certain, 2, (1,), 1), shots=1000), x)
    assert np.array_equal(y[:, 0], y[:, 1], equal_nan=True)
    zero, one, nearly, even, nan = y[:, 0].reshape(5, -1)
    assert (set(zero), set(one), nearly.max()) == ({1}, {-1}, 1)
    assert nearly.min() < 1
    assert even.std() > 0.02
    assert np.isnan(nan).all()


def embedded(x, w):
    qml.AmplitudeEmbedding(x, [0], normalize=True)
    qml.RX(w[0], 0)
    return [qml.expval(qml.Z(0))]


def weighed(x, w):
    qml.RX(x[0], 0)
    return [qml.expval(w[0] * qml.Z(0))]


@pytest.mark.parametrize(
    ("circuit", "options", "message"),
    [
        (CHAIN, {"shots": 0}, "from 1 to 1,000,000,000"),
        (CHAIN, {"shots": 10.5}, "whole number"),
        (CHAIN, {"shots": 5, "gradient": "parameter_shift"}, "did you mean 'parameter-shift'"),
        (qj.circuits.chain(21), {"shots": 5}, "21 wires at once"),
        (qj.Circuit(weighed, 1, (1,)), {"shots": 5}, "an observable depends on the weights"),
        (
            qj.Circuit(embedded, 1, (1,), 2),
            {"shots": 5, "gradient": "parameter-shift"},
            "no parameter-shift rule: AmplitudeEmbedding",
        ),
    ],
)
def test_what_cannot_be_sampled_is_refused(circuit, options, message):
    with pytest.raises(qj.InputError, match=message):
        layer(circuit, "auto", **options)


@pytest.mark.parametrize(
    ("engine", "qubits", "gradient", "reason"),
    [
        ("cpu_kernel", 2, "parameter-shift", "no fused loop has parameter-shift"),
        pytest.param("cpu_kernel", 5, "exact", "at most 4 wires", marks=pytest.mark.slow),
    ],
)
def test_a_fused_loop_says_why_it_steps_aside(engine, qubits, gradient, reason):
    def explain(engine):
        options = {"shots": 5, "gradient": gradient, "rngs": nnx.Rngs(0)}
        return qj.QLSTM(1, 2, qj.circuits.chain(qubits), engine, **options).explain(64, 64)

    with pytest.raises(qj.InputError, match=reason):
        explain(engine)
    assert explain("auto").name != engine


@pytest.mark.parametrize("engine", ["gpu_kernel"])
def test_the_card_runs_shifted_circuits_outside_the_fused_loop(engine):
    options = {"shots": 5, "gradient": "parameter-shift", "rngs": nnx.Rngs(0)}
    choice = qj.QLSTM(1, 2, qj.circuits.chain(2), engine, **options).explain(64, 64)
    assert choice.name == "gpu_kernel"
    assert "no fused loop has parameter-shift" in choice.reason
