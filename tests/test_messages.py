"""Python's callers read keywords, and the command line's read flags."""

import ast
import re
from pathlib import Path

import pandas as pd
import pytest

import qlstm_jax as qj
from qlstm_jax import cli, console, tasks
from qlstm_jax.errors import PeerLost
from qlstm_jax.settings import declarations

PACKAGE = Path(qj.__file__).parent
ARGUMENTS = "out data text preset config seeds vary pennylane_device inputs controls plot against"


@pytest.fixture(autouse=True)
def _from_python():
    with console.command_line(False):
        yield


@pytest.mark.parametrize(
    ("name", "value", "flag", "keyword"),
    [
        ("patience", None, "--patience", "patience="),
        ("batch_size", 1, "--batch-size 1", "batch_size=1"),
        ("patience", 0, "--patience 0", "patience=0"),
        ("date_column", "none", "--date-column none", "date_column='none'"),
        ("missing", [-999, 1e20], "--missing -999 --missing 1e+20", "missing=[-999, 1e+20]"),
        ("keep_na", True, "--keep-na", "keep_na=True"),
        ("tensorboard", False, "--no-tensorboard", "tensorboard=False"),
    ],
)
def test_a_setting_is_spelled_for_its_reader(name, value, flag, keyword):
    assert console.option(name, value) == keyword
    with console.command_line():
        assert console.option(name, value) == flag


def test_several_settings_and_commands_can_be_typed_as_they_stand():
    assert console.options(window=8, scaling="last") == "window=8, scaling='last'"
    assert str(PeerLost()).endswith("`run.resume`")
    with console.command_line():
        assert console.options(window=8, scaling="last") == "--window 8 --scaling last"
        assert console.option("series", "a b", quoted=True) == "--series 'a b'"
        assert str(PeerLost()).endswith("`qlstm resume`")


def test_the_same_fault_names_a_keyword_or_a_flag_and_keeps_the_users_names(write, capsys):
    table = pd.DataFrame({"a --seed 1": range(99), "--lead": range(0, 198, 2)})
    path = write(table.to_csv(index=False), "my --window 3 runs.csv")
    with pytest.raises(qj.InputError) as raised:
        qj.train("forecast", path, target="absent")
    assert cli.execute(["train", "forecast", str(path), "--target", "absent"]) == 2
    python, shell = str(raised.value), capsys.readouterr().err
    assert "target=" in python
    assert "--target" in shell
    assert all(name in python and name in shell for name in (path.name, *table))


@pytest.mark.heavy
def test_a_comparisons_notes_name_keywords(tiny_run):
    notes = " ".join(qj.compare(tiny_run).notes)
    assert "=" in notes
    assert "--" not in notes


@pytest.mark.parametrize("in_notebook", [False, True])
def test_only_warnings_reach_a_notebooks_red_box(monkeypatch, capsys, in_notebook):
    monkeypatch.setattr(console, "notebook", lambda: in_notebook)
    console.say("See patience=", "Warning: idle")
    notice, warning = "See patience=\n", "Warning: idle\n"
    assert capsys.readouterr() == ((notice, warning) if in_notebook else ("", notice + warning))


def message_nodes():
    for path in set(PACKAGE.rglob("*.py")) - {*PACKAGE.glob("cli/*")}:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {n.value for n in nodes if isinstance(n, ast.Expr)}
        yield from (n for n in nodes if not (isinstance(n, ast.Constant) and n in docstrings))


def test_no_message_spells_a_flag_by_itself():
    texts = (str(node.value) for node in message_nodes() if isinstance(node, ast.Constant))
    flags = {
        flag for text in texts for flag in re.findall(r"(?<!var\()--[a-z][-a-z]+(?![-=\w])", text)
    }
    # Dask's flag has no keyword, two are other programs', and two are examples in --help.
    assert flags == {"--dask", "--install", "--no-cache-dir", "--target", "--test-data"}


def test_every_option_that_a_message_names_exists():
    known = set(ARGUMENTS.split())
    for kind in tasks.TASKS.values():
        known |= {*declarations(kind.settings), *(one.name for one in kind.predict_options)}
    named = {
        node.args[0].value
        for node in message_nodes()
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") == "option"
        and isinstance(node.args[0], ast.Constant)
    }
    assert len(named) > 40
    assert named <= known
