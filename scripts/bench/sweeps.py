"""The recurrent layer alone, forward and backward, as one size at a time changes."""

from argparse import Namespace
from typing import NamedTuple

from bench.measuring import Lab, Row
from bench.tables import figure, paragraphs, skipped, table, taken
from bench.workload import Reference

AXES = {
    "qubits": ("qubits", [2, 4, 6]),
    "hidden": ("hidden size", [32, 8, 128]),
    "batch": ("batch", [64, 10, 32, 1024]),
    "length": ("length", [64, 8, 512]),
}
"""Each axis's label and sizes. It has the first size while another axis varies."""

CONTENDERS = {
    "auto": "qlstm-jax auto",
    **{
        e: f"qlstm-jax {e}" for e in ("cpu_kernel", "statevector", "polynomial", "unitary", "qnode")
    },
    "plain_jax": "plain JAX",
    "flax_lstm": "Flax LSTM",
    "torch_lstm": "torch.nn.LSTM",
}
USUAL = ("auto", "plain_jax", "flax_lstm", "torch_lstm")


class Point(NamedTuple):
    qubits: int
    hidden: int
    batch: int
    length: int
    inputs: int = 32
    circuit: str = "chain"
    circuit_layers: int = 1
    cell: str = "qlstm"
    precision: str = "float32"
    heads: int = 1


def measure(lab: Lab, reference: Reference, options: Namespace) -> Row:
    sizes = {axis: getattr(options, axis) for axis in AXES}
    first = {axis: values[0] for axis, values in sizes.items()}
    base = Point(**first, circuit=options.circuit, circuit_layers=options.circuit_layers)
    varied = (base._replace(**{axis: n}) for axis in AXES for n in sorted(sizes[axis]))
    points, enough = list(dict.fromkeys([base, *varied])), options.seconds / 20

    def time(name: str) -> Row:
        plan = ("torch_epochs.layers",) if name == "torch_lstm" else ("jax_layers.layers", name)
        wanted = [p._replace(qubits=base.qubits) if name.endswith("_lstm") else p for p in points]
        distinct = list(dict.fromkeys(wanted))
        row = lab.attempt(name, lambda: lab.run(*plan, distinct, enough))
        if "points" in row:
            row["points"] = [row["points"][distinct.index(point)] for point in wanted]
        return row

    return {
        "points": [point._asdict() for point in points],
        "rows": {name: time(name) for name in CONTENDERS if name in (options.only or USUAL)},
    }


def fixed(results: Row) -> str:
    """What no axis changes."""
    base = results["points"][0]
    return f"{base['inputs']} inputs, {base['circuit_layers']}-layer {base['circuit']} circuit"


def markdown(results: Row) -> str:
    rows, points = taken(results["rows"]), results["points"]
    compared = {"auto", "plain_jax"} <= rows.keys()
    gpu = any(row["device"] != "cpu" for row in rows.values())
    heading = [label for label, _ in AXES.values()]
    heading += [name + f" ({row['device']})" * gpu + ", ms" for name, row in rows.items()]
    heading += ["auto takes"] * ("auto" in rows) + ["auto × plain JAX"] * compared
    lines, refusals = [], {}
    for i, point in enumerate(points):
        here = {name: row["points"][i] for name, row in rows.items()}
        ms = {name: 1000 * row["seconds"] for name, row in taken(here).items()}
        line = [*(point[axis] for axis in AXES), *map(ms.get, rows)]
        if "auto" in rows:
            line.append(here["auto"].get("engine"))
        if compared:
            both = {"auto", "plain_jax"} <= ms.keys()
            line.append(ms["plain_jax"] / ms["auto"] if both else None)
        lines.append(line)
        refusals |= {f"{name} in row {i + 1}": row for name, row in here.items()}
    compiling = [
        f"{name} {figure(min(times))} to {figure(max(times))} s"
        for name, row in rows.items()
        if (times := [p["compile_seconds"] for p in row["points"] if "compile_seconds" in p])
    ]
    return paragraphs(
        f"The layer alone, forward and backward, with no padding: {fixed(results)}. Each time is "
        "the median of at least 3 calls. The classical LSTMs have one time for any qubits.",
        table(heading, lines),
        f"Compiling one size: {', '.join(compiling)}." * bool(compiling),
        skipped(results["rows"] | refusals),
    )
