"""Kill training at random moments, resume it, and compare the result with an uninterrupted run's.

    python scripts/stress/soak.py [--kills 30] [--seed 0]

Each trial starts `qlstm train` on a tiny made-up data set, sends SIGKILL at a random moment after
the run folder appears, and runs `qlstm resume` in a new process. Every other kill waits for a save
to be under way. The weights, the optimiser's state, the metrics and the test figures must come out
bit for bit the same. Needs Linux or macOS.
"""

import argparse
import csv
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
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from qlstm_jax import cli
from qlstm_jax.storage.folder import RunFolder

FLAGS = "--epochs 4 --batch-size 16 --hidden-size 4 --embedding-size 4 --checkpoint-every 3"
FLAGS += " --dropout 0.5 --patience 0 --device cpu"
SAVES = 10  # in 28 steps, and at their end

# Forked from a server that has done the slow imports and nothing else.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["qlstm_jax.run", "qlstm_jax.run.fitting", "qlstm_jax.tasks.classify.task"]
)


def write_reviews(path: Path) -> None:
    """Short texts whose one telling word gives the label."""
    rng = random.Random(0)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["text", "label"])
        for row in range(160):
            label = ("bad", "good")[row % 2]
            words = rng.choices(["the", "film", "plot", "was", "very", "cast"], k=rng.randint(2, 6))
            table.writerow([" ".join([*words, label]), label])


def qlstm(log: Path, words: list[str]) -> None:
    """A child process: the command line, with its output in a file."""
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a kill would leak
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
        sys.exit(cli.execute(words))


def start(run: Path, *words: object) -> BaseProcess:
    """Start a command whose output goes beside the run folder."""
    process = PROCESSES.Process(target=qlstm, args=(run.with_suffix(".log"), [*map(str, words)]))
    process.start()
    return process


def start_training(data: Path, run: Path) -> BaseProcess:
    """Start a run, and return once it exists."""
    process = start(run, "train", "classify", data, "--out", run, *FLAGS.split())
    wait_for(process, (run / "run.json").exists)
    return process


def wait_for(process: BaseProcess, condition: Callable[[], bool]) -> None:
    """Wait until something holds, or the process ends."""
    while process.is_alive() and not condition():
        time.sleep(0.001)


def finish(process: BaseProcess, run: Path) -> None:
    """Wait for a command that must succeed."""
    process.join()
    if process.exitcode:
        sys.exit(f"exit status {process.exitcode}:\n{run.with_suffix('.log').read_text()}")


def is_saving(run: Path) -> bool:
    """Whether a checkpoint is half written or half deleted."""
    return any(run.glob("checkpoints/*.tmp"))


def wait_for_a_save(process: BaseProcess, run: Path, rng: random.Random) -> None:
    """Wait until some way into one of the run's saves."""
    for _ in range(rng.randint(1, SAVES)):
        wait_for(process, lambda: not is_saving(run))
        wait_for(process, lambda: is_saving(run))
    time.sleep(rng.uniform(0, 0.03))


def outcome(run: Path) -> dict[str, Any]:
    """All that must not depend on a kill."""
    from qlstm_jax.storage import checkpoints

    folder = RunFolder(run)
    last, summary = checkpoints.restore(folder.checkpoints), folder.read_summary()
    assert last is not None and summary is not None
    groups = {"latest": last.latest, "best": last.best, "fixed": last.fixed}
    return {
        **{group: {n: a.tobytes() for n, a in arrays.items()} for group, arrays in groups.items()},
        "metrics": [{**line, "seconds": None} for line in folder.read_metrics()],
        "test": summary["test"],
        "files": sorted(path.name for path in run.iterdir()),
    }


def soak(work: Path, kills: int, rng: random.Random) -> int:
    """Run the trials and return how many ended differently."""
    data, whole = work / "reviews.csv", work / "whole"
    write_reviews(data)
    finish(start_training(data, whole), whole)
    expected = outcome(whole)

    # Once more, now that compilations are cached, to learn how long a run takes.
    process, began = start_training(data, work / "timed"), time.monotonic()
    finish(process, work / "timed")
    duration = time.monotonic() - began

    moments: Counter[str] = Counter()
    failures = 0
    while moments.total() < kills:
        run = work / "killed"
        shutil.rmtree(run, ignore_errors=True)
        process = start_training(data, run)
        if moments.total() % 2:
            time.sleep(rng.uniform(0, duration))
        else:
            wait_for_a_save(process, run, rng)
        process.kill()
        process.join()
        if process.exitcode != -signal.SIGKILL:  # it ended first
            finish(process, run)
            continue
        saved = sorted(path.name for path in run.glob("checkpoints/*") if not path.suffix)
        moment = "between saves" if saved else "before the first save"
        moment = "in a save" if is_saving(run) else moment
        moments[moment] += 1

        finish(start(run, "resume", run), run)
        differences = [name for name, found in outcome(run).items() if found != expected[name]]
        failures += bool(differences)
        verdict = f"DIFFERS in {', '.join(differences)}" if differences else "identical"
        origin = saved[-1] if saved else "the start"
        print(f"{moments.total():3}. killed {moment}, resumed from {origin}: {verdict}", flush=True)
    where = ", ".join(f"{count} {moment}" for moment, count in moments.most_common())
    print(f"{kills - failures} of {kills} resumed runs are identical; killed {where}")
    return failures


def main() -> int:
    """Exit with status 1 if any resumed run differs."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=30, help="trials (default: 30)")
    parser.add_argument("--seed", type=int, default=0, help="seeds the moments (default: 0)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(work, "compiled"))
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        return int(soak(Path(work), options.kills, random.Random(options.seed)) > 0)


if __name__ == "__main__":
    sys.exit(main())
