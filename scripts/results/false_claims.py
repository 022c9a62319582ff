"""How often a study of truly equal rows claims a difference. No model is trained.

Each made-up study has a quantum model, its frozen control, a wider one and an LSTM, and a best
baseline with their true mean. With the model as the row to test against, that makes eight tests.
"""

import argparse
from pathlib import Path

import numpy as np

from qlstm_jax.report.comparison import baselines, significance
from qlstm_jax.report.comparison.seed_groups import gather
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.storage.record import Record
from qlstm_jax.tasks import resolve

MEAN = 0.8
ROWS = [{}, {"freeze_circuits": True}, {"qubits": 4}, {"cell": "lstm"}]
CASES = {
    "bell curve": lambda rng, shape: rng.normal(MEAN, 0.02, shape),
    "shared luck": lambda rng, shape: rng.normal(rng.normal(MEAN, 0.02, shape[1]), 0.01, shape),
    "accuracy of 100": lambda rng, shape: rng.binomial(100, MEAN, shape) / 100,
    "skewed": lambda rng, shape: MEAN * rng.lognormal(-(0.3**2) / 2, 0.3, shape),
}
"""Each draws the figures of ``[rows, seeds]``, around the same mean."""


def _run(seed: int, settings: dict) -> SavedRun:
    record = Record("classify", resolve("classify", seed=seed, **settings), None, "made up")
    methods = {"majority": {"accuracy": 0.5}, "tfidf": {"accuracy": MEAN}}
    summary = {"test": {}, "baselines": methods, "parameters": {"trained": 100}}
    return SavedRun(Path(), record, [], summary)


def claims(case: str, seeds: int, studies: int) -> tuple[int, int]:
    """How many studies claim any difference, and how many would without Holm's method."""
    groups, _ = gather([_run(seed, row) for row in ROWS for seed in range(seeds)])
    methods, rng = baselines.gather(groups), np.random.default_rng(0)
    chosen, _ = significance.chosen(groups, methods, "qlstm qubits=2")
    adjusted = unadjusted = 0
    for _ in range(studies):
        for group, figures in zip(groups, CASES[case](rng, (len(ROWS), seeds)), strict=True):
            for run, figure in zip(group.runs, figures, strict=True):
                run.summary["test"]["accuracy"] = figure
        tests = significance.contrasts(groups, methods, chosen)
        adjusted += any(test.answer in ("better", "worse") for test in tests)
        unadjusted += any(test.p_value is not None and test.p_value < 0.05 for test in tests)
    return adjusted, unadjusted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 5, 10])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    print("| figures | seeds | claim a difference | would without Holm |\n|---|---|---|---|")
    for case in options.cases:
        for seeds in options.seeds:
            counts = claims(case, seeds, options.studies)
            shares = " | ".join(f"{count / options.studies:.1%}" for count in counts)
            print(f"| {case} | {seeds} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
