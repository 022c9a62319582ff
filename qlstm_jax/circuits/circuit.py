"""A PennyLane function with its sizes, and the tape that it records."""

import copy
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qlstm_jax.circuits.checks.behaviour import behaviour
from qlstm_jax.circuits.checks.function import as_written, check_traced, explained
from qlstm_jax.circuits.late_pennylane import QuantumScript, qml
from qlstm_jax.circuits.noise import Model, Noise, add_noise
from qlstm_jax.circuits.spellings import WeightsByName, as_shape, name_of, numbered, plain_function
from qlstm_jax.circuits.tapes import open_templates
from qlstm_jax.circuits.values import in_numpy, while_tracing, with_copied_constants
from qlstm_jax.errors import InputError

_PRESET = "preset"


@dataclass(frozen=True, eq=False)
class Circuit:
    """A variational circuit: a PennyLane function and its sizes.

    - ``fn(inputs, weights)`` takes one sample, applies gates to wires with any labels, and returns
      a list of ``qml.expval``. JAX traces it, so it uses ``jax.numpy`` and does not branch on its
      arguments' values. A QNode stands for its function.
    - ``n_qubits`` is the number of wires.
    - ``weight_shape`` is the shape of ``weights``. It may be given as for PennyLane's
      ``TorchLayer``: a shape for each of the function's weight arguments, by name. Several such
      weights then lie end to end in one flat array, and ``fn`` takes that.
    - ``n_inputs`` is the length of ``inputs``, and by default ``n_qubits``.
    - ``weight_range`` is the range from which new weights are drawn uniformly.
    - ``noise`` is what `with_noise` takes.

    The observables may be Pauli or Hermitian. A QNode with shots, transforms or a noisy device is
    refused, since they would not be applied. An argument cannot be the exponent of ``qml.pow``.
    Drawings and OpenQASM number the wires from 0: whole numbers in their order, and other labels
    in the order of their first use. Once a global that ``fn`` reads has changed, the circuit is
    refused wherever it is next traced, but a program that you have already jitted keeps it.

    >>> import pennylane as qml
    >>> import qlstm_jax as qj
    >>> def fn(inputs, weights):
    ...     qml.AngleEmbedding(inputs, wires=range(3))
    ...     qml.BasicEntanglerLayers(weights, wires=range(3))
    ...     return [qml.expval(qml.Z(0)), qml.expval(qml.X(1) @ qml.X(2))]
    >>> qj.Circuit(fn, n_qubits=3, weight_shape=(2, 3)).n_outputs
    2
    """

    fn: Callable[..., Any]
    n_qubits: int
    weight_shape: tuple[int, ...]
    n_inputs: int = None  # type: ignore[assignment]
    _: KW_ONLY
    weight_range: tuple[float, float] = (0.0, 2 * math.pi)
    noise: Noise | Model | None = None
    _origin: object = field(default_factory=object, init=False, repr=False)
    """Sets this circuit apart in every cache: one function may read other globals next time."""
    _derivation: "_Derivation | None" = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        shape = self.weight_shape
        fn = plain_function(self.fn, isinstance(shape, Mapping))
        if isinstance(shape, Mapping):
            fn = WeightsByName.of(fn, shape)
            shape = fn.shape
        n_inputs = self.n_qubits if self.n_inputs is None else self.n_inputs
        require_positive(n_qubits=self.n_qubits, n_inputs=n_inputs)
        span = tuple(self.weight_range) if isinstance(self.weight_range, Iterable) else ()
        if not (len(span) == 2 and all(map(_is_finite, span)) and span[0] <= span[1]):
            raise InputError(
                f"weight_range={self.weight_range!r}: give the lowest and the highest weight, "
                "as (0, 0.1)"
            )
        # Python's own numbers, because a run records them as JSON.
        vars(self).update(
            n_qubits=int(self.n_qubits),
            n_inputs=int(n_inputs),
            fn=fn,
            weight_shape=as_shape(shape),
            weight_range=tuple(map(float, span)),
        )
        if not isinstance(self.noise, Noise | Model | None):
            vars(self).update(noise=(model := Model(self.noise)))
            coverage(model, [self])
        elif self.noise == Noise():
            vars(self).update(noise=None)

    def _key(self) -> tuple[Any, ...]:
        sizes = self.n_qubits, self.weight_shape, self.n_inputs
        return self._origin, id(self.fn), sizes, self.weight_range, self.noise, self._derivation

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Circuit) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __deepcopy__(self, memo: dict[int, object]) -> "Circuit":
        return self  # it cannot change, and a copy would be compiled for anew

    @property
    def name(self) -> str:
        """The function's name."""
        return name_of(self.fn)

    @property
    def n_outputs(self) -> int:
        """How many expectation values the function returns."""
        if is_preset(self) and not self._derivation:
            return self.n_qubits
        return sum(math.prod(measurement.shape()) for measurement in outline(self).measurements)

    def with_noise(self, noise: "Noise | qml.NoiseModel | None") -> "Circuit":
        """The same circuit under a `Noise`, or under a ``qml.NoiseModel`` with its read-out errors.

        A model's conditions see the gates and the wires' labels that ``qml.add_noise`` shows them,
        and one that matches no gate is refused. Noise costs a polynomial engine nothing a token.
        """
        return altered(self, noise=noise)


class _Derivation(NamedTuple):
    source: Circuit
    make: Callable[..., QuantumScript]
    option: Hashable


def preset(*arguments: Any, **keywords: Any) -> Circuit:
    """A built-in circuit. It equals any other of its sizes, and its function needs no checks."""
    circuit = Circuit(*arguments, **keywords)
    vars(circuit).update(_origin=_PRESET)
    return circuit


def altered(circuit: Circuit, **changes: Any) -> Circuit:
    """The circuit with other noise, or with a function made from its own. It is trusted as far."""
    other = replace(circuit, **changes)
    vars(other).update(_origin=circuit._origin)
    return other


def derived(
    source: Circuit, make: Callable[..., QuantumScript], option: Hashable, n_inputs: int
) -> Circuit:
    """The circuit whose tape is ``make(source, option, inputs, weights)``, for engines to run.

    It has the source's wires and weights, and may measure probabilities. ``make`` is our own code,
    so what is checked of a function is checked of the `original`.
    """
    circuit = copy.copy(source)
    vars(circuit).update(n_inputs=n_inputs, _derivation=_Derivation(source, make, option))
    return circuit


def original(circuit: Circuit) -> Circuit:
    """The circuit that this one was `derived` from in the first place, or else itself."""
    return original(circuit._derivation.source) if circuit._derivation else circuit


def is_preset(circuit: Circuit) -> bool:
    """Whether the circuit was made by `preset`, and runs none of the user's code for its noise."""
    return circuit._origin == _PRESET and not isinstance(circuit.noise, Model)


def is_bare(circuit: Circuit) -> bool:
    """Whether the circuit is its function alone: it has no noise, and is not `derived`."""
    return circuit.noise is None and not circuit._derivation


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def require_positive(**sizes: Any) -> None:
    """Refuse any of these named sizes that is not a whole number from 1 up."""
    for name, size in sizes.items():
        if not isinstance(size, Integral) or int(size) < 1:
            raise InputError(f"{name}={size!r}: give a whole number, 1 or more")


def record(circuit: Circuit, inputs: Any, weights: Any) -> QuantumScript:
    """The circuit's gates for one sample, with templates opened up and noise put in."""
    if circuit._derivation:
        source, make, option = circuit._derivation
        with qml.QueuingManager.stop_recording():
            return make(source, option, inputs, weights)
    tape = before_noise(circuit, inputs, weights)
    return add_noise(tape, circuit.noise) if isinstance(circuit.noise, Noise) else tape


def coverage(model: Model, circuits: list[Circuit]) -> str:
    """A sentence on which of these circuits' gates the model acts on. With none, it is refused."""
    while any(map(_head, circuits)):
        circuits = [_head(circuit) or circuit for circuit in circuits]

    def tapes(*arguments: Any) -> Iterator[QuantumScript]:
        for circuit, pair in zip(circuits, arguments, strict=True):
            with explained(circuit.fn, *pair):
                tape = as_written(circuit.fn, *pair)
            yield tape

    with qml.QueuingManager.stop_recording():
        shapes = map(example_arguments, circuits)
        return while_tracing(lambda *arguments: model.coverage(tapes(*arguments)), *shapes)


def _head(circuit: Circuit) -> Circuit | None:
    """The circuit that `side_by_side` made this one of, if it did."""
    head = getattr(circuit.fn, "head", None)
    return head if isinstance(head, Circuit) else None


def before_noise(circuit: Circuit, inputs: Any, weights: Any) -> QuantumScript:
    """The tape that `record` adds a `Noise` to. A noise model has acted on it already."""
    if is_preset(circuit) or not any(isinstance(a, jax.core.Tracer) for a in (inputs, weights)):
        return _opened(circuit, inputs, weights)
    return with_copied_constants(lambda: _opened(circuit, inputs, weights))


def _opened(circuit: Circuit, inputs: Any, weights: Any) -> QuantumScript:
    if isinstance(circuit.noise, Model) and (head := _head(circuit)):  # it sees each head alone
        fn = replace(circuit.fn, head=head.with_noise(circuit.noise))  # type: ignore[type-var]
        circuit = replace(circuit, fn=fn, noise=None)
    written = as_written(circuit.fn, inputs, weights)
    with qml.QueuingManager.stop_recording():
        noisy = circuit.noise.apply(written) if isinstance(circuit.noise, Model) else written
        gates = open_templates(noisy.operations, circuit.noise is not None)
        tape = qml.tape.QuantumScript(list(gates), written.measurements)
        return numbered(tape, written.wires, circuit.n_qubits, circuit.name)


def example_arguments(circuit: Circuit) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
    """The shapes of one sample's inputs and of the weights, to trace with."""
    dtype = jnp.result_type(float)
    inputs = jax.ShapeDtypeStruct((circuit.n_inputs,), dtype)
    return inputs, jax.ShapeDtypeStruct(circuit.weight_shape, dtype)


def known_arguments(circuit: Circuit, inputs: Any, weights: Any) -> tuple[Any, Any]:
    """Arrays to call the function with. A preset needs none of JAX's, whose every use compiles."""
    xp = np if is_preset(circuit) else jnp
    return xp.asarray(inputs, float), xp.asarray(weights, float)


def record_known(circuit: Circuit, inputs: Any, weights: Any) -> QuantumScript:
    """The circuit's tape at known values, with its parameters as NumPy's 64-bit numbers."""
    with jax.enable_x64(True), jax.core.eval_context():
        return in_numpy(record(circuit, *known_arguments(circuit, inputs, weights)))


@functools.lru_cache(maxsize=256)
def outline(circuit: Circuit) -> QuantumScript:
    """The recorded circuit, for its gates' kinds and wires only: the parameters hold no values."""
    recording, shapes = functools.partial(record, circuit), example_arguments(circuit)
    with explained(circuit.fn, *shapes):
        tape = while_tracing(recording, *shapes)
        if not (is_preset(circuit) or circuit._derivation):
            check_traced(tape, while_tracing(recording, *shapes), circuit.name)
            first_behaviour(circuit)  # for `check_unchanged`
    return tape


def behaviour_of(circuit: Circuit, x64: bool = True) -> list[Any]:
    """What the circuit does now, in a form that can be compared."""
    with jax.enable_x64(x64), jax.core.eval_context():
        shapes = example_arguments(circuit)
        with explained(circuit.fn, *shapes):
            return behaviour(functools.partial(record, circuit), *shapes)


first_behaviour = functools.lru_cache(maxsize=256)(behaviour_of)
