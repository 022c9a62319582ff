"""Compile for NVIDIA GPUs without one: the kernels with NVRTC, and whole training steps with XLA.

It prints each kernel's registers and spills, and each step's launches. The compilers are JAX's CUDA
plug-in and two of NVIDIA's wheels, which it installs into a folder of their own on first use.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[2]
ARCHITECTURES = (75, 80, 90)
# The reference and default classifiers' kernels, the language model's, the other cells', and state
# vectors: each one's layer or the attention, its qubits, its width, and its shots.
KERNELS = [
    ("QLSTM", 2, 128, None),
    ("attention", 2, 128, None),
    ("QLSTM", 2, 32, None),
    ("attention", 2, 64, None),
    ("QLSTM", 4, 128, None),
    ("QGRU", 4, 128, None),
    ("ChenQLSTM", 4, 3, None),
    ("QLSTM", 2, 128, 1000),
    ("QLSTM", 10, 32, None),
    ("QuantumLayer", 10, 1, None),
]
FEW = [*KERNELS[:2], ("QLSTM", 2, 32, 1000), ("QuantumLayer", 10, 1, None)]
MORE = [(kind, n, 32, None) for kind in ("QLSTM", "QGRU") for n in (5, 6, 7, 8, 9, 12)]
MORE += [("QGRU", 10, 32, None), ("ChenQLSTM", 10, 9, None), ("QLSTM", 10, 128, 1000)]
# A T4, as XLA describes cards.
T4 = """
gpu_device_info {
  cuda_compute_capability { major: 7 minor: 5 }
  core_count: 40  fpus_per_core: 64  clock_rate_ghz: 1.59
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 1024
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 65536
  shared_memory_per_core: 65536  l2_cache_size: 4194304
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  memory_bandwidth: 320000000000  device_memory_size: 15835660288
}
platform_name: "CUDA"
device_description_str: "Tesla T4"
"""
# Operations that only name memory.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}


def use_cuda_compilers() -> None:
    """Make them importable. Call this before JAX is imported."""
    jaxlib = version("jaxlib")
    folder = Path(sys.prefix, f"cuda-compilers-{jaxlib}")
    if not (folder / "complete").exists():
        wheels = [f"jax-cuda12-plugin=={jaxlib}", f"jax-cuda12-pjrt=={jaxlib}"]
        wheels += ["nvidia-cuda-nvrtc-cu12", "nvidia-cuda-nvcc-cu12"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        where = ["--target", folder, "--constraint", ROOT / "constraints.txt"]
        subprocess.run([*pip, *where, *wheels], check=True, stdout=sys.stderr)
        (folder / "complete").touch()
    sys.path.append(str(folder))
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={folder / 'nvidia' / 'cuda_nvcc'}"


def source(kind: str, qubits: int, width: int, shots: int | None) -> str:
    """The CUDA that a model asks for, with the ``chain`` circuit, or ``strong`` past 4 qubits."""
    import jax
    import jax.numpy as jnp
    from flax import nnx

    import qlstm_jax as qj
    from qlstm_jax.engines import gpu
    from qlstm_jax.engines.gpu import attention, launch, recurrence, states
    from qlstm_jax.nn.loop.step import trace

    circuit = qj.circuits.chain(qubits) if qubits <= 4 else qj.circuits.strong(qubits, 2)
    if kind == "attention":
        return attention.kernel((1,) * qubits, width).source
    if kind == "QuantumLayer":
        return states.kernel(gpu.engine.form_of(circuit)).source
    cell = getattr(qj, kind)(1, width, circuit, shots=shots, rngs=nnx.Rngs(0)).cell
    given = jax.tree.leaves(nnx.state(cell)), cell.initialize_carry((1, 1)), jnp.zeros((1, 1))
    traced = trace(cell, *given)
    with mock.patch.object(launch, "card", return_value=launch.Card("H100", 90, 12090)):
        loop = gpu.loop_of(traced.step, [bank.running for bank in traced.banks(cell)])
    return recurrence.kernel(*loop).source


def kernels(
    models: list[tuple[str, int, int, int | None]], architectures: Sequence[int] = ARCHITECTURES
) -> Iterator[dict[str, Any]]:
    """What ptxas says of each kernel on each architecture, and how long both ways took to build."""
    from qlstm_jax.engines.gpu.nvrtc import Compiler

    said = r"entry function 'qlstm_(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    for kind, qubits, width, shots in models:
        text, sizes = source(kind, qubits, width, shots), {"qubits": qubits, "width": width}
        for architecture in architectures:
            start = time.perf_counter()
            log = Compiler().compile(text, architecture).log
            built = {"architecture": architecture, "seconds": round(time.perf_counter() - start, 1)}
            for way, spilled, registers in re.findall(said, log, re.DOTALL):
                used = {"registers": int(registers), "spilled": int(spilled)}
                yield {"kernel": f"{kind} {way}", "shots": shots or 0} | sizes | built | used


def launches(program: str) -> Counter[str]:
    """How often a compiled program runs each kind of operation, with loops counted in full."""
    bodies = dict(re.findall(r"^((?:ENTRY )?%[\w.-]+) [^\n]*\{\n(.*?)^\}", program, re.M | re.S))

    def count(name: str) -> Counter[str]:
        found = Counter[str]()
        for line in bodies[name].splitlines():
            kind = re.search(r"[\])}] ([a-z][\w-]*)\(", line)[1]
            if kind == "while":
                trips = int(re.search(r'"known_trip_count":\{"n":"(\d+)"', line)[1])
                inside = count(re.search(r"body=(%[\w.-]+)", line)[1])
                found.update({inner: trips * times for inner, times in inside.items()})
            elif kind in ("call", "conditional"):
                for called in set(re.findall(r"%[\w.-]+", line)) & set(bodies):
                    found += count(called)
            elif kind == "custom-call":
                ours = re.search(r"entry = \W+(qlstm_\w+)", line)
                found[ours[1] if ours else re.search(r'custom_call_target="(.*?)"', line)[1]] += 1
            elif kind not in FREE and not kind.endswith("-done"):
                found[kind] += 1
        return found

    return count(next(name for name in bodies if name.startswith("ENTRY")))


def compiled_step(task: str, data: pd.DataFrame, preset: str | None = None, **given: Any) -> str:
    """A training step, compiled for a T4, as text."""
    import jax
    from jax.experimental import topologies

    from qlstm_jax import tasks
    from qlstm_jax.engines.gpu import launch, trial
    from qlstm_jax.engines.machine import hardware
    from qlstm_jax.run.fitting import Job

    jax.devices()  # which finds the plug-in
    (t4,) = topologies.get_topology_desc(
        platform="cuda", target_config=T4, topology="1x1x1"
    ).devices
    settings = tasks.resolve(task, preset, device="cpu", **given)
    launch._launcher()
    with (
        mock.patch.object(hardware, "platform", return_value="cuda"),
        mock.patch.object(launch, "card", return_value=launch.Card("Tesla T4", 75, 12090)),
        mock.patch.object(trial, "_verdict", return_value=None),  # which needs the card itself
    ):
        dataset = tasks.load(task, data, settings)
        trainer = Job(task, dataset.suit(settings), dataset).trainer
        on_card = jax.sharding.SingleDeviceSharding(t4)
        arguments = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=on_card), trainer.arguments()
        )
        return trainer.step.jitted.lower(*arguments).compile().as_text()


def reviews(count: int, length: int) -> pd.DataFrame:
    """Random texts of up to ``length`` words."""
    rng = np.random.default_rng(0)
    lengths = np.where(np.arange(count) % 8, rng.integers(1, length, count), length)
    texts = [" ".join(f"w{word}" for word in rng.zipf(1.5, n) % 3000) for n in lengths]
    return pd.DataFrame({"text": texts, "label": np.arange(count) % 2})


def steps(engine: str, lengths: list[int]) -> list[dict[str, Any]]:
    """The launches of the default and the reference classifiers' steps."""
    # Learned vectors of GloVe's width need no file, and cost a few launches more.
    reference = {"preset": "reference", "embeddings": "learned", "embedding_size": 50}
    rows = []
    for name, given in (("default", {"batch_size": 64}), ("reference", reference)):
        for length in lengths:
            program = compiled_step("classify", reviews(1500, length), engine=engine, **given)
            counts, loops = launches(program), program.count(" while(")
            row = {"step": name, "length": length, "launches": counts.total(), "loops": loops}
            rows.append(row | {"of": dict(counts)})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="gpu_kernel", help="polynomial shows the scan")
    parser.add_argument("--lengths", type=int, nargs="+", default=[512], help="tokens in a text")
    parser.add_argument("--more", action="store_true", help="each size from 5 to 12 qubits")
    parser.add_argument("--few", action="store_true", help="four kernels on sm_80, and no step")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    use_cuda_compilers()
    compiled = list(kernels(FEW, [80]) if options.few else kernels(KERNELS + MORE * options.more))
    lengths = [] if options.few else options.lengths
    found = {"kernels": compiled, "steps": steps(options.engine, lengths)}
    if options.json:
        print(json.dumps(found))
    else:
        print(*(pd.DataFrame(rows).to_string(index=False) for rows in found.values()), sep="\n\n")


if __name__ == "__main__":
    main()
