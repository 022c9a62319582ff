"""Several models of one shape in one compiled call, so that tiny ones share their launches.

Each runs the one training loop in a thread of its own. A call waits until all that are still
training have made theirs, and then one ``vmap`` over the models serves them all.
"""

import threading
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp

from qlstm_jax.engines.machine import hardware
from qlstm_jax.nn.programs import Program

Arguments = tuple[Any, ...]
"""What `ManySteps.program` takes. The last of them is a `Call`."""


class Lockstep:
    """Room for ``width`` models. Each keeps its place, so the others never change its numbers."""

    program: Program
    """It takes a list of every place's arguments, and exists once a model has joined."""

    def __init__(self, width: int) -> None:
        self.width, self._lock = width, threading.Lock()
        self._float64 = False
        self._device: jax.Device | None = None
        self._present: set[int] = set()
        self._waiting: dict[int, tuple[Arguments, Future[Any]]] = {}

    def join(self, place: int, alone: Program) -> None:
        """Take in a model, whose own program is ``alone``. The others wait until it leaves."""

        def together(models: list[Arguments]) -> list[Any]:
            stacked = jax.tree.map(lambda *xs: jnp.stack(xs), *models)
            logs = jax.vmap(alone.function)(*stacked)
            return [jax.tree.map(lambda x, i=i: x[i], logs) for i in range(len(models))]

        with self._lock:
            self._present.add(place)
            if not hasattr(self, "program"):
                self.program = Program(together, alone.identity, note=alone.note)

    def leave(self, place: int) -> None:
        """Wait for this model no longer."""
        with self._lock:
            self._present.discard(place)
            self._run_if_all_wait()

    def call(self, place: int, arguments: Arguments) -> Any:
        """This model's result, once the others have called too."""
        result: Future[Any] = Future()
        with self._lock:
            self._waiting[place] = arguments, result
            self._float64 = jax.config.values["jax_enable_x64"]
            self._device = hardware.default_device()
            self._run_if_all_wait()
        return result.result()

    def _run_if_all_wait(self) -> None:
        if not self._waiting or self._waiting.keys() != self._present:
            return
        waiting, self._waiting = self._waiting, {}
        (*arrays, plan), _ = next(iter(waiting.values()))
        models = [(*arrays, plan.idle())] * self.width  # an empty place does nothing
        for place, (arguments, _) in waiting.items():
            models[place] = arguments
        try:
            # A model that is leaving runs this too, after it has left its device and precision.
            with jax.enable_x64(self._float64), jax.default_device(self._device):
                results = jax.block_until_ready(self.program(models))
        except Exception as error:
            for _, result in waiting.values():
                result.set_exception(error)
        else:
            for place, (_, result) in waiting.items():
                result.set_result(results[place])
