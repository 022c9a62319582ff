"""How a setting is declared, the shared ones, and where their values come from. Imports no JAX."""

# ruff: noqa: F401

from qlstm_jax.settings.config_file import read_toml
from qlstm_jax.settings.declaring import Check, Declaration, Role, declarations, setting
from qlstm_jax.settings.registry import CELLS, POOLINGS, CellKind, cell_kind
from qlstm_jax.settings.shared import (
    CIRCUITS,
    CUSTOM,
    NOISES,
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    SEED,
    SHARE,
    SHOTS,
    DatedSettings,
    GeneratingSettings,
    Gradient,
    Settings,
    Share,
    ShuffledSettings,
)
