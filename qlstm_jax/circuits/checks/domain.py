"""Circuits that take only some inputs: amplitudes of norm 1, or the bits of a basis state.

PennyLane refuses other inputs when it knows them, but computes nonsense from them while JAX traces.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, Bool, Float

from qlstm_jax.circuits.checks.function import as_written, explained
from qlstm_jax.circuits.circuit import (
    Circuit,
    before_noise,
    example_arguments,
    is_preset,
    original,
    outline,
    record_known,
)
from qlstm_jax.circuits.dependence import follow, varying
from qlstm_jax.circuits.late_pennylane import Operator, QuantumScript, qml
from qlstm_jax.circuits.noise import Model
from qlstm_jax.circuits.tapes import simulator_for
from qlstm_jax.circuits.values import traced, with_values
from qlstm_jax.errors import InputError

_SLACK = 1e-4
"""How far a norm may be from 1. It allows for float32."""


class Domain(NamedTuple):
    """A point that the circuit takes, and what it asks of any other."""

    inputs: np.ndarray
    weights: np.ndarray
    unit: bool = False
    """Whether some inputs make a state that must have norm 1."""
    whole: tuple[int, ...] = ()
    """The inputs that make a basis state."""

    @property
    def needs(self) -> str:
        """Empty, if the circuit takes any inputs."""
        parts = ["amplitudes of norm 1"] if self.unit else []
        parts += ["bits that are 0 or 1"] if self.whole else []
        return " and ".join(parts)

    @property
    def remedy(self) -> str:
        parts = []
        if self.unit:
            parts.append("normalise them, as AmplitudeEmbedding(..., normalize=True) does")
        if self.whole:
            parts.append("round them to bits, as in jnp.where(inputs > 0, 1, 0)")
        return f"let the circuit {' and '.join(parts)}"


def trial_point(circuit: Circuit) -> tuple[np.ndarray, np.ndarray]:
    """Fixed inputs and weights with nothing special about them."""
    rng = np.random.default_rng(0)
    inputs = rng.uniform(0.1, 0.9, circuit.n_inputs)
    return inputs, rng.uniform(*circuit.weight_range, circuit.weight_shape)


@functools.lru_cache(maxsize=256)
def domain(circuit: Circuit) -> Domain:
    """Refuses a circuit that PennyLane's simulator refuses, since that has no right answer."""
    found = Domain(*trial_point(circuit))
    if is_preset(circuit):
        return found
    if (source := original(circuit)) is not circuit:
        # Other inputs than the function's are angles of our own, which may have any values.
        return domain(source) if circuit.n_inputs == source.n_inputs else found
    outline(circuit)
    with explained(circuit.fn, found.inputs, found.weights):
        as_traced(circuit)(found.inputs, found.weights)
        try:
            _check_runnable(circuit, found)
        except ValueError:
            if not (found := _fitted(circuit, found)).needs:
                raise
            _check_runnable(circuit, found)
    return found


@functools.lru_cache(maxsize=256)
def as_traced(circuit: Circuit) -> Callable[[Any, Any], QuantumScript]:
    """The gates that the engines get, before any noise, at known values in 64 bits.

    It refuses an index past the end, which JAX would silently read as the last element.
    """
    if isinstance(circuit.noise, Model):
        return as_traced(circuit.with_noise(None))
    with jax.enable_x64(True), jax.core.eval_context():
        closed, tape = traced(functools.partial(before_noise, circuit), *example_arguments(circuit))
    checked = jax.jit(checkify.checkify(jaxpr_as_fun(closed), checkify.index_checks))

    def at(inputs: Any, weights: Any) -> QuantumScript:
        with jax.enable_x64(True), jax.core.eval_context():
            error, found = checked(inputs, weights)
            error.throw()
        return with_values(tape, found)

    return at


def require_any_inputs(circuit: Circuit, source: str = "a model's linear maps give it") -> None:
    """Refuse a circuit that takes only some inputs, where nobody chooses them."""
    if not is_preset(circuit) and (found := domain(circuit)).needs:
        raise InputError(
            f"circuit {circuit.name} takes {found.needs}, but {source} any numbers; {found.remedy}"
        )


def check_inputs(
    circuit: Circuit, inputs: Float[Array, "... inputs"], weights: Array
) -> Bool[Array, "..."] | None:
    """Refuse samples that the circuit does not take. While JAX traces, say which it takes."""
    if is_preset(circuit) or not (found := domain(circuit)).needs:
        return None
    flat = inputs.reshape(-1, circuit.n_inputs)
    fits = _fits(circuit, *jax.lax.stop_gradient((flat, weights)))
    if isinstance(fits, jax.core.Tracer):
        return fits.reshape(inputs.shape[:-1])
    if not fits.all():
        raise InputError(
            f"circuit {circuit.name} takes {found.needs}, but the inputs of sample "
            f"{fits.argmin()} do not give them; correct the inputs, or {found.remedy}"
        )
    return None


@functools.partial(jax.jit, static_argnums=0)
def _fits(circuit: Circuit, inputs: Float[Array, "batch inputs"], weights: Array) -> Array:
    whole = np.array(domain(circuit).whole, int)

    def one(sample: Array) -> Array:
        bits = _states(circuit, sample, weights)[1]
        errors = [*_norms(circuit, sample, weights), *(b * (b - 1) for b in bits)]
        errors.append(sample[whole] - sample[whole].round())
        return (abs(jnp.hstack(errors)) <= _SLACK).all()

    return jax.vmap(one)(inputs)


def _check_runnable(circuit: Circuit, at: Domain) -> None:
    """Known values bring out the checks that PennyLane skips while JAX traces."""
    simulator = simulator_for(tape := record_known(circuit, at.inputs, at.weights))
    try:
        simulator.preprocess_transforms()([tape])
    except qml.exceptions.DeviceError as error:
        raise InputError(
            f"PennyLane's {simulator.name} cannot run circuit {circuit.name} ({error}); use gates "
            "on qubits, and Hermitian observables"
        ) from error


def _states(circuit: Circuit, inputs: Any, weights: Any) -> tuple[list[Array], list[Array]]:
    """The amplitudes of each state that the circuit prepares, and the bits of each basis state."""
    amplitudes, bits = list[Any](), list[Any]()

    def note(op: Operator) -> None:
        if isinstance(op, qml.ops.SymbolicOp):
            note(op.base)
        elif isinstance(op, qml.BasisState):
            bits.append(op.data[0])
        elif isinstance(op, prepared):
            amplitudes.append(op.data[0])
        for operand in getattr(op, "operands", ()):
            note(operand)

    prepared = (
        *(qml.StatePrep, qml.MottonenStatePreparation, qml.MultiplexerStatePreparation),
        *(qml.QROMStatePreparation, qml.SumOfSlatersPrep, qml.Superposition),
    )
    for op in as_written(circuit.fn, inputs, weights).operations:
        note(op)
    return amplitudes, bits


def _norms(circuit: Circuit, inputs: Any, weights: Any) -> list[Array]:
    """How far each state's norm is from 1."""
    return [jnp.linalg.norm(jnp.asarray(s)) - 1 for s in _states(circuit, inputs, weights)[0]]


def _fitted(circuit: Circuit, start: Domain) -> Domain:
    """The point with only those inputs moved that the circuit's states read."""
    from scipy.optimize import least_squares

    states = follow(functools.partial(_states, circuit), circuit.n_inputs, circuit.weight_shape)
    unit, whole = (sorted({i for form in varying(kind) for i in form.inputs}) for kind in states)
    inputs = start.inputs.copy()
    with jax.enable_x64(True), jax.core.eval_context():
        norms = jax.jit(lambda x: jnp.hstack(_norms(circuit, x, start.weights)))

        def misfit(moved: np.ndarray) -> np.ndarray:
            inputs[unit] = moved
            return np.asarray(norms(inputs))

        if unit:
            exact = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
            misfit(least_squares(misfit, inputs[unit], **exact).x)
    inputs[whole] = 1 - np.arange(len(whole)) % 2
    try:
        record_known(circuit, inputs, start.weights)
    except ValueError:
        inputs[whole] = 1  # as for spins, which are 1 and -1
    return Domain(inputs, start.weights, bool(unit), tuple(whole))
