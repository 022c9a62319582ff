"""What a trained model's gates respond to, for their picture."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from qlstm_jax.nn.cells.base import Cell
from qlstm_jax.nn.shots import give_shots

SWEEP = np.linspace(-np.pi, np.pi, 65)
_HELD = np.pi / 4
"""Angles rest near π/2, where one factor cos x would hide the effect of all the other inputs."""


def cells(model: nnx.Module) -> dict[str, Cell]:
    """The model's recurrent cells, by a name that says where each is."""
    found = {}
    for path, module in nnx.iter_modules(model):
        if isinstance(module, Cell):
            *owners, layer, direction, _ = map(str, path)
            words = [word for word in owners if word not in ("reader", "rnn", "layers")]
            words.append(f"layer {int(layer) + 1}")
            if int(direction):
                words.append("backward")
            found[", ".join(words)] = module
    return dict(sorted(found.items(), key=lambda item: not item[0].startswith("encoder")))


def responses(cell: Cell, moved: int) -> dict[str, Float[np.ndarray, "inputs sweep units"]]:
    """Each gate's activation as one of the first so many inputs moves, and the others are held."""
    inputs = len(cell.probe_names)
    moves = np.where(np.eye(moved, inputs)[:, None], SWEEP[:, None], _HELD).reshape(-1, inputs)
    give_shots(cell := nnx.clone(cell), None)
    z = np.asarray(nnx.jit(type(cell).probe)(cell, jnp.asarray(moves)))
    return {
        name: np.tanh(one) if name == "candidate" else (np.tanh(one / 2) + 1) / 2
        for name, one in zip(cell.gate_names, z.reshape(len(z), moved, len(SWEEP), -1), strict=True)
    }
