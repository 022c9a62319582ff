"""A finished run meets other data, other processes and stray files."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import qlstm_jax as qj
from qlstm_jax.cli import execute

pytestmark = pytest.mark.heavy

PRICES = pd.DataFrame(
    {"Date": pd.date_range("2020-01-01", periods=60), "Close": np.sin(np.arange(60)).round(2) + 9}
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reuse")
    PRICES.to_csv(folder / "prices.csv", index=False, sep=";", decimal=",")
    settings = {"cell": "lstm", "hidden_size": 2, "window": 4, "epochs": 1, "patience": 0}
    settings |= {"separator": ";", "decimal": ",", "val_fraction": 0.0}
    qj.train("forecast", folder / "prices.csv", out=folder / "run", **settings)
    return folder


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    """A copy of the run and of its data, in the working folder."""
    monkeypatch.chdir(shutil.copytree(trained, tmp_path, dirs_exist_ok=True))
    path = tmp_path / "run" / "run.json"
    record = json.loads(path.read_text()) | {"data_path": str(tmp_path / "prices.csv")}
    path.write_text(json.dumps(record))
    return qj.load("run")


def test_weights_and_summary_follow_the_newest_checkpoint(run):
    onlooker, stale = qj.load("run"), (run.path / "summary.json").read_bytes()
    before = onlooker.predict()
    run.resume(epochs=3, callback=lambda record: record["epoch"] == 2 and run.predict())
    after = qj.load("run").predict()
    assert not after.equals(before)
    assert run.predict().equals(after)
    assert onlooker.predict().equals(after)

    summary = run.summary
    (run.path / "summary.json").write_bytes(stale)  # as a kill just after a save leaves it
    assert not run.summary["finished"]
    assert run.resume().summary["test"] == summary["test"]


def test_other_data_is_read_by_the_remembered_names(run, capsys):
    PRICES.assign(Open=1.5)[["Open", "Close", "Date"]].to_csv("wider.csv", index=False)
    assert run.predict("wider.csv").equals(run.predict())
    assert "not laid out as the run's was" in capsys.readouterr().err
    assert run.evaluate("wider.csv") == run.evaluate("prices.csv")
    assert run.evaluate("wider.csv", target="Open")["rmse"] == 0
    assert execute(["predict", "run", "wider.csv", "--target", "Open"]) == 0
    assert capsys.readouterr().out.strip().endswith(",1.5")


def test_predict_finds_a_series_that_has_moved(run, capsys):
    shutil.move("prices.csv", "moved.csv")
    assert execute(["predict", "run"]) == 2
    assert "with --data" in capsys.readouterr().err
    assert execute(["predict", "run", "--data", "moved.csv"]) == 0
    assert "2020-03-01" in capsys.readouterr().out


@pytest.mark.parametrize("out", ["prices.csv", "link.csv", "run/run.json", "run/checkpoints/x"])
def test_predict_overwrites_neither_the_data_nor_the_run(run, tmp_path, capsys, out):
    (tmp_path / "link.csv").hardlink_to("prices.csv")
    assert execute(["predict", "run", "--out", out]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert execute(["predict", "run", "--out", "run/forecast.csv"]) == 0


def test_a_tilde_means_what_it_does_to_a_shell(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    shutil.move("run", "~old-run")
    assert execute(["predict", "~old-run", "--out=~/next.csv"]) == 0
    assert execute(["compare", "~old-run", "--out=~/table.md"]) == 0
    assert {"next.csv", "table.md"} <= {path.name for path in (tmp_path / "home").iterdir()}
    assert execute(["train", "forecast", "sine", "--circuit", "~draft.py:circuit"]) == 2
    assert "there is no file '~draft.py'" in capsys.readouterr().err


def test_a_stray_file_is_no_damage_but_a_shortened_list_is(run):
    before = run.predict()
    (checkpoint,) = (run.path / "checkpoints").iterdir()
    for folder in [checkpoint, *(path for path in checkpoint.rglob("*") if path.is_dir())]:
        (folder / "desktop.ini").write_text("[ViewState]")
    assert qj.load("run").predict().equals(before)
    sums = checkpoint / "SHA256SUMS"
    sums.write_bytes(sums.read_bytes().splitlines(keepends=True)[0])
    with pytest.raises(qj.InputError, match="is damaged"):
        qj.load("run").predict()


def test_an_altered_scaler_is_refused(run):
    (run.path / "fitted.json").write_text("{}")
    with pytest.raises(qj.InputError, match=r"fitted\.json is damaged"):
        run.predict()
