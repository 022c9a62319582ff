"""The JAX side of the recurrent modules: one layer of Flax cells, as a function of arrays."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from qlstm_jax.circuits import Circuit
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.stack import Direction, Stack
from qlstm_jax.settings import Gradient, Share
from qlstm_jax.torch import bridge


@dataclass(frozen=True)
class Layer:
    """One layer of a ``kind``, ``qj.QLSTM`` or ``qj.QGRU``, in one direction or both."""

    kind: Any
    in_features: int
    hidden: int
    directions: int
    circuit: Circuit
    engine: str
    share: Share
    shots: int | None
    gradient: Gradient
    time_major: bool = False
    """Whether a call has [time, batch, features]. Turning them in the program spares two copies."""

    @classmethod
    def like(cls, rnn: Any, directions: int) -> Self:
        """The one whose directions are each made as this Flax layer was."""
        cell, bank = rnn.cell, rnn.cell.circuits
        sizes = cell.in_features, cell.hidden_features, directions
        options = bank.circuit, bank.request.engine, cell.share, bank.shots, bank.gradient
        return cls(type(rnn), *sizes, *options)

    def flax(self, seed: int = 0) -> Any:
        """One direction, with new weights."""
        return self.kind(
            self.in_features,
            self.hidden,
            self.circuit,
            self.engine,
            share=self.share,
            shots=self.shots,
            gradient=self.gradient,
            time_major=self.time_major,
            rngs=nnx.Rngs(seed),
        )

    def __call__(self, x: Array, *others: Any) -> tuple[Array, ...]:
        """From what `_run` takes to the outputs, h and any c."""
        x = x.swapaxes(0, 1) if self.time_major else x
        # A single step is quicker to repeat on the way back than its parts are to hand over.
        run = jax.checkpoint(self._run) if x.shape[1] == 1 else self._run
        outputs, *last = run(x, *others)
        return outputs.swapaxes(0, 1) if self.time_major else outputs, *last

    def _stack(self) -> Stack:
        ways = (False, True)[: self.directions]
        return Stack([[Direction(self.flax().cell, reverse, self.in_features) for reverse in ways]])

    def _run(self, x: Array, lengths: Any, h: Any, c: Any, seed: Any, *weights: Array) -> Any:
        batch, time, _ = x.shape
        stack = bridge.filled(self._stack, weights, seed)
        layout = Layout.padded(jnp.full(batch, time) if lengths is None else lengths, time)
        if h is None:
            first = stack.initial_carry(batch)
        else:
            first = list(h if c is None else zip(c, h, strict=True))
        finals: Any
        finals, outputs = stack(x, layout, first)
        last = jax.tree.map(lambda *directions: jnp.stack(directions), *finals)
        return outputs, *reversed(jax.tree.leaves(last))  # Flax has c before h
