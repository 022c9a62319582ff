"""Install into .venv and run every check: ruff, mypy and pytest. Other flags go on to pytest."""

import argparse
import subprocess
import sys

from environment import PYTHON, ROOT, install

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--quick", action="store_true", help="skip the tests that take long")
    choice.add_argument("--all", action="store_true", help="add the exhaustive tables")
    options, rest = parser.parse_known_args()
    marks = "" if options.all else "not slow and not heavy" if options.quick else "not slow"
    install("demo", "dev", "notebook", "tensorboard")
    for command in (
        ["ruff", "check"],
        ["ruff", "format", "--check"],
        ["mypy"],
        ["pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile", "-m", marks, *rest],
    ):
        print("$", *command, flush=True)
        if status := subprocess.run([PYTHON, "-m", *command], cwd=ROOT).returncode:
            sys.exit(status)
