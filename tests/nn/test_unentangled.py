"""Circuits without their entangling gates, against the same gates written out for PennyLane."""

import jax
import numpy as np
import pennylane as qml
import pytest
from flax import nnx

import qlstm_jax as qj
from qlstm_jax.circuits.checks.domain import trial_point
from qlstm_jax.circuits.circuit import record_known
from qlstm_jax.circuits.simulation import evaluate_eagerly
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.unentangled import objection, unentangled
from qlstm_jax.settings import CIRCUITS
from qlstm_jax.tasks import resolve

WIRES = range(3)


def measured():
    return [qml.expval(qml.Z(0)), qml.expval(qml.X(1) @ qml.Z(2)), qml.expval(qml.Y(2))]


def values(circuit):
    return evaluate_eagerly(record_known(circuit, *trial_point(circuit)))


@pytest.mark.parametrize("name", CIRCUITS)
def test_a_preset_keeps_its_gates_on_one_wire_in_order(name):
    circuit = getattr(qj.circuits, name)(3, 2)
    whole, cut = (record_known(c, *trial_point(circuit)) for c in (circuit, unentangled(circuit)))
    kept = [gate for gate in whole.operations if gate.name != "CNOT"]
    assert len(whole.operations) > len(kept) == len(cut.operations)
    assert all(map(qml.equal, kept, cut.operations))


def layers(x, w):
    qml.IQPEmbedding(x, WIRES)
    qml.adjoint(qml.BasicEntanglerLayers)(w[None], WIRES)


def layers_cut(x, w):
    for i in WIRES:
        qml.H(i), qml.RZ(x[i], i), qml.RX(-w[i], i)


def gates(x, w):
    qml.BasisState(np.array([1, 0, 1]), WIRES)
    qml.prod(*(qml.RY(x[i], i) for i in WIRES))
    qml.CRX(w[0], [0, 1]), qml.IsingZZ(w[1], [1, 2]), qml.Toffoli(WIRES)
    qml.ctrl(qml.AngleEmbedding, 0)(x[1:], [1, 2])
    qml.QubitUnitary(qml.ISWAP.compute_matrix(), [0, 1])
    qml.PauliRot(w[2], "IXI", WIRES), qml.PauliRot(w[2], "XIY", WIRES), qml.SWAP([0, 2])


def gates_cut(x, w):
    qml.X(0), qml.X(2), [qml.RY(x[i], i) for i in WIRES], qml.RX(w[2], 1), qml.SWAP([0, 2])


def feedback(x, w):
    qml.AngleEmbedding(x, WIRES, "Y")
    qml.cond(qml.measure(0), qml.BasicEntanglerLayers)(w[None, 1:], [1, 2])


def feedback_cut(x, w):
    qml.AngleEmbedding(x, WIRES, "Y")
    qml.CRX(w[1], [0, 1]), qml.CRX(w[2], [0, 2])


@pytest.mark.parametrize(
    ("whole", "cut"), [(layers, layers_cut), (gates, gates_cut), (feedback, feedback_cut)]
)
def test_templates_are_opened_and_gates_on_several_wires_go_whole(whole, cut):
    circuit = qj.Circuit(lambda x, w: (whole(x, w), measured())[1], 3, (3,))
    node = qml.QNode(lambda x, w: (cut(x, w), measured())[1], qml.device("default.qubit"))
    np.testing.assert_allclose(values(unentangled(circuit)), node(*trial_point(circuit)), atol=1e-9)


def test_under_noise_the_layer_gives_pennylanes_values_and_gradients():
    def fn(inputs, turn, join):
        qml.CZ(["b", "a"])
        qml.RY(inputs[0], "a"), qml.CRY(join, ["a", "b"]), qml.RX(turn, "a")
        qml.RY(inputs[1], "b")
        return [qml.expval(qml.Z("a")), qml.expval(qml.Z("b"))]

    @qml.qnode(qml.device("default.mixed", wires=2), interface="jax")
    def node(x, w):
        qml.RY(x[0], 0), qml.RX(w[0], 0), qml.RY(x[1], 1)
        qml.DepolarizingChannel(0.1, 0), qml.DepolarizingChannel(0.1, 1)
        return qml.expval(qml.Z(0) + 2 * qml.Z(1))

    settings = resolve("forecast", entangle=False, depolarizing=0.1)
    circuit = Blueprint(settings, qj.Circuit(fn, 2, {"turn": 1, "join": 1})).circuit
    with jax.enable_x64(True):
        layer, x = qj.QuantumLayer(circuit, rngs=nnx.Rngs(0)), np.array([0.4, -1.1])
        total = nnx.jit(nnx.value_and_grad(lambda layer: layer(x) @ np.array([1, 2])))
        value, gradient = total(layer)
        expected, slope = jax.jit(jax.value_and_grad(node, 1))(x, layer.weights[...])
    np.testing.assert_allclose([value, *gradient.weights[...]], [expected, *slope], atol=1e-9)


@pytest.mark.parametrize(
    ("encode", "message"),
    [
        (lambda x: qml.AmplitudeEmbedding(x, [0, 1], pad_with=0.0), "has AmplitudeEmbedding"),
        (lambda x: (qml.RY(x[0], 0), qml.CRX(x[1], [0, 1])), r"reads inputs\[1\] only in gates"),
    ],
)
def test_a_circuit_that_would_lose_an_input_is_refused(encode, message):
    circuit = qj.Circuit(lambda x, w: (encode(x), [qml.expval(qml.Z(1))])[1], 2, (0,))
    with pytest.raises(qj.InputError, match=message):
        Blueprint(resolve("forecast", entangle=False), circuit)


def test_a_circuit_may_return_what_it_measured_before_its_end():
    def fn(x, w):
        qml.RX(x[0] + w[0], 0)
        return [qml.expval(qml.measure(0))]

    assert objection(qj.Circuit(fn, 1, (1,))) is None
