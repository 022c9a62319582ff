"""Write qlstm_jax/run/keywords.pyi, from which editors complete and check `train`'s settings.

Run it after changing a setting.
"""

import functools
import json
import textwrap
from pathlib import Path
from typing import Any

from qlstm_jax.settings import Declaration, Settings, declarations
from qlstm_jax.settings.shared import DatedSettings, GeneratingSettings, ShuffledSettings
from qlstm_jax.tasks import TASKS
from qlstm_jax.tasks.wide import WideSettings

STUB = Path(__file__).resolve().parents[2] / "qlstm_jax" / "run" / "keywords.pyi"

HEAD = """\
# Written by scripts/generate/write_keywords.py from the settings. Do not edit.
# This is `run.train` as editors and type checkers see it.
# fmt: off
# ruff: noqa: ANN001, E501, RUF100
# mypy: disable-error-code="no-untyped-def, overload-cannot-match"

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, Never, TypedDict, Unpack, overload

from flax.nnx import RNNCellBase
from optax import GradientTransformation
from pandas import DataFrame, Series
from pennylane import NoiseModel

from qlstm_jax.circuits import Circuit, Noise
from qlstm_jax.run import Run

_Data = str | PathLike | DataFrame | Series | tuple[Any, Any] | dict[str, Any]

"""
DOC = "Train a new model, test its best weights, and return the run."

OBJECTS = {
    "cell": "Callable[..., RNNCellBase]",
    "circuit": "Circuit",
    "noise": "Noise | NoiseModel",
    "optimizer": "GradientTransformation",
    "embeddings": "PathLike",
}
"""What a setting takes beside its declared type."""

OWN = {
    "out": ("str | PathLike", "the run folder; by default a fresh one under runs/"),
    "preset": ("str", "a named group of settings"),
    "config": ("str | PathLike", "a TOML file of settings; it overrides the preset"),
    "callback": ("Callable[[dict[str, Any]], object]", "called with each epoch's record"),
}
"""The keywords of ``train`` that are not settings."""

GROUPS = {
    "_Shuffled": ShuffledSettings,
    "_Dated": DatedSettings,
    "_Generating": GeneratingSettings,
    "_Wide": WideSettings,
}
"""The settings that some tasks share, which the stub too lists once."""


def literal(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str) else repr(value)


def annotation(setting: Declaration) -> str:
    if setting.choices:
        kinds = [f"Literal[{', '.join(map(literal, setting.choices))}]"]
    else:
        kinds = ["Sequence[str | int]" if setting.kind is tuple else setting.kind.__name__]
    if setting.name.endswith("_column") or setting.name == "target":
        kinds.append("int")
    if setting.repeats:
        kinds.append("Sequence[str | int]")
    if setting.name in OBJECTS:
        kinds.append(OBJECTS[setting.name])
    return " | ".join([*kinds, "None"] if setting.optional else kinds)


def keywords(name: str, base: str, fields: dict[str, tuple[str, str]]) -> str:
    """A TypedDict, with each key's type and explanation."""
    lines = [f'    {key}: {kind}\n    """{help}"""\n' for key, (kind, help) in fields.items()]
    return f"class {name}({base}, total=False):\n{''.join(lines)}"


def described(cls: type[Settings]) -> dict[str, tuple[str, str]]:
    """The type and explanation of each setting that only this class has, or of the shared ones."""
    shared = () if cls is Settings else declarations(Settings)
    return {
        name: (annotation(one), f"{one.help} (default: {one.default!r})")
        for name, one in declarations(cls).items()
        if name not in shared
    }


def task_keywords(task: str, cls: type[Settings]) -> str:
    """A task's TypedDict. It repeats a key of its groups only to describe it otherwise."""
    groups = {name: group for name, group in GROUPS.items() if issubclass(cls, group)}
    inherited = [field for group in groups.values() for field in described(group).items()]
    own = dict(field for field in described(cls).items() if field not in inherited)
    return keywords(f"_{task.title()}", ", ".join(["_Shared", *groups]), own)


def overload(task: str, rest: str, doc: str) -> str:
    """One signature of ``train``."""
    wrap = functools.partial(textwrap.fill, width=100, subsequent_indent=" " * 4)
    head = wrap(f"def train(task: {task}, data: _Data, {rest})->Run:", break_on_hyphens=False)
    head = head.replace(")->", ") -> ")  # a line must not end outside the brackets
    body = wrap(f'    """{doc}"""')
    return f"@overload\n{head}\n{body}\n"


def stub() -> str:
    """What the file should hold."""
    own = {name: (f"{kind} | None", help) for name, (kind, help) in OWN.items()}
    classes = [keywords("_Shared", "TypedDict", own | described(Settings))]
    classes += [keywords(name, "TypedDict", described(group)) for name, group in GROUPS.items()]
    signatures, names = [], dict.fromkeys(OWN)
    for task, kind in TASKS.items():
        settings = declarations(kind.settings)
        names |= dict.fromkeys(settings)
        defaults = ", ".join(
            f"{name}={settings[name].default!r}"
            for name, shared in declarations(Settings).items()
            if settings[name].default != shared.default
        )
        doc = f"{DOC} {task}: {kind.settings.__doc__} Its own defaults are {defaults}."
        classes.append(task_keywords(task, kind.settings))
        signatures.append(
            overload(f"Literal[{literal(task)}]", f"**settings: Unpack[_{task.title()}]", doc)
        )
    for_jedi = overload(
        "Never",
        ", ".join(["*", *(f"{name}=..." for name in names)]),
        "No call matches this. It lists the names for Jedi, which does not read ``Unpack``.",
    )
    any_task = overload("str", "**settings: Unpack[_Shared]", DOC)
    return HEAD + "\n".join([*classes, *signatures, for_jedi, any_task])


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")
