"""A use of every operation that PennyLane exports. The angle ``a`` reads x and a weight."""

import inspect

import numpy as np
import pennylane as qml
from pennylane import math
from scipy.stats import unitary_group

W2, W3, W4 = [1, 0], [1, 2, 0], [0, 1, 2, 3]
U2, U4 = (unitary_group.rvs(n, random_state=n) for n in (2, 4))
STATE = np.array([0.1, 0.7, -0.1, 0.7])


def many(a, *shape):
    return a * np.linspace(0.3, 1.1, np.prod(shape)).reshape(shape)


def hamiltonian():
    return qml.Hamiltonian([0.4, -0.7], [qml.X(0) @ qml.Y(1), qml.Z(0)])


def block(weights, wires):
    qml.CRY(weights[0], wires)


RECIPES = {
    "AQFT": lambda op, a: op(1, W3),
    "Adder": lambda op, a: op(1, W2),
    "AllSinglesDoubles": lambda op, a: op(many(a, 2), W4, np.array([1, 1, 0, 0]), [[0, 2]], [W4]),
    "AmplitudeAmplification": lambda op, a: op(qml.H(0), qml.FlipSign(1, [0])),
    "ApproxTimeEvolution": lambda op, a: op(hamiltonian(), a, 2),
    "ArbitraryStatePreparation": lambda op, a: op(many(a, 6), W2),
    "ArbitraryUnitary": lambda op, a: op(many(a, 3), [1]),
    "BBQRAM": lambda op, a: op([[0], [1]], [0], [1], [2, 3, 4, 5]),
    "BasicEntanglerLayers": lambda op, a: op(many(a, 1, 3), W3),
    "BasisRotation": lambda op, a: op(W2, U2),
    "BlockEncode": lambda op, a: op(np.array([[0.1, 0.2], [0.3, 0.4]]), W2),
    "CommutingEvolution": lambda op, a: op(qml.Hamiltonian([0.4], [qml.X(0) @ qml.Y(1)]), a),
    "ControlledQubitUnitary": lambda op, a: op(U2, W2),
    "ControlledSequence": lambda op, a: op(qml.RX(a, 0), [1, 2]),
    "DiagonalQubitUnitary": lambda op, a: op(math.exp(1j * many(a, 4)), W2),
    "FABLE": lambda op, a: op(np.array([[0.1, 0.2], [0.3, -0.2]]), W3),
    "FermionicDoubleExcitation": lambda op, a: op(a, [0, 1], [2, 3]),
    "FlipSign": lambda op, a: op(2, W2),
    "GQSP": lambda op, a: op(qml.RX(0.3, 1), many(a, 3, 2), 0),
    "GateFabric": lambda op, a: op(many(a, 1, 1, 2), W4, np.array([1, 1, 0, 0])),
    "GeneralizedAmplitudeDamping": lambda op, a: op(0.2, 0.3, 1),
    "Hamiltonian": lambda op, a: hamiltonian(),
    "Hermitian": lambda op, a: op(U4 + U4.conj().T, W2),
    "HybridQRAM": lambda op, a: op([[0], [1]], [0], [1], [2, 3, 4, 5, 6], 0),
    "IQP": lambda op, a: op(many(a, 2), 2, [[[0]], [[0, 1]]]),
    "IntegerComparator": lambda op, a: op(2, W3),
    "MPSPrep": lambda op, a: op([np.eye(2) / 2**0.5, np.eye(2)], W2, work_wires=[2]),
    "ModExp": lambda op, a: op([0], [1], 1, 2, [2]),
    "Multiplier": lambda op, a: op(3, W2, 4, [2, 3]),
    "OutPoly": lambda op, a: op(lambda x: 3 * x, [[0]], [1, 2]),
    "PCPhase": lambda op, a: op(a, 3, W2),
    "ParticleConservingU1": lambda op, a: op(many(a, 1, 1, 2), W2, np.array([1, 0])),
    "ParticleConservingU2": lambda op, a: op(many(a, 1, 3), W2, np.array([1, 0])),
    "PauliError": lambda op, a: op("XY", 0.2, W2),
    "PauliRot": lambda op, a: op(a, "YIX", W3),
    "Permute": lambda op, a: op([2, 0, 1], W3),
    "PhaseAdder": lambda op, a: op(1, W2),
    "Projector": lambda op, a: op([0], wires=1),
    "QAOAEmbedding": lambda op, a: op(many(a, 2), many(a, 1, 3), W2),
    "QDrift": lambda op, a: op(hamiltonian(), a, n=3, seed=1),
    "QROM": lambda op, a: op([[1], [0]], [0], [1], None),
    "QROMStatePreparation": lambda op, a: op(np.array([0.6, 0.8]), [0], [1, 2]),
    "QSVT": lambda op, a: op(qml.H(0), [qml.RZ(a, 0), qml.RZ(0.4, 0)]),
    "QuantumMonteCarlo": lambda op, a: op(np.array([0.3, 0.7]), lambda i: 0.2 * i, W2, [2]),
    "QuantumPhaseEstimation": lambda op, a: op(qml.RX(a, 0), estimation_wires=[1, 2]),
    "QubitChannel": lambda op, a: op([0.6 * U2, 0.8 * np.eye(2)], 1),
    "QubitDensityMatrix": lambda op, a: op(np.diag([0.3, 0.7]), [2]),
    "QubitUnitary": lambda op, a: op(U4, W2),
    "RandomLayers": lambda op, a: op(many(a, 1, 3), W3),
    "Reflection": lambda op, a: op(qml.RY(0.4, 1), a),
    "ResetError": lambda op, a: op(0.1, 0.2, 1),
    "Select": lambda op, a: op([qml.RX(a, 1), qml.Y(2)], [0]),
    "SelectOnlyQRAM": lambda op, a: op([[0], [1]], [0], [1]),
    "SelectPauliRot": lambda op, a: op(many(a, 2), [0], 1, "Y"),
    "SemiAdder": lambda op, a: op([0], [1, 2], [3]),
    "SimplifiedTwoDesign": lambda op, a: op(many(a, 2), many(a, 1, 1, 2), W2),
    "Snapshot": lambda op, a: op(),
    "SparseHamiltonian": lambda op, a: op(qml.Z(0).sparse_matrix(), 0),
    "SpecialUnitary": lambda op, a: op(many(a, 3), [1]),
    "StronglyEntanglingLayers": lambda op, a: op(many(a, 1, 3, 3), W3),
    "SumOfSlatersPrep": lambda op, a: op(np.array([0.6, 0.8]), W2, (0, 3)),
    "Superposition": lambda op, a: op(np.array([0.6, 0.8]), [[0, 1], [1, 1]], W2, 2),
    "ThermalRelaxationError": lambda op, a: op(0.1, 1.2, 1.3, 0.1, 1),
    "TrotterProduct": lambda op, a: op(hamiltonian(), a),
    "TrotterizedQfunc": lambda op, a: op(a, qfunc=lambda t, wires: qml.CRX(t, wires), wires=W2),
    "TwoLocalSwapNetwork": lambda op, a: op(W3, lambda index, wires, param: qml.CNOT(wires)),
    "UCCSD": lambda op, a: op(many(a, 1), W3, [[0, 1]], [], np.array([1, 0, 0])),
    "kUpCCGSD": lambda op, a: op(many(a, 1, 6), W4, init_state=np.array([1, 1, 0, 0])),
}
for names, recipe in {
    "AmplitudeDamping BitFlip DepolarizingChannel PhaseDamping PhaseFlip": lambda op, a: op(0.2, 1),
    "AmplitudeEmbedding MottonenStatePreparation StatePrep": lambda op, a: op(STATE, W2),
    "MultiplexerStatePreparation": lambda op, a: op(STATE, W2),
    "AngleEmbedding IQPEmbedding": lambda op, a: op(many(a, 2), W2),
    "BasisEmbedding BasisState": lambda op, a: op(np.array([1, 0]), W2),
    "Barrier CosineWindow GroverOperator Identity": lambda op, a: op(wires=W3),
    "MultiControlledX QFT WireCut": lambda op, a: op(wires=W3),
    "FermionicSingleExcitation GlobalPhase MultiRZ": lambda op, a: op(a, wires=W3),
    "HilbertSchmidt LocalHilbertSchmidt": lambda op, a: op(qml.RZ(a, 1), qml.H(0)),
    "MERA MPS TTN": lambda op, a: op([0, 1], 2, block, 1, many(a, 1, 1)),
    "OutAdder OutMultiplier": lambda op, a: op([0], [1], [2]),
    "PrepSelPrep Qubitization": lambda op, a: op(hamiltonian(), [2]),
}.items():
    RECIPES |= dict.fromkeys(names.split(), recipe)

# Operations that are made by functions, and matrices that are not what their class assumes.
MADE = {
    "adjoint": lambda a: qml.adjoint(qml.CRot(a, 0.2, 0.3, W2)),
    "ctrl": lambda a: qml.ctrl(qml.U3(a, 0.2, 0.3, 0), [1, 2], control_values=[0, 1]),
    "ctrl of a phase": lambda a: qml.ctrl(qml.GlobalPhase(a), 0),
    "evolve": lambda a: qml.evolve(hamiltonian(), a),
    "evolve of a word": lambda a: qml.evolve(0.7 * qml.X(0) @ qml.Y(1), a),
    "open control": lambda a: qml.ctrl(qml.QubitUnitary(U2, 1), [0, 2], control_values=[0, 1]),
    "exp": lambda a: qml.exp(qml.X(0), 1j * a),
    "real exp": lambda a: qml.exp(qml.X(0), 0.3),
    "pow": lambda a: qml.pow(qml.RX(a, 0), 2.5),
    "root": lambda a: qml.pow(qml.X(0), 0.5),
    "prod": lambda a: qml.prod(qml.RX(a, 0), qml.CNOT(W2)),
    "prod of a projector": lambda a: qml.prod(qml.Projector([0], 1), qml.X(0)),
    "s_prod": lambda a: qml.s_prod(0.5, qml.X(0)),
    "sum": lambda a: qml.sum(qml.X(0), qml.Z(1)),
    "vector Projector": lambda a: qml.Projector(STATE, W2),
    "shrinking QubitUnitary": lambda a: qml.QubitUnitary(np.array([[1, 0.2], [0, 0.5]]), 1),
    "measure": lambda a: qml.measure(1, reset=True),
    "postselect": lambda a: qml.measure(1, postselect=0),
}

# Each takes an operation's maker, and two wires that it leaves free.
WRAPPERS = {
    "ctrl": lambda make, free: qml.ctrl(make(), free, control_values=[0, 1]),
    "adjoint": lambda make, free: qml.adjoint(make()),
    "pow": lambda make, free: qml.pow(make(), 2),
    "prod": lambda make, free: qml.prod(qml.CRY(0.3, [free[0], 1]), make()),
}


def _usual(op, a):
    count = op.num_params if isinstance(op.num_params, int) else 0
    return op(*(a * (1 + i / 2) for i in range(count)), wires=[1, 2, 0, 3][: op.num_wires])


def _on_qubits(op):
    """Not those for photons or qutrits, nor one that wraps another library's."""
    elsewhere = "qutrit", ".cv", "displacement", "squeezing", "interferometer", "qualtran"
    return not any(word in op.__module__ for word in elsewhere)


EXPORTED = {
    op.__name__.replace("LinearCombination", "Hamiltonian"): op
    for op in vars(qml).values()
    if inspect.isclass(op) and issubclass(op, qml.operation.Operator)
}
OPERATIONS = MADE | {
    name: lambda a, name=name, op=op: RECIPES.get(name, _usual)(op, a)
    for name, op in sorted(EXPORTED.items())
    if _on_qubits(op)
}

# What a plain QNode runs in NumPy, but no engine takes. PennyLane fails on each under `jax.grad`.
WRAPPED_REFUSALS = {"ctrl": "pow"}

# The engines that step aside, and for which operations. An engine must run all the rest.
# Those that all four refuse run in NumPy, but not under JAX's transformations.
REFUSALS = {
    "gate": {
        "polynomial": (
            "ctrl, ctrl of a phase, prod, AngleEmbedding, ApproxTimeEvolution, "
            "ArbitraryStatePreparation, ArbitraryUnitary, BasicEntanglerLayers, CPhaseShift00, "
            "CPhaseShift01, CPhaseShift10, CRot, CommutingEvolution, DoubleExcitation, "
            "FermionicSWAP, GQSP, IQP, IQPEmbedding, IsingXY, MERA, MPS, OrbitalRotation, "
            "PCPhase, PSWAP, QAOAEmbedding, QDrift, QSVT, QuantumPhaseEstimation, RandomLayers, "
            "Rot, Select, SelectPauliRot, SimplifiedTwoDesign, SingleExcitation, "
            "SingleExcitationMinus, SingleExcitationPlus, StronglyEntanglingLayers, TTN, "
            "TrotterProduct, U2, U3, evolve of a word"
        ),
        "statevector": (
            "real exp, prod of a projector, s_prod, sum, shrinking QubitUnitary, Hamiltonian, "
            "Hermitian"
        ),
        "unitary": (
            "AmplitudeDamping, BitFlip, DepolarizingChannel, GeneralizedAmplitudeDamping, "
            "PauliError, PhaseDamping, PhaseFlip, QubitChannel, ResetError, "
            "ThermalRelaxationError"
        ),
        "polynomial statevector": (
            "evolve, exp, DiagonalQubitUnitary, DoubleExcitationMinus, DoubleExcitationPlus, "
            "HilbertSchmidt, LocalHilbertSchmidt, SpecialUnitary"
        ),
        "polynomial unitary": "pow",
        "statevector unitary": (
            "AmplitudeEmbedding, BasisEmbedding, BasisState, CosineWindow, PrepSelPrep, "
            "QROMStatePreparation, QubitDensityMatrix, Qubitization, StatePrep, Superposition"
        ),
        "polynomial statevector unitary": (
            "vector Projector, measure, postselect, AllSinglesDoubles, GateFabric, "
            "ParticleConservingU1, ParticleConservingU2, Projector, UCCSD, kUpCCGSD"
        ),
    },
    "observable": {
        "statevector": "ctrl of a phase, evolve, evolve of a word, exp, GlobalPhase",
        "polynomial statevector unitary": "measure, postselect",
        "polynomial statevector unitary qnode": "root, SparseHamiltonian",
    },
}
