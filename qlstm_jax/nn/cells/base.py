"""What our own cells have beyond Flax's: how a run builds them, and how it draws their gates."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.engines.device import Backend
from qlstm_jax.engines.features import Tanh
from qlstm_jax.nn.quantum import Bank, floats
from qlstm_jax.settings import Settings

LSTM_GATES = ("forget", "input", "candidate", "output")


class Cell(nnx.RNNCellBase):
    """A plain Flax cell: its ``__call__`` is the one definition of its step, for every engine."""

    in_features: int
    hidden_features: int
    out_features: int
    circuits: Bank
    gate_names: ClassVar[tuple[str, ...]] = ()
    """The gates that `probe` answers for. With none, a run has no picture of its gates."""
    refuses_text: ClassVar[str | None] = None
    """The message, if the cell cannot read and write tokens."""

    @classmethod
    def build(
        cls,
        settings: Settings,
        in_features: int,
        circuit: Circuit | Tanh,
        engine: str | Backend,
        rngs: nnx.Rngs,
    ) -> Self:
        """The cell of a run with these settings."""
        make: Callable[..., Self] = cls
        return make(
            in_features, settings.hidden_size, circuit, engine, share=settings.share, rngs=rngs
        )

    def silence_feedback(self) -> None:
        """Start with the state having no effect on the circuits' inputs, if the cell can."""

    @property
    def probe_names(self) -> list[str]:
        """What the picture of the gates calls each input of a circuit."""
        return [f"angle {i}" for i in range(self.circuits.circuit.n_inputs)]

    def probe(self, moves: Float[Array, "points inputs"]) -> Float[Array, "gates points units"]:
        """Each gate before its activation, with its circuit's inputs moved from x = h = 0."""
        raise NotImplementedError

    def initialize_carry(self, input_shape: tuple[int, ...], rngs: Any = None) -> Any:  # type: ignore[override]
        """Zeros: ``(c, h)`` for an LSTM, and ``h`` for a GRU."""
        dtype = jnp.result_type(jnp.float32, *floats(self))
        return jax.tree.map(lambda n: jnp.zeros((*input_shape[:-1], n), dtype), self.carry_sizes)

    @property
    def carry_sizes(self) -> Any:
        return self.hidden_features, self.hidden_features

    @property
    def num_feature_axes(self) -> int:
        return 1


def sigmoid(z: Array) -> Array:
    """The logistic function through tanh, which XLA computes faster on a CPU."""
    return 0.5 * jnp.tanh(0.5 * z) + 0.5
