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

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from qlstm_jax.settings import CUSTOM, Settings
from qlstm_jax.training.weights import Arrays


def build(
    settings: Settings, limits: Float[Array, "2"] | None = None
) -> optax.GradientTransformation:
    """The update at a learning rate of 1.

    The step multiplies it by the rate, and gives the largest norm and the decay as ``limits``. All
    three are its arguments, so new values need no new compilation.
    """
    own = settings.clip_norm, settings.weight_decay or 0.0  # None until the data has been seen
    norm, decay = own if limits is None else limits
    return optax.chain(
        optax.clip_by_global_norm(norm) if settings.clip_norm else optax.identity(),
        optax.scale_by_adam()
        if settings.optimizer == "adam"
        else optax.scale_by_rms(decay=0.99, eps_in_sqrt=False),
        optax.add_decayed_weights(decay, mask=_decayed),
        optax.scale(-1.0),
    )


def _decayed(params: Arrays) -> dict[str, bool]:
    # Zero is no neutral value for an angle or a bias: a circuit at zero may ignore its input.
    return {name: name.endswith(("kernel", "embedding")) for name in params}


def schedule(
    settings: Settings, epoch: int, first_step: int, batches: int
) -> Float[np.ndarray, "batches 5"]:
    """The numbers that each step of an epoch takes, as `Batch.schedule` lists them."""
    index = np.arange(batches)
    rows = np.empty((batches, 5), settings.precision)
    rows[:, 0] = progress = (epoch + index / batches) / settings.epochs
    rows[:, 1] = 1.0 if settings.optimizer == CUSTOM else settings.learning_rate
    if settings.schedule == "cosine" and settings.optimizer != CUSTOM:
        rows[:, 1] = settings.learning_rate * (1 + np.cos(np.pi * progress)) / 2
    rows[:, 2] = 1 / np.minimum(max(settings.averaging * batches, 1), first_step + index + 1)
    rows[:, 3:] = settings.clip_norm, settings.weight_decay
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
