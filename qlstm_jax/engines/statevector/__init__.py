"""The ``statevector`` engine: the circuit's gates, applied to each sample's state in C++.

The tape becomes a short program once, so nothing that JAX traces or compiles grows with the
circuit's depth. The kernel computes the gates' angles too, where they are plain arithmetic.

The samples lie in the lanes of a vector. The gradient comes from the adjoint method, which undoes
the gates and so keeps no states. Under noise the state is a density matrix, and since a channel
cannot be undone, one state is kept for each layer of gates.

From 14 qubits, or 7 under noise, a state is too large for the cache. It then meets several gates
a block at a time, and threads that have no samples of their own share its blocks.

Plain arithmetic is sums, products, quotients, ``dot``, squares, ``sqrt``, ``abs``, ``clip``,
``exp``, ``log``, ``tanh``, ``sigmoid``, ``sin``, ``cos`` and the inverse trigonometric functions.
JAX computes any other angle, and if that reads an input, the time loop is a slower ``lax.scan``.

Before its first use, the program is compared with PennyLane at one point. The engine steps aside,
and says why, for:

- an operation that is not unitary to 1e-11, such as ``Projector``;
- a matrix, a channel or an observable that depends on the inputs or the weights;
- a measurement or a state preparation in the middle of the circuit;
- a decomposition whose angles are not linear in the gate's own;
- a matrix on more than 6 wires with no decomposition, or a channel on more than 3.
"""

import functools
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks.changes import precision_objection
from qlstm_jax.circuits.checks.domain import domain
from qlstm_jax.circuits.checks.reference import DISAGREES, expected
from qlstm_jax.circuits.circuit import record
from qlstm_jax.circuits.simulation import state_size
from qlstm_jax.engines import library, qnode
from qlstm_jax.engines.machine import hardware
from qlstm_jax.engines.statevector import gates
from qlstm_jax.engines.statevector.program import Program, compile_program
from qlstm_jax.engines.statevector.registers import Source
from qlstm_jax.engines.twins import twinned, with_pullback

# A vector holds this many bytes of samples, so a larger state is over half a gigabyte.
_MOST_AMPLITUDES, _VECTOR = 2**22, 64


def objection(circuit: Circuit) -> str | None:
    if hardware.platform() != "cpu":
        return "it runs on a CPU only, and gpu_kernel has a card's state vector"
    return program_objection(circuit)


def program_objection(circuit: Circuit) -> str | None:
    """Why there is no program of these gates for any kernel, or None. The CPU confirms each."""
    if reason := library.unavailable() or hardware.lacks_cpu():
        return reason
    program = _find_program(circuit)
    return program if isinstance(program, str) else precision_objection(circuit)


def program_of(circuit: Circuit) -> Program:
    """The program of a circuit to which this engine has no objection."""
    program = _find_program(circuit)
    assert not isinstance(program, str), program
    return program


@functools.lru_cache(maxsize=256)
def _find_program(circuit: Circuit) -> Program | str:
    if (size := state_size(circuit)) > _MOST_AMPLITUDES:
        return f"the kernel holds at most {_MOST_AMPLITUDES:,} amplitudes a sample, not {size:,}"
    try:
        read = gates.read(circuit)
    except gates.Unsupported as reason:
        return str(reason)
    program = compile_program(read, circuit.n_inputs, math.prod(circuit.weight_shape))
    with jax.default_device(hardware.cpu()):
        return program if _confirmed(circuit, program) else DISAGREES


def _confirmed(circuit: Circuit, program: Program) -> bool:
    """Whether PennyLane's simulator gives the program's values at a point of no special kind."""
    inputs, weights = domain(circuit)[:2]
    with jax.enable_x64(True), jax.core.eval_context():
        run = jax.jit(functools.partial(_run, circuit, program))
        actual = np.asarray(run(weights[None], inputs[None, None]))[0, 0]
    return np.allclose(actual, expected(circuit), rtol=1e-9, atol=1e-9, equal_nan=True)


def fits_a_loop(circuit: Circuit) -> bool:
    """Whether the kernel can compute all that depends on the inputs, as a fused loop must."""
    return not program_of(circuit).computed_inputs


def cost(circuit: Circuit) -> int:
    """About how many vector operations one evaluation takes."""
    return program_of(circuit).cost


def footprint(circuit: Circuit, copies: int, batch: int) -> int:
    program, lanes = program_of(circuit), _VECTOR // jnp.result_type(float).itemsize
    # Each thread holds a vector of samples for each copy, and one more for the way back.
    threads = min(os.cpu_count() or 1, math.ceil(2 * batch / lanes))
    states = math.ceil(copies * min(batch, lanes) / lanes) * (1 + program.kept) + 2
    return 2 * threads * states * lanes * program.amplitudes


def prepare(circuit: Circuit, weights: Float[Array, "copies ..."]) -> Float[Array, "copies ..."]:
    return weights


def evaluate(
    circuit: Circuit, prepared: Array, inputs: Float[Array, "copies batch inputs"]
) -> Float[Array, "copies batch outputs"]:
    return _evaluate(circuit, library.instruction_set(), prepared, inputs)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluate(circuit: Circuit, instructions: str, weights: Array, inputs: Array) -> Array:
    # The instruction set is an argument so that each has its own entry in jit's cache.
    kernel = functools.partial(_run, circuit, program_of(circuit))
    return twinned("cpu", kernel, functools.partial(qnode.evaluate, circuit), weights, inputs)


def _computed(
    circuit: Circuit, sources: tuple[Source, ...], inputs: Array, weights: Array
) -> Array:
    operations = gates.elementary(record(circuit, inputs, weights))
    numbers = list(map(gates.numbers, operations))
    picked = [jnp.ravel(numbers[gate][0])[index] for gate, index in sources]
    return jnp.stack(picked).astype(weights.dtype)


def parameters_given(circuit: Circuit, program: Program, weights: Array) -> Array:
    """The program's parameters: the weights, and then those that only JAX can compute."""
    flat = jax.lax.collapse(weights[:, None], 1)
    if not program.computed_parameters:
        return flat
    anything = jnp.ones(circuit.n_inputs, weights.dtype)
    one = functools.partial(_computed, circuit, program.computed_parameters, anything)
    return jnp.concatenate([flat, jax.vmap(one)(weights)], axis=1)


def registers_given(
    circuit: Circuit, program: Program, weights: Array, inputs: Array
) -> tuple[Float[Array, "copies batch inputs"], Float[Array, "copies parameters"]]:
    """The program's inputs and parameters, with those that only JAX can compute."""
    if program.computed_inputs:
        one = jax.vmap(functools.partial(_computed, circuit, program.computed_inputs), (0, None))
        inputs = jnp.concatenate([inputs, jax.vmap(one)(inputs, weights)], axis=2)
    return inputs, parameters_given(circuit, program, weights)


def _run(circuit: Circuit, program: Program, weights: Array, inputs: Array) -> Array:
    return samples(
        program.form, program.outputs, *registers_given(circuit, program, weights, inputs)
    )


def samples(form: library.Form, outputs: int, inputs: Array, parameters: Array) -> Array:
    """A program's outputs on the CPU, given its registers."""
    options = library.Options("samples", (form,))

    def forward(inputs: Array, parameters: Array) -> Any:
        (results,) = library.call(options, [(*inputs.shape[:2], outputs)], inputs, parameters)
        return results, (inputs, parameters)

    def backward(kept: Any, cotangent: Array) -> Any:
        return tuple(library.call(options, [a.shape for a in kept], kept, cotangent, backward=True))

    return with_pullback(forward, backward, inputs, parameters)
