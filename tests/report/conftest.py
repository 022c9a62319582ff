"""Made-up run folders, whose right answers are known."""

from dataclasses import replace

import numpy as np
import pytest

from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.storage.record import Record
from qlstm_jax.tasks import TASKS, resolve


@pytest.fixture
def make(tmp_path):
    def one(score, task, record, done, baselines, settings):
        folder = RunFolder(tmp_path / f"run-{len(list(tmp_path.iterdir()))}")
        chosen, figure = resolve(task, **settings), TASKS[task].headline[0]
        with folder.created(replace(Record(task, chosen, None, "a" * 64), **record), {}):
            line = {"seconds": 1.0, "train_loss": 1.0, "val_loss": 2.0, figure: score}
            folder.write_metrics([{"epoch": e + 1} | line for e in range(2 + chosen.seed)])
            summary = {
                "test": {"loss": 0.5, figure: score} if np.isfinite(score) else {"loss": None},
                "baselines": {name: {"loss": 0.4, figure: x} for name, x in baselines.items()},
                "parameters": {"trained": 100 * chosen.hidden_size},
                "epochs": 2 + chosen.seed,
                "train_seconds": 10.0 + chosen.seed,
            }
            if done:
                folder.write_summary(summary)
        return folder.path

    def seeds(*scores, task="classify", record=None, done=True, simple=0.85, **settings):
        """``simple`` is the one baseline's figure, or a dict of several by name."""
        baselines = simple if isinstance(simple, dict) else {"simple": simple}
        return [
            one(score, task, record or {}, done, baselines, {"seed": seed} | settings)
            for seed, score in enumerate(scores)
        ]

    return seeds
