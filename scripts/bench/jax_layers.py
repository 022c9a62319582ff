"""The recurrent layer alone in JAX: the gradient of its outputs' summed squares."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from flax import nnx

import qlstm_jax as qj
from bench import plain_jax
from bench.jax_epochs import footprint, ours, plain
from bench.measuring import Row, clock, steady
from bench.own_cells import Normalised, Peephole
from bench.sweeps import Point
from bench.workload import Reference, Workload

LAYERS = {"qlstm": qj.QLSTM, "qgru": qj.QGRU, "chen": qj.ChenQLSTM}
OWN_CELLS = {"peephole": Peephole, "normalised": Normalised}


def _function(name: str, point: Point) -> tuple[Callable[[Any, Any], Any], Any, Any]:
    """``function(weights, x)``, its weights, and our layer if it is one."""
    sizes, rngs = (point.inputs, point.hidden), nnx.Rngs(0)
    circuit = getattr(qj.circuits, point.circuit)(point.qubits, point.circuit_layers)
    if point.heads > 1:
        circuit = qj.circuits.side_by_side(circuit, point.heads)
    if name == "plain_jax":
        weights = plain_jax.weights_of(qj.QLSTM(*sizes, circuit, rngs=rngs))
        return lambda weights, x: plain_jax.qlstm(circuit, weights, x), weights, None
    if name == "flax_lstm":
        rnn: Any = nnx.RNN(nnx.OptimizedLSTMCell(*sizes, rngs=rngs))
    elif (cell := point.cell.removesuffix(" under flax")) in OWN_CELLS:
        rnn = (qj.RNN if cell == point.cell else nnx.RNN)(
            OWN_CELLS[cell](*sizes, circuit, rngs=rngs)
        )
    else:
        rnn = LAYERS[point.cell](*sizes, circuit, name, rngs=rngs)
    graph, weights, rest = nnx.split(rnn, nnx.Param, ...)
    ours = rnn if isinstance(rnn, qj.RNN) else None
    return lambda weights, x: nnx.merge(graph, weights, rest, copy=True)(x), weights, ours


def _gradient(name: str, point: Point) -> tuple[Any, tuple[Any, Any], Any]:
    """The jitted gradient, its arguments, and our layer if it is one."""
    if point.cell == "chen":
        point = point._replace(inputs=1, hidden=point.qubits - 1)
    function, weights, ours = _function(name, point)
    shape = point.batch, point.length, point.inputs
    x = jax.device_put(np.random.default_rng(0).standard_normal(shape, point.precision))
    gradient = jax.jit(jax.grad(lambda weights, x: (function(weights, x) ** 2).sum()))
    return gradient, jax.block_until_ready((weights, x)), ours


def _timer(compiled: Any, arguments: tuple[Any, Any], point: Point) -> Callable[[], float]:
    def once() -> float:
        with jax.enable_x64(point.precision == "float64"):
            return clock(lambda: jax.block_until_ready(compiled(*arguments)))

    return once


def _warmed(name: str, point: Point) -> tuple[Callable[[], float], Row]:
    """A function that times one call, and what to record of the first."""
    with jax.enable_x64(point.precision == "float64"):
        gradient, arguments, ours = _gradient(name, point)
        start = time.perf_counter()
        once = _timer(gradient.lower(*arguments).compile(), arguments, point)
        record: Row = {"compile_seconds": time.perf_counter() - start}
        if ours:
            record["engine"] = ours.explain(point.batch, point.length).name
    return once, record | {"first_seconds": record["compile_seconds"] + once()}


def plain_layers(points: list[Point], enough: float) -> Row:
    """Plain JAX takes minutes to compile, so each size compiles while the next is traced."""
    with ThreadPoolExecutor(2) as pool:
        made = (_gradient("plain_jax", point) for point in reversed(points))  # the slowest first
        jobs = [(pool.submit(f.lower(*given).compile), given) for f, given, _ in made][::-1]
    timers = [_timer(job.result(), given, p) for (job, given), p in zip(jobs, points, strict=True)]
    return {"points": [steady(once, enough) for once in timers]}


def layer(name: str, point: Point, enough: float) -> Row:
    """``name`` is an engine, plain_jax or flax_lstm. An engine may refuse the size."""
    try:
        once, record = _warmed(name, point)
    except qj.InputError as error:
        return {"skipped": str(error)}
    return record | steady(once, enough, least=3)


def in_turn(points: list[Point], enough: float) -> Row:
    """Layers under ``auto``, timed in short turns, so that the machine's moods touch all alike."""
    timers, records = zip(*(_warmed("auto", point) for point in points), strict=True)
    turns = [
        [steady(once, enough / 10 / len(points))["seconds"] for once in timers] for _ in range(10)
    ]
    medians = np.median(turns, axis=0).tolist()
    return {"points": [row | {"seconds": t} for row, t in zip(records, medians, strict=True)]}


def layers(name: str, points: list[Point], enough: float) -> Row:
    return {"points": [layer(name, p, enough) for p in points]} | footprint(jax.devices()[0])


def layer_and_epoch(
    name: str, reference: Reference, work: Workload, point: Point, enough: float
) -> Row:
    """The seconds of both, for an engine or plain_jax."""
    epoch = plain(work, enough) if name == "plain_jax" else ours(reference.but(engine=name), enough)
    alone = layer(name, point, enough)
    return {"layer": alone["seconds"], "epoch": epoch["seconds"], "device": epoch["device"]}
