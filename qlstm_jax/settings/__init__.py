"""The settings, which ``table`` lists. Imports no JAX."""

from qlstm_jax.settings.declaring import Check, Declaration, declarations
from qlstm_jax.settings.sources import read_toml, resolve
from qlstm_jax.settings.table import (
    CIRCUITS,
    CUSTOM,
    EVALUATING,
    LAUNCHING,
    NOT_NEGATIVE,
    PLACING,
    POSITIVE,
    READING,
    RESUMING,
    SEED,
    TASKS,
    ClassifySettings,
    ForecastSettings,
    LMSettings,
    Seq2SeqSettings,
    Settings,
)

__all__ = [
    "CIRCUITS",
    "CUSTOM",
    "EVALUATING",
    "LAUNCHING",
    "NOT_NEGATIVE",
    "PLACING",
    "POSITIVE",
    "READING",
    "RESUMING",
    "SEED",
    "TASKS",
    "Check",
    "ClassifySettings",
    "Declaration",
    "ForecastSettings",
    "LMSettings",
    "Seq2SeqSettings",
    "Settings",
    "declarations",
    "read_toml",
    "resolve",
]
