"""From a traced step to its graph.

Every entry of every value has a number. An equation that only moves entries, such as a slice or a
join, moves their numbers and costs nothing. The graph is built backwards, by asking for the entries
with some numbers. So one map for four gates, cut in four, becomes four maps of the wide size, and a
map of ``concatenate([x, h])`` becomes one of x, outside the loop, and one of h.
"""

import bisect
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jaxtyping import Int

from qlstm_jax.circuits.dependence import MOVES
from qlstm_jax.engines.steps import graph
from qlstm_jax.engines.steps.graph import ELEMENTWISE, Node, apply, constant, gather, turn
from qlstm_jax.engines.steps.tracing import Equation, Reads, Step, Unfusable, Value, inline
from qlstm_jax.engines.twins import of_some

Numbers = Int[np.ndarray, "..."]

MOST_ROWS = 64
"""A map between the wide size and more numbers than this is better left to XLA."""
_MOST_CLASSICAL = 16
"""So is one from the wide size to itself beyond this, if the loop has no circuit to gain on."""
_MOST_NARROW_WEIGHTS, _MOST_WEIGHTS, _MOST_VECTORS = 4096, 2**22, 4000

_with_gradient_p = Primitive("with_gradient")


def _power(x: Node, y: int) -> Node:
    if y <= 0:
        return x.like(1) / _power(x, -y) if y else x.like(1)
    if y == 1:
        return x
    half = _power(x * x, y // 2)
    return half * x if y % 2 else half


_COMPOSED: dict[str, Callable[..., Node]] = {
    "add_any": lambda a, b: a + b,
    "and": lambda a, b: a * b,
    "convert_element_type": lambda x: x,
    "exp2": lambda x: apply("exp", x * math.log(2)),
    "ge": lambda a, b: apply("le", b, a),
    "gt": lambda a, b: apply("lt", b, a),
    "is_finite": lambda x: apply("lt", apply("abs", x), math.inf),
    "not": lambda x: x.like(1) - x,
    "one_minus_square": lambda x: (x + 1) * (x.like(1) - x),
    "or": lambda a, b: apply("max", a, b),
    "select_n": lambda which, no, yes: apply("select", which, no, yes),
    "square": lambda x: x * x,
    "stop_gradient": lambda x: apply("stop_gradient", x),
    "with_gradient": lambda value, taker: apply("with_gradient", value, taker),
    "xor": lambda a, b: apply("ne", a, b),
}
_SUMS = {"reduce_sum": "add", "reduce_prod": "mul", "reduce_max": "max", "reduce_min": "min"}


class Lowering:
    """``carry`` and ``results`` are the step's, and a ``given`` node's data index ``given``.

    ``width`` is the wide size, or 0. Each bank's inputs are multiplied by its ``scales``.
    """

    def __init__(self, step: Step, width: int, scales: Sequence[Sequence[float]] = ()) -> None:
        self._step, self._width, self._scales = step, width, scales
        self._dtype = step.results[-1].aval.dtype
        self.given: list[Value] = []
        self._bases: list[Value] = []
        self._starts = [0]
        self._numbered: dict[Value, Numbers] = {}
        self._vectors: dict[bytes, Node] = {}
        self._whole: dict[Value, Node] = {}
        start = 0
        for part in step.carry:
            self._whole[part] = graph.node("carry", (), part.size, part.size == width, start)
            start += part.size
        self.carry = list(self._whole.values())
        try:
            self.results = [self._vector(self._numbers(v).ravel()) for v in step.results]
        except RecursionError:
            raise Unfusable("the step is too long") from None

    def _numbers(self, value: Value) -> Numbers:
        if value in self._numbered:
            return self._numbered[value]
        equation = value.equation
        name = equation.primitive.name if equation else ""
        if not value.size:
            numbers: Any = np.zeros(value.aval.shape, int)
        elif equation and name in MOVES:
            moved = MOVES[name](*map(self._numbers, equation.inputs), **equation.params)
            numbers = moved[equation.outputs.index(value)] if isinstance(moved, list) else moved
        elif equation and name == "convert_element_type" and self._same(equation):
            numbers = self._numbers(equation.inputs[0])
        elif equation and name == "custom_jvp_call" and value.reads == Reads.CARRY:
            numbers = self._numbers(_opened(equation, equation.outputs.index(value)))
        else:
            numbers = self._starts[-1] + np.arange(value.size).reshape(value.aval.shape)
            self._bases.append(value)
            self._starts.append(self._starts[-1] + value.size)
        return self._numbered.setdefault(value, np.asarray(numbers))

    def _same(self, conversion: Equation) -> bool:
        """Whether the loop, which holds everything in one float type, has nothing to convert."""
        (before,), (after,) = conversion.inputs, conversion.outputs
        exact = before.reads < Reads.CARRY or before.aval.dtype in (bool, self._dtype)
        return exact and after.aval.dtype == self._dtype and before.aval.dtype.kind in "bif"

    def _parts(self, numbers: Numbers) -> list[tuple[Value, Numbers]]:
        """The values that hold these entries, each with the places that its entries have here."""
        owners = np.searchsorted(self._starts, numbers, side="right") - 1
        return [(self._bases[k], np.flatnonzero(owners == k)) for k in np.unique(owners)]

    def _vector(self, numbers: Numbers) -> Node:
        """The entries with these numbers."""
        key = numbers.astype(np.int64).tobytes()
        if key in self._vectors:
            return self._vectors[key]
        if len(self._vectors) > _MOST_VECTORS:
            raise Unfusable("the step is too long")
        (base, _), *others = parts = self._parts(numbers)
        distinct, repeats = np.unique(numbers, return_inverse=True)
        if others:
            pieces = [self._vector(numbers[places]) for _, places in parts]
            vector = gather(pieces, np.argsort(np.concatenate([places for _, places in parts])))
        elif len(distinct) == 1 < len(numbers) == self._width and base.reads == Reads.CARRY:
            vector = graph.linear(constant(1, self._width, True), self._vector(distinct), True)
        elif len(distinct) < len(numbers):
            vector = gather([self._vector(distinct)], repeats)
        else:
            first = self._starts[bisect.bisect(self._starts, numbers[0]) - 1]
            vector = self._entries(base, numbers - first)
        return self._vectors.setdefault(key, turn(vector, len(numbers) == self._width))

    def _entries(self, value: Value, at: Numbers) -> Node:
        equation, looped = value.equation, value.reads == Reads.CARRY
        name = equation.primitive.name if equation else "a carry"
        kinds = (bool, self._dtype) if looped else (bool, "int32", "int64", "float32", "float64")
        if value.aval.dtype not in kinds:
            raise Unfusable(f"the step has {name} in {value.aval.dtype} beside {self._dtype}")
        if value.constant is not None and value.size == 1:
            return constant(np.asarray(value.constant).item(), 1)
        if not looped and value not in self._whole:
            reads = max(value.reads, Reads.WEIGHTS)
            self._whole[value] = graph.node("given", (), value.size, False, len(self.given), reads)
            self.given.append(value)
        if value in self._whole:
            return gather([self._whole[value]], at)
        assert equation is not None
        if name == "circuit":
            return self._circuit(equation, at)
        if name == "dot_general":
            return self._dot(equation, at)
        if name in _SUMS:
            numbers = _matrices(self._numbers(equation.inputs[0]), (), equation.params["axes"])[
                0, at
            ]
            return self._fold(_SUMS[name], lambda some: self._vector(some(numbers)), numbers.shape)
        function: Callable[..., Node]
        if name == "integer_pow":
            function = functools.partial(_power, y=equation.params["y"])
        elif name in ELEMENTWISE:
            function = functools.partial(apply, name)
        elif name in _COMPOSED and _composable(equation):
            function = _COMPOSED[name]
        else:
            raise Unfusable(f"the step uses {name}")
        operands = (np.broadcast_to(self._numbers(x), value.aval.shape) for x in equation.inputs)
        return _simplified(function(*(self._vector(numbers.ravel()[at]) for numbers in operands)))

    def _circuit(self, equation: Equation, at: Numbers) -> Node:
        (one,) = (one for one in self._step.rounds if equation in one.equations)
        numbers = [self._numbers(member.inputs[1]) for member in one.equations]
        calls = np.concatenate([each.reshape(-1, each.shape[-1]) for each in numbers])
        inputs = gather([*map(self._vector, calls)])
        scales = self._scales[self._step.banks.index(one.bank)] if self._scales else (1,)
        if set(scales) != {1}:
            inputs *= gather([constant(scale, 1) for scale in scales] * len(calls))
        size = len(calls) * equation.params["outputs"]
        data = self._step.banks.index(one.bank), one.first, len(calls)
        before = sum(e.outputs[0].size for e in one.equations[: one.equations.index(equation)])
        return gather([graph.node("circuit", [inputs], size, False, data)], before + at)

    def _fold(self, op: str, terms: Callable[[Any], Node], shape: tuple[int, ...]) -> Node:
        """Each row of a matrix, summed by ``op``. ``terms`` gives the entries that it picks."""
        (count, length), width = shape, self._width
        if not length:
            raise Unfusable("the step sums over an empty axis")
        if count == width:
            columns = [terms(lambda x, k=k: x[:, k]) for k in range(length)]
        elif op == "add" and (count == 1 or (width and length % width == 0)):
            pieces = length // width if width and length % width == 0 else 1
            totals = []
            for row in range(count):
                each = (
                    terms(lambda x, row=row, k=k: x[row].reshape(pieces, -1)[k])
                    for k in range(pieces)
                )
                total = functools.reduce(Node.__add__, each)
                totals.append(graph.linear(total.like(1), total, False))
            return gather(totals)
        else:
            whole = terms(lambda x: x.T.ravel())
            columns = [gather([whole], k * count + np.arange(count)) for k in range(length)]
        total = functools.reduce(functools.partial(apply, op), columns)
        if op in ("max", "min"):  # whose gradient is shared equally among the entries that tie
            ties = [apply("eq", column, total) for column in columns]
            shared = functools.reduce(Node.__add__, map(Node.__mul__, columns, ties))
            return apply("with_gradient", total, shared / functools.reduce(Node.__add__, ties))
        return total

    def _dot(self, equation: Equation, at: Numbers) -> Node:
        summed, paired = equation.params["dimension_numbers"]
        length = math.prod(equation.inputs[0].aval.shape[axis] for axis in summed[0])
        if len(at) * length > _MOST_WEIGHTS or not length:
            raise Unfusable(_dense(length, len(at)))
        numbers = map(self._numbers, equation.inputs)
        left, right = map(_matrices, numbers, paired, summed)
        pair, row, column = np.unravel_index(at, (len(left), left.shape[1], right.shape[1]))
        sides = left[pair, row], right[pair, column]
        fixed = [value.reads <= Reads.WEIGHTS for value in equation.inputs]
        if not any(fixed) or not summed[0]:
            return self._fold(
                "add",
                lambda some: self._vector(some(sides[0])) * self._vector(some(sides[1])),
                sides[0].shape,
            )
        weights, vectors = sides if fixed[0] else sides[::-1]
        reader = pair * len(at) * equation.outputs[0].size + (column if fixed[0] else row)
        groups = [np.flatnonzero(reader == each) for each in np.unique(reader)]
        maps = [self._map(weights[rows], vectors[rows[0]]) for rows in groups]
        return maps[0] if len(maps) == 1 else gather(maps, np.argsort(np.concatenate(groups)))

    def _map(self, weights: Int[np.ndarray, "size length"], numbers: Numbers) -> Node:
        """A linear map, cut in pieces: one outside the loop, one narrow, and the wide ones."""
        size, width = len(weights), self._width
        outside, narrow, pieces = [], [], []
        for value, places in self._parts(numbers):
            if value.reads < Reads.CARRY:
                outside += [places]
            elif width and len(places) % width == 0:
                pieces += list(places.reshape(-1, width))
            else:
                narrow += [places]
        total = None
        if outside:
            places = np.concatenate(outside)
            matrix = turn(self._vector(weights[:, places].ravel()), False)
            total = graph.linear(matrix, turn(self._vector(numbers[places]), False), False)
            total = turn(total, size == width)
        for places in [*pieces, np.concatenate(narrow)] if narrow else pieces:
            vector, own = self._vector(numbers[places]), weights[:, places]
            most = (
                MOST_ROWS if self._step.rounds or own.shape != (width, width) else _MOST_CLASSICAL
            )
            if size == width:
                vector, own = turn(vector, False), own.T
            wide = size == width or vector.wide
            if len(own) > most if wide else own.size > _MOST_NARROW_WEIGHTS:
                raise Unfusable(_dense(len(places), size))
            matrix = turn(gather([self._vector(own.ravel())]), wide)
            total = graph.linear(matrix, vector, size == width, total)
        assert total is not None
        return total


def _dense(inputs: int, outputs: int) -> str:
    return f"the step has a dot_general from {inputs} numbers to {outputs}, which XLA does better"


def _matrices(
    numbers: Numbers, paired: Sequence[int], summed: Sequence[int]
) -> Int[np.ndarray, "paired rest summed"]:
    """The operand of a sum, or one side of a ``dot_general``."""
    rest = [axis for axis in range(numbers.ndim) if axis not in (*paired, *summed)]
    sizes = [math.prod(numbers.shape[axis] for axis in axes) for axes in (paired, rest, summed)]
    return numbers.transpose([*paired, *rest, *summed]).reshape(sizes)


def _composable(equation: Equation) -> bool:
    """Whether its truth values are where `_COMPOSED` takes them to be."""
    name, first = equation.primitive.name, equation.inputs[0].aval.dtype
    if name == "convert_element_type":
        return first == equation.outputs[0].aval.dtype
    return name not in ("and", "or", "not", "xor", "select_n") or first == np.bool_


def _opened(equation: Equation, result: int) -> Value:
    """A result of a function with a derivative of its own, in plain equations.

    The derivative is linear in the tangents, so the arguments themselves can stand in for them.
    """

    def both(*args: Any) -> Any:
        moving = [i for i, arg in enumerate(args) if jnp.issubdtype(arg.dtype, jnp.floating)]
        tangents = [args[i] for i in moving]
        function = of_some(equation.apply, args, moving)
        values, changes = jax.jvp(function, jax.lax.stop_gradient(tangents), tangents)
        return values[result], changes[result]

    traced = jax.make_jaxpr(both)(*(value.aval for value in equation.inputs))
    joined = Equation(_with_gradient_p, {}, inline(traced, equation.inputs, derivatives=False))
    joined.outputs = [Value(equation.outputs[result].aval, Reads.CARRY, joined)]
    return joined.outputs[0]


def _simplified(vector: Node) -> Node:
    """0.5 tanh(0.5 z) + 0.5, which XLA computes faster than the logistic function, is that."""

    def beside_half(one: Node | None, op: str) -> Node | None:
        if one is None or one.op != op or one.like(0.5) not in one.args:
            return None
        return one.args[one.args[0] is one.like(0.5)]

    tanh = beside_half(beside_half(vector, "add"), "mul")
    z = beside_half(tanh.args[0], "mul") if tanh and tanh.op == "tanh" else None
    return apply("logistic", z) if z else vector
