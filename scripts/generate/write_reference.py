"""Write the reference's generated pages, in docs/reference, from the declarations and docstrings.

It needs PyTorch. A test fails if the pages are out of date.
"""

import argparse
import ast
import dataclasses
import inspect
import json
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import qlstm_jax as qj
from qlstm_jax import sklearn
from qlstm_jax.cli import build_parser
from qlstm_jax.cli.parser import Parser
from qlstm_jax.report.comparison import Comparison
from qlstm_jax.report.diagnosis import Diagnosis
from qlstm_jax.report.robustness import Robustness
from qlstm_jax.settings import Declaration, Role, Settings, declarations
from qlstm_jax.tasks import TASKS

PACKAGE = Path(qj.__file__).parent
REFERENCE = Path(__file__).resolve().parents[2] / "docs" / "reference"
MARK = "<!-- Written by scripts/generate/write_reference.py. Do not edit. -->"
DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)

RULES = {
    ("reading", "How files are read"): {
        "Formats": "data/tables/loading.py",
        "Encodings": "data/files/decoding.py",
        "Headers and footers": "data/tables/header.py",
        "Dates": "data/tables/timeline.py",
        "Numbers and gaps": "data/tables/amounts.py",
        "Built-in series": "data/datasets/builtin_series.py",
        "Labelled texts": "tasks/classify/reading.py",
        "Running text": "tasks/lm/reading.py",
        "Pairs": "tasks/seq2seq/reading.py",
        "Numeric sequences": "tasks/sequences/reading.py",
        "A label at every step": "tasks/sequences/steps/reading.py",
        "Tagged words": "tasks/tag/reading.py",
        "Files of word vectors": "data/text/vectors.py",
        "Downloaded word vectors": "data/text/downloads.py",
        "Other data for a run": "run/other_data.py",
        "Predictions": "data/output.py",
    },
    ("tasks", "The tasks in detail"): {
        "classify": "tasks/classify/task.py",
        "forecast: the seasonal adjustment": "tasks/forecast/classical/adjusting.py",
        "forecast: the Theta method": "tasks/forecast/classical/theta.py",
        "forecast: the refit": "run/fitting/refit.py",
        "lm": "tasks/lm/task.py",
        "seq2seq": "tasks/seq2seq/task.py",
        "sequences": "tasks/sequences/task.py",
        "sequences: an answer at every step": "tasks/sequences/steps/task.py",
        "tag": "tasks/tag/task.py",
        "Optimisers": "training/optimizers.py",
        "Stopping early": "training/stopping.py",
    },
    ("folder", "The run folder"): {
        "Files": "storage/folder.py",
        "Earlier formats": "storage/migration.py",
        "Speed and memory": "distributed/usage.py",
        "Checkpoints": "storage/checkpoints.py",
        "TensorBoard": "storage/tensorboard.py",
        "Files that you name": "storage/outputs.py",
    },
    ("computing", "Engines and devices in detail"): {
        "Choosing an engine": "engines/choice.py",
        "The polynomial": "engines/polynomial.py",
        "The state vector": "engines/statevector/__init__.py",
        "The C++ library": "engines/library.py",
        "The GPU kernel": "engines/gpu/__init__.py",
        "The state vector on a card": "engines/gpu/states.py",
        "The check on first use": "engines/gpu/trial.py",
        "Emulating a card": "engines/gpu/emulation.py",
        "Devices": "distributed/devices.py",
        "Processes and hosts": "distributed/processes.py",
    },
}
"""Pages that are made of modules' docstrings: each file and title, then each heading and module."""

RESULTS = [Comparison, Diagnosis, Robustness]
"""Classes that public functions return, but that have no public name."""

TORCH_METHODS = ["forward", "to_flax", "from_flax"]

CHANGES = {
    Role.PLACE | Role.READ: "Any command may change it.",
    Role.RESUME: "Resuming may change it.",
    Role.EVALUATE: "Evaluating may change it.",
    Role.LAUNCH: "It holds for one command.",
}


def table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = list(head)
    return "\n".join(f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), *rows))


def prose(text: str) -> str:
    """A help text, with nothing in it taken for Markdown."""
    return re.sub(r"[|*_[]", r"\\\g<0>", text).replace("<", "&lt;").replace("$", "&#36;")


def markdown(docstring: str | None) -> str:
    """A docstring, with its examples fenced."""
    return DOCTEST.sub(r"```pycon\n\g<0>\n```", inspect.cleandoc(docstring or ""))


def value(default: Any) -> str:
    return "none" if default in (None, ()) else f"`{json.dumps(default)}`"


def meaning(setting: Declaration) -> str:
    sentences = [f"{prose(setting.help)}."]
    if setting.choices:
        sentences.append(f"One of {', '.join(f'`{choice}`' for choice in setting.choices)}.")
    elif setting.check and setting.check.wanted not in setting.help:
        sentences.append(f"It must be {prose(setting.check.wanted)}.")
    return " ".join(sentences + [text for role, text in CHANGES.items() if setting.roles & role])


def shared_default(name: str) -> str:
    """The commonest default among the tasks, and then the others with the tasks that have them."""
    having = defaultdict(list)
    for task, kind in TASKS.items():
        having[value(declarations(kind.settings)[name].default)].append(task)
    usual, *others = sorted(having, key=lambda shown: -len(having[shown]))
    return "<br>".join([usual, *(f"{', '.join(having[shown])}: {shown}" for shown in others)])


def settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Each name is a Python keyword and a TOML key. With dashes it is a flag, as in "
        "`--hidden-size`, and a setting that is true or false is turned off as in "
        "`--no-bidirectional`."
    )
    head, shared = ("setting", "default", "meaning"), declarations(Settings)
    yield "## Every task"
    yield table(head, ((f"`{n}`", shared_default(n), meaning(s)) for n, s in shared.items()))
    for task, kind in TASKS.items():
        every = declarations(kind.settings)
        own = [s for n, s in every.items() if n not in shared or s.help != shared[n].help]
        own = [s for s in own if Role.DEFAULTS not in s.roles]  # which have no flag
        yield f"## {task}"
        yield inspect.getdoc(kind.settings) or ""
        yield table(head, ((f"`{s.name}`", value(s.default), meaning(s)) for s in own))
        for preset, values in kind.settings.presets.items():
            yield f"### Preset `{preset}`"
            yield ", ".join(f"`{name} = {json.dumps(x)}`" for name, x in values.items())


def arguments(parser: Parser, left_out: Iterable[str] = ()) -> Iterator[tuple[str, str]]:
    skipped = {"help", *left_out}
    for action in parser._actions:
        if action.dest not in skipped and action.help != argparse.SUPPRESS:
            words = [*action.option_strings, *str(action.metavar or "").split("|")]
            spelling = " ".join(f"`{word}`" for word in words if word)
            yield spelling, prose((action.help or "").replace("%%", "%"))


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "`qlstm --version` prints the version, and every command takes `--help`."
    for name, parser in build_parser().commands.items():
        yield f"## qlstm {name}"
        yield prose(parser.description or "")
        yield f"```sh\n{(parser.epilog or '').removeprefix('example: ')}\n```"
        if parser.commands:
            task, first = next(iter(parser.commands.items()))
            rows = [
                ("`TASK`", f"{', '.join(parser.commands)}; it takes [its settings](settings.md)")
            ]
            rows += arguments(first, [*declarations(TASKS[task].settings), "preset"])
            rows.append(("`--preset` `NAME`", "one of the task's [presets](settings.md)"))
        else:
            rows = list(arguments(parser))
        yield table(("argument", "meaning"), rows)


def definition(thing: Any) -> Any:
    """A function or class as its source has it, which no library's version can change."""
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def spelt(name: str, annotation: ast.expr | None, default: ast.expr | None = None) -> str:
    typed = f"{name}: {ast.unparse(annotation)}" if annotation else name
    return f"{typed} = {ast.unparse(default)}" if default else typed


def parameters(function: Any) -> list[str]:
    given = definition(function).args
    first = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(first) - len(given.defaults)) + given.defaults
    found = [spelt(a.arg, a.annotation, d) for a, d in zip(first, defaults, strict=True)]
    if given.vararg or given.kwonlyargs:
        found.append(f"*{given.vararg.arg}" if given.vararg else "*")
    by_name = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    found += [spelt(a.arg, a.annotation, d) for a, d in by_name]
    found += [f"**{given.kwarg.arg}"] if given.kwarg else []
    return [one for one in found if one not in ("self", "cls")]


def call(name: str, taken: list[str], returns: ast.expr | None = None) -> str:
    result = f" -> {ast.unparse(returns)}" if returns else ""
    text = f"{name}({', '.join(taken)}){result}"
    if len(text) > 80:
        text = "\n".join([f"{name}(", *(f"    {one}," for one in taken), f"){result}"])
    return f"```python\n{text}\n```"


def function(name: str, thing: Any) -> Iterator[str]:
    yield call(name, parameters(thing), definition(thing).returns)
    yield markdown(thing.__doc__)


def fields(cls: type) -> Iterator[tuple[str, str]]:
    """Each public field's declaration, and the string that follows it."""
    body = definition(cls).body
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith(
            "_"
        ):
            said = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
            yield spelt(name, node.annotation, node.value), " ".join(said.split())


def members(cls: type) -> dict[str, Any]:
    """The public methods and properties that this package describes, inherited or not."""
    if cls is qj.QuantumLayer or cls.__module__.startswith("qlstm_jax.nn.cells"):
        return {}  # their methods serve the layers
    if qj.RNN in cls.__mro__[1:]:
        return {}  # their methods are shown once, with RNN
    found: dict[str, Any] = {}
    for parent in cls.__mro__:
        for name, member in vars(parent).items() if is_ours(parent) else ():
            callable_ = inspect.isfunction(member) or isinstance(member, property | classmethod)
            if callable_ and member.__doc__ and (name == "__call__" or not name.startswith("_")):
                found.setdefault(name, getattr(member, "__func__", member))
    if cls.__module__.startswith("qlstm_jax.torch"):
        return {name: found[name] for name in TORCH_METHODS if name in found}
    return found


def is_ours(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("qlstm_jax")


def described(heading: str, thing: Any) -> Iterator[str]:
    yield f"### {heading}"
    if not isinstance(thing, type):
        yield from function(heading, thing)
        return
    if thing not in RESULTS and thing is not qj.Run:
        if dataclasses.is_dataclass(thing) and thing.__dataclass_params__.init:
            yield call(heading, [declared for declared, _ in fields(thing)])
        elif is_ours(thing.__init__):
            yield call(heading, parameters(thing.__init__))
    yield markdown(thing.__doc__)
    listed = [(d, said) for d, said in fields(thing) if said or thing in RESULTS]
    yield "\n".join(f"- `{declared}`. {said}".rstrip() for declared, said in listed)
    for name, member in members(thing).items():
        yield f"#### {thing.__name__}.{prose(name)}"
        if isinstance(member, property):
            yield markdown(member.__doc__)
        else:
            yield from function(name, member)


def python() -> Iterator[str]:
    from qlstm_jax import torch

    yield "# Python"
    yield (
        "With `import qlstm_jax as qj`, these are all the public names. Anything that is reached "
        "through another module may change without notice."
    )
    things = {f"qj.{name}": getattr(qj, name) for name in qj.__all__ if name != "circuits"}
    things |= {f"qj.circuits.{name}": getattr(qj.circuits, name) for name in qj.circuits.__all__}
    things |= {cls.__name__: cls for cls in RESULTS}
    for module in (sklearn, torch):
        things |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    titles = {
        "nn": "Flax layers",
        "torch": "PyTorch",
        "sklearn": "scikit-learn",
        "errors": "Errors",
    }
    titles |= dict.fromkeys(["circuits", "engines"], "Circuits")
    usual = "Training and using a model"
    sections: dict[str, list[str]] = {title: [] for title in (usual, "Circuits", *titles.values())}
    for heading, thing in sorted(things.items(), key=lambda pair: isinstance(pair[1], type)):
        sections[titles.get(thing.__module__.split(".")[1], usual)] += described(heading, thing)
    for title, blocks in sections.items():
        yield f"## {title}"
        yield from blocks


def rules(title: str, modules: dict[str, str]) -> Iterator[str]:
    yield f"# {title}"
    for heading, module in modules.items():
        yield f"## {heading}"
        yield markdown(ast.get_docstring(ast.parse((PACKAGE / module).read_bytes())))
        yield f"<small>From `qlstm_jax/{module}`.</small>"


def pages() -> dict[Path, str]:
    """What each generated page should hold."""
    parts = {page.__name__: page() for page in (settings, commands, python)}
    parts |= {name: rules(title, modules) for (name, title), modules in RULES.items()}
    return {
        REFERENCE / f"{name}.md": "\n\n".join([*filter(None, blocks), MARK]) + "\n"
        for name, blocks in parts.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
