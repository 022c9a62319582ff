"""The attention gate as one C++ call each way. See ``native/lanes/attention.h``."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from qlstm_jax.engines.base import Shots
from qlstm_jax.engines.features import Codes
from qlstm_jax.engines.fused import ATTENTION, Gate, Spans
from qlstm_jax.engines.library import Form, Options, call
from qlstm_jax.engines.twins import with_pullback


def attend(
    codes: Codes,
    spans: Spans,
    states: Float[Array, "tokens width"],
    gate: Gate,
    shots: Shots | None = None,
) -> Float[Array, "batch width"]:
    """See `FusedLoop.attend`."""
    options = Options(ATTENTION, (Form(codes, shots=shots.each if shots else 0),))
    batch, width = len(spans.starts), states.shape[1]

    def forward(states: Array, where: Any, gate: Gate, drawn: list[Array]) -> Any:
        given = states, where, gate
        pooled, normaliser = call(options, [(batch, width), (batch,)], given, drawn)
        return pooled, (given, pooled, normaliser, drawn)

    def backward(kept: Any, dpooled: Array) -> Any:
        *given, drawn = kept
        states, _, gate = given[0]
        shapes = [array.shape for array in (states, *gate, *drawn[1:])]
        dstates, *rest = call(options, shapes, given, dpooled, drawn, backward=True, in_place=True)
        return dstates, None, Gate(*rest[:3]), [None, rest[3]] if drawn else []

    where = spans.starts.astype(jnp.int32), spans.lengths.astype(jnp.int32)
    drawn = [shots.keys.view(jnp.int32), shots.values] if shots else []
    return with_pullback(forward, backward, states, where, gate, drawn)
