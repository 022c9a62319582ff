"""Figures as Markdown."""

from collections.abc import Iterable, Sequence

from bench.measuring import Row


def figure(value: float | None) -> str:
    """Three significant digits, whole numbers from 100 up, and a dash for no value."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Floats and None go through `figure`."""

    def cell(value: object) -> str:
        if value is None or isinstance(value, float):
            return figure(value)
        return f"{value:,}" if isinstance(value, int) else str(value)

    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def taken(rows: dict[str, Row]) -> dict[str, Row]:
    """The rows that have figures."""
    return {name: row for name, row in rows.items() if "skipped" not in row}


def skipped(rows: dict[str, Row]) -> str:
    """The other rows, by reason."""
    names: dict[str, list[str]] = {}
    for name, row in rows.items():
        if "skipped" in row:
            names.setdefault(row["skipped"], []).append(name)
    return bullets(f"Not run ({'; '.join(who)}): {why}." for why, who in names.items())
