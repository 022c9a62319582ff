"""A step as operations on one sample's vectors.

A vector is *wide* or *narrow*. All wide vectors have one size, that of the hidden state, and a
kernel spreads one over its lanes or threads. The narrow ones are few numbers, such as a circuit's.

| op | its arguments | its ``data`` |
|---|---|---|
| ``constant`` | | the number |
| ``given`` | | which array from outside the loop it is |
| ``carry`` | | where it starts in the carry |
| ``row`` | | a buffer with a row for each token, and where it starts in the row |
| ``weights`` | | where it starts among the wide or the narrow weights; whether it is trained |
| ``gather`` | narrow vectors | the argument, and the place in it, of each entry |
| ``turn`` | a vector, which it gives in the other layout | |
| ``linear`` | a matrix, a vector, and perhaps one to add | whether the matrix is transposed |
| ``circuit`` | the inputs of some calls | the bank, the first call, and how many |
| ``select`` | a condition, the vector where it is 0, and the vector elsewhere | |
| ``stop_gradient`` | a vector | |
| ``with_gradient`` | a value, and the vector that takes its gradient | |

A wide matrix is rows of the wide size, so a map to a wide vector is transposed. Every other op is
in `ELEMENTWISE`, or belongs to the way back. Equal nodes are one object.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from qlstm_jax.engines.steps.tracing import Reads

_ELEMENTWISE = """
    add sub mul div max min pow neg abs sign floor sqrt rsqrt exp expm1 log log1p sin cos tan asin
    acos atan tanh logistic erf erfc lt le eq ne
"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
"""These mean what they do in ``jax.lax``, but a comparison gives 0 or 1."""

_MOST_SLICES = 16


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    args: tuple["Node", ...]
    size: int
    wide: bool
    data: Any
    reads: Reads

    @property
    def outside(self) -> bool:
        """Whether it is computed before the loop."""
        return self.reads < Reads.CARRY

    @property
    def picks(self) -> Int[np.ndarray, "2 size"]:
        """A gather's data."""
        return np.frombuffer(self.data, np.int32).reshape(2, -1)

    def like(self, value: float) -> "Node":
        return constant(value, self.size, self.wide)

    def __add__(self, other: "Node | float") -> "Node":
        return apply("add", self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return apply("sub", self, other)

    def __mul__(self, other: "Node | float") -> "Node":
        return apply("mul", self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return apply("div", self, other)

    def __neg__(self) -> "Node":
        return apply("neg", self)


_NODES = weakref.WeakValueDictionary[Hashable, Node]()


def node(
    op: str,
    args: Sequence[Node],
    size: int,
    wide: bool,
    data: Hashable = None,
    reads: Reads = Reads.CARRY,
) -> Node:
    fields = op, tuple(args), int(size), bool(wide), data, reads
    # The arguments are named by their ids, or the key would keep them alive for one more round.
    key = (op, tuple(map(id, args)), *fields[2:4], repr(data) if op == "constant" else data, reads)
    return _NODES.setdefault(key, Node(*fields))


def _reads(args: Iterable[Node]) -> Reads:
    return max(arg.reads for arg in args)


def constant(value: float, size: int, wide: bool = False) -> Node:
    return node("constant", (), size, wide, float(value), Reads.NOTHING)


def apply(op: str, first: Node, *others: Node | float) -> Node:
    """An elementwise operation."""
    args = [first, *(x if isinstance(x, Node) else first.like(x) for x in others)]
    assert all((arg.size, arg.wide) == (first.size, first.wide) for arg in args)
    if op != "add":
        return node(op, args, first.size, first.wide)
    for one, other in (args, args[::-1]):
        if other.op == "neg":
            return one - other.args[0]
        if one.op == "linear" and not one.outside and other.outside:
            matrix, vector, *offset = one.args
            if all(added.outside for added in offset):
                return linear(matrix, vector, one.data, offset[0] + other if offset else other)
    return node(op, args, first.size, first.wide, None, _reads(args))


def linear(matrix: Node, vector: Node, transposed: bool, offset: Node | None = None) -> Node:
    args = (matrix, vector, offset) if offset else (matrix, vector)
    wide = matrix.wide and transposed
    return node("linear", args, matrix.size // vector.size, wide, transposed, _reads(args))


def turn(vector: Node, wide: bool) -> Node:
    """The vector in this layout."""
    if vector.wide == wide:
        return vector
    if vector.op == "constant":
        return constant(vector.data, vector.size, wide)
    if vector.op == "turn":
        return vector.args[0]
    return node("turn", [vector], vector.size, wide, None, vector.reads)


def gather(vectors: Sequence[Node], places: Any = slice(None)) -> Node:
    """A narrow vector of these places in the vectors, laid end to end."""
    sources: dict[Node, int] = {}
    outside, columns = _reads(vectors) < Reads.CARRY, []
    for vector in (turn(vector, False) for vector in vectors):
        if vector.op == "gather" and vector.outside == outside:
            inner, (which, at) = vector.args, vector.picks
        else:
            inner, which, at = (vector,), np.zeros(vector.size, int), np.arange(vector.size)
        numbers = np.array([sources.setdefault(source, len(sources)) for source in inner])
        columns.append([numbers[which], at])
    which, at = np.concatenate(columns, axis=1)[:, places]
    used, which = np.unique(which, return_inverse=True)
    args = [list(sources)[number] for number in used]
    if len(args) == 1 and args[0].op == "constant":
        return constant(args[0].data, len(at))
    if len(args) == 1 and np.array_equal(at, np.arange(args[0].size)):
        return args[0]
    picks = np.array([which, at], np.int32).tobytes()
    return node("gather", args, len(at), False, picks, _reads(args))


def runs(gathered: Node) -> list[tuple[Node, int, int]]:
    """A gather as slices: each one's argument, start and size."""
    which, at = gathered.picks
    firsts = np.flatnonzero(np.r_[True, (np.diff(which) != 0) | (np.diff(at) != 1)])
    sizes = np.diff(firsts, append=len(at)).tolist()
    return [(gathered.args[which[i]], int(at[i]), n) for i, n in zip(firsts, sizes, strict=True)]


def ordered(
    roots: Iterable[Node],
    leaf: Callable[[Node], bool] = lambda _: False,
    args: Callable[[Node], Sequence[Node]] = lambda one: one.args,
) -> list[Node]:
    """Every node that the roots need, each after its arguments. A leaf's are not followed."""
    done: dict[Node, None] = {}
    waiting = [(root, False) for root in roots][::-1]
    while waiting:
        one, ready = waiting.pop()
        if ready or leaf(one):
            done[one] = None
        elif one not in done:
            waiting += [(one, True), *((arg, False) for arg in args(one)[::-1])]
    return list(done)


def rebuilt(old: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments."""
    if old.args == tuple(args):
        return old
    if old.op == "gather":
        which, at = old.picks
        return gather(args, np.cumsum([0, *(arg.size for arg in args)])[which] + at)
    reads = _reads(args) if old.outside else old.reads
    return node(old.op, args, old.size, old.wide, old.data, reads)


def rewrite(
    roots: Iterable[Node], change: Callable[[Node, list[Node]], Node] = rebuilt
) -> dict[Node, Node]:
    """What becomes of each node, where ``change`` makes it from its arguments' new forms."""
    new: dict[Node, Node] = {}
    for old in ordered(roots):
        new[old] = change(old, [new[arg] for arg in old.args])
    return new


def evaluate_outside(root: Node, dtype: Any, given: Callable[[Node], Array]) -> Array:
    """The value of a node that is computed before the loop, as [size] or [samples, size]."""
    values: dict[Node, Array] = {}
    for one in ordered([root]):
        args = [values[arg] for arg in one.args]
        if one.op == "given":
            value = given(one)
        elif one.op == "constant":
            value = jnp.full(one.size, one.data)
        elif one.op == "gather":
            value = _gathered(one, values)
        elif one.op == "turn":
            value = args[0]
        elif one.op == "add":
            value = args[0] + args[1]
        else:
            assert one.op == "linear", one.op  # `apply` puts every other op in the loop
            matrix, vector, *offset = args
            count = vector.shape[-1]
            matrix = matrix.reshape(count, -1) if one.data else matrix.reshape(-1, count).T
            value = functools.reduce(jnp.add, offset, jnp.dot(vector, matrix, precision="highest"))
        values[one] = value.astype(dtype)
    return values[root]


def _gathered(one: Node, values: dict[Node, Array]) -> Array:
    def joined(pieces: list[Array]) -> Array:
        samples = max((piece.shape[:-1] for piece in pieces), key=len)
        return jnp.concatenate([jnp.broadcast_to(p, (*samples, p.shape[-1])) for p in pieces], -1)

    which, at = one.picks
    if np.count_nonzero(np.diff(at) != 1) < _MOST_SLICES:
        return joined([values[arg][..., first : first + n] for arg, first, n in runs(one)])
    places = np.cumsum([0, *(arg.size for arg in one.args)])[which] + at
    whole = joined([values[arg] for arg in one.args])
    return jnp.take(whole, places.astype(np.int32), axis=-1, mode="clip")
