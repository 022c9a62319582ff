"""The one path to a trained run, new or resumed: `Plan.train`, `Job.train` and then `loop.fit`."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from qlstm_jax import tasks
from qlstm_jax.console import on_command_line, option, say, short_path
from qlstm_jax.data.datasets.base import Dataset
from qlstm_jax.data.source import Source
from qlstm_jax.distributed import processes
from qlstm_jax.distributed.launch import launch
from qlstm_jax.errors import InputError
from qlstm_jax.report import live
from qlstm_jax.run.opened import Opened, importing, read_data
from qlstm_jax.run.pictures import write_report
from qlstm_jax.run.user_objects import UserObjects, noise_fingerprint, own_code
from qlstm_jax.settings import CUSTOM, Settings
from qlstm_jax.storage import outputs, tensorboard
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.storage.record import Record
from qlstm_jax.training.watching import Callback

if TYPE_CHECKING:
    from qlstm_jax.run.fitting import Job


@dataclass(frozen=True, eq=False)
class Plan:
    """All that training needs. It is sent whole to each worker, if there are any."""

    task: str
    data: Source
    out: str | os.PathLike | None
    settings: Settings
    own: UserObjects
    resumes: bool = False
    """Whether ``out`` holds the run already."""

    @property
    def folder(self) -> RunFolder:
        """The one that ``out`` names. Without ``out``, training claims a fresh one."""
        return RunFolder(self.out or "")

    @property
    def data_in_memory(self) -> Source | None:
        """The data, unless the run records where to find it again."""
        return None if tasks.locate(self.task, self.data) else self.data

    def refusal(self, held: str, resumes_with: str = "") -> InputError:
        """For a folder that holds another run. Resuming with some settings may make it this one."""
        where = short_path(self.folder.path)
        message = (
            f"{where} already holds a run {held}; to keep it, choose another out, and to replace "
            "it, delete the folder"
        )
        if resumes_with:
            message += f". To train it on instead: qj.load({where!r}).resume({resumes_with})"
        return InputError(message)

    def carry_out(self, callback: Callback | None) -> Opened:
        """Train to the end, here or in workers."""
        if callback is not None and not callable(callback):
            raise InputError(
                f"callback is a {type(callback).__name__}, but it must be a function that takes an "
                "epoch's record, such as print"
            )
        tensorboard.check_installed(self.settings)
        team = processes.to_start(self.settings, self.data)
        rank = team.ranks[0] if team else 0
        folder = None if self.out is None else self.folder
        had_report = False
        if folder and rank == 0:
            if not self.resumes:
                folder.check_unused()
            had_report = outputs.is_page(folder.report)
        with live.watching(callback, folder, self.settings.epochs) as callback:
            path, record = launch(team, self.train, callback) if team else self.train(callback)
        opened = Opened(RunFolder(path), record, self.data_in_memory, self.own, process_id=rank)
        if had_report and not opened.folder.report.exists():
            say(f"Wrote {short_path(write_report(opened)[0])} anew.")
        return opened

    def dataset(self, earlier: Record | None = None) -> Dataset:
        """The data. For an ``earlier`` run, it must be what that trained on."""
        return read_data(self.task, self.data, self.settings, same_as=earlier)

    def job(self, dataset: Dataset, resumed: RunFolder | None = None) -> "Job":
        """The model and its trainer, new or from the last checkpoint."""
        with importing():
            from qlstm_jax.run.fitting import Job

        settings = self.settings if resumed else dataset.suit(self.settings)
        return Job(self.task, settings, dataset, self.own, resumed)

    def train(self, callback: Callback | None) -> tuple[Path, Record]:
        """Train in this process, which may be one of several. All read before any writes."""
        folder = RunFolder(self.out or "", writes=not processes.is_follower())
        if not self.resumes:
            return self._start(folder, callback)
        with folder.locked():
            earlier = folder.read_record()
            with _saying_how_to_resume(earlier, folder.path):
                return folder.path, self._resume(folder, earlier, callback)

    def _start(self, folder: RunFolder, callback: Callback | None) -> tuple[Path, Record]:
        dataset = self.dataset()
        job = self.job(dataset)
        record = replace(self.new_record(dataset), optimizer=job.first_updates, digests=job.digests)
        del dataset  # the job keeps what it needs, as numbers
        job.check_team_agrees()
        if self.out is None:
            folder = job.fresh_folder()
        with folder.created(record, job.task.fitted), _saying_how_to_resume(record, folder.path):
            job.train(folder, callback)
        return folder.path, record

    def _resume(self, folder: RunFolder, earlier: Record, callback: Callback | None) -> Record:
        job = self.job(self.dataset(earlier), folder)
        record = earlier.resumed(self.settings.recorded(), tasks.locate(self.task, self.data))
        trainer, unchanged = job.trainer, earlier.settings == record.settings
        done = bool(unchanged and trainer.finished and folder.read_summary())
        job.check_team_agrees(done)
        if record != earlier:
            folder.write_record(record)
        if done:
            folder.write_metrics(trainer.progress.history)
            more = trainer.stopped_early[1] if trainer.stopped_early else "epochs"
            say(f"This run has finished; to train on, resume with a larger {option(more)}.")
            return record
        if not trainer.finished:
            job.say_plan(earlier.settings)
        job.train(folder, callback)
        return record

    def new_record(self, dataset: Dataset) -> Record:
        """All that a new run's ``run.json`` can say before there is a model."""
        settings, path = dataset.suit(self.settings.recorded()), tasks.locate(self.task, self.data)
        own = self.own.fingerprints()
        own["noise"] = noise_fingerprint(settings, self.own)
        return Record(self.task, settings, path, dataset.digest, columns=dataset.columns, **own)


@contextmanager
def _saying_how_to_resume(record: Record, path: Path) -> Iterator[None]:
    """Follow an interrupt with the way to go on."""
    try:
        yield
    except KeyboardInterrupt:
        say(f"Interrupted. To continue from the last save: {_resume_hint(record, path)}")
        raise


def _resume_hint(record: Record, path: Path) -> str:
    """The command, or the Python if it takes objects, that resumes a run."""
    own = own_code(record.settings)
    passed = ["data=..."] if record.data_path is None else []
    passed += [f"{name}=..." for name, spec in own.items() if spec == CUSTOM]
    files = {name: spec for name, spec in own.items() if spec != CUSTOM}
    if passed or not on_command_line():
        passed += [f"{name}={spec!r}" for name, spec in files.items()]
        return f"qj.load({', '.join([repr(str(path)), *passed])}).resume()"
    flags = [word for name, spec in files.items() for word in (f"--{name}", spec)]
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(["qlstm", "resume", str(path), *flags])
