"""A step's walks as the instructions that ``native/step.h`` describes."""

import functools
from collections import Counter
from typing import NamedTuple

from qlstm_jax.engines.steps import graph
from qlstm_jax.engines.steps.gradient import DRIVE, OUT, Walk
from qlstm_jax.engines.steps.graph import Node
from qlstm_jax.engines.steps.program import Program

_NAMES = """
    copy neg abs sign floor sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan tanh logistic
    erf erfc add sub mul div max min pow lt le eq ne tanh_slope logistic_slope select mul_add
    mul_tanh_slope mul_logistic_slope
    constant weights load store turn dots combine biased outer total circuit circuit_gradient
"""
_OPS = {name: number for number, name in enumerate(_NAMES.split())}
_FIELDS = "out", "a", "b", "c", "n", "m"
_NONE = -1


class Code(NamedTuple):
    words: tuple[int, ...]
    constants: tuple[float, ...]


@functools.lru_cache(maxsize=128)
def assemble(program: Program, backward: bool) -> Code:
    """The words and constants for one direction."""
    walk = _joined(program.backward if backward else program.forward)
    # The way back has one more buffer, for the drive's gradient.
    widths = [*program.widths, program.widths[DRIVE]] if backward else program.widths
    listing = _Listing(walk, program.width, len(widths) - 1)
    wide, narrow = program.weights
    words = [program.width, listing.tiles, listing.narrow, wide // max(program.width, 1), narrow]
    words += [walk.carried, OUT + 1 if backward else DRIVE + 1, len(widths), *widths]
    carry = [(part.wide, listing.homes[part], part.data, part.size) for part, _ in walk.carry]
    for items in (carry, listing.once, listing.each):
        words += [len(items), *(int(word) for item in items for word in item)]
    return Code(tuple(words), tuple(listing.constants))


def _joined(walk: Walk) -> Walk:
    """The walk with some pairs of operations as one, which spares a pass through memory."""
    uses = Counter([*(arg for one in walk.nodes() for arg in one.args), *walk.roots])

    def join(old: Node, args: list[Node]) -> Node:
        def alone(place: int, op: str) -> bool:
            return args[place].op == op and uses[old.args[place]] == 1

        op, data = old.op, old.data
        if op in ("tanh", "logistic") and old.wide and alone(0, "linear"):
            op, args, data = "activated", [*args[0].args], op
        elif op in ("add", "tanh_slope", "logistic_slope") and alone(0, "mul"):
            op, args = f"mul_{op}", [*args[0].args, args[1]]
        elif op == "add" and alone(1, "mul"):
            op, args = "mul_add", [*args[1].args, args[0]]
        return graph.node(op, args, old.size, old.wide, data, old.reads)

    return walk.replaced(graph.rewrite(walk.roots, join))


def _vectors(one: Node) -> tuple[Node, ...]:
    """The arguments that must be in memory as values. A map reads its weights where they are."""
    if one.op not in ("linear", "activated"):
        return one.args
    _, vector, *offset = one.args
    return (vector,) if _biased(one) else (vector, *offset)


def _biased(one: Node) -> bool:
    return one.wide and one.args[-1].op == "weights" and len(one.args) == 3


class _Listing:
    """A tile is used again once its value is dead, so that few are in the cache at a time."""

    def __init__(self, walk: Walk, width: int, last_buffer: int) -> None:
        self.once: list[tuple[int, ...]] = []
        self.each: list[tuple[int, ...]] = []
        self.constants: list[float] = []
        self.tiles = self.narrow = 0
        self._width, self._free = width, list[int]()
        self.homes = {part: self._fresh(part) for part, _ in walk.carry}
        self._places = dict(self.homes)
        # A value that is only read, or that two parts become, must not be moved over another.
        nexts = [
            graph.node("copy", [new], new.size, new.wide, part.data)
            if new.op in ("carry", "gather", "constant", "weights")
            or any(new is other for _, other in walk.carry[:k])
            else new
            for k, (part, new) in enumerate(walk.carry)
        ]
        self._wanted = dict(zip(nexts, self.homes.values(), strict=True))
        stores = [
            graph.node(
                "store", [value], row.size, row.wide, (row.data[0] or last_buffer, row.data[1])
            )
            for row, value in walk.stores
        ]
        nodes = _scheduled([*stores, *walk.effects], nexts)
        self._uses = Counter([*(arg for one in nodes for arg in _vectors(one)), *nexts])
        self._free += [
            home for part, home in self.homes.items() if part.wide and not self._uses[part]
        ]
        for one in nodes:
            self._emit(one)
        for new, home in self._wanted.items():
            if self._places[new] != home:
                self._add("copy", new.wide, home, *[self._places[new]] * 3, new.size)

    def _fresh(self, one: Node) -> int:
        if one.wide:
            self.tiles += 1
            return self.tiles - 1
        self.narrow += one.size
        return self.narrow - one.size

    def _result(self, one: Node) -> int:
        """A place for a new value. The tile of a part of the carry is for its next value alone."""
        usable = [tile for tile in self._free if tile not in self._wide_homes]
        if self._wanted.get(one) in self._free and one.wide:
            usable = [self._wanted[one]]
        if one.wide and usable:
            self._free.remove(usable[-1])
        self._places[one] = usable[-1] if one.wide and usable else self._fresh(one)
        return self._places[one]

    @property
    def _wide_homes(self) -> list[int]:
        return [home for part, home in self.homes.items() if part.wide]

    def _add(self, op: str, wide: bool, *fields: int, once: bool = False) -> None:
        unused = [0] * (len(_FIELDS) - len(fields))
        instructions = self.once if once else self.each
        instructions.append((_OPS[op], wide, *fields, *unused))

    def _row(self, weights: Node) -> int:
        return int(weights.data[0]) // (self._width if weights.wide else 1)

    def _emit(self, one: Node) -> None:
        op, wide, size = one.op, one.wide, one.size
        if op == "carry":
            return
        if op in ("constant", "weights"):
            self._places[one] = self._fresh(one)
            source = self._row(one) if op == "weights" else len(self.constants)
            if op == "constant":
                self.constants.append(one.data)
            return self._add(op, wide, self._places[one], source, 0, 0, size, once=True)
        args = [self._places[arg] for arg in _vectors(one)]
        for arg in _vectors(one):
            self._uses[arg] -= 1
            if arg.wide and not self._uses[arg] and arg.op not in ("constant", "weights"):
                self._free.append(self._places[arg])

        if op == "gather":
            self._gather(one)
        elif op == "row":
            self._add("load", wide, self._result(one), 0, *one.data, size)
        elif op == "store":
            self._add(op, wide, 0, args[0], *one.data, size)
        elif op in ("linear", "activated"):
            self._map(one, args)
        elif op == "outer":
            (matrix, bias), (left, right) = one.data, one.args
            fields = args[0], self._row(matrix), args[1], left.size, right.size
            self._add(op, wide, self._row(bias) if bias else _NONE, *fields)
        elif op == "total":
            self._add(op, wide, 0, args[0], self._row(one.data), 0, one.args[0].size)
        elif op in ("circuit", "circuit_gradient"):
            self._add(op, False, self._result(one), args[-1], *one.data)
        else:
            self._add(op, wide, self._result(one), *(args * 3)[:3], size)

    def _gather(self, one: Node) -> None:
        slices = [(self._places[arg] + first, count) for arg, first, count in graph.runs(one)]
        place = self._places[one] = slices[0][0] if len(slices) == 1 else self._fresh(one)
        for source, count in slices if len(slices) > 1 else ():
            self._add("copy", False, place, *[source] * 3, count)
            place += count

    def _map(self, one: Node, args: list[int]) -> None:
        matrix, vector = one.args[:2]
        offset = self._row(one.args[2]) if _biased(one) else args[1] if args[1:] else _NONE
        if one.wide:
            activation = _OPS[one.data if one.op == "activated" else "copy"]
            op, sizes = "biased" if _biased(one) else "combine", (vector.size, activation)
        elif one.data:
            op, sizes = "combine", (vector.size, one.size)
        else:
            op, sizes = "dots", (one.size, vector.size)
        self._add(op, matrix.wide, self._result(one), args[0], self._row(matrix), offset, *sizes)


def _scheduled(effects: list[Node], results: list[Node]) -> list[Node]:
    """Each node after its arguments. What needs no new tile comes as soon as it can."""
    needed = graph.ordered([*results, *effects], args=_vectors)
    done: dict[Node, None] = {}
    eager = [one for one in needed if one.args and (one in effects or not one.wide)]
    eager = [one for one in eager if one.op != "store" or one.args[0].op != "carry"]
    for one in (*(one for one in effects if one not in eager), *needed):
        done.update(dict.fromkeys(graph.ordered([one], done.__contains__, _vectors)))
        for waiting in eager if one.wide else ():
            if all(arg in done for arg in _vectors(waiting)):
                done[waiting] = None
    return list(done)
