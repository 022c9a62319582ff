"""Cells as a user writes them, under `qj.RNN` and under `nnx.RNN`, beside `qj.QLSTM`."""

from argparse import Namespace

from bench.measuring import Lab, Row
from bench.sweeps import Point
from bench.tables import paragraphs, skipped, table, taken
from bench.workload import Reference

POINTS = [Point(2, 128, 256, 128), Point(4, 16, 32, 32), Point(8, 32, 64, 32)]
CELLS = {
    "peephole": "a peephole LSTM",
    "normalised": "a layer-norm LSTM",
    "peephole under flax": "the peephole LSTM under nnx.RNN",
}


def measure(lab: Lab, reference: Reference, options: Namespace) -> Row:
    points = [Point(2, 5, 2, 2)] if lab.smoke else POINTS
    rows = {}
    for point in points:
        layers = [point._replace(cell=cell) for cell in ("qlstm", *CELLS)]
        rows[str(point.qubits)] = lab.attempt(
            f"{point.qubits} qubits",
            lambda layers=layers: lab.run("jax_layers.in_turn", layers, options.seconds),
        )
    return {"points": [point._asdict() for point in points], "rows": rows}


def markdown(results: Row) -> str:
    rows, lines = taken(results["rows"]), []
    for point in (point for point in results["points"] if str(point["qubits"]) in rows):
        ours, *others = (one["seconds"] for one in rows[str(point["qubits"])]["points"])
        sizes = point["qubits"], point["hidden"], f"{point['batch']} × {point['length']}"
        lines.append([*sizes, 1000 * ours, *(seconds / ours for seconds in others)])
    return paragraphs(
        "The layer alone, forward and backward, with the `chain` circuit. The calls are timed in "
        "turn, and the other cells are given as multiples of QLSTM's time.",
        table(["qubits", "hidden", "batch × steps", "QLSTM, ms", *CELLS.values()], lines),
        skipped(results["rows"]),
    )
