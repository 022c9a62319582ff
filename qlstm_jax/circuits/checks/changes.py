"""Whether a circuit's function stays the same: from use to use, and from float64 to float32."""

import functools

import jax.numpy as jnp

from qlstm_jax.circuits.checks.behaviour import real_constants
from qlstm_jax.circuits.circuit import (
    Circuit,
    behaviour_of,
    first_behaviour,
    is_preset,
    original,
    outline,
)
from qlstm_jax.circuits.noise import Model
from qlstm_jax.errors import InputError


def check_unchanged(circuit: Circuit) -> None:
    """Refuse a function whose gates have changed, as they do when it reads a global that has.

    What was learned of the circuit, and compiled for it, is kept.
    """
    if is_preset(circuit):
        return
    circuit = original(circuit)
    outline(circuit)
    if behaviour_of(circuit) != first_behaviour(circuit):
        remedy = "after changing anything that the function reads, make a new qj.Circuit"
        if isinstance(circuit.noise, Model):
            remedy += ", and after changing the noise model, give that again; neither may be random"
        raise InputError(
            f"circuit {circuit.name} applies other gates than when it was first used; {remedy}"
        )


def precision_objection(circuit: Circuit) -> str | None:
    """Why constants that were read from the function in float64 do not hold for float32, if so."""
    narrow = jnp.result_type(float) == jnp.float32
    if narrow and not is_preset(circuit) and not _keeps_its_constants(original(circuit)):
        return "the function has other constants in float32 than in float64"
    return None


@functools.lru_cache(maxsize=256)
def _keeps_its_constants(circuit: Circuit) -> bool:
    """One that draws random numbers does not, nor one that reads ``jnp.finfo``."""
    narrow, wide = behaviour_of(circuit, x64=False), first_behaviour(circuit)
    return real_constants(narrow) == real_constants(wide)
