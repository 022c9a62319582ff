"""``--device auto`` on a machine with a GPU, which the CPU plays here."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from flax import nnx

import qlstm_jax as qj
from qlstm_jax.engines import statevector
from qlstm_jax.run import placement
from qlstm_jax.run.user_objects import UserObjects
from qlstm_jax.tasks import resolve

LARGE, TINY = (64, 200), (16, 24)
MODEL, OURS = nnx.Module(), UserObjects()


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A step's seconds on each device, and the timings that were asked for."""
    found = SimpleNamespace(seconds={"cpu": 0.002, "gpu": 0.03}, timed=[])

    @contextmanager
    def computing(settings):
        platform = "cpu" if settings.device == "cpu" else "gpu"
        yield SimpleNamespace(platform=platform, device_kind="A card")

    def time_a_step(settings, own, shape, dense):
        found.dense = dense
        found.timed.append((settings.device, settings.engine, shape))
        if settings.device not in found.seconds:
            raise qj.InputError("it would need more memory")
        return placement.Timing("", "", 0.0, found.seconds[settings.device])

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(statevector, "objection", lambda circuit: "it runs on a CPU only")
    monkeypatch.setattr(placement, "computing", computing)
    monkeypatch.setattr(placement, "time_a_step", time_a_step)
    return found


@pytest.mark.parametrize(
    ("given", "shape"),
    [({}, LARGE), ({"device": "gpu"}, TINY), ({"engine": "gpu_kernel"}, TINY)],
)
def test_a_large_fused_job_or_a_users_choice_is_not_timed(given, shape, machine, capsys):
    settings = resolve("classify", **given)
    assert placement.place(settings, OURS, shape, MODEL) == settings
    assert not machine.timed
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("task", "given", "shape", "why"),
    [
        ("forecast", {}, (64, 48), "a batch has only 3,072 tokens"),
        ("classify", {"cell": "lstm", "hidden_size": 128}, LARGE, "does not run all"),
        ("classify", {"engine": "unitary"}, LARGE, "does not run all"),
        ("seq2seq", {}, LARGE, "does not run all"),
    ],
)
def test_a_scan_or_a_tiny_job_goes_to_the_faster_device(task, given, shape, why, machine, capsys):
    for seed in (0, 1):
        assert (
            placement.place(resolve(task, seed=seed, **given), OURS, shape, MODEL).device == "cpu"
        )
    assert [device for device, *_ in machine.timed] == ["cpu", "gpu"]  # and remembered
    said = capsys.readouterr().err
    assert "takes the CPU" in said
    assert why in said
    assert "takes 2.00 ms on the CPU and takes 30.00 ms on the GPU" in said

    machine.seconds["gpu"] = 0.001
    assert (
        placement.place(resolve(task, **given | {"hidden_size": 77}), OURS, shape, MODEL).device
        == "gpu"
    )


def test_a_decoder_is_timed_on_the_scan(machine):
    placement.place(resolve("seq2seq"), OURS, LARGE, MODEL)
    assert [shape for *_, shape in machine.timed] == [(64, 64)] * 2
    assert not {engine for _, engine, _ in machine.timed} & {"auto", *placement.FUSED}


def test_a_job_too_large_for_the_card_goes_to_the_cpu(machine, capsys):
    del machine.seconds["gpu"]
    assert placement.place(resolve("forecast"), OURS, TINY, MODEL).device == "cpu"
    assert "cannot run on the GPU" in capsys.readouterr().err
    machine.seconds["gpu"] = 0.001  # and that is not remembered
    assert placement.place(resolve("forecast"), OURS, TINY, MODEL).device == "gpu"


@pytest.mark.heavy
def test_the_timing_counts_the_models_other_maps(monkeypatch):
    monkeypatch.setattr(placement, "_ENOUGH_SECONDS", 0)
    products, matmul = [], placement.jnp.matmul

    def watched(a, b, **options):
        products.append(b.shape)
        return matmul(a, b, **options)

    monkeypatch.setattr(placement.jnp, "matmul", watched)
    assert placement.time_a_step(resolve("forecast"), OURS, (2, 3), 32 * 500).step_seconds > 0
    assert (32, 500) in products


@pytest.mark.slow
def test_training_takes_the_device_and_still_records_auto(machine, tmp_path):
    run = qj.train("forecast", "sine", out=tmp_path / "run", epochs=1)
    assert machine.timed == [("cpu", "auto", TINY), ("gpu", "auto", TINY)]
    assert machine.dense == 32  # the head
    assert (run.summary["device"], run.settings.device) == ("cpu", "auto")
