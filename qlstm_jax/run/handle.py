"""The ``Run`` that ``train`` and ``load`` return."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from qlstm_jax import data as readers
from qlstm_jax import own
from qlstm_jax.data.dataset import Source
from qlstm_jax.data.reuse import reading
from qlstm_jax.messages import InputError, say, suggest
from qlstm_jax.settings import (
    EVALUATING,
    LAUNCHING,
    PLACING,
    READING,
    RESUMING,
    Settings,
    declarations,
)
from qlstm_jax.training import team
from qlstm_jax.training.folder import Record, RunFolder
from qlstm_jax.training.launch import Callback, launch

if TYPE_CHECKING:
    from qlstm_jax.circuits import Circuit
    from qlstm_jax.job import Job, Trained


def load(
    path: str | os.PathLike,
    *,
    data: Source | None = None,
    circuit: "Circuit | str | None" = None,
    optimizer: Any = None,
    **settings: Any,
) -> "Run":
    """Open a run folder. This runs no code from it.

    What a folder cannot hold is passed again, and checked: the training ``data`` if it was a
    DataFrame or has moved, your own ``circuit``, and, to resume, your own ``optimizer``.
    ``engine`` and ``device`` may differ from training's.
    """
    folder = RunFolder(path)
    record = folder.read_record()
    run = Run(folder, record, data, own.same_circuit(record, circuit), optimizer)
    run._changed(record.settings, settings, PLACING, "load")
    run._placing = settings
    return run


class Run:
    """A run folder, as ``train`` and ``load`` return it."""

    process_id = 0
    """After training on several hosts, this one's number. Process 0 wrote the folder."""

    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        data: Source | None,
        circuit: "Circuit | None",
        optimizer: Any,
    ) -> None:
        self._folder, self._record = folder, record
        self._data, self._circuit, self._optimizer = data, circuit, optimizer
        self._placing: dict[str, Any] = {}
        self._job: Job | None = None
        self._trained: tuple[str | None, Trained] | None = None

    def __repr__(self) -> str:
        return f"<Run {self.task}, {len(self.history)}/{self.settings.epochs} epochs, {self.path}>"

    @property
    def path(self) -> Path:
        """The run folder."""
        return self._folder.path

    @property
    def task(self) -> str:
        """The task's name."""
        return self._record.task

    @property
    def settings(self) -> Settings:
        """The settings that the run trains with."""
        return self._record.settings

    @property
    def history(self) -> list[dict[str, Any]]:
        """One record an epoch: the lines of ``metrics.jsonl``."""
        return self._folder.read_metrics()

    @property
    def summary(self) -> dict[str, Any]:
        """The test figures, the baselines, the engine and so on, once ``finished`` is true."""
        summary = self._folder.read_summary()
        known = {"run": str(self.path), "task": self.task, "finished": summary is not None}
        return known | (summary or {"epochs": len(self.history)})

    @property
    def model(self) -> Any:
        """The Flax model with the weights of the best validation epoch."""
        return self._best({}).model

    def resume(
        self,
        epochs: int | None = None,
        *,
        data: Source | None = None,
        circuit: "Circuit | str | None" = None,
        optimizer: Any = None,
        callback: Callback | None = None,
        **settings: Any,
    ) -> "Run":
        """Train on from the latest checkpoint, up to ``epochs`` in all, and return this run.

        ``patience``, ``checkpoint_every``, ``accumulate``, ``engine`` and ``device`` may change,
        and so may the settings that say how the data file is read. ``nprocs`` and the settings for
        several hosts are not remembered, so a run resumes on any number of processes.
        """
        if circuit is not None:
            self._circuit = own.same_circuit(self._record, circuit)
        if optimizer is not None:
            self._optimizer, self._job = optimizer, None
        changes = self._placing | settings
        changes |= {} if epochs is None else {"epochs": epochs}
        allowed = RESUMING + LAUNCHING + READING
        workers = team.to_start(self._changed(self.settings, changes, allowed, "resume"), data)
        if workers is not None:
            self._job = self._trained = None
            work = partial(self.resume, data=data, **changes)
            _, record = launch(workers, lambda call: work(callback=call)._place(), callback)
            source = self._training_source(data)
            self._data = None if readers.locate(self.task, source) else source
            self._record, self._placing, self.process_id = record, {}, workers.ranks[0]
            return self
        with self._folder.locked(), self._saying_how_to_resume():
            self._record = record = self._folder.read_record()
            chosen = self._changed(record.settings, changes, allowed, "resume")
            own.check_optimizer_given(record, self._optimizer)
            source = self._training_source(data)
            job = self._job_from_checkpoint(chosen, self._training_data(source, chosen))
            location = readers.locate(self.task, source)
            self._data, self._trained = None if location else source, None
            chosen = chosen.recorded()
            done = job.trainer.finished and chosen == record.settings and self.summary["finished"]
            job.check_team_agrees(record.data_digest, done)

            planned = replace(record, settings=chosen, data_path=location or record.data_path)
            if planned != record:
                self._folder.write_record(planned)
                self._record, self._placing = planned, {}
            if done:
                self._folder.write_metrics(job.trainer.progress.history)
                more = "--patience" if job.trainer.stopped_early else "--epochs"
                say(f"This run has finished; to train on, resume with a larger {more}.")
            else:
                job.say_plan(record.settings)
                job.train(self._folder, callback)
        return self

    def evaluate(
        self,
        data: Source | None = None,
        *,
        shots: int | None = None,
        seed: int | None = None,
        pennylane_device: str | None = None,
        **settings: Any,
    ) -> dict[str, float]:
        """The best weights' figures on the test split, or on all of ``data``.

        ``shots`` samples each circuit that many times, from ``seed``; ``pennylane_device`` names
        another simulator or a plug-in. ``depolarizing``, ``amplitude_damping``, ``readout_error``,
        ``engine`` and ``device`` may differ from training's, as may how the file is read.
        """
        chosen = self._changed(self._usual(), settings, EVALUATING + READING, "evaluate")
        backend = own.backend(chosen, shots, seed, pennylane_device)
        if data is None:
            dataset = self._training_data(self._training_source(None), chosen)
        else:
            dataset = read(self.task, data, reading(self._record, data, settings), training=False)
            if dataset.digest == self._record.data_digest:
                say("This is the data that the run trained on, so the figures flatter the model.")
        return self._best(settings, backend).evaluate(dataset, test_split=data is None)

    def predict(
        self, data: Source | None = None, *, text: str | Iterable[str] | None = None, **options: Any
    ) -> pd.DataFrame:
        """Predictions for a file or a DataFrame, or for ``text``, with the task's own ``options``.

        With neither, a forecast continues the series that the run trained on.
        """
        if data is not None and text is not None:
            raise InputError("predict takes data or text, not both")
        other = data
        if data is None and text is None:
            if self.task == "forecast":
                data = self._training_source(None)
            elif self.task != "lm":  # which can sample without a prompt
                raise InputError("there is nothing to predict on; give a file, or --text")
        texts = None if text is None else _texts(text)
        settings = {name: options.pop(name) for name in PLACING + READING if name in options}
        best = self._best(settings)
        best.task.settings = reading(self._record, other, settings)
        return best.predict(data, texts, options)

    def draw(self) -> dict[str, str]:
        """A text diagram of each circuit with its trained weights, by name."""
        from qlstm_jax.circuits.export import draw

        return {name: draw(*pair) for name, pair in self._best({}).circuits().items()}

    def to_qasm(self, inputs: Sequence[float] | None = None) -> dict[str, str]:
        """Each circuit as OpenQASM, with its trained weights and these inputs, by name."""
        from qlstm_jax.circuits.export import all_to_qasm

        return all_to_qasm(self._best({}).circuits(), inputs)

    def _place(self) -> tuple[RunFolder, Record]:
        return self._folder, self._record  # what a worker sends back

    def _usual(self) -> Settings:
        """The settings to predict with. A run trained on a GPU must open where there is none."""
        device = "auto" if self.settings.device == "gpu" else self.settings.device
        return replace(replace(self.settings, device=device), **self._placing)

    def _changed(
        self, settings: Settings, changes: dict[str, Any], allowed: Sequence[str], verb: str
    ) -> Settings:
        known = declarations(type(settings))
        allowed = [name for name in allowed if name in known]
        for name in changes.keys() - set(allowed):
            if name in known:
                raise InputError(f"{verb} cannot change {name}; start a new run for that")
            raise InputError(f"{verb} takes no {name!r} for {self.task}; {suggest(name, allowed)}")
        return replace(settings, **changes)

    def _best(self, changes: dict[str, Any], backend: Any = None) -> "Trained":
        from qlstm_jax.job import Trained

        settings = self._changed(self._usual(), changes, EVALUATING + READING, "predict")
        if backend is not None or settings != self._usual():
            return Trained(self.task, settings, self._folder, self._circuit, backend)
        newest = self._folder.newest()  # a callback or another process may see training move on
        if self._trained is None or self._trained[0] != newest:
            self._trained = newest, Trained(self.task, settings, self._folder, self._circuit)
        self._trained[1].task.settings = settings
        return self._trained[1]

    def _training_source(self, given: Source | None) -> Source:
        path = self._record.data_path
        for source in (given, self._data):
            if source is not None:
                return source
        if path is None:
            raise InputError(
                "this run trained on a DataFrame, which a run folder does not hold; "
                "pass it again as data= (or a file with the same content as --data)"
            )
        if Path(path).is_absolute() and not Path(path).exists():
            raise InputError(
                f"this run trained on {path}, which is gone; say where it is now with --data"
            )
        return path

    def _training_data(self, source: Source, settings: Settings) -> Any:
        dataset = read(self.task, source, settings)
        if dataset.digest != self._record.data_digest:
            name = readers.locate(self.task, source) or "the DataFrame"
            raise InputError(
                f"the data has changed: {name} does not hold what this run trained on; "
                "pass the original with --data, or start a new run"
            )
        return dataset

    def _job_from_checkpoint(self, settings: Settings, dataset: Any) -> "Job":
        from qlstm_jax.job import Job
        from qlstm_jax.training import checkpoints

        checkpoint = checkpoints.restore(self._folder.checkpoints, repair=not team.follows())
        progress = checkpoint.progress if checkpoint else {"epoch": 0, "batch": 0}
        if settings.epochs < (begun := progress["epoch"] + bool(progress["batch"])):
            raise InputError(
                f"epochs is {settings.epochs}, but the run has reached epoch {begun}; "
                "give the new total, not the number to add"
            )
        if self._job and checkpoint and self._job.can_continue(settings):
            self._job.continue_from(checkpoint, settings)
            return self._job
        job = Job(
            self.task,
            settings,
            dataset,
            circuit=self._circuit,
            optimizer=self._optimizer,
            fitted=self._folder.read_fitted(),
            checkpoint=checkpoint,
        )
        own.check_same_optimizer(self._record, job.optimizer_fingerprint())
        self._job = job
        return job

    @contextmanager
    def _saying_how_to_resume(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            hint = own.resume_hint(self._record, self.path)
            say(f"Interrupted. To continue from the last save: {hint}")
            raise


def read(task: str, source: Source, settings: Settings, training: bool = True) -> Any:
    dataset = readers.load(task, source, settings, training=training)
    for note in dataset.notes:
        say(note)
    return dataset


def _texts(text: Any) -> list[str]:
    texts = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
    for one in texts:
        if not isinstance(one, str):
            raise InputError(
                f"text holds a {type(one).__name__}, but it must be a string or a list of them; "
                "pass a table with gaps or numbers as data"
            )
    return texts
