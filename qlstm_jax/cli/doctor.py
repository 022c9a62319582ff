"""``qlstm doctor``: what this installation has, and where given settings would run fastest."""

import os
import platform
from dataclasses import replace
from typing import Any

from qlstm_jax.distributed import processes
from qlstm_jax.distributed.devices import computing, describe, has_nvidia_card, peers
from qlstm_jax.engines import cpu
from qlstm_jax.errors import InputError, TrainingError
from qlstm_jax.run import user_objects
from qlstm_jax.run.placement import time_a_step
from qlstm_jax.settings import POSITIVE
from qlstm_jax.settings.declaring import checked
from qlstm_jax.storage.record import versions


def examine(
    task: str,
    preset: str | None = None,
    config: str | os.PathLike | None = None,
    length: int | None = None,
    **given: Any,
) -> dict[str, Any]:
    """The findings, as plain JSON. A backend that cannot run the settings has a ``problem``."""
    settings, own = user_objects.separate(task, preset, config, given)
    length = settings.sequence_shape()[0] if length is None else length
    shape = settings.batch_size, checked("length", length, int, POSITIVE)
    backends: dict[str, dict[str, Any]] = {}
    for name in ("cpu", "gpu"):
        found = backends[name] = {}
        placed = replace(settings, device=name)
        try:
            with computing(placed) as device:
                found["devices"] = describe(peers(device))
                found |= time_a_step(placed, own, shape)._asdict()
        except (InputError, TrainingError) as error:
            seen = "devices" in found or has_nvidia_card()
            found["problem"] = str(error) if seen else "this machine shows no NVIDIA card"
    timed = {name: b["step_seconds"] for name, b in backends.items() if "step_seconds" in b}
    problem = cpu.unavailable()
    return {
        "versions": {"python": platform.python_version(), **versions("jaxlib", "numpy")},
        "system": f"{platform.system()} {platform.machine()}",
        "kernel": {"problem": problem}
        if problem
        else {"instruction_set": cpu.instruction_set(), "threads": len(processes.cores())},
        "batch_size": shape[0],
        "length": shape[1],
        "backends": backends,
        "recommended": min(timed, key=timed.__getitem__, default=None),
    }


def report_text(found: dict[str, Any]) -> str:
    """The findings for people."""
    packages = ", ".join(f"{name} {version}" for name, version in found["versions"].items())
    built = found["kernel"]
    lines = [
        f"{found['system']}; {packages}",
        "Kernel: "
        + (built.get("problem") or "{instruction_set}, {threads} threads".format(**built)),
        f"A step of the recurrent layers, on {found['batch_size']} sequences of {found['length']}:",
    ]
    for name, b in found["backends"].items():
        if "problem" in b:
            lines.append(f"  {b.get('devices', name)}: {b['problem']}")
        else:
            lines.append(
                f"  {b['devices']}: {1000 * b['step_seconds']:.2f} ms on one device, after "
                f"{b['compile_seconds']:.1f} s of compiling\n"
                f"    Engine: {b['engine']} ({b['engine_reason']})"
            )
    best = found["recommended"]
    last = f"Recommended: --device {best}" if best else "No backend can run these settings."
    return "\n".join([*lines, last])
