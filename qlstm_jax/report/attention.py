"""Texts coloured by their attention weights."""

import re
from collections.abc import Sequence

from qlstm_jax.report.findings import Reading
from qlstm_jax.report.markup import FAINT, Html, join, piece, tag


def coloured(readings: Sequence[Reading], truths: Sequence[str] | None = None) -> Html:
    """Each text under the model's answer, and its true label if that is known."""
    known = truths or [None] * len(readings)
    return piece(*(_one(*pair) for pair in zip(readings, known, strict=True)))


def _one(reading: Reading, truth: str | None) -> Html:
    answer = f" with probability {reading.probability:.3f}"
    if truth is not None:
        answer += "; right" if truth == reading.label else f"; wrong, the label is {truth}"
    notes = ["The model read no token here."]
    if count := len(reading.weights):
        token, most = max(reading.weights, key=lambda pair: pair[1])
        notes = [f"Darkest: “{token}”, {most:.3g}. Even attention would give each {1 / count:.3g}."]
    if reading.cleaned.split() != reading.text.split():
        notes.append(f"Before cleaning: {reading.text}")
    return tag(
        "div",
        tag("div", tag("b", reading.label), answer),
        tag("div", _text(reading), dir="auto", style="line-height:1.7;margin:.3em 0"),
        *(tag("div", note, style=FAINT) for note in notes),
        style="margin:0 0 1.4em;overflow-wrap:anywhere",
    )


def _text(reading: Reading) -> Html:
    """The cleaned text with each token marked in place, and faint after the last that was read."""
    text, parts, place = reading.cleaned, list[Html | str](), 0
    most = max((weight for _, weight in reading.weights), default=1.0)
    for token, weight in reading.weights:
        found = re.compile(re.escape(token), re.IGNORECASE).search(text, place)
        if found is None:  # cutting has respelt it
            return join(part for t, w in reading.weights for part in (_token(t, w, most), " "))
        parts += [text[place : found.start()], _token(found[0], weight, most)]
        place = found.end()
    return join([*parts, tag("span", text[place:], style="opacity:.45", title="not read")])


def _token(text: str, weight: float, most: float) -> Html:
    style = f"background:rgba(245,140,20,{0.85 * weight / most:.2f});border-radius:3px"
    return tag("span", text, style=style, title=f"{weight:.4g}")
