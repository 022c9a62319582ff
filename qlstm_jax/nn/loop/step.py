"""Any Flax cell's step: checked, traced, and given its engines."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from qlstm_jax.engines.base import Bound, Work
from qlstm_jax.engines.choice import UNFUSED, Choice, choose_classical, refuse
from qlstm_jax.engines.registry import FUSED, FusedLoop
from qlstm_jax.engines.steps import samples
from qlstm_jax.engines.steps.program import compile_step
from qlstm_jax.engines.steps.tracing import Known, Step, Unfusable
from qlstm_jax.errors import InputError
from qlstm_jax.nn.quantum import Bank, banks, parts

_SIGNATURES = {"__call__": ("carry", "x"), "initialize_carry": ("input_shape", "rngs")}


def check_cell(cell: object) -> None:
    """Refuse an object that lacks what Flax asks of a cell."""
    name = type(cell).__name__
    if not isinstance(cell, nnx.Module):
        given = f"the class {cell.__name__}" if isinstance(cell, type) else f"a {name}"
        raise InputError(f"the cell is {given}; pass an instance of a subclass of nnx.RNNCellBase")
    for method, arguments in _SIGNATURES.items():
        wanted = f"define {method}(self, {', '.join(arguments)})"
        if getattr(type(cell), method, None) in (None, getattr(nnx.RNNCellBase, method)):
            raise InputError(f"the cell {name} has no {method}; {wanted}")
        try:
            inspect.signature(getattr(cell, method)).bind(*arguments)
        except TypeError as error:
            raise InputError(
                f"{name}.{method} has the wrong signature ({error}); {wanted}"
            ) from None
    if getattr(type(cell), "num_feature_axes", None) is nnx.RNNCellBase.num_feature_axes or not (
        isinstance(getattr(cell, "num_feature_axes", None), int)
    ):
        raise InputError(
            f"the cell {name} has no num_feature_axes; for inputs that are vectors, "
            "put `num_feature_axes = 1` in the class"
        )


def call(cell: Any, carry: Any, x: Array) -> tuple[Any, Any]:
    """One step of the cell, which must give a carry like the one that it took."""
    name, results = type(cell).__name__, cell(carry, x)
    if not (isinstance(results, tuple | list) and len(results) == 2):
        raise InputError(
            f"{name}.__call__ returns {_described(results)}; return a pair, (carry, output)"
        )
    if _described(results[0]) != _described(carry):
        raise InputError(
            f"{name}'s carry changes in a step, from {_described(carry)} to "
            f"{_described(results[0])}; return (carry, output), where the carry has the structure, "
            "shapes and types that initialize_carry gives"
        )
    return results[0], results[1]


def _described(tree: Any) -> str:
    def one(array: Any) -> str:
        known = hasattr(array, "dtype") or np.isscalar(array)
        return f"{jnp.result_type(array)}{list(np.shape(array))}" if known else repr(array)

    return str(jax.tree.map(one, tree)).replace("'", "")


def _resized(array: Any, batch: int, like: Any) -> Any:
    """The array's type for another batch. Under `shard_map` it varies as ``like`` does."""
    return jax.typeof(like).update(
        shape=(batch, *array.shape[1:]), dtype=array.dtype, sharding=None
    )


@dataclass(frozen=True)
class Traced:
    """A cell's step for one sample, if it is the same function for every sample and time step."""

    step: Step
    results: Any
    """The structure of the carry and the output."""
    paths: tuple[tuple[str, int], ...]
    """For each of the step's banks, the path of a `Bank` of that kind, and a place in its parts."""

    def banks(self, cell: nnx.Module) -> list[Bank]:
        found = banks(cell)
        return [found[path].parts[part] for path, part in self.paths]

    def known(self, weights: Sequence[Any]) -> Known:
        return dict(zip(self.step.weights, weights, strict=True))

    def bind(
        self,
        cells: Sequence[nnx.Module],
        weights: Sequence[Sequence[Any]],
        choices: Sequence[Choice],
        lengths: Any,
        rngs: Any = None,
    ) -> list[list[Bound]]:
        """For each cell, each bank's calls in a step. The simulator runs once for all the cells."""
        step, bound = self.step, [list[Bound]() for _ in cells]
        owners = zip(*map(self.banks, cells), strict=True)
        for number, choice, own in zip(step.banks, choices, owners, strict=False):
            values, copies = step.circuit_weights(number)
            arrays = [jnp.concatenate(step.evaluate(values, self.known(w))) for w in weights]
            together = own[0].bind(choice, jnp.concatenate(arrays))
            for k, (bank, count) in enumerate(zip(own, map(len, arrays), strict=True)):
                one = together[k * count : (k + 1) * count]
                one = one if np.array_equal(copies, np.arange(count)) else one[copies]
                bound[k].append(one.drawing(bank.keys(lengths, len(copies), rngs), len(copies)))
        return bound


def trace(cell: nnx.Module, weights: Sequence[Any], carry: Any, x: Array) -> Traced | str:
    """The step for carries and inputs like these, or why only the cell itself can run it."""
    graph, state = nnx.split(cell)
    kinds: dict[tuple[Any, ...], int] = {}
    numbers, paths, circuits = {}, list[tuple[str, int]](), []
    for path, bank in banks(cell).items():
        kind = bank.kind
        if kind not in kinds:
            kinds[kind] = len(paths)
            paths += [(path, part.part_number) for part in bank.parts]
            circuits += [part.circuit for part in bank.parts]
        numbers[path] = kinds[kind]

    def step(weights: list[Array], carry: Any, x: Array) -> Any:
        copy = nnx.merge(graph, jax.tree.unflatten(jax.tree.structure(state), weights))
        for path, bank in banks(copy).items():
            bank.recorded = numbers[path]
        results = call(copy, carry, x)
        if changes(weights, copy):
            raise Unfusable("the step changes the cell's own state, as dropout does")
        return results

    def traced(batch: int) -> tuple[Step, Any]:
        given = jax.tree.map(lambda array: _resized(array, batch, x), (carry, x))
        jaxpr, shapes = jax.make_jaxpr(step, return_shape=True)(list(weights), *given)
        return Step(jaxpr, len(jax.tree.leaves(carry)), circuits), jax.tree.structure(shapes)

    try:
        if not (parts := jax.tree.leaves(carry)):
            raise Unfusable("the cell has no carry")
        if any(part.shape[:1] != (len(x),) for part in parts):
            raise Unfusable("the carry has a part whose first axis is not the batch")
        if any(bank.shots and bank.stream.key.shape for bank in banks(cell).values()):
            raise Unfusable("layers that vmap made draw their shots from streams of their own")
        one, structure = traced(1)
        samples.check_apart(traced(samples.BATCH)[0], one)
    except Unfusable as reason:
        return str(reason)
    except Exception as error:
        # If the fault is the cell's, this raises it again, in the caller's own shapes.
        nnx.eval_shape(call, nnx.clone(cell), carry, x)
        return f"the step cannot be traced for one sample ({type(error).__name__})"
    return Traced(one, structure, tuple(paths[bank] for bank in one.banks))


def changes(weights: Sequence[Any], cell: nnx.Module) -> list[int]:
    """Which of the cell's arrays are no longer these."""
    now = jax.tree.leaves(nnx.state(cell))
    if len(now) != len(weights):
        raise InputError(
            f"{type(cell).__name__} makes or drops a variable in a step; make them all in __init__"
        )
    return [k for k, (old, new) in enumerate(zip(weights, now, strict=True)) if old is not new]


def choose(
    cell: nnx.Module, traced: Traced | str, work: Work, engine: str, fuse: bool = True
) -> tuple[list[Choice], FusedLoop | None]:
    """The engine of each of the step's banks, and the fused loop if one runs it.

    A step without circuits has one choice, for which ``engine`` is the request.
    """
    own = parts(cell) if isinstance(traced, str) else traced.banks(cell)
    calls = [1] * len(own) if isinstance(traced, str) else map(traced.step.calls, traced.step.banks)
    each = [(bank, work._replace(copies=count)) for bank, count in zip(own, calls, strict=True)]
    why = traced if isinstance(traced, str) else None  # why no kernel runs the loop
    if isinstance(traced, Traced) and fuse and not (why := _unfusable(traced.step)):
        if not own:
            requests = (m.request.engine for _, m in nnx.iter_modules(cell) if isinstance(m, Bank))
            choice = choose_classical(
                None, str(next(requests, engine)), work._replace(part=traced.step)
            )
            return [choice], FUSED.get(choice.name)
        running = tuple(bank.running for bank in own)
        choices = [
            bank.choose(work._replace(part=traced.step, running=running)) for bank, work in each
        ]
        loops = {bank.loop(choice, traced.step) for bank, choice in zip(own, choices, strict=True)}
        if len(loops) == 1:
            return choices, loops.pop()
        why = "no one kernel takes all of the step's circuits"
    for bank in own:
        refuse(str(bank.request.engine), why if bank.request.engine in FUSED else None)
    choices = [bank.choose(work) for bank, work in each] or [
        Choice("none", "the cell is classical")
    ]
    scan = UNFUSED + why if why else ""
    return [Choice(name, reason + scan) for name, reason in choices], None


def _unfusable(step: Step) -> str | None:
    try:
        compile_step(step, FUSED["cpu_kernel"].WIDE_FROM)
    except Unfusable as reason:
        return str(reason)
    return None
