"""The settings of ``seq2seq``."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from qlstm_jax.settings import (
    POSITIVE,
    PROBABILITY,
    GeneratingSettings,
    Role,
    ShuffledSettings,
    setting,
)
from qlstm_jax.tasks.wide import WideSettings


@dataclass(frozen=True, kw_only=True)
class Seq2SeqSettings(WideSettings, GeneratingSettings, ShuffledSettings):
    """Turn one sequence into another."""

    decodes: ClassVar[bool] = True
    has_totals: ClassVar[bool] = False

    hidden_size: int = 64
    learning_rate: float = 0.02

    source_column: str | None = setting(
        None, "the column of sources, if not the one detected", roles=Role.READ
    )
    target_column: str | None = setting(
        None, "the column of targets, if not the one detected", roles=Role.READ
    )
    limit: int | None = setting(
        None, "use only this many rows, sampled at random", POSITIVE, Role.SCORING
    )
    source_tokens: Literal["characters", "words"] = setting(
        "characters", "how sources are cut", roles=Role.SCORING
    )
    target_tokens: Literal["characters", "words"] = setting(
        "characters", "how targets are cut", roles=Role.SCORING
    )
    max_length: int = setting(
        200, "pairs with more tokens on a side are left out", POSITIVE, Role.SCORING
    )
    teacher_forcing: float = setting(
        0.9, "the share of true tokens fed to the decoder falls from 1 to this", PROBABILITY
    )
    matching: bool = setting(False, "train with the auto-encoder matching objective")
