"""One circuit as a PyTorch module, in place of PennyLane's ``TorchLayer``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import torch
from flax import nnx
from jax import Array
from torch import Tensor
from torch.nn import functional

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks.domain import check_inputs
from qlstm_jax.circuits.checks.function import explained
from qlstm_jax.circuits.circuit import example_arguments, is_preset
from qlstm_jax.circuits.spellings import WeightsByName
from qlstm_jax.circuits.values import while_tracing
from qlstm_jax.errors import InputError
from qlstm_jax.nn import quantum
from qlstm_jax.settings import Gradient
from qlstm_jax.torch import bridge

Initialiser = Callable[[Tensor], Tensor] | Tensor


@dataclass(frozen=True)
class _Evaluation:
    """From [samples, inputs], the shots' seed and the weights to [samples, outputs]."""

    circuit: Circuit
    engine: str
    shots: int | None
    gradient: Gradient
    returns: type | None = list
    """What the function returns its values in. ``TorchLayer`` gives each case another shape."""

    def flax(self) -> quantum.QuantumLayer:
        return quantum.QuantumLayer(
            self.circuit, self.engine, shots=self.shots, gradient=self.gradient, rngs=nnx.Rngs(0)
        )

    def explain(self, inputs: Tensor, weights: list[Tensor]) -> None:
        """Refuse inputs that gave NaN because the circuit does not take them."""
        joined = torch.cat([inputs.new_zeros(0), *map(torch.ravel, weights)])
        with bridge.computing_as(inputs.device, inputs.dtype):
            shaped = bridge.to_jax(joined).reshape(self.circuit.weight_shape)
            check_inputs(self.circuit, bridge.to_jax(inputs), shaped)

    def __call__(self, *arrays: Any) -> tuple[Array, ...]:
        inputs, seed, *weights = arrays
        joined = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, weights)])
        graph, state = nnx.split(nnx.eval_shape(replace(self, shots=None).flax))
        state = jax.tree.map(lambda blank: joined.reshape(blank.shape), state)
        return (bridge.seeded(nnx.merge(graph, state), self.shots, self.gradient, seed)(inputs),)


class QuantumLayer(torch.nn.Module):
    """A circuit with trainable weights, from ``[..., inputs]`` to ``[..., outputs]``.

    It takes a ``qj.Circuit``, or what ``qml.qnn.TorchLayer`` does: a QNode, the shape of each of
    its weights by name, and optionally how each starts. Its parameters have those names too.
    ``shots`` and ``gradient`` are as for ``qj.QuantumLayer``, and ``torch.manual_seed`` seeds them.

    The QNode must return expectation values, and its device is not used. A list of them gives
    ``[..., outputs]`` and a tuple ``[outputs, ..., 1]``, as in ``TorchLayer``. Its function sees
    one sample, so write ``inputs[i]`` or ``inputs[..., i]``, and not ``inputs[:, i]``. In a Python
    loop over time it saves the simulator's cost but not the loop's, so `QLSTM` is much faster.

    >>> import torch
    >>> import qlstm_jax as qj
    >>> from qlstm_jax.torch import QuantumLayer
    >>> layer = QuantumLayer(qj.circuits.chain(n_qubits=2))
    >>> layer(torch.ones(5, 2)).shape, layer.weights.shape
    (torch.Size([5, 2]), torch.Size([1, 2]))
    """

    def __init__(
        self,
        qnode: Circuit | qml.QNode,
        weight_shapes: Mapping[str, Any] | None = None,
        init_method: Initialiser | Mapping[str, Initialiser] | None = None,
        *,
        engine: str = "auto",
        shots: int | None = None,
        gradient: Gradient = "exact",
    ) -> None:
        super().__init__()
        self._sized = isinstance(qnode, Circuit)
        if self._sized == isinstance(weight_shapes, Mapping):
            raise InputError(
                "QuantumLayer takes a qj.Circuit alone, or a QNode and a dict of its weights' "
                'shapes, such as {"weights": (2, 4)}'
            )
        # A QNode's sizes are found when it first sees an input.
        circuit = qnode if isinstance(qnode, Circuit) else Circuit(qnode, 1, weight_shapes)  # type: ignore[arg-type]
        self._given, self._shapes = _Evaluation(circuit, engine, shots, gradient), bridge.Shapes(16)
        self._by_width = {circuit.n_inputs: self._given} if self._sized else {}
        if self._sized:
            with bridge.computing_as(torch.device("cpu"), torch.float32):
                nnx.eval_shape(self._given.flax)
        named = isinstance(circuit.fn, WeightsByName)
        shapes = circuit.fn.shapes if named else {"weights": circuit.weight_shape}  # type: ignore[attr-defined]
        self._names = list(shapes)
        for name, shape in shapes.items():
            first = _first(name, shape, init_method, circuit.weight_range)
            self.register_parameter(name, torch.nn.Parameter(first))

    @property
    def qnode_weights(self) -> dict[str, Tensor]:
        """The weights by name."""
        return {name: getattr(self, name) for name in self._names}

    def extra_repr(self) -> str:
        given = self._given
        shots = f", shots={given.shots}" if given.shots else ""
        return f"circuit={given.circuit.name}, engine={given.engine!r}{shots}"

    def forward(self, inputs: Tensor) -> Tensor:
        bridge.refuse_tracing()
        return bridge.uncompiled(self._forward)(inputs)

    def _forward(self, inputs: Tensor) -> Tensor:
        if not isinstance(inputs, Tensor) or not inputs.is_floating_point() or not inputs.dim():
            raise InputError(
                "inputs must be a tensor of floats, with the features on its last axis"
            )
        # As in TorchLayer, the inputs' type is the result's, whatever the weights' is.
        narrow = inputs.dtype not in (torch.float32, torch.float64)
        flat = (inputs.float() if narrow else inputs).reshape(-1, inputs.shape[-1])
        weights = [weight.to(flat) for weight in self.qnode_weights.values()]
        evaluation, samples = self._evaluation(flat.shape[1]), len(flat)
        if not self._shapes.admits(samples):
            # A real sample fills up, since zeros may be outside the circuit's domain.
            filler = flat[:1].detach() if len(flat) else functional.pad(flat, (0, 0, 0, 1), value=1)
            flat = torch.cat([flat, filler.expand(self._shapes.rounded(samples)[0] - samples, -1)])
        seed = bridge.shot_seed(evaluation.shots, flat.device)
        (outputs,) = bridge.call(evaluation, flat, seed, *weights)
        if not is_preset(evaluation.circuit) and outputs[:samples].isnan().any():
            evaluation.explain(flat, weights)
        outputs = outputs[:samples].reshape(*inputs.shape[:-1], outputs.shape[1]).to(inputs.dtype)
        if evaluation.returns is tuple and outputs.shape[-1] > 1:
            return outputs.movedim(-1, 0)[..., None]
        return outputs if evaluation.returns else outputs[..., 0]

    def _evaluation(self, width: int) -> _Evaluation:
        if width not in self._by_width:
            circuit = self._given.circuit
            if self._sized:
                raise InputError(
                    f"the circuit takes {circuit.n_inputs} features on the last axis, but the "
                    f"inputs have {width}"
                )
            self._by_width[width] = _sized(self._given, width)
        return self._by_width[width]

    def to_flax(self) -> quantum.QuantumLayer:
        """A copy as a ``qj.QuantumLayer``. One made from a QNode must have been called once."""
        if len(self._by_width) != 1:
            raise InputError(
                "to_flax must know the number of inputs; call the layer first, on one width only"
            )
        (evaluation,) = self._by_width.values()
        parts = [weight.numpy(force=True).ravel() for weight in self.qnode_weights.values()]
        joined = np.concatenate([np.zeros(0, np.float32), *parts])
        with jax.enable_x64(joined.dtype == np.float64):
            layer = evaluation.flax()
            layer.weights.set_value(jnp.array(joined.reshape(evaluation.circuit.weight_shape)))
        return layer

    @classmethod
    def from_flax(cls, layer: quantum.QuantumLayer) -> Self:
        """A copy of a ``qj.QuantumLayer``."""
        if not isinstance(layer, quantum.QuantumLayer):
            raise InputError(f"from_flax takes a qj.QuantumLayer, not a {type(layer).__name__}")
        joined = torch.tensor(np.asarray(layer.weights.get_raw_value()))
        module = cls(
            layer.circuit,
            engine=str(layer.request.engine),
            shots=layer.shots,
            gradient=layer.gradient,
        ).to(joined.dtype)
        torch.nn.utils.vector_to_parameters(joined.reshape(-1), module.parameters())
        return module


def _sized(given: _Evaluation, width: int) -> _Evaluation:
    """A QNode's evaluation on this many inputs, with its wires counted."""
    circuit = replace(given.circuit, n_inputs=width)
    with bridge.computing_as(torch.device("cpu"), torch.float64):
        shapes = example_arguments(circuit)
        with explained(circuit.fn, *shapes), qml.queuing.AnnotatedQueue() as queue:
            returned = while_tracing(circuit.fn, *shapes)
        circuit = replace(circuit, n_qubits=len(qml.tape.QuantumScript.from_queue(queue).wires))
    returns = type(returned) if isinstance(returned, list | tuple) else None
    return replace(given, circuit=circuit, returns=returns)


def _first(name: str, shape: tuple[int, ...], method: Any, span: tuple[float, float]) -> Tensor:
    """A weight's first values."""
    if isinstance(method, Mapping):
        if name not in method:
            raise InputError(f"init_method has nothing for the weight {name!r}; add it")
        method = method[name]
    if method is None:
        return torch.empty(shape).uniform_(*span)
    first = method if isinstance(method, Tensor) else method(torch.empty(shape))
    if first.shape != shape:
        raise InputError(
            f"init_method gives {name} the shape {list(first.shape)}, not {list(shape)}"
        )
    return first.detach().clone()
