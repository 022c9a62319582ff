"""The scaling ``adjusted``: a window's seasonal shape, and what is left once that is taken out.

All of it is worked out from the window alone, so it needs no state for each series, and suits one
that training never saw. The arrays may be NumPy's or JAX's.

1. Each whole season of the window is taken from a line through its own mean.
2. The shape is the weighted mean of those deviations, with the newest season weighing most. If the
   window is positive throughout, they are shares of the level, and otherwise differences.
3. The shape shrinks towards none by the share of its variance that noise would give it.
4. What is left is measured in the recent root mean square of its changes. The cell reads those
   changes, or under a season of over four rows, each row's distance from the last.
5. Twice the cell's output, in that unit, is added to the last adjusted value, and the shape is put
   back.

A run uses no shape at all if, on its training rows, the shape alone hardly beats persistence.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

_SHAPE_MEMORY = 0.85
"""A season's weight in the shape, as a share of the next one's."""
_SIZE_MEMORY = 0.75
"""Likewise in the size of the changes. A season counts as at least `_SHORT_SEASON` rows here."""
_SHORT_SEASON = 4
_DISTANCE = 0.5
"""What the cell reads is half the inverse sinh of so much of a distance, which tames a trend."""
_REACH = 2.0
"""The forecast's move for an output of 1, in root mean squares of the changes."""
_FLAT = 1e-4
"""A window whose changes are below this share of the usual ones has no size of its own."""
_ENOUGH_CHANGES = 4
"""With fewer, the series' usual change stands in for the others."""
_POSITIVE = 1e-3
"""The least share of a window's highest value that counts as above zero."""
_LEAST_FACTOR = 0.05


class History(NamedTuple):
    """What is known of a window beside its levels."""

    real: Bool[np.ndarray, "... window targets"]
    """False in a gap, and before the series begins."""
    zero: Float[np.ndarray, "... 1 targets"]
    """The level at which the data's own value is 0."""
    usual: Float[np.ndarray, "... 1 targets"]
    """The root mean square of the series' changes in its training part, as a level."""
    gaps: bool
    """Whether a row after the first real one may be a gap."""
    shaped: bool
    """Whether the run takes a seasonal shape out."""


def adjust(
    past: Float[np.ndarray, "... window targets"], history: History, season: int, steps: np.ndarray
) -> tuple[Any, Any, Any]:
    """What the cell reads; and for each of these future steps, the origin and the size."""
    xp: Any = past.__array_namespace__()
    window, last, real = past.shape[-2], past[..., -1:, :], history.real
    cycle = season if history.shaped else 1
    shape, factor = _shape(past - last, last - history.zero, real, cycle)
    phases, coming = np.arange(-window, 0) % cycle, steps % cycle
    plain = (past - last - shape[..., phases, :]) / factor[..., phases, :]
    rows_apart, counted = 1, real[..., :-1, :]
    if history.gaps:
        plain, rows_apart, counted = _across_gaps(plain, real)
    # A window without a gap must read the same, whether or not there is one in some other row.
    begun = real[..., :-1, :].cumsum(axis=-2) > 0 if history.gaps else counted
    changes = xp.diff(plain, axis=-2) * begun
    size = _size(xp.square(changes) * rows_apart, counted, history.usual, season)
    shape, factor = shape[..., coming, :], factor[..., coming, :]
    origin = last + shape + plain[..., -1:, :] * factor
    unit = xp.where(size > 0, size, 1)
    inputs = changes / unit
    if season > _SHORT_SEASON:  # a few angles cannot add up so many changes at each step
        distances = (plain[..., 1:, :] - plain[..., -1:, :]) * begun
        inputs = xp.arcsinh(_DISTANCE * distances / unit) / 2
    return inputs, origin, _REACH * size * factor


def _shape(past: Any, height: Any, real: Any, season: int) -> tuple[Any, Any]:
    """For each row of a season, what it adds at the last value's ``height`` above zero, and what
    it multiplies a change by. ``past`` is measured from the last value."""
    xp: Any = past.__array_namespace__()
    seasons = past.shape[-2] // season
    if season == 1 or seasons < 2:
        none = xp.zeros((*past.shape[:-2], season, past.shape[-1]), past.dtype)
        return none, none + 1

    def folded(rows: Any) -> Any:
        return rows[..., -seasons * season :, :].reshape(*rows.shape[:-2], seasons, season, -1)

    past, real, height, both = folded(past), folded(real), height[..., None, :], (-3, -2)
    means = past.mean(axis=-2, keepdims=True)
    from_middle = (np.arange(season)[:, None] - (season - 1) / 2) / season
    trend = means + xp.gradient(means, axis=-3) * from_middle.astype(past.dtype)
    lowest = xp.minimum(past, trend).min(axis=both, keepdims=True) + height
    positive = lowest > _POSITIVE * (past.max(axis=both, keepdims=True) + height)
    per_height = positive / xp.where(positive, height, 1)
    deviations = (past - trend) / (1 + trend * per_height)

    ages = np.arange(seasons)[::-1, None, None]
    weights = real * (_SHAPE_MEMORY**ages).astype(past.dtype)
    weights /= xp.maximum(weights.sum(axis=-3, keepdims=True), 1e-9)

    def over_seasons(terms: Any) -> Any:
        return (weights * terms).sum(axis=-3, keepdims=True)

    shape = over_seasons(deviations)
    kept = over_seasons(weights).mean(axis=-2, keepdims=True)  # of one season's noise
    scatter = over_seasons(xp.square(deviations - shape)).mean(axis=-2, keepdims=True)
    noise = scatter * kept / xp.maximum(1 - kept, 1e-3)
    shape -= shape.mean(axis=-2, keepdims=True)
    variance = xp.square(shape).mean(axis=-2, keepdims=True)
    shown = (real.sum(axis=both, keepdims=True) >= 2 * season) & (variance > noise)
    shape *= shown * (1 - noise / xp.where(shown, variance, 1))
    return shape[..., 0, :, :], xp.maximum(1 + shape * per_height, _LEAST_FACTOR)[..., 0, :, :]


def _across_gaps(plain: Any, real: Any) -> tuple[Any, Any, Any]:
    """The rows with straight lines from reading to reading, and flat outside the readings.

    For each change, it also gives the rows that its line spans, and whether it ends at a reading.
    """
    xp: Any = plain.__array_namespace__()
    window = plain.shape[-2]
    rows = np.arange(window, dtype=np.int32)[:, None]
    before = xp.maximum.accumulate(xp.where(real, rows, -1), axis=-2)
    after = xp.flip(xp.minimum.accumulate(xp.flip(xp.where(real, rows, window), -2), axis=-2), -2)
    begin = xp.minimum(xp.where(before < 0, after, before), window - 1)
    end = xp.where(after < window, after, begin)
    low, high = (xp.take_along_axis(plain, at, axis=-2) for at in (begin, end))
    share = ((rows - begin) / xp.maximum(end - begin, 1)).astype(plain.dtype)
    earlier = before[..., :-1, :]
    apart = (rows[1:] - earlier).astype(plain.dtype)
    return low + (high - low) * share, apart, real[..., 1:, :] & (earlier >= 0)


def _size(squares: Any, counted: Any, usual: Any, season: int) -> Any:
    """The recent changes' root mean square. A flat window takes the usual one, so it can move."""
    xp: Any = squares.__array_namespace__()
    ages = np.arange(squares.shape[-2])[::-1, None] / max(season, _SHORT_SEASON)
    weights = counted * np.maximum(_SIZE_MEMORY**ages, 1e-6).astype(squares.dtype)
    lacking = xp.maximum(_ENOUGH_CHANGES - counted.sum(axis=-2, keepdims=True), 0)
    lacking = lacking.astype(squares.dtype)
    total = (weights * squares).sum(axis=-2, keepdims=True) + lacking * xp.square(usual)
    size = xp.sqrt(total / (weights.sum(axis=-2, keepdims=True) + lacking))
    return xp.where(size > _FLAT * usual, size, usual)
