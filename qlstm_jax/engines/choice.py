"""Which engine runs a circuit, and why.

A card takes ``gpu_kernel`` if it holds the circuit's state vector. A CPU takes a polynomial or
``statevector``, whichever has the lower estimated cost. Where no state vector can run, ``auto``
takes the first of these that is exact and fits in memory. A sample is one time step of one
sequence.

1. A kernel, with at most 1,024 terms and at least 2 samples a term.
2. ``polynomial``, with at most 256 terms and at least 2 samples a term.
3. ``unitary``, with at most 10 qubits and at least 2 samples a basis state.
4. ``qnode``.

Where ``unitary`` cannot run either, the limits on terms do not apply. Where there is no time loop
to fuse, as in `QuantumLayer`, self-attention, a decoder or a cell under ``nnx.RNN``, a
polynomial runs in JAX, and a state vector makes one call for each use of the circuits.

Your own circuit is compared once with its function in a plain QNode. ``statevector`` and the
polynomial's basis always are, and for the other engines the traced gates are. Those engines are
also run themselves if the circuit has a composite or a custom gate, or if another has disagreed.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks import reference
from qlstm_jax.circuits.checks.changes import check_unchanged
from qlstm_jax.circuits.checks.domain import domain
from qlstm_jax.circuits.circuit import is_bare, is_preset, outline
from qlstm_jax.circuits.encoding import suggest_basis
from qlstm_jax.circuits.tapes import is_plain
from qlstm_jax.engines import gpu, library, polynomial, statevector
from qlstm_jax.engines.base import Engine, Work
from qlstm_jax.engines.features import Tanh
from qlstm_jax.engines.machine import hardware
from qlstm_jax.engines.registry import ENGINES, FUSED, fused_loop
from qlstm_jax.errors import InputError, suggest

# The thresholds come from measured crossovers: see docs/reference/engines.md.
# Against `statevector`, in its vector operations: each coefficient of a polynomial costs this much
# in a fused loop and in JAX, and finding the coefficients this much besides the probes.
_FUSED_COEFFICIENT, _JAX_COEFFICIENT, _PREPARING = 2, 30, 150_000
# What a vector of samples costs in JAX, around the gates, where only the polynomial can be fused.
_AROUND_GATES, _LANES = 3000, 16
# Where `statevector` cannot run: preparing costs one simulation for each probe or basis state, and
# must serve this many samples.
_SAMPLES_PER_PROBE = 2
# Past this many terms, a sample costs more than it does on `unitary`.
_MOST_TERMS, _MOST_FUSED_TERMS = 256, 1024
# A dense matrix costs 4ⁿ a sample against the simulator's 2ⁿ a gate.
_MOST_UNITARY_QUBITS = 10

UNFUSED = "; the time loop is a scan, as "
"""In a reason, this comes before what keeps a cell's step from the kernels."""


class Choice(NamedTuple):
    """An engine's name, and the reason for it."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"

    def notice(self) -> str:
        """What training says: the name, and of the reason only what the user could mend."""
        missing = (
            loop.unavailable() for loop in FUSED.values() if loop.platform() == hardware.platform()
        )
        if why := next((why for why in missing if why and why in self.reason), None):
            return f"{self.name}, which is slower, because {why}"
        if why := self.reason.partition(UNFUSED)[2]:
            return f"{self.name}; the cell runs unfused, which is slower, because {why}"
        if "; not " in self.reason and self.name not in (*FUSED, "statevector"):
            return f"{self.name}, which is slower than a kernel; `qlstm doctor` says why"
        return self.name


def choose(circuit: Circuit, engine: str, work: Work) -> Choice:
    """The fastest exact engine for this work, or the one that was asked for."""
    check_exact(circuit, engine)
    kernel_has_no_use = engine in FUSED and work.part is None and not on_card(circuit, engine)
    if kernel_has_no_use and not polynomial.objection(circuit):
        choice = Choice("polynomial", f"it is {engine}'s polynomial, and there is no loop to fuse")
    elif engine != "auto":
        refuse(engine, _objection(circuit, engine, work))
        choice = Choice(engine, "it was asked for")
    else:
        choice = _fastest(circuit, work)
    numbers = ENGINES[choice.name].footprint(circuit, work.copies, work.batch)
    if shortfall := memory_shortfall(numbers):
        raise InputError(
            f"{circuit.n_qubits} qubits at {work.batch:,} samples at once on the {choice.name} "
            f"engine {shortfall}; use fewer qubits, fewer layers or a smaller batch"
        )
    if choice.name != "statevector" or not is_bare(circuit):
        reference.check_gates(circuit)
    if reason := _disagreement(circuit, choice.name, reference.DISAGREES in choice.reason):
        refuse(engine, None if choice.name == "qnode" else reason)
        raise reference.disagreement(
            circuit, _trial_values(circuit, "qnode"), reference.expected(circuit)
        )
    return choice


def choose_classical(circuit: Tanh | None, engine: str, work: Work) -> Choice:
    """The fused loop that a classical control or a step without circuits takes, or ``none``."""
    if engine in FUSED and work.part is not None:
        refuse(engine, FUSED[engine].unavailable())
    usable = (
        name
        for name, loop in FUSED.items()
        if engine in ("auto", name) and _applies(name, work) and not loop.objection(circuit, work)
    )
    return Choice(next(usable, "none"), "the cell is classical")


def _applies(name: str, work: Work) -> bool:
    """Whether the engine is worth a mention for this work on this device."""
    if name not in FUSED:
        return name != "statevector" or hardware.platform() == "cpu"
    has_use = work.part is not None or name == "gpu_kernel"
    return has_use and FUSED[name].platform() == hardware.platform()


def on_card(circuit: Circuit, name: str) -> bool:
    """Whether this is the GPU's engine, and the card can simulate the circuit."""
    return name == "gpu_kernel" and not gpu.engine.gates_objection(circuit)


def _method(circuit: Circuit, name: str) -> Engine:
    """The engine whose method this one uses for the circuit."""
    if name == "gpu_kernel":
        return statevector if gpu.engine.takes_gates(circuit) else polynomial
    return ENGINES[name]


def check_exact(circuit: Circuit, engine: str) -> None:
    """Refuse an unknown engine, and one that cannot be exact for the circuit whatever the work."""
    if engine not in (names := ("auto", *ENGINES)):
        raise InputError(f"there is no engine {engine!r}; {suggest(str(engine), names)}")
    check_unchanged(circuit)
    domain(circuit)
    if engine != "auto":
        refuse(engine, ENGINES[engine].objection(circuit))


def refuse(engine: str, reason: str | None) -> None:
    """Turn down an engine that was asked for, if there is a reason to."""
    if reason:
        raise InputError(f"the {engine} engine cannot run this: {reason}; use engine 'auto'")


def _fastest(circuit: Circuit, work: Work) -> Choice:
    passed_over: dict[str, list[str]] = {}
    for name in (name for name in ENGINES if _applies(name, work)):
        reason = _reason_to_pass(circuit, name, work)
        if reason is None and name != "qnode":
            reason = _disagreement(circuit, name, reference.DISAGREES in passed_over)
        if reason is None:
            break
        passed_over.setdefault(reason, []).append(name)
    if name == "qnode":
        merit = "the simulator runs on every sample"
    elif name == "statevector":
        merit = (
            f"the gates act on each sample's state in C++; {library.instruction_set()} instructions"
        )
    elif _method(circuit, name) is statevector:
        merit = f"the gates act on each sample's state on the card; {FUSED[name].build()}"
    elif name == "unitary":
        merit = "the gates that ignore the inputs are multiplied once for each optimiser step"
    else:
        merit = f"{polynomial.basis_of(circuit)}, so {polynomial.terms(circuit):,} terms are exact"
        if name in FUSED:
            merit += f"; {FUSED[name].build()}"
    others = [f"not {' or '.join(names)}, as {why}" for why, names in passed_over.items()]
    return Choice(name, "; ".join([merit, *others]))


def _reason_to_pass(circuit: Circuit, name: str, work: Work) -> str | None:
    return (
        _slower_than_statevector(circuit, name, work)
        or _objection(circuit, name, work)
        or _drawback(circuit, name, work)
    )


def failed_trial(circuit: Circuit, name: str) -> str | None:
    """Why an engine disagrees with the plain QNode, or None. Refuses gates that none can trace."""
    reference.check_gates(circuit)
    return _disagreement(circuit, name, doubted=False)


def _disagreement(circuit: Circuit, name: str, doubted: bool) -> str | None:
    """Why an engine that has no objection fails its trial, which it has only if it is in doubt."""
    if is_preset(circuit) or _method(circuit, name) is statevector:
        return None
    if _method(circuit, name) is polynomial:
        # Its coefficients come from `statevector`, if that can run.
        doubted |= (objection := statevector.objection(circuit)) == reference.DISAGREES
        if not objection and not doubted:
            return None
    if not doubted and all(map(is_plain, outline(circuit).operations)):
        return None
    try:
        values = _trial_values(circuit, name)
    except InputError:
        if name == "qnode":
            raise
        return "PennyLane cannot trace a gate as that engine needs it"
    return None if reference.agree(values, reference.expected(circuit)) else reference.DISAGREES


@functools.lru_cache(maxsize=256)
def _trial_values(circuit: Circuit, name: str) -> np.ndarray:
    """The engine's values at the point of `reference.expected`."""

    def run(inputs: jax.Array, weights: jax.Array) -> jax.Array:
        engine = _method(circuit, name)
        return engine.evaluate(circuit, engine.prepare(circuit, weights[None]), inputs[None, None])

    with jax.enable_x64(True), jax.core.eval_context():
        quickly = jax.jit(run, compiler_options={"xla_backend_optimization_level": 0})
        return np.asarray(quickly(*domain(circuit)[:2]))[0, 0]


def _statevector_runs(circuit: Circuit, work: Work) -> bool:
    return not _reason_to_pass(circuit, "statevector", work)


def _slower_than_statevector(circuit: Circuit, name: str, work: Work) -> str | None:
    """Why a polynomial would be slower than `statevector`. This spares confirming it."""
    if ENGINES[name] is not polynomial or not _statevector_runs(circuit, work):
        return None
    if isinstance(basis := suggest_basis(circuit), str):
        return None
    terms, gates = math.prod(basis.sizes), statevector.cost(circuit)
    coefficient = _FUSED_COEFFICIENT if name in FUSED else _JAX_COEFFICIENT
    each = terms * (circuit.n_outputs + 1) * coefficient
    fused_alone = name in FUSED and not fused_loop("statevector", circuit, work.part)
    rival = gates + _AROUND_GATES * fused_alone
    if each >= rival:
        return f"{terms:,} terms cost more than the circuit's gates"
    # Lanes that a small batch leaves empty hold other copies of a state vector, but no polynomial.
    vectors = work.steps * work.copies * math.ceil(work.batch / _LANES)
    packed = work.steps * max(1, work.copies * work.batch / _LANES)
    if vectors * each + work.copies * terms / _LANES * gates + _PREPARING > packed * rival:
        return f"{terms:,} probes do not pay for {work.batch * work.steps:,} samples"
    return None


def _objection(circuit: Circuit, name: str, work: Work) -> str | None:
    """Why the engine cannot do this work at all."""
    if name in FUSED:
        return FUSED[name].objection(circuit, work)
    return ENGINES[name].objection(circuit)


def _drawback(circuit: Circuit, name: str, work: Work) -> str | None:
    """Why an exact engine would be slower than one later in the list."""
    if name == "qnode":
        return None
    samples = work.batch * work.steps
    if name == "unitary":
        if circuit.n_qubits > _MOST_UNITARY_QUBITS:
            return f"dense matrices cost more than gates beyond {_MOST_UNITARY_QUBITS} qubits"
        if samples < _SAMPLES_PER_PROBE * 2**circuit.n_qubits:
            return f"building a matrix does not pay for {samples:,} samples"
    elif name != "statevector" and not (on_card(circuit, name) or _statevector_runs(circuit, work)):
        terms = polynomial.terms(circuit)
        if samples < _SAMPLES_PER_PROBE * terms:
            return f"{terms:,} probes do not pay for {samples:,} samples"
        most = _MOST_FUSED_TERMS if name in FUSED else _MOST_TERMS
        if terms > most and not _reason_to_pass(circuit, "unitary", work):
            return f"{terms:,} terms cost more than the circuit's matrix"
    shortfall = memory_shortfall(ENGINES[name].footprint(circuit, work.copies, work.batch))
    return shortfall and f"it {shortfall}"


def memory_shortfall(numbers: int) -> str | None:
    """Why so many real numbers do not fit on the device, or None."""
    # The simulator's precision follows JAX's setting, whatever the arrays' type.
    needed = numbers * jnp.result_type(float).itemsize
    if needed <= (there := hardware.device_memory()):
        return None
    return f"would need about {needed / 1e9:,.0f} GB of memory, and there are {there / 1e9:,.0f} GB"
