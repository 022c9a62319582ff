"""Several targets, a lead, the chaotic series, and the published benchmark's preset."""

import json

import fellner
import jax
import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from flax import nnx
from forecasting import future, prepared
from scipy.integrate import solve_ivp

import qlstm_jax as qj
from qlstm_jax import cli, tasks
from qlstm_jax.data.datasets.builtin_series import generate
from qlstm_jax.tasks.architecture import Architecture
from qlstm_jax.training.weights import Skeleton

ROWS = np.arange(100.0)
DAYS = pd.date_range("2024-01-01", periods=100)
FRAME = pd.DataFrame({"day": DAYS, "a": ROWS, "b": 500 - 10 * ROWS, "c": np.sin(ROWS)})
SMALL = {"cell": "lstm", "hidden_size": 2, "window": 4, "epochs": 1}


def read(data=FRAME, preset=None, **settings):
    return tasks.load("forecast", data, tasks.resolve("forecast", preset, **settings))


def prepare(data=FRAME, preset=None, **settings):
    return prepared(data, preset, **settings)


@pytest.mark.parametrize(
    ("settings", "targets", "features"),
    [
        ({"target": "all"}, "abc", ""),
        ({"target": "ALL", "features": ["b"]}, "ac", "b"),
        ({"target": ["C", 2, "c"], "features": ["a", "b"]}, "ca", "b"),
        ({"target": ["b"]}, "b", ""),
    ],
)
def test_targets_come_first_by_name_by_number_or_all(settings, targets, features):
    series = read(**settings)
    assert (series.names, series.targets) == (list(targets + features), len(targets))
    np.testing.assert_allclose(series.values, FRAME[series.names])


def test_a_column_called_all_wins_and_one_target_stays_a_string(capsys):
    assert read(FRAME.rename(columns={"b": "all"}), target="all").names == ["all"]
    assert tasks.resolve("forecast", target=["b"]).target == "b"
    flags = ["--target", "z", "lorenz", "--target", "x", "--json"]
    assert cli.execute(["inspect", "forecast", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["targets"] == ["z", "x"]
    with pytest.raises(qj.InputError, match=r"henon has no column 'z'.* 1 'x', 2 'y'"):
        read("henon", target="z")


def test_a_lead_skips_steps_and_no_two_parts_share_a_target():
    _, splits = prepare(target=["a", "b"], window=4, lead=5, horizon=2, scaling="changes")
    for split, (first, last) in zip(splits, [(8, 69), (70, 84), (85, 99)], strict=True):
        (a, b), newest = future(split).T, split.values(split.rows().past)[:, -1, 0]
        np.testing.assert_allclose(a, newest + np.array([[5], [6]]))
        np.testing.assert_allclose(b, 500 - 10 * a, atol=1e-9)
        assert (a[0, 0], a[-1, -1]) == pytest.approx((first, last))
    with pytest.raises(qj.InputError, match="--horizon 1 from --lead 80"):
        prepare(target="a", window=4, lead=80)


@pytest.mark.parametrize(("scaling", "unit"), [("changes", 1), ("zero-one", 69)])
def test_each_target_counts_in_its_own_unit_and_its_gaps_do_not(scaling, unit):
    gappy = FRAME.assign(b=FRAME["b"].mask(ROWS == 99))
    task, splits = prepare(gappy, target=["a", "b"], window=4, lead=3, scaling=scaling)
    found = task.baselines(splits)
    # Persistence is 3 short in each of a's 15 rows, and 30 over in each of b's 14.
    wanted = {"loss": (3 / unit) ** 2, "mae": (15 * 3 + 14 * 30) / 29, "mase": 3}
    wanted["scaled_mse"] = 9 / ROWS[:70].var()
    del found["persistence"]["smape"]
    assert found["persistence"] == pytest.approx(wanted | {"rmse": (12_735 / 29) ** 0.5})
    assert found["linear"]["rmse"] < 1e-6
    exact = splits.test.collate(np.arange(15))["targets"]
    assert task.metrics(splits.test, {"scaled": exact}, 0)["rmse"] < 1e-3


@pytest.mark.heavy
@pytest.mark.parametrize(("lead", "steps"), [(1, 3), (4, 2)])
@pytest.mark.one_in(2)
def test_a_run_predicts_evaluates_and_draws_each_target(tmp_path, lead, steps):
    settings = SMALL | {"target": ["b", "a"], "horizon": 2, "lead": lead}
    run = qj.load(qj.train("forecast", FRAME, out=tmp_path, **settings).path, data=FRAME)
    table = run.predict(steps=steps)
    assert list(table) == ["step", "date", "target", "forecast"]
    assert list(table["step"]) == list(np.arange(lead, lead + steps).repeat(2))
    assert list(table["date"]) == list(DAYS[-1] + pd.to_timedelta(table["step"], "D"))
    assert list(table["target"]) == ["b", "a"] * steps
    b, a = table["forecast"].to_numpy().reshape(-1, 2).T
    assert np.abs(b + 490).max() < 100 and np.abs(a - 99).max() < 10
    assert run.predict(FRAME[["c", "a", "day", "b"]], steps=steps).equals(table)
    with pytest.raises(qj.InputError, match="with 1 to forecast"):
        run.evaluate(FRAME, target="a")
    assert run.plot("forecast", target=2).axes[1].get_ylabel() == "a"
    if lead > 1:
        with pytest.raises(qj.InputError, match="the steps before its --lead"):
            run.predict(steps=3)


def test_the_chaotic_series_obey_their_equations():
    (x, y), u, lorenz = generate("henon").T, generate("mackey-glass"), generate("lorenz")
    assert (len(x), len(u), len(lorenz)) == (1000, 1000, 1000)
    np.testing.assert_allclose(x[1:], 1 - 1.4 * x[:-1] ** 2 + y[:-1], atol=1e-7)
    np.testing.assert_allclose(y[1:], 0.3 * x[:-1], atol=1e-7)
    rest = 2 * u[:-18] / (1 + u[:-18] ** 10)  # where x would settle if its past stood still
    np.testing.assert_allclose(u[18:], rest + (u[17:-1] - rest) * np.exp(-0.1), atol=1e-6)

    def slope(_, p):
        return 10 * (p[1] - p[0]), p[0] * (28 - p[2]) - p[1], p[0] * p[1] - 8 / 3 * p[2]

    for row in range(0, 999, 111):
        exact = solve_ivp(slope, (0, 0.03), lorenz[row], rtol=1e-10).y[:, -1]
        np.testing.assert_allclose(lorenz[row + 1], exact, atol=2e-3)


def test_the_benchmarks_circuit_is_the_published_one():
    def published(x, weights):
        for i in range(3):
            qml.Hadamard(i), qml.RY(np.arctan(x[i]), i), qml.RZ(np.arctan(x[i] ** 2), i)
        for layer in weights:
            [qml.CNOT([i % 3, (i + 1) % 3]) for i in range(6)]
            [qml.Rot(*layer[i], wires=i) for i in range(3)]
        return [qml.expval(qml.Z(i)) for i in range(3)]

    rng, device = np.random.default_rng(0), qml.device("default.qubit")
    given = rng.normal(size=3), rng.normal(size=(2, 3, 3))
    ours, theirs = (qml.QNode(f, device)(*given) for f in (qj.circuits.fellner(3, 2).fn, published))
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    ("series", "model", "count"),
    [("mackey-glass", "qlstm", 149), ("henon", "qlstm", 154), ("henon", "enhanced", 380)],
)
def test_the_preset_has_the_published_sizes_scale_and_split(series, model, count):
    task, splits = prepare(series, "fellner", lead=4, **fellner.MODELS[model])
    weights = Skeleton.split(Architecture(task, None).blank)[0]
    assert sum(weight.size for weight in weights.values()) == count
    assert list(map(len, splits)) == [595, 199, 199]  # 60, 20 and 20% of the windows
    inputs = splits.train.collate(np.arange(595))["inputs"]
    assert (inputs.min(), inputs.max()) == (0, 1)


def test_linear_maps_start_as_pytorchs_do():
    task, _ = prepare("henon", "fellner", **fellner.MODELS["enhanced"])
    weights = Skeleton.split(Architecture(task, None).first(0))[0]
    inputs = {"head": 8, "input_map": 10, "recurrent_kernel": 10, "readout": 6}
    for part, n in inputs.items():
        drawn = np.concatenate([np.ravel(w) for name, w in weights.items() if part in name])
        assert 0.8 < np.abs(drawn).max() * n**0.5 <= 1
    assert max(np.max(w) for name, w in weights.items() if "circuits" in name) > 6
    with pytest.raises(qj.InputError, match="3 inputs leave none of 3; raise --qubits"):
        Architecture(prepare("lorenz", "fellner", qubits=3)[0], None)


@pytest.mark.heavy
def test_the_pytorch_loop_that_is_timed_is_the_same_model():
    import torch
    from results import time_studies

    task, splits = prepare("mackey-glass", "fellner")
    ours, theirs = Architecture(task, None).first(0), time_studies.TorchQLSTM()
    angles = np.array(ours.rnn.cells[0].circuits.weights[...])
    state = {f"circuits.{i}.weights": one for i, one in enumerate(angles)}
    state |= {"head.weight": np.array(ours.head.kernel[...]).T, "head.bias": ours.head.bias[...]}
    theirs.load_state_dict({name: torch.tensor(np.array(x)) for name, x in state.items()})
    inputs = splits.val.collate(np.arange(5))["inputs"]
    found = jax.device_get(nnx.jit(lambda model: model(inputs))(ours))
    np.testing.assert_allclose(found, theirs(torch.tensor(inputs)).detach(), atol=1e-5)


@pytest.mark.heavy
def test_the_script_prints_the_median_of_each_study(tmp_path, capsys):
    flags = "--models qlstm --series henon --windows 4 --leads 2 --seeds 3 --epochs 2 --out"
    fellner.main([*flags.split(), str(tmp_path)])
    losses = sorted(qj.load(run).summary["test"]["loss"] for run in tmp_path.glob("*/seed-*"))
    assert f"| qlstm | henon | 4 | 2 | 3 | {losses[1]:.2e} (" in capsys.readouterr().out
