"""The tasks' recurrent body: layers of any cell, in one direction or both."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from qlstm_jax.console import option
from qlstm_jax.engines.choice import Choice
from qlstm_jax.errors import InputError
from qlstm_jax.nn import loop
from qlstm_jax.nn.cells import Cell
from qlstm_jax.nn.cells.qrnn import QRNNCell, QRNNHeads
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.loop.scan import Advance, Inputs, repeated
from qlstm_jax.nn.loop.step import call, changes, check_cell
from qlstm_jax.nn.quantum import banks

Carries = list[Any]
"""Each cell's state, such as an LSTM's ``(c, h)`` or a GRU's ``h``."""


class Direction(nnx.Module):
    """One cell, and the way that it reads."""

    def __init__(self, cell: Any, reverse: bool, in_features: int) -> None:
        self.cell, self.reverse, self.in_features = cell, reverse, in_features
        self.out_features = cell.out_features if isinstance(cell, Cell) else self._checked_width()

    def initial_carry(self, batch: int) -> Any:
        """The cell's own first carry, which is the same for every sequence."""
        one = self.cell.initialize_carry((1, self.in_features), nnx.Rngs(0))
        return repeated(loop.widened(one, self.cell, jnp.zeros(0)), batch)

    def blanks(self, batch: int, dtype: Any) -> tuple[Any, Array]:
        """A carry and an input to trace a step with."""
        return self.initial_carry(batch), jnp.zeros((batch, self.in_features), dtype)

    @property
    def settable(self) -> int:
        """How many numbers `started` takes for each sequence."""
        if isinstance(self.cell, QRNNHeads):
            return self.cell.wires
        if any(isinstance(bank, QRNNCell) for bank in banks(self.cell).values()):
            raise InputError(
                f"{type(self.cell).__name__} holds a QRNNCell, and adding an encoder's numbers to "
                f"its carry would leave no quantum state; use {option('cell', 'qrnn')}"
            )
        return sum(map(_real_numbers, jax.tree.leaves(self.initial_carry(1))))

    def started(self, numbers: Float[Array, "batch settable"]) -> Any:
        """The first carry, with these added to its real numbers. A counter, say, stays as it is."""
        if isinstance(self.cell, QRNNHeads):
            return self.cell.started(numbers)
        firsts, tree = jax.tree.flatten(self.initial_carry(len(numbers)))
        pieces = jax.lax.split(numbers, list(map(_real_numbers, firsts)), axis=1)
        sums = (
            first + piece.reshape(first.shape) if piece.size else first
            for first, piece in zip(firsts, pieces, strict=True)
        )
        return jax.tree.unflatten(tree, sums)

    def _checked_width(self) -> int:
        """Check a user's cell, and return the width of its output."""
        check_cell(self.cell)
        name = type(self.cell).__name__

        def step(self: Direction) -> Any:
            for bank in banks(self.cell).values():
                bank.recorded = 0
            carry, weights = self.initial_carry(3), jax.tree.leaves(nnx.state(self.cell))
            if any(part.shape[:1] != (3,) for part in jax.tree.leaves(carry)):
                raise InputError(
                    f"{name}'s carry has a part whose first axis is not the batch; in "
                    "initialize_carry, start each shape with *input_shape[:-1]"
                )
            _, y = call(self.cell, carry, jnp.zeros((3, self.in_features)))
            if changes(weights, self.cell):
                raise InputError(
                    f"{name} changes its own state in a step, as nnx.Dropout and nnx.BatchNorm "
                    "do, but a run trains only weights; leave that out, and use "
                    f"{option('dropout')} instead"
                )
            return y

        y = jax.eval_shape(lambda: step(nnx.clone(self)))
        if getattr(y, "ndim", 0) != 2 or y.shape[0] != 3:
            raise InputError(
                f"{name}'s output for a batch of 3 is {y}; return one array of [batch, features]"
            )
        return int(y.shape[1])


def _real_numbers(part: Array) -> int:
    return math.prod(part.shape[1:]) if jnp.issubdtype(part.dtype, jnp.floating) else 0


class Stack(nnx.Module):
    """Each layer reads the outputs of the one before. A layer's directions lie side by side.

    ``engine`` is for cells that have no circuit, and so no engine of their own.
    """

    def __init__(self, layers: list[list[Direction]], engine: str = "auto") -> None:
        self.layers, self.engine = nnx.List([nnx.List(layer) for layer in layers]), engine
        self.out_features = sum(direction.out_features for direction in layers[-1])

    @property
    def directions(self) -> list[Direction]:
        """In the order of their carries."""
        return [direction for layer in self.layers for direction in layer]

    @property
    def cells(self) -> list[Any]:
        return [direction.cell for direction in self.directions]

    def initial_carry(self, batch: int) -> Carries:
        """Each cell's own, which for ours is zeros."""
        return [direction.initial_carry(batch) for direction in self.directions]

    def explain(self, batch: int, steps: int, dtype: Any, fused: bool = True) -> Choice:
        """The first cell's engine in this stack's loop, or else in a loop of the caller's."""
        first = self.directions[0]
        return loop.explain(first.cell, *first.blanks(batch, dtype), steps, self.engine, fused)

    def stepper(self, batch: int, steps: int, dtype: Any) -> Advance:
        """One step through every layer, for a caller that runs its own loop.

        Call this outside that loop: it prepares the circuits. Each step is told its place.
        """
        steppers = [loop.stepper(d.cell, *d.blanks(batch, dtype), steps) for d in self.directions]

        def step(carry: Carries, x: Array, place: Array) -> tuple[Carries, Array]:
            carries = []
            for advance, state in zip(steppers, carry, strict=True):
                state, x = advance(state, x, place)
                carries.append(state)
            return carries, x

        return step

    def __call__(
        self,
        x: Float[Array, "rows time in"] | Float[Array, "words in"],
        layout: Layout,
        carry: Carries | None = None,
        tokens: Array | None = None,
    ) -> tuple[Carries | None, Float[Array, "rows time out"]]:
        """The final carries (if given initial ones, which need the padded layout) and the outputs.

        With ``tokens``, the inputs are ``x[tokens]``, and each row of ``x`` is projected only once.
        """
        firsts, finals = iter(self.initial_carry(1) if carry is None else carry), list[Any]()
        for layer in self.layers:
            readings = [loop.Reading(one.cell, next(firsts), one.reverse) for one in layer]
            lasts, x = loop.run_cells(
                readings, Inputs(x, tokens), layout, restarts=carry is None, engine=self.engine
            )
            finals, tokens = finals + lasts, None
        return None if carry is None else finals, x
