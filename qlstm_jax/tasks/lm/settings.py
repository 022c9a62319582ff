"""The settings of ``lm``."""

from dataclasses import dataclass

from qlstm_jax.settings import POSITIVE, GeneratingSettings, Role, setting
from qlstm_jax.tasks.wide import WideSettings


@dataclass(frozen=True, kw_only=True)
class LMSettings(WideSettings, GeneratingSettings):
    """Model a text, character by character."""

    batch_size: int = 32
    hidden_size: int = 128
    learning_rate: float = 0.03

    text_column: str | None = setting(
        None, "the column of texts, if the data is a table", roles=Role.READ
    )
    limit: int | None = setting(
        None, "use only this many characters, from the start", POSITIVE, Role.SCORING
    )
    chunk_length: int = setting(32, "characters that a gradient reaches back through", POSITIVE)

    def sequence_shape(self) -> tuple[int, int]:
        return self.chunk_length, self.embedding_size
