"""A program of gates as the tables that ``kernels/statevector.cuh`` reads.

The program is the CPU's own: see ``cpu/native/program.h``. Here its arithmetic is put into rounds
that threads can share, and its gates into sweeps of up to three. The kernel loops over both, so a
deeper circuit has longer tables and no more code.
"""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from qlstm_jax.engines.library import Form
from qlstm_jax.engines.statevector.program import GATE, MINUS
from qlstm_jax.engines.statevector.registers import OPERATIONS

_ROTATION, _COMPOSE, _KRON = map(OPERATIONS.index, ("rotation", "compose", "kron"))
_APPLIED = _KRON  # which the card has no use for, since it doubles the state by sweeps
_MOST_GATES = 3
_BANKS = 16  # of shared memory, for complex numbers


class _Instruction(NamedTuple):
    operation: int
    m: int
    n: int
    a: int
    b: int
    out: int

    def reads(self) -> set[int]:
        width = 4 if self.operation in (_COMPOSE, _APPLIED) else 1
        return {first + k for first in (self.a, self.b) for k in range(width)}


class _Gate(NamedTuple):
    """A one-qubit gate. Its wire is 1 where a place has an odd number of the bits of ``wire``."""

    register: int
    partner: int
    wire: int

    def commutes(self, other: "_Gate") -> bool:
        return not _odd(self.wire & other.partner) and not _odd(other.wire & self.partner)


def _odd(bits: int) -> bool:
    return bits.bit_count() % 2 == 1


def _scattered(place: int) -> int:
    """A place in shared memory, where high bits change the bank too, so that any wires serve."""
    return place ^ (place >> 4 ^ place >> 8 ^ place >> 12) % _BANKS


def _span(masks: Iterable[int]) -> list[int]:
    """The XOR of the masks that each number's bits pick, for every number in turn."""
    places = [0]
    for mask in masks:
        places += [place ^ mask for place in places]
    return places


def _parity_mask(masks: Sequence[int], counted: Sequence[bool]) -> int:
    """The bits of a place whose parity is that of the counted masks among those that make it."""
    parities = dict(zip(_span(masks), _span(map(int, counted)), strict=True))
    return sum(parities[1 << bit] << bit for bit in range(len(masks)))


def _across_banks(masks: Iterable[int]) -> list[int]:
    """A basis of the masks' span, in which neighbouring threads reach different banks."""
    first, rest, places, banks = list[int](), list[int](), {0}, {0}
    for mask in masks:
        if mask not in places:
            places |= {place ^ mask for place in places}
            (rest if mask % _BANKS in banks else first).append(mask)
            banks |= {bank ^ mask % _BANKS for bank in banks}
    return first + rest


def _listed(rows: Iterable[Iterable[object]]) -> str:
    """The rows as an array's initialiser, with a blank one after them, since none may be empty."""
    return "{" + "".join(f"{{{', '.join(map(str, row))}}},\n" for row in rows) + "{}}"


class Tables:
    """Those of a program without noise. ``words`` is the pool that the others point into."""

    def __init__(self, form: Form) -> None:
        self._program, self._constants = iter(form.codes), form.constants or ()
        self.bits, _, registers, self.parameters, first_input = self._take(5)
        self.inputs, self.outputs = self._take(2)
        self.words: list[int] = np.array(self._constants, np.float32).view(np.int32).tolist()
        self.sweeps: list[list[int]] = []
        self.most_rows = 1
        self._applied: list[int] = []

        sections = [[_Instruction(*self._take(6)) for _ in range(*self._take(1))] for _ in range(2)]
        self._krons = {i.out: i for i in itertools.chain(*sections) if i.operation == _KRON}
        kept = np.ones(registers, int)
        for kron in self._krons.values():
            kept[kron.out : kron.out + 2 * kron.m * kron.n] = 0
        self._renumbered = np.cumsum([0, *kept]).tolist()
        self.registers, self.first_input = self._renumbered[-1], self._renumbered[first_input]

        self._read_first_state()
        self._read_steps()
        self._read_measurement()
        fixed, varying = (self._in_rounds(self._arithmetic(section)) for section in sections)
        applied = (_Instruction(_APPLIED, 0, 0, r, r, k) for k, r in enumerate(self._applied))
        self.sections = fixed, varying, self._in_rounds(i for i in applied if self._moving(i))

    @property
    def sums(self) -> int:
        """How many sums over the state the way back takes: three for each gate."""
        return 3 * len(self._applied)

    def _take(self, count: int) -> list[int]:
        return list(itertools.islice(self._program, count))

    def _take_masks(self) -> list[int]:
        """A walk through some places, as the masks that span them. A sign stays in its bit."""
        moves = self._take(*self._take(1))
        self._take(1)
        masks = map(operator.xor, moves, [0, *moves])
        return [_scattered(mask & ~MINUS) | mask & MINUS for mask in masks]

    def _pooled(self, words: Iterable[int]) -> int:
        start = len(self.words)
        self.words += words
        return start

    def _pooled_places(self, masks: Sequence[int]) -> int:
        """The words for ``PlaceOf``."""
        return self._pooled(_span([*masks, *[0] * 5][:5]) + _span(masks[5:]))

    def _factors(self, register: int, size: int) -> list[tuple[int, int]]:
        """The amplitudes of which these are the Kronecker product, the highest bits first."""
        if kron := self._krons.get(register):
            return self._factors(kron.a, kron.m) + self._factors(kron.b, kron.n)
        return [(self._renumbered[register], size)] if size > 1 else []

    def _read_first_state(self) -> None:
        """The first factor may be any state. Each other is one wire's, and so a gate on its |0⟩."""
        m, n, a, b = self._take(4)
        (self.first_state, self.first_size), *rest = self._factors(a, m) + self._factors(b, n)
        started = [_scattered(1 << bit) for bit in range(len(rest), self.bits)]
        self.first_places = self._pooled_places(started)
        gates = [_Gate(r, _scattered(1 << bit), 0) for bit, (r, _) in enumerate(reversed(rest))]
        while gates:  # the full sweeps come last, where there are the most items
            count = len(gates) % _MOST_GATES or _MOST_GATES
            some, gates = gates[-count:], gates[:-count]
            self._sweep(some, started, grows=True)
            started += [gate.partner for gate in some]

    def _read_steps(self) -> None:
        waiting: list[_Gate] = []
        for _ in range(*self._take(1)):
            (kind,), others = self._take(1), self._take_masks()
            if kind != GATE:
                self._apply(waiting)
                self._sweep([], others, matrices=[self._take_matrix(), self._take_matrix()])
                continue
            register, _, partner = self._take(3)
            wire = _parity_mask([*others, _scattered(partner)], [False] * len(others) + [True])
            gate = _Gate(self._renumbered[register], _scattered(partner), wire)
            if len(waiting) == _MOST_GATES or not all(map(gate.commutes, waiting)):
                self._apply(waiting)
            waiting.append(gate)
        self._apply(waiting)

    def _take_matrix(self) -> int:
        (count,) = self._take(1)
        rows = self._take(2 * count)
        pairs = rows + self._take(2 * sum(rows[1::2]))
        pairs[::2] = map(_scattered, pairs[::2])
        self.most_rows = max(self.most_rows, count)
        return self._pooled([count, *pairs])

    def _apply(self, waiting: list[_Gate]) -> None:
        """Give the waiting gates a sweep, whose items start where all of their wires are 0."""

        def cleared(place: int) -> int:
            partners = (gate.partner for gate in waiting if _odd(gate.wire & place))
            return functools.reduce(operator.xor, partners, place)

        if waiting:
            self._sweep(waiting, [cleared(1 << bit) for bit in range(self.bits)])
        waiting.clear()

    def _sweep(
        self,
        gates: list[_Gate],
        others: list[int],
        grows: bool = False,
        matrices: Sequence[int] = (),
    ) -> None:
        others = _across_banks(others)
        registers, partners = [gate.register for gate in gates], [gate.partner for gate in gates]
        sweep = [len(gates), 2 ** len(others), self._pooled_places(others), int(grows)]
        sweep += [len(self._applied), *[*registers, *matrices, 0, 0][:3], *partners]
        self.sweeps.append(sweep)
        self._applied += registers

    def _read_measurement(self) -> None:
        by_wire = self._take_masks()
        self.terms: list[str] = []
        for _ in range(*self._take(1)):
            output, factor, wire = self._take(3)
            flip, masks = 0, [mask | MINUS * (k == wire) for k, mask in enumerate(by_wire)]
            if wire < 0:
                flip, masks = _scattered(*self._take(1)), self._take_masks()
            signs = _parity_mask([m & ~MINUS for m in masks], [m >= MINUS for m in masks])
            re, im = (f"{part:.9e}f" for part in self._constants[factor : factor + 2])
            self.terms.append(f"TERM({output}, {flip}, {signs}, {re}, {im})")
        measured = operator.length_hint(self._program) > 0
        self.outcomes = self.outputs if measured else 0
        self.by_outcome = self._pooled_places(self._take_masks()) if measured else 0

    def _arithmetic(self, section: list[_Instruction]) -> list[_Instruction]:
        new = self._renumbered
        return [
            i._replace(a=new[i.a], b=new[i.b], out=new[i.out])
            for i in section
            if i.operation != _KRON
        ]

    def _moving(self, instruction: _Instruction) -> set[int]:
        """The registers to whose gradients it adds: all that it reads but the constants."""
        constants = range(self.parameters, self.parameters + len(self._constants))
        return {register for register in instruction.reads() if register not in constants}

    def _in_rounds(self, instructions: Iterable[_Instruction]) -> list[list[_Instruction]]:
        """Each comes after all that wrote or read its operands, so that no two of a round clash."""
        rounds, free_from = defaultdict(list), defaultdict[int, int](int)
        for one in instructions:
            read = self._moving(one)
            turn = max((free_from[register] for register in read), default=0)
            rounds[turn].append(one)
            width = {_ROTATION: 4, _COMPOSE: 4, _APPLIED: 0}.get(one.operation, 1)
            free_from.update(dict.fromkeys([*read, *range(one.out, one.out + width)], turn + 1))
        return [sorted(rounds[turn]) for turn in sorted(rounds)]

    def source(self, **constants: int) -> str:
        """The tables and their constants as CUDA, with some more constants."""
        rounds = list(itertools.chain(*self.sections))
        instructions = list(itertools.chain(*rounds))
        fixed, forward, every = itertools.accumulate(map(len, self.sections))
        constants = {
            "Bits": self.bits,
            "Inputs": self.inputs,
            "Parameters": self.parameters,
            "Constants": len(self._constants),
            "FirstInput": self.first_input,
            "Registers": self.registers,
            "Used": sum({1 << one.operation for one in instructions}),
            "FixedRounds": fixed,
            "ForwardRounds": forward,
            "AllRounds": every,
            "FirstState": self.first_state,
            "FirstSize": self.first_size,
            "FirstPlaces": self.first_places,
            "SweepCount": len(self.sweeps),
            "SweepKinds": sum({1 << sweep[0] for sweep in self.sweeps}),
            "MostRows": self.most_rows,
            "Outcomes": self.outcomes,
            "ByOutcome": self.by_outcome,
        } | constants
        starts = itertools.accumulate(map(len, rounds), initial=0)
        arrays = {
            "int kWords": f"{{{', '.join(map(str, self.words))}}}",
            "int kRounds": f"{{{', '.join(map(str, starts))}}}",
            "Instruction kInstructions": _listed((i.operation, *i[2:]) for i in instructions),
            "Sweep kSweeps": _listed(self.sweeps),
        }
        lines = [f"constexpr int k{name} = {int(value)};" for name, value in constants.items()]
        lines += [f"__device__ const {name}[] = {rows};" for name, rows in arrays.items()]
        return "\n".join(lines)


tables_of = functools.lru_cache(maxsize=64)(Tables)
