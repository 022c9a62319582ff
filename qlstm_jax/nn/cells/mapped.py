"""What the cells with linear maps around their circuits share."""

import math
from typing import get_args

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import require_positive
from qlstm_jax.errors import InputError, suggest
from qlstm_jax.nn.cells.base import Cell
from qlstm_jax.nn.maps import to_angles
from qlstm_jax.nn.quantum import Bank, as_features
from qlstm_jax.settings import Gradient, Share


class MappedCell(Cell):
    """A cell whose gates are z = V circuit(W [x, h] + b) + d.

    Each gate has its own circuit weights. With ``share="input"`` all gates have one W and b, and
    with ``share="both"`` one V and d too. A shared weight has one entry on its gates' axis.
    """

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
        self.in_features = in_features
        self.hidden_features = self.out_features = hidden_features
        self.circuits = Bank(circuit, self.gate_names, engine, rngs, shots, gradient)
        if share not in (known := get_args(Share)):
            raise InputError(f"share cannot be {share!r}; {suggest(str(share), known)}")
        gates, inputs, outputs = len(self.gate_names), circuit.n_inputs, circuit.n_outputs
        input_maps = gates if share == "none" else 1
        readouts = 1 if share == "both" else gates
        self.input_map = to_angles(in_features, input_maps * inputs, rngs)
        shape = (input_maps, inputs, hidden_features)
        recurrent = jax.random.normal(rngs.params(), shape) / math.sqrt(hidden_features)
        self.recurrent_kernel = nnx.Param(recurrent)
        readout = jax.random.normal(rngs.params(), (readouts, outputs, hidden_features))
        self.readout_kernel = nnx.Param(readout / math.sqrt(outputs))
        # The first gate keeps the old state, and starts mostly open if it has a bias of its own.
        first_bias = 1.0 if readouts > 1 else 0.0
        self.readout_bias = nnx.Param(jnp.zeros((readouts, hidden_features)).at[0].set(first_bias))

    def drive(self, x: Float[Array, "... in"]) -> Float[Array, "gates ... inputs"]:
        """The input's share of each gate's angles."""
        drive = self.input_map(as_features(self, x, self.in_features))
        drive = drive.reshape(*drive.shape[:-1], *self.recurrent_kernel.shape[:2])
        return self._for_each_gate(jnp.moveaxis(drive, -2, 0))

    def _for_each_gate(self, shared: Array) -> Array:
        return jnp.broadcast_to(shared, (len(self.gate_names), *shared.shape[1:]))

    def silence_feedback(self) -> None:
        self.recurrent_kernel[...] = jnp.zeros_like(self.recurrent_kernel[...])

    def probe(self, moves: Float[Array, "points inputs"]) -> Float[Array, "gates points hidden"]:
        rest = self.drive(jnp.zeros((1, self.in_features)))
        outputs = self.circuits.run(rest + moves)
        z = jnp.matmul(outputs, self.readout_kernel[...], precision="highest")
        return z + self.readout_bias[...][:, None]

    def gates(
        self, drive: Array, h: Float[Array, "... hidden"], which: slice = slice(None)
    ) -> list[Float[Array, "... hidden"]]:
        """Some of the gates, before their activations."""
        weights = self.recurrent_kernel, self.readout_kernel, self.readout_bias
        recurrent, readout, bias = (self._for_each_gate(w[...])[which] for w in weights)
        angles = drive[which] + jnp.einsum("gih,...h->g...i", recurrent, h, precision="highest")
        # Gate by gate, because the gradient of slicing one large stacked array is slow on a CPU.
        gates = map(jnp.unstack, (self.circuits.run(angles, which), readout, bias))
        return [jnp.matmul(y, v, precision="highest") + c for y, v, c in zip(*gates, strict=True)]
