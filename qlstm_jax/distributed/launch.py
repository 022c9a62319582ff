"""Start workers, speak for them, and see that none outlives the others. Imports no JAX.

The user's own process never joins the team. So a notebook that has used JAX can still start one,
and when JAX aborts the survivors of a dead worker, somebody is left to say what happened.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from qlstm_jax.console import command, on_command_line, option, say, stream
from qlstm_jax.distributed.processes import Team, cores
from qlstm_jax.errors import InputError, Interrupted, PeerLost, TrainingError
from qlstm_jax.training.interrupts import Interrupt
from qlstm_jax.training.watching import Callback

Result = TypeVar("Result")

_GRACE_SECONDS = 2.0
"""How long the first failure waits for others, one of which may be its cause."""


def launch(
    team: Team, work: Callable[[Callback | None], Result], callback: Callback | None
) -> Result:
    """Run ``work(callback)`` in each of this command's workers, and return the first one's result.

    The callback itself runs here, for process 0.
    """
    pickled = to_send(work, "other processes", ", or train in one process")
    if len(team.ranks) > len(cores()):
        say(f"Warning: {team.size} processes share {len(cores())} cores; fewer would be faster.")
    if len(team.ranks) < team.size and team.ranks[0] == 0:
        say(f"Waiting for {team.size} processes to meet at {team.coordinator}.")
        say(f"To train in this one alone, pass {option('processes', 1)}.")
    workers: list[_Worker] = []
    with Interrupt() as interrupt:
        try:
            for rank in team.ranks:  # one by one, so that those begun are closed if another fails
                workers.append(_Worker(team, rank))
            terminal = sys.stderr.isatty() or "ipykernel" in sys.modules
            reader = terminal, on_command_line()
            for worker in workers:
                worker.send((team, worker.rank, *reader, callback is not None, pickled))
            _attend(workers, callback, interrupt.requested)
        finally:
            for worker in workers:
                worker.close()
    if errors := [worker.error for worker in workers if worker.error is not None]:
        raise min(errors, key=lambda error: isinstance(error, PeerLost))
    interrupt.check()
    return workers[0].result


def to_send(work: object, receiver: str, other_remedy: str = "") -> bytes:
    """Work that holds the user's own objects, pickled for another process."""
    try:
        return cloudpickle.dumps(work)
    except Exception as error:
        raise InputError(
            f"your circuit, cell, optimiser or data cannot be sent to {receiver} ({error}); "
            f"let it refer to no open file, lock or connection{other_remedy}"
        ) from None


def _attend(
    workers: list["_Worker"], callback: Callback | None, interrupted: Callable[[], bool]
) -> None:
    """Serve the workers until all have ended, or one has failed."""
    running = {worker.connection: worker for worker in workers}
    deadline, told = float("inf"), False
    while running and time.monotonic() < deadline:
        if interrupted() and not told:
            told = True
            for worker in workers:
                worker.process.terminate()
        for worker in [running[ready] for ready in wait(running, 0.1)]:  # type: ignore[index]
            if not worker.serve(callback):
                del running[worker.connection]
            if worker.error is not None and not isinstance(worker.error, Interrupted):
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)


class _Worker:
    """One child process. It ends when its standard input closes, so also when this one dies."""

    def __init__(self, team: Team, rank: int) -> None:
        self.team, self.rank, self.joined = team, rank, False
        self.result: Any = None
        self.error: BaseException | None = None
        self.connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        paths = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "qlstm_jax.distributed.worker", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=2 if os.environ.get("QLSTM_WORKER_LOGS") else self._log,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                # An empty grpc_proxy keeps the way to the coordinator clear of any web proxy.
                env=os.environ | team.environment | {"PYTHONPATH": paths, "grpc_proxy": ""},
            )
        if hasattr(os, "sched_setaffinity"):  # before it is sent its work, and starts threads
            every, place, count = cores(), team.ranks.index(rank), len(team.ranks)
            first, last = len(every) * place // count, len(every) * (place + 1) // count
            os.sched_setaffinity(self.process.pid, every[first : max(last, first + 1)])

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `serve` reports the death
            self.connection.send(message)

    def serve(self, callback: Callback | None) -> bool:
        """Act on one message. False once the worker has nothing more to say."""
        try:
            kind, content = self.connection.recv()
        except (EOFError, OSError):
            kind, content = "error", self._cause_of_death()
        if kind == "joined":
            self.joined = True
        elif kind == "text":
            print(content, end="", file=stream(content), flush=True)
        elif kind == "epoch" and callback is not None:
            try:
                callback(content)
                self.send(True)
            except KeyboardInterrupt:
                self.send(False)
        elif kind == "result":
            self.result = content
        elif kind == "error":
            self.error = content
        return kind not in ("result", "error")

    def _cause_of_death(self) -> BaseException:
        status = self.process.wait()
        if -status in (signal.SIGINT, signal.SIGTERM):  # before it had anything to save
            return KeyboardInterrupt()
        self._log.seek(0)
        if status == -signal.SIGABRT and b"JAX distributed service" in self._log.read():
            return PeerLost() if self.joined else self._never_met()
        if not self.joined and status in (-signal.SIGABRT, -signal.SIGSEGV):
            return self._never_met()
        how = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"
        advice = (
            f"If memory ran out, use a larger {option('accumulate')} or fewer processes"
            if status == -signal.SIGKILL
            else "QLSTM_WORKER_LOGS=1 shows the workers' own output"
        )
        return TrainingError(
            f"process {self.rank} of {self.team.size} {how}, so training stopped. What was saved "
            f"is intact: continue with {command('resume')}. {advice}"
        )

    def _never_met(self) -> TrainingError:
        return TrainingError(
            f"the {self.team.size} processes did not meet at {self.team.coordinator}; start them "
            f"within five minutes, each with its own {option('process_id')}, and check that this "
            "is a free port on process 0's host that the others can reach"
        )

    def close(self) -> None:
        with self.process, self.connection, self._log:
            self.process.kill()
