"""How the processes of a team tell each other things. All make the same calls in the same order."""

import hashlib
from collections import deque

import jax
import numpy as np

from qlstm_jax.errors import InputError
from qlstm_jax.training.interrupts import Interrupt
from qlstm_jax.training.mesh import STEPS_AHEAD, DeviceMesh
from qlstm_jax.training.watching import Watcher

_NOTE_BYTES = 8192


def _exchange(mesh: DeviceMesh, row: np.ndarray) -> jax.Array:
    """For each device, the row that its process gave. This does not wait for the others."""
    return mesh.gather(mesh.divide(np.tile(row, (mesh.count, 1))))


def stopping_together(mesh: DeviceMesh, watcher: Watcher) -> Interrupt:
    """An `Interrupt` on which all stop, once any has had a signal or been told to by its watcher.

    All learn it at the same call: `STEPS_AHEAD` calls late, so that none waits for its device.
    """
    rounds = deque[jax.Array]()

    def vote(signalled: bool) -> bool:
        yes = signalled or watcher.interrupts()
        if mesh.processes == 1:
            return yes
        rounds.append(_exchange(mesh, np.array([yes], np.uint8)))
        return len(rounds) > STEPS_AHEAD and bool(np.asarray(rounds.popleft()).any())

    return Interrupt(vote)


def share(mesh: DeviceMesh, note: str) -> list[str]:
    """The short note that each process gave, once they all have."""
    if mesh.processes == 1:
        return [note]
    padded = note.encode(errors="surrogateescape").ljust(_NOTE_BYTES, b"\0")
    rows = np.asarray(_exchange(mesh, np.frombuffer(padded, np.uint8)))
    notes = {d.process_index: row.tobytes() for d, row in zip(mesh.devices, rows, strict=True)}
    return [notes[p].rstrip(b"\0").decode(errors="surrogateescape") for p in sorted(notes)]


def check_alike(mesh: DeviceMesh, facts: dict[str, object]) -> None:
    """Refuse processes that would not take the same steps, because one of these facts differs."""
    if mesh.processes == 1:
        return
    for name, fact in facts.items():
        digests = share(mesh, hashlib.sha256(ascii(fact).encode()).hexdigest())
        if odd := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
            raise InputError(
                f"processes 0 and {odd[0]} differ in their {name}; give every host the same "
                "command, packages, data and, to resume, run folder"
            )
