"""The device that an engine is chosen for."""

import ctypes
import sys
from pathlib import Path
from typing import Any

import jax
import psutil


def default_device() -> Any:
    """The device that JAX would compute on now."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=default)[0] if isinstance(default, str | None) else default


def cpu() -> Any:
    """This process's CPU device, on which a card's kernels are checked."""
    return jax.local_devices(backend="cpu")[0]


def lacks_cpu() -> str | None:
    """Why JAX has no such device, or None."""
    named = jax.config.jax_platforms  # type: ignore[attr-defined]
    return (
        f"JAX_PLATFORMS is {named!r} (add ',cpu' to it)" if named and "cpu" not in named else None
    )


def platform() -> str:
    """That device's platform, by the name that JAX lowers programs for: cpu, cuda, rocm or tpu."""
    device = default_device()
    if device.platform != "gpu":
        return device.platform
    return "rocm" if "rocm" in device.client.platform_version else "cuda"


def device_memory() -> float:
    """The default device's memory in bytes, or as much of it as a container allows."""
    if limit := (default_device().memory_stats() or {}).get("bytes_limit"):
        return limit
    total = psutil.virtual_memory().total
    group = Path("/sys/fs/cgroup/memory.max")
    allowed = group.read_text().strip() if group.is_file() else ""
    return min(total, int(allowed)) if allowed.isdigit() else total


def release_freed_memory() -> None:
    """Have glibc return the heap that compiling has freed: often 200 MB, which no array reuses."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
