"""What the tests of the emulated GPU run in a process of its own."""

import ctypes
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, PartitionSpec
from kernels import gate_problem, problem, recur, spans

import qlstm_jax as qj
from qlstm_jax.engines import gpu
from qlstm_jax.engines.features import ARCTAN, TANH
from qlstm_jax.engines.gpu import emulation, trial

# Ragged and whole warps; one and two outputs a lane; each home of the weights and their gradients.
SIZES = [(33, (1, 1), 2), (70, (TANH, 2, 1), 9), (5, (ARCTAN,) * 4, 6), (800, (1, 1), 2)]


def recorded_calls():
    record = ctypes.CDLL(str(emulation.driver())).qlstm_recorded_calls
    record.restype = ctypes.c_char_p
    return record().decode().splitlines()


def recurrence(seed, hidden, codes, outputs):
    """Eagerly, so that every buffer is an allocation of its own."""
    drive, starts, lengths, carry, weights = problem(seed, 3, hidden, codes, outputs)
    drive *= np.float32([1, 1e5, np.nan][seed % 3])
    where = spans(starts + 2 * (seed % 2), lengths, len(drive))  # which may overrun the buffer

    def both_ways(*given):
        return recur(gpu, codes, where, (*given, False), (*given, True))

    results, pull = jax.vjp(both_ways, drive, carry, weights)
    jax.block_until_ready([both_ways(drive, carry, weights), pull(results)])


def attention(width, codes):
    states, starts, lengths, gate = jax.tree.map(jnp.asarray, gate_problem(3, width, codes))
    where = spans(starts, lengths, len(states))
    pooled, pull = jax.vjp(lambda h, gate: gpu.attend(codes, where, h, gate), states, gate)
    jax.block_until_ready(pull(pooled))


def state_vectors(qubits, shots):
    """In a loop and alone, with a team to spare."""
    options = {"engine": "gpu_kernel", "shots": shots, "rngs": nnx.Rngs(0)}
    circuit = qj.circuits.strong(qubits, 2)
    for layer in qj.QGRU(qubits, 3, circuit, **options), qj.QuantumLayer(circuit, **options):
        with mock.patch.object(trial, "_verdict", return_value=None):
            gradient = nnx.grad(lambda layer: layer(jnp.ones((1, 3, qubits))).sum())(layer)
        jax.block_until_ready(gradient)


def sanitized():
    for seed, sizes in enumerate(SIZES):
        recurrence(seed, *sizes)
    state_vectors(7, 20)
    state_vectors(10, None)
    attention(33, (1, ARCTAN))
    attention(2100, (1,))
    print("ran clean", flush=True)
    module = emulation.module  # and the sanitizer does see a kernel that writes past a row's end
    with mock.patch.object(
        emulation, "module", lambda text: module(text.replace("if (HasUnit(u)) row[", "row["))
    ):
        recurrence(0, 3, (1,), 1)


def on_two_cards():
    drive, starts, lengths, carry, weights = problem(0, 4, 5, (1, 1), 2)
    where = spans(starts, lengths, len(drive))

    def gradient(drive):
        return jax.grad(lambda d: recur(gpu, (1, 1), where, (d, carry, weights, False))[1].sum())(
            drive
        )

    mesh, divided = Mesh(np.array(jax.devices()), ("cards",)), PartitionSpec("cards")
    each = jax.shard_map(gradient, mesh=mesh, in_specs=divided, out_specs=divided, check_vma=False)
    each, drives = jax.jit(each), np.concatenate([drive, -drive])
    results = [np.asarray(each(drives)) for _ in range(2)]
    print(*recorded_calls(), sep="\n")
    np.testing.assert_array_equal(results[1], np.concatenate([gradient(drive), gradient(-drive)]))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
