"""``train``, ``load`` and ``Run`` on the real classifier, kept tiny."""

import json
import re
import shutil

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from run.outcomes import contents, outcome, stop_after

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.run.fitting import Job
from qlstm_jax.storage import checkpoints
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.tasks import resolve

pytestmark = pytest.mark.heavy


@pytest.fixture
def copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.path, tmp_path / "a copy")


def edit_record(path, **changes):
    record = json.loads((path / "run.json").read_text())
    (path / "run.json").write_text(json.dumps(record | changes))


def test_a_run_learns_and_reports_from_its_best_epoch(tiny_run):
    summary, history = tiny_run.summary, tiny_run.history
    assert [line["epoch"] for line in history] == [1, 2, 3, 4]
    assert {"seconds", "train_loss", "val_loss", "accuracy", "f1"} <= history[0].keys()
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert summary["best_epoch"] == min(history, key=lambda line: line["val_loss"])["epoch"]
    assert summary["test"] == qj.load(tiny_run.path).evaluate()
    assert (summary["run"], summary["finished"]) == (str(tiny_run.path), True)
    assert summary["baselines"]
    assert summary["parameters"]["in_circuits"] == 4 * 2 + 2


def test_an_interrupted_run_moves_and_resumes_bit_for_bit(
    tiny_run, tiny_reviews, tiny_settings, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "classify-1").mkdir(parents=True)
    frame, config = pd.read_csv(tiny_reviews), dict(jax.config.values)
    with pytest.raises(KeyboardInterrupt):
        qj.train("classify", frame, callback=stop_after(2), **tiny_settings)
    assert "classify-2', data=...).resume()" in capsys.readouterr().err

    run = qj.load((tmp_path / "runs" / "classify-2").rename(tmp_path / "moved"))
    assert (run.summary["finished"], len(run.history)) == (False, 2)
    with pytest.raises(qj.InputError, match="trained on a DataFrame"):
        run.resume()
    assert outcome(run.resume(data=frame)) == outcome(tiny_run)
    assert dict(jax.config.values) == config

    run.resume(epochs=6)
    assert "stretched from 4 to 6 epochs" in capsys.readouterr().err
    assert (len(run.history), qj.load(run.path).settings.epochs) == (6, 6)
    assert run.summary["compile_seconds"] == 0
    assert run.evaluate() == run.summary["test"] != tiny_run.summary["test"]


def test_no_file_names_the_folder(tiny_run):
    files = contents(tiny_run.path)
    assert any("checkpoints" in file.parts for file in files)
    name = tiny_run.path.parent.name.encode()
    assert [file for file, content in files.items() if name in content] == []


def test_a_run_with_no_checkpoint_starts_again(tiny_run, copy):
    shutil.rmtree(copy / "checkpoints")
    with pytest.raises(qj.InputError, match="no checkpoint yet"):
        qj.load(copy).predict(text="superb")
    assert outcome(qj.load(copy).resume()) == outcome(tiny_run)


def test_resuming_a_finished_run_changes_nothing(copy, capsys):
    before = contents(copy)
    qj.load(copy).resume()
    assert "has finished" in capsys.readouterr().err
    assert contents(copy) == before


def test_a_run_loads_and_resumes_under_another_engine(tiny_run, copy):
    run = qj.load(copy, engine="polynomial")
    assert run.evaluate() == pytest.approx(tiny_run.summary["test"], abs=1e-4)
    assert run.resume(epochs=5).summary["engine"] == "polynomial"
    assert run.history[:4] == tiny_run.history
    assert run.history[4]["val_loss"] == pytest.approx(run.history[3]["val_loss"], abs=0.2)


def test_a_run_trained_on_a_gpu_opens_without_one(tiny_run, copy):
    edit_record(copy, settings=vars(tiny_run.settings) | {"device": "gpu"})
    assert qj.load(copy).draw() == tiny_run.draw()


def test_changed_data_is_refused_and_moved_data_is_accepted(tiny_run, tiny_reviews, copy, tmp_path):
    path = tmp_path / "reviews.csv"
    edit_record(copy, data_path=str(path))
    with pytest.raises(qj.InputError, match=r"is gone; .* --data"):
        qj.load(copy).resume(epochs=5)
    path.write_text(tiny_reviews.read_text().replace("awful", "dire", 1))
    for use in (qj.load(copy).resume, qj.load(copy).evaluate):
        with pytest.raises(qj.InputError, match="the data has changed"):
            use()
    assert qj.load(copy).settings.epochs == 4
    assert qj.load(copy, data=tiny_reviews).evaluate() == tiny_run.summary["test"]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda run: run.resume(epochs=2), "has reached epoch 4; give the new total"),
        (lambda run: run.resume(hidden_size=9), "cannot change hidden_size"),
        (lambda run: run.resume(patiense=9), "did you mean 'patience'"),
        (lambda run: run.resume(optimizer=optax.sgd(0.1)), "uses the optimiser adam"),
        (lambda run: run.resume(circuit="mine.py:c"), "uses the preset circuit chain"),
        (lambda run: run.evaluate(shots=0), "shots"),
        (lambda run: run.evaluate(shots="many"), "a whole number, or 'exact'"),
        (lambda run: run.evaluate(seed=1), "give shots too"),
        (lambda run: run.evaluate(depolarizing=2), "from 0 to 1"),
        (lambda run: run.predict("a.csv", text="b"), "not both"),
        (lambda run: run.predict(), "nothing to predict on"),
        (lambda run: run.predict(text=["a", float("nan")]), "text holds a float"),
    ],
)
def test_misuse_of_a_run_is_refused_and_changes_nothing(copy, use, message):
    before = contents(copy)
    with pytest.raises(qj.InputError, match=message):
        use(qj.load(copy))
    assert contents(copy) == before


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: edit_record(path, format=99, settings=7), "format version 99.*upgrade"),
        (lambda path: edit_record(path, format=None), "run.json is damaged"),
        (lambda path: edit_record(path, settings={"epochs": "x"}), "run.json is damaged"),
        (lambda path: (path / "run.json").write_text("{"), "run.json is damaged"),
        (lambda path: (path / "run.json").unlink(), "there is no run in"),
        (lambda path: (path / "fitted.json").write_text(""), "fitted.json is damaged"),
    ],
)
def test_a_folder_that_cannot_be_read_is_refused(copy, harm, message):
    harm(copy)
    with pytest.raises(qj.InputError, match=message):
        qj.load(copy).predict(text="superb")


def test_train_overwrites_nothing(tiny_reviews, copy, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "fitted.json").write_text("mine")
    before = contents(tmp_path)
    for out, message in [(copy, "already holds a run"), (tmp_path / "mine", "not an empty folder")]:
        with pytest.raises(qj.InputError, match=message):
            qj.train("classify", tiny_reviews, out=out)
    assert contents(tmp_path) == before


def test_a_folder_whose_making_was_killed_can_be_used_again(tiny_run, tmp_path):
    folder, record = RunFolder(tmp_path), RunFolder(tiny_run.path).read_record()
    with folder.created(record, {}):
        (tmp_path / "run.json").rename(tmp_path / "run.json.tmp")
        folder.check_unused()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"embeddings": "missing.txt"}, "missing.txt"),
        ({"engine": "unitary", "depolarizing": 0.1}, "unitary engine cannot"),
        ({"circuit": lambda inputs, weights: []}, "wrap your function"),
        ({"circuit": "custom"}, "the object itself"),
        ({"optimizer": optax.adam}, "an Optax transformation such as"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.1}, "learning_rate has no effect"),
    ],
)
def test_bad_input_leaves_no_folder(tiny_reviews, tmp_path, given, message):
    with pytest.raises(qj.InputError, match=message):
        qj.train("classify", tiny_reviews, out=tmp_path / "run", hidden_size=4, **given)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_an_own_optimiser_in_float64_is_asked_for_again_and_checked(tiny_reviews, tmp_path):
    settings = {"cell": "lstm", "pooling": "last", "hidden_size": 2, "precision": "float64"}
    run = qj.train(
        "classify", tiny_reviews, out=tmp_path, epochs=1, optimizer=optax.sgd(0.1), **settings
    )
    assert (run.summary["engine"], run.settings.optimizer) == ("none", "custom")
    best = checkpoints.restore(tmp_path / "checkpoints").best
    assert {array.dtype for array in best.values()} == {np.dtype("float64")}
    assert not jax.config.jax_enable_x64
    with pytest.raises(qj.InputError, match="is classical"):
        run.draw()
    with pytest.raises(qj.InputError, match="used its own optimiser"):
        qj.load(tmp_path).resume(epochs=2)
    with pytest.raises(qj.InputError, match="does not update as"):
        qj.load(tmp_path).resume(epochs=2, optimizer=optax.sgd(0.2))
    assert len(qj.load(tmp_path, optimizer=optax.sgd(0.1)).resume(epochs=2).history) == 2


CIRCUIT_FILE = """
import pathlib, pennylane as qml, qlstm_jax as qj
pathlib.Path(__file__).with_suffix(".ran").touch()

def fn(inputs, weights):
    qml.RX(inputs[0], 0)
    qml.RY(weights[0], 0)
    return [qml.expval(qml.Z(0))]

def twisted(inputs, weights):
    return fn(2 * inputs, weights)

mine, other = (qj.Circuit(f, n_qubits=1, weight_shape=(1,)) for f in (fn, twisted))
"""


def test_an_own_circuit_is_asked_for_again_and_never_run_unasked(tiny_reviews, tmp_path):
    source, out = tmp_path / "mine.py", tmp_path / "run"
    source.write_text(CIRCUIT_FILE)
    settings = {"epochs": 1, "hidden_size": 2, "pooling": "last", "freeze_circuits": True}
    run = qj.train("classify", tiny_reviews, out=out, circuit=f"{source}:mine", **settings)
    fixed = run.summary["parameters"]["fixed"] - run.model.embed.scale.size
    assert (run.settings.qubits, fixed) == (1, 2 * 4)  # an angle for each direction and gate

    source.with_suffix(".ran").unlink()
    with pytest.raises(qj.InputError, match="pass it again with --circuit"):
        qj.load(out)
    assert not source.with_suffix(".ran").exists()
    with pytest.raises(qj.InputError, match="other values"):
        qj.load(out, circuit=f"{source}:other")
    assert qj.load(out, circuit=f"{source}:mine").evaluate() == run.summary["test"]


def test_evaluation_under_noise_with_shots_and_on_another_device(tiny_run, tiny_reviews):
    few = pd.read_csv(tiny_reviews).head(2)

    def loss(**how):
        return tiny_run.evaluate(few, **how)["loss"]

    exact = loss()
    assert loss(pennylane_device="lightning.qubit") == pytest.approx(exact, abs=1e-4)
    assert loss(shots=20, seed=1) == loss(shots=20, seed=1) != loss(shots=20, seed=2)
    assert abs(loss(readout_error=0.4) - exact) > 1e-3


@pytest.mark.parametrize("engine", ["auto", "polynomial"])
def test_the_whole_training_step_lowers_for_cuda(tiny_reviews, tiny_settings, engine):
    settings = resolve("classify", engine=engine, **tiny_settings)
    job = Job("classify", settings, tasks.load("classify", tiny_reviews, settings))
    step, arguments = job.trainer.step.jitted, job.trainer.arguments()
    program = jax.export.export(step, platforms=["cuda"])(*arguments).mlir_module()

    assert program.count("stablehlo.while") >= 2  # forward and backward in time
    assert re.search(r"dot_general.*HIGHEST, HIGHEST", program)
    targets = set(re.findall(r"custom_call @(\w+)", program))
    assert not [target for target in targets if "callback" in target or "qlstm_" in target]
    # The same search does find the kernel where it belongs.
    assert re.search(r"custom_call @qlstm_", step.lower(*arguments).as_text())


def test_a_files_learning_rate_is_not_ignored_beside_an_own_optimiser(tiny_reviews, tmp_path):
    (config := tmp_path / "settings.toml").write_text("learning_rate = 0.5")
    with pytest.raises(qj.InputError, match="learning_rate has no effect"):
        qj.train("classify", tiny_reviews, config=config, optimizer=optax.sgd(0.1))
