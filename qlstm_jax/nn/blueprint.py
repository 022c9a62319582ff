"""From a run's settings to its circuits, cells and layers."""

import pkgutil
from dataclasses import dataclass, replace
from typing import TypeVar

from flax import nnx

from qlstm_jax import circuits
from qlstm_jax.circuits import Circuit, Noise
from qlstm_jax.engines.device import Backend
from qlstm_jax.engines.features import Tanh
from qlstm_jax.errors import InputError
from qlstm_jax.nn.cells import Cell
from qlstm_jax.nn.quantum import Bank, freeze_circuits
from qlstm_jax.nn.shots import give_shots
from qlstm_jax.nn.stack import Direction, Stack
from qlstm_jax.nn.unentangled import objection, unentangled
from qlstm_jax.settings import CELLS, Settings

M = TypeVar("M", bound=nnx.Module)


def cell_class(settings: Settings) -> type[Cell]:
    """The class of the cell that the settings name."""
    return pkgutil.resolve_name(CELLS[settings.cell].code)


@dataclass(frozen=True)
class Blueprint:
    """Builds the parts that every task's model shares."""

    settings: Settings
    circuit: Circuit
    engine: str | Backend

    @classmethod
    def from_settings(
        cls, settings: Settings, circuit: Circuit | None = None, backend: Backend | None = None
    ) -> "Blueprint":
        """``circuit`` is the user's own, if the settings name no preset."""
        if circuit is None:
            circuit = getattr(circuits, settings.circuit)(settings.qubits, settings.circuit_layers)
        elif not (settings.entangle or settings.classical) and (why := objection(circuit)):
            raise InputError(
                f"--no-entangle cannot be used: {why}; leave it out, or encode each input with "
                "gates on one wire"
            )
        circuit = circuit if settings.entangle else unentangled(circuit)
        noise = Noise(
            depolarizing=settings.depolarizing,
            amplitude_damping=settings.amplitude_damping,
            readout_error=settings.readout_error,
        )
        return cls(settings, circuit.with_noise(noise), backend or settings.engine)

    def require(self, use: str) -> None:
        """Refuse a cell that says it cannot be used so."""
        if reason := cell_class(self.settings).cannot.get(use):
            raise InputError(reason)

    def cell(self, in_features: int, rngs: nnx.Rngs) -> Cell:
        """One cell of the chosen kind."""
        settings = self.settings
        if not settings.hidden_size:
            if (free := self.circuit.n_inputs - in_features) < 1:
                raise InputError(
                    f"hidden_size is 0, which takes the qubits that the inputs leave free, but "
                    f"{in_features} inputs leave none of {self.circuit.n_inputs}; raise --qubits, "
                    "or read fewer columns"
                )
            settings = replace(settings, hidden_size=free)
        circuit = Tanh(self.circuit.n_inputs) if settings.classical else self.circuit
        cell = cell_class(settings).build(settings, in_features, circuit, self.engine, rngs)
        return self._finish(cell)

    def stack(self, in_features: int, rngs: nnx.Rngs, bidirectional: bool = False) -> Stack:
        """``rnn_layers`` layers of cells."""
        layers = []
        for _ in range(self.settings.rnn_layers):
            ways = (False, True) if bidirectional else (False,)
            layers.append(
                [Direction(self.cell(in_features, rngs), way, in_features) for way in ways]
            )
            in_features = sum(direction.out_features for direction in layers[-1])
        return Stack(layers, self.settings.engine)

    def attention(self, qubits: int, names: tuple[str, ...], rngs: nnx.Rngs) -> Bank:
        """Circuits for attention: the run's preset at this size, or ``chain`` beside a user's."""
        if self.settings.classical:
            return Bank(Tanh(qubits), names, self.engine, rngs)
        preset = getattr(circuits, self.settings.circuit, circuits.chain)
        circuit = preset(qubits, self.settings.circuit_layers)
        circuit = circuit if self.settings.entangle else unentangled(circuit)
        circuit = circuit.with_noise(self.circuit.noise)
        return self._finish(Bank(circuit, names, self.engine, rngs))

    def _finish(self, module: M) -> M:
        if self.settings.freeze_circuits:
            freeze_circuits(module)
        if self.settings.shots and not isinstance(self.engine, Backend):  # which draws its own
            give_shots(module, self.settings.shots, self.settings.gradient)
        return module
