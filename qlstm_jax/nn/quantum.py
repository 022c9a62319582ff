"""Circuits with trainable weights, and the classical stand-in for them."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, UInt32

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks.domain import check_inputs, require_any_inputs
from qlstm_jax.circuits.groups.splitting import Split, split
from qlstm_jax.data.wording import count
from qlstm_jax.engines import features
from qlstm_jax.engines.base import Bound, Work
from qlstm_jax.engines.choice import Choice, check_exact, choose, choose_classical
from qlstm_jax.engines.device import Backend
from qlstm_jax.engines.features import Tanh
from qlstm_jax.engines.registry import ENGINES, FusedLoop, fused_loop
from qlstm_jax.engines.shots import Sampler
from qlstm_jax.engines.shots.sampling import hashed
from qlstm_jax.engines.steps.tracing import circuit_p
from qlstm_jax.engines.twins import vary_alike
from qlstm_jax.errors import InputError, suggest
from qlstm_jax.nn.layout import Layout
from qlstm_jax.settings import SHOTS, Gradient
from qlstm_jax.settings.declaring import checked

_MOST_DEVICE_QUBITS = 20
"""Up to this size a device gets a circuit on the wires that it names, which may differ there."""


class Frozen(nnx.Variable):
    """A weight that is saved with the model but not trained."""


@dataclass(unsafe_hash=True)
class _Request:
    """The engine asked for, and as a note that `jit` ignores, the choice that it last led to."""

    engine: str | Backend
    latest: Choice | None = field(default=None, compare=False)


class Bank(nnx.Module):
    """Named copies of one circuit, each with its own weights, that run side by side.

    `run` takes any circuit. If it falls into groups, the methods for engines belong to the `parts`.
    """

    shots: int | None = None
    gradient: Gradient = "exact"
    stream: nnx.RngStream
    """With shots, each call takes a key from it."""
    examples: Int[Array, " size"] | None = None
    """The numbers of the examples that the batch holds, each as one or more sequences in a row."""
    differentiated: bool = True
    """Whether a gradient may be asked for."""
    meter: Callable[["Bank", Array, int], None] | None = None
    """At each call that has shots, it is told each example's steps, and the circuits in a step."""
    recorded: int | None = None
    """Set while a step is traced. `run` then only records a ``circuit_p`` with this bank number."""
    part_number: int = 0
    groups: int = 0
    """In one of a bank's `parts`, how many groups of wires run its circuit."""

    def __init__(
        self,
        circuit: Circuit | Tanh,
        names: tuple[str, ...],
        engine: str | Backend,
        rngs: nnx.Rngs,
        shots: int | None = None,
        gradient: Gradient = "exact",
    ) -> None:
        if not isinstance(circuit, Circuit | Tanh):
            raise InputError(
                f"the circuit is a {type(circuit).__name__}; pass a qj.Circuit, such as "
                "qj.circuits.chain(2) or qj.Circuit(fn, n_qubits=..., weight_shape=...)"
            )
        self.circuit = nnx.static(circuit)
        self.names = names
        self.use(engine)
        if isinstance(circuit, Circuit):
            if not isinstance(self, QuantumLayer):
                require_any_inputs(circuit)
            shape = (len(names), *circuit.weight_shape) if names else circuit.weight_shape
            low, high = circuit.weight_range
            key = rngs.params()
            self.weights = nnx.Param(jax.random.uniform(key, shape, float, low, high))
            self.measure(shots, gradient)
            if self.shots:  # a new key of the default stream would change the other weights
                key = rngs.shots() if "shots" in rngs else jax.random.fold_in(key, 2**31 - 1)
                self.stream = nnx.RngStream(key, tag="shots")

    def use(self, engine: str | Backend) -> None:
        """Ask for this engine, or for a PennyLane device."""
        if isinstance(self.circuit, Circuit) and not isinstance(engine, Backend):
            found = split(self.circuit, bool(self.shots))
            for circuit, _ in found.circuits if found else [(self.circuit, 1)]:
                check_exact(circuit, engine)
        self.request = _Request(engine)

    def _split(self) -> Split | None:
        circuit, engine = self.circuit, self.request.engine
        if isinstance(circuit, Tanh):
            return None
        if isinstance(engine, Backend):
            return split(circuit, bool(engine.shots), circuit.n_qubits > _MOST_DEVICE_QUBITS)
        return split(circuit, bool(self.shots))

    @property
    def parts(self) -> list["Bank"]:
        """Itself, or a view of it for each kind of group that its circuit's wires fall into."""
        if (found := self._split()) is None:
            return [self]
        views = []
        for number, (circuit, groups) in enumerate(found.circuits):
            views.append(view := object.__new__(Bank))
            vars(view).update(vars(self), circuit=circuit, part_number=number, groups=groups)
        return views

    def measure(self, shots: int | None, gradient: Gradient) -> None:
        """Set the number of shots, or None for exact values, and the gradient under them."""
        if gradient not in (known := get_args(Gradient)):
            raise InputError(f"gradient cannot be {gradient!r}; {suggest(str(gradient), known)}")
        self.shots = None if shots is None else checked("shots", shots, int, SHOTS)
        self.gradient = gradient
        for part in self.parts:
            if part.sampler:
                part.sampler.check()

    @property
    def sampler(self) -> Sampler | None:
        """How the shots are drawn, if there are any."""
        if not self.shots or isinstance(self.circuit, Tanh):
            return None
        shifted = self.differentiated and self.gradient == "parameter-shift"
        return Sampler(self.circuit, self.shots, shifted)

    def keys(
        self, lengths: Int[Array | np.ndarray, " batch"], calls: int, rngs: Any = None
    ) -> UInt32[Array, "batch 2"] | None:
        """With shots, a new key for each of these sequences, whose steps make so many calls.

        See `QuantumLayer` for ``rngs``.
        """
        if not self.shots:
            return None
        if not hasattr(self, "stream"):
            raise InputError(
                "this layer was made without shots, so it has no random stream to draw them from; "
                "make one with shots=, and copy the weights by nnx.update(new, nnx.state(old))"
            )
        keys = [self.stream()] if rngs is None else [self.stream.key[...], key_of(rngs)]
        words = functools.reduce(jnp.add, (jax.random.bits(key, (2,), jnp.uint32) for key in keys))
        words += np.uint32(self.part_number)
        examples = jnp.zeros(1, jnp.int32) if self.examples is None else self.examples
        owners, parts = np.divmod(np.arange(len(lengths)), -(-len(lengths) // len(examples)) or 1)
        if self.meter:
            self.meter(self, jnp.where(examples[owners] >= 0, lengths, 0), calls)
        return jnp.stack(hashed(words, examples[owners], parts), axis=1)

    @property
    def copies(self) -> int:
        return max(len(self.names), 1)

    @property
    def kind(self) -> tuple[Any, ...]:
        """Banks of one kind differ only in their weights, so a step can run them together."""
        return self.circuit, self.request.engine, self.sampler

    @property
    def width(self) -> int:
        """How many numbers `run` gives for each sample."""
        return self.circuit.n_outputs

    def choose(self, work: Work) -> Choice:
        """The engine for this work."""
        engine, circuit = self.request.engine, self.circuit
        if isinstance(circuit, Tanh):
            return choose_classical(circuit, str(engine), work)
        if isinstance(engine, Backend):
            return Choice("device", str(engine))
        sampler = self.sampler
        name, reason = sampler.choose(engine, work) if sampler else choose(circuit, engine, work)
        if self.groups:
            reason += f"; {count(self.groups, 'group')} of {count(circuit.n_qubits, 'wire')} apart"
        return Choice(name, reason)

    def stacked(self, dtype: Any) -> Float[Array, "copies ..."] | None:
        """The weights, with an axis for the copies. A classical stand-in has none."""
        if isinstance(self.circuit, Tanh):
            return None
        return self.weights[...].astype(dtype).reshape(self.copies, *self.circuit.weight_shape)

    def bind(self, choice: Choice, weights: Float[Array, "copies ..."] | None) -> Bound:
        """The circuits at these weights, on the chosen engine. With shots they need `keys` too."""
        self.request.latest = choice
        circuit, asked = self.circuit, self.request.engine
        if isinstance(circuit, Tanh) or weights is None:
            return Bound(lambda _, inputs: jnp.tanh(inputs), None)
        if isinstance(asked, Backend):
            return Bound(functools.partial(asked.evaluate, circuit), weights)
        if self.sampler:
            return self.sampler.bind(choice.name, weights)
        engine = ENGINES[choice.name]
        return Bound(functools.partial(engine.evaluate, circuit), engine.prepare(circuit, weights))

    def loop(self, choice: Choice, part: object) -> FusedLoop | None:
        """The fused loop that runs this part under the chosen engine, or None if JAX does."""
        if self.sampler and self.sampler.unfused:
            return None
        return fused_loop(choice.name, self.running, part)

    @property
    def running(self) -> Circuit | Tanh:
        """What a fused loop runs: under shots, the circuit of each outcome's probability."""
        return self.sampler.running()[0] if self.sampler else self.circuit

    def operands(self, bound: Bound, dtype: Any) -> features.Operands:
        """What that loop needs of the circuits."""
        if self.sampler:
            return self.sampler.operands(bound, dtype)
        return features.operands(self.circuit, bound, dtype)

    def run(
        self,
        inputs: Float[Array, "copies *batch inputs"],
        which: slice = slice(None),
        layout: Layout | None = None,
        rngs: Any = None,
    ) -> Float[Array, "copies *batch outputs"]:
        """The outputs of some of the copies. The samples may be a layout's tokens."""
        if (weights := self.stacked(inputs.dtype)) is None:
            return jnp.tanh(inputs)
        if (found := self._split()) is None:
            return self._run(weights[which], inputs, layout, rngs)
        runs = [functools.partial(part._run, layout=layout, rngs=rngs) for part in self.parts]
        return found.evaluate(runs, weights[which], inputs)

    def _run(self, weights: Array, inputs: Array, layout: Layout | None, rngs: Any) -> Array:
        outputs = self.width
        if self.recorded is not None:
            number = self.recorded + self.part_number
            return circuit_p.bind(*vary_alike(weights, inputs), bank=number, outputs=outputs)
        copies, *leading, width = inputs.shape
        samples = math.prod(leading)
        choice = self.choose(Work(samples, 1, inputs.dtype, copies))
        lengths = np.ones(samples, np.int32) if layout is None else layout.lengths
        bound = self.bind(choice, weights).drawing(self.keys(lengths, copies, rngs), copies)
        bound = bound if layout is None else bound.at(layout.places, layout.owners)
        return bound(inputs.reshape(copies, samples, width)).reshape(copies, *leading, outputs)


class QuantumLayer(Bank):
    """A circuit with trainable weights, from ``[..., inputs]`` to ``[..., outputs]``.

    ``weights`` is an ``nnx.Param`` of the circuit's ``weight_shape``. In a cell under `RNN`, it
    runs inside the fused loop. Elsewhere a kernel engine runs it as ``polynomial``.

    Inputs that the circuit does not take, such as amplitudes whose norm is not 1, are refused.
    Under ``jax.jit`` they give NaN.

    With ``shots``, each output is the mean of that many measurements, and ``gradient`` is
    ``"exact"`` or ``"parameter-shift"``. As with ``nnx.Dropout``, each call advances a random
    stream in the layer, unless the call is given ``rngs``: an ``nnx.Rngs`` or a JAX key.

    >>> import jax.numpy as jnp
    >>> from flax import nnx
    >>> import qlstm_jax as qj
    >>> layer = qj.QuantumLayer(qj.circuits.chain(n_qubits=2), rngs=nnx.Rngs(0))
    >>> layer(jnp.ones((5, 2))).shape, layer.weights.shape
    ((5, 2), (1, 2))
    """

    def __init__(
        self,
        circuit: Circuit,
        engine: str = "auto",
        *,
        shots: int | None = None,
        gradient: Gradient = "exact",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(circuit, (), engine, rngs, shots, gradient)

    def __call__(
        self, inputs: Float[Array, "... inputs"], *, rngs: Any = None
    ) -> Float[Array, "... outputs"]:
        inputs = as_features(self, inputs, self.circuit.n_inputs)
        outputs = self.run(inputs[None], rngs=rngs)[0]
        fits = check_inputs(self.circuit, inputs, self.weights[...])  # type: ignore[arg-type]
        return outputs if fits is None else outputs * jnp.where(fits, 1, jnp.nan)[..., None]


def key_of(rngs: Any) -> Array:
    """A key for shots, from what a call was given as ``rngs``."""
    if isinstance(rngs, nnx.Rngs) and ("shots" in rngs or "default" in rngs):
        return rngs.shots()
    if isinstance(rngs, nnx.RngStream):
        return rngs()
    if isinstance(rngs, jax.Array | np.ndarray):
        return jnp.asarray(rngs)
    raise InputError(
        f"rngs, of type {type(rngs).__name__}, has no key for the shots; "
        "give jax.random.key(0), nnx.Rngs(0) or nnx.Rngs(shots=0)"
    )


def floats(module: nnx.Module) -> list[Array]:
    """The module's arrays of real numbers."""
    return [a for a in jax.tree.leaves(nnx.state(module)) if jnp.issubdtype(a.dtype, jnp.floating)]


def as_features(module: nnx.Module, inputs: Any, width: int) -> Array:
    """The inputs in the type that the module computes in, once their last axis is checked."""
    inputs = jnp.asarray(inputs)
    if inputs.shape[-1:] != (width,) or jnp.iscomplexobj(inputs):
        raise InputError(
            f"{type(module).__name__} takes {width} real features on the last axis, but the inputs "
            f"are {inputs.dtype} of shape {inputs.shape}"
        )
    weights = floats(module)
    if jnp.result_type(float) != np.float64 and any(w.dtype == np.float64 for w in weights):
        raise InputError(
            f"{type(module).__name__} has float64 weights, but JAX is computing in float32; "
            "call it under `with jax.enable_x64(True):`"
        )
    return inputs.astype(jnp.result_type(inputs, jnp.float32, *weights))


def banks(model: nnx.Module) -> dict[str, Bank]:
    """The banks that hold circuits, by their paths."""
    return {
        ".".join(map(str, path)): module
        for path, module in nnx.iter_modules(model)
        if isinstance(module, Bank) and isinstance(module.circuit, Circuit)
    }


def parts(model: nnx.Module) -> list[Bank]:
    """The `Bank.parts` of all its banks."""
    return [part for bank in banks(model).values() for part in bank.parts]


def circuits_of(model: nnx.Module) -> set[Circuit]:
    """The model's circuits. It may have shapes in place of its weights."""
    return {bank.circuit for bank in banks(model).values()}  # type: ignore[misc]


def trained_circuits(model: nnx.Module) -> dict[str, tuple[Circuit, np.ndarray]]:
    """Each circuit in the model with its weights, by a name that says where it is."""
    found: dict[str, Any] = {}
    for path, bank in banks(model).items():
        weights = np.asarray(bank.weights[...])
        place = path.removesuffix(".circuits").removesuffix(".cell")
        names = [f"{place}.{name}" for name in bank.names] or [place]
        found |= {
            n: (bank.circuit, w)
            for n, w in zip(names, weights if bank.names else [weights], strict=True)
        }
    return found


def engine_report(model: nnx.Module) -> Choice:
    """The engine of the model's first recurrent cell, as chosen when it was last traced."""
    cells = [bank for path, bank in banks(model).items() if "cell" in path.split(".")]
    for bank in cells or banks(model).values():
        if bank.request.latest:
            return bank.request.latest
    return Choice("none", "the model has no circuit")
