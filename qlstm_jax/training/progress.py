"""How far training has come, and which examples come next."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from qlstm_jax.settings import Settings
from qlstm_jax.tasks.protocol import Examples
from qlstm_jax.training import optimizers
from qlstm_jax.training.watching import Epoch


@dataclass
class Tally:
    """Sums over the part of the current epoch that is done."""

    loss: float = 0.0
    weight: float = 0.0
    seconds: float = 0.0


@dataclass
class Progress:
    """With the seed, this fixes the data order and the dropout: no random state is kept."""

    epoch: int = 0
    """How many epochs are done."""
    batch: int = 0
    """How many steps of the current epoch are done."""
    step: int = 0
    """How many steps are done in all."""
    best_epoch: int = 0
    """Counted from 1, so 0 means that there is none yet."""
    tally: Tally = field(default_factory=Tally)
    history: list[Epoch] = field(default_factory=list)


class Order(NamedTuple):
    """An epoch's batches of example numbers, and an `optimizers.Schedule` for each."""

    batches: list[Int[np.ndarray, " n"]]
    schedule: Float[np.ndarray, "batches schedule"]


class Orders:
    """Each epoch's `Order`, which is drawn once and kept until that epoch is over."""

    def __init__(self, examples: Examples, batch_size: int, settings: Settings) -> None:
        self._examples, self._batch_size, self._settings = examples, batch_size, settings
        self._drawn: dict[int, Order] = {}

    def __call__(self, progress: Progress, ahead: int = 0) -> Order:
        """That of the current epoch, or of one further ahead if all have as many batches."""
        epoch = progress.epoch + ahead
        if epoch not in self._drawn:
            self._drawn = {e: order for e, order in self._drawn.items() if e >= progress.epoch}
            rng = np.random.default_rng([self._settings.seed, epoch])
            batches = self._examples.batches(self._batch_size, rng)
            first_step = progress.step - progress.batch + ahead * len(batches)
            schedule = optimizers.schedule(self._settings, epoch, first_step, len(batches))
            self._drawn[epoch] = Order(batches, schedule)
        return self._drawn[epoch]
