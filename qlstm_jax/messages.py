"""How the package speaks to its user: one error for bad input, and notices on standard error."""

import difflib
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_INSIDE = re.compile(r"(qlstm_jax|IPython|contextlib|dataclasses|flax|jax)\b|$")


class InputError(ValueError):
    """A file, setting or circuit cannot be used. The message names the cause and the remedy.

    >>> import qlstm_jax as qj
    >>> try:
    ...     qj.train("forecast", "sine", epoch=3)
    ... except qj.InputError as error:
    ...     print(error)
    forecast has no setting 'epoch'; did you mean 'epochs'?
    """

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the user's own lines and the message, without ours between."""
        frames = traceback.walk_tb(self.__traceback__)
        theirs = (f for f in frames if not _INSIDE.match(f[0].f_globals.get("__name__", "")))
        lines = [f"line {f.lineno}: {f.line}" for f in traceback.StackSummary.extract(theirs)]
        cause = traceback.format_exception(self.__cause__) if self.__cause__ else []
        return [*map(str.rstrip, cause), *lines, f"InputError: {self}"]


def notebook() -> Any:
    """The IPython shell, if this is a kernel whose front end can redraw an output."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    console = type(shell).__module__.startswith("spyder")
    return shell if hasattr(shell, "kernel") and not console else None


def say(text: str) -> None:
    """Print a notice to standard error, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(text, file=sys.stderr)


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among ``known``: the closest one, or else all of them."""
    known = list(known)
    if close := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose one of {', '.join(known)}"


def short_path(path: Path) -> str:
    """A path as people know it: from the working directory, if it lies below that."""
    return str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)
