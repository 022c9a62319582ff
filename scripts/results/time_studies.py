"""Time what a study spends: a tiny epoch against PyTorch's, and whole commands against imports.

    python scripts/results/time_studies.py airline-passengers.csv

It takes about two minutes on two quiet cores, and needs the bench extra.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pennylane as qml
import torch

import qlstm_jax as qj
from qlstm_jax import tasks
from qlstm_jax.engines.memory.presets import with_memory
from qlstm_jax.training.watching import Epoch, Watcher

SEEDS = 10
_FIFTHS = (0.02, 0.2), (0.8, 1.0)
FELLNER = {"preset": "fellner", "plateau": 0, "device": "cpu"}
QRNN = {"preset": "fellner-qrnn", "reset": True}


class TorchQLSTM(torch.nn.Module):
    """The benchmark's QLSTM for one column, as six ``TorchLayer``s on ``default.qubit``."""

    def __init__(self) -> None:
        super().__init__()
        circuit = qj.circuits.fellner(4, 2)

        @qml.qnode(qml.device("default.qubit", wires=4), interface="torch")
        def batched(inputs: torch.Tensor, weights: torch.Tensor) -> list[object]:
            return circuit.fn(inputs.T, weights)

        shapes = {"weights": circuit.weight_shape}
        self.circuits = torch.nn.ModuleList(qml.qnn.TorchLayer(batched, shapes) for _ in range(6))
        self.head = torch.nn.Linear(4, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        c, h = torch.zeros(len(x), 4), torch.zeros(len(x), 3)
        for now in x.unbind(1):
            f, i, g, o = (gate(torch.cat([now, h], 1)) for gate in self.circuits[:4])
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            inner = o.sigmoid() * c.tanh()
            h = self.circuits[4](inner)[:, :3]
        return self.head(self.circuits[5](inner))


class TorchQRNN(torch.nn.Module):
    """Its QRNN: one circuit over the whole window, with a reset between the steps."""

    def __init__(self) -> None:
        super().__init__()
        step = with_memory("fellner", 4, 1, 2, 1).fn

        @qml.qnode(qml.device("default.qubit"), interface="torch")
        def window(inputs: torch.Tensor, weights: torch.Tensor) -> list[object]:
            for place, now in enumerate(inputs.T):
                for wire in (0, 1) if place else ():
                    qml.measure(wire, reset=True)
                for gate in qml.tape.make_qscript(step)(now[None], weights).operations:
                    qml.apply(gate)
            return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]

        self.circuit = qml.qnn.TorchLayer(window, {"weights": (1, 4, 4)})
        self.head = torch.nn.Linear(2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.circuit(x[..., 0]))


def torch_epoch(model: torch.nn.Module) -> float:
    """The fastest of two epochs on one thread and two on all, each with its validation."""
    settings = tasks.resolve("forecast", "fellner")
    data, kind = tasks.load("forecast", "mackey-glass", settings), tasks.get("forecast")
    splits = kind(settings, kind.fit(settings, data)).splits(data)
    train, val = (
        (torch.from_numpy(part["inputs"]), torch.from_numpy(part["targets"][:, 0]))
        for part in (split.collate(np.arange(len(split))) for split in splits[:2])
    )
    loss, times, every = torch.nn.MSELoss(), [], torch.get_num_threads()
    optimizer = torch.optim.Adam(model.parameters(), settings.learning_rate)
    for threads in (1, 1, every, every):
        torch.set_num_threads(threads)
        start = time.perf_counter()
        for ids in torch.randperm(len(train[0])).split(settings.batch_size):
            optimizer.zero_grad()
            loss(model(train[0][ids]), train[1][ids]).backward()
            optimizer.step()
        with torch.no_grad():
            loss(model(val[0]), val[1]).item()
        times.append(time.perf_counter() - start)
    return min(times)


def early_and_late(out: Path, epochs: int, **settings: Any) -> tuple[float, float]:
    """An epoch's seconds on the wall, saves included, over the run's first and last fifths."""
    stamps: list[float] = []

    class Clock(Watcher):
        def __call__(self, record: Epoch) -> None:
            stamps.append(time.perf_counter())

    qj.train("forecast", "mackey-glass", out=out, epochs=epochs, callback=Clock(), **settings)
    # Epochs are told of a call at a time, so each span runs from one call's end to another's.
    gaps = np.diff(stamps)
    ends = np.append(np.flatnonzero(gaps > 10 * np.median(gaps) + 1e-3), epochs - 1)
    spans = (ends[np.searchsorted(ends, [epochs * a, epochs * b - 1])] for a, b in _FIFTHS)
    early, late = ((stamps[b] - stamps[a]) / max(b - a, 1) for a, b in spans)
    return early, late


def study_epoch(out: Path, epochs: int) -> float:
    """The whole call's seconds, over all its members' epochs."""
    start = time.perf_counter()
    qj.study("forecast", "mackey-glass", out=out, seeds=SEEDS, epochs=epochs, **FELLNER)
    return (time.perf_counter() - start) / (SEEDS * epochs)


def commands(data: str, work: Path, repeats: int) -> dict[str, float]:
    """Each command's fastest time, in turn, after one round has filled the caches."""
    variables = {n: x for n, x in os.environ.items() if n != "PYTHONDONTWRITEBYTECODE"}
    variables["JAX_COMPILATION_CACHE_DIR"] = str(work / "compiled")
    qlstm, times = ["-m", "qlstm_jax"], dict[str, list[float]]()
    for turn in range(repeats + 1):
        run, study = str(work / f"run-{turn}"), str(work / f"study-{turn}")
        for name, words in {
            "imports": ["-c", "import jax, flax.nnx, pandas"],
            "train": [*qlstm, "train", "forecast", data, "--out", run],
            "predict": [*qlstm, "predict", run],
            "study": [*qlstm, "study", "forecast", data, "--out", study, "--seeds", str(SEEDS)],
        }.items():
            start = time.perf_counter()
            done = subprocess.run([sys.executable, *words], env=variables, capture_output=True)
            if done.returncode:
                sys.exit(done.stderr.decode())
            times.setdefault(name, []).append(time.perf_counter() - start)
    return {name: min(seconds[1:]) for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="the series for the whole commands")
    parser.add_argument("--epochs", type=int, default=3200, help="of the long run (default: 3200)")
    parser.add_argument("--repeats", type=int, default=3, help="of each command (default: 3)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        took = commands(options.data, work, options.repeats)
        early, late = early_and_late(work / "long", options.epochs, **FELLNER)
        _, memory = early_and_late(work / "qrnn", options.epochs // 3, **FELLNER | QRNN)
        ours = study_epoch(work / "seeds", options.epochs // 3)
    theirs, resets = torch_epoch(TorchQLSTM()), torch_epoch(TorchQRNN())
    imports, train = took["imports"], took["train"]
    rows = [
        ("an epoch as a PyTorch loop", f"{theirs:.2f} s", ""),
        (
            f"an epoch of one model in a {SEEDS}-seed study",
            f"{1e3 * ours:.2f} ms",
            f"1/{theirs / ours:,.0f} of PyTorch's",
        ),
        ("an epoch of one run, in its first fifth", f"{1e3 * early:.2f} ms", ""),
        (
            f"the same in the last fifth of {options.epochs:,}",
            f"{1e3 * late:.2f} ms",
            f"{late / early:.2f} × the first",
        ),
        ("a QRNN's epoch as a PyTorch loop with resets", f"{resets:.2f} s", ""),
        ("the same in one run", f"{1e3 * memory:.2f} ms", f"1/{resets / memory:,.0f} of PyTorch's"),
        ("`import jax, flax.nnx, pandas`", f"{imports:.2f} s", ""),
        (
            "`qlstm train forecast`, repeated",
            f"{train:.2f} s",
            f"{train / imports:.2f} × the imports",
        ),
        (
            "`qlstm predict`, repeated",
            f"{took['predict']:.2f} s",
            f"{took['predict'] / imports:.2f} × the imports",
        ),
        (
            f"`qlstm study forecast --seeds {SEEDS}`",
            f"{took['study']:.2f} s",
            f"{took['study'] / train:.2f} × one run",
        ),
    ]
    print("| | time | |\n|---|---|---|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
