"""`run_cells`, the time loop of any Flax cell: fused if a kernel takes its step, or else a scan."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from qlstm_jax.engines.base import Work
from qlstm_jax.engines.choice import Choice
from qlstm_jax.engines.machine import hardware
from qlstm_jax.engines.twins import twinned, vary_alike
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.loop import fused, scan
from qlstm_jax.nn.loop.scan import Inputs
from qlstm_jax.nn.loop.step import call, choose, trace
from qlstm_jax.nn.quantum import banks, floats, parts


class Reading(NamedTuple):
    """A cell, where it starts, and in which direction it reads."""

    cell: Any
    first: Any
    reverse: bool


def widened(carry: Any, cell: nnx.Module, x: Any) -> Any:
    """The carry as arrays, which are in float64 if the cell or its input is."""
    dtype, arrays = _dtype(cell, x), jax.tree.map(jnp.asarray, carry)
    return jax.tree.map(lambda a: a.astype(dtype) if a.dtype == np.float32 else a, arrays)


def _weights(cell: nnx.Module) -> list[Any]:
    return jax.tree.leaves(nnx.state(cell))


def _dtype(cell: nnx.Module, x: Array) -> Any:
    return jnp.result_type(jnp.float32, x, *floats(cell))


def _work(batch: int, steps: int, cell: nnx.Module, x: Array) -> Work:
    return Work(batch, steps, _dtype(cell, x), copies=1)


def explain(cell: Any, carry: Any, x: Any, steps: int, engine: str, fuse: bool = True) -> Choice:
    """The engine for so many steps on inputs like ``x``, which is one step's."""
    work = _work(len(x), steps, cell, x)
    choices, _ = choose(cell, trace(cell, _weights(cell), carry, x), work, engine, fuse)
    return choices[0]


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
    inputs: Inputs,
    layout: Layout,
    restarts: bool = False,
    engine: str = "auto",
    unroll: int | None = None,
    rngs: Any = None,
    raw_padding: bool = False,
) -> tuple[list[Any], Any]:
    """The last carries, and the outputs side by side.

    With ``restarts``, the layout may be packed: each first carry is one sample's, from which every
    sequence starts, and the last carries are None. ``engine`` is for cells with no circuit.
    With ``raw_padding``, the padded places may hold anything, even NaN.
    """
    cells, (rows, time) = [reading.cell for reading in readings], layout.owners.shape
    if any(nnx.graphdef(cell) != nnx.graphdef(cells[0]) for cell in cells[1:]):
        apart = (
            run_cells([one], inputs, layout, restarts, engine, unroll, rngs, raw_padding)
            for one in readings
        )
        return _side_by_side([(last, y) for (last,), y in apart])

    weights, firsts = [_weights(cell) for cell in cells], [reading.first for reading in readings]
    weights, firsts, inputs, layout = vary_alike(weights, firsts, inputs, layout)
    _, x = vary_alike(inputs.x, jnp.zeros((rows, *inputs.rows.shape[1:]), inputs.x.dtype))
    carry = scan.repeated(firsts[0], rows) if restarts else firsts[0]
    traced = trace(cells[0], weights[0], carry, x)
    choices, loop = choose(cells[0], traced, _work(rows, time, cells[0], x), engine)
    # Unrolling a small step saves a GPU its launches, and a CPU a short loop altogether.
    small = all(choice.name in ("polynomial", "none") for choice in choices)
    unroll = unroll or (4 if small and (time <= 4 or hardware.platform() != "cpu") else 1)
    recompute = all(choice.name != "device" for choice in choices)
    ways = [scan.Way(reading.reverse, restarts, unroll, recompute) for reading in readings]

    if isinstance(traced, str):  # the reason why only the cell itself can run its step
        results = []
        for cell, first, way in zip(cells, firsts, ways, strict=True):
            with scan.drawing_from(rngs, cell) as drawing:
                results.append(scan.over_cell(drawing, inputs, first, layout, way))
        for bank, choice in zip(parts(cells[0]), choices, strict=False):
            bank.request.latest = choice
        return _side_by_side(results)

    if raw_padding:  # a real input takes its place, since even a masked NaN spoils the gradient
        spare = scan.keep(layout.real[:, :1], inputs.x[:, :1], jnp.ones_like(inputs.x[:, :1]))
        inputs = Inputs(scan.keep(layout.real, inputs.x, jax.lax.stop_gradient(spare)))

    def twin(starts: list[scan.Start], inputs: Inputs, layout: Layout) -> Any:
        each = zip(starts, ways, strict=True)
        results = [scan.over_step(traced, one, inputs, layout, way) for one, way in each]
        return _side_by_side(results)

    weights = [[*traced.step.constants, *own] for own in weights]
    bound = traced.bind(cells, weights, choices, layout.lengths, rngs)
    starts = [*map(scan.Start, weights, bound, firsts)]
    if loop is None or layout.owners.size == 0:
        return twin(starts, inputs, layout)
    kernel = functools.partial(fused.over_step, loop, traced, traced.banks(cells[0]), ways)
    return twinned(loop.platform(), kernel, twin, starts, inputs, layout)


def _side_by_side(results: Sequence[tuple[Any, Any]]) -> tuple[list[Any], Any]:
    lasts, (y, *others) = zip(*results, strict=True)
    return list(lasts), jnp.concatenate([y, *others], axis=-1) if others else y
