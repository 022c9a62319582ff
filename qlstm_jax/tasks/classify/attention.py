"""Texts coloured by their attention weights."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from qlstm_jax.drawing.markup import FAINT, Html, join, piece, tag

_NEARLY_EVEN = 1.5
_UNREAD = 200
"""How many characters are shown past the last token that the model read."""


class Reading(NamedTuple):
    """A text as given and as cleaned, its tokens with their weights, and the model's answer."""

    text: str
    cleaned: str
    weights: list[tuple[str, float]]
    label: str
    probability: float


def coloured(readings: Sequence[Reading], truths: Sequence[str] = ()) -> Html:
    """Each text under the model's answer, and its true label if that is known."""
    return piece(*(_one(*pair) for pair in itertools.zip_longest(readings, truths)))


def _one(reading: Reading, truth: str | None) -> Html:
    answer = f" with probability {reading.probability:.3f}"
    if truth is not None:
        answer += "; right" if truth == reading.label else f"; wrong, the label is {truth}"
    notes = [_key(reading.weights)]
    if reading.cleaned.split() != reading.text.split():
        notes.append(f"Before cleaning: {reading.text}")
    return tag(
        "div",
        tag("div", tag("b", reading.label), answer),
        tag("div", _text(reading), dir="auto", style="line-height:1.7;margin:.3em 0"),
        *(tag("div", note, style=FAINT) for note in notes),
        style="margin:0 0 1.4em;overflow-wrap:anywhere",
    )


def _key(weights: list[tuple[str, float]]) -> str:
    """The colours span a text's own range, so the reader is told when that range is narrow."""
    if not weights:
        return "The model read no token here."
    least = min(weight for _, weight in weights)
    token, most = max(weights, key=lambda pair: pair[1])
    key = f"The weights sum to 1, and run from {least:.3g} (no colour) to {most:.3g} (“{token}”)."
    if most < _NEARLY_EVEN * least:
        key += " They are nearly even, so the colours mean little."
    return key


def _text(reading: Reading) -> Html:
    """The cleaned text with each token marked in place, and faint after the last that was read."""
    weights = [weight for _, weight in reading.weights]
    least, most = min(weights, default=0), max(weights, default=0)

    def marked(text: str, weight: float) -> Html:
        depth = 0.85 * (weight - least) / ((most - least) or 1)
        style = f"background:rgba(245,140,20,{depth:.2f});border-radius:3px"
        return tag("span", text, style=style, title=f"{weight:.4g}")

    text, parts, place = reading.cleaned, list[Html | str](), 0
    for token, weight in reading.weights:
        found = re.compile(re.escape(token), re.IGNORECASE).search(text, place)
        if found is None:  # cutting has respelt it
            return join(part for pair in reading.weights for part in (marked(*pair), " "))
        parts += [text[place : found.start()], marked(found[0], weight)]
        place = found.end()
    rest = text[place : place + _UNREAD] + ("…" if len(text) > place + _UNREAD else "")
    unread = any(map(str.isalnum, rest))
    return join(
        [*parts, tag("span", rest, style="opacity:.45", title="not read") if unread else rest]
    )
