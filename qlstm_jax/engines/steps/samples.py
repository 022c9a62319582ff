"""Whether a step treats each sample of a batch by itself, as one traced for a single sample must.

The step is traced again for a batch whose size no other axis has, and that axis is followed.
"""

import math
from collections.abc import Sequence

import numpy as np

from qlstm_jax.engines.steps.tracing import Equation, Step, Unfusable, Value

BATCH = 10_007

# These move nothing along an axis that they leave at its size.
_HARMLESS = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp convert_element_type
    copy cos cosh div eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le log
    log1p logistic lt max min mul ne neg not one_minus_square or pow pvary rem round rsqrt select_n
    sign sin sinh sqrt square stop_gradient sub tan tanh xor
    argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum dot_general
    broadcast_in_dim concatenate dynamic_slice slice split squeeze stack tile transpose unstack
    circuit
"""
HARMLESS = frozenset(_HARMLESS.split())


def check_apart(many: Step, one: Step) -> None:
    """Raise `Unfusable` unless the step for a batch of `BATCH` is the single step on each."""
    for equation in many.equations:
        if not _keeps_apart(equation):
            raise Unfusable(f"the step uses {equation.primitive.name}")
    if any(_axes(value) for value in many.weights):
        raise Unfusable("the step has a constant for each sample")
    if any(_axes(value) != [0] for value in (*many.carry, *many.results)):
        raise Unfusable("the carry or the output has a part whose first axis is not the batch")
    shapes = [(1, *value.aval.shape[1:]) for value in many.results]
    if shapes != [value.aval.shape for value in one.results] or _numbers(many) - _numbers(one):
        raise Unfusable("the step depends on the size of the batch")


def _axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.aval.shape) if size == BATCH]


def _numbers(step: Step) -> set[str]:
    constants = (v.constant for equation in step.equations for v in equation.inputs)
    return {repr(np.asarray(c).item()) for c in constants if c is not None and np.ndim(c) == 0}


def _keeps_apart(equation: Equation) -> bool:
    name, params = equation.primitive.name, equation.params
    before, after = [*map(_axes, equation.inputs)], [*map(_axes, equation.outputs)]
    if not any(before):
        return not any(after) or name == "broadcast_in_dim"
    if any(len(axes) != 1 for axes in after):
        raise Unfusable(f"the step mixes the samples of a batch in {name}")
    if name == "reshape":
        (given,), (result,) = equation.inputs, equation.outputs
        leading = _leading(given, before[0]) == _leading(result, after[0])
        return leading and params["dimensions"] is None
    if name == "custom_jvp_call":
        from_inside = Step(params["call_jaxpr"], 0).equations
        return all(map(_keeps_apart, from_inside))
    if name == "gather":
        return all(params["slice_sizes"][axis] == BATCH for axis in before[0])
    if name == "pad":
        return not any(params["padding_config"][before[0][0]])
    if name == "rev":
        return before[0][0] not in params["dimensions"]
    return name in HARMLESS


def _leading(value: Value, axes: Sequence[int]) -> int:
    return math.prod(value.aval.shape[: axes[0]])
