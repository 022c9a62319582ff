"""A cell in one file: a GRU without its reset gate."""

import jax.numpy as jnp

from qlstm_jax.nn.cells.base import sigmoid
from qlstm_jax.nn.cells.mapped import MappedCell


class MinimalCell(MappedCell):
    gate_names = ("update", "candidate")

    @property
    def carry_sizes(self):
        return self.hidden_features

    def __call__(self, carry, x):
        update, candidate = self.gates(self.drive(x), carry)
        h = sigmoid(update) * carry + (1 - sigmoid(update)) * jnp.tanh(candidate)
        return h, h
