"""A small regression with dropout and carried state: all that the loop can meet."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from qlstm_jax.nn.programs import Identity
from qlstm_jax.run.fitting import fit_into
from qlstm_jax.settings import Settings
from qlstm_jax.storage import checkpoints
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.tasks.protocol import OnDevice, Result
from qlstm_jax.training.many_steps import fastest_trainer
from qlstm_jax.training.weights import to_host


class Points:
    def __init__(self, count, seed, slope=1.0):
        self.x = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
        self.y = slope * self.x @ np.array([1, -2, 0.5], np.float32)
        self.collated = []
        self.on_collate = lambda: None

    def __len__(self):
        return len(self.x)

    def batches(self, size, rng):
        order = np.arange(len(self))[::-1] if rng is None else rng.permutation(len(self))
        return [order[start : start + size] for start in range(0, len(self), size)]

    def collate(self, ids):
        self.collated.append(ids)
        self.on_collate()
        return {"x": self.x[ids], "y": self.y[ids], "weight": (ids >= 0) * (1.0 + ids % 2)}

    def tokens(self, ids):
        return len(ids)


class PointsOnDevice(Points):
    def on_device(self):
        def cut(arrays, ids):
            weight = (ids >= 0) * (1.0 + ids % 2)
            return {"x": arrays["x"][ids], "y": arrays["y"][ids], "weight": weight}

        return OnDevice({"x": self.x, "y": self.y}, cut)


class Model(nnx.Module):
    def __init__(self, width=4):
        rng = np.random.default_rng(0)
        self.kernel = nnx.Param(jnp.array(rng.normal(size=(3, width)).astype(np.float32)))
        self.angles = nnx.Param(jnp.array(np.full(width, 0.3, np.float32)))
        self.empty = nnx.Param(jnp.array(np.zeros((0, 2), np.float32)))
        self.scale = nnx.Variable(jnp.array(np.float32(1.5)))


class Regression:
    def __init__(self, dropout=0.25, carried=True):
        self.dropout, self.carried, self.traces = dropout, carried, 0

    def initial_carry(self, model, size):
        return np.zeros(size, np.float32) if self.carried else None

    def forward(self, model, part, carry, training):
        self.traces += 1
        hidden = part["x"] @ model.kernel[...] * model.scale[...]
        if training is not None and self.dropout:
            keep = jax.vmap(lambda k: jax.random.bernoulli(k, 1 - self.dropout, hidden.shape[1:]))
            hidden = hidden * keep(training.keys) / (1 - self.dropout)
        guess = hidden @ jnp.sin(model.angles[...])
        if self.carried:
            guess = guess + 0.05 * carry
        loss = part["weight"] * (guess - part["y"]) ** 2
        outputs = {"guess": guess, "x": part["x"]}
        return Result(loss, part["weight"], outputs, guess if self.carried else None)

    def metrics(self, examples, outputs, loss):
        np.testing.assert_array_equal(outputs["x"], examples.x)
        return {"mae": np.abs(outputs["guess"] - examples.y).mean()}


def trainer(
    objective=None, val=None, optimizer=None, width=4, devices=(), points=Points, **settings
):
    """Six steps an epoch, the last one short."""
    settings = Settings(**{"epochs": 4, "batch_size": 8, "learning_rate": 0.05} | settings)
    val = points(11, 1) if val is None else val or None
    splits, objective, identity = (
        (points(43, 0), val, points(10, 2)),
        objective or Regression(),
        None,
    )
    if points is PointsOnDevice and optimizer is None:  # which saves compiling
        identity = Identity(repr((objective.dropout, settings.accumulate)), (type(objective),))
    make = fastest_trainer(splits, devices)
    return make(objective, Model(width), settings, splits, optimizer, devices, identity)


def on_device(val=None, objective=None, **settings):
    """As `trainer`, without carried state, and with many steps in a call."""
    return trainer(objective or Regression(carried=False), val, points=PointsOnDevice, **settings)


def folder(path):
    path.mkdir(exist_ok=True)
    return RunFolder(path)


def fit(trainer, folder, callback=None):
    """With a callback, so that every epoch is saved."""
    fit_into(folder, trainer, callback or (lambda record: None))


def resume(trainer, folder, callback=None):
    trainer.restore(checkpoints.restore(folder.checkpoints, repair=True))
    fit(trainer, folder, callback)


def outcome(trainer, folder):
    """Everything that must not depend on interruptions, in a form that ``==`` compares by bits."""
    arrays = to_host({"state": trainer.state, "best": trainer.best})
    lines = [{**line, "seconds": None} for line in folder.read_metrics()]
    return {name: array.tobytes() for name, array in arrays.items()}, lines
