"""A circuit's gates as the program that the kernel runs: see ``cpu/native/program.h``.

Each run of single-qubit gates becomes one gate, and each wire's first run its share of a product
state. A CNOT or a SWAP only changes the masks that say where a wire's amplitudes lie. Under noise,
the density matrix is a state on two bits a wire, whose second meets each gate's conjugate.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from qlstm_jax.engines.library import Form
from qlstm_jax.engines.statevector.gates import Gate, Gates, Word
from qlstm_jax.engines.statevector.registers import (
    AXES,
    INPUTS,
    PARAMETERS,
    VARYING,
    Register,
    Registers,
    Source,
    Words,
)

GATE, UNITARY, CHANNEL, KEEP = range(4)
MINUS = 1 << 30

_Bit = tuple[int, bool]
"""A wire, and whether this is its second bit in a density matrix."""


@dataclass(frozen=True, eq=False)
class Program:
    """What the kernel reads, and what its caller must know."""

    form: Form
    outputs: int
    computed_parameters: tuple[Source, ...]
    computed_inputs: tuple[Source, ...]
    """The numbers that JAX must compute, and hand over after the weights or the inputs."""
    amplitudes: int
    mixed: bool
    """Whether the state is a density matrix."""
    terms: int
    measured: bool
    """Whether the outputs are outcomes' probabilities, and not sums of so many Pauli words."""
    kept: int
    """How many states the way back needs, besides the last."""
    cost: int
    """About how many vector operations one evaluation takes."""


def compile_program(gates: Gates, n_inputs: int, n_weights: int) -> Program:
    """The program of these gates."""
    writer = _Writer(gates, Registers(n_inputs, n_weights))
    for position, gate in enumerate(_joined_channels(gates.gates)):
        if gate is not None:
            writer.add(gate, position)
    return writer.finish(gates.outputs, gates.measured)


def _joined_channels(gates: Sequence[Gate]) -> list[Gate | None]:
    """The gates in their places, with each channel taken into the next if that has its wires."""
    joined: list[Gate | None] = []
    for gate in gates:
        last = joined[-1] if joined else None
        if last and last.kind == gate.kind == "channel" and last.wires == gate.wires:
            gate, joined[-1] = gate._replace(matrix=gate.matrix @ last.matrix), None
        joined.append(gate)
    return joined


def _xor(masks: Iterable[int]) -> int:
    return functools.reduce(operator.xor, masks, 0)


def _places(masks: Sequence[int]) -> Words:
    """A walk through the places that the masks span, as a binary count of the masks."""
    return [len(masks), *itertools.accumulate(masks, operator.xor), 0]


def _in_order(masks: Iterable[int]) -> list[int]:
    """Masks of the same span, whose count goes through memory in order: Gaussian elimination."""
    basis: list[int] = []
    for mask in masks:
        for other in basis:
            mask = min(mask, mask ^ other)
        basis = [*(min(other, other ^ mask) for other in basis), mask]
    return sorted(basis)


class _Writer:
    def __init__(self, gates: Gates, registers: Registers) -> None:
        self.registers = registers
        mixed = any(gate.kind == "channel" for gate in gates.gates)
        self.sides = (False, True) if mixed else (False,)
        prepared = next((gate.wires for gate in gates.gates if gate.kind == "state"), ())
        order = [*prepared, *(wire for wire in gates.wires if wire not in prepared)]
        # The first state's factors: each one's amplitudes, by its wires, the highest bits first.
        zero = registers.constant(1, 0)
        self.factors = {prepared: zero} if prepared else {}
        self.factors |= {(wire,): zero for wire in order[len(prepared) :]}
        self.untouched = set(order[len(prepared) :])
        every = [(wire, side) for side in self.sides for wire in order]
        self.masks = {bit: 1 << i for i, bit in enumerate(reversed(every))}
        self.runs: dict[int, list[tuple[Register, str | None]]] = {wire: [] for wire in order}
        self.steps: list[Words] = []
        self.needs_state = False
        """Whether a gate since the last kept state needs the state for its gradient."""

    def add(self, gate: Gate, position: int) -> None:
        registers, wires = self.registers, gate.wires
        numbers = [registers.number(form, (position, i)) for i, form in enumerate(gate.numbers)]
        if gate.kind == "state":
            self.factors[wires] = registers.gather(numbers)
        elif gate.kind in AXES:
            self.runs[wires[0]].append((registers.rotation(gate.kind, numbers[0]), gate.kind))
        elif gate.kind == "unitary" and len(wires) == 1:
            column = gate.matrix[:, 0] / np.sqrt(np.linalg.det(gate.matrix))
            self.runs[wires[0]].append((registers.constant(*column), None))
        elif gate.kind == "channel":
            self._channel(gate)
        else:
            self._flush(wires)
            for side in self.sides:
                self._entangle(gate, [(wire, side) for wire in wires])

    def _entangle(self, gate: Gate, own: list[_Bit]) -> None:
        masks, first, last = self.masks, own[0], own[-1]
        if gate.kind == "CNOT":
            masks[first] ^= masks[last]
        elif gate.kind == "SWAP":
            masks[first], masks[last] = masks[last], masks[first]
        else:
            self._multiply(UNITARY, gate.matrix.conj() if first[1] else gate.matrix, own)

    def _channel(self, gate: Gate) -> None:
        # With every waiting run applied now, one kept state serves them all.
        self._flush([wire for wire, run in self.runs.items() if run or wire in gate.wires])
        if self.needs_state:
            self.steps.append([KEEP])
            self.needs_state = False
        own = [(wire, side) for side in self.sides for wire in gate.wires]
        self._multiply(CHANNEL, gate.matrix, own)

    def _flush(self, wires: Iterable[int]) -> None:
        """Apply these wires' runs of single-qubit gates."""
        for wire in wires:
            run, self.runs[wire] = self.runs[wire], []
            first = wire in self.untouched
            self.untouched.discard(wire)
            if not run:
                continue
            gate, axes = self.registers.compose(g for g, _ in run), {axis for _, axis in run}
            if first:
                self.factors[wire,] = gate
                continue
            axis = AXES[axes.pop() if len(axes) == 1 else None]
            self.needs_state = True
            for side in self.sides:
                own, bit = self.registers.conjugate(gate, 2) if side else gate, (wire, side)
                self.steps.append([GATE, *self._others([bit]), own, axis, self.masks[bit]])

    def _others(self, own: Sequence[_Bit]) -> Words:
        return _places(_in_order(mask for bit, mask in self.masks.items() if bit not in own))

    def _multiply(self, kind: int, matrix: np.ndarray, own: Sequence[_Bit]) -> None:
        choices = itertools.product(*([0, self.masks[bit]] for bit in own))
        places = list(map(_xor, choices))
        sparse = (self._sparse(m, places) for m in (matrix, matrix.conj().T))
        self.steps.append([kind, *self._others(own), *itertools.chain(*sparse)])

    def _sparse(self, matrix: np.ndarray, places: list[int]) -> Words:
        matrix = np.where(abs(matrix) < 1e-16, 0, matrix)
        changed = np.flatnonzero((matrix != np.eye(len(matrix))).any(axis=1))
        rows: Words = [len(changed)]
        entries: Words = []
        for row in changed:
            columns = np.flatnonzero(matrix[row])
            rows += [places[row], len(columns)]
            for column in columns:
                entries += [places[column], self.registers.constant(matrix[row, column]).offset]
        return rows + entries

    def _product(self, factors: list[tuple[Register, int]]) -> tuple[Register, int]:
        """The Kronecker product of some amplitudes, and its size."""
        if len(factors) < 2:
            return factors[0] if factors else (self.registers.constant(1), 1)
        (a, m), (b, n) = self._halves(factors)
        return self.registers.kron(a, m, b, n), m * n

    def _halves(self, factors: list[tuple[Register, int]]) -> list[tuple[Register, int]]:
        half = len(factors) // 2
        return [self._product(factors[:half]), self._product(factors[half:])]

    def _term(self, output: int, word: Word, factor: float) -> Words:
        masks, letters = self.masks, dict(word)
        if len(self.sides) == 1 and list(letters.values()) == ["Z"]:
            wire = list(masks).index((word[0][0], False))
            return [output, self.registers.constant(factor).offset, wire]
        # P|i⟩ = ± iʸ |i with the X and Y wires flipped⟩, where each Y or Z wire at 1 gives a minus.
        phase = self.registers.constant(factor * 1j ** list(letters.values()).count("Y"))
        flip = _xor(masks[wire, self.sides[-1]] for wire, letter in word if letter != "Z")
        signed = [
            _xor(masks[wire, side] for side in self.sides)
            | MINUS * (letters.get(wire) in ("Y", "Z"))
            for wire in reversed(self.runs)
        ]
        return [output, phase.offset, -1, flip, *_places(signed)]

    def _by_outcome(self, measured: Sequence[int]) -> Words:
        """A walk through the basis states, in which the first measured wire changes last."""
        wires = [*(wire for wire in self.runs if wire not in measured), *reversed(measured)]
        return _places([_xor(self.masks[wire, side] for side in self.sides) for wire in wires])

    def finish(self, outputs: list[dict[Word, float]], measured: Sequence[int]) -> Program:
        registers = self.registers
        self._flush(self.runs)
        factors = [(amplitudes, 2 ** len(wires)) for wires, amplitudes in self.factors.items()]
        if len(self.sides) == 1:
            (a, m), (b, n) = self._halves(factors)
        else:
            a, m = self._product(factors)
            b, n = registers.conjugate(a, m), m
        terms = [self._term(i, *term) for i, words in enumerate(outputs) for term in words.items()]

        sizes, count = registers.sizes, len(outputs) or 2 ** len(measured)
        words: Words = [len(self.masks), len(self.sides) - 1, sum(sizes), sizes[PARAMETERS]]
        words += [sum(sizes[:INPUTS]), sizes[INPUTS], count]
        for section in registers.instructions.values():
            words += [len(section), *itertools.chain(*section)]
        words += [m, n, a, b, len(self.steps), *itertools.chain(*self.steps)]
        words += [*_places(list(self.masks.values())), len(terms), *itertools.chain(*terms)]
        words += self._by_outcome(measured) if measured else []
        passes = 8 * len(self.steps) + len(terms) + 8
        return Program(
            Form(registers.resolve(words), tuple(registers.constants)),
            count,
            tuple(registers.computed[PARAMETERS]),
            tuple(registers.computed[INPUTS]),
            amplitudes=m * n,
            mixed=len(self.sides) > 1,
            terms=len(terms),
            measured=bool(measured),
            kept=self.steps.count([KEEP]),
            cost=30 * len(registers.instructions[VARYING]) + passes * m * n,
        )
