"""Every operation that PennyLane exports, as a gate and as an observable, through every engine.

An engine gives PennyLane's values and gradients, or it steps aside where `REFUSALS` says so. The
fused loops take their circuits from `polynomial` and `statevector`, and make the same objections.
So it is under `ctrl`, `adjoint`, `pow` and `prod`, and none takes `WRAPPED_REFUSALS`.
"""

import functools

import jax
import numpy as np
import pennylane as qml
import pytest
from engines.operations import OPERATIONS, REFUSALS, WRAPPED_REFUSALS, WRAPPERS
from flax import nnx
from reference import QUICKLY

import qlstm_jax as qj
from qlstm_jax.engines.registry import ENGINES, FUSED

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

X, W = np.array([0.7, -1.1]), np.array([0.4, 1.0])
IN_CI = {"Projector", "vector Projector", "shrinking QubitUnitary", "Hermitian", "real exp"}
IN_CI |= {"postselect", "sum", "ctrl of a phase", "StatePrep", "BitFlip", "CRX"}
WRAPPED_IN_CI = {"QubitUnitary"}


def function(name, role):
    def fn(x, w):
        for wire in range(3):
            qml.RY(x[wire % 2] + 0.3 * wire, wire)
        qml.CNOT([0, 1])
        used = OPERATIONS[name](w[0] + x[0] if role == "gate" else w[0])
        if role == "observable":
            return [qml.expval(used)]
        qml.CRX(w[1], [2, 0])
        return [qml.expval(qml.Z(0)), qml.expval(qml.X(1) @ qml.Y(2)), qml.expval(qml.Z(1))]

    return fn


def wrapped(name, wrappers):
    """One circuit that has the operation under each of these wrappers in turn."""
    first = max(2, *qml.tape.make_qscript(OPERATIONS[name])(0.3).wires, 0) + 1
    free = [first, first + 1]

    def fn(x, w):
        for wire in range(first + 2):
            qml.RY(x[wire % 2] + 0.3 * wire, wire)
        for wrapper in wrappers:
            WRAPPERS[wrapper](functools.partial(OPERATIONS[name], w[0] + x[0]), free)
            qml.CRX(w[1], [2, 0])
            qml.RX(0.5, 1)
        observables = qml.Z(0), qml.X(1) @ qml.Y(2), qml.Z(1), qml.X(first), qml.Y(first + 1)
        return list(map(qml.expval, observables))

    return fn, first + 2


def is_mixed(op):
    inside = [op.base] if isinstance(op, qml.ops.SymbolicOp) else getattr(op, "operands", [])
    own = isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix)
    return own or any(map(is_mixed, inside))


def plain_qnode(fn, **options):
    mixed = any(map(is_mixed, qml.tape.make_qscript(fn)(X, W)))
    return qml.QNode(fn, qml.device("default.mixed" if mixed else "default.qubit"), **options)


def runs(function):
    try:
        function(X, W)
    except Exception:
        return False
    return True


def pennylanes(fn):
    """The values, and by central differences their derivatives; and the number of wires."""
    tape = qml.tape.make_qscript(fn)(X, W)
    node = plain_qnode(fn, diff_method=None)

    def at(move):
        return np.real(node(X + move[:2], W + move[2:]))

    slopes = [(at(move) - at(-move)) / 2e-6 for move in 1e-6 * np.eye(4)]
    return at(np.zeros(4)), np.transpose(slopes), max(len(tape.wires), max(tape.wires) + 1)


def ours(circuit, engine):
    layer = qj.QuantumLayer(circuit, engine, rngs=nnx.Rngs(0))

    def at(point):
        mine = nnx.clone(layer)
        mine.weights[...] = point[2:]
        return (mine(point[:2]),) * 2

    slopes, values = jax.jit(jax.jacrev(at, has_aux=True), compiler_options=QUICKLY)(np.r_[X, W])
    return values, slopes


@pytest.mark.parametrize("role", ["gate", "observable"])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in IN_CI)) for n in OPERATIONS]
)
@pytest.mark.one_in(3)
def test_an_engine_matches_pennylane_or_steps_aside(name, role):
    fn = function(name, role)
    OPERATIONS[name](0.3)  # a recipe that fails would test nothing
    try:
        *expected, wires = pennylanes(fn)
    except Exception:
        with pytest.raises(qj.InputError):
            ours(qj.Circuit(fn, 7, (2,), 2), "auto")
        return
    circuit = qj.Circuit(fn, wires, (2,), 2)
    refusing = [
        engine
        for engines, names in REFUSALS[role].items()
        if name in names.split(", ")
        for engine in engines.split()
    ]
    for engine in (engine for engine in ENGINES if engine not in FUSED):
        with jax.enable_x64(True):
            if engine in refusing:
                with pytest.raises(qj.InputError):
                    ours(circuit, engine)
                continue
            for got, wanted in zip(ours(circuit, engine), expected, strict=True):
                np.testing.assert_allclose(got, wanted, atol=1e-6, err_msg=engine)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * (n not in WRAPPED_IN_CI)) for n in OPERATIONS],
)
def test_it_does_so_under_ctrl_adjoint_pow_and_prod(name):
    taken = []
    for wrapper in WRAPPERS:
        fn, wires = wrapped(name, [wrapper])
        if name in WRAPPED_REFUSALS.get(wrapper, "").split(", "):
            assert not runs(lambda *a, fn=fn: jax.eval_shape(jax.jacrev(plain_qnode(fn)), *a)), (
                wrapper
            )
        elif runs(lambda *a, fn=fn: plain_qnode(fn, diff_method=None)(*a)):
            taken.append(wrapper)
            continue
        with pytest.raises(qj.InputError):
            ours(qj.Circuit(fn, wires, (2,), 2), "auto")
    if not taken:
        return
    fn, wires = wrapped(name, taken)
    *expected, _ = pennylanes(fn)
    circuit = qj.Circuit(fn, wires, (2,), 2)
    with jax.enable_x64(True):
        able = [
            e for e, module in ENGINES.items() if e not in FUSED and not module.objection(circuit)
        ]
        # PennyLane's simulator cannot trace a fractional power inside another operator.
        for engine in ["auto"] if name == "pow" else able:
            for got, wanted in zip(ours(circuit, engine), expected, strict=True):
                np.testing.assert_allclose(got, wanted, atol=1e-6, err_msg=f"{engine} {taken}")
