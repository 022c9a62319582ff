"""The cell whose memory is a quantum state."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Complex, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.checks.changes import check_unchanged
from qlstm_jax.engines import memory
from qlstm_jax.engines.base import Bound, Work
from qlstm_jax.engines.choice import Choice
from qlstm_jax.engines.device import Backend
from qlstm_jax.engines.memory.carry import Kept
from qlstm_jax.errors import InputError
from qlstm_jax.nn.cells.base import Cell
from qlstm_jax.nn.maps import linear
from qlstm_jax.nn.quantum import Bank, as_features
from qlstm_jax.settings import CIRCUITS, Gradient, Settings


class QRNNCell(nnx.RNNCellBase, Bank):
    """One circuit at every step. The wires in ``keep`` hold their state, and the rest are reset.

    ``keep`` numbers the wires from 0, as the circuit's drawing does. The inputs and outputs are the
    circuit's, and ``weights`` is an ``nnx.Param`` of its ``weight_shape``. With ``shots``, each
    output is the mean of that many runs of the sequence up to its step.

    The carry is the kept wires' state: 4ᵐ numbers for m wires, or 2 × 2ᵐ if every wire is kept and
    there is no noise. ``engine`` is ``auto``, ``polynomial``, ``unitary`` or ``qnode``.

    >>> import jax.numpy as jnp
    >>> from flax import nnx
    >>> import qlstm_jax as qj
    >>> cell = qj.QRNNCell(qj.circuits.strong(3), keep=[2], rngs=nnx.Rngs(0))
    >>> carry, y = qj.RNN(cell)(jnp.ones((5, 10, 3)), return_carry=True)
    >>> y.shape, cell.density_matrix(carry).shape
    ((5, 10, 3), (5, 2, 2))
    """

    circuit: Circuit
    num_feature_axes = 1

    def __init__(
        self,
        circuit: Circuit,
        keep: Iterable[int],
        engine: str = "auto",
        *,
        shots: int | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        Bank.__init__(self, circuit, (), engine, rngs, shots)
        wires = list(keep) if isinstance(keep, Iterable) else [None]
        known = all(isinstance(w, Integral) and 0 <= int(w) < circuit.n_qubits for w in wires)
        if not known or len(set(wires)) < len(wires):
            raise InputError(
                f"keep={keep!r}: give a list of different wires from 0 to {circuit.n_qubits - 1}, "
                "as the circuit's drawing numbers them"
            )
        self.keep = tuple(sorted(map(int, wires)))
        self.in_features, self.out_features = circuit.n_inputs, circuit.n_outputs
        memory.kept_state(circuit, self.keep)

    @property
    def kept(self) -> Kept:
        return memory.kept_state(self.circuit, self.keep)

    @property
    def kind(self) -> tuple[Any, ...]:
        return *super().kind, self.keep

    @property
    def width(self) -> int:
        return self.out_features + self.kept.size

    def initialize_carry(self, input_shape: tuple[int, ...], rngs: Any = None) -> Array:  # type: ignore[override]
        """Every kept wire in |0⟩."""
        dtype = jnp.result_type(jnp.float32, self.weights[...])
        return self.kept.turned(jnp.zeros((*input_shape[:-1], len(self.keep)), dtype))

    def density_matrix(self, carry: Float[Array, "... size"]) -> Complex[Array, "... rows rows"]:
        """The state that a carry stands for. The lowest wire is the highest bit of a row."""
        return jnp.vectorize(self.kept.matrix, signature="(n)->(r,r)")(carry)

    def __call__(self, carry: Array, inputs: Array) -> tuple[Array, Array]:
        x = as_features(self, inputs, self.in_features)
        if jnp.shape(carry) != (wanted := (*x.shape[:-1], self.kept.size)):
            raise InputError(
                f"the carry has shape {jnp.shape(carry)}, but these inputs need {wanted}, as "
                "cell.initialize_carry gives"
            )
        both = self.run(jnp.concatenate([x, carry], axis=-1)[None])[0]
        return both[..., self.out_features :], both[..., : self.out_features]

    def use(self, engine: str | Backend) -> None:
        if isinstance(engine, Backend):
            raise InputError(
                f"a qrnn cell cannot run on the device {engine.name}, which keeps no quantum state "
                "from step to step; leave the device out, as shots and noise need none"
            )
        if engine not in ("auto", *memory.METHODS):
            raise InputError(
                f"{engine} keeps no quantum state from step to step; a qrnn cell runs on the "
                f"engines auto, {', '.join(memory.METHODS)}"
            )
        super().use(engine)

    def measure(self, shots: int | None, gradient: Gradient) -> None:
        if shots and gradient == "parameter-shift":
            raise InputError(
                "a qrnn cell has no parameter-shift gradient, which would run the sequence again "
                "for each angle of every step; use gradient 'exact'"
            )
        super().measure(shots, gradient)

    def choose(self, work: Work) -> Choice:
        check_unchanged(self.circuit)
        return memory.choose(self.circuit, self.kept, self.sampler, str(self.request.engine), work)

    def bind(self, choice: Choice, weights: Float[Array, "copies ..."] | None) -> Bound:
        assert weights is not None
        self.request.latest = choice
        return memory.bind(self.circuit, self.kept, self.sampler, choice.name, weights)

    def loop(self, choice: Choice, part: object) -> None:
        return None

    def _split(self) -> None:
        """The kept wires have one state, so the circuit runs whole."""


class QRNNHeads(Cell):
    """``--cell qrnn``: a `QRNNCell` for each head, whose last wires are its memory.

    A linear map makes their inputs. Fellner's circuit and the user's take the features as they
    are, if they have an input for each.
    """

    def __init__(
        self, settings: Settings, in_features: int, circuit: Circuit, engine: Any, rngs: nnx.Rngs
    ) -> None:
        kept = settings.memory_qubits if settings.reset else circuit.n_qubits
        keep = range(circuit.n_qubits - kept, circuit.n_qubits) if settings.memory else ()
        heads = [QRNNCell(circuit, keep, engine, rngs=rngs) for _ in range(settings.heads)]
        self.heads = nnx.List(heads)
        as_written = settings.circuit == "fellner" or settings.circuit not in CIRCUITS
        mapped = in_features != circuit.n_inputs or not as_written
        self.input_map = (
            linear(in_features, len(heads) * circuit.n_inputs, rngs) if mapped else None
        )
        self.in_features, self.out_features = in_features, len(heads) * circuit.n_outputs
        self.hidden_features = len(heads) * heads[0].kept.size

    @classmethod
    def build(
        cls, settings: Settings, in_features: int, circuit: Any, engine: Any, rngs: nnx.Rngs
    ) -> Self:
        return cls(settings, in_features, circuit, engine, rngs)

    def initialize_carry(self, input_shape: tuple[int, ...], rngs: Any = None) -> list[Array]:  # type: ignore[override]
        return [head.initialize_carry(input_shape) for head in self.heads]

    @property
    def wires(self) -> int:
        return sum(head.circuit.n_qubits for head in self.heads)

    def started(self, numbers: Float[Array, "batch wires"]) -> list[Array]:
        """A carry in which each kept wire is turned by its number, which is from −1 to 1."""
        each = zip(self.heads, jnp.split(numbers * math.pi / 2, len(self.heads), 1), strict=True)
        return [head.kept.turned(angles[:, np.array(head.keep, int)]) for head, angles in each]

    def __call__(self, carry: list[Array], inputs: Array) -> tuple[list[Array], Array]:
        x, count = as_features(self, inputs, self.in_features), len(self.heads)
        angles = jnp.split(self.input_map(x), count, axis=-1) if self.input_map else [x] * count
        steps = [head(*own) for head, *own in zip(self.heads, carry, angles, strict=True)]
        return [state for state, _ in steps], jnp.concatenate([y for _, y in steps], axis=-1)
