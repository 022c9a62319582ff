"""``compare`` on made-up run folders, whose right answers are known. No model runs."""

import itertools
import json
import re

import numpy as np
import pytest
from scipy import stats

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.report.comparison import as_json
from qlstm_jax.report.comparison.significance import holm, t_test
from qlstm_jax.storage.folder import RunFolder


def answers(comparison):
    return [contrast["answer"] for contrast in as_json(comparison)["contrasts"]]


def test_seeds_become_a_mean_and_a_spread_beside_the_baselines(make):
    comparison = qj.compare(make(0.80, 0.82, 0.84), *make(0.9, cell="lstm", hidden_size=8))
    table = comparison.table
    assert list(table.index) == ["qlstm", "lstm hidden_size=8", "simple"]
    first = table.iloc[0][["seeds", "accuracy", "accuracy_std", "parameters", "seconds"]]
    assert list(first) == pytest.approx([3, 0.82, 0.02, 3200, 11])
    assert np.isnan(table["accuracy_std"].iloc[1])
    assert table.loc["simple", "accuracy"] == 0.85
    assert "0.8200 ± 0.02" in str(comparison)
    assert qj.compare(make(0.1, 0.2, 0.9)).table.loc["qlstm", "accuracy_median"] == 0.2
    assert "They train 3,200 and 800 parameters." in comparison.notes[0]
    assert comparison.notes[1].endswith("mean test accuracy by qlstm.")


@pytest.mark.parametrize("part", ["by_series", "by_target"])
def test_several_series_or_targets_are_compared_as_their_runs_are_judged(make, part):
    def several(paths, scaled):
        for seed, folder in enumerate(map(RunFolder, paths)):
            summary = folder.read_summary() | {part: {"large": {}, "small": {}}}
            summary["test"]["scaled_mse"] = scaled + seed / 100
            summary["baselines"]["simple"]["scaled_mse"] = 0.5
            folder.write_summary(summary)
        return paths

    quantum = several(make(0.90, 0.91, 0.92, task="forecast"), 0.2)
    classical = several(make(0.80, 0.81, 0.82, task="forecast", cell="lstm"), 0.7)
    comparison = qj.compare(quantum, classical)
    (contrast,) = as_json(comparison)["contrasts"]
    assert (contrast["figure"], contrast["answer"]) == ("scaled_mse", "better")
    assert comparison.notes[2].endswith("not beaten on mean test scaled_mse by lstm.")
    assert len(qj.compare(quantum, make(0.5, task="forecast", horizon=2)).table) > 2


@pytest.mark.parametrize(
    ("name", "settings", "record"),
    [
        ("embeddings", {"embeddings": "v.txt"}, {}),
        ("optimizer", {"optimizer": "custom"}, {"optimizer": [0.1]}),
    ],
)
def test_other_vectors_or_another_optimiser_make_another_row(make, name, settings, record):
    old, new = (
        make(0.8, 0.9, record=record | {"digests": {name: x * 64}}, **settings) for x in "ab"
    )
    assert list(qj.compare(old[0], new[1]).table["seeds"].dropna()) == [1, 1]
    assert list(qj.compare(old).table["seeds"].dropna()) == [2]


@pytest.mark.parametrize(
    ("task", "quantum", "classical", "answer"),
    [
        ("classify", (0.90, 0.91, 0.92), (0.80, 0.81, 0.82), "better"),
        ("forecast", (0.90, 0.91, 0.92), (0.80, 0.81, 0.82), "worse"),
        ("classify", (0.80, 0.86, 0.92), (0.80, 0.81, 0.82), "within the spread"),
        ("classify", (0.9, 0.9), (0.8, 0.8), "no spread"),
        ("forecast", (0.9, 0.9, 0.9 + 1e-7), (0.8, 0.8, 0.8), "no spread"),
        ("classify", (0.99,), (0.50, 0.51, 0.52), "too few seeds"),
        ("classify", (0.98, 0.99), (0.50, 0.51, 0.52), "too few seeds"),
        ("lm", (3.0, float("inf")), (4.0, 4.1), "not finite"),
    ],
)
def test_the_answer_is_no_stronger_than_the_evidence(make, task, quantum, classical, answer):
    comparison = qj.compare(make(*quantum, task=task), make(*classical, task=task, cell="lstm"))
    assert answers(comparison) == [answer]
    assert {"too few seeds": "one seed"}.get(answer, answer) in comparison.notes[0]


def test_the_interval_is_welchs():
    a, b = np.array([0.8, 0.86, 0.92, 0.7]), np.array([0.8, 0.81, 0.83])
    errors = np.array([a.var(ddof=1) / 4, b.var(ddof=1) / 3])
    freedom = errors.sum() ** 2 / (errors**2 / [3, 2]).sum()
    expected = stats.t.interval(0.95, freedom, a.mean() - b.mean(), errors.sum() ** 0.5)
    p = 2 * stats.t.sf(abs(a.mean() - b.mean()) / errors.sum() ** 0.5, freedom)
    assert t_test(a, b, paired=False) == (pytest.approx(tuple(expected)), pytest.approx(p))


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"record": {"data_digest": "b" * 64}}, "data"),
        ({"split_seed": 1}, "split_seed"),
        ({"limit": 50}, "limit"),
    ],
)
def test_runs_tested_on_other_examples_get_a_warning_and_no_answer(make, change, name):
    comparison = qj.compare(make(0.9, 0.91), make(0.5, 0.51, cell="lstm", **change))
    assert comparison.notes[0].startswith(f"Warning: the runs differ in {name},")
    assert answers(comparison) == []


def test_each_quantum_row_meets_the_most_alike_control(make):
    runs = [make(0.8, 0.81, cell=c, qubits=q) for c in ("qlstm", "bottleneck") for q in (2, 4)]
    contrasts = as_json(qj.compare(*runs, make(0.8, 0.81, cell="lstm")))["contrasts"]
    assert [(c["quantum"], c["classical"], c["also_differ"]) for c in contrasts] == [
        (f"qlstm qubits={q}", rival, [])
        for q in (2, 4)
        for rival in (f"bottleneck qubits={q}", "lstm")
    ]


def test_shared_maps_are_no_difference_from_the_lstm_which_has_none(make):
    comparison = qj.compare(make(0.8, 0.81, share="both"), make(0.8, 0.81, cell="lstm"))
    assert [c["also_differ"] for c in as_json(comparison)["contrasts"]] == [[]]


def test_only_true_repeats_are_pooled(make):
    runs = [
        make(0.8, 0.9),
        make(0.8, checkpoint_every=5),  # the first run again
        make(0.7, seed=2, record={"began_with": {"epochs": 1}}),
        make(0.7, seed=3, optimizer="custom", record={"optimizer": [0.1]}),
        make(0.7, seed=4, optimizer="custom", record={"optimizer": [0.1000001]}),
        make(0.7, seed=5, optimizer="custom", record={"optimizer": [0.2]}),
        make(0.1, seed=6, done=False),
    ]
    comparison = qj.compare(*runs)
    assert list(comparison.table["seeds"].dropna()) == [2, 1, 2, 1]
    assert "run-2 is left out: it repeats" in comparison.notes[0]
    assert "run-7 is left out: it has not finished" in comparison.notes[1]
    assert "cannot say whether it helps" in comparison.notes[2]


def test_what_cannot_be_compared_is_refused(make):
    for runs, message in [
        ([make(0.8), make(0.8, task="lm")], "compare runs of one task"),
        ([make(0.8, done=False)], "none of these runs has finished"),
        ([[]], "nothing to compare"),
        ([3], "not a int"),
    ]:
        with pytest.raises(qj.InputError, match=message):
            qj.compare(*runs)


def test_a_row_is_one_median_curve_in_which_a_stopped_seed_keeps_its_last_value(make):
    runs = make(0.5, 0.5, 0.5)
    for path, losses in zip(runs, ([9, 4], [8, 6, 5], [7, 3, 2, 1]), strict=True):
        line = {"seconds": 1.0, "val_loss": None}
        epochs = [line | {"epoch": n + 1, "train_loss": x} for n, x in enumerate(losses)]
        RunFolder(path).write_metrics(epochs)
    ((median, stops),) = (axes.lines for axes in qj.compare(runs).plot().axes)
    assert median.get_xydata().tolist() == [[1, 8], [2, 4], [3, 4], [4, 4]]
    assert stops.get_xydata().tolist() == [[2, 4], [3, 4], [4, 4]]


def test_each_seed_is_a_dot_and_each_baseline_a_line(make, tmp_path):
    baselines = {"simple": {"persistence": 5.0, "theta": 0.6, "linear": 0.15}, "task": "forecast"}
    runs = make(0.1, 0.3, 0.2, **baselines) + make(0.4, 0.4, cell="lstm", **baselines)
    (axes,) = qj.compare(runs).plot("seeds").axes
    drawn = [list(line.get_xdata()) for line in axes.lines]
    assert drawn == [[0.1, 0.3, 0.2], [0.4, 0.4], [0.15, 0.15], [0.6, 0.6], []]
    assert [round(line.get_ydata().mean()) for line in axes.lines[:2]] == list(axes.get_yticks())
    assert [label.get_text() for label in axes.get_yticklabels()] == ["qlstm", "lstm"]
    assert axes.get_legend_handles_labels()[1] == [
        "linear: 0.1500",
        "theta: 0.6000",
        "persistence: 5.000, off the axis",
    ]
    assert axes.get_xlabel() == "test rmse (less is better)"
    assert axes.get_xlim()[0] < 0.1 < 0.6 < axes.get_xlim()[1] < 1
    (wide,) = qj.compare(make(1e-4, 0.1, **baselines)).plot("seeds").axes
    assert (wide.get_xscale(), "logarithmic" in wide.get_xlabel()) == ("log", True)

    words = ["compare", *map(str, runs), "--plot"]
    assert cli.execute([*words, "seeds", "--out", str(tmp_path / "dots.svg")]) == 0
    assert "persistence: 5.000" in (tmp_path / "dots.svg").read_text()
    for wrong in (["seeds"], ["seeds", "--out", "t.md"], ["dots", "--out", "t.svg"]):
        assert cli.execute([*words, *wrong]) == 2


def test_a_page_names_its_data_and_a_missing_figure_is_a_dash(make, tmp_path):
    book = {"task": "lm", "record": {"data_path": "/books/emma.txt"}}
    comparison = qj.compare(make(3.0, np.inf, 3.1, **book), make(4.0, 4.1, cell="lstm", **book))
    page = comparison.save(tmp_path / "c.html").read_text()
    for text in (str(comparison), comparison._repr_html_(), page):
        assert "lm on emma.txt" in text
    assert "| qlstm | lstm | - | - | not finite |" in comparison.to_markdown()
    texts = str(comparison), comparison.to_csv(), comparison.to_latex(), page
    assert not re.search(r"\b(nan|NA)\b", re.sub('base64,[^"]*', "", " ".join(texts)), re.I)


def test_the_command_prints_json_and_writes_escaped_pages_and_images(make, tmp_path, capsys):
    runs = [*map(str, make(0.8, 0.9, embeddings="<script>$\\x$") + make(0.8, cell="lstm"))]
    assert cli.execute(["compare", *runs, "--json", "--out", str(tmp_path / "c.html")]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [row["runs"] for row in found["rows"]] == [runs[:2], runs[2:]]
    assert (found["rows"][1]["accuracy_std"], list(found["baselines"])) == (None, ["simple"])
    page = (tmp_path / "c.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page

    assert cli.execute(["compare", *runs, "--out", str(tmp_path / "c.png")]) == 0
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    assert cli.execute(["compare", *runs, "--out", str(tmp_path / "c.doc")]) == 2


def validated(paths, loss):
    for path in paths:
        line = {"seconds": 1.0, "train_loss": 1.0}
        RunFolder(path).write_metrics([line | {"epoch": 1, "val_loss": x} for x in (loss, 9)])
    return paths


def test_the_pick_follows_the_validation_loss_and_not_the_test(make):
    lucky, sound = validated(make(0.9, 0.92), 0.6), validated(make(0.7, 0.72, cell="lstm"), 0.4)
    comparison = qj.compare(lucky, sound)
    assert (comparison.best, list(comparison.table["val_loss"][:2])) == ("lstm", [0.6, 0.4])
    assert "the row to pick is lstm (0.4000)" in comparison.notes[-1]
    assert qj.compare(lucky, make(0.5, cell="lstm", val_fraction=0.3)).best is None


def test_a_seed_that_did_not_finish_may_have_diverged(make):
    model, lstm = validated(make(0.9, 0.91, 0.92), 0.4), make(0.8, 0.81, 0.82, cell="lstm")
    assert qj.compare(model, lstm, make(0.1, done=False)).best == "qlstm"  # seed 0 has a result
    comparison = qj.compare(model, lstm, make(0.1, seed=3, done=False))
    assert comparison.best is None
    assert "For qlstm, 1 of its 4 seeds did not finish" in comparison.notes[1]


def test_a_seed_that_diverged_counts_as_failed_as_it_does_in_its_study(make):
    lost = make(0.1, seed=2, done=False) + make(0.1, cell="lstm", done=False)
    for path in lost:
        RunFolder(path).write_failure("the loss is nan")
    comparison = qj.compare(lost, make(0.9, 0.91))
    counts = comparison.table[["seeds", "failed"]].dropna()
    assert counts.T.to_dict("list") == {"qlstm": [2, 1], "lstm": [0, 1]}
    assert comparison.notes[0].endswith("run-0 is left out: the loss is nan.")


def test_the_table_for_a_paper_has_no_path_and_keeps_text_as_text(make, tmp_path):
    circuit = {"circuit": {"name": "my_ring", "values": [[0.5]]}}
    first = make(0.8, 0.9, embeddings="/data/a|b&c%.txt", record=circuit, circuit="/src/c.py:x")
    runs = [*validated(first, 0.5), *make(0.7, cell="lstm")]
    comparison = qj.compare(runs)
    assert comparison.to_markdown().splitlines()[2:] == [
        r"| **qlstm circuit=my_ring embeddings=a\|b\&c%.txt** | 2 | 3,200 | 0.5000 "
        "| 0.8500 ± 0.071 | 0.8500 | 0.5000 ± 0 |",
        "| lstm embeddings=learned | 1 | 3,200 | 2.000 | 0.7000 | 0.7000 | 0.5000 |",
        "| simple | - | - | - | 0.8500 | - | 0.4000 |",
        "",
        "| model | against | accuracy difference | adjusted p | answer |",
        "| --- | ---: | ---: | ---: | ---: |",
        r"| qlstm circuit=my_ring embeddings=a\|b\&c%.txt | lstm embeddings=learned "
        "| +0.15 | - | too few seeds |",
        r"| qlstm circuit=my_ring embeddings=a\|b\&c%.txt | simple | +0 | - | too few seeds |",
        "| lstm embeddings=learned | simple | -0.15 | - | too few seeds |",
    ]
    assert comparison.to_latex().splitlines()[4] == (
        r"\textbf{qlstm circuit=my\_ring embeddings=a\textbar{}b\&c\%.txt} & 2 & 3,200 & 0.5000 "
        r"& 0.8500 $\pm$ 0.071 & 0.8500 & 0.5000 $\pm$ 0 \\"
    )
    assert cli.execute(["compare", *map(str, runs), "--out", str(tmp_path / "t.csv")]) == 0
    head, row, *_ = (tmp_path / "t.csv").read_text().splitlines()
    assert head == (
        "model,seeds,parameters,val_loss,accuracy,accuracy_std,accuracy_median,"
        "loss,loss_std,loss_median,best,answers"
    )
    assert "/" not in row


def test_two_circuits_of_one_name_stay_two_rows(make):
    made = [make(0.8, record={"circuit": {"name": "fn", "values": [[x]]}}) for x in (0.1, 0.2)]
    first, second, _ = qj.compare(*made).table.index
    assert first != second
    assert first.startswith("qlstm circuit=fn#")


@pytest.mark.parametrize(("split_by", "alike"), [("rows", True), ("windows", False)])
def test_the_window_changes_the_test_where_windows_are_split(make, split_by, alike):
    comparison = qj.compare(
        *(make(0.8, task="forecast", split_by=split_by, window=w) for w in (3, 9))
    )
    assert (comparison.best is not None) == alike
    assert ("the runs differ in window" in comparison.notes[0]) != alike


def test_rows_that_read_one_file_differently_are_named_by_how(make):
    def run(digest, path="a.csv", **settings):
        record = {"data_digest": digest * 64, "data_path": path}
        return make(0.8, task="forecast", record=record, **settings)

    def names(*runs):
        return list(qj.compare(*runs).table.index[: len(runs)])

    first = run("a", target="km/h")
    assert names(first, run("b", target="y", features=["u", "v"])) == [
        "qlstm target=km/h features=none",
        "qlstm target=y features=u,v",
    ]
    changed, other = run("b", target="km/h"), run("b", "/data/b.csv", target="y")
    assert names(first, changed) == ["qlstm data=a.csv#1", "qlstm data=a.csv#2"]
    assert names(first, other) == ["qlstm data=a.csv", "qlstm data=b.csv"]
    assert names(run("c", None), first) == ["qlstm data=in-memory", "qlstm data=a.csv"]


def test_a_file_goes_by_the_shortest_end_of_its_path_that_no_other_has(make):
    paths = [
        "/home/o'neil@lab/a (1),b/w.txt",
        "/home/me/a/v.txt",
        "/home/me/b/v.txt",
        r"C:\me\u.txt",
    ]
    names = qj.compare(*(make(0.8, embeddings=path) for path in paths)).table.index[:-1]
    assert [name.split("=")[1] for name in names] == ["w.txt", "a/v.txt", "b/v.txt", "u.txt"]


def test_holm_is_the_closed_test_of_bonferroni():
    """Each hypothesis gets the largest Bonferroni p of all the sets that hold it."""
    for p in [*np.random.default_rng(0).random((20, 5)) ** 3, np.array([0.02, 0.02, 0.9])]:
        places = range(len(p))
        sets = [list(s) for n in places for s in itertools.combinations(places, n + 1)]
        expected = [max(min(len(s) * p[s].min(), 1) for s in sets if i in s) for i in places]
        assert holm(list(p)) == pytest.approx(expected)


def test_the_paired_interval_is_students():
    a, b = np.array([0.8, 0.86, 0.92, 0.7]), np.array([0.79, 0.83, 0.91, 0.7])
    mean, error = (a - b).mean(), (a - b).std(ddof=1) / 2
    t = mean / error / 3**0.5  # with three degrees of freedom, the tail has a closed form
    p = 1 - 2 / np.pi * (t / (1 + t**2) + np.arctan(t))
    interval = mean - 3.182446 * error, mean + 3.182446 * error
    assert t_test(a, b, paired=True) == (pytest.approx(interval), pytest.approx(p))


LUCK = np.array([0.0, 0.04, 0.01, 0.03, 0.02])
SCORES = [0.8 + LUCK, 0.8 + LUCK[::-1], 0.79 + LUCK * 1.01, 0.773 + LUCK, 0.7 + LUCK]


@pytest.fixture
def controlled(make):
    """Freezing costs a little with every seed, and the bottleneck's gap holds only taken alone."""
    rows = {}, {"entangle": False}, {"freeze_circuits": True}, {"cell": "bottleneck"}
    rows += ({"cell": "lstm", "hidden_size": 31},)
    return [run for x, row in zip(SCORES, rows, strict=True) for run in make(*x, **row)][::-1]


def test_the_controls_are_named_and_judged_together(controlled):
    comparison = qj.compare(controlled)
    names = ["qlstm unentangled", "qlstm frozen", "bottleneck", "lstm hidden_size=31"]
    assert list(comparison.table.index) == ["qlstm", *names, "simple"]
    found = as_json(comparison)["contrasts"]
    assert [(c["quantum"], c["classical"]) for c in found] == [("qlstm", name) for name in names]
    assert [c["control"] for c in found] == ["unentangled", "frozen", "bottleneck", "lstm"]
    alone = [stats.ttest_1samp(SCORES[0] - x, 0).pvalue for x in SCORES[1:3]]
    alone += [stats.ttest_ind(SCORES[0], x, equal_var=False).pvalue for x in SCORES[3:]]
    assert [c["p_value"] for c in found] == pytest.approx(alone)
    alone += [stats.ttest_1samp(x, 0.85).pvalue for x in SCORES]
    assert list(comparison.tests["p_adjusted"]) == pytest.approx(holm(alone))
    assert found[2]["interval"][0] > 0
    assert answers(comparison) == ["within the spread", "better"] * 2
    assert "once the number of comparisons is allowed for" in comparison.notes[2]
    assert comparison.notes[-2].startswith("5 seeds are few for 9 comparisons")
    assert comparison.notes[-2].endswith("Train 9 or more.")  # 9 × 2 / 2⁹ < 0.05 < 9 × 2 / 2⁸
    for text in (str(comparison), comparison._repr_html_(), comparison.to_latex()):
        assert "adjusted p" in text
    assert "qlstm: better (adjusted p " in comparison.to_csv().splitlines()[5]


def test_seeds_are_paired_only_where_they_share_their_first_weights(make):
    model, lower = make(*SCORES[0]), SCORES[2]

    def judged(control):
        (found,) = as_json(qj.compare(model, control))["contrasts"]
        return found["paired"], found["answer"]

    frozen = make(*lower, freeze_circuits=True)
    assert judged(frozen[::-1]) == (True, "better")
    for other in (frozen[1:], make(*lower, cell="lstm"), make(*0.79 + LUCK, entangle=False)):
        assert judged(other) == (False, "within the spread")


def test_each_model_meets_the_lstm_of_its_width_and_the_nearest_in_parameters(make):
    model, wide, matched, small = (
        make(0.8, **row) for row in ({}, *({"cell": "lstm", "hidden_size": h} for h in (32, 9, 2)))
    )
    for (path,), trained in ((model, 800), (wide, 3200)):
        folder = RunFolder(path)
        folder.write_summary(folder.read_summary() | {"parameters": {"trained": trained}})
    found = as_json(qj.compare(model, small, matched, wide))["contrasts"]
    assert [c["classical"] for c in found] == ["lstm hidden_size=32", "lstm hidden_size=9"]


def test_a_bottleneck_is_as_wide_as_the_inputs_of_the_users_circuit(make):
    own = {"circuit": {"name": "fn", "n_inputs": 4}}
    rivals = make(0.8, cell="bottleneck"), make(0.8, cell="bottleneck", record=own)
    (found,) = as_json(qj.compare(make(0.8, record=own), *rivals))["contrasts"]
    assert (found["classical"], found["also_differ"]) == ("bottleneck qubits=4", [])


def test_a_baseline_with_several_results_is_named_by_what_its_rows_share(make):
    def baselines(*rows):
        runs = [make(0.8, task="forecast", simple=simple, **row) for simple, row in rows]
        return list(qj.compare(*runs).table.index[len(rows) :])

    grid = [(w / 10, {"window": w, "epochs": e}) for w in (4, 9) for e in (1, 2)]
    assert baselines(*grid) == ["simple window=4", "simple window=9"]
    assert baselines(*grid[:2]) == ["simple"]
    cells = (0.1, {}), (0.2, {"cell": "lstm"})
    assert baselines(*cells) == ["simple beside qlstm", "simple beside lstm"]


def test_a_folder_stands_for_the_runs_and_studies_in_it(make, tmp_path):
    runs = make(*np.linspace(0.5, 0.9, 12))
    (tmp_path / "study").mkdir()
    runs[-1] = runs[-1].rename(tmp_path / "study" / "seed-11")
    for name in ("table.csv", "notes.txt"):
        (tmp_path / name).touch()
    assert qj.compare(tmp_path).table["runs"].iloc[0] == list(map(str, runs))
    by_pattern = qj.compare(tmp_path.glob("*"))
    assert by_pattern.table["seeds"].iloc[0] == 12
    assert ["notes.txt" in note for note in by_pattern.notes if "left out" in note] == [True]
    with pytest.raises(qj.InputError, match=r"is not a run, but holds 12; name one.*run-0$"):
        qj.load(tmp_path)
    for nothing in ("notes.txt", "absent"):
        with pytest.raises(qj.InputError, match="there is no run in"):
            qj.compare(tmp_path / nothing)


def test_python_saves_the_page_and_destroys_nothing_else(make, tmp_path):
    comparison = qj.compare(make(0.8), make(0.7, freeze_circuits=True))
    assert "qlstm frozen" in comparison.save(tmp_path / "c.html").read_text()
    for _ in range(2):
        assert comparison.save(tmp_path / "c.tex").read_text() == comparison.to_latex()
    (tmp_path / "notes.md").write_text("mine")
    for name, message in (("notes.md", "would overwrite"), ("c.ipynb", "must end in")):
        with pytest.raises(qj.InputError, match=message):
            comparison.save(tmp_path / name)
