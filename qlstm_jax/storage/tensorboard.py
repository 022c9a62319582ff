"""TensorBoard logs: a copy of ``metrics.jsonl``, with the epoch as the step.

The tags are ``train/loss``, ``train/seconds``, ``validation/loss`` and ``validation/FIGURE``. The
viewer is a separate package. Resuming writes the log anew, so ``qlstm resume RUN --tensorboard``
gives one to a run that had none. Such epochs carry the time of that resume, so plot by step.
"""

import importlib.util
import struct
import time
from pathlib import Path

from qlstm_jax.console import option
from qlstm_jax.errors import InputError
from qlstm_jax.settings import Settings
from qlstm_jax.storage.writing import writing
from qlstm_jax.training.watching import Epoch

_NAME = "events.out.tfevents.{}.qlstm"
_TAGS = {"seconds": "train/seconds", "train_loss": "train/loss", "val_loss": "validation/loss"}


def check_installed(settings: Settings) -> None:
    """Refuse the setting without its package, before any work is done."""
    if settings.tensorboard and importlib.util.find_spec("tensorboardX") is None:
        raise InputError(
            "TensorBoard logs need a package that is missing; run `pip install tensorboardX`, or "
            f"pass {option('tensorboard', False)}"
        )


def append(directory: Path, records: list[Epoch], anew: bool) -> None:
    """Add epochs to the log, or write it ``anew`` from a checkpoint's history.

    So each epoch is there once, whenever the run was killed and whenever logging was turned on.
    """
    # SummaryWriter writes from a thread, which would lose epochs to a kill and hide a full disk.
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    old = sorted(directory.glob(_NAME.format("*")))
    path = directory / _NAME.format(time.time_ns()) if anew or not old else old.pop()
    events = [] if path.exists() else [Event(file_version="brain.Event:2")]
    for record in records:
        events.append(Event(wall_time=time.time(), step=record["epoch"]))
        for name, value in record.items():
            if name != "epoch" and value is not None:
                tag = _TAGS.get(name, f"validation/{name}")
                events[-1].summary.value.add(tag=tag, simple_value=value)
    with writing(path):
        directory.mkdir(exist_ok=True)
        for stale in old:
            stale.unlink()
        with path.open("ab") as file:
            for data in (event.SerializeToString() for event in events):
                for piece in (struct.pack("<Q", len(data)), data):
                    file.write(piece + struct.pack("<I", masked_crc32c(piece)))
