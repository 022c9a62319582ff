"""What training writes as it goes: each checkpoint, and then the logs that must agree with it."""

from qlstm_jax.storage import checkpoints, outputs, tensorboard
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.training.watching import Epoch
from qlstm_jax.training.weights import Checkpoint


class Recorder:
    """It begins by writing the logs anew from ``history``. The caller holds the folder's lock."""

    def __init__(self, folder: RunFolder, history: list[Epoch], tensorboard_too: bool) -> None:
        self._folder, self._tensorboard, self._logged = folder, tensorboard_too, len(history)
        folder.write_metrics(history)
        self._drop_report()
        if tensorboard_too and history and folder.writes:
            tensorboard.append(folder.tensorboard, history, anew=True)

    def _drop_report(self) -> None:
        if self._folder.writes and outputs.is_page(self._folder.report):
            self._folder.report.unlink(missing_ok=True)

    def save(self, checkpoint: Checkpoint) -> None:
        """Write a checkpoint, and log the epochs that are new in it."""
        folder, new = self._folder, checkpoint.progress["history"][self._logged :]
        if not folder.writes:
            return
        try:
            checkpoints.save(folder.checkpoints, checkpoint)
            (folder.path / "summary.json").unlink(missing_ok=True)  # its figures are stale
            self._drop_report()
            folder.append_metrics(new)
        except KeyboardInterrupt:  # a second Ctrl-C, on either side of the checkpoint's last step
            folder.write_metrics(checkpoint.progress["history"][: folder.saved_epochs()])
            raise
        if self._tensorboard and new:
            tensorboard.append(folder.tensorboard, new, anew=not self._logged)
        self._logged += len(new)
