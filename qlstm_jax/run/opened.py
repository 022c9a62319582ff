"""What a ``Run`` holds behind its public names: the folder, the user's objects and the model."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qlstm_jax import tasks
from qlstm_jax.console import notebook
from qlstm_jax.data.datasets.base import Dataset
from qlstm_jax.data.source import Source
from qlstm_jax.errors import InputError, suggest
from qlstm_jax.run import user_objects
from qlstm_jax.settings import Role, Settings, declarations
from qlstm_jax.storage.folder import Record, RunFolder
from qlstm_jax.storage.migration import FORMAT
from qlstm_jax.training.interrupts import Interrupt

if TYPE_CHECKING:
    from optax import GradientTransformation as Optimizer

    from qlstm_jax.circuits import Circuit
    from qlstm_jax.engines.device import Backend
    from qlstm_jax.nn.cells.own import OwnCell
    from qlstm_jax.run.best_weights import Trained

EVALUATING = Role.EVALUATE | Role.PLACE | Role.READ


@dataclass(frozen=True, eq=False)
class Opened:
    """A run folder, with what the folder cannot hold."""

    folder: RunFolder
    record: Record
    data: Source | None = None
    circuit: "Circuit | None" = None
    optimizer: "Optimizer | None" = None
    cell: "OwnCell | None" = None
    placing: dict[str, Any] = field(default_factory=dict)
    """The engine and device asked for when the run was loaded."""
    process_id: int = 0
    dataset: Dataset | None = None
    """The training data, for a caller that has read it and will need it many times."""
    _trained: "dict[object, Trained]" = field(default_factory=dict, init=False)
    """The best weights, under the checkpoint and the summary that they came from."""

    def usual(self) -> Settings:
        """The settings to predict with. A run trained on a GPU must open where there is none."""
        settings = self.record.settings
        device = "auto" if settings.device == "gpu" else settings.device
        return replace(replace(settings, device=device), **self.placing)

    def given_again(self, circuit: "Circuit | str | None", cell: object) -> "Opened":
        """This run, with each of its own circuit and cell that is not None checked and taken."""
        if circuit is None and cell is None:
            return self
        circuit = self.circuit if circuit is None else circuit
        circuit, own = user_objects.again(self.record, circuit, self.cell if cell is None else cell)
        return replace(self, circuit=circuit, cell=own)

    def changed(
        self, settings: Settings, changes: dict[str, Any], roles: Role, verb: str
    ) -> Settings:
        """``settings`` with ``changes``, of which ``verb`` takes only those with these roles."""
        known, task = declarations(type(settings)), self.record.task
        allowed = settings.having(roles)
        for name in changes.keys() - set(allowed):
            if name in known:
                raise InputError(f"{verb} cannot change {name}; start a new run for that")
            raise InputError(f"{verb} takes no {name!r} for {task}; {suggest(name, allowed)}")
        return replace(settings, **changes)

    def best(
        self,
        changes: dict[str, Any] | None = None,
        backend: "Backend | None" = None,
        shots: object = None,
    ) -> "Trained":
        """The best weights, in a model built with these changes to the settings and these shots."""
        user_objects.require(self.record, self.circuit, self.cell)  # a report may lack them
        settings = self.changed(self.usual(), changes or {}, EVALUATING, "predict")
        settings = user_objects.with_shots(settings, shots)
        user_objects.check_reaches(self.record.cell, settings, self.usual())
        named = "engine" in self.placing | (changes or {})
        if settings.sampled and not (self.record.settings.sampled or named):
            settings = replace(settings, engine="auto")  # training's may be unable to draw shots
        with importing():
            from qlstm_jax.run.best_weights import Trained

        parts = self.record.task, settings, self.folder, self.circuit, self.cell
        if backend is not None or settings != self.usual():
            return Trained(*parts, backend)
        # A callback or another process may see training move on, or finish.
        newest = self.folder.newest(), self.folder.finished_at()
        if newest not in self._trained:
            self._trained.clear()
            self._trained[newest] = Trained(*parts)
        self._trained[newest].task.settings = settings
        return self._trained[newest]

    def training_source(self, given: Source | None = None) -> Source:
        """Where the training data is now."""
        path = self.record.data_path
        for source in (given, self.data):
            if source is not None:
                return source
        if path is None:
            raise InputError(
                "this run trained on a DataFrame or arrays, which a run folder does not hold; "
                "pass that, or a file with the same content, as --data"
            )
        if Path(path).is_absolute() and not Path(path).exists():
            raise InputError(
                f"this run trained on {path}, which is gone; say where it is now with --data"
            )
        return path

    def training_data(self, settings: Settings, given: Source | None = None) -> Dataset:
        """The data that the run trained on. Any that is given must be the same."""
        if given is None and self.dataset is not None:
            return self.dataset
        source = self.training_source(given)
        return read(self.record.task, source, settings, same_as=self.record)


def read(
    task: str,
    source: Source,
    settings: Settings,
    training: bool = True,
    same_as: Record | None = None,
) -> Dataset:
    """A task's data, with the reader's notices said. It must be that of the run ``same_as``."""
    dataset = tasks.load(task, source, settings, training=training)
    dataset.notes.tell(dataset.digest, again=training and same_as is None)
    if same_as is None or same_as.data_digest == dataset.digest:
        return dataset
    name = tasks.locate(task, source) or "the one given"
    if same_as.format < FORMAT:
        raise InputError(
            "the data has changed, or the earlier release that trained this run read it "
            f"differently: {name} does not give what the run trained on (see any notices above, "
            "and the changelog). The run still predicts and reports; to train on or test it, pass "
            "the original with --data if it has changed, and otherwise start a new run"
        )
    raise InputError(
        f"the data has changed: {name} does not hold what this run trained on, or is now read "
        "differently (see any notices above); pass the original with --data, or start a new run"
    )


@contextmanager
def importing() -> Iterator[None]:
    """For loading JAX and PennyLane, which an interrupt would leave half imported in a notebook."""
    interrupt = Interrupt()
    with interrupt if notebook() else nullcontext():
        yield
        if notebook():
            importlib.import_module("pennylane")
    interrupt.check()
