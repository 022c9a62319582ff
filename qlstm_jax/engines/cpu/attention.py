"""The attention gate as one C++ call each way. See ``native/lanes/attention.h``."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from qlstm_jax.engines.base import Shots
from qlstm_jax.engines.features import Codes
from qlstm_jax.engines.fused import ATTENTION, Gate, Spans
from qlstm_jax.engines.library import Form, Options, call, instruction_set


def attend(
    codes: Codes,
    spans: Spans,
    states: Float[Array, "tokens width"],
    gate: Gate,
    shots: Shots | None = None,
) -> Float[Array, "batch width"]:
    """See `FusedLoop.attend`."""
    where = spans.starts.astype(jnp.int32), spans.lengths.astype(jnp.int32)
    shot_keys = [shots.keys.view(jnp.int32), shots.values] if shots else []
    form = Form(codes, shots=shots.each if shots else 0)
    options = Options(ATTENTION, instruction_set(), (form,))
    return _attend(options, states, where, gate, shot_keys)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(
    options: Options, states: Array, spans: Any, gate: Gate, shot_keys: list[Array]
) -> Array:
    return _attend_and_keep(options, states, spans, gate, shot_keys)[0]


def _attend_and_keep(
    options: Options, states: Array, spans: Any, gate: Gate, shot_keys: list[Array]
) -> Any:
    shapes = [(len(spans[0]), states.shape[1]), spans[0].shape]
    pooled, normaliser = call(options, shapes, states, spans, gate, shot_keys)
    return pooled, ((states, spans, gate, pooled, normaliser), shot_keys)


def _attend_back(options: Options, both: Any, dpooled: Array) -> Any:
    kept, shot_keys = both
    states, _, gate, *_ = kept
    shapes = [array.shape for array in (states, *gate, *shot_keys[1:])]
    dstates, *rest = call(options, shapes, kept, dpooled, shot_keys, backward=True, in_place=True)
    return dstates, None, Gate(*rest[:3]), [None, rest[3]] if shot_keys else []


_attend.defvjp(_attend_and_keep, _attend_back)
