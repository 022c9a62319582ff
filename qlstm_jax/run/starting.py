"""``train``: start a run."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from qlstm_jax import data as readers
from qlstm_jax import own
from qlstm_jax.data.dataset import Source
from qlstm_jax.run.handle import Run, read
from qlstm_jax.settings import Settings
from qlstm_jax.training import team
from qlstm_jax.training.folder import Record, RunFolder
from qlstm_jax.training.launch import Callback, launch

if TYPE_CHECKING:
    from qlstm_jax.circuits import Circuit


def train(
    task: str,
    data: Source,
    *,
    out: str | os.PathLike | None = None,
    preset: str | None = None,
    config: str | os.PathLike | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Train a new model, test its best weights, and return the run.

    ``task`` is classify, forecast, lm or seq2seq. The settings are the flags' names, and override
    the TOML file ``config``, which overrides ``preset``. ``circuit`` may be a ``Circuit`` and
    ``optimizer`` an Optax transformation. ``callback`` gets each epoch's record once it is saved.
    Without ``out``, the run goes into a fresh folder under ``runs/``.
    """
    chosen, circuit, optimizer = own.separate(task, preset, config, settings)
    workers = team.to_start(chosen, data)
    if out is not None and not (workers and workers.ranks[0]):
        RunFolder(out).check_unused()
    work = partial(_train, task, data, out, chosen, circuit, optimizer)
    if workers is None:
        return work(callback)
    folder, record = launch(workers, lambda call: work(call)._place(), callback)
    run = Run(folder, record, data if record.data_path is None else None, circuit, optimizer)
    run.process_id = workers.ranks[0]
    return run


def _train(
    task: str,
    data: Source,
    out: str | os.PathLike | None,
    chosen: Settings,
    circuit: "Circuit | None",
    optimizer: Any,
    callback: Callback | None,
) -> Run:
    dataset = read(task, data, chosen)

    from qlstm_jax.job import Job

    job = Job(task, chosen, dataset, circuit=circuit, optimizer=optimizer)
    fingerprints = own.circuit_fingerprint(circuit), job.optimizer_fingerprint()
    source = readers.locate(task, data), dataset.digest
    record = Record(task, chosen.recorded(), *source, *fingerprints, columns=dataset.columns)
    del dataset  # the job keeps what it needs, as numbers
    job.check_team_agrees(record.data_digest)
    if out is None:
        out = job.trainer.spread.share("" if team.follows() else str(RunFolder.fresh(task).path))[0]
    folder = RunFolder(out)
    run = Run(folder, record, data if record.data_path is None else None, circuit, optimizer)
    with folder.created(record, job.task.fitted), run._saying_how_to_resume():
        job.train(folder, callback)
    run._job = job
    return run
