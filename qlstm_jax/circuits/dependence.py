"""How each gate's parameters depend on the inputs and the weights, read from the circuit's jaxpr.

Sampling cannot prove such a thing: an input clipped at ±1000 looks linear at every likely test
point. So each number in the jaxpr is followed as a `Form`, and whatever is not understood counts
as an arbitrary function of all that went into it.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax.extend import core

from qlstm_jax.circuits.circuit import Circuit, outline, record
from qlstm_jax.circuits.values import Part, arrays, traced, with_values


@dataclass(frozen=True, eq=False)
class Form:
    """What is known of one number."""

    inputs: frozenset[int] = frozenset()
    """The inputs that it may depend on."""
    slopes: dict[int, float] | None = field(default_factory=dict)
    """If it is Σ slopes[i] xᵢ plus something free of the inputs, those slopes."""
    value: float | None = None
    """Its value, if it is a real constant."""
    operation: str | None = None
    """If all its making is known: ``input``, ``weight``, ``constant``, or one of `ARITHMETIC`."""
    operands: tuple["Form", ...] = field(default=(), repr=False)
    index: int = 0
    """Which input it is, or which of the flattened weights."""

    def __add__(self, other: "Form") -> "Form":
        return _combine("add", self, other)

    def __mul__(self, other: "Form") -> "Form":
        return _combine("mul", self, other)


Forms = np.ndarray  # of Form objects

ARITHMETIC = (
    *("add", "sub", "mul", "div", "max", "min", "neg", "abs", "sqrt", "sin", "cos", "atan"),
    *("tanh", "exp", "log", "asin", "acos", "logistic"),
)
"""The primitives that a Form's making may be spelt in."""
_ELEMENTWISE = {
    *ARITHMETIC,
    *("sign", "clamp", "select_n", "rem", "tan", "atan2", "rsqrt", "square", "pow"),
    *("lt", "le", "gt", "ge", "eq", "ne"),
}
# A product of matrices with more multiplications than this is left to JAX.
_MOST_PRODUCTS = 1024
_DEEPEST_FORMULA = 4
_SIGNS = {"add": " + ", "sub": " − ", "mul": "·", "div": "/"}
_NAMES = {"atan": "arctan", "asin": "arcsin", "acos": "arccos", "logistic": "sigmoid", "neg": "−"}


def _padded(x: np.ndarray, filler: np.ndarray, padding_config: Any) -> np.ndarray:
    for axis, (low, high, between) in enumerate(padding_config):
        size = x.shape[axis]
        places = np.arange(-low, size + max(size - 1, 0) * between + high)
        source, between_two = np.divmod(places, between + 1)
        inside = (places >= 0) & (source < size) & (between_two == 0)
        filled = np.insert(x, size, filler, axis)
        x = filled.take(np.where(inside, source, size), axis)
    return x


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new), shape)


def _slice(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "copy": lambda x: x,
    "pad": _padded,
    "pvary": lambda x, **_: x,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}
"""The primitives that only move elements, in NumPy. JAX would compile a program for each use."""


@functools.lru_cache(maxsize=256)
def parameter_forms(circuit: Circuit) -> list[list[Form]]:
    """For each gate and then each observable, the forms of all the numbers in its parameters."""
    outline(circuit)  # explains a circuit that cannot be traced

    def parameters(inputs: Any, weights: Any) -> list[list[Any]]:
        tape = record(circuit, inputs, weights)
        observables = [measurement.obs for measurement in tape.measurements]
        return [jax.tree.leaves(item) for item in (*tape.operations, *observables)]

    return list(map(all_forms, follow(parameters, circuit.n_inputs, circuit.weight_shape)))


def follow(
    function: Callable[[Any, Any], Part], n_inputs: int, weight_shape: Sequence[int]
) -> Part:
    """``function(inputs, weights)``, with Forms in each array that is not a constant.

    The arrays may be the parameters of operators.
    """
    inputs = [Form(frozenset({i}), {i: 1.0}, operation="input", index=i) for i in range(n_inputs)]
    weights = [Form(operation="weight", index=i) for i in range(math.prod(weight_shape))]
    arguments = np.array(inputs, object), np.array(weights, object).reshape(weight_shape)
    with jax.enable_x64(True), jax.core.eval_context():
        shapes = (jax.ShapeDtypeStruct(array.shape, np.float64) for array in arguments)
        closed, result = traced(function, *shapes)
        return with_values(result, [np.asarray(array) for array in _follow(closed, arguments)])


def _follow(closed: core.ClosedJaxpr, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Run a jaxpr on arrays of Forms. Constants stay arrays of numbers."""
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    known.update(zip(jaxpr.constvars, closed.consts, strict=True))

    def read(atom: Any) -> Any:
        return known[atom] if isinstance(atom, core.Var) else np.asarray(atom.val, atom.aval.dtype)

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(atom) for atom in equation.invars])
        known.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def is_constant(array: Any) -> bool:
    """Whether an array that `follow` gave holds numbers, and not Forms."""
    return getattr(array, "dtype", None) != np.dtype(object)


def varying(part: object) -> list[Form]:
    """The Forms in an operator that `follow` gave. There are none if it is a constant."""
    return [form for array in arrays(part) if not is_constant(array) for form in array.flat]


def constant(value: float) -> Form:
    """The Form of a real number."""
    return Form(value=float(value), operation="constant")


def all_forms(some: Iterable[Any]) -> list[Form]:
    """Every element of some arrays that `follow` gave, constants included."""
    return [form for array in some for form in _forms_of(np.asarray(array)).flat]


def _forms_of(array: Any) -> Forms:
    """An array that `follow` gave, as Forms even if it is a constant."""
    if not is_constant(array):
        return array
    if not any(jax.dtypes.issubdtype(array.dtype, kind) for kind in (np.floating, np.integer)):
        return np.full(array.shape, Form())
    return np.vectorize(constant, otypes=[object])(np.asarray(array))


def formula(form: Form, depth: int = _DEEPEST_FORMULA) -> str | None:
    """How a number is made, if that is known and short. ``w3`` is the fourth weight, flattened."""
    if form.value is not None:
        return f"{form.value:g}"
    if form.operation in ("input", "weight"):
        return f"{'x' if form.operation == 'input' else 'w'}{form.index}"
    if form.operation is None or not depth:
        return None
    parts = [text for part in form.operands if (text := formula(part, depth - 1))]
    if len(parts) < len(form.operands):
        return None
    if form.operation not in _SIGNS:
        return f"{_NAMES.get(form.operation, form.operation)}({', '.join(parts)})"
    a, b = (
        f"({text})" if part.operation in _SIGNS else text
        for part, text in zip(form.operands, parts, strict=True)
    )
    return f"{a}²" if form.operation == "mul" and a == b else f"{a}{_SIGNS[form.operation]}{b}"


def _bind(equation: Any, operands: Sequence[Any]) -> list[Any]:
    results = equation.primitive.bind(*operands, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _apply(equation: Any, operands: list[Any]) -> list[Any]:
    name, parameters = equation.primitive.name, equation.params
    if name == "jit":
        return _follow(parameters["jaxpr"], operands)
    constants = all(map(is_constant, operands))
    if name in MOVES and (not constants or all(isinstance(x, np.ndarray) for x in operands)):
        moved = MOVES[name](*(operands if constants else map(_forms_of, operands)), **parameters)
        return [np.asarray(x) for x in (moved if isinstance(moved, list) else [moved])]
    if constants:
        if not any(isinstance(p, core.Jaxpr | core.ClosedJaxpr) for p in parameters.values()):
            return _bind(equation, operands)
    elif name in ("dynamic_slice", "gather"):
        if all(map(is_constant, operands[1:])):
            return [_indexed(equation, *operands)]
    elif name == "reduce_sum" and operands[0].size:
        return [np.asarray(operands[0].sum(axis=parameters["axes"]))]
    elif name == "dot_general":
        (a, b), (summed, batch) = map(_forms_of, operands), parameters["dimension_numbers"]
        products = a.size * b.size // max(math.prod(a.shape[axis] for axis in summed[0]), 1)
        if not batch[0] and 0 < products <= _MOST_PRODUCTS:
            return [np.tensordot(a, b, summed)]
    elif name == "convert_element_type":
        if parameters["new_dtype"] == equation.invars[0].aval.dtype:
            return operands
    elif name == "integer_pow":
        return [_each("pow", operands[0], np.array(parameters["y"]))]
    elif name in _ELEMENTWISE:
        return [_each(name, *operands)]
    anything = _arbitrary([form for x in operands if not is_constant(x) for form in x.flat])
    return [np.full(variable.aval.shape, anything) for variable in equation.outvars]


def _each(name: str, *operands: Any) -> Forms:
    return np.vectorize(functools.partial(_combine, name), otypes=[object])(
        *map(_forms_of, operands)
    )


def _indexed(equation: Any, forms: Forms, *indices: Any) -> Forms:
    """Let the primitive pick the elements' serial numbers. A fill value stands for a constant."""
    serials = np.arange(1.0, forms.size + 1).reshape(forms.shape)
    if equation.params.get("fill_value") is not None:
        equation = equation.replace(params=equation.params | {"fill_value": 0.0})
    (picked,) = _bind(equation, [serials, *indices])
    return np.asarray(np.array([Form(), *forms.flat])[np.nan_to_num(picked).astype(int)])


def _arbitrary(forms: Sequence[Form]) -> Form:
    inputs = frozenset().union(*(form.inputs for form in forms))
    return Form(inputs, None) if inputs else Form()


def _linear(*terms: tuple[float, Form]) -> Form:
    slopes: dict[int, float] = {}
    for factor, form in terms:
        if form.slopes is None or not np.isfinite(factor):
            return _arbitrary([form for _, form in terms])
        for i, slope in form.slopes.items():
            slopes[i] = slopes.get(i, 0.0) + factor * slope
    return Form(frozenset(slopes), slopes)


def _combine(name: str, *forms: Form) -> Form:
    a, b = forms[0], forms[-1]
    if name == "square":
        return _combine("mul", a, a)
    if name == "pow" and b.value in (2, 3, 4):
        return functools.reduce(functools.partial(_combine, "mul"), [a] * int(b.value))
    known = name in ARITHMETIC and all(form.operation for form in forms)
    form = _dependence(name, forms)
    return replace(form, operation=name, operands=forms) if known else form


def _dependence(name: str, forms: Sequence[Form]) -> Form:
    a, b = forms[0], forms[-1]
    if name in ("add", "sub"):
        return _linear((1, a), (1 if name == "add" else -1, b))
    if name == "neg":
        return _linear((-1, a))
    if name == "mul" and a.value is not None:
        return _linear((a.value, b))
    if name == "mul" and b.value is not None:
        return _linear((b.value, a))
    if name == "div" and b.value:
        return _linear((1 / b.value, a))
    return _arbitrary(forms)
