"""A new cell and a new task each take one file, and one line that lists it."""

import json

import numpy as np
import pandas as pd
import pytest
from added import summing_task

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.settings import CELLS, CellKind
from qlstm_jax.tasks import TASKS


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setitem(CELLS, "minimal", CellKind("added.minimal_cell:MinimalCell"))
    monkeypatch.setitem(TASKS, "summing", summing_task.KIND)


def test_the_help_has_them(capsys):
    for line, words in {
        "train summing": ["Add up a row.", "--terms", "|minimal", "summing rows.csv"],
        "predict": ["--digits"],
    }.items():
        with pytest.raises(SystemExit):
            cli.execute([*line.split(), "--help"])
        shown = capsys.readouterr().out
        assert [word for word in words if word not in shown] == []


@pytest.mark.slow
def test_they_train_resume_predict_and_report(tmp_path, capsys):
    values = np.random.default_rng(0).uniform(-0.5, 0.5, (200, 4))
    pd.DataFrame(values).to_csv(data := tmp_path / "rows.csv", index=False)
    flags = f"--cell minimal --terms 3 --batch-size 10 --epochs 2 --json --out {tmp_path / 'run'}"
    assert cli.execute(["train", "summing", str(data), *flags.split()]) == 0
    assert json.loads(capsys.readouterr().out)["epochs"] == 2

    run = qj.load(tmp_path / "run").resume(epochs=12)
    assert len(run.history) == 12
    assert type(run.model.rnn.cells[0]).__name__ == "MinimalCell"
    assert run.summary["engine"] in ("cpu_kernel", "statevector")
    assert "scan" not in run.summary["engine_reason"]
    mae = run.summary["test"]["mae"]
    assert mae < run.summary["baselines"]["mean"]["mae"] / 3
    errors = run.predict(digits=4)["sum"] - values[:, :3].sum(axis=1)
    assert errors[-30:].abs().mean() == pytest.approx(mae, abs=1e-3)
    assert qj.compare(run).table.index.tolist() == ["minimal", "mean"]

    assert [axes.get_title() for axes in run.plot("gates").axes[:2]] == ["update", "candidate"]
    page = run.report().read_text()
    titles = ["Learning curves", "The sums", "Circuits", "What the gates have learned"]
    assert [title for title in titles if f'alt="{title}"' not in page] == []
    assert "Left out" not in page
