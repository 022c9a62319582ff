"""The classifier: packing, its agreement with the plain model, its variants and its vectors."""

import jax
import numpy as np
import pandas as pd
import pytest
from bench import plain_jax
from flax import nnx
from reference import QUICKLY
from scipy import sparse

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.data.text.vocabulary import Ragged
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.tasks import resolve
from qlstm_jax.tasks.classify import baselines
from qlstm_jax.tasks.classify.model import Classifier
from qlstm_jax.tasks.classify.packing import Packer
from qlstm_jax.tasks.classify.task import Classify


def ragged(lengths, words=20):
    values = np.random.default_rng(0).integers(2, words, sum(lengths)).astype(np.int32)
    return Ragged(values, np.cumsum([0, *lengths]))


TEXTS = ragged([9, 1, 4, 0, 3, 5, 2])


def packer_of(texts, words):
    return Packer(texts, np.zeros(words, np.int32))


def pack(rows):
    return {name: array[0] for name, array in packer_of(TEXTS, 20).pack(np.array([rows])).items()}


def classifier(**changes):
    settings = resolve("classify", **{"hidden_size": 5, "bidirectional": False} | changes)
    model = Classifier(Blueprint(settings), settings, (20, 3, 2), nnx.Rngs(0))
    model.embed.embedding[...] *= 50  # so that the words matter
    return model


def logits(model, part, keys=None):
    graph, state = nnx.split(model)
    run = jax.jit(lambda s: nnx.merge(graph, s)(part, keys)[:, 1], compiler_options=QUICKLY)
    return run(state)


def test_packing_keeps_every_token_and_wastes_little():
    rng = np.random.default_rng(0)
    texts = ragged(np.minimum(rng.lognormal(5.2, 0.6, 4000).astype(int), 512), words=3000)
    packer, shapes = packer_of(texts, 3000), set()
    for _ in range(10):
        rows = rng.choice(4000, (2, 512), replace=False)
        rows[1, -3:] = -1
        packed = packer.pack(rows)
        shapes.add((packed["tokens"].shape, packed["words"].shape))
        assert packed["lengths"].sum() > 0.85 * packed["tokens"].size
    assert len(shapes) == 1
    for i, row in enumerate(rows[1]):
        places = np.flatnonzero(packed["owners"][1] == i)
        words = packed["words"][1][packed["tokens"][1].ravel()[places]]
        assert words.tolist() == (texts[row].tolist() if row >= 0 else [])


def test_a_rare_long_text_gets_a_larger_shape():
    packer = packer_of(ragged([3] * 100_000 + [400]), 20)
    assert packer.pack(np.array([[0, 1]]))["tokens"].shape[-1] == 3
    assert (packer.pack(np.array([[0, 100_000]]))["owners"] == 1).sum() == 400


@pytest.mark.heavy
@pytest.mark.parametrize("engine", ["polynomial", "cpu_kernel", "gpu_kernel"])
@pytest.mark.one_in(2)
def test_the_packed_model_is_the_plain_one(engine):
    model, part = classifier(engine=engine), pack(range(7))
    padded = np.stack([np.pad(text, (0, 12 - len(text))) for text in TEXTS])
    graph, state = nnx.split(model)
    probe = np.cos(np.arange(7))

    def ours(state):
        return nnx.merge(graph, state)(part)[:, 1] @ probe

    def plain(weights):
        return plain_jax.classifier(qj.circuits.chain(2), weights, padded, 1.0) @ probe

    value, gradients = jax.jit(jax.value_and_grad(ours), compiler_options=QUICKLY)(state)
    differentiate = jax.jit(jax.value_and_grad(plain), compiler_options=QUICKLY)
    expected, wanted = differentiate(plain_jax.weights_of(model))
    np.testing.assert_allclose(value, expected, atol=1e-5)
    for name, gradient in plain_jax.weights_of(nnx.merge(graph, gradients)).items():
        np.testing.assert_allclose(gradient, wanted[name], atol=1e-5, err_msg=name)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "changes",
    [
        {"bidirectional": True, "rnn_layers": 2, "pooling": "last", "engine": "cpu_kernel"},
        {"cell": "qgru", "bidirectional": True, "pooling": "self-attention"},
        {"cell": "lstm", "bidirectional": True},
        {"cell": "bottleneck", "pooling": "mean"},
    ],
    ids=str,
)
def test_a_texts_logit_ignores_its_neighbours(changes):
    model = classifier(**changes)
    together = logits(model, pack(range(7)))
    np.testing.assert_allclose(logits(model, pack([4, -1, 2]))[::2], together[4:1:-2], atol=1e-5)


@pytest.mark.heavy
def test_word_dropout_depends_on_the_text_and_not_on_its_place():
    model, keys = classifier(cell="bottleneck", dropout=0.0), jax.random.split(jax.random.key(0), 7)
    together = logits(model, pack(range(7)), keys)
    assert np.abs(together - logits(model, pack(range(7))))[0] > 1e-4
    apart = logits(model, pack([4, -1, 0]), keys[np.array([4, 1, 0])])
    np.testing.assert_allclose(apart[::2], together[4::-4], atol=1e-6)


def test_a_pair_adds_to_its_second_word_and_no_word_gives_zeros():
    embed = classifier().embed
    embed.scale[...] *= np.arange(20)
    table = embed.embedding[...]
    lengths = np.linalg.norm(embed(np.array([0, 3, 9]), np.array([0, 0, 3])), axis=1)
    wanted = [0 * table[0], 3 * table[3], 9 * table[9] + 3 * table[3]]
    np.testing.assert_allclose(lengths, np.linalg.norm(wanted, axis=1), rtol=1e-5)


def test_word_weights_come_from_the_training_split_alone(tiny_reviews):
    settings = resolve("classify", cell="bottleneck")
    dataset = tasks.load("classify", tiny_reviews, settings)

    def embedding():
        task = Classify(settings, Classify.fit(settings, dataset))
        model = task.build(Blueprint(settings), nnx.Rngs(0))
        task.initialise(model, task.splits(dataset).train)
        scale = dict(zip(task.fitted["vocabulary"], model.embed.scale[2:].tolist(), strict=False))
        return scale, model.embed.embedding[...].tolist()

    before = embedding()
    assert before[0]["superb"] > 5 * before[0]["film"]
    dataset.labels[np.concatenate(dataset.split[1:])] = 0
    assert embedding() == before


def test_controls_have_no_circuit_and_bottleneck_has_the_other_weights():
    quantum, narrow, lstm = (
        plain_jax.weights_of(classifier(cell=cell)) for cell in ("qlstm", "bottleneck", "lstm")
    )
    assert not any("circuits" in name for name in lstm)
    shapes = {name: w.shape for name, w in quantum.items() if "circuits" not in name}
    assert {name: w.shape for name, w in narrow.items()} == shapes


def test_frozen_circuits_are_not_parameters():
    frozen = plain_jax.weights_of(classifier(freeze_circuits=True), nnx.Not(nnx.Param))
    circuits = {"attention.circuits.weights", "rnn.layers.0.0.cell.circuits.weights"}
    assert set(frozen) == {*circuits, "embed.scale"}


def test_the_chen_cell_is_refused_for_text():
    with pytest.raises(qj.InputError, match="use the qlstm cell"):
        classifier(cell="chen")


@pytest.mark.heavy
def test_training_moves_every_circuit_weight(tiny_run, tiny_reviews, tiny_settings):
    settings = resolve("classify", **tiny_settings)
    task = Classify(
        settings, Classify.fit(settings, tasks.load("classify", tiny_reviews, settings))
    )
    first = plain_jax.weights_of(task.build(Blueprint(settings), nnx.Rngs(0)))
    last = plain_jax.weights_of(tiny_run.model)
    for name in ("rnn.layers.0.0.cell.circuits.weights", "attention.circuits.weights"):
        assert (np.abs(last[name] - first[name]) > 1e-4).all()
    assert tiny_run.history[-1]["train_loss"] < tiny_run.history[0]["train_loss"]
    assert tiny_run.summary["baselines"]["majority"]["accuracy"] == 0.5
    assert tiny_run.summary["baselines"]["tfidf"]["accuracy"] == 1


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("classes", "rows"), [(2, 120), pytest.param(20, 2400, marks=pytest.mark.slow)]
)
def test_the_defaults_learn_a_small_file(classes, rows, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(rows) % classes
    texts = [" ".join(rng.permutation([*rng.choice([*"abcdefgh"], 5), f"k{c}"])) for c in labels]
    run = qj.train("classify", pd.DataFrame({"text": texts, "label": labels}), out=tmp_path)
    assert run.summary["test"]["accuracy"] > 0.9


def test_the_baseline_takes_very_many_classes_in_turn(monkeypatch):
    monkeypatch.setattr(baselines, "_MOST_WEIGHTS", 5)
    labels = np.array([0, 1, 2] * 4)
    side = sparse.csr_array(np.eye(3)[labels]), labels
    assert baselines.classical_baselines(side, side, 3)["tfidf"]["accuracy"] == 1


@pytest.mark.heavy
def test_every_text_gets_a_row(tiny_run, capsys):
    table = tiny_run.predict(text=["awful", "", "zzz", "AWFUL<br />"])
    assert table["p_positive"][0] == pytest.approx(table["p_positive"][3])
    np.testing.assert_allclose(table["p_negative"] + table["p_positive"], 1, atol=1e-6)
    assert "2 of 4 texts have no known word" in capsys.readouterr().err


@pytest.mark.heavy
def test_evaluating_other_data_keeps_the_runs_classes(tiny_run):
    one_class = pd.DataFrame({"text": ["the film was superb"] * 3, "label": "Positive"})
    p = tiny_run.predict(one_class)["p_positive"][0]
    assert tiny_run.evaluate(one_class)["loss"] == pytest.approx(-np.log(p), abs=1e-5)
    with pytest.raises(qj.InputError, match="'neutral', but the run knows only"):
        tiny_run.evaluate(one_class.assign(label="neutral"))


@pytest.mark.heavy
@pytest.mark.parametrize("tune", [False, True])
@pytest.mark.one_in(2)
def test_three_classes_with_vectors_from_a_file(tune, tmp_path, capsys):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("red 1 0 0\ngreen 0 1 0\nblue 0 0 1\n")
    colours = ["red", "green", "blue"] * 30
    frame = pd.DataFrame({"text": [f"so {c}" for c in colours], "label": colours})
    options = {"batch_size": 16, "learning_rate": 0.05, "epochs": 6}
    run = qj.train(
        "classify", frame, out=tmp_path / "run", embeddings=vectors, tune_embeddings=tune, **options
    )
    assert "3 of 4 words (75.0%)" in capsys.readouterr().err
    vectors.unlink()
    loaded = qj.load(tmp_path / "run")
    assert loaded.predict(text=["blue", "red"])["label"].tolist() == ["blue", "red"]
    assert run.summary["test"]["f1"] == 1
    assert (np.unique(loaded.model.embed.embedding[...]).tolist() != [0, 1]) == tune
