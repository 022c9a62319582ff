"""PyTorch modules that compute with this package's engines. They need the ``torch`` extra."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note('qlstm_jax.torch needs PyTorch; run pip install ".[torch]" in the checkout')
    raise

from qlstm_jax.engines.machine.backends import share_the_cards
from qlstm_jax.torch.quantum_layer import QuantumLayer
from qlstm_jax.torch.recurrent import QGRU, QLSTM, QLSTMCell

__all__ = ["QGRU", "QLSTM", "QLSTMCell", "QuantumLayer"]

share_the_cards()  # before the caller's own code makes JAX's first array
