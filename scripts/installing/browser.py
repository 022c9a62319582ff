"""A headless Chromium, for the tests that measure our pages. It needs only Python itself."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
REMEDY = (
    "The tests of the pages need Chromium or Chrome on the PATH. Install one, as with "
    "`sudo apt-get install chromium`, or run `python3 scripts/check.py --quick`"
)
_OFFLINE = "--disable-background-networking --disable-component-update --disable-sync"
_FLAGS = f"--headless --disable-gpu --disable-quic --no-first-run --hide-scrollbars {_OFFLINE}"
_IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def find() -> str | None:
    return next(filter(None, map(shutil.which, NAMES)), None)


def install() -> None:
    """Get a browser if there is none and that takes no password, or else exit with the remedy."""
    if find() is None and _IS_ROOT and shutil.which("apt-get"):
        print("Installing Chromium ...", file=sys.stderr, flush=True)
        unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for words in ("update", "install --yes --no-install-recommends chromium fonts-dejavu-core"):
            command = ["apt-get", "-qq", *words.split()]
            subprocess.run(command, env=unattended, stdout=subprocess.DEVNULL)
    if find() is None:
        sys.exit(REMEDY)


def loaded(page: Path) -> str:
    """A local page's markup, after it has loaded and its scripts have run."""
    if (browser := find()) is None:
        raise RuntimeError(REMEDY)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*_FLAGS.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * _IS_ROOT]
        command = [browser, *flags, "--dump-dom", page.resolve().as_uri()]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    if done.returncode:
        raise RuntimeError(f"{browser} failed: {done.stderr}")
    return done.stdout
