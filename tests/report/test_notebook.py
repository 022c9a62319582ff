"""A real Jupyter kernel, with a real interrupt."""

import base64
import re
import sys

import pytest
from jupyter_client import KernelManager
from run.outcomes import outcome

import qlstm_jax as qj

pytestmark = pytest.mark.heavy

SET_UP = """
import pathlib, time, pandas as pd, qlstm_jax as qj
frame, settings, seen = pd.read_csv({path!r}), {settings!r}, []

def note(record):
    seen.append(record["epoch"])
    if seen == [1, 2]:
        print("interrupt now", flush=True)
        while not pathlib.Path("interrupted").exists():
            time.sleep(0.01)
"""
CELL = 'run = qj.train("classify", frame, out="runs/a", callback=note, **settings)\nrun'


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a cell, and gives its outputs by kind. A cell can ask to be interrupted."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    manager = KernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=str(tmp_path))
    client = manager.client()

    def run(code):
        kinds = "stream", "display_data", "update_display_data", "execute_result", "error"
        outputs = {kind: [] for kind in kinds}

        def receive(message):
            content = message["content"]
            outputs.get(message["msg_type"], []).append(content.get("data", content))
            if "interrupt now" in content.get("text", ""):
                manager.interrupt_kernel()
                (tmp_path / "interrupted").touch()

        client.execute_interactive(code, output_hook=receive, timeout=300, stop_on_error=False)
        texts = {"stdout": "", "stderr": ""}
        for part in outputs["stream"]:
            texts[part["name"]] += part["text"]
        return outputs | {"stream": texts["stdout"], "in red": texts["stderr"]}

    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_a_cell_is_watched_interrupted_and_run_again(
    execute, tiny_run, tiny_reviews, tiny_settings, tmp_path
):
    assert not execute(SET_UP.format(path=str(tiny_reviews), settings=tiny_settings))["error"]
    (error,) = execute('qj.train("classify", frame, hiden_size=3)')["error"]
    assert error["traceback"] == [
        'line 1: qj.train("classify", frame, hiden_size=3)',
        "InputError: classify has no setting 'hiden_size'; did you mean 'hidden_size'?",
    ]

    (error,) = execute('qj.train("classify", frame, text_column="absent")')["error"]
    assert "text_column=" in error["traceback"][-1]

    for raised, line in (  # as from a study, which has no panel
        ("Interrupted", "KeyboardInterrupt"),
        ("TrainingError('raise ' + option('patience'))", "TrainingError: raise patience="),
    ):
        imports = "from qlstm_jax import errors\nfrom qlstm_jax.console import option"
        (error,) = execute(f"{imports}\nraise errors.{raised}")["error"]
        assert error["traceback"] == [line]

    first = execute(CELL)
    assert [error["traceback"] for error in first["error"]] == [["KeyboardInterrupt"]]
    assert "data=...).resume()" in first["stream"]
    assert first["in red"] == ""
    assert "qj.load(&#x27;runs/a&#x27;)" in first["update_display_data"][0]["text/html"]
    assert len(first["display_data"]) == 1
    assert first["update_display_data"][0]["text/plain"] == "Epoch 1 of 4, step 1 of 6"
    assert first["update_display_data"][-1]["text/plain"].startswith("Interrupted, with 2 of 4")

    second = execute(CELL)
    assert not second["error"]
    assert outcome(qj.load(tmp_path / "runs/a")) == outcome(tiny_run)
    panel = second["update_display_data"][-1]["text/html"]
    assert '<progress value="4.000" max="4"' in panel
    chart = base64.b64decode(re.search('base64,([^"]*)', panel)[1]).decode()
    assert chart.count("<circle") == 2 * 4  # the epochs before the interrupt too
    card = second["execute_result"][0]["text/html"]
    assert all(word in card for word in ("runs/a", "this model", "tfidf"))

    third = execute(f"{CELL}; assert seen == [1, 2, 3, 4]")
    assert (third["error"], third["display_data"]) == ([], [])
    assert "has finished, so nothing is trained" in third["stream"]

    for before in ("", "import matplotlib.pyplot as plt; plt.close(plt.figure())\n"):
        for code, count in (("run.plot()", 1), ("figure = run.plot()", 0)):
            shown = execute(before + code)
            pictures = shown["display_data"] + shown["execute_result"]
            assert ["image/png" in picture for picture in pictures] == [True] * count
