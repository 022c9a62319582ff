"""The ``qlstm`` command: flags in, text out. JAX is imported only by commands that compute."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec

from qlstm_jax.cli.flags import build_parser
from qlstm_jax.console import command_line, say
from qlstm_jax.data.cache import cache_folder
from qlstm_jax.errors import InputError, TrainingError
from qlstm_jax.storage.folder import to_json


def _cache_compilations() -> None:
    """Turn on JAX's persistent cache."""
    # JAX compresses with Zstandard where it can, and warns of each entry in the other format.
    zstd = sys.version_info >= (3, 14) or find_spec("zstandard")
    folder = cache_folder("compiled-zstd" if zstd else "compiled")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _report_unraisable(event: "sys.UnraisableHookArgs") -> None:
    """After a failed save, Orbax's other writes come back to a closed loop. That is no news."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def _print_any_text() -> None:
    """Write UTF-8 to a file or a pipe, where Windows would take a code page of 256 characters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        errors = "backslashreplace" if sys.stdout.errors == "strict" else sys.stdout.errors
        sys.stdout.reconfigure(encoding=encoding, errors=errors)


@command_line()
def execute(argv: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        options = build_parser().parse(argv)
        command, as_json = options.pop("command"), options.pop("json", False)
        with redirect_stdout(sys.stderr):  # a library or the user's circuit may print
            output = command(**options)
    except (InputError, TrainingError) as error:
        say(f"qlstm: {error}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    if output is not None:
        try:
            print(to_json(output[0]) if as_json else output[1], flush=True)
        except OSError as error:
            if not isinstance(error, BrokenPipeError):  # as in `qlstm predict ... | head`
                say(f"qlstm: the output is cut short ({error.strerror}); make room, and repeat")
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
    return 0


def main() -> int:
    """The entry point: ``execute``, after setting up what belongs to the whole process."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _report_unraisable
    _print_any_text()
    _cache_compilations()
    # The dependencies' imports make a million lasting objects. Searching those for garbage, as
    # they appear and again at the exit, takes seconds.
    gc.set_threshold(100_000, 20)
    try:
        return execute(sys.argv[1:])
    except BrokenPipeError:  # of the progress, as in `qlstm train ... 2>&1 | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        gc.freeze()
