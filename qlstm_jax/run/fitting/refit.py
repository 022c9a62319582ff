"""A second model for forecasts of the future, trained on every row once the test has been taken.

It starts from the same seed, and takes as many epochs as the tested weights did. It has checkpoints
of its own in ``refit/N-epochs/``, so an interrupted refit resumes as exactly as any training.
"""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from qlstm_jax.console import quietly, say
from qlstm_jax.data.datasets.base import Dataset
from qlstm_jax.data.wording import count
from qlstm_jax.errors import InputError, ModelFailed
from qlstm_jax.run.user_objects import UserObjects
from qlstm_jax.storage import checkpoints
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.tasks.architecture import Architecture
from qlstm_jax.tasks.base import Task
from qlstm_jax.training.interrupts import Interrupt
from qlstm_jax.training.loop import fit
from qlstm_jax.training.many_steps import fastest_trainer
from qlstm_jax.training.trainer import Trainer
from qlstm_jax.training.watching import Watcher
from qlstm_jax.training.weights import Checkpoint


def train(
    task: Task[Any, Any],
    dataset: Dataset,
    own: UserObjects,
    tested: Trainer,
    folder: RunFolder,
    interrupt: Interrupt,
) -> dict[str, Any] | None:
    """Train it, and return what the summary says of it. None if it diverged."""
    epochs = tested.progress.best_epoch
    settings = replace(tested.settings, epochs=epochs, patience=0, plateau=0)
    directory = _directory(folder, epochs)
    say(f"Refitting on all rows for {count(epochs, 'epoch')}, for the forecasts of the future.")
    with quietly():
        whole, examples = task.on_all_rows(settings, dataset)
    architecture = Architecture(whole, own.circuit, cell=own.cell, noise=own.noise)
    identity = None if own.optimizer else architecture.identity
    model, splits = architecture.first(settings.seed), (examples, None, None)
    make = fastest_trainer(splits, tested.mesh.devices)
    trainer = make(whole, model, settings, splits, own.optimizer, tested.mesh.devices, identity)
    if (earlier := checkpoints.restore(directory, repair=folder.writes)) is not None:
        del earlier.progress["fitted"]
        trainer.restore(earlier)

    def save(checkpoint: Checkpoint) -> None:
        checkpoint.progress["fitted"] = whole.fitted
        if folder.writes:
            checkpoints.save(directory, checkpoint)

    try:
        with interrupt:
            fit(trainer, save, Watcher(), interrupt)
    except ModelFailed:
        say(
            "Warning: the refit diverged, so forecasts use the tested weights; look for extreme "
            "values in the validation and test parts."
        )
        return None
    if folder.writes:
        for stale in set(folder.refit.iterdir()) - {directory}:
            shutil.rmtree(stale, ignore_errors=True)
    seconds = sum(record["seconds"] for record in trainer.progress.history)
    return {"epochs": epochs, "examples": len(examples), "train_seconds": seconds}


def refitted(folder: RunFolder, epochs: int) -> tuple[Checkpoint, dict[str, Any]]:
    """The finished refit of so many epochs, and what its task learned before training."""
    checkpoint = checkpoints.restore(_directory(folder, epochs))
    if checkpoint is None or checkpoint.progress["epoch"] < epochs:
        raise InputError(
            f"{folder.refit} has lost the weights for forecasts of the future; restore it from a "
            "copy, or delete summary.json and resume the run to train them again"
        )
    return checkpoint, checkpoint.progress["fitted"]


def _directory(folder: RunFolder, epochs: int) -> Path:
    return folder.refit / f"{epochs}-epochs"
