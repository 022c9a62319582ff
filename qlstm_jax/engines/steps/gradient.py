"""The way back through a step, derived from its graph.

The way forward keeps the carry and the narrow results of wide maps, and the way back computes the
rest again. It has these further ops:

| op | its arguments | what it does |
|---|---|---|
| ``logistic_slope``, ``tanh_slope`` | a gradient, and the function's value | passes through it |
| ``circuit_gradient`` | a ``circuit``, and a gradient | passes through it, and adds to its own |
| ``outer`` | two vectors | adds their product to the gradient of the matrix in its data |
| ``total`` | a vector | adds it to the gradient of the weights in its data |
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qlstm_jax.engines.steps import graph
from qlstm_jax.engines.steps.graph import Node, apply, gather, ordered

DRIVE, WIDE, NARROW, OUT = range(4)
"""The buffers with a row for each token. The way forward reads the first and writes the others,
and the way back reads them all, but for the output's gradient in place of the output."""


class Walk(NamedTuple):
    """What a kernel does at each step, in one direction of time."""

    carry: tuple[tuple[Node, Node], ...]
    """Each part, and its next value."""
    stores: tuple[tuple[Node, Node], ...]
    """A ``row``, and the value for it."""
    effects: tuple[Node, ...] = ()

    @property
    def roots(self) -> list[Node]:
        return [*self.effects, *(new for _, new in (*self.stores, *self.carry))]

    @property
    def carried(self) -> int:
        return sum(part.size for part, _ in self.carry)

    def nodes(self) -> list[Node]:
        return ordered(self.roots)

    def replaced(self, new: dict[Node, Node]) -> "Walk":
        """With other nodes for its roots."""
        return Walk(
            tuple((part, new[value]) for part, value in self.carry),
            tuple((row, new[value]) for row, value in self.stores),
            tuple(new[effect] for effect in self.effects),
        )


class PostponedOuter(NamedTuple):
    """An ``outer`` that is added one step late. Its last term is the caller's to add."""

    matrix: Node
    rows: Node
    """The part of the last carry of the way back that holds its first vector."""
    columns: Node
    """The part of the first carry of the way forward that is its second."""


def _share(a: Node, b: Node, y: Node) -> Node:
    """The share of a maximum's gradient: all if ``a`` alone is it, and half in a tie."""
    return apply("eq", a, y) / (apply("eq", b, y) + 1)


def _asin_slope(a: Node) -> Node:
    return apply("rsqrt", (a + 1) * (a.like(1) - a))


def _erf_slope(a: Node) -> Node:
    return apply("exp", -(a * a)) * (2 / math.sqrt(math.pi))


def _unless_zero(x: Node, value: Node) -> Node:
    return apply("select", apply("ne", x, 0), x.like(0), value)


# From the result's gradient, the result and the arguments, to each argument's gradient.
_SLOPES: dict[str, Callable[..., Sequence[Node | None]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -(g / b * y)),
    "max": lambda g, y, a, b: (g * _share(a, b, y), g * _share(b, a, y)),
    "min": lambda g, y, a, b: (g * _share(a, b, y), g * _share(b, a, y)),
    "pow": lambda g, y, a, b: (
        g * b * apply("pow", a, b - 1),
        g * _unless_zero(a, y * apply("log", a)),
    ),
    "neg": lambda g, y, a: (-g,),
    "abs": lambda g, y, a: (apply("select", apply("le", a.like(0), a), -g, g),),
    "sqrt": lambda g, y, a: (g * (y.like(0.5) / y),),
    "rsqrt": lambda g, y, a: (g * (y / a * -0.5),),
    "exp": lambda g, y, a: (g * y,),
    "expm1": lambda g, y, a: (g * (y + 1),),
    "log": lambda g, y, a: (g / a,),
    "log1p": lambda g, y, a: (g / (a + 1),),
    "sin": lambda g, y, a: (g * apply("cos", a),),
    "cos": lambda g, y, a: (-(g * apply("sin", a)),),
    "tan": lambda g, y, a: (g * (y * y + 1),),
    "asin": lambda g, y, a: (g * _asin_slope(a),),
    "acos": lambda g, y, a: (-(g * _asin_slope(a)),),
    "atan": lambda g, y, a: (g / (a * a + 1),),
    "tanh": lambda g, y, a: (apply("tanh_slope", g, y),),
    "logistic": lambda g, y, a: (apply("logistic_slope", g, y),),
    "erf": lambda g, y, a: (g * _erf_slope(a),),
    "erfc": lambda g, y, a: (-(g * _erf_slope(a)),),
    "select": lambda g, y, which, no, yes: (
        None,
        apply("select", which, g, 0),
        apply("select", which, 0, g),
    ),
    "with_gradient": lambda g, y, value, taker: (None, g),
    "turn": lambda g, y, a: (graph.turn(g, a.wide),),
}
_FLAT = {"constant", "stop_gradient", "sign", "floor", "lt", "le", "eq", "ne"}


def _plain(old: Node, args: list[Node]) -> Node:
    """The node, without the ops that only steer gradients."""
    return args[0] if old.op in ("stop_gradient", "with_gradient") else graph.rebuilt(old, args)


def _row(buffer: int, start: int, like: Node) -> Node:
    return graph.node("row", (), like.size, like.wide, (buffer, start))


class _Sums:
    """The shares of each node's gradient."""

    def __init__(self) -> None:
        self._whole: dict[Node, Node] = {}
        self._scattered: dict[Node, list[tuple[Node, np.ndarray, np.ndarray]]] = defaultdict(list)

    def add(self, to: Node, share: Node) -> None:
        before = self._whole.get(to)
        if before and share.op == "linear" and len(share.args) == 2:
            self._whole[to] = graph.linear(share.args[0], share.args[1], share.data, before)
        else:
            self._whole[to] = before + share if before else share

    def scatter(self, gathered: Node, share: Node) -> None:
        which, at = gathered.picks
        for number, arg in enumerate(gathered.args):
            self._scattered[arg].append(
                (share, np.flatnonzero(which == number), at[which == number])
            )

    def total(self, of: Node) -> Node | None:
        if scattered := self._scattered.pop(of, None):
            # Each pass gathers one more share of every entry, or else a zero.
            shares = [gather([share], places) for share, places, _ in scattered]
            entries = np.concatenate([at for *_, at in scattered])
            left = np.arange(len(entries))
            while len(left):
                reached, firsts = np.unique(entries[left], return_index=True)
                places = np.full(of.size, len(entries)) + np.arange(of.size)
                places[reached], left = left[firsts], np.delete(left, firsts)
                self.add(of, gather([*shares, of.like(0)], places))
        return self._whole.get(of)


def both_ways(
    carry: Sequence[tuple[Node, Node]], out: Node, drive: Sequence[Node]
) -> tuple[Walk, Walk, tuple[PostponedOuter, ...]]:
    """The two walks of a step whose leaves are constants, ``weights``, its carry and its drive."""
    results = [*(new for _, new in carry), out]
    plain = graph.rewrite([*results, *(part for part, _ in carry)], _plain)

    def recomputed(old: Node, args: list[Node]) -> Node:
        kept = old.op == "carry" or (old.op == "linear" and old.args[1].wide)
        return graph.node("kept", (), old.size, old.wide, plain[old]) if kept else _plain(old, args)

    again = graph.rewrite(plain, recomputed)
    sums = _Sums()
    for part, new in carry:
        sums.add(new, part)
    sums.add(out, _row(OUT, 0, out))
    effects = _pass_back(ordered(results), again, sums)
    back = [(part, sums.total(part) or part.like(0)) for part, _ in carry]
    stores = [(row, sums.total(row) or row.like(0)) for row in drive]

    backward, late = _postponed(Walk(tuple(back), tuple(stores), tuple(effects)), carry, again)

    rows: dict[Node, Node] = {}
    for kept in (one for one in backward.nodes() if one.op == "kept"):
        start = sum(row.size for row in rows.values() if row.wide == kept.wide)
        rows[kept] = _row(WIDE if kept.wide else NARROW, start, kept)
    final = graph.rewrite(backward.roots, lambda old, args: rows.get(old) or _plain(old, args))
    keeps = [(row, kept.data) for kept, row in rows.items()]
    forward = Walk(tuple(carry), ((_row(OUT, 0, out), out),)).replaced(plain)
    return forward._replace(stores=(*keeps, *forward.stores)), backward.replaced(final), late


def _postponed(
    backward: Walk, carry: Sequence[tuple[Node, Node]], again: dict[Node, Node]
) -> tuple[Walk, tuple[PostponedOuter, ...]]:
    """A wide part of the carry that only maps read, as an LSTM's h, need not be kept.

    The step before computes it again, so its outer products can wait for that.
    """
    late = []
    for part, new in (pair for pair in carry if pair[0].wide):
        waiting = [e for e in backward.effects if e.op == "outer" and e.args[1] is again[part]]
        rest = backward._replace(effects=tuple(e for e in backward.effects if e not in waiting))
        if again[part] in ordered([*rest.roots, *(e.args[0] for e in waiting), again[new]]):
            continue
        for effect in waiting:
            held = graph.node("carry", (), effect.args[0].size, False, rest.carried)
            product = graph.node("outer", (held, again[new]), 0, True, effect.data)
            rest = Walk(
                (*rest.carry, (held, effect.args[0])), rest.stores, (product, *rest.effects)
            )
            late.append(PostponedOuter(effect.data[0], held, part))
        backward = rest
    return backward, tuple(late)


def _pass_back(nodes: list[Node], again: dict[Node, Node], sums: _Sums) -> list[Node]:
    """Pass the gradients back to the leaves, and return what is done to the weights' own."""
    moving: set[Node] = set()
    for one in nodes:
        leaf = one.op in ("carry", "row", "circuit") or (one.op == "weights" and one.data[1])
        if leaf or (one.op not in _FLAT and moving.intersection(one.args)):
            moving.add(one)

    effects = []
    for one in reversed(nodes):
        if one not in moving or one.op in ("carry", "row") or not (g := sums.total(one)):
            continue
        args = [again[arg] for arg in one.args]
        if one.op == "weights":
            effects.append(graph.node("total", [g], 0, one.wide, one))
        elif one.op == "gather":
            sums.scatter(one, g)
        elif one.op == "circuit":
            effects.append(
                graph.node("circuit_gradient", (again[one], g), args[0].size, False, one.data)
            )
            sums.add(one.args[0], effects[-1])
        elif one.op == "linear":
            matrix, vector, *offset = one.args
            # A wide bias takes its gradient in the same pass as its matrix.
            bias = next((b for b in offset if b.op == "weights" and b.wide and b in moving), None)
            if matrix in moving:
                pair = (args[1], g) if one.data else (g, args[1])
                effects.append(graph.node("outer", pair, 0, matrix.wide, (matrix, bias)))
            if offset and not (bias and matrix in moving):
                sums.add(offset[0], g)
            sums.add(vector, graph.linear(matrix, g, not one.data))
        else:
            for arg, share in zip(one.args, _SLOPES[one.op](g, again[one], *args), strict=True):
                if share:
                    sums.add(arg, share)
    return effects
