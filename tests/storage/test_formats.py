"""Runs that earlier releases wrote still open, predict and resume.

If one of these fails, the change would break a user's run: fix the code, not the stored runs.
Only for a format that is not yet released: python scripts/generate/store_runs.py --force
"""

import json
import shutil
import sys
from dataclasses import asdict, dataclass, replace

import pytest
from generate import store_runs

import qlstm_jax as qj
from qlstm_jax.settings import Role, declarations
from qlstm_jax.settings.declaring import setting
from qlstm_jax.storage.folder import FORMAT
from qlstm_jax.tasks import TASKS

STORED = sorted(path.parent for path in store_runs.FORMATS.glob("*/*/expected.json"))
ON_OTHER_VERSIONS = ("classify", "forecast")
each_run = pytest.mark.parametrize(
    "stored",
    [pytest.param(p, marks=[pytest.mark.versions] * (p.name in ON_OTHER_VERSIONS)) for p in STORED],
    ids=lambda p: f"{p.parent.name}-{p.name}",
)


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def test_the_present_format_has_a_run_of_every_task():
    found = {path.name for path in STORED if read(path / "run/run.json")["format"] == FORMAT}
    assert found == set(TASKS), "run: python scripts/generate/store_runs.py"


@each_run
def test_it_opens_with_the_settings_that_it_trained_with(stored):
    run, recorded = qj.load(stored / "run"), read(stored / "run/run.json")["settings"]
    settings = json.loads(json.dumps(asdict(run.settings)))
    added = settings.keys() - recorded.keys() - set(run.settings.having(Role.LAUNCH))
    older = {name: declarations(type(run.settings))[name].older for name in added}
    wanted = recorded | json.loads(json.dumps(older))
    assert {name: settings[name] for name in wanted} == wanted
    assert run.task == stored.name
    assert run.summary["finished"]
    assert len(run.history) == recorded["epochs"]


@pytest.mark.heavy
@each_run
def test_it_predicts_and_resumes_as_it_did(stored, tmp_path):
    expected = read(stored / "expected.json")
    run = qj.load(shutil.copytree(stored / "run", tmp_path / "run"), data=stored / "data.csv")
    table = run.predict(**expected["predict"])
    rows = json.loads(table.to_json(orient="records", date_format="iso"))
    for row, wanted in zip(rows, expected["predictions"], strict=True):
        for name, value in wanted.items():
            close = value if isinstance(value, str) else pytest.approx(value, rel=1e-4, abs=1e-6)
            assert row[name] == close, __doc__

    before = run.history
    *kept, new = run.resume(len(before) + 1).history
    assert kept == before
    losses = {name: new[name] for name in expected["next_epoch"]}
    assert losses == pytest.approx(expected["next_epoch"], rel=1e-3), __doc__
    assert qj.load(run.path).summary["epochs"] == len(before) + 1


def test_a_setting_that_a_run_lacks_takes_its_older_value(tmp_path):
    path = shutil.copytree(store_runs.FORMATS / "1/forecast/run", tmp_path / "run")
    whole, record = qj.load(path).settings, read(path / "run.json")
    del record["settings"]["tensorboard"], record["settings"]["shuffle"]
    (path / "run.json").write_text(json.dumps(record))
    assert qj.load(path).settings == whole


def test_an_older_run_keeps_its_meaning_when_a_setting_is_added(monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Later(TASKS["forecast"].settings):
        smoothing: int = setting(5, "steps averaged before the model reads them", older=1)

    monkeypatch.setitem(TASKS, "forecast", replace(TASKS["forecast"], settings=Later))
    assert Later().smoothing == 5
    assert qj.load(store_runs.FORMATS / "1/forecast/run").settings.smoothing == 1


def test_a_new_setting_must_say_what_older_runs_did(monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Later(TASKS["forecast"].settings):
        smoothing: int = setting(5, "steps averaged before the model reads them")

    monkeypatch.setitem(TASKS, "forecast", replace(TASKS["forecast"], settings=Later))
    with pytest.raises(qj.InputError, match="lacks the setting smoothing"):
        qj.load(store_runs.FORMATS / "1/forecast/run")


def test_stored_runs_are_not_replaced_unasked(tmp_path, monkeypatch):
    (tmp_path / str(FORMAT)).mkdir()
    monkeypatch.setattr(store_runs, "FORMATS", tmp_path)
    monkeypatch.setattr(sys, "argv", ["store_runs.py"])
    with pytest.raises(SystemExit, match="--force"):
        store_runs.main()
