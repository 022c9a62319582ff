"""Installs this checkout into a virtual environment, for quickstart.py and check.py.

It needs only Python itself.
"""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VENV = ROOT / ".venv"
OTHER_VENVS = ROOT / ".venvs"
PINNED = ("--constraint", "constraints.txt")
LAZILY = ("--no-compile",)
"""Making bytecode takes pip as long as all the rest, and most modules are never imported."""

CUDA_NEEDS = {"cuda13": (580, 7.5), "cuda12": (525, 5.2)}
"""The oldest driver and the lowest compute capability that each extra serves, newest first."""


def python_of(venv: Path) -> str:
    return str(venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


PYTHON = python_of(VENV)


def output_of(*command: str) -> str:
    """What a command prints; nothing if it is absent, fails or hangs."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=60
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""


def has_nvidia_card() -> bool:
    """Whether JAX's CUDA build, which exists for Linux only, would find a card."""
    return sys.platform == "linux" and "GPU" in output_of("nvidia-smi", "-L")


def cuda_extra(venv: Path = VENV) -> str | None:
    """The extra that suits the driver and every card. None where the CPU must do the work."""
    if not has_nvidia_card():
        return None
    listing = output_of(
        "nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"
    )
    cards = [(int(a), float(b)) for a, b in re.findall(r"(\d+)[\d.]*, (\d+\.\d+)", listing)]
    suitable = [
        extra
        for extra, (oldest, lowest) in CUDA_NEEDS.items()
        if cards and all(driver >= oldest and card >= lowest for driver, card in cards)
    ]
    if not suitable:
        oldest, lowest = CUDA_NEEDS["cuda12"]
        print(
            f"JAX needs NVIDIA's driver {oldest} or later and a compute capability of {lowest} or "
            f"more, and nvidia-smi reports {' and '.join(listing.splitlines()) or 'neither'}. "
            "So this installs for the CPU.",
            file=sys.stderr,
        )
        return None
    for extra in CUDA_NEEDS:  # two plug-ins clash, so one that is there already stays
        if any(venv.glob(f"lib/*/site-packages/jax_{extra}_plugin-*")):
            if extra not in suitable:
                sys.exit(f"This machine needs {suitable[0]}, but {venv} holds {extra}; delete it")
            return extra
    return suitable[0]


def create(venv: Path, python: str = sys.executable) -> None:
    """Make an empty environment, or leave the packages of one that is there."""
    if subprocess.run([python, "-m", "venv", str(venv)]).returncode:
        sys.exit(f"Python could not make {venv}; on Debian or Ubuntu, install python3-venv")


def pip_install(venv: Path, *arguments: str) -> None:
    command = [python_of(venv), "-m", "pip", "install", "--quiet", *arguments]
    if subprocess.run(command, cwd=ROOT).returncode:
        sys.exit("The install failed; pip's message above says why")


def install(*extras: str, venv: Path = VENV, flags: tuple[str, ...] = PINNED) -> None:
    """Install the checkout with these extras, unless that was done for the same files."""
    if not (3, 11) <= sys.version_info < (3, 16):
        sys.exit(f"qlstm-jax needs Python 3.11 to 3.15, and this is {sys.version.split()[0]}")
    engines = ROOT / "qlstm_jax" / "engines"
    sources = [ROOT / name for name in ("pyproject.toml", "setup.py", "constraints.txt")]
    sources += sorted([*engines.rglob("*.h"), *engines.rglob("*.cc")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    wanted, stamp = {f"{extra} {digest}" for extra in extras}, venv / "installed.txt"
    done = set(stamp.read_text().splitlines()) if stamp.is_file() else set()
    # With no kernel, try again: there may be a compiler by now.
    if wanted <= done and (os.name == "nt" or any(engines.glob("cpu/*.so"))):
        return
    if not Path(python_of(venv)).with_name("pip.exe" if os.name == "nt" else "pip").exists():
        create(venv)
    print(f"Installing into {venv} ...", file=sys.stderr, flush=True)
    # A stale kernel must not outlive a build that fails.
    edited = max(path.stat().st_mtime for path in sources)
    for built in [*engines.rglob("*.so"), *engines.rglob("*.pyd")]:
        if built.stat().st_mtime < edited:
            built.unlink()
    pip_install(venv, *flags, "--editable", f".[{','.join(extras)}]")
    stamp.write_text("\n".join(wanted | {line for line in done if line.endswith(digest)}))
