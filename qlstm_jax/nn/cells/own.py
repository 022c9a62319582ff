"""The user's own cell: making it, and telling it from others without keeping its code.

Its fingerprint comes from a *trial*: a small copy takes a few steps on fixed weights and inputs.
The trial's sizes are the same for every run, unless the cell refuses them.
"""

import functools
import inspect
import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from qlstm_jax import circuits
from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.fingerprint import CORRECTED, check_computed_rightly
from qlstm_jax.circuits.fingerprint import fingerprint as circuit_fingerprint
from qlstm_jax.circuits.user_file import Sought
from qlstm_jax.circuits.values import with_copied_constants
from qlstm_jax.console import option
from qlstm_jax.engines.device import Backend
from qlstm_jax.errors import InputError, users_lines
from qlstm_jax.nn.cells.qrnn import QRNNCell
from qlstm_jax.nn.quantum import banks, circuits_of
from qlstm_jax.nn.stack import Direction
from qlstm_jax.settings import CIRCUITS, Settings

Maker = Callable[..., nnx.RNNCellBase]
"""The class, or a ``functools.partial`` of it."""

_INPUT_SCALES = np.array([0.01, 0.3, 1.0, 3.0, 30.0])
"""The size of each sequence's inputs: from those that show an ε to those that show a clip."""
_STEPS = 8


def _is_maker(value: object) -> bool:
    cls = value.func if isinstance(value, functools.partial) else value
    return isinstance(cls, type) and issubclass(cls, nnx.RNNCellBase) and cls is not nnx.RNNCellBase


SOUGHT = Sought("cell", "cell", _is_maker, "add a subclass of nnx.RNNCellBase and name that")


@dataclass(frozen=True, eq=False)
class OwnCell:
    """The user's class, with its fingerprint. ``named_as`` is what the settings call it."""

    make: Maker
    named_as: str
    fingerprint: dict[str, Any]

    @property
    def name(self) -> str:
        """The class's name."""
        return self.fingerprint["name"]

    @property
    def identity(self) -> tuple[Maker, str]:
        """What its programs depend on. One class behaves otherwise once a global has changed."""
        return self.make, json.dumps(self.fingerprint)

    def circuits(self, circuit: Circuit | None) -> set[Circuit]:
        """Those that it holds in its trial."""
        sizes = Trial(**self.fingerprint["trial"]).arguments(circuit)
        return circuits_of(nnx.eval_shape(lambda: _made(self.make, *sizes)))


class Trial(NamedTuple):
    """The sizes at which a fingerprint is taken. With no ``circuit``, it is the user's own."""

    in_features: int
    hidden_features: int
    circuit: str | None = "basic"
    qubits: int = 4
    circuit_layers: int = 2
    precision: str = "float64"

    def arguments(self, own: Circuit | None) -> tuple[int, int, Any]:
        """What the class is called with."""
        if self.circuit in CIRCUITS:
            own = getattr(circuits, self.circuit)(self.qubits, self.circuit_layers)
        return self.in_features, self.hidden_features, own


ANY_SIZE = Trial(3, 8, qubits=2)


def _trials(settings: Settings, own: Circuit | None) -> Iterator[Trial]:
    """Unrelated sizes, then those of cells that tie one size to another, then the run's."""
    yield from (ANY_SIZE, Trial(1, 3), Trial(4, 4))
    preset, inputs = (None, own.n_inputs) if own else (settings.circuit, settings.qubits)
    for width in dict.fromkeys([settings.sequence_shape()[1], 1, inputs]):
        hidden = settings.hidden_size or max(inputs - width, 1)
        shape = settings.qubits, settings.circuit_layers, settings.precision
        yield Trial(width, hidden, preset, *shape)


def examined(make: object, spec: str, settings: Settings, circuit: Circuit | None) -> OwnCell:
    """The cell for a new run, from the first trial that it passes."""
    make, errors = checked_maker(make), []
    for trial in _trials(settings, circuit):
        try:
            found = fingerprint(make, trial, circuit)
        except InputError as error:
            errors.append(error)
        else:
            return OwnCell(make, spec, found | {"ignores": _ignored(make, trial, circuit)})
    raise errors[3]  # the first at the run's own sizes


def checked_maker(make: Any) -> Maker:
    """Refuse what is no cell's class, or cannot be called as a run calls it."""
    if isinstance(make, nnx.RNNCellBase):
        name = type(make).__name__
        raise InputError(
            f"cell is a {name} that has been made already, but a run makes its own, at the sizes "
            f"that it needs; pass the class, as cell={name}"
        )
    if not _is_maker(make):
        what = getattr(make, "__name__", None) or f"a {type(make).__name__}"
        raise InputError(
            f"cell is {what}, but it must be a cell's name, or a subclass of nnx.RNNCellBase"
        )
    parts = make if isinstance(make, functools.partial) else functools.partial(make)
    try:
        signature = inspect.signature(parts.func.__init__)
        signature.bind(None, *parts.args, 1, 1, None, **parts.keywords | {"rngs": None})
    except TypeError as error:
        raise InputError(
            f"a run calls {_name(make)}(in_features, hidden_features, circuit, rngs=rngs), which "
            f"the class does not take ({error}); give its __init__ those arguments, used or not, "
            "and defaults for any others"
        ) from None
    return make


def _name(make: Maker) -> str:
    return getattr(make, "func", make).__name__


@contextmanager
def explained(
    name: str, in_features: int, hidden_features: int, circuit: Circuit
) -> Iterator[None]:
    """Turn a failure in the user's class into a message about it."""
    try:
        yield
    except Exception as error:
        frames = [f for f in users_lines(error) if "site-packages" not in f.filename][-1:]
        if isinstance(error, InputError) and not frames:
            raise
        where = "".join(f" in {frame.name}, line {frame.lineno}," for frame in frames)
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        cause = kind + str(error).partition("\n")[0].rstrip(". ")
        remedy = "Correct the class, or choose sizes that it takes"
        if isinstance(error, jax.errors.JAXTypeError):
            remedy = "Use jax.numpy in place of numpy or math, and jnp.where in place of if"
        elif isinstance(error, NotImplementedError):
            remedy = "A cell defines __call__, initialize_carry and num_feature_axes"
        raise InputError(
            f"the cell {name} fails{where} with in_features={in_features}, hidden_features="
            f"{hidden_features} and a circuit of {circuit.n_inputs} inputs: {cause}. {remedy}"
        ) from error


class _FakeBackend(Backend):
    """Costs nothing to trace, and depends on every input and weight as a circuit might."""

    def evaluate(
        self, circuit: Circuit, weights: Array, inputs: Float[Array, "copies batch inputs"]
    ) -> Float[Array, "copies batch outputs"]:
        angles = inputs @ _irregular((circuit.n_inputs, circuit.n_outputs))
        return jnp.cos(angles + _summed(weights)[:, None, None]).astype(inputs.dtype)


def _irregular(shape: tuple[int, ...], start: int = 0) -> np.ndarray:
    return np.sin((np.arange(math.prod(shape)) + start + 1.0) ** 2).reshape(shape)


def _rows(array: Any) -> Any:
    return array.reshape(len(array), math.prod(array.shape[1:])).astype(float)


def _summed(array: Any) -> Any:
    """A number for each row, which any of its entries changes."""
    return (rows := _rows(array)) @ _irregular(rows.shape[1:])


def _is_real(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, np.floating)


def prepare(cell: nnx.Module) -> None:
    """Make a new cell's arrays what a run can save and train."""
    # A run makes its model under `jit`, where Flax takes a bare array for a static attribute.
    for _, module in list(nnx.iter_modules(cell)):
        for name, value in list(vars(module).items()):
            if isinstance(value, jax.core.Tracer):
                setattr(module, name, nnx.data(value))
    # Flax's layers make float32 weights even where JAX computes in float64.
    weights = nnx.state(cell, nnx.Param)
    nnx.update(cell, jax.tree.map(lambda a: a.astype(float) if _is_real(a) else a, weights))


def _made(make: Maker, *arguments: Any) -> nnx.RNNCellBase:
    cell = make(*arguments, rngs=nnx.Rngs(jax.random.key(0, impl="threefry2x32")))
    prepare(cell)
    for path, bank in banks(cell).items():
        if bank.shots:
            raise InputError(
                f"the cell {_name(make)} gives {path} its own shots, but a run measures all its "
                f"circuits alike; leave them out of the class, and give {option('shots')}"
            )
        if not isinstance(bank, QRNNCell):  # which no backend can run
            bank.use(_FakeBackend())
    return cell


def _steps(cell: nnx.RNNCellBase, in_features: int) -> Float[Array, "sequences values"]:
    """The outputs at each step and the last carry, for each of a few sequences."""
    shape = len(_INPUT_SCALES), in_features
    x = jnp.asarray(_irregular((_STEPS, *shape)) * _INPUT_SCALES[:, None], float)
    carry = cell.initialize_carry(shape, nnx.Rngs(0))
    carry = jax.tree.map(lambda a: a.astype(float) if _is_real(a) else a, carry)
    graph, state = nnx.split(cell)
    carry, y = jax.lax.scan(lambda c, x: nnx.merge(graph, state, copy=True)(c, x), carry, x)
    return jnp.concatenate([*map(_rows, jax.tree.leaves([y.swapaxes(0, 1), carry]))], axis=1)


def _behaviour(cell: nnx.RNNCellBase, in_features: int) -> list[Float[np.ndarray, " rows"]]:
    """Sums over each sequence's results at fixed weights, and over each weight's gradient."""
    graph, (params, fixed) = nnx.graphdef(cell), nnx.state(cell, nnx.Param, ...)
    leaves, tree = jax.tree.flatten(params)

    def total(weights: list[Array]) -> tuple[Array, Array]:
        filled = nnx.merge(graph, jax.tree.unflatten(tree, weights), fixed, copy=True)
        results = _steps(filled, in_features)
        return _summed(results).sum(), results

    def run(weights: list[Array]) -> list[Array]:
        slopes, results = jax.grad(total, has_aux=True)(weights)
        return [results, *slopes]

    quick = {"xla_backend_optimization_level": 0}
    program = jax.jit(lambda w: with_copied_constants(lambda: run(w)), compiler_options=quick)
    weights = [(_irregular(a.shape, 97 * n) / 2).astype(a.dtype) for n, a in enumerate(leaves)]
    results, *slopes = jax.device_get(program(weights))
    with np.errstate(all="ignore"):
        return [_summed(results), *(_summed(slope[None]) for slope in slopes)]


def fingerprint(make: Maker, trial: Trial, circuit: Circuit | None) -> dict[str, Any]:
    """The cell's weights' shapes and its behaviour, as JSON. No name but a weight's changes it.

    ``values`` has the steps' results and gradients, and the circuits' outputs. ``first`` has the
    mean and the deviation of each weight's first values. ``circuits`` has each one's inputs.
    """
    arguments = trial.arguments(circuit)
    with explained(_name(make), *arguments), jax.enable_x64(trial.precision == "float64"):
        cell = _made(make, *arguments)
        Direction(cell, False, trial.in_features)
        if not agree(first := _moments(cell), _moments(_made(make, *arguments))):
            raise InputError(
                f"the cell {_name(make)} has other weights each time it is made, so no seed would "
                "repeat a run; draw them from rngs, as in jax.random.normal(rngs.params(), shape)"
            )
        values = _behaviour(cell, trial.in_features)
    held: dict[str, Any] = {path: bank.circuit for path, bank in banks(cell).items()}
    prints = {one: circuit_fingerprint(one) for one in {*held.values()}}
    outputs = {one: np.array(found["values"], float) for one, found in prints.items()}
    values += [_summed(np.nan_to_num(outputs[one])) for one in held.values()]
    weights = nnx.to_flat_state(nnx.state(cell, nnx.Param))
    return {
        "name": _name(make),
        "trial": trial._asdict(),
        "weights": {".".join(map(str, path)): list(weight.shape) for path, weight in weights},
        "circuits": {path: one.n_inputs for path, one in held.items()},
        "values": _listed(np.concatenate(values)),
        "first": first,
    } | ({CORRECTED: True} if any(CORRECTED in found for found in prints.values()) else {})


def _moments(cell: nnx.Module) -> list[float | None]:
    reals = [np.asarray(a, float) for a in jax.tree.leaves(nnx.state(cell)) if _is_real(a)]
    return _listed(np.round([x for a in reals if a.size for x in (a.mean(), a.std())], 5))


def _listed(values: np.ndarray) -> list[float | None]:
    return [float(value) if np.isfinite(value) else None for value in values]


def _ignored(make: Maker, trial: Trial, circuit: Circuit | None) -> list[str]:
    """The settings that shape the circuit, as far as the cell can do without what they decide."""
    *sizes, given = trial.arguments(circuit)

    def runs_on(part: object) -> bool:
        try:
            with jax.enable_x64(trial.precision == "float64"):
                jax.eval_shape(lambda: _steps(_made(make, *sizes, part), trial.in_features))
        except Exception:
            return False
        return True

    widths = {name: getattr(given, name) for name in ("n_qubits", "n_inputs", "n_outputs")}
    if trial.circuit is None or not runs_on(SimpleNamespace(**widths)):
        return []
    ignored = ["circuit", "circuit_layers"]
    return [*ignored, "qubits"] if runs_on(object()) else ignored


def same(cell: OwnCell | object, spec: str, recorded: dict, circuit: Circuit | None) -> OwnCell:
    """The cell of a run with this fingerprint. One that behaves otherwise is refused."""
    if isinstance(cell, OwnCell) and cell.fingerprint["trial"] == recorded["trial"]:
        own = replace(cell, named_as=spec)
    else:
        make = cell.make if isinstance(cell, OwnCell) else checked_maker(cell)
        found = fingerprint(make, Trial(**recorded["trial"]), circuit)
        own = OwnCell(make, spec, found | {"ignores": recorded["ignores"]})
    remedy = f"pass the cell that the run was trained with ({recorded['name']})"
    now, then = own.fingerprint["weights"], recorded["weights"]
    for path in sorted(now.keys() | then.keys()):
        if now.get(path) != then.get(path):
            what = (
                "lacks the" if path not in now else "has another" if path in then else "has a new"
            )
            raise InputError(f"this cell {what} weight {path}; {remedy}")
    check_computed_rightly(CORRECTED in own.fingerprint, recorded["name"], recorded)
    if not agree(own.fingerprint["values"], recorded["values"]):
        raise InputError(f"this cell gives other values than the run's cell did; {remedy}")
    return own


def agree(ours: list[float | None], theirs: list[float | None]) -> bool:
    """Whether two fingerprints' numbers differ by no more than a part in float32 would explain."""
    a, b = np.array(ours, float), np.array(theirs, float)
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=2e-5, equal_nan=True)
