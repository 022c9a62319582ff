"""Cleaning text and cutting it into words, in any script."""

import html.entities
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

import regex

# Only real HTML names count as tags, so that "a < b", "<3" and "<grin>" stay text.
_INLINE = "a|abbr|b|big|cite|code|del|em|font|i|ins|mark|s|small|span|strike|strong|sub|sup|tt|u"
_BLOCK = (
    "article|aside|blockquote|body|br|caption|center|dd|div|dl|dt|figcaption|figure|footer|h[1-6]|"
    "head|header|hr|html|iframe|img|li|link|main|meta|nav|ol|p|pre|section|table|tbody|td|th|thead|"
    "title|tr|ul"
)
_ATTRIBUTES = r"""(?:\s++[\w:-]++\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'|[^\s<>]++))*+\s*+/?>"""
_INLINE_TAG = re.compile(rf"</?(?:{_INLINE}){_ATTRIBUTES}", re.IGNORECASE)
_BLOCK_TAG = re.compile(
    rf"<(?:/?(?:{_BLOCK}){_ATTRIBUTES}|!doctype[^<>]*+>|!--(?:(?!<!--|-->).)*+-->"
    r"|(script|style)\b(?:(?!</?\1).)*+</\1>)",
    re.IGNORECASE | re.DOTALL,
)
_ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]\w{1,31});")
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\xad\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u200b\ud800-\udfff]")
_SPACES = re.compile("  +")
_TYPED = dict(zip("‘’‚´“”„‐‑–—", "''''\"\"\"----", strict=True))
_TYPOGRAPHIC = re.compile(f"[{''.join(_TYPED)}]")

_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_SINGLE = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\p{Extended_Pictographic}]\p{M}*"
)
_NOT_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}\p{Extended_Pictographic}'?]|\p{Variation_Selector}")
_MARKS = str.maketrans({"’": "'", "ʼ": "'", "؟": "?", "\u200c": None})
_PUNCTUATION = bytes(b if b > 127 or chr(b).isalnum() or b in b"'!?" else 32 for b in range(256))
_QUOTE = re.compile(r"'(?!(?:s|re|ve|ll|d|m)\b|(?<=n')t\b)")


def clean(text: str) -> str:
    """Text without HTML or control characters, in form NFKC, with plain quotes and spaces.

    >>> clean("Good<br />film &amp; cast <3")
    'Good film & cast <3'
    """
    if "&" in text:
        text = _ENTITY.sub(_unescape, text)
    if "<" in text:
        text = _INLINE_TAG.sub("", _BLOCK_TAG.sub(" ", text))
    if not text.isascii():
        text = _TYPOGRAPHIC.sub(lambda mark: _TYPED[mark[0]], text)
    return tidy(text)


def tidy(text: str, form: Literal["NFC", "NFKC"] = "NFKC") -> str:
    """The part of `clean` that leaves markup and punctuation alone."""
    if not text.isprintable():
        text = _CONTROL.sub(" ", _INVISIBLE.sub("", text))
    if not text.isascii():
        text = " ".join(unicodedata.normalize(form, text).split())
    return _SPACES.sub(" ", text).strip()


def folded(name: str) -> str:
    """A name without what a slip of the hand changes: case, width, spacing and a full stop.

    >>> folded(" Ｗalk.")
    'walk'
    """
    return tidy(name).lower().rstrip(".")


def usual_spellings(counts: Counter[str], key: Callable[[str], str] = folded) -> dict[str, str]:
    """For each name, the commonest of those with the same ``key``. In a tie, the first wins."""
    usual: dict[str, str] = {}
    return {name: usual.setdefault(key(name), name) for name, _ in counts.most_common()}


def words(text: str) -> list[str]:
    """Lower-case tokens, cut as GloVe's are. Scripts without spaces go by character.

    >>> words("Don't miss it, 真好!")
    ['do', "n't", 'miss', 'it', '真', '好', '!']
    """
    # Each step is one pass in C; a single tokenising pattern is several times slower.
    text = text.lower()
    if not text.isascii():
        text = _NON_ASCII.sub(lambda run: _space_out(run[0]), text)
    text = text.encode().translate(_PUNCTUATION).decode()
    if "'" in text:
        text = _QUOTE.sub(" ", text).replace("'", " '").replace("n 't", " n't")
    return text.replace("!", " ! ").replace("?", " ? ").split()


def _unescape(entity: re.Match[str]) -> str:
    name = entity[1]
    if name.startswith("#"):
        return html.unescape(f"&{name};")
    return html.entities.html5.get(f"{name};", entity[0])


@lru_cache(maxsize=4096)
def _space_out(run: str) -> str:
    """A run of non-ASCII characters, with spaces wherever a token ends."""
    return _SINGLE.sub(r" \g<0> ", _NOT_WORD.sub(" ", run.translate(_MARKS)))
