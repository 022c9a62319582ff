"""A batch's arrays as one, because each transfer to a GPU costs far more than its bytes do."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import UInt32

from qlstm_jax.engines.machine import hardware


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bundle:
    """``contents`` gives each array's type, and shape within a part."""

    words: UInt32[np.ndarray, "parts words"]
    contents: tuple[tuple[np.dtype, tuple[int, ...]], ...] = field(metadata={"static": True})
    structure: Any = field(metadata={"static": True})


def _carrier(dtype: np.dtype) -> np.dtype:
    """A type of whole words that holds every value of this one."""
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32 if dtype.kind == "f" else np.int32)


def bundled(batch: Any) -> Bundle:
    """The arrays, in the types that JAX would give them."""
    arrays, structure = jax.tree.flatten(batch)
    contents = tuple((jax.dtypes.canonicalize_dtype(a.dtype), a.shape[1:]) for a in arrays)
    rows = map(np.ascontiguousarray, arrays, (_carrier(dtype) for dtype, _ in contents))
    words = np.concatenate([row.reshape(len(row), -1).view(np.uint32) for row in rows], axis=1)
    return Bundle(words, contents, structure)


def for_transfer(batch: Any) -> Any:
    """What to hand to the default device. A CPU reads the arrays where they are."""
    return batch if hardware.platform() == "cpu" else bundled(batch)


def unbundled(given: Any) -> Any:
    """The inverse of `for_transfer`, inside a compiled program."""
    if not isinstance(given, Bundle):
        return given
    arrays, rest = [], given.words
    for dtype, shape in given.contents:
        count = math.prod(shape) * _carrier(dtype).itemsize // 4
        own, rest = rest[:, :count], rest[:, count:]
        arrays.append(own.view(_carrier(dtype)).astype(dtype).reshape(len(own), *shape))
    return jax.tree.unflatten(given.structure, arrays)
