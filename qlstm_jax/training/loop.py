"""The one training loop."""

import sys
import time
from collections.abc import Callable

from qlstm_jax.errors import Interrupted, TrainingError
from qlstm_jax.training.interrupts import Interrupt
from qlstm_jax.training.trainer import Trainer
from qlstm_jax.training.watching import Watcher
from qlstm_jax.training.weights import Checkpoint

SAVE_SECONDS = 5.0
_SAVE_SHARE = 0.05
"""A save holds the whole history, so saves are spaced to take at most this share of the time."""


def fit(
    trainer: Trainer, save: Callable[[Checkpoint], None], watcher: Watcher, interrupt: Interrupt
) -> None:
    """Train to the end, and save on the way.

    A save follows each epoch that ends `SAVE_SECONDS` after the last one, or every epoch if there
    is a callback. Others come every ``checkpoint_every`` steps, at the end, and at any early exit.
    """
    progress, every = trainer.progress, trainer.settings.checkpoint_every
    due, unsaved, finished = time.monotonic() + SAVE_SECONDS, None, trainer.finished

    def pause() -> bool:
        tally = progress.tally
        watcher.step(progress.epoch, progress.batch, len(trainer.batches), tally.loss, tally.weight)
        return interrupt.requested()

    try:
        while not finished:
            steps = every - progress.step % every if every else sys.maxsize
            record = trainer.end_epoch(interrupt.check) if trainer.train(steps, pause) else None
            finished, start = trainer.finished, time.monotonic()
            asked = (every and progress.step % every == 0) or (record and watcher.callback)
            if asked or finished or start >= due:
                checkpoint, unsaved = trainer.snapshot(), None
                save(checkpoint)
                due = start + max(SAVE_SECONDS, (time.monotonic() - start) / _SAVE_SHARE)
            elif not trainer.next_epoch_is_sound:
                unsaved = trainer.snapshot()
            if record:
                watcher(dict(record))
            interrupt.check()
    except Interrupted:
        save(trainer.snapshot())
        raise
    except TrainingError:  # keep what was sound before the loss ran away
        if unsaved is not None:
            save(unsaved)
        raise
