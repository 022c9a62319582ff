"""What ``diagnose`` found, as text and as HTML."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qlstm_jax.console import number
from qlstm_jax.data.wording import count, some
from qlstm_jax.drawing.markup import FAINT, Html, join, piece, table, tag
from qlstm_jax.report import page
from qlstm_jax.report.text import aligned, wrapped
from qlstm_jax.storage import outputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Table = list[list[str]]
FILES = outputs.PAGE | outputs.PICTURE


@dataclass(frozen=True, kw_only=True, repr=False)
class Diagnosis:
    """What ``diagnose`` returns. It displays itself, in a notebook or with ``print``.

    A figure that the circuit does not have is None, and ``notes`` says why.
    """

    expressibility: float | None
    """The divergence of the states' fidelities from Haar-random ones. Lower is more expressive."""
    entangling_capability: float | None
    """The states' mean Meyer-Wallach entanglement, from 0 to 1."""
    gradient_variance: float | None
    """The mean variance of an output's derivative by a weight that it depends on."""
    haar: dict[str, float]
    """Those three for Haar-random circuits. This expressibility is the floor that sampling sets."""
    gradient_scaling: list[dict[str, float]]
    """A preset at other ``qubits`` and ``layers``: its ``variance``, that of its
    ``flattest_output``, and that of a ``haar`` circuit. Empty for your own circuit."""
    frequencies: dict[str, list[float]] | None
    """The outputs' frequencies above 0 in each variable, such as ``x0`` or ``arctan(x0)``."""
    dead_weights: list[list[int]]
    """The index of each weight that changes no output."""
    test: dict[str, Any] | None = None
    """A run's test ``figure``: its ``noiseless`` value, its values by ``shots`` and by
    ``depolarizing`` probability, its value as ``trained``, and its ``baselines``."""
    notes: list[str]
    """Warnings, what was sampled, and what was left out."""
    _drawn: dict[str, Any] = field(default_factory=dict)
    """The histograms and names that only the text and the picture use."""

    def plot(self) -> "Figure":
        """Every figure in one matplotlib picture."""
        from qlstm_jax.report.diagnosis_picture import draw

        return draw(vars(self), self._title)

    def save(self, out: str | os.PathLike) -> Path:
        """Write a file in the format that its ending names, and return its path.

        ``.html`` is a page with the figures, the picture and the notes. ``.png``, ``.svg`` and
        ``.pdf`` are the picture.
        """
        from qlstm_jax.drawing.canvas import render

        file = outputs.Output(out, FILES)
        if file.ending in outputs.PAGE:
            file.write(page.document(self._title, section(self)))
        else:
            file.write(render(self.plot(), file.ending[1:]))
        return file.path

    @property
    def _title(self) -> str:
        return f"Diagnosis of {self._drawn['subject']}"

    def __repr__(self) -> str:
        blocks = [self._title]
        for part in _parts(self):
            blocks.append(wrapped(part) if isinstance(part, str) else "\n".join(aligned(part)))
        return "\n\n".join([*blocks, "\n".join(map(wrapped, self.notes))])

    def _repr_html_(self) -> str:
        return str(piece(tag("b", self._title), section(self)))


def as_json(found: Diagnosis) -> dict[str, Any]:
    """The public figures."""
    return {name: value for name, value in vars(found).items() if not name.startswith("_")}


def section(found: Diagnosis) -> Html:
    """The tables, the picture and the notes."""
    first, *rest = (tag("p", p) if isinstance(p, str) else table(p) for p in _parts(found))
    warnings = [note for note in found.notes if note.startswith("Warning")]
    bold = [tag("p", tag("b", note)) for note in warnings]
    notes = [tag("p", note, style=FAINT) for note in found.notes if note not in warnings]
    picture = page.embedded(found.plot(), "The diagnosis, as plots")
    return join([first, *bold, *rest, picture, *notes])


def _parts(found: Diagnosis) -> list[Table | str]:
    labels = {"expressibility": "expressibility (lower is more)"}
    figures = [
        [labels.get(name, name.replace("_", " ")), _short(getattr(found, name)), _short(haar)]
        for name, haar in found.haar.items()
    ]
    parts: list[Table | str] = [[["", "this circuit", "Haar-random"], *figures]]
    if found.gradient_scaling:
        parts.append(_scaling(found.gradient_scaling))
    if found.frequencies is not None:
        parts.append(_frequencies(found.frequencies))
    if weights := found._drawn["weights"]:
        dead = found._drawn["dead"]
        listed = f"Weights with no effect, {len(dead):,} of {weights:,}: {some(dead, 12)}."
        parts.append(listed if dead else "Every weight has an effect.")
    if test := found.test:
        rows = {"no noise, exact": test["noiseless"]}
        rows |= {f"{int(shots):,} shots": value for shots, value in test["shots"].items()}
        rows |= {f"depolarizing {p}": value for p, value in test["depolarizing"].items()}
        rows |= {} if test["trained"] is None else {"as trained": test["trained"]}
        rows |= {f"baseline: {name}": value for name, value in test["baselines"].items()}
        parts.append([["test split", test["figure"]], *([n, number(v)] for n, v in rows.items())])
    return parts


def _short(value: float | None) -> str:
    """Three digits, which is all that the samples support."""
    if value is None:
        return "-"
    return f"{value:#.3g}".removesuffix(".") if value else "0"


def _scaling(rows: list[dict[str, float]]) -> Table:
    cells = {(row["layers"], row["qubits"]): row["variance"] for row in rows}
    depths, widths = (sorted(set(sizes)) for sizes in zip(*cells, strict=True))
    haar = {row["qubits"]: row["haar"] for row in rows}
    return [
        ["gradient variance", *(count(int(w), "qubit") for w in widths)],
        *([count(int(d), "layer"), *(_short(cells.get((d, w))) for w in widths)] for d in depths),
        ["Haar-random", *(_short(haar[w]) for w in widths)],
    ]


def _frequencies(spectrum: dict[str, list[float]]) -> str:
    alike = defaultdict(list)
    for variable, frequencies in spectrum.items():
        alike[some((f"{f:.6g}" for f in frequencies), 12) or "none"].append(variable)
    groups = (f"{listed} in {some(variables, 12)}" for listed, variables in alike.items())
    return f"Frequencies above 0: {'; '.join(groups)}."
