"""Cells as users write them, in plain Flax, and how `qj.RNN` is held to `nnx.RNN` on them."""

import random

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from reference import QUICKLY

import qlstm_jax as qj
from qlstm_jax.nn.quantum import banks

FEATURES = 3
LENGTHS = np.array([4, 1, 3, 4, 2, 1, 4, 2, 3, 4, 1])


class Plain(nnx.RNNCellBase):
    """A cell whose step is a function of its modules. The carry's parts have these shapes."""

    num_feature_axes = 1
    in_features = FEATURES

    def __init__(self, step, shapes, **modules):
        self.step, self.shapes, self.m = step, tuple(shapes), nnx.Dict(modules)

    def initialize_carry(self, input_shape, rngs=None):
        return tuple(jnp.zeros((*input_shape[:-1], *np.atleast_1d(s))) for s in self.shapes)

    def __call__(self, carry, x):
        return self.step(self.m, carry, x)


def dense(n_in, n_out, rngs):
    noise = nnx.initializers.normal(0.5)
    return nnx.Linear(n_in, n_out, bias_init=noise, param_dtype=float, rngs=rngs)


def vector(size, rngs):
    return nnx.Param(jax.random.uniform(rngs.params(), np.atleast_1d(size), float, 0.5, 1.5))


def with_engine(cell, engine):
    for bank in banks(cell := nnx.clone(cell)).values():
        bank.use(engine)
    return cell


def outcome(rnn, **options):
    """The last carry and the outputs, and their gradients by the weights, input and carry."""
    graph, weights, rest = nnx.split(rnn, nnx.Param, ...)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(len(LENGTHS), LENGTHS.max(), FEATURES)).astype(np.float32)
    first = rnn.cell.initialize_carry((len(LENGTHS), FEATURES), nnx.Rngs(0))
    first = jax.tree.map(lambda a: rng.normal(size=a.shape).astype(np.float32) / 2, first)
    real = np.arange(LENGTHS.max()) < LENGTHS[:, None]

    def layer(weights, x, first):
        call = nnx.merge(graph, weights, rest, copy=True)
        last, y = call(x, initial_carry=first, seq_lengths=LENGTHS, return_carry=True, **options)
        if isinstance(call, nnx.RNN):  # whose outputs go on past a sequence's end
            y = jax.tree.map(lambda a: jnp.where(real.T, a.T, 0).T, y)
        return last, y

    def both(*given):
        results, pull = jax.vjp(layer, *given)
        waves = jax.tree.map(
            lambda r: jnp.cos(jnp.arange(r.size, dtype=r.dtype)).reshape(r.shape), results
        )
        return results, pull(waves)

    given = jax.tree.map(lambda a: jnp.asarray(a, float), (weights, x, first))
    return jax.device_get(jax.jit(both, compiler_options=QUICKLY)(*given))


def by_flax(cell, engine="polynomial", **options):
    """The specification: the cell under `nnx.RNN`, with no kernel around its circuits."""
    return outcome(nnx.RNN(with_engine(cell, engine)), **options)


# Each keeps values of about 1 near 1, and is smooth or has its kinks where no random number lands.
UNARY = [
    jnp.tanh, jax.nn.sigmoid, jnp.sin, jnp.cos, jnp.arctan, jnp.abs, jnp.negative, jax.nn.relu,
    jax.nn.silu, jax.nn.gelu, jax.nn.elu, jax.nn.softplus, jax.nn.leaky_relu, jax.nn.hard_tanh,
    jax.nn.soft_sign, jax.nn.softmax, jax.nn.log_sigmoid, jax.scipy.special.erf,
    lambda a: jax.nn.gelu(a, approximate=False),
    lambda a: jnp.exp(-(a**2)),
    lambda a: jnp.exp2(jnp.tanh(a)),
    lambda a: jnp.log(1.5 + jnp.sin(a)),
    lambda a: jnp.sqrt(1 + jnp.square(a)),
    lambda a: (1 + a * a) ** -0.3,
    lambda a: (2 + jnp.cos(a)) ** -3,
    lambda a: jnp.tan(jnp.tanh(a)),
    lambda a: jnp.arcsin(0.9 * jnp.tanh(a)),
    lambda a: jnp.arccos(0.9 * jnp.sin(a)),
    lambda a: jnp.clip(a, -0.4, 0.7),
    lambda a: jnp.sign(a) * a**2 / 2,
    lambda a: a + jax.lax.stop_gradient(jnp.tanh(a) - a),
    lambda a: a - a.mean(-1, keepdims=True),
    lambda a: a * jax.lax.rsqrt(1 + (a * a).sum(-1, keepdims=True)),
    lambda a: a - a.max(-1, keepdims=True),
    lambda a: jnp.flip(a, -1),
    lambda a: jnp.roll(a, 1, -1),
    lambda a: jnp.pad(a[..., 1:], ((0, 0), (0, 1)), constant_values=0.3),
    lambda a: a * a[..., :1],
]  # fmt: skip
BINARY = [
    jnp.add, jnp.subtract, jnp.multiply, jnp.logaddexp,
    lambda a, b: jnp.maximum(a, b + 0.013),
    lambda a, b: jnp.minimum(a - 0.017, b),
    lambda a, b: a / (1 + b**2),
    lambda a, b: (1.5 + jnp.tanh(a)) ** jnp.sin(b),
    lambda a, b: jnp.where((a > 0.11) & ~(b >= 0.23), a, 0.5 * b),
    lambda a, b: (a < 0.07) * b + a,
    lambda a, b: jnp.tanh(jnp.einsum("bi,bj->bij", a, b[:, :2]).sum(-1)),
    lambda a, b: jnp.stack([a, b], -1).reshape(len(a), 2, -1).mean(1),
]  # fmt: skip


def random_cell(seed):
    """Some operations on earlier values of any size, with at least one circuit among them."""
    rng, rngs = random.Random(seed), nnx.Rngs(seed)
    hidden = rng.choice([2, 5, 8, 9, 16, 19, 37])
    shapes = [hidden, *rng.choices([hidden, hidden, 3, 12], k=rng.randrange(3))]
    circuits = [qj.circuits.chain(2), qj.circuits.basic(3)]
    sizes, modules, operations = [*shapes, FEATURES], {}, []

    def add(size, function, *places):
        operations.append((function, places))
        sizes.append(size)
        return len(sizes) - 1

    def through(module, size, place):
        modules[name := f"m{len(modules)}"] = module
        if isinstance(module, nnx.Param):
            return add(size, lambda m, a: m[name][...] * a, place)
        return add(size, lambda m, a: m[name](a), place)

    def of_size(size):
        """A recent value of this size, or else a map of any value."""
        fitting = [place for place, own in enumerate(sizes) if own == size]
        if fitting and rng.random() < 0.7:
            return fitting[-1 - min(int(rng.expovariate(0.6)), len(fitting) - 1)]
        place = rng.randrange(len(sizes))
        if rng.random() < 0.4 and sizes[place] + sizes[other := rng.randrange(len(sizes))] < 50:
            joined = sizes[place] + sizes[other]
            place = add(joined, lambda m, *both: jnp.concatenate(both, -1), place, other)
        return through(dense(sizes[place], size, rngs), size, place)

    def circuit():
        one = circuits[rng.random() < 0.25]
        return through(qj.QuantumLayer(one, rngs=rngs), one.n_outputs, of_size(one.n_inputs))

    def grow(size, kind):
        if kind == "circuit":
            place = circuit()
            return through(dense(sizes[place], size, rngs), size, place)
        if kind == "weights":
            return through(vector(size, rngs), size, of_size(size))
        function = rng.choice(BINARY if kind == "binary" else UNARY)
        places = [of_size(size) for _ in range(1 + (kind == "binary"))]
        return add(size, lambda m, *args: function(*args), *places)

    for _ in range(rng.randint(6, 12)):
        kind = rng.choices(["unary", "binary", "weights", "circuit"], [5, 4, 1, 1.5])[0]
        grow(rng.choice([hidden, hidden, *shapes, 4]), kind)
    mixed = add(hidden, lambda m, a, b: jnp.tanh(a + b), of_size(hidden), grow(hidden, "circuit"))
    results = [mixed, *map(of_size, shapes[1:]), rng.choice([mixed, of_size(hidden), of_size(4)])]

    def step(m, carry, x):
        values = [*carry, x]
        for function, places in operations:
            values.append(function(m, *(values[place] for place in places)))
        *carry, y = (values[place] for place in results)
        return tuple(carry), y

    return Plain(step, shapes, **modules)
