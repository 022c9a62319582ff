"""The state vector on a card: against PennyLane, with shots, and for many models at once."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from cells import by_flax, outcome, with_engine
from engines.gpu.elsewhere import recorded_calls
from engines.test_statevector import GATES, INPUTS, WEIGHTS, both_ways, random_circuit
from flax import nnx
from kernels import CARD
from reference import Problem, assert_close, chen_step, qgru_step, qlstm_step

import qlstm_jax as qj
from qlstm_jax.engines import gpu, statevector
from qlstm_jax.engines.gpu import launch

pytestmark = pytest.mark.heavy
slow = pytest.mark.slow
emulated_only = pytest.mark.skipif(CARD, reason="it asks the stand-in driver")


@pytest.fixture(autouse=True)
def _on_a_card_or_emulated(monkeypatch):
    monkeypatch.setenv("QLSTM_EMULATE_GPU", str(int(not CARD)))


def in_each_order(monkeypatch):
    for order in ("forward",) if CARD else ("forward", "reverse"):
        monkeypatch.setenv("QLSTM_EMULATE_ORDER", order)
        yield


def layer(kind, *sizes, **options):
    return lambda engine: kind(*sizes, engine, **options, rngs=nnx.Rngs(1))


def cell_cases():
    usual = {("qlstm", 5), ("qgru", 7), ("chen", 4), ("qlstm", 10)}
    for cell in ("qlstm", "qgru", "chen"):
        for qubits in (*range(2, 11), *[11, 12, 13] * (cell == "qlstm")):
            yield pytest.param(cell, qubits, marks=[slow] * ((cell, qubits) not in usual))


@pytest.mark.parametrize(("cell", "qubits"), list(cell_cases()))
@pytest.mark.one_in(2)
def test_each_cell_against_pennylane(cell, qubits, monkeypatch):
    circuits = qj.circuits
    make, step = {
        "qlstm": (layer(qj.QLSTM, 2, 5, circuits.strong(qubits, 2)), qlstm_step),
        "qgru": (layer(qj.QGRU, 2, 40, circuits.reupload(qubits, 2)), qgru_step),
        "chen": (layer(qj.ChenQLSTM, 1, qubits - 1, circuits.chen(qubits)), chen_step),
    }[cell]
    problem = Problem(make, step, [2, 0, 1], reverse=qubits % 2 == 1)
    for _ in in_each_order(monkeypatch):
        problem.check("gpu_kernel", "float32")


class TwoCircuits(nnx.RNNCellBase):
    """A state vector that reads a polynomial, and another that reads them both."""

    def __init__(self, qubits, rngs):
        self.angles = nnx.Linear(3 + 6, 2, rngs=rngs)
        self.small = qj.QuantumLayer(qj.circuits.chain(2), rngs=rngs)
        self.between = nnx.Linear(2 + 6, qubits, rngs=rngs)
        self.wide = qj.QuantumLayer(qj.circuits.strong(qubits, 1), rngs=rngs)
        self.last = qj.QuantumLayer(qj.circuits.reupload(qubits, 2), rngs=rngs)
        self.back = nnx.Linear(qubits, 6, rngs=rngs)

    def __call__(self, h, x):
        first = self.small(self.angles(jnp.concatenate([x, h], -1)))
        second = self.wide(self.between(jnp.concatenate([first, h], -1)))
        h = jnp.tanh(self.back(second + self.last(second))) + h / 2
        return h, h

    def initialize_carry(self, input_shape, rngs=None):
        return jnp.zeros((*input_shape[:-1], 6))

    num_feature_axes = 1


@pytest.mark.slow
@pytest.mark.parametrize("qubits", [pytest.param(n, marks=[slow] * (n != 6)) for n in range(2, 11)])
def test_a_users_cell_with_both_kinds_of_circuit(qubits, monkeypatch):
    cell = TwoCircuits(qubits, nnx.Rngs(0))
    reference = "polynomial" if qubits == 6 else "qnode"  # PennyLane compiles too slowly for CI
    expected, rnn = by_flax(cell, reference), qj.RNN(with_engine(cell, "gpu_kernel"))
    assert "scan" not in rnn.explain(11, 4, features=3).reason
    for _ in in_each_order(monkeypatch):
        assert_close(outcome(rnn), expected, "float32")


class OnCard:
    """The kernel alone, since the engine would take a small circuit as a polynomial."""

    @staticmethod
    def evaluate(circuit, weights, inputs):
        run = gpu.engine._on_card(launch.platform())
        return run(circuit, weights, inputs)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=[slow] * (seed not in (3, 12, 42, 53)))
        for seed in range(len(GATES))
        if seed % 5 != 4  # which has noise
    ],
)
@pytest.mark.one_in(2)
def test_random_circuits_against_the_cpu(seed, monkeypatch):
    """The CPU's state vector meets PennyLane on these same circuits."""
    circuit, _ = random_circuit(seed)
    rng = np.random.default_rng(seed)
    given = [rng.normal(size=shape) for shape in [(2, 7, INPUTS), (2, WEIGHTS), (2, 7, 3)]]
    given = [array.astype(np.float32) for array in given]
    with jax.default_device(jax.devices("cpu")[0]):
        expected = both_ways(statevector, circuit, *given, "float64")
    for _ in in_each_order(monkeypatch):
        assert_close(both_ways(OnCard, circuit, *given, "float32"), expected, "float32")


def with_gradient(rnn, x):
    def loss(rnn):
        y = rnn(x)
        return jnp.sin(y).sum(), y

    (_, y), gradients = nnx.jit(nnx.value_and_grad(loss, has_aux=True))(rnn)
    return [y, *jax.tree.leaves(gradients)]


@pytest.mark.parametrize(
    ("qubits", "shots", "kind"),
    [(2, 10, qj.QLSTM), (6, 200, qj.QGRU), pytest.param(10, 1000, qj.QLSTM, marks=slow)],
)
@pytest.mark.one_in(2)
def test_shots_are_the_cpus_own(qubits, shots, kind, monkeypatch):
    """Both draw from the same keys, so not only the distribution is the same."""
    make = layer(kind, 2, 5, qj.circuits.strong(qubits, 1), shots=shots, reverse=True)
    x = np.random.default_rng(0).normal(size=(3, 4, 2)).astype(np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.device_get(with_gradient(make("statevector"), x))
    assert "scan" not in make("gpu_kernel").explain(3, 4).reason
    for _ in in_each_order(monkeypatch):
        assert_close(with_gradient(make("gpu_kernel"), x), expected, "float32")


@pytest.mark.parametrize("shots", [None, 50])
@pytest.mark.one_in(2)
def test_a_layer_alone_takes_the_kernel(shots):
    make = layer(qj.QuantumLayer, qj.circuits.strong(7, 2), shots=shots)
    x = np.random.default_rng(0).normal(size=(5, 7)).astype(np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.device_get(with_gradient(make("statevector"), x))
    assert_close(with_gradient(make("auto"), x), expected, "float32")
    assert CARD or any("qlstm_backward on 2 x 1 x 1" in call for call in recorded_calls())


def models_gradient(engine, qubits, models, steps):
    graph, one = nnx.split(layer(qj.QLSTM, 1, 2, qj.circuits.strong(qubits, 1))(engine))
    weights = jax.tree.map(lambda w: jnp.stack([w + k / 8 for k in range(models)]), one)
    x = np.sin(np.arange(steps, dtype=np.float32)).reshape(1, steps, 1)
    gradient = jax.grad(lambda weights: nnx.merge(graph, weights)(x).sum())
    return jax.device_get(jax.jit(jax.vmap(gradient))(weights))


@pytest.mark.parametrize("qubits", [2, 5])
@pytest.mark.one_in(2)
def test_each_model_of_a_vmap_has_its_own_gradient(qubits):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = models_gradient("statevector", qubits, 3, 4)
    assert_close(models_gradient("gpu_kernel", qubits, 3, 4), expected, "float32")


@emulated_only
@pytest.mark.parametrize(("qubits", "count"), [(2, 4), (5, 2)])  # a polynomial has its probes
@pytest.mark.one_in(2)
def test_the_launches_depend_on_neither_the_models_nor_the_steps(qubits, count):
    def launches(models, steps):
        recorded_calls()
        models_gradient("gpu_kernel", qubits, models, steps)
        return [call for call in recorded_calls() if "load" not in call]

    launches(1, 1)
    assert len(launches(1, 16)) == len(many := launches(64, 16)) == len(launches(1, 512)) == count
    assert all(" x 64 blocks" in call for call in many)


@emulated_only
@pytest.mark.parametrize(("architecture", "most"), [(75, 11), (89, 12), (90, 13)])
def test_each_card_takes_the_qubits_that_it_can_hold(architecture, most, monkeypatch):
    monkeypatch.setattr(launch, "EMULATED", launch.EMULATED._replace(architecture=architecture))
    choose = functools.partial(qj.choose_engine, batch=4, steps=4)
    assert "state on the card" in choose(qj.circuits.strong(most, 2)).reason
    name, reason = choose(qj.circuits.strong(most + 1, 2))
    assert name != "gpu_kernel"
    assert "shared memory" in reason


def test_a_small_circuit_is_a_polynomial_and_a_noisy_one_too():
    assert "81 terms" in qj.choose_engine(qj.circuits.strong(4, 2)).reason
    noisy = qj.circuits.strong(5, 1).with_noise(qj.Noise(depolarizing=0.01))
    name, reason = qj.choose_engine(noisy)
    assert (name, "243 terms" in reason) == ("gpu_kernel", True)
    with pytest.raises(qj.InputError, match=r"shots need its state vector.*no density matrix"):
        qj.QGRU(2, 3, noisy, "gpu_kernel", shots=10, rngs=nnx.Rngs(0)).explain(1, 2)


def test_an_angle_that_only_jax_computes_leaves_the_loop_to_a_scan():
    def circuit(x, w):
        for wire in range(2):
            qml.RY(qml.math.tan(x[wire] / 4) * x[0] + w[wire], wire)
        qml.CNOT([0, 1])
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    make = layer(qj.QLSTM, 2, 3, qj.Circuit(circuit, 2, (2,)))
    Problem(make, qlstm_step, [2, 0, 1]).check("gpu_kernel", "float32")


@pytest.mark.slow
@pytest.mark.parametrize("together", [False, pytest.param(True, marks=slow)])
def test_training_at_nine_qubits_matches_the_cpu(together, tmp_path):
    data = pd.DataFrame({"wave": np.sin(np.arange(24) / 2)})
    settings = {"qubits": 9, "circuit": "strong", "epochs": 1, "window": 2, "hidden_size": 4}
    settings["scaling"] = "changes"  # whose first outputs already depend on the cell

    def losses(engine):
        if together:
            qj.study("forecast", data, out=tmp_path / engine, seeds=2, engine=engine, **settings)
            runs = [qj.load(tmp_path / engine / f"seed-{seed}") for seed in range(2)]
        else:
            runs = [qj.train("forecast", data, out=tmp_path / engine, engine=engine, **settings)]
        assert {run.summary["engine"] for run in runs} == {engine}
        return [run.history[0][name] for run in runs for name in ("train_loss", "val_loss")]

    assert losses("gpu_kernel") == pytest.approx(losses("statevector"), abs=1e-4)
