"""The user's cache folder. Much of it is trusted code, so none of it goes into a run folder."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

_for_this_process = functools.cache(tempfile.TemporaryDirectory)


def cache_folder(name: str) -> Path:
    """A folder of the cache; or, if none can be written, one that ends with the process."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "qlstm-jax", name)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except (OSError, RuntimeError):
        pass
    return Path(_for_this_process(prefix=f"qlstm-{name}-").name)


def cached_file(folder: str, key: object, make: Callable[[Path], object]) -> Path:
    """The file for a key, which ``make`` writes the first time. No reader sees half of it."""
    path = cache_folder(folder) / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    if not path.is_file():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(draft := Path(scratch, path.name))
            draft.replace(path)
    return path
