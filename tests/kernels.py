"""Random problems for the fused loops, and twins in JAX to hold the kernels to."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from reference import QUICKLY

from qlstm_jax.circuits.encoding import arctan_features, waves
from qlstm_jax.engines import cpu, gpu
from qlstm_jax.engines.features import ARCTAN, TANH, Operands
from qlstm_jax.engines.fused import Gate, Spans
from qlstm_jax.engines.library import Form
from qlstm_jax.engines.polynomial import kron
from qlstm_jax.engines.steps import graph, program
from qlstm_jax.engines.steps.tracing import Reads

# Each build of the CPU kernel, and the GPU kernel with its threads in two orders.
BUILDS = {name: (cpu, {"QLSTM_INSTRUCTIONS": name}) for name in cpu.instruction_sets()} | {
    f"gpu-{order}": (gpu, {"QLSTM_EMULATE_GPU": "1", "QLSTM_EMULATE_ORDER": order})
    for order in ("forward", "reverse")
}

CARD = jax.default_backend() == "gpu"
if CARD:
    BUILDS["gpu-card"] = gpu, {}


def spans(starts, lengths, tokens):
    place = jnp.arange(tokens)[:, None]
    count = min(len(starts), len(lengths))
    inside = (place >= starts[:count]) & (place < starts[:count] + lengths[:count])
    return Spans(starts, lengths, inside.any(axis=1))


class Weights(NamedTuple):
    """An LSTM's, whose gates are polynomials between linear maps."""

    recurrent: Any  # [gates × inputs, hidden]
    coefficients: Any  # [gates, terms, outputs]
    readout: Any  # [gates, outputs, hidden]
    bias: Any  # [gates, hidden]


@functools.cache
def lstm_program(hidden, inputs, outputs, least):
    """That LSTM's program. It is given the drive, the recurrent map, the readout and the bias."""
    wide = hidden >= least
    sizes = 4 * inputs, 4 * inputs * hidden, 4 * outputs * hidden, 4 * hidden
    drive, recurrent, readout, bias = (
        graph.node("given", (), size, False, k, Reads.WEIGHTS if k else Reads.INPUT)
        for k, size in enumerate(sizes)
    )
    c, h = (graph.node("carry", (), hidden, wide, start) for start in (0, hidden))
    angles = graph.linear(graph.turn(recurrent, wide), h, False, drive)
    measured = graph.node("circuit", [angles], 4 * outputs, False, (0, 0, 4))

    def gate(k, activation):
        v, e, d = (
            graph.gather([whole], np.arange(whole.size).reshape(4, -1)[k])
            for whole in (readout, measured, bias)
        )
        return graph.apply(
            activation, graph.linear(graph.turn(v, wide), e, True, graph.turn(d, wide))
        )

    memory = gate(0, "logistic") * c + gate(1, "logistic") * gate(2, "tanh")
    out = gate(3, "logistic") * graph.apply("tanh", memory)
    return program.program_of([c, h], [memory, out, out], hidden * wide)


def recur(loop, codes, where, *ways, spoil=lambda one: one):
    """Each way is a drive, a carry, `Weights` and whether it is reversed."""
    _, outputs, hidden = ways[0][2].readout.shape
    code, passes = lstm_program(hidden, len(codes), outputs, loop.WIDE_FROM), []
    for drive, carry, (recurrent, coefficients, *readout), reverse in ways:
        drive, flat = code.operands([drive, recurrent, *readout], len(drive), drive.dtype)
        circuits = [Operands(Form(codes), None, coefficients)]
        passes.append(spoil(program.Pass(drive, jnp.hstack(carry), flat, circuits, reverse)))
    lasts, h = program.recur(loop.walk, code, where, passes)
    return [tuple(jnp.split(last, 2, axis=1)) for last in lasts], h


class Kernel:
    """A fused loop, called as its twins are."""

    def __init__(self, build, monkeypatch):
        self.loop, variables = BUILDS[build]
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    def recur(self, drive, starts, lengths, carry, weights, *, codes, reverse, **spoil):
        where = spans(starts, lengths, len(drive))
        (last,), h = recur(self.loop, codes, where, (drive, carry, weights, reverse), **spoil)
        return last, h

    def attend(self, states, starts, lengths, gate, *, codes):
        return self.loop.attend(codes, spans(starts, lengths, len(states)), states, gate)


def features(code, x):
    if code == TANH:
        return jnp.stack([jnp.ones_like(x), jnp.tanh(x)])
    return arctan_features(x, jnp) if code == ARCTAN else waves(x, code, jnp)


def twin(drive, starts, lengths, carry, weights, *, codes, reverse):
    def step(state, t):
        (c, h), out = state
        real = t < lengths
        rows = jnp.where(real, starts + (lengths - 1 - t if reverse else t), len(drive))
        angles = drive.at[rows].get(mode="clip") + h @ weights.recurrent.T
        angles = angles.T.reshape(4, len(codes), -1)
        monomials = jax.vmap(lambda a: kron([*map(features, codes, a)]))(angles)
        z = jnp.einsum("gtb,gto,goh->gbh", monomials, weights.coefficients, weights.readout)
        f, i, g, o = z + weights.bias[:, None]
        c = jnp.where(real[:, None], jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g), c)
        h = jnp.where(real[:, None], jax.nn.sigmoid(o) * jnp.tanh(c), h)
        return ((c, h), out.at[rows].set(h, mode="drop")), None

    out = jnp.zeros((len(drive), carry[0].shape[1]))
    return jax.lax.scan(step, (carry, out), np.arange(lengths.max()))[0]


def problem(seed, batch, hidden, codes, outputs):
    """Sequences of 0 to 9 steps, in no order, with gaps between them."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 10, batch)
    lengths[0] = 9
    room, order = lengths + rng.integers(0, 3, batch), rng.permutation(batch)
    starts = np.empty(batch, int)
    starts[order] = np.cumsum(room[order]) - room[order]
    terms, width = math.prod(len(features(code, jnp.ones(1))) for code in codes), 4 * len(codes)

    def normal(*shape, over=1):
        return (rng.normal(size=shape) / math.sqrt(over)).astype(np.float32)

    weights = Weights(
        normal(width, hidden, over=4 * hidden),
        normal(4, terms, outputs, over=terms),
        normal(4, outputs, hidden, over=outputs),
        normal(4, hidden),
    )
    carry = normal(batch, hidden), normal(batch, hidden)
    return normal(room.sum(), width), starts, lengths, carry, weights


def run(function, drive, starts, lengths, carry, weights, **options):
    """The results, and the gradients of a sum that weighs every entry differently."""

    def both(*given):
        results, pull = jax.vjp(
            lambda d, c, w: function(d, starts, lengths, c, w, **options), *given
        )
        weighs = jax.tree.map(lambda r: np.cos(np.arange(r.size)).reshape(r.shape), results)
        return results, pull(jax.tree.map(lambda w, r: w.astype(r.dtype), weighs, results))

    return jax.device_get(jax.jit(both, compiler_options=QUICKLY)(drive, carry, weights))


def attention_twin(states, starts, lengths, gate, *, codes):
    scores = gate.coefficients @ kron(
        [*map(features, codes, gate.to_angles @ states.T + gate.bias[:, None])]
    )
    place = np.arange(len(states)) - starts[:, None]
    return (
        jax.nn.softmax(scores[None] + 0 * place, where=(place >= 0) & (place < lengths[:, None]))
        @ states
    )


def gate_problem(batch, width, codes, level=0.0):
    """Sequences that span several vectors, with gaps. `level` is added to every score."""
    rng = np.random.default_rng(5)
    lengths = rng.integers(0, 40, batch) * (np.arange(batch) != 1)
    room = lengths + rng.integers(0, 3, batch)
    terms = math.prod(len(features(code, jnp.ones(1))) for code in codes)
    coefficients = rng.normal(size=terms) / math.sqrt(terms) + level * (np.arange(terms) == 0)
    to_angles = rng.normal(size=(len(codes), width)) / math.sqrt(width)
    gate = Gate(to_angles, rng.normal(size=len(codes)), coefficients)
    return rng.normal(size=(room.sum(), width)), np.cumsum(room) - room, lengths, gate


def attended(function, dtype, states, starts, lengths, gate, codes):
    def both(*given):
        pooled, pull = jax.vjp(lambda h, g: function(h, starts, lengths, g, codes=codes), *given)
        return pooled, pull(jnp.cos(jnp.arange(pooled.size, dtype=dtype)).reshape(pooled.shape))

    given = jax.tree.map(lambda a: a.astype(dtype), (states, gate))
    return jax.device_get(jax.jit(both, compiler_options=QUICKLY)(*given))
