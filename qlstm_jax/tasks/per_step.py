"""What the tasks share that answer at every step: their batches and their last layers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, Key, Shaped

from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.embedding import dropout
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.maps import linear
from qlstm_jax.tasks.base import shuffled_batches
from qlstm_jax.tasks.labelling import calm_stack, narrowed
from qlstm_jax.tasks.protocol import OnDevice, Part

_ROUND_WINDOW = 16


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
        self.rnn = calm_stack(blueprint, inputs, both_ways, rngs)
        self.head = linear(self.rnn.out_features + inputs, outputs, rngs)
        self.head.kernel[...] = self.head.kernel[...].at[-inputs:].set(0)
        self.dropout = blueprint.settings.dropout

    def answer(
        self,
        x: Float[Array, "batch time inputs"],
        lengths: Int[Array, " batch"],
        keys: Key[Array, " batch"] | None = None,
    ) -> Float[Array, "batch time outputs"]:
        x = narrowed(x)
        states = self.rnn(x, Layout.padded(lengths, x.shape[1]))[1]
        read = jnp.concatenate([states, x], axis=-1)
        return self.head(read if keys is None else dropout(read, self.dropout, keys))
