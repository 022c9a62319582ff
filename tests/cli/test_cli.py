"""The command line: mostly in this process, and in real ones where that is the point."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from importlib import metadata

import check
import pandas as pd
import pytest
from run.outcomes import as_flags, outcome

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.settings import Role
from qlstm_jax.tasks import TASKS, resolve

QLSTM = [sys.executable, "-m", "qlstm_jax"]


@pytest.fixture
def qlstm(capsys):
    def run(*words):
        capsys.readouterr()
        status = cli.execute([*map(str, words)])
        return status, *capsys.readouterr()

    return run


def parsers(parser):
    yield parser
    for command in parser.commands.values():
        yield from parsers(command)


def test_every_flag_has_an_explanation_and_a_default():
    for parser in parsers(cli.build_parser()):
        for action in parser._actions:
            # An action with choices lists the commands.
            if action.dest in ("help", "version") or action.choices:
                continue
            explanation, _, default = action.help.partition(" (default: ")
            assert len(explanation.split()) > 1, (parser.prog, action.dest)
            assert action.required or default[:-1], (parser.prog, action.dest)


@pytest.mark.parametrize("task", TASKS)
def test_the_defaults_in_the_help_are_the_tasks_own(task):
    helps = {a.dest: a.help for a in cli.build_parser().commands["train"].commands[task]._actions}
    settings = resolve(task)
    assert not helps.keys() & settings.having(Role.DEFAULTS)
    for name in vars(settings).keys() - settings.having(Role.DEFAULTS):
        value = getattr(settings, name)
        word = {"None": "none", "()": "none", "True": "on", "False": "off"}.get(str(value), value)
        assert helps[name].endswith(f"(default: {word})")


def test_every_command_shows_an_example_of_itself_that_parses():
    top = cli.build_parser()
    for parser in parsers(top):
        assert parser.description
        assert parser.epilog.startswith(f"example: {parser.prog}")
        assert parser.epilog in parser.format_help()
        assert top.parse(shlex.split(parser.epilog.removeprefix("example: qlstm")))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("train classify a.csv", {"task": "classify", "data": "a.csv"}),
        ("train lm --no-freeze-circuits a", {"task": "lm", "data": "a", "freeze_circuits": False}),
        (
            "inspect forecast a --features x y --window=3",
            {"task": "forecast", "data": "a", "features": ["x", "y"], "window": 3},
        ),
        ("predict r --out b.csv a.csv", {"run": "r", "data": "a.csv", "out": "b.csv"}),
        ("predict r --text a --text b", {"run": "r", "text": ["a", "b"]}),
        ("circuits r --inputs -1.5 2", {"run": "r", "inputs": [-1.5, 2.0]}),
    ],
)
def test_only_what_is_given_is_passed_on(line, expected):
    options = cli.build_parser().parse(line.split())
    del options["command"]
    assert options == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("trian", "did you mean 'train'"),
        ("train clasify a.csv", "did you mean 'classify'"),
        ("train classify", "required: DATA"),
        ("train classify a.csv b.csv", "did not expect b.csv"),
        ("train classify a.csv --epocs 3", "did you mean --epochs"),
        ("train classify a.csv --epochs many", "--epochs"),
        ("train classify a.csv --epochs 0", "more than 0"),
        ("train classify a.csv --json", "a.csv"),
        ("resume nowhere", "there is no run in"),
        ("circuits r --inputs 1", "give --qasm"),
        ("predict r a.csv --out ./a.csv", "would overwrite the input"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(qlstm, tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    status, out, err = qlstm(*line.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not any(tmp_path.iterdir())


def test_version(qlstm, capsys):
    with pytest.raises(SystemExit, match="0"):
        qlstm("--version")
    assert capsys.readouterr().out == f"qlstm-jax {metadata.version('qlstm-jax')}\n"


def test_inspect_imports_no_jax(tiny_reviews):
    code = (
        "import sys; from qlstm_jax import cli, run\n"
        f"assert cli.execute(['inspect', 'classify', {str(tiny_reviews)!r}, '--json']) == 0\n"
        "assert 'jax' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["rows"], found["labels"]) == (120, {"negative": 60, "positive": 60})


def test_inspect_speaks_in_words(qlstm, write):
    lines = qlstm("inspect", "forecast", "sine")[1].splitlines()
    assert {"features: none", "dates: none"} <= {*lines} and "read with:" not in lines

    rows = "".join(f"2020-01-{day:02d}\t{day % 7}\t{day % 5}\t{day % 3}\n" for day in range(1, 31))
    path = write(f"day\tsales\tprice\train, mm\n{rows}")
    out = qlstm("inspect", "forecast", path, "--target", "sales", "--features", 3, 4)[1]
    assert 'features: price, "rain, mm"\n' in out
    assert re.search(r"^dates: 2020-01-01[\d :T]* to 2020-01-30", out, re.MULTILINE)
    assert '  format: delimited text\n  separator: "\\t"\n' in out


@pytest.mark.heavy
def test_evaluate_predict_and_circuits(qlstm, tiny_run, tiny_reviews, tmp_path):
    status, out, _ = qlstm("evaluate", tiny_run.path, "--json")
    assert status == 0
    assert tiny_run.summary["test"].items() <= json.loads(out).items()

    assert qlstm("predict", tiny_run.path, tiny_reviews, "--out", tmp_path / "p.csv")[0] == 0
    assert len(pd.read_csv(tmp_path / "p.csv")) == 120
    status, _, err = qlstm("predict", tiny_run.path, "--text", "fine", "--steps", "3")
    assert status == 2
    assert "steps" in err

    status, out, _ = qlstm("circuits", tiny_run.path, "--qasm", tmp_path / "q", "--inputs", 0.5, 2)
    files = sorted((tmp_path / "q").iterdir())
    assert (status, len(files), sorted(out.splitlines())) == (0, 5, [*map(str, files)])
    assert "rz(0.5) q[0];" in files[0].read_text()


@pytest.mark.heavy
def test_divergence_is_one_message_and_status_1(qlstm, tiny_reviews, tiny_settings, tmp_path):
    config = tmp_path / "tiny.toml"
    config.write_text("".join(f"{n} = {json.dumps(v)}\n" for n, v in tiny_settings.items()))
    flags = "--config", config, "--learning-rate", 1e38, "--out", tmp_path / "run"
    status, out, err = qlstm("train", "classify", tiny_reviews, *flags)
    assert (status, out) == (1, "")
    assert "lower --learning-rate" in err.splitlines()[-1]


@pytest.mark.heavy
def test_a_new_process_predicts_identically_and_caches_outside_the_run(tiny_run, tmp_path):
    copy, texts = shutil.copytree(tiny_run.path, tmp_path / "copy"), ["a superb film", "awful"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    command = [*QLSTM, "predict", copy, "--text", texts[0], "--text", texts[1], "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    expected = tiny_run.predict(text=texts)
    assert json.loads(done.stdout)["predictions"] == expected.to_dict("records")
    assert any((tmp_path / "cache" / "qlstm-jax").glob("compiled*/*"))


@pytest.mark.heavy
def test_a_second_writer_is_refused_and_sigterm_saves(qlstm, tiny_reviews, tiny_settings, tmp_path):
    settings, out = tiny_settings | {"epochs": 1000, "schedule": "constant"}, tmp_path / "a run"
    flags = as_flags(settings)
    command = [*QLSTM, "train", "classify", tiny_reviews, "--out", out, "--json", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            assert any(line.startswith("epoch 1/") for line in process.stderr)
            status, _, err = qlstm("resume", out)
        finally:
            process.send_signal(signal.SIGTERM)
        stdout, stderr = process.communicate()
    assert status == 2
    assert "another process is training" in err
    assert (process.returncode, stdout) == (130, "")
    assert stderr.endswith(f"qlstm resume '{out}'\n")

    epochs = len(qj.load(out).history) + 2
    status, stdout, _ = qlstm("resume", out, "--epochs", epochs, "--json")
    assert status == 0
    assert {"run", "task", "engine", "device", "test", "baselines"} <= json.loads(stdout).keys()
    whole = qj.train("classify", tiny_reviews, out=tmp_path / "b", **settings | {"epochs": epochs})
    assert outcome(qj.load(out)) == outcome(whole)


@pytest.mark.heavy
@pytest.mark.slow
def test_a_repeated_command_gives_the_same_without_importing_pennylane(tmp_path, monkeypatch):
    for name in check.HURRIED:  # so that the pinned versions compile as users do somewhere
        monkeypatch.delenv(name, raising=False)

    def imports_pennylane(*words):
        command = [sys.executable, "-X", "importtime", *QLSTM[1:], *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        outputs.append(done.stdout)
        return " pennylane.devices" in done.stderr

    outputs, runs = [], [tmp_path / "first", tmp_path / "again"]
    train = "train", "forecast", "sine", "--epochs", 2, "--window", 3, "--hidden-size", 7
    assert [imports_pennylane(*train, "--out", run) for run in runs] == [True, False]
    assert [imports_pennylane("predict", run) for run in runs] == [True, False]
    assert outcome(qj.load(runs[0])) == outcome(qj.load(runs[1]))
    assert outputs[2] == outputs[3]
