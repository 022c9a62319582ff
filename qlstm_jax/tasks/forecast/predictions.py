"""A trained model's forecasts as tidy tables: past the end of the data, or over its test part."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from qlstm_jax.console import option, say
from qlstm_jax.data import limits
from qlstm_jax.data.wording import count, excerpt
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.base import filled_batches
from qlstm_jax.tasks.forecast.calibration import Calibration, past_gaps
from qlstm_jax.tasks.forecast.classical.adjusting import History
from qlstm_jax.tasks.forecast.classical.linear import Rows
from qlstm_jax.tasks.forecast.columns import Encoding, Scale
from qlstm_jax.tasks.forecast.data import split
from qlstm_jax.tasks.forecast.data.dates import continue_dates
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.settings import ForecastSettings
from qlstm_jax.tasks.forecast.windows import Bridges, Residual, Steps, Windows, frame

_BATCH = 256
_MOST_ROWS = 20_000_000


class Forecasts(NamedTuple):
    """Forecasts, and for each level the lower and upper bounds of their intervals."""

    centre: Steps
    bounds: dict[str, tuple[Steps, Steps]]

    @classmethod
    def around(cls, centre: Steps, halves: dict[str, Steps], lowest: np.ndarray) -> "Forecasts":
        centre = np.maximum(centre, lowest)
        return cls(
            centre, {n: (np.maximum(centre - x, lowest), centre + x) for n, x in halves.items()}
        )

    def columns(self) -> dict[str, np.ndarray]:
        found = {"forecast": self.centre}
        for level, (lower, upper) in self.bounds.items():
            found |= {f"lower_{level}": lower, f"upper_{level}": upper}
        return found


class Predictor(NamedTuple):
    """A compiled model, and what turns its outputs into forecasts."""

    run: Callable[..., Any]
    settings: ForecastSettings
    encode: Encoding
    residual: Residual | None
    calibration: Calibration
    shaped: bool

    def _levels(self, rows: Rows, batch: int) -> tuple[Steps, np.ndarray]:
        """The forecasts from these rows, and each window's size."""
        inputs, origin, size = frame(rows, self.settings, self.residual)
        given = [x.astype(self.settings.precision) for x in (inputs, rows.ahead) if x.size]
        batches = filled_batches(np.arange(len(inputs)), batch)
        outputs = np.concatenate([self.run(*(x[ids] for x in given)) for ids in batches])
        outputs = outputs[: len(inputs)].reshape(len(inputs), -1, rows.targets)
        return origin + self.calibration.cell_weight * size * outputs, size

    def _in_units(
        self, levels: Steps, size: np.ndarray, scale: Scale, series: Series, starts: np.ndarray
    ) -> tuple[Steps, dict[str, Steps]]:
        """The forecasts and their intervals' half-widths. ``scale`` has a row for each start."""
        centre, spread, unit = (x[:, None] for x in (*scale.of_targets(), scale.unit))
        divisor = np.where(unit > 0, unit, 1)
        gain = size * spread / divisor
        if self.calibration.widths:
            gain = past_gaps(gain, divisor, series, starts, self.settings, self.residual)
        halves = self.calibration.half_widths(gain)
        return centre + spread * levels, {n: unit * half for n, half in halves.items()}

    def over(self, windows: Windows) -> Forecasts:
        """The forecasts from these windows, in the data's units."""
        batch = min(len(windows), _BATCH)
        found = [self._levels(windows.rows(ids), batch) for ids in windows.chunks()]
        levels, size = map(np.concatenate, zip(*found, strict=True))
        scale, starts = windows.scale.take(windows.owner), windows.starts
        centre, halves = self._in_units(levels, size, scale, windows.series, starts)
        return Forecasts.around(centre, halves, windows.lowest[starts - 1, None])

    def backtest(self, windows: Windows) -> pd.DataFrame:
        """A row for each window, step and target. ``cutoff`` is the last row that was read."""
        series, (rows, inside), n = windows.series, windows.forecast_rows(), windows.series.targets
        limits.check("the backtest", rows.size * n, _MOST_ROWS, "rows", "give a part of the data")
        names = series.called or [series.names[0] if n == 1 else "all"]
        columns = {
            "series": np.array(names, object)[windows.owner, None, None],
            "cutoff": series.times[windows.starts - 1, None, None],
            "step": split.steps(self.settings)[:, None] + 1,
            "date": series.times[rows, None],
            **({"target": np.array(series.names[:n], object)} if n > 1 else {}),
            "truth": np.where(series.gaps[rows], np.nan, series.values[rows, :n]),
        }
        table = _table(columns, self.over(windows), windows.scale.take(windows.owner))
        return table[inside.repeat(n)].reset_index(drop=True)

    def continued(
        self,
        series: Series,
        scale: Scale,
        lowest: Float[np.ndarray, "rows targets"],
        bridges: Bridges | None,
        steps: int,
    ) -> pd.DataFrame:
        """Each series' next values. Past the horizon, forecasts are read as if they were data."""
        horizon, skipped, n = self.settings.horizon, self.settings.lead - 1, series.targets
        total = len(series.spans) * n * (skipped + steps)
        limits.check("the forecast", total, _MOST_ROWS, "rows", f"ask for fewer {option('steps')}")
        dates, coming = self._coming(series, skipped + steps + -steps % horizon)
        read, begun = split.rows_read(series.spans[:, 1], series.spans[:, 0], self.settings)
        real = begun[..., None] & ~series.gaps[read]
        values = series.values[read] + (0 if bridges is None else bridges.at(read))
        when = series.dates[read.ravel()] if dates and series.dates is not None else None
        past = self.encode(series, np.concatenate(values), when)
        past, coming = (
            (x.reshape(len(series.spans), -1, x.shape[1]) - scale.centre[:, None])
            / scale.spread[:, None]
            for x in (past, coming)
        )
        known, batch = past.shape[2] - self.encode.known(series), min(len(past), _BATCH)
        coming, sizes, ends = coming[:, skipped:], [], series.spans[:, 1]
        lowest = lowest[ends - 1, None]
        floor = (lowest - scale.centre[:, None, :n]) / scale.spread[:, None, :n]
        for first in range(0, steps, horizon):
            block = coming[:, first : first + horizon]
            rows = Rows(past, block[..., known:], n)
            if self.settings.padded:
                zero, unit = scale.zero_and_unit()
                usual = unit * series.varied[read[:, -1:]]
                history = History(real, zero, usual, bool(bridges), self.shaped)
                rows = rows._replace(history=history)
            block[..., :n], size = self._levels(rows, batch)
            if not np.isfinite(block[..., :n]).all():
                raise InputError(
                    f"the forecast is not finite at step {first + 1:,}; ask for fewer "
                    f"{option('steps')}, or look for extreme values at the end of the data"
                )
            past = np.concatenate([past, block], axis=1)[:, -past.shape[1] :]
            past[..., :n] = np.maximum(past[..., :n], floor)
            real = np.pad(real, ((0, 0), (0, horizon), (0, 0)), constant_values=True)[:, horizon:]
            sizes.append(size)

        # A series that has never changed has no scale for an output, and stays where it is.
        levels = np.where(scale.mean_change[:, None] > 0, coming[:, :steps, :n], 0)
        centre, halves = self._in_units(levels, sizes[0], scale, series, ends)
        if halves and steps > horizon:
            say(
                f"Intervals were measured up to the run's horizon, so those after step {horizon} "
                f"are empty; train with {option('horizon', steps)} to have them."
            )
        room = (0, 0), (0, max(steps - horizon, 0)), (0, 0)
        halves = {k: np.pad(x[:, :steps], room, constant_values=np.nan) for k, x in halves.items()}
        columns = {}
        if series.labels:
            columns["series"] = np.array(series.labels, object)[:, None, None]
        columns["step"] = np.arange(skipped + 1, skipped + steps + 1)[:, None]
        if dates:
            columns["date"] = np.array(dates)[:, skipped : skipped + steps, None]
        if n > 1:
            columns["target"] = np.array(series.names[:n], object)
        return _table(columns, Forecasts.around(centre, halves, lowest), scale)

    def _coming(
        self, series: Series, rows: int
    ) -> tuple[list[np.ndarray], Float[np.ndarray, "series*rows columns"]]:
        """The dates and the columns of each series' next rows. Only the known columns count."""
        values, dates = np.zeros((len(series.spans) * rows, len(series.names))), []
        if series.coming is not None:
            places = _known_rows(series, rows, self.settings.lead - 1)
            values = series.coming.values[places.ravel()]
            dates = [] if series.coming.dates is None else list(series.coming.dates.values[places])
        elif series.dates is not None and np.diff(series.spans).min() > 1:
            notices, found = dict[str, None](), dict[bytes, np.ndarray]()
            for first, end in series.spans:
                if (key := (own := series.dates[first:end]).values.tobytes()) not in found:
                    found[key] = continue_dates(own, rows, notices.setdefault).to_numpy()
                dates.append(found[key])
            say(*list(notices)[:3])
        stamps = pd.DatetimeIndex(np.concatenate(dates)) if dates else None
        if self.encode.cycles and stamps is None:
            raise InputError("one date does not show how the calendar goes on; add earlier rows")
        return dates, self.encode(series, values, stamps)


def _known_rows(series: Series, rows: int, skipped: int) -> np.ndarray:
    """Each series' next rows among the coming ones. A known feature is never guessed."""
    assert series.coming is not None
    coming, first = series.coming, len(series.names) - series.known
    there = np.bincount(coming.owner, minlength=len(series.spans))

    def refusal(which: int, fault: str) -> InputError:
        whose = f"the series {excerpt(series.labels[which])}" if series.labels else "the data"
        return InputError(
            f"the forecast needs {', '.join(map(excerpt, series.names[first:]))} in the "
            f"{count(rows, 'row')} after the last target, but {whose} {fault}; give predict the "
            "data with those rows added and their target left empty"
        )

    if there.min() < rows:
        raise refusal(int(there.argmin()), f"has {there.min() or 'none'}")
    places = (np.cumsum(there) - there)[:, None] + np.arange(rows)
    if len(empty := np.argwhere(np.isnan(coming.values[places[:, skipped:], first:]))):
        which, row, column = empty[0]
        name = excerpt(series.names[first + column])
        raise refusal(which, f"has no {name} at step {skipped + row + 1}")
    return places


def _table(columns: dict[str, np.ndarray], forecasts: Forecasts, scale: Scale) -> pd.DataFrame:
    shape, columns = forecasts.centre.shape, columns | forecasts.columns()
    table = pd.DataFrame({name: np.broadcast_to(x, shape).flatten() for name, x in columns.items()})
    unit = np.where(scale.unit > 0, scale.unit, np.inf)
    level = np.abs(forecasts.centre / unit[:, None]).max()
    if level > 1000:
        table.attrs["digits"] = int(np.log10(level)) + 5  # so that a step still shows in print
    return table
