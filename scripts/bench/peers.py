"""Our whole layer beside other simulators, which run only its circuits, forward and backward."""

import os
from argparse import Namespace
from importlib.util import find_spec
from unittest import mock

import numpy as np

from bench import simulators
from bench.measuring import Lab, Row, Unavailable, clock, steady
from bench.sweeps import Point
from bench.tables import paragraphs, skipped, table, taken
from bench.workload import Reference
from qlstm_jax.distributed import processes

QUBITS = (4, 6, 8, 10, 12, 16, 20)
LAYERS = 2
MOST_QUBITS = {"tensorcircuit": 16}  # its first call takes minutes at 20
# Each peer's label, module and package.
PEERS = {
    "lightning": ("lightning.qubit", "pennylane_lightning", "pennylane-lightning"),
    "tensorcircuit": ("TensorCircuit-NG", "tensorcircuit", "tensorcircuit-ng"),
    "qulacs": ("Qulacs", "qulacs", "qulacs"),
    "mindquantum": ("MindQuantum", "mindquantum", "--no-deps mindquantum"),  # it pins an old rich
}


def point(qubits: int, smoke: bool) -> Point:
    if smoke:
        batch, length = 2, 2
    elif qubits < 12:
        batch, length = 64, 64
    else:
        batch, length = 16, 2 ** max(17 - qubits, 0)
    return Point(qubits, 32, batch, length, circuit="strong", circuit_layers=LAYERS)


def expected(x: np.ndarray, w: np.ndarray) -> tuple[float, float]:
    """From PennyLane: the sum that the peers compute, and its slope along all the angles."""
    import pennylane as qml

    import qlstm_jax as qj

    n = x.shape[1]
    node = qml.QNode(qj.circuits.strong(n, LAYERS).fn, qml.device("lightning.qubit", wires=n))

    def total(move: float) -> float:
        return sum(np.arange(1, n + 1) @ node(sample + move, w + move) for sample in x)

    return total(0), (total(1e-5) - total(-1e-5)) / 2e-5


def circuits(name: str, qubits: list[int], enough: float) -> Row:
    """A peer's seconds for one circuit at each size, at its best batch. It is checked first."""
    make, rng, points = getattr(simulators, name), np.random.default_rng(0), []
    for n in qubits:
        w, times = rng.uniform(0, 6, (LAYERS, n, 3)), []
        most = max(2 ** (17 - n), 4) if enough else 2
        sizes = (256, 4096) if name == "tensorcircuit" else (64,)  # the others loop over samples
        for batch in {min(most, size) for size in sizes}:
            call = make(x := np.resize(rng.normal(size=(2, n)), (batch, n)), w)
            value, dx, dw = call()
            got = np.array([value, dx.sum() + dw.sum()]) * 2 / batch
            np.testing.assert_allclose(got, expected(x[:2], w), atol=2e-3)
            times.append(steady(lambda call=call: clock(call), enough)["seconds"] / batch)
        points.append(min(times))
    return {"points": points}


def measure(lab: Lab, reference: Reference, options: Namespace) -> Row:
    qubits, enough = [2] if lab.smoke else list(QUBITS), options.seconds / 20
    points = [point(n, lab.smoke) for n in qubits]

    def peer(name: str) -> Row:
        _, module, package = PEERS[name]
        if find_spec(module) is None:
            raise Unavailable(f"it is missing; run pip install {package}")
        sizes = [n for n in qubits if n <= MOST_QUBITS.get(name, n)]
        # Samples are independent, so a peer is best run as one process on each core.
        with mock.patch.dict(os.environ, OMP_NUM_THREADS="1", QULACS_NUM_THREADS="1"):
            row = lab.run("peers.circuits", name, sizes, enough)
        cores = 1 if name == "tensorcircuit" else len(processes.cores())  # XLA uses them all
        counts = [4 * p.batch * p.length for p in points[: len(sizes)]]
        return {"seconds": [t * n / cores for t, n in zip(row["points"], counts, strict=True)]}

    ours = lab.run("jax_layers.layers", "auto", points, enough)["points"]
    rows = {name: lab.attempt(name, lambda name=name: peer(name)) for name in PEERS}
    return {"points": [p._asdict() for p in points], "ours": ours, "rows": rows}


def markdown(results: Row) -> str:
    rows, lines = taken(results["rows"]), []
    for i, (p, ours) in enumerate(zip(results["points"], results["ours"], strict=True)):
        ms = {name: 1000 * r["seconds"][i] for name, r in rows.items() if i < len(r["seconds"])}
        own, size = 1000 * ours["seconds"], f"{p['batch']} × {p['length']}"
        lines.append([p["qubits"], size, own, *map(ms.get, rows), min(ms.values()) / own])
    heading = ["qubits", "batch × steps", "our layer", *(PEERS[name][0] for name in rows)]
    return paragraphs(
        f"Milliseconds, forward and backward, for `strong` with {LAYERS} layers. Ours is the whole "
        "layer, with hidden size 32. A peer runs only the four gates' circuits, in batches, and is "
        "scaled up from one batch. All but TensorCircuit-NG run on one core, and their time is "
        "divided by the number of cores.",
        table([*heading, "fastest peer ÷ ours"], lines),
        skipped(results["rows"]),
    )
