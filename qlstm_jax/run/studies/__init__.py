"""``study``: every combination of some settings, for every seed, and their comparison."""

import json
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from typing import Any

from qlstm_jax import tasks
from qlstm_jax.console import quietly, say
from qlstm_jax.data.source import Source
from qlstm_jax.data.wording import count
from qlstm_jax.errors import InputError, TrainingError
from qlstm_jax.report.comparison import Comparison, significance
from qlstm_jax.report.comparison.seed_groups import gather
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.run.opened import importing
from qlstm_jax.run.starting import left_to_do
from qlstm_jax.run.studies import grid, local, remote
from qlstm_jax.run.studies.grid import Member
from qlstm_jax.run.studies.progress import StudyProgress
from qlstm_jax.run.user_objects import file_digests
from qlstm_jax.storage import outputs, tensorboard


def study(
    task: str,
    data: Source,
    *,
    out: str | os.PathLike,
    seeds: int | Iterable[int] = 5,
    vary: Mapping[str, Iterable[Any]] | None = None,
    controls: bool = False,
    against: str | None = None,
    executor: Executor | None = None,
    preset: str | None = None,
    config: str | os.PathLike | None = None,
    **settings: Any,
) -> Comparison:
    """Train every combination of the values in ``vary`` with every seed, and compare the runs.

    ``seeds`` is how many, counting from the ``seed`` setting, or a list of them. The other
    arguments are those of `train`. Each member is an ordinary run folder in ``out``, beside the
    table as CSV, Markdown and LaTeX. The same call goes on where it stopped, and with more seeds
    or values trains only the new members. One that diverges is named in the ``notes``.

    ``data`` may be a list of paths, built-in names or DataFrames. Every model then trains on each,
    and the table is one of models by data sets, with their mean ranks. ``against`` names a row or
    a baseline to test every row against, as in `compare`.

    ``controls`` adds rows for each quantum one, with the same seeds: its circuits without
    their entangling gates, its circuits frozen, the ``bottleneck`` cell, and the LSTM that is
    nearest in trained parameters. The ``notes`` say which differences the seeds support.

    Members train side by side in this process, or in ``executor``, whose workers must see ``out``
    and the data at the same paths.

    >>> import qlstm_jax as qj
    >>> vary = {"learning_rate": [0.01, 0.03]}
    >>> found = qj.study("forecast", "sine", out="runs/rates", seeds=2, vary=vary, epochs=1)
    >>> found.table.index.tolist()
    ['qlstm learning_rate=0.01', 'qlstm learning_rate=0.03', 'persistence', 'theta', 'linear']
    """
    if not isinstance(controls, bool):
        raise InputError(f"controls is {controls!r}, but it must be True, for all four, or False")
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise InputError(
            f"executor is a {type(executor).__name__}, but it must be a concurrent.futures.Executor"
        )
    members = grid.members(task, data, out, seeds, vary, preset, config, settings)
    paths = [members[0].folder.path.with_name(f"table{ending}") for ending in outputs.TABLE]
    inputs = [member.data for member in _one_a_data_set(members)]
    tables = [outputs.Output(path, outputs.TABLE, *inputs) for path in paths]
    lacking: list[str] = []
    if controls:
        with importing():
            from qlstm_jax.run.studies.controls import add

        members, lacking = add(members)
    left = _unfinished(members)
    if against is not None:
        _check_against(members, against)
    done = len(members) - len(left)
    say(f"The study has {count(len(members), 'run')}, {done or 'none'} of them finished.", *lacking)
    with closing(StudyProgress(len(members), done)) as progress:
        try:
            if executor is None:
                local.train(left, progress)
            else:
                remote.train(left, executor, progress)
        except KeyboardInterrupt:
            say("Interrupted. The same command goes on from the last saves.")
            raise
    comparison = Comparison(_runs(members, progress.failed), against)
    comparison.notes[:0] = lacking
    for table in tables:
        table.write(comparison._exported(table.ending))
    return comparison


def _one_a_data_set(members: list[Member]) -> list[Member]:
    return list({member.labels.get("data"): member for member in members[::-1]}.values())


def _check_against(members: list[Member], against: str) -> None:
    """Refuse a name that no row will have, before anything is trained.

    Rows that have failed are named like any others, so each stands in as one of those.
    """
    firsts = [member for member in members if not member.place]
    rows, _ = gather([SavedRun(m.folder.path, m.intended_record(), [], None, "-") for m in firsts])
    if not significance.named(against, rows):
        methods = [name for member in _one_a_data_set(members) for name in _baselines(member)]
        if against.split()[0] not in methods:
            raise significance.no_such_row(against, [row.model for row in rows] + methods)


def _baselines(member: Member) -> list[str]:
    """The names of its baselines, which depend on the data."""
    with importing():
        from qlstm_jax.distributed.devices import computing

    kind, dataset = tasks.get(member.task, member.settings), member.dataset()
    # An executor's workers may have a device that this machine lacks.
    settings = replace(dataset.suit(member.settings), device="auto", engine="auto")
    with quietly(), computing(settings):
        task = kind(settings, json.loads(json.dumps(kind.fit(settings, dataset))))
        return list(task.baselines(task.splits(dataset)))


def _runs(members: list[Member], failed: dict[str, str]) -> list[SavedRun]:
    """What became of each member. ``failed`` says why some did, by name."""
    done = {member: SavedRun.read(member.folder) for member in members if member.name not in failed}
    if not done:
        name = members[0].name
        raise TrainingError(f"no run of the study has finished. {name} is left out: {failed[name]}")
    by_row, anyone = {member.row: run for member, run in done.items()}, next(iter(done.values()))
    return [
        done.get(m) or replace(_attempt(m, by_row.get(m.row, anyone)), failure=failed[m.name])
        for m in members
    ]


def _attempt(member: Member, finished: SavedRun) -> SavedRun:
    """What a member that failed was to be. It may have failed before it had a folder."""
    if member.folder.holds_a_run():
        return SavedRun.read(member.folder)
    # Every member has the same optimiser, but only a model's weights give its fingerprint.
    digests = file_digests(member.task, member.settings)
    digests |= {name: x for name, x in finished.record.digests.items() if name == "optimizer"}
    record = replace(member.intended_record(), optimizer=finished.record.optimizer, digests=digests)
    return SavedRun(member.folder.path, record, [], None)


def _unfinished(members: list[Member]) -> list[Member]:
    """Bad data, and a folder that holds another run, are refused before anything is trained."""
    left, said = [], set[str]()
    for member in members:
        tensorboard.check_installed(member.settings)
        with quietly():
            notes, rest = member.dataset().notes, left_to_do(member)
        say(*(note for note in notes if note not in said))
        said.update(notes)
        if rest is not None:
            if not rest.resumes:
                member.folder.check_unused()
            left.append(rest)
    return left
