"""State vectors in a block's shared memory: their code, their room, and a launch on samples.

A call of a circuit needs 16 bytes an amplitude, for the state and its gradient, and 8 for each of
its program's registers. That allows 11 qubits on a T4, 12 on an L4, and 13 on an A100 or an H100.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxtyping import Array, Float

from qlstm_jax.engines.gpu.launch import Kernel, launch
from qlstm_jax.engines.gpu.sizes import GROUPS, Sizes, text
from qlstm_jax.engines.gpu.tables import Tables, tables_of
from qlstm_jax.engines.library import Form
from qlstm_jax.engines.twins import with_pullback

_AMPLITUDES = 2048
"""Teams work side by side while their states have no more than this, which any card holds."""
_EACH = 8
"""The amplitudes of one item in a sweep."""


class Calls(NamedTuple):
    """Up to four calls of a circuit. With shots, ``outputs`` counts the means that are taken."""

    form: Form
    first: int
    number: int
    outputs: int

    @property
    def tables(self) -> Tables:
        return tables_of(self.form)

    @property
    def teams(self) -> int:
        """How many calls run side by side: a power of two."""
        wanted = 1 << (self.number - 1).bit_length()
        return min(wanted, max(_AMPLITUDES >> self.tables.bits, 1))

    @property
    def threads(self) -> int:
        """As many as a sweep can keep busy."""
        return self.teams * 2**self.tables.bits // _EACH

    @property
    def sums(self) -> int:
        """How many sums over its threads a team takes at once."""
        summed = self.form.shots or not self.tables.outcomes
        return max(self.tables.sums, self.outputs if summed else 0)

    def own_floats(self, threads: int) -> int:
        """Its registers with their gradients, its results, and its warps' shares of the sums."""
        shares = self.sums * max(threads // 32, self.teams)
        return self.number * (2 * self.tables.registers + self.outputs) + shares


def sources(circuits: Sequence[Calls], threads: int) -> tuple[list[str], int]:
    """Each one's code in a block of so many threads, and the bytes of memory that they share."""
    floats = max((4 * calls.teams << calls.tables.bits for calls in circuits), default=0)
    texts = []
    for calls in circuits:
        tables = calls.tables.source(
            Calls=calls.number,
            FirstCall=calls.first,
            Teams=calls.teams,
            Outputs=calls.outputs,
            HasShots=calls.form.shots > 0,
            Sums=calls.sums,
            Own=floats,
            StatesLast=len(circuits) == 1 and calls.teams >= calls.number,
        )
        texts.append(f"{tables}\n{text('statevector.cuh', TERMS=' '.join(calls.tables.terms))}")
        floats += calls.own_floats(threads)
    return texts, 4 * floats


def _on_samples(form: Form) -> Calls:
    calls = Calls(form, 0, GROUPS, tables_of(form).outputs)
    return calls._replace(number=calls.teams)


@functools.lru_cache(maxsize=64)
def kernel(form: Form) -> Kernel:
    """The code of ``kernels/samples.cu`` for this program."""
    calls = _on_samples(form)
    sizes = Sizes(1, 1, calls.number * calls.tables.parameters, calls.threads)
    (code,), shared = sources([calls], sizes.threads)
    return Kernel(sizes, "\n".join([sizes.source(), code, text("samples.cu")]), shared)


def samples(
    form: Form,
    inputs: Float[Array, "copies batch inputs"],
    parameters: Float[Array, "copies parameters"],
) -> Float[Array, "copies batch outputs"]:
    """The program's outputs, in one launch each way."""
    code, calls, (copies, batch, _) = kernel(form), _on_samples(form), inputs.shape
    grid = code.sizes.blocks(math.ceil(batch / calls.number)), copies

    def forward(*given: Array) -> Any:
        (outputs,) = launch(code, "forward", grid, [batch], given, [(copies, batch, calls.outputs)])
        return outputs, given

    def backward(given: Any, doutputs: Array) -> tuple[Array, Array]:
        shapes = [given[0].shape, (*grid, calls.number, calls.tables.parameters)]
        dinputs, shares = launch(code, "backward", grid, [batch], [*given, doutputs], shapes)
        return dinputs, shares.sum(axis=(0, 2))

    return with_pullback(forward, backward, inputs, parameters)
