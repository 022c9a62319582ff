"""A tag for each word of a sentence."""

from qlstm_jax.tasks.kind import TaskKind
from qlstm_jax.tasks.tag.settings import TagSettings

KIND = TaskKind(
    name="tag",
    settings=TagSettings,
    example="train.conllu --test-data test.conllu",
    headline=("accuracy", 1),
    other_headlines=(("span_f1", 1),),
    reader=f"{__name__}.reading:load_tagged",
    task=f"{__name__}.task:Tag",
    pictures=f"{__name__}.pictures:VIEWS",
)
