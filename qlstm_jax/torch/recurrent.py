"""The QLSTM as a PyTorch module: the Flax cells' weights as parameters, and their own time loop."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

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

State = tuple[Tensor, Tensor]

_CPU = torch.device("cpu")
_FEWEST_STEPS = 16
"""A sequence that is padded gets at least so many."""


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
    time_first: bool = False
    """Whether a call has [time, batch, features]. Turning them in the program spares two copies."""

    def flax(self, seed: int = 0, time_major: bool = False) -> recurrent.QLSTM:
        """One direction, with new weights."""
        sizes, rngs = (self.in_features, self.hidden), nnx.Rngs(seed)
        return recurrent.QLSTM(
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
        """From the inputs, lengths, h, c, seed and each cell's weights, to the outputs, h, c."""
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
        first: Carries = stack.initial_carry(batch) if h is None else list(zip(c, h, strict=True))
        finals: Any
        finals, outputs = bridge.seeded(stack, self.shots, self.gradient, seed)(x, layout, first)
        outputs = outputs.swapaxes(0, 1) if self.time_first else outputs
        return outputs, jnp.stack([h for _, h in finals]), jnp.stack([c for c, _ in finals])


def _weights(layer: recurrent.QLSTM) -> dict[str, Any]:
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
    def take(self, layer: recurrent.QLSTM) -> None:
        for ours, theirs in zip(self.weights(), _weights(layer).values(), strict=True):
            ours.copy_(torch.tensor(np.asarray(theirs.get_raw_value())))
        for name, fixed in self.named_buffers():
            if name in self.names:
                fixed.zero_()


class QLSTM(torch.nn.Module):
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
            raise InputError(f"proj_size={proj_size}: QLSTM has no projection; leave it out")
        self.bias, self.proj_size = bool(bias), 0
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.dropout = checked("dropout", dropout, float, PROBABILITY)
        self.batch_first, self.bidirectional = bool(batch_first), bool(bidirectional)
        circuit = chain() if circuit is None else circuit
        directions = 2 if self.bidirectional else 1
        widths = [input_size] + [directions * hidden_size] * (num_layers - 1)
        self._layers = [
            _Layer(n, hidden_size, circuit, engine, share, directions, shots, gradient)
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

    def flatten_parameters(self) -> None:
        """Do nothing. Code that was written for cuDNN's LSTM often calls it."""

    def extra_repr(self) -> str:
        first = self._layers[0]
        bias = "" if self.bias else ", bias=False"
        shots = f", shots={first.shots}" if first.shots else ""
        return (
            f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}, "
            f"batch_first={self.batch_first}, dropout={self.dropout}, "
            f"bidirectional={self.bidirectional}, circuit={first.circuit.name} on "
            f"{first.circuit.n_qubits} qubits, engine={first.engine!r}, share={first.share!r}"
            f"{bias}{shots}"
        )

    def forward(self, input: Tensor | PackedSequence, hx: State | None = None) -> tuple[Any, State]:
        """The last layer's outputs, and every layer's final ``(h, c)``."""
        bridge.refuse_tracing()
        if isinstance(input, PackedSequence):
            return self._packed(input, hx)
        x = self._inputs(input, (2, 3))
        if x.dim() == 2:
            state = self._state(hx, ())
            outputs, (h, c) = self._padded(
                x[None], state and (state[0][:, None], state[1][:, None])
            )
            return outputs[0], (h[:, 0], c[:, 0])
        x = x if self.batch_first else x.transpose(0, 1)
        outputs, last = self._padded(x, self._state(hx, x.shape[:1]))
        return (outputs if self.batch_first else outputs.transpose(0, 1)).contiguous(), last

    def _inputs(self, given: object, ranks: tuple[int, ...]) -> Tensor:
        x = bridge.like_weights("input", given, self._a_weight)
        if x.dim() not in ranks or x.shape[-1] != self.input_size:
            axes = "batch, time" if self.batch_first else "time, batch"
            raise InputError(
                f"input has the shape {list(x.shape)}; give [{axes}, {self.input_size}], or "
                f"[time, {self.input_size}] for one sequence"
            )
        return x

    @property
    def _a_weight(self) -> Any:
        return self.cells[0].readout_bias

    def _state(self, hx: Any, batch: tuple[int, ...]) -> State | None:
        if hx is None:
            return None
        shape = [len(self.cells), *batch, self.hidden_size]
        if not isinstance(hx, tuple | list) or len(hx) != 2:
            raise InputError(f"hx must be the pair (h, c), each of the shape {shape}")
        h, c = (bridge.like_weights(*pair, self._a_weight) for pair in zip("hc", hx, strict=True))
        if not list(h.shape) == list(c.shape) == shape:
            raise InputError(
                f"h and c have the shapes {list(h.shape)} and {list(c.shape)}; this input needs "
                f"{shape} for both"
            )
        return h, c

    def _packed(self, packed: PackedSequence, hx: State | None) -> tuple[PackedSequence, State]:
        data, (_, sizes, order, restore) = self._inputs(packed.data, (2,)), packed
        # The data holds step after step, each for as many of the sorted sequences as reach it.
        real = (torch.arange(int(sizes[0]), device=_CPU) < sizes[:, None]).to(data.device)
        steps, rows = real.nonzero(as_tuple=True)
        rows = rows if order is None else order[rows]
        x = data.new_zeros(*real.T.shape, self.input_size).index_put((rows, steps), data)
        outputs, last = self._padded(x, self._state(hx, x.shape[:1]), rows.bincount())
        return PackedSequence(outputs[rows, steps], sizes, order, restore), last

    def _padded(
        self, x: Tensor, state: State | None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """All the layers, on [batch, time, features]."""
        batch, time, _ = x.shape
        exact = lengths is None and self._shapes.admits(batch, time)
        rows, steps = (batch, time) if exact else self._shapes.rounded(batch, time)
        if not exact:
            lengths = torch.full((batch,), time, device=x.device) if lengths is None else lengths
            lengths = functional.pad(lengths, (0, rows - batch))
            x = functional.pad(x, (0, 0, 0, steps - time, 0, rows - batch))
        lengths = None if lengths is None else lengths.int()
        hs, cs = [], []
        for number, layer in enumerate(self._layers):
            own = range(number * layer.directions, (number + 1) * layer.directions)
            first: list[Tensor | None] = [None, None]
            if state is not None:
                first = [functional.pad(part[own], (0, 0, 0, rows - batch)) for part in state]
            first.append(bridge.shot_seed(layer.shots, x.device))
            weights = [weight for place in own for weight in self.cells[place].weights()]  # type: ignore[operator]
            x = functional.dropout(x, self.dropout, self.training) if number else x
            if exact and not self.batch_first:
                layer = replace(layer, time_first=True)
                x, h, c = bridge.call(layer, x.transpose(0, 1), None, *first, *weights)
                x = x.transpose(0, 1)
            else:
                x, h, c = bridge.call(layer, x, lengths, *first, *weights)
            hs.append(h[:, :batch])
            cs.append(c[:, :batch])
        return x if exact else x[:batch, :time], (torch.cat(hs), torch.cat(cs))

    def to_flax(self) -> nnx.Module:
        """A copy as a ``qj.QLSTM``, inside ``nnx.Bidirectional`` and ``nnx.Sequential`` as needed.

        It reads the same order of axes, and has no dropout. Biases that are off here start at 0.
        """
        time_major = not self.batch_first
        rnns: list[recurrent.QLSTM] = []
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
        if not rnns or any(
            type(r) is not recurrent.QLSTM or (r.reverse and not both) for r in rnns
        ):
            raise InputError(
                f"from_flax cannot copy this {type(model).__name__}; give a qj.QLSTM that reads "
                "forward, an nnx.Bidirectional of two, or an nnx.Sequential of either"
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
    )
