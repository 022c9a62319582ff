"""Tokens to numbers, and sequences of unequal length in two flat arrays."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, repeat
from typing import NamedTuple

import numpy as np

from qlstm_jax.console import option
from qlstm_jax.errors import InputError

PADDING = 0
UNKNOWN = 1


@dataclass(frozen=True, eq=False)
class Ragged:
    """Sequences of token ids. Sequence ``i`` is ``values[offsets[i] : offsets[i + 1]]``."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, sequences: Iterable[Iterable[int]]) -> "Ragged":
        """Read one sequence at a time."""
        values, offsets = array("i"), [0]
        for sequence in sequences:
            values.fromlist(list(sequence))
            offsets.append(len(values))
        return cls(np.frombuffer(values, np.int32), np.array(offsets, np.int64))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets).astype(np.int32)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        row = range(len(self))[row]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def take(self, rows: Sequence[int] | np.ndarray, most: int | None = None) -> "Ragged":
        """A copy of the given sequences, in the given order, each cut to ``most`` tokens."""
        spans = zip(self.offsets[:-1][rows].tolist(), self.offsets[1:][rows].tolist(), strict=True)
        pieces = [self.values[start:end][:most] for start, end in spans]
        offsets = np.cumsum([0, *map(len, pieces)], dtype=np.int64)
        return Ragged(np.concatenate([self.values[:0], *pieces]), offsets)

    def padded(self, rows: np.ndarray, time: int) -> tuple[np.ndarray, np.ndarray]:
        """The tokens and the lengths of these sequences, in new arrays. Row -1 is an empty one."""
        lengths = np.where(rows >= 0, self.lengths[rows], 0).astype(np.int32)
        real = np.arange(time) < lengths[..., None]
        tokens = np.full(real.shape, PADDING, np.int32)
        tokens[real] = self.values[(self.offsets[rows][..., None] + np.arange(time))[real]]
        return tokens, lengths


class Numbered(NamedTuple):
    """Sequences of tokens, held as places in ``spellings``: small, and quick to count."""

    spellings: list[str]
    places: Ragged

    @classmethod
    def of(cls, token_lists: Iterable[list[str]]) -> "Numbered":
        """Read one list at a time."""
        seen = defaultdict[str, int](count().__next__)
        places = Ragged.of(map(seen.__getitem__, tokens) for tokens in token_lists)
        return cls(list(seen), places)

    def take(self, rows: Sequence[int] | np.ndarray, most: int) -> "Numbered":
        """See `Ragged.take`."""
        return Numbered(self.spellings, self.places.take(rows, most))

    def counts(self) -> dict[str, int]:
        """How often each token occurs."""
        counts = np.bincount(self.places.values, minlength=len(self.spellings))
        return dict(zip(self.spellings, counts.tolist(), strict=True))


class Vocabulary:
    """Id 0 is padding, id 1 is any unknown token, and ``tokens`` count from 2.

    >>> Vocabulary(["good", "film"]).encode([["good", "old", "film"]])[0].tolist()
    [2, 1, 3]
    """

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = list(tokens)
        self._ids = {token: number for number, token in enumerate(self.tokens, start=2)}

    def __len__(self) -> int:
        return len(self.tokens) + 2

    @classmethod
    def fit(
        cls, token_lists: Iterable[Sequence[str]], max_size: int | None = None, min_count: int = 1
    ) -> "Vocabulary":
        """The `commonest` of these tokens."""
        return cls.commonest(Counter(chain.from_iterable(token_lists)), max_size, min_count)

    @classmethod
    def commonest(
        cls, counts: Mapping[str, int], max_size: int | None, min_count: int
    ) -> "Vocabulary":
        """The ``max_size`` commonest tokens. Ties go by spelling, so row order plays no part."""
        common = sorted(token for token, times in counts.items() if times >= min_count)
        if not common:
            raise InputError(
                f"no token occurs {min_count} times in the training split; lower "
                f"{option('min_count')}, or check that the right text was read"
            )
        common.sort(key=counts.__getitem__, reverse=True)
        return cls(common[:max_size])

    def encode(self, token_lists: Iterable[Sequence[str]]) -> Ragged:
        """The ids of the tokens, read one list at a time."""
        return Ragged.of(map(self._ids.get, tokens, repeat(UNKNOWN)) for tokens in token_lists)

    def decode(self, ids: Iterable[int], unknown: str = "\N{REPLACEMENT CHARACTER}") -> str:
        """The tokens of these ids, joined up."""
        return "".join(unknown if i == UNKNOWN else self.tokens[i - 2] for i in ids)

    def renumber(self, texts: Numbered) -> Ragged:
        """The ids of all the tokens."""
        ids = self.encode([texts.spellings]).values
        return Ragged(ids[texts.places.values], texts.places.offsets)
