"""The settings that a new run takes from its training rows, where the user gave none.

The rules were chosen on the training parts of the M3 and Tourism competitions, of the airline and
sunspot series, and of hourly loads.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qlstm_jax.settings import CIRCUITS, CUSTOM, Settings
from qlstm_jax.tasks.forecast.data import seasons, split
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.settings import USUAL_WINDOW, ForecastSettings

_LONGEST_WINDOW = 512
_SEASONS = 8
"""In a window under ``adjusted``, where the data has so many."""
_MOST_STEPS = 24
"""That the cell takes over a window, unless the user asks for more."""
_FEW_VALUES = 500
"""Up to so many training values, the weight decay is 1. Like a prior, it then yields to data."""
_MANY_SERIES, _MANY_ROWS = 20, 2000
"""From so many series, with so many training rows in all, the model is wider."""
_GENTLE = {"learning_rate": 0.005, "averaging": 3.0}
"""For a few noisy seasonal series, where a lucky early epoch would otherwise pass for the best."""
_FEW_ZEROS = 0.01
"""The share of zeros up to which a percentage error still means something."""


class SeriesWithDefaults(Series):
    """What the reader returns. `Series` cannot hold this method, whose rules are built on it."""

    def suit(self, settings: Settings) -> Settings:
        assert isinstance(settings, ForecastSettings)
        return _suited(self, settings)


def _suited(series: Series, settings: ForecastSettings) -> ForecastSettings:
    """The settings, with a value for each that was left to be chosen."""
    least = settings.window or max(USUAL_WINDOW, settings.patch)
    train, *held_out = split.parts(series, replace(settings, window=least))
    season, rows = seasons.season(series, settings, train), series.rows_in(train)
    targets = pd.DataFrame(series.values[rows, : series.targets], index=series.owner[rows])
    wider = _wider(settings, len(train), len(targets))
    chosen: dict[str, Any] = {}
    window = settings.window or max(_window(train, season or 1, settings.reach), settings.patch)
    scaling: str = settings.scaling
    if scaling == "auto":
        lengths = np.diff(held_out)
        all_fit = np.diff(train).min() > window + settings.reach
        all_fit &= (lengths[lengths > 0] >= settings.horizon).all()
        scaling = _scaling(targets, season, settings, all_fit) if window > 1 else "standard"
    if scaling == "adjusted":
        window = settings.window or max(_padded_window(train, season, settings), settings.patch)
        chosen["season"] = season or 1
    patch = -(-window // _MOST_STEPS)
    if season and 2 * season <= window and (scaling in ("adjusted", "window") or patch > 1):
        patch = season
    if settings.cell == "chen" or not settings.hidden_size:  # each input takes a qubit
        patch = 1
    decay, noisy = settings.weight_decay, season and _is_noisy(targets)
    if decay is None:
        decays = noisy and settings.optimizer != CUSTOM
        decay = float(f"{min(_FEW_VALUES / targets.size, 1):.1g}") if decays else 0.0
    if noisy and scaling == "adjusted" and not wider:
        wider = _GENTLE
    own = {
        "qubits": settings.circuit not in CIRCUITS,
        "learning_rate": settings.optimizer == CUSTOM,
    }
    chosen |= {n: wider[n] for n in settings.widen if n in wider and not own.get(n)}
    if settings.loss == "auto":
        shares = len(train) > 1 and not settings.blend and (targets.to_numpy() >= 0).all()
        shares = shares and (targets.to_numpy() == 0).sum() < _FEW_ZEROS * targets.size
        chosen["loss"] = "smape" if shares and settings.residual == "none" else "mse"
    chosen |= {"window": window, "scaling": scaling, "weight_decay": decay}
    return replace(settings, patch=settings.patch or patch, **chosen)


def _wider(settings: ForecastSettings, series: int, rows: int) -> dict[str, Any]:
    """The defaults for many series. An epoch of theirs is long, so there are few."""
    if series < _MANY_SERIES or rows < _MANY_ROWS or settings.cell == "chen":
        return {}
    return {
        "qubits": 4,
        "hidden_size": 64,
        "batch_size": max(256 if rows > 16_000 else 64, settings.accumulate),
        "learning_rate": 0.01,
        "epochs": min(max(round(120_000 / rows), 8), 30),
    }


def _padded_window(train: split.Spans, season: int | None, settings: ForecastSettings) -> int:
    """`_SEASONS` seasons and two horizons, as far as the longest training part holds them."""
    longest, season = int(np.diff(train).max()), seasons.readable(season)
    wanted = max(_SEASONS * season, USUAL_WINDOW, 2 * settings.reach)
    most = min(longest, _LONGEST_WINDOW) // season
    return season * max(min(-(-wanted // season), most), 2)


def _window(train: split.Spans, season: int, reach: int) -> int:
    """Two seasons and two horizons, as far as half of the shortest training part holds them."""
    usual = USUAL_WINDOW // 2 if 1 < season <= 4 else USUAL_WINDOW
    spare = np.diff(train)[:, 0] - reach
    room = min(min(spare[spare >= usual], default=0) // 2, _LONGEST_WINDOW)
    wanted = 2 * max(season, reach)
    whole = season * min(-(-wanted // season), room // season) or min(wanted, room)
    return max(int(whole), usual) if wanted > usual else usual


def _scaling(
    targets: pd.DataFrame, season: int | None, settings: ForecastSettings, all_fit: bool
) -> str:
    """``standard`` if most targets and series are so steady that their mean is by a wide margin the
    best naive guess, and their parts hold whole windows. Otherwise one that follows a trend."""
    each, reach = targets.groupby(level=0), settings.reach

    def error(lag: int) -> pd.DataFrame:
        return (each.diff(lag) ** 2).groupby(level=0).mean()

    lags = np.unique(np.linspace(1, min(reach, season - 1) if season else reach, 4).astype(int))
    guesses = [np.mean([error(lag) for lag in lags], axis=0), error(1), error(season or 1)]
    steady = 1.5 * each.var(ddof=0).to_numpy() < np.fmin.reduce(guesses)
    if steady.sum() > steady.size / 2 and (all_fit or settings.blend):
        return "standard"
    return "window" if settings.blend else "adjusted"


def _is_noisy(targets: pd.DataFrame) -> bool:
    """Whether the last few changes leave some of the next unexplained, as no exact law does."""
    changes = targets.groupby(level=0).diff().tail(5000)
    lagged = [changes.groupby(level=0).shift(lag) / changes.std() for lag in range(7)]
    cases = np.column_stack([np.ravel(x) for x in lagged])
    cases = cases[np.isfinite(cases).all(axis=1)]
    if len(cases) < 20:
        return True
    wanted, *earlier = (cases - cases.mean(axis=0)).T
    inputs = np.column_stack(earlier)
    return bool((wanted - inputs @ np.linalg.lstsq(inputs, wanted)[0]).std() > 0.02)
