"""`qj.RNN` on a user's cell: what is not fused, what is refused, and what Flax's own layer has."""

from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cells import FEATURES, Plain, by_flax, dense, outcome, with_engine
from flax import nnx
from reference import assert_close

import qlstm_jax as qj
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.stack import Direction, Stack

CHAIN = qj.circuits.chain(2)
X = np.random.default_rng(0).normal(size=(4, 5, FEATURES)).astype(np.float32)


def cell_with(change, hidden=4, seed=0, output=lambda h: h, shots=None, **more):
    """A small quantum cell, whose new state goes through ``change``."""

    def step(m, carry, x):
        h = change(m, jnp.tanh(m["up"](m["q"](m["down"](carry[0]) + x[..., :2]))))
        return (h,), output(h)

    rngs = nnx.Rngs(seed)
    layers = {"down": dense(hidden, 2, rngs), "up": dense(2, hidden, rngs)}
    return Plain(step, [hidden], q=qj.QuantumLayer(CHAIN, shots=shots, rngs=rngs), **layers, **more)


def same(m, h):
    return h


@jax.custom_vjp
def clipped_gradient(h):
    return h


clipped_gradient.defvjp(lambda h: (h, None), lambda _, g: (jnp.clip(g, -0.1, 0.1),))

UNFUSED = {
    "uses cumsum": lambda: cell_with(lambda m, h: jnp.cumsum(h, -1)),
    "uses sinh": lambda: cell_with(lambda m, h: jnp.sinh(h)),
    "uses custom_vjp_call": lambda: cell_with(lambda m, h: clipped_gradient(h)),
    "uses clamp": lambda: cell_with(lambda m, h: jax.lax.clamp(0.0, 0 * h, 1.0) + h),
    "step uses custom_vjp": lambda: cell_with(
        lambda m, h: h * clipped_gradient(m["scale"][...]), scale=nnx.Param(jnp.ones(4))
    ),
    "uses rev": lambda: cell_with(lambda m, h: h[::-1]),
    "mixes the samples of a batch in reduce_sum": lambda: cell_with(lambda m, h: h - h.mean(0)),
    "the size of the batch": lambda: cell_with(lambda m, h: h / len(h)),
    "depends on the size": lambda: cell_with(same, output=lambda h: h[:, :1].squeeze()),
    "runs a circuit inside scan": lambda: cell_with(
        lambda m, h: jax.lax.fori_loop(0, 2, lambda _, a: m["q"](a), h), hidden=2
    ),
    "dot_general from 70 numbers to 70": lambda: cell_with(
        lambda m, h: m["wide"](h), 70, wide=dense(70, 70, nnx.Rngs(0))
    ),
    "output is not one array": lambda: cell_with(same, output=lambda h: {"h": h, "sum": h.sum(-1)}),
    "uses convert_element_type": lambda: cell_with(lambda m, h: (0 * h).astype("float16") + h),
}


@pytest.mark.heavy
@pytest.mark.parametrize("reason", UNFUSED)
@pytest.mark.one_in(4)
def test_a_step_that_cannot_be_fused_is_a_scan_with_the_same_numbers(reason):
    cell = UNFUSED[reason]()
    assert reason in qj.RNN(cell).explain(11, 4).reason
    with pytest.raises(qj.InputError, match=f"cpu_kernel engine cannot run this: .*{reason}"):
        qj.RNN(with_engine(cell, "cpu_kernel"))(X)
    assert_close(outcome(qj.RNN(cell)), by_flax(cell), "float32")


@pytest.mark.heavy
@pytest.mark.parametrize("options", [{}, {"broadcast_rngs": "dropout"}])
def test_dropout_draws_what_it_does_under_flax(options):
    def make(kind):
        dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(dropout=1))
        return kind(cell_with(lambda m, h: m["dropout"](h), dropout=dropout), **options)

    ours, theirs = make(qj.RNN), make(nnx.RNN)
    assert "changes the cell's own state" in ours.explain(4, 5).reason
    first, second = ours(X), ours(X)
    assert_close([first, second], [theirs(X), theirs(X)], "float32")
    assert not np.allclose(first, second)
    ours.eval()
    assert "scan" not in ours.explain(4, 5).reason


@pytest.mark.slow
@pytest.mark.versions
def test_inputs_may_be_whole_numbers_or_have_several_axes():
    def read(m, carry, x):
        h = jnp.tanh(carry[0] + m["embed"](x))
        return (h,), h

    class Tokens(Plain):
        num_feature_axes = 0

        def initialize_carry(self, input_shape, rngs=None):
            return (jnp.zeros((*input_shape, 4)),)

    class Images(Plain):
        num_feature_axes = 2

        def initialize_carry(self, input_shape, rngs=None):
            return (jnp.ones(input_shape),)

    tokens = Tokens(read, [], embed=nnx.Embed(7, 4, rngs=nnx.Rngs(0)))
    images = Images(lambda m, carry, x: ((carry[0] * x.swapaxes(-1, -2),), carry[0]), [])
    for cell, x in (
        (tokens, np.arange(12).reshape(3, 4) % 7),
        (images, X[:, :4].reshape(2, 6, 2, 2)),
    ):
        assert "custom_call @qlstm" in nnx.jit(lambda m, x: m(x)).lower(qj.RNN(cell), x).as_text()
        assert_close(qj.RNN(cell)(x), nnx.RNN(cell)(x), "float32")


def test_a_carry_may_have_a_part_that_the_batch_shares():
    class Counting(Plain):
        def initialize_carry(self, input_shape, rngs=None):
            return {"h": jnp.zeros(input_shape), "t": jnp.zeros(())}

    cell = Counting(lambda m, c, x: ({"h": c["h"] + c["t"] * x, "t": c["t"] + 1}, c["h"]), [])
    assert_close(qj.RNN(cell)(X, return_carry=True), nnx.RNN(cell)(X, return_carry=True), "float32")


class Stacked(Plain):
    """Its carry is [layers, batch, features], as in PyTorch, and a count of the steps."""

    def initialize_carry(self, input_shape, rngs=None):
        return jnp.zeros((4, *input_shape)), jnp.zeros(())


@pytest.mark.parametrize("reverse", [False, True])
def test_padding_and_a_carry_that_does_not_start_with_the_batch(reverse):
    def step(m, carry, x):
        h = jnp.roll(carry[0], 1, 0) + x / (carry[1] + 1)
        return (h, carry[1] + 1), h[0]

    cell, lengths = Stacked(step, []), np.array([3, 2, 4, 1])
    how = {"seq_lengths": lengths, "reverse": reverse}
    real = (np.arange(5) < lengths[:, None])[..., None]
    assert_close(qj.RNN(cell)(X, **how), nnx.RNN(cell)(X, **how) * real, "float32")
    with pytest.raises(qj.InputError, match="no value at each sequence's own end"):
        qj.RNN(cell)(X, return_carry=True, **how)


@pytest.mark.parametrize("x", [X[0], X.reshape(2, 2, 5, -1)])
def test_a_cell_sees_the_batch_axes_that_its_caller_gave(x):
    cell = Plain(lambda m, c, x: ((c[0] + x[0] * x,), c[0].cumsum(0)), [FEATURES])
    assert_close(qj.RNN(cell)(x, return_carry=True), nnx.RNN(cell)(x, return_carry=True), "float32")


def test_a_given_carry_keeps_its_own_names_and_sizes():
    def step(m, carry, x):
        return type(carry)(h=carry["h"] + x, c=carry["c"]), carry["h"] - carry["c"].sum(1)

    given = {"initial_carry": OrderedDict(h=X[:, 0], c=X)}
    cell = Plain(step, [FEATURES])
    assert_close(qj.RNN(cell)(X, **given), nnx.RNN(cell)(X, **given), "float32")


@pytest.mark.heavy
def test_a_key_fixes_the_shots_of_a_scan_over_layers_that_vmap_made():
    @nnx.split_rngs(splits=2)
    @nnx.vmap
    def two(rngs):
        return qj.QuantumLayer(CHAIN, shots=7, rngs=rngs)

    def step(m, carry, x):
        return carry, nnx.vmap(lambda q: q(x[:, :2]), out_axes=1)(m["q"])

    rnn = qj.RNN(Plain(step, [2], q=two(nnx.Rngs(0))))
    draw = jax.jit(lambda seed: rnn(X, rngs=jax.random.key(seed)))
    assert np.array_equal(draw(0), draw(0))
    assert not np.array_equal(draw(0), draw(1))
    assert not np.array_equal(rnn(X), rnn(X))


def test_padding_is_never_a_value_at_which_the_step_is_undefined():
    def step(m, carry, x):
        z = x * m["scale"][...]
        h = carry[0] + z / jnp.linalg.norm(z, axis=-1, keepdims=True)
        return (h,), h

    rnn, lengths = qj.RNN(Plain(step, [3], scale=nnx.Param(jnp.ones(3)))), np.array([5, 2, 0, 1])
    x = X * (np.arange(5) < lengths[:, None])[..., None]
    gradient = nnx.jit(nnx.grad(lambda m: m(x, seq_lengths=lengths).sum()))(rnn)
    assert np.isfinite(jax.tree.leaves(gradient)).all()


@pytest.mark.slow
def test_second_derivatives_and_vmap_over_models():
    graph, state, rest = nnx.split(qj.RNN(cell_with(same, 9)), nnx.Param, ...)
    flax, *_ = nnx.split(nnx.RNN(nnx.merge(graph, state, rest).cell), nnx.Param, ...)

    def curvature(graph):
        def loss(scale):
            scaled = jax.tree.map(lambda a: scale * a, state)
            return jnp.sin(nnx.merge(graph, scaled, rest, copy=True)(X[:2, :2])).sum()

        each = jax.vmap(lambda s: (jax.grad(loss)(s), jax.grad(jax.grad(loss))(s)))
        return jax.jit(each)(jnp.array([0.7, 1.1]))

    assert_close(curvature(graph), curvature(flax), "float32")


@pytest.mark.heavy
def test_each_call_of_a_circuit_draws_its_own_shots_on_every_engine():
    def step(m, carry, x):
        angles = x[:, :2] + 0 * carry[0]
        return carry, jnp.concatenate([m["a"](angles), m["a"](angles), m["b"](angles)], -1)

    layers = {name: qj.QuantumLayer(CHAIN, shots=7, rngs=nnx.Rngs(0)) for name in "ab"}
    cell, x = Plain(step, [2], **layers), np.ones((40, 25, 3), np.float32)
    fused, scanned = (qj.RNN(with_engine(cell, e))(x) for e in ("cpu_kernel", "polynomial"))
    np.testing.assert_allclose(fused, scanned, atol=1e-6)
    exact = qj.QuantumLayer(CHAIN, rngs=nnx.Rngs(0))(jnp.ones(2))
    np.testing.assert_allclose(fused.mean((0, 1)), np.tile(exact, 3), atol=0.05)
    correlations = np.corrcoef(np.reshape(fused[..., ::2], (-1, 3)).T)
    np.testing.assert_allclose(correlations, np.eye(3), atol=0.12)


@pytest.mark.one_in(3)
@pytest.mark.heavy
@pytest.mark.parametrize("change", [same, lambda m, h: jnp.sinh(h), lambda m, h: h.cumsum(-1)])
def test_packed_sequences_each_start_from_the_cells_own_first_carry(change):
    class Warm(Plain):
        def initialize_carry(self, input_shape, rngs=None):
            return (jnp.full((*input_shape[:-1], 4), 0.5),)

    cold = cell_with(change)
    cells = [Warm(cold.step, [4], **dict(cell_with(change, seed=k).m.items())) for k in range(2)]
    stack = Stack([[Direction(cell, bool(k), FEATURES) for k, cell in enumerate(cells)]])
    layout = Layout(jnp.array([0, 2]), jnp.array([2, 3]), jnp.array([[0, 0, 1, 1, 1]]))
    y = stack(X[:1], layout)[1]
    flax = nnx.Bidirectional(*map(nnx.RNN, cells))
    assert_close(y, jnp.concatenate([flax(X[:1, :2]), flax(X[:1, 2:])], 1), "float32")


class NoCarry(nnx.RNNCellBase):
    def __call__(self, carry, x):
        return carry, x


class NoAxes(NoCarry):
    def initialize_carry(self, input_shape, rngs=None):
        return jnp.zeros(input_shape)


class OneArgument(Plain):
    def __call__(self, x):
        return x


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (lambda: Plain, "the cell is the class Plain; pass an instance"),
        (NoCarry, r"has no initialize_carry; define initialize_carry\(self, input_shape, rngs\)"),
        (NoAxes, "num_feature_axes = 1"),
        (lambda: OneArgument(None, [3]), r"wrong signature .* __call__\(self, carry, x\)"),
        (lambda: Plain(lambda m, c, x: x, [3]), r"returns float32\[4, 3\]; return a pair"),
        (
            lambda: Plain(lambda m, c, x: ((x,), x), [5]),
            r"carry changes in a step, from \(float32\[4, 5\],\) to \(float32\[4, 3\],\)",
        ),
        (lambda: Plain(lambda m, c, x: (x, c), [3]), r"carry changes .* return \(carry, output\)"),
        (lambda: Plain(lambda m, c, x: ((x > 0,), x), [3]), r"to \(bool\[4, 3\],\)"),
    ],
)
def test_a_wrong_cell_is_told_what_is_wrong(cell, message):
    with pytest.raises(qj.InputError, match=message):
        qj.RNN(cell())(X)


def test_an_error_in_the_cell_comes_in_the_callers_own_shapes():
    with pytest.raises(TypeError, match=r"\(4, 5\), \(4, 3\)"):
        qj.RNN(Plain(lambda m, c, x: (c, c[0] + x), [5]))(X)
