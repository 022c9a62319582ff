"""What the tasks share that answer at every step: their batches, last layers, loss and figures."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, Key, Shaped

from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.cells import Cell
from qlstm_jax.nn.cells.mapped import MappedCell
from qlstm_jax.nn.embedding import dropout
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.maps import linear
from qlstm_jax.tasks.base import D, Figures, S, Splits, Task, filled_batches, shuffled_batches
from qlstm_jax.tasks.protocol import OnDevice, Part, Result, TrainingPass

_ROUND_WINDOW = 16
_NARROW = 12
"""Wider inputs are scaled down: Adam moves every weight alike, and an angle must not spin."""


def usual_window(lengths: Int[np.ndarray, " sequences"], most: int) -> int:
    """One that holds most of these sequences whole, and pads few of them by much."""
    wanted = min(lengths.max(), 2 * np.median(lengths), most)
    return _ROUND_WINDOW * math.ceil(wanted / _ROUND_WINDOW)


@dataclass(frozen=True, eq=False)
class Steps:
    """Sequences end to end, a row for each step. An example is a piece of at most ``window`` rows.

    The pieces of a longer sequence overlap by half, and each step is answered in just one: with at
    least half a window before it, or if the cell reads ``both_ways`` a quarter on either side. They
    are counted from the sequence's start, so later rows never move an earlier row's piece.
    """

    inputs: Shaped[np.ndarray, "rows width"]
    targets: Shaped[np.ndarray, " rows"]
    scored: Bool[np.ndarray, " rows"]
    """The rows to answer for. The others are only read."""
    lengths: Int[np.ndarray, " sequences"]
    window: int
    both_ways: bool

    @cached_property
    def owners(self) -> Int[np.ndarray, " rows"]:
        """Each row's sequence."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def truth(self) -> Shaped[np.ndarray, " scored"]:
        return self.targets[self.scored]

    @cached_property
    def pieces(self) -> dict[str, Int[np.ndarray, " examples"]]:
        """Each one's first row and length, and the rows that it answers for, if any is scored."""
        after = self.window // 4 if self.both_ways else 0
        before = self.window // 2 - after
        stride, ends = self.window - before - after, np.cumsum(self.lengths)
        counts = 1 + np.ceil(np.maximum(self.lengths - self.window, 0) / stride).astype(int)
        whose = np.repeat(np.arange(len(counts)), counts)
        nth = places(counts)
        starts = (ends - self.lengths)[whose] + nth * stride
        firsts = starts + before * (nth > 0)
        pieces = {
            "starts": starts,
            "lengths": np.minimum(ends[whose] - starts, self.window),
            "firsts": firsts,
            "stops": np.append(firsts[1:], ends[-1]),
        }
        wanted = np.logical_or.reduceat(self.scored, firsts)
        return {name: column[wanted].astype(np.int32) for name, column in pieces.items()}

    def __len__(self) -> int:
        return len(self.pieces["starts"])

    def batches(self, size: int, rng: np.random.Generator | None) -> list[np.ndarray]:
        return shuffled_batches(len(self), size, rng)

    def tokens(self, ids: np.ndarray) -> int:
        return int(self.pieces["lengths"][ids].sum())

    def on_device(self) -> OnDevice:
        rows = {"inputs": self.inputs, "targets": self.targets, "scored": self.scored}
        return OnDevice(rows | self.pieces | {"steps": np.arange(self.window)}, _cut)

    def collate(self, ids: np.ndarray) -> Part:
        return _cut(self.on_device().arrays, ids)

    @cached_property
    def answered(self) -> Bool[np.ndarray, "examples window"]:
        """The places of the scored rows. They pick those rows' outputs, in the rows' order."""
        return _rows(self.on_device().arrays, np.arange(len(self)))[2]


def places(lengths: Int[np.ndarray, " sequences"]) -> Int[np.ndarray, " rows"]:
    """Each row's place in its sequence, from 0."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _rows(arrays: Part, ids: Any) -> tuple[Any, Any, Any]:
    """Each place's row, whether it has one, and whether that is scored here."""
    real = (arrays["steps"] < arrays["lengths"][ids][..., None]) & (ids >= 0)[..., None]
    rows = (arrays["starts"][ids][..., None] + arrays["steps"]) * real
    own = (arrays["firsts"][ids][..., None] <= rows) & (rows < arrays["stops"][ids][..., None])
    return rows, real, real & own & arrays["scored"][rows]


def _cut(arrays: Part, ids: Any) -> Part:
    """These pieces, padded with zeros. It takes NumPy's arrays or JAX's."""
    rows, real, scored = _rows(arrays, ids)
    return {
        "inputs": arrays["inputs"][rows] * real[..., None],
        "lengths": arrays["lengths"][ids] * (ids >= 0),
        "targets": arrays["targets"][rows],
        "scored": scored,
    }


class StepHead(nnx.Module):
    """Recurrent layers, and a linear map of each step's state and that step's own input."""

    def __init__(
        self, blueprint: Blueprint, inputs: int, outputs: int, both_ways: bool, rngs: nnx.Rngs
    ) -> None:
        self.rnn = blueprint.stack(inputs, rngs, both_ways)
        for cell in self.rnn.cells:
            if isinstance(cell, Cell):
                cell.silence_feedback()
            if isinstance(cell, MappedCell):  # angles that start near π/2 are read almost linearly
                cell.input_map.kernel[...] /= 2
        self.head = linear(self.rnn.out_features + inputs, outputs, rngs)
        self.head.kernel[...] = self.head.kernel[...].at[-inputs:].set(0)
        self.dropout = blueprint.settings.dropout

    def answer(
        self,
        x: Float[Array, "batch time inputs"],
        lengths: Int[Array, " batch"],
        keys: Key[Array, " batch"] | None = None,
    ) -> Float[Array, "batch time outputs"]:
        x *= min(1, math.sqrt(_NARROW / x.shape[-1]))
        states = self.rnn(x, Layout.padded(lengths, x.shape[1]))[1]
        read = jnp.concatenate([states, x], axis=-1)
        return self.head(read if keys is None else dropout(read, self.dropout, keys))


class PerStep(Task[S, D]):
    """Its model takes a part and any keys, and gives logits or a standardised number at each step.

    ``fitted`` holds the ``classes``, or None. A target past them is a class that training lacked:
    it has no loss, and every answer to it is wrong.
    """

    @property
    def label_smoothing(self) -> float:
        return self.settings.label_smoothing  # type: ignore[attr-defined]

    @property
    def classes(self) -> list[str] | None:
        return self.fitted["classes"]

    def kept(self, outputs: Any) -> Part:
        """What `figures` needs of the model's outputs, which are NumPy's or JAX's."""
        return {"predicted": outputs.argmax(axis=-1) if self.classes else outputs[..., 0]}

    @abstractmethod
    def figures(self, examples: Any, answers: Part) -> Figures:
        """From what was `kept` for each scored row."""

    def forward(self, model: Any, part: Part, carry: None, training: TrainingPass | None) -> Result:
        outputs = model(part, None if training is None else training.keys)
        targets, scored = part["targets"], part["scored"]
        if self.classes is None:
            loss = (outputs[..., 0] - targets) ** 2
        else:
            n, smoothing = len(self.classes), 0 if training is None else self.label_smoothing
            wanted = (1 - smoothing) * jax.nn.one_hot(targets, n) + smoothing / n
            loss, scored = -(wanted * jax.nn.log_softmax(outputs)).sum(-1), scored & (targets < n)
        weight = scored.sum(axis=1).astype(loss.dtype)
        return Result(jnp.where(scored, loss, 0).sum(axis=1), weight, self.kept(outputs))

    def metrics(self, examples: Steps, outputs: Part, loss: float) -> Figures:
        return self.figures(examples, {name: x[examples.answered] for name, x in outputs.items()})

    def conclude(self, splits: Splits, run: Callable[[Any], Part]) -> dict[str, Any]:
        """The figures of each class that the test has."""
        from sklearn.metrics import precision_recall_fscore_support

        if self.classes is None:
            return {}
        truth, predicted = splits.test.truth, run(splits.test)["predicted"][splits.test.answered]
        present = np.unique(truth[truth < len(self.classes)])
        found = precision_recall_fscore_support(truth, predicted, labels=present, zero_division=0)
        table = {}
        for number, *row in zip(present, *(column.tolist() for column in found), strict=True):
            names = "precision", "recall", "f1", "count"
            table[self.classes[number]] = dict(zip(names, row, strict=True))
        return {"by_class": table}

    def outputs(self, model: Any, examples: Steps) -> Float[np.ndarray, "scored outputs"]:
        """The model's, for each scored row."""
        answer, found = self.compiled(type(model).__call__, model), []
        # One size of batch serves any data, so a row's answer is the same to the last bit.
        for ids in filled_batches(np.arange(len(examples)), self.settings.batch_size):
            part = examples.collate(ids)
            found.append(np.asarray(answer(part))[part["scored"]])
        return np.concatenate(found, dtype=float)
