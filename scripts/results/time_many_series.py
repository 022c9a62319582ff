"""Time an epoch of the default forecaster on more and more series.

    python scripts/results/time_many_series.py 1000 3000 10000

Each series is a noisy weekly wave of 200 daily rows. It takes about a minute on two quiet cores.
"""

import argparse
import time

import numpy as np
import pandas as pd

from qlstm_jax import tasks
from qlstm_jax.console import quietly
from qlstm_jax.distributed.devices import computing
from qlstm_jax.run.fitting import Job

ROWS = 200


def waves(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    angles = 2 * np.pi * (np.arange(ROWS) / 7 + rng.random((count, 1)))
    values = 10 + np.sin(angles) + 0.1 * rng.normal(size=(count, ROWS))
    dates = np.tile(pd.date_range("2020-01-01", periods=ROWS), count)
    return pd.DataFrame({"id": np.arange(count).repeat(ROWS), "date": dates, "y": values.ravel()})


def epoch(count: int, repeats: int) -> tuple[int, float]:
    """The training windows, and the fastest epoch's seconds with its validation."""
    settings = tasks.resolve("forecast", series_column="id", device="cpu")
    with quietly():
        dataset = tasks.load("forecast", waves(count), settings)
        job = Job("forecast", dataset.suit(settings), dataset)
    job.compile()
    seconds = []
    with computing(job.settings):
        for _ in range(repeats):
            start = time.perf_counter()
            job.trainer.train()
            job.trainer.end_epoch()
            seconds.append(time.perf_counter() - start)
    return len(job.splits.train), min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("series", type=int, nargs="+", help="how many, for each row of the table")
    parser.add_argument("--repeats", type=int, default=2, help="epochs for each (default: 2)")
    options = parser.parse_args()
    print("| series | training windows | an epoch, s | µs a window |\n|---|---|---|---|")
    for count in options.series:
        windows, seconds = epoch(count, options.repeats)
        print(f"| {count:,} | {windows:,} | {seconds:.2f} | {1e6 * seconds / windows:.1f} |")


if __name__ == "__main__":
    main()
