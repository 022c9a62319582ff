"""Each cell's fused loop against its scan, at the sizes and values that a table would not reach."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from reference import QUICKLY, assert_close

import qlstm_jax as qj

pytestmark = pytest.mark.heavy

ENGINES = ("cpu_kernel", "statevector")
LAYERS = {
    "qlstm": functools.partial(qj.QLSTM, 1, 37, qj.circuits.chen(2)),
    "qgru": functools.partial(qj.QGRU, 1, 37, qj.circuits.chen(2)),
    "chen": functools.partial(qj.ChenQLSTM, 1, 1, qj.circuits.chen(2)),
}


def differentiated(cell, engine, seeds=(0,)):
    """A function for a layer's outputs, last carry and gradients, and the weights of each seed."""
    graphs, states = zip(*(nnx.split(LAYERS[cell](engine, rngs=nnx.Rngs(s))) for s in seeds))  # noqa: B905

    def run(state, x, lengths):
        def layer(state, x):
            return nnx.merge(graphs[0], state)(x, seq_lengths=lengths, return_carry=True)

        results, pull = jax.vjp(layer, state, x)
        return results, pull(jax.tree.map(jnp.cos, results))

    return run, states


@functools.cache
def outcome(cell, engine, dtype, batch, steps, scale=1.0):
    rng = np.random.default_rng(batch)
    x, lengths = scale * rng.normal(size=(batch, steps, 1)), rng.integers(0, steps + 1, batch)
    lengths[0] = steps
    with jax.enable_x64(dtype == "float64"):
        run, (state,) = differentiated(cell, engine)
        compiled = jax.jit(run, compiler_options=QUICKLY)
        return jax.device_get(compiled(state, x.astype(dtype), lengths))


# One sequence; several copies in a vector; one long group, cut in two; and more groups than tasks.
@pytest.mark.parametrize(("batch", "steps"), [(1, 3), (3, 5), (8, 150), (530, 3)])
@pytest.mark.parametrize("cell", LAYERS)
@pytest.mark.one_in(5)
def test_any_batch(cell, batch, steps):
    expected = outcome(cell, "polynomial", "float64", batch, steps)
    for engine in ENGINES:
        assert_close(outcome(cell, engine, "float64", batch, steps), expected, "float64")


@pytest.mark.parametrize("scale", [1e4, 1e30])
@pytest.mark.parametrize("cell", ["qlstm", "chen"])
@pytest.mark.one_in(3)
def test_the_chen_circuit_at_huge_inputs(cell, scale):
    expected = outcome(cell, "polynomial", "float32", 3, 4, scale)
    for engine in ENGINES:
        assert_close(outcome(cell, engine, "float32", 3, 4, scale), expected, "float32")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("cell", LAYERS)
@pytest.mark.one_in(3)
def test_vmapped_models_are_one_call_and_keep_their_own_numbers(cell, engine):
    run, states = differentiated(cell, engine, seeds=(0, 1, 2))
    x, lengths = np.random.default_rng(0).normal(size=(5, 4, 1)), np.array([4, 0, 2, 3, 1])
    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *states)
    together = jax.jit(jax.vmap(run, (0, None, None)), compiler_options=QUICKLY)
    assert "stablehlo.while" not in together.lower(stacked, x, lengths).as_text()
    results, alone = together(stacked, x, lengths), jax.jit(run, compiler_options=QUICKLY)
    for i, state in enumerate(states):
        own = jax.tree.map(lambda array, i=i: array[i], results)
        assert_close(own, jax.device_get(alone(state, x, lengths)), "float32")


@pytest.mark.parametrize("cell", LAYERS)
def test_a_nan_stays_in_its_own_sequence(cell):
    x = np.ones((3, 4, 1), np.float32)
    x[0, 2] = np.nan
    run, (state,) = differentiated(cell, "statevector")
    (_, y), (_, dx) = jax.jit(run, compiler_options=QUICKLY)(state, x, np.array([4, 4, 1]))
    assert np.argwhere(np.isnan(y).any(axis=2)).tolist() == [[0, 2], [0, 3]]
    assert np.isnan(dx).any(axis=(1, 2)).tolist() == [True, False, False]


@pytest.mark.parametrize("kind", [qj.QLSTM, qj.ChenQLSTM])
def test_large_states_run_in_narrow_groups(kind):
    rnn = kind(1, 7, qj.circuits.strong(8, 2), "statevector", rngs=nnx.Rngs(0))
    x = np.random.default_rng(0).normal(size=(19, 2, 1)).astype(np.float32)

    def gradient(layer):
        return jax.jit(nnx.grad(lambda m: jnp.sin(m(x)).sum()), compiler_options=QUICKLY)(layer)

    stepped = jax.tree.leaves(gradient(nnx.RNN(rnn.cell)))
    assert_close(jax.tree.leaves(gradient(rnn)), stepped, "float32")
