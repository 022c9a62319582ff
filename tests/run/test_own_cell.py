"""The user's own cell in runs and studies: what reaches it, and how it is told from others."""

import functools
import json
import random
import shutil
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from flax import nnx
from generate import store_runs

import qlstm_jax as qj
from qlstm_jax import cli, console, tasks
from qlstm_jax.engines.device import Backend
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.quantum import Frozen, banks
from qlstm_jax.run import placement, plan, user_objects
from qlstm_jax.run.studies import controls, grid
from qlstm_jax.run.user_objects import UserObjects
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.storage.record import Record
from qlstm_jax.tasks.architecture import Architecture

heavy, slow = pytest.mark.heavy, pytest.mark.slow
SMALL = {"window": 4, "hidden_size": 3, "epochs": 2}

GATED = """
import jax
import jax.numpy as jnp
from flax import nnx

import qlstm_jax as qj

LEAK = 1.0


class Gated(nnx.RNNCellBase):
    num_feature_axes = 1

    def __init__(self, in_features, hidden_features, circuit, *, rngs):
        self.hidden = hidden_features
        self.down = nnx.Linear(in_features + hidden_features, circuit.n_inputs, rngs=rngs)
        self.gate = qj.QuantumLayer(circuit, rngs=rngs)
        self.up = nnx.Linear(circuit.n_outputs, hidden_features, rngs=rngs)

    def __call__(self, h, x):
        z = self.up(self.gate(self.down(jnp.concatenate([x, h], axis=-1))))
        h = LEAK * h / 2 + jnp.tanh(z)
        return h, h

    def initialize_carry(self, input_shape, rngs=None):
        return jnp.zeros((*input_shape[:-1], self.hidden))
"""


def defined(*changes, name="Gated"):
    """The class of `GATED`, after each pair of these texts is replaced."""
    source, names = GATED.replace("Gated", name), {"__name__": "notebook"}
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    exec(source, names)
    return names[name]


Gated = defined()


def programmed(inputs, weights):
    qml.RY(inputs[0], 0)
    qml.RY(inputs[1], 1)
    qml.CNOT([0, 1])
    qml.RY(inputs[2] + weights[0], 1)
    return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]


PROGRAMMED = qj.Circuit(programmed, 2, (1,), n_inputs=3)


class Odd(nnx.RNNCellBase):
    """It has a circuit of its own, a matrix and a counter in its carry, and outputs below -1."""

    num_feature_axes = 1

    def __init__(self, in_features, hidden_features, circuit, *, rngs, own=PROGRAMMED):
        self.down = nnx.Linear(in_features, 3, rngs=rngs)
        self.fast = qj.QuantumLayer(own, rngs=rngs)
        self.rates = jnp.array([[1.0], [0.5]])

    def __call__(self, carry, x):
        z = self.down(x)
        matrix = carry["matrix"] / 2 + z[:, None] * self.rates
        y = self.fast(matrix.mean(axis=1)) - 3
        return {"matrix": matrix, "count": carry["count"] + 1}, jnp.concatenate([y, x[:, :1]], 1)

    def initialize_carry(self, input_shape, rngs=None):
        batch = input_shape[:-1]
        return {"matrix": jnp.ones((*batch, 2, 3)), "count": jnp.zeros(batch, jnp.int32)}


class Plain(nnx.GRUCell):
    def __init__(self, in_features, hidden_features, circuit, *, rngs):
        super().__init__(in_features, hidden_features, rngs=rngs)


@functools.cache
def tried(cls):
    return user_objects.separate("forecast", None, None, {"cell": cls})[1].cell


def layers(cls, backend=None, **given):
    settings, (circuit, _, cell, _) = user_objects.separate(
        "forecast", None, None, {"cell": tried(cls), "hidden_size": 3, **given}
    )
    blueprint = Blueprint(settings, circuit, backend, cell)
    return nnx.eval_shape(lambda: blueprint.stack(2, nnx.Rngs(0)))


def tiny(task):
    make, settings, question = store_runs.CASES[task]
    settings = {name: value for name, value in settings.items() if name != "qubits"}
    return pd.DataFrame(make(random.Random(0))), settings, question


def record_of(cls):
    settings = tasks.resolve("forecast", cell="custom")
    return Record("forecast", settings, "sine", "", cell=tried(cls).fingerprint)


def given_to_gateds_run(cell):
    return user_objects.given_again(record_of(Gated), UserObjects(), {"cell": cell}).cell


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def qlstm(capsys):
    def run(*words):
        capsys.readouterr()
        status = cli.execute([*map(str, words)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A finished run of a cell in a file, which marks its folder whenever it is run."""
    folder = tmp_path_factory.mktemp("own")
    file = folder / "mine.py"
    file.write_text(f"{GATED}\nopen(__file__ + '.ran', 'w').close()\n")
    (folder / "mine.toml").write_text(f"cell = {json.dumps(f'{file}:Gated')}\n")
    run = qj.train("forecast", "sine", out=folder / "run", config=folder / "mine.toml", **SMALL)
    return SimpleNamespace(run=run, spec=f"{file}:Gated", mark=folder / "mine.py.ran")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("Gated", "cell cannot be 'Gated'; choose one of .*, or FILE.py:NAME"),
        ("custom", "cell needs a name, or in Python the object itself"),
        ("{}/absent.py:Gated", "there is no file"),
        ("{}/mine.py:Gate", "has no cell called 'Gate'; did you mean 'Gated'"),
        ("{}/empty.py:Gated", "add a subclass of nnx.RNNCellBase"),
        (nnx.Linear, "cell is Linear, but it must be .* a subclass of nnx.RNNCellBase"),
        (nnx.GRUCell, r"calls GRUCell\(in_features, hidden_features, circuit, rngs=rngs\)"),
        (object.__new__(Gated), "made already.*pass the class, as cell=Gated"),
        (
            defined("self.hidden = hidden_features", "self.hidden = hiden_features"),
            "Gated fails in __init__, line 15, with in_features=1.*NameError.*Correct the class",
        ),
        pytest.param(
            defined("circuit, rngs=rngs", "circuit, shots=10, rngs=rngs"),
            "gives gate its own shots.*give --shots",
            marks=slow,
        ),
        pytest.param(defined("jnp.tanh(z)", "(z if z.sum() > 0 else -z)"), "jnp.where", marks=slow),
        pytest.param(
            defined(
                "self.hidden =",
                "self.w = nnx.Param(jnp.array(__import__('random').random())); self.hidden =",
            ),
            "other weights each time it is made",
            marks=slow,
        ),
    ],
)
def test_a_wrong_cell_is_refused_before_there_is_a_folder(cell, message, tmp_path):
    (tmp_path / "mine.py").write_text(GATED)
    (tmp_path / "empty.py").write_text("from flax.nnx import RNNCellBase\nGated = 3")
    cell = cell.format(tmp_path) if isinstance(cell, str) else cell
    with pytest.raises(qj.InputError, match=message):
        qj.train("forecast", "sine", out=tmp_path / "run", cell=cell)
    assert not (tmp_path / "run").exists()


@heavy
def test_a_new_name_or_spelling_is_the_same_cell():
    respelt = defined("LEAK * h / 2 + jnp.tanh(z)", "jnp.tanh(z) + 0.5 * h", name="Other")
    assert user_objects.what_differs(record_of(Gated), UserObjects(cell=tried(respelt))) is None


@heavy
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("jnp.tanh(z)", "jnp.tanh(jax.lax.stop_gradient(z))"), "other values"),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (("h / 2", "h / 2.01"), "other values"),
                (("[x, h]", "[jnp.clip(x, -10, 10), h]"), "other values"),
                (("jnp.zeros", "jnp.ones"), "other values"),
                (("Layer(circuit", "Layer(qj.circuits.chain(2, 2)"), "other values"),
                (("self.up", "self.rise"), "has a new weight rise.bias"),
                (("hidden_features, rngs", "hidden_features, use_bias=False, rngs"), "lacks the"),
            ]
        ),
    ],
)
def test_other_equations_are_another_cell(change, message):
    with pytest.raises(qj.InputError, match=rf"{message}.*trained with \(Gated\)"):
        given_to_gateds_run(defined(*change))


@heavy
def test_other_first_weights_can_open_a_run_but_not_repeat_it():
    cell = tried(defined("n_inputs, rngs", "n_inputs, bias_init=nnx.initializers.ones, rngs"))
    assert given_to_gateds_run(cell).make is cell.make
    assert user_objects.what_differs(record_of(Gated), UserObjects(cell=cell)) == "cell"


@slow
def test_the_fingerprint_does_not_depend_on_the_run():
    given = {"engine": "qnode", "shots": 7, "qubits": 3, "hidden_size": 5, "entangle": False}
    cell = user_objects.separate("lm", None, None, {"cell": Gated, **given})[1].cell
    assert cell.fingerprint == tried(Gated).fingerprint


@slow
def test_a_cell_that_takes_only_some_sizes_is_tried_at_those():
    narrow = defined("circuit.n_inputs", "3", "circuit.n_outputs", "2")
    run = qj.train("forecast", "sine", cell=narrow, circuit=PROGRAMMED, **SMALL)
    with pytest.raises(qj.InputError, match=r"own circuit and cell.*pass them again"):
        qj.load(run.path)
    again = qj.load(run.path, cell=narrow, circuit=PROGRAMMED)
    assert again.evaluate() == run.evaluate()
    assert tried(qj.ChenCell).fingerprint["trial"]["in_features"] == 1


@heavy
@pytest.mark.parametrize("cls", [Gated, Odd])
def test_the_settings_reach_every_circuit(cls):
    given = {"shots": 9, "freeze_circuits": True, "entangle": False, "depolarizing": 0.1}
    model = layers(cls, engine="qnode", rnn_layers=2, **given)
    assert len(banks(model)) == 2
    for bank in banks(model).values():
        assert (bank.shots, bank.request.engine, type(bank.weights)) == (9, "qnode", Frozen)
        assert bank.circuit.noise == qj.Noise(depolarizing=0.1)
        assert "unentangled" in bank.circuit.name
    backend = Backend(shots=9)
    (bank,) = banks(layers(cls, backend, shots=9)).values()
    assert (bank.shots, bank.request.engine) == (None, backend)


@heavy
def test_float64_reaches_flaxs_layers():
    with jax.enable_x64(True):
        weights = jax.tree.leaves(layers(Gated, precision="float64"))
    assert {weight.dtype for weight in weights} == {np.dtype("float64")}


@heavy
@pytest.mark.parametrize(
    ("cls", "given", "message"),
    [
        (Gated, {"share": "input"}, "--share has no effect on the cell Gated, which makes its own"),
        (Odd, {"qubits": 3}, "--qubits has no effect .* does not use the circuit that it is given"),
        (Odd, {"circuit": "strong"}, "--circuit has no effect"),
        (Plain, {"shots": 10}, "--shots has no effect .* has no qj.QuantumLayer"),
        (Plain, {"entangle": False}, "--no-entangle has no effect"),
        pytest.param(
            defined("Layer(circuit", "Layer(qj.circuits.chain(circuit.n_qubits)"),
            {"circuit_layers": 2},
            "uses only the width",
            marks=slow,
        ),
        pytest.param(
            functools.partial(Odd, own=PROGRAMMED.with_noise(qj.Noise(readout_error=0.1))),
            {"depolarizing": 0.1},
            "has noise and so do the settings",
            marks=slow,
        ),
    ],
)
def test_a_setting_that_cannot_reach_it_is_refused(cls, given, message):
    with pytest.raises(qj.InputError, match=message):
        layers(cls, **given)


@heavy
def test_opening_the_run_executes_nothing_and_asks_for_the_cell(trained, qlstm, tmp_path):
    trained.mark.unlink(missing_ok=True)
    for command in ("resume", "evaluate", "predict", "circuits", "diagnose"):
        status, _, said = qlstm(command, trained.run.path)
        assert status == 2
        assert f"its own cell (it was {trained.spec!r})" in said and "with --cell file.py" in said
    status, out, _ = qlstm("report", trained.run.path, "--out", tmp_path / "r.html", "--json")
    assert status == 0 and "--cell" in json.loads(out)["left_out"]["circuit"]
    assert "Gated cell (the chain circuit on 2 qubits)" in (tmp_path / "r.html").read_text()
    assert qj.compare(trained.run.path).table.index[0] == "Gated"
    with pytest.raises(qj.InputError, match="this run used its own, Gated"):
        qj.load(trained.run.path, cell="qlstm")
    assert not trained.mark.exists()


@heavy
def test_the_run_computes_what_the_cell_does(trained):
    x = jax.random.normal(jax.random.key(0), (5, 4, 1))
    model = trained.run.model
    found = nnx.jit(lambda rnn: rnn(x, Layout.padded(jnp.full(5, 4), 4))[1])(model.rnn)
    expected = nnx.jit(lambda cell: nnx.RNN(cell)(x))(model.rnn.cells[0])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert trained.run.summary["parameters"] == {"trained": 25, "fixed": 0, "in_circuits": 2}


@heavy
def test_given_again_it_predicts_draws_and_resumes(trained, qlstm, tmp_path):
    out = shutil.copytree(trained.run.path, tmp_path / "copy")
    run = qj.load(out, cell=Gated)
    pd.testing.assert_frame_equal(run.predict(steps=3), trained.run.predict(steps=3))
    assert list(run.draw()) == list(run.to_qasm()) == ["rnn.layers.0.0.cell.gate"]
    with pytest.raises(qj.InputError, match="declares no gates to draw"):
        run.plot("gates")
    status, said, _ = qlstm("resume", out, "--cell", trained.spec, "--epochs", 3, "--json")
    assert status == 0 and json.loads(said)["epochs"] == 3


@heavy
def test_repeating_the_call_never_gives_the_run_of_another_cell(trained, tmp_path, capsys):
    out = shutil.copytree(trained.run.path, tmp_path / "copy")
    same = replace(tried(Gated), named_as=trained.spec)
    assert qj.train("forecast", "sine", out=out, cell=same, **SMALL).summary["finished"]
    assert "nothing is trained" in capsys.readouterr().err
    with pytest.raises(qj.InputError, match="already holds a run with another cell"):
        qj.train(
            "forecast", "sine", out=out, cell=replace(tried(Odd), named_as=trained.spec), **SMALL
        )


@heavy
def test_a_changed_cell_shares_no_program_and_no_timing(trained, monkeypatch, tmp_path):
    settings, fitted = trained.run.settings, RunFolder(trained.run.path).read_fitted()
    cls = defined()
    before = user_objects.separate("forecast", None, None, {"cell": cls})[1].cell
    cls.__call__.__globals__["LEAK"] = 0.5
    after = user_objects.separate("forecast", None, None, {"cell": cls})[1].cell
    task = tasks.get("forecast")(settings, fitted)
    identities = [Architecture(task, None, cell=cell).identity for cell in (before, after)]
    assert identities[0] != identities[1] and identities[0].objects  # which keep it off the disk

    keys = []
    (tmp_path / "times").write_text('{"cpu": 1, "gpu": 2}')
    monkeypatch.setattr(
        placement, "cached_file", lambda _, key, make: keys.append(key) or tmp_path / "times"
    )
    for cell in (before, after):
        placement._trial_seconds(settings, UserObjects(cell=cell), (2, 3), 0, "A card")
    assert keys[0] != keys[1]


@heavy
def test_the_hint_names_the_cell(tmp_path):
    record = record_of(Gated)
    assert plan._resume_hint(record, tmp_path).endswith(", cell=...).resume()")
    record = replace(record, settings=replace(record.settings, cell="my cell.py:Gated"))
    assert plan._resume_hint(record, tmp_path).endswith("--cell 'my cell.py:Gated'")
    with console.command_line(False):
        assert "cell='my cell.py:Gated'" in plan._resume_hint(record, tmp_path)


def test_a_built_in_cells_run_records_and_takes_no_other(tmp_path):
    record = Record("forecast", tasks.resolve("forecast"), "sine", "")
    RunFolder(tmp_path).write_record(record)
    assert json.loads((tmp_path / "run.json").read_text())["cell"] is None
    with pytest.raises(qj.InputError, match="uses the built-in cell qlstm; pass no cell"):
        qj.load(tmp_path, cell=Gated)
    RunFolder(tmp_path).write_record(replace(record, settings=replace(record.settings, cell="a:B")))
    with pytest.raises(qj.InputError, match="damaged"):
        qj.load(tmp_path, cell=Gated)


@heavy
def test_two_cells_of_one_name_are_not_pooled(trained, tmp_path):
    for seed, cls in enumerate([Gated, Gated, Odd]):
        folder = RunFolder(shutil.copytree(trained.run.path, tmp_path / f"copy-{seed}"))
        record = folder.read_record()
        settings = replace(record.settings, seed=seed, cell=f"moved-{seed}.py:Gated")
        cell = tried(cls).fingerprint | {"name": "Gated"}
        folder.write_record(replace(record, settings=settings, cell=cell))
    table = qj.compare(tmp_path).table
    assert table["seeds"].tolist()[:2] == [2, 1]
    assert all(name.startswith("Gated#") for name in table.index[:2])


@heavy
def test_a_study_varies_only_what_reaches_each_cell(tmp_path, capsys):
    vary = {"cell": ["qlstm", *map(tried, (Gated, Odd, Plain))], "qubits": [2, 3]}
    members = grid.members("forecast", "sine", tmp_path, 1, vary, None, None, {"shots": 5})
    rows = [(m.labels["cell"].partition("#")[0], m.labels.get("qubits")) for m in members]
    assert rows == [
        *(("qlstm", 2), ("qlstm", 3), ("Gated", 2), ("Gated", 3), ("Odd", None), ("Plain", None))
    ]
    assert [member.settings.shots for member in members] == [5] * 5 + [None]
    assert "shots is left out for Plain" in capsys.readouterr().err
    with pytest.raises(qj.InputError, match="--qubits has no effect"):
        grid.members(
            "forecast", "sine", tmp_path, 1, {"qubits": [2, 3]}, None, None, {"cell": tried(Odd)}
        )


@heavy
def test_the_controls_of_a_cell_with_its_own_circuit(tmp_path):
    vary = {"cell": [tried(Odd), tried(Plain)]}
    members, notes = controls.add(
        grid.members("forecast", "sine", tmp_path, 1, vary, None, None, SMALL)
    )
    _, _, unentangled, frozen, bottleneck, lstm = members
    assert notes[0].startswith("Odd has so few parameters that the nearest LSTM has a single unit")
    assert notes[1:] == ["Plain is a control itself, so it gets none of its own."]
    assert unentangled.own.cell is frozen.own.cell is tried(Odd)
    assert not unentangled.settings.entangle and frozen.settings.freeze_circuits
    assert (bottleneck.own.cell, bottleneck.settings.qubits) == (None, 3)
    # The model trains 6 + 1 + 4 weights, and the smallest LSTM's 14.
    assert (lstm.own.cell, lstm.settings.hidden_size) == (None, 1)


@heavy
@pytest.mark.parametrize(
    ("task", "cls", "more"),
    [
        ("seq2seq", Odd, {}),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("seq2seq", Gated, {"matching": True, "rnn_layers": 2, "shots": 20}),
                ("classify", Odd, {"bidirectional": True}),
                ("classify", Gated, {"shots": 20, "gradient": "parameter-shift"}),
                ("classify", Plain, {}),
                ("forecast", Odd, {"init": "pytorch", "precision": "float64", "rnn_layers": 2}),
                ("lm", Odd, {"accumulate": 2}),
                ("lm", Plain, {}),
                ("sequences", Odd, {"depolarizing": 0.05}),
            ]
        ),
    ],
)
def test_every_task_takes_any_cell(task, cls, more):
    frame, settings, question = tiny(task)
    run = qj.train(task, frame, cell=tried(cls), **settings | more)
    assert run.history[-1]["train_loss"] < run.history[0]["train_loss"]
    assert len(run.predict(**question))
    assert bool(run.summary["parameters"]["in_circuits"]) == (cls is not Plain)
    if more.get("shots"):
        assert run.summary["bill"]["training"]["executions"] > 0
    if more or cls is Plain:
        again = qj.load(run.path, cell=cls, data=frame)
        assert again.evaluate()["loss"] == pytest.approx(run.summary["test"]["loss"], rel=0.05)
        assert "Left out" not in again.report().read_text()
        assert len(again.resume(store_runs.EPOCHS + 1).history) == store_runs.EPOCHS + 1


@slow
def test_a_decoder_needs_a_carry():
    frame, settings, _ = tiny("seq2seq")
    stateless = defined("self.hidden = hidden_features", "self.hidden = 0", "+ hidden_features", "")
    stateless.__call__ = lambda self, h, x: (h, self.up(self.gate(self.down(x))))
    with pytest.raises(qj.InputError, match="carry holds no real numbers"):
        qj.train("seq2seq", frame, cell=stateless, **settings)


@slow
def test_the_highest_state_does_not_depend_on_the_padding():
    frame, settings, _ = tiny("sequences")
    run = qj.train("sequences", frame, cell=Odd, **settings)
    alone, beside = run.predict([[0, 1, 2, 3]]), run.predict([[0, 1, 2, 3], list(range(40))])
    pd.testing.assert_frame_equal(alone, beside[:1], atol=1e-5)


@slow
def test_it_is_evaluated_and_diagnosed_under_shots_noise_and_a_device():
    run = qj.train("forecast", "sine", cell=Odd, **SMALL)
    exact = run.evaluate()["loss"]
    assert run.evaluate(pennylane_device="default.qubit")["loss"] == pytest.approx(exact, rel=1e-4)
    assert run.evaluate(engine="qnode")["loss"] == pytest.approx(exact, rel=1e-4)
    assert run.evaluate(shots=5)["loss"] != exact != run.evaluate(readout_error=0.3)["loss"]
    found = qj.diagnose(run.path, cell=Odd)
    assert list(found.frequencies) == ["x0", "x1", "x2"] and len(found.test["shots"]) == 3
    assert run.plot("circuit").axes

    plain = qj.train("forecast", "sine", cell=Plain, **SMALL)
    for refused in ({"shots": 5}, {"depolarizing": 0.1}, {"pennylane_device": "default.qubit"}):
        with pytest.raises(qj.InputError, match=r"no qj.QuantumLayer|is classical"):
            plain.evaluate(**refused)
    with pytest.raises(qj.InputError, match="is classical"):
        qj.diagnose(plain)


@slow
def test_a_study_with_controls_and_then_an_edited_file(qlstm, tmp_path):
    (file := tmp_path / "mine.py").write_text(f"{GATED}\nopen('ran', 'a').write('.')\n")
    small = "--window", 4, "--hidden-size", 3, "--epochs", 2, "--seeds", 2, "--json"
    words = "study", "forecast", "sine", "--out", "s", *small
    status, out, _ = qlstm(*words, "--vary", "cell=qlstm,mine.py:Gated", "--controls")
    found = json.loads(out)
    assert status == 0 and (tmp_path / "ran").read_text() == "."
    assert {"qlstm", "Gated", "Gated unentangled", "Gated frozen", "bottleneck"} <= {
        row["name"] for row in found["table"]
    }
    against = {one["control"] for one in found["contrasts"] if one["quantum"] == "Gated"}
    assert against == {"unentangled", "frozen", "bottleneck", "lstm"}
    assert qlstm(*words, "--vary", "cell=qlstm,lstm")[0] == 0
    assert (tmp_path / "ran").read_text() == "."

    assert qlstm(*words, "--out", "t", "--cell", "mine.py:Gated")[0] == 0
    file.write_text(GATED.replace("LEAK = 1.0", "LEAK = 0.1"))
    for seed in (0, 5):
        said = qlstm(*words, "--out", "t", "--cell", "mine.py:Gated", "--seed", seed)[2]
        assert "holds a run with another cell" in said
    edited = json.loads(qlstm(*words, "--vary", "cell=qlstm,mine.py:Gated")[1])
    assert edited["runs"][2] not in found["runs"]
    assert edited["table"][1]["val_loss"] not in [row["val_loss"] for row in found["table"]]


@slow
def test_workers_get_a_cell_and_the_modules_beside_it(tmp_path):
    from distributed import Client, LocalCluster

    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "own_parts.py").write_text("def halved(h):\n    return h / 2\n")
    source = "from own_parts import halved\n" + GATED.replace("h / 2", "halved(h)")
    (folder / "mine.py").write_text(source)
    given = {"cell": f"{folder / 'mine.py'}:Gated", **SMALL}
    expected = qj.train("forecast", "sine", **given).summary["test"]["loss"]
    two = qj.train("forecast", "sine", nprocs=2, **given)
    assert two.evaluate()["loss"] == pytest.approx(expected, rel=1e-3)
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        executor = client.get_executor(pure=False)
        found = qj.study("forecast", "sine", out="s", seeds=1, executor=executor, **given)
    assert found.table.loc["Gated", "loss"] == pytest.approx(expected)


@slow
def test_an_estimator_and_the_doctor_take_it(qlstm, tmp_path):
    from sklearn.base import clone

    from qlstm_jax.sklearn import QLSTMRegressor

    slopes = np.linspace(-1, 1, 32)
    X = slopes[:, None] * np.arange(8)
    model = QLSTMRegressor(cell=Gated, hidden_size=8, bidirectional=False, epochs=50)
    assert clone(model).fit(X, slopes).score(X, slopes) > 0.8
    (tmp_path / "mine.py").write_text(GATED)
    status, out, _ = qlstm("doctor", "forecast", "--cell", "mine.py:Gated", "--json")
    assert status == 0 and json.loads(out)["backends"]["cpu"]["step_seconds"] > 0
