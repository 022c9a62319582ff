"""The update rule and the learning-rate schedule.

``rmsprop`` is PyTorch's, with a decay of 0.99 and ε outside the root. The ``cosine`` schedule falls
from ``learning_rate`` to 0 over the planned epochs. With ``averaging``, validation, the test and
predictions use a running mean of the weights, while training goes on from the latest ones.

Your own Optax transformation is the whole update rule, so ``learning_rate``, ``schedule``,
``clip_norm`` and ``weight_decay`` do not apply. It sees the weights as a flat dict, by names such
as ``head.kernel``.
"""

import hashlib
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from qlstm_jax.settings import CUSTOM, Settings
from qlstm_jax.training.weights import Arrays


class Schedule(NamedTuple):
    """The numbers that a step takes as arguments, so that new values need no new compilation."""

    progress: Any
    """The share of the planned steps that is done."""
    learning_rate: Any
    average_share: Any
    """The new weights' share of the running mean."""
    clip_norm: Any
    weight_decay: Any


def build(settings: Settings, schedule: Schedule | None = None) -> optax.GradientTransformation:
    """The update at a learning rate of 1. The step multiplies it by the rate."""
    given = settings if schedule is None else schedule
    norm, decay = given.clip_norm, given.weight_decay
    return optax.chain(
        optax.clip_by_global_norm(norm) if settings.clip_norm else optax.identity(),
        optax.scale_by_adam()
        if settings.optimizer == "adam"
        else optax.scale_by_rms(decay=0.99, eps_in_sqrt=False),
        optax.add_decayed_weights(0.0 if decay is None else decay, mask=_decayed),
        optax.scale(-1.0),
    )


def _decayed(params: Arrays) -> dict[str, bool]:
    # Zero is no neutral value for an angle or a bias: a circuit at zero may ignore its input.
    return {name: name.endswith(("kernel", "embedding")) for name in params}


def schedule(
    settings: Settings, epoch: int, first_step: int, batches: int
) -> Float[np.ndarray, "batches schedule"]:
    """A `Schedule` for each step of an epoch, as the rows of an array."""
    index = np.arange(batches)
    progress = (epoch + index / batches) / settings.epochs
    rate: Any = settings.learning_rate
    if settings.optimizer == CUSTOM:
        rate = 1.0
    elif settings.schedule == "cosine":
        rate = rate * (1 + np.cos(np.pi * progress)) / 2
    averaged_steps = np.minimum(max(settings.averaging * batches, 1), first_step + index + 1)
    decay = settings.weight_decay or 0.0
    columns = Schedule(progress, rate, 1 / averaged_steps, settings.clip_norm, decay)
    rows = np.empty((batches, len(columns)), settings.precision)
    for place, column in enumerate(columns):
        rows[:, place] = column
    return rows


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


def digest(optimizer: optax.GradientTransformation, params: Arrays) -> str:
    """A hash of the optimiser's whole program, which holds every number of every schedule.

    Other versions of the libraries may write the same rule differently, so theirs come after it.
    """

    def rule(params: Arrays, gradients: Arrays, state: optax.OptState) -> object:
        return optimizer.init(params), optimizer.update(gradients, state, params)

    shapes = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in params.items()}
    traced = jax.jit(rule).trace(shapes, shapes, jax.eval_shape(optimizer.init, shapes))
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    found = hashlib.sha256(text.encode()).hexdigest()
    return f"{found} jax {jax.__version__} optax {optax.__version__}"
