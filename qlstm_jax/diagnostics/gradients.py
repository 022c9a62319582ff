"""How steep a circuit's landscape is, and which of its weights can have no effect."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.diagnostics.sampling import ROUNDING, ROWS, Domain, jacobians, outputs

POINTS = 4 * ROWS


class Gradients(NamedTuple):
    """The derivatives of each output by each weight that it depends on, over random points.

    The pairs whose derivative is always zero are left out. They would make a wide, shallow circuit
    look flat only because each of its outputs sees few of the weights.
    """

    variance: float
    """The mean of the pairs' variances."""
    least: float
    """The same mean, for the output whose gradients vary least."""
    mean_square: float
    by_weight: Float[np.ndarray, " weights"]


def measure(circuit: Circuit, domain: Domain, rng: np.random.Generator) -> Gradients:
    """The gradients of a circuit that has weights."""
    slopes = jacobians(circuit, *domain.draw(circuit, POINTS, rng))
    # The outputs are finite, but a derivative may not be, as that of sqrt is not at 0.
    slopes = np.ma.masked_invalid(slopes)
    idle = (abs(slopes).max(axis=0) <= ROUNDING).filled(True)
    if idle.all():
        return Gradients(0.0, 0.0, 0.0, np.zeros(slopes.shape[2]))
    variances = np.ma.masked_where(idle, slopes.var(axis=0, ddof=1))
    squares = np.ma.masked_where(idle, (slopes**2).mean(axis=0))
    return Gradients(
        float(variances.mean()),
        float(variances.mean(axis=1).min()),
        float(squares.mean()),
        variances.mean(axis=0).filled(0),
    )


def haar_variance(n_qubits: int) -> float:
    """The variance of ∂⟨Z⟩/∂θ for a rotation between two Haar-random unitaries: about 2⁻ⁿ⁻¹."""
    size = 2**n_qubits
    return size**2 / (2 * (size + 1) * (size**2 - 1))


def dead_weights(circuit: Circuit, domain: Domain, rng: np.random.Generator) -> list[int]:
    """The flattened places of the weights that change no output when they are drawn again.

    A zero gradient would not do: a rounded weight has one, and yet has an effect. Half of the
    points are spread over many scales, to find an effect that a clip or a threshold hides.
    """

    def points() -> list[np.ndarray]:
        arrays = domain.draw(circuit, 2 * ROWS, rng)
        for wild in (array[ROWS:] for array in arrays):
            wild[:] = rng.normal(size=wild.shape) * 10 ** rng.uniform(-2, 4, wild.shape)
        return list(arrays)

    (weights, inputs), (others, _) = points(), points()
    before = outputs(circuit, weights, inputs)
    tolerance = ROUNDING * max(1, abs(before[:ROWS]).max())

    def matters(place: int, rows: slice) -> bool:
        picked = np.arange(count).reshape(circuit.weight_shape) == place
        moved = np.where(picked, others[rows], weights[rows])
        return bool((abs(outputs(circuit, moved, inputs[rows]) - before[rows]) > tolerance).any())

    count, halves = math.prod(circuit.weight_shape), (slice(ROWS), slice(ROWS, None))
    return [place for place in range(count) if not any(matters(place, rows) for rows in halves)]
