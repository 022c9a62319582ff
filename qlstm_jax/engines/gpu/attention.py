"""The attention gate as one launch each way. See ``kernels/attention.cu``."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from qlstm_jax.engines.base import Shots
from qlstm_jax.engines.features import Codes, terms
from qlstm_jax.engines.fused import Gate, Spans
from qlstm_jax.engines.gpu.launch import Kernel, Sequences, launch, require_shapes
from qlstm_jax.engines.gpu.sizes import GROUPS, Sizes, polynomial, text


class _Operands(NamedTuple):
    states: Float[Array, "tokens width"]
    map: Float[Array, "inputs padded"]
    bias: Float[Array, "4 inputs"]
    coefficients: Float[Array, "terms 4"]


_Kept = tuple[Sequences, _Operands, Array, Array]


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
    # Each group of lanes has a copy of the narrow weights, so JAX adds up the groups' gradients.
    narrow = jnp.tile(gate.bias, (GROUPS, 1)), jnp.tile(gate.coefficients[:, None], GROUPS)
    operands = _Operands(states, sizes.widen(gate.to_angles), *narrow)
    return _attend(code, Sequences.of(spans), operands)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(code: Kernel, sequences: Sequences, operands: _Operands) -> Array:
    return _attend_and_keep(code, sequences, operands)[0]


def _attend_and_keep(
    code: Kernel, sequences: Sequences, operands: _Operands
) -> tuple[Array, _Kept]:
    shapes = [(len(sequences.lengths), code.sizes.width), sequences.lengths.shape]
    grid, given = (code.sizes.blocks(len(sequences.lengths)), 1), [*sequences, *operands]
    pooled, normaliser = launch(code, "forward", grid, sequences.counts, given, shapes)
    return pooled, (sequences, operands, pooled, normaliser)


def _attend_back(code: Kernel, kept: _Kept, dpooled: Array) -> tuple[None, _Operands]:
    sequences, operands, pooled, normaliser = kept
    blocks = code.sizes.blocks(len(sequences.lengths))
    shapes = [operands.states.shape, *((blocks, *array.shape) for array in operands[1:])]
    given = [*sequences, *operands, pooled, normaliser, dpooled]
    dstates, *shares = launch(
        code, "backward", (blocks, 1), sequences.counts, given, shapes, overwrites=len(sequences)
    )
    return None, _Operands(dstates, *(share.sum(axis=0) for share in shares))


_attend.defvjp(_attend_and_keep, _attend_back)
