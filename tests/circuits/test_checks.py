"""The user's circuit against their own function in a plain QNode, wherever the circuit is used."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from flax import nnx

import qlstm_jax as qj
from qlstm_jax.circuits import export
from qlstm_jax.circuits.fingerprint import CORRECTED, check_same, fingerprint
from qlstm_jax.diagnostics import states
from qlstm_jax.engines import statevector, unitary
from qlstm_jax.engines.device import Backend
from qlstm_jax.nn.unentangled import unentangled

FLIP = np.array([[0.0, 1.0], [1.0, 0.0]])


def controlled(flip):
    def fn(x, w):
        qml.RY(x[0], 0)
        qml.ctrl(flip(), 0, control_values=[0])
        qml.RY(w[0], 1)
        return [qml.expval(qml.Z(1))]

    return qj.Circuit(fn, 2, (1,), 1)


OPEN = controlled(lambda: qml.QubitUnitary(FLIP, 1))
SPELT = controlled(lambda: qml.X(1))


def outputs(circuit, x, engine="auto", **options):
    """Ours and PennyLane's."""
    layer = qj.QuantumLayer(circuit, engine, rngs=nnx.Rngs(0), **options)
    node = qml.QNode(circuit.fn, qml.device("default.qubit"))
    weights = np.array(layer.weights[...], float)
    return layer(jnp.array(x)), np.array([node(np.array(row), weights) for row in x])


@pytest.mark.heavy
@pytest.mark.parametrize(
    "options",
    [{"engine": Backend()}, {"shots": 10**7}, {"shots": 10**7, "gradient": "parameter-shift"}],
)
def test_a_control_on_0_holds_on_a_device_and_with_shots(options):
    np.testing.assert_allclose(*outputs(OPEN, [[0.3]], **options), atol=2e-3)


def test_it_holds_under_noise():
    ours = outputs(OPEN.with_noise(qj.Noise(readout_error=0.1)), [[0.3]])
    np.testing.assert_allclose(ours[0], 0.8 * ours[1], atol=1e-6)


@pytest.mark.slow
def test_it_holds_in_a_drawing_and_in_the_sampled_states():
    circuit = controlled(lambda: qml.QubitUnitary(jnp.asarray(FLIP), 1))
    assert "○" in export.draw(circuit, np.ones(1))

    def turned(turn):
        def fn(x, w):
            qml.RY(w[1] / 4, 0)
            qml.ctrl(turn(w[0]), 0, control_values=[0])
            return [qml.expval(qml.Z(1))]

        with jax.enable_x64(True):
            return states.sample(qj.Circuit(fn, 2, (2,)), (0, 3), np.random.default_rng(0))[0]

    by_matrix = turned(lambda a: qml.QubitUnitary(qml.RY.compute_matrix(a), 1))
    np.testing.assert_allclose(by_matrix, turned(lambda a: qml.RY(a, 1)), atol=1e-9)


class Doubled(qml.operation.Operation):
    """A gate that would change if its constructor saw its own parameter."""

    def __init__(self, angle, wires):
        super().__init__(2 * angle, wires=wires)

    compute_matrix = staticmethod(qml.RY.compute_matrix)


def test_a_custom_gate_is_not_made_again():
    circuit = qj.Circuit(lambda x, w: Doubled(w[0], 0) and [qml.expval(qml.Z(0))], 1, (1,))
    np.testing.assert_allclose(*outputs(circuit, [[0.3]]), atol=1e-6)
    assert CORRECTED in fingerprint(unentangled(circuit))


def test_a_template_may_hold_channels():
    class Leaky(qml.operation.Operation):
        compute_decomposition = staticmethod(lambda wires: [qml.BitFlip(0.1, wires)])

    circuit = qj.Circuit(lambda x, w: Leaky(wires=0) and [qml.expval(qml.Z(0))], 1, (1,))
    np.testing.assert_allclose(qj.QuantumLayer(circuit, rngs=nnx.Rngs(0))(jnp.ones(1)), 0.8, 1e-6)


def test_parameter_shifts_refuse_a_gate_that_is_not_its_decomposition():
    class Misdecomposed(qml.RX):
        compute_decomposition = staticmethod(lambda angle, wires: [qml.RZ(angle, wires)])

    circuit = qj.Circuit(lambda x, w: Misdecomposed(w[0], 0) and [qml.expval(qml.Z(0))], 1, (1,))
    with pytest.raises(qj.InputError, match="no parameter-shift rule: its QNode does not agree"):
        outputs(circuit, [[0.3]], shots=10, gradient="parameter-shift")


def test_after_one_engine_disagrees_the_next_is_tried(monkeypatch):
    def fn(x, w):
        qml.H(0)
        qml.IsingZZ(x[0] * x[1], [0, 1])
        return [qml.expval(qml.X(0))]

    monkeypatch.setattr(statevector, "_confirmed", lambda *_: False)
    monkeypatch.setattr(unitary, "evaluate", lambda *_: jnp.zeros((1, 1, 1)))
    name, reason = qj.choose_engine(qj.Circuit(fn, 2, (1,)))
    assert name == "qnode"
    assert "not statevector or unitary, as its QNode does not agree" in reason


def test_only_a_miscomputed_circuit_has_another_fingerprint():
    assert CORRECTED not in fingerprint(SPELT)
    check_same(OPEN, recorded := fingerprint(OPEN))
    del recorded[CORRECTED]
    check_same(SPELT, recorded)
    with pytest.raises(qj.InputError, match=r"earlier qlstm-jax.*train again"):
        check_same(OPEN, recorded)


@pytest.mark.slow
def test_a_run_that_was_trained_on_the_wrong_values_says_so(tmp_path):
    def train():
        return qj.train("forecast", "sine", out=tmp_path / "run", circuit=OPEN, epochs=1)

    train()
    (file,) = (f for f in (tmp_path / "run").glob("*.json") if CORRECTED in f.read_text())
    record = json.loads(file.read_text())
    del record["circuit"][CORRECTED]
    file.write_text(json.dumps(record))
    for use in (train, lambda: qj.load(tmp_path / "run", circuit=OPEN).predict()):
        with pytest.raises(qj.InputError, match=r"earlier qlstm-jax.*The folder is intact"):
            use()


# name: (the encoding, inputs that it takes, and ones that it does not)
CHOOSY = {
    "amplitudes and bits": (
        lambda x: [qml.AmplitudeEmbedding(x[:2], 0), qml.BasisEmbedding(x[2:], [1])],
        [[0.6, -0.8, 1], [0.8, 0.6, 0]],
        [[0.6, 0.9, 1], [0.6, 0.8, 0.5], [0.6, 0.8, 2]],
    ),
    "bits": (lambda x: qml.BasisEmbedding(x, [0, 1]), [[1, 0], [0, 1]], [[0.5, 1]]),
    "spins": (lambda x: qml.BasisState((x + 1) / 2, [0, 1]), [[1, -1], [-1, 1]], [[3, 1]]),
    "late": (lambda x: [qml.H(0), qml.StatePrep(x, 1)], [[0.6, 0.8]], [[1, 1]]),
    "chances": (lambda x: qml.AmplitudeEmbedding(qml.math.sqrt(x), 0), [[0.3, 0.7]], [[0.6, 0.8]]),
    "Mottonen": (lambda x: qml.MottonenStatePreparation(x, 0), [[0.6, 0.8]], [[1, 1]]),
}


@pytest.mark.heavy
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * bool(i)) for i, n in enumerate(CHOOSY)]
)
def test_a_circuit_runs_on_the_inputs_that_it_takes_and_on_no_others(name):
    encode, good, bad = CHOOSY[name]

    def fn(x, w):
        encode(x)
        qml.CRY(w[0], [0, 1])
        return [qml.expval(qml.Z(0)), qml.expval(qml.X(1)), qml.expval(qml.Z(1))]

    circuit = qj.Circuit(fn, 2, (1,), len(good[0]))
    np.testing.assert_allclose(*outputs(circuit, good), atol=1e-5)
    layer = qj.QuantumLayer(circuit, rngs=nnx.Rngs(0))
    for row in bad:
        with pytest.raises(qj.InputError, match="the inputs of sample 0"):
            layer(jnp.array([row] * len(good)))
    traced = nnx.jit(lambda m, x: m(x))(layer, jnp.array(good + bad, float))
    assert np.isnan(traced).all(axis=1).tolist() == [False] * len(good) + [True] * len(bad)
    for use in (lambda c: qj.QLSTM(1, 2, c, rngs=nnx.Rngs(0)), qj.diagnose, fingerprint):
        with pytest.raises(qj.InputError, match="any numbers; let the circuit"):
            use(circuit)
