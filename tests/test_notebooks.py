"""Every notebook runs from top to bottom in a kernel of its own, at a reduced size."""

import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))

SMALL = {
    "1-sentiment": {"SETTINGS": {"limit": 200, "max_length": 32, "epochs": 1}},
    "2-forecasting": {"EPOCHS": 2, "SEEDS": 2, "CONTROLS": False},
    "3-your-own-circuit": {"STEPS": 3, "NOISE": [0.01], "SHOTS": [10], "EPOCHS": 1},
    "4-from-pytorch": {"TAGGER_EPOCHS": 2, "FORECASTER_EPOCHS": 2, "DAYS": 50},
    "5-a-quantum-reservoir": {"QUBITS": 4, "READINGS": 5, "WASHOUT": 200, "FIT": 600, "TEST": 200},
    "6-an-agent": {"ROUNDS": 20, "EPISODES": 32, "TEST_EPISODES": 32, "SEEDS": 1},
}
"""What replaces the cell with the tag ``parameters``. Any other notebook runs at its own sizes."""

NO_TORCH = """
import sys

class NoTorch:
    def find_spec(name, path=None, target=None):
        if name == "torch":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoTorch)
"""

CHECKS = {
    "1-sentiment": """
assert len(run.history) == 3 and run.summary["finished"]
assert "tfidf" in run.summary["baselines"]
""",
    "2-forecasting": """
assert len(comparison.table) == 1 + len(run.summary["baselines"])
assert comparison.table["seeds"].iloc[0] == 2

from IPython.core.completer import provisionalcompleter
code = 'qj.train("forecast", series, hor'
with provisionalcompleter():
    assert [c.text for c in get_ipython().Completer.completions(code, len(code))] == ["horizon="]
""",
    "3-your-own-circuit": """
assert errors["QLSTM"] != errors["QLSTM, depolarising 1.0%"]
assert figures["10 shots"]["rmse"] != figures["exact"]["rmse"]
""",
    "4-from-pytorch": """
assert difference < 1e-5
for table in tagging, forecasting:
    assert abs(table["last loss"].iloc[0] - table["last loss"].iloc[1]) < 1e-4
    assert (table["last loss"] < table["first loss"]).all()
""",
    "5-a-quantum-reservoir": """
assert errors["quantum reservoir"] < errors["linear"] / 3
""",
    "6-an-agent": """
assert table.shape == (3, 2) and table.loc["QLSTM", "mean"] > 2 * curves["QLSTM"][0]
""",
}
"""A last cell, where a notebook has one."""


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def reduced(name):
    notebook = read(name)
    (cell,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    exec(cell.source, {}, given := {})
    sizes = SMALL.get(name, given)
    assert given.keys() == sizes.keys()
    cell.source = "\n".join(f"{key} = {value!r}" for key, value in sizes.items())
    return notebook


@pytest.mark.parametrize("name", NAMES)
def test_it_is_stored_without_outputs_and_its_links_lead_somewhere(name):
    notebook = reduced(name)
    nbformat.validate(notebook)
    assert "widgets" not in notebook.metadata
    for cell in notebook.cells:
        assert not cell.get("outputs") and not cell.get("execution_count"), "clear the outputs"
        if cell.cell_type == "markdown":
            for link in re.findall(r"\]\((?!https?:)([^)#]+)", cell.source):
                assert (FOLDER / link).exists()


@pytest.mark.heavy
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.one_in(4)
def test_it_runs_and_only_one_needs_pytorch(name, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook, code = reduced(name), nbformat.v4.new_code_cell
    before = [] if "pytorch" in name else [code(NO_TORCH)]
    notebook.cells = [*before, *notebook.cells, code(CHECKS.get(name, ""))]
    manager = AsyncKernelManager(kernel_name="python3")
    client = NotebookClient(notebook, manager, timeout=600, startup_timeout=300)
    client.execute(cwd=tmp_path, cleanup_kc=True)

    for cell in notebook.cells:
        if cell.cell_type == "code" and ".plot(" in cell.source:
            shown = [kind for output in cell.outputs for kind in output.get("data", {})]
            assert shown.count("image/png") + shown.count("text/html") == 1, cell.source
