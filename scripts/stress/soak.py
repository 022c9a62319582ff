"""Kill training at random moments, resume it, and compare the result with an undisturbed run's.

    python scripts/stress/soak.py [--kills 100] [--seed 0] [--cases forecast study]

A trial starts `qlstm train` on a tiny data set and sends it SIGKILL. It then starts `qlstm resume`
and kills that too, again and again, until one of them ends by itself. A study is resumed by
repeating its command. The weights, the optimiser's state, the metrics and the test figures must
come out bit for bit the same. Needs Linux or macOS.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from tqdm import tqdm

from qlstm_jax import cli
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.storage.migration import FORMAT
from qlstm_jax.tasks import TASKS

STORED = Path(__file__).resolve().parents[2] / "tests" / "formats" / str(FORMAT)
SHARED = "--epochs 4 --batch-size 8 --hidden-size 4 --checkpoint-every 2 --patience 0 --device cpu"

CASES = {
    "classify": ("classify", "train classify --embedding-size 4 --dropout 0.5"),
    "forecast": ("forecast", "train forecast --window 8 --horizon 2"),
    "shots": ("forecast", "train forecast --window 8 --shots 50 --depolarizing 0.01 --no-refit"),
    "qrnn": ("forecast", "train forecast --window 4 --cell qrnn --qubits 2 --memory-qubits 1"),
    "lm": ("lm", "train lm --embedding-size 4 --chunk-length 16 --qubits 2 --heads 2"),
    "seq2seq": ("seq2seq", "train seq2seq --embedding-size 4 --max-length 6 --qubits 2"),
    "sequences": ("sequences", "train sequences --val-fraction 0.2 --qubits 2"),
    "per-step": ("sequences-per-step", "train sequences --per-step --window 4 --qubits 2"),
    "tag": ("tag", "train tag --embedding-size 4 --qubits 2"),
    "study": ("forecast", "study forecast --window 8 --seeds 2 --vary cell=qlstm,lstm"),
}
"""For each case: the stored run whose data it reads, and its command."""

# Forked from a server that has done the slow imports and nothing else.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["pennylane", "qlstm_jax.run", "qlstm_jax.run.fitting", "qlstm_jax.storage.checkpoints"]
    + [f"qlstm_jax.tasks.{task}.task" for task in TASKS]
)


def qlstm(log: Path, words: list[str]) -> None:
    """A child process: the command line, with its output in a file."""
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a kill would leak
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
        sys.exit(cli.execute(words))


def start(case: str, out: Path) -> BaseProcess:
    """Begin a case or take it up again, as a user would. Its output goes beside its folder."""
    stored, command = CASES[case]
    verb, task, *flags = command.split()
    data = STORED / stored / "data.csv"
    words = [verb, task, str(data), "--out", str(out), *SHARED.split(), *flags]
    if (out / "run.json").exists():
        words = ["resume", str(out)]
    process = PROCESSES.Process(target=qlstm, args=(out.with_suffix(".log"), words))
    process.start()
    return process


def finish(process: BaseProcess, out: Path) -> None:
    """Wait for a command that must succeed."""
    process.join()
    if process.exitcode:
        sys.exit(f"exit status {process.exitcode}:\n{out.with_suffix('.log').read_text()}")


def checkpoints_in(out: Path) -> set[str]:
    """The checkpoints of a run, its refit or a study's members, whether whole or not."""
    found = set()
    for place, folders, _ in os.walk(out):  # which passes over a folder that goes meanwhile
        found |= {f"{place}/{name}" for name in folders if name.startswith("epoch-")}
        folders[:] = [name for name in folders if not name.startswith("epoch-")]
    return found


def wait_for_a_change(process: BaseProcess, out: Path) -> None:
    """Wait until a checkpoint is begun, finished or being deleted, or the process ends."""
    seen = checkpoints_in(out)
    while process.is_alive() and checkpoints_in(out) <= seen:
        time.sleep(0.003)


def kill(process: BaseProcess, out: Path, duration: float, rng: random.Random) -> str:
    """Kill at any time at all, or during or just after one of the next saves. Say when it was."""
    before = checkpoints_in(out)
    if rng.random() < 0.2:
        process.join(rng.uniform(0, duration))
    else:
        for _ in range(rng.randint(1, 6)):
            wait_for_a_change(process, out)
        process.join(rng.uniform(0, 0.1))
    process.kill()
    process.join()
    changes = checkpoints_in(out) - before
    if any(name.endswith(".tmp") for name in changes):
        return "in a save"
    return "after a save" if changes else "before the process had saved"


def run_outcome(run: Path) -> dict[str, Any]:
    from qlstm_jax.storage import checkpoints

    folder = RunFolder(run)
    found: dict[str, Any] = {
        "metrics": [{**line, "seconds": None} for line in folder.read_metrics()],
        "test": (folder.read_summary() or {})["test"],
        "files": sorted(path.name for path in run.iterdir()),
    }
    for place in (folder.checkpoints, *run.glob("refit/*")):
        last = checkpoints.restore(place)
        assert last is not None
        for group, arrays in {
            "latest": last.latest,
            "best": last.best,
            "fixed": last.fixed,
        }.items():
            found[f"{place.name} {group}"] = {name: x.tobytes() for name, x in arrays.items()}
    return found


def outcome(out: Path) -> dict[str, Any]:
    """All that must not depend on a kill, of a run or of a study and each of its members."""
    found: dict[str, Any] = {path.name: path.read_text() for path in out.glob("table.md")}
    for record in out.rglob("run.json"):
        run = record.parent.relative_to(out)
        found |= {f"{run}: {name}": x for name, x in run_outcome(record.parent).items()}
    return found


def soak(case: str, work: Path, kills: int, rng: random.Random) -> Counter[str]:
    """Run trials until there have been enough kills. Count those, and the trials' verdicts."""
    whole, timed, out = (work / f"{case}-{name}" for name in ("whole", "timed", "killed"))
    finish(start(case, whole), whole)
    expected = outcome(whole)

    # Once more, now that compilations are cached, to learn how long it takes.
    began = time.monotonic()
    finish(start(case, timed), timed)
    duration = time.monotonic() - began

    counts: Counter[str] = Counter()
    while counts["kills"] < kills:
        shutil.rmtree(out, ignore_errors=True)
        process, earlier = start(case, out), counts["kills"]
        while counts["kills"] < kills:
            moment = kill(process, out, duration, rng)
            if process.exitcode != -signal.SIGKILL:  # it ended first
                break
            counts.update(["kills", moment])
            process = start(case, out)
        finish(process, out)
        if counts["kills"] == earlier:
            continue
        found = outcome(out)
        differences = [name for name in found | expected if found.get(name) != expected.get(name)]
        counts["different" if differences else "identical"] += 1
        verdict = f"DIFFERS in {', '.join(differences)}" if differences else "identical"
        print(f"{case}, after {counts['kills'] - earlier} kills: {verdict}", flush=True)
    return counts


def main() -> int:
    """Exit with status 1 if any result differs."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100, help="over all cases (default: 100)")
    parser.add_argument("--seed", type=int, default=0, help="seeds the moments (default: 0)")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    rng, counts = random.Random(options.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as work:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(work, "compiled"))
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for done, case in enumerate(options.cases):
            if share := (options.kills - counts["kills"]) // (len(options.cases) - done):
                counts += soak(case, Path(work), share, rng)
    kills, identical, different = (counts.pop(n, 0) for n in ("kills", "identical", "different"))
    moments = ", ".join(f"{count} {moment}" for moment, count in counts.most_common())
    print(f"{identical} of {identical + different} results are identical after {kills} kills")
    print(f"Killed {moments}")
    return int(different > 0)


if __name__ == "__main__":
    sys.exit(main())
