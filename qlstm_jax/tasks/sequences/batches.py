"""Standardised sequences in padded batches of few shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from qlstm_jax.tasks.base import power_of_two, shuffled_batches
from qlstm_jax.tasks.protocol import OnDevice, Part
from qlstm_jax.tasks.sequences.cases import Series

_SHORTEST = 16
_MOST_PADDING = 6
"""Past this many padded steps for each real one, a batch is padded to its own longest."""
_FURTHEST = 1e6
"""In deviations. An angle means nothing long before that, and float32 must not overflow."""
_UNEVEN = 30
"""A feature is uneven if the quartiles of its sizes are more than so many times apart."""


def with_changes(values: Series) -> Float[np.ndarray, "time 2*features"]:
    """Each feature, and beside them each one's change since the step before."""
    return np.concatenate([values, np.diff(values, axis=0, prepend=values[:1])], axis=1)


def uneven_features(series: Sequence[Series]) -> list[int]:
    """Those whose size differs so much among the sequences that no one scale suits them all."""
    sizes = np.array(list(map(_sizes, series)))
    known = {k: own[own > 0] for k, own in enumerate(sizes.T) if (own > 0).any()}
    quartiles = {k: np.quantile(own, [0.25, 0.75]) for k, own in known.items()}
    return [k for k, (low, high) in quartiles.items() if high / _UNEVEN > low]


def _sizes(values: Series) -> Float[np.ndarray, " features"]:
    """Each feature's mean absolute value, leaving out NaN. With no value, it is 0."""
    return np.nansum(np.abs(values) / np.maximum(np.isfinite(values).sum(axis=0), 1), axis=0)


def as_inputs(values: Series, uneven: Sequence[int]) -> Float[np.ndarray, "time inputs"]:
    """The logarithms of the uneven features' sizes, and then `with_changes` over those sizes."""
    sizes, divisors = _sizes(values[:, uneven]), np.ones(values.shape[1])
    divisors[uneven] = np.where(sizes > 0, sizes, 1)
    logarithms = np.log(np.where(sizes > 0, sizes, np.nan))
    return np.hstack([np.tile(logarithms, (len(values), 1)), with_changes(values / divisors)])


def moments(rows: np.ndarray) -> dict[str, list[float]]:
    """Each column's mean and deviation, leaving out NaN. A constant one has a deviation of 1."""
    size = np.nanmax(np.abs(rows), axis=0)
    size = np.where(size > 0, size, 1)  # so that no square overflows
    mean, spread = np.nanmean(rows / size, axis=0), np.nanstd(rows / size, axis=0)
    return {
        "mean": (mean * size).tolist(),
        "deviation": np.where(spread > 1e-13, spread * size, size).tolist(),
    }


def standardised(values: np.ndarray, scale: dict[str, list[float]]) -> np.ndarray:
    """Deviations from the mean, which is also what a NaN becomes."""
    return np.nan_to_num((values - scale["mean"]) / scale["deviation"]).clip(-_FURTHEST, _FURTHEST)


@dataclass(frozen=True, eq=False)
class Padded:
    """Sequences, with a class's number or a standardised value for each.

    ``time`` is the length that they are padded to, or None to go by each batch's longest.
    """

    series: Sequence[Series]
    truth: np.ndarray
    time: int | None
    precision: str
    answered = slice(None)

    @classmethod
    def of(cls, series: Sequence[Series], truth: np.ndarray, precision: str) -> "Padded":
        """Short or uneven lengths are rounded up, so that other samples share a compilation."""
        lengths = list(map(len, series))
        time = max(lengths) if len(set(lengths)) == 1 else power_of_two(max(lengths))
        skewed = time > _MOST_PADDING * max(sum(lengths) / len(lengths), _SHORTEST)
        return cls(series, truth, None if skewed else max(time, _SHORTEST), precision)

    def take(self, rows: np.ndarray) -> "Padded":
        return replace(self, series=[self.series[row] for row in rows], truth=self.truth[rows])

    @cached_property
    def lengths(self) -> Int[np.ndarray, " examples"]:
        return np.array(list(map(len, self.series)), np.int32)

    def __len__(self) -> int:
        return len(self.series)

    def batches(self, size: int, rng: np.random.Generator | None) -> list[np.ndarray]:
        return shuffled_batches(len(self), size, rng)

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        """The sequences end to end, with each one's place, length and target."""
        kind = self.precision if self.truth.dtype.kind == "f" else np.int32
        return {
            "values": np.concatenate(self.series, dtype=self.precision),
            "starts": np.cumsum(self.lengths, dtype=np.int32) - self.lengths,
            "lengths": self.lengths,
            "targets": self.truth.astype(kind),
        }

    def collate(self, ids: np.ndarray) -> Part:
        longest = int(self.lengths[ids[ids >= 0]].max(initial=0))
        time = self.time or power_of_two(max(longest, int(self.lengths.mean())))
        return _cut(self._arrays | {"steps": np.arange(time)}, ids)

    def on_device(self) -> OnDevice | None:
        if self.time is None:
            return None
        return OnDevice(self._arrays | {"steps": np.arange(self.time)}, _cut)

    def tokens(self, ids: np.ndarray) -> int:
        return int(self.lengths[ids].sum())


def _cut(arrays: Part, ids: Any) -> Part:
    """These sequences, padded with zeros to as many ``steps``. It takes NumPy's arrays or JAX's."""
    lengths = arrays["lengths"][ids] * (ids >= 0)
    real = arrays["steps"] < lengths[..., None]
    rows = (arrays["starts"][ids][..., None] + arrays["steps"]) * real
    values = arrays["values"][rows] * real[..., None]
    targets = arrays["targets"][ids]
    return {"values": values, "lengths": lengths, "targets": targets, "scored": ids >= 0}
