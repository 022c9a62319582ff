"""What a ``Run`` holds behind its public names: the folder, the user's objects and the model."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from qlstm_jax import tasks
from qlstm_jax.console import notebook, option, say
from qlstm_jax.data.datasets.base import Dataset
from qlstm_jax.data.source import Source
from qlstm_jax.errors import InputError, suggest
from qlstm_jax.run import user_objects
from qlstm_jax.run.user_objects import UserObjects
from qlstm_jax.settings import NOISES, Role, Settings, declarations
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.storage.migration import FORMAT
from qlstm_jax.storage.record import Record
from qlstm_jax.training.interrupts import Interrupt

if TYPE_CHECKING:
    from qlstm_jax.engines.device import Backend
    from qlstm_jax.run.best_model import BestModel


@dataclass(frozen=True, eq=False)
class Opened:
    """A run folder, with what the folder cannot hold."""

    folder: RunFolder
    record: Record
    data: Source | None = None
    own: UserObjects = field(default_factory=UserObjects)
    overrides: dict[str, Any] = field(default_factory=dict)
    """The engine and device asked for when the run was loaded."""
    process_id: int = 0
    dataset: Dataset | None = None
    """The training data, for a caller that has read it and will need it many times."""
    _best: "dict[object, BestModel]" = field(default_factory=dict, init=False)
    """The last model that `best` built, under the checkpoint and the summary that it came from."""

    @classmethod
    def at(cls, path: str | os.PathLike, **fields: Any) -> Self:
        """The run that this folder now holds."""
        folder = RunFolder(path)
        return cls(folder, folder.read_record(), **fields)

    @property
    def settings(self) -> Settings:
        """The settings to predict with. A run trained on a GPU must open where there is none."""
        settings = self.record.settings
        device = "auto" if settings.device == "gpu" else settings.device
        return replace(replace(settings, device=device), **self.overrides)

    def given_again(self, **given: object) -> Self:
        """This run, with those of the user's objects that are not None checked and taken."""
        return replace(self, own=user_objects.given_again(self.record, self.own, given))

    def changed(
        self, settings: Settings, changes: dict[str, Any], roles: Role, verb: str
    ) -> Settings:
        """``settings`` with ``changes``, of which ``verb`` takes only those with these roles."""
        known, task = declarations(type(settings)), self.record.task
        allowed = settings.having(roles)
        if refused := changes.keys() - set(allowed):
            name = min(refused)
            if name in known:
                raise InputError(f"{verb} cannot change {name}; start a new run for that")
            raise InputError(f"{verb} takes no {name!r} for {task}; {suggest(name, allowed)}")
        return replace(settings, **changes)

    def settings_to(self, verb: str, changes: dict[str, Any], shots: object) -> Settings:
        """The settings to predict or evaluate with. ``shots`` is a number, exact, or None."""
        roles = Role.EVALUATE | Role.PLACE | Role.READ
        settings = self.changed(self.settings, changes, roles, verb)
        if isinstance(shots, str):
            if shots != "exact":
                raise InputError(f"shots is {shots!r}, but it must be a whole number, or 'exact'")
            settings = replace(settings, shots=None)
        elif shots is not None:
            self._require_circuits()
            settings = replace(settings, shots=shots)  # type: ignore[arg-type]
        if self.record.cell:
            user_objects.check_reaches(self.record.cell, settings, self.settings)
        engine_is_named = "engine" in self.overrides | changes
        if settings.sampled and not (self.record.settings.sampled or engine_is_named):
            settings = replace(settings, engine="auto")  # training's may be unable to draw shots
        return settings

    def _require_circuits(self) -> None:
        """Refuse shots, noise or a device for a classical run."""
        if self.record.classical:
            cell = self.record.cell["name"] if self.record.cell else self.record.settings.cell
            raise InputError(f"the cell {cell} is classical: it has no circuits to run")

    def under(
        self, noise: object, settings: Settings, changes: dict[str, Any]
    ) -> tuple[Self, Settings]:
        """This run and the settings, with any ``noise`` in place of the run's."""
        if noise is None:
            if settings.noise and (given := [name for name in NOISES if name in changes]):
                raise InputError(
                    f"this run has a noise model, which {option(given[0])} cannot add to; to test "
                    f"it without that model, add {option('noise', user_objects.NO_NOISE)}"
                )
            return self, settings
        if not user_objects.is_no_noise(noise):
            self._require_circuits()
        rates = {name: changes.get(name, 0.0) for name in NOISES}
        with importing():
            settings, model = user_objects.under_noise(replace(settings, **rates), noise)
        own = self.own._replace(noise=model)
        if model is not None:
            say(user_objects.noise_notice(settings, own))
            if self.record.noise and not user_objects.is_same_noise(self.record, own):
                say("It is not the noise model that the run trained under.")
        return replace(self, own=own), settings

    def best(
        self, settings: Settings | None = None, backend: "Backend | None" = None
    ) -> "BestModel":
        """The model with the best weights. It is kept for the next call, if it is the run's own."""
        task, settings, own = self.record.task, settings or self.settings, self.own
        user_objects.require(settings, circuit=own.circuit, cell=own.cell, noise=own.noise)
        with importing():
            from qlstm_jax.run.best_model import BestModel

        if backend or settings != self.settings:
            return BestModel(task, settings, self.folder, own, backend)
        # A callback or another process may see training move on, or finish.
        newest = self.folder.newest(), self.folder.finished_at()
        if newest not in self._best:
            self._best.clear()
            self._best[newest] = BestModel(task, settings, self.folder, own)
        return self._best[newest]

    def backend(self, settings: Settings, seed: int, device: object) -> "Backend | None":
        """A PennyLane device, if one is given or no engine can draw the circuit's shots."""
        circuit, cell = self.own.circuit, self.own.cell
        if device is None and (circuit or cell) and settings.sampled:
            from qlstm_jax.engines.shots import objection
            from qlstm_jax.nn.programs import TRACING

            with TRACING:
                circuits = [circuit] if circuit else []
                circuits += cell.circuits(circuit) if cell else []
                if reason := next(filter(None, map(objection, circuits)), None):
                    device = "default.qubit"
                    say(f"{device} draws this circuit's shots, which is slow: {reason}.")
        if device is None:
            return None
        self._require_circuits()
        from qlstm_jax.engines.device import Backend

        return Backend(device, shots=settings.shots, seed=seed)

    def training_source(self, given: Source | None = None) -> Source:
        """Where the training data is now."""
        path = self.record.data_path
        for source in (given, self.data):
            if source is not None:
                return source
        if path is None:
            raise InputError(
                "this run trained on a DataFrame or arrays, which a run folder does not hold; "
                f"pass that, or a file with the same content, as {option('data')}"
            )
        if Path(path).is_absolute() and not Path(path).exists():
            raise InputError(
                f"this run trained on {path}, which is gone; say where it is now with "
                f"{option('data')}"
            )
        return path

    def training_data(self, settings: Settings, given: Source | None = None) -> Dataset:
        """The data that the run trained on. Any that is given must be the same."""
        if given is None and self.dataset is not None:
            return self.dataset
        source = self.training_source(given)
        return read_data(self.record.task, source, settings, same_as=self.record)


def read_data(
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
    earlier = same_as.format < FORMAT
    reader = "the earlier release that trained it read it" if earlier else "it is now read"
    raise InputError(
        f"the data has changed: {name} does not hold what this run trained on, or {reader} "
        "differently (see any notices above). The run still predicts and reports; to train on or "
        f"test it, pass the original with {option('data')}, or start a new run"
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
