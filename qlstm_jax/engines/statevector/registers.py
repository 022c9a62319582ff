"""The part of a program that computes its gates: see ``cpu/native/program.h``."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from qlstm_jax.circuits.dependence import ARITHMETIC, Form

OPERATIONS = ("copy", *ARITHMETIC, "rotation", "compose", "kron")
AXES = {None: 0, "Z": 1, "Y": 2, "X": 3}

# The registers' sections, in order. What is fixed follows from the parameters and constants.
PARAMETERS, CONSTANTS, FIXED, INPUTS, VARYING = range(5)


class Register(NamedTuple):
    """A register, or the first of several, before the sections' sizes are known."""

    section: int
    offset: int

    @property
    def varies(self) -> bool:
        return self.section >= INPUTS

    def plus(self, count: int) -> "Register":
        return Register(self.section, self.offset + count)


Words = list[int | Register]
Source = tuple[int, int]
"""A gate's position, and which of its numbers."""


class Registers:
    """Hands out registers, and lists the instructions that fill them."""

    def __init__(self, n_inputs: int, n_weights: int) -> None:
        self.sizes = [n_weights, 0, 0, n_inputs, 0]
        self.constants: list[float] = []
        self.instructions: dict[int, list[Words]] = {FIXED: [], VARYING: []}
        self.computed: dict[int, list[Source]] = {PARAMETERS: [], INPUTS: []}
        """The numbers that JAX must compute, and hand over after the weights or the inputs."""
        self._found: dict[Form, Register] = {}
        self._constants: dict[tuple[float, ...], Register] = {}
        self._results: dict[tuple[int | Register, ...], Register] = {}

    def _take(self, section: int, count: int) -> Register:
        self.sizes[section] += count
        return Register(section, self.sizes[section] - count)

    def constant(self, *values: complex) -> Register:
        """Registers that hold these complex numbers."""
        parts = tuple(np.array(values, complex).view(float).tolist())
        if parts not in self._constants:
            self._constants[parts] = self._take(CONSTANTS, len(parts))
            self.constants += parts
        return self._constants[parts]

    def number(self, form: Form, source: Source) -> Register:
        """The register of one of a gate's numbers."""
        if form.operation is None:
            section = INPUTS if form.inputs else PARAMETERS
            self.computed[section].append(source)
            return self._take(section, 1)
        waiting = [form]  # not by recursion, because a long sum is a deep tree
        while waiting:
            if missing := [part for part in waiting[-1].operands if part not in self._found]:
                waiting += missing
            else:
                ready = waiting.pop()
                self._found[ready] = self._compute(ready)
        return self._found[form]

    def _compute(self, form: Form) -> Register:
        if form.value is not None:
            return self.constant(form.value)
        if form.operation in ("input", "weight"):
            return Register(INPUTS if form.operation == "input" else PARAMETERS, form.index)
        operands = [self._found[operand] for operand in form.operands]
        return self._result(str(form.operation), 1, operands[0], operands[-1])

    def _result(
        self, operation: str, size: int, a: Register, b: Register, m: int = 0, n: int = 0
    ) -> Register:
        key = OPERATIONS.index(operation), m, n, a, b
        if key not in self._results:
            section = VARYING if a.varies or b.varies else FIXED
            self._results[key] = self._take(section, size)
            self.instructions[section].append([*key, self._results[key]])
        return self._results[key]

    def rotation(self, axis: str, angle: Register) -> Register:
        """The gate that turns about X, Y or Z."""
        return self._result("rotation", 4, angle, angle, n=AXES[axis])

    def compose(self, gates: Iterable[Register]) -> Register:
        """One gate that does as these do in turn. Fixed neighbours are joined first, and once."""
        joined: list[Register] = []
        for gate in gates:
            if joined and not gate.varies and not joined[-1].varies:
                gate = self._result("compose", 4, gate, joined.pop())
            joined.append(gate)
        product = joined[0]
        for gate in joined[1:]:
            product = self._result("compose", 4, gate, product)
        return product

    def kron(self, a: Register, m: int, b: Register, n: int) -> Register:
        """The Kronecker product of m amplitudes and n."""
        return self._result("kron", 2 * m * n, a, b, m, n)

    def gather(self, parts: Sequence[Register], conjugate: bool = False) -> Register:
        """Complex numbers side by side, from their real and imaginary parts in turn."""
        section = VARYING if any(part.varies for part in parts) else FIXED
        first = self._take(section, len(parts))
        for i, part in enumerate(parts):
            operation = OPERATIONS.index("neg" if conjugate and i % 2 else "copy")
            self.instructions[section].append([operation, 0, 0, part, part, first.plus(i)])
        return first

    def conjugate(self, first: Register, count: int) -> Register:
        """The conjugates of some complex numbers."""
        return self.gather([first.plus(i) for i in range(2 * count)], conjugate=True)

    def resolve(self, words: Words) -> tuple[int, ...]:
        """The words with a number for each register, once no more will be handed out."""
        starts = np.cumsum([0, *self.sizes]).tolist()
        return tuple(starts[w.section] + w.offset if isinstance(w, Register) else w for w in words)
