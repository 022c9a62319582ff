"""An epoch in JAX: by our trainer, by plain JAX, and by the kernel alone."""

import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import qlstm_jax as qj
from bench import plain_jax
from bench.measuring import Row, Unavailable, clock, peak_gb, steady
from bench.workload import Reference, Workload, places
from qlstm_jax.engines import cpu
from qlstm_jax.engines.features import Operands
from qlstm_jax.engines.fused import Spans
from qlstm_jax.engines.library import Form
from qlstm_jax.engines.steps.program import Pass, compile_step, recur
from qlstm_jax.nn.loop.step import trace
from qlstm_jax.run.fitting import Job


def footprint(device: Any) -> Row:
    """Where the work ran, and its peak memory on the host and on a card."""
    on_card = (device.memory_stats() or {}).get("peak_bytes_in_use")
    return {"device": device.platform, "peak_gb": peak_gb(), "device_gb": on_card and on_card / 1e9}


def epochs(job: Job, enough: float, least: int = 1) -> Row:
    """The trainer's own seconds, which count the making of batches but not validation."""
    trainer = job.trainer
    trainer.val = None

    def epoch() -> float:
        with jax.default_device(job.device):
            trainer.train()
            return trainer.end_epoch()["seconds"]

    row = steady(epoch, enough, least, most=job.settings.epochs)
    row |= {"compile_seconds": trainer.step.seconds, "engine": job.engine}
    return row | {"tokens": trainer.usage.tokens // row["repeats"]} | footprint(job.device)


def require_kernel() -> None:
    if reason := cpu.unavailable():
        raise Unavailable(reason)


def ours(reference: Reference, enough: float) -> Row:
    if reference.settings.engine == "cpu_kernel":
        require_kernel()
    return epochs(reference.job(), enough)


def under_ibm_noise(reference: Reference, enough: float) -> Row:
    """Our epoch under the model of the docs' example."""
    if find_spec("pennylane_qiskit") is None:
        raise Unavailable("it needs pennylane-qiskit")
    page = (Path(__file__).parents[2] / "docs/noise.md").read_text(encoding="utf-8")
    names: dict[str, Any] = {}
    exec(page.partition("# ibm.py\n")[2].partition("```")[0], names)
    return epochs(reference.job(noise=names["model"]), enough)


def unpacked(reference: Reference, lengths: np.ndarray, enough: float) -> Row:
    """Our epoch with no padding to skip: words fill each text up to ``max_length``."""
    longest = reference.settings.max_length
    row = epochs(reference.job(fill=longest - lengths), enough)
    if row["tokens"] != longest * len(lengths):
        raise RuntimeError(f"the filled texts have {row['tokens']} tokens, not {longest} each")
    return row


def plain(work: Workload, enough: float) -> Row:
    """Padded batches, which are on the device before the clock starts."""
    settings, kept = work.settings, 1 - work.settings.dropout
    circuit = getattr(qj.circuits, settings.circuit)(settings.qubits, settings.circuit_layers)
    clip = optax.clip_by_global_norm(settings.clip_norm or np.inf)
    optimizer = optax.chain(clip, optax.adam(settings.learning_rate))

    def step(state: Any, frozen: Any, key: Any, tokens: Any, labels: Any) -> Any:
        def loss(params: Any) -> Any:
            keep = jax.random.bernoulli(key, kept, (len(tokens), settings.hidden_size)) / kept
            logits = plain_jax.classifier(circuit, params | frozen, tokens, keep)
            return optax.sigmoid_binary_cross_entropy(logits, labels).mean()

        updates, moments = optimizer.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), moments

    params, frozen, padded = jax.device_put((work.params, work.frozen, work.padded()))
    state = params, optimizer.init(params)
    batches = [(frozen, jax.random.key(i), *batch) for i, batch in enumerate(padded)]
    start, shapes = time.perf_counter(), {len(batch[-1]): batch for batch in batches}
    compiled = {n: jax.jit(step).lower(state, *batch).compile() for n, batch in shapes.items()}
    compiling = time.perf_counter() - start

    def epoch(state: Any = state, steps: int | None = None) -> None:
        for batch in batches[:steps]:  # waiting keeps two steps' temporaries from overlapping
            state = jax.block_until_ready(compiled[len(batch[-1])](state, *batch))

    epoch(steps=1)
    row = steady(lambda: clock(epoch), enough)
    row |= {"compile_seconds": compiling, "tokens": places(padded)}
    return row | footprint(jax.devices()[0])


def kernel_alone(work: Workload, enough: float) -> Row:
    """The time loop and its gradient on each batch's texts, with every input ready-made."""
    require_kernel()
    qubits, hidden = work.settings.qubits, work.settings.hidden_size
    rng, device = np.random.default_rng(0), jax.devices("cpu")[0]

    def normal(*shape: int, terms: int = 1) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) / terms**0.5

    cell = qj.QLSTMCell(1, hidden, qj.circuits.chain(qubits), rngs=nnx.Rngs(0))
    given = jax.tree.leaves(nnx.state(cell)), cell.initialize_carry((1, 1)), jnp.zeros((1, 1))
    code, _ = compile_step(trace(cell, *given).step, cpu.WIDE_FROM)
    weights = normal(sum(code.weights), terms=hidden), normal(4, 3**qubits, qubits, terms=3**qubits)

    @jax.jit
    def there_and_back(drive: Any, weights: Any, spans: Any, carry: Any, cotangent: Any) -> Any:
        def states(drive: Any, weights: Any) -> Any:
            circuits = [Operands(Form((1,) * qubits), np.ones(qubits), weights[1])]
            return recur(cpu.walk, code, spans, [Pass(drive, carry, weights[0], circuits, False)])[
                1
            ]

        return jax.vjp(states, drive, weights)[1](cotangent)

    def arguments(tokens: np.ndarray) -> Any:
        lengths = np.count_nonzero(tokens, axis=1).astype(np.int32)
        count = lengths.sum()
        spans = Spans(np.cumsum(lengths, dtype=np.int32) - lengths, lengths, np.ones(count, bool))
        carry = np.zeros((len(tokens), 2 * hidden), np.float32)
        given = normal(count, 4 * qubits), weights, spans, carry, normal(count, hidden)
        return jax.device_put(given, device)

    def epoch() -> None:
        for batch in batches:
            jax.block_until_ready(there_and_back(*batch))

    batches = [arguments(tokens) for tokens, _ in work.padded()]
    epoch()
    row = steady(lambda: clock(epoch), enough)
    return row | {"tokens": int(work.lengths.sum()), "device": "cpu"}
