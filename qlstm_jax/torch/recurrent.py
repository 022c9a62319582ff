"""The recurrent PyTorch modules: the Flax cells' weights as parameters, and their own time loop."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax import nnx
from jax import Array
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from qlstm_jax.circuits import Circuit, chain
from qlstm_jax.circuits.circuit import require_positive
from qlstm_jax.errors import InputError
from qlstm_jax.nn import recurrent
from qlstm_jax.nn.layout import Layout
from qlstm_jax.nn.stack import Carries, Direction, Stack
from qlstm_jax.settings import PROBABILITY, Gradient, Share
from qlstm_jax.settings.declaring import checked
from qlstm_jax.torch import bridge

State = Sequence[Tensor]
"""An LSTM's h and c, or a GRU's h alone. It is empty where the caller gave none."""

_CPU = torch.device("cpu")
_FEWEST_STEPS = 16
"""A sequence that is padded gets at least so many, unless it is a single step."""


@dataclass(frozen=True)
class _Layer:
    """One layer, in one direction or both."""

    in_features: int
    hidden: int
    circuit: Circuit
    engine: str
    share: Share
    directions: int
    shots: int | None
    gradient: Gradient
    kind: Any = recurrent.QLSTM
    time_first: bool = False
    """Whether a call has [time, batch, features]. Turning them in the program spares two copies."""

    def flax(self, seed: int = 0, time_major: bool = False) -> recurrent.RNN:
        """One direction, with new weights."""
        sizes, rngs = (self.in_features, self.hidden), nnx.Rngs(seed)
        return self.kind(
            *sizes,
            self.circuit,
            self.engine,
            share=self.share,
            shots=self.shots,
            gradient=self.gradient,
            time_major=time_major,
            rngs=rngs,
        )

    def __call__(self, *arrays: Any) -> tuple[Array, ...]:
        """From the inputs, lengths, h, c, seed and each cell's weights, to outputs and state."""
        # A single step is quicker to repeat on the way back than its parts are to hand over.
        single = arrays[0].shape[1] == 1
        return jax.checkpoint(self._run)(*arrays) if single else self._run(*arrays)

    def _run(self, *arrays: Any) -> tuple[Array, ...]:
        x, lengths, h, c, seed, *weights = arrays
        x = x.swapaxes(0, 1) if self.time_first else x
        batch, time, _ = x.shape
        graph, state = nnx.split(nnx.eval_shape(replace(self, shots=None).flax).cell)
        structure, each = jax.tree.structure(state), len(weights) // self.directions
        cells = [
            nnx.merge(graph, jax.tree.unflatten(structure, weights[first : first + each]))
            for first in range(0, len(weights), each)
        ]
        stack = Stack(
            [[Direction(cell, bool(k), self.in_features) for k, cell in enumerate(cells)]]
        )
        layout = Layout.padded(jnp.full(batch, time) if lengths is None else lengths, time)
        first: Carries = stack.initial_carry(batch)
        if h is not None:
            first = list(h if c is None else zip(c, h, strict=True))
        finals: Any
        finals, outputs = bridge.seeded(stack, self.shots, self.gradient, seed)(x, layout, first)
        outputs = outputs.swapaxes(0, 1) if self.time_first else outputs
        last = jax.tree.map(lambda *directions: jnp.stack(directions), *finals)
        return outputs, *reversed(jax.tree.leaves(last))  # Flax has c before h


def _weights(layer: recurrent.RNN) -> dict[str, Any]:
    """The cell's variables by name, in the order in which JAX flattens them."""
    return {
        ".".join(map(str, path)): x
        for path, x in nnx.to_flat_state(nnx.state(layer.cell, nnx.Not(nnx.RngState)))
    }


class _Cell(torch.nn.Module):
    """A Flax cell's weights, under the same names. Without ``bias``, the biases are fixed at 0."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], bias: bool) -> None:
        super().__init__()
        self.names = list(shapes)
        for name, shape in shapes.items():
            part, _, own = name.rpartition(".")
            if part and not hasattr(self, part):
                self.add_module(part, torch.nn.Module())
            holder, blank = self.get_submodule(part), torch.empty(shape)
            if bias or not own.endswith("bias"):
                holder.register_parameter(own, torch.nn.Parameter(blank))
            else:
                holder.register_buffer(own, blank, persistent=False)

    def weights(self) -> list[Tensor]:
        """Read as attributes, which pruning and ``functional_call`` replace."""
        return [functools.reduce(getattr, name.split("."), self) for name in self.names]  # type: ignore[misc]

    @torch.no_grad()
    def take(self, layer: recurrent.RNN) -> None:
        for ours, theirs in zip(self.weights(), _weights(layer).values(), strict=True):
            ours.copy_(torch.tensor(np.asarray(theirs.get_raw_value())))
        for name, fixed in self.named_buffers():
            if name in self.names:
                fixed.zero_()


class _Recurrent(torch.nn.Module):
    """Layers of one kind of cell. Each call reads the weights afresh."""

    _kind: ClassVar[Any] = recurrent.QLSTM

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        circuit: Circuit | None = None,
        engine: str = "auto",
        share: Share = "none",
        shots: int | None = None,
        gradient: Gradient = "exact",
    ) -> None:
        super().__init__()
        require_positive(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        if bias not in (False, True) or isinstance(batch_first, float):
            raise InputError(
                f"bias={bias!r} and batch_first={batch_first!r} must be True or False; they come "
                "after num_layers, as in nn.LSTM, so give dropout by name"
            )
        if proj_size:
            raise InputError(f"proj_size={proj_size}: the cell has no projection; leave it out")
        self.bias, self.proj_size = bool(bias), 0
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.dropout = checked("dropout", dropout, float, PROBABILITY)
        self.batch_first, self.bidirectional = bool(batch_first), bool(bidirectional)
        circuit = chain() if circuit is None else circuit
        directions = 2 if self.bidirectional else 1
        widths = [input_size] + [directions * hidden_size] * (num_layers - 1)
        self._layers = [
            _Layer(n, hidden_size, circuit, engine, share, directions, shots, gradient, self._kind)
            for n in widths
        ]
        self._shapes = bridge.Shapes(1, _FEWEST_STEPS)
        with bridge.computing_as(_CPU, torch.float32):
            blanks = [_weights(nnx.eval_shape(layer.flax)) for layer in self._layers]
        shapes = [{name: x.shape for name, x in blank.items()} for blank in blanks]
        self.cells = torch.nn.ModuleList(
            _Cell(one, self.bias) for one in shapes for _ in range(directions)
        )
        self.to(device=device, dtype=dtype).reset_parameters()

    def _each_cell(self) -> Iterator[tuple[_Layer, Any]]:
        for place, cell in enumerate(self.cells):
            yield self._layers[place // self._layers[0].directions], cell

    def reset_parameters(self) -> None:
        """Start the weights as Flax does, from a seed that PyTorch's generator draws."""
        with bridge.computing_as(_CPU, torch.float32):
            for layer, cell in self._each_cell():
                cell.take(layer.flax(int(torch.randint(2**31, (), device=_CPU))))

    def extra_repr(self) -> str:
        first = self._layers[0]
        bias = "" if self.bias else ", bias=False"
        shots = f", shots={first.shots}" if first.shots else ""
        return (
            f"{self.input_size}, {self.hidden_size}, "
            f"circuit={first.circuit.name} on {first.circuit.n_qubits} qubits, "
            f"engine={first.engine!r}, share={first.share!r}{bias}{shots}"
        )

    def _inputs(self, given: object, ranks: tuple[int, ...], axes: str, single: str) -> Tensor:
        bridge.refuse_tracing()
        x = bridge.like_weights("input", given, self._a_weight)
        if x.dim() not in ranks or x.shape[-1] != self.input_size:
            raise InputError(
                f"input has the shape {list(x.shape)}; give [{axes}{self.input_size}], or "
                f"[{single}{self.input_size}] without a batch"
            )
        return x

    @property
    def _a_weight(self) -> Any:
        return self.cells[0].readout_bias

    def _state(self, hx: Any, x: Tensor, *leading: int) -> State:
        if hx is None:
            return []
        shape = [*leading, self.hidden_size]
        if self._kind is recurrent.QGRU:
            named = {"hx": hx}
        elif isinstance(hx, tuple | list) and len(hx) == 2:
            named = {"h": hx[0], "c": hx[1]}
        else:
            raise InputError(f"hx must be the pair (h, c), each of the shape {shape}")
        state = [bridge.like_weights(name, part, x) for name, part in named.items()]
        for name, part in named.items():
            if list(part.shape) != shape:
                raise InputError(
                    f"{name} has the shape {list(part.shape)}; this input needs {shape}"
                )
        return state

    def _padded(
        self, x: Tensor, state: State, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """All the layers, on [batch, time, features]."""
        batch, time, _ = x.shape
        if not (exact := lengths is None and self._shapes.admits(batch, time)):
            rows, steps = self._shapes.rounded(batch, time)
            lengths = torch.full((batch,), time, device=x.device) if lengths is None else lengths
            lengths = functional.pad(lengths, (0, rows - batch)).int()
            x = functional.pad(x, (0, 0, 0, 0 if time == 1 else steps - time, 0, rows - batch))
            state = [functional.pad(part, (0, 0, 0, rows - batch)) for part in state]
        lasts, alone = [], len(self._layers) == 1  # a slice or a join adds to every step's cost
        for number, layer in enumerate(self._layers):
            own = range(number * layer.directions, (number + 1) * layer.directions)
            first: list[Tensor | None] = [None, None, bridge.shot_seed(layer.shots, x.device)]
            first[: len(state)] = state if alone else [part[own.start : own.stop] for part in state]
            weights = [weight for place in own for weight in self.cells[place].weights()]  # type: ignore[operator]
            x = functional.dropout(x, self.dropout, self.training) if number else x
            if exact and not self.batch_first and min(batch, time) > 1:
                layer = replace(layer, time_first=True)
                x, *last = bridge.call(layer, x.transpose(0, 1), None, *first, *weights)
                x = x.transpose(0, 1)
            else:
                x, *last = bridge.call(layer, x, lengths, *first, *weights)
            lasts.append(last if exact else [part[:, :batch] for part in last])
        if alone and exact:
            return x, lasts[0]
        state = [torch.cat(parts) for parts in zip(*lasts, strict=True)]
        return x if exact else x[:batch, :time], state


class _Sequences(_Recurrent):
    """The layers over whole sequences."""

    def extra_repr(self) -> str:
        return (
            f"{super().extra_repr()}, num_layers={self.num_layers}, dropout={self.dropout}, "
            f"batch_first={self.batch_first}, bidirectional={self.bidirectional}"
        )

    def flatten_parameters(self) -> None:
        """Do nothing. Code that was written for cuDNN's LSTM often calls it."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's outputs, and every layer's final state."""
        run = self._packed if isinstance(input, PackedSequence) else self._plain
        outputs, last = run(input, hx)
        return outputs, last[0] if self._kind is recurrent.QGRU else tuple(last)

    def _plain(self, input: Any, hx: Any) -> tuple[Any, State]:
        axes = "batch, time, " if self.batch_first else "time, batch, "
        x = self._inputs(input, (2, 3), axes, "time, ")
        if x.dim() == 2:
            state = [part[:, None] for part in self._state(hx, x, len(self.cells))]
            outputs, last = self._padded(x[None], state)
            return outputs[0], [part[:, 0] for part in last]
        x = x if self.batch_first else x.transpose(0, 1)
        outputs, last = self._padded(x, self._state(hx, x, len(self.cells), x.shape[0]))
        return (outputs if self.batch_first else outputs.transpose(0, 1)).contiguous(), last

    def _packed(self, packed: Any, hx: Any) -> tuple[Any, State]:
        data, sizes, order, restore = packed
        data = self._inputs(data, (2,), "batch, time, ", "time, ")
        # The data holds step after step, each for as many of the sorted sequences as reach it.
        real = (torch.arange(int(sizes[0]), device=_CPU) < sizes[:, None]).to(data.device)
        steps, rows = real.nonzero(as_tuple=True)
        rows = rows if order is None else order[rows]
        x = data.new_zeros(*real.T.shape, self.input_size).index_put((rows, steps), data)
        state = self._state(hx, x, len(self.cells), len(x))
        outputs, last = self._padded(x, state, rows.bincount())
        return PackedSequence(outputs[rows, steps], sizes, order, restore), last

    def to_flax(self) -> nnx.Module:
        """A copy as the Flax layer, inside ``nnx.Bidirectional`` and ``nnx.Sequential`` as needed.

        It reads the same order of axes, and has no dropout. Biases that are off here start at 0.
        """
        time_major = not self.batch_first
        rnns: list[recurrent.RNN] = []
        with jax.enable_x64(self._a_weight.dtype == torch.float64):
            for layer, cell in self._each_cell():
                rnns.append(layer.flax(len(rnns), time_major))
                for theirs, ours in zip(_weights(rnns[-1]).values(), cell.weights(), strict=True):
                    theirs.set_value(jnp.array(ours.numpy(force=True).copy()))
        layers: list[Any] = rnns
        if self.bidirectional:
            pairs = zip(rnns[::2], rnns[1::2], strict=True)
            layers = [nnx.Bidirectional(*pair, time_major=time_major) for pair in pairs]
        return layers[0] if len(layers) == 1 else nnx.Sequential(*layers)

    @classmethod
    def from_flax(cls, model: nnx.Module) -> Self:
        """A copy of a Flax model of any form that `to_flax` gives."""
        layers: list[Any] = list(model.layers) if isinstance(model, nnx.Sequential) else [model]
        both = bool(layers) and all(isinstance(layer, nnx.Bidirectional) for layer in layers)
        rnns = [r for x in layers for r in (x.forward_rnn, x.backward_rnn)] if both else layers
        if not rnns or any(type(r) is not cls._kind or (r.reverse and not both) for r in rnns):
            raise InputError(
                f"from_flax cannot copy this {type(model).__name__}; give a "
                f"qj.{cls._kind.__name__} that reads forward, an nnx.Bidirectional of two, or an "
                "nnx.Sequential of either"
            )
        if both and not all(map(_joins_side_by_side, layers)):
            raise InputError(
                "from_flax cannot copy an nnx.Bidirectional with its own merge_fn; leave that out, "
                "and merge the two halves of the module's outputs yourself"
            )
        first = _described(rnns[0], 2 if both else 1)
        module = cls(
            first.in_features,
            first.hidden,
            len(layers),
            batch_first=not layers[0].time_major,
            bidirectional=both,
            circuit=first.circuit,
            engine=first.engine,
            share=first.share,
            shots=first.shots,
            gradient=first.gradient,
        ).to(getattr(torch, rnns[0].cell.readout_bias.get_raw_value().dtype.name))
        for rnn, (layer, cell) in zip(rnns, module._each_cell(), strict=True):
            if _described(rnn, layer.directions) != layer:
                raise InputError(
                    "from_flax needs layers with one circuit, engine, hidden size, sharing and "
                    "shots, each reading the one before; copy these layers one by one"
                )
            cell.take(rnn)
        return module


class QLSTM(_Sequences):
    """``qj.QLSTM`` for PyTorch, made and called as ``torch.nn.LSTM`` is.

    ``circuit`` is a ``qj.Circuit``, by default ``qj.circuits.chain()``. ``cells`` holds the weights
    of each layer's directions in turn, under the Flax cell's names. It has first derivatives only.
    ``shots`` and ``gradient`` are as for ``qj.QuantumLayer``, and ``torch.manual_seed`` seeds them.

    It takes a batch, one sequence or a ``PackedSequence``, with or without ``(h, c)``.
    ``torch.manual_seed`` decides the first weights. It computes in float32 or float64, and under
    autocast keeps its weights' precision. Padding, which it adds to share compiled programs,
    changes results by rounding at most. A loss that reads every output of a large batch costs more
    here than in Flax, where XLA fuses it into the step.

    >>> import torch
    >>> from qlstm_jax.torch import QLSTM
    >>> outputs, (h, c) = QLSTM(3, 8, batch_first=True)(torch.ones(2, 10, 3))
    >>> outputs.shape, h.shape
    (torch.Size([2, 10, 8]), torch.Size([1, 2, 8]))
    """


class QGRU(_Sequences):
    """``qj.QGRU`` for PyTorch, made and called as ``torch.nn.GRU`` is, and otherwise as `QLSTM`.

    >>> import torch
    >>> from qlstm_jax.torch import QGRU
    >>> outputs, h = QGRU(3, 8)(torch.ones(10, 3))
    >>> outputs.shape, h.shape
    (torch.Size([10, 8]), torch.Size([1, 8]))
    """

    _kind = recurrent.QGRU


class QLSTMCell(_Recurrent):
    """One step of `QLSTM`, made and called as ``torch.nn.LSTMCell`` is.

    ``options`` are `QLSTM`'s ``circuit``, ``engine``, ``share``, ``shots`` and ``gradient``. Its
    ``state_dict`` is that of a `QLSTM` with one layer, so either loads the other's.

    >>> import torch
    >>> from qlstm_jax.torch import QLSTMCell
    >>> h, c = QLSTMCell(3, 8)(torch.ones(3))
    >>> h.shape
    torch.Size([8])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        one_layer = 1, bias, True, 0.0, False, 0
        super().__init__(input_size, hidden_size, *one_layer, device, dtype, **options)

    def forward(self, input: Tensor, hx: State | None = None) -> tuple[Tensor, Tensor]:
        """The next ``(h, c)``."""
        x = self._inputs(input, (1, 2), "batch, ", "")
        batch, hidden = x.shape[:-1], self.hidden_size
        state = [part.reshape(1, batch.numel(), hidden) for part in self._state(hx, x, *batch)]
        _, (h, c) = self._padded(x.reshape(batch.numel(), 1, self.input_size), state)
        # Callers cut the graph with detach_(), which refuses a view.
        return h.view(*batch, hidden).clone(), c.view(*batch, hidden).clone()


def _joins_side_by_side(layer: Any) -> bool:
    forward, backward = jnp.full((1, 1, 1), 2.0), jnp.full((1, 1, 1), 3.0)
    return np.array_equal(layer.merge_fn(forward, backward), [[[2, 3]]])


def _described(rnn: Any, directions: int) -> _Layer:
    cell = rnn.cell
    share: Share = "none" if cell.recurrent_kernel.shape[0] > 1 else "input"
    share = share if cell.readout_bias.shape[0] > 1 else "both"
    bank = cell.circuits
    return _Layer(
        cell.in_features,
        cell.hidden_features,
        bank.circuit,
        bank.request.engine,
        share,
        directions,
        bank.shots,
        bank.gradient,
        type(rnn),
    )
