"""The summary's figures, the trace, advice on memory, and the doctor."""

import gzip
import json
from types import SimpleNamespace

import jax.numpy as jnp
import pytest
from training import toy
from training.toy import fit

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.distributed import processes
from qlstm_jax.distributed.devices import computing
from qlstm_jax.errors import TrainingError
from qlstm_jax.settings import Settings


def test_the_summary_counts_the_examples_and_their_rate(tiny_run):
    summary = tiny_run.summary
    assert [device["examples"] for device in summary["devices"]] == [4 * 84]
    assert summary["examples_per_second"] == pytest.approx(4 * 84 / summary["train_seconds"])
    assert 3 < summary["tokens_per_second"] / summary["examples_per_second"] < 7
    assert 0 < summary["data_wait_share"] < 1
    assert 1e8 < summary["peak_memory_bytes"] < 1e11


@pytest.mark.parametrize(("idle", "waited"), [(True, 6), (False, 1)])
def test_collating_counts_as_waiting_only_while_the_device_is_idle(monkeypatch, idle, waited):
    class Step:
        seconds = 0.0

        def __call__(self, state, fixed, batch):
            clock[0] += 3
            totals = SimpleNamespace(is_ready=lambda: idle, tolist=lambda: [1.0, 1.0])
            totals.copy_to_host_async = lambda: None
            return state, totals

    def collate():
        clock[0] += 1

    clock, trainer = [0], toy.trainer()
    trainer.step, trainer.examples.on_collate = Step(), collate
    fake = SimpleNamespace(perf_counter=lambda: clock[0])
    monkeypatch.setattr("qlstm_jax.training.trainer.time", fake)
    trainer.train()
    assert (trainer.usage.waiting, trainer.usage.seconds) == (waited, 24)


def test_profiling_writes_a_trace_of_the_step_and_changes_no_result(tmp_path):
    outcomes, programs = [], None
    for profile in (False, True):
        trainer, folder = toy.trainer(profile=profile), toy.folder(tmp_path / str(profile))
        trainer.step, trainer.evaluate = programs = programs or (trainer.step, trainer.evaluate)
        fit(trainer, folder)
        outcomes.append(toy.outcome(trainer, folder))
    assert outcomes[0] == outcomes[1]
    (trace,) = tmp_path.rglob("perfetto_trace.json.gz")
    assert trace.is_relative_to(folder.profile)
    assert b"jit_step" in gzip.decompress(trace.read_bytes())


def test_a_failed_allocation_becomes_advice():
    advice = r"^out of memory: the cpu could not get [\d.]+ ?\w+\. .*--accumulate 2 "
    with pytest.raises(TrainingError, match=advice), computing(Settings(device="cpu")):
        jnp.ones((2**30, 2**28)).block_until_ready()  # more than any address space


@pytest.mark.slow
def test_a_step_too_large_for_memory_is_refused_and_fits_once_divided(tmp_path, monkeypatch):
    monkeypatch.setattr("qlstm_jax.run.fitting.device_memory", lambda: 1e6)
    settings = {"cell": "lstm", "epochs": 1, "batch_size": 128}
    with pytest.raises(TrainingError, match=r"a step needs .* --accumulate 2 or more"):
        qj.train("forecast", "sine", out=tmp_path / "run", **settings)
    assert qj.load(tmp_path / "run").resume(accumulate=32).summary["finished"]


@pytest.mark.heavy
def test_the_doctor_names_the_engine_and_recommends_a_backend(capsys):
    assert (
        cli.execute(["doctor", "forecast", "--qubits", "1", "--precision", "float64", "--json"])
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    cpu = found["backends"]["cpu"]
    assert (found["batch_size"], found["length"], cpu["engine"]) == (16, 24, "statevector")
    assert "do not pay" in cpu["engine_reason"]
    assert found["backends"][found["recommended"]]["step_seconds"] <= cpu["step_seconds"]
    assert found["kernel"]["threads"] == len(processes.cores())
    assert {"python", "jax", "jaxlib", "pennylane"} <= found["versions"].keys()

    assert cli.execute(["doctor", "--engine", "cpu_kernel", "--qubits", "9"]) == 0
    assert "No backend can run" in capsys.readouterr().out
