"""Sequence to sequence: the masked loss, exact matches, the objectives, and steady shapes."""

import datetime
import math
import random
import runpy
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx
from run.outcomes import outcome

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.run.fitting import Job
from qlstm_jax.tasks import resolve
from qlstm_jax.tasks.protocol import TrainingPass
from qlstm_jax.tasks.seq2seq import buckets
from qlstm_jax.tasks.seq2seq.model import END, Text, shifted, text_loss
from qlstm_jax.tasks.seq2seq.task import Seq2Seq, cut

NAMES = {"1": "one", "2": "two", "3": "three", "4": "four", "5": "five", "6": "six"}
SMALL = {"hidden_size": 16, "qubits": 2, "batch_size": 32, "target_tokens": "words"}


def spelled(count, longest=5):
    """Digits, and their names."""
    rng = random.Random(0)
    sources = ["".join(rng.choices(list(NAMES), k=rng.randint(2, longest))) for _ in range(count)]
    targets = [" ".join(map(NAMES.get, source)) for source in sources]
    return pd.DataFrame({"source": sources, "target": targets})


def prepared(frame, **given):
    settings = resolve("seq2seq", **SMALL | given)
    pairs = tasks.load("seq2seq", frame, settings)
    task = Seq2Seq(settings, Seq2Seq.fit(settings, pairs))
    return task, task.splits(pairs)


def model_and_part(**given):
    """An untrained classical model, and five pairs and a filler."""
    task, splits = prepared(spelled(40), cell="lstm", **given)
    model = task.build(Blueprint(task.settings), nnx.Rngs(0))
    part = splits.train.collate(np.array([[0, 1, 2, 3, 4, -1]]))
    return task, model, jax.tree.map(lambda x: x[0], part)


def draw(progress):
    return TrainingPass(jax.random.split(jax.random.key(0), 6), np.float32(progress))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A finished run, beside a copy of its folder from after the second epoch."""
    folder = tmp_path_factory.mktemp("seq2seq")
    spelled(900).to_csv(folder / "pairs.csv", index=False)

    def keep(record):
        if record["epoch"] == 2:
            shutil.copytree(folder / "run", folder / "early")

    return qj.train(
        "seq2seq", folder / "pairs.csv", out=folder / "run", epochs=8, callback=keep, **SMALL
    )


@pytest.mark.parametrize("text", ["Don't, Ann!", "pʰ t͡ʃ AH0", "नमस्ते दुनिया", "a+b = (c)", "真好。"])
def test_words_join_up_to_the_text_again(text):
    assert "".join(cut(text, "words")) == f" {text}"
    assert len(cut(text, "words")) < len(text)


def test_over_long_pairs_are_counted_and_never_cut(capsys):
    frame = spelled(60).drop_duplicates("source")
    _, splits = prepared(frame, max_length=4)
    said = [line.split() for line in capsys.readouterr().err.splitlines() if "left out" in line]
    over = (frame["source"].str.len() > 4).sum()
    assert sum(int(words[2]) for words in said) == over > 0
    assert sum(map(len, splits)) == len(frame) - over


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cell": "chen"}, "use the cell qlstm"),
        ({"max_length": 1}, "larger --max-length"),
        ({"min_count": 9999}, "lower --min-count"),
    ],
)
def test_what_cannot_train_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        task, _ = prepared(spelled(40), **given)
        task.build(Blueprint(task.settings), nnx.Rngs(0))


def test_the_aligned_baseline_solves_a_substitution_and_the_trigram_cannot():
    task, splits = prepared(spelled(2000))
    found = task.baselines(splits)
    assert found["aligned"]["accuracy"] == 1 and found["aligned"]["perplexity"] < 1.05
    assert found["trigram"]["accuracy"] < 0.05 and found["trigram"]["perplexity"] > 4


def test_a_few_long_pairs_get_their_own_shape():
    lengths = np.random.default_rng(0).geometric(0.1, (20_000, 2))
    shapes = buckets.bucket_shapes(lengths)
    assert (shapes > lengths).all()
    assert len(np.unique(shapes, axis=0)) in range(2, buckets.MOST_BUCKETS + 1)
    assert shapes.sum() < 0.5 * len(lengths) * lengths.max(axis=0).sum()
    assert len(np.unique(buckets.bucket_shapes(lengths[:200]), axis=0)) == 1


def test_the_dates_are_distinct_and_spelled_truly(tmp_path, monkeypatch):
    script = Path(__file__).parents[3] / "scripts" / "make_pairs.py"
    monkeypatch.setattr(sys, "argv", ["", "dates", str(tmp_path / "d.tsv"), "--count", "200"])
    runpy.run_path(str(script), run_name="__main__")
    pairs = tasks.load("seq2seq", tmp_path / "d.tsv", resolve("seq2seq"))
    assert len(set(pairs.targets)) == 200
    for source, target in zip(pairs.sources, pairs.targets, strict=True):
        read = pd.to_datetime(source.lower().removeprefix("the "), dayfirst="." in source)
        assert read.date() == datetime.date.fromisoformat(target)


@pytest.mark.heavy
def test_the_loss_counts_real_tokens_and_the_end_alone():
    task, model, part = model_and_part()
    forward = jax.jit(lambda part: task.forward(model, part, None, None))
    result, (targets, lengths) = forward(part), part["target"]
    logits = jax.jit(lambda: model(Text(*part["source"]), Text(targets, lengths)))()
    each = np.asarray(optax.softmax_cross_entropy_with_integer_labels(logits, targets))
    wanted = [each[row, : lengths[row] + 1].sum() for row in range(5)]
    np.testing.assert_allclose(result.loss, [*wanted, 0], rtol=1e-5)
    assert result.weight.tolist() == [*(lengths[:5] + 1), 0]
    wider = {k: (np.pad(t, ((0, 0), (0, 3)), constant_values=3), n) for k, (t, n) in part.items()}
    np.testing.assert_allclose(forward(wider).loss, result.loss, rtol=1e-5)


@pytest.mark.heavy
def test_teacher_forcing_gives_way_to_the_models_own_tokens():
    task, model, part = model_and_part(teacher_forcing=0)
    source, target = Text(*part["source"]), Text(*part["target"])

    @jax.jit
    def reference():
        logits = model(source, target)
        own = Text(shifted(logits.argmax(axis=-1)), target.lengths + 1)
        fed_back = model.decoder(*model.encoder.encode(source), own)
        return text_loss(logits, target)[:5], text_loss(fed_back, target)[:5]

    loss = jax.jit(lambda draw: task.forward(model, part, None, draw).loss[:5])
    forced, free = reference()
    assert not np.allclose(forced, free, rtol=1e-3)
    np.testing.assert_allclose(loss(draw(0)), forced, rtol=1e-5)
    np.testing.assert_allclose(loss(draw(1)), free, rtol=1e-5)


@pytest.mark.heavy
def test_matching_adds_two_reconstructions_and_a_distance():
    task, model, part = model_and_part(matching=True, teacher_forcing=1)
    source, target = Text(*part["source"]), Text(*part["target"])

    def rebuilt(decoder, state, text):
        return text_loss(decoder(state, None, Text(shifted(text.tokens), text.lengths + 1)), text)

    @jax.jit
    def terms():
        h, s = model.encoder.encode(source)[0], model.matching.target_encoder.encode(target)[0]
        rest = rebuilt(model.matching.source_decoder, h, source) + rebuilt(model.decoder, s, target)
        rest += task.forward(model, part, None, None).loss
        total = task.forward(model, part, None, draw(0)).loss
        return (total - rest)[:5], ((model.matching(h) - s) ** 2).sum(axis=1)[:5]

    left, distance = terms()
    np.testing.assert_allclose(left, 0.01 * distance, rtol=0.01)


@pytest.mark.heavy
def test_a_run_learns_and_its_accuracy_is_greedy_decodings(run):
    test = run.summary["test"]
    assert test["accuracy"] > 0.6
    assert test["perplexity"] == pytest.approx(math.exp(test["loss"]))
    longer = spelled(100, longest=8)
    right = run.predict(longer)["prediction"] == longer["target"]
    assert 0 < right.mean() < 1
    assert run.evaluate(longer)["accuracy"] == pytest.approx(right.mean())


@pytest.mark.heavy
def test_a_run_resumes_bit_for_bit(run):
    assert outcome(qj.load(run.path.parent / "early").resume()) == outcome(run)


@pytest.mark.heavy
def test_odd_sources_keep_their_rows_and_are_reported(run, capsys):
    table = run.predict(text=["123", "", "1x3"] * 11)
    assert table["prediction"][:2].tolist() == ["one two three", ""]
    assert table["prediction"].tolist() == table["prediction"][:3].tolist() * 11
    assert "11 of 66 source characters are unknown" in capsys.readouterr().err
    with pytest.raises(InputError, match="takes no temperature"):
        run.predict(text="12", temperature=1)


@pytest.mark.heavy
def test_an_unknown_token_is_never_a_match_and_decoding_stops(capsys):
    task, model, _ = model_and_part(max_length=6)
    bias = model.decoder.head.bias
    bias[...] = bias[...].at[1].set(99)
    assert task.predict(model, None, ["1234561"])["prediction"].item() == " ".join(["<unk>"] * 6)
    said = capsys.readouterr().err
    assert "had not ended at 6 tokens" in said and "read in full" in said

    def exact(token):
        target = np.array([[token, END]]), np.array([1])
        part = {"source": target, "target": target}
        return task.forward(lambda *_: jax.nn.one_hot(target[0], 4), part, None, None).outputs

    assert exact(2)["exact"].item() and not exact(1)["exact"].item()


@pytest.mark.heavy
@pytest.mark.parametrize(
    "given",
    [
        {"cell": "bottleneck", "rnn_layers": 2, "matching": True},
        pytest.param({"cell": "qgru"}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_other_models_train_every_weight_and_decode_what_they_score(given):
    settings = resolve("seq2seq", **SMALL | given, teacher_forcing=1, val_fraction=0)
    job = Job("seq2seq", settings, tasks.load("seq2seq", spelled(900), settings))
    trainer, first = job.trainer, job.trainer.best
    losses = [trainer.train() and trainer.end_epoch()["train_loss"] for _ in range(3)]
    assert losses[-1] < 0.8 * losses[0]
    assert [name for name in first if (first[name] == trainer.best[name]).all()] == []
    model = trainer.skeleton.merge(trainer.state.params, trainer.fixed)
    source = Text(*jax.tree.map(lambda x: x[0], trainer.test.collate(np.arange(8)[None])["source"]))

    @jax.jit
    def both():
        written = model.translate(source, 8)
        return written, model(source, Text(written, (written != END).sum(axis=1))).argmax(axis=-1)

    written, scored = map(np.asarray, both())
    assert (written != END).sum() > 8
    assert (written == scored)[written != END].all()


@pytest.mark.heavy
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's /proc")
@pytest.mark.slow
def test_thirty_reshuffled_epochs_compile_nothing_and_keep_memory_and_data(monkeypatch, caplog):
    monkeypatch.setattr(buckets, "_LEAST_PLACES", 0)
    frame = pd.concat([spelled(200, longest=3), spelled(30, longest=12)], ignore_index=True)
    original = frame.copy(deep=True)
    settings = resolve("seq2seq", **SMALL, cell="lstm", epochs=30, teacher_forcing=1)
    trainer = Job("seq2seq", settings, tasks.load("seq2seq", frame, settings)).trainer
    targets, orders, resident, compiled = trainer.examples.targets.values.copy(), set(), [], []
    with jax.log_compiles():
        while not trainer.finished:
            order = np.concatenate(trainer.batches).tolist()
            assert sorted(order) == list(range(len(trainer.examples)))
            orders.add(tuple(order))
            trainer.train()
            trainer.end_epoch()
            resident.append(int(Path("/proc/self/statm").read_text().split()[1]))
            compiled.append(caplog.text.count("Compiling"))
    assert len(orders) == 30 and len(trainer.step) > 1
    assert compiled[-1] == compiled[0] > 0
    assert max(resident[2:]) < 1.05 * resident[2]
    assert (trainer.examples.targets.values == targets).all()
    pd.testing.assert_frame_equal(frame, original)
