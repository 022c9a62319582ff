"""What the validation errors settle once training is over: intervals, and the cell's weight."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from qlstm_jax.console import option, say
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.data.split import steps
from qlstm_jax.tasks.forecast.settings import ForecastSettings
from qlstm_jax.tasks.forecast.windows import Steps, Windows

_LEAST_SIZE = 0.1
"""Added to a window's size, as a share of the usual one, so that a flat window has an interval."""
_DOUBT = 3.0
"""Standard errors by which the cell must improve on the linear model to count at all. The best
of many epochs is chosen on the same rows, so two would often be luck."""


@dataclass(frozen=True)
class Calibration:
    cell_weight: float = 1.0
    """What the cell's correction of a linear model is multiplied by."""
    floor: list[float] = field(default_factory=list)
    """For each target, `_LEAST_SIZE` in the loss's unit."""
    widths: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each level, step and target, half an interval as a multiple of its window's size."""

    @classmethod
    def fit(cls, val: Windows, outputs: Steps) -> "Calibration":
        """From what the model adds to each origin, in the loss's unit."""
        wanted, scored = val.wanted
        weight = 1.0 if val.residual is None else _cell_weight(val, outputs)
        if not val.settings.intervals:
            return cls(weight)
        gain = gains(val)
        usual = np.nansum(gain, axis=(0, 1)) / np.maximum(np.isfinite(gain).sum(axis=(0, 1)), 1)
        floor = _LEAST_SIZE * np.where(usual > 0, usual, 1)
        errors = np.abs(np.maximum(weight * outputs - wanted, val.least_error))
        errors = np.where(scored, errors / _padded(gain, floor), np.inf)
        errors.sort(axis=0)
        counts, ahead = scored.sum(axis=0), steps(val.settings) + 1
        # A lower level is measured further ahead, and must not outgrow a higher one there.
        levels = val.settings.intervals
        widths = np.maximum.accumulate([_widths(errors, counts, n, ahead) for n in levels])
        if (measured := _measured(counts, levels[-1])) < len(ahead):
            say(
                f"The validation part has too few errors after step {ahead[measured - 1]}, so "
                "later intervals grow from that step's as a random walk's would."
            )
        return cls(weight, floor.tolist(), dict(zip(levels, widths.tolist(), strict=True)))

    def half_widths(self, gain: Steps) -> dict[str, Steps]:
        """For windows of these sizes, in the loss's unit."""
        floor = np.array(self.floor)
        return {level: np.array(w) * _padded(gain, floor) for level, w in self.widths.items()}

    def coverage(self, windows: Windows, errors: Steps) -> dict[str, Any]:
        """The share of the true values inside each interval, if there are any."""
        halves, scored = self.half_widths(gains(windows)), windows.wanted[1]
        sizes = np.where(windows.least_error > 0, np.inf, np.abs(errors))
        inside = {n: float((sizes <= half)[scored].mean()) for n, half in halves.items()}
        return {"coverage": inside} if inside else {}


def _padded(gain: Steps, floor: np.ndarray) -> Steps:
    """A window with too few readings to have a size takes the usual one."""
    return np.where(np.isnan(gain), floor / _LEAST_SIZE, gain) + floor


def gains(windows: Windows) -> Steps:
    """What each window's intervals are in proportion to, in the loss's unit: its size.

    No filled gap is taken for a calm stretch. A window with gaps takes its size from as many real
    readings, however far back they lie. If its last rows are gaps, the forecast reaches that much
    further, and grows as a random walk's error.
    """
    series, starts, settings = windows.series, windows.starts, windows.settings
    unit = np.where(windows.unit > 0, windows.unit, np.nan)  # a constant series has none
    gain = windows.frames.size / unit
    if not series.gaps.any():
        return gain
    rows, last = np.arange(len(series.gaps))[:, None], starts - 1
    gap, reading = (
        np.maximum.accumulate(np.where(which, rows, -1))[last, None]
        for which in (series.gaps, ~series.gaps)
    )
    if settings.scaling in ("changes", "window"):  # `adjusted` has left the gaps out already
        sizes = np.column_stack([_real_sizes(series, c, settings) for c in range(series.targets)])
        real = sizes[last, None] / windows.scale.of_targets()[1][windows.owner, None] / unit
        real *= 1 if windows.residual is None else windows.residual.share
        gain = np.where(gap >= (starts - settings.window)[:, None, None], real, gain)
    return gain * np.sqrt(1 + (last[:, None, None] - reading) / (steps(settings)[:, None] + 1))


def _real_sizes(series: Series, target: int, settings: ForecastSettings) -> pd.Series:
    """At each row, the size of a window of the latest real readings; NaN if they are too few."""
    rows = np.flatnonzero(~series.gaps[:, target])
    owner, values = series.owner[rows], pd.Series(series.values[rows, target], rows)
    if settings.scaling == "changes":
        squares: pd.Series = values.groupby(owner).diff().pow(2) / np.diff(rows, prepend=-1)
        sizes = squares.groupby(owner).rolling(settings.window - 1, 1).mean().pow(0.5)
    else:
        sizes = values.groupby(owner).rolling(settings.window, min(settings.window, 2)).std(ddof=0)
    return sizes.droplevel(0).reindex(range(len(series.owner))).groupby(series.owner).ffill()


def _rank(count: np.ndarray, level: str) -> np.ndarray:
    """Of so many errors, the one that a further error exceeds no more often than the level says."""
    return np.ceil((count + 1) * float(level) / 100 - 1e-9).astype(int)


def _measured(counts: np.ndarray, level: str) -> int:
    """How many of the first steps have errors enough for every target, given these counts."""
    return int(np.logical_and.accumulate((_rank(counts, level) <= counts).all(axis=1)).sum())


def _widths(errors: Steps, counts: np.ndarray, level: str, ahead: np.ndarray) -> np.ndarray:
    """For each step and target, the quantile of these sorted errors."""
    known = _measured(counts, level)
    found = np.take_along_axis(errors[:, :known], _rank(counts[None, :known], level) - 1, 0)[0]
    return np.vstack([found, found[-1] * np.sqrt(ahead[known:, None] / ahead[known - 1])])


def check_enough(val: Windows) -> None:
    """Refuse, before training, intervals that the validation part has too few errors for."""
    if not val.settings.intervals:
        return
    level, counts = val.settings.intervals[-1], val.future()[1].sum(axis=0)
    there = counts[0].min() if val.settings.padded else counts.min()  # see `_widths`
    if _rank(there, level) > there:
        needed = math.ceil(float(level) / (100 - float(level)) - 1e-9)
        more = (
            f"move {option('split')}" if val.settings.split else f"raise {option('val_fraction')}"
        )
        raise InputError(
            f"a {level}% interval needs {needed:,} validation errors for each step ahead, and "
            f"there are {there:,}; lower {option('intervals')} or {option('horizon')}, or {more}"
        )


def _cell_weight(val: Windows, outputs: Steps) -> float:
    """The multiple of the correction with the least squared error, less what may be chance.

    Windows that share rows err together, so the standard error is from blocks of a horizon.
    """
    wanted, scored = val.wanted
    agreement = np.einsum("eht,eht->e", wanted * scored, outputs)
    size = np.einsum("eht,eht->e", outputs * scored, outputs)
    blocks = np.arange(0, len(val), val.settings.horizon)
    if not size.any() or len(blocks) < 4:
        return 0.0
    best = agreement.sum() / size.sum()
    spread = np.add.reduceat(agreement - best * size, blocks).std(ddof=1)
    error = spread * len(blocks) ** 0.5 / size.sum()
    return float(min(best, 1)) if best > _DOUBT * error else 0.0
