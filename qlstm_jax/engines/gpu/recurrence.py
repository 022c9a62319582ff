"""The time loop as one launch each way, for all passes. See ``kernels/recurrence.cu``."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from qlstm_jax.engines.features import Codes, terms
from qlstm_jax.engines.fused import Spans
from qlstm_jax.engines.gpu import writer
from qlstm_jax.engines.gpu.launch import Kernel, Sequences, launch, require_shapes
from qlstm_jax.engines.gpu.sizes import GROUPS, Sizes, polynomial, text
from qlstm_jax.engines.steps.gradient import DRIVE, OUT
from qlstm_jax.engines.steps.program import Arrays, Plan, Program

WIDE_FROM = 1
_MOST_NARROW, _MOST_QUARTETS = 128, 8


def objection(program: Program) -> str | None:
    """Why the step is too large for a block's registers, or None."""
    if len(writer.quartets(program)) > _MOST_QUARTETS:
        return f"the GPU kernel runs at most {_MOST_QUARTETS} groups of {GROUPS} circuits in a step"
    vectors = (one for one in program.forward.nodes() if not one.wide and one.op != "weights")
    if (size := max((one.size for one in vectors), default=0)) > _MOST_NARROW:
        return f"the step moves or mixes {size} numbers, and a GPU's thread holds {_MOST_NARROW}"
    return None


@functools.lru_cache(maxsize=64)
def kernel(program: Program, codes: tuple[Codes, ...]) -> Kernel:
    """The code for a step whose banks have these features."""
    quartets, width, (wide, narrow) = (
        writer.quartets(program),
        max(program.width, 1),
        program.weights,
    )
    counts = [GROUPS * terms(codes[q.bank]) * q.outputs for q in quartets]
    sizes = Sizes(width, max(wide // width, 8), wide + narrow + sum(counts))
    parts = [sizes.source(), text("vectors.cuh", ROWS=wide // width, NARROW=narrow)]
    for number, quartet in enumerate(quartets):
        parts += [
            f"namespace q{number} {{",
            polynomial(codes[quartet.bank], quartet.outputs, len(quartets)),
            text("calls.cuh"),
            f"}}\nconstexpr int kBefore{number} = {sum(counts[:number])};",
        ]
    parts += [
        f"constexpr int kCoefficients = {sum(counts)};",
        '#line 1 "step"',
        writer.write(program),
    ]
    parts += [text("recurrence.cu", DRIVE=program.widths[DRIVE], OUT=program.widths[OUT])]
    return Kernel(sizes, "\n".join(parts))


def walk(
    plan: Plan,
    backward: bool,
    spans: Spans,
    shots: list[tuple[Array, ...]],
    arrays: Arrays,
    shapes: list[tuple[int, int]],
) -> Arrays:
    """See `FusedLoop.walk`."""
    assert not any(shots)
    program, passes, batch = plan.program, len(arrays.carry), len(spans.lengths)
    code = kernel(program, tuple(form.codes for form in plan.forms))
    (wide, narrow), width, quartets = program.weights, code.sizes.width, writer.quartets(program)
    carried = (program.backward if backward else program.forward).carried
    require_shapes(
        starts=(spans.starts, (batch,)),
        carry=(arrays.carry, (passes, batch, carried)),
        weights=(arrays.weights, (passes, wide + narrow)),
    )
    if not backward:
        require_shapes(rows=(arrays.rows[0], (len(spans.real), passes * program.widths[DRIVE])))
    for q in quartets:
        calls = max(other.first + other.calls for other in quartets if other.bank == q.bank)
        shape = passes, calls, terms(plan.forms[q.bank].codes), q.outputs
        require_shapes(coefficients=(arrays.numbers[q.bank], shape))

    def laid_out(weights: Array, numbers: Sequence[Array]) -> list[Array]:
        rows = code.sizes.widen(weights[:, :wide].reshape(passes, wide // width, width))
        coefficients = [weights[:, :0]]
        for q in quartets:  # as [terms, groups, outputs]
            own = numbers[q.bank][:, q.first : q.first + q.calls].swapaxes(1, 2)
            spare = (0, 0), (0, 0), (0, GROUPS - q.calls), (0, 0)
            coefficients.append(jax.lax.collapse(jnp.pad(own, spare), 1))
        return [
            jnp.hstack([jax.lax.collapse(rows, 1), weights[:, wide:]]),
            jnp.hstack(coefficients),
        ]

    weights, undo = jax.vjp(laid_out, arrays.weights, arrays.numbers)
    shares = [(code.sizes.blocks(batch), *array.shape) for array in weights] * backward
    last, *results = launch(
        code,
        "backward" if backward else "forward",
        Sequences.of(spans),
        [arrays.carry, *weights, *arrays.rows],
        [arrays.carry.shape, *shapes, *shares],
        passes=passes,
        numbers=[plan.reversed, shapes[0][0] > 0],
    )
    if not backward:
        return arrays._replace(carry=last, rows=results)
    dweights, dnumbers = undo([share.sum(axis=0) for share in results[1:]])
    return Arrays(last, dweights, dnumbers, results[:1])
