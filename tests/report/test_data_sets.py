"""The table of models by data sets, from made-up run folders."""

import io
import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qlstm_jax as qj
from qlstm_jax.storage.folder import RunFolder

SPREAD = np.array([-0.01, -0.01, 0.02])
MEANS = {"qlstm": [0.2, 0.5, 0.3], "qgru": [0.4, 0.5, 0.1], "lstm": [0.3, 0.9, 0.2]}
LINEAR = [0.1, 0.7, 0.6]
PATHS = ["/north/sales.csv", "/south/sales.csv", "/data/50%_a&b.csv"]


@pytest.fixture
def on(make):
    def row(place, mean, **settings):
        record = {"data_digest": str(place) * 64, "data_path": PATHS[place]}
        baselines = {"linear": LINEAR[place]} | ({"seasonal": 0.01} if place == 0 else {})
        return make(*mean + SPREAD, task="forecast", record=record, simple=baselines, **settings)

    return row


@pytest.fixture
def three_by_three(on):
    """Each data set has chosen its own window."""
    return [
        on(place, mean, cell=cell, window=10 + place)
        for cell, means in MEANS.items()
        for place, mean in enumerate(means)
    ]


def test_mean_ranks_are_scipys_over_the_rows_that_every_data_set_has(three_by_three):
    comparison = qj.compare(*three_by_three)
    table, means = comparison.by_data, np.array([*MEANS.values(), LINEAR])
    assert list(table.index) == [*MEANS, "seasonal", "linear"]
    ranked = table.drop("seasonal")
    columns = ["north/sales.csv rmse", "south/sales.csv rmse", "50%_a&b.csv rmse"]
    assert ranked[columns].to_numpy() == pytest.approx(means)
    assert list(ranked["mean rank"]) == pytest.approx(stats.rankdata(means, axis=0).mean(axis=1))
    assert table.loc["qlstm", "north/sales.csv rmse_median"] == pytest.approx(0.19)
    assert np.isnan(table.loc["seasonal", "mean rank"])
    assert comparison.notes[-2].endswith("some column lacks them: seasonal.")
    assert comparison.notes[-1].endswith("a model's runs differ in window.")
    assert not any(note.startswith("Warning") for note in comparison.notes)


def test_more_is_better_for_accuracy_and_a_model_that_diverged_ranks_last(make):
    def row(digest, *scores, **settings):
        record = {"data_digest": digest * 64, "data_path": digest}
        return make(*scores, record=record, simple=0.5, **settings)

    runs = (
        row("a", 0.9),
        row("b", 0.9, np.inf),
        row("a", 0.7, cell="lstm"),
        row("b", 0.6, cell="lstm"),
    )
    table = qj.compare(*runs).by_data
    assert table[["a accuracy_rank", "b accuracy_rank"]].to_numpy().tolist() == [
        [1, 3],
        [2, 1],
        [3, 2],
    ]


def test_rows_are_tested_on_each_data_set_and_holm_covers_them_all(three_by_three):
    tests = qj.compare(*three_by_three, against="qgru").tests
    assert len(tests) == 3 * (3 + 3)
    for test in tests.itertuples():
        assert test.model.endswith(test.tested_on) and test.against.endswith(test.tested_on)
    assert tests["p_adjusted"].min() == pytest.approx(18 * tests["p_value"].min())


def test_each_format_has_the_table_and_may_replace_its_own_file(three_by_three, tmp_path):
    comparison = qj.compare(*three_by_three)
    assert comparison.to_markdown().splitlines()[2] == (
        "| qlstm | 3 | 0.2000 ± 0.017 (2) | 0.5000 ± 0.017 (1.5) | 0.3000 ± 0.017 (3) | 2.17 |"
    )
    assert comparison.to_latex().splitlines()[2] == (
        r"model & seeds & north/sales.csv rmse & south/sales.csv rmse & 50\%\_a\&b.csv rmse "
        r"& mean rank \\"
    )
    assert r"seasonal & -- & 0.01000 & -- & -- & -- \\" in comparison.to_latex()
    read = pd.read_csv(io.StringIO(comparison.to_csv()), index_col="model")
    assert read.to_numpy() == pytest.approx(
        comparison.by_data.astype(float).to_numpy(), nan_ok=True
    )
    for name in ("t.csv", "t.md", "t.tex") * 2:
        comparison.save(tmp_path / name)
    titles = [axes.get_title("left") for axes in comparison.plot("seeds").axes]
    assert titles == ["north/sales.csv", "south/sales.csv", "50%_a&b.csv"]


def test_a_model_is_named_by_what_was_varied_and_not_by_what_the_data_chose(on):
    chosen = {(0, 12): 0.1, (0, 24): 0.2, (1, 12): 0.3, (1, 24): 0.3}
    runs = [on(place, 0.5, window=w, weight_decay=decay) for (place, w), decay in chosen.items()]
    table = qj.compare(*runs).by_data
    assert list(table["mean rank"].dropna().index) == [
        "qlstm window=12",
        "qlstm window=24",
        "linear",
    ]


def test_a_default_that_follows_the_varied_setting_does_not_take_its_place(on, tmp_path):
    for place, (window, decay) in itertools.product((0, 1), [(12, 0.1), (24, 0.2)]):
        for run in on(place, 0.5, window=window, weight_decay=decay):
            run.rename(tmp_path / f"window-{window}_{run.name}")
    assert list(qj.compare(tmp_path).by_data.index[:2]) == ["qlstm window=12", "qlstm window=24"]


def test_the_lstm_that_matches_a_model_is_one_row_whatever_its_size(on):
    runs = []
    for place, sizes in enumerate([(3, 5), (5, 8)]):
        for qubits, size in zip((2, 4), sizes, strict=True):
            model = on(place, 0.5, qubits=qubits)
            for folder in map(RunFolder, model):
                folder.write_summary(
                    folder.read_summary() | {"parameters": {"trained": 100 * size}}
                )
            runs += [model, on(place, size / 10, cell="lstm", hidden_size=size)]
    table = qj.compare(*runs).by_data.dropna(subset="seeds")
    assert list(table.index[2:]) == [f"lstm sized as qlstm qubits={q}" for q in (2, 4)]
    assert table.filter(regex="rmse$").to_numpy()[2:].ravel() == pytest.approx([0.3, 0.5, 0.5, 0.8])


def test_each_horizon_of_each_data_set_is_a_column(on):
    runs = [on(place, 0.5, horizon=horizon) for place in (0, 2) for horizon in (1, 6)]
    table = qj.compare(*runs).by_data
    assert table.filter(regex="rmse$").loc["qlstm"].dropna().index.tolist() == [
        f"{data} horizon={horizon} rmse"
        for data in ("sales.csv", "50%_a&b.csv")
        for horizon in (1, 6)
    ]
    assert qj.compare(*runs[:2]).by_data is None


def test_a_studys_dataframes_keep_their_numbers_in_any_order(make, tmp_path):
    runs = []
    for word, score in (("in-memory-10", 0.3), ("in-memory-2", 0.2), ("in-memory", 0.1)):
        (run,) = make(score, record={"data_digest": str(score) * 9})
        runs.append(run.rename(tmp_path / f"data-{word}_seed-0"))
    row = qj.compare(runs).by_data.loc["qlstm"]
    assert [row[f"in-memory#{n} accuracy"] for n in (1, 2, 3)] == [0.1, 0.2, 0.3]


def test_a_studys_data_sets_have_one_order_however_its_runs_are_listed(make, tmp_path):
    runs = []
    for word in ("sine", "set-10", "damped", "set-2"):
        record = {"data_digest": word * 9, "data_path": word}
        for start, cell in (("", "qlstm"), ("control-lstm_", "lstm")):
            (run,) = make(0.5, record=record, cell=cell)
            runs.append(run.rename(tmp_path / f"{start}data-{word}_seed-0"))
    for given in (runs, runs[::-1], tmp_path):  # a study gives them in the order of its call
        columns = qj.compare(given).by_data.filter(regex="accuracy$")
        assert [name.split()[0] for name in columns] == ["damped", "set-2", "set-10", "sine"]


def test_classes_and_numbers_are_each_ranked_by_their_own_figure(make, tmp_path):
    def row(data, figure, score, **settings):
        record = {"data_digest": data * 9, "data_path": data}
        runs = make(*score + SPREAD, task="sequences", record=record, **settings)
        for folder in map(RunFolder, runs):
            summary = json.dumps(folder.read_summary()).replace("accuracy", figure)
            folder.write_summary(json.loads(summary))

    for cell, score in (("qlstm", 0.9), ("lstm", 0.8)):
        row("ways", "accuracy", score, cell=cell)
        row("slopes", "rmse", score, cell=cell)
    comparison = qj.compare(tmp_path)
    ranks = comparison.by_data[["ways accuracy_rank", "slopes rmse_rank"]]
    assert ranks.loc[["qlstm", "lstm"]].to_numpy().tolist() == [[1, 3], [3, 1]]
    assert list(comparison.tests["answer"][:2]) == ["better", "worse"]
    assert "| qlstm data=slopes | 3 | 3,200 | 2.000 | - | - | 0.9000 ± 0.017 | 0.8900 |" in (
        comparison.to_markdown()
    )
