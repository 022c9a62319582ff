"""Series that are shorter than a window, and what must not depend on the other rows."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from forecasting import dated, everything, prepared, walk

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.tasks.forecast import baselines, windows
from qlstm_jax.tasks.forecast.calibration import Calibration
from qlstm_jax.tasks.forecast.task import Forecast


def seasonal(rows):
    return 100 + walk(rows, rows) + 9 * np.sin(np.arange(rows) * np.pi / 6)


def panel(*lengths):
    return pd.concat(dated(seasonal(rows), "MS", id=f"s{rows}") for rows in lengths)


@pytest.fixture
def continued(monkeypatch):
    """A task's forecasts of the future, from a model whose outputs are all 1."""

    def model(task, *_):
        return lambda inputs: np.ones((len(inputs), task.settings.horizon))

    monkeypatch.setattr(Forecast, "compiled", model)
    return lambda task, data: task.predict(None, data, None, steps=None)


def test_a_gap_in_the_test_part_changes_no_training_example():
    y = seasonal(120)
    whole, gappy = (
        prepared(dated(values, "MS"))[1].train
        for values in (y, np.where(np.arange(120) == 115, np.nan, y))
    )
    ids = np.arange(len(whole))
    on_device = [
        jax.jit(cut)(arrays, ids) for arrays, cut in (x.on_device() for x in (whole, gappy))
    ]
    for first, second in [(everything(whole), everything(gappy)), on_device]:
        for name in first:
            np.testing.assert_array_equal(first[name], second[name])


def test_a_series_of_one_row_is_left_out_and_the_rest_keep_their_dates(continued, capsys):
    frame = panel(1, 2, 60)
    task, _ = prepared(frame, series_column="id")
    table = continued(task, frame)
    assert "with only one row: 's1'" in capsys.readouterr().err
    assert table["series"].tolist() == ["s2", "s60"]
    assert table["date"].dt.strftime("%F").tolist() == ["2020-03-01", "2025-01-01"]
    with pytest.raises(qj.InputError, match=r"too few rows \(1\)"):
        continued(task, panel(1))


@pytest.mark.parametrize(("rows", "horizon"), [(20, 1), (30, 6)])
def test_a_short_series_is_read_again_with_the_window_that_it_chose(rows, horizon):
    frame = dated(seasonal(rows), "MS")
    task, _ = prepared(frame, horizon=horizon)
    assert task.settings.window + horizon >= rows
    assert len(tasks.load("forecast", frame, task.settings).values) == rows


def test_a_long_lead_leaves_out_only_the_series_that_it_says(capsys):
    task, _ = prepared(panel(25, 26, 120), series_column="id", lead=14, split="-8,-4")
    assert "fewer than the 18 training rows that a window needs: 's25'." in capsys.readouterr().err
    assert task.fitted["series"] == ["s26", "s120"]
    assert len(prepared(dated(seasonal(35), "MS"), lead=14)[1].train)


def test_the_season_may_come_from_a_series_that_is_left_out():
    frame = pd.concat([dated(np.full(60, 100.0), "MS", id="flat"), panel(14, 15)])
    task, splits = prepared(frame, series_column="id")
    assert task.settings.season == 12 and "seasonal" in task.baselines(splits)


def test_a_wider_interval_holds_a_narrower_one_at_every_step():
    _, (_, val, _) = prepared(
        panel(10, 11, 12, 13, 40), series_column="id", horizon=6, intervals=(50, 80)
    )
    outputs = val.wanted[0] + 10.0 ** np.arange(6)[:, None]  # far faster than a random walk's
    widths = Calibration.fit(val, outputs).widths
    assert np.less_equal(widths["50"], widths["80"]).all()


def test_the_refit_keeps_the_size_of_the_linear_model():
    frame = dated(seasonal(200), "MS")
    task, _ = prepared(frame, residual="linear")
    whole, _ = task.on_all_rows(task.settings, tasks.load("forecast", frame, task.settings))
    tested, refitted = task.residual.linear.weights, whole.residual.linear.weights
    assert tested.shape == refitted.shape and not np.allclose(tested, refitted)


def test_the_shape_is_tried_on_a_few_windows_at_a_time(monkeypatch):
    _, (train, _, _) = prepared(dated(seasonal(1500), "h"), season=12)
    monkeypatch.setattr(windows, "_CHUNK", 2000)
    tracemalloc.start()
    helps, (_, peak) = baselines.shape_helps(train), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert helps and peak < 8 * len(train) * train.settings.window


def test_a_steady_series_too_short_for_whole_windows_is_padded():
    noise = np.random.default_rng(0).normal(size=100)
    assert prepared(pd.DataFrame({"y": noise}))[0].settings.scaling == "standard"
    assert prepared(pd.DataFrame({"y": noise}), horizon=18)[0].settings.scaling == "adjusted"


def test_a_season_of_thousands_of_rows_is_left_to_its_baseline():
    task, splits = prepared(pd.DataFrame({"y": walk(9000)}), season=2000)
    assert task.settings.window == 24
    assert list(task.baselines(splits)) == ["persistence", "seasonal", "theta", "linear"]
