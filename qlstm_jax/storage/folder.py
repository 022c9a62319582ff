"""The run folder: plain JSON beside the checkpoints, and a lock. Imports no JAX.

- ``run.json`` has the ``format``, the ``task``, every setting but those that hold for one command,
  ``data_path``, ``data_digest``, the ``columns`` read, ``fitted_digest``, fingerprints of your own
  ``circuit``, ``optimizer``, ``cell`` and ``noise``, ``digests`` of that optimiser and of word
  vectors, ``began_with`` (the first values of settings that resuming changed) and the libraries'
  ``versions``. A newer format is refused.
- ``fitted.json`` has what was learned before training, such as the vocabulary or the scaler. A run
  is refused if it was altered.
- ``metrics.jsonl`` has a line for each epoch, with ``epoch``, ``seconds``, ``train_loss``,
  ``val_loss`` and the task's figures on the validation split. ``seconds`` is the training pass
  alone, except that it includes validation where many epochs are one compiled call.
- ``summary.json`` is there once the run has finished, and is ignored once there is a checkpoint
  newer than its ``checkpoint``. ``run.summary`` and ``--json`` add ``run`` and ``finished``.
- ``refit/`` has the checkpoints of a forecaster's second model, which trained on all rows. The
  summary's ``refit`` gives its ``epochs``, ``examples`` and ``train_seconds``.
- ``failure.json`` has the ``reason`` why the last attempt diverged or ran out of memory.
- ``diagnosis.json`` has what ``diagnose`` found, and is ignored once the run trains on.
- ``report.html`` is written on request. Training on removes it, and resuming writes it anew.
- ``.lock`` is locked by the process that is training.

In the summary, ``test`` and ``baselines`` are the figures on the test split, and ``verdict`` is a
sentence if the model does not beat a baseline. ``engine``, ``engine_reason`` and ``device`` say
what ran the last epochs. ``epochs``, ``steps``, ``best_epoch`` and ``stopped_early`` say how far
training went. ``parameters`` counts those ``trained``, those ``fixed``, and how many of either are
``in_circuits``. ``train_seconds`` sums the epochs' ``seconds``. ``compile_seconds`` is that of the
last process, and 0 if it shared another run's programs. A figure that is not finite is ``null``.
With shots, ``bill`` has the ``executions`` and ``shots`` that a quantum device would need for the
``training`` and for one ``prediction``. Without them it is ``null``.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from qlstm_jax.console import command, option, user_path
from qlstm_jax.errors import FolderTaken, InputError
from qlstm_jax.storage.migration import FORMAT
from qlstm_jax.storage.record import Record
from qlstm_jax.storage.writing import replace_whole, writing
from qlstm_jax.training.watching import Epoch

_RESTORE = "restore it from a copy"
_LOCK = ".lock"
_FAILURE = "failure.json"
_BEFORE_SAVING = _FAILURE, "metrics.jsonl", "fitted.json", "run.json"
"""What a run may hold before its first checkpoint."""
_PARTS_OF_A_RUN = {_LOCK, *_BEFORE_SAVING, "summary.json", "checkpoints", "refit"}
_CHECKPOINT = re.compile(r"epoch-(\d+)-batch-(\d+)")
_LEFTOVERS = {_LOCK, "fitted.json", "fitted.json.tmp", "run.json.tmp"}
"""What a process leaves when it is killed before ``run.json`` makes the folder a run."""


def newest_first(directory: Path) -> list[Path]:
    """The finished checkpoints. One gets its name only once it is whole."""
    matches = [(_CHECKPOINT.fullmatch(path.name), path) for path in directory.glob("epoch-*")]
    found = [(int(match[1]), int(match[2]), path) for match, path in matches if match]
    return [path for *_, path in sorted(found, reverse=True)]


def belongs_to_a_run(path: Path) -> bool:
    """Whether a path is, or lies in, one of the things that some run keeps in its folder."""
    parts = [path.resolve(), *path.resolve().parents]
    named_so = [part for part in parts if part.name.lower() in _PARTS_OF_A_RUN]
    return any(os.path.lexists(part.with_name("run.json")) for part in named_so)


def _digest(fitted: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fitted).encode()).hexdigest()


def to_json(value: object, indent: int | None = None) -> str:
    """Strict JSON: NumPy's numbers become plain ones, and those that are not finite null."""
    text = json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=indent)


def natural_order(name: str) -> str:
    """A key that sorts names with 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


class RunFolder:
    """Reads and writes a run's files. Nothing in them names the folder, so it can be moved.

    In a team of processes, only process 0 ``writes`` and holds the lock.
    """

    def __init__(self, path: str | os.PathLike, writes: bool = True) -> None:
        self.path, self.writes = user_path(path).resolve(), writes
        self.checkpoints, self.profile = self.path / "checkpoints", self.path / "profile"
        self.tensorboard, self.report = self.path / "tensorboard", self.path / "report.html"
        self.refit = self.path / "refit"

    @classmethod
    def fresh(cls, task: str) -> "RunFolder":
        """Claim the first free one of ``runs/TASK-1``, ``runs/TASK-2`` and so on."""
        number = 1
        while not (folder := cls(f"runs/{task}-{number}"))._make():
            number += 1
        return folder

    def _make(self) -> bool:
        """False if it exists already."""
        try:
            self.path.mkdir(parents=True)
        except OSError as error:
            if os.path.lexists(self.path):
                return False
            raise InputError(
                f"cannot make the folder {self.path}: {error.strerror}; choose another "
                f"{option('out')}"
            ) from None
        return True

    def holds_a_run(self) -> bool:
        """Whether there is a run here, trained or not."""
        return (self.path / "run.json").exists()

    def runs(self) -> list[Path]:
        """This run, or else those in this folder and in its studies, with 2 before 10."""
        if self.holds_a_run():
            return [self.path]
        found = {p.parent for depth in ("*", "*/*") for p in self.path.glob(f"{depth}/run.json")}
        return sorted(found, key=lambda run: natural_order(str(run)))

    def saved_nothing(self) -> bool:
        """Whether the run here stopped before its first save, and nothing else lies beside it."""
        names = {entry.name for entry in self.path.iterdir()} - _LEFTOVERS
        return names <= set(_BEFORE_SAVING) and not self.read_metrics()

    def discard_if_unsaved(self) -> None:
        """Make room for a new run, unless somebody has trained this one meanwhile."""
        with self.locked():
            if self.saved_nothing():
                for name in _BEFORE_SAVING:
                    (self.path / name).unlink(missing_ok=True)

    def check_unused(self) -> None:
        """Refuse a path where a new run would overwrite something."""
        if self.holds_a_run():
            raise FolderTaken(
                f"{self.path} already holds a run; continue it with {command('resume')}, or "
                f"choose another {option('out')}"
            )
        if belongs_to_a_run(self.path):
            raise InputError(
                f"{self.path} is a part of another run; choose another {option('out')}"
            )
        if self.path.is_dir():
            names = {entry.name for entry in self.path.iterdir()}
            if not names or (_LOCK in names and names <= _LEFTOVERS):
                return
        if os.path.lexists(self.path):
            raise InputError(
                f"{self.path} exists and is not an empty folder; choose another {option('out')}"
            )

    def locked(self) -> AbstractContextManager[object]:
        """Be the run's only writer. The system frees the lock when a process dies."""
        import filelock  # late, to keep the command's help quick

        try:
            lock = filelock.FileLock(self.path / _LOCK, timeout=0)
            return lock.acquire() if self.writes else nullcontext()
        except filelock.Timeout:
            raise FolderTaken(
                f"another process is training {self.path}; wait for it or stop it"
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot write in {self.path}: {error.strerror}; use a folder that you can write to"
            ) from None

    @contextmanager
    def created(self, record: Record, fitted: dict[str, Any]) -> Iterator[None]:
        """Start a run here, and hold its lock."""
        if self.writes:
            self._make()
        with self.locked():
            if self.writes:
                self.check_unused()
            self._write("fitted.json", json.dumps(fitted))
            self.write_record(replace(record, fitted_digest=_digest(fitted)))
            yield

    def write_record(self, record: Record) -> None:
        """Write ``run.json``."""
        self._write("run.json", json.dumps(record.as_json(), indent=2) + "\n")

    def read_record(self) -> Record:
        """Read ``run.json``. An earlier format is migrated in memory, and a later one refused."""
        if not (self.path / "run.json").is_file():
            if not self.holds_a_run() and (inside := self.runs()):
                raise InputError(
                    f"{self.path} is not a run, but holds {len(inside):,}; name one, such as "
                    f"{inside[0]}"
                )
            raise InputError(
                f"there is no run in {self.path}; name the folder that holds run.json, or start a "
                f"run with {command('train')}"
            )
        content = self._read("run.json")
        version = content.get("format")
        if not isinstance(version, int) or version < 1:
            raise self._damaged("run.json", "it gives no format version")
        if version > FORMAT:
            raise InputError(
                f"{self.path} has format version {version}, and this qlstm-jax reads up to "
                f"{FORMAT}; upgrade qlstm-jax"
            )
        try:
            return Record.from_json(content)
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged("run.json", error) from None

    def read_fitted(self) -> dict[str, Any]:
        """The vocabulary or the scaler."""
        fitted = self._read("fitted.json")
        if self.read_record().fitted_digest not in (None, _digest(fitted)):
            raise self._damaged("fitted.json", "it is not what training wrote")
        return fitted

    def newest(self) -> str | None:
        """The newest checkpoint's name, which tells whether anybody has trained on."""
        return next((path.name for path in newest_first(self.checkpoints)), None)

    def saved_epochs(self) -> int:
        """The whole epochs in the newest checkpoint, from which a resumed run goes on."""
        name = _CHECKPOINT.fullmatch(self.newest() or "")
        return int(name[1]) if name else 0

    def write_metrics(self, history: list[Epoch]) -> None:
        """Make ``metrics.jsonl`` agree with a checkpoint's history."""
        self._write("metrics.jsonl", "".join(to_json(record) + "\n" for record in history))

    def append_metrics(self, records: list[Epoch]) -> None:
        """Add epochs' lines, once their checkpoint is saved."""
        path = self.path / "metrics.jsonl"
        with writing(path), path.open("a", encoding="utf-8", newline="") as file:
            file.writelines(to_json(record) + "\n" for record in records)

    def read_metrics(self) -> list[Epoch]:
        """The whole lines of ``metrics.jsonl``."""
        path = self.path / "metrics.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise self._damaged(path.name, error, "resume the run to write it again") from None

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Mark the run as finished, with its figures."""
        content = summary | {"checkpoint": self.newest()}
        self._write("summary.json", to_json(content, indent=2) + "\n")

    def read_summary(self) -> dict[str, Any] | None:
        """The figures of a finished run."""
        return self._read_current("summary.json", "delete it and resume the run to write it again")

    def write_failure(self, reason: str | None) -> None:
        """Keep why training failed, or with None forget it."""
        if reason is not None:
            self._write(_FAILURE, json.dumps({"reason": reason}) + "\n")
        elif self.writes:
            (self.path / _FAILURE).unlink(missing_ok=True)

    def read_failure(self) -> str | None:
        """Why the last attempt to train failed, if it did."""
        return (self._read_current(_FAILURE, "delete it") or {}).get("reason")

    def write_diagnosis(self, diagnosis: dict[str, Any], checkpoint: str) -> None:
        """Keep what ``diagnose`` found at this checkpoint, for the report."""
        self._write("diagnosis.json", to_json(diagnosis | {"checkpoint": checkpoint}) + "\n")

    def read_diagnosis(self) -> dict[str, Any] | None:
        """What ``diagnose`` found, unless the run has trained on since."""
        return self._read_current("diagnosis.json", f"run {command('diagnose')} again")

    def finished_at(self) -> int | None:
        """When the summary was last written, if there is one."""
        path = self.path / "summary.json"
        return path.stat().st_mtime_ns if path.exists() else None

    def _write(self, name: str, text: str) -> None:
        """Replace a file all at once, or not at all."""
        if not self.writes:
            return
        with writing(self.path / name):
            replace_whole(self.path / name, text.encode(), f"{name}.tmp")

    def _read(self, name: str, remedy: str = _RESTORE) -> dict[str, Any]:
        try:
            content = json.loads((self.path / name).read_bytes())
        except (OSError, ValueError) as error:
            raise self._damaged(name, getattr(error, "strerror", error), remedy) from None
        if not isinstance(content, dict):
            raise self._damaged(name, "it is not a JSON object", remedy)
        return content

    def _read_current(self, name: str, remedy: str) -> dict[str, Any] | None:
        """None without the file, or if it names a ``checkpoint`` that is no longer the newest."""
        if not (self.path / name).exists():
            return None
        content, newest = self._read(name, remedy), self.newest()
        return content if content.pop("checkpoint", newest) == newest else None

    def _damaged(self, name: str, cause: object, remedy: str = _RESTORE) -> InputError:
        return InputError(f"{self.path / name} is damaged ({cause}); {remedy}")
