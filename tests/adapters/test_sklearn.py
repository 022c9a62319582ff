"""The estimators under scikit-learn's own checks, and in its tools."""

import pickle

import jax
import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.sklearn import QLSTMClassifier, QLSTMRegressor

pytestmark = pytest.mark.heavy

SMALL = {"epochs": 10, "hidden_size": 8, "qubits": 2, "bidirectional": False}
RNG = np.random.default_rng(0)
SLOPES = RNG.uniform(0.5, 2, 47) * (-1) ** np.arange(47)
X = [slope * np.arange(5 + i % 7) + RNG.normal(0, 0.1, 5 + i % 7) for i, slope in enumerate(SLOPES)]
Y = np.where(SLOPES > 0, "up", "down")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    # One check wants an R² over 0.5 from one step among ten, which takes the default qubits.
    [QLSTMClassifier(**SMALL), QLSTMRegressor(epochs=40, bidirectional=False)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.one_in(2)
def test_it_passes_scikit_learns_checks(model):
    results = check_estimator(model, on_fail=None)
    assert len(results) > 40
    others = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    others.pop("check_array_api_input", None)  # it skips itself without SCIPY_ARRAY_API
    assert others == {}
    check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.fixture
def compilations():
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.slow
def test_folds_and_candidates_share_one_compilation_and_leave_nothing(
    compilations, tmp_path, monkeypatch, capsys
):
    def own(inputs, weights):
        qml.AngleEmbedding(inputs, wires=range(2))
        qml.RY(weights[0], wires=0)
        return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]

    monkeypatch.chdir(tmp_path)
    model = QLSTMClassifier(circuit=qj.Circuit(own, 2, (1,), weight_range=(0, 0.1)), **SMALL)
    pipeline = make_pipeline(FunctionTransformer(lambda xs: [x - x[0] for x in xs]), model)
    clone(pipeline).fit(X, Y).predict(X)
    assert compilations
    compilations.clear()

    assert cross_val_score(pipeline, X, Y, cv=4).mean() > 0.95
    search = GridSearchCV(model, {"learning_rate": [1e-9, 0.02], "epochs": [3, 5]}, cv=3).fit(X, Y)
    assert search.best_params_["learning_rate"] == 0.02
    assert compilations == []
    assert list(tmp_path.iterdir()) == []
    assert capsys.readouterr() == ("", "")


def test_it_is_the_task_with_the_same_defaults(tmp_path):
    model = QLSTMRegressor(random_state=3, settings={"clip_norm": 0.5}, **SMALL).fit(X, SLOPES)
    data = {"train": (X, SLOPES), "test": (X[:5], SLOPES[:5])}
    run = qj.train("sequences", data, out=tmp_path / "run", seed=3, clip_norm=0.5, **SMALL)
    np.testing.assert_allclose(model.predict(X), run.predict(X)["value"], atol=1e-3)
    assert len(model.history_) == 10
    usual = tasks.resolve("sequences")
    for name, value in QLSTMRegressor().get_params().items():
        assert name == "random_state" or value is None or value == getattr(usual, name)


def test_every_form_of_x_gives_the_same_and_a_pickle_does_too():
    table = np.stack([x[:5] for x in X])
    model = QLSTMClassifier(**SMALL).fit(table[..., None], Y)
    wanted, copy = model.predict_proba(table[..., None]), pickle.loads(pickle.dumps(model))
    for form in (
        table,
        list(table),
        tuple(table),
        np.pad(table, [(0, 0), (0, 3)], constant_values=np.nan),
        np.ma.masked_equal(np.pad(table, [(0, 0), (0, 3)], constant_values=99), 99),
    ):
        np.testing.assert_array_equal(copy.predict_proba(form), wanted)
    assert (model.n_features_in_, list(model.predict(X[:2]))) == (1, ["up", "down"])


def test_time_on_the_last_axis_is_refused_until_it_is_named():
    first = np.stack([x[:5] for x in X])[..., None]
    last = first.swapaxes(1, 2)
    for form in (last, list(last), last.tolist()):
        with pytest.raises(qj.InputError, match="1 step of 5 features; give time_axis=2"):
            QLSTMClassifier(**SMALL).fit(form, Y)
    np.testing.assert_array_equal(
        QLSTMClassifier(time_axis=2, **SMALL).fit(last, Y).predict_proba(last),
        QLSTMClassifier(**SMALL).fit(first, Y).predict_proba(first),
    )


def test_columns_go_by_their_names():
    frames = [pd.DataFrame({"level": x, "step": np.arange(len(x))}) for x in X]
    mixed = [frame.iloc[:, :: (-1) ** i] for i, frame in enumerate(frames)]
    model = QLSTMClassifier(**SMALL).fit(frames, Y)
    wanted = model.predict_proba([frame.to_numpy() for frame in frames])
    np.testing.assert_array_equal(model.predict_proba(mixed[1:2]), model.predict_proba(frames[1:2]))
    np.testing.assert_array_equal(clone(model).fit(mixed, Y).predict_proba(mixed), wanted)
    with pytest.raises(qj.InputError, match=r"X\[0\] has the columns 'level', 'hour'"):
        model.predict([frames[0].rename(columns={"step": "hour"})])
    with pytest.raises(qj.InputError, match="pass a list"):
        model.predict(frames[0])

    table = pd.DataFrame([x[:5] for x in X])
    model = QLSTMClassifier(random_state=2**32 - 1, **SMALL).fit(table, Y)
    np.testing.assert_array_equal(
        model.predict_proba(table.iloc[:, ::-1]), model.predict_proba(table)
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"random_state": 2**32}, "from 0 to 4294967295"),
        ({"time_axis": 0}, "must be 1 or 2"),
        ({"qubits": 0}, "qubits is 0"),
        ({"settings": {"epochs": 3}}, "give it as epochs="),
        ({"settings": {"nprocs": 2}}, "cannot hold nprocs; leave it out"),
        ({"settings": {"patiense": 2}}, "did you mean 'patience'"),
    ],
)
def test_a_bad_parameter_is_refused_on_fitting(parameters, message):
    with pytest.raises(qj.InputError, match=message):
        QLSTMClassifier(**parameters).fit(X, Y)
