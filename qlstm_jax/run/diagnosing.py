"""``diagnose``: a circuit's figures, and for a run, its test figure under shots and noise."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from qlstm_jax.console import on_command_line, option, say, short_path
from qlstm_jax.data.source import Source
from qlstm_jax.errors import InputError, ModelFailed, TrainingError
from qlstm_jax.report.diagnosis import Diagnosis
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.run.handle import Run, load
from qlstm_jax.run.opened import Opened, importing
from qlstm_jax.run.user_objects import UserObjects, require
from qlstm_jax.settings import CIRCUITS, NOISES, SEED, Settings
from qlstm_jax.settings.declaring import checked
from qlstm_jax.storage.folder import RunFolder

if TYPE_CHECKING:
    from flax.nnx import RNNCellBase
    from pennylane import NoiseModel

    from qlstm_jax.circuits import Circuit

_SHOTS, _NOISE = (10, 100, 1000), (0.001, 0.01, 0.1)
"""The shots, and the depolarising probabilities, at which a run is tested."""
_IDEAL: dict[str, Any] = {"shots": "exact", "noise": "none", **dict.fromkeys(NOISES, 0.0)}


def diagnose(
    circuit_or_run: "Circuit | Run | str | os.PathLike",
    *,
    seed: int = 0,
    data: Source | None = None,
    circuit: "Circuit | str | None" = None,
    cell: "Callable[..., RNNCellBase] | str | None" = None,
    noise: "NoiseModel | str | None" = None,
) -> Diagnosis:
    """What a circuit can express, and whether it can be trained.

    It takes up to 12 qubits, 1,000 weights, 64 outputs and a million gates × amplitudes.

    For a run or its folder, this diagnoses the cell's circuit, and scores the best weights on the
    test split under shots and noise. The result is kept in the folder, for the run's report.
    ``data``, ``circuit``, ``cell`` and ``noise`` are as for ``load``. ``seed`` seeds all sampling.

    >>> import qlstm_jax as qj
    >>> found = qj.diagnose(qj.circuits.strong(n_qubits=2))
    >>> round(found.entangling_capability, 1), found.frequencies
    (0.4, {'x0': [1.0], 'x1': [1.0]})
    >>> found.dead_weights  # each wire's last RZ
    [[0, 0, 2], [0, 1, 2]]
    """
    seed, given = checked("seed", seed, int, SEED), circuit_or_run
    if isinstance(given, str) and given in CIRCUITS and not RunFolder(given).holds_a_run():
        preset = option("circuit", given) if on_command_line() else f"qj.circuits.{given}()"
        raise InputError(f"there is no run in {given}; for the preset circuit, give {preset}")
    if isinstance(given, str | os.PathLike):
        return _of_run(load(given, circuit=circuit, cell=cell, noise=noise)._opened, data, seed)
    if isinstance(given, Run):
        return _of_run(
            given._opened.given_again(circuit=circuit, cell=cell, noise=noise), data, seed
        )

    from qlstm_jax.circuits import Circuit

    if not isinstance(given, Circuit):
        raise InputError(
            f"diagnose takes a qj.Circuit, a run or a run's folder, not a {type(given).__name__}; "
            "wrap a function as qj.Circuit(fn, n_qubits=..., weight_shape=...)"
        )
    if any(one is not None for one in (data, circuit, cell, noise)):
        raise InputError("data, circuit, cell and noise belong to a run; leave them out here")
    return Diagnosis(**_examine(given, seed))


def circuit_of(settings: Settings, own: UserObjects) -> "Circuit":
    """The cell's circuit under these settings, with their noise."""
    with importing():
        from qlstm_jax.nn.blueprint import Blueprint

    require(settings, noise=own.noise)
    return Blueprint(settings, own.circuit, noise=own.noise).circuit


def _trained_circuits(opened: Opened) -> dict[str, tuple["Circuit", Any]]:
    """The engine that the run named may be unable to run here, so this takes any."""
    return opened.best(replace(opened.settings, engine="auto")).circuits()


def _of_own_cell(opened: Opened) -> dict[str, "Circuit"]:
    """Each circuit of the user's cell, by the first layer that has it."""
    found: dict[Circuit, str] = {}
    firsts: dict[str, Circuit] = {}
    for name, (circuit, _) in _trained_circuits(opened).items():
        if layer := name.partition(".cell.")[2]:
            found.setdefault(firsts.setdefault(layer, circuit), layer)
    return {layer: circuit for circuit, layer in found.items()}


def _examine(circuit: "Circuit", seed: int) -> dict[str, Any]:
    with importing():
        from qlstm_jax.diagnostics import examine
        from qlstm_jax.distributed.devices import computing

    with computing(Settings(device="cpu", precision="float64")):
        return examine(circuit, seed)


def _of_run(opened: Opened, data: Source | None, seed: int) -> Diagnosis:
    settings, folder = opened.settings, opened.folder
    if opened.record.classical:
        raise InputError(
            f"the cell {settings.cell} is classical: it has no circuit to diagnose, and shots and "
            "noise do not touch it. Diagnose a run with a quantum cell"
        )
    checkpoint = folder.newest()
    if data is not None:  # data that was given must be right, while lost data is done without
        opened = replace(opened, dataset=opened.training_data(settings, data))
    own = opened.own
    varies = own.cell or settings.cell == "qrnn"
    circuits = _of_own_cell(opened) if varies else {"": circuit_of(settings, own)}
    (layer, circuit), *others = circuits.items()
    found = _examine(circuit, seed)
    notes = found["notes"]
    if others:
        notes.append(
            f"The cell has {len(circuits)} kinds of circuit, and this is that of {layer}. To "
            "diagnose another, give that circuit in place of the run."
        )
    if settings.cell == "qrnn":
        notes.append("The circuit is examined for one step, with its memory in |0⟩.")
    notes.append("These figures are of the design of the cell's circuit, not of trained weights.")
    try:
        found["test"], found["_drawn"]["best_baseline"] = _test_figures(opened, seed, notes)
    except InputError as error:
        notes.insert(0, f"Warning: there are no figures under shots and noise: {error}.")
    diagnosis = Diagnosis(**found)
    if checkpoint is not None:
        _keep(diagnosis, folder, checkpoint)
    return diagnosis


def _test_figures(opened: Opened, seed: int, notes: list[str]) -> tuple[dict[str, Any], str | None]:
    """A diagnosis's ``test``, and the name of the best baseline."""
    from qlstm_jax.circuits.groups.heads import head_of
    from qlstm_jax.diagnostics import MOST_NOISY_QUBITS

    settings, saved = opened.settings, SavedRun.read(opened.folder)
    circuits = _trained_circuits(opened).values()
    widest = max(head_of(circuit)[0].n_qubits for circuit, _ in circuits)
    run = Run(replace(opened, dataset=opened.training_data(settings)))
    figure, sign = saved.headline
    say(f"Scoring the test split of {short_path(saved.path)} under shots and noise.")

    def score(**changes: Any) -> float:
        # The engine that the run named may be unable to take noise.
        return run.evaluate(engine="auto", **_IDEAL | changes)[figure]

    def sweep(name: str, levels: tuple[float, ...], **more: Any) -> dict[str, float]:
        try:
            return {str(level): score(**{name: level}, **more) for level in levels}
        except (InputError, ModelFailed) as error:
            notes.insert(0, f"Warning: there is no test figure against {name}: {error}.")
            return {}

    test = {"figure": figure, "noiseless": score(), "shots": sweep("shots", _SHOTS, seed=seed)}
    test["depolarizing"] = {} if widest > MOST_NOISY_QUBITS else sweep("depolarizing", _NOISE)
    notes.append("Shots and noise are tested apart, and each figure under shots is one draw.")
    if widest > MOST_NOISY_QUBITS:
        notes.append(
            f"Past {MOST_NOISY_QUBITS} qubits noise is slow to simulate, so the test figure under "
            "it is left out. To wait for it, evaluate the run with a depolarizing probability."
        )
    if saved.summary is None:
        notes.append("The run has not finished, so it has no baselines yet.")
        return test | {"trained": None, "baselines": {}}, None
    known = saved.summary["baselines"].items()
    baselines = {name: one[figure] for name, one in known if one.get(figure) is not None}
    ideal = not any(getattr(settings, name) for name in _IDEAL)
    test |= {"trained": None if ideal else saved.summary["test"][figure], "baselines": baselines}
    return test, max(baselines, key=lambda name: sign * baselines[name], default=None)


def _keep(diagnosis: Diagnosis, folder: RunFolder, checkpoint: str) -> None:
    """Save it for the report, but not over one that has the test figures that it lacks."""
    with suppress(InputError):  # a damaged one is replaced
        if diagnosis.test is None and (folder.read_diagnosis() or {}).get("test"):
            return
    try:
        folder.write_diagnosis(vars(diagnosis), checkpoint)
    except TrainingError as error:
        cause = getattr(error.__cause__, "strerror", error)
        say(f"The report will not show this diagnosis: cannot write in {folder.path} ({cause}).")
