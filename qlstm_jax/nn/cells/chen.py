"""The cell of Chen, Yoo and Fang."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import require_positive
from qlstm_jax.errors import InputError
from qlstm_jax.nn.cells.base import LSTM_GATES, Cell, sigmoid
from qlstm_jax.nn.quantum import Bank, as_features
from qlstm_jax.settings import Gradient, Share


class ChenCell(Cell):
    """The six-circuit cell of Chen, Yoo and Fang (2020), with no linear maps inside it.

    Four circuits read [x, h] and give the gates. A fifth maps σ(z_o) tanh(c') to h, which is its
    first ``hidden_features`` outputs, and a sixth maps it to the output. So the circuit has
    ``in_features + hidden_features`` qubits, and c and the output have one entry a qubit.

    >>> from flax import nnx
    >>> import qlstm_jax as qj
    >>> cell = qj.ChenCell(1, 3, qj.circuits.chen(n_qubits=4, n_layers=2), rngs=nnx.Rngs(0))
    >>> cell.circuits.weights.size
    144
    """

    gate_names = LSTM_GATES
    refuses_text = (
        "the chen cell needs a qubit for each input feature and hidden unit, far too many for "
        "text; use the cell qlstm, with the circuit chen if you want that circuit"
    )

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        circuit: Circuit,
        engine: str = "auto",
        *,
        share: Share = "none",
        shots: int | None = None,
        gradient: Gradient = "exact",
        rngs: nnx.Rngs,
    ) -> None:
        require_positive(in_features=in_features, hidden_features=hidden_features)
        if share != "none":
            raise InputError(
                f"share is {share!r}, but the chen cell has no linear maps to share; "
                "leave it out, or use the qlstm cell"
            )
        self.circuits = Bank(
            circuit, (*LSTM_GATES, "hidden", "result"), engine, rngs, shots, gradient
        )
        width = in_features + hidden_features
        if not width == circuit.n_qubits == circuit.n_inputs == circuit.n_outputs:
            raise InputError(
                f"the chen cell needs one qubit, input and output for each of its {in_features} "
                f"input features and {hidden_features} hidden units, so {width}, but the circuit "
                f"has {circuit.n_qubits} qubits, {circuit.n_inputs} inputs and {circuit.n_outputs} "
                "outputs; make those sizes agree, or use the qlstm cell, which takes any sizes"
            )
        self.in_features, self.hidden_features = in_features, hidden_features
        self.out_features = width

    @property
    def carry_sizes(self) -> Any:
        return self.out_features, self.hidden_features

    @property
    def probe_names(self) -> list[str]:
        sizes = {"x": self.in_features, "h": self.hidden_features}
        return [f"{name}{i}" for name, size in sizes.items() for i in range(size)]

    def probe(self, moves: Float[Array, "points inputs"]) -> Float[Array, "gates points qubits"]:
        return self.circuits.run(jnp.stack([moves] * self.circuits.copies))[: len(LSTM_GATES)]

    def __call__(self, carry: Any, inputs: Array) -> tuple[Any, Array]:
        (c, h), x = carry, as_features(self, inputs, self.in_features)
        f, i, g, o = self.circuits.run(jnp.stack([jnp.concatenate([x, h], axis=-1)] * 4), slice(4))
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        h, y = self.circuits.run(jnp.stack([sigmoid(o) * jnp.tanh(c)] * 2), slice(4, 6))
        return (c, h[..., : self.hidden_features]), y
