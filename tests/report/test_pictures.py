"""Each picture shows the numbers that the run itself gives, and a page holds them safely."""

import base64
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from flax import nnx

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.drawing.canvas import render
from qlstm_jax.report.circuit_diagram import diagram, symbolic
from qlstm_jax.tasks.classify.attention import Reading, coloured
from qlstm_jax.tasks.confusion import confusion_matrix

pytestmark = pytest.mark.heavy

ODD = "<script>alert(1)</script> $\\x$"


class Page(HTMLParser):
    """What a browser would make of some HTML."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(str(markup))

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def values(self, attribute):
        return [given[attribute] for _, given in self.tags if attribute in given]

    def words_in_images(self):
        images = (base64.b64decode(source.partition(",")[2]) for source in self.values("src"))
        return [word for svg in images for word in ElementTree.fromstring(svg).itertext()]


@pytest.fixture
def copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.path, tmp_path / "copy")


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    values = np.sin(np.arange(100) / 3) + np.arange(100) / 20
    values[92] = np.nan
    frame = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=100), ODD: values})
    settings = {"cell": "bottleneck", "window": 6, "horizon": 2, "hidden_size": 3, "epochs": 2}
    return qj.train("forecast", frame, out=tmp_path_factory.mktemp("f"), **settings), frame


def edit_record(path, **changes):
    record = json.loads((path / "run.json").read_text())
    (path / "run.json").write_text(json.dumps(record | changes))


def test_the_curves_are_the_history_and_need_neither_jax_nor_pyplot(tiny_run):
    training, validation, kept = tiny_run.plot().axes[0].lines
    assert list(training.get_ydata()) == [line["train_loss"] for line in tiny_run.history]
    assert list(validation.get_ydata()) == [line["val_loss"] for line in tiny_run.history]
    assert kept.get_xdata()[0] == tiny_run.summary["best_epoch"]
    code = (
        f"import sys, qlstm_jax as qj; run = qj.load({str(tiny_run.path)!r}); run._repr_html_()\n"
        "assert 'matplotlib' not in sys.modules\n"
        "run.plot()._repr_png_()\n"
        "assert not {'jax', 'matplotlib.pyplot'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_confusion_matrix_has_the_truth_in_rows_and_the_runs_accuracy(tiny_run):
    axes = confusion_matrix([ODD, "b"], [ODD, ODD, ODD, "b"], [ODD, "b", "b", "b"]).axes[0]
    counts = {text.get_position(): text.get_text() for text in axes.texts}
    assert counts == {(0, 0): "1", (1, 0): "2", (0, 1): "0", (1, 1): "1"}
    counts = [int(text.get_text()) for text in tiny_run.plot("confusion").axes[0].texts]
    assert sum(counts) == 18
    assert (counts[0] + counts[3]) / 18 == tiny_run.summary["test"]["accuracy"]


def test_attention_weights_sum_to_one_whatever_shares_the_batch(tiny_run):
    def weights(*texts):
        return [*map(float, Page(tiny_run.plot("attention", text=texts)).values("title"))]

    alone = weights("The film was superb")
    assert (len(alone), sum(alone)) == (4, pytest.approx(1, abs=1e-3))
    assert len(set(alone)) > 1
    assert weights("awful plot", "", "The film was superb")[2:] == pytest.approx(alone, abs=1e-3)


@pytest.mark.parametrize("text", [f"superb {ODD}", "superb <script>", '"><img src=x onerror=f()>'])
def test_a_review_with_markup_shows_as_text(tiny_run, text):
    page = Page(tiny_run.plot("attention", text=text))
    assert {name for name, _ in page.tags} <= {"div", "span", "b"}
    assert text in page.text


def test_tokens_are_marked_in_place_and_the_unread_rest_is_not():
    text, weights = "Don't, Tom. More", [("do", 0.1), ("n't", 0.7), ("tom", 0.2)]
    markup = str(coloured([Reading(text, text, weights, "a", 1)]))
    marked = re.findall(r',([\d.]+)\)[^>]*title="([\d.]+)">([^<]*)', markup)
    assert marked == [("0.00", "0.1", "Do"), ("0.85", "0.7", "n&#x27;t"), ("0.14", "0.2", "Tom")]
    assert '"not read">. More<' in markup


def test_the_gates_drawn_are_the_cells_own(tiny_run):
    cell = nnx.clone(tiny_run.model.rnn.cells[0])
    grid = np.reshape(tiny_run.plot("gates").axes, (2, 4))
    sweep, _ = grid[1, 0].lines[0].get_data()
    f, i, g, o = (axes.collections[0].get_segments() for axes in grid[1])
    f, i, g, o = (np.array(units)[:, 10, 1] for units in (f, i, g, o))

    cell.input_map.bias[...] += np.tile([np.pi / 4, sweep[10]], 4)
    carry = jnp.full((1, 4), 0.5), jnp.zeros((1, 4))
    (c, h), _ = cell(carry, jnp.zeros((1, cell.in_features)))
    np.testing.assert_allclose(c[0], f * 0.5 + i * g, atol=1e-5)
    np.testing.assert_allclose(h[0], o * np.tanh(c[0]), atol=1e-5)


def test_a_diagram_names_each_angle_and_leaves_matplotlib_as_it_was():
    import matplotlib.pyplot as plt

    def fn(inputs, weights):
        qml.RX(inputs[1], 0)
        qml.RY(weights[1], 1)
        qml.RZ(jnp.sin(inputs[0]) * weights[0], 0)
        qml.CRX(0.5, [0, 1])
        return [qml.expval(qml.Z(0))]

    circuit, style = qj.Circuit(fn, n_qubits=2, weight_shape=(2,)), dict(plt.rcParams)
    labels = ["RX\nx1", "RY\nθ1", "RZ\nf(x0,θ)", "RX\n0.5"]
    assert [gate.label() for gate in symbolic(circuit).operations] == labels
    first, *deep = diagram({"one": circuit, "two": qj.circuits.strong(3, 4)}).axes
    assert set(labels) <= {text.get_text() for text in first.texts}
    rotations = [text for axes in deep for text in axes.texts if text.get_text().startswith("Rot")]
    assert (len(deep), len(rotations)) == (2, 12)
    assert (plt.get_fignums(), dict(plt.rcParams)) == ([], style)


@pytest.mark.slow
def test_a_long_target_name_overprints_no_other_label(forecast, tmp_path):
    _, frame = forecast
    name = "MEAN DAILY WATER FLOW AT THE MOUTH OF THE MAIN WEIR, IN CUBIC METRES A SECOND"
    settings = {"cell": "bottleneck", "window": 6, "horizon": 2, "hidden_size": 3, "epochs": 2}
    run = qj.train("forecast", frame.rename(columns={ODD: name}), out=tmp_path, **settings)
    figure = run.plot("forecast")
    figure.draw_without_rendering()
    label, panel = figure.axes[1].yaxis.label, figure.axes[1].get_window_extent()
    assert label.get_text().replace("\n", " ").startswith(name[:45])
    assert panel.y0 <= label.get_window_extent().y0 < label.get_window_extent().y1 <= panel.y1


def test_the_forecasts_drawn_give_the_runs_figures_on_the_right_dates(forecast):
    run, frame = forecast
    errors = {name: [] for name in ("this model", *run.summary["baselines"])}
    assert {"persistence", "seasonal", "theta", "linear"} <= errors.keys()
    for step in (1, 2):
        truth, *lines = run.plot("forecast", step=step).axes[1].lines
        dates, values = truth.get_data()
        np.testing.assert_array_equal(values, frame.set_index("date")[ODD][dates])
        np.testing.assert_array_equal(lines[1].get_ydata()[step : step + 3], values[:3])
        for found, line in zip(errors.values(), lines, strict=True):
            found.extend(line.get_ydata() - values)
    expected = {"this model": run.summary["test"], **run.summary["baselines"]}
    for name, found in errors.items():
        assert np.sqrt(np.nanmean(np.square(found))) == pytest.approx(expected[name]["rmse"], 1e-5)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("curve", {}, "did you mean 'curves'"),
        ("confusion", {}, "forecast run has no .*; choose one of curves, forecast, gates"),
        ("circuit", {}, "bottleneck is classical"),
        ("forecast", {"step": 3}, "from 1 to 2"),
        ("forecast", {"data": "sine"}, "the data has changed"),
        ("gates", {"cell": 0}, "from 1 to 1"),
        ("curves", {"text": "a"}, "takes no text"),
    ],
)
def test_a_picture_that_does_not_fit_gets_one_message(forecast, kind, options, message):
    with pytest.raises(qj.InputError, match=message):
        forecast[0].plot(kind, **options)


def test_a_users_words_in_a_figure_stay_as_written():
    svg = render(confusion_matrix(["$\\x$ <b>", "真\x00"], ["真\x00"], ["真\x00"]), "svg")
    assert {"$\\x$ <b>", "真"} <= set(ElementTree.fromstring(svg).itertext())


def test_a_report_is_one_file_with_every_picture(tiny_run, tmp_path):
    page = Page(tiny_run.report(tmp_path / "new" / "r.html").read_text())
    titles = ["Learning curves", "Confusion matrix", "Circuits", "What the gates have learned"]
    assert page.values("alt") == titles
    assert all(source.startswith("data:image/") for source in page.values("src"))
    assert not page.values("href")
    assert all(word in page.text for word in ("tfidf", "hidden_size", "superb", "The weights sum"))
    assert "Left out" not in page.text


def test_a_report_escapes_the_users_text(forecast):
    run, _ = forecast
    page = Page(run.report().read_text())
    assert "script" not in {name for name, _ in page.tags}
    # The label is wrapped. There is one for the first and one for the last step of the horizon.
    unspaced = "".join("".join(page.words_in_images()).split())
    assert unspaced.count(ODD.replace(" ", "")) == 2
    assert (run.path / "report.html").exists()


@pytest.mark.parametrize(
    ("lost", "left_out", "reason"),
    [
        ("data", ["confusion", "attention"], "which is gone"),
        ("circuit", ["confusion", "attention", "circuit", "gates"], "its own circuit"),
        ("epochs", ["curves", "confusion", "attention", "circuit", "gates"], "Not finished: 0 of"),
    ],
)
def test_a_report_says_what_it_leaves_out(tiny_run, copy, capsys, lost, left_out, reason):
    if lost == "data":
        edit_record(copy, data_path="/gone/<script>.csv")
    elif lost == "circuit":
        edit_record(copy, settings=vars(tiny_run.settings) | {"circuit": "<script>.py:c"})
    else:
        shutil.rmtree(copy / "checkpoints")
        (copy / "metrics.jsonl").unlink()
    assert cli.execute(["report", str(copy), "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["left_out"]) == left_out
    page = Page((copy / "report.html").read_text())
    assert reason in page.text
    assert "script" not in {name for name, _ in page.tags}


def test_a_report_overwrites_no_input_and_refuses_wrong_data(copy, tiny_reviews):
    run = qj.load(copy)
    for out, message in [
        (tiny_reviews, "the input"),
        (copy / "run.json", "a part"),
        (copy, "name"),
    ]:
        with pytest.raises(qj.InputError, match=message):
            run.report(out)
    with pytest.raises(qj.InputError, match="the data has changed"):
        run.report(data=pd.read_csv(tiny_reviews)[:100])


@pytest.mark.parametrize(
    ("task", "settings", "images"),
    [
        ("lm", {"cell": "bottleneck", "rnn_layers": 2, "val_fraction": 0.0}, 3),
        pytest.param(
            "seq2seq", {"cell": "qgru", "qubits": 2, "matching": True}, 8, marks=pytest.mark.slow
        ),
        pytest.param("forecast", {"preset": "chen", "hidden_size": 3}, 4, marks=pytest.mark.slow),
    ],
)
def test_other_tasks_and_cells_have_reports(tmp_path, task, settings, images):
    pairs = pd.DataFrame({"source": [f"a{n}" for n in range(60)], "target": "b c"})
    data = {"lm": pd.DataFrame({"text": ["to be or not " * 40]}), "seq2seq": pairs}.get(
        task, "sine"
    )
    run = qj.train(task, data, out=tmp_path, **{"epochs": 1, "hidden_size": 4} | settings)
    page = Page(run.report().read_text())
    assert len(page.values("src")) == images
    assert all(name in page.text for name in run.summary["baselines"])
    assert "Left out" not in page.text
    assert ("Examples" in page.text) == (task != "forecast")
