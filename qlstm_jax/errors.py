"""The errors that users see, and help in wording them."""

import difflib
import re
import traceback
from collections.abc import Iterable

from qlstm_jax.console import command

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
        lines = [f"line {f.lineno}: {f.line}" for f in users_lines(self)]
        cause = traceback.format_exception(self.__cause__) if self.__cause__ else []
        return [*map(str.rstrip, cause), *lines, f"InputError: {self}"]


class FolderTaken(InputError):
    """Somebody else is training in a run's folder, or has begun a run there."""


class Miscomputed(InputError):
    """A run was trained on other values than its circuit's."""


class TrainingError(RuntimeError):
    """Training cannot go on. What the run folder held before is intact.

    >>> import qlstm_jax as qj
    >>> try:
    ...     qj.train("forecast", "sine", learning_rate=1e30)
    ... except qj.TrainingError as error:
    ...     print(error)  # doctest: +ELLIPSIS
    training stopped because the loss is ...; no checkpoint was replaced. ...
    """

    def _render_traceback_(self) -> list[str]:
        """What IPython shows, since a traceback would only bury the remedy."""
        return [f"TrainingError: {self}"]


class ModelFailed(TrainingError):
    """This model diverges or does not fit in memory, which says nothing of another."""


class PeerLost(TrainingError):
    """Another process of the team is gone."""

    def __str__(self) -> str:
        detail = f" ({self.args[0]})" if self.args else ""
        return (
            f"another process has stopped or cannot be reached{detail}, so training stopped; its "
            "output, or QLSTM_WORKER_LOGS=1, may say why. What was saved is intact: continue "
            f"with {command('resume')}"
        )


class Interrupted(KeyboardInterrupt):
    """A signal asked training to stop, and it stopped between two steps."""

    def _render_traceback_(self) -> list[str]:
        return ["KeyboardInterrupt"]


def users_lines(error: BaseException) -> traceback.StackSummary:
    """The frames of an error's traceback that are neither ours nor JAX's."""
    frames = traceback.walk_tb(error.__traceback__)
    theirs = (f for f in frames if not _INSIDE.match(f[0].f_globals.get("__name__", "")))
    return traceback.StackSummary.extract(theirs)


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among ``known``: the closest one, or else all of them."""
    known = list(known)
    if close := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose one of {', '.join(known)}"
