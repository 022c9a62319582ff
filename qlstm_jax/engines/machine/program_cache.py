"""Compiled programs on the disk, beside JAX's own cache and only where that is turned on.

One file leads from a description of a program to its code's digest, and another holds the code.
Only the CPU's programs are kept, because the GPU's kernels are loaded by tracing. A program is
loaded onto one device, so several devices or processes leave theirs to JAX's cache.
"""

import functools
import hashlib
import os
import pickle
import platform
import re
import tempfile
import uuid
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from qlstm_jax.engines import cpu
from qlstm_jax.engines.machine import hardware


def fetch(description: str | None) -> tuple[jax.stages.Compiled | None, Any]:
    """The program that was compiled under this description, and its note; or None twice."""
    code, note = _read(_file(description, sources())) or (None, None)
    return _load(code), note


def compile(
    lowered: jax.stages.Lowered, description: str | None, note: object
) -> jax.stages.Compiled:
    """Compile a program, and keep it if it has a description."""
    text = lowered.as_text() if _file(description) else None
    # Only tracing loads LAPACK, or an emulated GPU.
    if text is None or re.search(r"custom_call @(?!qlstm_(?!gpu))", text):
        return lowered.compile()
    flags = os.environ.get("XLA_FLAGS")
    code = _digest(text, lowered.in_tree, lowered.out_tree, flags)
    if (compiled := _load(code)) is None:
        # What JAX loads from its own cache loses its machine code when it is saved again. An
        # option that means nothing to a CPU, and is never the same, keeps that cache out of it.
        compiled = lowered.compile(
            {"xla_gpu_pgle_profile_file_or_directory_path": uuid.uuid4().hex}
        )
        _write(_file(code), serialize(compiled))
    _write(_file(description, sources()), (code, note))
    return compiled


def _load(code: str | None) -> jax.stages.Compiled | None:
    if (parts := _read(_file(code))) is None:
        return None
    machine_code, takes, gives = parts
    return deserialize_and_load(machine_code, takes, gives, "cpu", [hardware.default_device()])


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _file(name: str | None, *more: str) -> Path | None:
    config = jax.config.values
    folder = config["jax_enable_compilation_cache"] and config["jax_compilation_cache_dir"]
    if name is None or not folder or "://" in str(folder) or hardware.platform() != "cpu":
        return None
    if jax.device_count("cpu") > 1:
        return None
    return Path(folder, "programs", _digest(name, _machine(), hardware.default_device(), *more))


@functools.cache
def _machine() -> str:
    versions = [metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "pennylane")]
    return _digest(versions, platform.node(), cpu.instruction_sets(), hardware.device_memory())


@functools.cache
def sources() -> str:
    """Changes whenever a file of this package does."""
    files = sorted(file for file in Path(__file__).parents[2].rglob("*.*") if file.suffix != ".pyc")
    return _digest([(file, (s := file.stat()).st_mtime_ns, s.st_size) for file in files])


def _read(file: Path | None) -> Any:
    """None for a file that is missing, damaged or out of date: the program is then made again."""
    with suppress(OSError, ImportError, AttributeError):
        content = file.read_bytes() if file else b""
        if content[:32] == hashlib.sha256(content[32:]).digest():
            return pickle.loads(content[32:])
    return None


def _write(file: Path | None, value: object) -> None:
    assert file is not None
    content = pickle.dumps(value)
    with suppress(OSError):  # then the next command makes the program again
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            draft = Path(scratch, file.name)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(file)
