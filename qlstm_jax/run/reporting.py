"""A run's report: every picture that can be drawn, and the reason for each that cannot."""

import os
from pathlib import Path

from qlstm_jax.console import say
from qlstm_jax.data.source import Source
from qlstm_jax.errors import InputError
from qlstm_jax.report import page
from qlstm_jax.run.opened import Opened
from qlstm_jax.run.pictures import Views
from qlstm_jax.storage import outputs
from qlstm_jax.storage.folder import RunFolder


def open_for_report(path: str | os.PathLike, circuit: str | None, cell: str | None) -> Opened:
    """As ``load``, but a run's own code may be missing: the report then does without."""
    folder = RunFolder(path)
    return Opened(folder, folder.read_record()).given_again(circuit, cell)


def write(
    opened: Opened, out: str | os.PathLike | None, data: Source | None
) -> tuple[Path, dict[str, str]]:
    """Write the page. Returns its path, and for each picture that is left out, the reason."""
    path = opened.folder.report if out is None else out
    file = outputs.Output(path, outputs.PAGE, opened.record.data_path, data, opened.data)
    views = Views(opened, data)
    if data is not None:
        _ = views.dataset  # data that was given must be right, while lost data is done without

    kinds, pictures, left_out = views.fitting(), {}, {}
    for kind, view in kinds.items():
        try:
            pictures[kind] = view.report(views) if view.report else [views.draw(kind, {})]
        except InputError as error:
            left_out[kind] = str(error)
    for reason, lost in page.by_reason(left_out).items():
        say(f"The report leaves out {', '.join(lost)}: {reason}")
    file.write(page.report(views.saved, kinds, pictures, left_out))
    return file.path, left_out
