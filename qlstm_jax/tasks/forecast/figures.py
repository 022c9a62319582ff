"""A forecast's errors as figures: overall, for each target and for each series."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from qlstm_jax.tasks.base import Figures
from qlstm_jax.tasks.forecast.windows import Steps, Windows


def losses(kind: str, errors: Any, truth: Any) -> Any:
    """Each error's loss. Only ``smape`` reads the truth. Both may be NumPy's arrays or JAX's."""
    if kind != "smape":
        return errors**2 if kind == "mse" else abs(errors)
    sizes = abs(truth) + abs(truth + errors)
    return 2 * abs(errors) / (sizes + (sizes == 0))


@dataclass(frozen=True, eq=False)
class Errors:
    """The errors of a forecast for each of some windows, in the loss's unit.

    The loss is of the errors as given, and the other figures of forecasts held to their floor.
    """

    windows: Windows
    errors: Steps

    @cached_property
    def floored(self) -> Steps:
        """The errors once no forecast is below the lowest allowed."""
        return np.maximum(self.errors, self.windows.least_error)

    @cached_property
    def _sums(self) -> Float[np.ndarray, "7 series targets"]:
        """The count, and the sum that each figure is the mean of, as `_figures` unpacks them."""
        windows, scored, scale = self.windows, self.windows.wanted[1], self.windows.scale
        raw, floored = (np.where(scored, x, 0) for x in (self.errors, self.floored))
        loss = losses(windows.settings.loss, raw, windows.truth)
        terms = scored, loss, abs(floored), floored**2, losses("smape", floored, windows.truth)
        firsts = np.flatnonzero(np.diff(windows.owner, prepend=-1))  # each series' first window
        sums = np.zeros((len(terms), *scale.unit.shape))
        sums[:, windows.owner[firsts]] = np.add.reduceat([x.sum(axis=1) for x in terms], firsts, 1)
        count, loss, absolute, squared, shares = sums
        absolute, squared = absolute * scale.unit, squared * scale.unit**2
        scaled = absolute / scale.mean_change, squared / scale.deviation**2
        return np.array([count, loss, squared, absolute, 100 * shares, *scaled])

    def overall(self) -> Figures:
        return _figures(self._sums.sum(axis=1))

    def by_target(self) -> dict[str, Figures]:
        return _each(self.windows.series.names, self._sums.sum(axis=1).T[..., None])

    def by_series(self) -> dict[str, Figures]:
        return _each(self.windows.series.labels, self._sums.swapaxes(0, 1))


def _each(names: list[str], sums: np.ndarray) -> dict[str, Figures]:
    return {name: _figures(own) for name, own in zip(names, sums, strict=False) if own[0].any()}


def _figures(sums: Float[np.ndarray, "7 targets"]) -> Figures:
    count, *pooled, scaled_squares = sums
    loss, squared, absolute, smape, mase = (float(x.sum() / count.sum()) for x in pooled)
    figures = {"loss": loss, "rmse": squared**0.5, "mae": absolute, "smape": smape, "mase": mase}
    scaled = float((scaled_squares[count > 0] / count[count > 0]).mean())
    return figures if np.isnan(scaled) else figures | {"scaled_mse": scaled}
