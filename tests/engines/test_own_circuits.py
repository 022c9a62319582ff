"""Whatever a user writes gets an exact engine, and the fastest one."""

import functools
import operator
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from autograd import make_vjp
from flax import nnx
from reference import QUICKLY, Problem, assert_close, pennylane_function, qlstm_step

import qlstm_jax as qj
from qlstm_jax.engines import statevector
from qlstm_jax.engines.base import Bound
from qlstm_jax.engines.registry import ENGINES

HERMITIAN = np.array([[0.3, 1 - 2j], [1 + 2j, -0.7]])
math = qml.math


def each(encode):
    return lambda x, w: [encode(x[i], w[i], i) for i in range(2)]


# name: (how the inputs enter, the engine that auto takes for plenty of samples if the statevector
# engine steps aside)
ENCODINGS = {
    "plain": (each(lambda x, w, i: qml.RY(x, i)), "cpu_kernel"),
    "offset": (each(lambda x, w, i: qml.RY(math.sin(w) - x + 0.3, i)), "cpu_kernel"),
    "doubled": (each(lambda x, w, i: qml.RX(2 * x, i)), "cpu_kernel"),
    "fractional": (each(lambda x, w, i: qml.RY(x / 3, i)), "cpu_kernel"),
    "times pi": (each(lambda x, w, i: qml.RY(np.pi * x, i)), "cpu_kernel"),
    "twice": (each(lambda x, w, i: qml.Rot(x, w, -x, i)), "cpu_kernel"),
    "reversed": (lambda x, w: qml.AngleEmbedding(x[::-1], [0, 1]), "cpu_kernel"),
    "unused input": (lambda x, w: qml.RY(x[1], 0), "cpu_kernel"),
    "sum": (lambda x, w: [qml.H(0), qml.IsingZZ(x[0] + x[1], [0, 1])], "cpu_kernel"),
    "summed": (lambda x, w: [qml.H(0), qml.IsingZZ(math.sum(x), [0, 1])], "cpu_kernel"),
    "tenths": (lambda x, w: [qml.RY(0.1 * x[0], 0), qml.IsingXX(0.3 * x[0], [0, 1])], "cpu_kernel"),
    "adjoint": (lambda x, w: qml.adjoint(qml.AngleEmbedding)(x, [0, 1]), "cpu_kernel"),
    "evolved": (lambda x, w: qml.evolve(-0.7 * qml.Y(1) @ qml.X(0), x[0]), "cpu_kernel"),
    "controlled": (lambda x, w: [qml.RX(x[0], 0), qml.CRY(x[1], [0, 1])], "cpu_kernel"),
    "trainable scale": (each(lambda x, w, i: qml.RY(w * x, i)), "polynomial"),
    "clipped": (each(lambda x, w, i: qml.RY(math.clip(x, -50.0, 50.0), i)), "polynomial"),
    "product": (lambda x, w: [qml.RY(x[0] * x[1], 0), qml.RX(x[1], 1)], "polynomial"),
    "two scales": (each(lambda x, w, i: [qml.RY(x, i), qml.RZ(2**0.5 * x, i)]), "polynomial"),
    "nearly chen": (
        each(lambda x, w, i: [qml.H(i), qml.RY(math.arctan(x), i), qml.RZ(math.arctan(x), i)]),
        "polynomial",
    ),
    "entangled product": (
        lambda x, w: [qml.H(0), qml.H(1), qml.IsingZZ(x[0] * x[1], [0, 1])],
        "unitary",
    ),
    "late scale": (
        lambda x, w: [qml.RX(x[0], 0), qml.CNOT([0, 1]), qml.RY(w[0] * x[1], 1)],
        "unitary",
    ),
    "amplitudes": (lambda x, w: qml.AmplitudeEmbedding(x, [1], normalize=True), "unitary"),
}


def circuit_with(encode, measure=lambda x: qml.X(0) @ qml.Y(1)):
    def fn(x, w):
        encode(x, w[0])
        qml.RY(w[1, 0], 0)
        qml.CNOT([0, 1])
        qml.RX(w[1, 1], 1)
        observables = measure(x), qml.Hermitian(HERMITIAN, 1), 0.5 * qml.Z(0) + qml.Z(1)
        return [qml.expval(observable) for observable in observables]

    return qj.Circuit(fn, 2, (2, 2))


def check(circuit, *engines, seed=0):
    """Values and gradients at small inputs, and at large ones that any clipping would touch."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, circuit.n_inputs)) * np.array([[1], [3], [80]])
    w, probe = rng.normal(size=circuit.weight_shape), rng.normal(size=(3, circuit.n_outputs))
    run = pennylane_function(circuit)
    pull, values = make_vjp(lambda xw: math.stack([run(row, xw[1]) for row in xw[0]]))((x, w))

    def evaluate(engine, x, w):
        module = ENGINES[engine]
        bound = Bound(lambda *a: module.evaluate(circuit, *a), module.prepare(circuit, w[None]))
        return bound(x[None])[0]

    def both(engine, x, w):
        values, pull = jax.vjp(functools.partial(evaluate, engine), x, w)
        return values, pull(probe)

    expected = values, pull(probe)
    for engine in engines:
        with jax.enable_x64(True):
            actual = jax.jit(both, static_argnums=0, compiler_options=QUICKLY)(engine, x, w)
        assert_close(actual, expected, "float64")


def other_engine(circuit):
    """What auto takes where the statevector engine cannot run, as on a GPU."""
    with mock.patch.object(statevector, "objection", return_value="it steps aside"):
        return qj.choose_engine(circuit).name


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.one_in(2)
def test_auto_takes_the_fastest_exact_engine(name):
    encode, engine = ENCODINGS[name]
    circuit = circuit_with(encode)
    assert other_engine(circuit) == engine
    assert qj.choose_engine(circuit).name in ("cpu_kernel", "statevector")
    check(circuit, engine, "statevector")


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["twice", "trainable scale"])
def test_the_polynomial_can_take_its_probes_from_pennylane(name, monkeypatch):
    monkeypatch.setattr(statevector, "objection", lambda circuit: "it steps aside")
    check(circuit_with(ENCODINGS[name][0]), "polynomial")


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["offset", "controlled", "trainable scale", "twice"])
def test_unitary_is_exact_where_auto_passes_it_over(name):
    check(circuit_with(ENCODINGS[name][0]), "unitary")


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["times pi", "unused input", "controlled"])
def test_kernel_runs_own_circuits(name):
    circuit = circuit_with(ENCODINGS[name][0])
    make = lambda engine: qj.QLSTM(2, 3, circuit, engine, rngs=nnx.Rngs(0))  # noqa: E731
    Problem(make, qlstm_step, [2, 1]).check("cpu_kernel", "float32")


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["late scale", "entangled product", "amplitudes", "clipped"])
def test_the_statevector_loop_runs_own_circuits(name):
    circuit = circuit_with(ENCODINGS[name][0])
    assert statevector.fits_a_loop(circuit)
    make = lambda engine: qj.QLSTM(2, 3, circuit, engine, rngs=nnx.Rngs(0))  # noqa: E731
    Problem(make, qlstm_step, [2, 0, 1]).check("statevector", "float32")


def random_circuit(seed):
    """Up to three wires, with awkward encodings before, between and after entangling gates."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 4))
    angles = [
        lambda x, y, w: x,
        lambda x, y, w: w - x,
        lambda x, y, w: x + y,
        lambda x, y, w: 0.5 * x,
        lambda x, y, w: 1.3 * x,
        lambda x, y, w: w * x,
        lambda x, y, w: x * y,
        lambda x, y, w: math.clip(x, -9.0, 9.0),
        lambda x, y, w: math.arctan(x**2),
    ][: rng.choice([2, 4, 9])]
    gates = [qml.RX, qml.RY, qml.RZ, qml.PhaseShift, qml.CRX, qml.CRZ, qml.IsingXX, qml.IsingXY]
    steps = []
    for k in range(7):
        reads = k < 2 or rng.random() < 0.3
        gate = gates[rng.integers(3 if k < 2 else len(gates))]
        angle = angles[rng.integers(len(angles))] if reads else lambda x, y, w: w
        steps.append(
            (gate, angle, rng.permutation(n)[: gate.num_wires].tolist(), rng.permutation(2))
        )
    amplitudes = rng.random() < 0.15
    paulis = [[qml.X, qml.Y, qml.Z][i] for i in rng.integers(3, size=n)]

    def fn(x, w):
        if amplitudes:
            qml.AmplitudeEmbedding(x, [0], normalize=True)
        for k, (gate, angle, wires, (i, j)) in enumerate(steps):
            gate(angle(x[i], x[j], w[k]), wires)
        word = qml.prod(*(pauli(wire) for wire, pauli in enumerate(paulis)))
        return [qml.expval(word), qml.expval(qml.Z(0)), qml.expval(qml.Hermitian(HERMITIAN, 1))]

    return qj.Circuit(fn, n, (7,), n_inputs=2)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s >= 5)) for s in range(60)]
)
@pytest.mark.one_in(3)
def test_auto_on_random_circuits(seed):
    circuit = random_circuit(seed)
    check(circuit, other_engine(circuit), "statevector", seed=seed)


def test_only_the_qnode_takes_an_observable_that_reads_the_inputs():
    circuit = circuit_with(ENCODINGS["plain"][0], measure=lambda x: qml.s_prod(x[0], qml.Z(0)))
    assert qj.choose_engine(circuit).name == "qnode"
    assert "an observable depends on the inputs" in qj.choose_engine(circuit).reason
    check(circuit, "qnode")


@pytest.mark.versions
def test_only_the_qnode_takes_a_measurement_before_the_end():
    def encode(x, w):
        qml.RX(x[0], 0)
        qml.cond(qml.measure(0), qml.RY)(x[1], 1)

    circuit = circuit_with(encode)
    assert qj.choose_engine(circuit).name == "qnode"
    check(circuit, "qnode")


@pytest.mark.versions
@pytest.mark.parametrize(
    "angle",
    [
        lambda x: jnp.where(x > 1e6, 0.0, x),
        jax.lax.stop_gradient,
        lambda x: x.astype(jnp.float16).astype(x.dtype),
        lambda x: jax.nn.relu(x + 1e3),
        lambda x: jax.lax.cond(x > 1e6, jnp.sin, lambda x: x, x),
    ],
)
def test_what_only_looks_linear_is_not_taken_for_it(angle):
    circuit = circuit_with(lambda x, w: [qml.H(0), qml.IsingZZ(angle(x[0]), [0, 1])])
    with pytest.raises(qj.InputError, match=r"IsingZZ .* is not a fixed multiple of the inputs"):
        qj.QuantumLayer(circuit, "polynomial", rngs=nnx.Rngs(0))


@pytest.mark.versions
@pytest.mark.parametrize("engine", ["auto", "polynomial", "statevector", "unitary", "qnode"])
def test_a_function_that_the_qnode_contradicts_is_refused(engine):
    def encode(x, w):
        qml.RY(x[0] * (1.0 if isinstance(x, jax.core.Tracer) else 1.5), 0)

    with pytest.raises(qj.InputError, match="QNode does not agree"):
        qj.choose_engine(circuit_with(encode), engine)


@pytest.mark.versions
def test_a_hand_written_chen_encoding_reaches_the_kernel():
    def encode(x, w):
        angles, squares = jnp.arctan(x), jnp.arctan(x * x)
        for wire, i in enumerate((1, 0)):
            qml.H(wire)
            qml.RY(angles[i], wire)
            qml.RZ(squares[i], wire)

    assert other_engine(circuit_with(encode)) == "cpu_kernel"


@pytest.mark.versions
@pytest.mark.parametrize(
    ("encode", "engine"),
    [
        (lambda x, w: qml.AngleEmbedding(x.at[0].get() * jnp.ones(2), [0, 1]), "cpu_kernel"),
        (lambda x, w: qml.AngleEmbedding(operator.imul(x, np.pi), [0, 1]), "cpu_kernel"),
        (lambda x, w: qml.AngleEmbedding(jnp.arcsin(x), [0, 1]), "polynomial"),
    ],
)
def test_the_confirmation_copes_with_jax_idioms_and_narrow_domains(encode, engine):
    assert other_engine(circuit_with(encode)) == engine


@pytest.mark.versions
def test_a_constant_serves_both_precisions_in_one_process():
    scales = np.array([0.3, np.pi])
    circuit = circuit_with(lambda x, w: qml.AngleEmbedding(x * scales, [0, 1]))
    assert qj.QuantumLayer(circuit, rngs=nnx.Rngs(0))(np.ones((50, 2))).dtype == np.float32
    check(circuit, "polynomial")
