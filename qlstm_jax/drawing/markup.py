"""HTML that is escaped by construction: a plain string is always text, and only `Html` is markup.

Styles are inline and colours translucent, so that a piece suits a notebook's light or dark theme.
"""

import base64
import html
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

BLUE, ORANGE = "#1f6fb4", "#e07b1a"
FAINT = "opacity:.7;font-size:90%"
MOST_DOTS = 30
"""A curve over more epochs marks none of them."""
LOG_SPAN = 30
"""A curve whose values span more than this factor gets a logarithmic scale."""
_VOID = ("img", "meta")
_ONE_WORD = re.compile(r"\S{,24}")
"""A browser would break 4.199e-06 after its minus sign."""
_PROSE = 40
"""A longer text gets a wide column."""
_SMALLEST_LABEL = 10
"""In pixels. An image scrolls sideways rather than shrink its text below this."""
_SCROLL_HINT = """.qlstm-wide{container-type:inline-size}
.qlstm-wide>div::before{content:"Scroll sideways for the rest →";display:block;position:sticky;
left:0;width:max-content;max-width:100cqw;height:0;overflow:hidden;font-size:85%;opacity:.8;
padding-bottom:clamp(0px,(100% - 100cqw - .5px)*999,1.7em)}"""
"""It needs no script: it has a height only where the content (100%) exceeds its box (100cqw)."""
_FIRST_COLUMN = """.qlstm-wide tr>:first-child{position:sticky;left:0;background:var(
--jp-layout-color0,var(--vscode-editor-background,var(--colab-primary-surface-color,Canvas)))}"""
"""It stays in view, and covers what scrolls beneath it with the colour of the notebook's theme."""


@dataclass(frozen=True)
class Html:
    """A piece of HTML. A notebook shows it, and ``str()`` gives the markup."""

    markup: str

    def __str__(self) -> str:
        return self.markup

    def __repr__(self) -> str:
        return "<HTML: a notebook shows it, and str() gives the markup>"

    def _repr_html_(self) -> str:
        return self.markup


def join(parts: Iterable[Html | str | None]) -> Html:
    """The parts in a row, with the strings among them escaped."""
    return Html("".join(p.markup if isinstance(p, Html) else html.escape(p or "") for p in parts))


def tag(element: str, /, *children: Html | str | None, **attributes: object) -> Html:
    """An element. In an attribute's name, _ stands for -.

    >>> print(tag("p", "1 < 2", tag("b", "!"), title='"'))
    <p title="&quot;">1 &lt; 2<b>!</b></p>
    """
    given = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for name, value in attributes.items()
    )
    end = "" if element in _VOID else f"</{element}>"
    return Html(f"<{element}{given}>{join(children)}{end}")


def piece(*children: Html | str | None) -> Html:
    """A notebook's output. The classes keep MathJax from typesetting a user's $ signs."""
    return tag("div", *children, class_="tex2jax_ignore mathjax_ignore", style="max-width:60em")


def table(rows: Sequence[Sequence[str]], align: str = "right") -> Html:
    """A table under its first row. The first column is to the left, and the others to ``align``."""

    def cell(kind: str, text: str, is_first: bool) -> Html:
        side = "left" if is_first else align
        style = f"text-align:{side};padding:.2em .6em"
        if _ONE_WORD.fullmatch(text) or (side == "right" and kind == "td" and len(text) <= _PROSE):
            style += ";white-space:nowrap"
        elif is_first:  # it must leave room for the others on a phone
            style += f";min-width:min({min(len(text), 24)}ch,33cqw);overflow-wrap:anywhere"
        elif len(text) > _PROSE:
            style += ";min-width:14em"
        return tag(kind, text, style=style)

    def line(texts: Sequence[str], kind: str) -> Html:
        return tag("tr", *(cell(kind, text, n == 0) for n, text in enumerate(texts)))

    body = tag("tbody", *(line(row, "td") for row in rows[1:]))
    return _scrolling(tag("table", tag("thead", line(rows[0], "th")), body))


def image(svg: bytes, description: str) -> Html:
    """An SVG as an image, in which nothing can run or load."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    style = f"max-width:100%;min-width:{_legible_width(svg)}px"
    return _scrolling(tag("img", src=source, alt=description, style=style))


def _legible_width(svg: bytes) -> int:
    """The width in pixels at which an SVG's smallest text can still be read."""
    width = re.search(rb'viewBox="0 0 ([\d.]+)', svg)
    sizes = re.findall(rb'<[^>]*?font(?:-size)?(?:: |=")(?:[^;"]*? )?([\d.]+)px', svg)
    if not (width and sizes):
        return 0
    return math.ceil(float(width[1]) * _SMALLEST_LABEL / max(min(map(float, sizes)), 1))


def _scrolling(content: Html) -> Html:
    """A box that scrolls sideways if its content is too wide, and then says so."""
    inner = tag("div", content, style="min-width:min-content")
    hint = tag("style", Html(_SCROLL_HINT + _FIRST_COLUMN))
    return tag("div", hint, inner, class_="qlstm-wide", style="overflow-x:auto")
