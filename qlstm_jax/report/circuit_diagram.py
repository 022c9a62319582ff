"""Circuit diagrams, by PennyLane's drawer, with each angle named after where it comes from."""

import textwrap
from typing import Any

import matplotlib
import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks.domain import trial_point
from qlstm_jax.circuits.circuit import record_known
from qlstm_jax.circuits.groups.heads import head_of
from qlstm_jax.drawing.canvas import Picture, literal

_COLUMNS = 12
"""A deeper circuit goes on in another row."""
_HEADING = 1.0
_STYLE: Any = {
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "patch.facecolor": "#e8f0f8",
    "patch.edgecolor": "black",
    "patch.force_edgecolor": True,
    "patch.linewidth": 1.5,
    "lines.color": "black",
    "figure.dpi": 72,
    "text.color": "black",
}


def diagram(circuits: dict[str, Circuit]) -> Picture:
    """The circuits, one below another, each under the name of what uses it."""
    with matplotlib.rc_context(_STYLE):
        figure, strips = Picture(1, 1, layout="none"), []
        shared = _Uncleared(figure)
        for user, whole in circuits.items():
            circuit, heads = head_of(whole)
            tape = symbolic(circuit.with_noise(None))
            options = {"show_all_wires": True, "style": "rcParams", "max_length": _COLUMNS}
            rows = qml.drawer.tape_mpl(tape, range(circuit.n_qubits), fig=shared, **options)
            measured = ", ".join(f"⟨{observable}⟩" for observable in tape.observables)
            name = literal(circuit.name) + (" (its noise is not drawn)" if circuit.noise else "")
            name = f"{heads} heads, each {name}" if heads > 1 else name
            heading = f"{name}, in {user}\nmeasures {literal(measured, 70)}"
            rows[0][1].set_title(heading, loc="left", x=0.04, fontsize=14)
            strips += [(axes, 0 if row else _HEADING) for row, (_, axes) in enumerate(rows)]

    # The drawer fills the figure with each strip, at an inch a gate: stack them instead.
    sizes = [(np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())) for axes, _ in strips]
    width = max(8, *(across for across, _ in sizes))
    top = height = sum(down for _, down in sizes) + sum(above for _, above in strips)
    figure.set_size_inches(width, height)
    for (axes, above), (across, down) in zip(strips, sizes, strict=True):
        top -= above + down
        axes.set_position((0, top / height, across / width, down / height))
    return figure


class _Uncleared:
    """A figure as the drawer sees it, which would otherwise clear it before each strip."""

    def __init__(self, figure: Picture) -> None:
        self._figure = figure

    def __getattr__(self, name: str) -> Any:
        return (lambda: None) if name in ("clear", "clf") else getattr(self._figure, name)


def symbolic(circuit: Circuit) -> QuantumScript:
    """The circuit's tape, with gates labelled as RZ x0, RY θ3, or RY f(x0) for any function."""
    inputs, weights = trial_point(circuit)
    exact = {value: f"x{i}" for i, value in enumerate(inputs)}
    exact |= {value: f"θ{i}" for i, value in enumerate(np.ravel(weights))}
    moved = {
        f"x{i}": record_known(circuit, inputs + 0.05 * step, weights)
        for i, step in enumerate(np.eye(len(inputs)))
    }
    moved["θ"] = record_known(circuit, inputs, weights * 0.99)
    tape = record_known(circuit, inputs, weights)

    def name(gate: int, place: int, value: Any) -> str:
        sources = [
            source
            for source, other in moved.items()
            if not np.array_equal(other.operations[gate].data[place], value)
        ]
        if not sources:
            return f"{value:.3g}" if np.ndim(value) == 0 else "…"
        if np.ndim(value) == 0 and (same := exact.get(complex(value).real)):
            return same
        if len(sources) > 2:
            sources = list(dict.fromkeys(source[0] for source in sources))
        return f"f({','.join(sources)})"

    gates = [
        _labelled(operation, [name(gate, *pair) for pair in enumerate(operation.data)])
        for gate, operation in enumerate(tape.operations)
    ]
    return tape.copy(operations=gates)


def _labelled(gate: Operator, names: list[str]) -> Operator:
    if not names:
        return gate
    if isinstance(gate, qml.ops.Controlled):
        return qml.ctrl(_labelled(gate.base, names), gate.control_wires, gate.control_values)
    if isinstance(gate, qml.ops.Conditional):
        return qml.ops.Conditional(gate.meas_val, _labelled(gate.base, names))
    box = _Box(wires=gate.wires)
    lines = textwrap.wrap(" ".join(names), 7, break_long_words=False)
    box.hyperparameters["text"] = "\n".join([*map(literal, textwrap.wrap(gate.label(), 9)), *lines])
    return box


class _Box(qml.operation.Operation):
    """A gate that is only ever drawn."""

    def label(self, *_: object, **__: object) -> str:
        return self.hyperparameters["text"]
