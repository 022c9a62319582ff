"""A step's program for a kernel, and the call that runs it over sequences, with its gradient."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from qlstm_jax.engines.features import Operands
from qlstm_jax.engines.fused import Spans
from qlstm_jax.engines.library import Form
from qlstm_jax.engines.steps import graph
from qlstm_jax.engines.steps.gradient import (
    DRIVE,
    NARROW,
    OUT,
    WIDE,
    PostponedOuter,
    Walk,
    both_ways,
)
from qlstm_jax.engines.steps.graph import Node, gather, ordered, turn
from qlstm_jax.engines.steps.lowering import MOST_ROWS, Lowering
from qlstm_jax.engines.steps.tracing import Reads, Step, Unfusable, Value
from qlstm_jax.engines.twins import vary_alike

MOST_CALLS = 128
"""Of circuits, in one step."""


@dataclass(frozen=True)
class Program:
    """A step as a kernel takes it. Equal steps have equal programs."""

    carry: tuple[tuple[Node, Node], ...]
    out: Node
    """Each part of the carry with its next value, and the output, from ``weights`` and ``row``s."""
    width: int
    """The size of a wide vector, or 0."""
    drive: tuple[Node, ...]
    wide: tuple[Node, ...]
    narrow: tuple[Node, ...]
    """What is computed before the loop to fill the drive, and the wide and the narrow weights."""

    @property
    def forward(self) -> Walk:
        return _walks(self)[0]

    @property
    def backward(self) -> Walk:
        return _walks(self)[1]

    @property
    def widths(self) -> list[int]:
        """Those of the buffers `DRIVE`, `WIDE`, `NARROW` and `OUT`."""
        widths = [sum(leaf.size for leaf in self.drive), 0, 0, 0]
        for row, _ in self.forward.stores:
            widths[row.data[0]] += row.size
        return widths

    @property
    def weights(self) -> tuple[int, int]:
        """How many are wide, and how many narrow."""
        return sum(leaf.size for leaf in self.wide), sum(leaf.size for leaf in self.narrow)

    @property
    def keeps_drive(self) -> bool:
        """Whether the way back reads it."""
        return any(one.op == "row" and one.data[0] == DRIVE for one in self.backward.nodes())

    def operands(
        self, given: Sequence[Array], samples: int, dtype: Any
    ) -> tuple[Float[Array, "samples drive"], Float[Array, " weights"]]:
        """The drive and the weights, from the values that ``given`` nodes stand for."""

        def array_of(one: Node) -> Array:
            shape = (samples, one.size) if one.reads == Reads.INPUT else (one.size,)
            return jnp.reshape(given[one.data], shape)

        def joined(leaves: Sequence[Node]) -> Array:
            if not leaves:
                return jnp.zeros(0, dtype)
            return graph.evaluate_outside(gather(leaves), dtype, array_of)

        drive = joined(self.drive)
        return jnp.broadcast_to(drive, (samples, drive.shape[-1])), joined(self.wide + self.narrow)


@functools.lru_cache(maxsize=64)
def _walks(program: Program) -> tuple[Walk, Walk, tuple[PostponedOuter, ...]]:
    starts = np.cumsum([0, *(leaf.size for leaf in program.drive)]).tolist()
    rows = [
        graph.node("row", (), leaf.size, leaf.wide, (DRIVE, start))
        for leaf, start in zip(program.drive, starts, strict=False)
    ]
    return both_ways(program.carry, program.out, rows)


def compile_step(step: Step, least: int, scales: Sequence[Any] = ()) -> tuple[Program, list[Value]]:
    """The program, and the values that it is given. No vector under ``least`` numbers is wide.

    ``scales`` multiply each bank's inputs. `Unfusable` says why a step has no program.
    """
    factors = tuple(tuple(map(float, bank)) for bank in scales)
    key = least, factors if any(set(bank) - {1} for bank in factors) else ()
    if key not in step.programs:
        step.programs[key] = _compile(step, *key)
    return step.programs[key]


def _compile(
    step: Step, least: int, scales: tuple[tuple[float, ...], ...]
) -> tuple[Program, list[Value]]:
    if len(step.results) != len(step.carry) + 1:
        raise Unfusable("the step's output is not one array")
    dtype, sizes = step.results[-1].aval.dtype, [value.size for value in step.results]
    if dtype not in ("float32", "float64") or any(v.aval.dtype != dtype for v in step.carry):
        types = sorted({value.aval.dtype.name for value in step.results})
        raise Unfusable(f"the step's carry and output hold {' and '.join(types)}")
    if not (step.carry and all(sizes)):
        raise Unfusable("the step's carry or output is empty")
    if sum(map(step.calls, step.banks)) > MOST_CALLS:
        raise Unfusable(f"the step runs more than {MOST_CALLS} circuits")
    width = sizes[-1] if sizes[-1] in sizes[:-1] and sizes[-1] >= least else max(sizes[:-1])
    width = width if width >= least else 0
    lowered = Lowering(step, width, scales)
    return program_of(lowered.carry, lowered.results, width), lowered.given


def program_of(carry: Sequence[Node], results: Sequence[Node], width: int) -> Program:
    """The program of a graph whose results are the next carry and the output."""
    results = _join_maps(results)
    looped = [one for one in ordered(results, lambda one: one.outside) if not one.outside]
    matrices = {one.args[0] for one in looped if one.op == "linear"}
    entering = [*(arg for one in looped for arg in one.args), *results]
    drive, wide, narrow = list[Node](), list[Node](), list[Node]()
    leaves: dict[Node, Node] = {}
    for one in sorted(dict.fromkeys(one for one in entering if one.outside), key=_origin):
        if one.op != "constant" or one in matrices:
            kind = drive if one.reads == Reads.INPUT else wide if one.wide else narrow
            start = sum(leaf.size for leaf in kind)
            trained = one.reads == Reads.WEIGHTS
            op, data = ("row", (DRIVE, start)) if kind is drive else ("weights", (start, trained))
            leaves[one] = graph.node(op, (), one.size, one.wide, data)
            kind.append(one)
    new = graph.rewrite(results, lambda old, args: leaves.get(old) or _inside(old, args))
    *nexts, out = (new[result] for result in results)
    return Program(
        tuple(zip(carry, nexts, strict=True)), out, width, *map(tuple, (drive, wide, narrow))
    )


def _origin(one: Node) -> tuple[int, int]:
    """Where it starts among the given arrays. In this order, neighbours are copied together."""
    source, at = turn(one, False), 0
    if source.op == "gather":
        source, at, _ = graph.runs(source)[0]
    return source.data if source.op == "given" else -1, at


def _inside(old: Node, args: list[Node]) -> Node:
    return old if old.outside else graph.rebuilt(old, args)


def _join_maps(results: Sequence[Node]) -> list[Node]:
    """Narrow maps of one vector become one map, as an LSTM's four from h to the angles do."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    for one in ordered(results):
        if one.op == "linear" and not one.data and all(a.outside for a in one.args[2:]):
            others = readers[one.args[1]]
            if one.outside or one.size + sum(other.size for other in others) <= MOST_ROWS:
                others.append(one)

    new: dict[Node, Node] = {}

    def renewed(root: Node) -> Node:
        for old in ordered([root], new.__contains__):
            if old in new:
                continue
            maps = readers.get(old.args[1], []) if old.op == "linear" else []
            if len(maps) < 2 or old not in maps:
                new[old] = graph.rebuilt(old, [new[arg] for arg in old.args])
                continue
            matrix = turn(gather([renewed(m.args[0]) for m in maps]), old.args[0].wide)
            offsets = [renewed(m.args[2]) if m.args[2:] else m.like(0) for m in maps]
            offset = _end_to_end(offsets) if any(m.args[2:] for m in maps) else None
            joined, start = graph.linear(matrix, new[old.args[1]], False, offset), 0
            for m in maps:
                new[m], start = gather([joined], start + np.arange(m.size)), start + m.size
        return new[root]

    return [*map(renewed, results)]


def _end_to_end(vectors: Sequence[Node]) -> Node:
    """Sums are joined before they are added, which leaves XLA one addition and one gradient."""
    if any(vector.op != "add" for vector in vectors):
        return gather(vectors)
    firsts, seconds = zip(*(vector.args for vector in vectors), strict=True)
    return _end_to_end(firsts) + _end_to_end(seconds)


class Pass(NamedTuple):
    """One cell's way through the sequences."""

    drive: Float[Array, "tokens drive"]
    carry: Float[Array, "batch carried"]
    weights: Float[Array, " weights"]
    circuits: Sequence[Operands]
    reverse: bool


class Plan(NamedTuple):
    """All that a kernel's call depends on, apart from its arrays."""

    program: Program
    forms: tuple[Form, ...]
    reversed: int
    """Bit k is set if pass k reads its sequences from the end."""


class Arrays(NamedTuple):
    """A kernel's operands, or their gradients."""

    carry: Float[Array, "passes batch carried"]
    weights: Float[Array, "passes weights"]
    numbers: list[Float[Array, "passes calls ..."]]
    """Each bank's `Operands.numbers`."""
    rows: list[Float[Array, "tokens passes*width"]]
    """Some of the buffers that have a row for each token. See `DRIVE`."""


Kernel = Callable[[Plan, bool, Spans, Any, Arrays, list[tuple[int, int]]], Arrays]
"""See `FusedLoop.walk`."""


def recur(
    kernel: Kernel, program: Program, spans: Spans, passes: Sequence[Pass]
) -> tuple[Float[Array, "passes batch carried"], Float[Array, "tokens passes*out"]]:
    """Each pass's last carry, and their outputs side by side: zeros where no sequence is."""
    banks = list(zip(*(one.circuits for one in passes), strict=True))
    forms = tuple(bank[0].form for bank in banks)
    plan = Plan(program, forms, sum(one.reverse << k for k, one in enumerate(passes)))
    shots = [
        (jnp.stack([one.shots.keys for one in bank]).view(np.int32), bank[0].shots.values)
        if bank[0].shots
        else ()
        for bank in banks
    ]
    arrays = Arrays(
        jnp.stack([one.carry for one in passes]),
        jnp.stack([one.weights for one in passes]),
        [jnp.stack([one.numbers for one in bank]) for bank in banks],
        [jnp.concatenate([one.drive for one in passes], axis=1)],
    )
    fixed, arrays = vary_alike((spans, shots), arrays)  # `fixed` has no gradient
    return _recur(kernel, plan, fixed, arrays)


def _forward(kernel: Kernel, plan: Plan, fixed: Any, arrays: Arrays, keeps: bool) -> Arrays:
    """Unless it ``keeps`` what the way back needs, the buffers for that have no rows."""
    tokens, passes, widths = len(arrays.rows[0]), len(arrays.carry), plan.program.widths
    shapes = [(tokens if keeps or k == OUT else 0, passes * widths[k]) for k in (WIDE, NARROW, OUT)]
    spans, shots = fixed
    return kernel(plan, False, spans, shots, arrays, shapes)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _recur(kernel: Kernel, plan: Plan, fixed: Any, arrays: Arrays) -> tuple[Array, Array]:
    results = _forward(kernel, plan, fixed, arrays, keeps=False)
    return results.carry, results.rows[-1]


def _recur_and_keep(kernel: Kernel, plan: Plan, fixed: Any, arrays: Arrays) -> Any:
    last, _, _, (*kept, out) = _forward(kernel, plan, fixed, arrays, keeps=True)
    drive = arrays.rows[DRIVE] if plan.program.keeps_drive else arrays.rows[DRIVE][:0]
    return (last, out), (fixed, arrays._replace(rows=[drive, *kept]))


def _recur_back(kernel: Kernel, plan: Plan, kept: Any, cotangents: Any) -> tuple[None, Arrays]:
    ((spans, shots), arrays), (dlast, dout), program = kept, cotangents, plan.program
    carried = program.forward.carried
    dlast = jnp.pad(dlast, ((0, 0), (0, 0), (0, program.backward.carried - carried)))
    given = arrays._replace(carry=dlast, rows=[*arrays.rows, dout])
    found = kernel(plan, True, spans, shots, given, [(len(dout), arrays.rows[DRIVE].shape[1])])
    dweights = found.weights
    _, _, postponed = _walks(program)
    for matrix, rows, columns in postponed:
        left = found.carry[..., rows.data : rows.data + rows.size]
        right = arrays.carry[..., columns.data : columns.data + columns.size]
        term = jnp.einsum("pbr,pbc->prc", left, right, precision="highest").reshape(len(left), -1)
        after = dweights.shape[1] - matrix.data[0] - matrix.size
        dweights += jnp.pad(term, ((0, 0), (matrix.data[0], after)))
    return None, found._replace(carry=found.carry[..., :carried], weights=dweights)


_recur.defvjp(_recur_and_keep, _recur_back)
