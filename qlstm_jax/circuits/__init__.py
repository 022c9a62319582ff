"""What a circuit is, and the presets. Only they and `side_by_side` are public under this name."""

from qlstm_jax.circuits import late_pennylane
from qlstm_jax.circuits.circuit import Circuit as Circuit
from qlstm_jax.circuits.groups.heads import side_by_side
from qlstm_jax.circuits.noise import Noise as Noise
from qlstm_jax.circuits.presets import basic, chain, chen, fellner, reupload, strong

__all__ = ["basic", "chain", "chen", "fellner", "reupload", "side_by_side", "strong"]

late_pennylane.supply_removed_names()


def __dir__() -> list[str]:
    return __all__
