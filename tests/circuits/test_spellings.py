"""Named wires, QNodes and weights by name: each equals its plain twin, and PennyLane's answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from flax import nnx
from reference import Problem, qlstm_step

import qlstm_jax as qj
from qlstm_jax.circuits.fingerprint import check_same, fingerprint
from qlstm_jax.engines.registry import ENGINES

X = np.array([0.4, -1.3], np.float32)


def on(wires):
    def fn(inputs, weights):
        qml.AngleEmbedding(inputs, wires=wires)
        qml.StronglyEntanglingLayers(weights, wires=wires)
        return [qml.expval(qml.Z(wires[1])), qml.expval(qml.X(wires[0]) @ qml.Y(wires[1]))]

    return fn


def values(circuit, x=X):
    layer = qj.QuantumLayer(circuit, rngs=nnx.Rngs(0))
    return layer(x), np.asarray(layer.weights[...])


@pytest.fixture(scope="module")
def numbered_problem():
    circuit = qj.Circuit(on([0, 1]), 2, (1, 2, 3))
    return Problem(lambda e: qj.QLSTM(2, 3, circuit, e, rngs=nnx.Rngs(0)), qlstm_step, [2, 1])


@pytest.mark.heavy
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.one_in(6)
def test_named_wires_equal_numbered_ones(engine, numbered_problem):
    circuit = qj.Circuit(on(["wire_f1", "wire_f0"]), 2, (1, 2, 3))
    numbered_problem.make = lambda e: qj.QLSTM(2, 3, circuit, e, rngs=nnx.Rngs(0))
    numbered_problem.check(engine, "float32")


@pytest.mark.parametrize("wires", [["b", "a"], [5, 4], [1, 2], ["a", 0], [-1, 0]])
@pytest.mark.parametrize("noise", [None, qj.Noise(depolarizing=0.1, readout_error=0.05)])
def test_any_labels_give_the_same_circuit(wires, noise):
    plain, named = (qj.Circuit(on(w), 2, (1, 2, 3), noise=noise) for w in ([0, 1], wires))
    check_same(named, fingerprint(plain))


def test_a_qnode_with_torch_layers_shapes():
    @qml.qnode(qml.device("default.qubit", wires=["f0", "f1"]), interface="autograd")
    def node(scale, inputs, layers, last):
        qml.AngleEmbedding(scale * inputs, wires=["f0", "f1"])
        qml.BasicEntanglerLayers(layers, wires=["f0", "f1"])
        qml.Rot(*last, wires="f1")
        return qml.expval(qml.Z("f0")), qml.expval(qml.X("f1"))

    circuit = qj.Circuit(node, 2, {"layers": (2, 2), "scale": 1, "last": 3})
    assert (circuit.name, circuit.weight_shape) == ("node", (8,))
    assert circuit.with_noise(qj.Noise(depolarizing=0.1)).with_noise(None) == circuit
    actual, w = values(circuit)
    np.testing.assert_allclose(actual, node(w[4], X, w[:4].reshape(2, 2), w[5:]), atol=1e-6)


def test_a_qnode_whose_inputs_come_second_is_not_misread():
    node = qml.QNode(
        lambda weights, inputs: on([0, 1])(inputs, weights), qml.device("default.qubit")
    )
    with pytest.raises(qj.InputError, match="takes its inputs second"):
        qj.Circuit(node, 2, (1, 2, 3))


def test_one_named_weight_keeps_its_shape():
    named = qj.Circuit(on([0, 1]), 2, {"weights": [1, 2, 3]})
    check_same(named, fingerprint(qj.Circuit(on([0, 1]), 2, (1, 2, 3))))
    with pytest.raises(qj.InputError, match="unexpected keyword argument 'theta'"):
        values(qj.Circuit(on([0, 1]), 2, {"theta": (1, 2, 3)}))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda node: qml.set_shots(node, 100), "100 shots"),
        (lambda node: qml.noise.insert(node, qml.RX, 0.1), "transforms"),
        (
            lambda node: qml.QNode(node.func, qml.noise.insert(node.device, qml.RX, 0.1)),
            "a device that is not known",
        ),
    ],
)
def test_a_qnode_that_does_more_than_its_function_is_refused(change, said):
    with pytest.raises(qj.InputError, match=rf"has {said}.*pass its \.func"):
        qj.Circuit(change(qml.QNode(on([0, 1]), qml.device("default.qubit"))), 2, (1, 2, 3))


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "gate",
    [
        lambda x: qml.ctrl(qml.evolve(qml.Z(1), x), 0),
        lambda x: qml.ctrl(qml.adjoint(qml.evolve(0.5 * qml.Y(1), x)), 0, control_values=[0]),
        lambda x: qml.ctrl(qml.evolve(qml.I(1), x), 0),
        lambda x: qml.pow(qml.evolve(0.7 * qml.X(0) @ qml.Y(1), x), 2),
        lambda x: qml.prod(qml.evolve(0.7 * qml.X(0) @ qml.Y(1), x), qml.RX(0.2, 1)),
        lambda x: qml.evolve(1.5 * qml.Z(0) @ qml.Z(1) + qml.X(0), x),
    ],
)
def test_evolution(gate):
    def fn(x, w):
        qml.H(0)
        qml.RY(w[0], 1)
        gate(x[0])
        return [qml.expval(qml.X(0)), qml.expval(qml.Y(0) @ qml.Z(1))]

    actual, w = values(qj.Circuit(fn, 2, (1,)))
    np.testing.assert_allclose(actual, qml.QNode(fn, qml.device("default.qubit"))(X, w), atol=1e-6)


def test_a_clip_that_is_turned_on_later_is_refused():
    clip = None

    def fn(x, w):
        qml.RY(jnp.clip(x[0], -clip, clip) if clip else x[0], 0)
        return [qml.expval(qml.Z(0))]

    layer, x = qj.QuantumLayer(qj.Circuit(fn, 1, (1,)), rngs=nnx.Rngs(0)), jnp.full((64, 1), 3.0)
    np.testing.assert_allclose(layer(x), np.cos(3), atol=1e-6)
    clip = 1.0
    for call in (layer, jax.jit(lambda x: layer(x))):
        with pytest.raises(qj.InputError, match="make a new"):
            call(x)


@pytest.mark.heavy
def test_a_function_that_calls_torch_is_told_what_to_call():
    import torch

    def fn(x, w):
        qml.RY(torch.arctan(x[0]), 0)
        return [qml.expval(qml.Z(0))]

    with pytest.raises(qj.InputError, match=r"qml\.math or jax\.numpy in place of torch"):
        values(qj.Circuit(fn, 1, (1,)), X[:1])
