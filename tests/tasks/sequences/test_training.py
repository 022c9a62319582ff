"""The task learns, and its figures are the ones that an independent sum gives."""

import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from sklearn import metrics
from sklearn.neighbors import KNeighborsClassifier

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.tasks.sequences.batches import Padded

SMALL = {"epochs": 20, "hidden_size": 8, "qubits": 2, "bidirectional": False}


def ramps(count, seed, lengths=(5, 9)):
    """Noisy ramps far from zero, beside a feature of noise alone, and their slopes."""
    rng = np.random.default_rng(seed)
    slopes = rng.uniform(0.5, 2, count) * (-1) ** np.arange(count)
    series = [rng.normal(0, 0.1, (rng.integers(*lengths), 2)) for _ in slopes]
    for values, slope in zip(series, slopes, strict=True):
        values[:, 0] += 1e9 + slope * np.arange(len(values))
    return series, slopes


def ways(slopes):
    return np.where(slopes > 0, "up", "down")


TRAIN, TEST = ramps(48, 0), ramps(20, 1)
CLASSES = {"train": (TRAIN[0], ways(TRAIN[1])), "test": (TEST[0], ways(TEST[1]))}


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return qj.train("sequences", CLASSES, out=tmp_path_factory.mktemp("runs") / "ways", **SMALL)


@pytest.fixture(scope="module")
def regressor(tmp_path_factory):
    data = {"train": (TRAIN[0], 100 + 10 * TRAIN[1]), "test": (TEST[0], 100 + 10 * TEST[1])}
    out = tmp_path_factory.mktemp("runs") / "slopes"
    return qj.train("sequences", data, out=out, val_fraction=0.2, **SMALL)


@pytest.mark.heavy
def test_it_learns_classes_and_predicts_each_sequence_as_if_alone(classifier):
    answers, test = classifier.predict(TEST[0]), classifier.summary["test"]
    assert list(answers) == ["id", "label", "p_down", "p_up"]
    assert list(answers["label"]) == list(ways(TEST[1]))
    assert test["accuracy"] == 1
    assert test["loss"] == pytest.approx(metrics.log_loss(TEST[1] > 0, answers["p_up"]), rel=1e-4)
    assert classifier.predict(TEST[0][3:4])["p_up"][0] == pytest.approx(answers["p_up"][3], 1e-5)
    assert classifier.evaluate(CLASSES["test"]) == pytest.approx(test, rel=1e-5)


@pytest.mark.heavy
def test_it_learns_numbers_and_reports_them_in_their_own_unit(regressor):
    truth, predicted = 100 + 10 * TEST[1], regressor.predict(TEST[0])["value"]
    test = regressor.summary["test"]
    assert test["r2"] > 0.9
    assert [test["rmse"], test["mae"], test["r2"]] == pytest.approx(
        [
            metrics.root_mean_squared_error(truth, predicted),
            metrics.mean_absolute_error(truth, predicted),
            metrics.r2_score(truth, predicted),
        ],
        rel=1e-4,
    )
    assert regressor.summary["baselines"]["mean"]["rmse"] == pytest.approx(truth.std(), rel=0.05)
    assert "by mean" not in (regressor.summary["verdict"] or "")


@pytest.mark.heavy
def test_each_sort_of_run_is_reported_and_compared_by_its_own_figure(classifier, regressor):
    assert classifier.plot("confusion").axes[0].get_title().startswith("20 of 20 test sequences")
    assert regressor.plot().axes[1].get_ylabel() == "validation rmse"
    assert len(classifier.plot("hardest").axes) == 6
    assert "The hardest sequences" in regressor.report().read_text(encoding="utf-8")
    assert list(qj.compare(regressor).table)[1] == "rmse"
    both = qj.compare(classifier, regressor).table[["accuracy", "rmse"]][:2]
    assert both.notna().to_numpy().tolist() == [[True, False], [False, True]]
    with pytest.raises(qj.InputError, match="judged by accuracy and some by rmse"):
        qj.robustness(classifier, regressor, vary={"shots": [10]})


@pytest.mark.heavy
def test_an_interrupted_run_ends_as_a_whole_one_does(classifier, tmp_path):
    def stop(record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        qj.train("sequences", CLASSES, out=tmp_path / "run", callback=stop, **SMALL)
    with pytest.raises(qj.InputError, match="same content, as --data"):
        qj.load(tmp_path / "run").resume()
    resumed = qj.load(tmp_path / "run", data=CLASSES).resume()
    assert resumed.summary["test"] == classifier.summary["test"]


@pytest.mark.heavy
def test_other_data_must_suit_the_run(classifier, tmp_path):
    run = qj.load(shutil.copytree(classifier.path, tmp_path / "run"))
    with pytest.raises(qj.InputError, match="1 feature at each step, but the run was trained on 2"):
        run.predict(np.ones((3, 5)))
    with pytest.raises(qj.InputError, match="the label 'flat', but the run knows only"):
        run.evaluate((TEST[0][:1], ["flat"]))
    with pytest.raises(qj.InputError, match="reads no text"):
        run.predict(text="1 2 3")
    table = pd.DataFrame({"id": "a", "x": TEST[0][0][:, 0], "z": TEST[0][0][:, 1]})
    assert run.predict(table).iloc[0].tolist()[:2] == ["a", "up"]


def prepared(source, **settings):
    settings = tasks.resolve("sequences", **settings)
    data, kind = tasks.load("sequences", source, settings), tasks.get("sequences")
    task = kind(settings, kind.fit(settings, data))
    return task, task.splits(data)


def test_the_nearest_neighbour_is_scikit_learns_and_the_scale_is_the_training_splits():
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 2, (90, 7)), rng.integers(0, 3, 90)
    x[40:] += 1
    task, splits = prepared({"train": (x[:40], y[:40]), "test": (x[40:], y[40:])})
    wanted = KNeighborsClassifier(1).fit(x[:40], y[:40]).score(x[40:], y[40:])
    assert task.baselines(splits)["nearest"]["accuracy"] == pytest.approx(wanted)
    assert task.fitted["inputs"]["mean"][0] == pytest.approx(x[:40].mean())


@pytest.mark.parametrize(("steps", "patch"), [(24, 1), (150, 6), (1460, 48)])
def test_the_patch_grows_with_the_length(steps, patch):
    x = np.random.default_rng(0).normal(size=(8, steps))
    assert prepared((x, [0, 1] * 4))[0].fitted["patch"] == patch


def test_one_very_long_sequence_pads_only_its_own_batch():
    series = [np.arange(1000.0), *np.random.default_rng(0).normal(size=(99, 8))]
    train = prepared({"train": (series, [0, 1] * 50), "test": (series[1:2], [1])})[1].train
    times = [train.collate(ids[None])["values"].shape[2] for ids in train.batches(25, None)]
    assert sorted(times) == [32, 32, 32, 1024]


@pytest.mark.heavy
def test_neither_padding_nor_the_rest_of_the_batch_changes_a_training_pass():
    task, splits = prepared(CLASSES, cell="lstm", hidden_size=4, patch=2)
    model = nnx.jit(lambda: task.build(Blueprint(task.settings), nnx.Rngs(0)))()
    part = {name: x[0] for name, x in splits.train.collate(np.array([[0, 1, 2, -1]])).items()}
    alone = {name: x[1:2] for name, x in part.items()}
    alone["values"] = np.pad(alone["values"], ((0, 0), (0, 9), (0, 0)), constant_values=5)
    call, keys = nnx.jit(type(model).__call__), jax.random.split(jax.random.key(0), 4)
    np.testing.assert_allclose(call(model, alone, keys[1:2])[0], call(model, part, keys)[1], 1e-5)
    assert not np.allclose(call(model, part, keys), call(model, part, keys[::-1]))


def test_the_device_pads_the_sequences_as_the_host_does():
    series = [np.full((length, 1), length) for length in (3, 1, 2)]
    examples, ids = Padded.of(series, np.arange(3), "float32"), np.array([[2, 0, -1]])
    arrays, cut = examples.on_device()
    for part in (jax.jit(cut)(arrays, ids), examples.collate(ids)):
        assert part["values"].shape == (1, 3, 16, 1)
        assert part["values"][0, :, :4, 0].tolist() == [[2, 2, 0, 0], [3, 3, 3, 0], [0, 0, 0, 0]]
        assert part["lengths"].tolist() == [[2, 3, 0]]
        assert part["targets"][0, :2].tolist() == [2, 0]
