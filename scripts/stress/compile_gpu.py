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
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[2]
ARCHITECTURES = (75, 80, 90)
# The reference and default classifiers' kernels, the language model's, and the other cells':
# each one's layer or the attention, its qubits, and its width.
KERNELS = [
    ("QLSTM", 2, 128),
    ("attention", 2, 128),
    ("QLSTM", 2, 32),
    ("attention", 2, 64),
    ("QLSTM", 4, 128),
    ("QGRU", 4, 128),
    ("ChenQLSTM", 4, 3),
]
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


def source(kind: str, qubits: int, width: int) -> str:
    """The CUDA that a model with the ``chain`` circuit asks for."""
    import jax
    import jax.numpy as jnp
    from flax import nnx

    import qlstm_jax as qj
    from qlstm_jax.engines.gpu import attention, recurrence
    from qlstm_jax.engines.steps.program import compile_step
    from qlstm_jax.nn.loop.step import trace

    if kind == "attention":
        return attention.kernel((1,) * qubits, width).source
    cell = getattr(qj, kind)(1, width, qj.circuits.chain(qubits), rngs=nnx.Rngs(0)).cell
    given = jax.tree.leaves(nnx.state(cell)), cell.initialize_carry((1, 1)), jnp.zeros((1, 1))
    program, _ = compile_step(trace(cell, *given).step, recurrence.WIDE_FROM)
    return recurrence.kernel(program, ((1,) * qubits,)).source


def kernels() -> list[dict[str, Any]]:
    """What ptxas says of each kernel on each architecture."""
    from qlstm_jax.engines.gpu.nvrtc import Compiler

    said = r"entry function 'qlstm_(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    return [
        {"kernel": f"{kind} {way}", "qubits": qubits, "width": width}
        | {"architecture": architecture, "registers": int(registers), "spilled": int(spilled)}
        for kind, qubits, width in KERNELS
        for text in [source(kind, qubits, width)]
        for architecture in ARCHITECTURES
        for way, spilled, registers in re.findall(
            said, Compiler().compile(text, architecture).log, re.DOTALL
        )
    ]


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
    from qlstm_jax.engines import hardware
    from qlstm_jax.engines.gpu import launch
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
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    use_cuda_compilers()
    found = {"kernels": kernels(), "steps": steps(options.engine, options.lengths)}
    if options.json:
        print(json.dumps(found))
    else:
        print(*(pd.DataFrame(rows).to_string(index=False) for rows in found.values()), sep="\n\n")


if __name__ == "__main__":
    main()
