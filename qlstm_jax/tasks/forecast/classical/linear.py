"""A ridge regression from a window to every step ahead, in one solve."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from qlstm_jax.tasks.forecast.classical.adjusting import History

MOST_NUMBERS = 30_000_000
"""In the inputs and outputs of one fit. Neighbouring windows are alike, so a sample will do."""
_PENALTIES = np.logspace(-10, 6, 17)
_TRIAL_WORK = 5e8
"""Multiplications spent on trying one penalty."""
_REFITS = 20


class Rows(NamedTuple):
    """All that a forecast may read, as levels. The targets are the first columns."""

    past: Float[np.ndarray, "... window columns"]
    ahead: Float[np.ndarray, "... horizon known"]
    """The last columns, in the rows to forecast."""
    targets: int
    history: History | None = None
    """What the scaling ``adjusted`` needs besides."""


class Linear(NamedTuple):
    """Each step's distance from an anchor, as a linear function of all that may be read."""

    independent: bool
    """Whether each target is forecast from its own past, with the same weights."""
    centred: bool
    """Whether the anchor is the window's mean, and taken off the inputs, or the last value."""
    weights: Float[np.ndarray, "inputs outputs"] = np.empty(0)
    bias: Float[np.ndarray, " outputs"] = np.empty(0)
    latest: int = 0
    """How many of the window's last rows it reads, or 0 for all."""

    def __call__(self, rows: Rows) -> Float[np.ndarray, "... horizon targets"]:
        inputs, anchor = self._inputs(rows)
        outputs = inputs @ self.weights + self.bias
        if self.independent:
            outputs = outputs.reshape(*rows.past.shape[:-2], rows.targets, -1).swapaxes(-1, -2)
        return anchor + outputs.reshape(*rows.past.shape[:-2], -1, rows.targets)

    def sizes(self, rows: Rows) -> tuple[int, int]:
        """The number of its inputs, and of its outputs."""
        outputs = rows.ahead.shape[-2] * (1 if self.independent else rows.targets)
        return self._inputs(rows)[0].shape[1], outputs

    def _inputs(self, rows: Rows) -> tuple[Float[np.ndarray, "cases inputs"], np.ndarray]:
        past, ahead, n = rows.past[..., -self.latest :, :], rows.ahead, rows.targets
        anchor = past[..., :n].mean(axis=-2, keepdims=True) if self.centred else past[..., -1:, :n]
        own, count = past[..., :n] - anchor * self.centred, int(np.prod(past.shape[:-2]))
        copies = n if self.independent else 1
        own = own.swapaxes(-1, -2).reshape(count * copies, -1)
        rest = [x.reshape(count, -1).repeat(copies, 0) for x in (past[..., n:], ahead) if x.size]
        return np.hstack([own, *rest]) if rest else own, anchor

    def fit(self, rows: Rows, future: np.ndarray, scored: np.ndarray) -> "Linear":
        """With these ``[windows, horizon, targets]`` to forecast."""
        inputs, anchor = self._inputs(rows)
        outputs, n = future - anchor, rows.targets
        if self.independent:
            outputs, scored, n = outputs.swapaxes(1, 2), scored.swapaxes(1, 2), 1
        shape = len(inputs), -1
        weights, bias = _ridge(inputs, outputs.reshape(shape), scored.reshape(shape), n)
        return self._replace(weights=weights, bias=bias)

    def record(self) -> dict[str, Any]:
        """As JSON, which keeps every bit."""
        return {name: np.asarray(value).tolist() for name, value in self._asdict().items()}

    @classmethod
    def recorded(cls, found: dict[str, Any]) -> "Linear":
        weights, bias = np.array(found["weights"]), np.array(found["bias"])
        return cls(found["independent"], found["centred"], weights, bias, found.get("latest", 0))


def _ridge(
    x: Float[np.ndarray, "cases inputs"],
    y: Float[np.ndarray, "cases outputs"],
    scored: Bool[np.ndarray, "cases outputs"],
    targets: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the bias. Both arrays are overwritten.

    Each target takes the penalty with the least error when one case at a time is left out.
    Without a penalty, a short series would make this baseline too easy to beat.
    """
    x -= (x_mean := x.mean(axis=0))
    wide = x.shape[1] > len(x)
    power, axes = np.linalg.eigh(x @ x.T if wide else x.T @ x)
    real = power > 1e-15 * power[-1]
    power, axes = power[real], axes[:, real]
    axes = x.T @ axes / np.sqrt(power) if wide else axes

    size = min(max(int(_TRIAL_WORK / (max(len(power), 1) * y.shape[1])), 200), len(x))
    tried = np.random.default_rng(0).choice(len(x), size, replace=False)
    turned = x[tried] @ axes

    def left_out_error(along: np.ndarray, y_mean: np.ndarray, penalty: float) -> np.ndarray:
        shrunk = turned / (power + penalty)
        leverage = np.einsum("ci,ci->c", shrunk, turned) + 1 / len(x)
        errors = (y[tried] - y_mean - shrunk @ along) / np.maximum(1 - leverage, 1e-12)[:, None]
        return np.square(errors * scored[tried]).reshape(-1, targets).sum(axis=0)

    def solve(penalty: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y_mean = y.mean(axis=0)
        along = axes.T @ (x.T @ y)
        if penalty is None:
            errors = [left_out_error(along, y_mean, one) for one in _PENALTIES]
            penalty = np.tile(_PENALTIES[np.argmin(errors, axis=0)], y.shape[1] // targets)
        return axes @ (along / (power[:, None] + penalty)), y_mean, penalty

    weights, y_mean, penalty = solve(None)
    # A gap takes the fit's own value, and so in the end pulls it nowhere.
    gappy = np.flatnonzero(~scored.all(axis=1))
    refits = min(_REFITS, int(200 * _TRIAL_WORK / (x.size * y.shape[1])) + 2) if len(gappy) else 0
    for refit in range(refits):
        y[gappy] = np.where(scored[gappy], y[gappy], x[gappy] @ weights + y_mean)
        weights, y_mean, penalty = solve(None if refit == refits - 1 else penalty)
    return weights, y_mean - x_mean @ weights
