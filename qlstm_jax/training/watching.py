"""How the loop tells of its progress. Imports no JAX."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

Epoch = dict[str, Any]
"""An epoch's record: its number, seconds, losses and validation figures."""
Callback = Callable[[Epoch], object]


class Watcher:
    """Is told of the progress. A subclass shows it, and passes each epoch on to ``callback``."""

    callback: Callback | None = None
    """With one, every epoch is saved before it is told of."""

    def begins(self, folder: Path, epochs: int) -> None:
        """Training begins in this run folder. The data may have chosen the number of epochs."""

    def step(self, epoch: int, batch: int, batches: int, loss: float, weight: float) -> None:
        """A step is done. ``loss`` and ``weight`` are sums over the epoch, a few steps late."""

    def __call__(self, record: Epoch) -> None:
        """An epoch is done."""

    def interrupts(self) -> bool:
        """Whether to stop as on a signal, which itself reaches the main thread only."""
        return False
