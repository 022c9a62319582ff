"""The GRU cell whose gates are circuits."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from qlstm_jax.nn.cells.base import sigmoid
from qlstm_jax.nn.cells.mapped import MappedCell


class QGRUCell(MappedCell):
    """A GRU cell whose three gates are circuits, built as `QLSTMCell`'s are.

    u = σ(z_u(x, h)), r = σ(z_r(x, h)) and h' = u h + (1 − u) tanh(z_n(x, r h)). The carry is ``h``.

    >>> from flax import nnx
    >>> import qlstm_jax as qj
    >>> qj.QGRUCell(3, 8, qj.circuits.chain(2), rngs=nnx.Rngs(0)).initialize_carry((4, 3)).shape
    (4, 8)
    """

    gate_names = ("update", "reset", "candidate")

    @property
    def carry_sizes(self) -> Any:
        return self.hidden_features

    def __call__(self, carry: Any, inputs: Array) -> tuple[Any, Array]:
        drive = self.drive(inputs)
        update, reset = map(sigmoid, self.gates(drive, carry, slice(2)))
        (candidate,) = map(jnp.tanh, self.gates(drive, reset * carry, slice(2, 3)))
        h = update * carry + (1 - update) * candidate
        return h, h
