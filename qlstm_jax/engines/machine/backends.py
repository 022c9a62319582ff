"""Start JAX's backends, so that a plug-in that fails to start leaves the CPU usable."""

import os
import sys
from functools import cache
from importlib import metadata

import jax

from qlstm_jax.errors import InputError


def share_the_cards() -> None:
    """Have JAX take a card's memory as it is needed, and not three quarters of it at the start."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@cache
def start_backends() -> str | None:
    """Why a plug-in, such as CUDA's, did not start. None if all did.

    JAX raises a plug-in's failure from whichever call first needs a device, even the CPU, and from
    then on serves the backends that had started. So call this before the first array is made.
    """
    share_the_cards()
    try:
        jax.devices()
    except RuntimeError as error:
        failure = str(error).partition(" (you may need to")[0].partition(" (set JAX_PLAT")[0]
        if named := jax.config.jax_platforms:  # type: ignore[attr-defined]
            raise InputError(
                f"JAX_PLATFORMS is {named!r}, which JAX cannot start ({failure}); "
                "unset it, or set it to cpu"
            ) from None
        return failure
    return None


def overwritten_libraries() -> str | None:
    """Whether NVIDIA's wheels for CUDA 12 and 13 have written over each other, and the remedy."""
    for library in ("cudnn", "nccl"):
        wheels = [f"nvidia-{library}-cu{version}" for version in (12, 13)]
        if all(list(metadata.distributions(name=wheel)) for wheel in wheels):
            return (
                f"{' and '.join(wheels)} are both installed, and each overwrites the other's "
                'files; make a new environment with pip install ".[torch,cuda13]", or for CUDA 12, '
                'install PyTorch\'s build for it before ".[cuda12]"'
            )
    return None


def cuda_remedy() -> str:
    """What to do about a GPU that JAX cannot use, given the CUDA plug-ins that are installed."""
    if clash := overwritten_libraries():
        return clash
    if sys.platform in ("darwin", "win32"):
        return "use Linux or WSL, since JAX has CUDA builds for no other system"
    plugins = {
        extra: found.version
        for extra in ("cuda12", "cuda13")
        for found in metadata.distributions(name=f"jax-{extra}-plugin")
    }
    if not plugins:
        return (
            'install a CUDA extra (pip install ".[cuda12]" in the checkout, or ".[cuda13]" for '
            "CUDA 13) and check the driver"
        )
    if len(plugins) > 1:
        return (
            "JAX's plug-ins for CUDA 12 and 13 are both installed, and they clash; remove the one "
            "that came later, as with pip uninstall jax-cuda12-plugin jax-cuda12-pjrt"
        )
    ((extra, version),) = plugins.items()
    if version != (jaxlib := metadata.version("jaxlib")):
        return (
            f"JAX's CUDA plug-in is {version}, but jaxlib is {jaxlib}; make them match "
            f'(pip install ".[{extra}]" in the checkout)'
        )
    if extra == "cuda13":
        return "check the driver (CUDA 13 needs 580 or later, and a T4 or a newer card)"
    return "check the driver (CUDA 12 needs 525 or later)"
