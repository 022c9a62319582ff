"""Which rows are tested against which, and whether the p-values hold."""

import json

import numpy as np
import pytest
from results import false_claims
from scipy import stats

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.report.comparison.significance import holm

A, B, C = np.random.default_rng(0).normal([[0.9], [0.8], [0.86]], 0.01, (3, 5))


def pairs(comparison):
    return list(zip(comparison.tests["model"], comparison.tests["against"], strict=True))


def test_every_row_meets_the_named_one_and_the_best_baseline_as_scipy_would_have_it(make, capsys):
    same = {"simple": {"majority": 0.5, "tfidf": 0.85}}
    runs = [
        *make(*A, **same),
        *make(*B, qubits=4, **same),
        *make(*C, learning_rate=0.5, **same)[::-1],
    ]
    against = f"learning_rate={qj.load(runs[0]).settings.learning_rate} qubits=2"
    assert cli.execute(["compare", *map(str, runs), "--against", against, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    first, wider, faster = (row["name"] for row in found["rows"])
    expected = {
        (wider, first): stats.ttest_ind(B, A, equal_var=False),
        (faster, first): stats.ttest_rel(C, A),  # each seed starts from the same weights
        (first, "tfidf"): stats.ttest_1samp(A, 0.85),
        (wider, "tfidf"): stats.ttest_1samp(B, 0.85),
        (faster, "tfidf"): stats.ttest_1samp(C, 0.85),
    }
    tests, p_values = found["tests"], [result.pvalue for result in expected.values()]
    assert [(test["model"], test["against"]) for test in tests] == list(expected)
    assert [test["p_value"] for test in tests] == pytest.approx(p_values, rel=1e-9)
    assert [test["p_adjusted"] for test in tests] == pytest.approx(holm(p_values), rel=1e-9)
    assert tests[2]["interval"] == pytest.approx(
        stats.ttest_1samp(A - 0.85, 0).confidence_interval()
    )
    answers = [test["answer"] for test in tests]
    assert answers == ["worse", "worse", "better", "worse", "within the spread"]
    assert found["contrasts"] == []


def test_two_rows_are_tested_once_and_the_named_one_stands_second(make):
    runs = make(*A), make(*B, freeze_circuits=True), make(*C, cell="lstm", hidden_size=9)
    lstm, frozen = "lstm hidden_size=9", "qlstm frozen"
    baseline = [(row, "simple") for row in ("qlstm", frozen, lstm)]
    controls = [("qlstm", frozen), ("qlstm", lstm)]
    assert pairs(qj.compare(*runs)) == pairs(qj.compare(*runs, against="simple"))
    assert pairs(qj.compare(*runs)) == controls + baseline
    assert pairs(qj.compare(*runs, against="lstm")) == [*controls, (frozen, lstm), *baseline]
    turned = qj.compare(*runs, against="qlstm")
    assert pairs(turned) == [(frozen, "qlstm"), (lstm, "qlstm"), *baseline]
    assert list(turned.tests["paired"][:2]) == [True, False]
    assert not any("No quantum cell stands" in note for note in turned.notes)


def test_the_best_baseline_is_the_best_of_any_row_on_that_test(make):
    def rows(linear, **settings):
        baselines = {"persistence": 1.0, "linear": linear, "broken": None}
        return make(*A, task="forecast", simple=baselines, **settings)

    runs = rows(0.95, window=4), rows(0.7, window=9), rows(2.0, window=4, horizon=2)
    found = qj.compare(*runs)
    best = ["linear window=9 horizon=1"] * 2 + ["persistence horizon=2"]
    assert list(found.tests["against"]) == best
    assert list(found.tests["answer"]) == ["worse", "worse", "better"]
    assert pairs(qj.compare(*runs, against="linear"))[2][1] == "linear horizon=2"
    alone = qj.compare(*runs, against="window=9")
    assert "window=9 has no result to set beside qlstm window=4 horizon=2." in alone.notes[0]


@pytest.mark.parametrize(
    ("scores", "answer", "verdict"),
    [
        ((0.9, 0.9, 0.9), "no spread", "though perhaps by luck"),
        ((0.85 + 2e-8,) * 3, "no spread", "is not beaten"),
        ((0.9, 0.91), "too few seeds", "though perhaps by luck"),
        ((0.9, 0.91, 0.92), "better", "beyond the spread"),
    ],
)
def test_a_baseline_is_beaten_only_by_seeds_that_have_a_spread(make, scores, answer, verdict):
    comparison = qj.compare(make(*scores))
    assert list(comparison.tests["answer"]) == [answer]
    assert verdict in comparison.notes[1]


@pytest.mark.parametrize(
    ("against", "message"),
    [
        ("qlstn", "no row 'qlstn' to test against; choose one of qlstm qubits=2, qlstm"),
        ("qlstm", "fits several rows; give one in full: 'qlstm qubits=2', 'qlstm qubits=4'"),
        (" ", "must be the name of a row"),
        (0, "must be the name of a row"),
    ],
)
def test_a_name_must_fit_one_row(make, against, message):
    with pytest.raises(qj.InputError, match=message):
        qj.compare(make(0.8), make(0.8, qubits=4), against=against)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("case", "seeds", "studies"),
    [
        ("bell curve", 5, 150),
        *(
            pytest.param(case, seeds, 1000, marks=pytest.mark.slow)
            for case in ("bell curve", "shared luck", "accuracy of 100")
            for seeds in (3, 10)
        ),
    ],
)
def test_equal_rows_seldom_seem_to_differ(case, seeds, studies):
    """The count is random, so it is held to what a rate of 5% can give."""
    adjusted, unadjusted = false_claims.claims(case, seeds, studies)
    assert adjusted <= stats.binom.ppf(0.95, studies, 0.05) < unadjusted
