"""Launching a kernel from an XLA program, on a card or under emulation."""

import ctypes
import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from qlstm_jax.console import option
from qlstm_jax.data.cache import cached_file
from qlstm_jax.engines.fused import Spans
from qlstm_jax.engines.gpu import emulation
from qlstm_jax.engines.gpu.nvrtc import Compiler
from qlstm_jax.engines.gpu.sizes import Sizes
from qlstm_jax.engines.library import loading
from qlstm_jax.engines.machine import hardware
from qlstm_jax.engines.twins import vary_alike
from qlstm_jax.errors import InputError

_DRIVER = "libcuda.so.1"
_OLDEST = 75
# The kB of shared memory that a block may have, by compute capability. The others have 99.
_SHARED_KB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}
_SORTED_FROM = 256  # fewer sequences all run at once, even on a T4


class Card(NamedTuple):
    """A card, its compute capability (75 for a T4), and its driver's CUDA version (12040)."""

    name: str
    architecture: int
    driver: int


EMULATED = Card("an emulated H100", 90, 0)


def platform() -> str:
    """See `FusedLoop.platform`."""
    return "cpu" if emulation.asked_for() else "cuda"


@functools.cache
def _launcher() -> ctypes.CDLL:
    """The launcher, registered with XLA."""
    with loading("gpu", "the GPU kernel's launcher") as library:
        load, launch, emulate = (
            jax.ffi.pycapsule(library[f"qlstm_gpu_{name}"])
            for name in ("load", "launch", "emulate")
        )
        jax.ffi.register_ffi_target("qlstm_gpu_cpu", emulate, platform="cpu")
        stages = {"initialize": load, "execute": launch}
        jax.ffi.register_ffi_target("qlstm_gpu_cuda", stages, platform="CUDA")
    library.qlstm_open_driver.restype = ctypes.c_char_p
    return library


@functools.cache
def _open_driver(emulated: bool) -> int:
    """Give the launcher a driver, and return its version."""
    launcher, path = _launcher(), os.fsencode(emulation.driver() if emulated else _DRIVER)
    if failure := launcher.qlstm_open_driver(path, emulated):
        raise InputError(f"the CUDA driver does not load ({failure.decode()}; reinstall it)")
    version = ctypes.c_int()
    if not emulated:
        ctypes.CDLL(_DRIVER).cuDriverGetVersion(ctypes.byref(version))
    return version.value


def card() -> Card:
    """The card that JAX would compute on now, ready for launches. `InputError` says why not."""
    if hardware.platform() != platform():
        raise InputError(
            f"an emulated GPU runs on the CPU (pass {option('device', 'cpu')}, or unset "
            "QLSTM_EMULATE_GPU)"
            if emulation.asked_for()
            else "it needs an NVIDIA GPU that JAX can use (install the cuda12 or cuda13 extra and "
            "choose that device; or, for tests, set QLSTM_EMULATE_GPU=1)"
        )
    if emulation.asked_for():
        if reason := emulation.unavailable():
            raise InputError(reason)
        _open_driver(True)
        return EMULATED
    device = hardware.default_device()
    architecture = int(device.compute_capability.replace(".", "").rstrip("af"))
    if architecture < _OLDEST:
        raise InputError(f"it needs a T4 or a newer card, and this is a {device.device_kind}")
    return Card(device.device_kind, architecture, _open_driver(False))


def toolchain() -> tuple[Card, str]:
    """The card, and the name of the compiler that builds for it."""
    found = card()
    if found == EMULATED:
        return found, "built for the CPU"
    return found, f"NVRTC {Compiler(found.driver // 1000).version}"


def unavailable() -> str | None:
    """See `FusedLoop.unavailable`."""
    try:
        toolchain()
    except InputError as error:
        return str(error)
    return None


class Kernel(NamedTuple):
    """The whole text to compile, and the block that it is for."""

    sizes: Sizes
    source: str
    shared: int = 0
    """The bytes of shared memory that a launch gives it."""
    declared: int = 0
    """At most how many more its text declares."""


def too_large(kernel: Kernel) -> str | None:
    """Why the present card has no room for the kernel's states, or None."""
    needed, there = (
        (kernel.shared + kernel.declared) / 1024,
        _SHARED_KB.get(card().architecture, 99),
    )
    if not kernel.shared or needed <= there:
        return None
    return f"the state vector needs {needed:.0f} kB of shared memory, and {card().name} has {there}"


def _image(source: str) -> bytes:
    """What the driver loads. Compiling takes a few seconds, once for each step, size and card."""
    found, compiler = toolchain()
    if found == EMULATED:
        return os.fsencode(emulation.module(source))

    def make(path: Path) -> None:
        path.write_bytes(Compiler(found.driver // 1000).compile(source, found.architecture).image)

    return cached_file("kernels", (compiler, found.architecture, source), make).read_bytes()


class Sequences(NamedTuple):
    """The arrays of ``Sequences`` in block.cuh."""

    order: Array
    starts: Array
    lengths: Array
    real: Array

    @classmethod
    def of(cls, spans: Spans) -> "Sequences":
        """Longest first, so that no long sequence starts when the others are nearly done."""
        starts, lengths = spans.starts.astype(jnp.int32), spans.lengths.astype(jnp.int32)
        many = len(lengths) >= _SORTED_FROM
        order = jnp.argsort(-lengths) if many else jnp.arange(len(lengths))
        return cls(order.astype(jnp.int32), starts, lengths, spans.real.astype(bool))

    @property
    def counts(self) -> list[int]:
        """The numbers before those arrays: the tokens, and the batch."""
        return [len(self.real), len(self.lengths)]


def launch(
    kernel: Kernel,
    entry: str,
    grid: tuple[int, int],
    numbers: Sequence[int],
    operands: Sequence[Array],
    shapes: Sequence[tuple[int, ...]],
    overwrites: int | None = None,
) -> list[Array]:
    """Run ``qlstm_forward`` or ``qlstm_backward``, for results of these shapes.

    The kernel's struct is the numbers, the operands and the results, in that order. The first
    result may take the place of the operand that it ``overwrites``. Under `jax.vmap` there is still
    one launch, whose grid has the models along z.
    """
    image = _image(kernel.source)
    call = jax.ffi.ffi_call(
        f"qlstm_gpu_{platform()}",
        [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes],
        vmap_method="broadcast_all",
        input_output_aliases=None if overwrites is None else {overwrites: 0},
    )
    results = call(
        *operands,
        digest=hashlib.sha256(image).hexdigest(),
        image=image,
        entry=f"qlstm_{entry}",
        shape=np.array([*grid, kernel.sizes.threads, kernel.shared, operands[0].ndim], np.int64),
        numbers=np.array(numbers, np.int64),
    )
    return list(vary_alike(operands, results)[1])


def require_shapes(**arrays: tuple[Array, tuple[int, ...]]) -> None:
    """A kernel sees only addresses, so each array's shape and type are checked here."""
    for name, (array, shape) in arrays.items():
        if array.shape != shape or (array.dtype != jnp.float32 and array.dtype.kind == "f"):
            raise ValueError(f"{name} must have shape {list(shape)}, and be float32 if real")
