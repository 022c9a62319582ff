"""A task in one file: give the sum of a row of numbers."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx

from qlstm_jax.data.datasets.base import Dataset, digest
from qlstm_jax.data.datasets.splits import held_out
from qlstm_jax.data.notes import Notes
from qlstm_jax.drawing.canvas import Picture
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.maps import linear
from qlstm_jax.settings import POSITIVE, Declaration, Role, Settings, setting
from qlstm_jax.tasks.base import Splits, Task, shuffled_batches
from qlstm_jax.tasks.kind import TaskKind
from qlstm_jax.tasks.protocol import Result
from qlstm_jax.tasks.views import View


@dataclass(frozen=True, kw_only=True)
class SummingSettings(Settings):
    """Add up a row."""

    hidden_size: int = 4
    learning_rate: float = 0.05

    terms: int = setting(2, "how many of a row's numbers count", POSITIVE, Role.SCORING)


KIND = TaskKind(
    name="summing",
    settings=SummingSettings,
    example="rows.csv",
    headline=("mae", -1),
    reader=f"{__name__}:read",
    task=f"{__name__}:Summing",
    pictures=f"{__name__}:VIEWS",
    predict_options=(Declaration("digits", int, POSITIVE, default=6, help="decimals kept"),),
    without_input="training data",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Dataset):
    values: np.ndarray

    def describe(self):
        return {"rows": len(self.values)}


def read(source, settings, *, training):
    values = pd.read_csv(source).to_numpy(np.float32)[:, : settings.terms]
    return Table(values=values, digest=digest([values.tobytes()]), notes=Notes())


@dataclass(frozen=True, eq=False)
class Rows:
    values: np.ndarray

    def __len__(self):
        return len(self.values)

    def batches(self, size, rng):
        return shuffled_batches(len(self), size, rng)

    def collate(self, ids):
        return {"values": self.values[ids], "real": (ids >= 0).astype(np.float32)}

    def tokens(self, ids):
        return self.values[ids].size


class Adder(nnx.Module):
    def __init__(self, blueprint, rngs):
        self.rnn = blueprint.stack(1, rngs)
        self.head = linear(self.rnn.out_features, 1, rngs)

    def __call__(self, values):
        batch, time = values.shape
        _, states = self.rnn(values[..., None], Layout.padded(jnp.full(batch, time), time))
        return self.head(states[:, -1])[:, 0]


class Summing(Task):
    kind = KIND

    @classmethod
    def fit(cls, settings, data):
        return {}

    def splits(self, data):
        val, test = held_out(len(data.values), 1, self.settings, "the table", "rows")
        return Splits(*map(Rows, np.split(data.values, [-val - test, -test])))

    def examples(self, data):
        return Rows(data.values)

    def build(self, blueprint, rngs):
        return Adder(blueprint, rngs)

    def forward(self, model, part, carry, training):
        error = model(part["values"]) - part["values"].sum(axis=1)
        return Result(part["real"] * error**2, part["real"], {"error": error})

    def metrics(self, examples, outputs, loss):
        return {"mae": float(np.abs(outputs["error"]).mean())}

    def baselines(self, splits):
        errors = splits.test.values.sum(axis=1) - splits.train.values.sum(axis=1).mean()
        return {"mean": {"loss": float(np.mean(errors**2)), "mae": float(np.abs(errors).mean())}}

    def predict(self, model, data, text, **options):
        sums = nnx.jit(Adder.__call__)(model, read(data, self.settings, training=False).values)
        return pd.DataFrame({"sum": np.asarray(sums, float).round(options["digits"])})


def _sums(run):
    figure = Picture(4, 3)
    figure.grid(1, 1)[0, 0].hist(run.dataset.values.sum(axis=1))
    return figure


VIEWS = {"sums": View("The sums", "How they are spread.", _sums)}
