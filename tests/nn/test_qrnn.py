"""`QRNNCell`, against the user's own function in ``default.mixed`` and a partial trace."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from flax import nnx

import qlstm_jax as qj
from qlstm_jax.circuits.noise import add_noise

pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def random_circuit(seed, n=3):
    rng = np.random.default_rng(seed)
    gates = [qml.RX, qml.RY, qml.RZ, qml.IsingXX, qml.CRY, qml.CNOT, qml.S]
    plan = [(qml.RY, [0], ("x", 0)), (qml.RX, [n - 1], ("x", 1))]
    for k in range(10):
        gate = gates[rng.integers(len(gates))]
        source = ("x", 0) if k == 5 and seed % 2 else ("w", k)
        plan.append((gate, rng.permutation(n)[: gate.num_wires].tolist(), source))

    def fn(inputs, weights):
        for gate, wires, (kind, k) in plan:
            gate(*[(inputs if kind == "x" else weights)[k]][: gate.num_params], wires=wires)
        qml.BasicEntanglerLayers(weights[None, :n], range(n))
        return [qml.expval(qml.Z(0)), qml.expval(qml.X(1) @ qml.Y(n - 1) + 0.5 * qml.I(0))]

    return qj.Circuit(fn, n, (10,), 2)


def plain(circuit, keep, weights, xs, gate_noise=None):
    """One sequence's outputs, and the kept wires' last state."""
    n, rest = circuit.n_qubits, [w for w in range(circuit.n_qubits) if w not in keep]
    order, sizes = [*keep, *rest], (2 ** len(keep), 2 ** len(rest))
    axes = [*order, *(n + wire for wire in order)]

    @qml.qnode(qml.device("default.mixed", wires=n), interface="jax")
    def step(rho, x):
        qml.QubitDensityMatrix(rho, range(n))
        with qml.QueuingManager.stop_recording():
            tape = qml.tape.make_qscript(circuit.fn)(x, weights)
            tape = add_noise(tape, gate_noise) if gate_noise else tape
        return [qml.apply(part) for part in tape][len(tape.operations) :], qml.state()

    def advance(rho, x):
        whole = jnp.kron(rho, np.diag(np.arange(sizes[1]) == 0)).reshape((2, 2) * n)
        outputs, after = step(whole.transpose(np.argsort(axes)).reshape(2**n, -1), x)
        after = after.reshape((2, 2) * n).transpose(axes).reshape(sizes * 2)
        return jnp.einsum("adbd->ab", after), jnp.stack(outputs)

    first = jnp.zeros((sizes[0],) * 2, complex).at[0, 0].set(1)
    return jax.lax.scan(advance, first, xs)[::-1]


def ours(cell, weights, xs):
    cell = nnx.clone(cell)
    cell.weights[...] = weights
    carry, y = qj.RNN(cell, rngs=False)(xs[None], return_carry=True)
    return y[0], cell.density_matrix(carry[0])


def assert_agrees(cell, reference, steps=50):
    rng = np.random.default_rng(0)
    xs = rng.uniform(0.05, 0.95, (steps, cell.in_features))
    mix = rng.normal(size=(steps, cell.out_features))

    def results(function):
        def loss(weights, xs):
            y, rho = function(weights, xs)
            return (y * mix).sum(), (y, rho)

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(cell.weights[...], xs)

    found = results(lambda weights, xs: ours(cell, weights, xs))
    for one, wanted in zip(*map(jax.tree.leaves, (found, results(reference))), strict=True):
        np.testing.assert_allclose(one, wanted, atol=1e-9)


KEEPS = [keep for m in range(4) for keep in itertools.combinations(range(3), m)]
CASES = [
    (engine, keep)
    for engine in ("polynomial", "unitary", "qnode")
    for keep in KEEPS
    if len(keep) < 3 or engine != "polynomial"
]
DAILY = [("polynomial", (0, 2)), ("unitary", (1,))]


@pytest.mark.parametrize(
    ("engine", "keep"),
    [pytest.param(*c, marks=[] if c in DAILY else pytest.mark.slow, id=str(c)) for c in CASES],
)
def test_random_circuits_agree_over_50_steps(engine, keep):
    circuit = random_circuit(CASES.index((engine, keep)))
    cell = qj.QRNNCell(circuit, keep[::-1], engine, rngs=nnx.Rngs(0))
    assert_agrees(cell, lambda weights, xs: plain(circuit, keep, weights, xs))


def two_wires(inputs, weights):
    qml.RY(inputs[0], 0)
    qml.CRX(weights[0], [0, 1])
    qml.RY(weights[1], 1)
    qml.CNOT([1, 0])
    return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]


TWO = qj.Circuit(two_wires, 2, (2,), 1)


@pytest.mark.one_in(3)
@pytest.mark.parametrize(("engine", "keep"), [("qnode", [1]), ("auto", [1]), ("auto", [0, 1])])
def test_gate_noise_reaches_the_memory_and_readout_errors_do_not(engine, keep):
    gates = {"depolarizing": 0.05, "amplitude_damping": 0.1}
    noisy = TWO.with_noise(qj.Noise(**gates, readout_error=0.2))

    def reference(weights, xs):
        y, rho = plain(TWO, keep, weights, xs, qj.Noise(**gates))
        return 0.6 * y, rho

    assert_agrees(qj.QRNNCell(noisy, keep, engine, rngs=nnx.Rngs(0)), reference)


@pytest.mark.slow
def test_a_noise_model_reads_out_with_errors_that_spare_the_memory():
    def reference(weights, xs):
        y, rho = plain(TWO, [1], weights, xs)
        return 0.6 * y, rho

    flips = {qml.noise.meas_eq(qml.expval): qml.noise.partial_wires(qml.BitFlip, 0.2)}
    noisy = TWO.with_noise(qml.NoiseModel({}, meas_map=flips))
    assert_agrees(qj.QRNNCell(noisy, [1], rngs=nnx.Rngs(0)), reference)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["unitary", "qnode"])
def test_a_state_is_prepared_on_the_reset_wires(engine):
    def prepared(inputs, weights):
        qml.StatePrep(jnp.stack([jnp.cos(inputs[0] / 2), jnp.sin(inputs[0] / 2)]), 0)
        return two_wires([0.0], weights)

    cell = qj.QRNNCell(qj.Circuit(prepared, 2, (2,), 1), [1], engine, rngs=nnx.Rngs(0))
    assert_agrees(cell, lambda weights, xs: plain(TWO, [1], weights, xs))


@pytest.mark.slow
def test_an_encoding_on_its_own_wire_is_a_polynomial_only_if_that_is_reset():
    circuit = qj.Circuit(lambda x, w: two_wires(jnp.arccos(x), w), 2, (2,), 1)
    for keep, engine in ([1], "polynomial"), ([0], "unitary"):
        cell = qj.QRNNCell(circuit, keep, rngs=nnx.Rngs(0))
        assert qj.RNN(cell).explain(8, 8).name == engine
        assert_agrees(cell, lambda weights, xs, keep=keep: plain(circuit, keep, weights, xs))


@pytest.mark.slow
def test_measuring_a_kept_wire_dephases_it():
    def ending_in(last):
        def fn(inputs, weights):
            qml.RY(inputs[0], 0)
            qml.IsingXY(weights[0], [0, 1])
            qml.RX(weights[1], 1)
            last(1)
            return [qml.expval(qml.Z(0))]

        return qj.Circuit(fn, 2, (2,), 1)

    dephased = ending_in(lambda wire: qml.PhaseFlip(0.5, wire))
    cell = qj.QRNNCell(ending_in(qml.measure), [0, 1], rngs=nnx.Rngs(0))
    assert_agrees(cell, lambda weights, xs: plain(dephased, [0, 1], weights, xs))


@pytest.mark.one_in(3)
@pytest.mark.parametrize("keep", [[1, 2], [0, 1, 2], [0]])
def test_the_state_stays_valid_over_5000_steps_in_float32(keep):
    with jax.enable_x64(False):
        cell = qj.QRNNCell(qj.circuits.strong(3), keep, rngs=nnx.Rngs(0))
        xs = np.random.default_rng(0).normal(size=(4, 5000, 3)).astype(np.float32)
        carry, y = nnx.jit(lambda rnn: rnn(xs, return_carry=True))(qj.RNN(cell))
        rho = np.asarray(cell.density_matrix(carry))
    np.testing.assert_allclose(np.trace(rho, axis1=1, axis2=2), 1, atol=1e-6)
    np.testing.assert_allclose(rho, rho.conj().swapaxes(1, 2), atol=1e-6)
    assert np.linalg.eigvalsh(rho).min() > -1e-5
    assert abs(y).max() <= 1 + 1e-5


@pytest.mark.one_in(2)
@pytest.mark.parametrize("engine", ["polynomial", "unitary"])
def test_shots_scatter_the_outputs_as_a_device_would_and_leave_the_state(engine):
    xs = np.broadcast_to(np.linspace(0.3, 2, 4)[:, None], (2000, 4, 1))
    exact, sampled = (
        nnx.jit(lambda rnn: rnn(xs, return_carry=True))(
            qj.RNN(qj.QRNNCell(TWO, [1], engine, shots=shots, rngs=nnx.Rngs(0)))
        )
        for shots in (None, 50)
    )
    np.testing.assert_allclose(sampled[0], exact[0], atol=1e-12)
    np.testing.assert_allclose(sampled[1].mean(axis=0), exact[1][0], atol=0.015)
    np.testing.assert_allclose(sampled[1].var(axis=0), (1 - exact[1][0] ** 2) / 50, rtol=0.2)


@pytest.mark.slow
def test_it_is_an_ordinary_flax_cell_and_two_that_keep_other_wires_stay_apart():
    class Both(nnx.RNNCellBase):
        num_feature_axes = 1

        def __init__(self):
            self.cells = nnx.List([qj.QRNNCell(TWO, [w], rngs=nnx.Rngs(w)) for w in (0, 1)])

        def initialize_carry(self, input_shape, rngs=None):
            return [cell.initialize_carry(input_shape) for cell in self.cells]

        def __call__(self, carry, x):
            (a, y), (b, z) = (cell(own, x) for cell, own in zip(self.cells, carry, strict=True))
            return [a, b], y - z

    xs = np.random.default_rng(0).normal(size=(3, 6, 1))
    np.testing.assert_allclose(qj.RNN(Both())(xs), nnx.RNN(Both())(xs), atol=1e-12)


def prepares(inputs, weights):
    qml.AmplitudeEmbedding(inputs, [0], normalize=True)
    return [qml.expval(qml.Z(0))]


@pytest.mark.parametrize(
    ("circuit", "options", "message"),
    [
        (TWO, {"keep": [2]}, "different wires from 0 to 1"),
        (TWO, {"keep": [1, 1]}, "different wires"),
        (TWO, {"keep": 1}, "give a list"),
        (TWO, {"keep": [1], "engine": "cpu_kernel"}, "keeps no quantum state"),
        (qj.Circuit(prepares, 1, (1,), 2), {"keep": [0]}, "holds a state already"),
        (qj.circuits.chain(12), {"keep": range(11)}, "keep fewer wires"),
    ],
)
def test_what_cannot_be_kept_is_refused(circuit, options, message):
    with pytest.raises(qj.InputError, match=message):
        qj.QRNNCell(circuit, **options, rngs=nnx.Rngs(0))


def test_work_that_is_too_large_is_refused_before_it_compiles():
    rnn = qj.RNN(qj.QRNNCell(qj.circuits.chain(16), range(8), rngs=nnx.Rngs(0)))
    with pytest.raises(qj.InputError, match=r"would need about [\d,]+ GB.*fewer qubits"):
        rnn.explain(batch=64, steps=10)
