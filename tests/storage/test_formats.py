"""Runs that earlier releases wrote still open, predict and resume.

Commit 6820dd4 wrote formats/1, and 2e3d1d4, which had more settings, wrote formats/1-later.
The first had no sequences task and no studies.
If one of these fails, the change would break a user's run: fix the code, not the stored runs.
Only for a format that is not yet released: python scripts/generate/store_runs.py --force
"""

import json
import shutil
import sys
from dataclasses import asdict, dataclass, replace

import pytest
from generate import store_runs
from generate.store_runs import FORMATS
from run.outcomes import contents

import qlstm_jax as qj
from qlstm_jax.settings import setting
from qlstm_jax.storage.migration import FORMAT
from qlstm_jax.tasks import TASKS

STORED = sorted(path.parent for path in FORMATS.glob("*/*/expected.json"))
STUDIES = sorted(FORMATS.glob("*/study"))
NOW_READ_DIFFERENTLY = [FORMATS / "1/classify-full-stops", FORMATS / "1-later/forecast-gaps"]
NOW_NEEDS_A_FLAG = FORMATS / "1-later/forecast-lone-value"
READ_AS_THEN = [path for path in STORED if path not in (*NOW_READ_DIFFERENTLY, NOW_NEEDS_A_FLAG)]
ON_OTHER_VERSIONS = ("classify", "forecast")


def each(paths):
    marks = {p: [pytest.mark.versions] if p.name in ON_OTHER_VERSIONS else [] for p in paths}
    cases = [pytest.param(p, marks=marks[p], id=f"{p.parent.name}-{p.name}") for p in paths]
    return pytest.mark.parametrize("stored", cases)


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def copy_of(stored, tmp_path):
    return qj.load(shutil.copytree(stored / "run", tmp_path / "run"), data=stored / "data.csv")


def check_predictions(run, expected, **flags):
    table = run.predict(**expected["predict"], **flags)
    rows = json.loads(table.to_json(orient="records", date_format="iso"))
    for row, wanted in zip(rows, expected["predictions"], strict=True):
        for name, value in wanted.items():
            close = value if isinstance(value, str) else pytest.approx(value, rel=1e-4, abs=1e-6)
            assert row[name] == close, __doc__


def test_every_format_is_stored_and_the_present_one_with_every_task():
    formats = {path: read(path / "run/run.json")["format"] for path in STORED}
    assert set(formats.values()) == set(range(1, FORMAT + 1)), (
        "run: python scripts/generate/store_runs.py"
    )
    assert {path.name for path in STORED if formats[path] == FORMAT} >= set(TASKS)
    assert FORMATS / str(FORMAT) / "study" in STUDIES


@each(STORED)
def test_it_opens_with_the_settings_that_it_trained_with(stored):
    before = contents(stored)
    run, recorded = qj.load(stored / "run"), read(stored / "run/run.json")["settings"]
    recorded.pop("reader_version", None)
    if run.task in ("forecast", "lm"):
        recorded.pop("split_seed", None)  # it had no effect
    settings = json.loads(json.dumps(asdict(run.settings)))
    assert {name: settings[name] for name in recorded} == recorded
    assert run.task == stored.name.partition("-")[0]
    assert run.summary["test"] == read(stored / "run/summary.json")["test"]
    assert len(run.history) == recorded["epochs"]
    assert contents(stored) == before


@pytest.mark.parametrize("task", [task for task in TASKS if any(FORMATS.glob(f"1*/{task}"))])
def test_the_runs_of_all_formats_can_be_compared(task):
    runs = [path / "run" for path in STORED if path.name == task]
    comparison = qj.compare(runs)
    repeats = [note for note in comparison.notes if "it repeats" in note]
    assert comparison.table["seeds"].sum() + len(repeats) == len(runs) > 1


@pytest.mark.heavy
@each(READ_AS_THEN)
def test_it_predicts_scores_and_resumes_as_it_did(stored, tmp_path):
    expected, run = read(stored / "expected.json"), copy_of(stored, tmp_path)
    files, history, tested = contents(run.path), run.history, run.summary["test"]
    check_predictions(run, expected)
    figures = run.evaluate()
    assert {name: figures[name] for name in tested} == pytest.approx(tested, rel=1e-3)
    assert contents(run.path) == files

    *kept, new = run.resume(len(history) + 1).history
    assert kept == history
    losses = {name: new[name] for name in expected["next_epoch"]}
    assert losses == pytest.approx(expected["next_epoch"], rel=1e-3), __doc__
    assert read(run.path / "run.json")["format"] == FORMAT
    assert qj.load(run.path).settings == run.settings
    assert qj.load(run.path).summary["epochs"] == len(history) + 1


@pytest.mark.slow
@each(READ_AS_THEN)
def test_its_report_leaves_nothing_out(stored, tmp_path):
    page = copy_of(stored, tmp_path).report().read_text(encoding="utf-8")
    assert "Learning curves" in page and "Left out" not in page


@pytest.mark.heavy
@each(NOW_READ_DIFFERENTLY)
def test_one_whose_data_reads_differently_predicts_and_reports_but_cannot_resume(stored, tmp_path):
    run = copy_of(stored, tmp_path)
    files = contents(run.path)
    check_predictions(run, read(stored / "expected.json"))
    page = run.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Learning curves" in page and "read it differently" in page
    with pytest.raises(qj.InputError, match=r"earlier release .* read it differently.* a new run"):
        run.resume(len(run.history) + 1)
    (run.path / ".lock").unlink(missing_ok=True)
    assert contents(run.path) == files


@pytest.mark.heavy
def test_one_whose_data_a_new_check_stops_names_the_flag_and_goes_on_with_it(tmp_path):
    expected, run = read(NOW_NEEDS_A_FLAG / "expected.json"), copy_of(NOW_NEEDS_A_FLAG, tmp_path)
    assert "Learning curves" in run.report(tmp_path / "report.html").read_text(encoding="utf-8")
    for stopped in (run.predict, run.resume):
        with pytest.raises(qj.InputError, match="--missing none"):
            stopped()
    check_predictions(run, expected, missing="none")
    new = run.resume(len(run.history) + 1, missing="none").history[-1]
    losses = {name: new[name] for name in expected["next_epoch"]}
    assert losses == pytest.approx(expected["next_epoch"], rel=1e-3)
    assert len(run.predict(steps=3)) == 3  # the run now records the flag


@each([path for path in READ_AS_THEN if path.parent.name != "1"])
def test_the_call_that_began_it_returns_it(stored, tmp_path):
    path, settings = copy_of(stored, tmp_path).path, store_runs.CASES[stored.name][1]
    before = contents(path)
    task = stored.name.partition("-")[0]
    assert qj.train(task, stored / "data.csv", out=path, **settings).summary["finished"]
    assert contents(path) == before


@pytest.mark.heavy
@each(STUDIES)
def test_a_study_goes_on_with_more_seeds(stored, tmp_path):
    out = shutil.copytree(stored / "study", tmp_path / "study")
    before = {run: contents(run) for run in out.glob("*seed-0")}
    found = qj.study("forecast", stored / "data.csv", out=out, seeds=2, **store_runs.STUDY)
    assert found.table["seeds"].dropna().to_dict() == {"qlstm": 2, "lstm": 2}
    assert len(before) == 2 and {run: contents(run) for run in before} == before


@pytest.mark.parametrize(
    ("stored", "then"),
    [
        ("1/forecast", {"patch": 1, "repeated": "last", "series_in_rows": False}),
        ("1/classify", {"widen": (), "missing": ("none",)}),
        ("1-later/sequences", {"group_column": "none"}),
    ],
)
def test_a_setting_that_a_run_lacks_means_what_it_did_then_and_not_the_default(stored, then):
    settings = qj.load(FORMATS / stored / "run").settings
    assert {name: getattr(settings, name) for name in then} == then
    assert all(getattr(type(settings), name) != value for name, value in then.items())


def test_a_new_setting_cannot_do_without_a_migration(monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Later(TASKS["forecast"].settings):
        smoothing: int = setting(5, "steps averaged before the model reads them")

    monkeypatch.setitem(TASKS, "forecast", replace(TASKS["forecast"], settings=Later))
    with pytest.raises(qj.InputError, match="lacks the setting smoothing"):
        qj.load(FORMATS / "1/forecast/run")


def test_stored_runs_are_not_replaced_unasked(tmp_path, monkeypatch):
    (tmp_path / str(FORMAT)).mkdir()
    monkeypatch.setattr(store_runs, "FORMATS", tmp_path)
    monkeypatch.setattr(sys, "argv", ["store_runs.py"])
    with pytest.raises(SystemExit, match="--force"):
        store_runs.main()
