"""Rerun the benchmark of Fellner, Kreplin, Tovey and Holm (arXiv 2504.12416).

    python scripts/fellner.py                                  # all 27 tasks, QLSTM and LSTM
    python scripts/fellner.py --windows 4 --series henon --leads 1 --models enhanced

Each task and model is a study. Stop it at any time: the same command goes on from there.
"""

import argparse
import itertools
import statistics
from pathlib import Path
from typing import Any

import qlstm_jax as qj

LEADS = {"mackey-glass": (1, 70, 140), "henon": (1, 2, 4), "lorenz": (1, 13, 25)}
WINDOWS = (4, 8, 16)
_ENHANCED = {"cell": "qlstm", "share": "input", "qubits": 6, "circuit_layers": 1, "hidden_size": 8}
MODELS: dict[str, dict[str, Any]] = {
    "qlstm": {},
    "qlstm-3-layers": {"circuit_layers": 3},
    "enhanced": _ENHANCED,
    "qrnn": {"preset": "fellner-qrnn"},
    "qrnn-reset": {"preset": "fellner-qrnn", "reset": True},
    "lstm": {"cell": "lstm", "hidden_size": 8},
}
"""What each changes in the preset."""


def row(out: Path, model: str, series: str, data: str | Path, **settings: Any) -> str:
    """Train one study, and give its medians over the seeds as a line of a Markdown table."""
    window, lead = settings["window"], settings["lead"]
    folder = out / f"{model}-{series}-window-{window}-lead-{lead}"
    found = qj.study(
        "forecast", data, out=folder, **{"preset": "fellner"} | MODELS[model] | settings
    )
    summaries = [qj.load(run).summary for runs in found.table["runs"].dropna() for run in runs]
    losses = [summary["test"]["loss"] for summary in summaries]
    epochs, seconds = (
        statistics.median(s[n] for s in summaries) for n in ("epochs", "train_seconds")
    )
    mse = f"{statistics.median(losses):.2e} ({min(losses):.1e} to {max(losses):.1e})"
    cells = model, series, window, lead, len(losses), mse, f"{epochs:,.0f}", f"{seconds:.1f}"
    return f"| {' | '.join(map(str, cells))} |"


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=["qlstm", "lstm"])
    add("--series", nargs="+", choices=LEADS, default=list(LEADS))
    add("--windows", nargs="+", type=int, default=WINDOWS)
    add("--leads", nargs="+", type=int, help="(default: each series' own three)")
    add("--seeds", type=int, default=10)
    add("--epochs", type=int, help="the most (default: the stopping rule decides)")
    add("--files", type=Path, help="a folder of SERIES.csv, in place of the built-in series")
    add("--out", type=Path, default="runs/fellner")
    options = parser.parse_args(words)
    given = {"seeds": options.seeds} | ({"epochs": options.epochs} if options.epochs else {})
    print("| model | series | window | lead | seeds | test MSE | epochs | seconds a run |")
    print("|---" * 8 + "|", flush=True)
    for model, window, series in itertools.product(options.models, options.windows, options.series):
        data = options.files / f"{series}.csv" if options.files else series
        for lead in options.leads or LEADS[series]:
            print(
                row(options.out, model, series, data, window=window, lead=lead, **given), flush=True
            )


if __name__ == "__main__":
    main()
