"""The forecast task: its split, figures, baselines and predictions, and the comparison script."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flax import nnx
from forecasting import everything, future, prepared, walk

import qlstm_jax as qj
from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.tasks.forecast.data.dates import continue_dates
from qlstm_jax.tasks.forecast.windows import frame
from qlstm_jax.training.many_steps import fastest_trainer
from qlstm_jax.training.trainer import Trainer

SCALINGS = ["adjusted", "changes", "window", "standard", "minmax"]
CHANGES = {"scaling": "changes"}
SMALL = {"window": 6, "hidden_size": 8, "cell": "lstm"}


def trend(rows, start=0):
    t = np.arange(start, start + rows)
    return 1000 + t + np.sin(t)


def prepare(columns, preset=None, **settings):
    """The task and its splits for a target ``y`` and any features."""
    features = [name for name in columns if name != "y"]
    return prepared(pd.DataFrame(columns), preset, target="y", features=features, **settings)


def build(task):
    return task.build(Blueprint(task.settings), nnx.Rngs(0))


def finish(trainer):
    while not trainer.finished:
        trainer.train()
        trainer.end_epoch()
    return trainer


def test_splits_follow_each_other_and_share_no_target():
    _, splits = prepare({"y": np.arange(100.0)}, window=5, horizon=3, scaling="changes")
    targets = [np.unique(future(split).round(9)).tolist() for split in splits]
    assert targets == [list(range(5, 70)), list(range(70, 85)), list(range(85, 100))]
    for split in splits:
        rows = np.hstack([split.values(split.rows().past), future(split)])[..., 0]
        np.testing.assert_allclose(rows, rows[:, :1] + np.arange(8), atol=1e-9)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_training_sees_nothing_of_the_later_rows(scaling):
    columns = {"y": walk(100), "x": walk(100, 1)}
    later = np.where(np.arange(100) < 70, 1, 1000)
    (task, splits), (other, changed) = (
        prepare({n: c * factor for n, c in columns.items()}, window=5, horizon=3, scaling=scaling)
        for factor in (1, later)
    )
    assert task.fitted == other.fitted
    np.testing.assert_equal(everything(splits.train), everything(changed.train))
    assert (everything(splits.val)["targets"] != everything(changed.val)["targets"]).all()


@pytest.mark.parametrize("scaling", SCALINGS)
def test_figures_are_in_the_units_of_the_data(scaling):
    y = 1e9 + 50 * walk(100)
    task, splits = prepare({"y": y}, window=5, horizon=2, scaling=scaling)
    errors = np.array([[100.0], [-700.0]])
    outputs = {"scaled": everything(splits.test)["targets"] + errors / task.scale.unit}
    expected = {"rmse": 500, "mae": 400, "mase": 400 / np.abs(np.diff(y[:70])).mean()}
    expected |= {"loss": 0, "scaled_mse": 500**2 / y[:70].var()}
    expected["smape"] = 100 * 400 / 1e9
    assert task.metrics(splits.test, outputs, 0.0) == pytest.approx(expected, rel=1e-5)


def test_filled_gaps_are_read_but_not_scored():
    y = np.arange(100.0)
    y[[30, 90, 91]] = np.nan
    task, splits = prepare({"y": y}, horizon=2, **SMALL)
    assert 90 not in splits.test.starts  # both of its targets are gaps
    errors = [y[s + k] - np.nanmax(y[:s]) for s in range(85, 99) for k in (0, 1)]
    assert task.baselines(splits)["persistence"]["mae"] == pytest.approx(np.nanmean(errors))

    part = {name: a[0] for name, a in splits.test.collate(np.array([[0, 4, 5, -1]])).items()}
    spoilt = part | {"targets": part["targets"] + 100 * (1 - part["scored"])}
    result, other = (
        task.forward(lambda *_: np.ones((4, 2)), p, None, None) for p in (part, spoilt)
    )
    assert result.weight.tolist() == [2, 1, 1, 0]
    assert result.loss.tolist() == other.loss.tolist()


def test_changes_hide_the_level_and_the_size_of_a_window():
    columns = {"y": walk(100), "x": walk(100, 1), "flat": np.full(100, 0.1)}
    task, splits = prepare(columns, window=7, scaling="changes")
    rows = splits.train.rows()
    inputs, _, gain = frame(rows, task.settings, None)
    moved, _, larger = frame(rows._replace(past=1e6 + 30 * rows.past), task.settings, None)
    np.testing.assert_allclose(moved, inputs, atol=1e-8)
    np.testing.assert_allclose(larger, 30 * gain)
    assert not inputs[..., 2].any()


@pytest.mark.parametrize("scaling", SCALINGS)
def test_flat_features_and_flat_stretches_stay_finite(scaling):
    y = np.concatenate([walk(40), np.zeros(30), walk(30)])
    task, splits = prepare({"y": y, "flat": np.full(100, 0.1)}, window=5, scaling=scaling)
    assert all(np.abs(a).max() < 20 for split in splits for a in everything(split).values())
    assert all(np.isfinite(list(f.values())).all() for f in task.baselines(splits).values())


def test_the_linear_baseline_finds_a_linear_law_in_the_features():
    x = np.random.default_rng(0).normal(size=200)
    y = 3 * np.roll(x, 2) + np.arange(200)
    task, splits = prepare({"y": y, "x": x}, window=4, horizon=2)
    found = task.baselines(splits)
    assert found["linear"]["rmse"] < 1e-4 < 1 < found["persistence"]["rmse"]
    verdict = task.verdict({"rmse": 0.5}, found)
    assert verdict == "The model does not beat linear on test rmse."


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (np.full(60, 7.0), {}, "'y' is 7 in all 42 training rows"),
        (np.r_[np.full(42, 7.0), walk(18)], {}, "nothing to learn"),
        (walk(9), {}, r"too few rows \(9\)"),
        (walk(20), CHANGES, r"too few rows \(20\)"),
        (walk(30), CHANGES, r"training part \(22 of 30 rows\) is too short .* need 26"),
        (walk(30), {"horizon": 18}, r"training part \(22 of 30 rows\) is too short .* need 25"),
        (walk(100), CHANGES | {"horizon": 16}, "validation part .* raise --val-fraction"),
        (
            walk(100),
            CHANGES | {"horizon": 16, "val_fraction": 0},
            "test part .* raise --test-fraction",
        ),
        (np.r_[walk(85), [np.nan] * 15], {}, "test part .* 15 of them gaps"),
        (walk(100), {"window": 1, "scaling": "changes"}, "one value shows no change"),
    ],
)
def test_a_series_that_cannot_be_learned_is_refused(y, settings, message):
    with pytest.raises(InputError, match=message):
        prepare({"y": y, "x": np.arange(len(y))}, **settings)


def hours(first, last):
    every = pd.date_range("2024-01-01", "2024-01-27", freq="h")
    return every[(every.day_of_week < 5) & (every.hour >= first) & (every.hour <= last)]


CALENDARS = {
    name: pd.date_range("2021-01-01", periods=80, freq=name)
    for name in ["15min", "h", "D", "B", "W", "2W", "SMS", "MS", "ME", "BME", "QS", "QE", "YS"]
} | {
    "the 15th": pd.date_range("2021-01-01", periods=80, freq="MS") + pd.Timedelta(days=14),
    "the 30th": pd.DatetimeIndex(
        [pd.Timestamp("2021-01-30") + pd.DateOffset(months=n) for n in range(80)]
    ),
    "Sunday to Thursday": pd.bdate_range(
        "2021-01-01", periods=80, freq="C", weekmask="Sun Mon Tue Wed Thu"
    ),
    "eight to four": hours(8, 15),
    "7h": pd.date_range("2021-01-01", periods=80, freq="7h"),
}


@pytest.mark.parametrize("missing", [[], [9, 31]], ids=["whole", "holes"])
@pytest.mark.parametrize("name", CALENDARS)
def test_dates_go_on_at_their_own_frequency(name, missing):
    known, coming = CALENDARS[name][:-20], CALENDARS[name][-20:]
    known = pd.DatetimeIndex(known.delete(missing).to_numpy())
    assert continue_dates(known, 20).tolist() == coming.tolist()


def test_uneven_dates_go_on_by_their_median_step_and_say_so(capsys):
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 7, 17, 28, 38, 70], unit="D")
    assert continue_dates(dates, 2).tolist() == [dates[-1] + pd.Timedelta(days=n) for n in (10, 20)]
    assert "unevenly spaced" in capsys.readouterr().err


@pytest.fixture(scope="module")
def trend_run(tmp_path_factory):
    """The default model on a monthly ``1000 + t + sin t``, with fewer epochs."""
    folder = tmp_path_factory.mktemp("forecast")
    months = pd.date_range("2000-01-01", periods=240, freq="MS")
    pd.DataFrame({"month": months, "sales": trend(240)}).to_csv(folder / "a.csv", index=False)
    return qj.train("forecast", folder / "a.csv", out=folder / "run", epochs=30)


@pytest.mark.heavy
class TestATrainedRun:
    def test_follows_a_trend(self, trend_run):
        summary = trend_run.summary
        test, persistence = summary["test"], summary["baselines"]["persistence"]
        names = ["loss", "rmse", "mae", "smape", "mase", "scaled_mse"]
        assert list(test) == list(persistence) == names
        assert test["rmse"] < persistence["rmse"] / 10
        ratio = test["rmse"] / persistence["rmse"]
        assert test["loss"] / persistence["loss"] == pytest.approx(ratio**2, rel=1e-3)
        assert summary["verdict"] == "The model does not beat linear on test rmse."

    def test_evaluates_far_beyond_its_training_range(self, trend_run, capsys):
        assert trend_run.evaluate() == pytest.approx(trend_run.summary["test"])
        far = pd.DataFrame({"other": trend(240, start=10**9)})
        assert trend_run.evaluate(far)["rmse"] < 0.12
        assert "trained on 'sales'; the target here is 'other'" in capsys.readouterr().err
        assert trend_run.evaluate(pd.DataFrame({"sales": [5.0] * 30}))["rmse"] == 0
        with pytest.raises(InputError, match="nothing to score in its 2 rows"):
            trend_run.evaluate(far[:2])

    def test_continues_the_file_with_dates(self, trend_run):
        table = qj.load(trend_run.path).predict(steps=4)
        assert table["step"].tolist() == [1, 2, 3, 4]
        assert table["date"].tolist() == pd.date_range("2020-01", periods=4, freq="MS").tolist()
        np.testing.assert_allclose(table["forecast"], trend(4, start=240), atol=0.5)
        assert trend_run.predict().equals(table[:1])

    def test_feeds_its_forecasts_back(self, trend_run):
        first, second = trend_run.predict(pd.DataFrame({"sales": trend(24)}), steps=2)["forecast"]
        again = trend_run.predict(pd.DataFrame({"sales": [*trend(24), first]}))
        assert list(again) == ["step", "forecast"]
        assert again["forecast"].item() == pytest.approx(second, abs=1e-5)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"steps": 0}, "steps is 0"),
            ({"steps": 1.5}, "whole number"),
            ({"text": "hello"}, "takes no text"),
            ({"temperature": 1}, "takes no temperature"),
        ],
    )
    def test_refuses_what_it_cannot_predict(self, trend_run, options, message):
        with pytest.raises(InputError, match=message):
            trend_run.predict(**options)


@pytest.mark.heavy
def test_a_feature_that_leads_the_target_is_used_for_each_step_of_the_horizon():
    x = np.random.default_rng(0).normal(size=402)
    columns = {"y": 50 + 4 * x[:-2], "x": x[2:]}
    task, splits = prepare(columns, horizon=2, epochs=25, scaling="standard", **SMALL)
    trainer = finish(fastest_trainer(splits)(task, build(task), task.settings, splits))
    assert trainer.progress.history[-1]["rmse"] < 1  # without the feature, 4 is the best

    model, data = trainer.skeleton.merge(trainer.best, trainer.fixed), pd.DataFrame(columns)
    np.testing.assert_allclose(
        task.predict(model, data, None, steps=None)["forecast"], 50 + 4 * x[-2:], atol=1
    )
    assert len(task.predict(model, data, None, steps=1)) == 1
    with pytest.raises(InputError, match=r"too few rows \(5\)"):
        task.predict(model, data[:5], None, steps=None)
    with pytest.raises(InputError, match=r"future values of 'x'.*--horizon 3"):
        task.predict(model, data, None, steps=3)


@pytest.mark.heavy
@pytest.mark.parametrize("cell", ["qlstm", "qgru", "chen", "lstm", "bottleneck"])
def test_every_cell_takes_features_and_a_horizon(cell):
    sizes = {"window": 5, "horizon": 3, "hidden_size": 1, "qubits": 3, "dropout": 0.5}
    task, splits = prepare({"y": walk(60), "x": walk(60, 1)}, cell=cell, **sizes)
    trainer = Trainer(task, build(task), task.settings, splits)
    state, _ = trainer.step.jitted.eval_shape(*trainer.arguments())
    assert state.params["head.kernel"].shape == (3 if cell == "chen" else 1, 3)


def test_the_chen_preset_splits_and_scales_as_published():
    task, splits = prepared("damped", "chen")
    train, val, test = splits
    assert (len(train), val, len(test)) == (157, None, 79)
    inputs = everything(train)["inputs"]
    assert (inputs.shape, inputs.min(), inputs.max()) == ((157, 4, 1), -1, 1)
    assert task.baselines(splits)["persistence"]["loss"] == pytest.approx(3.2e-3, rel=0.02)

    rng = np.random.default_rng(0)
    assert np.concatenate(train.batches(10, rng)).tolist() == list(range(157))
    shuffled = replace(train, settings=replace(task.settings, shuffle=True))
    assert np.concatenate(shuffled.batches(10, rng)).tolist() != list(range(157))


@pytest.fixture
def compare(tmp_path, capsys):
    """Run the comparison script; return what it printed, and all its results so far."""
    main = runpy.run_path(Path(__file__).parents[3] / "scripts/results/compare_series.py")["main"]
    results = tmp_path / "results.jsonl"

    def run(flags):
        main(["--results", str(results), *flags.split()])
        return capsys.readouterr().out, list(map(json.loads, results.read_text().splitlines()))

    return run


@pytest.mark.heavy
def test_the_comparison_goes_on_where_it_stopped_and_agrees_with_a_run(compare, tmp_path):
    flags = "--cells lstm --series sine bessel --epochs 2 --seeds "
    assert compare(flags + "1 --minutes -1") == ("", [])
    _, first = compare(flags + "1")
    table, results = compare(flags + "2")
    assert results[:2] == first and len(results) == 4

    settings = {"cell": "lstm", "hidden_size": 5, "epochs": 2, "seed": 1}
    run = qj.train("forecast", "bessel", out=tmp_path / "run", preset="chen", **settings)
    assert results[-1]["mse"] == pytest.approx(run.summary["test"]["loss"], rel=1e-6)
    assert f"{results[-1]['mse']:.1e}" in table.splitlines()[-1]


@pytest.mark.slow
def test_the_chen_preset_learns_the_damped_pendulum(compare):
    _, results = compare("--cells chen --series damped")
    assert np.median([result["mse"] for result in results]) <= 2e-4
