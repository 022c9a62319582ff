"""Build the kernel with AddressSanitizer and UBSan, and run it on random shapes and lengths.

Needs Linux and g++. Each call runs eagerly, so every buffer is an allocation of its own.
"""

import argparse
import ctypes
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pennylane as qml
from flax import nnx

import qlstm_jax as qj
from qlstm_jax.engines import cpu, features, library, statevector
from qlstm_jax.engines.fused import Gate, Spans

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from cells import FEATURES, random_cell, with_engine


def _every_kind_of_step(x: jax.Array, w: jax.Array) -> list[qml.measurements.ExpectationMP]:
    qml.AmplitudeEmbedding(x[:2], [1], normalize=True)
    qml.RX(qml.math.arctan(x[2]) * w[0], 0)
    qml.Toffoli([0, 1, 2])
    for gate in qml.CRX, qml.CRY, qml.IsingZZ:
        gate(qml.math.exp(w[1]) + x[0], [2, 0])
    return [qml.expval(word) for word in (qml.Z(1), qml.X(0) @ qml.Y(2), qml.Z(0) + qml.Y(1))]


_OWN = qj.Circuit(_every_kind_of_step, 3, (2,))
CIRCUITS = [_OWN, _OWN.with_noise(qj.Noise(depolarizing=0.1)), qj.circuits.strong(5, 2)]
CIRCUITS += [qj.circuits.strong(11, 2)]  # in blocks, this has enough bits to be scrambled


def _made(seed: int, rng: np.random.Generator, circuit: qj.Circuit) -> tuple[nnx.Module, int]:
    """One of our layers or a random cell, and the size of its input."""
    hidden, options = int(rng.integers(1, 50)), {"rngs": nnx.Rngs(seed)}
    options["shots"] = 50 if seed % 5 == 4 and circuit is not _OWN else None
    engine = "statevector" if seed % 2 else "cpu_kernel"
    if seed % 4 == 3:
        return qj.RNN(with_engine(random_cell(seed), "cpu_kernel")), FEATURES
    if seed % 4 == 2:
        return qj.ChenQLSTM(1, circuit.n_qubits - 1, circuit, engine, **options), 1
    return (qj.QLSTM, qj.QGRU)[rng.integers(2)](2, hidden, circuit, engine, **options), 2


def one_case(seed: int) -> None:
    """One cell with a polynomial or a program inside, then such a circuit outside a loop."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(rng.choice(["float32", "float64"]))

    def normal(*shape: int) -> np.ndarray:
        return rng.normal(size=shape).astype(dtype)

    preset = getattr(qj.circuits, rng.choice(["chain", "chen", "reupload"]))
    circuit = (
        CIRCUITS[rng.integers(len(CIRCUITS))] if seed % 2 else preset(int(rng.integers(2, 4)), 2)
    )
    batch, steps = int(rng.integers(1, rng.choice([9, 70]))), int(rng.integers(1, 12))
    lengths, reverse = rng.integers(0, steps + 1, batch), bool(rng.integers(2))
    with jax.enable_x64(dtype == np.float64):
        layer, inputs = _made(seed, rng, circuit)
        graph, weights, rest = nnx.split(layer, nnx.Param, ...)

        def loop(weights: nnx.State, x: jax.Array) -> object:
            rnn = nnx.merge(graph, weights, rest, copy=True)
            return rnn(x, seq_lengths=lengths, reverse=reverse, return_carry=True)

        scale = dtype.type(rng.choice([1, 1e7, np.inf, np.nan]))
        every_way(loop, weights, scale * normal(batch, steps, inputs))
    if seed % 2:
        evaluate = functools.partial(statevector.evaluate, circuit)
        every_way(evaluate, normal(3, *circuit.weight_shape), normal(3, batch, circuit.n_inputs))
        return
    room, hidden = lengths + rng.integers(0, rng.integers(1, 3), batch), int(rng.integers(1, 50))
    starts, tokens = np.cumsum(room) - room, int(room.sum())
    spans = Spans(starts, lengths, np.arange(tokens) < np.repeat(starts + lengths, room))
    codes = tuple(rng.integers(features.TANH, 3, rng.integers(1, 5)).tolist())
    gate = Gate(normal(len(codes), hidden), normal(len(codes)), normal(features.terms(codes)))
    every_way(functools.partial(cpu.attend, codes, spans), normal(tokens, hidden), gate)


def every_way(function: Callable[..., object], *arguments: object) -> None:
    """Forward alone, and there and back for two models at once."""

    def there_and_back(*arguments: object) -> object:
        results, pull = jax.vjp(function, *arguments)
        return pull(results)

    doubled = jax.tree.map(lambda array: np.stack([array, array]), arguments)
    jax.block_until_ready([function(*arguments), jax.vmap(there_and_back)(*doubled)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100, help="for each instruction set")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.library:
        spec = ModuleSpec("_native", None, origin=options.library)
        with mock.patch.object(library, "find_spec", return_value=spec):
            if reason := cpu.unavailable():
                sys.exit(reason)
        block_bits = ctypes.c_int.in_dll(ctypes.CDLL(options.library), "qlstm_test_block_bits")
        for name in cpu.instruction_sets():
            os.environ["QLSTM_INSTRUCTIONS"] = name
            for seed in range(options.cases):
                block_bits.value = (0, 2, 4)[seed % 3]  # small states then run as large ones do
                with jax.enable_x64(True):
                    one_case(seed)
            print(f"{name}: {options.cases} cases ran clean")
        return 0
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernel.so")
        source = Path(cpu.__file__).with_name("native") / "handlers.cc"
        flags = "-std=c++17 -Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
        build = ["g++", *flags.split(), "-shared", "-fPIC", "-isystem", jax.ffi.include_dir()]
        subprocess.run([*build, source, "-o", built], check=True)
        runtimes = (
            subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
            for name in ("libasan.so", "libstdc++.so")
        )
        extra = {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
        extra["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
        command = [sys.executable, __file__, "--library", built, "--cases", str(options.cases)]
        return subprocess.run(command, env=os.environ | extra).returncode


if __name__ == "__main__":
    sys.exit(main())
