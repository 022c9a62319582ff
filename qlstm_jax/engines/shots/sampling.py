"""How often each outcome comes up in some shots, at a cost that does not grow with their number.

The shots are divided between the two values of the first wire, each part between those of the
second, and so on. Each division is binomial, so the counts are multinomial, with every correlation
between the wires. ``engines/formulas/binomial.h`` draws the same counts from the same keys.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry2x32_p
from jaxtyping import Array, ArrayLike, Float, UInt32

from qlstm_jax.engines.base import ShotKeys

GAUSSIAN_FROM = 10
"""A division is exact unless its rarer side expects at least this many shots."""
_LONGEST_SEARCH = 32
"""With a mean below `GAUSSIAN_FROM`, a higher count has a chance below 1e-8."""


def hashed(keys: UInt32[Array, "... 2"], first: ArrayLike, second: ArrayLike) -> list[Array]:
    """Two random words for each key and pair of numbers, by Threefry."""
    words = (jnp.asarray(x).astype(jnp.uint32) for x in (keys[..., 0], keys[..., 1], first, second))
    return threefry2x32_p.bind(*jnp.broadcast_arrays(*words))


@functools.partial(jax.jit, static_argnums=0)
def counts(
    shots: int, probabilities: Float[Array, "copies batch outcomes"], shot_keys: ShotKeys
) -> Float[Array, "copies batch outcomes"]:
    """Whole numbers that add up to ``shots``, with the derivative of ``shots * probabilities``."""
    copies, batch, size = probabilities.shape
    fixed = jax.lax.stop_gradient(probabilities)
    # As [copies, nodes, batch], a level of the tree at a time. Node i divides into 2i and 2i + 1.
    levels = [jnp.maximum(fixed, 0).swapaxes(1, 2)]
    while levels[0].shape[1] > 2:
        levels.insert(0, levels[0][:, ::2] + levels[0][:, 1::2])
    numbers = shot_keys.copies[:, None] * size + np.arange(1, size)
    words = hashed(shot_keys.keys, shot_keys.places, numbers[..., None])
    uniforms = [((word >> 9).astype(fixed.dtype) + 0.5) * 2.0**-23 for word in words]
    drawn = jnp.full((copies, 1, batch), shots, fixed.dtype)
    for sums in levels:
        nodes = drawn.shape[1]
        own = (u[:, nodes - 1 : 2 * nodes - 1] for u in uniforms)
        lefts = divide(shots, drawn, sums[:, ::2], sums[:, 1::2], *own)
        drawn = jnp.stack([lefts, drawn - lefts], axis=2).reshape(copies, 2 * nodes, batch)
    return drawn.swapaxes(1, 2) + shots * (probabilities - fixed)


def divide(shots: int, n: Array, left: Array, right: Array, u: Array, v: Array) -> Array:
    """How many of n shots go left, from two uniform numbers. No n is above ``shots``."""
    turned, total = right < left, left + right
    p = jnp.where(total > 0, jnp.minimum(left, right) / jnp.where(total > 0, total, 1), 0)
    many = n * p >= GAUSSIAN_FROM
    rarer = _search(shots, jnp.where(many, 0, n), p, jnp.where(turned, 1 - u, u))
    if shots >= 2 * GAUSSIAN_FROM:
        z = jnp.sqrt(-2 * jnp.log(u)) * jnp.cos(2 * np.pi * v)  # Box and Muller's
        safe = jnp.where(many, n, 1), jnp.where(many, p, 0.5)
        rarer = jnp.where(many, expansion(*safe, jnp.where(turned, -z, z)), rarer)
    return jnp.where(turned, n - rarer, rarer)


def _search(shots: int, n: Array, p: Array, u: Array) -> Array:
    """The first count, from 0, at which the binomial probabilities add up to u."""
    odds = p / (1 - p)

    def step(state: tuple[Array, ...], k: Array) -> tuple[tuple[Array, ...], None]:
        u, chance, count = state
        u, chance = u - chance, chance * ((n - k) * odds * (1 / (k + 1)))
        more = (u > 0) & (chance > 2.0**-26)  # or rounding might leave u above the whole sum
        return (u, jnp.where(more, chance, 0), count + more), None

    ks = jnp.arange(min(shots, _LONGEST_SEARCH), dtype=p.dtype)
    first = jnp.exp(n * jnp.log1p(-p))
    # Under `shard_map`, the state must vary from the start as it will later.
    start: tuple[Array, ...] = u + 0 * first, first, 0 * u * first
    return jax.lax.scan(step, start, ks, unroll=4)[0][2]


def expansion(n: Array, p: Array, z: Array) -> Array:
    """The count at the standard normal z: the Gaussian limit, and two Cornish-Fisher terms."""
    pq = p * (1 - p)
    deviation = jnp.sqrt(n * pq)
    skew = (2 + 2 * p + (1 - 2 * p) * z**2) / 6
    tails = z * (14 * pq - 2 - (1 + 2 * pq) * z**2) / (72 * deviation)
    return jnp.floor(jnp.clip(n * p + (deviation * z + skew + tails), 0, n))
