"""Time training and stepping through qlstm_jax.torch on the CPU, and exit with 1 if it is too slow.

A training step is the layer, a loss, the gradient and Adam. It is timed beside a PyTorch loop over
PennyLane at a small size, and beside the Flax layer at the reference shape. There the loss is the
mean square of the last state, and then of all the outputs, on which PyTorch's own arithmetic takes
longer.

Stepping is one sample at a time, with the state handed back in. It is timed beside PyTorch's own
modules: a step without gradients, and 20 steps with a backward pass through them all.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import optax
import torch
from flax import nnx

import qlstm_jax as qj
from qlstm_jax.torch import QGRU, QLSTM, QLSTMCell

sys.path.append(str(Path(__file__).parents[1]))
from bench.measuring import clock
from bench.torch_loop import LoopQLSTM

Step = Callable[[], object]

TIMES_THE_LOOP, SHARE_OF_FLAX, TIMES_THE_LSTM = 100, 0.7, 3
FEATURES, HIDDEN = 4, 32


def torch_step(layer: Callable, module: QLSTM, x: torch.Tensor, every: bool = True) -> Step:
    optimizer, zero = torch.optim.Adam(module.parameters()), torch.zeros(())

    def step() -> None:
        optimizer.zero_grad()
        outputs, (h, _) = layer(x)
        read = outputs if every else h
        torch.nn.functional.mse_loss(read, zero.expand_as(read)).backward()
        optimizer.step()

    return step


def flax_step(module: QLSTM, x: torch.Tensor, every: bool) -> Step:
    """One compiled program, on a copy of the same weights."""
    graph, weights = nnx.split(module.to_flax())
    adam, inputs = optax.adam(0.001), jax.numpy.array(x.numpy())
    state = [weights, adam.init(weights)]

    def loss(weights: nnx.State, x: jax.Array) -> jax.Array:
        (_, h), outputs = nnx.merge(graph, weights)(x, return_carry=True)
        return ((outputs if every else h) ** 2).mean()

    @jax.jit
    def update(weights: nnx.State, moments: optax.OptState, x: jax.Array) -> list:
        updates, moments = adam.update(jax.grad(loss)(weights, x), moments)
        return [optax.apply_updates(weights, updates), moments]

    def step() -> None:
        state[:] = jax.block_until_ready(update(*state, inputs))

    return step


def medians(rounds: int, *steps: tuple[Step, int]) -> list[float]:
    """Each step's median seconds. They take turns, each so many times, after a round to compile."""
    times = [[[clock(s) for _ in range(n)] for s, n in steps] for _ in range(rounds + 1)][1:]
    return [statistics.median(t for turn in one for t in turn) for one in zip(*times, strict=True)]


def by_hand(module: torch.nn.Module) -> tuple[Step, Step]:
    """One step without gradients, and 20 with a backward pass."""
    is_cell = isinstance(module, QLSTMCell | torch.nn.LSTMCell)
    x = torch.randn(1, FEATURES) if is_cell else torch.randn(1, 1, FEATURES)

    def advance(state: object) -> tuple:
        result = module(x, state)
        return (result[0], result) if is_cell else result

    with torch.no_grad():
        _, first = advance(None)

    def one() -> None:
        with torch.no_grad():
            advance(first)

    def twenty() -> None:
        module.zero_grad()
        state, loss = None, torch.zeros(())
        for _ in range(20):
            y, state = advance(state)
            loss = loss + y.sum()
        loss.backward()

    return one, twenty


def flax_by_hand(circuit: qj.Circuit) -> Step:
    """One step as docs/cells.md takes it."""
    cell = qj.QLSTMCell(FEATURES, HIDDEN, circuit, rngs=nnx.Rngs(0))
    (graph, weights), x = nnx.split(cell), jax.numpy.ones((1, FEATURES))
    carry = cell.initialize_carry(x.shape)
    step = jax.jit(lambda weights, carry, x: nnx.merge(graph, weights)(carry, x))
    return lambda: jax.block_until_ready(step(weights, carry, x))


def stepping(rounds: int) -> bool:
    """Print the times, and return whether the QLSTM is too slow."""
    slow, nn = False, torch.nn
    for qubits in (2, 4):
        circuit = qj.circuits.chain(qubits)
        print(f"{qubits} qubits, hidden {HIDDEN}, batch 1:")
        for ours, theirs in (QLSTM, nn.LSTM), (QGRU, nn.GRU), (QLSTMCell, nn.LSTMCell):
            modules = ours(FEATURES, HIDDEN, circuit=circuit), theirs(FEATURES, HIDDEN)
            ones, twenties = zip(*map(by_hand, modules), strict=True)
            for name, steps, count in ("a step", ones, 200), ("20 steps and back", twenties, 10):
                mine, other = medians(rounds, *((step, count) for step in steps))
                limit = f" (at most {TIMES_THE_LSTM})" if ours is QLSTM else ""
                print(
                    f"  {ours.__name__}, {name}: {1000 * mine:.3f} ms, and nn.{theirs.__name__} "
                    f"{1000 * other:.3f} ms: {mine / other:.1f} times as long{limit}"
                )
                slow |= ours is QLSTM and mine / other > TIMES_THE_LSTM
        (flax,) = medians(rounds, (flax_by_hand(circuit), 200))
        print(f"  Flax's QLSTMCell, a step: {1000 * flax:.3f} ms")
    return slow


def training(rounds: int) -> bool:
    """Print the times, and return whether any is too long."""
    module, x = QLSTM(8, 16, batch_first=True, circuit=qj.circuits.basic(4)), torch.randn(32, 32, 8)
    steps = torch_step(module, module, x), torch_step(LoopQLSTM(module), module, x)
    ours, loop = medians(rounds, (steps[0], 50), (steps[1], 1))
    print(
        f"4 qubits, hidden 16, 32 × 32: {1000 * ours:.2f} ms, and the loop {1000 * loop:,.0f} ms: "
        f"{loop / ours:,.0f} times as fast (at least {TIMES_THE_LOOP})"
    )
    slow = loop / ours < TIMES_THE_LOOP

    module, x = QLSTM(100, 128, batch_first=True), torch.randn(1024, 512, 100)
    for every, read in (False, "the last state"), (True, "every output"):
        steps = torch_step(module, module, x, every), flax_step(module, x, every)
        ours, flax = medians(rounds, (steps[0], 1), (steps[1], 1))
        print(
            f"2 qubits, hidden 128, 1,024 × 512, loss on {read}: {1000 * ours:,.0f} ms, and Flax "
            f"{1000 * flax:,.0f} ms: {flax / ours:.0%} of its speed (at least {SHARE_OF_FLAX:.0%})"
        )
        slow |= flax / ours < SHARE_OF_FLAX
    return slow


def main() -> int:
    parts = {"training": training, "stepping": stepping}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each step takes")
    parser.add_argument("--only", choices=parts, help="time one part, and not both")
    given = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    too_slow = [part(given.rounds) for name, part in parts.items() if given.only in (None, name)]
    return int(any(too_slow))


if __name__ == "__main__":
    sys.exit(main())
