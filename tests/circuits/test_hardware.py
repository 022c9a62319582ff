"""Toward hardware: noise, shots, other devices and OpenQASM."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from flax import nnx
from reference import Problem, qlstm_step

import qlstm_jax as qj
from qlstm_jax.circuits.circuit import record
from qlstm_jax.circuits.export import all_to_qasm, draw, to_qasm
from qlstm_jax.circuits.simulation import evaluate_eagerly
from qlstm_jax.engines.device import Backend
from qlstm_jax.run import user_objects
from qlstm_jax.settings import CIRCUITS

NOISE = qj.Noise(depolarizing=0.05, amplitude_damping=0.1, readout_error=0.03)
X = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)


def layer(circuit, engine):
    return qj.QuantumLayer(circuit, engine, rngs=nnx.Rngs(0))


def noisy_chen(x, w):
    """One layer of chen on two wires, with NOISE's channels written out."""

    def disturb():
        for wire in (0, 1):
            qml.DepolarizingChannel(0.05, wire)
            qml.AmplitudeDamping(0.1, wire)

    for wire in (0, 1):
        qml.H(wire)
        qml.RY(qml.math.arctan(x[wire]), wire)
        qml.RZ(qml.math.arctan(x[wire] ** 2), wire)
    disturb()
    for pair in ([0, 1], [1, 0]):
        qml.CNOT(pair)
        disturb()
    for wire in (0, 1):
        qml.Rot(*w[0, wire], wires=wire)
    disturb()
    for wire in (0, 1):
        qml.BitFlip(0.03, wire)
    return [qml.expval(qml.Z(wire)) for wire in (0, 1)]


@pytest.mark.heavy
def test_noise_on_every_engine_that_takes_it():
    circuit = qj.circuits.chen(2).with_noise(NOISE)
    device = qml.device("default.mixed", wires=2)
    node = qml.QNode(noisy_chen, device, interface="autograd", diff_method="backprop")

    def step(_, *arguments):
        return qlstm_step(lambda x, w: qml.math.stack(node(x, w)), *arguments)

    problem = Problem(lambda e: qj.QLSTM(2, 3, circuit, e, rngs=nnx.Rngs(0)), step, [2, 1])
    problem.check("qnode", "float64")
    problem.check("polynomial", "float64")
    problem.check("statevector", "float64")
    problem.check("cpu_kernel", "float32")
    assert qj.choose_engine(circuit).name == "cpu_kernel"


def test_readout_error_flips_the_bit_in_any_basis():
    def fn(x, w, flip=0.0):
        qml.Rot(x[0], x[1], w[0], 0)
        qml.CRX(w[1], [0, 1])
        if not flip:
            return [qml.expval(qml.X(0) @ qml.Y(1))]
        qml.X.compute_diagonalizing_gates(0)
        qml.Y.compute_diagonalizing_gates(1)
        qml.BitFlip(flip, 0)
        qml.BitFlip(flip, 1)
        return [qml.expval(qml.Z(0) @ qml.Z(1))]

    x, w = np.array([0.3, 1.1]), np.array([0.7, 2.0])
    expected = qml.QNode(fn, qml.device("default.mixed", wires=2))(x, w, flip=0.1)
    assert abs(expected[0]) > 0.01
    circuit = qj.Circuit(fn, 2, (2,)).with_noise(qj.Noise(readout_error=0.1))
    np.testing.assert_allclose(evaluate_eagerly(record(circuit, x, w)), expected)


def test_zero_noise_is_the_pure_circuit_and_faint_noise_is_next_to_it():
    pure = qj.circuits.chain(2)
    assert pure.with_noise(qj.Noise(depolarizing=0.0)) == pure
    faint = pure.with_noise(qj.Noise(depolarizing=1e-9))
    np.testing.assert_allclose(layer(faint, "auto")(X), layer(pure, "auto")(X), atol=1e-6)
    with pytest.raises(qj.InputError, match=r"readout_error=0.7"):
        qj.Noise(readout_error=0.7)


@pytest.mark.parametrize("noise", [None, NOISE])
def test_shots_are_seeded_and_their_error_falls_as_the_square_root(noise):
    circuit = qj.circuits.chain(2).with_noise(noise)
    exact = layer(circuit, Backend())(X)

    def sampled(shots, seed):
        return np.asarray(layer(circuit, Backend(shots=shots, seed=seed))(X))

    few = sampled(100, 1)
    assert np.array_equal(few, sampled(100, 1))
    assert not np.array_equal(few, sampled(100, 2))
    for shots, values in ((100, few), (10_000, sampled(10_000, 1))):
        binomial = np.sqrt(np.mean(1 - exact**2) / shots)
        assert np.sqrt(np.mean((values - exact) ** 2)) == pytest.approx(binomial, rel=0.25)


def test_every_sample_and_step_gets_fresh_shots():
    sample = layer(qj.circuits.chain(2), Backend(shots=10_000))
    _, values = jax.lax.scan(lambda _, x: (None, sample(x)), None, jnp.ones((3, 2, 2)))
    assert len(np.unique(values.reshape(6, 2), axis=0)) == 6


@pytest.mark.slow
@pytest.mark.parametrize(("x64", "tolerance"), [(False, 1e-5), (True, 1e-12)])
def test_lightning_gives_what_the_engines_do(x64, tolerance):
    with jax.enable_x64(x64):
        ours, theirs = (
            qj.QLSTM(6, 3, qj.circuits.chen(2), engine, rngs=nnx.Rngs(0))(X.reshape(4, 5, 6))
            for engine in ("auto", Backend("lightning.qubit"))
        )
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "noise", "message"),
    [("no.such", None, "install its plug-in"), ("lightning.qubit", NOISE, "such as default.mixed")],
)
def test_a_device_that_cannot_run_the_circuit(name, noise, message):
    with pytest.raises(qj.InputError, match=message):
        layer(qj.circuits.chain(2).with_noise(noise), Backend(name))(X)


def read_qasm(text):
    """The expectation of Z on each wire, through Qiskit's parser and simulator."""
    from qiskit import qasm2
    from qiskit.quantum_info import Statevector

    program = qasm2.loads(text)
    state = Statevector(program.remove_final_measurements(inplace=False))
    return [state.probabilities([wire]) @ [1, -1] for wire in range(program.num_qubits)]


def awkward(x, w):
    qml.AmplitudeEmbedding(x, [2], pad_with=0.0, normalize=True)
    qml.CRY(w[0], [2, 0])
    qml.IsingXX(x[0] * 1e-7, [0, 1])
    qml.adjoint(qml.SX)(1)
    qml.CRot(w[0], w[1], 0.3, [0, 1])
    qml.PhaseShift(w[1], 0)
    qml.SWAP([0, 2])
    qml.H(2)
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


PRESETS = [getattr(qj.circuits, name)(3, 2) for name in CIRCUITS]


@pytest.mark.parametrize(
    "circuit", [*PRESETS, qj.Circuit(awkward, 3, (2,), 2)], ids=lambda c: c.name
)
def test_qasm_read_back_gives_the_same_expectations(circuit):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=circuit.n_inputs), rng.normal(size=circuit.weight_shape)
    expected = qml.QNode(circuit.fn, qml.device("default.qubit"))(x, w)
    np.testing.assert_allclose(read_qasm(to_qasm(circuit, w, x)), expected, atol=1e-9)


def test_a_drawing_shows_the_weights():
    assert "RY(0.25)" in draw(qj.circuits.chain(2), np.array([[0.25, 0.5]]))


def test_narrower_circuits_take_the_first_inputs():
    circuits = {str(n): (qj.circuits.chain(n), np.ones((1, n))) for n in (2, 3)}
    assert "inputs: [0.1, 0.2]\n" in all_to_qasm(circuits, [0.1, 0.2, 0.3])["2"]
    with pytest.raises(qj.InputError, match="give 3"):
        all_to_qasm(circuits, [0.1, 0.2])


def prepared(x, w):
    qml.MottonenStatePreparation(x / jnp.linalg.norm(x), [0])
    qml.CRX(w[0], [0, 1])
    return [qml.expval(qml.Z(1))]


def reset(x, w):
    qml.RX(x[0], 0)
    bit = qml.measure(0, reset=True)
    qml.RY(w[0] * x[1], 0)
    return [qml.expval(qml.Z(0)), qml.expval(bit)]


@pytest.mark.heavy
@pytest.mark.parametrize("fn", [prepared, reset])
def test_awkward_circuits_on_a_device(fn):
    circuit = qj.Circuit(fn, 2, (1,))
    np.testing.assert_allclose(layer(circuit, Backend())(X), layer(circuit, "auto")(X), atol=1e-5)


def test_a_circuits_own_noise_moves_into_the_settings():
    noisy = qj.circuits.chain(2).with_noise(NOISE)
    settings, (circuit, *_) = user_objects.separate("classify", None, None, {"circuit": noisy})
    assert (settings.depolarizing, settings.readout_error, circuit.noise) == (0.05, 0.03, None)
    with pytest.raises(qj.InputError, match="in one place"):
        user_objects.separate("classify", None, None, {"circuit": noisy, "depolarizing": 0.1})
