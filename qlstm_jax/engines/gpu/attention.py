"""The attention gate as one launch each way. See ``kernels/attention.cu``."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from qlstm_jax.engines.base import Shots
from qlstm_jax.engines.features import Codes, terms
from qlstm_jax.engines.fused import Gate, Spans
from qlstm_jax.engines.gpu.launch import Kernel, Sequences, launch, require_shapes
from qlstm_jax.engines.gpu.sizes import GROUPS, Sizes, polynomial, text
from qlstm_jax.engines.twins import with_pullback


def kernel(codes: Codes, width: int) -> Kernel:
    """The code for states of this width."""
    sizes = Sizes(width, len(codes) + 2 * GROUPS, len(codes) * width + GROUPS * terms(codes))
    return Kernel(sizes, "\n".join([sizes.source(), polynomial(codes, 1), text("attention.cu")]))


def attend(
    codes: Codes,
    spans: Spans,
    states: Float[Array, "tokens width"],
    gate: Gate,
    shots: Shots | None = None,
) -> Float[Array, "batch width"]:
    """See `FusedLoop.attend`."""
    assert shots is None
    code = kernel(codes, states.shape[1])
    sizes = code.sizes
    require_shapes(
        starts=(spans.starts, (len(spans.lengths),)),
        states=(states, (len(spans.real), sizes.width)),
        to_angles=(gate.to_angles, (len(codes), sizes.width)),
        bias=(gate.bias, (len(codes),)),
        coefficients=(gate.coefficients, (terms(codes),)),
    )
    batch, blocks = len(spans.lengths), sizes.blocks(len(spans.lengths))

    def forward(sequences: Sequences, *arrays: Array) -> Any:
        shapes, given = [(batch, sizes.width), (batch,)], [*sequences, *arrays]
        pooled, normaliser = launch(code, "forward", (blocks, 1), sequences.counts, given, shapes)
        return pooled, (sequences, arrays, pooled, normaliser)

    def backward(kept: Any, dpooled: Array) -> Any:
        sequences, (states, *weights), *results = kept
        shapes = [states.shape, *((blocks, *array.shape) for array in weights)]
        given = [*sequences, states, *weights, *results, dpooled]
        dstates, *shares = launch(
            code, "backward", (blocks, 1), sequences.counts, given, shapes, len(sequences)
        )
        return None, dstates, *(share.sum(axis=0) for share in shares)

    # Each group of lanes has a copy of the narrow weights, so JAX adds up the groups' gradients.
    narrow = jnp.tile(gate.bias, (GROUPS, 1)), jnp.tile(gate.coefficients[:, None], GROUPS)
    wide = sizes.widen(gate.to_angles)
    return with_pullback(forward, backward, Sequences.of(spans), states, wide, *narrow)
