"""Orbax checkpoints. Each holds the latest state, the best weights and the history together.

So any one that passes its checksums is a whole, consistent run, and the one before is a fallback.

``checkpoints/epoch-E-batch-B/`` is the state after E whole epochs and B more batches. It is written
under a temporary name, and renamed once it is whole.

- ``arrays/`` holds ``best.NAME`` for each trained array, ``fixed.NAME`` for each untrained one, and
  ``packed``: the bytes of the latest weights, the optimiser's state, any state carried between
  batches and any running mean of the weights.
- ``progress.json`` holds the position, the best epoch, the running sums, the history, and the
  ``layout`` of ``packed`` as names, types and shapes in order.
- ``SHA256SUMS`` is checked before anything is read. Files that it does not list are ignored.

There is no random state to save: the order of the data depends only on the seed and the epoch, and
dropout on the seed, the optimiser step and the example. Saves are spaced so as to take at most a
twentieth of the time, but with a ``callback`` every epoch is saved.

Resuming renames a damaged checkpoint to ``*.damaged``, and refuses the run if both are damaged.
With no checkpoint yet, it starts from the beginning. A kill while the data is still being read
leaves no run, so repeat ``train``.
"""

import hashlib
import json
import logging
import math
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from qlstm_jax.console import say
from qlstm_jax.engines.machine.backends import start_backends
from qlstm_jax.errors import InputError
from qlstm_jax.storage.folder import newest_first
from qlstm_jax.storage.writing import rename, writing
from qlstm_jax.training.weights import Arrays, Checkpoint

KEEP = 2
_SUMS = "SHA256SUMS"
_GROUPS = ("latest", "best", "fixed")


def save(directory: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint, and only then drop the oldest. A failure raises at once."""
    path = directory / "epoch-{epoch:04d}-batch-{batch:06d}".format(**checkpoint.progress)
    if path.exists():  # nothing has happened since the last save
        return
    draft = path.with_suffix(".tmp")
    logging.getLogger("absl").addFilter(_is_news)
    with writing(path, Exception):  # Orbax and TensorStore report a full disk under several types
        try:
            _sweep(directory)
            _write(draft, checkpoint)
            rename(draft, path)
            for old in newest_first(directory)[KEEP:]:
                rename(old, old.with_suffix(".tmp"))  # so that nobody meets one half deleted
        finally:
            _sweep(directory)


def _is_news(record: logging.LogRecord) -> bool:
    """Orbax's threads log a traceback for a failed write that ``save`` goes on to report."""
    return record.levelno < logging.ERROR or f".tmp{os.sep}arrays" not in record.getMessage()


def restore(directory: Path, repair: bool = False) -> Checkpoint | None:
    """The newest checkpoint that is intact, or None if none was ever finished.

    With ``repair``, for the holder of the run's lock, damaged ones are renamed out of the way.
    """
    start_backends()  # or a plug-in's failure would pass for a damaged checkpoint
    damaged: list[Path] = []
    for path in newest_first(directory):
        try:
            checkpoint = _read(path)
        except Exception:
            if path.exists():
                raise
            checkpoint = None
        if not path.exists():  # a run in progress has moved on
            return restore(directory, repair)
        if checkpoint is None:
            damaged.append(path)
            continue
        for bad in damaged:
            say(f"Warning: the checkpoint {bad} is damaged; using the earlier {path.name}.")
            if repair:
                shutil.rmtree(bad.with_suffix(".damaged"), ignore_errors=True)
                rename(bad, bad.with_suffix(".damaged"))
        return checkpoint
    if damaged:
        raise InputError(
            f"every checkpoint in {directory} is damaged; restore them from a copy, or delete "
            "that folder and resume to train from the start"
        )
    return None


def _write(path: Path, checkpoint: Checkpoint) -> None:
    arrays = {
        f"{group}.{name}": array
        for group in _GROUPS
        for name, array in getattr(checkpoint, group).items()
    }
    # Orbax takes about a millisecond an array, longer than a small model's step, and refuses empty
    # ones. So those, and what only resuming needs, go into a single one.
    names = [name for name, a in arrays.items() if name.startswith("latest.") or not a.size]
    layout = [(name, arrays[name].dtype.name, arrays[name].shape) for name in names]
    arrays["packed"] = np.frombuffer(b"".join(arrays.pop(n).tobytes() for n in names), np.uint8)
    with _checkpointer() as checkpointer:
        checkpointer.save(path / "arrays", args=ocp.args.PyTreeSave(arrays))
    # Orbax notes here where it wrote, and never reads that back. A run does not name its folder.
    (path / "arrays" / "commit_success.txt").write_text("Checkpoint commit was successful")
    (path / "progress.json").write_text(json.dumps({**checkpoint.progress, "layout": layout}))
    files = sorted((file for file in path.rglob("*") if file.is_file()), key=Path.as_posix)
    files = [file for file in files if not file.name.startswith(".")]  # copying may lose those
    (path / _SUMS).write_bytes(_checksums(path, files))
    for file in [*files, path / _SUMS]:  # on the disk before an older checkpoint goes
        with file.open("ab") as opened:
            os.fsync(opened.fileno())


def _read(path: Path) -> Checkpoint | None:
    """None if the files are not the ones that were written. Orbax never sees damaged bytes."""
    try:
        sums = (path / _SUMS).read_bytes()
        listed = [path / os.fsdecode(line.partition(b"  ")[2]) for line in sums.splitlines()]
        present = {file for file in path.rglob("*") if file.is_file()}
        # Files that are not listed are a file manager's. A list cut short has lost its last line.
        if listed[-1:] != [path / "progress.json"] or not present.issuperset(listed):
            return None
        if sums != _checksums(path, listed):
            return None
    except PermissionError as error:
        raise InputError(f"cannot read {error.filename}; check its permissions") from None
    except OSError:
        return None
    progress = json.loads((path / "progress.json").read_text())
    with _checkpointer() as checkpointer:
        arrays = checkpointer.restore(path / "arrays", args=ocp.args.PyTreeRestore())
    packed, offset = arrays.pop("packed"), 0
    for name, dtype, shape in progress.pop("layout"):
        arrays[name] = np.frombuffer(packed, dtype, math.prod(shape), offset).reshape(shape)
        offset += arrays[name].nbytes
    groups: dict[str, Arrays] = {group: {} for group in _GROUPS}
    for full_name, array in arrays.items():
        group, _, name = full_name.partition(".")
        groups[group][name] = array
    return Checkpoint(**groups, progress=progress)


def _checkpointer() -> ocp.Checkpointer:
    """Every process of a team holds the whole state, so each acts alone and waits for no other."""
    this = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=this, active_processes={this})
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksums(path: Path, files: list[Path]) -> bytes:
    """As ``sha256sum`` prints them."""
    lines = []
    for file in files:
        with file.open("rb") as opened:
            digest = hashlib.file_digest(opened, "sha256").hexdigest()
        lines.append(f"{digest}  {file.relative_to(path).as_posix()}\n")
    return os.fsencode("".join(lines))


def _sweep(directory: Path) -> None:
    """Delete dropped checkpoints, and what a killed or failed save left behind."""
    for path in directory.glob("epoch-*.tmp"):
        shutil.rmtree(path, ignore_errors=True)
