"""The settings of ``tag``."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from qlstm_jax.settings import NOT_NEGATIVE, POSITIVE, SHARE, Role, setting
from qlstm_jax.tasks.tested import TestedSettings
from qlstm_jax.tasks.wide import chooses_size


@dataclass(frozen=True, kw_only=True)
class TagSettings(TestedSettings):
    """Give each word of a sentence a tag, such as its part of speech."""

    has_totals: ClassVar[bool] = False

    epochs: int = 20
    batch_size: int = 32
    learning_rate: float = 0.02
    weight_decay: float = 0.4
    qubits: int = 4
    heads: int = 4
    dropout: float = 0.3
    val_fraction: float = 0.1

    word_column: str | None = setting(
        None, "the column of words, by name or number, if not the one detected", roles=Role.READ
    )
    tag_column: str | None = setting(
        None,
        "the column of tags, such as xpos or 2, if not CoNLL-U's upos or else the last",
        roles=Role.READ,
    )
    id_column: str | None = setting(
        None,
        "the column that names each word's sentence, if not the one detected",
        roles=Role.READ,
    )
    embedding_size: int = setting(32, "width of the words' learned vectors", POSITIVE)
    word_dropout: float = setting(
        0.5,
        "training hides a word or an affix that occurs n times with the odds of this to n",
        NOT_NEGATIVE,
    )
    bidirectional: bool = setting(True, "read each sentence in both directions")
    label_smoothing: float = setting(0.1, "share of a class's weight spread over all", SHARE)

    def sequence_shape(self) -> tuple[int, int]:
        return 32, self.embedding_size

    @classmethod
    def from_given(cls, given: dict[str, Any]) -> Self:
        if chooses_size(cls, given):
            given = {"heads": 1} | given
        return super().from_given(given)
