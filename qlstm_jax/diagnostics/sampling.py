"""A circuit's outputs and gradients at many random points, each with weights of its own."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.engines.polynomial import simulator
from qlstm_jax.errors import InputError

Span = tuple[float, float]
FULL_TURN = 0.0, 2 * math.pi
ROUNDING = 1e-12
"""A difference below this is float64's rounding, and no effect."""
ROWS = 128
"""The points of one call. Every call has as many, so that one program serves them all."""
_INPUT_SPANS = (-math.pi, math.pi), (-1.0, 1.0), (0.0, 1.0)


class Domain(NamedTuple):
    """The ranges that weights and inputs are drawn from, uniformly."""

    weights: Span
    inputs: Span

    def draw(
        self, circuit: Circuit, count: int, rng: np.random.Generator
    ) -> tuple[Float[np.ndarray, "count ..."], Float[np.ndarray, "count inputs"]]:
        weights = rng.uniform(*self.weights, (count, *circuit.weight_shape))
        return weights, rng.uniform(*self.inputs, (count, circuit.n_inputs))


def find_domain(circuit: Circuit, rng: np.random.Generator) -> Domain:
    """Whole turns, or narrower ranges for a function, such as arcsin, that is undefined there."""
    for spans in itertools.product((FULL_TURN, circuit.weight_range), _INPUT_SPANS):
        domain = Domain(*spans)
        if np.isfinite(outputs(circuit, *domain.draw(circuit, 4 * ROWS, rng))).all():
            return domain
    raise InputError(
        f"circuit {circuit.name} has outputs that are not numbers, even for inputs from 0 to 1 and "
        "weights in its weight_range; clip what goes into functions such as arcsin and log"
    )


def outputs(
    circuit: Circuit,
    weights: Float[np.ndarray, "count ..."],
    inputs: Float[np.ndarray, "count inputs"],
) -> Float[np.ndarray, "count outputs"]:
    """The expectation values at each point."""
    return _in_calls(functools.partial(_outputs, circuit), weights, inputs)


def jacobians(
    circuit: Circuit,
    weights: Float[np.ndarray, "count ..."],
    inputs: Float[np.ndarray, "count inputs"],
) -> Float[np.ndarray, "count outputs weights"]:
    """Each output's derivative by each weight, at each point."""
    pull = functools.partial(_pulled, circuit)
    rows = [
        _in_calls(pull, weights, inputs, np.tile(one, (len(inputs), 1))).reshape(len(inputs), -1)
        for one in np.eye(circuit.n_outputs)
    ]
    return np.stack(rows, axis=1)


def _in_calls(function: Callable[..., jax.Array], *arrays: np.ndarray) -> np.ndarray:
    count = len(arrays[0])
    calls = np.resize(np.arange(count), (math.ceil(count / ROWS), ROWS))
    return np.concatenate([function(*(array[rows] for array in arrays)) for rows in calls])[:count]


@functools.partial(jax.jit, static_argnums=0)
def _outputs(circuit: Circuit, weights: jax.Array, inputs: jax.Array) -> jax.Array:
    return simulator(circuit).evaluate(circuit, weights, inputs[:, None])[:, 0]


@functools.partial(jax.jit, static_argnums=0)
def _pulled(
    circuit: Circuit, weights: jax.Array, inputs: jax.Array, picked: jax.Array
) -> jax.Array:
    return jax.grad(lambda w: (picked * _outputs(circuit, w, inputs)).sum())(weights)
