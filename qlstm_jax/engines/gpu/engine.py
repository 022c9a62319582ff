"""The circuits of ``gpu_kernel``, as an `Engine`: a small polynomial, or else a state vector.

A polynomial's probes run on the state vector too. The card has no density matrix, so under noise a
circuit is a polynomial of any size that the kernel takes, and PennyLane simulates its probes.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.encoding import suggest_basis
from qlstm_jax.engines import features, polynomial, qnode, statevector
from qlstm_jax.engines.gpu import launch, states, trial
from qlstm_jax.engines.library import Form
from qlstm_jax.engines.twins import twinned

_MOST_TERMS = 128
"""A larger polynomial is not unrolled. No card has measured where the two cross."""
_MOST_QUBITS = 13
_MOST_WORDS = 512
"""Of Pauli words in all the outputs, since each is written out."""


def form_of(circuit: Circuit) -> Form:
    """The program of gates, as a kernel is told of it."""
    return statevector.program_of(circuit).form


def gates_objection(circuit: Circuit) -> str | None:
    """Why the present card cannot hold this circuit's state vector, or None."""
    if reason := launch.unavailable():
        return reason
    if circuit.n_qubits > _MOST_QUBITS:
        return f"no card's shared memory holds a state of more than {_MOST_QUBITS} qubits"
    if reason := statevector.program_objection(circuit):
        return reason
    program = statevector.program_of(circuit)
    if program.mixed:
        return "the GPU kernel has no density matrix, which noise needs"
    if program.amplitudes > 2**_MOST_QUBITS or program.terms > _MOST_WORDS:
        return f"the GPU kernel takes at most {_MOST_QUBITS} wires and {_MOST_WORDS} Pauli words"
    return launch.too_large(states.kernel(form_of(circuit)))


def takes_gates(circuit: object) -> bool:
    """Whether it runs as a state vector. Shots are drawn from nothing else."""
    if not isinstance(circuit, Circuit) or gates_objection(circuit):
        return False
    if statevector.program_of(circuit).measured:
        return True
    basis = suggest_basis(circuit)
    if isinstance(basis, str) or math.prod(basis.sizes) > _MOST_TERMS:
        return True
    return features.objection(circuit) is not None


def objection(circuit: Circuit) -> str | None:
    return statevector.program_objection(circuit) and polynomial.objection(circuit)


def footprint(circuit: Circuit, copies: int, batch: int) -> int:
    if takes_gates(circuit):
        return 4 * copies * batch * (circuit.n_inputs + circuit.n_outputs)
    return polynomial.footprint(circuit, copies, batch)


def prepare(circuit: Circuit, weights: Float[Array, "copies ..."]) -> Any:
    if takes_gates(circuit):
        return weights
    usable = _is_usable(polynomial.basis_of(circuit).probed(circuit), weights)
    return polynomial.prepare(circuit, weights, _on_card(launch.platform()) if usable else None)


def evaluate(
    circuit: Circuit, prepared: Any, inputs: Float[Array, "copies batch inputs"]
) -> Float[Array, "copies batch outputs"]:
    if isinstance(prepared, polynomial.Prepared):
        return polynomial.evaluate(circuit, prepared, inputs)
    usable = _is_usable(circuit, inputs)
    run = _on_card(launch.platform()) if usable else qnode.evaluate
    return run(circuit, prepared, inputs)


def _is_usable(circuit: Circuit, array: Array) -> bool:
    if array.dtype != jnp.float32 or gates_objection(circuit):
        return False
    return trial.of_samples(form_of(circuit)) is None


@functools.cache
def _on_card(platform: str) -> Any:
    """As `statevector.evaluate`. Each platform has its own entries in jit's cache."""

    def run(circuit: Circuit, weights: Array, inputs: Array) -> Array:
        def kernel(weights: Array, inputs: Array) -> Array:
            given = statevector.registers_given(
                circuit, statevector.program_of(circuit), weights, inputs
            )
            return states.samples(form_of(circuit), *given)

        twin = functools.partial(qnode.evaluate, circuit)
        return twinned(platform, kernel, twin, weights, inputs)

    return jax.jit(run, static_argnums=0)
