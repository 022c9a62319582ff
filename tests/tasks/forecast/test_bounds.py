"""Intervals after gaps, and the floor of a series that is never negative."""

import numpy as np
import pandas as pd
import pytest
from forecasting import dated, prepared, walk

from qlstm_jax.tasks.forecast.calibration import Calibration
from qlstm_jax.tasks.forecast.data.reading import load_series
from qlstm_jax.tasks.forecast.predictions import Predictor

COUNTS = np.random.default_rng(0).poisson(0.7, 400).astype(float)


def calibrated(data, output, **settings):
    """The task, its test windows, and a forecaster whose model always gives ``output``."""
    task, (_, val, test) = prepared(data, intervals=95, **settings)
    calibration = Calibration.fit(val, output * val.frames.size / val.unit)
    task.concluded = {"calibration": vars(calibration)}

    def run(inputs):
        return np.full((len(inputs), task.settings.horizon * test.series.targets), output)

    task.predictor = lambda _: Predictor(run, task.encode, calibration)
    return task, test


def half_width(task, data):
    return task.predict(None, data, None, steps=None).eval("upper_95 - forecast")[0]


@pytest.mark.parametrize("scaling", ["adjusted", "changes", "window"])
@pytest.mark.parametrize("lost", [slice(570, 599), slice(585, 599), slice(560, 599, 2)])
def test_an_outage_does_not_narrow_an_interval(scaling, lost):
    y = 100 + (walk(600) if scaling != "window" else np.diff(walk(601)))
    task, _ = calibrated(dated(y), 0.0, scaling=scaling)
    gappy = y.copy()
    gappy[599], gappy[lost] = y[lost.start - 1] + 0.1, np.nan
    assert half_width(task, dated(gappy)) == pytest.approx(1.96, rel=0.3)


@pytest.mark.parametrize("scaling", ["adjusted", "changes"])
def test_intervals_cover_the_first_reading_after_each_outage(scaling):
    y = 1000 + walk(20_000)
    y[np.arange(len(y)) % 50 >= 25] = np.nan
    task, test = calibrated(dated(y), 0.0, scaling=scaling)
    table = task.predictor(None).backtest(test).assign(first=test.starts % 50 < 3).dropna()
    inside = table.eval("lower_95 <= truth <= upper_95").groupby(table["first"]).mean()
    assert inside.between(0.9, 0.99).all()


def test_a_series_that_is_never_negative_has_no_negative_forecast_or_bound():
    task, test = calibrated(dated(COUNTS), -1.0, horizon=2, scaling="window")
    table = task.predict(None, dated(COUNTS), None, steps=6)
    assert table["forecast"].min() == table["lower_95"].min() == 0
    table = task.predictor(None).backtest(test)
    assert table["forecast"].min() == table["lower_95"].min() == 0

    outputs = -np.broadcast_to(test.frames.size / test.unit, test.wanted[0].shape)
    figures = task.metrics(test, {"scaled": outputs}, 0.0)
    assert figures["mae"] == pytest.approx(table.eval("abs(forecast - truth)").mean())
    inside = table.eval("lower_95 - 1e-9 <= truth <= upper_95 + 1e-9").mean()
    assert figures["coverage"]["95"] == pytest.approx(inside, abs=0.02)


def test_each_series_has_its_own_floor_which_its_first_negative_value_lifts():
    early, late = COUNTS.copy(), COUNTS.copy()
    early[5] = late[390] = -0.5
    shops = {"a": COUNTS, "early": early, "late": late}
    panel = pd.concat(dated(y, shop=name) for name, y in shops.items())
    task, test = calibrated(panel, -1.0, target="y", series_column="shop", missing="none")
    table = task.predictor(None).backtest(test)
    below = table[table["lower_95"] < 0].groupby("series")["cutoff"].min()
    assert below.index.tolist() == ["early", "late"] and below["late"] >= panel["date"].iloc[390]

    recent = panel[panel["date"] > "2020-06-01"]  # only training saw the early one
    assert load_series(recent, task.settings, training=False).values[:200].min() == 0
    lower = task.predict(None, recent, None, steps=None).set_index("series")["lower_95"]
    assert lower["a"] == 0 > lower["early"]
