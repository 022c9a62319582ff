"""A PennyLane function with its sizes, and the gates that it applies."""

import contextlib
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
from jax.experimental import checkify

from qlstm_jax.circuits.checks.changes import behaviour, real_constants
from qlstm_jax.circuits.late_pennylane import QuantumScript, qml
from qlstm_jax.circuits.noise import Model, Noise, add_noise
from qlstm_jax.circuits.spellings import WeightsByName, as_shape, numbered, plain_function
from qlstm_jax.circuits.tapes import hides_a_tracer, open_templates
from qlstm_jax.circuits.values import in_numpy, tracers, with_values
from qlstm_jax.errors import InputError

_PRESET = "preset"
_SKIPS_GATES = (
    "does not apply all its gates on every call; take jax.jit and any cache off the function "
    "and its parts, and make each qml.expval inside it"
)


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
        return getattr(self.fn, "__name__", type(self.fn).__name__).lstrip("_")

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
    tape = _gates(circuit, inputs, weights)
    return add_noise(tape, circuit.noise) if isinstance(circuit.noise, Noise) else tape


def coverage(model: Model, circuits: list[Circuit]) -> str:
    """A sentence on which of these circuits' gates the model acts on. With none, it is refused."""

    while any(map(_head, circuits)):
        circuits = [_head(circuit) or circuit for circuit in circuits]

    def tapes(*arguments: Any) -> Iterator[QuantumScript]:
        for circuit, pair in zip(circuits, arguments, strict=True):
            with explained(circuit):
                tape = as_written(circuit, *pair)
            yield tape

    with qml.QueuingManager.stop_recording():
        shapes = map(example_arguments, circuits)
        return while_tracing(lambda *arguments: model.coverage(tapes(*arguments)), *shapes)


def _head(circuit: Circuit) -> Circuit | None:
    """The circuit that `side_by_side` made this one of, if it did."""
    head = getattr(circuit.fn, "head", None)
    return head if isinstance(head, Circuit) else None


def _gates(circuit: Circuit, inputs: Any, weights: Any) -> QuantumScript:
    if is_preset(circuit) or not any(isinstance(a, jax.core.Tracer) for a in (inputs, weights)):
        return _opened(circuit, inputs, weights)
    tapes = []

    def traced() -> list[Any]:
        tapes.append(_opened(circuit, inputs, weights))
        return tracers(tapes[0])

    values = with_copied_constants(traced)
    return with_values(tapes.pop(), values)


def with_copied_constants(function: Callable[[], list[Any]]) -> list[Any]:
    """``function()``, as a program that holds copies of the NumPy arrays that it reads.

    JAX 0.10 remembers an array in the precision that it first met it in, for as long as any program
    holds it. With copies, a user's constants and PennyLane's serve both precisions in one process.
    """
    closed = jax.make_jaxpr(function)()
    constants = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
    return jax.core.eval_jaxpr(closed.jaxpr, constants)


def while_tracing(function: Callable[..., Any], *shapes: Any) -> Any:
    """What the function returns, which need not be arrays, when JAX traces it and runs nothing."""
    returned = []
    jax.eval_shape(lambda *arguments: returned.append(function(*arguments)), *shapes)
    return returned[0]


def as_written(circuit: Circuit, inputs: Any, weights: Any) -> QuantumScript:
    """The function's own operators and measurements, untouched."""
    with qml.queuing.AnnotatedQueue() as queue:
        returned = circuit.fn(inputs, weights)
    measurements = list(returned) if isinstance(returned, list | tuple) else [returned]
    if not measurements or not all(
        isinstance(m, qml.measurements.ExpectationMP) for m in measurements
    ):
        raise InputError(
            f"circuit {circuit.name} must return a list of qml.expval(...), such as "
            "[qml.expval(qml.Z(0))]; for a probability, use qml.expval(qml.Projector(...))"
        )
    if any(isinstance(m.obs, qml.SparseHamiltonian) for m in measurements):
        raise InputError(
            f"circuit {circuit.name} measures a SparseHamiltonian, which JAX cannot "
            "differentiate; use qml.Hermitian, or a sum of Pauli words"
        )
    if not (queued := qml.tape.QuantumScript.from_queue(queue)).measurements:
        raise InputError(f"circuit {circuit.name} {_SKIPS_GATES}")
    return qml.tape.QuantumScript(queued.operations, measurements)


def _opened(circuit: Circuit, inputs: Any, weights: Any) -> QuantumScript:
    if isinstance(circuit.noise, Model) and (head := _head(circuit)):  # it sees each head alone
        fn = replace(circuit.fn, head=head.with_noise(circuit.noise))  # type: ignore[type-var]
        circuit = replace(circuit, fn=fn, noise=None)
    written = as_written(circuit, inputs, weights)
    with qml.QueuingManager.stop_recording():
        noisy = circuit.noise.apply(written) if isinstance(circuit.noise, Model) else written
        gates = open_templates(noisy.operations, circuit.noise is not None)
        tape = qml.tape.QuantumScript(list(gates), written.measurements)
        tape = numbered(tape, written.wires, circuit.n_qubits, circuit.name)
    for op in () if is_preset(circuit) else (*tape.operations, *tape.observables):
        if isinstance(op, qml.operation.Operator) and hides_a_tracer(op):
            raise InputError(
                f"circuit {circuit.name} gives {op.name} an input or a weight where PennyLane "
                "cannot trace one, such as an exponent; write it as a rotation, as "
                "qml.RX(jnp.pi * x, 0) is for qml.pow(qml.X(0), x)"
            )
    return tape


def example_arguments(circuit: Circuit) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
    """The shapes of one sample's inputs and of the weights, to trace with."""
    dtype = jnp.result_type(float)
    inputs = jax.ShapeDtypeStruct((circuit.n_inputs,), dtype)
    return inputs, jax.ShapeDtypeStruct(circuit.weight_shape, dtype)


def unused_inputs(circuit: Circuit, weights: Any) -> Any:
    """Inputs to record with, when the gates that read them will be thrown away."""
    return jnp.ones(circuit.n_inputs, weights.dtype)


def known_arguments(circuit: Circuit, inputs: Any, weights: Any) -> tuple[Any, Any]:
    """Arrays to call the function with. A preset needs none of JAX's, whose every use compiles."""
    xp = np if is_preset(circuit) else jnp
    return xp.asarray(inputs, float), xp.asarray(weights, float)


def record_known(circuit: Circuit, inputs: Any, weights: Any) -> QuantumScript:
    """The circuit's tape at known values, with its parameters as NumPy's 64-bit numbers."""
    with jax.enable_x64(True), jax.core.eval_context():
        return in_numpy(record(circuit, *known_arguments(circuit, inputs, weights)))


def trial_point(circuit: Circuit) -> tuple[np.ndarray, np.ndarray]:
    """Fixed inputs and weights with nothing special about them."""
    rng = np.random.default_rng(0)
    inputs = rng.uniform(0.1, 0.9, circuit.n_inputs)
    return inputs, rng.uniform(*circuit.weight_range, circuit.weight_shape)


@functools.lru_cache(maxsize=256)
def outline(circuit: Circuit) -> QuantumScript:
    """The recorded circuit, for its gates' kinds and wires only: the parameters hold no values."""
    traced = functools.partial(record, circuit), *example_arguments(circuit)
    with explained(circuit):
        tape = while_tracing(*traced)
        if is_preset(circuit) or circuit._derivation:
            return tape
        if len(tape) != len(while_tracing(*traced)):
            raise InputError(f"circuit {circuit.name} {_SKIPS_GATES}")
        if tape.batch_size is not None:
            raise InputError(
                f"circuit {circuit.name} gives a gate an array of angles; it takes one sample, so "
                "give each gate one number, as in qml.RY(inputs[0], wires=0)"
            )
        as_traced(circuit)(*trial_point(circuit))
        _first_behaviour(circuit)
    return tape


@functools.lru_cache(maxsize=256)
def as_traced(circuit: Circuit) -> Callable[[Any, Any], QuantumScript]:
    """The gates that the engines get, before any noise, at known values in 64 bits."""
    if isinstance(circuit.noise, Model):
        return as_traced(circuit.with_noise(None))
    tapes = []

    def values(inputs: Any, weights: Any) -> list[Any]:
        tapes.append(_gates(circuit, inputs, weights))
        return tracers(tapes[-1])

    # JAX would read an index past the end as the last element, silently.
    checked = jax.jit(checkify.checkify(values, checkify.index_checks))

    def at(inputs: Any, weights: Any) -> QuantumScript:
        with jax.enable_x64(True), jax.core.eval_context():
            error, found = checked(inputs, weights)
            error.throw()
        return with_values(tapes[-1], found)

    return at


def check_unchanged(circuit: Circuit) -> None:
    """Refuse a function whose gates have changed, as they do when it reads a global that has.

    What was learned of the circuit, and compiled for it, is kept.
    """
    if is_preset(circuit):
        return
    circuit = original(circuit)
    outline(circuit)
    if _behaviour(circuit) != _first_behaviour(circuit):
        remedy = "after changing anything that the function reads, make a new qj.Circuit"
        if isinstance(circuit.noise, Model):
            remedy += ", and after changing the noise model, give that again; neither may be random"
        raise InputError(
            f"circuit {circuit.name} applies other gates than when it was first used; {remedy}"
        )


def precision_objection(circuit: Circuit) -> str | None:
    """Why constants that were read from the function in float64 do not hold for float32, if so."""
    circuit = original(circuit)
    if is_preset(circuit) or jnp.result_type(float) == np.float64 or _keeps_its_constants(circuit):
        return None
    return "the function has other constants in float32 than in float64"


@functools.lru_cache(maxsize=256)
def _keeps_its_constants(circuit: Circuit) -> bool:
    """One that draws random numbers does not, nor one that reads ``jnp.finfo``."""

    def parameters(inputs: Any, weights: Any) -> list[Any]:
        return record(circuit, inputs, weights).get_parameters(trainable_only=False)

    def constants(wide: bool) -> set[bytes]:
        with jax.enable_x64(wide), jax.core.eval_context():
            return real_constants(jax.make_jaxpr(parameters)(*example_arguments(circuit)))

    return constants(False) == constants(True)


def _behaviour(circuit: Circuit) -> list[Any]:
    with explained(circuit), jax.enable_x64(True), jax.core.eval_context():
        return behaviour(functools.partial(record, circuit), *example_arguments(circuit))


_first_behaviour = functools.lru_cache(maxsize=256)(_behaviour)


@contextlib.contextmanager
def explained(circuit: Circuit) -> Iterator[None]:
    """Turn a failure in the user's function into a message about it."""
    try:
        yield
    except InputError:
        raise
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise InputError(
            f"circuit {circuit.name} needs the values of its inputs or weights, which JAX traces; "
            "use jax.numpy in place of numpy or math, and jnp.where in place of if"
        ) from error
    except Exception as error:
        if isinstance(error, TypeError | AttributeError) and "Tracer" in str(error):
            raise InputError(
                f"circuit {circuit.name} passes its inputs or weights, which JAX traces, to a "
                f"function that cannot take them ({str(error).splitlines()[0]}); use qml.math or "
                "jax.numpy in place of torch, as in qml.math.arctan(inputs)"
            ) from error
        raise InputError(
            f"circuit {circuit.name} fails on inputs of shape ({circuit.n_inputs},) and weights of "
            f"shape {circuit.weight_shape}: {type(error).__name__}: {str(error).rstrip('. ')}. "
            "Correct the function, n_inputs or weight_shape"
        ) from error
