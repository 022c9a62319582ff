"""Text classification."""

from qlstm_jax.tasks.classify.settings import ClassifySettings
from qlstm_jax.tasks.kind import TaskKind

KIND = TaskKind(
    name="classify",
    settings=ClassifySettings,
    example="reviews.csv",
    headline=("accuracy", 1),
    files=("embeddings",),
    reader=f"{__name__}.reading:load_labelled",
    task=f"{__name__}.task:Classify",
    pictures=f"{__name__}.pictures:VIEWS",
)
