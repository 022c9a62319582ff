"""``train``: start a run, or take up the one that the same call began."""

import os
from collections.abc import Collection, Iterable
from dataclasses import asdict, replace
from typing import Any, TypeVar

from qlstm_jax.console import quietly, say, short_path
from qlstm_jax.data.source import Source
from qlstm_jax.distributed import processes
from qlstm_jax.errors import InputError, Miscomputed
from qlstm_jax.run import user_objects
from qlstm_jax.run.handle import Run
from qlstm_jax.run.opened import Opened
from qlstm_jax.run.plan import Plan
from qlstm_jax.settings import Role, declarations
from qlstm_jax.storage.folder import RunFolder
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

    ``task`` is classify, forecast, lm, seq2seq or sequences. The settings are the flags' names,
    and override the TOML file ``config``, which overrides ``preset``. ``circuit`` may be a
    ``Circuit``, ``cell`` a Flax cell's class and ``optimizer`` an Optax transformation.
    ``callback`` gets each epoch's record once it is saved.

    Without ``out``, the run goes into a fresh folder under ``runs/``. With it, the call can be
    repeated: it resumes the run if that was interrupted, and returns it if it has finished. Other
    data or settings are refused there, so nothing trained is ever overwritten.

    >>> import qlstm_jax as qj
    >>> run = qj.train("forecast", "sine", epochs=2)
    >>> len(run.history), list(run.summary["baselines"])
    (2, ['persistence', 'linear'])
    """
    plan = Plan(task, data, out, *user_objects.separate(task, preset, config, settings))
    team = processes.to_start(plan.settings, data)
    one_host = not team or len(team.ranks) == team.size
    rest = remainder(plan) if one_host else plan
    if rest is not None:
        return Run(rest.carry_out(callback))
    folder = RunFolder(out or "")
    return Run(Opened(folder, folder.read_record(), data, *plan.own))


def remainder(plan: P, lacking: Collection[str] = ()) -> P | None:
    """What is left of a plan, given the run that its folder may hold. None if that has finished.

    A run that another plan began is refused. If the plan is ``lacking`` the run's own circuit or
    cell, no model is built, so nothing that needs one is checked.
    """
    if plan.out is None or not (folder := RunFolder(plan.out)).holds_a_run():
        return plan
    record, chosen, where = folder.read_record(), plan.settings, short_path(folder.path)
    if folder.holds_only_a_plan():
        folder.discard_plan()
        say(f"The run in {where} had saved nothing, so this one replaces it.")
        return plan
    finished = folder.read_summary() is not None

    refusal = plan.refusal
    if plan.task != record.task:
        raise refusal(f"of the task {record.task}")
    # Two kinds of default are not what the call says: an older run's, and those that suit the data.
    now, known = asdict(record.settings), declarations(type(chosen))
    older = [n for n, d in known.items() if (now[n], getattr(chosen, n)) == (d.older, d.default)]
    plan = replace(plan, settings=replace(chosen, **{name: now[name] for name in older}))
    reading = {name: getattr(chosen, name) for name in chosen.having(Role.READ)}
    with quietly():  # as this call would read it, since that may give other data
        dataset = replace(plan, settings=replace(plan.settings, **reading)).dataset()
    asked = asdict((chosen := dataset.suit(plan.settings)).recorded())
    differing = [n for n, x in asked.items() if x not in (now[n], record.began_with.get(n, now[n]))]
    resumable = set(chosen.having(Role.RESUME | Role.PLACE))
    free = set() if finished else resumable - set(chosen.having(Role.PLAN))
    if any(name not in free for name in differing):
        raise refusal(
            f"with {_listed(now, differing)}, where this call has {_listed(asked, differing)}",
            _listed(asked, differing) if set(differing) <= resumable else "",
        )
    try:
        if "circuit" not in lacking:
            user_objects.same_circuit(record, plan.circuit)
    except Miscomputed:
        raise
    except InputError:
        raise refusal("with another circuit") from None
    if not (lacking or user_objects.is_same_cell(record, plan.cell, plan.circuit)):
        raise refusal("with another cell")
    if dataset.digest != record.data_digest:
        raise refusal("on other data, or on this data read or split differently")
    digests = user_objects.file_digests(plan.task, chosen)
    if plan.optimizer and not lacking:
        if user_objects.is_other_optimizer(record, job := plan.job(dataset)):
            raise refusal("with another optimiser")
        digests = job.digests
    for name, digest in digests.items():
        if name in record.digests and name != "optimizer" and digest != record.digests[name]:
            raise refusal(f"that read other content from {getattr(chosen, name)}")
        if digest != record.digests.get(name):
            raise refusal(
                f"from another version of qlstm-jax, JAX or Optax, so its {name} cannot be checked "
                "against this call's (qj.load still opens and resumes it)"
            )
    del dataset

    state = "has finished, so nothing is trained" if finished else "is not finished, so it goes on"
    say(f"{where} holds the run that this call began. It {state}.")
    if since := [name for name, first in record.began_with.items() if first != now[name]]:
        first = _listed(record.began_with, since)
        say(f"It began with {first}, and was later resumed with {_listed(now, since)}.")
    changes = {name: getattr(chosen, name) for name in differing + chosen.having(Role.LAUNCH)}
    settings = replace(record.settings, **changes)
    return None if finished else replace(plan, settings=settings, resumes=True)


def _listed(values: dict[str, Any], names: Iterable[str]) -> str:
    return ", ".join(f"{name}={values[name]!r}" for name in names)
