"""Train on each number of qubits with each seed, and a classical LSTM too; then compare them.

    python scripts/sweep.py forecast damped --qubits 2 4 --seeds 0 1 2 --out runs/sweep

Stop it at any time. The same command goes on from the last checkpoint, and more qubits or seeds
add only the new runs.
"""

import argparse
import sys
from pathlib import Path

import qlstm_jax as qj


def sweep(
    task: str, data: str, out: Path, qubits: list[int], seeds: list[int], config: Path | None
) -> list[qj.Run]:
    """Every run. `train` resumes the run that it finds in ``out``, or returns it if finished."""
    models = {f"{n}-qubits": {"qubits": n} for n in qubits} | {"lstm": {"cell": "lstm"}}
    return [
        qj.train(task, data, out=out / f"{name}-seed-{seed}", config=config, seed=seed, **settings)
        for seed in seeds
        for name, settings in models.items()
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("task", help="classify, forecast, lm or seq2seq")
    add("data", help="a file, a folder or a built-in data set")
    add("--qubits", type=int, nargs="+", default=[2, 4], help="in each circuit (default: 2 4)")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of each model (default: 0 1 2)")
    add("--config", type=Path, help="a TOML file of the other settings (default: none)")
    add("--out", type=Path, default="runs/sweep", help="the runs' folder (default: runs/sweep)")
    options = parser.parse_args()
    try:
        comparison = qj.compare(*sweep(**vars(options)))
    except (qj.InputError, qj.TrainingError) as error:
        parser.exit(2 if isinstance(error, qj.InputError) else 1, f"{parser.prog}: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Give the same command to go on with the sweep.\n")
    print(comparison)
    comparison.plot().savefig(options.out / "comparison.png")
    print(f"The curves are in {options.out / 'comparison.png'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
