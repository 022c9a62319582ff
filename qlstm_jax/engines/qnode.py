"""The ``qnode`` engine: PennyLane's simulator on every sample. It defines the right answer."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import outline, record
from qlstm_jax.circuits.simulation import results, state_size


def objection(circuit: Circuit) -> None:
    return None


def footprint(circuit: Circuit, copies: int, batch: int) -> int:
    # Backpropagation keeps the state before each gate that has parameters.
    states = sum(bool(gate.num_params) for gate in outline(circuit).operations) + 2
    return 2 * copies * batch * states * state_size(circuit)


def prepare(circuit: Circuit, weights: Float[Array, "copies ..."]) -> Float[Array, "copies ..."]:
    return weights


@functools.partial(jax.jit, static_argnums=0)
def evaluate(
    circuit: Circuit, prepared: Array, inputs: Float[Array, "copies batch inputs"]
) -> Float[Array, "copies batch outputs"]:
    def one(sample: Array, weights: Array) -> Array:
        return jnp.hstack([jnp.real(y) for y in results(record(circuit, sample, weights))])

    return jax.vmap(jax.vmap(one, in_axes=(0, None)))(inputs, prepared).astype(inputs.dtype)
