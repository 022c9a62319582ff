"""A study's members in an executor's workers, which write into the study's folder themselves."""

import itertools
import math
import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, as_completed, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from qlstm_jax.console import command_line, on_command_line, option, quietly, say
from qlstm_jax.distributed.launch import to_send
from qlstm_jax.errors import FolderTaken, InputError, Interrupted, ModelFailed, TrainingError
from qlstm_jax.run.starting import left_to_do
from qlstm_jax.run.studies.grid import Member
from qlstm_jax.run.studies.local import train_one, try_out
from qlstm_jax.run.studies.progress import StudyProgress
from qlstm_jax.training.watching import Watcher

_LOOK_SECONDS = 0.25
_CACHE_SECONDS = 65.0
"""NFS may show a folder as it was up to a minute ago."""
_KILLED = "it killed several workers in turn, perhaps for want of memory"


class _StopFile(Watcher):
    """No executor can stop a call that has begun, so the workers look for a file in the study."""

    def __init__(self, path: Path) -> None:
        self._path, self._seen, self._looked = path, False, -math.inf

    def interrupts(self) -> bool:
        if not self._seen and (now := time.monotonic()) >= self._looked + _LOOK_SECONDS:
            self._seen, self._looked = self._path.exists(), now
        return self._seen

    def send(self, futures: Iterable[Future[str | None]]) -> None:
        """Stop the members, and wait until they have saved.

        None is cancelled first, since Dask would call it done while it still held its folder.
        """
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()
        except OSError:
            say("The runs that workers have begun train on; wait for them, or stop the workers.")
            return
        say("Waiting for the workers to save and stop. Interrupt again to leave them to it.")
        wait(futures)
        self._path.unlink(missing_ok=True)


def train(members: list[Member], executor: Executor, progress: StudyProgress) -> None:
    """Hand out every member, after one of each row has shown there that its model can run."""
    pickles = {m: to_send(replace(m, read=None, resumes=False), "the executor") for m in members}
    futures, stop = {}, _StopFile(members[0].folder.path.with_name(f".stop-{uuid.uuid4().hex}"))

    def submit(work: Callable[..., str | None], *given: object) -> Future[str | None]:
        return executor.submit(_for_reader, on_command_line(), work, *given)

    try:
        for _, row in itertools.groupby(members, lambda member: member.row):
            first = next(row)
            futures[submit(_try_out, pickles[first])] = first
        for future in futures:
            _failure(future)
        futures.clear()
        for member in members:
            futures[submit(_work, pickles[member], stop)] = member
        suspects = []
        for future in as_completed(futures):
            if (failure := _failure(future)) == _KILLED:
                suspects.append(futures[future])
            else:
                _end(futures[future], failure, progress)
        # Dask blames all that a worker was running when it died, so each is tried again alone.
        for member in suspects:
            future = submit(_work, pickles[member], stop)
            futures[future] = member
            _end(member, _failure(future), progress)
    except KeyboardInterrupt:
        stop.send(futures)
        raise
    except (BrokenExecutor, CancelledError) as error:
        raise TrainingError(
            f"the executor has stopped ({str(error) or 'its work was cancelled'}). What was saved "
            "is intact: repeat the study to go on"
        ) from None
    finally:
        for future in futures:
            future.cancel()


def _end(member: Member, failure: str | None, progress: StudyProgress) -> None:
    """Count a member as ended, once this machine can see what its worker wrote."""
    deadline = time.monotonic() + _CACHE_SECONDS
    while failure is None and member.folder.read_summary() is None:
        if time.monotonic() >= deadline:
            raise InputError(
                f"a worker trained {member.name}, but {member.folder.path} does not hold it; put "
                f"{option('out')} on a file system that the workers share with this machine"
            )
        time.sleep(_LOOK_SECONDS)
    progress.ended(member.name, failure)


def _failure(future: Future[str | None]) -> str | None:
    try:
        return future.result()
    except Exception as error:
        if type(error).__name__ != "KilledWorker":  # Dask's, after it has tried again
            raise
        return _KILLED


def _for_reader(types_flags: bool, work: Callable[..., str | None], *given: object) -> str | None:
    """A worker's messages name settings as the caller types them."""
    with command_line(types_flags):
        return work(*given)


def _try_out(pickled: bytes) -> str | None:
    """Only a worker can tell, since it may have a device that the caller lacks."""
    with suppress(ModelFailed):  # each member says so for itself
        try_out(pickle.loads(pickled))
    return None


def _work(pickled: bytes, stop: _StopFile) -> str | None:
    """It may be given out twice, as when a worker has died, and then goes on from the last save.

    A worker that retires may still be training it, and is waited for.
    """
    member = pickle.loads(pickled)
    while not stop.interrupts():
        try:
            if member.folder.holds_a_run():
                with member.folder.locked():  # before the data is read, at each look
                    pass
            with quietly():
                rest = left_to_do(member)
            return None if rest is None else train_one(rest, stop)
        except FolderTaken:
            time.sleep(_LOOK_SECONDS)
        except Interrupted:
            if not stop.interrupts():  # the worker itself got a signal
                raise
    return None


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """The workers of the Dask scheduler at this address."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--dask needs a package that is missing; run `pip install distributed`"
        ) from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({error}); give its address, as "
            "tcp://10.0.0.1:8786"
        ) from None
    with client:
        yield client.get_executor(pure=False)
