"""Which controls a study gets, and one study that trains them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from run.outcomes import as_flags, contents, outcome

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.run.studies import controls, grid
from qlstm_jax.tasks import load, resolve

SMALL = {"window": 4, "hidden_size": 3, "epochs": 2}
heavy = pytest.mark.heavy


@pytest.fixture
def plan(tmp_path):
    def plan(vary=None, task="forecast", data="sine", preset=None, **settings):
        members = grid.members(task, data, tmp_path, 1, vary, preset, None, settings)
        members, notes = controls.add(members)
        return {member.row.removeprefix("control-")[:-1]: member for member in members}, notes

    return plan


@heavy
def test_the_flag_adds_four_ordinary_runs_a_seed_and_trains_only_those(tmp_path, capsys):
    out = tmp_path / "s"
    qj.study("forecast", "sine", out=out, seeds=3, preset="fellner", epochs=2)
    before = contents(out / "seed-1")
    words = "study", "forecast", "sine", "--out", str(out), "--seeds", "3", "--controls", "--json"
    assert cli.execute([*words, *as_flags({"preset": "fellner", "epochs": 2})]) == 0
    printed = capsys.readouterr()
    assert "15 runs, 3 of them finished" in printed.err
    assert contents(out / "seed-1") == before
    found = json.loads(printed.out)
    # 6 circuits of 24 weights and a head of 5; an LSTM has 4h(h + 2) + h + 1: 101, 146 or 199.
    assert {row["name"]: row["parameters"] for row in found["table"]} == {
        "chen": 149,
        "chen unentangled": 149,
        "chen frozen": 5,
        "bottleneck": 4 * (4 * 5 + 3 * 5) + 4,
        "lstm hidden_size=5": 146,
    }
    assert "The chen cell differs from bottleneck in more than" in found["notes"][2]
    again = qj.compare(out)
    assert (again.notes, again.to_csv()) == (found["notes"], (out / "table.csv").read_text())

    control = qj.load(out / "control-unentangled_seed-1")
    settings = {"preset": "fellner", "entangle": False, "seed": 1}
    alone = qj.train("forecast", "sine", out=tmp_path / "alone", epochs=2, **settings)
    assert outcome(control) == outcome(alone) != outcome(qj.load(out / "seed-1"))
    assert len(control.resume(epochs=3).history) == 3
    assert ["●" in "".join(r.draw().values()) for r in (control, qj.load(out / "seed-1"))] == [0, 1]
    without = qj.study("forecast", "sine", out=out, seeds=1, preset="fellner", epochs=2)
    assert without.table.index[1] == "persistence"


@pytest.mark.parametrize(("wanted", "size"), [(0, 1), (10, 1), (24, 1), (25, 2), (800, 9)])
def test_the_nearest_size_is_found_and_a_tie_favours_the_lstm(wanted, size):
    assert controls._nearest(lambda h: 10 * h * h, wanted) == size


def test_each_row_gets_its_controls_and_equal_ones_come_once(plan):
    vary = {"depolarizing": [0.0, 0.1], "freeze_circuits": [False, True], "cell": ["qlstm", "lstm"]}
    rows, notes = plan(vary, preset="chen", qubits=2, circuit="chain", circuit_layers=1, **SMALL)
    # The model has 4(2·5 + 3·3) + 8 + 4 = 88 parameters, and LSTMs have 64 at 3 and 101 at 4.
    assert list(rows)[5:] == [
        "unentangled_cell-qlstm_depolarizing-0.0_freeze_circuits-false",
        "bottleneck_qubits-2",
        "lstm_hidden_size-4",
        "unentangled_cell-qlstm_depolarizing-0.1_freeze_circuits-false",
    ]
    assert [member.settings.depolarizing for member in rows.values()][5:] == [0, 0, 0, 0.1]
    assert len(notes) == 3
    assert notes[0] == "lstm is a control itself, so it gets none of its own."


def own(gates, qubits=2, shape=(1,), inputs=2):
    def mine(x, w):
        gates(x, w)
        return [qml.expval(qml.Z(0))]

    return qj.Circuit(mine, qubits, shape, inputs)


@pytest.mark.parametrize(
    ("settings", "lacking"),
    [
        ({"qubits": 1}, {"unentangled": "one qubit has nothing to be entangled with"}),
        (
            {"entangle": False, "freeze_circuits": True},
            {"unentangled": "no entangling gates already", "frozen": "frozen already"},
        ),
        (
            {"circuit": own(lambda x, w: (qml.AngleEmbedding(x, [0, 1]), qml.CZ([0, 1])), shape=0)},
            {"unentangled": "no entangling gate that changes an output", "frozen": "no weights"},
        ),
        (
            {"circuit": own(lambda x, w: qml.IsingXX(x[0] + x[2] * w[0], [0, 1]), inputs=3)},
            {"unentangled": "reads inputs[0], inputs[2] only in gates on several wires"},
        ),
    ],
)
def test_a_control_that_would_be_the_model_or_be_blind_is_explained(plan, settings, lacking):
    rows, notes = plan(**SMALL, **settings)
    assert (len(rows), len(notes)) == (5 - len(lacking), len(lacking))
    for note, (control, why) in zip(notes, lacking.items(), strict=True):
        assert note.startswith(f"qlstm has no {control} control: ")
        assert why in note
    bottleneck = next(member for name, member in rows.items() if name.startswith("bottleneck"))
    width = settings["circuit"].n_inputs if "circuit" in settings else settings.get("qubits")
    assert bottleneck.own.circuit is None
    assert bottleneck.settings.qubits == (width or rows[""].settings.qubits)


@heavy
def test_the_attention_counts_and_the_datas_defaults_hold_for_the_controls(plan):
    texts = pd.DataFrame({"text": [f"a b w{i % 21}" for i in range(210)]})
    texts["label"] = texts["text"].str[4:]
    one_qubit = own(lambda x, w: qml.RY(x[0] + w[0], 0), 1, inputs=1)
    rows, notes = plan(task="classify", data=texts, circuit=one_qubit, hidden_size=2)
    (note,) = notes  # and none says that a control is lacking
    assert len(rows) == 5 and "the nearest LSTM has a single unit" in note
    suited = [member.dataset().suit(member.settings) for member in rows.values()]
    assert [(s.embedding_size, s.qubits) for s in suited[:4]] == [(32, 1)] * 4


@pytest.mark.parametrize("task", ["lm", "seq2seq", "sequences"])
def test_every_task_gets_all_four(plan, write, task):
    words = [f"{number:b}" for number in range(8, 48)]
    data = {
        "lm": write(" ".join(words * 4), "book.txt"),
        "seq2seq": pd.DataFrame({"source": words, "target": [word[::-1] for word in words]}),
        "sequences": (np.random.default_rng(0).random((40, 5, 1)), ["a", "b"] * 20),
    }
    rows, notes = plan(task=task, data=data[task], qubits=2, hidden_size=2)
    kinds = [name.partition("_")[0] for name in rows]
    assert (kinds, notes) == (["", "unentangled", "frozen", "bottleneck", "lstm"], [])


def test_an_lstm_that_is_nearest_with_one_unit_is_pointed_out(plan, write):
    # Beside 32 inputs in two directions, the qrnn has 375 parameters, and LSTMs have 377 and 671.
    data = write("a X\nb Y\nc Z\n\n" * 10, "tags.txt")
    rows, notes = plan(task="tag", data=data, cell="qrnn")
    assert list(rows)[-1] == "lstm_hidden_size-1"
    assert "the nearest LSTM has a single unit" in notes[-1]


def test_two_controls_that_the_data_suits_differently_get_two_folders(plan, monkeypatch):
    def suit(dataset, settings):
        return replace(settings, window=5) if settings.cell == "qgru" else settings

    monkeypatch.setattr(type(load("forecast", "sine", resolve("forecast"))), "suit", suit)
    monkeypatch.setattr(controls, "_nearest", lambda *_: 2)
    rows, _ = plan({"cell": ["qlstm", "qgru"]}, preset="fellner", qubits=2, circuit="chain")
    windows = [rows[f"lstm_hidden_size-2{end}"].settings.window for end in ("", "_for_cell-qgru")]
    assert windows == [4, 5]


def test_controls_must_be_a_switch(tmp_path):
    with pytest.raises(qj.InputError, match="must be True, for all four, or False"):
        qj.study("forecast", "sine", out=tmp_path, controls=["frozen"])
