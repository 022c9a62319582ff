"""A time loop as one call of a kernel each way."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from qlstm_jax.engines.registry import FusedLoop
from qlstm_jax.engines.steps import program
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.loop.scan import Inputs, Start, Way
from qlstm_jax.nn.loop.step import Traced
from qlstm_jax.nn.quantum import Bank


def over_step(
    loop: FusedLoop,
    traced: Traced,
    banks: Sequence[Bank],
    ways: Sequence[Way],
    starts: Sequence[Start],
    inputs: Inputs,
    layout: Layout,
) -> tuple[list[Any], Any]:
    """Each way's last carry, and their outputs side by side."""
    step, batch, rows, passes = traced.step, len(layout.lengths), inputs.rows, []
    out = step.results[-1].aval
    for (weights, bound, first), way in zip(starts, ways, strict=True):
        circuits = [bank.operands(b, out.dtype) for bank, b in zip(banks, bound, strict=True)]
        code, given = program.compile_step(step, loop.WIDE_FROM, [c.scales for c in circuits])
        values = step.evaluate(given, traced.known(weights) | {step.input: rows[:, None]})
        drive, flat_weights = code.operands(values, len(rows), out.dtype)
        drive = drive if inputs.tokens is None else drive[inputs.tokens.reshape(-1)]
        parts = jax.tree.leaves(way.for_each(first, batch))
        carry = jnp.concatenate([part.reshape(batch, -1) for part in parts], axis=1)
        passes.append(program.Pass(drive, carry, flat_weights, circuits, way.reverse))
    lasts, outputs = program.recur(loop.walk, code, layout.spans, passes)
    carry_tree, output_tree = traced.results.children()

    def carry_of(flat: Array) -> Any:
        pieces = jax.lax.split(flat, [part.size for part in step.carry], axis=1)
        shapes = [(batch, *part.aval.shape[1:]) for part in step.carry]
        return jax.tree.unflatten(carry_tree, map(jnp.reshape, pieces, shapes))

    # Only a layer of a stack has several ways, and its cells give vectors.
    y = outputs.reshape(*layout.owners.shape, *((-1,) if len(ways) > 1 else out.shape[1:]))
    finals = [None if ways[0].restarts else carry_of(last) for last in lasts]
    return finals, jax.tree.unflatten(output_tree, [y])
