"""Series as scaled windows: on the host in float64, or cut on the device for training."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from qlstm_jax.tasks.base import shuffled_batches
from qlstm_jax.tasks.forecast.blending import Blends
from qlstm_jax.tasks.forecast.classical.adjusting import History, adjust
from qlstm_jax.tasks.forecast.classical.linear import Linear, Rows
from qlstm_jax.tasks.forecast.columns import Scale
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.data.split import Spans, rows_ahead, rows_read, steps
from qlstm_jax.tasks.forecast.settings import RELATIVE, ForecastSettings
from qlstm_jax.tasks.protocol import OnDevice, Part

Ids = np.ndarray | slice
Steps = Float[np.ndarray, "examples horizon targets"]
_CHUNK = 2**21
"""Numbers that a pass over many windows holds at once."""


class Residual(NamedTuple):
    """The linear model that a cell corrects."""

    linear: Linear
    share: Float[np.ndarray, " targets"]
    """Its error, as a share of the size that the cell's outputs would have without it."""


class Bridges(NamedTuple):
    """Straight lines across the targets' gaps, which hold the last value before them.

    Without them, the first reading after an outage would look like one step's change, and the
    forecast would leap after it.
    """

    rise: Float[np.ndarray, "rows columns"]
    """What the line adds to the value that is held."""
    end: Int[np.ndarray, "rows columns"]
    """The row of the reading that the line leads to."""

    @classmethod
    def across(cls, gaps: Bool[np.ndarray, "rows targets"], values: np.ndarray) -> "Bridges":
        gaps = np.pad(gaps, ((0, 0), (0, values.shape[1] - gaps.shape[1])))
        rows = np.arange(len(gaps), dtype=np.int32)[:, None]
        begin = np.maximum.accumulate(np.where(gaps, 0, rows))
        end = np.minimum.accumulate(np.where(gaps, len(gaps), rows)[::-1])[::-1]
        leap = np.take_along_axis(values, np.minimum(end, len(gaps) - 1), axis=0) - values
        return cls(leap * (rows - begin) / np.maximum(end - begin, 1), end)

    def at(self, rows: Int[np.ndarray, "... window"]) -> Float[np.ndarray, "... window columns"]:
        """What to add to these windows. A gap that outlasts one stays flat: its end is to come."""
        return self.rise[rows] * (self.end[rows] <= rows[..., -1:, None])


class Framed(NamedTuple):
    """A window as the model takes it. The forecast's level is ``origin + size * output``."""

    inputs: Float[np.ndarray, "... time columns"]
    origin: Float[np.ndarray, "... 1_or_horizon targets"]
    size: Float[np.ndarray, "... 1_or_horizon targets"]


def frame(rows: Rows, settings: ForecastSettings, residual: Residual | None) -> Framed:
    """Under the relative scalings the inputs depend on neither the level nor the size of a window,
    so a trend never leads the model outside what it has seen.

    The rows may be NumPy's arrays or JAX's.
    """
    past, n, scaling, season = rows.past, rows.targets, settings.scaling, settings.season or 1
    xp: Any = past.__array_namespace__()
    last = past[..., -1:, :]
    inputs, origin, size = past, xp.zeros_like(last[..., :n]), xp.ones_like(last[..., :n])
    if scaling in RELATIVE:
        unknown = past.shape[-1] - rows.ahead.shape[-1]  # the columns without a known future
        read = past if scaling == "window" else past[..., 1:, :]
        # Taking the last row off first leaves a flat column at exactly zero.
        centred = read[..., :unknown] - last[..., :unknown]
        centred -= (mean := centred.mean(axis=-2, keepdims=True))
        if rows.history is not None:
            own, origin, size = adjust(past[..., :n], rows.history, season, steps(settings))
        elif scaling == "changes":
            (own, size), origin = _sized(xp.diff(past[..., :n], axis=-2)), last[..., :n]
        else:
            (own, size), origin = _sized(centred[..., :n]), last[..., :n] + mean[..., :n]
        # A known feature's level counts.
        inputs = xp.concatenate([own, _sized(centred[..., n:])[0], read[..., unknown:]], axis=-1)
    if residual is not None:
        origin, size = residual.linear(rows), size * residual.share
    return Framed(inputs, origin, size)


def _sized(rows: Any) -> tuple[Any, Any]:
    """Each column over its root mean square, and that."""
    size = rows.__array_namespace__().sqrt((rows * rows).mean(axis=-2, keepdims=True))
    return rows / (size + (size == 0)), size


@dataclass(frozen=True, eq=False)
class Windows:
    """Example i reads the ``window`` rows before ``starts[i]``, which is its future step 1."""

    series: Series
    levels: Float[np.ndarray, "rows columns"]
    known: int
    scale: Scale
    starts: Int[np.ndarray, " examples"]
    part: Spans
    """Where their targets lie."""
    settings: ForecastSettings
    residual: Residual | None
    lowest: Float[np.ndarray, "rows targets"]
    """The least that a forecast made after each row may be, in the data's units."""
    bridges: Bridges | None
    """Those across the gaps in ``levels``, if there are any."""
    shaped: bool
    """Whether ``adjusted`` takes a seasonal shape out."""
    blends: Blends | None = None

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def owner(self) -> Int[np.ndarray, " examples"]:
        """Each example's series."""
        return self.series.owner[self.starts - 1]

    @cached_property
    def unit(self) -> Float[np.ndarray, "examples 1 targets"]:
        """The loss's unit, as a level."""
        return self.scale.zero_and_unit()[1][self.owner]

    def forecast_rows(
        self, ids: Ids = slice(None)
    ) -> tuple[Int[np.ndarray, "... horizon"], Bool[np.ndarray, "... horizon"]]:
        """The rows to forecast, and which of them lie in the part."""
        return rows_ahead(self.starts[ids], self.part[self.owner[ids], 1], self.settings)

    def rows(self, ids: Ids = slice(None)) -> Rows:
        """All that these examples may read."""
        return self._read(self._arrays, ids)[0]

    def future(self, ids: Ids = slice(None)) -> tuple[Steps, Bool[np.ndarray, "..."]]:
        """The levels to forecast, and which are scored: those in the part that are no gaps."""
        rows, inside = self.forecast_rows(ids)
        levels = self.levels.take(rows, 0)[..., : self.series.targets]
        return levels, inside[..., None] & ~self.series.gaps.take(rows, 0)

    def chunks(self) -> Iterator[slice]:
        """All the examples, a few megabytes at a time."""
        size = _CHUNK // ((self.settings.window + self.settings.horizon) * self.levels.shape[1]) + 1
        return (slice(first, first + size) for first in range(0, len(self), size))

    @cached_property
    def frames(self) -> Framed:
        """Every example's origin and size, without its inputs."""
        found = (frame(self.rows(ids), self.settings, self.residual)[1:] for ids in self.chunks())
        origins, sizes = zip(*found, strict=True)
        return Framed(np.empty(0), np.concatenate(origins), np.concatenate(sizes))

    @cached_property
    def wanted(self) -> tuple[Steps, Bool[np.ndarray, "examples horizon targets"]]:
        """What a perfect model would add to each origin, in the loss's unit; and what is scored."""
        future, scored = self.future()
        return (future - self.frames.origin) / self.unit, scored

    @cached_property
    def truth(self) -> Steps:
        """The values to forecast, in the loss's unit."""
        values = self.series.values[self.forecast_rows()[0], : self.series.targets]
        return values / self.scale.unit[self.owner, None]

    @cached_property
    def least_error(self) -> Steps:
        """The error of the lowest forecast allowed, in the loss's unit."""
        return self.lowest[self.starts - 1, None] / self.scale.unit[self.owner, None] - self.truth

    def values(self, levels: Steps) -> Steps:
        """Forecasts in the data's own units."""
        centre, spread = self.scale.of_targets()
        return centre[self.owner, None] + spread[self.owner, None] * levels

    def batches(self, size: int, rng: np.random.Generator | None) -> list[np.ndarray]:
        batches = shuffled_batches(len(self), size, rng if self.settings.shuffle else None)
        if self.blends is None or rng is None:
            return batches
        return [self.blends.draw(ids, rng) for ids in batches]

    @cached_property
    def _mean(self) -> Float[np.ndarray, " columns"]:
        return self.levels[self.starts - 1].mean(axis=0)

    @cached_property
    def _arrays(self) -> Part:
        """All that `_read` takes from the data."""
        zero, unit = self.scale.zero_and_unit()
        return {
            "levels": self.levels,
            "gaps": self.series.gaps,
            "varied": self.series.varied,
            "starts": self.starts.astype(np.int32),
            "owner": self.owner.astype(np.int32),
            "first": self.series.spans[:, 0].astype(np.int32),
            "part_end": self.part[:, 1].astype(np.int32),
            "zero": zero,
            "unit": unit,
            **(self.bridges._asdict() if self.bridges else {}),
        }

    def _read(self, arrays: Part, ids: Any) -> tuple[Rows, Steps, Any, Any]:
        """The rows, the future, what of it is scored, and the level of the data's own 0.

        The arrays are the host's or the device's. Float32 would lose the small changes of a series
        that is far from its mean. So if there are ``remainders``, the levels and those rounding
        errors are each taken from the window's last row.
        """
        start, owner, n = arrays["starts"][ids], arrays["owner"][ids], self.series.targets
        read, begun = rows_read(start, arrays["first"][owner], self.settings)
        coming, inside = rows_ahead(start, arrays["part_end"][owner], self.settings)

        def at(name: str, rows: Any) -> Any:
            return arrays[name].take(rows, axis=0, mode="clip")

        past, future, zero = at("levels", read), at("levels", coming), arrays["zero"][owner]
        unknown, history = past.shape[-1] - self.known, None
        if "remainders" in arrays:
            shifted = np.arange(past.shape[-1]) < unknown
            last, rest = (at(name, read[..., -1:]) * shifted for name in ("levels", "remainders"))
            past = past - last + (at("remainders", read) - rest)
            future = future - last + (at("remainders", coming) - rest)
            zero -= last[..., :n]
        if self.bridges:
            past += Bridges(arrays["rise"], arrays["end"]).at(read)
        if self.settings.padded:
            real = begun[..., None] & ~at("gaps", read)
            usual = arrays["unit"][owner] * at("varied", read[..., -1:])
            history = History(real, zero, usual, bool(self.bridges), self.shaped)
        rows = Rows(past, future[..., unknown:], n, history)
        return rows, future[..., :n], inside[..., None] & ~at("gaps", coming), zero

    def collate(self, ids: np.ndarray) -> Part:
        if self.blends is None:
            return self._cut(self._arrays, ids)
        windows, weights = self.blends.parts(ids)
        (past, ahead, n, _), future, scored, _ = self._read(self._arrays, windows)
        # The weights act on departures from the mean, so a rule with a constant term holds too.
        rest = (1 - weights.sum(axis=-1))[..., None, None] * self._mean
        past, ahead, future = (
            np.einsum("...e,...etc->...tc", weights, x) + rest[..., first : first + x.shape[-1]]
            for x, first in [(past, 0), (ahead, past.shape[-1] - self.known), (future, 0)]
        )
        scored = np.logical_and.reduce(scored, axis=-3)
        return self._part(ids, self.unit[windows[..., 0]], Rows(past, ahead, n), future, scored)

    def _cut(self, arrays: Part, ids: Any) -> Part:
        part = self._part(ids, arrays["unit"][arrays["owner"][ids]], *self._read(arrays, ids))
        return part | {name: arrays[name][ids] for name in ("gain", "targets") if name in arrays}

    def _part(
        self, ids: Any, unit: Any, rows: Rows, future: Any, scored: Any, zero: Any = None
    ) -> Part:
        """What the model reads, and what the loss holds ``gain * outputs`` to."""
        on_host = isinstance(ids, np.ndarray)  # the device is given the linear model's results
        framed = frame(rows, self.settings, self.residual if on_host else None)
        part = {
            "inputs": framed.inputs,
            **({"ahead": rows.ahead} if self.known else {}),
            "gain": framed.size / unit,
            "targets": (future - framed.origin) / unit,
            **({"truth": (future - zero) / unit} if self.settings.loss == "smape" else {}),
            "scored": scored & (ids >= 0)[..., None, None],
        }
        return {name: array.astype(self.settings.precision) for name, array in part.items()}

    def on_device(self) -> OnDevice | None:
        """The series themselves, which are far smaller than their windows."""
        if self.blends is not None:
            return None
        arrays, precision = dict(self._arrays), self.settings.precision
        if self.settings.scaling in RELATIVE:
            arrays["remainders"] = self.levels - self.levels.astype(precision)
        if self.residual is not None:  # the linear model's errors may be below float32's own
            arrays |= {"gain": self.frames.size / self.unit, "targets": self.wanted[0]}
        rounded = {name: x.astype(precision) for name, x in arrays.items() if x.dtype.kind == "f"}
        return OnDevice(arrays | rounded, self._cut)

    def tokens(self, ids: np.ndarray) -> int:
        return len(ids) * self.settings.window
