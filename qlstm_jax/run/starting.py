"""``train``: start a run, or take up the one that the same call began."""

import os
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, TypeVar

from qlstm_jax.console import quietly, say, short_path
from qlstm_jax.data.datasets.base import Dataset
from qlstm_jax.data.source import Source
from qlstm_jax.distributed import processes
from qlstm_jax.run import user_objects
from qlstm_jax.run.handle import Run
from qlstm_jax.run.opened import Opened
from qlstm_jax.run.plan import Plan
from qlstm_jax.settings import Role, Settings
from qlstm_jax.storage.record import Record
from qlstm_jax.training.watching import Callback

P = TypeVar("P", bound=Plan)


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

    ``task`` is classify, forecast, lm, seq2seq, sequences or tag. The settings are the flags'
    names, and override the TOML file ``config``, which overrides ``preset``. ``circuit`` may be a
    ``Circuit``, ``cell`` a Flax cell's class, ``noise`` a ``qml.NoiseModel`` and ``optimizer`` an
    Optax transformation. ``callback`` gets each epoch's record once it is saved.

    Without ``out``, the run goes into a fresh folder under ``runs/``. With it, the call can be
    repeated: it resumes the run if that was interrupted, and returns it if it has finished. Other
    data or settings are refused there, so nothing trained is ever overwritten.

    >>> import qlstm_jax as qj
    >>> run = qj.train("forecast", "sine", epochs=2)
    >>> len(run.history), list(run.summary["baselines"])
    (2, ['persistence', 'theta', 'linear'])
    """
    chosen, own = user_objects.separate(task, preset, config, settings)
    plan = Plan(task, data, out, chosen, own)
    team = processes.to_start(plan.settings, data)
    one_host = not team or len(team.ranks) == team.size
    remaining = left_to_do(plan) if one_host else plan
    if remaining is not None:
        return Run(remaining.carry_out(callback))
    return Run(Opened.at(plan.folder.path, data=data, own=plan.own))


def left_to_do(plan: P) -> P | None:
    """What is left of a plan, given the run that its folder may hold. None if that has finished.

    A run that another plan began is refused. Of the user's objects, those that the plan holds are
    checked.
    """
    if plan.out is None or not plan.folder.holds_a_run():
        return plan
    folder = plan.folder
    record, where = folder.read_record(), short_path(folder.path)
    if folder.saved_nothing():
        folder.discard_if_unsaved()
        say(f"The run in {where} had saved nothing, so this one replaces it.")
        return plan
    if plan.task != record.task:
        raise plan.refusal(f"of the task {record.task}")
    plan = replace(plan, settings=plan.settings.continuing(record.settings))
    finished = folder.read_summary() is not None
    with quietly():
        dataset = plan.dataset()
    changes = _allowed_changes(plan, dataset.suit(plan.settings), record, finished)
    if other := user_objects.what_differs(record, plan.own):
        raise plan.refusal(f"with another {other}")
    if dataset.digest != record.data_digest:
        raise plan.refusal("on other data, or on this data read or split differently")
    _check_same_digests(plan, record, dataset)

    state = "has finished, so nothing is trained" if finished else "is not finished, so it goes on"
    say(f"{where} holds the run that this call began. It {state}.")
    now = asdict(record.settings)
    if since := [name for name, first in record.began_with.items() if first != now[name]]:
        first = _listed(record.began_with, since)
        say(f"It began with {first}, and was later resumed with {_listed(now, since)}.")
    if finished:
        return None
    return replace(plan, settings=replace(record.settings, **changes), resumes=True)


def _allowed_changes(
    plan: Plan, chosen: Settings, record: Record, finished: bool
) -> dict[str, Any]:
    """The settings to resume the run with. One that would make it another run is refused."""
    asked, now = asdict(chosen.recorded()), asdict(record.settings)
    began = now | record.began_with
    # Where the call leaves the reading to be detected, the data's digest tells if that matters.
    detected = {n for n in chosen.having(Role.READ) if asked[n] == getattr(type(chosen), n)}
    skipped = detected.difference(record.columns).union(chosen.having(Role.DEFAULTS))
    differing = [n for n in asked if n not in skipped and asked[n] not in (now[n], began[n])]
    resumable = set(chosen.having(Role.RESUME | Role.PLACE))
    free = set() if finished else resumable - set(chosen.having(Role.PLAN))
    if not free.issuperset(differing):
        raise plan.refusal(
            f"with {_listed(now, differing)}, where this call has {_listed(asked, differing)}",
            _listed(asked, differing) if resumable.issuperset(differing) else "",
        )
    return {name: getattr(chosen, name) for name in differing + chosen.having(Role.LAUNCH)}


def _check_same_digests(plan: Plan, record: Record, dataset: Dataset) -> None:
    """Those of the user's own optimiser, and of the files that give first weights."""
    digests = user_objects.file_digests(plan.task, plan.settings)
    if plan.own.optimizer:
        job = plan.job(dataset)
        if job.has_other_optimizer(record):
            raise plan.refusal("with another optimiser")
        digests = job.digests
    for name, digest in digests.items():
        if digest == record.digests.get(name):
            continue
        if name in record.digests and name != "optimizer":
            raise plan.refusal(f"that read other content from {getattr(plan.settings, name)}")
        raise plan.refusal(
            f"from another version of qlstm-jax, JAX or Optax, so its {name} cannot be checked "
            "against this call's (qj.load still opens and resumes it)"
        )


def _listed(values: dict[str, Any], names: Iterable[str]) -> str:
    return ", ".join(f"{name}={values[name]!r}" for name in names)
