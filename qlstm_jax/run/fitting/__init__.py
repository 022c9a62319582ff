"""Where a task, its model and the training loop meet. ``run`` imports this late: it loads JAX."""

import functools
import hashlib
import json
import math
import threading
from contextlib import closing, nullcontext, suppress
from dataclasses import asdict
from typing import Any

import jax
import numpy as np

from qlstm_jax import tasks
from qlstm_jax.console import option, say
from qlstm_jax.data.datasets.base import Dataset
from qlstm_jax.distributed import processes, usage
from qlstm_jax.distributed.agreement import check_alike, share, stopping_together
from qlstm_jax.distributed.devices import computing, describe, out_of_memory, peers
from qlstm_jax.engines.choice import Choice
from qlstm_jax.engines.machine.hardware import device_memory
from qlstm_jax.engines.registry import FUSED
from qlstm_jax.errors import InputError, ModelFailed, TrainingError
from qlstm_jax.nn.programs import TRACING
from qlstm_jax.nn.quantum import trained_circuits
from qlstm_jax.report.comparison.seed_groups import own_name
from qlstm_jax.report.live import Lines
from qlstm_jax.run.fitting import refit
from qlstm_jax.run.fitting.bill import bill
from qlstm_jax.run.placement import place
from qlstm_jax.run.user_objects import UserObjects, file_digests, noise_notice
from qlstm_jax.settings import CUSTOM, Role, Settings, declarations
from qlstm_jax.storage import checkpoints
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.storage.record import Record
from qlstm_jax.storage.recorder import Recorder
from qlstm_jax.tasks.architecture import Architecture
from qlstm_jax.tasks.base import Figures
from qlstm_jax.training import optimizers
from qlstm_jax.training.interrupts import Interrupt
from qlstm_jax.training.loop import fit
from qlstm_jax.training.many_steps import fastest_trainer
from qlstm_jax.training.trainer import Trainer
from qlstm_jax.training.watching import Callback, Watcher
from qlstm_jax.training.weights import Checkpoint, Skeleton, from_host

PROFILED_STEPS = 20


class Job:
    """A task's model and its trainer, with the first step traced; nothing is written yet.

    ``dataset`` comes from ``qlstm_jax.tasks.load``. To run epochs without a run folder::

        job = Job("classify", settings, dataset)
        with computing(settings):
            job.trainer.train()
            record = job.trainer.end_epoch()
    """

    def __init__(
        self,
        name: str,
        settings: Settings,
        dataset: Dataset,
        own: UserObjects = UserObjects(),  # noqa: B008
        resumed: RunFolder | None = None,
        any_size: bool = False,
    ) -> None:
        """With ``any_size``, the compiled step is to serve data with any number of examples."""
        self.name, self.own = name, own
        kind = tasks.get(name, settings)
        checkpoint = _checkpoint(resumed, settings) if resumed else None
        with computing(settings):
            fitted = resumed.read_fitted() if resumed else kind.fit(settings, dataset)
            # Through JSON, so that a new run sees what a resumed one will.
            self.task = kind(settings, json.loads(json.dumps(fitted)))
            self.splits = self.task.splits(dataset)
            architecture = Architecture(self.task, own.circuit, cell=own.cell, noise=own.noise)
        count = len(self.splits.train)
        mean_length = math.ceil(self.splits.train.tokens(np.arange(count)) / count)
        with TRACING:
            shape = settings.rows(count), max(mean_length, 1)
            self.settings = settings = place(settings, own, shape, architecture.blank)
        with computing(settings) as self.device:
            model = architecture.first(settings.seed)
            if checkpoint is None:
                self.task.initialise(model, self.splits.train)
            self.digests = file_digests(name, settings) if checkpoint is None else {}
            """Those of the files that the first weights came from, and of the user's optimiser."""
            self.first_updates = None
            """The fingerprint of that optimiser."""
            identity, devices, optimizer = architecture.identity, peers(self.device), own.optimizer
            if optimizer is not None and identity is not None:
                params = Skeleton.split(model)[0]
                self.first_updates = optimizers.fingerprint(optimizer, params)
                self.digests["optimizer"] = optimizers.digest(optimizer, params)
                facts = self.first_updates, self.digests["optimizer"]
                identity = identity.also(optimizer.init, optimizer.update, facts=facts)
            if resumed:
                self._check_continues(resumed.read_record())
            make = Trainer if any_size else fastest_trainer(self.splits, devices)
            self.trainer = make(
                self.task, model, settings, self.splits, optimizer, devices, identity
            )
            if checkpoint is not None:
                self.trainer.restore(checkpoint)
            program, arguments = self.trainer.sample_call()
            self.engine, self.reason = program.trace(*arguments)
        self._data_digest = dataset.digest
        self._refit_on = dataset if self.task.refits else None

    @property
    def placement(self) -> str:
        """Where the job runs, and on which engine. The summary holds the whole reason."""
        devices = describe(self.trainer.mesh.devices)
        return f"Device: {devices}. Engine: {Choice(self.engine, self.reason).notice()}."

    def has_other_optimizer(self, record: Record) -> bool:
        """Whether the user's optimiser is shown to differ from the recorded one."""
        pairs = zip(record.optimizer or [], self.first_updates or [], strict=False)
        if not all(math.isclose(first, second, rel_tol=1e-3) for first, second in pairs):
            return True
        # A digest is followed by the libraries' versions, and tells nothing under other ones.
        old_digest, _, old_versions = record.digests.get("optimizer", "").partition(" ")
        new_digest, _, new_versions = self.digests.get("optimizer", "").partition(" ")
        return old_versions == new_versions and old_digest != new_digest

    def _check_continues(self, record: Record) -> None:
        """Refuse another optimiser, or other first weights for a run that starts again."""
        if self.has_other_optimizer(record):
            raise InputError(
                "optimizer does not update as the one that this run trained with did; pass that "
                "one, or start a new run"
            )
        for name in (self.digests.keys() & record.digests.keys()) - {"optimizer"}:
            if self.digests[name] != record.digests[name]:
                raise InputError(
                    f"{getattr(self.settings, name)} has changed since this run began; restore "
                    "it, or start a new run"
                )

    def check_team_agrees(self, finished: bool = False) -> None:
        """Refuse processes that would not take the same steps."""
        facts: dict[str, object] = {
            "JAX version": jax.__version__,
            "settings": (self.name, self.settings.recorded(), self.settings.profile),
            "cell": own_name(self.own.cell.fingerprint) if self.own.cell else None,
            "engine": self.engine,
            "data": (self._data_digest, self.task.fitted),
            "checkpoint": (self.trainer.progress.step, self.trainer.progress.epoch, finished),
        }
        check_alike(self.trainer.mesh, facts)

    def fresh_folder(self) -> RunFolder:
        """A new folder under ``runs/``, which process 0 claims for all."""
        writes = not processes.is_follower()
        path = str(RunFolder.fresh(self.name).path) if writes else ""
        return RunFolder(share(self.trainer.mesh, path)[0], writes)

    def say_plan(self, before: Settings) -> None:
        """Say where a resumed run takes up, and what new settings do to its schedule."""
        progress, settings = self.trainer.progress, self.settings
        if progress.step:
            say(f"Resuming in epoch {progress.epoch + 1}, after optimiser step {progress.step}.")
        else:
            say("The run has no checkpoint yet, so it starts from the beginning.")
        scheduled = settings.schedule != "constant" and settings.optimizer != CUSTOM
        if scheduled and settings.epochs != before.epochs:
            how = "stretched" if settings.epochs > before.epochs else "shortened"
            say(
                f"The learning-rate schedule is {how} from {before.epochs} to {settings.epochs} "
                "epochs, from this step on."
            )

    def train(self, folder: RunFolder, callback: Callback | None) -> None:
        """Train to the end and test the best weights. The caller holds the folder's lock."""
        self._say_set_up(folder)
        folder.write_failure(None)
        try:
            with computing(self.settings):
                folder.write_summary(self._fit_and_test(folder, callback))
        except ModelFailed as error:
            with suppress(TrainingError):  # a full disk must not hide the cause
                folder.write_failure(error.args[0])
            raise

    def _say_set_up(self, folder: RunFolder) -> None:
        trainer, rows = self.trainer, self.trainer.slots.rows
        if self.own.noise:
            say(noise_notice(self.settings, self.own))
        say(self.placement)
        say(f"Run folder: {folder.path}")
        if rows < min(self.settings.batch_size, len(trainer.examples)):
            say(f"The file is small, so a batch holds {rows} examples; see {option('min_batches')}")
        if self.settings.shots and self.settings.classical:
            say(f"{option('shots')} has no effect: the cell {self.settings.cell} is classical.")
        cell, engine = self.own.cell, self.settings.engine
        if cell and not cell.fingerprint["circuits"] and engine not in ("auto", *FUSED):
            say(f"{option('engine')} has no effect: the cell {cell.name} has no qj.QuantumLayer.")
        if rows < trainer.mesh.count:
            say(f"Warning: a batch of {rows} leaves devices idle; raise {option('batch_size')}.")

    def _fit_and_test(self, folder: RunFolder, callback: Callback | None) -> dict[str, Any]:
        trainer = self.trainer
        if not trainer.finished:  # before the progress bar starts its clock
            self.compile()
        interrupt = fit_into(folder, trainer, callback)
        if trainer.stopped_early:
            why, setting = trainer.stopped_early
            say(f"Stopped early: {why}. To go on, resume with a larger {option(setting)}, or 0.")
        summary = self._summary()
        if (dataset := self._refit_on) is not None:
            summary["refit"] = refit.train(self.task, dataset, self.own, trainer, folder, interrupt)
        return summary

    def compile(self) -> float:
        """Compile the step, and return the share of the device's memory that it needs."""
        with computing(self.settings):
            program, arguments = self.trainer.sample_call()
            program.check = self._check_fits
            return self._check_fits(program.compile(*arguments))

    def _check_fits(self, step: jax.stages.Compiled) -> float:
        """Linux grants memory that it does not have, and later kills without a word: ask first."""
        sizes: Any = step.memory_analysis()
        needed = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes if sizes else 0
        if self.device.platform == "cpu":  # whose devices share one memory
            needed *= jax.local_device_count("cpu") * self.settings.nprocs
        if needed > (there := device_memory()):
            detail = f"a step needs {needed / 1e9:,.1f} GB, and there are {there / 1e9:,.1f} GB"
            raise out_of_memory(self.settings, detail)
        return needed / there

    def _baselines(self) -> dict[str, Figures]:
        """Runs that differ only in their model or its training share these."""
        kept = self.settings.having(Role.SCORING | Role.READ)
        unused = declarations(Settings).keys() - {*kept, "batch_size", "precision"}
        settings = {name: x for name, x in asdict(self.settings).items() if name not in unused}
        text = json.dumps([self._data_digest, settings, self.task.fitted])
        lock, found = _shared_baselines(type(self.task), hashlib.sha256(text.encode()).digest())
        with lock:
            if not found:
                found.update(self.task.baselines(self.splits))
        return found

    def _summary(self) -> dict[str, Any]:
        trainer, progress = self.trainer, self.trainer.progress
        assert trainer.test is not None
        best = trainer.mesh.copy(from_host(trainer.best, trainer.state.params))
        self.task.concluded = self.task.conclude(
            self.splits, lambda split: trainer.evaluate.outputs(best, trainer.fixed, split)[0]
        )
        test = trainer.evaluate(best, trainer.fixed, trainer.test)
        used = usage.summary(trainer.usage, trainer.mesh)
        baselines = {} if processes.is_follower() else self._baselines()
        if np.isfinite(test["loss"]):
            verdict = self.task.verdict(test, baselines)
        else:
            verdict = "The test loss is not finite; look for extreme values in the test split."
        angles = [weights for _, weights in trained_circuits(trainer.model).values()]
        return {
            "task": self.name,
            "engine": self.engine,
            "engine_reason": self.reason,
            "device": self.device.platform,
            "epochs": progress.epoch,
            "steps": progress.step,
            "best_epoch": progress.best_epoch,
            "stopped_early": bool(trainer.stopped_early),
            "test": test,
            "baselines": baselines,
            "verdict": verdict,
            "parameters": {
                "trained": sum(array.size for array in best.values()),
                "fixed": sum(array.size for array in trainer.fixed.values()),
                "in_circuits": sum(array.size for array in angles),
            },
            "bill": None if processes.is_follower() else bill(trainer),
            "train_seconds": sum(record["seconds"] for record in progress.history),
            "compile_seconds": trainer.compile_seconds,
            **used,
            **self.task.concluded,
        }


@functools.lru_cache(maxsize=256)
def _shared_baselines(task: type, digest: bytes) -> tuple[threading.Lock, dict[str, Figures]]:
    """One dict for all the runs with this digest. The first to hold the lock fills it."""
    return threading.Lock(), {}


def _checkpoint(folder: RunFolder, settings: Settings) -> Checkpoint | None:
    checkpoint = checkpoints.restore(folder.checkpoints, repair=folder.writes)
    progress = checkpoint.progress if checkpoint else {"epoch": 0, "batch": 0}
    begun = progress["epoch"] + 1 if progress["batch"] else progress["epoch"]
    if settings.epochs < begun:
        raise InputError(
            f"epochs is {settings.epochs}, but the run has reached epoch {begun}; "
            "give the new total, not the number to add"
        )
    return checkpoint


def fit_into(folder: RunFolder, trainer: Trainer, callback: Callback | None = None) -> Interrupt:
    """Run the loop with a folder to save in, a display, and the signals that stop it.

    Returns the `Interrupt`, so that a refit still stops for a signal that came too late for this.
    """
    settings = trainer.settings
    recorder = Recorder(folder, trainer.progress.history, settings.tensorboard)
    lines = Lines(callback, settings.epochs)
    watcher = callback if isinstance(callback, Watcher) else lines
    watcher.begins(folder.path, settings.epochs)
    with stopping_together(trainer.mesh, watcher) as interrupt, closing(lines):
        if settings.profile and not trainer.finished:
            trace = jax.profiler.trace(folder.profile, create_perfetto_trace=True)
            before = trainer.progress.step
            with trace if folder.writes else nullcontext():
                trainer.train(PROFILED_STEPS)
            steps = trainer.progress.step - before
            say(f"Wrote a trace of {steps} steps to {folder.profile}")
        fit(trainer, recorder.save, watcher, interrupt)
    return interrupt
