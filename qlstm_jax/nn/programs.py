"""Compiled programs, shared by the models of one shape and kept for the next command.

JAX's own cache saves compiling, but only once it has traced the model, and tracing runs PennyLane.
These are found by a description of the model instead, so a second run traces nothing.
"""

import functools
import hashlib
import os
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from qlstm_jax.engines import cpu
from qlstm_jax.engines.machine import hardware, program_cache

TRACING = threading.RLock()
"""PennyLane records gates in a queue that all threads share, so one thread traces at a time."""


class Identity(NamedTuple):
    """All that a model's programs depend on, apart from their arguments' shapes."""

    text: str
    objects: tuple[Hashable, ...] = ()
    """What no text describes, such as the user's own code. It lasts for one process only."""

    def also(self, *objects: Hashable, facts: object = None) -> "Identity":
        """A narrower identity. Objects that are None are passed over."""
        more = tuple(one for one in objects if one is not None)
        return Identity(self.text + repr(facts), self.objects + more)


@dataclass(eq=False)
class _Stages:
    """One program, as far as anybody has taken it."""

    digest: str | None = None
    """Its name on the disk, if it may be kept there."""
    traced: jax.stages.Traced | None = None
    compiled: jax.stages.Compiled | None = None
    note: Any = None
    compiling: threading.Lock = field(default_factory=threading.Lock)


class Program:
    """A function that is traced and compiled once for each shape of its last argument.

    Programs with one ``identity`` and one function name share that work. ``note`` is asked just
    after tracing, and its answer stays with the program. ``seconds`` is this one's share of the
    work: compiling ahead of the call is what counts it apart from training.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        identity: Identity | None = None,
        donate: tuple[int, ...] = (),
        note: Callable[[], object] = lambda: None,
    ) -> None:
        self.function, self.identity, self.note = function, identity, note
        # The disk knows code by its text, which must therefore show the unused arguments too.
        self.jitted = jax.jit(function, donate_argnums=donate, keep_unused=True)
        self.seconds = 0.0
        self.check: Callable[[jax.stages.Compiled], object] = lambda compiled: None
        """May refuse each new program before it runs."""
        self._stages: dict[Hashable, _Stages] = {}
        self._compiled: dict[Hashable, jax.stages.Compiled] = {}

    def __len__(self) -> int:
        return len(self._compiled)

    def trace(self, *args: object) -> Any:
        """Trace now, which finds a model that cannot run, and return the note."""
        return self._traced(args).note

    def compile(self, *args: object) -> jax.stages.Compiled:
        """The program for these shapes, compiled now if it has not been."""
        shapes = _shapes(args[-1])
        if shapes not in self._compiled:
            jax.block_until_ready(args)  # or earlier steps would run on compilation's clock
            stages = self._traced(args)
            with stages.compiling:
                if stages.compiled is None and stages.traced is not None:
                    start = time.perf_counter()
                    lowered = stages.traced.lower()
                    stages.compiled = program_cache.compile(lowered, stages.digest, stages.note)
                    stages.traced = None
                    hardware.release_freed_memory()
                    self.seconds += time.perf_counter() - start
            assert stages.compiled is not None
            self.check(stages.compiled)
            self._compiled[shapes] = stages.compiled
        return self._compiled[shapes]

    def __call__(self, *args: object) -> Any:
        return self.compile(*args)(*args)

    def _traced(self, args: tuple[object, ...]) -> _Stages:
        shapes = _shapes(args[-1])
        with TRACING:
            if shapes not in self._stages:
                self._stages[shapes] = self._find(args)
            stages = self._stages[shapes]
            if stages.traced is None and stages.compiled is None:
                start = time.perf_counter()
                stages.compiled, stages.note = program_cache.fetch(stages.digest)
                if stages.compiled is None:
                    stages.traced, stages.note = self.jitted.trace(*args), self.note()
                self.seconds += time.perf_counter() - start
        return stages

    def _find(self, args: tuple[object, ...]) -> _Stages:
        if self.identity is None:
            return _Stages()
        variables = {n: x for n, x in os.environ.items() if n.startswith(("QLSTM_", "XLA_"))}
        # Asking after the kernel also loads it, which a program from the disk relies on.
        circumstances = sorted(variables.items()), jax.config.values, cpu.unavailable()
        text = repr((self.identity.text, self.function.__name__, _shapes(args), circumstances))
        return _shared(hashlib.sha256(text.encode()).hexdigest(), self.identity.objects)


def _shapes(tree: object) -> Hashable:
    leaves, structure = jax.tree.flatten(tree)
    return structure, *((np.shape(x), getattr(x, "dtype", type(x))) for x in leaves)


@functools.lru_cache(maxsize=256)
def _shared(digest: str, objects: tuple[Hashable, ...]) -> _Stages:
    return _Stages(None if objects else digest)
