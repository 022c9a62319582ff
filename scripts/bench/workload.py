"""The reference workload, also as NumPy arrays: every baseline gets our texts and weights."""

import csv
import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qlstm_jax import tasks
from qlstm_jax.tasks import resolve

if TYPE_CHECKING:
    from qlstm_jax.run.fitting import Job

Batch = tuple[np.ndarray, np.ndarray]
"""Tokens as [texts, time], where 0 is padding, and a label for each text."""


class Reference(NamedTuple):
    """``qlstm train classify SOURCE --preset reference``, with some settings changed."""

    source: str
    changes: dict[str, Any]

    def but(self, **changes: Any) -> "Reference":
        return Reference(self.source, self.changes | changes)

    @property
    def settings(self) -> Any:
        return resolve("classify", "reference", **self.changes)

    def job(self, fill: np.ndarray | None = None, noise: Any = None) -> "Job":
        """``fill`` says how many words to add to each training text. ``noise`` is a model."""
        from qlstm_jax.run.fitting import Job
        from qlstm_jax.run.user_objects import separate

        dataset: Any = tasks.load("classify", self.source, self.settings)
        if fill is not None:
            more = dict(zip(dataset.split[0].tolist(), fill.tolist(), strict=True))
            texts = [text + " the" * more.get(row, 0) for row, text in enumerate(dataset.texts)]
            dataset = replace(dataset, texts=texts)
        settings, own = separate("classify", "reference", None, self.changes | {"noise": noise})
        return Job("classify", settings, dataset, own)


class Workload(NamedTuple):
    """The training split, and the model's first weights by name."""

    settings: Any
    tokens: np.ndarray
    labels: np.ndarray
    params: dict[str, np.ndarray]
    frozen: dict[str, np.ndarray]

    @property
    def lengths(self) -> np.ndarray:
        return np.count_nonzero(self.tokens, axis=1)

    def padded(self) -> list[Batch]:
        """Shuffled batches, each ``max_length`` long."""
        return self._batches(np.random.default_rng(0).permutation(len(self.tokens)))

    def by_length(self) -> list[Batch]:
        """Sorted batches, each cut to its longest text, in the direction that pads less."""
        order = np.argsort(self.lengths, kind="stable")
        return min((list(map(trimmed, self._batches(o))) for o in (order, order[::-1])), key=places)

    def _batches(self, order: np.ndarray) -> list[Batch]:
        return divided((self.tokens[order], self.labels[order]), self.settings.batch_size)


def divided(batch: Batch, size: int) -> list[Batch]:
    tokens, labels = batch
    return [(tokens[i : i + size], labels[i : i + size]) for i in range(0, len(tokens), size)]


def trimmed(batch: Batch) -> Batch:
    tokens, labels = batch
    return tokens[:, : max(1, np.count_nonzero(tokens, axis=1).max())], labels


def places(batches: list[Batch]) -> int:
    """Tokens and padding together."""
    return sum(tokens.size for tokens, _ in batches)


def prepare(reference: Reference) -> Workload:
    """Read and tokenise the reviews, and draw the first weights."""
    return arrays_of(reference.job())


def arrays_of(job: "Job") -> Workload:
    from flax import nnx

    from bench.plain_jax import weights_of

    trainer: Any = job.trainer
    train, longest = trainer.examples, trainer.settings.max_length
    texts = train.packer.texts.take(train.rows)
    tokens = np.stack([np.pad(text, (0, longest - len(text))) for text in texts])
    params, frozen = (
        {name: np.array(array) for name, array in weights_of(trainer.model, kind).items()}
        for kind in (nnx.Param, nnx.Not(nnx.Param))
    )
    return Workload(trainer.settings, tokens, train.labels.astype(np.float32), params, frozen)


@functools.cache
def _reviews() -> list[tuple[str, str]]:
    from qlstm_jax.data.datasets.imdb import read_reviews

    return list(read_reviews().sample(frac=1, random_state=0).itertuples(index=False))


def write_reviews(path: Path, rows: int, words: Sequence[int] = ()) -> None:
    """A CSV that goes round the imdb reviews, with a row number in each so that no two are equal.

    With ``words``, each review is cut or repeated to the next of those lengths.
    """
    lengths = itertools.cycle(words)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for row, (text, label) in zip(range(rows), itertools.cycle(_reviews())):
            if words:
                text = " ".join(itertools.islice(itertools.cycle(text.split()), next(lengths)))
            writer.writerow([f"{text} {row}", label])
