"""What the package does on other systems, which one module at a time is told that it is on."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.distributed import processes
from qlstm_jax.engines import library
from qlstm_jax.engines.machine import backends
from qlstm_jax.storage import writing


@pytest.fixture
def pretend(monkeypatch):
    return lambda module, name: monkeypatch.setattr(module, "sys", SimpleNamespace(platform=name))


@pytest.mark.parametrize(
    ("system", "remedy"),
    [("linux", "install g++"), ("darwin", "xcode-select --install"), ("win32", "under WSL")],
)
def test_without_the_kernel_training_says_the_cost_and_the_remedy(
    system, remedy, pretend, monkeypatch
):
    pretend(library, system)
    monkeypatch.setattr(library, "find_spec", lambda name: None)
    monkeypatch.setattr(library, "_library", library._library.__wrapped__)
    notice = qj.choose_engine(qj.circuits.chain(2)).notice()
    assert notice.count("times as long") == 1
    assert remedy in notice


def test_windows_is_refused_several_processes(pretend):
    pretend(processes, "win32")
    with pytest.raises(qj.InputError, match="need Linux or macOS; train in one"):
        processes.to_start(tasks.resolve("forecast", nprocs=2))


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_only_linux_is_told_to_install_cuda(system, pretend):
    pretend(backends, system)
    assert backends.cuda_remedy().startswith("use Linux or WSL")


def test_on_windows_a_save_waits_for_a_reader_but_not_for_ever(pretend, monkeypatch, tmp_path):
    pretend(writing, "win32")
    path, replace, pauses = tmp_path / "run.json", Path.replace, []

    def replace_unless_open(old, new):
        if len(pauses) != 2:
            raise PermissionError(13, "Access is denied")
        return replace(old, new)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(writing, "time", SimpleNamespace(sleep=pauses.append))
    writing.replace_whole(path, b"first", "draft")
    pauses.append(0)
    with pytest.raises(PermissionError):
        writing.replace_whole(path, b"second", "draft")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"first"]


def test_redirected_output_is_utf8_under_any_code_page():
    program = """
from qlstm_jax import cli
cli.execute = lambda words: print("\\u597d\\u00d7")
cli.main()
"""
    variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.check_output([sys.executable, "-c", program], env=variables)
    assert output.decode().strip() == "好×"
