"""The Theta method of Assimakopoulos and Nikolopoulos (2000), for many histories at once.

It follows statsmodels' ``ThetaModel``, which is too slow to be fitted anew for every test window.
A history that passes a test for a season is divided by its classical seasonal indices. The forecast
is its exponentially smoothed level, which drifts by half the slope of a line through it.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

_SMOOTHINGS = np.array([0.001, 0.02, 0.05, *np.arange(2, 21) / 20])[:, None]
"""The shares of each error that the level may take up. The best of them is used."""
_SEASONAL = 1.645**2
"""What the squared autocorrelation at one season, over its variance, exceeds one time in ten."""

Histories = Float[np.ndarray, "rows cases"]


def theta(
    values: Histories,
    real: Bool[np.ndarray, "rows cases"],
    season: int,
    steps: Int[np.ndarray, " horizon"],
) -> Float[np.ndarray, "horizon cases"]:
    """The forecasts, with steps counted from 0. A short history is not ``real`` at its start."""
    rows, counts = len(values), real.sum(axis=0)
    shift, factor = _indices(values, real, season)
    phases, coming = np.arange(rows) % season, (rows + steps) % season
    plain = (values - shift[phases]) / factor[phases]
    plain = np.where(real, plain, np.take_along_axis(plain, rows - counts[None], axis=0))
    time = _centred(np.arange(rows)[:, None], real)
    slope = (time * _centred(plain, real)).sum(axis=0) / np.maximum((time**2).sum(axis=0), 0.5)
    level, smoothing = _smoothed(plain)
    drift = steps[:, None] + (1 - (1 - smoothing) ** counts) / smoothing
    return (level + slope / 2 * drift) * factor[coming] + shift[coming]


def _centred(values: np.ndarray, real: np.ndarray) -> Histories:
    return real * (values - (values * real).sum(axis=0) / real.sum(axis=0))


def _smoothed(values: Histories) -> tuple[np.ndarray, np.ndarray]:
    """The last level, under the smoothing with the least squared error; and that smoothing."""
    levels = np.tile(values[0], (len(_SMOOTHINGS), 1))
    squares = np.zeros_like(levels)
    for row in values[1:]:
        errors = row - levels
        squares += errors * errors
        levels += _SMOOTHINGS * errors
    best = squares.argmin(axis=0)
    return levels[best, np.arange(len(best))], _SMOOTHINGS[best, 0]


def _indices(values: Histories, real: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """What each row of a season adds to a history, and what it multiplies a positive one by."""
    rows, cases = values.shape
    shift, factor = np.zeros((season, cases)), np.ones((season, cases))
    if season == 1 or rows < 2 * season or not (has := _has_season(values, real, season)).any():
        return shift, factor
    values, real, half = values[:, has], real[:, has], season // 2
    sums = np.cumsum(np.pad(values, ((1, 0), (0, 0))), axis=0)
    trend = (sums[season:] - sums[:-season]) / season
    if season % 2 == 0:  # centre the moving average on a row
        trend = (trend[1:] + trend[:-1]) / 2
    middle, counted = values[half : rows - half], real[: len(trend)]
    positive = (np.where(real, values, 1) > 0).all(axis=0)
    deviations = np.where(positive, middle / np.where(trend > 0, trend, 1), middle - trend)

    def by_phase(terms: np.ndarray) -> np.ndarray:
        whole = np.pad(terms, ((half, -(rows - half) % season), (0, 0)))
        return whole.reshape(-1, season, terms.shape[1]).sum(axis=0)

    means = by_phase(deviations * counted) / by_phase(counted)
    centre = means.mean(axis=0)
    shift[:, has] = np.where(positive, 0, means - centre)
    factor[:, has] = np.where(positive, means / np.where(positive, centre, 1), 1)
    return shift, factor


def _has_season(values: Histories, real: np.ndarray, season: int) -> Bool[np.ndarray, " cases"]:
    centred, counts = _centred(values, real), real.sum(axis=0)
    size = 1 << (len(values) + season).bit_length()  # so that no lag wraps round
    power = np.square(np.abs(np.fft.rfft(centred.T, size)))
    products = np.fft.irfft(power, size).T[: season + 1]
    squares = np.square(products / np.where(products[0] > 0, products[0], 1))
    return (counts >= 2 * season) & (counts * squares[-1] > _SEASONAL * squares[:-1].sum(axis=0))
