"""Matplotlib figures that belong to no window, and their common look."""

import io
import textwrap
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogFormatterSciNotation

_LONGEST = 60


class Picture(Figure):
    """A figure that pyplot does not know of, so a notebook shows it once and nothing keeps it."""

    def __init__(self, width: float, height: float, layout: Any = "constrained") -> None:
        super().__init__(figsize=(width, height), layout=layout)
        FigureCanvasAgg(self)

    def grid(self, rows: int, columns: int, **options: Any) -> np.ndarray:
        """A two-dimensional array of axes, in the plain style of all the plots."""
        grid = self.subplots(rows, columns, squeeze=False, **options)
        for axes in grid.flat:
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
        return grid

    def _repr_png_(self) -> bytes:
        """For a notebook in which pyplot has not taught IPython to show figures."""
        return render(self, "png")


class _PlainPowers(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def spell_out_powers(figure: Figure) -> None:
    """Label logarithmic axes as 0.001, since a raised exponent is too small on a narrow page."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatterSciNotation):
            axis.set_major_formatter(_PlainPowers())
        if isinstance(axis.get_minor_formatter(), LogFormatterSciNotation):
            axis.set_minor_formatter(_PlainPowers())


def render(figure: Figure, kind: str) -> bytes:
    """The bytes of an image file. An SVG keeps its text as text, so any script can be shown."""
    file = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "qlstm"}),
        warnings.catch_warnings(),
    ):
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure.savefig(file, format=kind, dpi=150, metadata={"Date": None})
        else:
            figure.savefig(file, format=kind)
    return file.getvalue()


def literal(text: str, longest: int = _LONGEST, lines: int = 1) -> str:
    r"""A user's text as a label: on so many lines, not too long, and never taken for a formula.

    >>> print(literal("$5 to $10\n"))
    \$5 to \$10
    >>> print(literal("mean daily temperature of the oil", 12, lines=2))
    mean daily
    temperature…
    """
    text = "".join(c if c.isprintable() else " " for c in text).strip()
    *first, last = (textwrap.wrap(text, longest) if lines > 1 else None) or [text]
    last = " ".join([*first[lines - 1 :], last])
    last = last if len(last) <= longest else f"{last[: longest - 1]}…"
    return "\n".join([*first[: lines - 1], last]).replace("$", r"\$")
