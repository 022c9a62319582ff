"""Test accuracy on data sets of the UCR and UEA archives, on their own splits, over three seeds.

    python scripts/results/compare_sequences.py FOLDER ItalyPowerDemand JapaneseVowels

FOLDER holds NAME_TRAIN.ts and NAME_TEST.ts, at any depth. The `aeon` package has a few small sets,
and `sktime` has PLAID too.
"""

import argparse
from pathlib import Path

import qlstm_jax as qj


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--cells", nargs="+", default=["qlstm", "bottleneck", "lstm"])
    parser.add_argument("--out", type=Path, default=Path("runs/archive"))
    options = parser.parse_args()
    for name in options.names:
        if (train := next(options.folder.rglob(f"{name}_TRAIN.ts"), None)) is None:
            parser.error(f"there is no {name}_TRAIN.ts under {options.folder}")
        test, vary = train.with_name(f"{name}_TEST.ts"), {"cell": options.cells}
        out = options.out / name
        print(
            name,
            qj.study("sequences", train, test_data=test, out=out, seeds=3, vary=vary),
            sep="\n",
        )


if __name__ == "__main__":
    main()
