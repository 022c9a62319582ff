"""With --per-step: what is read, that no step learns of a later one, and that the figures hold."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn import metrics

import qlstm_jax as qj
from qlstm_jax import tasks

SMALL = {"per_step": True, "epochs": 40, "hidden_size": 8, "qubits": 2, "window": 16, "jitter": 0}


def engines(count, seed=0):
    """``wear`` follows ``load`` slowly, so that one row alone says little of it."""
    rng, frames = np.random.default_rng(seed), []
    for unit in range(count):
        load = pd.Series(rng.normal(size=rng.integers(20, 40)))
        wear = 50 + lfilter([3], [1, -0.7], load)
        columns = {"unit": unit, "cycle": load.index + 1, "load": load, "fixed": 7.5, "wear": wear}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def recording(steps=600):
    """A fault is the row after a spike."""
    level = np.random.default_rng(0).normal(0, 0.2, steps)
    level[7::20] += 3
    faulty = np.arange(steps) % 20 == 8
    return pd.DataFrame({"level": level, "label": np.where(faulty, "fault", "normal")})


def prepared(source, **given):
    settings = tasks.resolve("sequences", per_step=True, **given)
    data, kind = tasks.load("sequences", source, settings), tasks.get("sequences", settings)
    task = kind(settings, kind.fit(settings, data))
    return data, task, task.splits(data)


TEST = engines(6, seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out, data = tmp_path_factory.mktemp("runs") / "wear", {"train": engines(30), "test": TEST}
    return qj.train("sequences", data, out=out, label_column="wear", **SMALL)


@pytest.mark.heavy
def test_it_learns_from_the_past_and_its_figures_are_those_of_its_predictions(run):
    answers, test = run.predict(TEST.drop(columns="wear")), run.summary["test"]
    assert answers[["id", "step"]].astype(int).to_numpy().tolist() == (
        TEST[["unit", "cycle"]].to_numpy().tolist()
    )
    errors = answers["value"] - TEST["wear"]
    last = errors.groupby(TEST["unit"]).last()
    wanted = [np.sqrt(np.mean(errors**2)), np.sqrt(np.mean(last**2)), last.abs().mean()]
    assert [test["rmse"], test["last_rmse"], test["last_mae"]] == pytest.approx(wanted, rel=1e-4)
    assert test["r2"] > 0.85
    assert run.summary["baselines"]["linear"]["r2"] > 0.85 > run.summary["baselines"]["mean"]["r2"]


@pytest.mark.heavy
def test_changing_or_removing_later_rows_changes_no_earlier_answer(run):
    gapped = TEST.assign(load=TEST["load"].mask(TEST["cycle"].isin([1, 9, 10, 17, 18])))
    before = run.predict(gapped)["value"]
    for last in (1, 10, 18):
        early = gapped["cycle"] <= last
        changed = gapped.assign(load=gapped["load"].where(early, 3 - 2 * gapped["load"]), wear=0)
        after = run.predict(changed)["value"]
        assert after[early].tolist() == before[early].tolist()
        assert (after[~early] != before[~early]).all()
        assert run.predict(gapped[early])["value"].tolist() == before[early].tolist()


@pytest.mark.heavy
def test_answers_keep_the_tables_order_and_ignore_a_column_that_was_constant(run):
    shuffled = TEST.sample(frac=1, random_state=0).assign(fixed=np.arange(len(TEST)))
    wanted = run.predict(TEST)["value"][shuffled.index]
    assert run.predict(shuffled)["value"].tolist() == wanted.tolist()


@pytest.mark.slow
def test_a_rare_class_in_one_recording_is_scored_drawn_resumed_and_studied(tmp_path):
    def stop(record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    data, settings = recording(), SMALL | {"min_validation": 0, "dropout": 0.1, "jitter": 0.1}
    run = qj.train("sequences", data, out=tmp_path / "whole", **settings)
    test, answers = run.summary["test"], run.predict(data)[-90:]
    truth = data["label"][-90:] == "fault"
    assert test["average_precision"] > 0.9
    assert test["loss"] == pytest.approx(metrics.log_loss(truth, answers["p_fault"]), rel=1e-3)
    assert run.summary["by_class"]["fault"]["count"] == truth.sum()
    assert run.evaluate() == pytest.approx(test)
    assert run.plot().axes[1].get_ylabel() == "validation average_precision"
    assert len(run.plot("steps").axes) == 1
    assert "Answers along the sequences" in run.report().read_text(encoding="utf-8")
    with pytest.raises(KeyboardInterrupt):
        qj.train("sequences", data, out=tmp_path / "cut", callback=stop, **settings)
    assert qj.load(tmp_path / "cut", data=data).resume().summary["test"] == test
    study = qj.study("sequences", data, out=tmp_path / "study", seeds=2, **settings)
    assert list(study.table)[1] == "average_precision"


def test_the_figures_of_a_rare_class_are_scikit_learns():
    _, task, splits = prepared(recording())
    logits = np.random.default_rng(0).normal(size=(90, 2))
    truth, margin = splits.test.truth == 0, logits[:, 0] - logits[:, 1]
    logits[truth, 0] += 1
    margin[truth] += 1
    assert task.figures(splits.test, task.kept(logits)) == pytest.approx(
        {
            "accuracy": np.mean(truth == (margin > 0)),
            "f1": metrics.f1_score(truth, margin > 0),
            "precision": metrics.precision_score(truth, margin > 0),
            "recall": metrics.recall_score(truth, margin > 0),
            "average_precision": metrics.average_precision_score(truth, margin),
            "last_accuracy": float(margin[-1] < 0),
        }
    )
    baselines = task.baselines(splits)
    assert baselines["majority"]["average_precision"] == pytest.approx(truth.mean())
    assert baselines["linear"]["recall"] == 1


def test_a_class_is_rare_by_the_training_split_alone():
    _, task, splits = prepared({"train": recording(), "test": recording(8)})
    assert task.fitted["rare"] == [0]
    figures = task.figures(splits.test, task.kept(np.ones((8, 2))))
    assert list(figures) == ["accuracy", "last_accuracy"]
    other = task.examples(prepared(recording(200))[0])
    assert task.figures(other, task.kept(np.eye(2)[other.truth]))["average_precision"] == 1


def test_one_recording_is_cut_in_time_order_and_scaled_by_its_first_part():
    frame = recording(1000).assign(level=np.arange(1000.0), time=np.arange(1000))
    data, task, _ = prepared(frame.sample(frac=1, random_state=0))
    assert [(rows[0], rows[-1]) for rows in data.split] == [(0, 699), (700, 849), (850, 999)]
    assert task.fitted["inputs"]["mean"][0] == pytest.approx(349.5)


def test_sequences_stay_whole_in_whatever_order_they_come():
    frame = engines(40)
    data, _, splits = prepared(frame, label_column="wear")
    parts = [set(split.owners[split.scored]) for split in splits]
    assert list(map(len, parts)) == [28, 6, 6]
    assert len(set().union(*parts)) == 40
    assert prepared(frame[::-1], label_column="wear")[0].digest == data.digest
    assert "left out 1 feature with one value in the whole training split: fixed" in data.notes


def test_empty_labels_are_read_but_not_scored_and_a_gap_takes_the_value_before(read):
    text = "id,x,label\na,,1.5\na,2,\na,,NA\na,4,3.5\na,,9\nb,1,\nb,2,\n"
    data = read("sequences", text, per_step=True)
    assert data.labels == ["1.5", "", "", "3.5", ""]
    np.testing.assert_array_equal(data.series[0][:, 0], [np.nan, 2, 2, 4, 4])


def test_arrays_have_a_label_at_each_step(read):
    x, y = [np.ones((2, 3)), np.ones((3, 3))], [["a", None], np.array(["b", "a", "b"])]
    assert sorted(read("sequences", (x, y), per_step=True).labels) == ["", "a", "a", "b", "b"]
    with pytest.raises(qj.InputError, match=r"y\[1\] has the shape \(2,\), but X\[1\] has 3 steps"):
        read("sequences", (x, [[1, 2], [1, 2]]), per_step=True)


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (engines(3), {"label_column": "wear"}, "in column 'wear'; give --per-step"),
        (engines(3).rename(columns={"wear": "rul"}).assign(fixed=""), {}, "give --per-step"),
        (recording(), {}, "or --per-step if each row"),
        (recording().assign(pump=np.arange(600) // 200), {"per_step": True}, "--id-column 'pump'"),
        (
            recording().assign(pump=np.arange(600) % 3, time=np.arange(600) // 3),
            {"per_step": True},
            "--id-column 'pump'",
        ),
        (recording().assign(level=1), {"per_step": True}, "no feature changes"),
        (recording(), {"per_step": True, "patch": 2}, "--patch cannot be used with --per-step"),
        (recording(), {"window": 8}, "--window needs --per-step"),
    ],
)
def test_what_is_in_doubt_is_refused_with_the_remedy(read, frame, settings, message):
    with pytest.raises(qj.InputError, match=message):
        read("sequences", frame, training=True, **settings)


def test_only_a_run_that_asks_for_it_sees_later_rows(read):
    assert not tasks.resolve("sequences", per_step=True).bidirectional
    data = read("sequences", recording(), training=True, per_step=True, bidirectional=True)
    assert "each answer depends on later rows" in data.notes[-1]
