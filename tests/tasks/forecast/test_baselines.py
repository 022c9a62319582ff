"""The season, the baselines, the split, and the settings that a run takes from its data."""

import numpy as np
import pandas as pd
import pytest
from forecasting import dated, future, prepared, walk
from sklearn.linear_model import RidgeCV

import qlstm_jax as qj
from qlstm_jax.tasks.forecast import baselines

NOISE = np.random.default_rng(0).normal(size=1200)


def pattern(season, rows):
    return np.resize(walk(season, 3) * 5, rows)


@pytest.mark.parametrize(
    ("every", "season"),
    [("15min", 96), ("h", 24), ("D", 7), ("B", 5), ("W", 52), ("MS", 12), ("QE", 4)],
)
def test_the_seasonal_baseline_repeats_the_season_of_the_dates(every, season):
    task, splits = prepared(dated(pattern(season, 400), every), window=4, horizon=9)
    found = task.baselines(splits)
    assert found["seasonal"]["rmse"] < 1e-9 < 1 < found["persistence"]["rmse"]


def test_a_season_can_be_given_or_turned_off():
    def names(data, **settings):
        task, splits = prepared(data, **settings)
        return {name: figures["rmse"] for name, figures in task.baselines(splits).items()}

    y = pattern(5, 100)
    assert names(pd.DataFrame({"y": y}), season=5)["seasonal"] < 1e-9
    assert "seasonal" not in names(pd.DataFrame({"y": y})) | names(dated(y), season=1)
    assert "seasonal" not in names(dated(y, "YS"))
    with pytest.raises(qj.InputError, match="season is 90, but the training part has only 70"):
        names(dated(y), season=90)


def test_the_linear_baseline_is_scikit_learns_ridge():
    _, (train, _, test) = prepared(dated(walk(200) + NOISE[:200]), horizon=3, scaling="changes")
    (x, y), (later, _) = ((w.rows().past[..., 0], w.future()[0][..., 0]) for w in (train, test))
    ridge = RidgeCV(np.logspace(-10, 6, 17)).fit(x, y - x[:, -1:])
    found = baselines.forecasts(train, test)["linear"][..., 0]
    np.testing.assert_allclose(found, later[:, -1:] + ridge.predict(later), atol=1e-8)


@pytest.mark.parametrize(
    ("split", "edges"),
    [
        ("60,80", (60, 80, 100)),
        ((60, 80, 90), (60, 80, 90)),
        ("-30,-10", (70, 90, 100)),
        ("2020-03-01,2020-03-21", (60, 80, 100)),
        ([pd.Timestamp("2020-03-01"), 80, "2020-04"], (60, 80, 91)),
    ],
)
def test_a_split_falls_on_the_given_rows_or_dates(split, edges):
    _, splits = prepared(dated(np.arange(100.0)), window=5, horizon=2, split=split)
    found = [(future(part).min(), future(part).max() + 1) for part in splits]
    np.testing.assert_allclose(found, [(5, edges[0]), edges[:2], edges[1:]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "80,60"}, "not in order of time"),
        ({"split": "60"}, "must be A,B or A,B,C"),
        ({"split": "60,200"}, "names row 200, but the data has 100"),
        ({"split": "0.7,0.85"}, "for shares, give --val-fraction"),
        ({"split": "01/03/2020,21/03/2020"}, "dates, such as 2017-06-26"),
        ({"split": "2020,2021"}, "may be years or rows"),
        ({"split": "60,99", "horizon": 2, "scaling": "changes"}, "test part .* move --split"),
        ({"intervals": "0.8"}, "in per cent"),
        ({"intervals": "100"}, "in per cent"),
        ({"intervals": 95}, "a 95% interval needs 19 validation errors .* there are 15"),
        ({"intervals": 80, "val_fraction": 0}, "needs a validation part"),
        ({"patch": 9, "window": 4}, "at most window"),
        ({"known": "y", "target": "y"}, "is a target, so its future is not known"),
    ],
)
def test_what_cannot_be_done_is_refused(settings, message):
    with pytest.raises(qj.InputError, match=message):
        prepared(dated(walk(100)), **settings)


@pytest.mark.parametrize(
    ("data", "settings", "chosen"),
    [
        (pd.DataFrame({"y": walk(300)}), {}, (24, 1, "adjusted", 0)),
        (dated(walk(300)), {}, (56, 7, "adjusted", 1)),
        (dated(np.arange(300) + np.sin(np.arange(300))), {}, (56, 7, "adjusted", 0)),
        (dated(pattern(12, 200) + NOISE[:200], "MS"), {}, (96, 12, "adjusted", 1)),
        (dated(pattern(12, 60) + NOISE[:60], "MS"), {}, (36, 12, "adjusted", 1)),
        (dated(pattern(4, 60) + NOISE[:60], "QS"), {}, (32, 4, "adjusted", 1)),
        (dated(pattern(24, 1200) + NOISE, "h"), {}, (192, 24, "adjusted", 0.6)),
        (dated(pattern(24, 1200) + NOISE, "h"), {"horizon": 100}, (216, 24, "adjusted", 0.6)),
        (dated(pattern(24, 1200) + NOISE, "h"), {"blend": 2}, (48, 24, "window", 0.6)),
        (dated(pattern(52, 160) + NOISE[:160], "W"), {}, (104, 52, "adjusted", 1)),
        (dated(pattern(12, 200) + NOISE[:200], "MS"), {"cell": "chen"}, (96, 1, "adjusted", 1)),
        (dated(walk(300)), {"window": 1, "weight_decay": 0}, (1, 1, "standard", 0)),
        ("henon", {}, (24, 1, "standard", 0)),
    ],
)
def test_the_training_rows_choose_what_is_not_given(data, settings, chosen):
    found = prepared(data, **settings)[0].settings
    assert (found.window, found.patch, found.scaling, found.weight_decay) == chosen
