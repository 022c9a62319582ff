"""The sizes that a kernel is compiled for, and how its threads share them."""

import math
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from qlstm_jax.engines.features import Codes

_KERNELS = Path(__file__).with_name("kernels")
_FORMULAS = (f"../../formulas/{name}.h" for name in ("codes", "features", "gates", "binomial"))
_SHARED = ("scalars.cuh", *_FORMULAS, "gates.cuh")
GROUPS = 4
"""The circuits that a warp evaluates at once: a cell's gates, or four tokens' attention scores."""

_MOST_WARPS = 8  # 256 threads of 255 registers fill a block's register file
# Counts of a thread's wide weights. On the way back, each has a register for its gradient too.
_BEST_HELD, _MOST_HELD = 40, 72
_MOST_BLOCKS = 2048
_MOST_SHARES = 2**23  # the numbers in all the blocks' shares of the gradients


class Sizes(NamedTuple):
    """Those of a block, for a state of this ``width``."""

    width: int
    kept: int
    """How many numbers a thread keeps for each of its units, other than gradients."""
    share: int
    """About how many gradients a block sums."""
    teamed: int | None = None
    """If it has state vectors, the threads that they could keep busy."""

    @property
    def threads(self) -> int:
        """The threads of a block. Each further warp repeats the polynomials, so there are few."""
        units = max(_BEST_HELD // self.kept, 1)
        warps = math.ceil(self.width / (32 * units))
        if self.teamed is not None:  # teams divide a power of two
            warps = 1 << (max(warps, self.teamed // 32) - 1).bit_length()
        return 32 * min(warps, _MOST_WARPS)

    @property
    def units(self) -> int:
        """How many hidden units each thread has."""
        return math.ceil(self.width / self.threads)

    def blocks(self, batch: int) -> int:
        """The blocks that share a batch. It depends on no card, so neither does a sum's order."""
        return min(max(batch, 1), _MOST_BLOCKS, max(_MOST_SHARES // max(self.share, 1), 32))

    def widen(self, rows: Float[Array, "... width"]) -> Float[Array, "... units*threads"]:
        """Wide weights, with zeros for the units that threads have to spare."""
        return jnp.pad(
            rows, [(0, 0)] * (rows.ndim - 1) + [(0, self.units * self.threads - self.width)]
        )

    def source(self) -> str:
        """The text that every kernel begins with."""
        held = int(self.kept * self.units <= _MOST_HELD)
        macros = {"WIDTH": self.width, "WARPS": self.threads // 32, "UNITS": self.units}
        return "\n".join([text("block.cuh", **macros, HELD=held), *map(text, _SHARED)])


def text(name: str, **macros: object) -> str:
    """A file of ``kernels/``, under these values of its macros."""
    lines = [f"#undef QLSTM_{key}\n#define QLSTM_{key} {value}" for key, value in macros.items()]
    return "\n".join([*lines, f'#line 1 "{name}"', (_KERNELS / name).read_text(encoding="utf-8")])


def polynomial(codes: Codes, outputs: int, among: int = 1) -> str:
    """A circuit's code, where so many such share a thread's registers and a block's memory."""
    listed = ", ".join(map(str, codes))
    return text("polynomial.cuh", INPUTS=len(codes), OUTPUTS=outputs, CODES=listed, AMONG=among)
