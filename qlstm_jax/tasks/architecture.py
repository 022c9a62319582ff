"""A task's model without its numbers, which all the runs of one shape in a process share."""

import functools
import hashlib
import json
import pkgutil
from dataclasses import asdict
from typing import Any

import jax
import numpy as np
from flax import nnx

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.noise import Model
from qlstm_jax.engines.device import Backend
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.cells.own import OwnCell
from qlstm_jax.nn.programs import TRACING, Identity, Program
from qlstm_jax.settings import CELLS, POOLINGS, Role
from qlstm_jax.tasks.base import Task

_NOT_COMPILED = Role.VALUE | Role.PLAN | Role.LOG | Role.LAUNCH


class Architecture:
    """``blank`` is the model with shapes in place of arrays."""

    def __init__(
        self,
        task: Task[Any, Any],
        circuit: Circuit | None,
        backend: Backend | None = None,
        cell: OwnCell | None = None,
        noise: Model | None = None,
    ) -> None:
        settings, ignored = task.settings, task.settings.having(_NOT_COMPILED)
        shape = {name: value for name, value in asdict(settings).items() if name not in ignored}
        described = json.dumps([type(task).__qualname__, shape, task.shaping])
        text = hashlib.sha256(described.encode()).hexdigest()
        blueprint = Blueprint(settings, circuit, backend, cell, noise)

        def build(seed: jax.Array) -> nnx.Module:
            return task.build(blueprint, nnx.Rngs(jax.random.key(seed)))

        def first_weights(seed: jax.Array) -> list[jax.Array]:
            return jax.tree.leaves(nnx.state(build(seed)))

        # A name cannot vouch for code from outside the package, so its classes join the identity.
        listed = [] if cell else [CELLS[settings.cell].code]
        named = f"{type(task).__module__}:", *listed, *POOLINGS.values()
        own = circuit, cell.identity if cell else None, noise
        foreign = [name for name in named if not name.startswith("qlstm_jax.")]
        classes = [type(task), *map(pkgutil.resolve_name, named[1:])] if foreign else []
        # A backend has a random state of its own, so nothing that holds one is shared.
        self.identity = None if backend else Identity(text).also(*own, *classes)
        task.identity = self.identity
        with TRACING:
            blanks = _blanks(self.identity) if self.identity else []
            if not blanks:
                blanks.append(nnx.eval_shape(build, np.uint32(0)))
        self.blank: nnx.Module = blanks[0]
        self._first_weights = Program(first_weights, self.identity)

    def first(self, seed: int) -> nnx.Module:
        """A new model. One program makes all its weights, which loads faster than one for each."""
        graph, state = nnx.split(self.blank)
        weights = self._first_weights(np.uint32(seed))
        return nnx.merge(graph, jax.tree.unflatten(jax.tree.structure(state), weights))


@functools.lru_cache(maxsize=256)
def _blanks(identity: Identity) -> list[nnx.Module]:
    """One list for each identity. The first `Architecture` to find it empty puts its blank in."""
    return []
