"""The tasks, one folder each, and what is asked of a task by its name.

Importing this loads no JAX and no pandas, so that ``qlstm --help`` is quick.

A task's folder holds these files. ``qlstm --help`` imports the first two, so they must be as light.

- ``__init__.py``: ``KIND``, a `TaskKind`, which says where the rest is.
- ``settings.py``: a subclass of `Settings`, with the task's defaults, presets and own settings.
- ``reading.py``: a function that reads a file or a DataFrame into a `Dataset`.
- ``task.py``: a subclass of `Task`, with the splits, loss, figures, baselines and predictions.
- ``model.py``: the Flax model, whose recurrent layers come from the `Blueprint`.
- ``pictures.py``: a `View` for each picture that ``run.plot`` and the report gain.

Runs share a compilation if their ``fitted`` is equal, and so are their settings apart from those
with the role VALUE, PLAN, LOG or LAUNCH. So a model and its loss may read nothing else. If the
model depends on only a part of ``fitted``, give that part as `Task.shaping`.
"""

import os
import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from qlstm_jax.errors import InputError, suggest
from qlstm_jax.settings import Role, Settings, declarations, read_toml
from qlstm_jax.tasks import classify, forecast, lm, seq2seq, sequences, tag

if TYPE_CHECKING:
    from qlstm_jax.data.datasets.base import Dataset
    from qlstm_jax.data.source import Source
    from qlstm_jax.tasks.base import Task

_FOLDERS = classify, forecast, lm, seq2seq, sequences, tag
TASKS = {folder.KIND.name: folder.KIND for folder in _FOLDERS}


def get(task: str, settings: Settings | None = None) -> "type[Task[Any, Any]]":
    """The class of this task under these settings, or under its defaults. It imports JAX."""
    return pkgutil.resolve_name(TASKS[task].under(settings).task)


def load(task: str, source: "Source", settings: Settings, *, training: bool = True) -> "Dataset":
    """Read a task's data from a path, a built-in name or a DataFrame.

    With ``training=False`` nothing is split, and data too small to train on is accepted.
    """
    reader = pkgutil.resolve_name(TASKS[task].under(settings).reader)
    return reader(source, settings, training=training)


def locate(task: str, source: "Source") -> str | None:
    """What a run records to find its data again: a built-in name, an absolute path, or None."""
    from qlstm_jax.data.datasets import imdb
    from qlstm_jax.data.source import as_path

    if not isinstance(source, str | os.PathLike):
        return None
    built_in = TASKS[task].is_built_in
    if imdb.is_meant(source) or (built_in and pkgutil.resolve_name(built_in)(source)):
        return str(source)
    return str(as_path(source).resolve())


def resolve(
    task: str, preset: str | None = None, config: str | os.PathLike | None = None, **given: Any
) -> Settings:
    """A task's settings: its defaults, overridden by a preset, a TOML file and ``given`` in turn.

    >>> resolve("classify", "reference", epochs=3).hidden_size
    128
    """
    if not isinstance(task, str):
        raise InputError(
            f"the task is a {type(task).__name__}; name it first, as one of {', '.join(TASKS)}"
        )
    if task not in TASKS:
        raise InputError(f"there is no task {task!r}; {suggest(task, TASKS)}")
    cls = TASKS[task].settings
    filed = {} if config is None else read_toml(config)
    filed_preset = filed.pop("preset", None)
    preset = filed_preset if preset is None else preset
    if preset is not None and str(preset) not in cls.presets:
        remedy = suggest(str(preset), cls.presets) if cls.presets else "it has none"
        raise InputError(f"{task} has no preset {preset!r}; {remedy}")
    _check_names(task, filed, f"{config}: ")
    _check_names(task, given, "")
    return cls.from_given(cls.with_cell((cls.presets[preset] if preset else {}) | filed | given))


def restore(task: str, recorded: Mapping[str, Any]) -> Settings:
    """The settings that a run recorded. None may take its default, which releases can change."""
    for name, declared in declarations(TASKS[task].settings).items():
        if name not in recorded and Role.LAUNCH not in declared.roles:
            raise InputError(f"it lacks the setting {name}")
    return resolve(task, None, None, **recorded)


def _check_names(task: str, values: Mapping[str, Any], where: str) -> None:
    known = declarations(TASKS[task].settings)
    for name in values:
        if name not in known:
            owners = [other for other in TASKS if name in declarations(TASKS[other].settings)]
            remedy = f"it belongs to {' and '.join(owners)}" if owners else suggest(name, known)
            raise InputError(f"{where}{task} has no setting {name!r}; {remedy}")
