"""Angles whose float32 values need care: `auto` gives what the QNode gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from flax import nnx

import qlstm_jax as qj


def just_inside(x):
    return jnp.clip(x, -1 + jnp.finfo(x.dtype).eps, 1 - jnp.finfo(x.dtype).eps)


# Each angle, and whether the state-vector kernel can compute it.
ANGLES = {
    "plain": (lambda x: np.pi * jnp.sin(x / 3), True),
    "arcsin of tanh": (lambda x: jnp.arcsin(jnp.tanh(x)), True),
    "log of sigmoid": (lambda x: jnp.log(jax.nn.sigmoid(x)), True),
    "a random scale": (lambda x: jax.random.normal(jax.random.key(0)) * x, False),
    "clipped by eps": (lambda x: jnp.arccos(just_inside(x)), False),
}


@pytest.mark.versions
@pytest.mark.heavy
@pytest.mark.parametrize("name", ANGLES)
def test_values_and_gradients(name):
    angle, in_the_kernel = ANGLES[name]

    def fn(x, w):
        qml.H(0)
        qml.CNOT([0, 1])
        qml.RZ(angle(x[0]), 0)
        return [qml.expval(qml.X(0) @ qml.Y(1))]

    circuit, x = qj.Circuit(fn, 2, (1,), 1), jnp.linspace(-20, 20, 40_001)[:, None]
    if not in_the_kernel:
        with pytest.raises(qj.InputError, match="other constants in float32"):
            qj.choose_engine(circuit, "statevector")
    layer = qj.QuantumLayer(circuit, "statevector" if in_the_kernel else "auto", rngs=nnx.Rngs(0))
    # The circuit gives the sine of its angle.
    got, pull = jax.vjp(layer, x)
    wanted, pull_wanted = jax.vjp(lambda x: jnp.sin(angle(x)), x)
    np.testing.assert_allclose(got, wanted, atol=2e-5, equal_nan=False)
    tame = np.abs(x) < 3
    slopes = (np.asarray(p(jnp.ones_like(x))[0])[tame] for p in (pull, pull_wanted))
    np.testing.assert_allclose(*slopes, atol=1e-3, equal_nan=False)
