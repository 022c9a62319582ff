"""Several models of one shape in one compiled call, so that tiny ones share their launches.

Each runs the one training loop in a thread of its own. A call waits until all that are still
training have made theirs, and then one ``vmap`` over the models serves them all.
"""

import threading
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qlstm_jax.nn.programs import Program

Arguments = tuple[Any, ...]
"""What `ManySteps.program` takes. The last of them is a `Call`."""


class Lockstep:
    """Room for ``width`` models. Each keeps its place, so the others never change its numbers."""

    program: Program
    """It takes a list of every place's arguments, and exists once a model has joined."""

    def __init__(self, width: int) -> None:
        self.width, self._changed = width, threading.Condition()
        self._present: set[int] = set()
        self._waiting: dict[int, Arguments] = {}
        self._results: Future[list[Any]] = Future()
        """Those of the next call, for every place."""

    def join(self, place: int, alone: Program) -> None:
        """Take in a model, whose own program is ``alone``. The others wait until it leaves."""

        def together(models: list[Arguments]) -> list[Any]:
            stacked = jax.tree.map(lambda *xs: jnp.stack(xs), *models)
            logs = jax.vmap(alone.function)(*stacked)
            return [jax.tree.map(lambda x, i=i: x[i], logs) for i in range(len(models))]

        with self._changed:
            self._present.add(place)
            if not hasattr(self, "program"):
                self.program = Program(together, alone.identity, note=alone.note)

    def leave(self, place: int) -> None:
        """Wait for this model no longer."""
        with self._changed:
            self._present.discard(place)
            self._changed.notify_all()

    def call(self, place: int, arguments: Arguments) -> Any:
        """This model's result, once the others have called too. One of them runs the program."""
        with self._changed:
            self._waiting[place], results = arguments, self._results
            self._changed.wait_for(lambda: results.done() or self._waiting.keys() == self._present)
            if not results.done():
                waiting, self._waiting, self._results = self._waiting, {}, Future()
                *arrays, plan = arguments
                idle = *arrays, jax.tree.map(np.zeros_like, plan)  # an empty place has no work
                try:
                    models = [waiting.get(each, idle) for each in range(self.width)]
                    results.set_result(jax.block_until_ready(self.program(models)))
                except Exception as error:
                    results.set_exception(error)
                self._changed.notify_all()
        return results.result()[place]
