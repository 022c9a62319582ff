"""The settings of ``sequences``."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from qlstm_jax.console import option
from qlstm_jax.errors import InputError
from qlstm_jax.settings import (
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    Check,
    DatedSettings,
    Role,
    setting,
)
from qlstm_jax.tasks.tested import TestedSettings
from qlstm_jax.tasks.wide import WideSettings

_PER_STEP = {
    "bidirectional": False,
    "stretch": 0.0,
    "label_smoothing": 0.0,
    "epochs": 100,
    "batch_size": 16,
    "learning_rate": 0.015,
    "weight_decay": 0.1,
    "hidden_size": 32,
    "qubits": 4,
    "heads": 1,
    "dropout": 0.0,
    "jitter": 0.1,
}
"""The defaults with ``per_step``."""


@dataclass(frozen=True, kw_only=True)
class SequencesSettings(WideSettings, DatedSettings, TestedSettings):
    """Give a class or a number to a sequence of vectors, or to each of its steps."""

    epochs: int = 200
    batch_size: int = 16
    learning_rate: float = 0.015
    weight_decay: float = 0.01
    dropout: float = 0.2

    per_step: bool = setting(
        False,
        "answer at every step, from that row and earlier ones; this changes some other defaults",
        roles=Role.SCORING,
    )
    window: int | None = setting(
        None,
        "per step: the most rows that the cell reads at once; unset, it suits the data",
        Check(lambda x: 1 <= x <= 100_000, "from 1 to 100,000"),
    )
    id_column: str | None = setting(
        None,
        "the column that names each row's sequence, if not the one detected; none if a row is one",
        roles=Role.READ,
    )
    label_column: str | None = setting(
        None, "the column of labels, if not the one detected", roles=Role.READ
    )
    group_column: str | None = setting(
        None,
        "the column, such as a subject, whose sequences stay in one split; none if there is none",
        roles=Role.READ,
    )
    features: tuple[str, ...] = setting(
        (), "the columns that the model reads, if not all that hold numbers", roles=Role.READ
    )
    labels: Literal["auto", "classes", "numbers"] = setting(
        "auto", "whether the labels are classes, or numbers to predict", roles=Role.SCORING
    )
    min_validation: int = setting(
        100,
        "hold out no validation split smaller than this; 0 if the validation fraction is given",
        NOT_NEGATIVE,
    )
    patch: int | None = setting(
        None, "steps that the cell moves on by; unset, it grows with the usual length", POSITIVE
    )
    bidirectional: bool = setting(True, "read each sequence in both directions")
    jitter: float = setting(
        0.2, "noise added to the standardised inputs in training, as a deviation", NOT_NEGATIVE
    )
    stretch: float = setting(0.1, "the most that training stretches or shrinks time by", SHARE)
    label_smoothing: float = setting(0.1, "share of a class's weight spread over all", SHARE)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("patch", "stretch") if self.per_step else ("window",):
            if getattr(self, name):
                needs = "cannot be used with" if self.per_step else "needs"
                raise InputError(f"{option(name)} {needs} {option('per_step', True)}; leave it out")

    def rows(self, examples: int) -> int:
        # Rounded up, so that small samples of the same data share a compilation.
        return min(self.batch_size, max(1 << (examples - 1).bit_length(), 16))

    def sequence_shape(self) -> tuple[int, int]:
        return 32, 6

    @classmethod
    def from_given(cls, given: dict[str, Any]) -> Self:
        if "val_fraction" in given:
            given = {"min_validation": 0} | given
        return super().from_given(_PER_STEP | given if given.get("per_step") else given)
