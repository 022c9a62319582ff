"""The settings of ``sequences``."""

import os
from dataclasses import dataclass
from typing import Any, Literal, Self

from qlstm_jax.errors import InputError
from qlstm_jax.settings import (
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    DatedSettings,
    Role,
    ShuffledSettings,
    setting,
)


@dataclass(frozen=True, kw_only=True)
class SequencesSettings(DatedSettings, ShuffledSettings):
    """Give a class or a number to a sequence of vectors."""

    epochs: int = 200
    batch_size: int = 16
    learning_rate: float = 0.015
    weight_decay: float = 0.01
    qubits: int = 4
    dropout: float = 0.2

    test_data: str | None = setting(
        None,
        "a file to test on, in place of a share of the data",
        roles=Role.RESUME | Role.EVALUATE,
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

    def rows(self, examples: int) -> int:
        # Rounded up, so that small samples of the same data share a compilation.
        return min(self.batch_size, max(1 << (examples - 1).bit_length(), 16))

    def sequence_shape(self) -> tuple[int, int]:
        return 32, 6

    @classmethod
    def from_given(cls, given: dict[str, Any]) -> Self:
        if isinstance(test := given.get("test_data"), str | os.PathLike):
            from qlstm_jax.data.source import as_path

            # A run is resumed from any folder.
            given = given | {"test_data": as_path(test).resolve()}
        elif test is not None:
            raise InputError(
                f"test_data is a {type(test).__name__}, but it must be a path; for a test set in "
                'memory, pass the data as {"train": ..., "test": ...}'
            )
        return cls(**{"min_validation": 0, **given} if "val_fraction" in given else given)
