"""The diagnostics against closed forms, published values and PennyLane itself."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from reference import pennylane_function
from scipy.stats import unitary_group

import qlstm_jax as qj
from qlstm_jax.diagnostics import frequencies, gradients, plateaus, sampling, states

TURNS = sampling.Domain(sampling.FULL_TURN, (-math.pi, math.pi))


@pytest.fixture(autouse=True)
def _as_diagnose_computes():
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def rng():
    return np.random.default_rng(0)


def circuit(gates, n_qubits, weights=0, measured=(0,), **options):
    def fn(x, w):
        gates(x, w)
        return [qml.expval(qml.Z(wire)) for wire in measured]

    return qj.Circuit(fn, n_qubits, weights, **options)


def descriptors(circuit):
    found = states.sample(circuit, sampling.FULL_TURN, rng())
    assert len(found.fidelities) == 5000
    counts = states.histogram(found.fidelities)
    return states.divergence(counts, circuit.n_qubits), found.entanglement.mean()


@pytest.mark.parametrize("n", [1, 4, 9])
def test_an_idle_circuit_has_the_largest_divergence(n):
    idle = (2**n - 1) * math.log(75)
    assert descriptors(circuit(lambda x, w: None, n)) == pytest.approx((idle, 0))


def test_haar_random_states_lie_on_the_sampling_floor():
    drawn = unitary_group.rvs(8, 10_000, random_state=0)[:, 0]
    counts = states.histogram(abs(np.vecdot(drawn[::2], drawn[1::2])) ** 2)
    assert states.divergence(counts, 3) == pytest.approx(states.sampling_floor(3), rel=0.5)
    assert states.meyer_wallach(drawn).mean() == pytest.approx(6 / 9, abs=0.005)
    assert states.haar_entanglement(3) == 6 / 9
    # With 75 equally likely bins, 2 × 5,000 × the divergence is χ² with 74 degrees of freedom.
    assert states.sampling_floor(1) == pytest.approx(74 / 10_000, rel=0.02)


@pytest.mark.parametrize("quick", [10**9, 1], ids=["one partner a state", "ten"])
def test_a_deep_circuit_reaches_the_haar_limit(monkeypatch, quick):
    monkeypatch.setattr(states, "_QUICK", quick)
    expressibility, entanglement = descriptors(qj.circuits.strong(3, 8))
    assert expressibility == pytest.approx(states.sampling_floor(3), rel=0.5)
    assert entanglement == pytest.approx(6 / 9, abs=0.015)


W = np.array([0, 1, 1, 0, 1, 0, 0, 0]) / 3**0.5


@pytest.mark.parametrize(
    ("gates", "n", "expected"),
    [
        (lambda x, w: (qml.H(0), qml.CNOT([0, 1]), qml.RX(w[0], 1)), 2, 1),
        (lambda x, w: (qml.H(0), qml.CNOT([0, 2])), 3, 2 / 3),
        (lambda x, w: (qml.RY(w[0], 0), qml.RX(w[1], 1)), 2, 0),
        (lambda x, w: qml.StatePrep(W, [0, 1, 2]), 3, 8 / 9),
    ],
    ids=["Bell", "Bell and an idle wire", "product", "W"],
)
def test_entangling_capability(gates, n, expected):
    assert descriptors(circuit(gates, n, 2))[1] == pytest.approx(expected)


def test_q_is_the_distance_that_the_paper_defines():
    """Q = 4/n Σⱼ D(ιⱼ(0)ψ, ιⱼ(1)ψ), where D(u, v) = ½ Σ |uᵢvₖ − uₖvᵢ|²."""
    state = unitary_group.rvs(16, random_state=1)[0]
    halves = (np.moveaxis(state.reshape(2, 2, 2, 2), j, 0).reshape(2, 8) for j in range(4))
    q = sum((abs(np.outer(u, v) - np.outer(v, u)) ** 2).sum() / 2 for u, v in halves)
    assert states.meyer_wallach(state[None]) == pytest.approx([q])


def test_a_gate_that_pennylane_does_not_broadcast():
    def gates(x, w):  # wires 0 and 2 each have 4 det ρ = sin²(θ/2)
        qml.H(0)
        qml.X(1)
        qml.ctrl(qml.RY(w[0], 2), [0, 1])

    assert descriptors(circuit(gates, 3, 1))[1] == pytest.approx(1 / 3, abs=0.01)


def rotations(x, w):
    for wire in range(4):
        qml.RX(w[wire], wire)
        qml.RZ(w[4 + wire], wire)


def ladder(x, w):
    rotations(x, w)
    for wire in (3, 2, 1):
        qml.CRZ(w[8 + wire], [wire, wire - 1])


def cluster(x, w):
    for wire in range(4):
        qml.H(wire)
    for wire in (3, 2, 1):
        qml.CZ([wire, wire - 1])
    for wire in range(4):
        qml.RX(w[wire], wire)


def ring(x, w):
    rotations(x, w)
    for wire in (3, 2, 1, 0):
        qml.CRX(w[8 + wire], [wire, (wire + 1) % 4])


@pytest.mark.parametrize(
    ("gates", "published", "exact"),
    [(rotations, 0.30, 0), (ladder, 0.24, 11 / 64), (cluster, 0.68, 1), (ring, 0.08, None)],
    ids=["circuit 1", "circuit 3", "circuit 9", "circuit 19"],
)
def test_the_circuits_of_sim_johnson_and_aspuru_guzik(gates, published, exact):
    """Their expressibility at one layer, as the qml-essentials package quotes it.

    Q is held to closed forms. In circuit 3, a wire with k neighbours has (1 − (3/4)ᵏ) / 2, so the
    0.34 that is quoted for it does not follow from the definition. Nor do we get circuit 19's 0.59.
    """
    expressibility, entanglement = descriptors(circuit(gates, 4, 12))
    assert expressibility == pytest.approx(published, rel=0.12)
    assert exact is None or entanglement == pytest.approx(exact, abs=0.005)


def test_the_gradients_are_pennylanes():
    strong = qj.circuits.strong(2)
    weights, inputs = TURNS.draw(strong, sampling.ROWS + 2, rng())
    last = qml.numpy.array(weights[-1])
    expected = qml.jacobian(lambda w: pennylane_function(strong)(inputs[-1], w))(last)
    found = sampling.jacobians(strong, weights, inputs)[-1]
    np.testing.assert_allclose(found, expected.reshape(2, -1), atol=1e-12)


def test_gradient_variance_is_over_the_weights_that_an_output_depends_on():
    # ⟨Z₀⟩ = −sin θ₀ cos x₀ has variance 1/4 by θ₀, and ⟨Z₁⟩ has 1/16 by each weight.
    found = gradients.measure(qj.circuits.chain(2), TURNS, rng())
    assert (found.variance, found.least) == pytest.approx((1 / 8, 1 / 16), rel=0.15)


def test_gradient_variance_halves_with_each_qubit_of_a_deep_random_circuit():
    widths = np.array([2, 4, 6])
    measured = [gradients.measure(qj.circuits.strong(n, 16), TURNS, rng()) for n in widths]
    found = [one.variance for one in measured]
    assert found == pytest.approx(list(map(gradients.haar_variance, widths)), rel=0.05)
    assert np.polyfit(widths, np.log2(found), 1)[0] == pytest.approx(-1, abs=0.07)
    # The user's own circuit has no other sizes, and is judged by this level alone.
    assert "as low as a Haar-random" in plateaus.notes(measured[2], 6, {})[0]
    assert plateaus.notes(measured[1], 6, {}) == []


def test_dead_weights_have_no_effect_at_all():
    def gates(x, w):
        qml.RZ(w[0], 0)  # on |0⟩
        qml.RY(x[0], 0)
        qml.RY(1e-9 * w[1], 0)  # faint
        qml.RY(jnp.round(w[2]), 0)  # with no gradient
        qml.RY(jnp.where(w[3] < -50, 1.0, 0.0), 0)  # only far from where weights start
        qml.CNOT([0, 1])
        qml.RY(w[4], 1)  # outside the light cone
        qml.RX(w[5], 0)
        qml.RX(-w[5], 0)  # undone
        qml.RZ(w[6], 0)  # before a Z measurement, and w[7] is never read

    assert gradients.dead_weights(circuit(gates, 2, 8), TURNS, rng()) == [0, 4, 5, 6, 7]


def several_encodings(x, w):
    for scale, weight in zip((1, 3), w, strict=False):
        qml.RX(scale * x[0], 0)  # 3 alone would need ⟨X⟩ ≠ 0 in the first state
        qml.Rot(weight, 1.0, 2.0, 0)
    qml.RY(x[1], 1)
    qml.RY(2**0.5 * x[1], 1)  # the two add up, so their difference is not there
    qml.H(2)
    qml.CRX(x[2], [2, 3])
    qml.H(2)
    qml.RZ(x[3], 3)  # before a Z measurement, and x[4] is never read


def functions(x, w):
    qml.RY(2 * jnp.arctan(x[0]) - x[1] / 4, 0)
    qml.RY(w[1] * x[1], 1)
    qml.RY(jnp.tan(x[0]), 2)


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (qj.circuits.reupload(1, 3), {"x0": [1, 2, 3]}),
        (qj.circuits.chen(1), {"arctan(x0)": [1], "arctan(x0²)": [1]}),
        (
            circuit(several_encodings, 4, 2, range(4), n_inputs=5),
            {"x0": [1, 2, 4], "x1": [2.41421356237], "x2": [0.5, 1], "x3": [], "x4": []},
        ),
        (
            circuit(functions, 3, 2, range(3), n_inputs=2),
            {"arctan(x0)": [2], "x1": [0.25], "w1·x1": [1], "f1(x0)": [1]},
        ),
    ],
    ids=["re-uploading", "arctan", "scales", "functions"],
)
def test_frequencies(one, expected):
    assert frequencies.spectrum(one, TURNS, rng()) == expected
