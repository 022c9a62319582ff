"""A circuit, a cell or a noise model from the user's own Python file."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from qlstm_jax.circuits.circuit import Circuit
from qlstm_jax.circuits.late_pennylane import qml
from qlstm_jax.circuits.noise import Noise
from qlstm_jax.console import user_path
from qlstm_jax.errors import InputError, suggest


class Sought(NamedTuple):
    """What a setting's ``file.py:name`` stands for, and what to do if the file has none."""

    setting: str
    noun: str
    fits: Callable[[object], bool]
    remedy: str


_CIRCUIT = Sought(
    "circuit",
    "qj.Circuit",
    lambda value: isinstance(value, Circuit),
    "add `circuit = qj.Circuit(fn, n_qubits=..., weight_shape=...)` and name that",
)
NOISE = Sought(
    "noise",
    "qml.NoiseModel",
    lambda value: isinstance(value, Noise | qml.NoiseModel),
    "add `model = qml.NoiseModel(...)` and name that",
)


def from_file(spec: str, sought: Sought = _CIRCUIT) -> Any:
    """Run the file of ``file.py:name``, and return what it calls ``name``."""
    file, _, name = spec.rpartition(":")
    path = user_path(file)
    if not path.is_file():
        raise InputError(f"{sought.setting} {spec}: there is no file {file!r}; give FILE.py:NAME")
    folder, before = path.resolve().parent, set(sys.modules)
    sys.path.insert(0, str(folder))  # as `python file.py` does
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise InputError(
            f"{file} fails when run: {type(error).__name__}: {error}. Correct it and try again"
        ) from error
    finally:
        sys.path.remove(str(folder))
    for module in (sys.modules[new] for new in sys.modules.keys() - before):
        if Path(getattr(module, "__file__", None) or "").parent == folder:
            cloudpickle.register_pickle_by_value(module)  # a worker could not import it
    found = {key: value for key, value in names.items() if sought.fits(value)}
    if name in found:
        return found[name]
    remedy = suggest(name, found) if found else sought.remedy
    raise InputError(f"{file} has no {sought.noun} called {name!r}; {remedy}")
