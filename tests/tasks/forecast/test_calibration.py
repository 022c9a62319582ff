"""Prediction intervals, and the cell that corrects a linear model."""

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from forecasting import dated, prepared, walk
from scipy.signal import lfilter

import qlstm_jax as qj
from qlstm_jax.tasks.forecast.calibration import Calibration

RNG, ROWS = np.random.default_rng(0), 6000
STEPS = np.arange(ROWS)
NOISY = {
    "wave": np.sin(STEPS / 3) + 0.3 * RNG.normal(size=ROWS),
    "walk": walk(ROWS),
    "heavy tails": lfilter([1], [1, -0.6], RNG.standard_t(3, size=ROWS)),
    "growing swing": np.exp(STEPS / 1000) * (10 + RNG.normal(size=ROWS)),
}
SMALL = {"hidden_size": 8, "batch_size": 128, "scaling": "changes"}


@pytest.mark.one_in(2)
@pytest.mark.heavy
@pytest.mark.parametrize("name", NOISY)
def test_intervals_cover_what_they_promise(name, tmp_path):
    data = pd.DataFrame({"y": NOISY[name]})
    settings = SMALL | {"horizon": 3, "intervals": "80,95", "epochs": 3}
    run = qj.train("forecast", data, out=tmp_path, **settings)
    coverage = run.summary["test"]["coverage"]
    assert 0.75 <= coverage["80"] <= 0.85 and 0.92 <= coverage["95"] <= 0.98
    table = run.predict(steps=4)
    bounds = table[["lower_95", "lower_80", "forecast", "upper_80", "upper_95"]]
    assert (np.diff(bounds[:3]) > 0).all() and bounds.iloc[3].count() == 1
    if name == "walk":
        assert (table["upper_80"] - table["lower_80"])[:3].is_monotonic_increasing


def test_a_width_is_the_conformal_rank_of_the_validation_errors():
    _, (_, val, _) = prepared(dated(walk(140)), intervals=80, scaling="standard")
    errors = np.random.default_rng(0).permutation(21)[:, None, None] + 1.0
    calibration = Calibration.fit(val, val.wanted[0] + errors)
    half = calibration.half_widths(val.frames.size / val.unit)["80"]
    np.testing.assert_allclose(half, 18)  # the ceiling of 0.8 × (21 + 1)


def test_a_correction_counts_only_as_far_as_validation_bears_it_out():
    _, (_, val, _) = prepared(dated(walk(1000)), residual="linear")
    left = val.wanted[0]
    chance = np.random.default_rng(1).normal(size=left.shape)
    weights = [Calibration.fit(val, x).cell_weight for x in (left, 2 * left, chance, -left)]
    assert weights == pytest.approx([1, 0.5, 0, 0])


@pytest.mark.heavy
def test_the_summary_says_what_the_cell_adds_to_a_linear_model(tmp_path):
    settings = {"window": 4, "residual": "linear", "epochs": 10, "scaling": "standard"}
    chaos = qj.train("forecast", "henon", out=tmp_path / "a", target="x", **settings)
    own, linear = chaos.summary["test"]["rmse"], chaos.summary["baselines"]["linear"]["rmse"]
    assert chaos.summary["cell_added"] == pytest.approx(1 - (own / linear) ** 2)
    assert own < linear / 2 and "the cell lowers its squared error by" in chaos.summary["verdict"]
    table = qj.load(chaos.path).predict(backtest=True)
    assert np.sqrt(((table["forecast"] - table["truth"]) ** 2).mean()) == pytest.approx(own, 1e-4)

    plain = qj.train("forecast", pd.DataFrame({"y": walk(1000)}), out=tmp_path / "b", **settings)
    assert plain.summary["test"] == pytest.approx(plain.summary["baselines"]["linear"])
    assert plain.summary["cell_added"] == 0 and "The cell adds nothing" in plain.summary["verdict"]


@pytest.mark.heavy
def test_the_test_part_has_no_say_in_the_weights_or_the_intervals(tmp_path):
    y = walk(200)
    settings = {"calendar": True, "intervals": 80, "residual": "linear", "loss": "mae", "epochs": 3}
    plain, scaled = (
        qj.train(
            "forecast", dated(y * np.repeat([1, k], [170, 30])), out=tmp_path / str(k), **settings
        )
        for k in (1, 1000)
    )
    np.testing.assert_equal(*([*map(np.asarray, weights(run))] for run in (plain, scaled)))
    assert plain.summary["calibration"] == scaled.summary["calibration"]
    assert scaled.summary["test"]["mae"] > 100 * plain.summary["test"]["mae"]


def weights(run):
    return jax.tree.leaves(nnx.state(run.model, nnx.Param))
