"""Word pairs and their weights, against counts made the obvious way."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from qlstm_jax.data.text import terms as module
from qlstm_jax.data.text.terms import Terms, leanings
from qlstm_jax.data.text.vocabulary import Numbered

TEXTS = st.lists(st.lists(st.sampled_from("abcdef"), max_size=8), min_size=1, max_size=8)


def fitted(texts, words=100, pairs=100, min_count=1):
    return Terms.fit(Numbered.of(texts * 5), words, pairs, min_count)


@given(TEXTS, TEXTS, st.integers(1, 6), st.integers(0, 9))
def test_counts_are_those_of_the_known_words_and_pairs(train, other, words, pairs):
    assume(any(train))  # an empty vocabulary is refused
    terms = fitted(train, words, pairs)
    assert terms.pairs == fitted(train[::-1], words, pairs).pairs
    names = ["", "?", *terms.vocabulary.tokens, *terms.pairs]
    counts = terms.count(terms.encode(Numbered.of(other))).toarray()
    for text, row in zip(other, counts, strict=True):
        wanted = Counter(word if word in names else "?" for word in text)
        wanted.update(pair for pair in map(" ".join, pairwise(text)) if pair in names)
        assert {name: n for name, n in zip(names, row, strict=True) if n} == wanted


def test_pairs_are_the_commonest_and_never_span_two_texts():
    texts = [["not", "good"], ["not", "good", "not", "bad"], ["not", "good", "not"]]
    assert fitted(texts).pairs == ["not good", "good not", "not bad"]
    assert fitted(texts, min_count=11).pairs == fitted(texts, pairs=1).pairs == ["not good"]


def test_a_rare_pair_is_left_out():
    assert Terms.fit(Numbered.of([["a", "b"]] * 4 + [["b", "a"]] * 5), 9, 9, 1).pairs == ["b a"]


def test_pairs_in_a_vocabulary_whose_square_passes_32_bits(monkeypatch):
    monkeypatch.setattr(module, "_BLOCK", 1000)
    text = [f"w{i:05}" for i in range(70_000)]
    terms = fitted([text], 10**5, 10**5)
    ids = terms.encode(Numbered.of([text]))[0][1:] - len(terms.vocabulary)
    assert [terms.pairs[i] for i in ids] == [*map(" ".join, pairwise(text))]


def leaning(texts, labels):
    terms = fitted(texts, pairs=0)
    blocks = leanings(terms.count(terms.encode(Numbered.of(texts))), np.array(labels))
    far, toward = (np.concatenate(part)[2:] for part in zip(*blocks, strict=True))
    return (dict(zip(terms.vocabulary.tokens, found, strict=True)) for found in (far, toward))


def test_two_even_classes_give_the_log_count_ratio():
    far, toward = leaning([["the", "bad", "bad"], ["the", "good"]] * 3, [0, 1] * 3)
    assert far == pytest.approx({"the": 0, "bad": np.log(4), "good": np.log(4)})
    np.testing.assert_allclose(toward["good"], [-(0.5**0.5), 0.5**0.5])


def test_a_word_that_all_classes_use_alike_leans_nowhere_however_uneven_they_are(monkeypatch):
    monkeypatch.setattr(module, "_BLOCK", 6)
    labels = [0] * 200 + [1] * 40 + [2] * 20
    far, toward = leaning([["the", "abc"[label]] for label in labels], labels)
    assert far["the"] < 0.02 and min(far[word] for word in "abc") > 2
    assert [toward[word].argmax() for word in "abc"] == [0, 1, 2]
