"""A tagger's confusion matrix, and some of its test sentences."""

import numpy as np
import pandas as pd

from qlstm_jax.drawing.canvas import Picture
from qlstm_jax.drawing.markup import ORANGE, Html, tag
from qlstm_jax.tasks.confusion import confusion_matrix
from qlstm_jax.tasks.views import Subject, View

_SHOWN, _MOST_WORDS = 6, 60


def _answers(run: Subject) -> pd.DataFrame:
    """The predictions on the test split, with each word's ``truth``."""
    data, rows = run.dataset, run.dataset.split[2]
    with run.best() as (task, model):
        answers = task.answers(model, [data.words[row] for row in rows])
    answers["truth"] = [name for row in rows for name in data.tags[row]]
    return answers.assign(wrong=(answers["truth"] != answers["tag"]) & (answers["truth"] != ""))


def _confusion(run: Subject) -> Picture:
    answers = run.once(_answers)
    truth, given = (list(answers[name][answers["truth"] != ""]) for name in ("truth", "tag"))
    return confusion_matrix(sorted({*truth, *given}), truth, given, "words")


def _word(word: str, given: str, truth: str, wrong: bool) -> Html:
    below = tag("s", given) if wrong else given
    look = f"background:{ORANGE}33;" if wrong else ""
    return tag(
        "span",
        tag("div", word),
        tag("div", below, f" {truth}" if wrong else None, style="font-size:75%"),
        style=f"{look}display:inline-block;vertical-align:top;max-width:100%;padding:0 .3em",
    )


def _sentences(run: Subject) -> list[Html]:
    sentences = run.once(_answers).groupby("sentence")
    ranked = sentences["wrong"].sum().sort_values(kind="stable").index
    places = np.linspace(0, 1, _SHOWN) ** 0.25 * (len(ranked) - 1)  # most have no mistake
    shown = []
    for number in dict.fromkeys(ranked[places.round().astype(int)]):
        rows = sentences.get_group(number)[["word", "tag", "truth", "wrong"]].to_numpy()
        words = [_word(*row) for row in rows[:_MOST_WORDS]]
        more = "…" if len(rows) > _MOST_WORDS else None
        shown.append(tag("div", *words, more, dir="auto", style="margin:1em 0"))
    return shown


VIEWS = {
    "confusion": View("Confusion matrix", "The best weights' tags on the test split.", _confusion),
    "examples": View(
        "Examples",
        "Test sentences, from one with the fewest mistakes to one with the most. A wrong tag is "
        "struck out, and the true one follows it.",
        None,
        _sentences,
    ),
}
