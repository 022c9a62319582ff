"""The figures of a number's prediction, and the nearest neighbour that a result is shown beside."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from qlstm_jax.tasks.sequences.batches import Padded
from qlstm_jax.tasks.sequences.cases import Series


def number_figures(truth: np.ndarray, predicted: np.ndarray, unit: float) -> dict[str, float]:
    """The errors in the labels' own ``unit``, from standardised values."""
    errors = predicted.astype(float) - truth
    mse = float(np.mean(errors**2))
    figures = {"rmse": unit * mse**0.5, "mae": unit * float(np.abs(errors).mean())}
    return figures | ({"r2": 1 - mse / float(truth.var())} if np.ptp(truth) else {})


def nearest(train: Padded, test: Padded, changes: int) -> Int[np.ndarray, " test"]:
    """Each test sequence's closest training one, by the Euclidean distance between their features.

    The last so many inputs are ``changes``, and do not count. Sequences are first stretched to the
    training split's median length.
    """
    from sklearn.metrics import pairwise_distances_argmin

    steps = int(np.median(train.lengths))
    return pairwise_distances_argmin(
        _stretched(test.series, steps, changes), _stretched(train.series, steps, changes)
    )


def _stretched(
    series: Sequence[Series], steps: int, changes: int
) -> Float[np.ndarray, "sequences values"]:
    def stretch(values: Series) -> np.ndarray:
        places, known = np.linspace(0, len(values) - 1, steps), np.arange(len(values))
        features = values.T[:-changes]
        return np.concatenate([np.interp(places, known, feature) for feature in features])

    return np.stack(list(map(stretch, series)))
