"""Each pooling on a packed batch, against its formula on one sequence at a time."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import softmax

import qlstm_jax as qj
from qlstm_jax.engines.features import Tanh
from qlstm_jax.nn import pooling
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.quantum import Bank

STARTS, LENGTHS = np.array([3, 0, 0, 6]), np.array([2, 0, 3, 5])
OWNERS = np.array([[2, 2, 2, 0, 0, 4], [3, 3, 3, 3, 3, 4]])
STATES = np.random.default_rng(0).normal(size=(2, 6, 4)).astype(np.float32)


def chain(theta, x):
    return np.cumprod(-np.sin(theta[0]) * np.cos(x), axis=-1)


def gate(module, h):
    scores = chain(module.circuits.weights, module.angles(h)) @ module.score.kernel[:, 0]
    return softmax(scores) @ h


def classical_gate(module, h):
    return softmax(np.tanh(module.angles(h)) @ module.score.kernel[:, 0]) @ h


def self_attention(module, h):
    query, key, value = (chain(theta, module.angles(h)) for theta in module.circuits.weights[...])
    alpha = np.exp(-((query[:, :1] - key[:, 0]) ** 2))
    alpha /= alpha.sum(axis=1, keepdims=True)
    return (h + alpha @ value @ module.value.kernel[...]).mean(axis=0)


def made(kind, engine="polynomial", circuit=None, bidirectional=False):
    def attention(qubits, names, rngs):
        return Bank(circuit or qj.circuits.chain(qubits), names, engine, rngs)

    sizes = pooling.Sizes(4, bidirectional, 2)
    return kind(SimpleNamespace(attention=attention), sizes, nnx.Rngs(0))


@pytest.mark.parametrize(
    ("make", "formula"),
    [
        (lambda: made(pooling.Mean), lambda _, h: h.mean(axis=0)),
        (lambda: made(pooling.Last), lambda _, h: h[-1]),
        (lambda: made(pooling.Last, bidirectional=True), lambda _, h: np.r_[h[-1, :2], h[0, 2:]]),
        (lambda: made(pooling.AttentionGate), gate),
        (lambda: made(pooling.AttentionGate, "cpu_kernel"), gate),
        (lambda: made(pooling.AttentionGate, "auto", Tanh(2)), classical_gate),
        (lambda: made(pooling.SelfAttention), self_attention),
    ],
)
def test_formula(make, formula):
    module = make()
    layout = Layout(*map(jnp.asarray, (STARTS, LENGTHS, OWNERS)))
    pooled = nnx.jit(lambda module: module(jnp.asarray(STATES), layout))(module)
    for row, start, length in zip(pooled, STARTS, LENGTHS, strict=True):
        h = STATES.reshape(-1, 4)[start : start + length]
        np.testing.assert_allclose(row, formula(module, h) if length else 0, atol=1e-5)
