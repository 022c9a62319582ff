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
from qlstm_jax.circuits.circuit import precision_objection
from qlstm_jax.circuits.encoding import Basis, Bloch, find_basis
from qlstm_jax.engines import qnode, statevector

Simulator = Callable[[statevector.Tapes, Array, Array], Array]
"""It gives the values at the probes, as `statevector.evaluate_tapes` does."""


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


def probed(circuit: Circuit) -> statevector.Tapes:
    """The circuit whose inputs are a probe."""
    basis = basis_of(circuit)
    return statevector.Tapes(circuit, basis if isinstance(basis, Bloch) else None)


def footprint(circuit: Circuit, copies: int, batch: int) -> int:
    per_sample = 4 * (circuit.n_outputs + 1) * math.isqrt(terms(circuit))
    simulator = qnode if statevector.objection(circuit) else statevector
    return simulator.footprint(circuit, copies, terms(circuit)) + copies * batch * per_sample


def prepare(
    circuit: Circuit, weights: Float[Array, "copies ..."], run: Simulator | None = None
) -> Prepared:
    if run is None:
        unable = statevector.objection(probed(circuit))
        run = statevector.simulate_tapes if unable else statevector.evaluate_tapes
    return _prepare(circuit, run, weights)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _prepare(circuit: Circuit, run: Simulator, weights: Float[Array, "copies ..."]) -> Prepared:
    basis = basis_of(circuit)
    probes, features = zip(*map(basis.probes, range(len(basis.sizes))), strict=True)
    grid = np.array(list(itertools.product(*probes)), weights.dtype).reshape(terms(circuit), -1)
    values = run(probed(circuit), weights, jnp.broadcast_to(grid, (len(weights), *grid.shape)))
    for axis, matrix in enumerate(features):
        along = values.reshape(len(weights) * math.prod(basis.sizes[:axis]), len(matrix), -1)
        inverse = np.linalg.inv(matrix).astype(weights.dtype)
        values = jnp.einsum("pk,apb->akb", inverse, along, precision="highest")
    return Prepared(values.reshape(len(weights), len(grid), -1), weights)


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
        coefficients = prepared.coefficients.reshape(len(left), len(right), -1)
        partial = jnp.einsum("lro,rb->lob", coefficients, right, precision="highest")
        products = partial * left[:, None]
        # XLA's CPU reduction is slow along a short axis, where plain additions fuse.
        return (functools.reduce(jnp.add, products) if len(left) <= 5 else products.sum(0)).T

    return jax.vmap(one)(prepared, inputs)
