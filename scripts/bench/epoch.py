"""An epoch of the reference workload, by each contender in a process of its own."""

import functools
from argparse import Namespace
from typing import Any, NamedTuple

from bench.measuring import Lab, Row
from bench.tables import bullets, figure, paragraphs, skipped, table, taken
from bench.workload import Reference

ENGINES = ("cpu_kernel", "statevector", "polynomial", "unitary", "qnode")
NOISE = {"depolarizing": 0.01, "amplitude_damping": 0.01, "readout_error": 0.02}
SHOTS = 1000
ROWS_IN_A_PASS = 128


class Contender(NamedTuple):
    label: str
    kind: str
    """``ours``, ``quantum`` or ``classical``; or ``part`` for a row that explains our time."""


CONTENDERS = {
    "lightning_qubit": Contender("PyTorch + lightning.qubit, adjoint", "quantum"),
    "default_qubit": Contender("PyTorch + default.qubit, backprop", "quantum"),
    "plain_jax": Contender("plain JAX", "quantum"),
    "torch_lstm_padded": Contender("torch.nn.LSTM, padded", "classical"),
    "torch_lstm": Contender("torch.nn.LSTM, sorted", "classical"),
    "torch_lstm_passes": Contender(
        f"torch.nn.LSTM, sorted, {ROWS_IN_A_PASS} texts a pass", "classical"
    ),
    "flax_lstm": Contender("Flax LSTM, packed", "classical"),
    **{engine: Contender(f"qlstm-jax {engine}", "ours") for engine in reversed(ENGINES)},
    "kernel_alone": Contender("the kernel alone", "part"),
    "unpacked": Contender("qlstm-jax auto, no padding to skip", "part"),
    "noise": Contender("qlstm-jax auto, under noise", "part"),
    "ibm": Contender("qlstm-jax auto, under an IBM device's noise", "part"),
    "shots": Contender(f"qlstm-jax auto, with {SHOTS:,} shots", "part"),
}


def measure(lab: Lab, reference: Reference, options: Namespace) -> Row:
    work = functools.cache(lambda: lab.run("workload.prepare", reference))

    def plan(name: str) -> tuple[Any, ...]:
        """The function that times a contender, and its arguments."""
        match name:
            case "lightning_qubit":
                return "torch_epochs.qlstm", work(), "lightning.qubit", (16, 1 if lab.smoke else 8)
            case "default_qubit":
                return "torch_epochs.qlstm", work(), "default.qubit", (1024, 32)
            case "plain_jax":
                return "jax_epochs.plain", work()
            case "torch_lstm_padded":
                return "torch_epochs.lstm_padded", work()
            case "torch_lstm":
                return "torch_epochs.lstm_sorted", work(), None
            case "torch_lstm_passes":
                return "torch_epochs.lstm_sorted", work(), ROWS_IN_A_PASS
            case "flax_lstm":
                return "jax_epochs.ours", reference.but(cell="lstm")
            case "kernel_alone":
                return "jax_epochs.kernel_alone", work()
            case "unpacked":
                return "jax_epochs.unpacked", reference, work().lengths
            case "noise":
                return "jax_epochs.ours", reference.but(**NOISE)
            case "ibm":
                return "jax_epochs.under_ibm_noise", reference
            case "shots":
                return "jax_epochs.ours", reference.but(shots=SHOTS)
        return "jax_epochs.ours", reference.but(engine=name)

    def time(name: str) -> Row:
        return lab.attempt(name, lambda: lab.run(*plan(name), options.seconds))

    sizes = "qubits", "hidden_size", "batch_size", "max_length"
    return {
        "settings": {name: getattr(reference.settings, name) for name in sizes},
        "rows": {name: time(name) for name in CONTENDERS if name in (options.only or CONTENDERS)},
    }


def sizes(results: Row) -> str:
    return (
        "{qubits} qubits, hidden size {hidden_size}, batches of {batch_size:,}, "
        "texts of up to {max_length} tokens"
    ).format(**results["settings"])


def fastest_engine(rows: dict[str, Row]) -> str | None:
    return min((e for e in ENGINES if e in rows), key=lambda e: rows[e]["seconds"], default=None)


def _findings(rows: dict[str, Row]) -> list[str]:
    def times(fast: str, slow: str) -> str:
        return f"{figure(rows[slow]['seconds'] / rows[fast]['seconds'])}×"

    lines, best = [], fastest_engine(rows)
    rivals = [n for n in ("plain_jax", "torch_lstm", "torch_lstm_passes") if n in rows]
    if best and rivals:
        gains = "; ".join(f"{times(best, n)} that of {CONTENDERS[n].label}" for n in rivals)
        lines.append(f"`{best}`'s speed is {gains}.")
    if (engine := rows.get("unpacked", {}).get("engine")) in rows:
        line = f"Skipping padding gives `{engine}` {times(engine, 'unpacked')}."
        if "plain_jax" in rows:
            line += f" The rest of its gain over plain JAX is {times('unpacked', 'plain_jax')}."
        lines.append(line)
    if (engine := rows.get("shots", {}).get("engine")) in rows:
        lines.append(f"With {SHOTS:,} shots, `{engine}` takes {times(engine, 'shots')} as long.")
    if (engine := rows.get("ibm", {}).get("engine")) in rows:
        lines.append(f"Under the device's noise, `{engine}` takes {times(engine, 'ibm')} as long.")
    if {"kernel_alone", "cpu_kernel"} <= rows.keys():
        share = rows["kernel_alone"]["seconds"] / rows["cpu_kernel"]["seconds"]
        lines.append(f"The whole training step has {share:.0%} of the speed of the kernel alone.")
    return lines


def markdown(results: Row) -> str:
    rows = taken(results["rows"])
    plain = rows.get("plain_jax", {}).get("seconds")
    gpu = any(row["device"] != "cpu" for row in rows.values())
    heading = ["", "seconds", "best", "repeats", "× plain JAX", "tokens", "compiling, s", "peak GB"]
    lines = [
        [
            CONTENDERS[name].label + " (extrapolated)" * ("slice" in row),
            *(row["seconds"], row["best"], row["repeats"], plain and plain / row["seconds"]),
            *(row["tokens"], row.get("compile_seconds"), row.get("peak_gb")),
            *(row["device"], row.get("device_gb")) * gpu,
        ]
        for name, row in rows.items()
    ]
    slices = (
        f"{CONTENDERS[name].label} is extrapolated from {figure(row['slice_seconds'])} s for "
        f"{row['slice']}. Its memory is that slice's."
        for name, row in rows.items()
        if "slice" in row
    )
    return paragraphs(
        f"One training epoch, without validation: {sizes(results)}. Seconds are the median of the "
        "repeats, and leave out compiling. Tokens include the padding of padded and sorted "
        "batches. Peak memory is the whole process's. On Linux, PyTorch and plain JAX keep the "
        "memory that they free, and get huge pages, which may raise their speed and their peak.",
        table(heading + ["device", "peak GB on it"] * gpu, lines),
        bullets([*_findings(rows), *slices]),
        skipped(results["rows"]),
    )
