"""What a run needs of a task, beyond the loss that the training loop asks for."""

import itertools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import numpy as np
import pandas as pd
from flax import nnx
from jaxtyping import Int

from qlstm_jax.data.source import Source
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.programs import Identity, Program
from qlstm_jax.nn.shots import run_key, seed_shots
from qlstm_jax.settings import Settings
from qlstm_jax.tasks.kind import TaskKind
from qlstm_jax.tasks.protocol import Examples, Objective, Part

S = TypeVar("S", bound=Settings)
D = TypeVar("D")
E = TypeVar("E", bound=Examples)

Figures = dict[str, float]


class Splits(NamedTuple, Generic[E]):
    """Without ``val`` there is no early stopping, and the last weights count as the best."""

    train: E
    val: E | None
    test: E


@dataclass(eq=False)
class Task(Objective, Generic[S, D]):
    """A task, given its settings and what it learned from the training split.

    ``D`` is what ``qlstm_jax.tasks.load`` returns for the task. ``fitted`` (a vocabulary, a scaler)
    is plain JSON, and the run folder keeps it.
    """

    kind: ClassVar[TaskKind]
    settings: S
    fitted: dict[str, Any]
    identity: Identity | None = None
    """That of its model, once an ``Architecture`` has described it."""
    concluded: dict[str, Any] = field(default_factory=dict)
    """What `conclude` gave, once the run has finished."""

    @classmethod
    @abstractmethod
    def fit(cls, settings: S, data: D) -> dict[str, Any]:
        """Learn ``fitted`` from the training split alone."""

    @property
    def shaping(self) -> object:
        """All that ``build`` and ``forward`` take from ``fitted``, as JSON. Runs that agree on it
        share a compilation."""
        return self.fitted

    @property
    def refits(self) -> bool:
        """Whether a second model is trained after the test, on `on_all_rows`."""
        return False

    def on_all_rows(self, settings: S, data: D) -> "tuple[Task[S, D], Examples]":
        """For a task that `refits`: the task as fitted to all the data, and all its examples."""
        raise NotImplementedError

    def looks_ahead(self, options: dict[str, Any]) -> bool:
        """Whether `predict` with these options takes the refitted model, if there is one."""
        return True

    @abstractmethod
    def splits(self, data: D) -> Splits:
        """Divide the data that the run trains on, the same way every time."""

    @abstractmethod
    def examples(self, data: D) -> Examples:
        """All of some other data, to evaluate on."""

    @abstractmethod
    def build(self, blueprint: Blueprint, rngs: nnx.Rngs) -> nnx.Module:
        """The model. Its ``nnx.Param``s are trained; all its variables are saved."""

    def initialise(self, model: Any, train: Any) -> None:
        """Fill in what a new model takes from a file or from the training split."""

    def conclude(self, splits: Splits, run: Callable[[Any], Part]) -> dict[str, Any]:
        """More entries for the summary, before the test. ``run`` gives the best weights' outputs
        on a split. Figures under ``by_NAME`` become a table in the report."""
        return {}

    @abstractmethod
    def baselines(self, splits: Splits) -> dict[str, Figures]:
        """Classical methods' figures on the test split, by name."""

    def verdict(self, test: Figures, baselines: dict[str, Figures]) -> str | None:
        """A plain sentence naming the baselines that the model does not beat, if there are any."""
        figure, sign = self.kind.headline_among(test, self.concluded)
        better = [n for n, b in baselines.items() if sign * b[figure] >= sign * test[figure]]
        if not better:
            return None
        return f"The model does not beat {' or '.join(better)} on test {figure}."

    def compiled(
        self, function: Callable[..., jax.Array], model: nnx.Module, **static: int
    ) -> Callable[..., jax.Array]:
        """A compiled ``lambda *arrays: function(model, *arrays, **static)``."""
        graph, state = nnx.split(model)  # once, to spare each call a walk of the model
        weights, structure = jax.tree.flatten(state)

        def predict(weights: list[jax.Array], seed_and_call: Any, arrays: Any) -> jax.Array:
            model = nnx.merge(graph, jax.tree.unflatten(structure, weights))
            if self.settings.sampled:
                seed, call = seed_and_call
                seed_shots(model, run_key(seed, call, "prediction"), differentiated=False)
            return function(model, *arrays, **static)

        name = function.__module__, function.__qualname__, static
        program = Program(predict, self.identity.also(facts=name) if self.identity else None)
        # Each call has shots of its own.
        calls = (np.array([self.settings.seed, call], np.uint32) for call in itertools.count())
        return lambda *arrays: program(weights, next(calls), arrays)

    def prediction_batches(self, ids: np.ndarray) -> Int[np.ndarray, "batches size"]:
        """`filled_batches`. A small one is rounded up to a power of two, as each size compiles."""
        return filled_batches(ids, min(self.settings.batch_size, power_of_two(len(ids))))

    @abstractmethod
    def predict(
        self, model: Any, data: Source | None, text: list[str] | None, **options: Any
    ) -> pd.DataFrame:
        """Predictions for a path or a DataFrame (``data``), or for ``text``.

        ``options`` holds each of the kind's ``predict_options``, checked.
        """


def power_of_two(number: int) -> int:
    """The least power of two that is not below this number."""
    return 1 << max(number - 1, 0).bit_length()


def filled_batches(ids: np.ndarray, size: int) -> Int[np.ndarray, "batches size"]:
    """These ids in batches of one size. The last is filled up with -1."""
    return np.pad(ids, (0, -len(ids) % size), constant_values=-1).reshape(-1, size)


def shuffled_batches(count: int, size: int, rng: np.random.Generator | None) -> list[np.ndarray]:
    """The numbers below ``count`` in batches of ``size``: shuffled, or with no ``rng`` in order."""
    order = np.arange(count) if rng is None else rng.permutation(count)
    return [order[start : start + size] for start in range(0, count, size)]
