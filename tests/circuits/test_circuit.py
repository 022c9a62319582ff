"""Circuits: the presets' gates, bad functions, files and fingerprints."""

import json
import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from flax import nnx

import qlstm_jax as qj
from qlstm_jax.circuits.checks.changes import check_unchanged
from qlstm_jax.circuits.circuit import outline, record
from qlstm_jax.circuits.fingerprint import check_same, fingerprint
from qlstm_jax.circuits.simulation import evaluate_eagerly
from qlstm_jax.circuits.user_file import from_file
from qlstm_jax.settings import CIRCUITS


def z():
    return [qml.expval(qml.Z(0))]


def test_chen_has_the_papers_gates():
    tape = record(qj.circuits.chen(2), np.array([2.0, 3.0]), np.zeros((1, 2, 3)))
    assert [(g.name, g.wires.tolist()) for g in tape.operations[6:]] == [
        ("CNOT", [0, 1]),
        ("CNOT", [1, 0]),
        ("Rot", [0]),
        ("Rot", [1]),
    ]
    np.testing.assert_allclose(tape.get_parameters()[:4], np.arctan([2, 4, 3, 9]))


def test_reupload_is_strong_when_the_inputs_are_zero():
    x, w = np.zeros(4), np.random.default_rng(0).normal(size=(3, 4, 3))
    strong, again = (preset(4, 3) for preset in (qj.circuits.strong, qj.circuits.reupload))
    np.testing.assert_allclose(*(evaluate_eagerly(record(c, x, w)) for c in (strong, again)))
    assert sum(gate.name == "RX" for gate in outline(again).operations) == 12


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x, w: [qml.probs(0)], "list of qml.expval"),
        (lambda x, w: None, "list of qml.expval"),
        (lambda x, w: qml.CRX(x[0], [2, 1]) and z(), r"uses 3 wires \(2, 1, 0\)"),
        (lambda x, w: qml.pow(qml.X(0), x[0]) and z(), "write it as a rotation"),
        (lambda x, w: qml.ctrl(qml.pow(qml.X(0), w[0]), 1) and z(), "write it as a rotation"),
        (lambda x, w: qml.RX(math.atan(x[0]), 0) and z(), "use jax.numpy"),
        (lambda x, w: qml.RX(x, 0) and z(), "takes one sample"),
        (lambda x, w: qml.RX(np.sin(x[0]), 0) and z(), "use jax.numpy"),
        (lambda x, w: qml.RX(1.0 if x[0] > 0 else 2.0, 0) and z(), "jnp.where"),
        (lambda x, w: qml.RX(w[0, 0], 0) and z(), r"weights of shape \(3,\)"),
        (lambda x, w: qml.RX(w[3], 0) and z(), "index 3 is out of bounds"),
        (lambda x, w: qml.RX(jnp.arctan(x)[2], 0) and z(), "index 2 is out of bounds"),
        (lambda x, w: qml.AmplitudeEmbedding(x, 0) and z(), "norm 1"),
        (jax.jit(lambda x, w: qml.RX(x[0], 0) and z()), "take jax.jit"),
        (lambda x, w: qml.expval(qml.SparseHamiltonian(qml.Z(0).sparse_matrix(), 0)), "Hermitian"),
    ],
)
def test_a_bad_function_is_explained(fn, message):
    with pytest.raises(qj.InputError, match=message):
        qj.choose_engine(qj.Circuit(fn, 2, (3,)))


def test_bad_sizes_are_refused():
    with pytest.raises(qj.InputError, match="n_layers=0"):
        qj.circuits.chain(2, 0)
    with pytest.raises(qj.InputError, match="weight_shape"):
        qj.Circuit(z, 2, (1.5,))
    for span in (1.0, (1, 0), (0, np.inf), (0, 1, 2)):
        with pytest.raises(qj.InputError, match="weight_range"):
            qj.Circuit(z, 2, (1,), weight_range=span)
    with pytest.raises(qj.InputError, match=r"give a qj\.Noise"):
        qj.circuits.chain(2).with_noise(0.1)
    with pytest.raises(qj.InputError, match="give a probability"):
        qj.Noise(depolarizing="0.1")


def test_the_public_names_are_these():
    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    assert public(qj.circuits) == {*CIRCUITS, "side_by_side"}
    assert public(qj.Noise()) == {"depolarizing", "amplitude_damping", "readout_error"}
    assert public(qj.circuits.chain()) == {
        *("fn", "n_qubits", "weight_shape", "n_inputs", "weight_range", "noise"),
        *("name", "n_outputs", "with_noise"),
    }


def test_noise_comes_off_again_and_another_function_is_no_preset():
    for circuit in (qj.circuits.chain(2), qj.Circuit(z, 2, (1,))):
        noisy = circuit.with_noise(qj.Noise(depolarizing=0.1))
        assert noisy != circuit == noisy.with_noise(None) == noisy.with_noise(qj.Noise())
    altered = replace(qj.circuits.chain(2), fn=lambda x, w: qml.RX(w[0, 2], 0) and z())
    with pytest.raises(qj.InputError, match="out of bounds"):
        qj.choose_engine(altered)


def test_sizes_from_numpy_can_be_recorded():
    two, span = np.int64(2), np.array([0, 1], np.float32)
    circuit = qj.Circuit(lambda x, w: qml.RX(x[0], 0) and z(), two, (two,), weight_range=span)
    assert json.loads(json.dumps(fingerprint(circuit)))["weight_shape"] == [2]


def test_from_a_file(tmp_path):
    file = tmp_path / "mine.py"
    (tmp_path / "beside.py").write_text("N = 3")
    file.write_text("import beside, qlstm_jax as qj\nring = qj.circuits.basic(beside.N)\n")
    assert from_file(f"{file}:ring") == qj.circuits.basic(3)
    with pytest.raises(qj.InputError, match="did you mean 'ring'"):
        from_file(f"{file}:rings")
    with pytest.raises(qj.InputError, match="there is no file"):
        from_file(f"{file}x:ring")
    file.write_text("1 / 0")
    with pytest.raises(qj.InputError, match="ZeroDivisionError"):
        from_file(f"{file}:ring")


@pytest.mark.versions
def test_a_fingerprint_follows_behaviour_and_not_spelling():
    def circuit(angle, weights=2):
        return qj.Circuit(lambda x, w: qml.RY(angle(x[0]) + w[0], 0) and z(), 1, (weights,))

    recorded = json.loads(json.dumps(fingerprint(circuit(lambda x: 2 * x))))
    check_same(circuit(lambda x: x + x), recorded)
    with pytest.raises(qj.InputError, match="other values"):
        check_same(circuit(lambda x: 2 * jnp.clip(x, -100, 100)), recorded)
    with pytest.raises(qj.InputError, match="weight_shape"):
        check_same(circuit(lambda x: 2 * x, weights=3), recorded)


def test_a_function_that_reads_a_changing_variable():
    def fn(x, w):
        return qml.RY(scale * x[0], 0) and z()

    circuits = []
    for scale in (1.0, 0.5):
        circuits.append(qj.Circuit(fn, 1, (1,)))
        layer = qj.QuantumLayer(circuits[-1], "polynomial", rngs=nnx.Rngs(0))
        np.testing.assert_allclose(layer(jnp.array([2.0])), np.cos(2 * scale), atol=1e-6)
    with pytest.raises(qj.InputError, match="make a new"):
        qj.QuantumLayer(circuits[0], rngs=nnx.Rngs(0))


@pytest.mark.versions
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, n: qml.RX(x[0], 0) and [qml.expval([qml.X, qml.Y][n](0) @ qml.Z(1))],
        lambda x, n: qml.PauliRot(x[0], ["XY", "YY"][n], [0, 1]) and z(),
        lambda x, n: qml.ctrl(qml.IsingXX(x[0], [0, 1]), 2, control_values=[n]) and z(),
        lambda x, n: qml.AngleEmbedding(x, [0, 1, 2], rotation="XY"[n]) and z(),
        lambda x, n: qml.BasicEntanglerLayers(x[None] + n, [0, 1, 2]) and z(),
        lambda x, n: qml.RX(jnp.clip(x[0], -1, 1) if n else x[0], 0) and z(),
        lambda x, n: qml.RX(jnp.clip(x[0], -50, 50 + 1e-9 * n), 0) and z(),
        lambda x, n: qml.RX(jnp.minimum(x, np.array([9, 9, 9 + n]))[2], 0) and z(),
        lambda x, n: qml.RX(jax.lax.cond(x[0] > 9, lambda: 1.0 * n, lambda: x[0]), 0) and z(),
        lambda x, n: qml.RX(x[0], 0) and [qml.cond(qml.measure(0) == n, qml.X)(1)] and z(),
        lambda x, n: qml.RX(x[0], 0) and [qml.expval(qml.Z(wire)) for wire in range(n + 1)],
    ],
)
def test_any_change_since_the_first_use_is_noticed(fn):
    version = 0
    circuit = qj.Circuit(lambda x, w: fn(x, version), 3, (1,))
    assert circuit.n_outputs == 1
    version = 1
    with pytest.raises(qj.InputError, match="make a new"):
        qj.choose_engine(circuit)
    version = 0
    check_unchanged(circuit)


def test_a_channel_with_a_weight_has_a_fingerprint():
    def fn(x, w):
        return qml.RX(x[0], 0) and qml.AmplitudeDamping(w[0], 0) and z()

    circuit = qj.Circuit(fn, 1, (1,), weight_range=(0, 0.2))
    assert np.isfinite(fingerprint(circuit)["values"]).all()
