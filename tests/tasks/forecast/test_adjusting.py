"""The scaling ``adjusted``, its padded windows, and the Theta baseline."""

import warnings

import numpy as np
import pandas as pd
import pytest
from forecasting import dated, everything, future, prepared, walk

import qlstm_jax as qj
from qlstm_jax.tasks.forecast.classical.adjusting import History, adjust
from qlstm_jax.tasks.forecast.classical.theta import theta

SHAPE = np.array([3.0, -1, 0, 2, -4, 1, -2, 1])
T = np.arange(40)


def adjusted(y, real=None, steps=8, season=8):
    """What the cell reads, the origins and the sizes, for one window in the data's own units."""
    given = np.ones(len(y), bool) if real is None else real
    history = History(given[:, None], np.zeros((1, 1)), np.ones((1, 1)), real is not None, True)
    return [x[:, 0] for x in adjust(y[:, None], history, season, np.arange(steps))]


def test_a_series_with_negative_values_has_its_shape_added():
    _, origin, _ = adjusted(0.5 * T - 10 + SHAPE[T % 8])
    np.testing.assert_allclose(origin, 0.5 * T[-1] - 10 + SHAPE, atol=1e-9)


def test_a_positive_series_has_its_shape_in_proportion():
    factors = 1 + SHAPE / 20
    _, origin, size = adjusted((100 + 5 * T) * factors[T % 8])
    np.testing.assert_allclose(origin, (100 + 5 * T[-1]) * factors, rtol=3e-3)
    np.testing.assert_allclose(size / size.mean(), factors, rtol=3e-3)


def test_noise_has_next_to_no_shape():
    noises = np.random.default_rng(0).normal(size=(200, 40))
    spreads = [adjusted(noise)[1].std() for noise in noises]
    assert np.mean(spreads) < 0.4 * 5**-0.5  # the seasons' plain mean would have all of that


@pytest.mark.parametrize("season", [4, 8])
def test_the_cell_reads_the_same_at_any_size(season):
    y = 50 + walk(40) + SHAPE[T % 8]
    (inputs, origin, size), larger = (adjusted(k * y, season=season) for k in (1, 1000))
    for found, wanted in zip(larger, (inputs, 1000 * origin, 1000 * size), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9)


def test_a_window_that_ends_in_a_gap_goes_on_in_season():
    y, real = -20 + SHAPE[T % 8], T < 37
    _, origin, _ = adjusted(np.where(real, y, y[36]), real)
    np.testing.assert_allclose(origin, -20 + SHAPE, atol=0.5)


def panel(lengths, **columns):
    waves = (100 + 5 * SHAPE[np.arange(n) % 4] + walk(n, n) for n in lengths)
    return pd.concat(dated(y, "QS", id=f"s{len(y)}", **columns) for y in waves)


def test_every_series_is_learned_from_up_to_its_last_training_row():
    lengths = [5, 9, 20, 60]
    task, (train, val, test) = prepared(panel(lengths), series_column="id", horizon=6)
    assert task.settings.loss == "smape"
    rows, inside = train.forecast_rows()
    for place, (_, end) in enumerate(train.part):
        assert rows[train.owner == place][inside[train.owner == place]].max() == end - 1
    assert np.array_equal(everything(train)["scored"][..., 0], inside)
    # The short ones have a window each, as far as their parts go, and the long one whole ones.
    for part in (val, test):
        assert part.forecast_rows()[1].sum(axis=1).tolist() == [1, 1, 3, 6, 6, 6, 6]
    assert np.isfinite(
        [list(x.values()) for x in task.baselines((train, val, test)).values()]
    ).all()


def test_many_series_get_a_wider_model_unless_its_size_is_given():
    many = panel(range(100, 130))
    chosen = prepared(many, series_column="id", hidden_size=5)[0].settings
    assert (chosen.qubits, chosen.hidden_size, chosen.batch_size, chosen.epochs) == (4, 5, 64, 30)
    assert prepared(panel([100, 101]), series_column="id")[0].settings.qubits == 2


def test_the_shape_is_scored_alone_and_used_only_where_it_helps():
    task, splits = prepared(panel([80]), target="y")
    found = task.baselines(splits)
    assert found["shape"]["rmse"] < found["persistence"]["rmse"] / 5
    np.testing.assert_allclose(
        found["shape"]["mae"],
        np.abs(splits.test.values(splits.test.frames.origin) - future(splits.test)).mean(),
    )
    task, splits = prepared(dated(100 + walk(400), "MS"))
    assert "shape" not in task.baselines(splits)
    np.testing.assert_allclose(splits.test.frames.origin, splits.test.rows().past[:, -1:])


@pytest.mark.parametrize("options", [{"scaling": "adjusted"}, {"loss": "smape"}])
def test_blends_are_refused_where_the_values_themselves_count(options):
    with pytest.raises(qj.InputError, match="needs the data's own values"):
        prepared("sine", blend=2, **options)


@pytest.mark.heavy
def test_the_forecast_after_a_flat_window_can_move(tmp_path):
    offer = np.arange(1201) % 20 == 0
    frame = pd.DataFrame({"y": np.append(10 + 5.0 * offer[:-1], np.nan), "offer": 1 * offer})
    given = {"target": "y", "known": ["offer"], "window": 8, "scaling": "adjusted", "epochs": 10}
    run = qj.train("forecast", frame, out=tmp_path / "run", cell="lstm", refit=False, **given)
    assert run.predict()["forecast"].item() == pytest.approx(15, abs=0.5)


@pytest.mark.parametrize(("season", "level"), [(1, 100), (4, 100), (7, 100), (4, -5), (12, 100)])
def test_theta_is_statsmodels_own(season, level):
    from statsmodels.tsa.forecasting.theta import ThetaModel

    rng, lengths = np.random.default_rng(season), np.array([60, 47, 33, 26])
    time = np.arange(60)[:, None]
    waves = np.sin(2 * np.pi * time / season) * [6, 6, 0, 6]
    values = level + 0.2 * time + waves + rng.normal(size=(60, 4)) + 0.5 * walk(60)[:, None]
    found = theta(values, time >= 60 - lengths, season, np.arange(9))
    with warnings.catch_warnings(action="ignore"):
        for case, rows in enumerate(lengths):
            model = ThetaModel(values[-rows:, case], period=season, deseasonalize=season > 1)
            # Its smoothing is the best of all, and ours the best in steps of 0.05.
            np.testing.assert_allclose(found[:, case], model.fit().forecast(9), atol=0.1)


def test_theta_reads_each_series_up_to_its_cutoff_alone():
    frame = panel([30, 50])
    task, splits = prepared(frame, series_column="id", horizon=2)
    test, errors = splits.test, []
    for start, place in zip(test.starts, test.owner, strict=True):
        past = test.series.values[test.series.spans[place, 0] : start]
        alone = theta(past, np.ones(past.shape, bool), 4, np.arange(2))
        errors.append(alone - test.series.values[start : start + 2])
    assert task.baselines(splits)["theta"]["mae"] == pytest.approx(np.abs(errors).mean())
