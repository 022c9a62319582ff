"""Features whose size differs by orders of magnitude from one sequence to the next."""

import numpy as np
import pytest

import qlstm_jax as qj
from qlstm_jax.tasks.sequences.batches import as_inputs, uneven_features


def recordings(count, seed):
    """A ramp up or down at any gain, beside ordinary noise and a feature that is always 0."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    ramps = np.linspace([1, 2], [2, 1], 8).T[labels] * 10 ** rng.uniform(-5, 5, (count, 1))
    return np.stack([rng.normal(size=ramps.shape), ramps, 0 * ramps], axis=-1), labels


def test_only_such_a_feature_is_taken_apart_into_its_shape_and_its_size():
    series = list(recordings(40, 0)[0])
    assert uneven_features(series) == [1]
    values = np.array([[5.0, 100.0], [7.0, np.nan], [4.0, -300.0]])
    wanted = [[np.log(200), 5, 0.5, 0, 0], [np.log(200), 7, np.nan, 2, np.nan]]
    np.testing.assert_allclose(as_inputs(values, [1])[:2], wanted)
    np.testing.assert_array_equal(as_inputs(np.zeros((1, 1)), [0]), [[np.nan, 0, 0]])


@pytest.mark.slow
def test_a_shape_is_recognised_at_any_gain(tmp_path):
    data = {"train": recordings(64, 0), "test": recordings(64, 1)}
    run = qj.train("sequences", data, out=tmp_path, epochs=20, hidden_size=8)
    assert run.summary["test"]["accuracy"] > 0.95
    assert run.predict(data["test"][0])["label"].astype(int).eq(data["test"][1]).mean() > 0.95
