"""The statevector engine against PennyLane: random circuits, every gate, and what it turns down."""

import ctypes
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from autograd import make_vjp
from flax import nnx
from reference import QUICKLY, Problem, assert_close, pennylane_function, qlstm_step
from scipy.stats import unitary_group

import qlstm_jax as qj
from qlstm_jax.engines import cpu, library, qnode, statevector

math = qml.math
INPUTS, WEIGHTS = 3, 4


def named(*names):
    return [
        (gate.num_wires, gate.num_params, lambda a, w, _, gate=gate: gate(*a, wires=w))
        for gate in (getattr(qml, name) for name in names)
    ]


def word(rng, size):
    return "".join(rng.choice(list("XYZ"), size))


# Each gate's wires, its angles, and how to apply it given angles, wires and a generator.
GATES = [
    *named("H", "X", "Y", "Z", "S", "T", "SX", "RX", "RY", "RZ", "Rot", "PhaseShift"),
    *named("U1", "U2", "U3", "CNOT", "CY", "CZ", "CH", "SWAP", "ISWAP", "SISWAP", "ECR"),
    *named("CRX", "CRY", "CRZ", "CRot", "ControlledPhaseShift", "CPhaseShift00", "CPhaseShift01"),
    *named("CPhaseShift10", "PSWAP", "IsingXX", "IsingYY", "IsingZZ", "IsingXY", "FermionicSWAP"),
    *named("SingleExcitation", "SingleExcitationPlus", "SingleExcitationMinus", "DoubleExcitation"),
    *named("OrbitalRotation", "Toffoli", "CCZ", "CSWAP"),
    (3, 1, lambda a, w, rng: qml.MultiRZ(*a, w)),
    (3, 1, lambda a, w, rng: qml.PauliRot(*a, word(rng, 3), w)),
    (2, 1, lambda a, w, rng: qml.evolve(0.4 * qml.X(w[0]) @ qml.Z(w[1]), *a)),
    (1, 0, lambda a, w, rng: qml.RY(rng.normal(), w)),
    (2, 0, lambda a, w, rng: qml.CRX(rng.normal(), w)),
    (1, 0, lambda a, w, rng: qml.QubitUnitary(unitary_group.rvs(2, random_state=rng), w)),
    (2, 0, lambda a, w, rng: qml.QubitUnitary(unitary_group.rvs(4, random_state=rng), w)),
    (4, 0, lambda a, w, rng: qml.MultiControlledX(w, control_values=[1, 0, 1])),
    (3, 0, lambda a, w, rng: qml.QFT(w)),
    (1, 0, lambda a, w, rng: qml.adjoint(qml.T(w))),
    (2, 1, lambda a, w, rng: qml.adjoint(qml.CRY(*a, w))),
    (3, 1, lambda a, w, rng: qml.ctrl(qml.RZ(*a, w[0]), w[1:])),
    (3, 1, lambda a, w, rng: qml.ctrl(qml.RX(*a, w[0]), w[1:], control_values=[0, 1])),
    (3, 1, lambda a, w, rng: qml.ctrl(qml.IsingXX(*a, w[:2]), w[2])),
    (2, 2, lambda a, w, rng: qml.IQPEmbedding(math.stack(a), w)),
]
CHANNELS = [
    lambda w: qml.DepolarizingChannel(0.75, w),  # which nothing can undo
    lambda w: qml.AmplitudeDamping(0.2, w),
    lambda w: qml.GeneralizedAmplitudeDamping(0.1, 0.3, w),
    lambda w: qml.PhaseDamping(0.3, w),
    lambda w: qml.BitFlip(0.1, w),
    lambda w: qml.ResetError(0.1, 0.2, w),
    lambda w: qml.QubitChannel([0.8 * np.eye(2), 0.6 * qml.S.compute_matrix()], w),
]
ANGLES = [
    lambda x, y, w: w,
    lambda x, y, w: x,
    lambda x, y, w: 0.3 - 2 * x + w,
    lambda x, y, w: -w * x,
    lambda x, y, w: (np.pi - x) * (np.pi - y),
    lambda x, y, w: math.arctan(x**2) + math.sin(w) ** 3,
    lambda x, y, w: math.arcsin(math.tanh(x) / 2) - math.arccos(math.cos(y) / 3),
    lambda x, y, w: math.sqrt(math.abs(x) + 1) / math.exp(w),
    lambda x, y, w: math.log(1 + math.clip(x, -0.5, 0.8) ** 2),
    lambda x, y, w: math.dot(math.stack([x, y]), math.stack([w, x])),
    # JAX computes these two for the kernel.
    lambda x, y, w: math.tan(w / 4),
    lambda x, y, w: math.where(x > 0, y, w),
]


def observable(rng, n):
    a, b = rng.permutation(n)[:2].tolist()
    matrix = rng.normal(size=(4, 4)) + 1j * rng.normal(size=(4, 4))
    return [
        lambda: qml.Z(a),
        lambda: qml.pauli.string_to_pauli_word(word(rng, n)),
        lambda: 0.5 * qml.Z(a) - 2 * qml.Y(b) + qml.X(a) @ qml.Z(b) + 0.1 * qml.I(a),
        lambda: qml.Hermitian(matrix + matrix.conj().T, [a, b]),
        lambda: qml.Projector([1, 0], [a, b]),
        lambda: qml.H(a),
    ][rng.integers(6)]()


def random_circuit(seed, wires=None, gates=5):
    """Gates on 2 to 5 wires, or as many as given, with noise for every fifth seed."""
    noisy, kinds = seed % 5 == 4, GATES
    if noisy and wires:  # default.mixed cannot differentiate some wider gates
        kinds = [gate for gate in GATES if gate[0] < 3 or not gate[1]]
    first = kinds[seed % len(kinds)]  # so the seeds cover every gate
    n = max(first[0], wires or 2 + seed % (2 if noisy else 4))

    def fn(x, w):
        rng = np.random.default_rng(seed)

        def angle():
            i, j = rng.permutation(INPUTS)[:2]
            return ANGLES[rng.integers(len(ANGLES))](x[i], x[j], w[rng.integers(WEIGHTS)])

        if seed % 7 == 3:
            qml.AmplitudeEmbedding(x, [n - 1, 0], normalize=True, pad_with=0.5)
        elif seed % 7 == 5:
            qml.BasisState(np.array([1, 0]), [1, 0])
        for wire in range(n):
            qml.RY(w[wire % WEIGHTS] + x[wire % INPUTS], wire)
            qml.RZ(0.7 * wire + 0.4, wire)
        fitting = [gate for gate in kinds if gate[0] <= n]
        for size, angles, apply in [
            first,
            *(fitting[k] for k in rng.integers(len(fitting), size=gates)),
        ]:
            own = rng.permutation(n)[:size].tolist()
            apply([angle() for _ in range(angles)], own, rng)
            if noisy:
                CHANNELS[rng.integers(len(CHANNELS))](own[0])
        return [qml.expval(qml.Z(0)), *(qml.expval(observable(rng, n)) for _ in range(2))]

    return qj.Circuit(fn, n, (WEIGHTS,), n_inputs=INPUTS), noisy


def both_ways(engine, circuit, x, w, probe, dtype):
    """The values of copies of a circuit, and the gradients of their weighted sum."""

    def both(x, w, probe):
        values, pull = jax.vjp(lambda x, w: engine.evaluate(circuit, w, x), x, w)
        return values, pull(probe)

    with jax.enable_x64(dtype == "float64"):
        given = (np.asarray(array, dtype) for array in (x, w, probe))
        return jax.device_get(jax.jit(both, compiler_options=QUICKLY)(*given))


@pytest.mark.heavy
@pytest.mark.parametrize(
    "seed",
    [pytest.param(s, marks=[pytest.mark.slow] * (s >= len(GATES) or s % 2)) for s in range(200)],
)
@pytest.mark.one_in(3)
def test_random_circuits(seed, monkeypatch):
    check_against_pennylane(*random_circuit(seed), seed, monkeypatch)


def check_against_pennylane(circuit, noisy, seed, monkeypatch):
    assert statevector.objection(circuit) is None
    rng = np.random.default_rng(seed)
    x, w, probe = (
        rng.normal(size=shape).astype(np.float32).astype(float)
        for shape in [(1, 2, INPUTS), (1, WEIGHTS), (1, 2, 3)]
    )
    run = pennylane_function(circuit, "default.mixed" if noisy else "default.qubit")
    pull, values = make_vjp(lambda xw: math.stack([run(r, xw[1][0]) for r in xw[0][0]]))((x, w))
    expected = values[None], pull(probe[0])
    # Each instruction set meets each precision every few seeds.
    sets = cpu.instruction_sets()
    for turn, dtype in enumerate(["float64", "float32"]):
        monkeypatch.setenv("QLSTM_INSTRUCTIONS", sets[(seed + turn) % len(sets)])
        assert_close(both_ways(statevector, circuit, x, w, probe, dtype), expected, dtype)


@pytest.mark.heavy
@pytest.mark.parametrize(("copies", "batch"), [(1, 1), (19, 1), (5, 3), (3, 8), (2, 2500), (2, 0)])
def test_any_number_of_copies_and_samples(copies, batch):
    """One layer of chain has a closed form."""

    class ClosedForm:
        def evaluate(_, w, x):
            return jnp.cumprod(-jnp.sin(w) * jnp.cos(x), axis=-1)

    rng = np.random.default_rng(0)
    given = [rng.normal(size=(copies, size, 3)) for size in (batch, 1, batch)]
    actual, expected = (
        both_ways(engine, qj.circuits.chain(3), *given, "float64")
        for engine in (statevector, ClosedForm)
    )
    assert_close(actual, expected, "float64")


@pytest.fixture
def block_bits():
    """With a value, any state of more bits runs in blocks of that many, as a large state does."""
    bits = ctypes.c_int.in_dll(library._library(), "qlstm_test_block_bits")
    yield bits
    bits.value = 0


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(30))
@pytest.mark.one_in(14)
def test_random_circuits_in_small_blocks(seed, block_bits, monkeypatch):
    block_bits.value = 1 + seed % 4
    circuit, noisy = random_circuit(seed, 3 if seed % 5 == 4 else 6, gates=12)
    check_against_pennylane(circuit, noisy, seed, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_random_circuits_with_large_states(seed, monkeypatch):
    circuit, noisy = random_circuit(seed, 7 if seed % 5 == 4 else 14 + seed % 2, gates=20)
    check_against_pennylane(circuit, noisy, seed, monkeypatch)


@pytest.mark.heavy
def test_a_time_loop_in_small_blocks(block_bits):
    def make(engine):
        return qj.QLSTM(2, 3, qj.circuits.strong(4, 2), engine, rngs=nnx.Rngs(0))

    block_bits.value = 2
    Problem(make, qlstm_step, [2, 1]).check("statevector", "float64")


@pytest.mark.heavy
@pytest.mark.parametrize("noise", [qj.Noise(depolarizing=0.1), None])
@pytest.mark.one_in(2)
def test_blocks_change_no_shot(noise, block_bits):
    circuit = qj.circuits.strong(4, 2).with_noise(noise) if noise else qj.circuits.strong(4, 2)
    with jax.enable_x64(True):
        rnn = qj.QLSTM(2, 3, circuit, "statevector", shots=50, rngs=nnx.Rngs(0))
        graph, state = nnx.split(rnn)
        both = jax.value_and_grad(lambda x: nnx.merge(graph, state, copy=True)(x).sum())
        run, x = jax.jit(both, compiler_options=QUICKLY), np.random.default_rng(0).random((3, 2, 2))
        expected = jax.device_get(run(x))
        block_bits.value = 2
        assert_close(jax.device_get(run(x)), expected, "float64")


LARGE_GRADIENT = """
import jax, numpy as np, qlstm_jax as qj
from flax import nnx
rnn = qj.QLSTM(2, 3, qj.circuits.strong(15, 2), "statevector", rngs=nnx.Rngs(0))
for batch in 1, 5:
    x = np.random.default_rng(0).random((batch, 3, 2), np.float32)
    both = nnx.jit(nnx.value_and_grad(lambda rnn: rnn(x).sum()))(rnn)
    print([np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(both)])
"""


@pytest.mark.slow
def test_a_state_that_threads_share_has_the_same_bits_on_any_number():
    command = [sys.executable, "-c", LARGE_GRADIENT]
    alone, *shared = (
        subprocess.check_output(command, env=os.environ | {"PJRT_NPROC": threads})
        for threads in ("1", "2", "7")
    )
    assert shared == [alone, alone]


@pytest.mark.heavy
@pytest.mark.parametrize("qubits", [14, 13, 18])  # blocks begin at 14
@pytest.mark.one_in(3)
def test_many_qubits(qubits):
    circuit, rng = qj.circuits.reupload(qubits, 2), np.random.default_rng(0)
    x, w = rng.normal(size=qubits), rng.normal(size=circuit.weight_shape)
    node = qml.QNode(circuit.fn, qml.device("default.qubit"), diff_method="adjoint")
    pull, values = make_vjp(lambda xw: math.stack(node(*xw))[-1:])(
        (qml.numpy.array(x), qml.numpy.array(w))
    )
    probe = np.eye(qubits)[-1]
    actual, (dx, dw) = both_ways(statevector, circuit, [[x]], [w], [[probe]], "float64")
    assert_close((actual[0, 0, -1:], (dx[0, 0], dw[0])), (values, pull(np.ones(1))), "float64")


def after(apply, measure=lambda w: qml.Z(0)):
    def fn(x, w):
        qml.RY(x[0] + w[0], 0)
        qml.RX(x[1], 1)
        apply(x, w)
        qml.CNOT([1, 0])
        return [qml.expval(measure(w))]

    return qj.Circuit(fn, 3, (3,), n_inputs=2)


class Misdecomposed(qml.RX):
    @staticmethod
    def compute_decomposition(phi, wires):
        return [qml.RY(phi, wires)]


def nothing(x, w):
    pass


TURNED_DOWN = {
    "Projector is not unitary": after(lambda x, w: qml.Projector([0], 1)),
    "QubitUnitary is not unitary": after(lambda x, w: qml.QubitUnitary(np.diag([1, 0.9]), 1)),
    "QubitUnitary depends on the inputs or the weights": after(
        lambda x, w: qml.QubitUnitary(qml.RY.compute_matrix(w[1]), 1)
    ),
    "BitFlip depends on the inputs or the weights": after(
        lambda x, w: qml.BitFlip(math.sin(w[1]) ** 2, 1)
    ),
    "an observable depends on the weights": after(nothing, lambda w: qml.s_prod(w[1], qml.Z(0))),
    "measures a wire before its end": after(lambda x, w: qml.measure(1)),
    "not the circuit's first": after(lambda x, w: qml.StatePrep(np.array([0.6, 0.8]), 2)),
    "QNode does not agree": after(lambda x, w: Misdecomposed(w[1], 1)),
}


@pytest.mark.heavy
@pytest.mark.parametrize("reason", TURNED_DOWN)
def test_what_it_cannot_run_exactly_goes_to_another_engine(reason):
    circuit = TURNED_DOWN[reason]
    with pytest.raises(qj.InputError, match=f"statevector engine cannot run this: .*{reason}"):
        qj.choose_engine(circuit, "statevector")
    assert reason in qj.choose_engine(circuit, batch=1, steps=1).reason
    x = np.random.default_rng(0).normal(size=(64, 2)).astype(np.float32)
    layer = qj.QuantumLayer(circuit, rngs=nnx.Rngs(0))
    run = pennylane_function(circuit, "default.mixed" if "Flip" in reason else "default.qubit")
    expected = run(x[0].astype(float), np.array(layer.weights[...], float))
    np.testing.assert_allclose(nnx.jit(lambda m: m(x))(layer)[0], expected, atol=1e-5)


def test_eulers_angles_are_not_taken_for_a_gates_own():
    class ByItsMatrix(qml.RX):
        @staticmethod
        def compute_decomposition(phi, wires):
            return [qml.RX(2 * math.arccos(math.cos(phi / 2)), wires)]

    assert "not linear" in statevector.objection(after(lambda x, w: ByItsMatrix(w[1], 1)))


@pytest.mark.versions
@pytest.mark.parametrize(
    "angle", [jnp.abs, lambda x: jnp.clip(x, 0, 1), lambda x: jnp.minimum(x, 0)]
)
def test_a_kink_has_the_slope_that_jax_gives_it(angle):
    circuit = after(lambda x, w: qml.RX(angle(x[1]) + 1, 1))
    given = np.zeros((1, 1, 2)), np.ones((1, 3)), np.ones((1, 1, 1))
    actual, expected = (both_ways(e, circuit, *given, "float64") for e in (statevector, qnode))
    assert_close(actual, expected, "float64")


def test_empty_lanes_do_not_spoil_a_function_that_is_undefined_at_zero():
    circuit = after(lambda x, w: qml.RY(w[1] / x[0] + jnp.log(x[1] ** 2), 1))
    rnn = qj.QLSTM(2, 3, circuit, "statevector", rngs=nnx.Rngs(0))
    gradient = nnx.grad(lambda m: m(np.ones((3, 2, 2)), seq_lengths=np.array([2, 0, 1])).sum())
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(nnx.jit(gradient)(rnn)))


@pytest.mark.versions
def test_the_traced_program_does_not_grow_with_depth():
    def lines(layers, engine):
        rnn = qj.QLSTM(2, 3, qj.circuits.strong(3, layers), engine, rngs=nnx.Rngs(0))
        graph, state = nnx.split(rnn)
        gradient = jax.grad(lambda state: nnx.merge(graph, state)(np.ones((2, 2, 2))).sum())
        return jax.jit(gradient).lower(state).as_text().count("\n")

    for engine in ("statevector", "cpu_kernel", "polynomial"):
        assert lines(2, engine) == lines(6, engine)
