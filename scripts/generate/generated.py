"""An MkDocs hook that writes the reference from the declarations and the docstrings."""

import argparse
import ast
import html
import inspect
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import qlstm_jax as qj
from qlstm_jax import sklearn
from qlstm_jax.cli import build_parser
from qlstm_jax.cli.parser import Parser
from qlstm_jax.report.comparison import Comparison
from qlstm_jax.report.diagnosis import Diagnosis
from qlstm_jax.settings import Declaration, Role, Settings, declarations
from qlstm_jax.tasks import TASKS

PACKAGE = Path(qj.__file__).parent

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

RESULTS = [Comparison, Diagnosis]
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
    escaped = html.escape(text, quote=False)
    return "".join(f"&#{ord(c)};" if c in "|*_[$" else c for c in escaped)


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


def members(cls: type) -> list[str]:
    """The public members that this package defines and describes, inherited or not."""
    own = [c for c in cls.__mro__ if c.__module__.startswith("qlstm_jax")]
    described = [
        name
        for c in own
        for name, member in vars(c).items()
        if (inspect.isfunction(member) or isinstance(member, property | classmethod))
        and member.__doc__
        and (name == "__call__" or not name.startswith("_"))
    ]
    fields = [n for n in inspect.get_annotations(cls) if cls in RESULTS and not n.startswith("_")]
    return list(dict.fromkeys(fields + described))


def entry(heading: str, path: str, shown: list[str]) -> str:
    """What mkdocstrings fills in."""
    options = {"heading": heading, "toc_label": heading, "heading_level": 3, "members": shown}
    options["inherited_members"] = shown  # or an empty list would show them all
    return f"::: {path}\n    options: {json.dumps(options)}"


def described(heading: str, thing: Any) -> str:
    shown = members(thing) if isinstance(thing, type) else []
    if thing.__module__.startswith("qlstm_jax.nn.cells"):  # their other methods are the layers'
        shown = []
    elif thing is qj.QuantumLayer:  # what it inherits serves the cells
        shown = ["__call__"]
    return entry(heading, f"{thing.__module__}.{thing.__qualname__}", shown)


def python() -> Iterator[str]:
    yield "# Python"
    yield (
        "With `import qlstm_jax as qj`, these are all the public names. Anything that is reached "
        "through another module may change without notice."
    )
    things = {f"qj.{name}": getattr(qj, name) for name in qj.__all__ if name != "circuits"}
    things |= {f"qj.circuits.{name}": getattr(qj.circuits, name) for name in qj.circuits.__all__}
    things |= {cls.__name__: cls for cls in RESULTS}
    things |= {f"qlstm_jax.sklearn.{name}": getattr(sklearn, name) for name in sklearn.__all__}
    titles = {"nn": "Flax layers", "sklearn": "scikit-learn", "errors": "Errors"}
    titles |= dict.fromkeys(["circuits", "engines"], "Circuits")
    usual = "Training and using a model"
    sections: dict[str, list[str]] = {title: [] for title in (usual, "Circuits", *titles.values())}
    for heading, thing in sorted(things.items(), key=lambda pair: isinstance(pair[1], type)):
        sections[titles.get(thing.__module__.split(".")[1], usual)].append(
            described(heading, thing)
        )
    # These are read and not imported, so that the site builds without PyTorch.
    imports = ast.parse((PACKAGE / "torch/__init__.py").read_bytes()).body
    sections["PyTorch"] = [
        entry(f"qlstm_jax.torch.{alias.name}", f"{node.module}.{alias.name}", TORCH_METHODS)
        for node in imports
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    ]
    for title, entries in sections.items():
        yield f"## {title}"
        yield from entries


def rules(title: str, modules: dict[str, str]) -> Iterator[str]:
    yield f"# {title}"
    for heading, module in modules.items():
        yield f"## {heading}"
        yield ast.get_docstring(ast.parse((PACKAGE / module).read_bytes())) or ""
        yield f"<small>From `qlstm_jax/{module}`.</small>"


def pages() -> dict[str, str]:
    """Each generated page's Markdown, by its address."""
    parts = {page.__name__: page() for page in (settings, commands, python)}
    parts |= {name: rules(title, modules) for (name, title), modules in RULES.items()}
    return {f"reference/{name}.md": "\n\n".join(blocks) + "\n" for name, blocks in parts.items()}


def on_files(files: Files, config: MkDocsConfig) -> None:
    for uri, text in pages().items():
        files.append(File.generated(config, uri, content=text))


def on_page_markdown(markdown: str, page: Any, files: Files, **_: Any) -> str:
    if page.file.src_uri != "reference.md":
        return markdown
    made = [file for file in files if file.src_uri.startswith("reference/")]
    links = [f"- [{f.content_string.splitlines()[0][2:]}]({f.src_uri})" for f in made]
    title, _, rest = markdown.partition("\n")
    return "\n".join([title, "", *links, rest])
