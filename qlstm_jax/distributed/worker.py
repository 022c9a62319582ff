"""One process of a team, as ``launch`` starts it: join the others, do the work, and report."""

import functools
import io
import ipaddress
import os
import pickle
import re
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from qlstm_jax.console import command_line, option
from qlstm_jax.distributed import processes
from qlstm_jax.distributed.processes import Team
from qlstm_jax.errors import InputError, Interrupted, PeerLost, TrainingError
from qlstm_jax.training.watching import Epoch

SILENCE_SECONDS = 20
"""A process that sends no heartbeat for this long counts as dead."""


def join(team: Team, rank: int) -> Callable[[], object]:
    """Make JAX's devices those of the whole team. Returns a barrier."""
    import jax
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax

    from qlstm_jax.distributed.agreement import share
    from qlstm_jax.engines.machine.backends import start_backends
    from qlstm_jax.training.mesh import DeviceMesh

    host, _, port = team.coordinator.rpartition(":")
    host = host.strip("[]")
    own = _address_towards(host, int(port))
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.config.update("jax_check_proxy_envs", False)
    jax.distributed.initialize(
        team.coordinator,
        team.size,
        rank,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=SILENCE_SECONDS,
        shutdown_timeout_seconds=SILENCE_SECONDS,
        coordinator_bind_address=team.coordinator if _is_address(host) else None,
    )
    # Left alone, Gloo listens wherever the machine's name leads: beyond loopback for local
    # processes, and on many hosts on loopback only. JAX has no public setting for it.
    client: Any = distributed.global_state.client
    gloo = _jax.make_gloo_tcp_collectives(client, hostname=own)
    factory = functools.partial(xla_bridge.make_cpu_client, gloo)
    xla_bridge.register_backend_factory("cpu", factory, fail_quietly=False)
    start_backends()
    barrier = functools.partial(share, DeviceMesh(jax.devices("cpu")), "")
    barrier()  # Gloo connects at its first use, and then waits only 30 s for a slower process
    return barrier


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return True


def _address_towards(host: str, port: int) -> str:
    """This machine's address on the way to the coordinator. No packet is sent."""
    try:
        family, kind, _, _, there = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(there)
            return probe.getsockname()[0]
    except OSError as error:
        raise InputError(
            f"there is no way to the coordinator {host} ({error.strerror}); give process 0's "
            f"address as {option('coordinator')}"
        ) from None


class _Parent(io.TextIOBase):
    """The launching process. As a stream, it is that process's standard error."""

    def __init__(self, connection: Connection, terminal: bool) -> None:
        self._connection, self._terminal, self._lock = connection, terminal, threading.Lock()

    def isatty(self) -> bool:
        return self._terminal

    def send(self, kind: str, content: object = None) -> None:
        with self._lock:
            self._connection.send((kind, content))

    def write(self, text: str) -> int:
        if not processes.is_follower():
            self.send("text", text)
        return len(text)

    def call_back(self, record: Epoch) -> None:
        self.send("epoch", record)
        if not self._connection.recv():
            raise KeyboardInterrupt


def _portable(error: BaseException) -> BaseException:
    """The error as the launching process should raise it."""
    if isinstance(error, InputError | TrainingError | KeyboardInterrupt):
        return error
    if re.search(r"\b(gloo|nccl)|coordination service", str(error), re.IGNORECASE):
        traceback.print_exception(error, file=sys.__stderr__)
        return PeerLost(str(error).splitlines()[0])
    trace = "".join(traceback.format_exception(error))
    return RuntimeError(f"process {processes.rank} failed:\n{trace}")


def _interrupt_once(number: int, frame: object) -> None:
    """A signal to the whole process group comes twice: directly, and through the parent."""
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    """Run the work that the parent sends."""
    import resource

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on, as SIGTERM
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # JAX stops a survivor by aborting it
    connection = Connection(int(sys.argv[1]))
    team, processes.rank, terminal, flags, calls_back, work = connection.recv()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.stdout = sys.stderr = parent = _Parent(connection, terminal)
    callback = parent.call_back if calls_back and not processes.is_follower() else None
    try:
        barrier = join(team, processes.rank)
        parent.send("joined")
        signal.signal(signal.SIGTERM, _interrupt_once)
        try:
            with command_line(flags):
                outcome = "result", pickle.loads(work)(callback)
        except Interrupted as agreed:
            outcome = "error", agreed
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        barrier()  # process 0 may still be writing
        sys.modules["jax"].distributed.shutdown()
    except BaseException as error:
        outcome = "error", _portable(error)
    parent.send(*outcome)
    os._exit(0)  # after a failure, an orderly exit would wait for the others


if __name__ == "__main__":
    main()
