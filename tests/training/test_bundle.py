"""A batch reaches a GPU as one array, and is the same batch there."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from training.together import job, losses

from qlstm_jax.training import bundle


@pytest.mark.parametrize("wide", [False, True])
def test_every_type_comes_through_unchanged(wide):
    rng = np.random.default_rng(0)
    parts = {
        "real": rng.random((2, 3)) < 0.5,
        "ids": rng.integers(-(2**31), 2**31, (2, 3, 5)).swapaxes(1, 2),
        "small": rng.integers(0, 256, (2, 1), np.uint8),
        "none": np.zeros((2, 0, 4), np.float32),
        "values": np.array([[np.nan, -0.0, 1e-30], [np.inf, 1 / 3, 7]]),
        "one": np.array([1.5, 2.5], np.float32),
    }
    with jax.enable_x64(wide):
        sent = bundle.bundled(parts)
        assert len(jax.tree.leaves(sent)) == 1
        for name, array in jax.jit(bundle.unbundled)(sent).items():
            np.testing.assert_array_equal(array, jax.device_put(parts[name]), strict=True)


def test_nested_arrays_keep_their_places():
    parts = {"source": (np.ones((1, 2, 3), np.int32), np.array([[3, 1]], np.int32))}
    np.testing.assert_equal(jax.device_get(jax.jit(bundle.unbundled)(bundle.bundled(parts))), parts)


@pytest.mark.heavy
def test_training_and_validation_are_the_same_from_bundles(monkeypatch):
    def train():
        trainer = job("classify").trainer
        return losses(trainer, 8), trainer.progress.history[0]["val_loss"], trainer.arguments()[2]

    plain = train()
    monkeypatch.setattr(bundle, "hardware", SimpleNamespace(platform=lambda: "cuda"))
    steps, validation, batch = train()
    assert len(jax.tree.leaves(batch)) == 1 < len(jax.tree.leaves(plain[2]))
    np.testing.assert_allclose([*steps, validation], [*plain[0], plain[1]], atol=1e-6)
