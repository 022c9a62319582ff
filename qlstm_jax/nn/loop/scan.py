"""A time loop as `lax.scan`: over a traced step, or else over the cell itself."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from flax.nnx.nn.recurrent import flip_sequences
from jaxtyping import Array

from qlstm_jax.engines.base import Bound
from qlstm_jax.engines.steps.tracing import Reads, Round, Value, for_each_sample
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.loop.step import Traced, call, changes
from qlstm_jax.nn.quantum import Bank, banks, key_of

Advance = Callable[..., tuple[Any, Any]]
"""From the carry, the input, and what `Bound.at` takes, so that each step has its own shots."""


class Way(NamedTuple):
    """How one cell goes through a layout. A fused loop needs only ``reverse`` and ``restarts``."""

    reverse: bool
    restarts: bool
    """Whether the first carry is one sample's, from which every sequence starts, even if packed."""
    unroll: int
    recompute: bool
    """Recomputing a step on the way back is faster than storing its insides, and far smaller."""

    def for_each(self, first: Any, count: int) -> Any:
        """The first carry of so many rows or sequences."""
        return repeated(first, count) if self.restarts else first


def repeated(carry: Any, count: int) -> Any:
    """One sample's carry, for so many."""
    return jax.tree.map(lambda a: jnp.repeat(a, count, axis=0) if a.ndim else a, carry)


class Inputs(NamedTuple):
    """``x`` is [rows, time, ...]; or with tokens, the inputs are ``x[tokens]``."""

    x: Array
    tokens: Array | None = None

    @property
    def rows(self) -> Array:
        """The inputs that need work, along one axis."""
        return jax.lax.collapse(self.x, 0, 2) if self.tokens is None else self.x

    def laid_out(self, rows: Array) -> Array:
        """What was made of `rows`, as [rows, time, ...]."""
        if self.tokens is None:
            return rows.reshape(*self.x.shape[:2], *rows.shape[1:])
        return rows[self.tokens]


class Start(NamedTuple):
    """One cell's arrays for a traced step."""

    weights: list[Any]
    bound: list[Bound]
    carry: Any


def advancing(
    traced: Traced, weights: Sequence[Any], bound: Sequence[Bound], inputs: Sequence[Value]
) -> Advance:
    """The step, from each sample's arrays for these values. The weights' own work is done now."""
    step, fixed = traced.step, traced.known(weights)
    step.evaluate(step.entering(Reads.WEIGHTS), fixed)

    def advance(carry: Any, given: Sequence[Array], *where: Any) -> Any:
        def run(one: Round, angles: Array) -> Array:
            return bound[step.banks.index(one.bank)].at(*where)[one.calls](angles)

        parts = [part[:, None] for part in jax.tree.leaves(carry)]
        known = fixed | dict(zip([*step.carry, *inputs], [*parts, *given], strict=True))
        results = zip(step.results, step.evaluate(step.results, known, run), strict=True)
        each = [for_each_sample(value, array, len(parts[0]))[:, 0] for value, array in results]
        return jax.tree.unflatten(traced.results, each)

    return advance


def over_step(
    traced: Traced, start: Start, inputs: Inputs, layout: Layout, way: Way
) -> tuple[Any, Any]:
    """The last carry and the outputs. What reads only the input is done for all steps at once."""
    step = traced.step
    values = step.entering(Reads.INPUT)
    # More than the input or the carry would cost more to keep than to compute at each step.
    if sum(v.size for v in values) > max(step.input.size, sum(v.size for v in step.carry)):
        values = [step.input]
    known = traced.known(start.weights) | {step.input: inputs.rows[:, None]}
    given = [*map(inputs.laid_out, step.evaluate(values, known))]
    advance = advancing(traced, start.weights, start.bound, values)

    def stateless(carry: Any, _: object, *now: Any) -> Any:
        return *advance(carry, *now), ()

    last, _, y = _scan(
        stateless, given, way.for_each(start.carry, len(layout.owners)), (), layout, way
    )
    return last, y


def over_cell(
    cell: nnx.Module, inputs: Inputs, first: Any, layout: Layout, way: Way
) -> tuple[Any, Any]:
    """The same by calling the cell, whose own state, such as a random key, goes along.

    The cell may mix the samples or count the steps, so it is given just what ``nnx.RNN`` gives it.
    """
    x, first = inputs.laid_out(inputs.rows), way.for_each(first, len(layout.owners))
    graph, state = nnx.split(cell)
    weights, structure = jax.tree.flatten(state)
    moving, runs = list[int](), Counter[tuple[str, int]]()

    def count(path: str, part: Bank, lengths: Array, calls: int) -> None:
        runs[path, part.part_number] += len(lengths) * calls

    def merged(own: Sequence[Array]) -> list[Array]:
        return [dict(zip(moving, own, strict=False)).get(k, w) for k, w in enumerate(weights)]

    def step(carry: Any, own: Sequence[Array], x: Array, *_: Any) -> Any:
        runs.clear()
        given = merged(own)
        copy = nnx.merge(graph, jax.tree.unflatten(structure, given))
        for path, bank in banks(copy).items():
            bank.meter = functools.partial(count, path)
        carry, y = call(copy, carry, x)
        moving[:] = changes(given, copy)
        return carry, y, [jax.tree.leaves(nnx.state(copy))[k] for k in moving]

    jax.eval_shape(lambda: step(first, (), jnp.zeros((len(x), *x.shape[2:]), x.dtype)))
    loop = _scan if way.restarts else _scan_as_flax
    last, own, y = loop(step, x, first, [weights[k] for k in moving], layout, way)
    if moving:
        nnx.update(cell, jax.tree.unflatten(structure, merged(own)))
    for path, bank in banks(cell).items():
        for part in bank.parts if bank.meter else ():
            part.keys(layout.lengths, runs[path, part.part_number] // len(x))
    return last, y


@contextmanager
def drawing_from(rngs: Any, cell: nnx.Module) -> Iterator[Any]:
    """The cell; or if a call was given ``rngs``, a copy whose shots depend on them alone."""
    if rngs is None or not any(bank.shots for bank in banks(cell).values()):
        yield cell
        return
    copy, word = nnx.clone(cell), jax.random.bits(key_of(rngs), dtype=jnp.uint32)
    for bank in banks(copy).values():
        if bank.shots:
            keys = bank.stream.key[...]  # several, if vmap made the layer
            mixed = jax.vmap(jax.random.fold_in, (0, None))(keys.ravel(), word)
            bank.stream = nnx.RngStream(mixed.reshape(keys.shape), tag="shots")
    before = jax.tree.leaves(nnx.state(copy, nnx.Not("shots")))
    yield copy
    after = nnx.state(copy, nnx.Not("shots"))
    if any(old is not new for old, new in zip(before, jax.tree.leaves(after), strict=True)):
        nnx.update(cell, after)


def _scan_as_flax(
    step: Callable[..., Any], x: Array, first: Any, own: Any, layout: Layout, way: Way
) -> tuple[Any, Any, Any]:
    """Each row is read from its first or last real step, and then on through its padding."""

    def in_order(tree: Any) -> Any:
        if not (way.reverse and x.shape[1]):
            return tree
        return jax.tree.map(lambda array: flip_sequences(array, layout.lengths, 1, False), tree)

    def advance(state: Any, now: tuple[Array, Array]) -> tuple[Any, Any]:
        (carry, last, own), (x, real) = state, now
        carry, y, own = step(carry, own, x)
        y = keep(real, y, jax.tree.map(jnp.zeros_like, y))
        return (carry, keep(real, carry, last), own), y

    body = jax.checkpoint(advance, prevent_cse=False) if way.recompute else advance
    steps = _swapped((in_order(x), layout.real))
    (_, last, own), y = jax.lax.scan(body, (first, first, own), steps, unroll=way.unroll)
    return last, own, in_order(_swapped(y))


def _scan(
    step: Callable[..., Any], inputs: Any, first: Any, own: Any, layout: Layout, way: Way
) -> tuple[Any, Any, Any]:
    # A packed row's state is cleared where the next sequence begins; a padded row's is held.
    continues = layout.owners == jnp.roll(layout.owners, 1 if way.reverse else -1, axis=1)

    def advance(state: Any, now: tuple[Any, ...]) -> tuple[Any, Any]:
        (carry, own), (x, real, continues, *where) = state, now
        new, y, own = step(carry, own, x, *where)
        new = keep(continues & real, new, first) if way.restarts else keep(real, new, carry)
        return (new, own), keep(real, y, jax.tree.map(jnp.zeros_like, y))

    # The masks are recomputed too, or they would be stored at the width of the state.
    body = jax.checkpoint(advance, prevent_cse=False) if way.recompute else advance
    steps = _swapped((inputs, layout.real, continues, layout.places, layout.owners))
    (last, own), y = jax.lax.scan(body, (first, own), steps, reverse=way.reverse, unroll=way.unroll)
    return None if way.restarts else last, own, _swapped(y)


def _swapped(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.swapaxes(0, 1), tree)


def keep(mask: Array, new: Any, old: Any) -> Any:
    """The new arrays where the mask over their first axes holds. One without those axes is new."""

    def one(new: Array, old: Array) -> Array:
        if jnp.shape(new)[: mask.ndim] != mask.shape:
            return new
        return jnp.where(jnp.expand_dims(mask, range(mask.ndim, new.ndim)), new, old)

    return jax.tree.map(one, new, old)
