"""The settings that a new run takes from its training rows, where the user gave none.

The rules were chosen on series of the M3 and Tourism competitions and on hourly loads.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qlstm_jax.settings import CUSTOM, Settings
from qlstm_jax.tasks.forecast.data import seasons, split
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.settings import USUAL_WINDOW, ForecastSettings

_LONGEST_WINDOW = 512
_MOST_STEPS = 24
"""That the cell takes over a window, unless the user asks for more."""
_FEW_VALUES = 500
"""Up to so many training values, the weight decay is 1. Like a prior, it then yields to data."""


class SeriesWithDefaults(Series):
    """What the reader returns. `Series` cannot hold this method, whose rules are built on it."""

    def suit(self, settings: Settings) -> Settings:
        assert isinstance(settings, ForecastSettings)
        return _suited(self, settings)


def _suited(series: Series, settings: ForecastSettings) -> ForecastSettings:
    """The settings, with a window, a patch, a scaling and a weight decay."""
    least = settings.window or max(USUAL_WINDOW, settings.patch)
    train = split.parts(series, replace(settings, window=least)).train
    season, rows = seasons.season(series, settings, train), series.rows_in(train)
    targets = pd.DataFrame(series.values[rows, : series.targets], index=series.owner[rows])
    window = settings.window or max(_window(train, season or 1, settings.reach), settings.patch)
    scaling: str = settings.scaling
    if scaling == "auto":
        scaling = _scaling(targets, season, settings.reach) if window > 1 else "standard"
    patch = -(-window // _MOST_STEPS)
    if season and 2 * season <= window and (scaling == "window" or patch > 1):
        patch = season
    if settings.cell == "chen" or not settings.hidden_size:  # each input takes a qubit
        patch = 1
    decay = settings.weight_decay
    if decay is None:
        decays = season and settings.optimizer != CUSTOM and _is_noisy(targets)
        decay = float(f"{min(_FEW_VALUES / targets.size, 1):.1g}") if decays else 0.0
    chosen: dict[str, Any] = {"window": window, "scaling": scaling, "weight_decay": decay}
    return replace(settings, patch=settings.patch or patch, **chosen)


def _window(train: split.Spans, season: int, reach: int) -> int:
    """Two seasons and two horizons, as far as half of the shortest training part holds them."""
    usual = USUAL_WINDOW // 2 if 1 < season <= 4 else USUAL_WINDOW
    spare = np.diff(train)[:, 0] - reach
    room = min(min(spare[spare >= usual], default=0) // 2, _LONGEST_WINDOW)
    wanted = 2 * max(season, reach)
    whole = season * min(-(-wanted // season), room // season) or min(wanted, room)
    return max(int(whole), usual) if wanted > usual else usual


def _scaling(targets: pd.DataFrame, season: int | None, reach: int) -> str:
    """The one for the naive guess that is best on the most targets and series: the last value, the
    value a season before, or by a wide margin the mean."""
    each = targets.groupby(level=0)

    def error(lag: int) -> pd.DataFrame:
        return (each.diff(lag) ** 2).groupby(level=0).mean()

    lags = np.unique(np.linspace(1, min(reach, season - 1) if season else reach, 4).astype(int))
    errors = {"changes": np.mean([error(lag) for lag in lags], axis=0).ravel()}
    if season:
        errors["window"] = np.ravel(error(season))
    about_mean = 1.5 * each.var(ddof=0)
    errors["standard"] = np.ravel(about_mean.where(about_mean < error(1)))
    best = pd.DataFrame(errors).fillna(np.inf).idxmin(axis=1)
    return str(best.mode()[0]) if len(best) else "changes"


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
