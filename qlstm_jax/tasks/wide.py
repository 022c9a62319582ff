"""The settings of a task whose gates have several heads by default. Imports no JAX or pandas."""

from dataclasses import dataclass, replace
from typing import Any, Self

from qlstm_jax.settings import CELLS, CIRCUITS, POSITIVE, Role, Settings, cell_kind, setting

_NARROW: dict[str, Any] = {"qubits": 4, "heads": 1}
"""The defaults of a cell that may not suit a wide circuit, and of every run of format 1."""
_UNRECORDED = ("unrecorded",)
"""What a run of format 1 has under ``not_given``."""


def chooses_size(cls: type[Settings], given: dict[str, Any]) -> bool:
    """Whether what was given decides a gate's size, which the usual heads must not multiply."""
    cell, circuit = given.get("cell", cls.cell), given.get("circuit", cls.circuit)
    own = cell not in tuple(CELLS) or circuit not in CIRCUITS
    return own or cell == "chen" or "qubits" in given


@dataclass(frozen=True, kw_only=True)
class WideSettings(Settings):
    """Each gate has 8 heads of 2 qubits, unless the user has chosen another size."""

    qubits: int = 2
    heads: int = setting(
        8,
        "circuits side by side in each gate; 1 if you give the qubits, or your own circuit or cell",
        POSITIVE,
        Role.TIMED,
    )
    not_given: tuple[str, ...] = setting(
        (), "which of qubits and heads were left to the defaults", roles=Role.DEFAULTS
    )

    @classmethod
    def from_given(cls, given: dict[str, Any]) -> Self:
        decided = [*given] if given.get("circuit", cls.circuit) in CIRCUITS else [*given, "qubits"]
        implied: dict[str, Any] = {"not_given": [name for name in _NARROW if name not in decided]}
        if chooses_size(cls, given):
            implied |= _NARROW
        return super().from_given(implied | given)

    def continuing(self, earlier: Settings) -> Self:
        """Beside a run of format 1, what was not given means what it did then."""
        if getattr(earlier, "not_given", ()) != _UNRECORDED:
            return self
        kept = {name: usual for name, usual in _NARROW.items() if name in self.not_given}
        kept |= {n: getattr(earlier, n) for n in _NARROW if n in cell_kind(self.cell).ignores}
        return replace(self, not_given=_UNRECORDED, **kept)
