"""Building the GPU kernels' own source for the CPU, to test them without a card.

``host/threads.h`` runs a kernel's threads, and ``host/driver.cc`` stands in for the CUDA driver.

``QLSTM_EMULATE_GPU=1`` turns this on for ``--engine gpu_kernel``, and is far slower than
``cpu_kernel``. ``QLSTM_EMULATE_ORDER=reverse`` runs the threads in the opposite order, which shows
races between them. ``scripts/check_gpu.py --emulate`` runs the check for a card at small sizes.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from qlstm_jax.data.cache import cached_file

HOST = Path(__file__).with_name("host")
_EXPORTS = "QLSTM_EXPORT(qlstm_forward, Forward)\nQLSTM_EXPORT(qlstm_backward, Backward)\n"


def asked_for() -> bool:
    """Whether QLSTM_EMULATE_GPU is set."""
    return os.environ.get("QLSTM_EMULATE_GPU", "") not in ("", "0")


def _command() -> list[str]:
    compiler, flags = os.environ.get("CXX") or "g++", os.environ.get("CXXFLAGS", "")
    return shlex.split(f"{compiler} -std=c++17 -O1 -w -shared -fPIC -fvisibility=hidden {flags}")


def unavailable() -> str | None:
    """Why nothing can be built here, or None."""
    compiler = _command()[0]
    return None if shutil.which(compiler) else f"emulating a GPU needs {compiler} (install it)"


def _build(source: str) -> Path:
    def make(path: Path) -> None:
        command = [*_command(), "-x", "c++", "-", "-o", str(path), "-ldl"]
        done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise RuntimeError(f"{command[0]} could not build the emulated kernel: {done.stderr}")

    return cached_file("kernels", (_command(), os.uname().machine, source), make)


def driver() -> Path:
    """The stand-in for the CUDA driver."""
    return _build((HOST / "driver.cc").read_text(encoding="utf-8"))


def module(source: str) -> Path:
    """A kernel, for that driver to load."""
    return _build("\n".join([(HOST / "threads.h").read_text(encoding="utf-8"), source, _EXPORTS]))
