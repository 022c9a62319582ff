"""Two cells in plain Flax, written with no thought for speed."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

import qlstm_jax as qj


class Peephole(nnx.RNNCellBase):
    """Each gate has its own maps and circuit, and three of them also see the memory."""

    num_feature_axes = 1

    def __init__(self, inputs: int, hidden: int, circuit: qj.Circuit, *, rngs: nnx.Rngs) -> None:
        def gate() -> nnx.Sequential:
            return nnx.Sequential(
                nnx.Linear(inputs + hidden, circuit.n_inputs, rngs=rngs),
                qj.QuantumLayer(circuit, rngs=rngs),
                nnx.Linear(circuit.n_outputs, hidden, rngs=rngs),
            )

        self.gates = nnx.List([gate() for _ in range(4)])
        self.peep = nnx.Param(jnp.zeros((3, hidden)))
        self.in_features, self.hidden = inputs, hidden

    def initialize_carry(self, input_shape: tuple[int, ...], rngs: Any = None) -> Any:
        return (jnp.zeros((*input_shape[:-1], self.hidden)),) * 2

    def __call__(self, carry: Any, x: jax.Array) -> Any:
        c, h = carry
        f, i, g, o = (gate(jnp.concatenate([x, h], -1)) for gate in self.gates)
        c = nnx.sigmoid(f + self.peep[0] * c) * c + nnx.sigmoid(i + self.peep[1] * c) * nnx.tanh(g)
        h = nnx.sigmoid(o + self.peep[2] * c) * nnx.tanh(c)
        return (c, h), h


class Normalised(Peephole):
    """The same gates without the peepholes, and a layer norm on the memory."""

    def __init__(self, inputs: int, hidden: int, circuit: qj.Circuit, *, rngs: nnx.Rngs) -> None:
        super().__init__(inputs, hidden, circuit, rngs=rngs)
        del self.peep
        self.norm = nnx.LayerNorm(hidden, rngs=rngs)

    def __call__(self, carry: Any, x: jax.Array) -> Any:
        c, h = carry
        f, i, g, o = (gate(jnp.concatenate([x, h], -1)) for gate in self.gates)
        c = nnx.sigmoid(f) * c + nnx.sigmoid(i) * nnx.tanh(g)
        h = nnx.sigmoid(o) * nnx.tanh(self.norm(c))
        return (c, h), h
