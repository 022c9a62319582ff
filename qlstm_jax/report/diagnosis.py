"""What ``diagnose`` found, as text and as HTML."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from qlstm_jax.console import number
from qlstm_jax.data.wording import count, some
from qlstm_jax.drawing.markup import Html
from qlstm_jax.report import page
from qlstm_jax.report.result import Result
from qlstm_jax.report.tables import Table
from qlstm_jax.storage import outputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, repr=False)
class Diagnosis(Result):
    """What ``diagnose`` returns. It displays itself, in a notebook or with ``print``.

    A figure that the circuit does not have is None, and ``notes`` says why.
    """

    FILES = outputs.PAGE | outputs.PICTURE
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

        return draw(vars(self), self._title())

    def _title(self) -> str:
        return f"Diagnosis of {self._drawn['subject']}"

    def _html(self) -> list[Html]:
        return [*super()._html(), page.embedded(self.plot(), "The diagnosis, as plots")]

    def _parts(self) -> list[Table | str]:
        labels = {"expressibility": "expressibility (lower is more)"}
        figures = [
            [labels.get(name, name.replace("_", " ")), _short(getattr(self, name)), _short(haar)]
            for name, haar in self.haar.items()
        ]
        parts: list[Table | str] = [[["", "this circuit", "Haar-random"], *figures]]
        if self.gradient_scaling:
            parts.append(_scaling(self.gradient_scaling))
        if self.frequencies is not None:
            parts.append(_frequencies(self.frequencies))
        if weights := self._drawn["weights"]:
            dead = self._drawn["dead"]
            listed = f"Weights with no effect, {len(dead):,} of {weights:,}: {some(dead, 12)}."
            parts.append(listed if dead else "Every weight has an effect.")
        return [*parts, _test(self.test)] if self.test else parts


def as_json(found: Diagnosis) -> dict[str, Any]:
    """The public figures."""
    return {name: value for name, value in vars(found).items() if not name.startswith("_")}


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


def _test(test: dict[str, Any]) -> Table:
    rows = {"no noise, exact": test["noiseless"]}
    rows |= {f"{int(shots):,} shots": value for shots, value in test["shots"].items()}
    rows |= {f"depolarizing {p}": value for p, value in test["depolarizing"].items()}
    rows |= {} if test["trained"] is None else {"as trained": test["trained"]}
    rows |= {f"baseline: {name}": value for name, value in test["baselines"].items()}
    return [["test split", test["figure"]], *([name, number(x)] for name, x in rows.items())]
