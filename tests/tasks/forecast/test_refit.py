"""The second model, which trains on all rows once the test has been taken."""

import shutil

import numpy as np
import pytest
from forecasting import dated, walk

import qlstm_jax as qj
from qlstm_jax.errors import ModelFailed
from qlstm_jax.run.fitting import refit
from qlstm_jax.storage import checkpoints

pytestmark = pytest.mark.heavy

SMALL = {"cell": "lstm", "hidden_size": 4, "window": 6, "epochs": 6, "patience": 0, "intervals": 80}
# It wanders, and climbs by 2 a step in its last quarter.
Y = 100 + 0.3 * walk(240) + 2 * np.maximum(np.arange(240) - 180, 0)


def train(path, y=Y, **more):
    return qj.train("forecast", dated(y), out=path, season=1, **SMALL | more)


def weights(directory):
    return {name: x.tobytes() for name, x in checkpoints.restore(directory).best.items()}


def refitted(run):
    (directory,) = (run.path / "refit").iterdir()
    return weights(directory)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("refit") / "run")


def test_only_the_future_is_forecast_by_it(run, tmp_path):
    plain = train(tmp_path / "run", refit=False)
    assert run.summary["refit"]["epochs"] == run.summary["best_epoch"]
    assert run.summary["refit"]["examples"] == 240 - 6
    assert "refit" not in plain.summary and not (plain.path / "refit").exists()
    assert run.summary["test"] == plain.summary["test"]
    assert run.evaluate() == plain.evaluate()
    assert run.predict(backtest=True).equals(plain.predict(backtest=True))
    errors = [abs(one.predict()["forecast"].item() - Y[-1] - 2) for one in (run, plain)]
    assert errors[0] < errors[1] / 2
    widths = [one.predict().eval("upper_80 - lower_80").item() for one in (run, plain)]
    assert widths[0] == pytest.approx(widths[1], rel=1e-6)
    assert refitted(plain.resume(refit=True)) == refitted(run)


def test_a_test_row_changes_it_and_no_weight_that_is_scored(run, tmp_path):
    other = train(tmp_path / "run", Y + 3 * (np.arange(240) == 230))
    assert weights(other.path / "checkpoints") == weights(run.path / "checkpoints")
    assert refitted(other) != refitted(run)


def test_an_interrupted_one_resumes_to_the_bit(run, tmp_path, monkeypatch, capsys):
    whole = refit.fit

    def cut_short(trainer, save, *rest):
        trainer.train(5)
        save(trainer.snapshot())
        raise KeyboardInterrupt

    monkeypatch.setattr(refit, "fit", cut_short)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run")
    monkeypatch.setattr(refit, "fit", whole)
    stopped = qj.load(tmp_path / "run", data=dated(Y))
    assert not stopped.summary["finished"]
    stopped.predict()
    assert "have not seen the latest rows" in capsys.readouterr().err
    assert refitted(stopped.resume()) == refitted(run)


def test_training_on_replaces_it_and_a_lost_one_is_named(run, tmp_path):
    copy = qj.load(shutil.copytree(run.path, tmp_path / "run"), data=dated(Y))
    (directory := copy.path / "refit").joinpath("99-epochs").mkdir()
    copy.resume(epochs=9)
    assert [path.name for path in directory.iterdir()] == [f"{copy.summary['best_epoch']}-epochs"]
    shutil.rmtree(directory)
    with pytest.raises(qj.InputError, match=r"delete summary\.json and resume"):
        copy.predict()
    (copy.path / "summary.json").unlink()
    assert len(copy.resume().predict()) == 1


def test_one_that_diverges_leaves_the_test_and_says_so(run, tmp_path, monkeypatch, capsys):
    def diverge(*_):
        raise ModelFailed("the loss is nan")

    monkeypatch.setattr(refit, "fit", diverge)
    failed = train(tmp_path / "run")
    assert "the refit diverged" in capsys.readouterr().err
    assert failed.summary["refit"] is None and failed.summary["test"] == run.summary["test"]


def test_a_study_refits_only_when_asked(tmp_path):
    for asked, folders in [({}, 0), ({"refit": True}, 2)]:
        out = tmp_path / str(folders)
        qj.study("forecast", dated(Y), out=out, seeds=2, season=1, **SMALL, **asked)
        assert len(list(out.glob("*/refit"))) == folders
