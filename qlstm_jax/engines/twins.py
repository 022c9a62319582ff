"""A kernel with a twin in JAX, which does whatever the kernel cannot.

A kernel runs on one platform, and has a first derivative in reverse mode. The twin gives the same
results, and stands in for every other derivative, on every other platform, and for a CPU kernel
under `jax.export`. It is traced only when it is needed, so it adds nothing to compile time. That
takes primitives of our own: `lax.platform_dependent` and `jax.custom_jvp` would trace both.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Flat = Callable[..., Sequence[Array]]


def twinned(platform: str, kernel: Callable[..., Any], twin: Callable[..., Any], *args: Any) -> Any:
    """``kernel(*args)``. Neither function may read a traced array other than its arguments."""
    leaves, structure = jax.tree.flatten(vary_alike(*args))
    results, x64 = [], jnp.result_type(float) == jnp.float64

    def flat_kernel(*leaves: Array) -> list[Array]:
        flat, result = jax.tree.flatten(kernel(*jax.tree.unflatten(structure, leaves)))
        results.append(result)
        return flat

    def flat_twin(*leaves: Array) -> list[Array]:
        with jax.enable_x64(x64):
            return jax.tree.leaves(twin(*jax.tree.unflatten(structure, leaves)))

    flat = _bind(platform, flat_kernel, flat_twin, leaves, reversible=True)
    return jax.tree.unflatten(results[0], flat)


def with_pullback(forward: Callable[..., Any], backward: Callable[..., Any], *args: Any) -> Any:
    """The first of the two results of ``forward(*args)``. The second is kept for the gradient,
    which ``backward`` gives from it and the cotangent."""
    function = jax.custom_vjp(lambda *args: forward(*args)[0])
    function.defvjp(forward, backward)
    return function(*args)


def vary_alike(*trees: Any) -> Any:
    """Under `shard_map`, mark every array as differing along each axis that any differs along."""

    def varying(array: Array) -> frozenset[str]:
        return jax.typeof(array).manual_axis_type.varying

    def marked(array: Array) -> Array:
        missing = tuple(every - varying(array))
        return jax.lax.pcast(array, missing, to="varying") if missing else array

    every = frozenset[str]().union(*map(varying, jax.tree.leaves(trees)))
    return jax.tree.map(marked, trees)


@dataclass(frozen=True, eq=False)
class _Pair:
    platform: str
    kernel: Flat
    twin: Flat
    results: Sequence[Any]
    reversible: bool
    """Whether the kernel has a derivative. One that is itself part of a derivative has none."""

    def __repr__(self) -> str:
        return f"{self.platform} kernel"


def _traced(function: Flat, arrays: Sequence[Any]) -> tuple[Flat, Sequence[Any]]:
    """The function as a program that no later setting can change, and the types of its results."""
    closed = jax.make_jaxpr(function)(*arrays)
    return functools.partial(jax.core.eval_jaxpr, closed.jaxpr, closed.consts), closed.out_avals


def _bind(
    platform: str, kernel: Flat, twin: Flat, arrays: Sequence[Any], reversible: bool = False
) -> list[Array]:
    program, results = _traced(kernel, arrays)
    return _call.bind(*arrays, pair=_Pair(platform, program, twin, results, reversible))


def of_some(function: Flat, arrays: Sequence[Any], chosen: Sequence[int]) -> Flat:
    """The function of the chosen arguments alone."""

    def partial(*some: Array) -> list[Array]:
        given = dict(zip(chosen, some, strict=True))
        return list(function(*(given.get(i, array) for i, array in enumerate(arrays))))

    return partial


def _push(function: Flat, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """`jax.jvp`, where some tangents are symbolic zeros."""
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    partial = of_some(function, primals, moving)
    return jax.jvp(partial, [primals[i] for i in moving], [tangents[i] for i in moving])


def _zeros(types: Sequence[Any]) -> list[Array]:
    return [ad.instantiate_zeros(ad.Zero(aval)) for aval in types]


# The kernel, or where it cannot run, the twin.
_call = Primitive("twinned")
_call.multiple_results = True
_call.def_abstract_eval(lambda *_, pair: pair.results)


@_call.def_impl
def _run(*arrays: Any, pair: _Pair) -> Sequence[Array]:
    placed = [jnp.asarray(array) for array in arrays]
    on_cpu = all(device.platform == "cpu" for array in placed for device in array.devices())
    return (pair.kernel if on_cpu == (pair.platform == "cpu") else pair.twin)(*placed)


def _lower(platform: str | None, context: Any, *values: Any, pair: _Pair) -> Any:
    exported = context.module_context.lowering_parameters.for_export
    usable = platform == pair.platform and not (exported and platform == "cpu")
    return mlir.lower_fun(pair.kernel if usable else pair.twin)(context, *values)


for _platform in (None, "cpu", "cuda"):
    mlir.register_lowering(_call, functools.partial(_lower, _platform), platform=_platform)


def _batch(arrays: Sequence[Any], axes: Sequence[Any], *, pair: _Pair) -> Any:
    kernel, twin = (jax.vmap(function, tuple(axes)) for function in (pair.kernel, pair.twin))
    results = _bind(pair.platform, kernel, twin, arrays, pair.reversible)
    return results, [0] * len(results)


def _differentiate(primals: Sequence[Any], tangents: Sequence[Any], *, pair: _Pair) -> Any:
    if not pair.reversible:
        return _call.bind(*primals, pair=pair), _push(pair.twin, primals, tangents)[1]
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    count, outputs, structures = len(primals), len(pair.results), []

    def vjp(function: Flat, arrays: Sequence[Any]) -> Any:
        return jax.vjp(of_some(function, arrays, moving), *(arrays[i] for i in moving))

    def keep(*arrays: Array) -> list[Array]:
        results, pullback = vjp(pair.kernel, arrays)
        kept, structure = jax.tree.flatten(pullback)
        structures.append(structure)
        return [*results, *kept]

    # What the kernel keeps is of no use to the twin, which starts again from the arguments.
    program, types = _traced(keep, primals)
    keeping = replace(
        pair,
        kernel=program,
        twin=lambda *arrays: [*pair.twin(*arrays), *_zeros(types[outputs:])],
        results=types,
        reversible=False,
    )
    results = _call.bind(*primals, pair=keeping)
    known = count + len(results) - outputs

    def pullback(*arrays: Array) -> Sequence[Array]:
        return jax.tree.unflatten(structures[0], arrays[count:known])(list(arrays[known:]))

    def twin_pullback(*arrays: Array) -> Sequence[Array]:
        return vjp(pair.twin, arrays[:count])[1](list(arrays[known:]))

    def twin_push(*arrays: Array) -> Sequence[Array]:
        function = of_some(pair.twin, arrays[:count], moving)
        return jax.jvp(function, [arrays[i] for i in moving], list(arrays[known:]))[1]

    types_out = [aval.to_tangent_aval() for aval in pair.results]
    linear = _Linear(
        known, twin_push, _Pair(pair.platform, pullback, twin_pullback, types_out, False)
    )
    operands = [*primals, *results[outputs:], *(tangents[i] for i in moving)]
    return results[:outputs], _linear.bind(*operands, linear=linear)


batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _differentiate


@dataclass(frozen=True, eq=False)
class _Linear:
    known: int
    """How many operands come before the tangents."""
    push: Flat
    pullback: _Pair

    def __repr__(self) -> str:
        return repr(self.pullback)


# The derivative, as a linear map. Only its transpose is the kernel's; all else is the twin's.
_linear = Primitive("twinned_derivative")
_linear.multiple_results = True
_linear.def_abstract_eval(lambda *_, linear: linear.pullback.results)
_linear.def_impl(lambda *arrays, linear: linear.push(*arrays))
mlir.register_lowering(_linear, mlir.lower_fun(lambda *arrays, linear: linear.push(*arrays)))
ad.primitive_jvps[_linear] = lambda primals, tangents, linear: _push(linear.push, primals, tangents)
batching.primitive_batchers[_linear] = lambda arrays, axes, linear: (
    jax.vmap(linear.push, tuple(axes))(*arrays),
    [0] * len(linear.pullback.results),
)


def _transpose(cotangents: Sequence[Any], *arrays: Any, linear: _Linear) -> list[Array | None]:
    known, tangents, pullback = arrays[: linear.known], arrays[linear.known :], linear.pullback
    given = [*known, *map(ad.instantiate_zeros, cotangents)]
    pulled = zip(
        tangents, _bind(pullback.platform, pullback.kernel, pullback.twin, given), strict=True
    )
    return [None] * len(known) + [d if ad.is_undefined_primal(t) else None for t, d in pulled]


ad.primitive_transposes[_linear] = _transpose
