"""Build the kernel for other machines and with other compilers, and test each build that can run.

    pip install ziglang
    apt install qemu-user g++-aarch64-linux-gnu
    python scripts/stress/cross_check.py [TARGET ...] [-- flags for pytest]

Needs Linux on x86-64. JAX and PennyLane run here, and relay.cc hands each call of the kernel to the
emulator. So this tests the kernel's arithmetic, but neither Python on Arm nor a real processor.
"""

import argparse
import ctypes
import os
import shlex
import shutil
import subprocess
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
ENGINES = ROOT / "qlstm_jax/engines"
RELAY = Path(__file__).with_name("relay.cc")
ZIG = sys.executable, "-m", "ziglang", "c++", "-target"
QEMU = "qemu-aarch64", "-cpu", "cortex-a72", "-L", "/usr/aarch64-linux-gnu"
AS_IN_SETUP = "-std=c++17", "-g0", "-fno-math-errno", "-fvisibility=hidden", "-shared", "-fPIC"


class Target(NamedTuple):
    compiler: tuple[str, ...]
    library: str
    emulator: tuple[str, ...] = ()
    runs: bool = True


TARGETS = {
    "clang": Target((*ZIG, "x86_64-linux-gnu"), "libkernel.so"),
    "arm-clang": Target((*ZIG, "aarch64-linux-gnu"), "libkernel.so", QEMU),
    "arm-gcc": Target(("aarch64-linux-gnu-g++", "-pthread"), "libkernel.so", QEMU),
    "macos": Target((*ZIG, "aarch64-macos"), "libkernel.dylib", runs=False),
    "windows": Target((*ZIG, "x86_64-windows-gnu"), "kernel.dll", runs=False),
}
"""Zig's compiler is clang, with libc++. Its runtime reports no processor features, so on x86-64 its
builds hold the code for AVX but run that for SSE2."""

TESTS = [
    "test_against_pennylane.py::test_each_fused_loop_on_each_instruction_set",
    "test_against_pennylane.py::test_32_steps_on_each_build",
    "test_kernel.py",
    "test_statevector.py::test_random_circuits",
    "test_statevector.py::test_random_circuits_in_small_blocks",
    "test_statevector.py::test_a_time_loop_in_small_blocks",
    "test_statevector.py::test_many_qubits",
    "test_shots.py::test_the_fused_loops_draw_what_the_scan_does",
    "test_shots.py::test_each_build_of_the_attention_gate_draws_what_jax_does",
]


def build(compiler: tuple[str, ...], source: Path, out: Path, *flags: str | Path) -> Path:
    """Compile and link, unless that was done after the last change to any C++."""
    sources = [RELAY, *ENGINES.rglob("*.h"), *ENGINES.rglob("*.cc")]
    if not out.exists() or out.stat().st_mtime < max(path.stat().st_mtime for path in sources):
        headers = Path(find_spec("jaxlib").origin).parent / "include"
        subprocess.run([*compiler, "-isystem", headers, source, *flags, "-o", out], check=True)
    return out


def check(name: str, link_only: bool, flags: list[str]) -> str:
    """What was shown of one target. A failure raises."""
    target, folder = TARGETS[name], ROOT / "build/cross" / name
    folder.mkdir(parents=True, exist_ok=True)
    source, level = ENGINES / "cpu/native/handlers.cc", "-O3" if target.runs else "-O1"
    library = build(target.compiler, source, folder / target.library, level, *AS_IN_SETUP)
    if name == "macos":
        launcher = ENGINES / "gpu/host/launcher.cc"
        build(target.compiler, launcher, folder / "liblauncher.dylib", level, *AS_IN_SETUP)
    # Linking a program to the library shows that it exports its names, and lacks no symbol.
    linking = "-std=c++17", "-O1", "-g0", "-DGUEST", library
    guest = build(target.compiler, RELAY, folder / "guest.exe", *linking)
    if link_only or not target.runs:
        return "it links, and was not run"
    variables = dict(os.environ)
    if target.emulator:
        variables["QLSTM_GUEST"] = shlex.join([*target.emulator, str(guest)])
        library = build(("g++",), RELAY, folder / "relay.so", "-std=c++17", "-shared", "-fPIC")
    command = [sys.executable, __file__, "--library", library, "--", *flags]
    subprocess.run(command, cwd=ROOT, env=variables, check=True)
    return "it passes its tests"


def test(path: str, flags: list[str]) -> int:
    """Run the kernel's tests in this process, on that library in place of the installed one."""
    import pytest

    from qlstm_jax.engines import library

    with mock.patch.object(library, "find_spec", return_value=ModuleSpec("", None, origin=path)):
        if reason := library.unavailable():
            sys.exit(reason)
    print(f"Testing these instruction sets: {', '.join(library.instruction_sets())}")
    status = pytest.main(["-q", "-k", "not gpu", *(f"tests/engines/{t}" for t in TESTS), *flags])
    if "QLSTM_GUEST" in os.environ:
        calls = ctypes.c_int.in_dll(ctypes.CDLL(path), "qlstm_relayed_calls").value
        print(f"The emulator served {calls} calls.")
        return status or calls == 0
    return status


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; by default, all")
    parser.add_argument("--link-only", action="store_true", help="run no tests")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    words = [*sys.argv[1:], "--"]
    options, flags = (
        parser.parse_args(words[: words.index("--")]),
        words[words.index("--") + 1 : -1],
    )
    if options.library:
        return test(options.library, flags)
    names = options.targets or list(TARGETS)
    for name in names:
        if name not in TARGETS:
            parser.error(f"there is no target {name}; choose among {', '.join(TARGETS)}")
        compiler, _, emulator, _ = TARGETS[name]
        if "ziglang" in compiler and not find_spec("ziglang"):
            parser.error(f"{name} needs Zig: pip install ziglang")
        if not all(map(shutil.which, [compiler[0], *emulator[:1]])):
            parser.error(f"{name} needs its tools: apt install qemu-user g++-aarch64-linux-gnu")
    failures = 0
    for name in names:
        try:
            print(f"ok    {name}: {check(name, options.link_only, flags)}", flush=True)
        except subprocess.CalledProcessError:
            failures += 1
            print(f"FAIL  {name}: the messages above say why", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
