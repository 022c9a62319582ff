"""A kernel's first use on a card: it runs nothing until it has agreed with the CPU's kernel.

Values and all gradients must agree to 1e-4 of each array's norm, on random data. The time loop, the
attention gate and circuits on samples are tried apart. The answer is kept in
``~/.cache/qlstm-jax/trials``, for that card, driver, step, size and version.
"""

import functools
import math
import re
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
from qlstm_jax.engines import cpu, features, library, statevector
from qlstm_jax.engines.base import Shots
from qlstm_jax.engines.features import Codes, Operands
from qlstm_jax.engines.fused import Gate, Spans
from qlstm_jax.engines.gpu import attention, launch, recurrence, states, writer
from qlstm_jax.engines.gpu.tables import tables_of
from qlstm_jax.engines.library import Form
from qlstm_jax.engines.machine import hardware, program_cache
from qlstm_jax.engines.steps.program import Kernel, Pass, Program, recur

Problem = Callable[[np.random.Generator], tuple[Any, Any, tuple[Any, ...]]]
"""It gives a function on the card, the same on the CPU, and their arguments."""

BATCH, STEPS = 12, 12
TOLERANCE = 1e-4
"""Of each array's norm, as in the tests against PennyLane."""
_SHOTS, _ATTEMPTS_WITH_SHOTS = 32, 3
"""Rounding now and then moves a shot to another outcome, and the more shots, the more often."""


def _verdict(name: str, kernel: launch.Kernel, problem: Problem, attempts: int = 1) -> str | None:
    (card, compiler), device = launch.toolchain(), hardware.default_device()
    if reason := library.unavailable() or hardware.lacks_cpu():
        return f"it cannot be checked against the CPU, because {reason}"

    def make(path: Path) -> None:
        say(f"Checking the GPU kernel for the {name} on {card.name}, once ...")
        # The caller may be tracing, under shard_map too. Another thread starts with none of that.
        with ThreadPoolExecutor(1) as thread:
            for seed in range(attempts):
                if not (fault := thread.submit(_try, problem, device, seed).result()):
                    break
        if fault:
            say(f"The GPU kernel will not run the {name}: {fault}.")
        path.write_text(fault, encoding="utf-8")

    versions = compiler, jax.__version__, program_cache.sources()
    path = cached_file("trials", (card, versions, kernel.source), make)
    fault = path.read_text(encoding="utf-8")
    return f"on {card.name} {fault} (delete {path} to check again)" if fault else None


def _try(problem: Problem, device: Any, seed: int) -> str:
    """What is wrong with the kernel, or nothing."""
    with jax.enable_x64(False):
        on_card, on_cpu, given = problem(np.random.default_rng(seed))
        expected = _run(on_cpu, given, hardware.cpu())
        if not all(np.isfinite(array).all() for array in expected):
            return "it cannot be checked, since it is not finite at random weights"
        try:
            actual = _run(on_card, given, device)
        except RuntimeError as error:
            if re.search("RESOURCE_EXHAUSTED|out of memory", str(error)):  # no fault of its own
                raise
            return f"it failed: {str(error).splitlines()[0]}"
    for got, wanted in zip(actual, expected, strict=True):
        gap, norm = np.linalg.norm(got - wanted), np.linalg.norm(wanted)
        if not gap <= TOLERANCE * norm + 5e-6:
            return f"it disagrees with the CPU, by {gap:.1e} in an array of norm {norm:.1e}"
    return ""


def _run(function: Callable[..., Any], given: tuple[Any, ...], device: Any) -> list[np.ndarray]:
    """The results, and the gradients of a sum that weighs each differently."""

    @jax.jit
    def both(*given: Any) -> Any:
        results, pullback = jax.vjp(function, *given)
        waves = jax.tree.map(lambda r: jnp.cos(jnp.arange(r.size)).reshape(r.shape), results)
        return results, pullback(waves)

    with jax.default_device(device):
        return jax.tree.leaves(jax.device_get(both(*jax.device_put(given, device))))


def _padded(rng: np.random.Generator) -> Spans:
    lengths = np.r_[0, STEPS, rng.integers(1, STEPS, BATCH - 2)]
    real = np.arange(STEPS) < lengths[:, None]
    arrays: Any = np.arange(BATCH) * STEPS, lengths, real.reshape(-1)
    return Spans(*arrays)


def _normal(rng: np.random.Generator, *shape: int, over: float = 1) -> Any:
    return (rng.normal(size=shape) / math.sqrt(over)).astype(np.float32)


def _small(rng: np.random.Generator, *shape: int) -> Any:
    """Numbers that every function of a program takes."""
    return rng.uniform(0.1, 0.9, shape).astype(np.float32)


def of_loop(program: Program, forms: tuple[Form, ...]) -> str | None:
    """Why not to take this step's kernel on the present card, or None."""

    def problem(rng: np.random.Generator) -> Any:
        spans, banks = _padded(rng), _banks(program, forms, rng)

        def run(walk: Kernel, *arrays: Any) -> tuple[Array, Array]:
            passes = []
            for reverse, (*own, numbers) in zip((False, True), arrays, strict=True):
                circuits = [b._replace(numbers=n) for b, n in zip(banks, numbers, strict=True)]
                passes.append(Pass._make([*own, circuits, reverse]))
            return recur(walk, program, spans, passes)

        def one_pass() -> Any:
            drive = _normal(rng, BATCH * STEPS, program.widths[0])
            carry = _small(rng, BATCH, program.forward.carried)
            numbers = [bank.numbers for bank in _banks(program, forms, rng)]
            return drive, carry, _weights(program, forms, rng), numbers

        on_card, on_cpu = (functools.partial(run, loop.walk) for loop in (recurrence, cpu))
        return on_card, on_cpu, (one_pass(), one_pass())

    attempts = _ATTEMPTS_WITH_SHOTS if any(form.shots for form in forms) else 1
    return _verdict("recurrence", recurrence.kernel(program, forms), problem, attempts)


def _banks(program: Program, forms: tuple[Form, ...], rng: np.random.Generator) -> list[Operands]:
    """Random operands for each of a step's circuits."""
    banks, outputs = [], {quartet.bank: quartet.outputs for quartet in writer.quartets(program)}
    for bank, shape in enumerate(recurrence.numbers_shapes(program, forms)):
        form, shots = forms[bank], None
        gated = form.constants is not None
        numbers = _small(rng, *shape) if gated else _normal(rng, *shape, over=shape[1])
        if form.shots:
            keys: Any = rng.integers(2**32, size=(BATCH, 2), dtype=np.uint32)
            shots = Shots(_SHOTS, keys, _small(rng, tables_of(form).outcomes, outputs[bank]))
        tried = form._replace(shots=_SHOTS if form.shots else 0)
        banks.append(Operands(tried, np.ones(0), numbers, shots))
    return banks


def _weights(program: Program, forms: tuple[Form, ...], rng: np.random.Generator) -> Any:
    weights = _small(rng, sum(program.weights))
    steepest = max([1, *(code for form in forms if form.constants is None for code in form.codes)])
    for matrix, vector, *_ in (one.args for one in program.forward.nodes() if one.op == "linear"):
        # Feedback that is too strong is chaotic, and then rounding alone makes a difference.
        over = matrix.size * steepest**2 if vector.wide else vector.size
        start, trained = matrix.data  # or else it is the ones of a sum over features
        start += 0 if matrix.wide else program.weights[0]
        weights[start : start + matrix.size] = (
            _normal(rng, matrix.size, over=over) if trained else 1
        )
    return weights


def of_attention(codes: Codes, width: int) -> str | None:
    """Why not to take the attention gate's kernel, or None."""

    def problem(rng: np.random.Generator) -> Any:
        spans, terms = _padded(rng), features.terms(codes)
        to_angles, bias = _normal(rng, len(codes), width, over=width), _normal(rng, len(codes))
        gate = Gate(to_angles, bias, _normal(rng, terms, over=terms))
        on_card, on_cpu = (functools.partial(one.attend, codes, spans) for one in (attention, cpu))
        return on_card, on_cpu, (_normal(rng, BATCH * STEPS, width), gate)

    return _verdict("attention", attention.kernel(codes, width), problem)


def of_samples(form: Form) -> str | None:
    """Why not to take the kernel of a program of gates with no loop around it, or None."""

    def problem(rng: np.random.Generator) -> Any:
        tables = tables_of(form)
        given = _small(rng, 2, BATCH + 1, tables.inputs), _small(rng, 2, tables.parameters)
        on_cpu = functools.partial(statevector.samples, form, tables.outputs)
        return functools.partial(states.samples, form), on_cpu, given

    return _verdict("circuit", states.kernel(form), problem)
