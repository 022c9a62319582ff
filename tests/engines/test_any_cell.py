"""Cells in plain Flax, on both kernels, against `nnx.RNN`: values and every gradient."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from cells import (
    BINARY,
    FEATURES,
    UNARY,
    Plain,
    by_flax,
    dense,
    outcome,
    random_cell,
    vector,
    with_engine,
)
from flax import nnx
from reference import assert_close

import qlstm_jax as qj
from qlstm_jax.engines import cpu

pytestmark = pytest.mark.heavy

CHAIN = qj.circuits.chain(2)
KERNELS = ("cpu_kernel", "gpu_kernel")


def check(cell, expected, engine, dtype="float32", **options):
    rnn = qj.RNN(with_engine(cell, engine))
    assert "scan" not in rnn.explain(11, 4).reason
    assert_close(outcome(rnn, **options), expected, dtype)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 4)) for seed in range(100)]
)
@pytest.mark.one_in(2)
def test_a_random_cell_on_both_kernels(seed, monkeypatch):
    monkeypatch.setenv("QLSTM_EMULATE_GPU", str(int(jax.default_backend() == "cpu")))
    monkeypatch.setenv("QLSTM_EMULATE_ORDER", ("forward", "reverse")[seed % 2])
    sets = cpu.instruction_sets()
    monkeypatch.setenv("QLSTM_INSTRUCTIONS", sets[seed % len(sets)])
    options = {"reverse": seed % 3 == 1, "keep_order": True}
    cell = random_cell(seed)
    expected = by_flax(cell, **options)
    for engine in KERNELS:
        check(cell, expected, engine, **options)


@pytest.mark.parametrize("hidden", [4, 10])
@pytest.mark.versions
@pytest.mark.one_in(2)
def test_every_operation(hidden, monkeypatch):
    """Each gives its own part of the output, so that a fault in one shows whole."""
    monkeypatch.setenv("QLSTM_EMULATE_GPU", str(int(jax.default_backend() == "cpu")))

    def make():
        rngs = nnx.Rngs(0)

        def step(m, carry, x):
            a, b = carry[0] + m["a"](x), m["b"](m["q"](carry[0][:, :2]))
            each = [*(function(a) for function in UNARY), *(function(a, b) for function in BINARY)]
            return (jnp.tanh(b),), sum(np.cos(k) * one for k, one in enumerate(each))

        layers = {"a": dense(FEATURES, hidden, rngs), "b": dense(2, hidden, rngs)}
        return Plain(step, [hidden], q=qj.QuantumLayer(CHAIN, rngs=rngs), **layers)

    with jax.enable_x64(True):
        cell = make()
        expected = by_flax(cell)
        check(cell, expected, "cpu_kernel", "float64")
    single = jax.tree.map(lambda a: np.asarray(a, np.float32), cell)
    for engine in KERNELS[: 1 + (hidden > 4)]:
        check(single, expected, engine)


def lstm_update(carry, f, i, g, o):
    c = jax.nn.sigmoid(f) * carry[0] + jax.nn.sigmoid(i) * jnp.tanh(g)
    h = jax.nn.sigmoid(o) * jnp.tanh(c)
    return (c, h), h


def one_map_for_all_gates(rngs, norm=False):
    def step(m, carry, x):
        z = m["up"](m["q"](m["down"](jnp.concatenate([x, carry[1]], -1))))
        return lstm_update(carry, *jnp.split(m["norm"](z) if norm else z, 4, -1))

    layers = {"down": dense(FEATURES + 19, 2, rngs), "up": dense(2, 4 * 19, rngs)}
    layers |= {"norm": nnx.LayerNorm(4 * 19, rngs=rngs)} if norm else {}
    return Plain(step, [19, 19], q=qj.QuantumLayer(CHAIN, rngs=rngs), **layers)


def scaled(inputs, weights):
    qml.RY(np.pi * inputs[0] + weights[0], 0)
    qml.RX(0.5 * inputs[1], 1)
    qml.CRY(weights[1], [0, 1])
    return [qml.expval(qml.Z(1)), qml.expval(qml.X(0)), qml.expval(qml.Y(1))]


SCALED = qj.Circuit(scaled, 2, (2,))


def a_circuit_reads_another(rngs):
    def step(m, carry, x):
        inner = m["first"](m["down"](carry[0]) / 4 + x[:, :2])
        h = jnp.tanh(m["up"](m["second"](inner[:, :2]) + m["first"](inner[:, 1:] / 2)[:, :2]))
        return (h,), h

    circuits = {"first": SCALED, "second": CHAIN}
    layers = {name: qj.QuantumLayer(circuit, rngs=rngs) for name, circuit in circuits.items()}
    return Plain(step, [12], down=dense(12, 2, rngs), up=dense(2, 12, rngs), **layers)


def stacked_by_vmap(rngs):
    """Five circuits' weights in one array, and a matrix for a carry."""

    def step(m, carry, x):
        angles = m["down"](x).reshape(-1, 5, 2) + carry[0]
        measured = nnx.vmap(lambda q, a: q(a), in_axes=(0, 1), out_axes=1)(m["q"], angles)
        shared = jax.vmap(m["r"], 1, 1)(measured)
        return (jnp.einsum("bgo,goi->bgi", shared, m["mix"][...]),), measured

    many = nnx.vmap(lambda key: qj.QuantumLayer(CHAIN, rngs=nnx.Rngs(key)))
    layers = {"q": many(jax.random.split(rngs(), 5)), "r": qj.QuantumLayer(CHAIN, rngs=rngs)}
    return Plain(
        step, [(5, 2)], down=dense(FEATURES, 10, rngs), mix=vector((5, 2, 2), rngs), **layers
    )


def parts_change_places(rngs):
    def step(m, carry, x):
        a, b, c, d, _ = carry
        new = jnp.tanh(m["up"](m["q"](d + x[:, :2])) + a)
        return (b, new, new, c[:, :2], jnp.ones_like(a)), a

    return Plain(step, [9, 9, 9, 2, 9], q=qj.QuantumLayer(CHAIN, rngs=rngs), up=dense(2, 9, rngs))


@jax.custom_jvp
def rounded(a):
    return jnp.floor(4 * a) / 4


rounded.defjvp(lambda a, t: (rounded(*a), t[0] * jnp.cos(*a)))


def its_own_derivative(rngs):
    def step(m, carry, x):
        h = rounded(m["up"](m["q"](m["down"](carry[0]) + x[:, :2])))
        return (h,), h.max(-1)  # of several that tie

    layers = {"down": dense(9, 2, rngs), "up": dense(2, 9, rngs)}
    return Plain(step, [9], q=qj.QuantumLayer(CHAIN, rngs=rngs), **layers)


NAMED = {
    "one map for all gates": one_map_for_all_gates,
    "a layer norm": functools.partial(one_map_for_all_gates, norm=True),
    "a circuit reads another": a_circuit_reads_another,
    "stacked by vmap": stacked_by_vmap,
    "parts change places": parts_change_places,
    "its own derivative": its_own_derivative,
}


@functools.cache
def named(name):
    return (cell := NAMED[name](nnx.Rngs(0))), by_flax(cell)


@pytest.mark.parametrize("engine", KERNELS)
@pytest.mark.parametrize("name", NAMED)
@pytest.mark.one_in(3)
def test_a_cell_with(name, engine):
    check(*named(name), engine)


@pytest.mark.parametrize("engine", ["statevector", "polynomial"])
@pytest.mark.parametrize("name", ["a circuit reads another", "stacked by vmap"])
@pytest.mark.versions
@pytest.mark.one_in(3)
def test_the_other_engines(name, engine):
    check(*named(name), engine)


@pytest.mark.parametrize("kind", [nnx.GRUCell, nnx.LSTMCell])
def test_a_classical_cell(kind):
    rnn = qj.RNN(kind(FEATURES, 13, rngs=nnx.Rngs(0)))
    assert rnn.explain(11, 4).name == "cpu_kernel"
    assert_close(outcome(rnn), by_flax(rnn.cell), "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_results_of_functions_keep_their_digits(dtype):
    def step(m, carry, x):
        z = carry[0] + x
        return carry, jnp.concatenate([jax.nn.sigmoid(z), jnp.exp(z), jnp.tanh(z * 1e-9)], -1)

    with jax.enable_x64(dtype == "float64"):
        x = np.linspace(-80, 80, 3 * 200).reshape(20, 10, 3).astype(dtype)
        rnn = qj.RNN(Plain(step, [3]))
        assert rnn.explain(20, 10).name == "cpu_kernel"
        z = x.astype(float)
        expected = np.concatenate([1 / (1 + np.exp(-z)), np.exp(z), np.tanh(z * 1e-9)], -1)
        np.testing.assert_allclose(rnn(x), expected, rtol=3e-6 if dtype == "float32" else 1e-13)
