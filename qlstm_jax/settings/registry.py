"""The cells and poolings that the settings can name, a line each.

A line holds only what the help and comparisons must know without importing JAX. The class, named
as ``module:name``, declares the rest.
"""

from typing import Any, NamedTuple

MEMORY = ("memory_qubits", "reset", "memory")
"""The settings that only the qrnn cell has."""


class CellKind(NamedTuple):
    code: str
    classical: bool = False
    """Whether it is a control: tanh then stands in for every circuit of the model."""
    ignores: tuple[str, ...] = MEMORY
    """The settings that mean nothing to it, beyond the circuits' if it is classical."""


CELLS = {
    "qlstm": CellKind("qlstm_jax.nn.cells.qlstm:QLSTMCell"),
    "qgru": CellKind("qlstm_jax.nn.cells.qgru:QGRUCell"),
    "chen": CellKind("qlstm_jax.nn.cells.chen:ChenCell"),
    "qrnn": CellKind("qlstm_jax.nn.cells.qrnn:QRNNHeads", ignores=("hidden_size", "share")),
    "lstm": CellKind(
        "qlstm_jax.nn.cells.lstm:LSTMCell",
        classical=True,
        ignores=("qubits", "heads", "share", *MEMORY),
    ),
    "bottleneck": CellKind("qlstm_jax.nn.cells.qlstm:QLSTMCell", classical=True),
}


def cell_kind(name: str, fingerprint: dict[str, Any] | None = None) -> CellKind:
    """A listed cell's line, or what the fingerprint of the user's own says, once there is one."""
    if name in CELLS:
        return CELLS[name]
    if fingerprint is None:
        return CellKind(name, ignores=("share", *MEMORY))
    heads = ["heads"] if "qubits" in fingerprint["ignores"] else []
    ignores = "share", *MEMORY, *fingerprint["ignores"], *heads
    return CellKind(name, not fingerprint["circuits"], ignores)


POOLINGS = {
    "gate": "qlstm_jax.nn.pooling:AttentionGate",
    "mean": "qlstm_jax.nn.pooling:Mean",
    "last": "qlstm_jax.nn.pooling:Last",
    "self-attention": "qlstm_jax.nn.pooling:SelfAttention",
}
