"""Remaining life and tagging on their own test sets, with the defaults, over three seeds.

    python scripts/results/compare_steps.py --engines TRAIN.csv TEST.csv
    python scripts/results/compare_steps.py --treebank TRAIN.conllu TEST.conllu

The engines are C-MAPSS FD001, with the columns unit and cycle, the sensors, and rul capped at 125.
"""

import argparse
from pathlib import Path

import qlstm_jax as qj


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("--engines", "--treebank"):
        parser.add_argument(name, nargs=2, type=Path, metavar=("TRAIN", "TEST"))
    parser.add_argument("--cells", nargs="+", default=["qlstm", "lstm"])
    parser.add_argument("--out", type=Path, default=Path("runs/steps"))
    options = parser.parse_args()
    cases = {"sequences": (options.engines, {"per_step": True}), "tag": (options.treebank, {})}
    for task, (files, settings) in cases.items():
        if files:
            (train, test), vary, out = files, {"cell": options.cells}, options.out / task
            print(qj.study(task, train, test_data=test, out=out, seeds=3, vary=vary, **settings))


if __name__ == "__main__":
    main()
