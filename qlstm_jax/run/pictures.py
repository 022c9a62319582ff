"""A run's pictures by kind, those of every run and its task's own, and the report that has them.

JAX and matplotlib are imported only when a picture needs them.
"""

import inspect
import os
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from qlstm_jax.console import command, say
from qlstm_jax.data.datasets.base import Dataset
from qlstm_jax.data.source import Source
from qlstm_jax.drawing.markup import join, tag
from qlstm_jax.errors import InputError, suggest
from qlstm_jax.report import page
from qlstm_jax.report.diagnosis import Diagnosis
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.run.opened import Opened, importing
from qlstm_jax.storage import outputs
from qlstm_jax.tasks import TASKS
from qlstm_jax.tasks.views import Drawn, Subject, T, View, check_from_one


class Views(Subject):
    """A run's pictures, and what they are drawn from. The data is read once for all of them."""

    def __init__(self, opened: Opened, data: Source | None = None) -> None:
        self.opened, self.saved = opened, SavedRun.read(opened.folder)
        self.settings, self._found = self.saved.record.settings, dict[object, Any]()
        named = TASKS[self.saved.record.task].under(self.settings).pictures
        of_task = pkgutil.resolve_name(named) if named else {}
        self.kinds: dict[str, View] = {"curves": _CURVES, **of_task, **_OF_CIRCUITS}
        if data is not None:  # data that was given must be right, while lost data is done without
            self.dataset = opened.training_data(self.settings, data)

    def available(self) -> dict[str, View]:
        """The pictures that this run has."""
        with importing():
            return {n: view for n, view in self.kinds.items() if not view.objection(self)}

    def draw(self, kind: str, options: dict[str, Any]) -> Drawn:
        """The picture that ``Run.plot`` was asked for."""
        view = self.kinds.get(str(kind))
        with importing():
            objection = view and view.objection(self)
        if view is None or view.plot is None or objection:
            choices = [name for name, other in self.available().items() if other.plot]
            cause = objection or f"a {self.saved.record.task} run has no picture {kind!r}"
            raise InputError(f"{cause}; {suggest(str(kind), choices)}")
        _, *taken = inspect.signature(view.plot).parameters
        if unknown := options.keys() - taken:
            raise InputError(f"the {kind} picture takes no {min(unknown)}; leave it out")
        return view.plot(self, **options)

    @cached_property
    def dataset(self) -> Dataset:
        return self.opened.training_data(self.settings)

    @contextmanager
    def best(self) -> Iterator[tuple[Any, Any]]:
        best = self.opened.best()

        from qlstm_jax.distributed.devices import computing

        with computing(best.settings):
            yield best.task, best.model

    def predict(self, text: list[str] | None, **options: object) -> pd.DataFrame:
        return self.opened.best().predict(None, text, options)

    def once(self, find: Callable[[Subject], T]) -> T:
        if find not in self._found:
            self._found[find] = find(self)
        return self._found[find]


def write_report(
    opened: Opened, out: str | os.PathLike | None = None, data: Source | None = None
) -> tuple[Path, dict[str, str]]:
    """Write the page. Returns its path, and for each picture that is left out, the reason."""
    path = opened.folder.report if out is None else out
    file = outputs.Output(path, outputs.PAGE, opened.record.data_path, data, opened.data)
    views = Views(opened, data)
    kinds, pictures, left_out = views.available(), {}, {}
    for kind, view in kinds.items():
        try:
            pictures[kind] = view.report(views) if view.report else [views.draw(kind, {})]
        except InputError as error:
            left_out[kind] = str(error)
    for reason, lost in page.by_reason(left_out).items():
        say(f"The report leaves out {', '.join(lost)}: {reason}")
    file.write(page.report(views.saved, kinds, pictures, left_out))
    return file.path, left_out


def _curves(run: Views) -> Drawn:
    from qlstm_jax.report import plots

    if not run.saved.history:
        raise InputError("the run has not finished an epoch yet; resume it first")
    return plots.curves(run.saved)


def _circuit(run: Views) -> Drawn:
    found = run.opened.best().circuits()

    from qlstm_jax.circuits import Circuit
    from qlstm_jax.report.circuit_diagram import diagram

    whole = "the cell's step" if run.opened.settings.cell == "qrnn" else "the cell's gates"
    users: dict[Circuit, dict[str, None]] = {}
    for name in sorted(found, key=lambda name: name.startswith("attention")):
        part = name.partition(".cell.")[2] if run.opened.own.cell else ""
        part = "the attention" if name.startswith("attention") else part or whole
        if not any(part in parts for parts in users.values()):
            users.setdefault(found[name][0], {})[part] = None
    return diagram({" and ".join(parts): circuit for circuit, parts in users.items()})


def _gates(run: Views, *chosen: int) -> list[Drawn]:
    """The gates of the ``chosen`` cells, from 1, or of all."""
    with run.best() as (_, model):
        from qlstm_jax.nn.cells import probing
        from qlstm_jax.report import plots

        cells = list(probing.cells(model).items())
        for cell in chosen:
            check_from_one("cell", cell, len(cells), "the number of the model's cells")
        heads, pictures = run.opened.settings.heads, list[Drawn]()
        for place, one in [cells[cell - 1] for cell in chosen] or cells:
            names = one.probe_names[: len(one.probe_names) // heads]
            responses = probing.responses(one, len(names))
            title = f"{place}, by the first head's inputs" if heads > 1 else place
            pictures.append(plots.gates(title, names, probing.SWEEP, responses))
        return pictures


def _diagnosis(run: Views) -> list[Drawn]:
    """What ``diagnose`` last found. Finding it here would take a report many times as long."""
    if (saved := run.opened.folder.read_diagnosis()) is None:
        remedy = "To add it, run qlstm diagnose on this run, or qj.diagnose(run), and report again."
        return [tag("p", f"These weights have no diagnosis yet. {remedy}")]
    try:
        return [join(Diagnosis(**saved)._html())]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"diagnosis.json is damaged ({error!r}); run {command('diagnose')} again"
        ) from None


def _no_circuits(run: Views) -> str | None:
    reason = f"the cell {run.settings.cell} is classical, so it has no circuits"
    return reason if run.saved.record.classical else None


def _no_gates(run: Views) -> str | None:
    from qlstm_jax.nn.blueprint import cell_class

    if cell_class(run.settings).gate_names:  # bottleneck has gates without circuits
        return None
    return _no_circuits(run) or f"the cell {run.settings.cell} declares no gates to draw"


_CURVES = View(
    "Learning curves",
    "The training loss is the mean over an epoch, while the weights move and any dropout is "
    "on. The validation figures are taken at its end.",
    _curves,
)
_OF_CIRCUITS = {
    "circuit": View(
        "Circuits",
        "x is an input, θ a weight, and f a function of them. Each gate has its own weights.",
        _circuit,
        objection=_no_circuits,
    ),
    "gates": View(
        "What the gates have learned",
        "A gate's activation as one input of its circuit moves and the others are held. "
        "A flat line means that, there, the gate ignores that input.",
        lambda run, cell=1: _gates(run, cell)[0],
        _gates,
        _no_gates,
    ),
    "diagnosis": View(
        "Diagnosis",
        "What the cell's circuit can express, how steep its gradients are, and how the test figure "
        "holds up under shots and noise.",
        None,
        _diagnosis,
        _no_circuits,
    ),
}
