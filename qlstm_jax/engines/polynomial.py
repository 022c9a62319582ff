"""The ``polynomial`` engine: the circuit runs at a few probes, and samples meet only a polynomial.

The outputs are linear in a few features on each axis of the circuit's basis. So its values
on a grid of probes, times one small inverse along each axis, are the exact coefficients, as a
differentiable function of the weights. The values come from the ``statevector`` engine where it can
give them, and otherwise from PennyLane's simulator.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks.changes import precision_objection
from qlstm_jax.circuits.encoding import Basis, Bloch, find_basis
from qlstm_jax.engines import qnode, statevector
from qlstm_jax.engines.base import Engine

Simulator = Callable[[Circuit, Array, Array], Array]
"""It gives a circuit's values from its weights and inputs, as `statevector.evaluate` does."""


class Prepared(NamedTuple):
    coefficients: Float[Array, "copies terms outputs"]
    """The last axis of the basis varies fastest along ``terms``."""
    weights: Float[Array, "copies ..."]
    """For features that depend on them, as under a trainable input scale."""


def objection(circuit: Circuit) -> str | None:
    basis = find_basis(circuit)
    if isinstance(basis, str):
        return basis
    return None if isinstance(basis, Bloch) else precision_objection(circuit)  # its scales


def basis_of(circuit: Circuit) -> Basis:
    """The basis of a circuit to which this engine has no objection."""
    basis = find_basis(circuit)
    assert not isinstance(basis, str), basis
    return basis


def terms(circuit: Circuit) -> int:
    """How many coefficients each output has, which is also the number of probes."""
    return math.prod(basis_of(circuit).sizes)


def simulator(circuit: Circuit) -> Engine:
    """The engine that finds the circuit's values at its probes. It takes the weights unprepared."""
    return qnode if statevector.objection(circuit) else statevector


def footprint(circuit: Circuit, copies: int, batch: int) -> int:
    per_sample = 4 * (circuit.n_outputs + 1) * math.isqrt(terms(circuit))
    preparing = simulator(circuit).footprint(circuit, copies, terms(circuit))
    return preparing + copies * batch * per_sample


def prepare(
    circuit: Circuit, weights: Float[Array, "copies ..."], run: Simulator | None = None
) -> Prepared:
    basis = basis_of(circuit)
    probed = basis.probed(circuit)
    run = run or simulator(probed).evaluate
    return Prepared(coefficients(probed, (basis,), run, weights), weights)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def coefficients(
    probed: Circuit, bases: tuple[Basis, ...], run: Simulator, weights: Float[Array, "copies ..."]
) -> Float[Array, "copies terms outputs"]:
    """Those of a circuit whose inputs are one probe on each axis of these bases in turn."""
    axes = [basis.probes(axis) for basis in bases for axis in range(len(basis.sizes))]
    points = itertools.product(*(probes for probes, _ in axes))
    grid = np.array([np.hstack(point) for point in points], weights.dtype)
    values = run(probed, weights, jnp.broadcast_to(grid, (len(weights), *grid.shape)))
    before = len(weights)
    for _, matrix in axes:
        along = values.reshape(before, len(matrix), -1)
        inverse = np.linalg.inv(matrix).astype(weights.dtype)
        values = jnp.einsum("pk,apb->akb", inverse, along, precision="highest")
        before *= len(matrix)
    return values.reshape(len(weights), len(grid), -1)


def kron(factors: list[Float[Array, "_ batch"]]) -> Float[Array, "product batch"]:
    """Each sample's Kronecker product, with the last factor varying fastest."""
    return functools.reduce(lambda a, b: jax.lax.collapse(a[:, None] * b, 0, 2), factors)


@functools.partial(jax.jit, static_argnums=0)
def evaluate(
    circuit: Circuit, prepared: Prepared, inputs: Float[Array, "copies batch inputs"]
) -> Float[Array, "copies batch outputs"]:
    def one(prepared: Prepared, inputs: Array) -> Array:
        features = basis_of(circuit).features(circuit, inputs, prepared.weights)
        features = [feature.astype(inputs.dtype) for feature in features]
        # Contracting in two halves never forms all the monomials.
        half = len(features) // 2
        left = kron(features[:half]) if half else jnp.ones_like(features[0][:1])
        right = kron(features[half:])
        table = prepared.coefficients.reshape(len(left), len(right), -1)
        partial = jnp.einsum("lro,rb->lob", table, right, precision="highest")
        products = partial * left[:, None]
        # XLA's CPU reduction is slow along a short axis, where plain additions fuse.
        return (functools.reduce(jnp.add, products) if len(left) <= 5 else products.sum(0)).T

    return jax.vmap(one)(prepared, inputs)
