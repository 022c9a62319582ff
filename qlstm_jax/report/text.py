"""Figures as text for people. Imports no JAX."""

import textwrap
from collections.abc import Mapping
from typing import Any

from qlstm_jax.console import number
from qlstm_jax.data.wording import excerpt
from qlstm_jax.training.watching import Epoch

_MOST_SHOWN = 12


def flat(figures: Mapping[str, Any]) -> dict[str, Any]:
    """A number for each name: ``coverage`` of ``80`` becomes ``coverage_80``."""
    found: dict[str, Any] = {}
    for name, x in figures.items():
        found |= {f"{name}_{k}": v for k, v in x.items()} if isinstance(x, dict) else {name: x}
    return found


def figures_line(figures: Mapping[str, float | None]) -> str:
    """Names and values on one line."""
    return "  ".join(f"{name} {number(v)}" for name, v in flat(figures).items() if v is not None)


def epoch_line(record: Epoch, epochs: int) -> str:
    """One line of ``metrics.jsonl``."""
    figures = {name: v for name, v in record.items() if name not in ("epoch", "seconds")}
    return f"epoch {record['epoch']}/{epochs}  {record['seconds']:.2f} s  {figures_line(figures)}"


def aligned(rows: list[list[str]]) -> list[str]:
    """A table's lines, with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return ["  ".join(row).rstrip() for row in cells]


def wrapped(paragraph: str) -> str:
    """A note, in lines that fit a terminal."""
    return textwrap.fill(paragraph, 100, subsequent_indent="  ")


def results_table(summary: dict[str, Any]) -> list[list[str]]:
    """The test figures above the baselines', under a row of headings."""
    return _table("test split", {"this model": flat(summary["test"]), **summary["baselines"]})


def breakdowns(summary: dict[str, Any]) -> dict[str, list[list[str]]]:
    """The test figures for each target, each series or the like, by that word."""
    words = (name.removeprefix("by_") for name in summary if name.startswith("by_"))
    return {word: _table(word, summary[f"by_{word}"]) for word in words}


def _table(heading: str, figures: dict[str, dict[str, float]]) -> list[list[str]]:
    names = list(next(iter(figures.values())))
    rows = [[who, *(number(values.get(n)) for n in names)] for who, values in figures.items()]
    return [[heading, *names], *rows]


def cost_line(summary: dict[str, Any]) -> str:
    """Which weights were tested, how many there are, and the time taken."""
    refit = summary.get("refit")
    return (
        f"Weights of epoch {summary['best_epoch']} of {summary['epochs']}; "
        f"{summary['parameters']['trained']:,} trained parameters; "
        f"{summary['train_seconds']:.1f} s of training and "
        f"{summary['compile_seconds']:.1f} s of compiling."
    ) + (" Forecasts of the future use a refit on all rows." if refit else "")


def bill_line(summary: dict[str, Any]) -> str | None:
    """What a run with shots would need on a quantum device."""
    if not (bill := summary.get("bill")):
        return None
    counts = "{executions:,} circuit executions and {shots:,} shots"
    prediction = f"One prediction would need {counts.format(**bill['prediction'])}."
    if bill["training"]["executions"] is None:
        return f"With no parameter-shift rule, no device can train this circuit. {prediction}"
    return (
        "On a quantum device, with parameter-shift gradients, this training would need "
        f"{counts.format(**bill['training'])}. {prediction}"
    )


def summary_text(summary: dict[str, Any]) -> str:
    """The test figures beside the baselines', and where the run is."""
    lines = []
    for word, rows in breakdowns(summary).items():
        if len(rows) > _MOST_SHOWN + 1:
            lines.append(f"The report has the figures of each {word}.")
        else:
            lines += [*aligned([[excerpt(row[0])[1:-1], *row[1:]] for row in rows]), ""]
    lines += aligned(results_table(summary))
    if summary["verdict"]:
        lines.append(summary["verdict"])
    lines += filter(None, [cost_line(summary), bill_line(summary)])
    if summary.get("examples_per_second"):
        lines += usage_lines(summary)
    return "\n".join([*lines, f"Saved in {summary['run']}"])


def usage_lines(summary: dict[str, Any]) -> list[str]:
    """Speed, waiting and memory, and with several devices the share of each."""
    peaks = {"": summary["peak_memory_bytes"], " on a card": summary["peak_device_memory_bytes"]}
    memory = " and ".join(f"{size / 1e9:.2f} GB{where}" for where, size in peaks.items() if size)
    lines = [
        f"{summary['examples_per_second']:,.0f} examples and {summary['tokens_per_second']:,.0f} "
        f"tokens a second; {summary['data_wait_share']:.0%} of the time waiting for data; "
        f"peak memory {memory or 'unknown'}."
    ]
    counts = [device["examples"] for device in summary["devices"]]
    if len(counts) > 1:
        shares = ", ".join(f"{count:,} ({count / sum(counts):.0%})" for count in counts)
        lines.append(f"Examples on each {summary['device']} device: {shares}.")
    return lines
