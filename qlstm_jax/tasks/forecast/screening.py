"""Which series a run can use, and the notices of what it leaves out."""

import numpy as np

from qlstm_jax.console import option, say
from qlstm_jax.data.wording import excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.forecast.columns import Scale
from qlstm_jax.tasks.forecast.data import split
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.settings import USUAL_WINDOW, ForecastSettings


def learnable(data: Series, settings: ForecastSettings, train: split.Spans) -> Series:
    """The series that have a training window, and in it targets that change."""
    n = data.targets
    changes = Scale.fit("standard", data, data.values[:, :n], 0, train).mean_change > 0
    long = split.has_windows(data, settings, train, training=True)
    if not (usable := long & changes.all(axis=1)).any():
        first = int(long.argmax())
        target, (start, stop) = int(changes[first].argmin()), train[first]
        raise InputError(
            f"the target {data.names[target]!r} is {data.values[start, target]:g} in all "
            f"{stop - start:,} training rows, so there is nothing to learn; check "
            f"{option('target')}, or leave out the constant stretch"
        )
    needed = split.least_training_rows(settings)
    say_left_out(data, ~long, f"with fewer than the {needed} training rows that a window needs")
    say_left_out(data, long & ~usable, "in whose training rows a target never changes")
    return data.only(usable)


def continuable(data: Series, settings: ForecastSettings) -> Series:
    """The series with rows enough to forecast from. One row shows no change, and no time step."""
    lengths, least = np.diff(data.spans)[:, 0], 2 if settings.padded else settings.window
    if lengths.max() < least:
        raise InputError(
            f"the data has too few rows ({lengths.max():,}): the run forecasts from the "
            f"last {least}{' at least' if settings.padded else ''}; add earlier rows"
        )
    why = (
        "with only one row" if settings.padded else f"with fewer than the {least} rows of a window"
    )
    say_left_out(data, lengths < least, why)
    return data.only(lengths >= least)


def say_cut_short(settings: ForecastSettings, test: split.Spans) -> None:
    if settings.padded and (longest := int(np.diff(test).max())) < settings.horizon:
        say(f"The test part is shorter than the horizon, so its figures cover {longest} steps.")


def warn_of_gaps(data: Series, settings: ForecastSettings) -> None:
    window = settings.window
    if settings.padded:  # its older rows serve the seasonal shape
        window = min(window, max(USUAL_WINDOW, settings.season or 1))
    rows = split.rows_read(data.spans[:, 1], data.spans[:, 0], settings)[0][:, -window:]
    gaps = data.gaps[rows].mean(axis=1).max(axis=1)
    if len(mostly := np.flatnonzero(gaps > 0.5)):
        whose = f" of {some(excerpt(data.labels[i]) for i in mostly)}" if data.labels else ""
        say(f"Warning: the last {window} rows{whose} are mostly gaps, so the forecast is unsure.")


def say_left_out(data: Series, which: np.ndarray, why: str) -> None:
    if names := [excerpt(data.labels[i]) for i in np.flatnonzero(which)]:
        say(f"Left out {len(names):,} of {len(which):,} series, {why}: {some(names)}.")
