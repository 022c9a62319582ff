"""A group's sequences stay together, and a label means one thing."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

from qlstm_jax import InputError, tasks
from qlstm_jax.tasks.sequences.reading import read


def load(source, training=True, **settings):
    chosen = tasks.resolve("sequences", **settings)
    return tasks.load("sequences", source, chosen, training=training)


def trials(subjects=range(1, 11)):
    """Eight trials of each subject, whose number is the whole part of ``x``."""
    rows = [(s, k, t, s + k / 10 + t / 100) for s in subjects for k in range(8) for t in range(4)]
    frame = pd.DataFrame(rows, columns=["subject", "trial", "t", "x"])
    return frame.assign(label=np.where(frame["subject"] % 2, "ill", "well"))


def numbered(frame):
    return frame.assign(trial=100 * frame["subject"] + frame["trial"])


def wide():
    steps = trials().pivot_table("x", ["subject", "trial", "label"], "t").add_prefix("x")
    return steps.reset_index().drop(columns="trial")


WHO = {"subject": "who"}
FORMS = {
    "own ids": (numbered(trials()), {}),
    "ids that start again": (trials(), {}),
    "no times": (trials().drop(columns="t"), {}),
    "by trial": (trials().sort_values(["trial", "subject", "t"]).drop(columns="t"), {}),
    "shuffled": (trials().sample(frac=1, random_state=0), {}),
    "named like an id": (trials().rename(columns={"subject": "Patient ID"}), {}),
    "on one row": (numbered(trials()).assign(subject=lambda f: f.subject.where(f.t == 0)), {}),
    "given": (trials().rename(columns=WHO), {"group_column": "who"}),
    "two ids": (trials(), {"id_column": "subject,trial", "group_column": "subject"}),
    "wide": (wide(), {"id_column": "none"}),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_subject_is_in_one_part_and_is_no_feature(name):
    frame, settings = FORMS[name]
    found = load(frame, val_fraction=0.2, test_fraction=0.2, **settings)
    assert [x.shape for x in found.series] == [(4, 1)] * 80
    parts = [{int(found.series[i][0, 0]) for i in part} for part in found.split]
    assert list(map(len, parts)) == [6, 2, 2] and len(set().union(*parts)) == 10
    assert all({found.labels[i] for i in part} == {"ill", "well"} for part in found.split)


def test_the_split_follows_its_seed_and_not_the_order_of_rows():
    def tested(frame, **settings):
        found = load(frame, **settings)
        return found.digest, frozenset(int(found.series[i][0, 0]) for i in found.split[2])

    assert tested(trials()) == tested(FORMS["shuffled"][0])
    assert len({tested(trials(), split_seed=seed) for seed in range(4)}) > 1
    assert tested(numbered(trials()), group_column="none", features="x")[0] != tested(trials())[0]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (numbered(trials()).rename(columns=WHO), {}, "--group-column one of: 1 'who'"),
        (trials().assign(age=lambda f: f.subject // 3), {}, "one of: 1 'subject', 6 'age'"),
        (trials().rename(columns=WHO).drop(columns="t"), {}, "--id-column 'who,trial'"),
        (wide().rename(columns=WHO), {"id_column": "none"}, "--group-column one of: 1 'who'"),
        (trials([1, 2]), {}, r"too few groups \(2\)"),
        (trials(), {"group_column": "label", "label_column": "label"}, "cannot also be the label"),
        (trials(), {"group_column": "x"}, "changes from row to row"),
        (numbered(trials()).replace({"subject": {3: None}}), {}, "no group for sequences '300'"),
        ({"train": trials(), "test": trials([10, 11])}, {}, "shares the group '10'"),
        (([[1, 2]] * 4, [0, 1] * 2), {"group_column": "who"}, "is for tables"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_may_leak_is_refused(source, settings, message):
    with pytest.raises(InputError, match=message):
        load(source, **settings)


def test_the_user_may_say_that_a_steady_column_is_a_feature():
    for settings in ({"group_column": "none"}, {"features": ["subject", "x"]}):
        assert load(numbered(trials()), **settings).series[0].shape == (4, 2)


def test_a_subject_may_be_the_label_or_the_id():
    assert len(load(trials().drop(columns="label")).classes) == 10
    one_each = trials().query("trial == 0").drop(columns="trial")
    assert len(load(one_each.rename(columns={"subject": "user_id"})).series) == 10


def test_data_to_predict_on_keeps_each_subjects_trials_apart():
    cases = read(trials([1, 2]).drop(columns="label"), tasks.resolve("sequences"), False)
    assert (len(cases.ids), cases.ids[0], cases.ids[-1]) == (16, "1 0", "2 7")


@pytest.mark.parametrize("separator", [None, ","])
def test_a_semicolon_at_each_lines_end_loses_no_feature(separator, tmp_path):
    frame = numbered(trials())[["trial", "label", "t", "x"]].assign(y=-0.5)
    path = tmp_path / "a.txt"
    path.write_text(frame.to_csv(index=False, header=False, lineterminator=";\n"))
    found = load(path, id_column=1, label_column=2, date_column=3, separator=separator)
    assert found.digest == load(frame, features=["x", "y"]).digest


def test_two_unicode_spellings_of_a_label_are_one_class():
    labels = ["café", unicodedata.normalize("NFD", "café"), "thé\u200b", "thé"] * 3
    assert load((np.arange(24).reshape(12, 2), labels)).classes == ["café", "thé"]


@pytest.mark.parametrize("as_table", [True, False])
def test_a_label_of_minus_one_beside_others_is_asked_about(as_table):
    def labelled(*labels):
        frame = pd.DataFrame({"id": np.arange(48) // 2, "x": np.arange(48.0)})
        y = np.resize(labels, 24)
        return frame.assign(label=y.repeat(2)) if as_table else (frame.x.values.reshape(24, 2), y)

    with pytest.raises(InputError, match="give --missing -1, and otherwise --missing none"):
        load(labelled(-1, 0, 1, 2))
    assert load(labelled(-1, 0, 1, 2), missing=[-1]).classes == ["0", "1", "2"]
    assert load(labelled(-1, 0, 1, 2), missing=["none"]).classes == ["-1", "0", "1", "2"]
    assert load(labelled(-1, 1)).classes == ["-1", "1"]
    assert load(labelled(-1, 0, 1)).classes == ["-1", "0", "1"]
