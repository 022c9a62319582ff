"""A preset at other widths and depths, and what its gradients there say of a barren plateau."""

from qlstm_jax import circuits
from qlstm_jax.circuits import Circuit
from qlstm_jax.diagnostics.gradients import Gradients, haar_variance
from qlstm_jax.settings import CIRCUITS

_QUBITS, _NOISY_QUBITS, _LAYERS = (2, 4, 6, 8), (2, 3, 4, 5), (1, 4, 16)
# A random circuit's variance halves with each qubit. Over these sizes, 1/n² falls by about 1.4.
_EXPONENTIAL = 1.7
_FAINT = 1e-3
"""A gradient of this variance takes some thousand shots to tell from zero."""


def preset_layers(circuit: Circuit) -> int | None:
    """A preset's depth. The user's own circuit has none that can be varied."""
    layers = circuit.weight_shape[0] if circuit.weight_shape else 0
    if not layers or circuit.name not in CIRCUITS:
        return None
    return layers if _resized(circuit, circuit.n_qubits, layers) == circuit else None


def _resized(preset: Circuit, qubits: int, layers: int) -> Circuit:
    return getattr(circuits, preset.name)(qubits, layers).with_noise(preset.noise)


def other_sizes(preset: Circuit, layers: int) -> dict[tuple[int, int], Circuit]:
    """The preset by qubits and layers, its own size among them."""
    n, widths = preset.n_qubits, _NOISY_QUBITS if preset.noise else _QUBITS
    # The circuit's own width and depth are within the limits, but their crossings may not be.
    sizes = {(w, d) for w in (*widths, n) for d in (*_LAYERS, layers) if _affordable(preset, w, d)}
    return {size: _resized(preset, *size) for size in sorted(sizes | {(n, layers)})}


def _affordable(preset: Circuit, qubits: int, layers: int) -> bool:
    """Whether a preset of this size takes about a second or less."""
    amplitudes = (4 if preset.noise else 2) ** qubits
    return qubits * layers * max(amplitudes, 128) <= 100_000


def notes(own: Gradients, n: int, by_width: dict[int, Gradients]) -> list[str]:
    """What the gradients say of a barren plateau. ``by_width`` is at the circuit's own depth."""
    if not own.mean_square:
        return ["Warning: every gradient is zero, so training cannot move this circuit's weights."]
    said = []
    widths = sorted(w for w, found in by_width.items() if w >= 3 and found.least)
    if len(widths) > 1:
        narrow, wide, added = by_width[widths[0]], by_width[widths[-1]], widths[-1] - widths[0]
        mean = (narrow.variance / wide.variance) ** (1 / added)
        least = (narrow.least / wide.least) ** (1 / added)
        over = f"with each qubit from {widths[0]} to {widths[-1]}"
        if mean >= _EXPONENTIAL:
            said.append(
                "Warning: at this depth the gradient variance falls by a factor of about "
                f"{mean:.0f} {over}, as on a barren plateau. More qubits will be harder to train."
            )
        elif least >= _EXPONENTIAL:
            said.append(
                "At this depth the gradient variance falls slowly on average, but the flattest "
                f"output's falls by a factor of about {least:.0f} {over}, as on a barren plateau."
            )
    elif n >= 6 and own.variance < 1.5 * haar_variance(n):
        said.append(
            "Warning: the gradient variance is as low as a Haar-random circuit's, which halves "
            "with each qubit. This may be a barren plateau."
        )
    if 0 < own.least < _FAINT:
        shots = float(f"{1 / own.least:.0e}")
        said.insert(
            0,
            f"Warning: the flattest output's gradient variance is only {own.least:.1e}. A device "
            f"would need some {shots:,.0f} shots to tell such a gradient from zero.",
        )
    return said
