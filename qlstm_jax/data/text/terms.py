"""What a classifier reads: words, common pairs of words, and what each says about the class."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from qlstm_jax.data.text.vocabulary import PADDING, UNKNOWN, Numbered, Ragged, Vocabulary

_PAIR_COUNT = 5
"""Rarer pairs are mostly chance, which a model would learn by heart from a small file."""
_BLOCK = 2**22
"""Numbers that are worked on at once, which bounds the memory for a large file."""


class Terms:
    """Words have their `Vocabulary` ids, and pairs count on from there.

    A word that ends a known pair is read as that pair's id, so a text has one id for each word.

    >>> terms = Terms(["good", "not"], ["not good"])
    >>> terms.encode(Numbered.of([["good", "not", "good", "film"]]))[0].tolist()
    [2, 3, 4, 1]
    """

    def __init__(self, words: list[str], pairs: list[str]) -> None:
        self.vocabulary, self.pairs = Vocabulary(words), pairs

    def __len__(self) -> int:
        return len(self.vocabulary) + len(self.pairs)

    @classmethod
    def fit(cls, texts: Numbered, most_words: int, most_pairs: int, min_count: int) -> "Terms":
        """The commonest words, and the commonest pairs of those. Row order plays no part."""
        words = Vocabulary.commonest(texts.counts(), most_words, min_count)
        if not most_pairs:
            return cls(words.tokens, [])
        pair_count = max(min_count, _PAIR_COUNT)
        keys, counts = np.unique(_keys(words.renumber(texts), len(words)), return_counts=True)
        first, second = np.divmod(keys, len(words))
        known = np.flatnonzero((first > UNKNOWN) & (second > UNKNOWN) & (counts >= pair_count))
        kept = known[np.argsort(-counts[known], kind="stable")[:most_pairs]]
        spell = ["", "", *words.tokens]
        pairs = zip(first[kept].tolist(), second[kept].tolist(), strict=True)
        return cls(words.tokens, [f"{spell[a]} {spell[b]}" for a, b in pairs])

    @cached_property
    def _pairs(self) -> np.ndarray:
        ids = self.vocabulary.encode([" ".join(self.pairs).split()]).values
        return ids.reshape(-1, 2)

    @cached_property
    def endings(self) -> np.ndarray:
        """By a term's id: the id of a pair's second word, or ``PADDING`` for a single word."""
        return np.concatenate([np.full(len(self.vocabulary), PADDING, np.int32), self._pairs[:, 1]])

    def encode(self, texts: Numbered) -> Ragged:
        """The texts as ids."""
        encoded, size = self.vocabulary.renumber(texts), len(self.vocabulary)
        if self.pairs:
            keys = _keys(encoded, size)
            known = pd.Index(self._pairs.astype(keys.dtype) @ np.array([size, 1], keys.dtype))
            for start in range(0, len(keys), _BLOCK):
                found = known.get_indexer(pd.Index(keys[start : start + _BLOCK]))
                np.copyto(encoded.values[start : start + _BLOCK], size + found, where=found >= 0)
        return encoded

    def count(self, texts: Ragged) -> sparse.csr_array:
        """How often each word and each pair occurs in each of some encoded texts."""
        parts = np.ones(len(texts.values), np.float32), texts.values, texts.offsets
        paired = np.flatnonzero(self.endings)
        shape = len(self), len(self)
        words = sparse.csr_array((np.ones(len(paired)), (paired, self.endings[paired])), shape)
        both = (sparse.eye_array(len(self), format="csr") + words).astype(np.float32)
        return sparse.csr_array(parts, shape=(len(texts), len(self))) @ both


def _keys(texts: Ragged, size: int) -> np.ndarray:
    """One number for each word and the word before it, which at a text's start is ``PADDING``."""
    keys = np.roll(texts.values, 1).astype(np.min_scalar_type(size**2))
    keys[texts.offsets[:-1][texts.lengths > 0]] = PADDING
    keys *= size
    keys += texts.values.astype(keys.dtype)
    return keys


def leanings(counts: sparse.csr_array, labels: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """For a block of terms at a time: how far each leans toward some class, and toward which.

    With n the texts of class c that hold the term, and π the class's share of all such counts,
    r = log(n / π + 2). The first array is twice r's standard deviation under π: for two even
    classes, the size of naive Bayes' log-count ratio. The second is r less its mean, at length 1.
    """
    members = sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)))
    holding = (counts.sign().T @ members).tocsr()
    shares = holding.sum(axis=0) + 1
    shares /= shares.sum()
    rows = _BLOCK // len(shares)
    for start in range(0, holding.shape[0], rows):
        ratios = np.log(holding[start : start + rows].toarray() / shares + 2)
        ratios -= (ratios @ shares)[:, None]
        length = np.linalg.norm(ratios, axis=1, keepdims=True)
        yield 2 * np.sqrt(ratios**2 @ shares), ratios / np.maximum(length, 0.1)
