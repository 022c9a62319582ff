"""A trained model's forecasts as tidy tables: past the end of the data, or over its test part."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qlstm_jax.console import option, say
from qlstm_jax.data import limits
from qlstm_jax.data.wording import count, excerpt
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.base import filled_batches
from qlstm_jax.tasks.forecast.calibration import Calibration, gains
from qlstm_jax.tasks.forecast.classical.linear import Rows
from qlstm_jax.tasks.forecast.columns import Encoding
from qlstm_jax.tasks.forecast.data import split
from qlstm_jax.tasks.forecast.data.dates import continue_dates
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.windows import Steps, Windows, frame

_BATCH = 256
_MOST_ROWS = 20_000_000


class Forecasts(NamedTuple):
    """Forecasts, and for each level the lower and upper bounds of their intervals."""

    centre: Steps
    bounds: dict[str, tuple[Steps, Steps]]


class Predictor(NamedTuple):
    """A compiled model, and what turns its outputs into forecasts."""

    run: Callable[..., Any]
    encode: Encoding
    calibration: Calibration
    closed: Sequence[int] = ()
    """The weekdays that training's longest series passed over."""

    def _levels(self, windows: Windows, rows: Rows) -> Steps:
        """The forecasts from some of the windows' rows."""
        inputs, origin, size = frame(rows, windows.settings, windows.residual)
        given = [x.astype(windows.settings.precision) for x in (inputs, rows.ahead) if x.size]
        batches = filled_batches(np.arange(len(inputs)), min(len(windows), _BATCH))
        outputs = np.concatenate([self.run(*(x[ids] for x in given)) for ids in batches])
        outputs = outputs[: len(inputs)].reshape(len(inputs), -1, rows.targets)
        return origin + self.calibration.cell_weight * size * outputs

    def _in_units(self, windows: Windows, levels: Steps) -> Forecasts:
        """The forecasts in the data's units. Past the horizon, their bounds are NaN."""
        lowest, steps = windows.lowest[windows.starts - 1, None], levels.shape[1]
        centre, bounds = np.maximum(windows.values(levels), lowest), {}
        halves = self.calibration.half_widths(gains(windows)) if self.calibration.widths else {}
        for level, measured in halves.items():
            half = np.full_like(centre, np.nan)
            half[:, : measured.shape[1]] = measured[:, :steps]
            half *= windows.scale.unit[windows.owner, None]
            bounds[level] = np.maximum(centre - half, lowest), centre + half
        return Forecasts(centre, bounds)

    def over(self, windows: Windows) -> Forecasts:
        """The forecasts from these windows, in the data's units."""
        levels = [self._levels(windows, windows.rows(ids)) for ids in windows.chunks()]
        return self._in_units(windows, np.concatenate(levels))

    def backtest(self, windows: Windows) -> pd.DataFrame:
        """A row for each window, step and target. ``cutoff`` is the last row that was read."""
        series, (rows, inside), n = windows.series, windows.forecast_rows(), windows.series.targets
        limits.check("the backtest", rows.size * n, _MOST_ROWS, "rows", "give a part of the data")
        names = series.called or [series.names[0] if n == 1 else "all"]
        columns = {
            "series": np.array(names, object)[windows.owner, None, None],
            "cutoff": series.times[windows.starts - 1, None, None],
            "step": split.steps(windows.settings)[:, None] + 1,
            "date": series.times[rows, None],
            **({"target": np.array(series.names[:n], object)} if n > 1 else {}),
            "truth": np.where(series.gaps[rows], np.nan, series.values[rows, :n]),
        }
        table = _table(columns, self.over(windows), windows)
        return table[inside.repeat(n)].reset_index(drop=True)

    def continued(self, windows: Windows, steps: int) -> pd.DataFrame:
        """What follows each series' last window. Past the horizon, forecasts are read as data."""
        series, scale, n = windows.series, windows.scale, windows.series.targets
        horizon, skipped = windows.settings.horizon, windows.settings.lead - 1
        total = len(series.spans) * n * (skipped + steps)
        limits.check("the forecast", total, _MOST_ROWS, "rows", f"ask for fewer {option('steps')}")
        dates, coming = self._coming(series, skipped + steps + -steps % horizon, skipped)
        coming = coming.reshape(len(windows), -1, coming.shape[1])[:, skipped:]
        coming = (coming - scale.centre[:, None]) / scale.spread[:, None]
        centre, spread = scale.of_targets()
        floor = ((windows.lowest[windows.starts - 1] - centre) / spread)[:, None]
        past, _, _, history = windows.rows()
        for first in range(0, steps, horizon):
            block = coming[:, first : first + horizon]
            ahead = block[..., block.shape[2] - windows.known :]
            block[..., :n] = self._levels(windows, Rows(past, ahead, n, history))
            if not np.isfinite(block[..., :n]).all():
                raise InputError(
                    f"the forecast is not finite at step {first + 1:,}; ask for fewer "
                    f"{option('steps')}, or look for extreme values at the end of the data"
                )
            past = np.concatenate([past, block], axis=1)[:, -past.shape[1] :]
            past[..., :n] = np.maximum(past[..., :n], floor)
            if history is not None:
                real = np.concatenate([history.real, np.ones(block[..., :n].shape, bool)], axis=1)
                history = history._replace(real=real[:, horizon:])

        # A series that has never changed has no scale for an output, and stays where it is.
        levels = np.where(scale.mean_change[:, None] > 0, coming[:, :steps, :n], 0)
        if self.calibration.widths and steps > horizon:
            say(
                f"Intervals were measured up to the run's horizon, so those after step {horizon} "
                f"are empty; train with {option('horizon', steps)} to have them."
            )
        columns = {}
        if series.labels:
            columns["series"] = np.array(series.labels, object)[:, None, None]
        columns["step"] = np.arange(skipped + 1, skipped + steps + 1)[:, None]
        if dates:
            columns["date"] = np.array(dates)[:, skipped : skipped + steps, None]
        if n > 1:
            columns["target"] = np.array(series.names[:n], object)
        return _table(columns, self._in_units(windows, levels), windows)

    def _coming(self, series: Series, rows: int, skipped: int) -> tuple[list, np.ndarray]:
        """The dates and the columns of each series' next rows. Only the known columns count."""
        values, dates = np.zeros((len(series.spans) * rows, len(series.names))), []
        if series.coming is not None:
            places = _known_rows(series, rows, skipped)
            values = series.coming.values[places.ravel()]
            dates = [] if series.coming.dates is None else list(series.coming.dates.values[places])
        elif series.dates is not None and np.diff(series.spans).min() > 1:
            notices, found = dict[str, None](), dict[bytes, np.ndarray]()
            for first, end in series.spans:
                if (key := (own := series.dates[first:end]).values.tobytes()) not in found:
                    found[key] = continue_dates(own, rows, notices.setdefault, self.closed).values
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


def _table(columns: dict[str, np.ndarray], forecasts: Forecasts, windows: Windows) -> pd.DataFrame:
    shape, columns = forecasts.centre.shape, columns | {"forecast": forecasts.centre}
    for name, (lower, upper) in forecasts.bounds.items():
        columns |= {f"lower_{name}": lower, f"upper_{name}": upper}
    table = pd.DataFrame({name: np.broadcast_to(x, shape).flatten() for name, x in columns.items()})
    unit = windows.scale.unit[windows.owner, None]
    level = np.abs(forecasts.centre / np.where(unit > 0, unit, np.inf)).max()
    if level > 1000:
        table.attrs["digits"] = int(np.log10(level)) + 5  # so that a step still shows in print
    return table
