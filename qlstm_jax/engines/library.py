"""The CPU kernels' shared library. It is optional: `unavailable` says why it is absent.

It computes in float32 or float64, and picks AVX-512, AVX2 or the baseline (SSE2, or NEON on Arm) at
run time. ``QLSTM_INSTRUCTIONS`` forces ``avx512``, ``avx2`` or ``baseline``. It uses XLA's threads,
and with one instruction set gives the same bits on any number of them. It skips padding, and a NaN
stays in its own sequence.
"""

import ctypes
import functools
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import numpy as np

from qlstm_jax.engines.twins import vary_alike
from qlstm_jax.errors import InputError

_HANDLER = "qlstm_kernel"
_COST_OF_ABSENCE = "without it, the IMDB benchmark takes about 6 times as long"
"""`cpu_kernel` against `polynomial`, in the first table of docs/benchmarks.md."""


def _remedy() -> str:
    """How to get the libraries on this system."""
    if sys.platform == "win32":
        return "on Windows, install qlstm-jax under WSL"
    compiler = (
        "run xcode-select --install" if sys.platform == "darwin" else "install g++ or clang++"
    )
    return f"{compiler}, then reinstall qlstm-jax with pip's --no-cache-dir"


@contextmanager
def loading(folder: str, name: str) -> Iterator[ctypes.CDLL]:
    """The library that the install built in this folder, for the block to register with XLA."""
    spec = find_spec(f"{__package__}.{folder}._native")
    if spec is None or spec.origin is None:
        advice = f"{_COST_OF_ABSENCE}; {_remedy()}" if folder == "cpu" else _remedy()
        raise InputError(f"{name} was not built at install time ({advice})")
    try:
        yield ctypes.CDLL(spec.origin)
    except (OSError, AttributeError, RuntimeError) as error:
        remedy = "reinstall qlstm-jax to rebuild it"
        raise InputError(f"{name} does not load ({error}; {remedy})") from None


@functools.cache
def _library() -> ctypes.CDLL | str:
    """The library, registered with XLA, or the reason why there is none."""
    try:
        with loading("cpu", "the C++ kernel") as library:
            handler = jax.ffi.pycapsule(library[_HANDLER])
            jax.ffi.register_ffi_target(_HANDLER, handler, platform="cpu")
    except InputError as error:
        return str(error)
    library.qlstm_instruction_set.restype = ctypes.c_char_p
    return library


def unavailable() -> str | None:
    """Why the kernel cannot run in this installation, or None if it can."""
    library = _library()
    return library if isinstance(library, str) else None


def instruction_sets() -> list[str]:
    """The kernel's builds that this processor can run, fastest first."""
    library = _library()
    if isinstance(library, str):
        return []
    names = map(library.qlstm_instruction_set, itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


def instruction_set() -> str:
    """The build in use: the fastest, unless the variable QLSTM_INSTRUCTIONS names another."""
    available = instruction_sets()
    name = os.environ.get("QLSTM_INSTRUCTIONS") or available[0]
    if name not in available:
        raise InputError(
            f"QLSTM_INSTRUCTIONS={name}, but this processor has {', '.join(available)}; "
            "name one of those, or unset it"
        )
    return name


class Form(NamedTuple):
    """A circuit, as a kernel is told of it."""

    codes: tuple[int, ...]
    constants: tuple[float, ...] | None = None
    """With constants, the codes are a program of gates, and without, a polynomial's features."""
    shots: int = 0


class Options(NamedTuple):
    """What the library is told, besides its arrays. See ``cpu/native/handlers.cc``."""

    part: str
    """``loop``, ``attention``, or ``samples`` for circuits with no loop around them."""
    forms: tuple[Form, ...]
    words: tuple[int, ...] = ()
    constants: tuple[float, ...] = ()
    """``words`` and ``constants`` are a loop's step, as ``cpu/assembler.py`` writes it."""
    reversed: int = 0


def call(
    options: Options,
    shapes: list[tuple[int, ...]],
    *operands: Any,
    backward: bool = False,
    in_place: bool = False,
) -> list[jax.Array]:
    """Run the library on the operands' leaves, for results of these shapes.

    With ``in_place``, the first result may overwrite the first operand. Under `jax.vmap` there is
    still one call, which shares all the models' work among the threads.
    """
    arrays = jax.tree.leaves(operands)
    dtype = jax.typeof(arrays[0]).dtype
    handler = jax.ffi.ffi_call(
        _HANDLER,
        [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes],
        vmap_method="broadcast_all",
        input_output_aliases={0: 0} if in_place else None,
    )
    words, constants = [len(options.forms)], list[float]()
    for form in options.forms:
        is_program, own = form.constants is not None, form.constants or ()
        words += [is_program, form.shots, len(own), len(form.codes), *form.codes]
        constants += own
    results = handler(
        *arrays,
        part=options.part,
        instructions=instruction_set(),
        words=np.array([*words, *options.words], np.int32),
        constants=np.array([*constants, *options.constants, 0], np.float64),  # never empty
        reversed=np.int64(options.reversed),
        backward=backward,
    )
    return list(vary_alike(arrays[0], results)[1])
