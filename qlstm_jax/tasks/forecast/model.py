"""The forecaster: recurrent layers read a window, and a linear map gives the next values."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Key

from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.cells.lstm import LSTMCell
from qlstm_jax.nn.cells.mapped import MappedCell
from qlstm_jax.nn.embedding import dropout
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.maps import linear
from qlstm_jax.tasks.forecast.settings import ForecastSettings


class Sizes(NamedTuple):
    """How many columns a window has. The targets come first, and the known features last."""

    columns: int
    targets: int
    known: int
    shaped: bool = False
    """Whether a seasonal shape is taken out of it. The model need not know, but its step must."""


class Forecaster(nnx.Module):
    """The heads see the cell's outputs alone: no path leads round the cell.

    The cell reads the window, a patch of rows at each step. If some columns have a known future,
    it goes on through the rows to forecast, and each of those steps corrects its own rows.
    """

    def __init__(self, blueprint: Blueprint, sizes: Sizes, rngs: nnx.Rngs) -> None:
        columns, targets, known, _ = sizes
        settings = blueprint.settings
        assert isinstance(settings, ForecastSettings)
        self.targets, self.patch, self.dropout = targets, settings.patch, settings.dropout
        self.copies = targets if settings.independent else 1
        """The sequences that one window makes."""
        outputs = targets // self.copies
        markers = 1 if known else 0  # a column that marks the rows to forecast
        self.rnn = blueprint.stack(self.patch * (columns - targets + outputs + markers), rngs)
        width = self.rnn.out_features
        # A model that corrects a classical forecast starts by leaving it as it is.
        corrects = settings.residual == "linear" or settings.scaling == "adjusted"
        start = {"kernel_init": nnx.initializers.zeros} if corrects else {}
        self.head = linear(width, settings.horizon * outputs, rngs, **start)
        self.head_ahead = linear(width, self.patch * outputs, rngs, **start) if known else None

    def __call__(
        self,
        inputs: Float[Array, "batch time columns"],
        keys: Key[Array, " batch"] | None = None,
        ahead: Float[Array, "batch horizon known"] | None = None,
    ) -> Float[Array, "batch horizon*targets"]:
        batch, time, columns = inputs.shape
        markers = 0 if ahead is None else 1
        pieces = [jnp.pad(inputs, ((0, 0), (-time % self.patch, 0), (0, markers)))]
        if ahead is not None:
            marked = jnp.pad(ahead, ((0, 0), (0, 0), (0, 1)), constant_values=1)
            to_whole_patch, unknown = -ahead.shape[1] % self.patch, columns - ahead.shape[2]
            pieces.append(jnp.pad(marked, ((0, 0), (0, to_whole_patch), (unknown, 0))))
        rows = self._split_targets(jnp.concatenate(pieces, axis=1))
        steps, past = rows.shape[1] // self.patch, math.ceil(time / self.patch)
        layout = Layout.padded(jnp.full(len(rows), steps), steps)
        _, states = self.rnn(rows.reshape(len(rows), steps, -1), layout)
        states = states[:, past - 1 :]  # from the window's last step on
        if keys is not None:
            states = dropout(states.reshape(batch, -1), self.dropout, keys).reshape(states.shape)
        outputs = self.head(states[:, 0])
        if self.head_ahead is not None:
            own = self.head_ahead(states[:, 1:]).reshape(len(rows), -1)
            outputs += own[:, : outputs.shape[1]]
        return outputs.reshape(batch, self.copies, -1).swapaxes(1, 2).reshape(batch, -1)

    def _split_targets(self, rows: Float[Array, "batch time columns"]) -> Array:
        """A sequence for each independent target: its own column, and the features."""
        if self.copies == 1:
            return rows
        own = rows[..., : self.targets].swapaxes(1, 2).reshape(-1, rows.shape[1], 1)
        return jnp.concatenate([own, rows[..., self.targets :].repeat(self.copies, 0)], axis=-1)

    def start_as_pytorch(self, rngs: nnx.Rngs) -> None:
        """Draw each linear map and its bias from ±1/√n, where n is the number of its inputs.

        PyTorch's LSTM takes its hidden size for n.
        """
        heads = [head for head in (self.head, self.head_ahead) if head is not None]
        maps: list[tuple[object, int]] = [(head, head.in_features) for head in heads]
        for cell in self.rnn.cells:
            if isinstance(cell, MappedCell):
                maps += [
                    (
                        [cell.input_map, cell.recurrent_kernel],
                        cell.in_features + cell.hidden_features,
                    ),
                    ([cell.readout_kernel, cell.readout_bias], cell.readout_kernel.shape[1]),
                ]
            elif isinstance(cell, LSTMCell):
                maps.append((cell, cell.hidden_features))
            else:
                parts = (part for _, part in nnx.iter_modules(cell))
                maps += [(part, part.in_features) for part in parts if isinstance(part, nnx.Linear)]
        for weights, n in maps:
            for _, weight in nnx.iter_graph(weights):
                if isinstance(weight, nnx.Param):
                    draw = jax.random.uniform(rngs.params(), weight.shape, weight.dtype, -1, 1)
                    weight[...] = draw / n**0.5
