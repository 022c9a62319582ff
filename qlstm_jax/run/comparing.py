"""``compare``, which reads run folders and runs no model."""

import os
from collections.abc import Iterable
from pathlib import Path

from qlstm_jax.console import short_path
from qlstm_jax.errors import InputError
from qlstm_jax.report.comparison import Comparison
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.run.handle import Run
from qlstm_jax.storage import outputs
from qlstm_jax.storage.folder import RunFolder

Named = Run | str | os.PathLike


def compare(*runs: Named | Iterable[Named], against: str | None = None) -> Comparison:
    """Runs of one task side by side, with the classical baselines.

    Each argument is a ``Run``, a run folder, a folder that holds runs or studies, or a list of
    these. Runs that differ only in their seed become one row, with a mean, a standard
    deviation and a median. The result displays itself, and has ``table`` and ``tests``
    (DataFrames), ``notes`` (what the figures do and do not show), ``plot()`` and ``save()``.

    Each quantum row is tested against its controls, and every row against the best baseline.
    ``against`` names one more row or baseline to test every row against. Runs on several data sets
    also give ``by_data``, a table of models by data sets with their mean ranks.

    >>> import qlstm_jax as qj
    >>> runs = [qj.train("forecast", "sine", epochs=1, seed=seed) for seed in (0, 1)]
    >>> qj.compare(runs).table.index.tolist()
    ['qlstm', 'persistence', 'theta', 'linear']
    """
    paths: list[Path] = []
    for given in runs:
        several = isinstance(given, Iterable) and not isinstance(given, str)
        for one in given if several else [given]:  # type: ignore[union-attr]
            if not isinstance(one, Named):
                raise InputError(f"compare takes runs or their folders, not a {type(one).__name__}")
            paths.append(RunFolder(one.path if isinstance(one, Run) else one).path)
    if not paths:
        raise InputError("there is nothing to compare; give runs, or their folders")
    # A pattern such as runs/s/* also names the files that lie beside the runs.
    files = [path for path in paths if path.is_file()]
    paths = [path for path in paths if not path.is_file()] or files
    folders = dict.fromkeys(run for path in paths for run in RunFolder(path).runs() or [path])
    comparison = Comparison([SavedRun.read(RunFolder(path)) for path in folders], against)
    comparison.notes += [
        f"{short_path(path)} is left out: it is a file, and not a run's folder."
        for path in files
        if not (path.stem == "table" and path.suffix in outputs.TABLE)
    ]
    return comparison
