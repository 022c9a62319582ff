"""The layers as Flax modules: keywords, transformations and bad arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import qlstm_jax as qj

CHAIN = qj.circuits.chain(2)
X = np.random.default_rng(0).normal(size=(4, 6, 3)).astype(np.float32)
LENGTHS = np.array([6, 1, 3, 5])


def qlstm(engine="auto", seed=0, **options):
    return qj.QLSTM(3, 5, CHAIN, engine, rngs=nnx.Rngs(seed), **options)


def close(a, b):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), a, b)


@pytest.mark.parametrize(
    "engine", ["qnode", "polynomial", "unitary", "statevector", "cpu_kernel", "gpu_kernel", "auto"]
)
def test_one_layer_of_chain_has_its_closed_form(engine):
    layer = qj.QuantumLayer(CHAIN, engine, rngs=nnx.Rngs(0))
    x = X[:2, :2, :2]  # as many samples on each axis as there are wires
    close(layer(x), np.cumprod(-np.sin(layer.weights[0]) * np.cos(x), axis=-1))
    assert isinstance(layer.weights, nnx.Param)
    assert layer.weights.shape == CHAIN.weight_shape


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (qj.QLSTM, {}),
        (qj.QLSTM, {"reverse": True}),
        (qj.QLSTM, {"reverse": True, "keep_order": True, "time_major": True}),
        (qj.QGRU, {"reverse": True}),
    ],
)
def test_keywords_mean_what_they_do_in_flax(kind, options):
    rnn = kind(3, 5, CHAIN, return_carry=True, rngs=nnx.Rngs(0), **options)
    x, real = X, (np.arange(6) < LENGTHS[:, None])[..., None]
    if options.get("time_major"):
        x, real = x.swapaxes(0, 1), real.swapaxes(0, 1)
    carry, y = nnx.RNN(rnn.cell, return_carry=True, **options)(x, seq_lengths=LENGTHS)
    close(rnn(x, seq_lengths=LENGTHS), (carry, y * real))


def test_under_bidirectional():
    forward, backward = qlstm(), qlstm(seed=1)
    y = nnx.Bidirectional(forward, backward)(X, seq_lengths=LENGTHS)
    close(y[2, :3, :5], forward(X[2, :3]))
    close(y[2, :3, 5:], backward(X[2, 2::-1])[::-1])
    assert not y[2, 3:].any()


@pytest.mark.heavy
def test_vmap_over_samples_and_over_models():
    rnn, other = qlstm("cpu_kernel"), qlstm("cpu_kernel", seed=1)
    close(jax.vmap(lambda x, n: rnn(x, seq_lengths=n))(X, LENGTHS), rnn(X, seq_lengths=LENGTHS))
    close(rnn(X.reshape(2, 2, 6, 3)).reshape(4, 6, 5), rnn(X))
    graph, first = nnx.split(rnn)
    gradient = jax.grad(lambda state: nnx.merge(graph, state)(X).sum())
    both = jax.tree.map(lambda *a: jnp.stack(a), first, nnx.state(other))
    second = jax.tree.map(lambda a: a[1], jax.jit(jax.vmap(gradient))(both))
    close(second, jax.jit(gradient)(nnx.state(other)))


@pytest.mark.heavy
@pytest.mark.parametrize("engine", ["polynomial", "statevector", "cpu_kernel", "gpu_kernel"])
def test_padding_changes_no_output_and_no_gradient(engine):
    @nnx.jit
    def run(rnn, x):
        return nnx.value_and_grad(lambda rnn: (rnn(x, seq_lengths=LENGTHS) ** 2).sum())(rnn)

    spoilt = np.where((np.arange(6) < LENGTHS[:, None])[..., None], X, np.nan)
    clean, dirty = (jax.tree.leaves(run(qlstm(engine), x)) for x in (X, spoilt))
    assert all(np.array_equal(a, b) for a, b in zip(clean, dirty, strict=True))


@pytest.mark.heavy
@pytest.mark.parametrize("engine", ["qnode", "polynomial", "unitary", "statevector", "cpu_kernel"])
@pytest.mark.one_in(2)
def test_forward_mode_and_second_derivatives(engine):
    with jax.enable_x64(True):
        rnn = qj.QLSTM(3, 2, qj.circuits.chain(1), engine, rngs=nnx.Rngs(0))

        def value(scale):
            return rnn(scale * X[:1, :2].astype(float)).sum()

        curvature = jax.jit(jax.jacfwd(jax.grad(value)))(1.0)
        low, middle, high = map(jax.jit(value), (1 - 1e-4, 1.0, 1 + 1e-4))
        np.testing.assert_allclose(curvature, (low - 2 * middle + high) / 1e-8, atol=1e-6)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("engine", ["polynomial", "statevector", "cpu_kernel", "gpu_kernel"])
@pytest.mark.parametrize("shape", [(0, 4), (2, 0)])
def test_empty_inputs(engine, shape):
    (c, _), y = qlstm(engine)(jnp.ones((*shape, 3)), return_carry=True)
    assert (c.shape, y.shape) == ((shape[0], 5), (*shape, 5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rnn: rnn(X[..., :2]), "takes 3 real features"),
        (lambda rnn: rnn(X[0, 0]), r"\[batch, time, features\]"),
        (lambda rnn: rnn(X, seq_lengths=LENGTHS + 1), "from 0 to the 6 steps"),
        (lambda rnn: rnn(X, seq_lengths=LENGTHS[1:]), "one whole number for each"),
        (lambda rnn: rnn(X, seq_lengths=LENGTHS / 2), "one whole number for each"),
        (lambda rnn: rnn(X, initial_carry=jnp.ones((4, 5))), "initial_carry has shapes"),
        (lambda _: qj.QLSTM(3, 0, CHAIN, rngs=nnx.Rngs(0)), "hidden_features=0"),
        (lambda _: qj.QLSTM(3, 5, CHAIN.fn, rngs=nnx.Rngs(0)), "pass a qj.Circuit"),
        (lambda _: qj.ChenCell(3, 5, CHAIN, rngs=nnx.Rngs(0)), "so 8, but the circuit has 2"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(qj.InputError, match=message):
        call(qlstm())


def test_the_chen_cell_has_144_angles_and_nothing_else():
    rnn = qj.ChenQLSTM(1, 3, qj.circuits.chen(4, 2), rngs=nnx.Rngs(0))
    assert [a.size for a in jax.tree.leaves(nnx.state(rnn))] == [144]
    (c, h), y = jax.eval_shape(lambda: rnn(X[..., :1], return_carry=True))
    assert (c.shape, h.shape, y.shape) == ((4, 4), (4, 3), (4, 6, 4))


def test_float64_weights_are_not_rounded_silently():
    with jax.enable_x64(True):
        layer = qj.QuantumLayer(qj.circuits.chain(2), rngs=nnx.Rngs(0))
    with pytest.raises(qj.InputError, match="enable_x64"):
        layer(np.ones((3, 2)))


@pytest.mark.parametrize(
    ("share", "before", "after"), [("none", 4, 4), ("input", 1, 4), ("both", 1, 1)]
)
def test_shared_maps_are_counted_once(share, before, after):
    rnn = qj.QLSTM(8, 6, qj.circuits.basic(4), share=share, rngs=nnx.Rngs(0))
    sizes = [weight.size for weight in jax.tree.leaves(nnx.state(rnn, nnx.Param))]
    assert sum(sizes) == before * (14 * 4 + 4) + 4 * 4 + after * (4 * 6 + 6)


def test_what_cannot_be_shared_is_refused():
    with pytest.raises(qj.InputError, match="did you mean 'input'"):
        qj.QLSTM(2, 3, CHAIN, share="inputs", rngs=nnx.Rngs(0))
    with pytest.raises(qj.InputError, match="no linear maps to share"):
        qj.ChenQLSTM(1, 1, CHAIN, share="both", rngs=nnx.Rngs(0))


def test_a_subclass_with_its_own_step_gets_its_own_fused_loop():
    class Halved(qj.QLSTMCell):
        def __call__(self, carry, x):
            carry, h = super().__call__(carry, x)
            return carry, h / 2

    rnn, x = qj.QLSTM(3, 4, CHAIN, rngs=nnx.Rngs(0)), jnp.ones((64, 8, 3))
    whole = rnn(x)
    rnn.cell = Halved(3, 4, CHAIN, rngs=nnx.Rngs(0))
    np.testing.assert_allclose(rnn(x), whole / 2, atol=1e-6)
