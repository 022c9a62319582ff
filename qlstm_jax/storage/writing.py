"""Writing a file so that a kill or a full disk leaves the earlier one intact."""

import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qlstm_jax.errors import TrainingError

_PAUSES = 0.01, 0.1, 0.5, 1, 2, 4


@contextmanager
def writing(path: Path, failure: type[Exception] = OSError) -> Iterator[None]:
    """Explain a write that fails, most often on a full disk."""
    try:
        yield
    except failure as error:
        code = re.search(r"os_error_code='(\d+)'", str(error))  # in TensorStore's long messages
        cause = os.strerror(int(code[1])) if code else getattr(error, "strerror", None) or error
        raise TrainingError(
            f"could not write {path} ({cause}); what was saved before is intact. "
            "Make room or move the run folder, then resume"
        ) from error


def rename(old: Path, new: Path) -> None:
    """Windows refuses while a reader or a virus scanner has either open, so wait for that."""
    for seconds in _PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            old.replace(new)
            return
        time.sleep(seconds)
    old.replace(new)


def replace_whole(path: Path, content: bytes, draft_name: str) -> None:
    """Write a draft beside a file, and give it the file's name once it is on the disk."""
    draft = path.with_name(draft_name)
    try:
        with draft.open("wb") as file:
            with suppress(OSError):  # there may be no file yet, or no modes on this file system
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)
