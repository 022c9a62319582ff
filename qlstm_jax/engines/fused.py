"""What the kernels take, which run a whole time loop, or a whole pooling, in one call."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Float, Int

from qlstm_jax.errors import InputError

ATTENTION = "attention"
"""The `Work.part` of the attention gate."""


class Spans(NamedTuple):
    """Sequence s is ``lengths[s]`` rows from row ``starts[s]``. ``real`` marks all such rows."""

    starts: Int[Array, " batch"]
    lengths: Int[Array, " batch"]
    real: Bool[Array, " tokens"]


class Gate(NamedTuple):
    """The attention gate's weights. The polynomial's one output is the score.

    With shots it has an output for each outcome, and the score is the mean of their values.
    """

    to_angles: Float[Array, "inputs width"]
    bias: Float[Array, " inputs"]
    coefficients: Float[Array, " terms *outcomes"]


def first_order(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
    """A call to a kernel that, asked for a derivative of its own, gives the remedy."""

    def refuse(primals: Any, tangents: Any) -> Any:
        raise InputError(
            f"the {name} engine has first derivatives only; "
            "pass engine='polynomial' for second derivatives"
        )

    guarded = jax.custom_jvp(call)
    guarded.defjvp(refuse)
    return guarded
