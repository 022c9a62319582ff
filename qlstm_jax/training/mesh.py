"""Arrays and work spread over the devices that train together. With one device, nothing changes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from qlstm_jax.training.weights import is_key

Tree = TypeVar("Tree")

_AXIS = "batch"
WHOLE, DIVIDED = PartitionSpec(), PartitionSpec(_AXIS)
"""Each device has all of an array, or its own share of the first axis."""
STEPS_AHEAD = 4
"""How far the host may run ahead of the devices: enough to keep them busy, yet quick to stop."""


class DeviceMesh:
    """The devices, in any number of processes; with none, the default device.

    Every process holds the same NumPy arrays, and makes the same calls in the same order.
    """

    def __init__(self, devices: Sequence[jax.Device] = ()) -> None:
        self.devices, self.count = list(devices), max(len(devices), 1)
        self.processes = len({device.process_index for device in devices}) or 1
        self._mesh = Mesh(np.array(devices), (_AXIS,)) if self.count > 1 else None

    def copy(self, tree: Tree) -> Tree:
        """Give every device the whole of each array."""
        return self._place(tree, WHOLE)

    def divide(self, tree: Tree) -> Tree:
        """Give each device its share of each array."""
        return self._place(tree, DIVIDED)

    def _place(self, tree: Tree, spec: PartitionSpec) -> Tree:
        if self._mesh is None:
            return tree
        sharding = NamedSharding(self._mesh, spec)

        def place(leaf: jax.Array) -> jax.Array:
            if is_key(leaf):
                data = place(jax.random.key_data(leaf))
                return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
            array = np.asarray(leaf)
            return jax.make_array_from_callback(array.shape, sharding, lambda at: array[at].copy())

        return jax.tree.map(place, tree)

    def on_each(self, function: Callable[..., Any], takes: Any, gives: Any) -> Callable[..., Any]:
        """``function`` run by each device. ``takes`` and ``gives`` say what is divided."""
        if self._mesh is None:
            return function
        # The kernel's custom derivative cannot say which of its results vary between devices.
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=takes, out_specs=gives, check_vma=False
        )

    def total(self, tree: Tree) -> Tree:
        """Inside ``on_each``: the sum over the devices, in a single exchange."""
        if self._mesh is None:
            return tree
        flat, unflatten = ravel_pytree(tree)
        return unflatten(jax.lax.psum(flat, _AXIS))

    def joined(self, tree: Tree) -> Tree:
        """Inside ``on_each``: all the devices' shares."""
        return tree if self._mesh is None else jax.lax.all_gather(tree, _AXIS, tiled=True)

    @functools.cached_property
    def gather(self) -> Callable[[Any], Any]:
        """The inverse of ``divide``: arrays that every process can read."""
        if self._mesh is None:
            return lambda tree: tree
        return jax.jit(self.on_each(self.joined, DIVIDED, WHOLE))
