"""Build the last commit, install it in clean environments, and train a tiny run in each.

    python scripts/installing/check_installs.py python3.11 python3.15

Needs git and a C++ compiler. It installs with uv where that is on the PATH, which is much faster.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

from environment import ROOT

COMPILED = ("cpu_kernel", "statevector")
ENGINES = {
    "wheel": COMPILED,
    "sdist": COMPILED,
    "git": COMPILED,
    "checkout": COMPILED,
    "no-compiler": ("polynomial",),
    "adapters": COMPILED,
}
"""Each way to install, and the engines that may then run. The last is the wheel with PyTorch."""

BESIDE_THE_PACKAGE = {"LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py"}
ADAPTERS = """
import numpy as np, torch
import qlstm_jax as qj
from qlstm_jax.sklearn import QLSTMClassifier
from qlstm_jax.torch import QLSTM

assert "site-packages" in qj.__file__
y = np.arange(40) % 2
X = np.random.default_rng(0).normal(size=(40, 8, 2)) + 3 * y[:, None, None]
assert qj.train("sequences", (X, y), epochs=10).summary["test"]["accuracy"] > 0.8
assert QLSTMClassifier(epochs=10).fit(X, y).score(X, y) > 0.8
module = QLSTM(2, 4, batch_first=True)
module(torch.tensor(X).float())[0].sum().backward()
assert all(weight.grad.any() for weight in module.parameters())
"""
LIBRARIES = {f"qlstm_jax/engines/{name}/_native.abi3.so" for name in ("cpu", "gpu")}


class Failure(Exception):
    """A check that did not pass."""


def run(*command: object, cwd: Path, **variables: str) -> str:
    """A command's standard output. Nothing in its environment leads back to the checkout."""
    hidden = ("PYTHONPATH", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE")
    env = {name: value for name, value in os.environ.items() if name not in hidden} | variables
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"{' '.join(words)}\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def new_environment(python: str, place: Path, uv: str | None) -> list[object]:
    """Make an empty environment, and return the command that installs into it."""
    shutil.rmtree(place, ignore_errors=True)
    if uv:
        run(uv, "venv", "--python", python, place, cwd=place.parent)
        return [uv, "pip", "install", "--python", place]
    run(python, "-m", "venv", place, cwd=place.parent)
    return [place / "bin/python", "-m", "pip", "install", "--no-compile"]


def build(python: str, work: Path, uv: str | None) -> tuple[Path, Path]:
    """The sdist, and the wheel that is built from it."""
    if not any(work.glob("dist/*.whl")):
        shutil.rmtree(work / "source", ignore_errors=True)
        run("git", "clone", "--quiet", ROOT, "source", cwd=work)
        if uv:
            builder: list[object] = [uv, "build", "--python", python]
        else:
            run(*new_environment(python, work / "tools", None), "build", cwd=work)
            builder = [work / "tools/bin/python", "-m", "build"]
        run(*builder, "-o", "dist", "source", cwd=work)
    (sdist,), (wheel,) = work.glob("dist/*.tar.gz"), work.glob("dist/*.whl")
    return sdist, wheel


def check_contents(sdist: Path, wheel: Path, source: Path) -> None:
    """Each archive holds the whole package, and nothing else but its metadata."""
    package = set(run("git", "ls-files", "qlstm_jax", cwd=source).splitlines())
    with tarfile.open(sdist) as tar:
        in_sdist = {member.name.partition("/")[2] for member in tar if member.isfile()}
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = {name for name in archive.namelist() if not name.endswith("/")}
    compiled = {name for name in package if "/cpu/native/" not in name} | LIBRARIES
    for path, found, wanted in (
        (sdist, in_sdist - {"PKG-INFO", "setup.cfg"}, package | BESIDE_THE_PACKAGE),
        (wheel, in_wheel, compiled),
    ):
        found = {name for name in found if not name.partition("/")[0].endswith("-info")}
        if found != wanted:
            missing, extra = sorted(wanted - found), sorted(found - wanted)
            raise Failure(f"{path.name} lacks {missing}, and should not hold {extra}")
        print(f"ok    {path.name}: {len(found)} files, {path.stat().st_size // 1000} kB")


def check_install(python: str, way: str, archive: Path, work: Path, uv: str | None) -> None:
    """Install one way, then train, predict and write a report with the installed command."""
    # Installers remember what they built by its source's path, so each case has its own copy.
    here = Path(tempfile.mkdtemp(dir=work))
    if way == "git":
        run("git", "clone", "--quiet", "--bare", work / "source", "qlstm-jax.git", cwd=here)
        requirement = f"git+{(here / 'qlstm-jax.git').as_uri()}"
    elif way == "checkout":
        run("git", "clone", "--quiet", work / "source", ".", cwd=here)
        requirement = "."
    else:
        requirement = str(shutil.copy(archive, here)) + "[torch]" * (way == "adapters")
    bare = {"PATH": str(here), "CC": "cc", "CXX": "c++"} if way == "no-compiler" else {}
    run(*new_environment(python, work / "env", uv), requirement, cwd=here, **bare)

    # Every environment has the same path, so that the dependencies are byte-compiled only once.
    caches = {"PYTHONPYCACHEPREFIX": str(work / "bytecode"), "XDG_CACHE_HOME": str(here / "cache")}

    def qlstm(*words: str) -> str:
        # In a checkout, Python imports the source, and not the installed copy.
        program = ["python", "-m", "qlstm_jax"] if way == "checkout" else ["qlstm"]
        return run(work / "env/bin" / program[0], *program[1:], *words, cwd=here, **caches)

    summary = json.loads(qlstm("train", "forecast", "sine", "--epochs=2", "--out=run", "--json"))
    if summary["engine"] not in ENGINES[way]:
        raise Failure(f"it trained on {summary['engine']}: {summary['engine_reason']}")
    qlstm("report", "run")
    if way == "adapters":
        run(work / "env/bin/python", "-c", ADAPTERS, cwd=here, **caches)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pythons", nargs="+", help="oldest first, as that builds the wheel")
    parser.add_argument("--ways", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--pip", action="store_true", help="install with pip even if uv is there")
    parser.add_argument("--work", type=Path, help="keep the build here, for later calls to reuse")
    options = parser.parse_args()
    if missing := [name for name in options.pythons if not shutil.which(name)]:
        parser.error(f"there is no interpreter {missing[0]}")
    pythons = [str(Path(shutil.which(name)).absolute()) for name in options.pythons]
    uv = None if options.pip else shutil.which("uv")
    if run("git", "status", "--porcelain", cwd=ROOT):
        print("This checks the last commit, not the changes that you have made since.")

    failures = 0
    with tempfile.TemporaryDirectory(prefix="qlstm-installs-") as temporary:
        commit = run("git", "rev-parse", "--short", "HEAD", cwd=ROOT).strip()
        work = Path(options.work or temporary).resolve() / f"qlstm-jax-{commit}"
        if work.is_relative_to(ROOT):
            parser.error(f"{work.parent} is inside the checkout; give --work a folder outside it")
        work.mkdir(parents=True, exist_ok=True)
        sdist, wheel = build(pythons[0], work, uv)
        check_contents(sdist, wheel, work / "source")
        for python in pythons:
            version = run(python, "--version", cwd=work).strip()
            for way in options.ways:
                start = time.monotonic()
                try:
                    archive = wheel if way in ("wheel", "adapters") else sdist
                    check_install(python, way, archive, work, uv)
                except Failure as failure:
                    failures += 1
                    print(f"FAIL  {version}, {way}: {failure}", flush=True)
                else:
                    took = f"{time.monotonic() - start:.0f} s"
                    engines = " or ".join(ENGINES[way])
                    print(f"ok    {version}, {way}: trained on {engines} ({took})", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"FAIL  {failure}")
