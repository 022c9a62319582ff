"""The ``Run`` that ``train`` and ``load`` return. It checks its arguments, and hands on the work.

``Run.predict`` asks `Opened.best` for a `BestModel`, which is the task's Flax model filled from the
newest checkpoint. That calls ``predict`` in the task's ``task.py``, which reads the input, runs the
model and makes the table.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import pandas as pd

from qlstm_jax.console import option, say
from qlstm_jax.data.source import Source
from qlstm_jax.drawing.markup import Html
from qlstm_jax.errors import InputError, TrainingError
from qlstm_jax.report import page
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.run import user_objects
from qlstm_jax.run.opened import Opened, read_data
from qlstm_jax.run.other_data import reading_settings
from qlstm_jax.run.pictures import Views, write_report
from qlstm_jax.run.plan import Plan
from qlstm_jax.settings import SEED, Role, Settings
from qlstm_jax.settings.declaring import checked
from qlstm_jax.tasks import TASKS
from qlstm_jax.training.watching import Callback, Epoch

if TYPE_CHECKING:
    from flax.nnx import RNNCellBase
    from matplotlib.figure import Figure
    from optax import GradientTransformation as Optimizer
    from pennylane import NoiseModel
    from pennylane.devices import Device

    from qlstm_jax.circuits import Circuit, Noise

_RESUMABLE = Role.RESUME | Role.PLACE | Role.LAUNCH | Role.READ


def load(
    path: str | os.PathLike,
    *,
    data: Source | None = None,
    circuit: "Circuit | str | None" = None,
    cell: "Callable[..., RNNCellBase] | str | None" = None,
    noise: "NoiseModel | str | None" = None,
    optimizer: "Optimizer | None" = None,
    **settings: Any,
) -> "Run":
    """Open a run folder. This runs no code from it.

    What a folder cannot hold is passed again, and checked: the training ``data`` if it was a
    DataFrame or has moved, your own ``circuit``, ``cell`` and ``noise`` model, and, to resume, your
    own ``optimizer``. ``engine`` and ``device`` may differ from training's.

    >>> import qlstm_jax as qj
    >>> _ = qj.train("forecast", "sine", out="runs/sine", epochs=1)
    >>> len(qj.load("runs/sine").resume(epochs=2).history)
    2
    """
    opened = Opened.at(path, data=data, overrides=settings)
    opened.changed(opened.record.settings, settings, Role.PLACE, "load")  # refuses any others
    return Run(opened.given_again(circuit=circuit, cell=cell, noise=noise, optimizer=optimizer))


class Run:
    """A run folder, as ``train`` and ``load`` return it.

    >>> import qlstm_jax as qj
    >>> run = qj.train("forecast", "sine", epochs=1)
    >>> run.predict(steps=3).columns.tolist()
    ['step', 'forecast']
    """

    def __init__(self, opened: Opened) -> None:
        self._opened = opened

    def __repr__(self) -> str:
        return f"<Run {self.task}, {len(self.history)}/{self.settings.epochs} epochs, {self.path}>"

    def _repr_html_(self) -> str:
        return page.card(SavedRun.read(self._opened.folder))

    @property
    def path(self) -> Path:
        """The run folder."""
        return self._opened.folder.path

    @property
    def process_id(self) -> int:
        """After training on several hosts, this one's number. Process 0 wrote the folder."""
        return self._opened.process_id

    @property
    def task(self) -> str:
        """The task's name."""
        return self._opened.record.task

    @property
    def settings(self) -> Settings:
        """The settings that the run trains with."""
        return self._opened.record.settings

    @property
    def history(self) -> list[Epoch]:
        """One record an epoch: the lines of ``metrics.jsonl``."""
        return self._opened.folder.read_metrics()

    @property
    def summary(self) -> dict[str, Any]:
        """The test figures, the baselines, the engine and so on, once ``finished`` is true."""
        summary = self._opened.folder.read_summary()
        known = {"run": str(self.path), "task": self.task, "finished": summary is not None}
        return known | (summary or {"epochs": len(self.history)})

    @property
    def model(self) -> Any:
        """The Flax model with the weights of the best validation epoch."""
        return self._opened.best().model

    def resume(
        self,
        epochs: int | None = None,
        *,
        data: Source | None = None,
        circuit: "Circuit | str | None" = None,
        cell: "Callable[..., RNNCellBase] | str | None" = None,
        noise: "NoiseModel | str | None" = None,
        optimizer: "Optimizer | None" = None,
        callback: Callback | None = None,
        **settings: Any,
    ) -> "Run":
        """Train on from the latest checkpoint, up to ``epochs`` in all, and return this run.

        ``patience``, ``checkpoint_every``, ``accumulate``, ``engine`` and ``device`` may change,
        and so may the settings that say how the data file is read. ``nprocs`` and the settings for
        several hosts are not remembered, so a run resumes on any number of processes.
        """
        given = {"circuit": circuit, "cell": cell, "noise": noise, "optimizer": optimizer}
        opened = self._opened.given_again(**given)
        record, own = opened.folder.read_record(), opened.own
        changes = opened.overrides | settings | ({} if epochs is None else {"epochs": epochs})
        chosen = opened.changed(record.settings, changes, _RESUMABLE, "resume")
        user_objects.require(chosen, **own._asdict())
        source = opened.training_source(data)
        plan = Plan(self.task, source, self.path, chosen, own, resumes=True)
        try:
            self._opened = plan.carry_out(callback)
        except (KeyboardInterrupt, TrainingError):  # the next call needs nothing passed again
            self._opened = Opened.at(self.path, data=plan.data_in_memory, own=own)
            raise
        return self

    def evaluate(
        self,
        data: Source | None = None,
        *,
        shots: int | Literal["exact"] | None = None,
        seed: int | None = None,
        noise: "NoiseModel | Noise | str | None" = None,
        pennylane_device: "Device | str | None" = None,
        **settings: Any,
    ) -> dict[str, float]:
        """The best weights' figures on the test split, or on all of ``data``.

        ``shots`` measures each circuit that many times, from ``seed``. Both default to the run's,
        and ``shots="exact"`` gives exact values. ``noise`` takes the place of the run's noise: a
        ``qml.NoiseModel``, a ``Noise``, the ``"file.py:name"`` of either, or ``"none"``.
        ``depolarizing``, ``amplitude_damping``, ``readout_error``, ``engine`` and ``device`` may
        differ from training's, as may how the file is read.

        ``pennylane_device`` is a PennyLane device or its name. It gets each time step's circuits
        as one batch, once their number has been stated. Its own shots come before the run's.
        """
        if not isinstance(pennylane_device, str | None):
            shots = _shots_on(pennylane_device, shots, seed)
        chosen = self._opened.settings_to("evaluate", settings, shots)
        opened, chosen = self._opened.under(noise, chosen, settings)
        if seed is not None and not chosen.sampled:
            raise InputError("seed only seeds the shots; give shots too, or leave it out")
        seed = chosen.seed if seed is None else checked("seed", seed, int, SEED)
        backend = opened.backend(chosen, seed, pennylane_device)
        if data is None:
            dataset = opened.training_data(chosen)
        else:
            reading = reading_settings(opened.record, data, settings)
            dataset = read_data(self.task, data, reading, training=False)
            if dataset.digest == opened.record.data_digest:
                say("This is the data that the run trained on, so the figures flatter the model.")
        return opened.best(chosen, backend).evaluate(dataset, data is None, seed)

    def predict(
        self, data: Source | None = None, *, text: str | Iterable[str] | None = None, **options: Any
    ) -> pd.DataFrame:
        """Predictions for a file or a DataFrame, or for ``text``, with the task's own ``options``.

        With neither, a forecast continues the series that the run trained on. ``shots`` is as for
        `evaluate`.
        """
        if data is not None and text is not None:
            raise InputError("predict takes data or text, not both")
        opened, other_data = self._opened, data
        if data is None and text is None:
            if TASKS[self.task].without_input == "training data":
                data = opened.training_source()
            elif TASKS[self.task].without_input == "refuse":
                raise InputError(
                    f"there is nothing to predict on; give a file, or {option('text')}"
                )
        texts = None if text is None else _checked_texts(text)
        # The shots and these settings are every task's. The other options are the task's own.
        shots, names = options.pop("shots", None), self.settings.having(Role.PLACE | Role.READ)
        changes = {name: options.pop(name) for name in names if name in options}
        best = opened.best(opened.settings_to("predict", changes, shots))
        reading = reading_settings(opened.record, other_data, changes)
        return best.predict(data, texts, options, reading)

    def draw(self) -> dict[str, str]:
        """A text diagram of each circuit with its trained weights, by name."""
        from qlstm_jax.circuits.export import draw

        return {name: draw(*pair) for name, pair in self._opened.best().circuits().items()}

    def to_qasm(self, inputs: Sequence[float] | None = None) -> dict[str, str]:
        """Each circuit as OpenQASM, with its trained weights and these inputs, by name."""
        from qlstm_jax.circuits.export import all_to_qasm

        return all_to_qasm(self._opened.best().circuits(), inputs)

    @overload
    def plot(self, kind: Literal["attention"], *, text: str | Iterable[str]) -> Html: ...

    @overload
    def plot(
        self,
        kind: Literal[
            "curves", "confusion", "hardest", "steps", "forecast", "circuit", "gates"
        ] = "curves",
        *,
        data: Source = ...,
        step: int = ...,
        target: int = ...,
        series: str = ...,
        cell: int = ...,
    ) -> "Figure": ...

    def plot(self, kind: str = "curves", **options: Any) -> "Figure | Html":
        """A picture of the run: a matplotlib figure, or for ``attention`` a piece of HTML.

        - ``curves``: the losses and the validation figures in each epoch.
        - ``confusion``: a classifier's answers on the test split; for numbers, against the truth.
        - ``hardest``: the numeric sequences of the test split that have the highest loss.
        - ``steps``: a per-step run's answers along some test sequences.
        - ``attention``: each ``text``, coloured by its attention weights.
        - ``forecast``: the test split, ``step`` rows ahead, beside the truth and the baselines.
          Of several targets, it shows the ``target``-th from 1, and of several series the one
          that ``series`` names.
        - ``circuit``: a diagram of each kind of circuit.
        - ``gates``: each gate's learned response to its inputs, in the ``cell``-th cell from 1.

        The pictures of the test split take the training ``data`` again, as ``load`` does. A
        notebook shows the result, and ``savefig`` writes a figure to a file; pyplot is not used.
        """
        if "text" in options:
            options["text"] = _checked_texts(options["text"])
        return Views(self._opened, options.pop("data", None)).draw(kind, options)

    def report(self, out: str | os.PathLike | None = None, *, data: Source | None = None) -> Path:
        """Write the settings, figures and pictures as one HTML file, and return its path.

        Without ``out``, it is ``report.html`` in the run folder. It says what it has to leave out.
        """
        return write_report(self._opened, out, data)[0]


def _shots_on(device: Any, shots: Any, seed: int | None) -> Any:
    """The shots that were asked for, or else the device's own."""
    import pennylane as qml

    if not isinstance(device, qml.devices.Device):
        raise InputError(
            f"pennylane_device is a {type(device).__name__}; give what qml.device(...) returns, "
            "or a device's name"
        )
    if seed is not None:
        raise InputError("seed cannot reach a device that is made already; give it to qml.device")
    return device.shots.total_shots if shots is None else shots


def _checked_texts(text: str | Iterable[str]) -> list[str]:
    texts = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
    for one in texts:
        if not isinstance(one, str):
            raise InputError(
                f"text holds a {type(one).__name__}, but it must be a string or a list of them; "
                "pass a table with gaps or numbers as data"
            )
    return texts
