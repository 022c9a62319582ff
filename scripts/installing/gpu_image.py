"""An environment with the versions that GPU images such as Colab's come with, for check.py.

The checkout is installed over them with no pins, as a user would install it there.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from installing.environment import (
    LAZILY,
    OTHER_VENVS,
    create,
    install,
    output_of,
    pip_install,
    python_of,
)

VENV = OTHER_VENVS / "gpu-image"
PREINSTALLED = {"jax": "0.11.2", "jaxlib": "0.11.2", "pandas": "2.2.3"}
PYTHONS = ("3.13", "3.12")
"""JAX 0.11 needs 3.12, and pandas 2.2 has no wheel after 3.13."""


def _candidates(place: Path) -> Iterator[str]:
    """Interpreters that may serve: first those on this machine, then any that a tool can get."""
    yield sys.executable
    for version in PYTHONS:
        yield f"python{version}"
        yield output_of("py", f"-{version}", "-c", "import sys; print(sys.executable)")
        if pyenv := output_of("pyenv", "root"):  # its shims run only the selected versions
            yield from map(str, Path(pyenv).glob(f"versions/{version}.*/bin/python"))
        yield output_of("uv", "python", "find", "--no-project", version)
    fetched = str(place / ("python.exe" if os.name == "nt" else "bin/python"))
    yield fetched
    newest = PYTHONS[0]
    for tool in ("micromamba", "mamba", "conda"):
        channel = "--override-channels", "--channel", "conda-forge"
        if _fetch(tool, "create", "--yes", "--prefix", str(place), *channel, f"python={newest}"):
            yield fetched
    if _fetch("uv", "python", "install", "--no-bin", newest):
        yield output_of("uv", "python", "find", "--no-project", newest)


def _fetch(tool: str, *arguments: str) -> bool:
    if (program := shutil.which(tool)) is None:
        return False
    print(f"Getting Python {PYTHONS[0]} with {tool} ...", file=sys.stderr, flush=True)
    return subprocess.run([program, *arguments, "--quiet"]).returncode == 0


def find_python(place: Path = OTHER_VENVS / "python") -> str:
    """One of ``PYTHONS`` that runs and can make an environment. Conda puts a new one in `place`."""
    probe = "import ensurepip, sysconfig; print(sysconfig.get_config_var('py_version_short'))"
    for python in filter(None, _candidates(place)):
        if output_of(python, "-c", probe) in PYTHONS:
            return python
    sys.exit(
        f"The tests with JAX {PREINSTALLED['jax']} need Python {' or '.join(PYTHONS)}, and none "
        "was found. Install one with its venv module (on Debian or Ubuntu, python3.12-venv or "
        "python3.13-venv), or install uv or micromamba, with which this script gets its own. "
        "Then run: python3 scripts/check.py --gpu-image"
    )


def changed(python: str) -> list[str]:
    """The preinstalled packages that this interpreter has in another version."""
    probe = "import importlib.metadata, sys; print(importlib.metadata.version(sys.argv[1]))"
    found = {name: output_of(python, "-c", probe, name) for name in PREINSTALLED}
    return [
        f"{name} from {version} to {found[name] or 'nothing'}"
        for name, version in PREINSTALLED.items()
        if found[name] != version
    ]


def prepare(*extras: str) -> str:
    """Install the checkout, see that this changed nothing preinstalled, and return the Python."""
    python = python_of(VENV)
    if changed(python):
        base = find_python()
        shutil.rmtree(VENV, ignore_errors=True)
        create(VENV, base)
        pins = (f"{name}=={version}" for name, version in PREINSTALLED.items())
        pip_install(VENV, *LAZILY, *pins)
    install(*extras, venv=VENV, flags=LAZILY)
    if changes := changed(python):
        sys.exit(f"Installing qlstm-jax changed {', '.join(changes)}; admit those versions")
    kept = ", ".join(f"{name} {version}" for name, version in PREINSTALLED.items())
    print(f"On {output_of(python, '--version')}, the install kept {kept}.", flush=True)
    return python
