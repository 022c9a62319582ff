"""Settings complete in editors and in Jupyter. typed_calls.py checks their types."""

import ast
import inspect
import os
import subprocess
import sys

import jedi
import pytest
from generate import write_keywords

import qlstm_jax as qj
from qlstm_jax.settings import declarations
from qlstm_jax.tasks import TASKS

OWN = [
    name
    for name, parameter in inspect.signature(qj.train).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
]


def test_the_stub_is_current():
    written = write_keywords.STUB.read_text(encoding="utf-8")
    assert written == write_keywords.stub(), "run: python scripts/generate/write_keywords.py"


@pytest.mark.parametrize("task", TASKS)
def test_the_stub_has_every_keyword_of_train(task):
    tree = ast.parse(write_keywords.stub())
    keys = {"TypedDict": set()}
    for node in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        own = {line.target.id for line in node.body if isinstance(line, ast.AnnAssign)}
        keys[node.name] = own.union(*(keys[base.id] for base in node.bases))
    assert keys[f"_{task.title()}"] == {*OWN, *declarations(TASKS[task].settings)}


@pytest.mark.heavy
def test_an_editor_finds_the_settings_through_the_package(tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    script = jedi.Script(
        'import qlstm_jax as qj\nqj.train("forecast", "sine", ',
        project=jedi.Project(write_keywords.STUB.parent.parent),
        environment=jedi.InterpreterEnvironment(),
    )
    offered = {found.name[:-1] for found in script.complete() if found.name.endswith("=")}
    assert offered >= {*OWN, *declarations(TASKS["forecast"].settings)}


@pytest.mark.heavy
def test_tab_offers_the_settings_in_ipython(tmp_path):
    code = """
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("import qlstm_jax as qj")
line = 'qj.train("forecast", "sine", '
with provisionalcompleter():
    print(*(found.text for found in shell.Completer.completions(line, len(line))))
"""
    folders = {"IPYTHONDIR": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    offered = subprocess.check_output([sys.executable, "-c", code], env=os.environ | folders)
    wanted = {*OWN, *declarations(TASKS["forecast"].settings)}
    assert set(offered.decode().split()) >= {f"{name}=" for name in wanted}
