"""Four virtual devices, and two real processes, against one device."""

import functools
import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from training import together

from qlstm_jax.distributed import processes
from qlstm_jax.distributed.launch import launch
from qlstm_jax.report import text
from qlstm_jax.settings import Settings
from qlstm_jax.tasks import TASKS

pytestmark = pytest.mark.heavy

job = functools.cache(together.job)


@pytest.fixture(scope="module")
def toy():
    """A trainer, its checkpoint after 3 steps, the next 10 losses, and its checkpoint after 9."""
    trainer = together.toy_trainer()
    together.losses(trainer, 3)
    early, losses = trainer.snapshot(), together.losses(trainer, 6)
    late = trainer.snapshot()
    return trainer, early, losses + together.losses(trainer, 4), late


@functools.cache
def one_device(task):
    trainer = job(task).trainer
    trainer.val = None
    return together.losses(trainer, together.STEPS), trainer.usage


def in_two_processes(checkpoint, tasks):
    workers = processes.to_start(Settings(nprocs=2))
    return 2, 2, launch(workers, lambda _: together.everything(checkpoint, tasks), None)


@pytest.fixture(scope="module")
def two_processes(toy):
    return in_two_processes(toy[1], ["lm"])


@pytest.fixture(scope="module")
def two_processes_with_every_task(toy):
    return in_two_processes(toy[1], TASKS)


def on_four_devices(checkpoint, tasks, folder):
    file = folder / "exchanged"
    file.write_bytes(pickle.dumps(checkpoint))
    variables = {"JAX_NUM_CPU_DEVICES": "4", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "training.together", file, *tasks]
    subprocess.run(command, env=os.environ | variables | {"JAX_PLATFORMS": "cpu"}, check=True)
    return 4, 1, pickle.loads(file.read_bytes())


@pytest.fixture(scope="module")
def four_devices(toy, tmp_path_factory):
    return on_four_devices(toy[1], ["classify", "lm"], tmp_path_factory.mktemp("spread"))


@pytest.fixture(scope="module")
def four_devices_with_every_task(toy, tmp_path_factory):
    return on_four_devices(toy[1], TASKS, tmp_path_factory.mktemp("spread"))


@pytest.fixture(params=["four_devices", "two_processes"])
def spread(request):
    """The number of devices and of processes, and what they found."""
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("spread", "task"),
    [
        ("four_devices", "classify"),
        ("four_devices", "lm"),
        ("two_processes", "lm"),
        *(pytest.param("four_devices_with_every_task", t, marks=pytest.mark.slow) for t in TASKS),
        *(pytest.param("two_processes_with_every_task", t, marks=pytest.mark.slow) for t in TASKS),
    ],
    indirect=["spread"],
)
def test_the_losses_are_one_devices_and_every_device_has_its_share(spread, task):
    (devices, processes, found), (expected, usage) = spread, one_device(task)
    losses, summary = found[task]
    np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-4)
    counts = [device["examples"] for device in summary["devices"]]
    assert (len(counts), summary["processes"]) == (devices, processes)
    assert sum(counts) == usage.examples.sum() < 7 * together.STEPS
    assert max(counts) - min(counts) <= together.STEPS
    assert f"{counts[-1]} (" in text.usage_lines(summary | {"device": "cpu"})[-1]


def test_a_checkpoint_passes_between_device_counts_with_its_carried_state(spread, toy):
    (devices, _, found), (trainer, _, expected, late) = spread, toy
    losses, checkpoint = found["toy"]
    assert found["carry"] == {(2, 4 // devices)}
    np.testing.assert_allclose(losses, expected[:6], rtol=1e-4)
    ours, theirs = (c.progress["history"][0] | {"seconds": 0} for c in (late, checkpoint))
    assert theirs == pytest.approx(ours, rel=1e-4)
    trainer.restore(checkpoint)
    np.testing.assert_allclose(together.losses(trainer, 4), expected[6:], rtol=1e-4)


def test_a_batch_may_be_smaller_than_the_devices_are_many(spread):
    expected = together.losses(together.toy_trainer(batch_size=1), 3)
    np.testing.assert_allclose(spread[2]["idle"], expected, rtol=1e-4)


def test_a_divided_step_lowers_for_cuda_with_one_exchange(four_devices):
    assert four_devices[2]["cuda"].count('"stablehlo.all_reduce"') == 1


def test_processes_that_read_different_data_are_refused(spread):
    _, processes, found = spread
    assert ("0 and 1 differ in their data" in found.get("refusal", "")) == (processes > 1)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.one_in(len(TASKS))
def test_every_training_step_lowers_for_cuda(task):
    trainer = job(task).trainer
    exported = jax.export.export(trainer.step.jitted, platforms=["cuda"])(*trainer.arguments())
    assert "qlstm_forward" not in exported.mlir_module()
    assert "callback" not in exported.mlir_module()
