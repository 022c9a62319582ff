"""A JAX function as a step of PyTorch's autograd. Large tensors cross uncopied."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
import torch
from jax import Array
from jax._src.xla_bridge import backends_are_initialized
from torch import Tensor

from qlstm_jax.engines.machine.backends import cuda_remedy, overwritten_libraries, start_backends
from qlstm_jax.engines.twins import of_some
from qlstm_jax.errors import InputError
from qlstm_jax.nn.shots import M, give_shots, seed_shots
from qlstm_jax.settings import Gradient
from qlstm_jax.training.weights import is_key

Function = Callable[..., tuple[Array, ...]]
"""From arrays to a tuple of arrays. It is hashable, and equal ones share their compilations."""

_EXACT_SHAPES = 2
_ALIGNMENT = 64
_MOST_COPIED = 4096
_F = TypeVar("_F", bound=Callable[..., Any])
_forked: list[bool] = []
"""For each fork that led to this process, whether JAX had started its threads, which it lost."""
if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=lambda: _forked.append(backends_are_initialized()))


def call(function: Function, *tensors: Tensor | None) -> tuple[Tensor, ...]:
    """``function`` on tensors, differentiable once. The first sets the device and the precision."""
    return uncompiled(_call)(function, *tensors)


def uncompiled(function: _F) -> _F:
    """The function, hidden from ``torch.compile``, which cannot follow what JAX does."""
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def refuse_tracing() -> None:
    """A trace would hold JAX's results for one input as constants."""
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        raise InputError(
            "qlstm_jax.torch computes in JAX, which torch.jit.trace, torch.export and ONNX cannot "
            "record; save the module or its state_dict with torch.save, or use torch.compile"
        )


def _call(function: Function, *tensors: Any) -> tuple[Tensor, ...]:
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
        return _Step.apply(function, *tensors)
    with computing_as(device := tensors[0].device, tensors[0].dtype):
        return tuple(to_torch(x, device) for x in _values(function, *map(to_jax, tensors)))


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Function, *tensors: Any) -> tuple[Tensor, ...]:
        ctx.place = device, _ = tensors[0].device, tensors[0].dtype
        with computing_as(*ctx.place):
            wanted = ctx.needs_input_grad[1:]
            results, kept, ctx.recipe = _forward(function, wanted, *map(to_jax, tensors))
            outputs = tuple(to_torch(x, device) for x in results)
            # Held as tensors, they are freed after the backward pass, and PyTorch notices an
            # input that is changed in place before it.
            pairs = zip(kept, ctx.recipe.places, strict=True)
            saved = [to_torch(x, device) if place is None else tensors[place] for x, place in pairs]
            ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        ctx.shapes = [output.shape for output in outputs]
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InputError(
                "qlstm_jax.torch has first derivatives only, so it refuses create_graph=True; for "
                "higher ones, use the Flax layer with engine='polynomial'"
            )
        with computing_as(*ctx.place):
            pairs = zip(gradients, ctx.shapes, strict=True)
            given = [to_jax(_zeros(shape, *ctx.place) if g is None else g) for g, shape in pairs]
            arrays = _backward(ctx.recipe, list(map(to_jax, ctx.saved_tensors)), given)
            found = (to_torch(array, ctx.place[0]) for array in arrays)
            return None, *(next(found) if n else None for n in ctx.needs_input_grad[1:])


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class _Recipe:
    """How to put a pullback together again from the arrays that it keeps."""

    structure: Any
    places: list[int | None]
    """For each array, which of the function's inputs it is, if any. Those are not handed back."""
    keys: list[bool]
    """Which are random keys. No tensor holds one, so they are handed back as their words."""


@functools.partial(jax.jit, static_argnums=0)
def _values(function: Function, *arrays: Array | None) -> tuple[Array, ...]:
    return function(*arrays)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward(
    function: Function, wanted: tuple[bool, ...], *arrays: Array | None
) -> tuple[list[Array], list[Array | None], _Recipe]:
    varied = [i for i, is_wanted in enumerate(wanted) if is_wanted]
    results, pullback = jax.vjp(of_some(function, arrays, varied), *(arrays[i] for i in varied))
    leaves, structure = jax.tree.flatten(pullback)
    inputs = {id(array): place for place, array in enumerate(arrays)}
    recipe = _Recipe(structure, [inputs.get(id(x)) for x in leaves], list(map(is_key, leaves)))
    plain = [jax.random.key_data(x) if is_key(x) else x for x in leaves]
    kept = [None if id(x) in inputs else x for x in plain]
    return list(results), kept, recipe


@jax.jit
def _backward(recipe: _Recipe, saved: list[Array], given: list[Array]) -> tuple[Array, ...]:
    pairs = zip(saved, recipe.keys, strict=True)
    leaves = [jax.random.wrap_key_data(x) if was_key else x for x, was_key in pairs]
    return jax.tree.unflatten(recipe.structure, leaves)(given)


def _zeros(shape: torch.Size, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The gradient of an output that the loss does not read.

    NumPy's zeros are never written, so the system maps them all to one page. Writing those of a
    long batch would take a third of the step.
    """
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    size = shape.numel() * dtype.itemsize
    room = np.zeros(size + _ALIGNMENT, np.uint8)
    return torch.from_numpy(room[-room.ctypes.data % _ALIGNMENT :][:size]).view(dtype).view(shape)


def to_jax(tensor: Tensor | None) -> Any:
    """The same memory as an argument of ``jit``, unless it is a view that JAX cannot describe."""
    if tensor is None:
        return None
    if tensor.is_cpu:  # a JAX array takes longer to make than a small step takes to run
        return tensor.contiguous().numpy(force=True)
    tensor = tensor.detach().resolve_neg().contiguous()
    # XLA takes only memory that starts on a cache line, as a slice of a larger tensor may not.
    return jax.dlpack.from_dlpack(tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor)


def to_torch(array: Array, device: torch.device) -> Tensor:
    """The same memory, unless a copy is quicker."""
    if device.type == "cpu" and array.size <= _MOST_COPIED:
        return torch.from_numpy(np.array(array))
    return torch.from_dlpack(array.block_until_ready())


@contextmanager
def computing_as(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Make JAX choose its engines for this device, and compute in this precision."""
    if any(_forked):
        raise InputError(
            "this process was forked from one that had started JAX, which would hang here; start "
            'it with "spawn", as by torch.multiprocessing.set_start_method("spawn") or a '
            'DataLoader\'s multiprocessing_context="spawn"'
        )
    if dtype not in (torch.float32, torch.float64):
        raise InputError(f"the weights are {dtype}; circuits need .float() or .double()")
    with jax.default_device(_device(device)), jax.enable_x64(dtype == torch.float64):
        yield


def start_jax() -> str | None:
    """As `start_backends`. One of several training processes opens only its own card."""
    untouched = jax.config.values["jax_cuda_visible_devices"] == "all"
    if untouched and not backends_are_initialized() and (card := _own_card()) is not None:
        jax.config.update("jax_cuda_visible_devices", str(card))
    return start_backends()


def _own_card() -> int | None:
    """The card that ``set_device`` or the process's rank gives it, or None if it may use any."""
    if (cards := torch.cuda.device_count()) < 2:
        return None
    if torch.cuda.is_initialized() and torch.cuda.current_device() > 0:
        return torch.cuda.current_device()
    if "LOCAL_RANK" in os.environ:
        return int(os.environ["LOCAL_RANK"]) % cards
    grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() % cards if grouped else None


@functools.cache
def _device(device: torch.device) -> Any:
    failure = start_jax()
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"JAX cannot read tensors on {device}; keep this module on cpu or cuda")
    if device.type == "cuda" and (clash := overwritten_libraries()):
        raise InputError(f"the module is on {device}, but {clash}")
    try:
        if device.type == "cpu":
            return jax.local_devices(backend="cpu")[0]
        cards = {card.local_hardware_id: card for card in jax.local_devices(backend="gpu")}
    except RuntimeError as error:
        raise InputError(
            f"the module is on {device}, which JAX cannot use ({failure or error}); "
            f"{cuda_remedy()}, or keep the module on the CPU"
        ) from None
    if (number := device.index or 0) not in cards:
        raise InputError(
            f"the module is on {device}, but this process opened only cuda:{min(cards)} for JAX; "
            f"call torch.cuda.set_device({number}) before you make the module"
        )
    return cards[number]


def shot_seed(shots: int | None, device: torch.device) -> Tensor | None:
    """With shots, two words from PyTorch's generator, which `seeded` takes."""
    return torch.randint(2**31, (2,), dtype=torch.int32, device=device) if shots else None


def seeded(model: M, shots: int | None, gradient: Gradient, seed: Array | None) -> M:
    """The Flax model, with these shots."""
    give_shots(model, shots, gradient)
    if seed is not None:
        seed_shots(model, jax.random.fold_in(jax.random.key(seed[0]), seed[1]))
    return model


def like_weights(name: str, tensor: object, weights: Tensor) -> Tensor:
    """The tensor, once it is known to suit the weights. Under autocast, it takes their type."""
    if not isinstance(tensor, Tensor):
        raise InputError(f"{name} is a {type(tensor).__name__}, but it must be a tensor")
    narrow = tensor.dtype in (torch.float16, torch.bfloat16)
    if narrow and torch.is_autocast_enabled(tensor.device.type):
        tensor = tensor.to(weights.dtype)
    if (tensor.dtype, tensor.device) != (weights.dtype, weights.device):
        raise InputError(
            f"{name} is {tensor.dtype} on {tensor.device}, but the weights are {weights.dtype} on "
            f"{weights.device}; convert one of them with .to()"
        )
    return tensor


class Shapes:
    """Each shape compiles. A module's first few run as they are, and later ones are padded."""

    def __init__(self, *least: int) -> None:
        self._least, self._exact = least, list[tuple[int, ...]]()

    def admits(self, *sizes: int) -> bool:
        """Whether these sizes run unpadded, as one step of one sample always does."""
        if sizes not in self._exact and len(self._exact) < _EXACT_SHAPES and all(sizes):
            self._exact.append(sizes)
        return sizes in self._exact or set(sizes) == {1}

    def rounded(self, *sizes: int) -> tuple[int, ...]:
        """The next powers of two."""
        pairs = zip(sizes, self._least, strict=True)
        return tuple(1 << (max(size, least) - 1).bit_length() for size, least in pairs)
