"""A step's equations for one sample, each marked with what it reads.

What reads the weights alone is computed once, what reads the input for all time steps at once, and
only the rest in the loop. `Step.evaluate` computes any part for many samples.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Primitive, jaxprs_in_params
from jax.interpreters import batching
from jaxtyping import Array, Float


class Unfusable(Exception):
    """Why a step cannot be fused, as a clause."""


class Reads(IntEnum):
    """The most changeable thing that a value depends on."""

    NOTHING = 0
    WEIGHTS = 1
    INPUT = 2
    CARRY = 3


circuit_p = Primitive("circuit")
"""From weights [copies, ...] and inputs [copies, ..., inputs] to [copies, ..., outputs].

It stands for a circuit in a traced step. ``bank`` numbers the circuits that are run alike.
"""
circuit_p.def_abstract_eval(
    lambda weights, inputs, *, bank, outputs: inputs.update(shape=(*inputs.shape[:-1], outputs))
)


def _batch_circuit(arrays: Sequence[Array], axes: Sequence[Any], **params: int) -> Any:
    weights, inputs = arrays
    if axes[0] is None:
        return circuit_p.bind(weights, jnp.moveaxis(inputs, axes[1], 1), **params), 1
    count = weights.shape[axes[0]]
    merged = (
        jax.lax.collapse(batching.bdim_at_front(array, axis, count), 0, 2)
        for array, axis in zip(arrays, axes, strict=True)
    )
    outputs = circuit_p.bind(*merged, **params)
    return outputs.reshape(count, -1, *outputs.shape[1:]), 0


batching.primitive_batchers[circuit_p] = _batch_circuit


@dataclass(eq=False)
class Value:
    """An argument of the step, a constant, or a result of an equation."""

    aval: Any
    reads: Reads
    equation: "Equation | None" = None
    constant: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.aval.shape)


@dataclass(eq=False)
class Equation:
    primitive: Primitive
    params: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)
    order: int = field(default_factory=itertools.count().__next__)

    def apply(self, *arrays: Any) -> Sequence[Array]:
        if self.primitive.name == "dot_general":
            return [_dot(*arrays, **self.params).reshape(self.outputs[0].aval.shape)]
        results = self.primitive.bind(*arrays, **self.primitive.get_bind_params(self.params))
        return results if self.primitive.multiple_results else [results]


def _dot(left: Array, right: Array, dimension_numbers: Any, **params: Any) -> Array:
    """Without its free axes of size 1, such as the batch's, around which XLA lays arrays badly."""
    operands, summed, paired = [], [], []
    for array, own_summed, own_paired in zip((left, right), *dimension_numbers, strict=True):
        named = (*own_summed, *own_paired)
        kept = [axis for axis, size in enumerate(array.shape) if size != 1 or axis in named]
        operands.append(array.reshape([array.shape[axis] for axis in kept]))
        summed.append(tuple(map(kept.index, own_summed)))
        paired.append(tuple(map(kept.index, own_paired)))
    return jax.lax.dot_general_p.bind(
        *operands, dimension_numbers=(tuple(summed), tuple(paired)), **params
    )


_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "checkpoint": "jaxpr", "remat2": "jaxpr"}


def inline(traced: Any, inputs: Sequence[Value], derivatives: bool = True) -> list[Value]:
    """A jaxpr's results, with the calls inside it opened. Its constants may be among ``inputs``.

    Without ``derivatives``, a function with a derivative of its own is opened too.
    """
    jaxpr, known = getattr(traced, "jaxpr", traced), dict[Any, Value]()
    variables = [*jaxpr.constvars, *jaxpr.invars]
    if len(inputs) < len(variables):
        inputs = [*(Value(jax.typeof(c), Reads.NOTHING, None, c) for c in traced.consts), *inputs]
    known.update(zip(variables, inputs, strict=True))
    calls = _CALLS if derivatives else _CALLS | {"custom_jvp_call": "call_jaxpr"}

    def read(atom: Any) -> Value:
        constant = isinstance(atom, Literal)
        return Value(atom.aval, Reads.NOTHING, None, atom.val) if constant else known[atom]

    for eqn in jaxpr.eqns:
        given = [*map(read, eqn.invars)]
        if eqn.primitive.name in calls:
            results = inline(eqn.params[calls[eqn.primitive.name]], given, derivatives)
        else:
            if eqn.effects or _holds_a_circuit(eqn):
                what = "has a side effect" if eqn.effects else "runs a circuit"
                raise Unfusable(f"the step {what} inside {eqn.primitive.name}")
            # Its derivative need not be linear, so even on weights alone it cannot leave the loop.
            if eqn.primitive.name == "custom_vjp_call":
                raise Unfusable("the step uses custom_vjp_call")
            equation = Equation(eqn.primitive, eqn.params, given)
            # Each step draws its own shots, so every circuit stays in the loop.
            least = Reads.CARRY if eqn.primitive is circuit_p else Reads.NOTHING
            reads = max([least, *(value.reads for value in given)])
            results = equation.outputs = [Value(v.aval, reads, equation) for v in eqn.outvars]
        known.update(zip(eqn.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _holds_a_circuit(eqn: Any) -> bool:
    inner = (inner for jaxpr in jaxprs_in_params(eqn.params) for inner in jaxpr.eqns)
    return any(one.primitive is circuit_p or _holds_a_circuit(one) for one in inner)


def equations(values: Iterable[Value], known: Any = ()) -> list[Equation]:
    """The equations that lead to these values from the ``known`` ones, in order."""
    found, waiting = set[Equation](), list(values)
    while waiting:
        value = waiting.pop()
        if value.equation and value.equation not in found and value not in known:
            found.add(value.equation)
            waiting += value.equation.inputs
    return sorted(found, key=lambda equation: equation.order)


class Round(NamedTuple):
    """Calls of one bank's circuit that do not depend on each other, and so run side by side."""

    bank: int
    first: int
    """The number of its first call, among all the step's calls of that circuit."""
    equations: list[Equation]

    @property
    def calls(self) -> slice:
        return slice(self.first, self.first + sum(map(count_calls, self.equations)))


def count_calls(equation: Equation) -> int:
    """How many times a circuit's equation runs it for each sample."""
    return math.prod(equation.inputs[1].aval.shape[:-1])


Known = dict[Value, Any]
"""Values that read more than the weights have a further first axis, for the samples."""
RunCircuits = Callable[[Round, Float[Array, "calls samples inputs"]], Array]


class Step:
    """A traced function of some weights, a carry's arrays and an input, for a batch of one.

    It returns the next carry's arrays, and then the outputs. The arrays that the function closed
    over are ``constants``, and count as the first weights. ``circuits`` has each bank's.
    """

    def __init__(self, traced: Any, carries: int, circuits: Sequence[Any] = ()) -> None:
        jaxpr, self.constants = traced.jaxpr, list(traced.consts)
        *avals, x = (variable.aval for variable in (*jaxpr.constvars, *jaxpr.invars))
        weights = len(avals) - carries
        self.weights = [Value(aval, Reads.WEIGHTS) for aval in avals[:weights]]
        self.carry = [Value(aval, Reads.CARRY) for aval in avals[weights:]]
        self.input = Value(x, Reads.INPUT)
        self.results = inline(traced, [*self.weights, *self.carry, self.input])
        self.equations = equations(self.results)
        self.rounds = _rounds(self.equations)
        self.banks = sorted({one.bank for one in self.rounds})
        self.circuits = [circuits[bank] for bank in self.banks]
        self.programs: dict[Any, Any] = {}
        """What `compile_step` has made of it."""

    def calls(self, bank: int) -> int:
        """How many times each step runs this bank's circuit."""
        return max(one.calls.stop for one in self.rounds if one.bank == bank)

    def circuit_weights(self, bank: int) -> tuple[list[Value], np.ndarray]:
        """A bank's weights, each [copies, ...], and the copy among them all that each call runs."""
        starts: dict[Value, int] = {}
        copies, total = [], 0
        for equation in (e for one in self.rounds if one.bank == bank for e in one.equations):
            weights = equation.inputs[0]
            count = weights.aval.shape[0]
            if weights not in starts:
                starts[weights], total = total, total + count
            copies += [starts[weights] + np.arange(count).repeat(count_calls(equation) // count)]
        return list(starts), np.concatenate(copies)

    def entering(self, reads: Reads) -> list[Value]:
        """The values of this kind that the loop takes."""
        looped = (e for e in self.equations if e.outputs[0].reads == Reads.CARRY)
        used = [*(value for equation in looped for value in equation.inputs), *self.results]
        return [value for value in dict.fromkeys(used) if value.reads == reads]

    def evaluate(
        self, wanted: Sequence[Value], known: Known, run: RunCircuits | None = None
    ) -> list[Any]:
        """The wanted values. Those computed on the way are added to ``known``."""
        for one in self.rounds if run else ():
            inputs = self.evaluate([e.inputs[1] for e in one.equations], known)
            samples = len(known[self.carry[0]])
            flat = [
                for_each_sample(e.inputs[1], x, samples).reshape(
                    samples, count_calls(e), x.shape[-1]
                )
                for e, x in zip(one.equations, inputs, strict=True)
            ]
            assert run is not None
            outputs = run(one, jnp.concatenate([x.swapaxes(0, 1) for x in flat]))
            pieces = jax.lax.split(outputs, [*map(count_calls, one.equations)])
            for equation, piece in zip(one.equations, pieces, strict=True):
                (result,) = equation.outputs
                known[result] = piece.swapaxes(0, 1).reshape(samples, *result.aval.shape)
        for equation in equations(wanted, known):
            axes = [0 if value.reads > Reads.WEIGHTS else None for value in equation.inputs]
            apply = jax.vmap(equation.apply, axes) if 0 in axes else equation.apply
            results = apply(*(known.get(value, value.constant) for value in equation.inputs))
            known.update(zip(equation.outputs, results, strict=True))
        return [known.get(value, value.constant) for value in wanted]


def for_each_sample(value: Value, array: Any, samples: int) -> Array:
    """A computed value, with an axis for the samples even if it is the same for all."""
    return jnp.broadcast_to(array, (samples, *value.aval.shape))


def _rounds(ordered: list[Equation]) -> list[Round]:
    depths: dict[Value, int] = {}
    together: dict[tuple[int, int], list[Equation]] = {}
    for equation in ordered:
        depth = max((depths.get(value, 0) for value in equation.inputs), default=0)
        if equation.primitive is circuit_p:
            if equation.inputs[0].reads > Reads.WEIGHTS:
                raise Unfusable("a circuit's weights change from step to step")
            together.setdefault((depth, equation.params["bank"]), []).append(equation)
            depth += 1
        depths.update(dict.fromkeys(equation.outputs, depth))
    rounds: list[Round] = []
    for (_, bank), members in sorted(together.items()):
        first = max((one.calls.stop for one in rounds if one.bank == bank), default=0)
        rounds.append(Round(bank, first, members))
    return rounds
