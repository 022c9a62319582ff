"""The column names that people use, by role. Within a role, an earlier group wins."""

import re

from qlstm_jax.data.text.cleaning import tidy

Groups = tuple[frozenset[str], ...]


def ranked(*groups: str) -> Groups:
    return tuple(frozenset(group.split()) for group in groups)


TEXT = ranked(
    "text texts review reviews sentence sentences",
    "content body tweet comment message phrase document post texte texto testo tekst текст",
    "description headline title summary question",
)
LABEL = ranked(
    "label labels sentiment class target polarity",
    "category emotion topic intent",
    "rating stars score y",
)
DATE = ranked(
    "date datetime timestamp ds datum fecha дата",
    "time period yearweek epiweek yyyyww yearmonth yyyymm month quarter week day year t step",
)
TIME_PARTS = {
    name: group.split()[0]
    for group in (
        "year yr jahr año ano année annee anno jaar год",
        "quarter qtr quartal trimestre",
        "month mnth mo monat mes mês mois mese maand месяц",
        "day dy día dia jour giorno dag день",
        "hour hr stunde hora heure ora uur час",
        "minute",
    )
    for name in group.split()
}
"""Other names for the parts of a date, to the English one."""
VAGUE_TIME_PARTS = {
    **dict.fromkeys(("yyyy", "yy"), "year"),
    **dict.fromkeys(
        ("doy", "yday", "jday", "jd", "dayofyear", "day of year", "julian day"), "yearday"
    ),
    **dict.fromkeys(("wk", "woche", "kw", "semana", "semaine", "weekofyear"), "week"),
    **dict.fromkeys(("hh", "he", "hour ending", "hour beginning", "hr end"), "hour"),
}
"""Names that tell the time only beside its other parts: alone, "kw" may be kilowatts."""
TIMELIKE = re.compile(
    r"time|date|unix|epoch|stamp|zeit|tiempo|temps|время|yyyy|\b(ts|year|day|step|(epi|iso) week)\b"
)
SOURCE = ranked("source src input", "question prompt word grapheme graphemes spelling x")
TARGET = ranked(
    "target tgt trg output", "answer response translation phoneme phonemes pronunciation y"
)
INDEX = frozenset({"", "#", "index", "id", "row", "no", "nr", "unnamed 0"})

_OTHERS = ranked(
    "value values close open high low price volume count sales",
    "en fr de es it pt ru zh ja english french german spanish italian russian chinese japanese",
)
_KNOWN = frozenset().union(*TEXT, *LABEL, *DATE, *SOURCE, *TARGET, *_OTHERS, INDEX) - {"", "no"}


class Preferred(str):
    """A column's name or a flag's value from a run's training. It need not fit other data."""

    __slots__ = ()

    def __str__(self) -> str:
        return self  # so that it is still a preference once the settings have checked it


def key(name: str) -> str:
    """A name without the differences of case, spacing and punctuation that people make."""
    return " ".join(re.sub(r"[_.:-]", " ", tidy(name).casefold()).split())


def is_known(name: str) -> bool:
    return len(name) < 40 and key(name) in _KNOWN
