"""A class or a number for each sequence of vectors, or for each of its steps."""

from dataclasses import replace

from qlstm_jax.tasks.kind import TaskKind
from qlstm_jax.tasks.sequences.settings import SequencesSettings

_WHOLE = TaskKind(
    name="sequences",
    settings=SequencesSettings,
    example="GunPoint_TRAIN.ts --test-data GunPoint_TEST.ts",
    headline=("accuracy", 1),
    other_headlines=(("rmse", -1), ("average_precision", 1)),
    reader=f"{__name__}.reading:load_sequences",
    task=f"{__name__}.task:Sequences",
    pictures=f"{__name__}.pictures:VIEWS",
)
_PER_STEP = replace(
    _WHOLE, reader=f"{__name__}.steps.reading:load_steps", task=f"{__name__}.steps.task:Stepwise"
)
KIND = replace(_WHOLE, variant=("per_step", _PER_STEP))
