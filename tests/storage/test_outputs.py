"""No output destroys a file of another kind, or bears an ending that promises another format."""

import errno
import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from generate.store_runs import FORMATS

import qlstm_jax as qj
from qlstm_jax.cli import execute
from qlstm_jax.storage import outputs
from qlstm_jax.storage.migration import FORMAT
from qlstm_jax.storage.outputs import Output

THEIRS = {
    "index.html": b'<!doctype html>\n<html lang="en"><head><title>My page</title>',
    "paper.pdf": b"%PDF-1.5\n%\xd0\xd4\xc5\xd8\n1 0 obj << /Creator (Matplotlib v3.10) >>",
    "photo.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    "logo.svg": b'<?xml version="1.0"?>\n<svg/>',
    "other.csv": b"text,label\ngood,positive\n",
    "checked.csv": b"text,label,p_a,p_b,my_verdict\n",
    "tagged.csv": b"sentence,word,tag\n",
    "sales.csv": b"date,actual,forecast\n",
    "README.md": b"# Results\n\n| model | seeds |\n",
    "results.md": b"| model | seeds |\n| --- | ---: |\n\nOur discussion.\n",
    "paper.tex": b"\\documentclass{article}",
    "mine.qasm": b"OPENQASM 2.0;\nqreg q[2];\n",
    "Makefile": b"all:\n",
    "notes.txt": b"Remember",
}
KINDS = outputs.PAGE, outputs.PICTURE, outputs.TABLE, outputs.PREDICTIONS, outputs.QASM


@pytest.mark.parametrize("name", THEIRS)
def test_no_kind_replaces_a_file_of_the_users(write, name):
    path = write(THEIRS[name], name)
    for kind in KINDS:
        with pytest.raises(qj.InputError, match=r"not an earlier output|must end in"):
            Output(path, kind)


def test_a_full_disk_leaves_the_earlier_output_whole(write, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = write("step,forecast\n1,2\n")
    monkeypatch.setattr(os, "fsync", full)
    for out in (path, path.with_name("new.csv")):
        with pytest.raises(qj.TrainingError, match="No space left"):
            Output(out, outputs.PREDICTIONS).write("step,forecast\n1,3\n")
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], "step,forecast\n1,2\n")


def test_a_replaced_output_keeps_its_mode_and_its_link(write):
    path = write("step,forecast\n1,2\n")
    path.chmod(0o600)
    (link := path.with_name("link.csv")).symlink_to(path)
    Output(link, outputs.PREDICTIONS).write("step,forecast\n")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("step,forecast\n", 0o600)
    assert link.is_symlink()


@pytest.mark.parametrize("name", ["x.pdf", "x.ipynb", "x.XLSX", "x.csv.gz", "x.h5", "x.7z"])
def test_an_ending_of_another_format_is_refused(tmp_path, name):
    with pytest.raises(qj.InputError, match=r"must end in \.csv$"):
        Output(tmp_path / name, outputs.PREDICTIONS)


@pytest.mark.parametrize("name", ["x.CSV", "x", "x.txt", "rate-0.01"])
def test_a_name_that_promises_nothing_needs_a_kind_of_one_format(tmp_path, name):
    assert Output(tmp_path / name, outputs.PREDICTIONS).ending == ".csv"
    with pytest.raises(qj.InputError, match=r"must end in \.png, \.svg or \.pdf"):
        Output(tmp_path / name, outputs.PICTURE)


def test_a_file_that_appears_during_the_work_is_kept(write):
    file = Output(write("", "a.html"), outputs.PAGE)
    write("mine", "a.html")
    with pytest.raises(qj.InputError, match="would overwrite"):
        file.write("ours")
    assert file.path.read_text() == "mine"


def test_a_path_that_cannot_be_written_gets_one_message(tmp_path, write):
    (tmp_path / "loop.csv").symlink_to("loop.csv")
    for path in (tmp_path / "loop.csv", tmp_path / ("x" * 300), write("") / "x.csv"):
        with pytest.raises(qj.InputError, match="cannot write"):
            Output(path, outputs.PREDICTIONS).write("ours")
    Output(os.devnull, outputs.PREDICTIONS).write("ours")


def stored_headings():
    """Those of a real prediction of each task."""
    for path in sorted((FORMATS / str(FORMAT)).glob("*/expected.json")):
        yield ",".join(json.loads(path.read_text(encoding="utf-8"))["predictions"][0])


@pytest.mark.parametrize(
    "headings",
    [
        *stored_headings(),
        'id,label,p_a,"p_b,""c"""',
        "id,value",
        "id,step,label,p_a,p_b",
        "id,step,value",
        "series,step,date,target,forecast,lower_80,upper_80",
    ],
)
def test_every_tasks_predictions_may_be_replaced(write, headings):
    path = write(f"{headings}\n1,2\n")
    Output(path, outputs.PREDICTIONS).write("new")
    assert path.read_text() == "new"


@pytest.mark.parametrize(
    ("command", "name"),
    [("make_pairs.py dates --count 3", "mine.tsv"), ("check_gpu.py --out", "README.md")],
)
def test_the_manuals_scripts_keep_a_file_of_the_users(write, monkeypatch, capsys, command, name):
    path, words = write("mine", name), command.split()
    monkeypatch.setattr(sys, "argv", [*words, str(path)])
    with pytest.raises(SystemExit):
        runpy.run_path(str(Path(__file__).parents[2] / "scripts" / words[0]), run_name="__main__")
    assert "would overwrite" in capsys.readouterr().err
    assert path.read_text() == "mine"


@pytest.mark.heavy
def test_each_command_replaces_its_own_output_and_no_other(tiny_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = str(tiny_run.path)
    commands = {f"c{x}": ["compare", run] for x in outputs.PAGE | outputs.PICTURE | outputs.TABLE}
    commands["p.csv"] = ["predict", run, "--text", "superb"]
    commands = {name: [*words, "--out", name] for name, words in commands.items()}
    commands["q/attention.qasm"] = ["circuits", run, "--qasm", "q"]
    for name, command in commands.items():
        assert [execute(command), execute(command)] == [0, 0], capsys.readouterr().err
        (tmp_path / name).write_text("mine")
        assert execute(command) == 2
        assert (tmp_path / name).read_text() == "mine"

    (tmp_path / "notes.ipynb").write_text("{}")
    for name in ("notes.ipynb", "x.pdf", "c.html"):
        with pytest.raises(qj.InputError, match=name):
            tiny_run.report(name)
    assert (tmp_path / "notes.ipynb").read_text() == "{}"
    assert not (tmp_path / "x.pdf").exists()


@pytest.mark.heavy
def test_no_run_is_put_among_the_files_of_another(tiny_run, tmp_path):
    other = shutil.copytree(tiny_run.path, tmp_path / "run")
    (other / "summary.json").unlink()
    for out in (other / "summary.json", other / "checkpoints" / "new"):
        with pytest.raises(qj.InputError, match="a part of another run"):
            qj.train("forecast", "sine", out=out)
