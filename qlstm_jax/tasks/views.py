"""How a picture of a run is declared, and what it is drawn from. Imports no JAX."""

import numbers
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar

import pandas as pd

from qlstm_jax.drawing.markup import Html
from qlstm_jax.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Drawn: TypeAlias = "Figure | Html"
T = TypeVar("T")


class Subject(Protocol):
    """A run, as a task's pictures see it. The types behind ``Any`` are that task's own."""

    settings: Any

    @property
    def dataset(self) -> Any:
        """The data that the run trained on."""

    def best(self) -> AbstractContextManager[tuple[Any, Any]]:
        """The task, and its model with the best weights, in the run's device and precision."""

    def predict(self, text: list[str] | None, **options: object) -> pd.DataFrame:
        """As ``Run.predict``."""

    def once(self, find: Callable[["Subject"], T]) -> T:
        """``find(self)``, remembered for a report's other pictures."""


class View(NamedTuple):
    """A kind of picture, with its title and caption in the report."""

    title: str
    caption: str
    plot: Callable[..., Drawn] | None
    """What ``Run.plot`` gives, from the ``Subject`` and the user's keywords."""
    report: Callable[[Any], Sequence[Drawn]] | None = None
    """What the report shows, if that is not ``plot`` with no keywords."""
    objection: Callable[[Any], str | None] = lambda run: None
    """Why this ``Subject`` has no such picture, if it has none."""


def check_from_one(name: str, value: object, most: int, what: str) -> None:
    """Refuse a picture's option unless it is a whole number from 1 to ``most``."""
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
        raise InputError(f"{name} is {value!r}, but it must be from 1 to {most}, {what}")
