"""A classifier's confusion matrix, and its attention."""

import pandas as pd

from qlstm_jax.data.text.cleaning import clean
from qlstm_jax.drawing.canvas import Picture
from qlstm_jax.drawing.markup import Html
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.classify.attention import Reading, coloured
from qlstm_jax.tasks.confusion import confusion_matrix
from qlstm_jax.tasks.views import Subject, View

_SAMPLES = 2
"""How many right answers, and how many wrong ones, the report shows."""


def _predicted(run: Subject, texts: list[str]) -> pd.DataFrame:
    """The predictions, with each text's top ``probability``."""
    answers = run.predict(texts)
    return answers.assign(probability=answers.filter(regex="^p_").max(axis=1))


def _answers(run: Subject) -> pd.DataFrame:
    """Those on the test split, with each text's ``truth``."""
    data, rows = run.dataset, run.dataset.split[2]
    answers = _predicted(run, [data.texts[row] for row in rows])
    return answers.assign(truth=[data.classes[label] for label in data.labels[rows]])


def _confusion(run: Subject) -> Picture:
    answers = run.once(_answers)
    return confusion_matrix(run.dataset.classes, list(answers["truth"]), list(answers["label"]))


def _readings(run: Subject, texts: list[str]) -> list[Reading]:
    with run.best() as (task, model):
        weights = task.attention(model, texts)
    answers = _predicted(run, texts)
    cleaned = map(clean, texts)
    return list(map(Reading, texts, cleaned, weights, answers["label"], answers["probability"]))


def _attention(run: Subject, text: list[str] | None = None) -> Html:
    if not text:
        raise InputError('the attention picture needs a text, as in text="A fine film"')
    return coloured(_readings(run, text))


def _surest(run: Subject) -> list[Html]:
    answers = run.once(_answers).sort_values("probability", ascending=False, kind="stable")
    right = answers["truth"] == answers["label"]
    chosen = pd.concat(
        answers[side].drop_duplicates("label")[:_SAMPLES] for side in (right, ~right)
    )
    return [coloured(_readings(run, list(chosen["text"])), list(chosen["truth"]))]


def _no_weights(run: Subject) -> str | None:
    from qlstm_jax.nn import pooling

    if pooling.named(run.settings.pooling).weighs_tokens:
        return None
    return f"this run pools by {run.settings.pooling}, which gives a token no weight"


VIEWS = {
    "confusion": View(
        "Confusion matrix", "The best weights' answers on the test split.", _confusion
    ),
    "attention": View(
        "Attention",
        "The test texts that the model is surest of, rightly and wrongly. A token's weight is that "
        "of the state after it, which holds what came before too.",
        _attention,
        _surest,
        _no_weights,
    ),
}
