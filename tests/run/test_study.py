"""Studies of a tiny forecaster: in threads, in executors, on Dask, and killed."""

import errno
import json
import os
import pickle
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import optuna
import pandas as pd
import pennylane as qml
import pytest
import tune
from run.outcomes import as_flags, contents, outcome

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.errors import ModelFailed
from qlstm_jax.run.fitting import Job
from qlstm_jax.run.studies import controls, grid, local, remote
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.tasks.forecast.task import Forecast

SMALL = {"cell": "lstm", "window": 4, "hidden_size": 2, "epochs": 6, "dropout": 0.1}
RATES = {"learning_rate": [0.01, 0.03]}
LONG = SMALL | {"epochs": 150, "patience": 0, "checkpoint_every": 170}
heavy = pytest.mark.heavy


def study(out, **more):
    return qj.study("forecast", "sine", out=out, **{"seeds": 2, "vary": RATES} | SMALL | more)


def command(out, settings, *more):
    return ["study", "forecast", "sine", "--out", str(out), *as_flags(settings), *more]


def table(out):
    return (out / "table.csv").read_text()


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return out, study(out)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("long")
    qj.study("forecast", "sine", out=out, seeds=4, **LONG)
    return table(out)


@heavy
def test_a_member_is_the_run_that_trains_alone(done, tmp_path):
    out, comparison = done
    alone = qj.train("forecast", "sine", out=tmp_path, learning_rate=0.03, seed=1, **SMALL)
    assert outcome(qj.load(out / "learning_rate-0.03_seed-1")) == outcome(alone)
    assert alone.summary["compile_seconds"] == 0
    assert comparison.table.equals(qj.compare(sorted(out.glob("*seed-*"))).table)
    assert list(comparison.table["seeds"].dropna()) == [2, 2]
    assert table(out) == comparison.to_csv()


@heavy
def test_repeating_it_trains_only_new_members_and_refuses_other_settings(tmp_path, monkeypatch):
    fitted, baselines = [], Forecast.baselines
    monkeypatch.setattr(Forecast, "baselines", lambda *a: fitted.append(1) or baselines(*a))
    study(tmp_path, seeds=1, test_fraction=0.21)
    before = contents(tmp_path / "learning_rate-0.01_seed-0")
    more = study(tmp_path, vary={"learning_rate": [0.02, 0.01]}, test_fraction=0.21)
    assert list(more.table.index[:2]) == ["lstm learning_rate=0.02", "lstm learning_rate=0.01"]
    assert (len(list(tmp_path.glob("*/summary.json"))), len(fitted)) == (5, 1)
    assert contents(tmp_path / "learning_rate-0.01_seed-0") == before
    before = contents(tmp_path)
    with pytest.raises(qj.InputError, match=r"already holds a run with test_fraction=0\.21"):
        study(tmp_path, seeds=[7, 0])
    assert contents(tmp_path) == before


@heavy
def test_a_member_that_diverges_is_reported_and_stops_no_other(done, tmp_path, capsys):
    flags = "--seeds", "2", "--vary", "learning-rate=0.01,1e30,0.03", "--json"
    assert cli.execute(command(tmp_path, SMALL, *flags)) == 0
    found = json.loads(capsys.readouterr().out)
    assert list(found["failed"]) == [f"learning_rate-1e+30_seed-{seed}" for seed in (0, 1)]
    assert "seed-0 is left out: training stopped because the loss is" in found["notes"][0]
    assert (len(found["runs"]), [row["seeds"] for row in found["table"]]) == (6, [2, 2, 0])
    ours, theirs = (pd.read_csv(out / "table.csv", index_col=0) for out in (tmp_path, done[0]))
    assert list(ours.pop("failed").dropna()) == [0, 0, 2]
    assert ours.drop("lstm learning_rate=1e+30").equals(theirs)
    assert "| lstm learning_rate=1e+30 | 0 | 2 |" in (tmp_path / "table.md").read_text()
    with pytest.raises(qj.TrainingError, match="no run of the study has finished"):
        study(tmp_path, vary={"learning_rate": [1e30]})


@heavy
def test_on_a_gpu_the_seeds_share_each_call(done, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "in_lockstep", lambda job: True)
    study(tmp_path, vary={"learning_rate": [0.01]})
    for name in ("learning_rate-0.01_seed-0", "learning_rate-0.01_seed-1"):
        ours, theirs = (pd.DataFrame(qj.load(out / name).history) for out in (tmp_path, done[0]))
        pd.testing.assert_frame_equal(
            *(t.drop(columns="seconds") for t in (ours, theirs)), rtol=1e-4
        )


@pytest.mark.slow
@heavy
def test_any_task_and_your_own_circuit_with_one_row_for_a_cell_that_ignores_it(
    tiny_reviews, tmp_path
):
    def tilt(inputs, weights):
        qml.RY(inputs[0] + weights[0], 0)
        return [qml.expval(qml.Z(0))]

    vary = {"cell": ["qlstm", "lstm"], "circuit": [qj.Circuit(tilt, 1, (1,))]}
    vary["freeze_circuits"] = [False]
    settings = {"epochs": 1, "hidden_size": 2, "pooling": "last", "bidirectional": False}
    frame = pd.read_csv(tiny_reviews)
    found = qj.study("classify", frame, out=tmp_path, seeds=2, vary=vary, **settings)
    assert list(found.table.index[:2]) == ["qlstm circuit=tilt", "lstm"]
    assert (tmp_path / "cell-lstm_seed-1").is_dir()
    fewer = qj.study("classify", frame, out=tmp_path, seeds=1, vary=vary, **settings)
    assert list(fewer.table["seeds"].dropna()) == [1, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary qubits", "must be NAME=A,B"),
        ("--vary qubit=2,4", "did you mean 'qubits'"),
        ("--vary qubits=2,two", "qubits is 'two', but it must be a whole number"),
        ("--vary shuffle=yes,maybe", "true or false"),
        ("--vary seed=1,2", "use --seeds"),
        ("--vary epochs=1,2 --epochs 3", "also given one value"),
        ("--vary window=4,4000", "too few rows"),
        ("--seeds 0", "more than 0"),
        ("--seeds 1000000000", "the most is 100,000"),
        ("--nprocs 2", "one process"),
        ("--profile", "cannot be profiled"),
        ("--vary qubits=2,4 --against qlstm", "fits several rows"),
        ("--against liner", "no row 'liner' to test against; did you mean 'linear'?"),
        ("sine", "sine and sine hold the same data"),
        ("absent.csv", "absent.csv"),
        ("--dask nonsense://", "no Dask scheduler answers"),
        ("--vary cell=lstm,chen --window 4 --hidden-size 2", "cell-chen_seed-0: the chen cell"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_trained(tmp_path, capsys, flags, message):
    assert cli.execute(command(tmp_path, {}, *flags.split())) == 2
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def series(path, period):
    path.parent.mkdir()
    pd.DataFrame({"y": np.sin(np.arange(120) / period)}).to_csv(path, index=False)
    return path


@heavy
def test_it_gains_data_sets_and_knows_each_again_in_any_order_or_place(tmp_path, capsys):
    def on(*data, **more):
        return qj.study("forecast", list(data), out=out, seeds=2, **SMALL | more)

    out, a, b = tmp_path / "s", *(series(tmp_path / f"{n}" / "y.csv", n) for n in (3, 4))
    assert on("sine").by_data is None
    first = on("sine", a, b, against="linear")
    names = {path.parent.name for path in out.glob("*seed-1/summary.json")}
    assert names == {"seed-1", "data-y_seed-1", "data-y-2_seed-1"}
    columns = ["sine rmse", "3/y.csv rmse", "4/y.csv rmse"]
    alone = qj.load(out / "data-y-2_seed-1"), qj.load(out / "data-y-2_seed-0")
    assert first.by_data.loc["lstm", columns[2]] == np.mean(
        [r.summary["test"]["rmse"] for r in alone]
    )
    assert table(out) == first.to_csv()
    assert qj.compare(out).by_data[columns].loc["lstm"].equals(first.by_data[columns].loc["lstm"])

    before = {run: contents(run) for run in out.glob("*seed-*")}
    capsys.readouterr()
    on(pd.read_csv(b, dtype=str), a.rename(tmp_path / "moved.csv"))
    on(b)
    assert re.findall(r"(\d) runs, (\d) of", capsys.readouterr().err) == [("4", "4"), ("2", "2")]
    with pytest.raises(qj.InputError, match="with window=4, where this call has window=5"):
        on(b, "damped", window=5)
    b.write_text(b.read_text() + "0.5\n")
    with pytest.raises(qj.InputError, match="data-y-2_seed-0 already holds a run on other data"):
        on("sine", b)
    assert {run: contents(run) for run in out.glob("*seed-*")} == before


@heavy
def test_each_data_set_has_its_own_controls(tmp_path):
    planned = grid.members("forecast", ["sine", "damped"], tmp_path, 1, None, None, None, {})
    members, _ = controls.add(planned)
    assert len({member.name for member in members}) == len(members)
    assert len([m for m in members if m.data == "damped"]) == len(members) / 2 >= 5


def test_one_test_file_cannot_serve_several_data_sets(tmp_path):
    with pytest.raises(qj.InputError, match="is the test of one data set"):
        qj.study("sequences", ["a.ts", "b.ts"], out=tmp_path, test_data="a_test.ts")


def test_an_executor_trains_nothing_either_if_a_combination_is_refused(tmp_path):
    with ThreadPoolExecutor(1) as executor, pytest.raises(qj.InputError, match="cell-chen_seed-0"):
        small = {"window": 4, "hidden_size": 2, "epochs": 1, "executor": executor}
        qj.study("forecast", "sine", out=tmp_path, vary={"cell": ["lstm", "chen"]}, **small)
    assert not any(tmp_path.iterdir())


CIRCUITS = """
import pennylane as qml, qlstm_jax as qj
def tilt(inputs, weights):
    qml.RY(inputs[0] + weights[0], 0)
    return [qml.expval(qml.Z(0))]
clean = qj.Circuit(tilt, 1, (1,))
noisy = clean.with_noise(qj.Noise(depolarizing=0.2))
twin = qj.Circuit(tilt, 1, (1,))
"""


def test_each_circuit_of_a_file_gets_its_own_row_or_a_refusal(tmp_path):
    def members(*names):
        vary = {"circuit": [f"{tmp_path / 'c.py'}:{name}" for name in names]}
        return grid.members("forecast", "sine", tmp_path, 1, vary, None, None, {})

    (tmp_path / "c.py").write_text(CIRCUITS)
    assert [m.settings.depolarizing for m in members("clean", "noisy", "clean")] == [0, 0.2]
    with pytest.raises(qj.InputError, match="two values of circuit cannot be told apart"):
        members("clean", "twin")


@heavy
def test_another_study_is_refused_though_no_folder_has_the_same_name(done, tmp_path):
    out = shutil.copytree(done[0], tmp_path / "copy")
    before, new = contents(out), {"learning_rate": [0.5]}
    with pytest.raises(qj.InputError, match="with window=4, where this call has window=5"):
        study(out, vary=new, window=5)
    with pytest.raises(qj.InputError, match=r"epochs=7; to keep that study, .* delete .*copy$"):
        study(out, epochs=7)
    with pytest.raises(qj.InputError, match=r"with learning_rate=0\.01"):
        study(out, vary=None)
    with pytest.raises(qj.InputError, match="on other data"):
        qj.study("forecast", "damped", out=out, vary=new, **SMALL)
    assert contents(out) == before


@heavy
def test_a_row_that_lost_a_seed_is_not_picked(done, tmp_path, monkeypatch):
    def train(member, watcher):
        raise ModelFailed("out of memory")

    out, best = shutil.copytree(done[0], tmp_path / "copy"), done[1].best
    monkeypatch.setattr(grid.Member, "train", train)
    found = study(out, seeds=3)
    assert (found.best, list(found.table.loc[best, ["seeds", "failed"]])) == (None, [2, 1])
    assert "1 of its 3 seeds failed" in found.notes[-1]
    assert "**" not in (out / "table.md").read_text()


@heavy
def test_a_full_disk_stops_the_study(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(qj.TrainingError, match=r"^could not write"):
        study(tmp_path)


def test_it_overwrites_no_table_of_the_users(tmp_path):
    (tmp_path / "table.md").write_text("mine")
    with pytest.raises(qj.InputError, match=r"would overwrite .*table\.md"):
        study(tmp_path)


@heavy
def test_an_executor_gives_the_same_table_and_a_broken_one_says_how_to_go_on(done, tmp_path):
    class Broken(ThreadPoolExecutor):
        def submit(self, *work):
            raise BrokenExecutor("a worker died")

    with pytest.raises(qj.TrainingError, match=r"a worker died.*repeat the study"):
        study(tmp_path, executor=Broken())
    with ThreadPoolExecutor(3) as executor:
        study(tmp_path, executor=executor)
    assert table(tmp_path) == table(done[0])


@heavy
def test_a_member_that_only_shared_a_killed_worker_is_not_blamed(done, tmp_path, monkeypatch):
    class KilledWorker(Exception):
        pass

    def work(pickled, stop):
        tried.append(name := pickle.loads(pickled).name)
        if name == "learning_rate-0.01_seed-0" or tried.count(name) == 1:
            raise KilledWorker
        return real(pickled, stop)

    tried, real = [], remote._work
    monkeypatch.setattr(remote, "_work", work)
    with ThreadPoolExecutor(2) as executor:
        found = study(tmp_path, executor=executor)
    assert list(found.table["failed"].dropna()) == [1, 0]


@heavy
def test_a_member_that_shows_late_is_waited_for(done, monkeypatch):
    member = grid.members("forecast", "sine", done[0], 1, RATES, None, None, SMALL)[0]
    progress, looks = Mock(), iter([None, None, {}])
    monkeypatch.setattr(remote, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(RunFolder, "read_summary", lambda folder: next(looks, None))
    remote._end(member, None, progress)
    progress.ended.assert_called_once_with(member.name, None)
    monkeypatch.setattr(remote, "_CACHE_SECONDS", 0)
    with pytest.raises(qj.InputError, match="a file system that the workers share"):
        remote._end(member, None, progress)


@heavy
def test_dask_finishes_it_though_a_worker_retires(done, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    def train(job, folder, callback):
        if not holding.is_set():  # the first worker keeps its folder until another has asked for it
            holding.set()
            assert asked.wait(60)
        real_train(job, folder, callback)

    def locked(folder):
        try:
            return real_locked(folder)
        except qj.InputError:
            asked.set()
            raise

    holding, asked = threading.Event(), threading.Event()
    real_train, real_locked = Job.train, RunFolder.locked
    monkeypatch.setattr(Job, "train", train)
    monkeypatch.setattr(RunFolder, "locked", locked)
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, protocol="tcp://", **options) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as beside,
    ):
        executor = client.get_executor(pure=False)
        finishing = beside.submit(study, tmp_path, seeds=1, vary=None, executor=executor)
        assert holding.wait(60)
        client.retire_workers([name for name, keys in client.processing().items() if keys], False)
        assert finishing.result().table["seeds"].iloc[0] == 1
    assert asked.is_set()


def saves(out):
    return set(out.glob("*/checkpoints/*[0-9]"))


@heavy
@pytest.mark.slow
def test_killed_and_interrupted_at_random_it_ends_with_the_same_table(undisturbed, tmp_path):
    words, rng = command(tmp_path, LONG, "--seeds", "4"), random.Random()
    for number, status in [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        before = saves(tmp_path)
        with subprocess.Popen([sys.executable, "-m", "qlstm_jax", *words]) as process:
            while process.poll() is None and not saves(tmp_path) - before:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.05))
            process.send_signal(number)
        assert process.returncode == status
    assert cli.execute(words) == 0
    assert table(tmp_path) == undisturbed


@pytest.mark.slow
@heavy
def test_an_interrupt_stops_an_executors_members_and_the_study_goes_on(
    undisturbed, tmp_path, monkeypatch
):
    def interrupted_after_a_save(futures):
        while not saves(tmp_path):
            time.sleep(0.005)
        raise KeyboardInterrupt

    monkeypatch.setattr(remote, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(remote, "as_completed", interrupted_after_a_save)
    with ThreadPoolExecutor(2) as executor, pytest.raises(KeyboardInterrupt):
        qj.study("forecast", "sine", out=tmp_path, seeds=4, executor=executor, **LONG)
    assert {path.name for path in tmp_path.iterdir()} <= {"seed-0", "seed-1"}
    assert not list(tmp_path.glob("*/summary.json"))
    qj.study("forecast", "sine", out=tmp_path, seeds=4, **LONG)
    assert table(tmp_path) == undisturbed


@heavy
@pytest.mark.slow
def test_dask_finishes_it_though_a_worker_is_killed(undisturbed, tmp_path):
    from distributed import Client, LocalCluster

    def kill_the_first_to_save():
        while not saves(tmp_path):
            assert not finishing.done(), finishing.result()
            time.sleep(0.005)
        os.kill(worker, signal.SIGKILL)

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as beside,
    ):
        (worker,) = client.run(os.getpid).values()
        words = command(tmp_path, LONG, "--seeds", "4", "--dask", cluster.scheduler_address)
        finishing = beside.submit(cli.execute, words)
        kill_the_first_to_save()
        assert len(list(tmp_path.glob("*/summary.json"))) < 4
        assert finishing.result() == 0
    assert table(tmp_path) == undisturbed


@heavy
def test_optuna_prunes_trials_that_share_one_compilation(tmp_path):
    tuned = tune.tune("sine", tmp_path, 6, **SMALL)
    runs = [qj.load(tmp_path / f"trial-{trial.number}") for trial in tuned.trials]
    pruned = [trial.state == optuna.trial.TrialState.PRUNED for trial in tuned.trials]
    assert any(pruned)
    assert [not run.summary["finished"] for run in runs] == pruned
    assert runs[1].summary["compile_seconds"] == 0
    assert tuned.best_value == min(r["val_loss"] for r in runs[tuned.best_trial.number].history)
