"""``--cell qrnn`` in the tasks."""

import numpy as np
import pandas as pd
import pytest
from flax import nnx

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.engines.memory.presets import with_memory
from qlstm_jax.nn.blueprint import Blueprint


def test_the_cell_implies_two_data_wires_beside_its_memory():
    settings = tasks.resolve("lm", cell="qrnn", memory_qubits=3)
    assert (settings.qubits, settings.circuit, settings.heads) == (5, "strong", 1)
    assert tasks.resolve("forecast", cell="qrnn", qubits=3).qubits == 3


def test_a_preset_that_derives_its_hidden_size_takes_the_cell_too():
    blueprint = Blueprint(tasks.resolve("forecast", "fellner", cell="qrnn"))
    assert nnx.eval_shape(lambda: blueprint.stack(1, nnx.Rngs(0))).out_features == 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"memory_qubits": 3}, "give --cell qrnn"),
        ({"reset": False, "cell": "qgru"}, "--no-reset is for a cell with quantum memory"),
        ({"cell": "qrnn", "qubits": 2}, "leaves none of the 2 wires for the data"),
    ],
)
def test_memory_that_would_have_no_effect_or_no_data_is_refused(given, message):
    with pytest.raises(qj.InputError, match=message):
        qj.train("forecast", "sine", **given)


@pytest.mark.slow
def test_it_recalls_three_steps_back_and_its_control_cannot(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, 1504)
    table = pd.DataFrame({"x": x[4:], "y": x[:-4]})  # the row after a window holds its x[-4]
    found = qj.study(
        "forecast",
        table,
        out=tmp_path,
        seeds=1,
        controls=True,
        cell="qrnn",
        target="y",
        features=["x"],
        window=8,
    )
    rows = found.table.dropna(subset="runs")
    errors = {row: qj.load(runs[0]).summary["test"]["rmse"] for row, runs in rows["runs"].items()}
    assert errors["qrnn"] < 0.2 * x.std()
    assert errors["qrnn memoryless"] > 0.9 * x.std()


@pytest.mark.slow
def test_the_published_circuit_remembers_only_without_its_reset():
    circuit = with_memory("fellner", 4, 1, 2, 1)
    xs = np.array([[0.1, 0.2, 0.7], [0.9, 1.2, 0.7]])[..., None]  # one lies beyond arccos's domain
    reset, kept = (
        qj.RNN(qj.QRNNCell(circuit, keep, rngs=nnx.Rngs(0)))(xs)[:, -1]
        for keep in ([2, 3], range(4))
    )
    np.testing.assert_allclose(reset[0], reset[1], atol=1e-6)
    assert abs(kept[0] - kept[1]).max() > 0.01


@pytest.mark.heavy
@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("seq2seq", {"memory_qubits": 1, "circuit_layers": 1}),
        ("classify", {"heads": 2, "shots": 100}),
        ("lm", {"reset": False}),
        ("sequences", {"depolarizing": 0.01}),
    ],
)
def test_each_task_trains_loads_and_reports(task, options, tmp_path, request):
    data = request.config.rootpath / "tests/formats/2" / task / "data.csv"
    run = qj.train(task, data, out=tmp_path / "run", cell="qrnn", epochs=3, **options)
    losses = [epoch["train_loss"] for epoch in run.history]
    assert losses[-1] < losses[0]
    again = qj.load(run.path).evaluate()
    assert again["loss"] == pytest.approx(run.summary["test"]["loss"], rel=1e-5)
    assert "keeping" in run.report().read_text()
