"""The tagger learns from spelling and context, and its figures are those of its predictions."""

import random

import numpy as np
import pandas as pd
import pytest

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.tasks.tag.spans import marks_spans, spans

SMALL = {"hidden_size": 8, "qubits": 2, "heads": 1, "embedding_size": 8, "learning_rate": 0.03}


def sentences(count, seed):
    """Names are made up. Only the word before tells a person from a town."""
    rng, rows = random.Random(seed), []
    for sentence in range(count):
        for _ in range(rng.randint(1, 3)):
            before, kind = rng.choice([("к", "PER"), ("в", "<b>$")])
            name = "".join(rng.choices("абгдежзилмн", k=6)).title()
            rows += [(sentence, before, "O"), (sentence, name, f"B-{kind}")]
    return pd.DataFrame(rows, columns=["sentence", "word", "tag"])


TEST = sentences(20, 1)
TEST.loc[1, "tag"] = "B-NEW"
DATA = {"train": sentences(150, 0), "test": TEST}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return qj.train("tag", DATA, out=tmp_path_factory.mktemp("runs") / "names", **SMALL)


@pytest.mark.heavy
def test_it_tags_unseen_words_and_a_tag_that_training_lacks_counts_as_wrong(run):
    answers, test, names = run.predict(TEST), run.summary["test"], len(TEST) // 2
    assert list(answers) == ["sentence", "word", "tag", "probability"]
    assert np.flatnonzero(answers["tag"] != TEST["tag"]).tolist() == [1]
    assert test["accuracy"] == pytest.approx(1 - 1 / len(TEST))
    assert [test["unseen_accuracy"], test["span_f1"]] == pytest.approx([1 - 1 / names] * 2)
    assert test["loss"] == pytest.approx(-np.log(answers["probability"].drop(1)).mean(), rel=1e-4)
    baselines = run.summary["baselines"]
    assert baselines["commonest"]["accuracy"] == 0.5
    assert baselines["linear"]["accuracy"] == test["accuracy"]


@pytest.mark.heavy
def test_each_word_gets_one_tag_however_long_the_sentence(run):
    answers = run.predict(text=["к Ольге\tв  Тверь " * 500, "в"])
    assert answers["tag"].tolist() == ["O", "B-PER", "O", "B-<b>$"] * 500 + ["O"]
    assert answers["sentence"].tolist() == [1] * 2000 + [2]
    assert run.predict(text="в 10\xa0000")["word"].tolist() == ["в", "10\xa0000"]
    with pytest.raises(qj.InputError, match="--text with no words"):
        run.predict(text=" ")
    with pytest.raises(qj.InputError, match="bytes that are not UTF-8"):
        run.predict(text="caf\udce9")
    with pytest.raises(qj.InputError, match="has a tag that training lacks"):
        run.evaluate(TEST.assign(tag="NOUN"))


@pytest.mark.slow
def test_it_is_reported_resumed_and_studied(run, tmp_path):
    def stop(record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    page = run.report().read_text(encoding="utf-8")
    assert "B-&lt;b&gt;$" in page
    assert "B-<b>" not in page
    assert run.plot("confusion").axes[0].get_title().startswith(f"{len(TEST) - 1} of {len(TEST)}")
    assert run.evaluate(TEST) == pytest.approx(run.summary["test"], rel=1e-5)
    with pytest.raises(KeyboardInterrupt):
        qj.train("tag", DATA, out=tmp_path / "cut", callback=stop, **SMALL)
    assert qj.load(tmp_path / "cut", data=DATA).resume().summary["test"] == run.summary["test"]
    assert list(qj.study("tag", DATA, out=tmp_path / "s", seeds=2, **SMALL).table)[1] == "span_f1"


def test_only_the_training_split_gives_clues():
    settings = tasks.resolve("tag")
    data = tasks.load("tag", DATA, settings)
    words = {clue[1:] for clue in tasks.get("tag").fit(settings, data)["clues"] if clue[0] == "="}
    assert words == {word.lower() for row in data.split[0] for word in data.words[row]}


@pytest.mark.parametrize(
    "tags",
    [
        "B-A I-A I-A B-A O B-C",
        "I-A I-A I-A B-A O I-C",
        "B-A I-A E-A S-A O S-C",
        "B-A I-A L-A U-A O U-C",
        "B-A M-A E-A S-A O S-C",
    ],
)
def test_every_scheme_gives_the_same_spans(tags):
    assert marks_spans(tags.split())
    assert spans(tags.split(), [0] * 6) == {(0, 2, "A"), (3, 3, "A"), (5, 5, "C")}
    assert not marks_spans({*tags.split(), "NOUN", "VERB", "ADJ", "ADV", "DET", "PRON"})


def test_a_stray_tag_is_pointed_out_and_counts_as_outside_every_span():
    train, settings = DATA["train"].copy(), tasks.resolve("tag", val_fraction=0)
    train.loc[4, "tag"] = "0"
    data, kind = tasks.load("tag", {"train": train, "test": TEST}, settings), tasks.get("tag")
    assert any("row 5: most tags mark spans, so span_f1 takes '0' for O" in x for x in data.notes)
    task = kind(settings, kind.fit(settings, data))
    test = task.splits(data).test
    predicted = test.truth.copy()
    predicted[:2] = task.classes.index("0")  # for an O, and for a name
    figures = task.figures(test, {"predicted": predicted})
    assert figures["span_precision"] == 1
    assert figures["span_recall"] == pytest.approx(1 - 2 / len(TEST))


@pytest.mark.parametrize("given", [{"qubits": 8}, {"circuit": "a.py:f"}, {"cell": "a.py:Cell"}])
def test_a_size_that_the_user_chose_is_not_multiplied(given):
    assert (tasks.resolve("tag").heads, tasks.resolve("tag", **given).heads) == (4, 1)
