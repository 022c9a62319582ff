"""Batches of texts with almost no padding, in almost always one shape.

Texts lie end to end in the rows of a [rows, time] array. A batch's words are listed once, so that
whatever depends on the word alone is computed once.
"""

import bisect
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from qlstm_jax.data.text.vocabulary import PADDING, Ragged
from qlstm_jax.tasks.protocol import Part

_SAMPLED_TEXTS, _MOST_SAMPLED_BATCHES, _BATCHES_FOR_WORDS = 4096, 64, 8
_ROWS_MARGIN, _WORDS_MARGIN = 1.04, 1.2
_GROWTH = 1.25


class Shape(NamedTuple):
    time: int
    rows: int
    words: int


def place(lengths: Int[np.ndarray, " n"], time: int) -> tuple[Int[np.ndarray, " n"], int]:
    """Each sequence's start in rows of ``time``, and the rows used: best fit, longest first."""
    starts, sizes = [0] * len(lengths), lengths.tolist()
    free: list[tuple[int, int]] = []  # (room, row), sorted
    for i in np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)].tolist():
        at = bisect.bisect_left(free, (sizes[i], 0))
        room, row = free.pop(at) if at < len(free) else (time, len(free))
        starts[i] = (row + 1) * time - room
        bisect.insort(free, (room - sizes[i], row))
    return np.array(starts, np.int32), len(free)


def _grown(usual: int, needed: int) -> int:
    """``usual``, or for a rare larger batch, the next size in a short list."""
    while usual < needed:
        usual = math.ceil(usual * _GROWTH)
    return usual


@dataclass(eq=False)
class Packer:
    """Packs some of ``texts``. Every new shape costs a compilation, so it finds one that holds
    nearly any batch of a given size."""

    texts: Ragged
    endings: Int[np.ndarray, " ids"]
    """See `Terms.endings`."""
    _usual: dict[int, Shape] = field(default_factory=dict)

    @property
    def n_words(self) -> int:
        return len(self.endings)

    def usual(self, size: int) -> Shape:
        """The largest needs among a fixed sample of batches, with a margin."""
        if size not in self._usual:
            rng, lengths = np.random.default_rng(0), self.texts.lengths
            count = min(_MOST_SAMPLED_BATCHES, max(4, _SAMPLED_TEXTS // size))
            drawn = min(size, len(lengths))
            picks = [rng.choice(len(lengths), drawn, replace=False) for _ in range(count)]
            time = max(1, *(int(lengths[rows].max()) for rows in picks))
            rows = max(1, *(place(lengths[rows], time)[1] for rows in picks))
            few = picks[:_BATCHES_FOR_WORDS]
            words = max(len(np.unique(self.texts.take(rows).values)) for rows in few)
            words = min(self.n_words, math.ceil(_WORDS_MARGIN * words) + 2)
            self._usual[size] = Shape(time, math.ceil(_ROWS_MARGIN * rows), words)
        return self._usual[size]

    def pack(self, rows: Int[np.ndarray, "parts size"]) -> Part:
        """These texts, where -1 is an empty one: a `Layout`'s arrays, ``words`` (the first is
        always ``PADDING``) with their ``endings``, and ``tokens`` that index the words."""
        usual = self.usual(rows.shape[1])
        lengths = np.where(rows >= 0, self.texts.lengths[rows], 0).astype(np.int32)
        time = min(_grown(usual.time, lengths.max()), max(usual.time, self.texts.lengths.max()))
        starts, used = zip(*(place(part, time) for part in lengths), strict=True)
        shape = len(rows), _grown(usual.rows, max(used)) * time
        tokens, owners = np.zeros(shape, np.int32), np.full(shape, rows.shape[1], np.int32)
        word_lists, values, place_in_list = [], self.texts.values, np.empty(self.n_words, np.int32)
        for part, (ids, part_owners) in enumerate(zip(tokens, owners, strict=True)):
            # A GPU waits for this loop. Copying text by text is faster than one fancy index.
            spans = np.stack([starts[part], self.texts.offsets[rows[part]], lengths[part]], axis=1)
            for owner, (start, offset, length) in enumerate(spans.tolist()):
                ids[start : start + length] = values[offset : offset + length]
                part_owners[start : start + length] = owner
            present, indices = np.zeros(self.n_words, bool), ids.astype(np.intp)
            present[PADDING] = present[indices] = True
            word_lists.append(np.flatnonzero(present).astype(np.int32))
            place_in_list[word_lists[-1]] = np.arange(len(word_lists[-1]))
            ids[:] = place_in_list[indices]
        width = min(self.n_words, _grown(usual.words, max(map(len, word_lists))))
        words = np.stack([np.pad(words, (0, width - len(words))) for words in word_lists])
        return {
            "starts": np.stack(starts),
            "lengths": lengths,
            "owners": owners.reshape(len(rows), -1, time),
            "tokens": tokens.reshape(len(rows), -1, time),
            "words": words,
            "endings": self.endings[words],
        }

    def one_part(self, rows: Int[np.ndarray, " size"]) -> Part:
        """`pack`, without the axis of parts."""
        return {name: array[0] for name, array in self.pack(rows[None]).items()}
