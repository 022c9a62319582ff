"""Spans of words, such as names, which tags like B-PER, I-PER and O mark."""

import re
from collections.abc import Collection, Iterable

_IN_SPAN = re.compile(r"[BIESLUM]([-_].+)?")


def strays(tags: Collection[str]) -> list[str]:
    """Those that are neither O nor a place in a span. They count as O."""
    return [tag for tag in tags if tag != "O" and not _IN_SPAN.fullmatch(tag)]


def marks_spans(tags: Collection[str]) -> bool:
    """Whether most of these different tags are those of IOB1, IOB2, BIOES, BILOU or BMES."""
    begins = any(tag[0] in "BI" for tag in filter(_IN_SPAN.fullmatch, tags))
    return begins and 2 * len(strays(tags)) < len(tags)


def spans(tags: Iterable[str], sentences: Iterable[int]) -> set[tuple[int, int, str]]:
    """Each one's first word, last word and type. As for CoNLL's scorer, a stray I- starts one.

    >>> sorted(spans(["B-X", "I-X", "I-Y", "O", "I-X", "I-X"], [0, 0, 0, 0, 0, 1]))
    [(0, 1, 'X'), (2, 2, 'Y'), (4, 4, 'X'), (5, 5, 'X')]
    """
    found: list[tuple[int, int, str]] = []
    unfinished = None
    for place, (tag, sentence) in enumerate(zip(tags, sentences, strict=True)):
        if not _IN_SPAN.fullmatch(tag):
            unfinished = None
            continue
        goes_on = tag[0] in "IMEL" and unfinished == (sentence, tag[2:])
        found.append((found.pop()[0] if goes_on else place, place, tag[2:]))
        unfinished = (sentence, tag[2:]) if tag[0] in "BIM" else None
    return set(found)


def span_figures(truth: set, predicted: set) -> dict[str, float]:
    """A span is right only if both its ends and its type are."""
    right = len(truth & predicted)
    return {
        "span_f1": 2 * right / max(len(truth) + len(predicted), 1),
        "span_precision": right / max(len(predicted), 1),
        "span_recall": right / max(len(truth), 1),
    }
