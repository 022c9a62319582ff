"""Ways to turn a sequence's states into one vector. An empty sequence gives zeros."""

import functools
import pkgutil
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from qlstm_jax.engines.base import Bound, Work
from qlstm_jax.engines.fused import ATTENTION, Gate
from qlstm_jax.engines.machine import hardware
from qlstm_jax.engines.registry import FusedLoop
from qlstm_jax.engines.twins import twinned
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.maps import linear, to_angles
from qlstm_jax.settings import POOLINGS

States = Float[Array, "rows time width"]
Pooled = Float[Array, "batch width"]


def _angles(to: nnx.Linear, states: States) -> Float[Array, "tokens inputs"]:
    """``to(states)``, with the operands in the order whose gradient XLA computes fastest."""
    flat = states.reshape(-1, states.shape[-1])
    assert to.bias is not None
    return jnp.einsum("ih,nh->in", to.kernel[...].T, flat, precision="highest").T + to.bias[...]


class Sizes(NamedTuple):
    """The states' width, whether half of it was read backward, and the attention's qubits."""

    width: int
    bidirectional: bool
    qubits: int


class Pooling(nnx.Module):
    """What ``--pooling`` names. ``POOLINGS`` lists each subclass."""

    weighs_tokens: ClassVar[bool] = False
    """Whether it has `weigh`, and so a run has a picture of its attention."""

    def __init__(self, blueprint: Blueprint, sizes: Sizes, rngs: nnx.Rngs) -> None:
        self.bidirectional = sizes.bidirectional

    def weigh(self, states: States, layout: Layout) -> Float[Array, "rows time"]:
        """Each token's share of its sequence's vector."""
        raise NotImplementedError

    def __call__(self, states: States, layout: Layout) -> Pooled:
        raise NotImplementedError


def named(name: str) -> type[Pooling]:
    """The class of the pooling that ``--pooling`` names."""
    return pkgutil.resolve_name(POOLINGS[name])


class Mean(Pooling):
    """The mean state."""

    def __call__(self, states: States, layout: Layout) -> Pooled:
        return layout.mean(states)


class Last(Pooling):
    """The state after the whole sequence."""

    def __call__(self, states: States, layout: Layout) -> Pooled:
        return layout.last(states, self.bidirectional)


class AttentionGate(Pooling):
    """Σ αₜ hₜ, where α is the softmax over the tokens of w · circuit(A hₜ + b)."""

    weighs_tokens = True

    def __init__(self, blueprint: Blueprint, sizes: Sizes, rngs: nnx.Rngs) -> None:
        self.circuits = blueprint.attention(sizes.qubits, names=(), rngs=rngs)
        self.angles = to_angles(sizes.width, self.circuits.circuit.n_inputs, rngs)
        self.score = linear(self.circuits.width, 1, rngs, use_bias=False)

    def weigh(self, states: States, layout: Layout) -> Float[Array, "rows time"]:
        return self._weigh(functools.partial(self.circuits.run, layout=layout), states, layout)

    def _weigh(self, run: Callable[[Array], Array], states: States, layout: Layout) -> Array:
        scores = self.score(run(_angles(self.angles, states)[None]))
        return layout.softmax(scores.reshape(layout.owners.shape))

    def __call__(self, states: States, layout: Layout) -> Pooled:
        tokens, width = layout.owners.size, states.shape[-1]
        work = Work(tokens, steps=1, dtype=states.dtype, copies=1, part=ATTENTION, width=width)
        choice = self.circuits.choose(work)
        bound = self.circuits.bind(choice, self.circuits.stacked(states.dtype))
        bound = bound.drawing(self.circuits.keys(layout.lengths, calls=1), copies=1)
        if (loop := self.circuits.loop(choice, ATTENTION)) is None:
            return self._plain(bound, states, layout)
        fused = functools.partial(AttentionGate._fused, loop=loop)
        return twinned(loop.platform(), fused, AttentionGate._plain, self, bound, states, layout)

    def _plain(self, bound: Bound, states: States, layout: Layout) -> Pooled:
        # Time first, as a scan leaves the states, so that XLA need not copy them.
        turned, places = states.swapaxes(0, 1), layout._replace(owners=layout.owners.T)
        bound = bound.at(layout.places.T, places.owners)
        return places.total(self._weigh(bound, turned, places)[..., None] * turned)

    def _fused(self, bound: Bound, states: States, layout: Layout, loop: FusedLoop) -> Pooled:
        form, scales, (coefficients,), shots = self.circuits.operands(bound, states.dtype)
        assert self.angles.bias is not None
        gate = Gate(
            (self.angles.kernel[...] * scales).T,
            self.angles.bias[...] * scales,
            coefficients if shots else self.score(coefficients)[:, 0],
        )
        shots = shots._replace(values=self.score(shots.values)) if shots else None
        flat = states.reshape(-1, states.shape[-1])
        return loop.attend(form.codes, layout.spans, flat, gate, shots)


class SelfAttention(Pooling):
    """Quantum self-attention (Li, Zhao and Wang, 2022), then the mean over the tokens.

    Three circuits read the same angles A hₜ + b. The first outputs of two are a query q and a key
    k, and all the outputs of the third are a value v. Token s becomes hₛ + V Σₜ αₛₜ vₜ, with
    αₛₜ ∝ exp(−(qₛ − kₜ)²) summing to 1 over t. The maps A and V fit the width to the qubits.
    """

    def __init__(self, blueprint: Blueprint, sizes: Sizes, rngs: nnx.Rngs) -> None:
        self.circuits = blueprint.attention(sizes.qubits, ("query", "key", "value"), rngs)
        self.angles = to_angles(sizes.width, self.circuits.circuit.n_inputs, rngs)
        self.value = linear(self.circuits.width, sizes.width, rngs, use_bias=False)

    def __call__(self, states: States, layout: Layout) -> Pooled:
        measured = self.circuits.run(jnp.stack([_angles(self.angles, states)] * 3), layout=layout)
        query, key, value = measured.reshape(3, *layout.owners.shape, -1)

        @jax.checkpoint
        def attend(row: tuple[Array, Array, Array, Array]) -> Array:
            query, key, value, owners = row
            closeness = jnp.where(
                owners[:, None] == owners, -((query[:, None] - key) ** 2), -jnp.inf
            )
            return jnp.matmul(jax.nn.softmax(closeness), value, precision="highest")

        # Each row's [time, time] matrix is large. A CPU is fastest with a few in its cache, and a
        # GPU with few launches.
        at_once = 4 if hardware.platform() == "cpu" else max(2**26 // states.shape[1] ** 2, 4)
        rows = query[..., 0], key[..., 0], value, layout.owners
        mixed = jax.lax.map(attend, rows, batch_size=at_once)
        return layout.mean(states) + self.value(layout.mean(mixed))
