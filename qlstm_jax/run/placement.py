"""Where ``--device auto`` trains on a machine with a GPU, which is not always the faster device."""

import json
import statistics
import time
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from qlstm_jax.circuits.values import while_tracing
from qlstm_jax.console import option, say
from qlstm_jax.data.cache import cached_file
from qlstm_jax.distributed import processes
from qlstm_jax.distributed.devices import computing
from qlstm_jax.engines.registry import FUSED
from qlstm_jax.errors import InputError, TrainingError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.quantum import engine_report
from qlstm_jax.nn.shots import seed_shots
from qlstm_jax.nn.stack import Direction, Stack
from qlstm_jax.run.user_objects import UserObjects, usual_features
from qlstm_jax.settings import Role, Settings, cell_kind
from qlstm_jax.training import optimizers
from qlstm_jax.training.weights import Arrays, Skeleton

Shape = tuple[int, int]
"""A batch's sequences, and their length."""

_ENOUGH_SECONDS = 0.5
_TINY = 4096
"""With fewer tokens in a batch, a step's hundred launches may outlast a CPU's whole step."""
_MOST_STEPS = 64
"""Longer sequences cost both devices more in proportion, and would only lengthen the timing."""


class Timing(NamedTuple):
    engine: str
    engine_reason: str
    compile_seconds: float
    step_seconds: float


def _layers(settings: Settings, own: UserObjects) -> Stack:
    blueprint = Blueprint(settings, own.circuit, cell=own.cell, noise=own.noise)
    return blueprint.stack(usual_features(settings, own.cell), nnx.Rngs(0))


def _engine(settings: Settings, own: UserObjects, shape: Shape, fused: bool = True) -> str:
    """The engine that the layers would take. Without ``fused``, that of a decoder's own loop."""
    if not fused and cell_kind(settings.cell, own.cell.fingerprint if own.cell else None).classical:
        return "polynomial"
    dtype = jnp.result_type(float)
    return while_tracing(lambda: _layers(settings, own).explain(*shape, dtype, fused)).name


def time_a_step(settings: Settings, own: UserObjects, shape: Shape, dense: int = 0) -> Timing:
    """A training step of the recurrent layers, on random inputs and on the default device.

    Each token then meets a linear map of about ``dense`` weights, in place of the model's others.
    """
    model = _layers(settings, own)
    skeleton, (params, fixed) = Skeleton(model), Skeleton.split(model)
    optimizer = optimizers.build(settings)
    if columns := dense // model.out_features:
        head = {"head.kernel": jax.random.normal(jax.random.key(1), (model.out_features, columns))}
        params = params | head

    def step(params: Arrays, moments: optax.OptState, x: jax.Array) -> optax.Params:
        def loss(params: Arrays) -> jax.Array:
            layout = Layout.padded(jnp.full(shape[0], shape[1]), shape[1])
            y = seed_shots(skeleton.merge(params, fixed), jax.random.key(0))(x, layout)[1]
            y = jnp.matmul(y, params["head.kernel"], precision="highest") if columns else y
            return jnp.mean(y**2)

        updates, moments = optimizer.update(jax.grad(loss)(params), moments, params)
        return optax.apply_updates(params, updates), moments

    x = jax.random.normal(jax.random.key(0), (*shape, usual_features(settings, own.cell)))
    args, start = (params, optimizer.init(params), x), time.perf_counter()
    compiled = jax.jit(step).lower(*args).compile()
    compiling, times = time.perf_counter() - start, list[float]()
    while len(times) < 2 or sum(times[1:]) < _ENOUGH_SECONDS:  # the first call warms up
        start = time.perf_counter()
        jax.block_until_ready(compiled(*args))
        times.append(time.perf_counter() - start)
    return Timing(*engine_report(model), compiling, statistics.median(times[1:]))


def _dense_weights(model: nnx.Module) -> int:
    """The weights in linear maps outside the cells, such as one to a large vocabulary."""

    def inside(module: nnx.Module) -> int:
        parts = (part for _, part in nnx.iter_modules(module) if isinstance(part, nnx.Linear))
        return sum(part.in_features * part.out_features for part in parts)

    cells = (part for _, part in nnx.iter_modules(model) if isinstance(part, Direction))
    return inside(model) - sum(map(inside, cells))


def place(settings: Settings, own: UserObjects, shape: Shape, model: nnx.Module) -> Settings:
    """The settings, with the faster device for batches of ``shape`` if the choice is open."""
    with computing(settings) as device:
        chosen = settings.device != "auto" or settings.engine in FUSED or processes.rank is not None
        if chosen or device.platform == "cpu":
            return settings
        try:
            fused = _engine(settings, own, shape) in FUSED
        except InputError:  # too large for the card, which the timing will find too
            fused = False
    if settings.decodes or not fused:
        why = "the GPU kernel does not run all of this model's time loops"
    elif shape[0] * shape[1] < _TINY:
        why = f"a batch has only {shape[0] * shape[1]:,} tokens"
    else:
        return settings
    shape = shape[0], min(shape[1], _MOST_STEPS)
    seconds = _trial_seconds(settings, own, shape, _dense_weights(model), device.device_kind)
    if not seconds:
        return settings
    best = min(seconds, key=seconds.__getitem__)
    times = (
        f"takes {1000 * seconds[name]:.2f} ms on" if name in seconds else "cannot run on"
        for name in ("cpu", "gpu")
    )
    trial = "{} the CPU and {} the GPU".format(*times)
    say(f"{option('device', 'auto')} takes the {best.upper()}: {why}, and a trial step {trial}.")
    return replace(settings, device=best)  # type: ignore[arg-type]


def _trial_seconds(
    settings: Settings, own: UserObjects, shape: Shape, dense: int, card: str
) -> dict[str, float]:
    """A step's seconds on each device that can take it. They are kept in the cache."""

    def make(path: Path) -> None:
        say("Timing a step on the CPU and on the GPU, once for this model ...")
        seconds = {}
        for name in ("cpu", "gpu"):
            placed = replace(settings, device=name)
            with suppress(InputError, TrainingError), computing(placed):
                if settings.decodes:
                    engine = _engine(placed, own, shape, fused=False)
                    placed = replace(placed, engine=engine)  # type: ignore[arg-type]
                seconds[name] = time_a_step(placed, own, shape, dense).step_seconds
        path.write_text(json.dumps(seconds))

    model = [getattr(settings, name) for name in settings.having(Role.TIMED)], settings.decodes
    machine = card, len(processes.cores()), version("qlstm-jax"), jax.__version__
    path = cached_file("devices", (model, own.fingerprints(), shape, dense, machine), make)
    seconds = json.loads(path.read_text())
    if len(seconds) < 2:  # a card may be full only for now
        path.unlink(missing_ok=True)
    return seconds
