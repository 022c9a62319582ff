"""Install the checkout and run every check. Other flags go on to pytest.

First ruff, mypy and pytest run on the pinned versions. Then the tests marked `versions` run on a
GPU image's: a newer Python, with JAX 0.11 and pandas 2.2.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait

from installing import browser, gpu_image
from installing.environment import (
    LAZILY,
    OTHER_VENVS,
    PINNED,
    ROOT,
    VENV,
    has_nvidia_card,
    install,
    python_of,
)

EXTRAS = ("demo", "dev", "notebook", "tensorboard")
USUAL, QUICK, VERSIONS = "not slow", "not slow and not heavy", "not slow and versions"

# Python 3.15 gets JAX 0.11, which has lost the older emitters, and aborts on their flag.
_EMITTERS = " --xla_cpu_use_fusion_emitters=false" if sys.version_info < (3, 15) else ""
HURRIED = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "XLA_FLAGS": f"--xla_cpu_parallel_codegen_split_count=1{_EMITTERS}",
}
"""These compile several times as fast. The second part and --all compile as users do."""


def run(python: str, *command: str, **variables: str) -> None:
    print("$", *command, flush=True)
    # The workers fill the cores, and each of the many commands that they start imports the source.
    variables |= os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
    if status := subprocess.run([python, "-m", *command], cwd=ROOT, env=variables).returncode:
        sys.exit(status)


def test(python: str, marks: str, flags: list[str], **variables: str) -> None:
    workers = "-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"
    run(python, "pytest", *workers, "-m", marks, *flags, **variables)


def check_pinned(marks: str, flags: list[str], installing: list[Future[str]]) -> None:
    # PyTorch brings CUDA libraries, which would overwrite those that the quickstart chose.
    venv = OTHER_VENVS / "checks" if has_nvidia_card() else VENV
    extras = EXTRAS if marks == QUICK else (*EXTRAS, "bench", "docs")
    install(*extras, venv=venv, flags=PINNED + LAZILY)
    if marks != QUICK:
        browser.install()
    wait(installing)  # which builds the kernel in this checkout too
    python = python_of(venv)
    run(python, "ruff", "check")
    run(python, "ruff", "format", "--check")
    with ThreadPoolExecutor(1) as pool:  # mypy takes one core, so the tests start beside it
        typed = pool.submit(run, python, "mypy")
        test(python, marks, flags, **(HURRIED if marks else {}))
    if typed.exception():
        sys.exit("mypy failed; its messages are above, among the first tests")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--quick", action="store_true", help="the first part, without long tests")
    choice.add_argument("--pinned", action="store_true", help="the first part alone")
    choice.add_argument("--gpu-image", action="store_true", help="the second part alone")
    choice.add_argument(
        "--all", action="store_true", help="add the slow tests, and the quick ones to part two"
    )
    options, flags = parser.parse_known_args()
    with ThreadPoolExecutor(1) as pool:  # pip takes one core, so the two installs go side by side
        wanted = not (options.quick or options.pinned)
        installing = [pool.submit(gpu_image.prepare, *EXTRAS)] if wanted else []
        if not options.gpu_image:
            marks = "" if options.all else QUICK if options.quick else USUAL
            check_pinned(marks, flags, installing)
        for newer in installing:
            test(newer.result(), f"versions or ({QUICK})" if options.all else VERSIONS, flags)


if __name__ == "__main__":
    main()
