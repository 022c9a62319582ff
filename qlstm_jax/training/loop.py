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
    finished, save_due = trainer.finished, time.monotonic() + SAVE_SECONDS
    unsaved = None  # what to save if the loss runs away in the next epoch

    def pause() -> bool:
        tally = progress.tally
        watcher.step(progress.epoch, progress.batch, len(trainer.batches), tally.loss, tally.weight)
        return interrupt.requested()

    try:
        while not finished:
            steps_to_save = every - progress.step % every if every else sys.maxsize
            epoch_is_done = trainer.train(steps_to_save, pause)
            record = trainer.end_epoch(interrupt.check) if epoch_is_done else None

            finished, now = trainer.finished, time.monotonic()
            at_checkpoint = bool(every) and progress.step % every == 0
            if finished or at_checkpoint or now >= save_due or (record and watcher.callback):
                checkpoint, unsaved = trainer.snapshot(), None
                save(checkpoint)
                save_due = now + max(SAVE_SECONDS, (time.monotonic() - now) / _SAVE_SHARE)
            elif not trainer.next_epoch_is_sound:
                unsaved = trainer.snapshot()
            if record:
                watcher(dict(record))
            interrupt.check()
    except Interrupted:
        save(trainer.snapshot())
        raise
    except TrainingError:
        if unsaved is not None:
            save(unsaved)
        raise
