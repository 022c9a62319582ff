"""What the model knows of a word: the word itself, its first and last letters, and its shape."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

import numpy as np
from jaxtyping import Int

from qlstm_jax.data.text.vocabulary import PADDING, UNKNOWN, Vocabulary

_PREFIXES, _SUFFIXES = (1, 2, 3, 4), (1, 2, 3, 4, 5)
_LONGEST_SHAPED = 40


def _kind(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Lo":  # with no case, the script tells most, as katakana does in Japanese
        return unicodedata.name(character, "?")[:3].lower()
    return {"Lu": "X", "Lt": "X", "Ll": "x", "Nd": "d"}.get(category, character)


def clues(word: str) -> list[str]:
    """The same number for every word, in any script. The first is the word in lower case.

    >>> clues("Mid-90s")[:3], clues("Mid-90s")[-3:]
    (['=mid-90s', '~Xx-dx', '!Mid-90s'], ['>90s', '>-90s', '>d-90s'])
    """
    lower = word.casefold()
    letters = (c for c in word[:_LONGEST_SHAPED] if not unicodedata.category(c).startswith("M"))
    shape = "".join(kind for kind, _ in groupby(map(_kind, letters)))
    prefixes = [f"<{lower[:n]}" if n <= len(lower) else "" for n in _PREFIXES]
    suffixes = [f">{lower[-n:]}" if n <= len(lower) else "" for n in _SUFFIXES]
    return [f"={lower}", f"~{shape}", f"!{word}" if word != lower else "", *prefixes, *suffixes]


def learn(words: Iterable[str]) -> list[str]:
    """Each of these words, and the other clues that occur twice."""
    counts = Counter[str]()
    for word, times in Counter(words).items():
        counts.update(dict.fromkeys(clues(word), times))
    return sorted(x for x, times in counts.items() if x.startswith("=") or (x and times > 1))


def encode(words: list[str], known: Vocabulary) -> Int[np.ndarray, "words clues"]:
    """Each word's clues as numbers. One that is unknown, or that the word lacks, is `PADDING`."""
    numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
    ids = known.encode(map(clues, numbers)).values.reshape(len(numbers), -1)
    return np.where(ids == UNKNOWN, PADDING, ids)[[numbers[word] for word in words]]
