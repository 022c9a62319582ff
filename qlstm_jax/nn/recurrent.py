"""Recurrent layers: any cell over whole sequences, and our own three."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.nnx.nn.recurrent import flip_sequences
from jaxtyping import Array, Float, Int

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.circuit import require_positive
from qlstm_jax.circuits.values import while_tracing
from qlstm_jax.engines.choice import Choice
from qlstm_jax.errors import InputError
from qlstm_jax.nn import loop
from qlstm_jax.nn.cells import Cell, ChenCell, QGRUCell, QLSTMCell
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.loop.scan import Inputs, drawing_from, keep
from qlstm_jax.nn.loop.step import call, check_cell
from qlstm_jax.nn.quantum import as_features
from qlstm_jax.settings import Gradient, Share


class RNN(nnx.Module):
    """Any Flax cell over whole sequences. It is made and called as ``nnx.RNN`` is.

    It traces the cell's step, moves what it can out of the time loop, and runs the rest in one
    kernel each way. A step that no kernel takes runs as a scan, and `explain` says why.

    Outputs past a sequence's length are zero, and its final carry is the one at its last real step.
    Under ``jit``, where they cannot be checked, lengths are clipped to the time axis. Every
    derivative exists, but the kernels' speed is for the first in reverse mode. Your own cell is
    fused only for inputs with one batch axis. With ``state_axes`` or ``broadcast_rngs``,
    ``nnx.RNN`` itself runs the loop.

    >>> import jax.numpy as jnp
    >>> from flax import nnx
    >>> import qlstm_jax as qj
    >>> rnn = qj.RNN(nnx.GRUCell(3, 8, rngs=nnx.Rngs(0)))
    >>> rnn(jnp.ones((2, 10, 3))).shape, rnn.explain(batch=2, steps=10).name
    ((2, 10, 8), 'cpu_kernel')
    """

    def __init__(
        self,
        cell: Any,
        *,
        time_major: bool = False,
        return_carry: bool = False,
        reverse: bool = False,
        keep_order: bool = False,
        unroll: int | None = None,
        state_axes: Any = None,
        broadcast_rngs: Any = None,
        rngs: nnx.Rngs | bool = True,
    ) -> None:
        check_cell(cell)
        self.cell = cell
        self.time_major, self.return_carry = time_major, return_carry
        self.reverse, self.keep_order, self.unroll = reverse, keep_order, unroll
        self.state_axes, self.broadcast_rngs = state_axes, broadcast_rngs
        if rngs is not False:
            self.rngs = nnx.RNN(cell, rngs=rngs).rngs

    def explain(self, batch: int, steps: int, features: int | tuple[int, ...] = 0) -> Choice:
        """The engine that runs ``batch`` sequences of ``steps`` steps, and why.

        ``features`` is the size of one input, which is needed if the cell has no ``in_features``.
        """
        require_positive(batch=batch, steps=steps)
        if not (features := features or getattr(self.cell, "in_features", 0)):
            raise InputError(
                f"{type(self.cell).__name__} has no in_features, so give explain the size of one "
                "input, as features="
            )
        copy = nnx.clone(self)
        x = copy._inputs(jnp.zeros((batch, *np.atleast_1d(features)), jnp.float32))
        return loop.explain(copy.cell, copy._first_carry(x.shape, x, None), x, steps, "auto")

    def _inputs(self, inputs: Any) -> Array:
        if isinstance(self.cell, Cell):
            return as_features(self, inputs, self.cell.in_features)
        return jnp.asarray(inputs)

    def _first_carry(self, shape: tuple[int, ...], x: Array, rngs: Any) -> Any:
        if isinstance(self.cell, Cell) or not isinstance(rngs, nnx.Rngs | nnx.RngStream):
            rngs = getattr(self, "rngs", None)
        elif isinstance(rngs, nnx.Rngs):
            rngs = rngs.carry.fork() if "carry" in rngs or "default" in rngs else None
        return loop.widened(self.cell.initialize_carry(shape, rngs), self.cell, x)

    def __call__(
        self,
        inputs: Float[Array, "*batch time in"],
        *,
        initial_carry: Any = None,
        seq_lengths: Int[Array, "*batch"] | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        rngs: Any = None,
    ) -> Any:
        """The outputs, or with ``return_carry``, ``(carry, outputs)``, as from ``nnx.RNN``.

        With shots, ``rngs`` is as for `QuantumLayer`.
        """
        return_carry = self.return_carry if return_carry is None else return_carry
        time_major = self.time_major if time_major is None else time_major
        reverse = self.reverse if reverse is None else reverse
        keep_order = self.keep_order if keep_order is None else keep_order

        x = self._inputs(inputs)
        if (axis := x.ndim - 1 - self.cell.num_feature_axes) < 0:
            raise InputError(f"the inputs have shape {x.shape}; give [batch, time, features]")
        x = jnp.moveaxis(x, 0, axis) if time_major else x
        leading, time, features = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        x = x.reshape(math.prod(leading), time, *features)
        layout = Layout.padded(_lengths(seq_lengths, leading, time), time)
        if initial_carry is None:
            first = self._first_carry((*leading, *features), x, rngs)
        elif isinstance(self.cell, Cell):
            first = _like(initial_carry, self._carry_shapes((*leading, *features), x))
        else:
            first = loop.widened(initial_carry, self.cell, x)
        if return_carry and seq_lengths is not None:
            self._require_batch_first(leading, x)
        flat = _FlatBatch(self.cell, leading, first)
        # Only of our own cells is it known that several batch axes mean the same as one.
        cell = self.cell if len(leading) == 1 or isinstance(self.cell, Cell) else flat
        reading = loop.Reading(cell, flat.flattened(first), reverse)
        last, y = self._run(reading, x, layout, seq_lengths is not None, rngs)

        def laid_out(y: Array) -> Array:
            if reverse and not keep_order and time:
                y = flip_sequences(y, layout.lengths, num_batch_dims=1, time_major=False)
            y = y.reshape(*leading, *y.shape[1:])
            return jnp.moveaxis(y, axis, 0) if time_major else y

        y = jax.tree.map(laid_out, y)
        return (flat.restored(last), y) if return_carry else y

    def _carry_shapes(self, shape: tuple[int, ...], x: Array) -> Any:
        return jax.eval_shape(lambda: nnx.clone(self)._first_carry(shape, x, None))

    def _require_batch_first(self, leading: tuple[int, ...], x: Array) -> None:
        other = tuple(size + 1 for size in leading)
        parts = jax.tree.leaves(self._carry_shapes((*other, *x.shape[2:]), x))
        if any(part.shape[: len(other)] != other for part in parts):
            raise InputError(
                f"{type(self.cell).__name__}'s carry has a part whose first axis is not the batch, "
                "so it has no value at each sequence's own end; in initialize_carry, start each "
                "shape with *input_shape[:-1], or leave out return_carry or seq_lengths"
            )

    def _run(self, reading: loop.Reading, x: Array, layout: Layout, padded: bool, rngs: Any) -> Any:
        if self.state_axes is None and self.broadcast_rngs is None:
            (last,), y = loop.run_cells(
                [reading], Inputs(x), layout, unroll=self.unroll, rngs=rngs, raw_padding=padded
            )
            return last, y
        options = {"state_axes": self.state_axes, "broadcast_rngs": self.broadcast_rngs}
        with drawing_from(rngs, reading.cell) as cell:
            flax = nnx.RNN(cell, reverse=reading.reverse, keep_order=True, **options)
            lengths = layout.lengths if padded else None
            last, y = flax(x, initial_carry=reading.first, seq_lengths=lengths, return_carry=True)
        zeros = jax.tree.map(jnp.zeros_like, y)
        return keep(layout.lengths > 0, last, reading.first), keep(layout.real, y, zeros)


class _FlatBatch(nnx.Module):
    """A cell that sees the caller's batch axes, however many, where the loop has exactly one."""

    def __init__(self, cell: Any, leading: tuple[int, ...], carry: Any) -> None:
        self.cell, self.leading = cell, leading
        self.num_feature_axes = cell.num_feature_axes
        self.shapes = tuple(part.shape for part in jax.tree.leaves(carry))

    def flattened(self, tree: Any) -> Any:
        def one(array: Array) -> Array:
            if array.shape[: len(self.leading)] != self.leading:
                return array
            return array.reshape(math.prod(self.leading), *array.shape[len(self.leading) :])

        return jax.tree.map(one, tree)

    def restored(self, carry: Any) -> Any:
        parts, structure = jax.tree.flatten(carry)
        return jax.tree.unflatten(structure, map(jnp.reshape, parts, self.shapes))

    def __call__(self, carry: Any, x: Array) -> Any:
        x = x.reshape(*self.leading, *x.shape[1:])
        return self.flattened(call(self.cell, self.restored(carry), x))


class _Layer(RNN):
    _cell_type: ClassVar[Any]

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        circuit: Circuit,
        engine: str = "auto",
        *,
        share: Share = "none",
        shots: int | None = None,
        gradient: Gradient = "exact",
        time_major: bool = False,
        return_carry: bool = False,
        reverse: bool = False,
        keep_order: bool = False,
        unroll: int | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        sizes = in_features, hidden_features
        super().__init__(
            self._cell_type(
                *sizes, circuit, engine, share=share, shots=shots, gradient=gradient, rngs=rngs
            ),
            time_major=time_major,
            return_carry=return_carry,
            reverse=reverse,
            keep_order=keep_order,
            unroll=unroll,
            rngs=False,
        )


def _lengths(seq_lengths: Any, leading: tuple[int, ...], time: int) -> Int[Array, " batch"]:
    if seq_lengths is None:
        return jnp.full(math.prod(leading), time)
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(seq_lengths))
    lengths = jnp.asarray(seq_lengths) if traced else np.asarray(seq_lengths)
    if lengths.shape != leading or not jnp.issubdtype(lengths.dtype, jnp.integer):
        raise InputError(
            f"seq_lengths is {lengths.dtype} of shape {lengths.shape}; "
            f"give one whole number for each sequence, in shape {leading}"
        )
    if not traced and lengths.size and not 0 <= lengths.min() <= lengths.max() <= time:
        raise InputError(
            f"seq_lengths runs from {lengths.min()} to {lengths.max()}; "
            f"each must be from 0 to the {time} steps that the inputs have"
        )
    return jnp.clip(jnp.asarray(lengths, jnp.int32).reshape(-1), 0, time)


def _like(carry: Any, zeros: Any) -> Any:
    expected, structure = jax.tree.flatten(zeros)
    given = [jnp.asarray(array) for array in jax.tree.leaves(carry)]
    if [a.shape for a in given] != [a.shape for a in expected]:
        raise InputError(
            f"initial_carry has shapes {[a.shape for a in given]}; these inputs need "
            f"{[a.shape for a in expected]}, as cell.initialize_carry gives"
        )
    return jax.tree.unflatten(
        structure, [a.astype(b.dtype) for a, b in zip(given, expected, strict=True)]
    )


class QLSTM(_Layer):
    """A `QLSTMCell` over whole sequences, from ``[batch, time, in]`` to ``[batch, time, hidden]``.

    It is an `RNN`, so it takes ``nnx.RNN``'s keywords and works under ``nnx.Bidirectional``.
    Outputs past a sequence's length are zero. ``cell`` holds the weights.
    ``shots`` and ``gradient`` are as for `QuantumLayer`.

    >>> import jax.numpy as jnp
    >>> from flax import nnx
    >>> import qlstm_jax as qj
    >>> rnn = qj.QLSTM(3, 8, qj.circuits.chain(2), rngs=nnx.Rngs(0))
    >>> y = rnn(jnp.ones((2, 10, 3)), seq_lengths=jnp.array([10, 4]))
    >>> y.shape, bool(y[1, 4:].any())
    ((2, 10, 8), False)
    """

    _cell_type = QLSTMCell


class QGRU(_Layer):
    """A `QGRUCell` over whole sequences, used as `QLSTM` is.

    >>> from flax import nnx
    >>> import qlstm_jax as qj
    >>> qj.QGRU(3, 8, qj.circuits.chain(2), rngs=nnx.Rngs(0)).explain(batch=64, steps=100).name
    'cpu_kernel'
    """

    _cell_type = QGRUCell


class ChenQLSTM(_Layer):
    """A `ChenCell` over whole sequences, used as `QLSTM` is. The output has one entry a qubit.

    >>> from flax import nnx
    >>> import qlstm_jax as qj
    >>> qj.ChenQLSTM(1, 3, qj.circuits.chen(4, 2), rngs=nnx.Rngs(0)).cell.out_features
    4
    """

    _cell_type = ChenCell


def choose_engine(
    circuit: Circuit, engine: str = "auto", *, batch: int = 64, steps: int = 64, dtype: Any = None
) -> Choice:
    """The engine that a `QLSTM` would run this circuit on, on the default device, and why.

    ``auto`` is the fastest exact engine for ``batch`` sequences of ``steps`` steps, in ``dtype``:
    float32, float64, or by default JAX's present float type. A named engine that cannot be exact,
    or work that cannot fit in memory, raises `InputError`. The result has a ``name`` and a
    ``reason``.

    >>> import qlstm_jax as qj
    >>> qj.choose_engine(qj.circuits.strong(n_qubits=8)).name
    'statevector'
    """
    require_positive(batch=batch, steps=steps)
    dtype = jnp.result_type(float) if dtype is None else dtype
    if dtype not in ("float32", "float64", jnp.float32, jnp.float64):
        raise InputError(f"dtype={dtype!r}: give float32 or float64")
    with jax.enable_x64(jnp.dtype(dtype) == jnp.float64):
        return while_tracing(
            lambda: QLSTM(1, 32, circuit, engine, rngs=nnx.Rngs(0)).explain(batch, steps)
        )
