"""The settings of ``classify``."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from qlstm_jax.settings import (
    CIRCUITS,
    CUSTOM,
    NOT_NEGATIVE,
    POOLINGS,
    POSITIVE,
    SHARE,
    Check,
    Role,
    ShuffledSettings,
    setting,
)

MANY_CLASSES = 20
WIDER: dict[str, Any] = {
    "qubits": 4,
    "embedding_size": 32,
    "learning_rate": 0.02,
    "dropout": 0.1,
    "word_dropout": 0.1,
}
"""Two qubits a gate are too narrow for many classes, and each class has few texts to learn from."""


@dataclass(frozen=True, kw_only=True)
class ClassifySettings(ShuffledSettings):
    """Label a text."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "reference": {
            "limit": 10_000,
            "embeddings": "glove-wiki-gigaword-50",
            "hidden_size": 128,
            "batch_size": 1024,
            "epochs": 10,
            "learning_rate": 0.01,
            "patience": 0,
            "word_dropout": 0.0,
            "averaging": 0.0,
            "bidirectional": False,
        }
    }

    learning_rate: float = 0.003
    dropout: float = 0.5
    patience: int = 2
    averaging: float = 0.3

    min_batches: int = setting(
        32,
        "shrink a small file's batches until an epoch has this many; 0 if the batch size is given",
        NOT_NEGATIVE,
    )
    text_column: str | None = setting(
        None, "the column of texts, or several to join, as a,b", roles=Role.READ
    )
    label_column: str | None = setting(
        None, "the column of labels, if not the one detected", roles=Role.READ
    )
    keep_na: bool = setting(False, "take labels such as NA and - as classes, not as missing")
    missing: tuple[str, ...] = setting(
        (),
        "codes that stand for a missing label or value, such as -1; none reads all as data",
        roles=Role.READ,
    )
    exact_labels: bool = setting(
        False, "keep labels apart that differ only in case or surrounding space"
    )
    widen: tuple[str, ...] = setting(
        tuple(WIDER),
        f"the settings that change for over {MANY_CLASSES} classes, unless given",
        Check(lambda names: set(names) <= set(WIDER), f"among {', '.join(WIDER)}"),
        roles=Role.DEFAULTS,
    )
    limit: int | None = setting(
        None, "use only this many rows, sampled across classes", POSITIVE, Role.SCORING
    )
    max_length: int = setting(512, "the most tokens read from one text", POSITIVE)
    embeddings: str = setting("learned", "word vectors: learned, a gensim name, or a file")
    embedding_size: int = setting(8, "width of learned word vectors", POSITIVE)
    word_pairs: int = setting(
        50_000, "with learned vectors, the most pairs of words that get one too", NOT_NEGATIVE
    )
    weigh_words: bool = setting(
        True, "scale and start learned vectors by how unevenly the classes use each word"
    )
    word_dropout: float = setting(0.5, "share of a text's words hidden in training", SHARE)
    tune_embeddings: bool = setting(False, "train pretrained word vectors too")
    vocab_size: int = setting(30_000, "the most words in the vocabulary", POSITIVE)
    min_count: int = setting(2, "occurrences that a word needs to enter the vocabulary", POSITIVE)
    pooling: str = setting("gate", "how a text's hidden states become one vector", choices=POOLINGS)
    attention_qubits: int = setting(2, "wires in the attention's circuits", POSITIVE)
    bidirectional: bool = setting(True, "read each text in both directions")

    def rows(self, examples: int) -> int:
        share = max(examples // self.min_batches, 2) if self.min_batches else examples
        return min(super().rows(examples), share)

    def sequence_shape(self) -> tuple[int, int]:
        return 64, self.embedding_size

    @classmethod
    def from_given(cls, given: dict[str, Any]) -> Self:
        implied: dict[str, Any] = {"widen": [name for name in WIDER if name not in given]}
        if "batch_size" in given:
            implied["min_batches"] = 0
        return cls(**implied | given)

    def wider(self, classes: int) -> dict[str, Any]:
        """The changes for many classes, apart from those to what the user's own parts decide."""
        own = {
            "qubits": self.circuit not in CIRCUITS,
            "embedding_size": self.embeddings != "learned",
            "learning_rate": self.optimizer == CUSTOM,
        }
        free = [name for name in self.widen if classes > MANY_CLASSES and not own.get(name)]
        return {name: value for name, value in WIDER.items() if name in free}
