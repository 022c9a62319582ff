"""A run's best weights, to predict and evaluate with. ``run`` imports this late: it loads JAX."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from qlstm_jax import tasks
from qlstm_jax.circuits import Circuit
from qlstm_jax.console import command, say
from qlstm_jax.data.datasets.base import Dataset
from qlstm_jax.data.source import Source
from qlstm_jax.distributed.devices import computing, peers
from qlstm_jax.engines.device import Backend
from qlstm_jax.errors import InputError
from qlstm_jax.nn.quantum import trained_circuits
from qlstm_jax.nn.shots import run_key, seed_shots
from qlstm_jax.run.fitting.refit import refitted
from qlstm_jax.run.user_objects import UserObjects
from qlstm_jax.settings import Settings
from qlstm_jax.storage import checkpoints
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.tasks.architecture import Architecture
from qlstm_jax.tasks.base import Task
from qlstm_jax.training.mesh import DeviceMesh
from qlstm_jax.training.steps import Evaluator
from qlstm_jax.training.weights import Checkpoint, Skeleton, from_host


def with_best_weights(
    task: Task[Any, Any], checkpoint: Checkpoint, own: UserObjects, backend: Backend | None = None
) -> Any:
    """The task's Flax model, filled from a checkpoint."""
    blank = Architecture(task, own.circuit, backend, own.cell, own.noise).blank
    params, fixed = Skeleton.split(blank)
    params, fixed = from_host(checkpoint.best, params), from_host(checkpoint.fixed, fixed)
    return Skeleton(blank).merge(params, fixed)


class BestModel:
    """A run's best weights, in a model built for settings that may differ from training's."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        folder: RunFolder,
        own: UserObjects,
        backend: Backend | None = None,
    ) -> None:
        checkpoint = checkpoints.restore(folder.checkpoints)
        if checkpoint is None:
            raise InputError(
                f"{folder.path} has no checkpoint yet; train it with {command('resume')}"
            )
        self.settings, self._folder, self._own, self._backend = settings, folder, own, backend
        self.task = tasks.get(name, settings)(settings, folder.read_fitted())
        self.task.concluded = folder.read_summary() or {}
        self.model = self._load_model(self.task, checkpoint)

    def _load_model(self, task: Task[Any, Any], checkpoint: Checkpoint) -> Any:
        with computing(self.settings):
            model = with_best_weights(task, checkpoint, self._own, self._backend)
            if self.settings.sampled:  # for a user who calls the model
                seed_shots(model, run_key(self.settings.seed, 0, "prediction"))
        return model

    @cached_property
    def _refitted(self) -> tuple[Task[Any, Any], Any]:
        """The task and the model that trained on all rows. The intervals stay the tested ones'."""
        checkpoint, fitted = refitted(self._folder, self.task.concluded["refit"]["epochs"])
        task = type(self.task)(self.settings, fitted, concluded=self.task.concluded)
        return task, self._load_model(task, checkpoint)

    def evaluate(
        self, dataset: Dataset, test_split: bool, seed: int | None = None
    ) -> dict[str, float]:
        """The figures on the training data's test split, or on all of some other data."""
        settings, backend = self.settings, self._backend
        with computing(self.settings) as device:
            # A backend's ordered calls to the host cannot be shared among devices.
            mesh = DeviceMesh(peers(device) if backend is None else ())
            splits = self.task.splits(dataset)[1:] if test_split else [self.task.examples(dataset)]
            examples = splits[-1]
            assert examples is not None
            if backend and self.task.initial_carry(self.model, 1) is None:
                # A device runs the padding too, and equal batches have the least.
                batches = math.ceil(len(examples) / settings.batch_size)
                rows = math.ceil(len(examples) / batches)
                settings = replace(settings, batch_size=rows, accumulate=1)
            identity = self.task.identity.also(facts=mesh.devices) if self.task.identity else None
            skeleton = Skeleton(self.model)
            evaluate = Evaluator(self.task, skeleton, settings, mesh, splits, identity, seed)
            params, fixed = mesh.copy(Skeleton.split(self.model))
            if backend is None:
                return evaluate(params, fixed, examples)
            say(backend.bill(lambda: evaluate.outputs(params, fixed, examples), settings.decodes))
            with backend.sending():
                return evaluate(params, fixed, examples)

    def predict(
        self,
        data: Source | None,
        text: list[str] | None,
        options: dict[str, Any],
        reading: Settings | None = None,
    ) -> pd.DataFrame:
        """The task's table of predictions. The task reads ``data`` by the settings ``reading``."""
        task, model, options = self.task, self.model, self.task.kind.options(options)
        if task.concluded.get("refit") and task.looks_ahead(options):
            task, model = self._refitted
        elif task.refits and not task.concluded and task.looks_ahead(options):
            say(
                "The run has not finished, so these weights have not seen the latest rows; "
                f"{command('resume')} finishes it."
            )
        task.settings = replace(reading or self.settings, shots=self.settings.shots)
        try:
            with computing(self.settings):
                return task.predict(model, data, text, **options)
        finally:
            task.settings = self.settings

    def circuits(self) -> dict[str, tuple[Circuit, np.ndarray]]:
        """Each of the model's circuits with its weights, by name."""
        with computing(self.settings):
            found = trained_circuits(self.model)
        if not found:
            raise InputError(f"the cell {self.settings.cell} is classical: it has no circuits")
        return found
