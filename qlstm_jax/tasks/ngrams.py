"""Count models of the next token: the classical baselines of ``lm`` and ``seq2seq``."""

import math

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

Grams = Int[np.ndarray, "n order"]
"""A row is a token and then its context. Backing off drops the last column first."""

_DISCOUNTS = (0.05, 0.15, 0.3, 0.45, 0.6, 0.75, 0.85, 0.95)
_USUAL_DISCOUNT = 0.75


def perplexity(loss: float) -> float:
    """Of a mean cross-entropy in nats. It stays finite for a model that has diverged."""
    return math.exp(min(loss, 700))


class NGrams:
    """Interpolated Kneser-Ney, counted on ``train``, over ``tokens`` possible tokens."""

    def __init__(self, train: Grams, val: Grams | None, test: Grams, tokens: int) -> None:
        rows = np.concatenate([train, test] if val is None else [train, val, test])
        self.tokens, self.written = tokens, rows[:, 0]
        self.train, self.test = slice(len(train)), slice(len(rows) - len(test), None)
        self.val = None if val is None else slice(self.train.stop, self.test.start)
        contexts = np.zeros(len(rows), np.int32)
        self.levels = [(contexts, _numbered(contexts, self.written))]
        """For each length of context: each row's context, and context with token, as numbers."""
        for column in rows.T[1:]:
            contexts = _numbered(contexts, column)
            self.levels.append((contexts, _numbered(contexts, self.written)))

    def figures(self) -> dict[str, float]:
        """The test figures, with the discount that does best on the validation split."""
        discount = _USUAL_DISCOUNT
        if self.val is not None:
            discount = _DISCOUNTS[np.argmin(self.losses(self.val, _DISCOUNTS))]
        (loss,) = self.losses(self.test, (discount,))
        return {"loss": loss, "perplexity": perplexity(loss)}

    def losses(self, rows: slice, discounts: tuple[float, ...]) -> list[float]:
        """The mean cross-entropy of these rows under each discount."""
        counts, counted = [], np.arange(self.train.stop)
        for contexts, grams in reversed(self.levels):
            # A shorter context counts a token once for each longer context that it follows.
            distinct = counted[np.unique(grams[counted], return_index=True)[1]]
            times, total = _count(grams, counted, rows), _count(contexts, counted, rows)
            counts.append((times, total, _count(contexts, distinct, rows)))
            counted = distinct

        def chances(discount: float) -> Float[np.ndarray, " n"]:
            chance = np.full(len(self.written[rows]), 1 / self.tokens)
            for times, total, kinds in reversed(counts):
                mass = np.maximum(times - discount, 0) + discount * kinds * chance
                chance = np.where(total > 0, mass / np.maximum(total, 1), chance)
            return chance

        return [float(-np.log(chances(discount)).mean()) for discount in discounts]

    def guessed(self) -> Bool[np.ndarray, " test"]:
        """Whether each test token is the commonest one after its longest context in training."""
        guess = np.zeros_like(self.written[self.test])
        for contexts, grams in self.levels:
            _, first, times = np.unique(grams[self.train], return_index=True, return_counts=True)
            ranked = first[np.argsort(-times, kind="stable")]
            seen, best = np.unique(contexts[ranked], return_index=True)
            commonest = np.full(contexts.max() + 1, -1)
            commonest[seen] = self.written[ranked[best]]
            found = commonest[contexts[self.test]]
            guess = np.where(found >= 0, found, guess)
        return guess == self.written[self.test]


def _numbered(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A small number for each distinct pair."""
    return pd.factorize(left.astype(np.int64) * (int(right.max()) + 1) + right)[0].astype(np.int32)


def _count(numbers: np.ndarray, among: np.ndarray, rows: slice) -> np.ndarray:
    """How often each of ``numbers[rows]`` occurs in ``numbers[among]``."""
    return np.bincount(numbers[among], minlength=numbers.max() + 1)[numbers[rows]]
