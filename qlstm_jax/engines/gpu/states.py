"""State vectors in a block's shared memory: their code, their room, and a launch on samples.

A call of a circuit needs 16 bytes an amplitude, for the state and its gradient, and 8 for each of
its program's registers. That allows 11 qubits on a T4, 12 on an L4, and 13 on an A100 or an H100.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float

from qlstm_jax.engines.gpu.launch import Kernel, launch
from qlstm_jax.engines.gpu.sizes import GROUPS, Sizes, text
from qlstm_jax.engines.gpu.tables import Tables, tables_of
from qlstm_jax.engines.library import Form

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
        return tables_of(self.form._replace(shots=0))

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


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def samples(
    form: Form,
    inputs: Float[Array, "copies batch inputs"],
    parameters: Float[Array, "copies parameters"],
) -> Float[Array, "copies batch outputs"]:
    """The program's outputs, in one launch each way."""
    return _forward(form, inputs, parameters)[0]


def _grid(form: Form, inputs: Array) -> tuple[int, int]:
    copies, batch, _ = inputs.shape
    return kernel(form).sizes.blocks(math.ceil(batch / _on_samples(form).number)), copies


def _forward(form: Form, inputs: Array, parameters: Array) -> Any:
    (copies, batch, _), given = inputs.shape, (inputs, parameters)
    shape = copies, batch, _on_samples(form).outputs
    return launch(kernel(form), "forward", _grid(form, inputs), [batch], given, [shape])[0], given


def _back(form: Form, given: tuple[Array, Array], doutputs: Array) -> tuple[Array, Array]:
    (inputs, parameters), grid = given, _grid(form, given[0])
    shapes = [inputs.shape, (*grid, _on_samples(form).number, parameters.shape[1])]
    dinputs, shares = launch(
        kernel(form), "backward", grid, [inputs.shape[1]], [*given, doutputs], shapes
    )
    return dinputs, shares.sum(axis=(0, 2))


samples.defvjp(_forward, _back)
