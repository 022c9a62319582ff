"""Choose the device and the precision for a block of code, changing no global JAX setting.

``auto`` warns when the machine has an NVIDIA card that JAX cannot use, and ``gpu`` is then an error
that says what to install. ``auto`` times both devices where the GPU kernel cannot run all of a
model's time loops, or a batch has fewer than 4,096 tokens, and remembers the times for that model
and machine. ``JAX_NUM_CPU_DEVICES=4`` presents the CPU as four devices. ``evaluate`` uses every
local device, and ``predict`` one.

An optimiser step whose buffers exceed the device's memory, or a container's limit, is refused
before it runs. The check does not count what other programs hold, nor see SLURM's limit or that of
cgroup v1, so Linux can still kill a run.
"""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import jax

from qlstm_jax.console import option, say
from qlstm_jax.distributed import processes
from qlstm_jax.engines.machine.backends import cuda_remedy, start_backends
from qlstm_jax.engines.registry import FUSED
from qlstm_jax.errors import InputError, ModelFailed
from qlstm_jax.settings import Settings

_EXHAUSTED = "RESOURCE_EXHAUSTED|Out of memory"


def has_nvidia_card() -> bool:
    """Whether the operating system shows an NVIDIA card, whatever JAX makes of it."""
    if any(Path("/dev").glob("nvidia[0-9]*")):
        return True
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    return b"GPU" in listing.stdout


@cache  # so that the warning comes once
def choose_device(name: str) -> jax.Device:
    """The JAX device for ``auto``, ``cpu`` or ``gpu``."""
    failure = start_backends()
    if name != "cpu":
        try:
            return jax.local_devices(backend="gpu")[0]
        except RuntimeError as error:
            if name == "gpu":
                raise InputError(
                    f"device is 'gpu', but JAX can use none ({failure or error}); "
                    f"{cuda_remedy()}, or pass {option('device', 'cpu')}"
                ) from None
        if failure or has_nvidia_card():
            cause = failure or "this machine has an NVIDIA card that JAX cannot use"
            remedy = f"{cuda_remedy()}, or pass {option('device', 'cpu')}"
            say(f"Warning: {cause}, so the CPU does the work; {remedy}.")
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise InputError(f"JAX may not use the CPU ({error}); unset JAX_PLATFORMS") from None


def peers(device: jax.Device) -> list[jax.Device]:
    """Every device of this kind: the whole team's in a worker, and otherwise this process's."""
    if processes.rank is None:
        return jax.local_devices(backend=device.platform)
    return jax.devices(device.platform)


def describe(devices: list[jax.Device]) -> str:
    """Such as ``4 × gpu (NVIDIA A100) in 2 processes``."""
    first, processes = devices[0], len({device.process_index for device in devices})
    count = f"{len(devices)} × " if len(devices) > 1 else ""
    card = "" if first.platform == "cpu" else f" ({first.device_kind})"
    team = f" in {processes} processes" if processes > 1 else ""
    return f"{count}{first.platform}{card}{team}"


def out_of_memory(settings: Settings, detail: str) -> ModelFailed:
    """The error for a batch that does not fit."""
    more = min(2 * settings.accumulate, settings.batch_size)
    divide = (
        f"resume or train with {option('accumulate', more)} or more, which gives the same result, "
        "or "
    )
    if more <= settings.accumulate:  # a pass already holds one example
        divide = ""
    return ModelFailed(
        f"out of memory: {detail}. To need less, {divide}train with a smaller "
        f"{option('batch_size')}, shorter sequences or a smaller model"
    )


@contextmanager
def computing(settings: Settings) -> Iterator[jax.Device]:
    """Make the settings' device and precision the defaults, and yield the device."""
    loop = FUSED.get("cpu_kernel" if settings.engine == "statevector" else settings.engine)
    on_cpu = settings.nprocs > 1 or (loop is not None and loop.platform() == "cpu")
    device = choose_device("cpu" if on_cpu and settings.device == "auto" else settings.device)
    try:
        with jax.default_device(device), jax.enable_x64(settings.precision == "float64"):
            yield device
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        if not (isinstance(error, MemoryError) or re.search(_EXHAUSTED, str(error))):
            raise
        size = re.search(r"allocat\w+ (?:request for )?([\d.]+ ?(?:bytes|[KMGTP]i?B))", str(error))
        wanted = size[1] if size else "what it needs"
        where = "cpu" if isinstance(error, MemoryError) else device.platform
        raise out_of_memory(settings, f"the {where} could not get {wanted}") from None
