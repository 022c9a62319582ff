"""Which spellings of a label are one class, and what each class is called."""

import re
import unicodedata
from collections import Counter
from decimal import Decimal

from qlstm_jax.data.text.cleaning import clean
from qlstm_jax.tasks.classify.settings import ClassifySettings

_NUMBER = re.compile(r"[-+]?\d{1,18}([.,]\d{1,20})?(e[-+]\d\d?)?")
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.00?")
_AROUND = re.compile(r"^[\s\u200b\ufeff]+|(?<![\s\u200b\ufeff])[\s\u200b\ufeff]+$")
# "none" is not among these: it is a common name for a class.
NO_LABEL = re.compile(r"(?i)\s*([-?.]?|n/?a|<na>|nan|null|\\n|#(n/a|[a-z/0]+[!?]))\s*")


def identity(cell: str, settings: ClassifySettings) -> str:
    """What the spellings of one class share: all but case, surrounding space and a final '.0'."""
    if settings.exact_labels:
        return cell if cell.strip() else ""
    label = unicodedata.normalize("NFC", _AROUND.sub("", cell)).lower()
    return whole[1] if (whole := _WHOLE.fullmatch(label)) else label


def class_name(shared: str, spellings: Counter[str], settings: ClassifySettings) -> str:
    """The commonest spelling. In a tie the plainest wins, so the order of rows plays no part."""
    if settings.exact_labels:
        return shared
    trimmed = Counter[str]()
    for cell, times in spellings.items():
        trimmed[_AROUND.sub("", cell)] += times
    return min(trimmed, key=lambda label: (-trimmed[label], label != shared, label))


def ordered(identities: list[str]) -> list[str]:
    """By value if all are numbers, and otherwise by the alphabet."""
    found = sorted(identities, key=lambda label: (label.lower(), label))
    if all(map(_NUMBER.fullmatch, found)):
        found.sort(key=lambda label: float(label.replace(",", ".")))
    return found


def lone_negative(identities: set[str]) -> str | None:
    """The only negative one among whole numbers, unless they are a scale from −1 to 1."""
    whole = all(re.fullmatch(r"-?\d+", label) for label in identities)
    negative = [label for label in identities if label.startswith("-")]
    if whole and len(negative) == 1 and len(identities) > 2 and identities != {"-1", "0", "1"}:
        return negative[0]
    return None


def simplified(label: str) -> str:
    """A label cleaned like a text: ' Positive.' is 'positive' and '007' is '7'."""
    label = clean(label).casefold().replace("−", "-").strip("'\"").rstrip(". ")
    if _NUMBER.fullmatch(label):
        return f"{Decimal(label.replace(',', '.')).normalize() + 0:f}"
    return label


def probability_columns(classes: list[str]) -> list[str]:
    """``p_`` and each class's simplified name, or its own where that would not tell it apart.

    >>> probability_columns(["Positive", "1.10", "1.1"])
    ['p_positive', 'p_1.10', 'p_1.1']
    """
    simple = list(map(simplified, classes))
    times = Counter(simple)
    return [
        f"p_{x if x and times[x] == 1 else own}" for x, own in zip(simple, classes, strict=True)
    ]
