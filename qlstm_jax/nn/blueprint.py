"""From a run's settings to its circuits, cells and layers."""

import pkgutil
from dataclasses import replace
from typing import TypeVar

from flax import nnx

from qlstm_jax import circuits
from qlstm_jax.circuits import Circuit, Noise
from qlstm_jax.circuits.circuit import is_preset
from qlstm_jax.circuits.noise import Model
from qlstm_jax.console import option
from qlstm_jax.engines.device import Backend
from qlstm_jax.engines.features import Tanh
from qlstm_jax.engines.memory.presets import with_memory
from qlstm_jax.errors import InputError
from qlstm_jax.nn.cells import Cell
from qlstm_jax.nn.cells.own import OwnCell, explained, prepare
from qlstm_jax.nn.quantum import Bank, Frozen, banks
from qlstm_jax.nn.shots import give_shots
from qlstm_jax.nn.stack import Direction, Stack
from qlstm_jax.nn.unentangled import objection, unentangled
from qlstm_jax.settings import CELLS, Settings, cell_kind

M = TypeVar("M", bound=nnx.Module)


def cell_class(settings: Settings) -> type[Cell]:
    """The class of the cell that the settings name. The user's own declares what `Cell` does."""
    return pkgutil.resolve_name(CELLS[settings.cell].code) if settings.cell in CELLS else Cell


def _preset(settings: Settings, features: int = 1) -> Circuit:
    """Only Fellner's circuit with memory depends on how many features it encodes."""
    sizes = settings.qubits, settings.circuit_layers
    if settings.cell == "qrnn":
        return with_memory(settings.circuit, *sizes, settings.memory_qubits, features)
    return getattr(circuits, settings.circuit)(*sizes)


def as_set(circuit: Circuit, settings: Settings, model: Model | None = None) -> Circuit:
    """The circuit with the settings' noise, and without its entangling gates if they say so."""
    assert (settings.noise is None) == (model is None), "the settings name the noise model"
    if not settings.entangle:
        if not (is_preset(circuit) or settings.classical) and (why := objection(circuit)):
            raise InputError(
                f"{option('entangle', False)} cannot be used: {why}; leave it out, or encode each "
                "input with gates on one wire"
            )
        circuit = unentangled(circuit)
    noise = model or Noise(
        depolarizing=settings.depolarizing,
        amplitude_damping=settings.amplitude_damping,
        readout_error=settings.readout_error,
    )
    if noise != Noise() and circuit.noise is not None:
        raise InputError(
            f"circuit {circuit.name} has noise and so do the settings; give it in one place"
        )
    return circuit.with_noise(circuit.noise or noise)


class Blueprint:
    """Builds the parts that every task's model shares.

    ``circuit`` and ``cell`` are the user's own, if the settings name none of ours.
    """

    def __init__(
        self,
        settings: Settings,
        circuit: Circuit | None = None,
        backend: Backend | None = None,
        cell: OwnCell | None = None,
        noise: Model | None = None,
    ) -> None:
        self.settings, self.own, self.noise = settings, cell, noise
        self.engine = backend or settings.engine
        self.circuit = circuit or _preset(settings)
        if cell is None:  # the user's own gets it plain, and all its circuits are then made so
            self.circuit = as_set(self.circuit, settings, noise)
        if settings.heads > 1 and settings.cell != "qrnn":  # whose heads each have a state
            self.circuit = circuits.side_by_side(self.circuit, settings.heads)

    def direction(self, in_features: int, reverse: bool, rngs: nnx.Rngs) -> Direction:
        """One cell of the chosen kind."""
        settings = self.settings
        if not settings.hidden_size and settings.cell != "qrnn":  # which has no hidden size
            if (free := self.circuit.n_inputs - in_features) < 1:
                raise InputError(
                    "hidden_size is 0, which takes the qubits that the inputs leave free, but "
                    f"{in_features} inputs leave none of {self.circuit.n_inputs}; raise "
                    f"{option('qubits')}, or read fewer columns"
                )
            settings = replace(settings, hidden_size=free)
        if self.own is None:
            circuit = Tanh(self.circuit.n_inputs) if settings.classical else self.circuit
            if settings.cell == "qrnn" and settings.circuit == "fellner":
                circuit = as_set(_preset(settings, in_features), settings, self.noise)
            cell = cell_class(settings).build(settings, in_features, circuit, self.engine, rngs)
            return Direction(self._finish(cell), reverse, in_features)
        arguments = in_features, settings.hidden_size, self.circuit
        with explained(self.own.name, *arguments):
            theirs = self.own.make(*arguments, rngs=rngs)
            prepare(theirs)
            for bank in banks(theirs).values():
                bank.circuit = as_set(bank.circuit, settings, self.noise)  # type: ignore[arg-type]
                bank.use(bank.request.engine if self.engine == "auto" else self.engine)
            return Direction(self._finish(theirs), reverse, in_features)

    def stack(self, in_features: int, rngs: nnx.Rngs, bidirectional: bool = False) -> Stack:
        """``rnn_layers`` layers of cells."""
        layers = []
        for _ in range(self.settings.rnn_layers):
            ways = (False, True) if bidirectional else (False,)
            layers.append([self.direction(in_features, reverse, rngs) for reverse in ways])
            in_features = sum(direction.out_features for direction in layers[-1])
        return Stack(layers, self.settings.engine)

    def attention(self, qubits: int, names: tuple[str, ...], rngs: nnx.Rngs) -> Bank:
        """Circuits for attention: the run's preset at this size, or ``chain`` beside a user's."""
        if cell_kind(self.settings.cell, self.own.fingerprint if self.own else None).classical:
            return Bank(Tanh(qubits), names, self.engine, rngs)
        preset = getattr(circuits, self.settings.circuit, circuits.chain)
        circuit = as_set(preset(qubits, self.settings.circuit_layers), self.settings, self.noise)
        return self._finish(Bank(circuit, names, self.engine, rngs))

    def _finish(self, module: M) -> M:
        if self.settings.freeze_circuits:
            for bank in banks(module).values():
                bank.weights = Frozen(bank.weights[...])  # type: ignore[assignment]
        if self.settings.shots and not isinstance(self.engine, Backend):  # which draws its own
            give_shots(module, self.settings.shots, self.settings.gradient)
        return module
