"""The update rule and the learning-rate schedule."""

import math

import jax
import jax.numpy as jnp
import optax

from qlstm_jax.settings import CUSTOM, Settings
from qlstm_jax.training.weights import Arrays


def build(settings: Settings) -> optax.GradientTransformation:
    """The update at a learning rate of 1.

    The step multiplies it by ``rate``, an argument, so a new schedule needs no new compilation.
    """
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity(),
        optax.scale_by_adam()
        if settings.optimizer == "adam"
        else optax.scale_by_rms(decay=0.99, eps_in_sqrt=False),
        optax.add_decayed_weights(settings.weight_decay, mask=_decayed),
        optax.scale(-1.0),
    )


def _decayed(params: Arrays) -> dict[str, bool]:
    # Zero is no neutral value for an angle or a bias: a circuit at zero may ignore its input.
    return {name: name.endswith(("kernel", "embedding")) for name in params}


def rate(settings: Settings, progress: float) -> float:
    """The learning rate when this share of the planned steps is done."""
    if settings.optimizer == CUSTOM:
        return 1.0
    if settings.schedule == "constant":
        return settings.learning_rate
    return settings.learning_rate * (1 + math.cos(math.pi * progress)) / 2


def fingerprint(optimizer: optax.GradientTransformation, params: Arrays) -> list[float]:
    """The root mean square of the first updates on made-up gradients, to tell optimisers apart."""

    def probe() -> jax.Array:
        ones = jax.tree.map(jnp.ones_like, params)

        def update(state: optax.OptState, gradient: jax.Array) -> tuple[optax.OptState, jax.Array]:
            gradients = jax.tree.map(lambda p: jnp.full_like(p, gradient), ones)
            updates, state = optimizer.update(gradients, state, ones)
            return state, optax.tree.norm(updates) / math.sqrt(optax.tree.size(updates))

        return jax.lax.scan(update, optimizer.init(ones), jnp.array([1.0, -0.1, 3.0, 0.01]))[1]

    return jax.jit(probe)().tolist()
