"""A class or a number for each sequence of vectors."""

from qlstm_jax.tasks.kind import TaskKind
from qlstm_jax.tasks.sequences.settings import SequencesSettings

KIND = TaskKind(
    name="sequences",
    settings=SequencesSettings,
    example="GunPoint_TRAIN.ts --test-data GunPoint_TEST.ts",
    headline=("accuracy", 1),
    other_headlines=(("rmse", -1),),
    reader=f"{__name__}.reading:load_sequences",
    task=f"{__name__}.task:Sequences",
    pictures=f"{__name__}.pictures:VIEWS",
)
