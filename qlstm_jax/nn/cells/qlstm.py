"""The LSTM cell whose gates are circuits."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from qlstm_jax.nn.cells.base import LSTM_GATES, sigmoid
from qlstm_jax.nn.cells.mapped import MappedCell


class QLSTMCell(MappedCell):
    """An LSTM cell whose four gates are circuits. For whole sequences, `QLSTM` is much faster.

    With a = W [x, h] + b and z_k = V_k circuit(a_k; θ_k) + d_k for k in f, i, g, o:
    c' = σ(z_f) c + σ(z_i) tanh(z_g) and h' = σ(z_o) tanh(c'). The carry is ``(c, h)``.
    ``share="input"`` gives all four gates one W and b, and ``"both"`` one V and d as well.
    ``shots`` and ``gradient`` are as for `QuantumLayer`.

    The weights are stacked in the order forget, input, candidate, output. A shared map has 1 in
    place of the 4.

    | weight | in the equations | shape |
    |---|---|---|
    | ``input_map.kernel`` | W, for x | in, 4 × circuit inputs |
    | ``input_map.bias`` | b | 4 × circuit inputs |
    | ``recurrent_kernel`` | W, for h | 4, circuit inputs, hidden |
    | ``circuits.weights`` | θ | 4, then the circuit's ``weight_shape`` |
    | ``readout_kernel`` | V | 4, circuit outputs, hidden |
    | ``readout_bias`` | d | 4, hidden |

    >>> import jax.numpy as jnp
    >>> from flax import nnx
    >>> import qlstm_jax as qj
    >>> cell = qj.QLSTMCell(3, 8, qj.circuits.chain(2), rngs=nnx.Rngs(0))
    >>> nnx.RNN(cell)(jnp.ones((4, 10, 3))).shape
    (4, 10, 8)
    """

    gate_names = LSTM_GATES

    def __call__(self, carry: Any, inputs: Array) -> tuple[Any, Array]:
        c, h = carry
        f, i, g, o = self.gates(self.drive(inputs), h)
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        h = sigmoid(o) * jnp.tanh(c)
        return (c, h), h
