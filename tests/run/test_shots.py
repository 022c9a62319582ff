"""Runs that train with shots: seeds, resuming, evaluation and the bill."""

import numpy as np
import pandas as pd
import pennylane as qml
import pytest

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.report.text import summary_text

pytestmark = pytest.mark.heavy


def losses(run):
    return [(epoch["train_loss"], epoch["val_loss"]) for epoch in run.history]


@pytest.fixture(scope="module")
def train(tiny_reviews, tiny_settings, tmp_path_factory):
    def train(**changes):
        settings = tiny_settings | {"shots": 100, "schedule": "constant"} | changes
        return qj.train("classify", tiny_reviews, out=tmp_path_factory.mktemp("run"), **settings)

    return train


@pytest.fixture(scope="module")
def run(train):
    return train()


def test_a_resumed_run_is_the_same_bit_for_bit(run, train):
    resumed = train(epochs=2).resume(epochs=4)
    assert losses(resumed) == losses(run)
    assert resumed.summary["test"] == run.summary["test"]
    assert run.summary["engine_reason"].endswith("100 shots")


def test_evaluation_takes_the_runs_shots_unless_told_otherwise(run):
    assert run.evaluate() == run.summary["test"] != run.evaluate(seed=1)
    assert run.evaluate(shots="exact") != run.summary["test"]
    twice = run.predict(text=["superb plot"] * 2)["p_positive"]
    assert twice[0] != twice[1]
    assert twice.equals(run.predict(text=["superb plot"] * 2)["p_positive"])


def test_an_exact_run_predicts_with_new_shots_in_each_batch(train):
    exact = train(shots=None, epochs=1)
    size = exact.settings.batch_size
    before = exact.predict(text="superb plot")
    found = exact.predict(text=["superb plot"] * 2 * size, shots=10)["p_positive"].tolist()
    assert found[:size] != found[size:]
    assert exact.predict(text="superb plot").equals(before)


def test_the_bill_counts_every_circuit_at_every_token(run, tiny_reviews):
    words = pd.read_csv(tiny_reviews)["text"].str.split().str.len().to_numpy()
    train, val, test = (
        words[rows] for rows in tasks.load("classify", tiny_reviews, run.settings).split
    )
    circuits, angles = 4 + 1, 2 + 2  # the gates and the attention; the inputs and the weights
    training = 4 * circuits * (train.sum() * (1 + 2 * angles) + val.sum())
    prediction = round(circuits * test.mean())
    assert run.summary["bill"] == {
        "training": {"executions": training, "shots": 100 * training},
        "prediction": {"executions": prediction, "shots": 100 * prediction},
    }
    for text in (summary_text(run.summary), run._repr_html_()):
        assert f"{training:,} circuit executions and {100 * training:,} shots" in text


SERIES = {"shots": 30, "hidden_size": 3, "window": 4, "qubits": 2, "schedule": "constant"}


@pytest.mark.slow
def test_whole_epochs_on_the_device_resume_and_validate_with_new_shots(tmp_path):
    still = SERIES | {"learning_rate": 1e-30, "averaging": 0.0, "patience": 0}
    still["scaling"] = "changes"  # whose first outputs are not zero
    whole = qj.train("forecast", "sine", out=tmp_path / "whole", epochs=3, **still)
    parts = qj.train("forecast", "sine", out=tmp_path / "parts", epochs=1, **still).resume(3)
    assert losses(parts) == losses(whole)
    assert len(np.unique(losses(whole))) == 6


@pytest.mark.slow
def test_shots_do_not_depend_on_how_a_batch_is_divided(run, train):
    np.testing.assert_allclose(losses(train(accumulate=2)), losses(run), rtol=1e-3)


@pytest.mark.slow
def test_a_device_draws_the_shots_that_no_engine_can(tmp_path, capsys):
    def fn(inputs, weights):
        qml.RY(inputs[0], 0)
        return [qml.expval(weights[0] * qml.Z(0) + qml.X(0))]

    small = {"epochs": 1, "window": 2, "hidden_size": 2, "refit": False}
    run = qj.train("forecast", "sine", out=tmp_path, circuit=qj.Circuit(fn, 1, (1,)), **small)
    assert run.evaluate(shots=50) == run.evaluate(shots=50, pennylane_device="default.qubit")
    assert "default.qubit draws this circuit's shots" in capsys.readouterr().err


@pytest.mark.slow
def test_parameter_shift_trains(train):
    shifted = train(gradient="parameter-shift", epochs=6)
    assert shifted.summary["test"]["accuracy"] == 1


@pytest.mark.slow
def test_a_study_varies_shots_beside_a_classical_cell(tmp_path):
    settings = {name: x for name, x in SERIES.items() if name != "shots"}
    vary = {"shots": [None, 10], "cell": ["qlstm", "lstm"]}
    qj.study("forecast", "sine", out=tmp_path, seeds=2, vary=vary, epochs=2, **settings)
    runs = [qj.load(path.parent) for path in tmp_path.glob("*/run.json")]
    billed = [run for run in runs if run.summary["bill"]]
    assert [(run.settings.cell, run.settings.shots) for run in billed] == [("qlstm", 10)] * 2
    for member in billed:
        seed = member.settings.seed
        alone = qj.train(
            "forecast",
            "sine",
            out=tmp_path / f"alone{seed}",
            epochs=2,
            seed=seed,
            shots=10,
            **settings,
        )
        np.testing.assert_allclose(losses(alone), losses(member), rtol=1e-3)


@pytest.mark.slow
def test_the_tasks_that_write_text(write, tmp_path):
    small = {"shots": 20, "epochs": 1, "qubits": 2, "hidden_size": 4, "embedding_size": 4}
    book = write("the cat sat on the mat. " * 200, "book.txt")
    lm = qj.train("lm", book, out=tmp_path / "lm", **small)
    assert len(lm.predict(text="the", length=5)["continuation"][0]) == 5

    pairs = pd.DataFrame({"source": [f"{n}" for n in range(100, 200)]})
    pairs["target"] = pairs["source"].str[:2]
    run = qj.train("seq2seq", pairs, out=tmp_path / "pairs", teacher_forcing=0.5, **small)
    assert len(run.predict(text="123")) == 1
    encoder, decoder = 2 * 4 * 3, 4 * 3  # ways, gates and steps
    assert run.summary["bill"]["prediction"]["executions"] == encoder + decoder
    expected = 70 * (9 * (encoder + decoder) + decoder) + 15 * (encoder + decoder)
    assert run.summary["bill"]["training"]["executions"] == expected
