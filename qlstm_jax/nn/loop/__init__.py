"""The time loop of any Flax cell: fused if a kernel takes its step, and otherwise a scan."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from qlstm_jax.engines import hardware
from qlstm_jax.engines.base import Bound, Work
from qlstm_jax.engines.choice import Choice
from qlstm_jax.engines.registry import FusedLoop
from qlstm_jax.engines.steps import program
from qlstm_jax.engines.twins import twinned, vary_alike
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.loop import scan
from qlstm_jax.nn.loop.step import Traced, call, choose, trace
from qlstm_jax.nn.quantum import Bank, banks, floats


class Reading(NamedTuple):
    """A cell, where it starts, and in which direction it reads."""

    cell: Any
    first: Any
    reverse: bool


def widened(carry: Any, cell: nnx.Module, x: Any) -> Any:
    """The carry as arrays, which are in float64 if the cell or its input is."""
    dtype, arrays = _dtype(cell, x), jax.tree.map(jnp.asarray, carry)
    return jax.tree.map(lambda a: a.astype(dtype) if a.dtype == np.float32 else a, arrays)


def _sample(x: Array, batch: int, leading: int) -> Array:
    """Stands for the input of one step. It varies under `shard_map` as ``x`` does."""
    return vary_alike(x, jnp.zeros((batch, *x.shape[leading:]), x.dtype))[1]


def _weights(cell: nnx.Module) -> list[Any]:
    return jax.tree.leaves(nnx.state(cell))


def _dtype(cell: nnx.Module, x: Array) -> Any:
    return jnp.result_type(jnp.float32, x, *floats(cell))


def _work(batch: int, steps: int, cell: nnx.Module, x: Array) -> Work:
    return Work(batch, steps, _dtype(cell, x), 1)


def explain(cell: Any, carry: Any, x: Any, steps: int, engine: str, fuse: bool = True) -> Choice:
    """The engine for so many steps on inputs like ``x``, which is one step's."""
    work = _work(len(x), steps, cell, x)
    return choose(cell, trace(cell, _weights(cell), carry, x), work, engine, fuse)[0][0]


def stepper(cell: Any, carry: Any, x: Array, steps: int) -> scan.Advance:
    """The step on inputs like ``x``, for a caller that runs its own loop. It is told its place."""
    weights, carry, x = vary_alike(_weights(cell), carry, x)
    if isinstance(traced := trace(cell, weights, carry, x), str):
        return functools.partial(_step_a_copy, cell)
    choices, _ = choose(cell, traced, _work(len(x), steps, cell, x), "auto", fuse=False)
    weights = [*traced.step.constants, *weights]
    (bound,) = traced.bind([cell], [weights], choices, np.full(len(x), steps, np.int32))
    advance = scan.advancing(traced, weights, bound, [traced.step.input])
    return lambda carry, x, place: advance(carry, [x[:, None]], place)


def _step_a_copy(cell: Any, carry: Any, x: Array, place: Array) -> Any:
    for bank in banks(copy := nnx.clone(cell)).values():
        if bank.shots:
            bank.stream = nnx.RngStream(jax.random.fold_in(bank.stream(), place), tag="shots")
        bank.meter = None
    return call(copy, carry, x)


def run_cells(
    readings: Sequence[Reading],
    x: Array,
    layout: Layout,
    *,
    tokens: Array | None = None,
    restarts: bool = False,
    engine: str = "auto",
    unroll: int | None = None,
    rngs: Any = None,
) -> tuple[list[Any], Any]:
    """The last carries, and the outputs side by side, from inputs of [rows, time, ...].

    With ``tokens``, the inputs are ``x[tokens]``, and each row of ``x`` is worked on only once.
    With ``restarts``, the layout may be packed: each first carry is one sample's, from which every
    sequence starts, and the last carries mean nothing. ``engine`` is for cells with no circuit.
    """
    cells, (rows, time) = [reading.cell for reading in readings], layout.owners.shape
    if any(nnx.graphdef(cell) != nnx.graphdef(cells[0]) for cell in cells[1:]):
        options = {"tokens": tokens, "restarts": restarts, "engine": engine, "unroll": unroll}
        each = [run_cells([one], x, layout, **options, rngs=rngs) for one in readings]  # type: ignore[arg-type]
        return _together([(last, y) for (last,), y in each])

    firsts = [reading.first for reading in readings]
    weights, firsts, x, layout, tokens = vary_alike(
        [*map(_weights, cells)], firsts, x, layout, tokens
    )
    sample = _sample(x, rows, 2 if tokens is None else 1)
    traced = trace(cells[0], weights[0], _repeated(firsts[0], rows, restarts), sample)
    choices, loop = choose(cells[0], traced, _work(rows, time, cells[0], x), engine)
    # A GPU is bound by kernel launches, which unrolling a small step saves.
    small = all(choice.name in ("polynomial", "none") for choice in choices)
    unroll = unroll or (4 if small and hardware.platform() != "cpu" else 1)
    recompute = all(choice.name != "device" for choice in choices)
    ways = [scan.Way(reading.reverse, restarts, unroll, recompute) for reading in readings]

    if isinstance(traced, str):
        inputs = x if tokens is None else x[tokens]
        results = [
            scan.over_cell(cell, inputs, _repeated(first, rows, restarts), layout, way)
            for cell, first, way in zip(cells, firsts, ways, strict=True)
        ]
        for bank, choice in zip(banks(cells[0]).values(), choices, strict=False):
            bank.request.latest = choice
        return _together(results)

    def plain(weights: Any, bound: Any, x: Array, tokens: Any, firsts: Any, layout: Layout) -> Any:
        lasts, y = _together(
            [
                scan.over_step(
                    traced, own, calls, x, tokens, _repeated(first, rows, restarts), layout, way
                )
                for own, calls, first, way in zip(weights, bound, firsts, ways, strict=True)
            ]
        )
        return [None] * len(lasts) if restarts else lasts, y

    weights = [[*traced.step.constants, *own] for own in weights]
    given = (
        weights,
        traced.bind(cells, weights, choices, layout.lengths, rngs),
        x,
        tokens,
        firsts,
        layout,
    )
    if loop is None or layout.owners.size == 0:
        return plain(*given)
    fused = functools.partial(_fuse, loop, traced, traced.banks(cells[0]), ways)
    return twinned(loop.platform(), fused, plain, *given)


def _repeated(first: Any, batch: int, restarts: bool) -> Any:
    def one(array: Array) -> Array:
        return jnp.broadcast_to(array, (batch, *array.shape[1:])) if array.ndim else array

    return jax.tree.map(one, first) if restarts else first


def _together(results: Sequence[tuple[Any, Any]]) -> tuple[list[Any], Any]:
    lasts, (y, *others) = zip(*results, strict=True)
    return list(lasts), jnp.concatenate([y, *others], axis=-1) if others else y


def _fuse(
    loop: FusedLoop,
    traced: Traced,
    own_banks: Sequence[Bank],
    ways: Sequence[scan.Way],
    weights: Sequence[Sequence[Any]],
    bound: Sequence[Sequence[Bound]],
    x: Array,
    tokens: Array | None,
    firsts: Sequence[Any],
    layout: Layout,
) -> tuple[list[Any], Any]:
    step, batch, passes = traced.step, len(layout.lengths), []
    dtype, rows = (
        step.results[-1].aval.dtype,
        x if tokens is not None else jax.lax.collapse(x, 0, 2),
    )
    for own, calls, first, way in zip(weights, bound, firsts, ways, strict=True):
        circuits = [bank.operands(b, dtype) for bank, b in zip(own_banks, calls, strict=True)]
        code, given = program.compile_step(step, loop.WIDE_FROM, [c.scales for c in circuits])
        values = step.evaluate(given, traced.known(own) | {step.input: rows[:, None]})
        drive, flat = code.operands(values, len(rows), dtype)
        drive = drive if tokens is None else drive[tokens.reshape(-1)]
        parts = jax.tree.leaves(_repeated(first, batch, way.restarts))
        carry = jnp.concatenate([part.reshape(batch, -1) for part in parts], axis=1)
        passes.append(program.Pass(drive, carry, flat, circuits, way.reverse))
    lasts, outputs = program.recur(loop.walk, code, layout.spans, passes)

    def carry_of(flat: Array) -> Any:
        pieces = jax.lax.split(flat, [part.size for part in step.carry], axis=1)
        shaped = [
            a.reshape(batch, *v.aval.shape[1:]) for a, v in zip(pieces, step.carry, strict=True)
        ]
        return jax.tree.unflatten(jax.tree.structure(firsts[0]), shaped)

    *shape, width = step.results[-1].aval.shape[1:] or (1,)
    outputs = outputs.reshape(*layout.owners.shape, len(passes), math.prod(shape), width)
    y = outputs.swapaxes(2, 3).reshape(*layout.owners.shape, *shape, len(passes) * width)
    y = y if len(step.results[-1].aval.shape) > 1 else y[..., 0]
    finals = [None if ways[0].restarts else carry_of(last) for last in lasts]
    return finals, jax.tree.unflatten(traced.results.children()[1], [y])
