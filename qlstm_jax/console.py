"""Notices, settings, paths and figures as the user knows them, in a terminal or a notebook."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TextIO

_QUIET = ContextVar("quiet", default=False)
_METHODS_OF_A_RUN = ("resume", "evaluate", "predict", "report")
_command_line = False


@contextmanager
def command_line(on: bool = True) -> Iterator[None]:
    """Within this block the reader types flags. It holds for every thread."""
    global _command_line
    before, _command_line = _command_line, on
    try:
        yield
    finally:
        _command_line = before


def on_command_line() -> bool:
    """Whether the reader types flags."""
    return _command_line


def option(name: str, value: object = None, *, quoted: bool = False) -> str:
    """A setting, with a value if one is given, as the reader of a message would type it.

    ``quoted`` is for the user's own text, which a shell too must see in quotes.

    >>> with command_line():
    ...     option("batch_size"), option("device", "cpu"), option("tensorboard", False)
    ('--batch-size', '--device cpu', '--no-tensorboard')
    >>> with command_line(False):
    ...     option("batch_size"), option("device", "cpu"), option("tensorboard", False)
    ('batch_size=', "device='cpu'", 'tensorboard=False')
    """
    if not _command_line:
        return f"{name}=" if value is None else f"{name}={value!r}"
    flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return flag
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag} {each!r}" if quoted else f"{flag} {each}" for each in values)


def options(**values: object) -> str:
    """Several settings with their values, as `option` spells each."""
    return (" " if _command_line else ", ").join(option(*item) for item in values.items())


def command(name: str) -> str:
    """A command such as ``resume``, or the Python call that does the same."""
    if _command_line:
        return f"`qlstm {name}`"
    return f"`run.{name}`" if name in _METHODS_OF_A_RUN else f"`qj.{name}`"


def notebook() -> bool:
    """Whether this is an IPython kernel whose front end can redraw an output."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return hasattr(shell, "kernel") and not type(shell).__module__.startswith("spyder")


def stream(notice: str = "") -> TextIO:
    """Where progress and notices go. A notebook's standard error is red: only warnings go there."""
    return sys.stdout if notebook() and not notice.startswith("Warning") else sys.stderr


def say(*notices: str) -> None:
    """Print each notice above any progress bar."""
    from tqdm import tqdm

    for text in notices:
        if not _QUIET.get() or text.startswith("Warning"):
            tqdm.write(f"{text}\n", file=stream(text), end="")


@contextmanager
def quietly() -> Iterator[None]:
    """Let this thread `say` nothing but warnings."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def user_path(path: str | os.PathLike) -> Path:
    """A path as a shell takes it: ``~`` is the home folder, and an unknown ``~user`` stays."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on an unknown ~user)


def short_path(path: Path) -> str:
    """A path as people know it: from the working directory, if it lies below that."""
    return str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)


def number(value: float | None) -> str:
    """Four significant digits, whole numbers from a thousand up, and a dash for none.

    >>> number(0.86512), number(0.00005), number(12345.6), number(None)
    ('0.8651', '5.000e-05', '12346', '-')
    """
    if value is None or math.isnan(value):
        return "-"
    return f"{value:.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:#.4g}"
