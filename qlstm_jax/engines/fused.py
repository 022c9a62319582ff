"""What the kernels take, which run a whole time loop, or a whole pooling, in one call."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int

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
