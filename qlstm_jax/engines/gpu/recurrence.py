"""The time loop as one launch each way, for all passes. See ``kernels/recurrence.cu``."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from qlstm_jax.engines.features import terms
from qlstm_jax.engines.fused import Spans
from qlstm_jax.engines.gpu import states, writer
from qlstm_jax.engines.gpu.launch import Kernel, Sequences, launch, require_shapes
from qlstm_jax.engines.gpu.sizes import GROUPS, Sizes, polynomial, text
from qlstm_jax.engines.gpu.tables import tables_of
from qlstm_jax.engines.library import Form
from qlstm_jax.engines.steps.gradient import DRIVE, OUT
from qlstm_jax.engines.steps.program import Arrays, Plan, Program

WIDE_FROM = 1
_MOST_NARROW, _MOST_QUARTETS = 128, 8
_MOST_SUMMED = 10240
"""The polynomials' gradients that ``CircuitsBack`` may keep in shared memory."""


def objection(program: Program) -> str | None:
    """Why the step is too large for a block's registers, or None."""
    if len(writer.quartets(program)) > _MOST_QUARTETS:
        return f"the GPU kernel runs at most {_MOST_QUARTETS} groups of {GROUPS} circuits in a step"
    vectors = (one for one in program.forward.nodes() if not one.wide and one.op != "weights")
    if (size := max((one.size for one in vectors), default=0)) > _MOST_NARROW:
        return f"the step moves or mixes {size} numbers, and a GPU's thread holds {_MOST_NARROW}"
    return None


def numbers_shapes(program: Program, forms: Sequence[Form]) -> list[tuple[int, ...]]:
    """For each bank, that of its calls' coefficients, or of their programs' parameters."""
    shapes: dict[int, tuple[int, ...]] = {}
    for bank, first, calls, _, outputs in sorted(writer.quartets(program)):
        form = forms[bank]
        gated = form.constants is not None
        each = (tables_of(form).parameters,) if gated else (terms(form.codes), outputs)
        shapes[bank] = first + calls, *each
    return list(shapes.values())


@functools.lru_cache(maxsize=64)
def kernel(program: Program, forms: tuple[Form, ...]) -> Kernel:
    """The code for a step whose banks have these circuits, with any number of shots."""
    quartets, width = writer.quartets(program), max(program.width, 1)
    wide, narrow = program.weights
    gated = {
        q: states.Calls(forms[q.bank], q.first, q.calls, q.outputs)
        for q in quartets
        if forms[q.bank].constants is not None
    }
    each = [math.prod(shape[1:]) for shape in numbers_shapes(program, forms)]
    counts = [(q.calls if q in gated else GROUPS) * each[q.bank] for q in quartets]
    teamed = max((calls.threads for calls in gated.values()), default=None)
    sizes = Sizes(width, max(wide // width, 8), wide + narrow + sum(counts), teamed)
    codes, shared = states.sources([*gated.values()], sizes.threads)
    gates = dict(zip(gated, codes, strict=True))
    # A bank with shots has their number and its outcomes' values among the kernel's `values`.
    values = {q.bank: 1 + c.tables.outcomes * c.outputs for q, c in gated.items() if c.form.shots}

    parts = [sizes.source(), text("vectors.cuh", ROWS=wide // width, NARROW=narrow)]
    for number, q in enumerate(quartets):
        if q in gated:
            own = [gates[q], text("statevector_calls.cuh")]
        else:
            own = [polynomial(forms[q.bank].codes, q.outputs, len(quartets)), text("calls.cuh")]
        earlier = [size for bank, size in values.items() if bank < q.bank]
        own += [f"constexpr int kBefore = {sum(counts[:number])};"]
        own += [f"constexpr int kKey = {len(earlier)}, kValues = {sum(earlier)};"]
        parts += [f"namespace q{number} {{", *own, "}"]
    parts += [f"constexpr int kCoefficients = {sum(counts)};", '#line 1 "step"']
    parts += [writer.write(program)]
    parts += [text("recurrence.cu", DRIVE=program.widths[DRIVE], OUT=program.widths[OUT])]
    turns = sum(one.op == "turn" for one in program.backward.nodes() + program.forward.nodes())
    polynomials = sum(count for q, count in zip(quartets, counts, strict=True) if q not in gated)
    declared = 4 * (2 * sizes.threads + turns * _MOST_NARROW + min(polynomials, _MOST_SUMMED))
    return Kernel(sizes, "\n".join(parts), shared, declared)


def walk(
    plan: Plan,
    backward: bool,
    spans: Spans,
    shots: list[tuple[Array, ...]],
    arrays: Arrays,
    shapes: list[tuple[int, int]],
) -> Arrays:
    """See `FusedLoop.walk`."""
    program, passes, batch = plan.program, len(arrays.carry), len(spans.lengths)
    code = kernel(program, tuple(form._replace(shots=min(form.shots, 1)) for form in plan.forms))
    (wide, narrow), width, quartets = program.weights, code.sizes.width, writer.quartets(program)
    carried = (program.backward if backward else program.forward).carried
    require_shapes(
        starts=(spans.starts, (batch,)),
        carry=(arrays.carry, (passes, batch, carried)),
        weights=(arrays.weights, (passes, wide + narrow)),
    )
    if not backward:
        require_shapes(rows=(arrays.rows[0], (len(spans.real), passes * program.widths[DRIVE])))
    for numbers, shape in zip(arrays.numbers, numbers_shapes(program, plan.forms), strict=True):
        require_shapes(coefficients=(numbers, (passes, *shape)))

    def laid_out(weights: Array, numbers: Sequence[Array]) -> list[Array]:
        rows = code.sizes.widen(weights[:, :wide].reshape(passes, wide // width, width))
        coefficients = [weights[:, :0]]
        for q in quartets:
            own = numbers[q.bank][:, q.first : q.first + q.calls]
            if plan.forms[q.bank].constants is None:  # as [terms, groups, outputs]
                own = jnp.pad(own.swapaxes(1, 2), ((0, 0), (0, 0), (0, GROUPS - q.calls), (0, 0)))
            coefficients.append(jax.lax.collapse(own, 1))
        return [
            jnp.hstack([jax.lax.collapse(rows, 1), weights[:, wide:]]),
            jnp.hstack(coefficients),
        ]

    weights, undo = jax.vjp(laid_out, arrays.weights, arrays.numbers)
    shares = [(code.sizes.blocks(batch), *array.shape) for array in weights] if backward else []
    sequences = Sequences.of(spans)
    last, *results = launch(
        code,
        "backward" if backward else "forward",
        (code.sizes.blocks(batch), passes),
        [plan.reversed, shapes[0][0] > 0, *sequences.counts],
        [*sequences, *_shot_operands(plan.forms, shots), arrays.carry, *weights, *arrays.rows],
        [arrays.carry.shape, *shapes, *shares],
    )
    if not backward:
        return arrays._replace(carry=last, rows=results)
    dweights, dnumbers = undo([share.sum(axis=0) for share in results[1:]])
    return Arrays(last, dweights, dnumbers, results[:1])


def _shot_operands(forms: Sequence[Form], shots: list[tuple[Array, ...]]) -> list[Array]:
    """The keys as [banks, passes, batch, 2], and each bank's number of shots before its values."""
    drawn = [(form.shots, own) for form, own in zip(forms, shots, strict=True) if own]
    if not drawn:
        return [jnp.zeros(0, jnp.int32), jnp.zeros(0, jnp.float32)]
    values = [jnp.append(jnp.float32(count), table) for count, (_, table) in drawn]
    return [jnp.stack([keys for _, (keys, _) in drawn]), jnp.concatenate(values)]
