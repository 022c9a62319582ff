"""What was read reaches the run: its labels, its words, its notices and its printed numbers."""

import json

import numpy as np
import pandas as pd
import pytest
from forecasting import prepared

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.data.output import to_csv

SMALL = {"cell": "lstm", "hidden_size": 8}


def test_inspect_shows_each_decision(tmp_path, capsys):
    rows = "".join(f"{day}.01.2020;{day},5\n" for day in range(1, 31))
    (path := tmp_path / "a.csv").write_text(f"Export\n\nTag;Größe\n{rows}", "cp1252")
    assert cli.execute(["inspect", "forecast", str(path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["reading"] == {
        "encoding": "cp1252",
        "format": "delimited text",
        "separator": ";",
        "header_line": 3,
        "target": "Größe",
        "date": "Tag",
        "rows_from": "line 4 to 33",
        "dates": "1.01.2020 is 2020-01-01 00:00:00",
        "decimal in Größe": ",",
    }
    assert any("skipped 1 line above" in note for note in found["notes"])


def test_forecasts_print_seven_digits():
    frame = pd.DataFrame({"forecast": [432.12345678901234, 0.1 + 0.2, 123456789.125]})
    assert to_csv(frame).split() == ["forecast", "432.1235", "0.3", "123456800.0"]
    frame.attrs["digits"] = 11
    assert to_csv(frame).split()[-1] == "123456789.12"


def test_words_after_the_training_rows_are_not_learned():
    frame = pd.DataFrame({"y": np.sin(np.arange(100)), "sky": ["sun", "fog"] * 45 + ["hail"] * 10})
    assert prepared(frame, features="sky")[0].fitted["categories"] == {"1": ["fog", "sun"]}


@pytest.mark.heavy
def test_a_forecast_run_reads_other_data_as_it_read_its_own(capsys):
    sky = np.random.default_rng(0).choice(["fog", "rain", "sun"], 400)
    y = 1e6 + 5.0 * np.roll(sky == "sun", 1)
    y[[30, 60]] = -999
    frame = pd.DataFrame({"symbol": "A", "y": y, "sky": sky})
    both = pd.concat([frame, frame.assign(symbol="B")])
    how = {"missing": -999, "series_column": "symbol", "series": "A", "features": "sky"}
    run = qj.train("forecast", both, window=2, scaling="standard", epochs=10, **how, **SMALL)
    assert capsys.readouterr().err.count("--missing made 2 gaps") == 1
    run.predict(), run.evaluate(), run.plot("forecast")
    assert "--missing" not in capsys.readouterr().err

    for last, expected in [("sun", 5), ("rain", 0)]:
        other = pd.DataFrame({"sky": ["rain", last], "y": [1e6, -999]})
        forecast = run.predict(other)
        assert forecast["forecast"][0] - 1e6 == pytest.approx(expected, abs=0.5)
        assert float(to_csv(forecast).split(",")[-1]) == pytest.approx(
            forecast["forecast"][0], abs=1e-3
        )
        assert "--missing made 1 gap" in capsys.readouterr().err


@pytest.mark.slow
def test_a_classifier_of_many_classes_answers_in_the_labels_of_its_file(tmp_path):
    labels = ["C++", "007", "U.S.", "1.10", "1.1", *(f"Kind {i}" for i in range(16))]
    rows = [(f"word{i} and take{n}", label) for i, label in enumerate(labels) for n in range(20)]
    frame = pd.DataFrame(rows, columns=["text", "label"])
    run = qj.train("classify", frame, out=tmp_path / "run", epochs=6, **SMALL)
    assert qj.load(run.path).settings.embedding_size == 32
    answers = run.predict(frame)
    assert answers["label"].tolist() == frame["label"].tolist()
    assert {"p_c++", "p_7", "p_u.s", "p_1.10", "p_1.1", "p_kind 0"} < set(answers)
    assert run.evaluate(frame.assign(label=frame["label"].str.upper()))["accuracy"] == 1
    assert qj.train("classify", frame, out=run.path, epochs=6, **SMALL).path == run.path
