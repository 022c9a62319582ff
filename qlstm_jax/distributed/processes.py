"""Which processes train together, and which of them this is. Imports no JAX.

With ``--nprocs``, the workers compute on the CPU and talk on loopback only. On Linux each gets its
own share of the cores. Each imports, reads and compiles for itself, which costs time and memory. A
script needs no ``__main__`` guard. A DataFrame, a circuit, a cell and an optimiser are sent with
cloudpickle, and the callback runs in your own process. A run does not remember its processes.

On several hosts, each uses all its GPUs through NCCL, or its CPU through Gloo, on ports that those
pick. Processes that differ in settings, cell, engine, data, checkpoint or JAX version are refused.

- Given an IP address, the coordinator listens there alone. Given a name, it listens on every
  interface, and the name must not lead to loopback on its own host.
- Every host needs any word vectors, so let one process download gensim's first.
- The work is done in a child process. If your own code has used JAX on a GPU before, it holds most
  of the card's memory, unless you set ``XLA_PYTHON_CLIENT_PREALLOCATE=false``.
- Unless ``--device cpu`` is given, the compilation cache is off, as hosts must compile together.
- After an interrupt on any host, all stop at the same optimiser step, at most five on, and save.
- ``QLSTM_WORKER_LOGS=1`` shows what XLA, Gloo and NCCL print in the workers.

SLURM's tasks meet on the first node, at a port made from the job's number. The three flags override
what SLURM says, and ``--processes 1`` makes each task a run of its own. A task uses all the cards
that SLURM binds to it, and tasks that see the same cards divide them evenly.
"""

import math
import os
import re
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from qlstm_jax.console import option, say
from qlstm_jax.errors import InputError
from qlstm_jax.settings import Settings

_SLURM_PORTS = range(61440, 2**16)

rank: int | None = None
"""This process's number if it is a worker. ``worker`` sets it, once."""


def is_follower() -> bool:
    """Whether this is a worker other than process 0, which alone prints and writes."""
    return bool(rank)


class Team(NamedTuple):
    """Where ``size`` workers meet, and the ones that this command starts."""

    coordinator: str
    size: int
    ranks: range
    environment: dict[str, str]


def to_start(settings: Settings, data: object = None) -> Team | None:
    """The team that these settings, or SLURM, ask for. None if this process does the work."""
    if rank is not None:
        return None
    hosts = _hosts(settings)
    if hosts is None and settings.nprocs == 1:
        return None
    if isinstance(data, str | os.PathLike) and (
        Path(data).is_fifo() or os.fspath(data).startswith(("/dev/stdin", "/dev/fd/"))
    ):
        raise InputError(f"each process reads the data, so {data} cannot serve; save it to a file")
    if sys.platform == "win32":
        raise InputError("several processes need Linux or macOS; train in one, or use WSL")
    if settings.nprocs == 1:
        return hosts
    if hosts is not None:
        raise InputError(
            f"nprocs starts processes on one machine, but this is one of {hosts.size} that were "
            "started apart; leave it out, and start the command once for each process"
        )
    if settings.device == "gpu":
        raise InputError(
            "nprocs starts CPU processes, and one process uses every GPU by itself; leave it "
            f"out, or pass {option('device', 'cpu')}"
        )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return Team(address, settings.nprocs, range(settings.nprocs), {"JAX_PLATFORMS": "cpu"})


def _hosts(settings: Settings) -> Team | None:
    address, size, number = settings.coordinator, settings.processes, settings.process_id
    if size == 1 and not number:
        return None
    slurm = os.environ
    environment = {"JAX_PLATFORMS": "cpu"}
    if settings.device != "cpu":
        # XLA's GPU compiler shares its tuning among the hosts, and would wait for ever on one that
        # took the program from its cache.
        environment = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    if (tasks := int(slurm.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        first = re.sub(r"\[(\d+)[^]]*]", r"\1", slurm["SLURM_STEP_NODELIST"]).split(",")[0]
        job_port = _SLURM_PORTS[int(slurm["SLURM_JOB_ID"]) % len(_SLURM_PORTS)]
        address = address or f"{first}:{job_port}"
        size, number = size or tasks, int(slurm["SLURM_PROCID"]) if number is None else number
        if settings.device != "cpu" and (cards := _share_of_cards(slurm, tasks)):
            environment["JAX_LOCAL_DEVICE_IDS"] = slurm.get("JAX_LOCAL_DEVICE_IDS", cards)
    if (address, size, number) == (None, None, None):
        return None
    if address is None or size is None or number is None:
        raise InputError(
            f"several hosts need all of {option('coordinator')}, {option('processes')} and "
            f"{option('process_id')}"
        )
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"coordinator is {address!r}, but it must be HOST:PORT, as 10.0.0.1:7070")
    if number >= size:
        raise InputError(f"process_id is {number}, but it must be less than processes ({size})")
    return Team(address, size, range(number, number + 1), environment)


def _share_of_cards(slurm: Mapping[str, str], tasks: int) -> str | None:
    """This task's places in CUDA_VISIBLE_DEVICES, if the node's other tasks see the same cards.

    None where it takes all that it sees, as when SLURM has bound cards to each task.
    """
    seen = len(re.findall(r"[^,]+", slurm.get("CUDA_VISIBLE_DEVICES", "")))
    place = int(slurm["SLURM_LOCALID"])
    neighbours = _tasks_on_this_node(slurm, tasks)
    on_node = int(slurm.get("SLURM_GPUS_ON_NODE", 0))
    if neighbours == 1 or seen < on_node or str(seen) == slurm.get("SLURM_GPUS_PER_TASK"):
        return None
    if 0 < on_node < neighbours and place == 0:
        say(
            f"Warning: {neighbours} tasks share this node's {on_node} GPU(s), but each needs its "
            f"own; start fewer tasks, or pass {option('device', 'cpu')}."
        )
    each = seen // max(neighbours, place + 1)
    return ",".join(map(str, range(place * each, (place + 1) * each))) or None


def _tasks_on_this_node(slurm: Mapping[str, str], tasks: int) -> int:
    """SLURM writes ``4(x2),3`` for four tasks on each of two nodes, and three on the last."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", slurm.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    if not counts:
        return math.ceil(tasks / int(slurm["SLURM_STEP_NUM_NODES"]))
    return counts[int(slurm.get("SLURM_NODEID", 0))]


def cores() -> list[int]:
    """The cores that this process may use. XLA starts a thread for each."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))
