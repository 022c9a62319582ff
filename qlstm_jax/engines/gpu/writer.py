"""A step's walks as CUDA, between the pieces in ``kernels/``.

A block of threads walks one sequence. Each thread has a few units of every wide vector and all of
every narrow one, in registers. A circuit's calls run four at a time.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from qlstm_jax.engines.gpu.sizes import GROUPS
from qlstm_jax.engines.steps import graph
from qlstm_jax.engines.steps.gradient import DRIVE, NARROW, OUT, WIDE, Walk
from qlstm_jax.engines.steps.graph import Node
from qlstm_jax.engines.steps.program import Program

_AS_IN_C = "floor sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan tanh erf erfc"
_EXPRESSIONS = {
    **{name: name + "f({0})" for name in _AS_IN_C.split()},
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "max": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "min": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "pow": "powf({0}, {1})",
    "neg": "-{0}",
    "abs": "fabsf({0})",
    "sign": "{0} > 0.0f ? 1.0f : {0} < 0.0f ? -1.0f : {0}",
    "lt": "float({0} < {1})",
    "le": "float({0} <= {1})",
    "eq": "float({0} == {1})",
    "ne": "float({0} != {1})",
    "select": "{0} != 0.0f ? {2} : {1}",
    "logistic": "__fdividef(1.0f, 1.0f + __expf(-{0}))",
    "logistic_slope": "{0} * {1} * (1.0f - {1})",
    "tanh_slope": "{0} * (1.0f - {1} * {1})",
}
_READ = {DRIVE: "drive", WIDE: "kept_wide", NARROW: "kept_narrow", OUT: "out"}
_SUMMED = 8 * GROUPS


class Quartet(NamedTuple):
    """Up to four calls of a bank's circuit."""

    bank: int
    first: int
    calls: int
    inputs: int
    outputs: int


def quartets(program: Program) -> list[Quartet]:
    """Those of every circuit in the step."""
    return [q for one in program.forward.nodes() if one.op == "circuit" for q in _quartets(one)]


def _quartets(circuit: Node) -> list[Quartet]:
    bank, first, count = circuit.data
    sizes = circuit.args[0].size // count, circuit.size // count
    starts = range(0, count, GROUPS)
    return [Quartet(bank, first + k, min(GROUPS, count - k), *sizes) for k in starts]


def write(program: Program) -> str:
    """The classes that ``kernels/recurrence.cu`` walks with. Quartet q is in namespace q``q``."""
    return "\n".join(_Writer(program, backward).text for backward in (False, True))


_CLASS = """
struct {name} : Weighed<{back}> {{
static constexpr int kCarried = {carried};
{members}
QLSTM_INLINE {name}(const float* coefficients, float* dcoefficients) : Weighed(){opened} {{}}
QLSTM_INLINE void Enter(const float* carry) {{ {enter} }}
QLSTM_INLINE void Leave(float* carry) {{ {leave} }}
QLSTM_INLINE void Fetch(const {arguments}& a, Index row) {{ {fetch} }}
QLSTM_INLINE void Run(const {arguments}& a, Index row, Index next, Index far, Token token) {{
{step}
}}
QLSTM_INLINE void CloseCircuits() {{ {close} }}
}};"""


class _Writer:
    """The carry and the rows that a step reads are members of its class; the rest are locals."""

    def __init__(self, program: Program, backward: bool) -> None:
        self._program, self._quartets = program, quartets(program)
        self._lines: list[str] = []
        self._pending: list[Node] = []
        walk = program.backward if backward else program.forward
        parts = [part for part, _ in walk.carry]
        nodes = graph.ordered([*walk.roots, *parts])
        names = self._names = {one: f"v{number}" for number, one in enumerate(nodes)}
        rows = [one for one in nodes if one.op == "row"]
        self._step(walk, nodes, rows)

        members, opened = [f"{self._type(one)} {names[one]};" for one in (*parts, *rows)], ""
        for q in range(count := len(self._quartets)):
            held = f"q{q}::CircuitsBack::kMostHeld" if backward else 96 // count
            members += [f"q{q}::Circuits<{held}> circuits{q};"]
            opened += f", circuits{q}(coefficients + q{q}::kBefore)"
            if backward:
                members += [f"q{q}::CircuitsBack back{q};"]
                opened += f", back{q}(dcoefficients + q{q}::kBefore)"
        self.text = _CLASS.format(
            name="StepBack" if backward else "Step",
            arguments="Backward" if backward else "Forward",
            back=str(backward).lower(),
            carried=walk.carried,
            members="\n".join(members),
            opened=opened,
            enter=" ".join(f"Load({names[part]}, carry + {part.data});" for part in parts),
            leave=" ".join(f"Store(carry + {part.data}, {names[part]});" for part in parts),
            fetch=" ".join(f"Load({names[row]}, {self._at(row, 'row')});" for row in rows),
            step="\n".join(self._lines),
            close=" ".join(f"back{q}.Close();" for q in range(count)) if backward else "",
        )

    @staticmethod
    def _type(one: Node) -> str:
        return "Wide" if one.wide else f"Narrow<{one.size}>"

    def _at(self, row: Node, index: str, written: bool = False) -> str:
        buffer, start = row.data
        name = "ddrive" if written and buffer == DRIVE else _READ[buffer]
        return f"a.{name} + {index} * {self._program.widths[buffer]} + {start}"

    def _entry(self, one: Node, index: object) -> str:
        """A narrow vector's entry, or a thread's unit of a wide one."""
        if one.op == "constant":
            return f"__int_as_float({np.float32(one.data).view(np.int32)})"
        if one.op == "weights":
            return f"{'wide' if one.wide else 'narrow'}[{self._place(one, index)}]"
        if one in self._pending:
            self._add_up()
        return f"{self._names[one]}[{index}]"

    def _place(self, weights: Node, index: object, row: object = 0) -> str:
        if weights.wide:
            return f"({weights.data[0] // self._program.width} + {row}) * kUnits + {index}"
        return f"{weights.data[0]} + {index}"

    def _each(self, one: Node, statement: str) -> None:
        self._lines.append(f"{'FOR_UNITS(u)' if one.wide else f'FOR(u, {one.size})'} {statement}")

    def _whole(self, one: Node) -> str:
        """A variable that holds the vector."""
        if one.op not in ("constant", "weights"):
            self._entry(one, 0)
            return self._names[one]
        self._lines.append(f"{self._type(one)} {(name := f'w{len(self._lines)}')};")
        self._each(one, f"{name}[u] = {self._entry(one, 'u')};")
        return name

    def _step(self, walk: Walk, nodes: list[Node], rows: list[Node]) -> None:
        self._lines += [f"Prefetch({self._names[r]}, {self._at(r, 'far')});" for r in rows]
        for one in nodes:
            if one.op not in ("constant", "weights", "carry", "row"):
                if one.size > 0:
                    self._lines.append(f"{self._type(one)} {self._names[one]};")
                self._emit(one)
            for row in (row for row, value in walk.stores if value is one):
                store = f"Store({self._at(row, 'row', written=True)}, {self._whole(one)});"
                only_for_gradient = row.data[0] in (WIDE, NARROW)
                self._lines.append(f"if (a.keeps) {store}" if only_for_gradient else store)
        for k, (_, new) in enumerate(walk.carry):
            self._lines.append(f"const auto new{k} = {self._whole(new)};")
        self._lines += [f"{self._names[part]} = new{k};" for k, (part, _) in enumerate(walk.carry)]
        for row in rows:  # the next step's takes its registers as soon as they are free
            name = self._names[row]
            last = max(k for k, line in enumerate(self._lines) if re.search(rf"\b{name}\b", line))
            self._lines.insert(last + 1, f"Load({name}, {self._at(row, 'next')});")

    def _emit(self, one: Node) -> None:
        name, op = self._names[one], one.op
        if op in _EXPRESSIONS:
            expression = _EXPRESSIONS[op].format(*(self._entry(arg, "u") for arg in one.args))
            self._each(one, f"{name}[u] = {expression};")
        elif op == "gather":
            entries = [self._entry(one.args[which], at) for which, at in one.picks.T]
            self._lines.append(f"{name} = {{{{{', '.join(entries)}}}}};")
        elif op == "turn":
            self._lines.append(f"Turn({name}, {self._whole(one.args[0])});")
        elif op == "linear":
            self._linear(one)
        elif op == "outer":
            (matrix, bias), (left, right) = one.data, one.args
            place = self._place(matrix, "u" if one.wide else f"k * {right.size} + u", "k")
            self._accumulate(right, place, f"FOR(k, {left.size})", self._entry(left, "k"))
            if bias:
                self._accumulate(right, self._place(bias, "u"))
        elif op == "total":
            self._accumulate(one.args[0], self._place(one.data, "u"))
        else:
            self._circuit(one)

    def _accumulate(self, vector: Node, place: str, loop: str = "", factor: str = "1.0f") -> None:
        sums = "dwide" if vector.wide else "dnarrow"
        self._each(vector, f"{loop} {sums}.Add({place}, {factor}, {self._entry(vector, 'u')});")

    def _linear(self, one: Node) -> None:
        (matrix, vector, *offset), name = one.args, self._names[one]
        if vector.wide:  # a sum over the threads, which waits until its result is needed
            self._entry(one.args[-1], 0)
            return self._pending.append(one)
        first = self._entry(offset[0], "u") if offset else "0.0f"
        within = f"k * {one.size} + u" if one.data else f"u * {vector.size} + k"
        weight = (
            f"wide[{self._place(matrix, 'u', 'k')}]" if one.wide else self._entry(matrix, within)
        )
        product = f"{name}[u] += {self._entry(vector, 'k')} * {weight};"
        self._each(one, f"{{ {name}[u] = {first}; FOR(k, {vector.size}) {product} }}")

    def _add_up(self) -> None:
        """All the maps from wide vectors that are waiting, in as few sums as hold them."""
        entries = [(one, k) for one in self._pending for k in range(one.size)]
        self._pending = []
        for first in range(0, len(entries), _SUMMED):
            some = entries[first : first + _SUMMED]
            each, products, results = math.ceil(len(some) / GROUPS), "", ""
            for place, (one, k) in enumerate(some):
                (matrix, vector, *offset), (group, item) = one.args, divmod(place, each)
                product = f"wide[{self._place(matrix, 'u', k)}] * {self._entry(vector, 'u')}"
                products += f"terms[{group}][{item}] += {product};\n"
                added = "".join(f" + {self._entry(other, k)}" for other in offset)
                results += f"{self._names[one]}[{k}] = From(sum, {8 * group + item}){added};\n"
            self._lines.append(
                f"{{ float terms[kGroups][{each}] = {{}};\n"
                f"FOR_UNITS(u) if (HasUnit(u)) {{\n{products}}}\n"
                f"const float sum = adder.Sum(terms);\n{results}}}"
            )

    def _circuit(self, one: Node) -> None:
        backward, given = one.op == "circuit_gradient", self._whole(one.args[-1])
        for quartet in _quartets(one.args[0] if backward else one):
            number, skipped = self._quartets.index(quartet), quartet.first - one.data[1]
            circuits = f"back{number}, circuits{number}" if backward else f"circuits{number}"
            function = (
                f"q{number}::{'Backward' if backward else 'Run'}Calls<{skipped}, {quartet.calls}>"
            )
            shots = f"Shots(a, token, q{number}::kKey, q{number}::kValues)"
            self._lines.append(f"{function}({circuits}, {shots}, {given}, {self._names[one]});")
