"""All that the training loop knows of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Float, Int, Key

Part = dict[str, Any]
"""The arrays of the examples that one device takes in one pass."""


class Examples(Protocol):
    """One split of the data, as examples numbered from 0.

    Add a method ``on_device() -> OnDevice | None`` where every batch has one shape, only the last
    is short, and the task carries no state. Training then takes many steps in each compiled call.
    """

    def __len__(self) -> int: ...

    def batches(self, size: int, rng: np.random.Generator | None) -> list[Int[np.ndarray, " n"]]:
        """One epoch's example numbers, at most ``size`` a batch; no ``rng`` means evaluation."""

    def collate(self, ids: Int[np.ndarray, "parts size"]) -> Part:
        """NumPy arrays with a leading ``parts`` axis. An id of -1 is a filler, of weight 0.

        The result depends on ``ids`` alone, and has few distinct shapes for one ``ids.shape``.
        """

    def tokens(self, ids: Int[np.ndarray, " n"]) -> int:
        """How many real time steps these examples hold."""


class OnDevice(NamedTuple):
    """A split as arrays that stay on the device, and how a batch is cut from them there."""

    arrays: dict[str, np.ndarray]
    cut: Callable[[Part, Int[Array, "parts size"]], Part]
    """``cut(arrays, ids)`` is ``collate(ids)`` under ``jit``. Runs on other data share the compiled
    program, so whatever it needs of the data must be in ``arrays``."""


class TrainingPass(NamedTuple):
    """What makes a training pass differ from an evaluation."""

    keys: Key[Array, " size"]
    """A key for each example, from the seed, the step and the example's number alone."""
    progress: Float[Array, ""]
    """The share of the planned steps that is done."""


class Result(NamedTuple):
    """What a task makes of one part. A batch's loss is ``loss.sum() / weight.sum()``."""

    loss: Float[Array, " size"]
    weight: Float[Array, " size"]
    outputs: dict[str, Array]
    """Rows for ``metrics``, one an example, of one shape in every batch of a split."""
    carry: Any = None


class Objective(ABC):
    """A task's loss and figures."""

    def initial_carry(self, model: Any, size: int) -> Any:
        """State that passes from each batch to the next in a pass, a row an example, or None."""
        return None

    @abstractmethod
    def forward(self, model: Any, part: Part, carry: Any, training: TrainingPass | None) -> Result:
        """Run the model on one part, under ``jit``; ``training`` is None in evaluation."""

    @abstractmethod
    def metrics(self, examples: Any, outputs: Part, loss: float) -> dict[str, Any]:
        """The task's figures other than the loss, from the outputs in the examples' own order.

        Once a run has finished, a figure may be a dict of numbers.
        """
