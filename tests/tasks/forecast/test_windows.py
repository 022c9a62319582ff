"""Windows as the device cuts them, and windows across an outage."""

import jax
import numpy as np
import pandas as pd
import pytest
from forecasting import dated, prepared, walk

from qlstm_jax.tasks.forecast.task import Forecast


@pytest.mark.versions
@pytest.mark.parametrize(
    "settings",
    [
        {"scaling": "adjusted", "loss": "smape", "season": 3},
        {"scaling": "changes"},
        {"scaling": "window", "known": ["x"], "features": []},
        {"scaling": "standard", "lead": 2, "known": ["x"], "features": []},
        {"scaling": "changes", "residual": "linear"},
    ],
)
def test_the_device_cuts_the_batches_that_the_host_collates(settings):
    def shop(name, seed):
        y = walk(120, seed) + 1e6 * (np.arange(120) > 60)  # float32 alone would lose the changes
        y[[20, 21, 22, 40]] = np.nan
        return dated(y, x=walk(120, seed + 1), z=walk(120, seed + 2), shop=name)

    columns = {"target": ["y", "z"], "features": ["x"], "series_column": "shop"}
    panel = pd.concat([shop("a", 0), shop("b", 3)])
    _, splits = prepared(panel, window=6, horizon=3, **columns | settings)
    for split in splits:
        ids = np.append(np.arange(len(split)), -1).astype(np.int32)[None]
        arrays, cut = split.on_device()
        ours, expected = jax.jit(cut)(arrays, ids), split.collate(ids)
        assert ours.keys() == expected.keys()
        for name, array in expected.items():
            assert ours[name].dtype == array.dtype
            np.testing.assert_allclose(ours[name], array, rtol=1e-4, atol=1e-5, err_msg=name)


def test_the_device_holds_the_series_and_not_its_windows():
    def held(window):
        _, splits = prepared(dated(walk(2000)), window=window)
        return sum(array.nbytes for array in splits.train.on_device().arrays.values())

    assert held(400) <= held(4) < 24 * 2000


def test_a_window_bridges_the_gaps_that_end_in_it_and_knows_nothing_of_the_others():
    y = np.arange(100.0)
    y[30:34] = np.nan
    task, (train, *_) = prepared(dated(y), window=6, horizon=4)
    past = dict(zip(train.starts, train.values(train.rows().past)[..., 0], strict=True))
    assert past[34] == pytest.approx([28, 29, 29, 29, 29, 29])
    assert past[35] == pytest.approx([29, 30, 31, 32, 33, 34])
    assert past[38] == pytest.approx([32, 33, 34, 35, 36, 37])

    # A stored run may have been trained on flat gaps, and must go on as it began.
    fitted = {name: value for name, value in task.fitted.items() if name != "bridges_gaps"}
    train = Forecast(task.settings, fitted).splits(train.series).train
    past = dict(zip(train.starts, train.values(train.rows().past)[..., 0], strict=True))
    assert past[35] == pytest.approx([29, 29, 29, 29, 29, 34])


@pytest.mark.parametrize(("lost", "since"), [(3, 1), (10, 2), (40, 1), (40, 5)])
def test_the_forecast_after_an_outage_does_not_leap(lost, since, capsys):
    y = 100 + np.arange(401) + 0.3 * np.random.default_rng(0).normal(size=401)
    task, _ = prepared(dated(y[:300]), residual="linear")
    task.compiled = lambda *_: lambda inputs: np.zeros((len(inputs), 1))
    gappy = y[:400].copy()
    gappy[-since - lost : -since] = np.nan
    forecast = task.predict(None, dated(gappy), None, steps=None)["forecast"].item()
    assert forecast == pytest.approx(y[400], abs=1.5)
    assert ("are mostly gaps" in capsys.readouterr().err) == (lost == 40)
