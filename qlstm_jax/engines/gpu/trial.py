"""A kernel's first use on a card: `auto` takes it only if it agrees with the scan and wins.

Values and all gradients must agree to 1e-4 of each array's norm, on random sequences. The time loop
and the attention gate are tried apart. The answer is kept in ``~/.cache/qlstm-jax/trials``, for
that card, driver, step, size and version. ``--engine gpu_kernel`` skips the trial.
"""

import functools
import math
import re
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from qlstm_jax.console import say
from qlstm_jax.data.cache import cached_file
from qlstm_jax.engines import features, hardware
from qlstm_jax.engines.features import Codes, Operands
from qlstm_jax.engines.fused import Gate, Spans
from qlstm_jax.engines.gpu import attention, launch, recurrence, writer
from qlstm_jax.engines.library import Form
from qlstm_jax.engines.steps import graph
from qlstm_jax.engines.steps.graph import Node
from qlstm_jax.engines.steps.program import Pass, Program, recur

Problem = Callable[[np.random.Generator], tuple[Any, Any, tuple[Any, ...]]]
"""It gives a kernel, its twin in JAX, and their arguments."""

BATCH, STEPS = 48, 48
_ATTENDED = 2**23  # numbers in the states of the attention's trial
TOLERANCE = 1e-4
"""Of each array's norm, as in the tests against PennyLane."""


def of_loop(program: Program, codes: tuple[Codes, ...]) -> str | None:
    """Why not to take this step's kernel on the present card, or None."""
    problem = functools.partial(_recurrence, program, codes)
    return _drawback("recurrence", recurrence.kernel(program, codes), problem)


def of_attention(codes: Codes, width: int) -> str | None:
    """The same for the attention gate."""
    problem = functools.partial(_attention, codes, width)
    return _drawback("attention", attention.kernel(codes, width), problem)


def _drawback(name: str, kernel: launch.Kernel, problem: Problem) -> str | None:
    (card, compiler), device = launch.toolchain(), hardware.default_device()

    def make(path: Path) -> None:
        say(f"Checking the GPU kernel for the {name} on {card.name}, once ...")
        # The caller may be tracing, under shard_map too. Another thread starts with none of that.
        with ThreadPoolExecutor(1) as thread:
            verdict = thread.submit(_try, problem, device).result()
        if verdict:
            say(f"The GPU kernel will not run the {name}: {verdict}.")
        path.write_text(verdict, encoding="utf-8")

    path = cached_file("trials", (card, compiler, jax.__version__, _code(), kernel.source), make)
    verdict = path.read_text(encoding="utf-8")
    return f"on {card.name} {verdict} (delete {path} to check again)" if verdict else None


@functools.cache
def _code() -> list[bytes]:
    """The code around the kernels. A change in it, too, makes a new version."""
    here = Path(__file__).parent
    return [path.read_bytes() for path in sorted([*here.glob("*.py"), *here.glob("../steps/*.py")])]


def _try(problem: Problem, device: Any) -> str:
    """What is wrong with the kernel, or nothing."""
    with jax.default_device(device), jax.enable_x64(False), jax.default_matmul_precision("highest"):
        kernel, scan, given = problem(np.random.default_rng(0))
        given = jax.device_put(given, device)
        expected, slow = _run(scan, given)
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(expected)):
            return "it cannot be checked, since the step is not finite at random weights"
        try:
            actual, fast = _run(kernel, given)
        except RuntimeError as error:
            if re.search("RESOURCE_EXHAUSTED|out of memory", str(error)):  # no fault of its own
                raise
            return f"it failed: {str(error).splitlines()[0]}"
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        gap, norm = np.linalg.norm(got - wanted), np.linalg.norm(wanted)
        if not gap <= TOLERANCE * norm + 5e-6:
            return f"it disagrees with the scan, by {gap:.1e} in an array of norm {norm:.1e}"
    if fast >= slow:
        return f"it took {1000 * fast:.2f} ms against the scan's {1000 * slow:.2f} ms"
    return ""


def _run(function: Callable[..., Any], given: tuple[Any, ...]) -> tuple[Any, float]:
    """The results with the gradients of a sum that weighs each differently, and the time taken."""

    @jax.jit
    def both(*given: Any) -> Any:
        results, pullback = jax.vjp(function, *given)
        waves = jax.tree.map(lambda r: jnp.cos(jnp.arange(r.size)).reshape(r.shape), results)
        return results, pullback(waves)

    results = jax.device_get(both(*given))
    return results, seconds(lambda: jax.block_until_ready(both(*given)))


def seconds(call: Callable[[], object]) -> float:
    """The best of a few timings."""
    return min(timeit.repeat(call, number=1, repeat=3))


def _padded(rng: np.random.Generator, batch: int, steps: int) -> tuple[Spans, np.ndarray]:
    lengths = np.r_[0, steps, rng.integers(1, steps, batch - 2)]
    real = np.arange(steps) < lengths[:, None]
    return Spans(*map(jnp.asarray, (np.arange(batch) * steps, lengths, real.reshape(-1)))), real


def _normal(rng: np.random.Generator, *shape: int, over: float = 1) -> Any:
    return (rng.normal(size=shape) / math.sqrt(over)).astype(np.float32)


def _recurrence(
    program: Program, codes: tuple[Codes, ...], rng: np.random.Generator
) -> tuple[Any, Any, tuple[Any, ...]]:
    """A pass in each direction. The twin is the step's graph, scanned and derived by JAX."""
    spans, real = _padded(rng, BATCH, STEPS)

    def kernel(*ways: Any) -> tuple[Array, Array]:
        passes = []
        for reverse, (drive, carry, weights, numbers) in zip((False, True), ways, strict=True):
            pairs = zip(codes, numbers, strict=True)
            circuits = [Operands(Form(own), np.ones(len(own)), array) for own, array in pairs]
            passes.append(Pass(drive, carry, weights, circuits, reverse))
        return recur(recurrence.walk, program, spans, passes)

    def walk(reverse: bool, drive: Array, first: Array, *weights: Any) -> Any:
        def step(carry: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            new, y = _step(program, codes, carry, now[0], *weights)
            return jnp.where(now[1], new, carry), jnp.where(now[1], y, 0)

        rows = drive.reshape(BATCH, STEPS, drive.shape[1]).swapaxes(0, 1)
        last, y = jax.lax.scan(step, first, (rows, jnp.asarray(real.T[..., None])), reverse=reverse)
        return last, y.swapaxes(0, 1).reshape(BATCH * STEPS, -1)

    def scan(forward: Any, backward: Any) -> tuple[Array, Array]:
        lasts, outputs = zip(walk(False, *forward), walk(True, *backward), strict=True)
        return jnp.stack(lasts), jnp.concatenate(outputs, axis=1)

    return kernel, scan, tuple(_random_arrays(program, codes, rng) for _ in range(2))


def _place(program: Program, weights: Node) -> slice:
    start = weights.data[0] + program.weights[0] * (not weights.wide)
    return slice(start, start + weights.size)


def _random_arrays(program: Program, codes: tuple[Codes, ...], rng: np.random.Generator) -> Any:
    """A pass's drive, carry, weights and coefficients."""
    weights = rng.uniform(0.1, 0.9, sum(program.weights)).astype(np.float32)
    steepest = max([1, *(code for bank in codes for code in bank)])
    for matrix, vector, *_ in (one.args for one in program.forward.nodes() if one.op == "linear"):
        # Feedback that is too strong is chaotic, and then rounding alone makes a difference.
        over = matrix.size * steepest**2 if vector.wide else vector.size
        trained = matrix.data[1]  # or else it is the ones of a sum over features
        weights[_place(program, matrix)] = _normal(rng, matrix.size, over=over) if trained else 1
    numbers = []
    for bank, terms in enumerate(map(features.terms, codes)):
        own = [quartet for quartet in writer.quartets(program) if quartet.bank == bank]
        calls = sum(quartet.calls for quartet in own)
        numbers.append(_normal(rng, calls, terms, own[0].outputs, over=terms))
    carry = rng.uniform(0.1, 0.9, (BATCH, program.forward.carried)).astype(np.float32)
    return _normal(rng, BATCH * STEPS, program.widths[0]), carry, weights, numbers


def _step(
    program: Program,
    codes: tuple[Codes, ...],
    carry: Array,
    drive: Array,
    weights: Array,
    numbers: Any,
) -> tuple[Array, Array]:
    """The next carry and the output, in JAX."""

    def for_each(vector: Array) -> Array:
        return jnp.broadcast_to(vector, (BATCH, vector.shape[-1]))

    def other(one: Node, args: list[Array]) -> Array:
        if one.op == "weights":
            own = weights[_place(program, one)]
            return own if one.data[1] else jax.lax.stop_gradient(own)
        if one.op != "circuit":
            whole, start = (carry, one.data) if one.op == "carry" else (drive, one.data[1])
            return whole[:, start : start + one.size]
        bank, first, calls = one.data
        angles = for_each(args[0]).T.reshape(calls, -1, BATCH)
        monomials = jax.vmap(functools.partial(features.monomials, codes[bank]))(angles)
        outputs = jnp.einsum("gtb,gto->bgo", monomials, numbers[bank][first : first + calls])
        return outputs.reshape(BATCH, -1)

    results = [*(new for _, new in program.carry), program.out]
    *parts, y = map(for_each, graph.evaluate(results, jnp.float32, other))
    return jnp.hstack(parts), y


def _attention(
    codes: Codes, width: int, rng: np.random.Generator
) -> tuple[Any, Any, tuple[Any, ...]]:
    # The twin is only a few launches, so on a small problem both would time nothing but those.
    terms, emulated = features.terms(codes), launch.card() == launch.EMULATED
    batch = BATCH if emulated else max(_ATTENDED // (STEPS * max(width, terms)), BATCH)
    spans, real = _padded(rng, batch, STEPS)
    owners = np.where(real, np.arange(batch)[:, None], batch).ravel()
    gate = Gate(
        _normal(rng, len(codes), width, over=width),
        _normal(rng, len(codes)),
        _normal(rng, terms, over=terms),
    )

    def plain(states: Array, gate: Gate) -> Array:
        angles = gate.to_angles @ states.T + gate.bias[:, None]
        scores = (gate.coefficients @ features.monomials(codes, angles)).reshape(real.shape)
        alpha = jax.nn.softmax(scores, where=real).reshape(-1, 1)
        return jax.ops.segment_sum(alpha * states, owners, batch + 1)[:-1]

    kernel = functools.partial(attention.attend, codes, spans)
    return kernel, plain, (_normal(rng, batch * STEPS, width), gate)
