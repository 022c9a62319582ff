"""What a run's folder says of it, as plain data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qlstm_jax.data.wording import count
from qlstm_jax.report.text import flat
from qlstm_jax.settings import CIRCUITS
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.storage.record import Record
from qlstm_jax.tasks import TASKS
from qlstm_jax.training.watching import Epoch


@dataclass(frozen=True)
class SavedRun:
    """``summary`` is None until the run has finished."""

    path: Path
    record: Record
    history: list[Epoch]
    summary: dict[str, Any] | None
    failure: str | None = None
    """Why it is not finished, if its model diverged or ran out of memory."""

    @classmethod
    def read(cls, folder: RunFolder) -> "SavedRun":
        """The folder as it is now, with one number under each name of the test's figures."""
        record, history = folder.read_record(), folder.read_metrics()
        if summary := folder.read_summary():
            summary["test"] = flat(summary["test"])
        return cls(folder.path, record, history, summary, folder.read_failure())

    @property
    def headline(self) -> tuple[str, int]:
        """The figure that results are compared by, and +1 if more is better or -1 if less is."""
        # The test may lack a figure that the validation has, so once there is a test it decides.
        results = (self.summary or {}).get("baselines", {}).values() or self.history[:1]
        figures = {name for one in results for name in one}
        return TASKS[self.record.task].headline_among(figures, self.summary)

    @property
    def validated(self) -> bool:
        """Whether the history has figures of a validation split."""
        return any(line["val_loss"] is not None for line in self.history)

    @property
    def val_loss(self) -> float:
        """The best validation loss, or NaN if there is none."""
        return min(self.curve("val_loss"), default=float("nan"))

    @property
    def model_text(self) -> str:
        """The model in a few words."""
        settings = self.record.settings
        qubits = count(settings.qubits, "qubit")
        if settings.heads > 1:
            qubits = f"{settings.heads} heads of {qubits}"
        name = f"the {settings.circuit}" if settings.circuit in CIRCUITS else "your own"
        quantum, own = f"{name} circuit on {qubits}", self.record.cell
        if own and "circuit" in own["ignores"]:
            quantum = "its own circuits"
        if not settings.entangle:
            quantum += ", unentangled"
        if settings.freeze_circuits:
            quantum += ", frozen"
        if settings.cell == "qrnn":
            kept = settings.memory_qubits if settings.reset else "all"
            return f"qrnn cell ({quantum}), keeping {kept if settings.memory else 0} of its wires"
        circuit = "classical" if self.record.classical else quantum
        size = settings.hidden_size or "of the free qubits"
        return f"{own['name'] if own else settings.cell} cell ({circuit}), hidden size {size}"

    def curve(self, name: str) -> list[float]:
        """A figure of the history in each epoch, with NaN where there is none."""
        return [float("nan") if (x := line.get(name)) is None else x for line in self.history]
