"""The character language model: its chunks, carried state, baselines and samples."""

import json
import math
import random
from collections import Counter

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from run.outcomes import outcome

import qlstm_jax as qj
from qlstm_jax import cli, tasks
from qlstm_jax.errors import InputError
from qlstm_jax.run.fitting import Job
from qlstm_jax.storage import checkpoints
from qlstm_jax.tasks import resolve
from qlstm_jax.tasks.lm.task import LM, Chunks
from qlstm_jax.tasks.ngrams import NGrams

WORDS = ["мама", "мыла", "раму", "рано", "малина", "налима"]
TEXT = " ".join(random.Random(0).choices(WORDS, k=700))[:3400] + "я"
SMALL = {"epochs": 4, "hidden_size": 16, "qubits": 2, "batch_size": 8, "chunk_length": 8}


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "book.txt"
    path.write_text(TEXT, encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def run(book):
    return qj.train("lm", book, out=book.parent / "run", dropout=0.1, **SMALL)


def one_pass(model, vocabulary, text):
    """The ids of a text, and their log-probabilities from one unbroken pass over it."""
    ids = vocabulary.encode([["\n", *text]]).values
    carry = model.reader.rnn.initial_carry(1)
    _, logits = nnx.jit(lambda m: m(ids[None, :-1], np.array([len(text)]), carry))(model)
    return ids[1:], np.asarray(jax.nn.log_softmax(logits[0]))


def task_of(run, book):
    return LM(run.settings, LM.fit(run.settings, tasks.load("lm", book, run.settings)))


@pytest.mark.parametrize("characters", [1, 7, 64, 65, 5000])
@pytest.mark.parametrize("seed", [None, 0, 1])
def test_every_character_is_scored_once_and_a_row_reads_on(characters, seed):
    chunks = Chunks(np.arange(characters + 1), 8)
    rng = None if seed is None else np.random.default_rng(seed)
    batches, scored = chunks.batches(min(3, len(chunks)), rng), []
    for number, ids in enumerate(batches):
        part = chunks.collate(ids[None])
        for tokens, length in zip(part["tokens"][0], part["lengths"][0], strict=True):
            scored += tokens[1 : length + 1].tolist()
        if number:
            assert (ids == (batches[number - 1][: len(ids)] + 1) % len(chunks)).all()
    assert sorted(scored) == list(range(1, characters + 1))
    assert chunks.collate(np.array([[-1]]))["lengths"].item() == 0


def test_the_split_is_contiguous_and_the_vocabulary_is_the_training_texts(capsys):
    settings = resolve("lm", limit=100)
    corpus = tasks.load("lm", pd.DataFrame({"text": ["ab" * 35 + "c" * 15 + "d" * 99]}), settings)
    fitted = LM.fit(settings, corpus)
    splits = LM(settings, fitted).splits(corpus)
    assert fitted == {"vocabulary": ["a", "b"]}
    assert [len(split.ids) - 1 for split in splits] == [70, 15, 15]
    said = capsys.readouterr().err
    assert "first 100 of 184 characters" in said
    assert "15 of 15 characters in the test text are unknown to the model ('d')" in said


def test_the_baseline_is_kneser_ney():
    rng = np.random.default_rng(0)
    train, test = rng.integers(0, 5, (80, 3)), rng.integers(0, 6, (40, 3))
    counts = {3: Counter(map(tuple, train.tolist()))}
    for order in (2, 1):
        counts[order] = Counter(gram[:order] for gram in counts[order + 1])

    def chance(gram):
        if not gram:
            return 1 / 6
        after = {g[0]: n for g, n in counts[len(gram)].items() if g[1:] == gram[1:]}
        if not after:
            return chance(gram[:-1])
        mass = max(after.get(gram[0], 0) - 0.75, 0) + 0.75 * len(after) * chance(gram[:-1])
        return mass / sum(after.values())

    assert sum(chance((token, 1, 2)) for token in range(6)) == pytest.approx(1)
    wanted = np.mean([-math.log(chance(tuple(gram))) for gram in test.tolist()])
    assert NGrams(train, None, test, 6).figures()["loss"] == pytest.approx(wanted)
    # Validating on the training rows asks for the least smoothing, which suits the test badly.
    assert NGrams(train, train, test, 6).figures()["loss"] > wanted + 0.3


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cell": "chen"}, "use the cell qlstm"),
        ({"limit": 3}, "too few"),
        ({"min_count": 9999}, "lower --min-count"),
    ],
)
def test_what_cannot_train_is_refused(book, tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        qj.train("lm", book, out=tmp_path / "run", **given)


@pytest.mark.heavy
def test_cyrillic_text_trains_and_beats_the_bigram(run):
    test, baselines = run.summary["test"], run.summary["baselines"]
    assert test["perplexity"] == pytest.approx(math.exp(test["loss"]))
    assert test["perplexity"] < 0.85 * baselines["bigram"]["perplexity"]
    assert baselines["trigram"]["perplexity"] < baselines["bigram"]["perplexity"]


@pytest.mark.heavy
def test_scoring_in_chunks_equals_one_unbroken_pass(run, book, tmp_path):
    held_out = TEXT[-round(0.15 * len(TEXT)) :]
    ids, scores = one_pass(run.model, task_of(run, book).vocabulary, held_out)
    wanted = -scores[np.arange(len(ids)), ids].mean()
    assert run.summary["test"]["loss"] == pytest.approx(wanted, rel=1e-5)
    (tmp_path / "other.txt").write_text(held_out, encoding="utf-8")
    assert run.evaluate(tmp_path / "other.txt")["loss"] == pytest.approx(wanted, rel=1e-5)


@pytest.mark.heavy
def test_a_run_stopped_in_mid_epoch_resumes_bit_for_bit(run, book, tmp_path, monkeypatch):
    def save_and_stop(folder, checkpoint, save=checkpoints.save):
        save(folder, checkpoint)
        if checkpoint.progress["step"] == 50:
            assert checkpoint.progress["batch"] > 0
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save", save_and_stop)
        qj.train("lm", book, out=tmp_path / "run", dropout=0.1, checkpoint_every=50, **SMALL)
    assert outcome(qj.load(tmp_path / "run").resume()) == outcome(run)


@pytest.mark.heavy
def test_samples_follow_the_seed_and_the_temperature(run, book):
    def sample(**options):
        return run.predict(text="мал", **{"length": 60} | options)["continuation"].item()

    assert len(sample()) == 60
    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample(length=20) == sample()[:20]
    assert set(sample(temperature=1000)) == set(" ".join(WORDS))
    likeliest = sample(temperature=0)
    ids, scores = one_pass(run.model, task_of(run, book).vocabulary, "мал" + likeliest)
    assert (scores.argmax(axis=1) == ids)[3:].all()
    assert len(run.predict(length=5)["continuation"].item()) == 5


@pytest.mark.heavy
def test_an_unknown_character_in_the_prompt_warns(run, capsys):
    assert cli.execute(["predict", str(run.path), "--text", "ма☃", "--length", "9", "--json"]) == 0
    printed = capsys.readouterr()
    (row,) = json.loads(printed.out)["predictions"]
    assert (row["prompt"], len(row["continuation"])) == ("ма☃", 9)
    assert "warning" in printed.err and "'☃'" in printed.err


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"temperature": -1}, "temperature is -1"),
        ({"length": 0}, "length is 0"),
        ({"seed": 0.5}, "whole number"),
        ({"steps": 3}, "takes no steps"),
        ({"data": "book.txt"}, "give one with --text"),
    ],
)
def test_bad_options_to_predict_are_refused(run, given, message):
    with pytest.raises(InputError, match=message):
        run.predict(**given)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "cell", ["qgru", *(pytest.param(c, marks=pytest.mark.slow) for c in ("lstm", "bottleneck"))]
)
def test_other_cells_learn_in_two_layers_and_sample_what_they_score(book, cell):
    settings = resolve("lm", **SMALL, cell=cell, rnn_layers=2, accumulate=3, val_fraction=0)
    job = Job("lm", settings, tasks.load("lm", book, settings))
    trainer = job.trainer
    first, second = (trainer.train() and trainer.end_epoch()["train_loss"] for _ in range(2))
    assert second < 0.9 * first
    model = trainer.skeleton.merge(trainer.state.params, trainer.fixed)
    table = job.task.predict(model, None, ["ра", "налима мы"], temperature=0, length=12, seed=0)
    ids, scores = one_pass(model, job.task.vocabulary, "".join(table.iloc[1]))
    assert (scores.argmax(axis=1) == ids)[-12:].all()
