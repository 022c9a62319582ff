"""Time a training step through qlstm_jax.torch on the CPU, and exit with 1 if it is too slow.

A step is the layer, a loss, the gradient and Adam. It is timed beside a PyTorch loop over PennyLane
at a small size, and beside the Flax layer at the reference shape. There the loss is the mean square
of the last state, and then of all the outputs, on which PyTorch's own arithmetic takes longer.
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
from qlstm_jax.torch import QLSTM

sys.path.append(str(Path(__file__).parents[1]))
from bench.measuring import clock
from bench.torch_loop import LoopQLSTM

Step = Callable[[], object]

TIMES_THE_LOOP, SHARE_OF_FLAX = 100, 0.7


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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each step takes")
    rounds = parser.parse_args().rounds
    jax.config.update("jax_platforms", "cpu")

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
    return int(slow)


if __name__ == "__main__":
    sys.exit(main())
