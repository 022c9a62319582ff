"""Train the chen, qlstm and lstm cells on the built-in series, and print the table of test errors.

Every run follows ``--preset chen``. Each result is appended to a file, and runs that the file
already holds are skipped: stop the script whenever you like, and start it again to go on.
"""

import argparse
import itertools
import json
import math
import statistics
import time
from pathlib import Path
from typing import Any

from flax import nnx

from qlstm_jax import tasks
from qlstm_jax.console import say
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.programs import Identity
from qlstm_jax.tasks import resolve
from qlstm_jax.tasks.forecast.task import Forecast
from qlstm_jax.training.many_steps import fastest_trainer

# Each is sized to about 150 parameters. The qlstm cell has its own default circuit.
SERIES = ("sine", "damped", "bessel", "delayed-control", "inversion")
CELLS: dict[str, dict[str, Any]] = {
    "chen": {},
    "qlstm": {"circuit": "chain", "qubits": 2, "circuit_layers": 1, "hidden_size": 6},
    "lstm": {"hidden_size": 5},
}
BASELINES = ("persistence", "linear")

Key = tuple[str, str, int, int]
"""A run's cell, series, seed and epochs."""


def train(key: Key) -> dict[str, float]:
    """One run's test MSE at its last epoch, on the [-1, 1] scale, beside the baselines'."""
    cell, name, seed, epochs = key
    settings: Any = resolve("forecast", "chen", cell=cell, seed=seed, epochs=epochs, **CELLS[cell])
    series: Any = tasks.load("forecast", name, settings)
    task = Forecast(settings, Forecast.fit(settings, series))
    splits = task.splits(series)
    model = task.build(Blueprint(settings), nnx.Rngs(seed))
    # Data, scaler and seed are all arguments of the programs, so a cell's runs share them.
    make = fastest_trainer(splits)
    trainer = make(task, model, settings, splits, identity=Identity(cell, (Forecast,)))
    while not trainer.finished:
        trainer.train()
        trainer.end_epoch()
    return {
        "mse": trainer.evaluate(trainer.state.params, trainer.fixed, splits.test)["loss"],
        "parameters": sum(array.size for array in trainer.best.values()),
        **{baseline: figures["loss"] for baseline, figures in task.baselines(splits).items()},
    }


def table(results: dict[Key, dict[str, float]]) -> str:
    """Markdown: for each series and cell, the median over the seeds, and their range."""
    sizes = {cell: result["parameters"] for (cell, *_), result in results.items()}
    rows = [["series", *(f"`{cell}` ({n} parameters)" for cell, n in sizes.items()), *BASELINES]]
    rows.append(["---"] * len(rows[0]))
    for name in dict.fromkeys(key[1] for key in results):
        runs = {key: result for key, result in results.items() if key[1] == name}
        row = [f"`{name}`"]
        for cell in sizes:
            mse = [result["mse"] for key, result in runs.items() if key[0] == cell]
            row.append(f"{statistics.median(mse):.1e} ({min(mse):.1e} to {max(mse):.1e})")
        rows.append(row + [f"{next(iter(runs.values()))[b]:.1e}" for b in BASELINES])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--results", type=Path, default=Path("runs/compare_series.jsonl"), help="the file")
    add("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    add("--series", nargs="+", choices=SERIES, default=list(SERIES))
    add("--seeds", type=int, default=5, help="how many seeds, counted from 0")
    add("--epochs", type=int, default=100)
    add("--minutes", type=float, default=math.inf, help="begin no new run after this long")
    args = parser.parse_args(argv)

    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    lines = map(json.loads, args.results.read_text().splitlines())
    done = {tuple(line["run"]): line for line in lines}
    keys = list(itertools.product(args.cells, args.series, range(args.seeds), [args.epochs]))
    deadline = time.monotonic() + 60 * args.minutes
    for key in keys:
        if key in done:
            continue
        if time.monotonic() > deadline:
            say(f"{len(set(keys) - set(done))} runs are left; start the script again to go on.")
            return
        done[key] = {"run": key, **train(key)}
        with args.results.open("a") as file:
            file.write(json.dumps(done[key]) + "\n")
        say(f"{key[0]} on {key[1]}, seed {key[2]}: test MSE {done[key]['mse']:.2e}")
    print(table({key: done[key] for key in keys}))


if __name__ == "__main__":
    main()
