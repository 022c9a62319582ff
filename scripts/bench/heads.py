"""A QLSTM whose gates have several heads, beside the same with one."""

from argparse import Namespace

from bench.measuring import Lab, Row
from bench.sweeps import Point
from bench.tables import paragraphs, skipped, table, taken
from bench.workload import Reference

POINTS = [Point(4, 16, 32, 32), Point(4, 32, 64, 64), Point(4, 128, 256, 128)]
HEADS = 2, 4, 8


def measure(lab: Lab, reference: Reference, options: Namespace) -> Row:
    points, heads = ([Point(2, 5, 2, 2)], [2]) if lab.smoke else (POINTS, HEADS)
    rows = {}
    for point in points:
        layers = [point._replace(heads=count) for count in (1, *heads)]
        rows[str(point.hidden)] = lab.attempt(
            f"hidden size {point.hidden}",
            lambda layers=layers: lab.run("jax_layers.in_turn", layers, options.seconds),
        )
    return {"points": [point._asdict() for point in points], "heads": heads, "rows": rows}


def markdown(results: Row) -> str:
    rows, lines = taken(results["rows"]), []
    for point in (point for point in results["points"] if str(point["hidden"]) in rows):
        one, *others = (timed["seconds"] for timed in rows[str(point["hidden"])]["points"])
        sizes = point["qubits"], point["hidden"], f"{point['batch']} × {point['length']}"
        lines.append([*sizes, 1000 * one, *(seconds / one for seconds in others)])
    several = [f"{count} heads" for count in results["heads"]]
    return paragraphs(
        "The layer alone, forward and backward, with the `chain` circuit. The calls are timed in "
        "turn, and several heads are given as multiples of one head's time.",
        table(["qubits", "hidden", "batch × steps", "1 head, ms", *several], lines),
        skipped(results["rows"]),
    )
