"""Real workers: from a notebook's point of view, and when one of them, or their parent, dies."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import optax
import pandas as pd
import pennylane as qml
import psutil
import pytest

import qlstm_jax as qj
from qlstm_jax.distributed import processes
from qlstm_jax.distributed.launch import launch
from qlstm_jax.errors import PeerLost, TrainingError
from qlstm_jax.settings import Settings

SLURM = {
    "SLURM_JOB_ID": "4100",
    "SLURM_STEP_NODELIST": "rack[2-3]-n[07,09-12],spare",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_NUM_NODES": "4",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "1",
    "CUDA_VISIBLE_DEVICES": "0,1",
}
HOSTS = {"coordinator": "127.0.0.1:7070", "processes": 2, "process_id": 1}

NO_CACHE = {"JAX_ENABLE_COMPILATION_CACHE": "false"}


def workers(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if "qlstm_jax.distributed.worker" in child.cmdline()]


def test_slurm_names_the_team_unless_told_to_train_alone(monkeypatch):
    assert processes.to_start(Settings()) is None
    for name, value in SLURM.items():
        monkeypatch.setenv(name, value)
    assert processes.to_start(Settings()) == ("rack2-n07:61444", 4, range(3, 4), NO_CACHE)
    assert processes.to_start(Settings(**HOSTS))[:3] == ("127.0.0.1:7070", 2, range(1, 2))
    assert processes.to_start(Settings(processes=1)) is None
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    assert processes.to_start(Settings()).environment == NO_CACHE | {"JAX_LOCAL_DEVICE_IDS": "1"}


@pytest.mark.parametrize(
    ("visible", "more", "taken"),
    [
        ("0,1", {"SLURM_GPUS_PER_TASK": "2", "SLURM_GPUS_ON_NODE": "8"}, None),
        ("6,7", {}, None),
        ("0,1,2,3", {"SLURM_GPUS_PER_TASK": "4"}, None),
        ("0,1,2,3", {"SLURM_GPUS_ON_NODE": "16"}, None),
        ("3", {"SLURM_GPUS_ON_NODE": "4"}, None),
        ("", {}, None),
        ("4,5,6,7", {"SLURM_GPUS_ON_NODE": "4"}, "3"),
        ("0,1,2,3,4,5,6,7", {"SLURM_GPUS_ON_NODE": "8"}, "6,7"),
        ("0,1,2,3,4,5,6,7", {"SLURM_GPUS_PER_TASK": "2"}, "6,7"),  # with --gpu-bind=none
        ("0,1,2,3", {"JAX_LOCAL_DEVICE_IDS": "0"}, "0"),
    ],
)
def test_slurms_fourth_task_on_a_node_takes_only_cards_that_are_its_own(
    monkeypatch, capsys, visible, more, taken
):
    nodes = {"SLURM_STEP_NUM_TASKS": "20", "SLURM_STEP_TASKS_PER_NODE": "6(x2),4(x2)"}
    task = {"SLURM_NODEID": "2", "SLURM_LOCALID": "3", "CUDA_VISIBLE_DEVICES": visible}
    for name, value in (SLURM | nodes | task | more).items():
        monkeypatch.setenv(name, value)
    assert processes.to_start(Settings()).environment.get("JAX_LOCAL_DEVICE_IDS") == taken
    assert processes.to_start(Settings(device="cpu")).environment == {"JAX_PLATFORMS": "cpu"}
    assert not capsys.readouterr().err


def test_slurm_tasks_that_outnumber_the_cards_are_warned_of(monkeypatch, capsys):
    crowded = {"SLURM_STEP_NUM_NODES": "1", "SLURM_LOCALID": "0", "SLURM_GPUS_ON_NODE": "2"}
    for name, value in (SLURM | crowded).items():
        monkeypatch.setenv(name, value)
    assert processes.to_start(Settings()).environment == NO_CACHE
    assert "4 tasks share this node's 2 GPU(s)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"processes": 2}, "need all of --coordinator"),
        (HOSTS | {"coordinator": "127.0.0.1"}, "must be HOST:PORT"),
        (HOSTS | {"process_id": 2}, "less than processes"),
        (HOSTS | {"nprocs": 2}, "on one machine"),
        ({"nprocs": 2, "device": "gpu"}, "starts CPU processes"),
    ],
)
def test_a_team_that_cannot_be_is_refused(settings, message):
    with pytest.raises(qj.InputError, match=message):
        processes.to_start(Settings(**settings))


def test_a_pipe_cannot_feed_several_processes(tmp_path):
    with pytest.raises(qj.InputError, match="save it to a file"):
        qj.train("classify", "/dev/stdin", out=tmp_path / "run", nprocs=2)


def test_what_cannot_be_sent_to_a_worker_is_refused(tmp_path):
    lock = threading.Lock()
    optimizer = optax.sgd(lambda step: lock and 0.1)
    with pytest.raises(qj.InputError, match=r"cannot be sent .*lock"):
        qj.train("forecast", "sine", out=tmp_path / "run", optimizer=optimizer, nprocs=2)


@pytest.mark.heavy
@pytest.mark.slow
def test_a_notebook_trains_in_two_processes_is_interrupted_and_resumes(
    tmp_path, monkeypatch, capsys
):
    def cell(inputs, weights):
        qml.RY(inputs[0] + weights[0], 0)
        return [qml.expval(qml.Z(0))]

    def callback(record):
        seen.append(record)
        if record["epoch"] == 2:
            ends = [c for worker in workers() for c in worker.net_connections()]
            listening.update(c.laddr.ip.removeprefix("::ffff:") for c in ends)
            if hasattr(os, "sched_getaffinity"):
                cores.extend(core for worker in workers() for core in worker.cpu_affinity())
            signal.raise_signal(signal.SIGINT)

    monkeypatch.chdir(tmp_path)
    frame, seen, listening, cores = pd.DataFrame({"y": [*range(9)] * 30}), [], set(), []
    own = {"circuit": qj.Circuit(cell, 1, (1,)), "optimizer": optax.sgd(lambda step: 0.1)}
    settings = {"epochs": 1000, "patience": 0, "window": 3, "hidden_size": 2, "dropout": 0.2}
    with pytest.raises(KeyboardInterrupt):
        qj.train("forecast", frame, nprocs=2, callback=callback, **own, **settings)
    assert not workers()
    assert listening == {"127.0.0.1"}
    if hasattr(os, "sched_getaffinity"):  # they divide the cores, or share the only one
        every = processes.cores()
        assert sorted(cores) == (every if len(every) > 1 else every * 2)
    said = capsys.readouterr().err
    assert "Device: 2 × cpu in 2 processes" in said
    assert said.count("epoch 1/1000") == said.count("optimizer=...).resume()") == 1

    (path,) = Path("runs").iterdir()
    run = qj.load(path, data=frame, **own)
    assert run.history == seen
    assert "nprocs" not in (path / "run.json").read_text()
    summary = run.resume(len(seen) + 1).summary
    assert (summary["finished"], summary["processes"]) == (True, 1)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("number", "error", "message"),
    [
        (signal.SIGKILL, TrainingError, "process 1 of 2 was ended by signal 9"),
        pytest.param(signal.SIGSTOP, PeerLost, "cannot be reached", marks=pytest.mark.slow),
    ],
)
def test_a_dead_or_silent_worker_stops_the_others_with_one_message(capfd, number, error, message):
    def work(_):
        import jax

        from qlstm_jax.distributed.agreement import share
        from qlstm_jax.training.mesh import DeviceMesh

        if jax.process_index() == 1:
            os.kill(os.getpid(), number)
        share(DeviceMesh(jax.devices()), "never answered")

    with pytest.raises(error, match=message):
        launch(processes.to_start(Settings(nprocs=2)), work, None)
    assert not workers()
    crowded = "Warning: 2 processes share 1 cores; fewer would be faster.\n"
    assert capfd.readouterr() == ("", crowded if len(processes.cores()) == 1 else "")


@pytest.mark.versions
@pytest.mark.heavy
@pytest.mark.slow
def test_workers_die_with_their_parent():
    code = (
        "import time\n"
        "from qlstm_jax.settings import Settings\n"
        "from qlstm_jax.distributed import launch, processes\n"
        "work = lambda _: (print('working'), time.sleep(600))\n"
        "launch.launch(processes.to_start(Settings(nprocs=2)), work, None)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as parent:
        assert b"working\n" in parent.stderr
        children = workers(parent.pid)
        parent.kill()
    assert len(children) == 2
    alive = psutil.wait_procs(children, timeout=10)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--victim 0", "--fault unplug"])
def test_two_hosts_lose_a_worker_and_the_run_resumes(flags):
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("making network namespaces needs root on Linux")
    script = Path(__file__).parents[2] / "scripts/stress/two_hosts.py"
    subprocess.run([sys.executable, script, *flags.split()], check=True)
