"""A circuit as smaller ones, one for each kind of group that its wires fall into."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from qlstm_jax.circuits.checks.behaviour import structure
from qlstm_jax.circuits.checks.domain import domain
from qlstm_jax.circuits.checks.reference import agree
from qlstm_jax.circuits.circuit import Circuit, is_preset, outline, record, record_known
from qlstm_jax.circuits.dependence import Form, follow, is_constant
from qlstm_jax.circuits.groups import Group, Separation, on_wires, replay, separate
from qlstm_jax.circuits.groups.heads import head_of
from qlstm_jax.circuits.simulation import evaluate_eagerly

_LEAST_QUBITS = 6
"""A smaller circuit costs too little to gain from being split."""

Run = Callable[[Array, Array], Array]
"""From weights [copies, ...] and inputs [copies, *batch, inputs] to [copies, *batch, outputs]."""


class Part(NamedTuple):
    """Groups that run one circuit. Each has a row of the whole's inputs and flattened weights."""

    circuit: Circuit
    groups: list[int]
    inputs: Int[np.ndarray, "groups inputs"]
    weights: Int[np.ndarray, "groups ..."]

    def evaluate(self, run: Run, weights: Array, inputs: Array) -> Array:
        """As [copies, *batch, groups, outputs]. ``run`` takes each group for a further copy."""
        copies, count = len(weights), len(self.groups)
        weights = _picked(weights.reshape(copies, -1), self.weights)
        inputs = jnp.moveaxis(_picked(inputs, self.inputs), -2, 1)
        outputs = run(jax.lax.collapse(weights, 0, 2), jax.lax.collapse(inputs, 0, 2))
        return jnp.moveaxis(outputs.reshape(copies, count, *outputs.shape[1:]), 1, -2)


def _picked(array: Array, places: np.ndarray) -> Array:
    """``array[..., places]``, in the operations that a fused step has."""
    if not places.size:
        array = array[..., :0]
    elif not np.array_equal(places.ravel(), np.arange(array.shape[-1])):
        columns = jnp.unstack(array, axis=-1)
        array = jnp.stack([columns[place] for place in places.flat], axis=-1)
    return array.reshape(*array.shape[:-1], *places.shape)


class Split(NamedTuple):
    """A circuit's ``heads``, and the ``parts`` that a head is separated into, if it is."""

    heads: Part
    parts: Sequence[Part] = ()
    separation: Separation | None = None

    @property
    def circuits(self) -> list[tuple[Circuit, int]]:
        """Those that run, each with the number of groups that it serves."""
        heads = len(self.heads.groups)
        found = [(part.circuit, heads * len(part.groups)) for part in self.parts]
        return found or [(self.heads.circuit, heads)]

    def evaluate(self, runs: Sequence[Run], weights: Array, inputs: Array) -> Array:
        """A `Run` of the whole, from one of each of its `circuits`."""
        run = functools.partial(self._head, runs) if self.parts else runs[0]
        outputs = self.heads.evaluate(run, weights, inputs)
        return jax.lax.collapse(outputs, outputs.ndim - 2)

    def _head(self, runs: Sequence[Run], weights: Array, inputs: Array) -> Array:
        values = {}
        for part, run in zip(self.parts, runs, strict=True):
            results = jnp.unstack(part.evaluate(run, weights, inputs), axis=-2)
            for group, result in zip(part.groups, results, strict=True):
                values[group] = jnp.unstack(result, axis=-1)
        assert self.separation is not None
        outputs = self.separation.joined([values[group] for group in sorted(values)])
        return jnp.stack([jnp.broadcast_to(y, inputs.shape[:-1]) for y in outputs], axis=-1)


@functools.lru_cache(maxsize=256)
def split(circuit: Circuit, sampled: bool, search: bool = True) -> Split | None:
    """The circuit's heads, and with ``search`` any groups in them. None if it runs whole.

    ``sampled`` is as for `separate`.
    """
    head, count = head_of(circuit)
    inputs = np.arange(circuit.n_inputs).reshape(count, -1)
    weights = np.arange(math.prod(circuit.weight_shape)).reshape(count, *head.weight_shape)
    heads = Part(head, list(range(count)), inputs, weights)
    worthwhile = search and not is_preset(head) and head.n_qubits >= _LEAST_QUBITS
    if worthwhile and (separation := separate(outline(head), sampled)):
        domain(head)  # explains a circuit that PennyLane cannot run
        parts = _parts(head, separation.groups)
        if _is_faithful(head, parts, separation):
            return Split(heads, parts, separation)
    return None if head == circuit else Split(heads)


def _parts(circuit: Circuit, groups: list[Group]) -> list[Part]:
    """Groups share a part if they differ only in which wires, inputs and weights they take."""

    def described(inputs: Any, weights: Any) -> list[tuple[list[Any], list[Any]]]:
        whole, found = record(circuit, inputs, weights), []
        for group in groups:
            tape = on_wires(group.of(whole), group.wires)
            operators = [*tape.operations, *tape.observables]
            found.append(([len(tape.operations), structure(operators)], jax.tree.leaves(operators)))
        return found

    spellings, inputs, weights = [], [], []
    for gates, leaves in follow(described, circuit.n_inputs, circuit.weight_shape):
        constants = [np.asarray(a).tolist() if is_constant(a) else a.shape for a in leaves]
        forms, arithmetic = _arithmetic([f for a in leaves if not is_constant(a) for f in a.flat])
        spellings.append([gates, constants, arithmetic])
        read, trained = ([f.index for f in forms if f.operation == n] for n in ("input", "weight"))
        if unknown := [form for form in forms if form.operation is None]:
            read = sorted(set(read).union(*(form.inputs for form in unknown)))
            trained = list(range(math.prod(circuit.weight_shape)))
        inputs.append(read or [0])  # every circuit takes an input
        weights.append(trained)

    alike: dict[int, list[int]] = {}
    for number, spelling in enumerate(spellings):
        alike.setdefault(spellings.index(spelling), []).append(number)
    return [
        Part(
            _circuit_of(circuit, groups[first], inputs[first], weights[first]),
            numbers,
            np.array([inputs[number] for number in numbers], int),
            np.array([weights[number] for number in numbers], int),
        )
        for first, numbers in alike.items()
    ]


def _arithmetic(roots: list[Form]) -> tuple[list[Form], list[Any]]:
    """The forms that make these, and how. An unknown one is spelt like no other."""
    numbers: dict[Form, int] = {}
    waiting, spelling = list(roots), list[Any]()
    for form in waiting:
        if form.operation == "constant":
            spelling.append(("constant", form.value))
        elif form in numbers:
            spelling.append(numbers[form])
        else:
            numbers[form] = len(numbers)
            spelling.append(form.operation or object())
            waiting += form.operands
    return list(numbers), spelling


def _circuit_of(whole: Circuit, group: Group, read: list[int], trained: list[int]) -> Circuit:
    """The group's gates, with any noise among them, as a function of what they read."""
    point = domain(whole)

    def filled(own: Any, places: list[int], others: np.ndarray) -> Array:
        order = len(places) + np.arange(others.size)
        order[places] = np.arange(len(places))
        both = jnp.concatenate([own, jnp.asarray(others.ravel(), own.dtype)])
        return both[order].reshape(others.shape)

    def fn(inputs: Any, weights: Any) -> list[Any]:
        given = filled(inputs, read, point.inputs), filled(weights, trained, point.weights)
        return replay(on_wires(group.of(record(whole, *given)), group.wires))

    fn.__name__ = whole.name
    return Circuit(
        fn, len(group.wires), (len(trained),), len(read), weight_range=whole.weight_range
    )


def _is_faithful(circuit: Circuit, parts: list[Part], separation: Separation) -> bool:
    """Whether the parts give the whole's values at a trial point."""
    inputs, weights = domain(circuit)[:2]
    values = {
        group: evaluate_eagerly(record_known(part.circuit, inputs[read], weights.flat[trained]))
        for part in parts
        for group, read, trained in zip(part.groups, part.inputs, part.weights, strict=True)
    }
    actual = separation.joined([values[group] for group in sorted(values)])
    return agree(actual, evaluate_eagerly(record_known(circuit, inputs, weights)))
