"""The examples of the README and of every page in docs/ run as they stand, at small sizes.

Each page runs from top to bottom, in a folder of its own that holds the files of `write_samples`.
``imdb`` is reviews.csv there. A run stops at `EPOCHS`, and a study has `SEEDS`. Models are not
shrunk, and each different one takes seconds to compile, so prefer a task's defaults.

- The ``python`` blocks of a page share their variables.
- A ``python`` or ``toml`` block whose first line is ``# NAME.py`` or ``# NAME.toml`` is that file.
- Each line of an ``sh`` block must succeed. It may have a comment, a ``*``, or go on after a
  backslash, but no pipe or variable. The lists below say which are checked without being run.
- ``text`` and ``math`` blocks are not code. A block in any other language is an error.
"""

import argparse
import contextlib
import inspect
import math
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from generate import write_reference

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.data.datasets import imdb
from qlstm_jax.data.text import downloads
from qlstm_jax.run import user_objects
from qlstm_jax.run.studies import grid

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if BLOCK.search(text := page.read_text(encoding="utf-8"))
    and write_reference.MARK not in text  # the examples there run as doctests
]
EPOCHS, SEEDS = 2, 2

FLAGS_FOR_OTHER_MACHINES = {"--coordinator", "--dask", "--nprocs"}
"""A ``qlstm`` line with one of these, or after ``srun``, is only parsed."""

SCRIPTS_THAT_RUN = {"make_pairs.py": ["--count", "200"]}
"""Each gets these flags too. The others install, measure or need a card, so they are stopped once
their own parser has read their flags."""

SCRIPTS_WITHOUT_A_PARSER = {"quickstart.py": ["train", "classify", "imdb"]}
"""Each passes its flags on to this ``qlstm`` command."""

SET_UP = {"python3 -m venv .venv", "source .venv/bin/activate", "mkdocs serve"}
"""The only lines that are not checked here. ``pip install`` has its extras checked."""


def commands(text):
    """The words of each command in a block."""
    for line in text.replace("\\\n", " ").splitlines():
        for part in line.split(" && "):
            if words := shlex.split(part, comments=True):
                yield words


def qlstm(words, runs=True):
    if not runs or FLAGS_FOR_OTHER_MACHINES & set(words):
        cli.build_parser().parse(words)
        return
    expanded = []
    for word in words:
        expanded += sorted(map(str, Path().glob(word))) if "*" in word else [word]
    assert cli.execute(expanded) == 0, f"qlstm {shlex.join(words)} failed"


class Parsed(Exception):
    """A script has accepted its flags, and is stopped before it does anything."""


def stopping(parse):
    def parse_and_stop(*arguments, **keywords):
        parse(*arguments, **keywords)
        raise Parsed

    return parse_and_stop


def script(name, *flags):
    path = ROOT / name
    assert path.is_file(), f"there is no {name}"
    if path.name in SCRIPTS_WITHOUT_A_PARSER:
        qlstm([*SCRIPTS_WITHOUT_A_PARSER[path.name], *flags], runs=False)
        return
    with contextlib.ExitStack() as patches:
        words = [name, *flags, *SCRIPTS_THAT_RUN.get(path.name, ())]
        patches.enter_context(mock.patch.object(sys, "argv", words))
        patches.enter_context(mock.patch.object(sys, "path", [str(path.parent), *sys.path]))
        if path.name not in SCRIPTS_THAT_RUN:
            assert "ArgumentParser" in path.read_text(encoding="utf-8"), f"{name} has no parser"
            parser = argparse.ArgumentParser
            ways = {"parse_args": parser.parse_args}
            ways["parse_intermixed_args"] = parser.parse_intermixed_args
            if path.name == "check.py":  # it would hand a misspelt flag on to pytest
                known = parser.parse_known_args
                ways = {"parse_known_args": lambda self: refuse(known(self)[1])}
            for way, parse in ways.items():
                patches.enter_context(mock.patch.object(parser, way, stopping(parse)))
            patches.enter_context(pytest.raises(Parsed))
        runpy.run_path(str(path), run_name="__main__")


def refuse(unknown):
    assert not unknown, f"{unknown} are not known"


def install(*words):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for extras in re.findall(r"\.\[(.*?)\]", " ".join(words)):
        refuse(set(extras.split(",")) - set(project["optional-dependencies"]))


def shell(text):
    for words in commands(text):
        match words:
            case ["qlstm", *rest]:
                qlstm(rest)
            case ["srun", "qlstm", *rest]:
                qlstm(rest, runs=False)
            case ["pip", "install", *rest]:
                install(*rest)
            case _ if shlex.join(words) in SET_UP:
                pass
            case ["python" | "python3", *rest]:
                script(*rest)
            case _:
                raise AssertionError(f"nothing checks the command {shlex.join(words)}")


def execute(page, name="page"):
    variables = {"__name__": "__main__"}
    for block in BLOCK.finditer(page):
        indent, language, text = block.groups()
        assert not indent, "a block starts in the first column"
        if file := re.match(r"# (\S+\.(?:py|toml))\n", text):
            Path(file[1]).write_text(text, encoding="utf-8")
        if language == "python":
            above = "\n" * page.count(
                "\n", 0, block.start(3)
            )  # so that errors give the page's line
            exec(compile(above + text, name, "exec"), variables)
        elif language == "sh":
            shell(text)
        elif language == "toml":
            tomllib.loads(text)
        else:
            assert language in ("text", "math"), f"a block's language is {language!r}"


def write_samples(reviews):
    shutil.copy(reviews, "reviews.csv")
    shutil.copytree(ROOT / "scripts/configs", "scripts/configs")
    days, hours = range(200), range(400)
    prices = {
        "Date": pd.bdate_range("2024-01-01", periods=len(days)),
        "Close": [round(100 + day / 10 + math.sin(day / 3), 2) for day in days],
        "Volume": [1000 + day * 37 % 101 for day in days],
    }
    weather = {
        "date": pd.date_range("2024-01-01", periods=len(hours), freq="h"),
        "temperature": [
            round(9 + 4 * math.sin(hour * math.pi / 12) + hour % 7 / 9, 1) for hour in hours
        ],
        "wind": [5 + hour * 37 % 41 / 10 for hour in hours],
        "pressure": [round(1000 + 9 * math.cos(hour / 30), 1) for hour in hours],
    }
    walks = [
        (f"t{trial}", time, math.sin(time * (1 + trial % 2) + trial), math.cos(time + trial), gait)
        for trial, gait in enumerate(["walk", "run"] * 20)
        for time in range(20)
    ]
    sales = [
        (shop, date, 50 * size + 20 * (day % 5 == 0) + day % 7 if day < 99 else None, day % 5 == 0)
        for shop, size in (("north", 1), ("south", 3))
        for day, date in enumerate(pd.date_range("2024-01-01", periods=100))
    ]
    pairs = {"source": [f"n{day}" for day in days], "target": [f"{day}n" for day in days]}
    months = pd.date_range("1949-01-01", periods=144, freq="MS")
    airline = {"Month": months, "Passengers": 2 * months.month + 12 * (months.year - 1940)}
    pd.DataFrame(airline).to_csv("airline-passengers.csv", index=False)
    stamps = pd.date_range("2016-07-01", periods=14_400, freq="h")
    load = {"date": stamps, "OT": stamps.hour + stamps.day / 7}
    pd.DataFrame(load).to_csv("ETTh1.csv", index=False)
    pd.DataFrame(prices).to_csv("prices.csv", index=False)
    pd.DataFrame(weather).to_csv("weather.csv", index=False)
    pd.DataFrame(walks, columns=["trial", "time", "x", "y", "gait"]).to_csv(
        "walks.csv", index=False
    )
    pd.DataFrame(sales, columns=["shop", "date", "sales", "offer"]).to_csv("sales.csv", index=False)
    pd.DataFrame(pairs).to_csv("pairs.tsv", sep="\t", index=False)
    engines = [(unit, t, math.exp(t / 20), 20 + unit - t) for unit in range(9) for t in range(21)]
    pd.DataFrame(engines, columns=["unit", "cycle", "heat", "rul"]).to_csv(
        "engines.csv", index=False
    )
    for name in ("train.conll", "test.conll"):
        Path(name).write_text("".join(f"Day\tNOUN\n{day}\tNUM\n\n" for day in days))
    Path("book.txt").write_text("".join(f"Day {day} was like the last.\n" for day in days))


@pytest.fixture
def small(tiny_reviews, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_samples(tiny_reviews)
    separate, resume, members = user_objects.separate, qj.Run.resume, grid.members

    def few_epochs(*arguments, **keywords):
        settings, own = separate(*arguments, **keywords)
        return replace(settings, epochs=min(settings.epochs, EPOCHS)), own

    def one_more(run, epochs=None, **keywords):
        return resume(run, epochs and min(epochs, len(run.history) + 1), **keywords)

    def few_seeds(*arguments, **keywords):
        call = inspect.signature(members).bind(*arguments, **keywords)
        if isinstance(seeds := call.arguments["seeds"], int):
            call.arguments["seeds"] = min(seeds, SEEDS)
        return members(*call.args, **call.kwargs)

    def no_download(name, folder):
        pytest.fail(f"an example would download {name}")

    monkeypatch.setattr(user_objects, "separate", few_epochs)
    monkeypatch.setattr(qj.Run, "resume", one_more)
    monkeypatch.setattr(grid, "members", few_seeds)
    monkeypatch.setattr(imdb, "read_reviews", lambda: pd.read_csv(tiny_reviews, dtype=object))
    monkeypatch.setattr(downloads, "_download", no_download)
    monkeypatch.setenv("GENSIM_DATA_DIR", str(tmp_path / "gensim"))


def marked(page):
    """The tests of noise models run that page's main example, and Benchmarks trains many models."""
    slow = page.stem in ("noise", "benchmarks")
    return pytest.param(page, id=str(page.relative_to(ROOT)), marks=[pytest.mark.slow] * slow)


@pytest.mark.heavy
@pytest.mark.parametrize("page", [marked(page) for page in PAGES])
def test_the_examples_run(small, page):
    execute(page.read_text(encoding="utf-8"), str(page))


def test_commands_are_found_as_people_write_them():
    text = '#!/bin/sh\npip install . && qlstm predict a \\\n  --text "b # c"  # it\'s d\n'
    assert [*commands(text)] == [
        ["pip", "install", "."],
        ["qlstm", "predict", "a", "--text", "b # c"],
    ]


@pytest.mark.parametrize(
    ("language", "text", "error"),
    [
        ("python", "import qlstm_jax as qj\nqj.fit", AttributeError),
        ("sh", "qlstm inspect classify missing.csv", AssertionError),
        ("sh", "srun qlstm train classify imdb --epoch 3", qj.InputError),
        ("sh", "python scripts/missing.py", AssertionError),
        ("sh", "python scripts/fellner.py --lags 2", SystemExit),
        ("sh", "python3 scripts/check.py --fast", AssertionError),
        ("sh", "python3 scripts/quickstart.py --epoch 3", qj.InputError),
        ("sh", 'pip install ".[demo,gpu]"', AssertionError),
        ("sh", "cat reviews.csv", AssertionError),
        ("toml", "epochs: 3", tomllib.TOMLDecodeError),
        ("", "qlstm doctor", AssertionError),
    ],
)
def test_a_wrong_example_fails(small, language, text, error):
    with pytest.raises(error):
        execute(f"```{language}\n{text}\n```")
