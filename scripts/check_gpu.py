"""On a machine with an NVIDIA card: test the GPU kernel, train, resume on the CPU, and benchmark.

It prints each row as it comes, goes on after a failure, and writes one Markdown table. It needs no
network: its reviews and word vectors are made up, in the reference workload's sizes. It needs
pytest, PyTorch with CUDA for cuDNN's rows, and the CUDA toolkit for compute-sanitizer's.
"""

import argparse
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bench import machine
from bench.measuring import Lab, Row, Unavailable, clock
from bench.sweeps import Point
from bench.tables import figure, paragraphs, table
from bench.workload import Reference

from qlstm_jax import InputError
from qlstm_jax.storage.outputs import Output

ROOT = Path(__file__).resolve().parent.parent
Steps = dict[str, Callable[[], Row]]
"""Each gives its row's ``detail``."""
CONTENDERS = {
    "gpu_kernel": "gpu_kernel",
    "polynomial": "our scan",
    "plain_jax": "plain JAX",
    "cudnn": "torch.nn.LSTM (cuDNN), float32",
    "cudnn_tf32": "torch.nn.LSTM (cuDNN), TF32",
}
LAST_START = 400
"""No row begins after so many seconds, and so the check ends in about 8 minutes."""
TESTS = {
    "the polynomial's tests": ("test_kernel.py", "gpu-card", "gpu and reverse and nan"),
    "the state vector's tests": (
        "gpu/test_states.py",
        "each_cell or shots or alone or vmap",
        "vmap and 5",
    ),
}
"""Each one's file, and what pytest picks from it on a card and under emulation."""
SEEDS = 256


def python(*arguments: object, under: Sequence[str] = ()) -> str:
    """A command's output. A failure raises with its last line."""
    command = [*under, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
        raise RuntimeError((done.stdout.strip() or done.stderr.strip()).splitlines()[-1])
    return done.stdout


def pytest(file: str, chosen: str, under: Sequence[str] = ()) -> Row:
    flags = "-q", "-m", "not slow", "--whole-tables", "-k", chosen, f"tests/engines/{file}"
    return {"detail": python("-m", "pytest", *flags, under=under).splitlines()[-1]}


def qlstm(*arguments: object) -> dict[str, Any]:
    return json.loads(python("-m", "qlstm_jax", *arguments, "--json"))


def write_data(folder: Path, rows: int, words: int, median: int) -> tuple[Path, Path]:
    """Reviews with lengths and word counts spread as IMDB's are, and 50 numbers for each word."""
    rng, labels = np.random.default_rng(0), np.arange(rows) % 2
    lengths = np.ceil(rng.lognormal(np.log(median), 0.6, rows)).astype(int)
    texts = [
        " ".join(f"w{word}" for word in (rng.zipf(1.2, length) + label) % words)
        for length, label in zip(lengths, labels, strict=True)
    ]
    pd.DataFrame({"text": texts, "label": labels}).to_csv(folder / "reviews.csv", index=False)
    vectors = pd.DataFrame(
        rng.normal(0, 0.5, (words, 50)).round(4), map("w{}".format, range(words))
    )
    vectors.to_csv(folder / "vectors.txt", sep=" ", header=False)
    return folder / "reviews.csv", folder / "vectors.txt"


def checks(lab: Lab, reviews: Path) -> Steps:
    """Those that pass or fail."""
    run, sizes = lab.scratch / "run", ["--limit", 40 if lab.smoke else 2000, "--schedule=constant"]

    def losses(folder: Path) -> list[float]:
        return pd.read_json(folder / "metrics.jsonl", lines=True)["train_loss"].tolist()

    def train() -> Row:
        how = [] if lab.smoke else ["--device=gpu"]
        summary = qlstm("train", "classify", reviews, "--out", run, "--epochs=1", *sizes, *how)
        if summary["engine"] != "gpu_kernel":
            raise RuntimeError(f"auto took {summary['engine']}: {summary['engine_reason']}")
        devices = f"{len(summary['devices'])} × {summary['device']}"
        return {"detail": f"on {devices}: {summary['engine_reason']}"}

    def agree() -> Row:
        twin = lab.scratch / "twin"
        qlstm("train", "classify", reviews, "--out", twin, "--epochs=1", *sizes, *on_cpu)
        if not (gap := abs(losses(run)[0] - losses(twin)[0])) <= 1e-4:
            raise RuntimeError(f"the first epoch's losses differ by {gap:.1e}")
        return {"detail": f"the first epoch's losses differ by {gap:.1e}"}

    def resume() -> Row:
        summary = qlstm("resume", run, "--epochs=2", *on_cpu)
        if (summary["device"], summary["epochs"]) != ("cpu", 2):
            raise RuntimeError(f"it ended epoch {summary['epochs']} on the {summary['device']}")
        return {"detail": "the training loss goes from {:.4f} to {:.4f}".format(*losses(run))}

    on_cpu = "--device=cpu", "--engine=cpu_kernel"
    tests = {
        name: functools.partial(pytest, file, emulated if lab.smoke else on_card)
        for name, (file, on_card, emulated) in TESTS.items()
    }
    return tests | {
        "training": train,
        "the same training on the CPU": agree,
        "resuming on the CPU": resume,
    }


def races(lab: Lab) -> Row:
    """NVIDIA's check of shared memory, on a state vector with shots."""
    if lab.smoke or not (sanitizer := shutil.which("compute-sanitizer")):
        raise Unavailable("it needs a card, and the CUDA toolkit's compute-sanitizer on the PATH")
    under = sanitizer, "--tool=racecheck", "--error-exitcode=1", "--kernel-name=kns=qlstm"
    return pytest("gpu/test_states.py", "shots and QGRU", under)


def beside(ours: float | None, seconds: float) -> str:
    """A time, and its ratio to the kernel's."""
    ratio = f", {figure(seconds / ours)}× gpu_kernel's" if ours else ""
    return f"{figure(1000 * seconds)} ms{ratio}"


def reference_timings(lab: Lab, reference: Reference, point: Point) -> Steps:
    """Each contender's time for the layer, and for an epoch."""
    work = functools.cache(lambda: lab.run("workload.prepare", reference))
    enough, ours = 0 if lab.smoke else 1, dict[str, float]()

    def measure(name: str) -> Row:
        if name.startswith("cudnn"):
            row = lab.run("torch_epochs.cudnn", work(), point, name.endswith("tf32"), enough)
            if row["device"] == "cpu" and not lab.smoke:
                raise Unavailable("this PyTorch has no CUDA; install one that has")
        else:
            row = lab.run("jax_layers.layer_and_epoch", name, reference, work(), point, enough)
        layer, epoch = (beside(ours.get(what), row[what]) for what in ("layer", "epoch"))
        ours.update(row if name == "gpu_kernel" else {})
        return {"detail": f"the layer {layer}; an epoch {epoch}; on the {row['device']}"}

    return {
        f"the reference workload: {label}": functools.partial(measure, name)
        for name, label in CONTENDERS.items()
    }


def wide_timings(lab: Lab) -> Steps:
    """The layer with two layers of ``strong``, as its circuit grows."""
    base = Point(5, 4, 2, 2) if lab.smoke else Point(4, 32, 64, 32)
    base, enough = base._replace(circuit="strong", circuit_layers=2), 0 if lab.smoke else 0.3
    points = [base._replace(qubits=qubits) for qubits in ([5] if lab.smoke else [4, 8, 12])]
    ours: dict[int, float] = {}

    def measure(name: str, points: list[Point]) -> Row:
        rows, said = lab.run("jax_layers.layers", name, points, enough)["points"], []
        for point, row in zip(points, rows, strict=True):
            took = row.get("skipped") or beside(ours.get(point.qubits), row["seconds"])
            said.append(f"{point.qubits} qubits: {took}")
            if name == "gpu_kernel" and "seconds" in row:
                ours[point.qubits] = row["seconds"]
        return {"detail": "; ".join(said)}

    layer = f"the layer, {base.batch} × {base.length}"
    steps: Steps = {f"{layer}: gpu_kernel": functools.partial(measure, "gpu_kernel", points)}
    for point in points:  # which takes a minute to compile at 12 qubits
        label = f"{layer}: plain JAX at {point.qubits} qubits"
        steps[label] = functools.partial(measure, "plain_jax", [point])
    return steps


def seeds(lab: Lab) -> Row:
    """A study of the published QLSTM, against one of its seeds."""
    sizes = ["--epochs=1"] if lab.smoke else ["--epochs=200", "--device=gpu"]
    many, study = 2 if lab.smoke else SEEDS, ["study", "forecast", "mackey-glass", *sizes]

    def seconds(count: int) -> float:
        flags = "--preset=fellner", "--plateau=0", f"--seeds={count}"
        return clock(lambda: qlstm(*study, *flags, "--out", lab.scratch / f"seeds-{count}"))

    one, together = seconds(1), seconds(many)
    return {"detail": f"1 seed {one:.0f} s; {many} seeds {figure(together / one)}× that"}


def take(lab: Lab, steps: Steps, start: float) -> Iterator[tuple[str, str, str]]:
    """Each step's name, how it ended, and what it found or why it could not."""

    def guarded(step: Callable[[], Row]) -> Row:
        if time.perf_counter() - start > LAST_START and not lab.smoke:
            raise Unavailable("time ran out; --only runs it alone")
        try:
            return step()
        except InputError as error:  # a failed row, which keeps the rest of the table
            raise RuntimeError(str(error)) from None

    for name, step in steps.items():
        row = lab.attempt(name, functools.partial(guarded, step))
        ending = "FAILED" if name in lab.failed else "not run" if "skipped" in row else "passed"
        print(
            f"| {name} | {ending} | {(detail := row.get('detail') or row['skipped'])} |", flush=True
        )
        yield name, ending, detail


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emulate", action="store_true", help="with no card, at small sizes")
    parser.add_argument("--only", default="", metavar="WORD", help="the rows with it in their name")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu.md"), help="the table's file")
    options, start = parser.parse_args(), time.perf_counter()
    try:
        out = Output(options.out, {".md": rb".*\. The check took \d+ s\.\n\Z"})
    except InputError as error:
        parser.error(str(error))
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["QLSTM_EMULATE_GPU"] = str(int(options.emulate))
    if options.emulate:
        os.environ["JAX_PLATFORMS"] = "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch), smoke=options.emulate)
        facts = lab.run("machine.facts")
        if not (facts["gpu"] or options.emulate):
            return "check_gpu: JAX finds no GPU; `qlstm doctor` says why. Or pass --emulate"
        small = {"batch_size": 14, "hidden_size": 4, "max_length": 12} if options.emulate else {}
        small["device"] = "cpu" if options.emulate else "gpu"
        shape = (40, 30, 5) if options.emulate else (10_000, 30_000, 175)
        reviews, vectors = write_data(lab.scratch, *shape)
        point = Point(2, 4, 3, 5) if options.emulate else Point(2, 128, 1024, 512, inputs=100)
        reference = Reference(str(reviews), {"embeddings": str(vectors)} | small)
        steps = checks(lab, reviews) | reference_timings(lab, reference, point)
        steps |= {"compute-sanitizer finds no race": functools.partial(races, lab)}
        steps |= wide_timings(lab) | {"many Fellner seeds": functools.partial(seeds, lab)}
        wanted = {name: step for name, step in steps.items() if options.only in name}
        results = table(["", "result", "detail"], take(lab, wanted, start))
    text = paragraphs(
        machine.describe(facts),
        "**Emulated on the CPU at small sizes: these times mean nothing.**" * options.emulate,
        results,
        f"Times are for forward and backward. The check took {time.perf_counter() - start:.0f} s.",
    )
    out.write(text + "\n")
    print(f"The table is in {options.out}.")
    return f"check_gpu: failed: {', '.join(lab.failed)}" if lab.failed else 0


if __name__ == "__main__":
    sys.exit(main())
