"""What an engine is."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from qlstm_jax.circuits import Circuit
from qlstm_jax.engines.steps.tracing import Step


class Work(NamedTuple):
    """What copies of a circuit are asked to do."""

    batch: int
    steps: int
    dtype: Any
    copies: int
    part: Step | str | None = None
    """What the caller could hand to a fused loop, or None if it runs the circuits itself."""
    width: int = 0
    """The width of the attention gate's states."""
    shots: bool = False
    """Whether the circuit gives its outcomes' probabilities, and shots are drawn from them."""
    running: tuple[Any, ...] = ()
    """What each of a step's banks runs: under shots, the circuit that gives those probabilities."""


class Engine(Protocol):
    """A module with these functions. Several copies of a circuit, each with its own weights (an
    LSTM's four gates, say), run side by side along the first axis of every array."""

    def objection(self, circuit: Circuit) -> str | None:
        """Why this engine cannot be exact for the circuit, or None."""

    def footprint(self, circuit: Circuit, copies: int, batch: int) -> int:
        """About how many real numbers one call and its gradient hold at once."""

    def prepare(self, circuit: Circuit, weights: Float[Array, "copies ..."]) -> Any:
        """The work that depends on the weights alone, done once outside the time loop."""

    def evaluate(
        self, circuit: Circuit, prepared: Any, inputs: Float[Array, "copies batch inputs"]
    ) -> Float[Array, "copies batch outputs"]:
        """The circuit's outputs."""


class ShotKeys(NamedTuple):
    """All that each sample's shots depend on. No generator's state passes from draw to draw."""

    keys: UInt32[Array, "batch 2"]
    """That of the sample's sequence."""
    places: Int[Array, " batch"]
    """Its place in the sequence."""
    copies: Int[Array, " copies"]
    """Each copy's number."""


class Shots(NamedTuple):
    """What a fused loop needs to draw shots, if its circuits give their outcomes' probabilities."""

    each: int
    keys: UInt32[Array, "batch 2"]
    values: Float[Array, "outcomes outputs"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bound:
    """Copies of a circuit with their weights fixed. Slicing it picks some of the copies.

    With ``shot_keys`` it is measured with shots, and a copy that is called twice draws the same.
    """

    evaluate: Callable[..., Array] = field(metadata={"static": True})
    prepared: Any
    shot_keys: ShotKeys | None = None

    def __call__(
        self, inputs: Float[Array, "copies batch inputs"]
    ) -> Float[Array, "copies batch outputs"]:
        shot_keys = [self.shot_keys] if self.shot_keys else []
        return self.evaluate(self.prepared, inputs, *shot_keys).astype(inputs.dtype)

    def __getitem__(self, copies: slice | Int[np.ndarray, " some"]) -> "Bound":
        keys = self.shot_keys
        keys = None if keys is None else keys._replace(copies=keys.copies[copies])
        return Bound(self.evaluate, jax.tree.map(lambda array: array[copies], self.prepared), keys)

    def drawing(self, keys: UInt32[Array, "batch 2"] | None, copies: int) -> "Bound":
        """With each sequence's key for its shots, if it has any."""
        if keys is None:
            return self
        return replace(
            self, shot_keys=ShotKeys(keys, jnp.zeros(len(keys), jnp.int32), jnp.arange(copies))
        )

    def at(self, places: Array | int = 0, owners: Array | None = None) -> "Bound":
        """For samples at these places in these sequences; by default, one in each sequence."""
        if self.shot_keys is None:
            return self
        keys = self.shot_keys.keys
        keys = keys if owners is None else keys.at[owners.reshape(-1)].get(mode="clip")
        places = jnp.broadcast_to(jnp.ravel(places), len(keys))
        return replace(self, shot_keys=ShotKeys(keys, places, self.shot_keys.copies))
