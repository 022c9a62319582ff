"""What the real ``qlstm train`` command spends outside its epochs, timed from outside it."""

import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from bench.measuring import Lab, Row, clock, one_card, steady
from bench.tables import figure, paragraphs, skipped, table, taken
from bench.workload import Reference
from qlstm_jax import InputError

QLSTM = ["-m", "qlstm_jax"]
DEPENDENCIES = (
    *("jax", "flax.nnx", "optax", "orbax.checkpoint", "pennylane", "pandas"),
    *("sklearn.feature_extraction.text", "sklearn.linear_model", "sklearn.metrics"),
)
"""Of these, the yardstick imports the ones that the command was seen to import."""


def _run(arguments: list[str], cache: Path) -> tuple[float, str, list[tuple[float, str]]]:
    """Python's seconds and output, and each line of its standard error with the time it came.

    It may store bytecode: imports that compile their source each time would be a slack yardstick.
    """
    unwanted = re.compile("JAX_.*CACHE|PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if not unwanted.match(name)}
    variables |= one_card() | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, *arguments],
            env=variables,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            assert process.stderr is not None
            lines = [(time.perf_counter() - start, line) for line in process.stderr]
        seconds = time.perf_counter() - start
        if process.returncode:
            said = [line.strip() for _, line in lines if not line.startswith("import time:")]
            kind = InputError if process.returncode == 2 else RuntimeError
            raise kind(said[-1] if said else f"exit status {process.returncode}")
        output.seek(0)
        return seconds, output.read(), lines


def split_time(total: float, ends: list[float], epochs: list[float]) -> Row:
    """Divide the time outside the epochs, given when each was reported and how long it trained.

    An epoch is reported once it is validated and saved. After the first, whatever that took beyond
    the usual is tracing and loading, and so counts with the start.
    """
    gaps = [b - a - s for (a, b), s in zip(itertools.pairwise(ends), epochs[1:], strict=True)]
    usual = statistics.median(gaps)
    return {
        "outside": total - sum(epochs),
        "start": ends[0] - epochs[0] - usual,
        "between": usual + sum(gaps),
        "end": total - ends[-1],
    }


def _train(reference: Reference, scratch: Path, *python_flags: str) -> tuple[Row, set[str]]:
    """One run's figures, and with ``-X importtime`` the modules that it imported."""
    out = Path(tempfile.mkdtemp(dir=scratch), "run")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in reference.changes.items()]
    command = ["train", "classify", reference.source, "--preset=reference", *flags]
    arguments = [*python_flags, *QLSTM, *command, f"--out={out}", "--json"]
    total, output, lines = _run(arguments, scratch / "compiled")
    summary, metrics = json.loads(output), (out / "metrics.jsonl").read_text().splitlines()
    epochs = [json.loads(line)["seconds"] for line in metrics]
    ends = [when for when, line in lines if re.match(r"epoch \d+/", line)]
    row = split_time(total, ends, epochs) | {"total": total, "epochs": sum(epochs)}
    row |= {"compiling": summary["compile_seconds"], "peak_gb": summary["peak_memory_bytes"] / 1e9}
    return row, {line.split("|")[-1].strip() for _, line in lines if line.startswith("import time")}


def _commands(reference: Reference, scratch: Path, repeats: int) -> Row:
    first, imported = _train(reference, scratch, "-X", "importtime")
    statement = f"import {', '.join(name for name in DEPENDENCIES if name in imported)}"

    def seconds(*arguments: str) -> float:
        return _run(list(arguments), scratch / "compiled")[0]

    tuned = f"import gc; gc.set_threshold(100_000, 20); {statement}; gc.freeze()"
    imports, quick, again = [], [], []
    for _ in range(repeats):  # in turn, so that a slow spell of the machine meets both
        imports.append(seconds("-c", statement))
        quick.append(seconds("-c", tuned))
        again.append(_train(reference, scratch)[0])
    helped = min(seconds(*QLSTM, "--help") for _ in range(repeats))
    runs = {"first": first, "repeat": min(again, key=lambda row: row["outside"])}
    return runs | {
        "statement": statement,
        "imports": min(imports),
        "tuned": min(quick),
        "help": helped,
    }


def passes(reference: Reference) -> Row:
    """One pass over each held-out split, and the baselines, which the command does not time."""
    job = reference.job()
    trainer, weights = job.trainer, (job.trainer.state.params, job.trainer.fixed)

    def over(split: object) -> float:
        trainer.evaluate(*weights, split)
        return steady(lambda: clock(lambda: trainer.evaluate(*weights, split)), 0, 3)["seconds"]

    found = {"validation": over(trainer.val), "test": over(trainer.test)}
    return found | {"baselines": clock(lambda: job.task.baselines(job.splits))}


def measure(lab: Lab, reference: Reference, options: Namespace) -> Row:
    repeats = 1 if lab.smoke else 2
    rows = {
        "commands": lab.attempt("commands", lambda: _commands(reference, lab.scratch, repeats)),
        "passes": lab.attempt("passes", lambda: lab.run("startup.passes", reference)),
    }
    return {"epochs": reference.settings.epochs, "repeats": repeats, "rows": rows}


def markdown(results: Row) -> str:
    rows, parts = taken(results["rows"]), []
    if found := rows.get("commands"):
        first, repeat, imports = found["first"], found["repeat"], found["imports"]
        labels = {
            "total": "the whole command",
            "epochs": f"its {results['epochs']} epochs of training",
            "outside": "**everything else**, which is:",
            "start": "before the first epoch: imports, reading, tracing and compiling",
            "between": "after each epoch: validation and the checkpoint",
            "end": "after the last: the test, the baselines and exiting",
        }
        lines = [[label, first[n], repeat[n], repeat[n] / imports] for n, label in labels.items()]
        parts += [
            "`qlstm train classify imdb --preset reference`, from the start of its process to the "
            "end. The first run has an empty compilation cache. The repeat run and the imports "
            f"are each the best of {results['repeats']}.",
            table(["", "first run, s", "repeat run, s", "repeat × imports"], lines),
            f"The imports are `python -c '{found['statement']}'`, which takes {figure(imports)} s. "
            f"With the garbage collector set as the command sets it, they take "
            f"{figure(found['tuned'])} s. `qlstm --help` takes {figure(found['help'])} s. "
            f"By its own count, the repeat run spent {figure(repeat['compiling'])} s on tracing "
            f"and loading its compiled steps, and peaked at {figure(repeat['peak_gb'])} GB.",
        ]
    if found := rows.get("passes"):
        parts.append(
            f"Timed in another process, a validation pass takes {figure(found['validation'])} s, "
            f"the test pass {figure(found['test'])} s, and the baselines, with any imports of "
            f"their own, {figure(found['baselines'])} s."
        )
    return paragraphs(*parts, skipped(results["rows"]))
