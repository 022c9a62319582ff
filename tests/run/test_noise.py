"""Runs under a ``qml.NoiseModel``, and their evaluation on PennyLane's devices."""

import json
import re
import runpy
import shutil

import numpy as np
import pennylane as qml
import pytest

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.run import user_objects

pytestmark = pytest.mark.heavy

SOURCE = """
import pennylane as qml
import qlstm_jax as qj

def reading(p):
    noise = qml.noise.partial_wires(qml.BitFlip, p)
    return qml.NoiseModel({}, meas_map={qml.noise.meas_eq(qml.expval): noise})

model, other, rates = reading(0.1), reading(0.1001), qj.Noise(readout_error=0.1)
misses = qml.NoiseModel({qml.noise.op_eq(qml.SX): qml.noise.partial_wires(qml.BitFlip, 0.1)})
clean = qj.Circuit(qj.circuits.chain(2).fn, 2, (1, 2))
noisy = clean.with_noise(model)
"""
SMALL = {"window": 3, "hidden_size": 4, "epochs": 1, "refit": False}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    path = tmp_path_factory.mktemp("noise")
    (path / "noise.py").write_text(SOURCE)
    return path


@pytest.fixture(scope="module")
def names(home):
    return runpy.run_path(str(home / "noise.py"))


@pytest.fixture(scope="module")
def noisy(home):
    """It trained under flips of the read-out, which ``readout_error`` gives independently."""
    spec = f"{home}/noise.py:model"
    return qj.train("forecast", "sine", out=home / "noisy", noise=spec, **SMALL)


def answer(capsys, *words):
    assert cli.execute([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_evaluate_takes_any_noise_in_place_of_the_runs(noisy, home, capsys):
    trained, run = noisy.summary["test"]["loss"], qj.load(noisy.path)
    by_rate = answer(capsys, "evaluate", run.path, "--noise", f"{home}/noise.py:rates")["loss"]
    assert by_rate == pytest.approx(trained, rel=1e-5)
    assert run.evaluate(noise="none")["loss"] != pytest.approx(trained, rel=1e-3)


def test_a_run_asks_for_its_model_and_knows_it(noisy, home, names):
    with pytest.raises(qj.InputError, match=r"own noise model \(it was .*noise.py:model"):
        qj.load(noisy.path).predict()
    with pytest.raises(qj.InputError, match="pass it again"):
        qj.load(noisy.path).resume(2)
    qj.load(noisy.path, noise=names["model"])
    for wrong in (names["other"], "none"):
        with pytest.raises(qj.InputError, match="other values than the run's noise model"):
            qj.load(noisy.path, noise=wrong)
    with pytest.raises(qj.InputError, match="add --noise none"):
        noisy.evaluate(depolarizing=0.1)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"noise": "noise.py:misses"}, "matches any gate"),
        ({"noise": "noise.py:modle"}, "did you mean 'model'"),
        ({"noise": "noise.py"}, "FILE.py:NAME"),
        ({"noise": 0.1}, "noise is a float"),
        ({"noise": "noise.py:model", "depolarizing": 0.1}, "in one place"),
        ({"noise": "noise.py:model", "circuit": "noise.py:noisy"}, "in one place"),
    ],
)
def test_wrong_noise_is_refused_before_training(home, monkeypatch, given, message):
    monkeypatch.chdir(home)
    with pytest.raises(qj.InputError, match=message):
        qj.train("forecast", "sine", out="refused", **given)
    assert not (home / "refused").exists()


def test_chens_cell_takes_a_model_with_several_features(names):
    given = {"cell": "chen", "qubits": 3, "hidden_size": 1, "noise": names["model"]}
    assert user_objects.separate("forecast", None, None, given)[1].noise is not None


@pytest.mark.slow
def test_it_resumes_as_a_run_with_the_same_rates_does(noisy, home, tmp_path, capsys):
    shutil.copytree(noisy.path, tmp_path / "run")
    flags = "--noise", f"{home}/noise.py:model"
    resumed = answer(capsys, "resume", tmp_path / "run", "--epochs", 2, *flags)
    rates = qj.train("forecast", "sine", out=tmp_path / "rates", readout_error=0.1, **SMALL)
    assert resumed["test"]["loss"] == pytest.approx(rates.resume(2).summary["test"]["loss"], 1e-3)
    for command in ("predict", "circuits", "diagnose"):
        answer(capsys, command, tmp_path / "run", *flags)
    assert not answer(capsys, "report", tmp_path / "run", *flags)["left_out"]
    assert answer(capsys, "report", tmp_path / "run")["left_out"]
    with pytest.raises(qj.InputError, match="trained under other noise"):
        qj.load(rates.path, noise=flags[1])


@pytest.mark.slow
def test_a_circuit_may_bring_its_model(names, tmp_path, capsys):
    def train(circuit):
        return qj.train("forecast", "sine", out=tmp_path, circuit=circuit, **SMALL)

    loss = train(names["noisy"]).summary["test"]["loss"]
    assert qj.load(tmp_path, circuit=names["noisy"]).evaluate()["loss"] == pytest.approx(loss)
    assert train(names["noisy"]).summary["finished"]
    with pytest.raises(qj.InputError, match="with another noise model"):
        train(names["clean"].with_noise(names["other"]))
    capsys.readouterr()
    other = qj.load(tmp_path, circuit=names["clean"]).evaluate(noise=names["other"])
    assert other["loss"] != loss
    assert "not the noise model that the run trained under" in capsys.readouterr().err


@pytest.mark.slow
def test_a_study_tells_models_apart_and_leaves_them_out_of_classical_rows(names, tmp_path):
    def study(*models, **more):
        vary = {"noise": models}
        return qj.study("forecast", "sine", out=tmp_path, seeds=1, vary=vary, **more, **SMALL)

    study(None, names["model"], controls=True)
    study(names["other"])
    runs = [qj.load(path.parent) for path in tmp_path.glob("*/run.json")]
    assert [run.settings.noise for run in runs if run.settings.classical] == [None, None]
    assert len(qj.compare(tmp_path).table) == len(runs) + len(runs[0].summary["baselines"])


def test_a_noisy_device_gets_the_batches_that_were_stated(noisy, names, capsys):
    device = qml.add_noise(qml.device("default.mixed", wires=["a", "b", "c"]), names["model"])
    run, batches = qj.load(noisy.path), []
    capsys.readouterr()
    with qml.Tracker(device, lambda **_: batches.append(capsys.readouterr().err)) as tracker:
        figures = run.evaluate(noise="none", pennylane_device=device)
    assert figures["loss"] == pytest.approx(noisy.summary["test"]["loss"], rel=1e-5)
    stated = re.search(r"get (\d+) executions without shots, in (\d+) batches", batches[0])
    assert tuple(map(int, stated.groups())) == (
        tracker.totals["executions"],
        tracker.totals["batches"],
    )
    assert tracker.totals["batches"] % SMALL["window"] == 0
    assert tracker.totals["executions"] >= 4 * 10 * tracker.totals["batches"]


@pytest.mark.slow
@pytest.mark.parametrize("given", [{"noise": "none"}, {}])
def test_aer_takes_a_run_but_not_its_channels(noisy, given, capsys):
    from qiskit_aer.noise import NoiseModel

    flips = NoiseModel()
    flips.add_all_qubit_readout_error([[0.9, 0.1], [0.1, 0.9]])
    aer = qml.device("qiskit.aer", wires=2, noise_model=flips)
    if not given:
        with pytest.raises(qj.InputError, match="leave the noise to the device"):
            noisy.evaluate(pennylane_device=aer, shots=10)
        return
    with pytest.raises(qj.InputError, match="gives no exact values"):
        noisy.evaluate(pennylane_device=aer, **given)
    with qml.Tracker(aer) as tracker:
        loss = noisy.evaluate(pennylane_device=aer, shots=4000, **given)["loss"]
    assert f"get {tracker.totals['executions']:,} executions of 4,000" in capsys.readouterr().err
    ours = [noisy.evaluate(shots=4000, seed=seed)["loss"] for seed in range(8)]
    assert abs(loss - np.mean(ours)) < 6 * np.std(ours)
    assert abs(loss - noisy.evaluate(noise="none")["loss"]) > 6 * np.std(ours)


@pytest.mark.slow
def test_nothing_is_sent_after_a_device_fails(noisy):
    class Broken(qml.devices.DefaultMixed):
        calls = 0

        def execute(self, circuits, execution_config=None):
            Broken.calls += 1
            raise ConnectionError("the queue is closed")

    with pytest.raises(qj.TrainingError, match="ConnectionError: the queue is closed"):
        noisy.evaluate(pennylane_device=Broken())
    assert Broken.calls == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pennylane_device": qml.device("default.mixed", wires=1)}, "give it 2 wires"),
        ({"pennylane_device": qml.device("default.mixed"), "shots": 9, "seed": 1}, "seed cannot"),
        ({"pennylane_device": qml.devices.DefaultMixed}, "what qml.device"),
    ],
)
def test_a_wrong_device_is_refused(noisy, given, message):
    with pytest.raises(qj.InputError, match=message):
        noisy.evaluate(**given)


@pytest.fixture(scope="module")
def study(home):
    vary = {"cell": ["qlstm", "lstm"]}
    qj.study("forecast", "sine", out=home / "study", seeds=2, vary=vary, **SMALL)
    return home / "study"


def test_robustness_has_the_figure_that_evaluate_gives(noisy, tmp_path):
    found = qj.robustness(noisy, vary={"readout_error": [0.1, 0]}, noise="none")
    wanted = [noisy.summary["test"]["rmse"], noisy.evaluate(noise="none")["rmse"]]
    columns = ["readout_error=0.1", "readout_error=0"]
    np.testing.assert_allclose(found.table.loc["qlstm", columns].astype(float), wanted, rtol=1e-5)
    linear = noisy.summary["baselines"]["linear"]["rmse"]
    assert found.table.loc["linear", columns].tolist() == [linear, linear]
    line = found.plot().axes[0].lines[0]
    np.testing.assert_allclose(line.get_xydata(), [[0, wanted[1]], [0.1, wanted[0]]], rtol=1e-5)


@pytest.mark.slow
def test_robustness_over_a_studys_seeds(study, home, tmp_path, capsys):
    noise = f"{home}/noise.py:model"
    found = answer(capsys, "robustness", study, "--vary", "shots=10,exact", "--noise", noise)
    runs = [qj.load(study / f"cell-qlstm_seed-{seed}") for seed in (0, 1)]
    wanted = [run.evaluate(shots=10, readout_error=0.1)["rmse"] for run in runs]
    row, lstm = found["table"]["qlstm"], found["table"]["lstm"]
    assert row["shots=10"] == pytest.approx(np.mean(wanted), rel=1e-4)
    assert row["shots=10_std"] == pytest.approx(np.std(wanted, ddof=1), rel=1e-3)
    assert lstm["shots=10"] == lstm["shots=exact"] == qj.compare(study).table.loc["lstm", "rmse"]
    result = qj.robustness(study, vary={"noise": [None, qj.Noise(readout_error=0.1)]})
    assert result.table.loc["qlstm", "noise=#2"] == pytest.approx(row["shots=exact"], rel=1e-4)
    for ending in (".csv", ".md", ".tex", ".png", ".html") * 2:  # each may replace the last
        assert result.save(tmp_path / f"out{ending}").stat().st_size


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"vary": {"qubits": [2]}}, "one of shots, depolarizing"),
        ({"vary": {"shots": [10], "depolarizing": [0]}}, "one of shots, depolarizing"),
        ({"vary": {"shots": 10}}, "a list of values"),
        ({"vary": {"shots": [10]}, "shots": 5}, "both set and varied"),
        ({"vary": {"depolarizing": [0, 2]}}, "from 0 to 1"),
        ({"vary": {"shots": [10, "all"]}}, "or 'exact'"),
        ({"vary": {"shots": [10]}}, "own noise model.*test without it by"),
    ],
)
def test_a_wrong_axis_is_refused(noisy, given, message):
    with pytest.raises(qj.InputError, match=message):
        qj.robustness(noisy, **given)
