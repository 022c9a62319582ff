"""Circuits under a ``qml.NoiseModel``, against ``qml.add_noise``, ``default.mixed`` and Aer."""

import pickle
import re
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from flax import nnx
from pennylane.noise import meas_eq, op_eq, op_in, partial_wires, wires_in

import qlstm_jax as qj
from qlstm_jax.circuits.checks.domain import trial_point
from qlstm_jax.circuits.circuit import coverage, outline, record_known
from qlstm_jax.circuits.simulation import evaluate_eagerly
from qlstm_jax.engines.device import Backend
from qlstm_jax.nn.unentangled import unentangled

PAGE = Path(__file__).parents[2] / "docs/noise.md"
FLIP = partial_wires(qml.BitFlip, 0.1)
EVERY_GATE = qml.BooleanFn(lambda op: True)


def before_and_after(op, damping, **_):
    qml.AmplitudeDamping(damping, op.wires[0])
    qml.apply(op)
    qml.PhaseFlip(0.05, op.wires[0])


def overturn(op, **_):
    qml.RX(0.1 * op.parameters[0], op.wires)


MODEL = qml.NoiseModel(
    {
        op_eq(qml.RY): before_and_after,
        op_eq(qml.RX): overturn,
        op_eq(qml.Identity): partial_wires(qml.AmplitudeDamping, 0.3),
        op_in([qml.CNOT, qml.RY]) & wires_in([7, 3]): partial_wires(qml.DepolarizingChannel, 0.04),
        wires_in(7): partial_wires(qml.ThermalRelaxationError, 0.1, 50.0, 70.0, 4.0),
    },
    meas_map={meas_eq(qml.expval): partial_wires(qml.GeneralizedAmplitudeDamping, 0.1, 0.8)},
    damping=0.2,
)


def labelled(inputs, weights):
    qml.AngleEmbedding(inputs, [7, 3])
    qml.RY(weights[0], 3)
    qml.Identity(3)
    qml.CNOT([3, 7])
    qml.adjoint(qml.RY)(weights[1], 7)
    return [qml.expval(qml.Z(7)), qml.expval(qml.Y(3)), qml.expval(qml.X(7) @ qml.Z(3))]


LABELLED = qj.Circuit(labelled, 2, (2,))


def values(circuit, point=None):
    return evaluate_eagerly(record_known(circuit, *(point or trial_point(circuit))))


def pennylanes(fn, model):
    node = qml.add_noise(qml.QNode(fn, qml.device("default.mixed")), model)
    return lambda inputs, weights: np.hstack(node(inputs, weights))


@pytest.fixture(scope="module")
def ibm():
    """The variables of the docs' example."""
    names = {}
    exec(re.search(r"# ibm\.py\n.*?(?=```)", PAGE.read_text(encoding="utf-8"), re.S)[0], names)
    return names


@pytest.mark.heavy
@pytest.mark.one_in(3)
@pytest.mark.parametrize("engine", ["polynomial", "statevector", "qnode"])
def test_values_and_gradients_are_those_of_add_noise(engine):
    """Under JAX, ``qml.add_noise`` itself applies a gate twice if the model applies it again."""
    layer = qj.QuantumLayer(LABELLED.with_noise(MODEL), engine=engine, rngs=nnx.Rngs(0))
    x, w, mix = np.array([0.4, -1.1]), np.array(layer.weights[...], float), np.array([1, -2, 0.5])
    theirs = pennylanes(labelled, MODEL)

    def loss(layer, x):
        return (outputs := layer(x[None])[0]) @ mix, outputs

    with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
        (dw, dx), ours = nnx.jit(nnx.grad(loss, argnums=(0, 1), has_aux=True))(
            layer, jnp.float32(x)
        )
    np.testing.assert_allclose(ours, theirs(x, w), atol=1e-5)
    steps = 1e-4 * np.eye(4)
    slopes = [(theirs(x + s[:2], w + s[2:]) - theirs(x - s[:2], w - s[2:])) / 2e-4 for s in steps]
    np.testing.assert_allclose([*dx, *dw.weights[...]], np.array(slopes) @ mix, atol=1e-4)


def test_a_wires_own_readout_error_reaches_only_that_wire():
    both = qml.BooleanFn(lambda measurement: 1 in measurement.wires)
    model = qml.NoiseModel({}, meas_map={both: lambda measurement, **_: qml.BitFlip(0.2, 1)})
    clean = qj.circuits.strong(2)
    np.testing.assert_allclose(
        values(clean.with_noise(model)), np.multiply(values(clean), [1, 0.6])
    )


def many_gates(inputs, weights):
    qml.StronglyEntanglingLayers(weights, range(3))
    qml.AngleEmbedding(inputs, range(3), rotation="Y")
    for gate in (qml.H, qml.X, qml.Y, qml.SX, qml.T, qml.adjoint(qml.S)):
        gate(0)
    qml.CZ([0, 1])
    qml.CRX(inputs[0], [2, 0])
    qml.IsingXY(inputs[1], [1, 2])
    qml.Toffoli([0, 1, 2])
    return [qml.expval(pauli(wire)) for wire in range(3) for pauli in (qml.X, qml.Y, qml.Z)]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("gate_set", [{"RZ", "SX", "CZ"}, [qml.RZ, qml.RX, qml.CNOT]])
def test_a_gate_set_changes_the_gates_and_not_the_values(gate_set):
    clean = qj.Circuit(many_gates, 3, (1, 3, 3))
    model = qml.NoiseModel({EVERY_GATE: lambda op, **_: None}, gate_set=gate_set)
    tape = record_known(clean.with_noise(model), *trial_point(clean))
    assert {op.name for op in tape.operations} == {getattr(g, "__name__", g) for g in gate_set}
    np.testing.assert_allclose(evaluate_eagerly(tape), values(clean), atol=1e-12)


def test_each_head_has_the_noise_of_the_first_wires():
    head, model = qj.circuits.chain(2), qml.NoiseModel({wires_in(1): FLIP})
    inputs, weights = trial_point(whole := qj.circuits.side_by_side(head, 2))
    theirs = pennylanes(head.fn, model)
    wanted = [*theirs(inputs[:2], weights[0]), *theirs(inputs[2:], weights[1])]
    np.testing.assert_allclose(values(whole.with_noise(model)), wanted)


def test_an_unentangled_control_gets_no_noise_for_the_gates_that_it_lost():
    noisy = qj.circuits.chain(2).with_noise(qml.NoiseModel({op_in(["CNOT", "Identity"]): FLIP}))
    control = unentangled(qj.circuits.chain(2))
    assert values(control.with_noise(noisy.noise)) == values(control)


def test_the_notice_names_what_is_spared():
    model = qml.NoiseModel({op_eq(qml.RY) | (op_eq(qml.CNOT) & wires_in([0, 1])): FLIP})
    circuit = qj.circuits.chain(3).with_noise(model)
    assert coverage(circuit.noise, [circuit]) == (
        "The noise model acts on RY, CNOT, and not on Hadamard, RZ, CNOT [1, 2], the read-out."
    )


def two_ways(inputs, weights):
    qml.RX(inputs[0], 0)
    qml.RY(weights[0], 1)
    return [qml.expval(qml.Z(0)), qml.expval(qml.Z(0) @ qml.Z(1))]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (qml.NoiseModel({}), "matches any gate"),
        (qml.NoiseModel({op_eq(qml.SX): FLIP}), r"matches any gate. They see RX \[0\], RY \[1\];"),
        (qml.NoiseModel({op_eq(qml.SX): FLIP}, {meas_eq(qml.expval): FLIP}), "matches any gate"),
        (qml.NoiseModel({EVERY_GATE: FLIP}, {meas_eq(qml.counts): FLIP}), "matches a measurement"),
        (qml.NoiseModel({}, {wires_in(0): FLIP}), "reads wire 0 with other errors"),
        (qml.NoiseModel({EVERY_GATE: lambda op, **_: qml.X(5)}), "acts on wire 5"),
        (qml.NoiseModel({EVERY_GATE: lambda op, **_: 1 / 0}), r"fails on RX \[0\] \(ZeroDiv"),
        (qml.NoiseModel({qml.BooleanFn(lambda op: op.data[0] > 1): FLIP}), "needs an angle's"),
        (qml.NoiseModel({EVERY_GATE: FLIP}, gate_set={"rz", "sx"}), "gate_set holds '"),
        (qml.NoiseModel({EVERY_GATE: FLIP}, gate_set={"RZ", "SX", "ECR"}), "one of CNOT and CZ"),
        ({op_eq(qml.RX): FLIP}, "noise is a dict"),
    ],
)
def test_a_model_that_cannot_be_applied_is_refused(model, message):
    with pytest.raises(qj.InputError, match=message):
        outline(qj.Circuit(two_ways, 2, (1,)).with_noise(model))


def test_a_model_that_changes_is_refused():
    model = qml.NoiseModel({op_eq(qml.RY): before_and_after}, damping=0.1)
    circuit = qj.circuits.chain(1).with_noise(model)
    outline(circuit)
    model.metadata["damping"] = 0.2
    with pytest.raises(qj.InputError, match="after changing the noise model"):
        qj.QuantumLayer(circuit, rngs=nnx.Rngs(0))


def aer_exactly(circuit, backend, qubits):
    """Qiskit compiles the clean circuit, and Aer gives its probabilities under the noise."""
    from qiskit import QuantumCircuit, transpile
    from qiskit_aer import AerSimulator
    from qiskit_aer.noise import NoiseModel

    tape, qubits = record_known(circuit, *trial_point(circuit)), qubits[: circuit.n_qubits]
    text = qml.to_openqasm(tape, wires=qml.wires.Wires(range(len(qubits))), precision=15)
    written = QuantumCircuit.from_qasm_str(text).remove_final_measurements(inplace=False)
    compiled = transpile(written, backend, initial_layout=qubits, optimization_level=0)
    for qubit in qubits:
        compiled.save_probabilities([qubit], label=str(qubit))
    noise = NoiseModel.from_backend(backend)
    found = AerSimulator(method="density_matrix", noise_model=noise).run(compiled).result().data()
    readouts = {
        error["gate_qubits"][0][0]: error["probabilities"]
        for error in noise.to_dict()["errors"]
        if error["type"] == "roerror"
    }
    return [found[str(qubit)] @ readouts[qubit] @ [1, -1] for qubit in qubits]


def down_and_up(inputs, weights):
    for wire in range(3):
        qml.RX(inputs[wire], wire)
    qml.CNOT([1, 0])
    qml.CNOT([1, 2])
    for wire in range(3):
        qml.RY(weights[wire], wire)
    qml.CNOT([0, 1])
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


@pytest.mark.heavy
@pytest.mark.one_in(2)
@pytest.mark.parametrize("circuit", [qj.Circuit(down_and_up, 3, (3,)), qj.circuits.chain(4, 2)])
def test_the_ibm_example_is_aers_own_noise(ibm, circuit):
    wanted = aer_exactly(circuit, ibm["backend"], ibm["qubits"])
    assert np.abs(np.subtract(wanted, values(circuit))).max() > 0.01
    np.testing.assert_allclose(values(circuit.with_noise(ibm["model"])), wanted, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["polynomial", "statevector"])
def test_the_ibm_example_is_default_mixeds_on_each_engine(ibm, engine):
    circuit = qj.circuits.chain(3, 2).with_noise(ibm["model"])
    layer = qj.QuantumLayer(circuit, engine=engine, rngs=nnx.Rngs(0))
    x = np.random.default_rng(0).uniform(-3, 3, (4, 3))

    def native(inputs, weights):
        with qml.QueuingManager.stop_recording():
            gates = circuit.noise.gates(qml.tape.make_qscript(circuit.fn)(inputs, weights))
        for gate in gates:
            qml.apply(gate)
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    theirs = pennylanes(native, ibm["model"])
    wanted = [theirs(sample, np.array(layer.weights[...], float)) for sample in x]
    np.testing.assert_allclose(layer(jnp.float32(x)), wanted, atol=1e-5)


@pytest.mark.heavy
def test_the_ibm_example_is_within_the_error_of_aers_shots(ibm):
    from qiskit_aer import AerSimulator

    shots, circuit, x = 20_000, qj.circuits.chain(2), jnp.array([[0.1, -0.2], [2.9, 0.4]])
    options = {"initial_layout": ibm["qubits"][:2], "optimization_level": 0, "seed_simulator": 1}
    aer = qml.device("qiskit.aer", 2, backend=AerSimulator.from_backend(ibm["backend"]), **options)
    layer = qj.QuantumLayer(circuit, engine=Backend(aer, shots), rngs=nnx.Rngs(0))
    with qml.Tracker(aer) as tracker:
        sampled = np.array(jax.jit(lambda x: layer(x))(x))
    assert (tracker.totals["batches"], tracker.totals["executions"]) == (1, 2)
    points = [(sample, layer.weights[...]) for sample in x]
    ours = np.array([values(circuit.with_noise(ibm["model"]), point) for point in points])
    error = np.sqrt((1 - ours**2) / shots)
    assert (abs(sampled - ours) < 4 * error).all()
    assert (abs(sampled - [values(circuit, point) for point in points]) > 8 * error).all()


def test_the_ibm_example_refuses_what_the_device_cannot_do(ibm):
    with pytest.raises(qj.InputError, match=r"fails on CNOT \[2, 0\].*no such gate"):
        qj.circuits.strong(3).with_noise(ibm["model"])
    with pytest.raises(qj.InputError, match="the device measures Z"):
        qj.Circuit(lambda x, w: [qml.SX(0), qml.expval(qml.X(0))][1:], 1, (1,), noise=ibm["model"])


def test_a_model_reaches_another_process(ibm):
    circuit = qj.circuits.chain(2).with_noise(ibm["model"])
    sent = pickle.loads(pickle.dumps(circuit.noise))
    assert values(circuit.with_noise(sent)) == values(circuit)


def test_the_converters_own_model_is_warned_of():
    from qiskit_aer.noise import NoiseModel, pauli_error

    theirs = NoiseModel()
    theirs.add_all_qubit_quantum_error(pauli_error([("IX", 1.0)]), "cx")  # X on the control
    with pytest.raises(qj.InputError, match=r"noise is a qiskit_aer\..*NoiseModel; give"):
        qj.circuits.chain(2).with_noise(theirs)
    clean = qj.circuits.chain(2)
    circuit = clean.with_noise(qml.from_qiskit_noise(theirs))
    np.testing.assert_allclose(values(circuit), np.multiply(values(clean), [1, -1]))
    assert coverage(circuit.noise, [circuit]).startswith("Warning: qml.from_qiskit_noise swaps")
