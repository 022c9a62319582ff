"""A study's members side by side in this process, a thread each. Compiled calls free the GIL."""

import itertools
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from qlstm_jax.console import quietly, say
from qlstm_jax.distributed.processes import cores
from qlstm_jax.errors import InputError, ModelFailed
from qlstm_jax.run.studies.grid import Member
from qlstm_jax.run.studies.progress import StudyProgress
from qlstm_jax.training.interrupts import Interrupt
from qlstm_jax.training.watching import Watcher

if TYPE_CHECKING:
    from qlstm_jax.run.fitting import Job

WIDEST = 32
"""The most models in one call."""
_THREADS_A_CORE = 2
"""A tiny run waits for the disk about as long as it computes."""
_MEMORY_SHARE = 0.25
"""Of the device's memory, for the steps that run at once."""
_TINY_BYTES = 2**27
"""Models train in one call only if an epoch's batches hold no more, since each needs its memory."""


def train_one(member: Member, watcher: Watcher) -> str | None:
    """Train a member to its end. Returns why it failed, if it did."""
    try:
        with quietly():
            member.train(watcher)
    except ModelFailed as error:
        return error.args[0]  # as written, since a worker does not know who will read it
    finally:
        if member.lockstep is not None:
            member.lockstep.leave(member.place % member.lockstep.width)
    return None


def try_out(member: Member) -> "Job":
    """Build a member's model, and name the member if that is refused."""
    try:
        with quietly():
            return member.job(member.dataset())
    except InputError as error:
        raise InputError(f"{member.name}: {error.args[0]}") if member.row else error from None


def in_lockstep(job: "Job") -> bool:
    """A GPU runs one call at a time, so tiny models share each. A CPU runs them apart."""
    from qlstm_jax.training.many_steps import ManySteps

    if job.device.platform == "cpu" or not isinstance(job.trainer, ManySteps):
        return False
    return job.trainer.example_bytes * len(job.splits.train) <= _TINY_BYTES


def train(members: list[Member], progress: StudyProgress) -> None:
    """Train them all, after one of each row has shown that its model can run."""
    rows = [list(row) for _, row in itertools.groupby(members, lambda member: member.row)]
    apart, together, said = [], [], set()
    threads = _THREADS_A_CORE * len(cores())
    for row in rows:
        job = try_out(row[0])
        if job.placement not in said:
            said.add(job.placement)
            say(job.placement)
        if in_lockstep(job):
            together += _lockstep_groups(row)
            continue
        apart += row
        if job.trainer.mesh.count > 1:  # each run takes every device
            threads = 1
        else:
            with suppress(ModelFailed):  # each member says so for itself
                share_of_one = max(job.compile(), 1e-9)
                threads = min(threads, max(int(_MEMORY_SHARE / share_of_one), 1))
    for group in together:
        _side_by_side(group, len(group), progress)
    _side_by_side(apart, threads, progress)


def _lockstep_groups(row: list[Member]) -> list[list[Member]]:
    from qlstm_jax.training.lockstep import Lockstep

    width, groups = min(row[0].seeds, WIDEST), []
    for _, group in itertools.groupby(row, lambda member: member.place // width):
        lockstep = Lockstep(width)
        groups.append([replace(member, lockstep=lockstep) for member in group])
    return groups


def _side_by_side(members: list[Member], threads: int, progress: StudyProgress) -> None:
    """On a signal or an error, the members that have begun save and stop, and no other begins."""
    waiting, running = iter(members), dict[Future[str | None], Member]()
    with Interrupt() as interrupt, ThreadPoolExecutor(threads) as pool:
        try:
            while True:
                for member in itertools.islice(waiting, threads - len(running)):
                    running[pool.submit(train_one, member, progress)] = member
                if not running:
                    return
                for future in wait(running, 0.1, FIRST_COMPLETED).done:
                    progress.ended(running.pop(future).name, future.result())
                interrupt.check()
        except BaseException:
            progress.stop.set()
            raise
