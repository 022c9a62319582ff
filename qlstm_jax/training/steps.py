"""The two compiled programs: one step of training, and one batch of evaluation."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, UInt32

from qlstm_jax.nn.programs import Identity, Program
from qlstm_jax.nn.shots import run_key, seed_shots
from qlstm_jax.settings import Settings
from qlstm_jax.tasks.protocol import Examples, Objective, Part, TrainingPass
from qlstm_jax.training import optimizers
from qlstm_jax.training.bundle import Bundle, for_transfer, unbundled
from qlstm_jax.training.mesh import DIVIDED, WHOLE, DeviceMesh, Tree
from qlstm_jax.training.weights import Arrays, Skeleton


class State(NamedTuple):
    """What a step changes. ``carry`` is laid out in parts, as a batch is."""

    params: Arrays
    optimizer: optax.OptState
    carry: Any
    average: Arrays | None
    """The weights' running mean, if the settings ask for one."""

    @property
    def validated(self) -> Arrays:
        """The weights that validation judges, and that may become the best."""
        return self.average or self.params


class Batch(NamedTuple):
    """What differs from step to step. Nothing here is baked into the program.

    The last two are the same in every row, so that a batch is bundled and divided as a whole.
    """

    parts: Part
    ids: Int[Array | np.ndarray, "parts size"]
    seed_and_step: UInt32[Array | np.ndarray, "rows 2"]
    schedule: Float[Array | np.ndarray, "rows schedule"] | None = None
    """An `optimizers.Schedule`, in training."""


class Scores(NamedTuple):
    """What an evaluation gives for each example of a batch, laid out in parts."""

    loss: Float[Array, "parts size"]
    weight: Float[Array, "parts size"]
    outputs: Part


class Slots(NamedTuple):
    """Room for a batch of ``rows`` examples, in a part for each device and each pass."""

    rows: int
    passes: int
    mesh: DeviceMesh

    def pad(self, ids: Int[np.ndarray, " n"]) -> Int[np.ndarray, "parts size"]:
        """Lay a batch's ids out in equal parts, filling up with -1.

        The ids are dealt to the devices in turn, so a short batch is shared evenly too. Each
        device's parts lie together, one for each pass.

        >>> Slots(5, 2, DeviceMesh()).pad(np.array([7, 8, 9])).tolist()
        [[7, 8, 9], [-1, -1, -1]]
        """
        devices = self.mesh.count
        rows_a_device = math.ceil(self.rows / devices)
        passes = min(self.passes, rows_a_device)
        size = math.ceil(rows_a_device / passes)
        padded = np.full(devices * passes * size, -1, np.int32)
        padded[: len(ids)] = ids
        return padded.reshape(-1, devices).T.reshape(devices * passes, size)

    def collate(
        self, examples: Examples, ids: np.ndarray, seed: int, step: int, schedule: Any = None
    ) -> Batch | Bundle:
        """The batch of these padded ids. Every process collates all of it, so the shapes agree."""
        seeds = np.tile(np.array([seed, step], np.uint32), (len(ids), 1))
        schedules = None if schedule is None else np.tile(schedule, (len(ids), 1))
        return self.mesh.divide(for_transfer(Batch(examples.collate(ids), ids, seeds, schedules)))

    def divide(self, tree: Tree) -> Tree:
        """Arrays with a row for each example of a batch, laid out in parts on the devices."""
        ids = self.pad(np.arange(self.rows))
        return self.mesh.divide(jax.tree.map(lambda rows: np.asarray(rows)[ids], tree))


def into_rows(tree: Tree, ids: Int[np.ndarray, "parts size"]) -> Tree:
    """Arrays that are laid out as the ids are, as rows in the ids' order, without the fillers."""
    order = np.argsort(ids, axis=None, kind="stable")[np.count_nonzero(ids < 0) :]
    return jax.tree.map(lambda x: np.asarray(x).reshape(ids.size, *x.shape[2:])[order], tree)


def in_order(scores: list[Scores], ids: Int[np.ndarray, "parts size"]) -> tuple[Part, float]:
    """The outputs of all these batches in the examples' own order, and the mean loss."""
    loss, weight, outputs = into_rows(jax.tree.map(lambda *xs: np.concatenate(xs), *scores), ids)
    return outputs, float(loss.sum(dtype=np.float64) / weight.sum(dtype=np.float64))


def training_step(
    objective: Objective,
    skeleton: Skeleton,
    settings: Settings,
    own_optimizer: optax.GradientTransformation | None,
    mesh: DeviceMesh,
) -> Callable[[State, Arrays, Batch], tuple[State, Float[Array, "2"]]]:
    """``step(state, fixed, batch) -> (state, [summed loss, summed weight])``, on every device."""

    def step(state: State, fixed: Arrays, given: Batch | Bundle) -> tuple[State, Array]:
        batch = unbundled(given)
        seed, step_number = batch.seed_and_step[0]
        schedule = optimizers.Schedule(*batch.schedule[0])
        optimizer = own_optimizer or optimizers.build(settings, schedule)
        # Seeds are below 2**31, so with the top bit set this is never the first weights' key.
        key = jax.random.fold_in(jax.random.key(seed | np.uint32(2**31)), step_number)

        def summed_loss(params: Arrays, part: Part, ids: Array, carry: Any) -> tuple[Array, Any]:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, ids)
            model = skeleton.merge(params, fixed)
            if settings.sampled:
                seed_shots(model, run_key(seed, step_number, "training"), ids)
            result = objective.forward(model, part, carry, TrainingPass(keys, schedule.progress))
            loss = result.loss.sum()
            return loss, (jnp.array([loss, result.weight.sum()], float), result.carry)

        def one_part(part: Part, ids: Array, carry: Any) -> tuple[Any, Any]:
            differentiate = jax.grad(summed_loss, has_aux=True)
            gradients, (totals, carry) = differentiate(state.params, part, ids, carry)
            return (gradients, totals), carry

        zeros = optax.tree.zeros_like(state.params), jnp.zeros(2)
        sums, carry = _over_parts(one_part, zeros, batch.parts, batch.ids, state.carry)
        gradients, totals = mesh.total(sums)
        _, weight = totals
        weight = jnp.where(weight > 0, weight, 1)
        gradients = jax.tree.map(lambda g: g / weight.astype(g.dtype), gradients)
        updates, moments = optimizer.update(gradients, state.optimizer, state.params)
        updates = optax.tree.scale(schedule.learning_rate, updates)
        params = optax.apply_updates(state.params, updates)
        average: Any = state.average
        if average is not None:
            average = optax.incremental_update(params, average, schedule.average_share)
        return State(params, moments, carry, average), totals

    state = State._make([WHOLE, WHOLE, DIVIDED, WHOLE])  # only the carry is divided
    return mesh.on_each(step, takes=(state, WHOLE, DIVIDED), gives=(state, WHOLE))


def _over_parts(function: Callable[..., tuple[Any, Any]], zeros: Any, *args: Any) -> Any:
    """Call ``function`` on one part after another; sum its first result and stack its second."""
    if len(jax.tree.leaves(args)[0]) == 1:
        summed, stacked = function(*jax.tree.map(lambda x: x[0], args))
        return summed, jax.tree.map(lambda x: x[None], stacked)

    def add(total: Any, part: Any) -> tuple[Any, Any]:
        summed, stacked = function(*part)
        return optax.tree.add(total, summed), stacked

    return jax.lax.scan(add, zeros, args)


class Evaluator:
    """A model's figures on a split.

    Every batch is padded to one size that suits all of ``splits``, so they share one compilation.
    """

    def __init__(
        self,
        objective: Objective,
        skeleton: Skeleton,
        settings: Settings,
        mesh: DeviceMesh,
        splits: Sequence[Examples | None],
        identity: Identity | None = None,
        seed: int | None = None,
    ) -> None:
        """``seed`` seeds the shots, in place of the settings' own."""
        rows = min(settings.batch_size, max(len(split or ()) for split in splits))
        self.objective, self.skeleton, self.mesh = objective, skeleton, mesh
        self.slots = Slots(rows, settings.accumulate, mesh)
        self.sampled, self.seed = settings.sampled, settings.seed if seed is None else seed
        takes, gives = (WHOLE, WHOLE, DIVIDED, DIVIDED), (WHOLE, DIVIDED)
        self.program = Program(mesh.on_each(self._evaluate, takes, gives), identity)

    def _evaluate(
        self, params: Arrays, fixed: Arrays, carry: Any, given: Batch | Bundle
    ) -> tuple[Scores, Any]:
        batch = unbundled(given)

        def one_part(part: Part, ids: Array, carry: Any) -> tuple[None, Any]:
            model = self.skeleton.merge(params, fixed)
            if self.sampled:
                seed, step = batch.seed_and_step[0]
                seed_shots(model, run_key(seed, step, "evaluation"), ids, differentiated=False)
            return None, self.objective.forward(model, part, carry, None)

        _, result = _over_parts(one_part, None, batch.parts, batch.ids, carry)
        return self.mesh.joined(Scores(result.loss, result.weight, result.outputs)), result.carry

    def __call__(self, params: Arrays, fixed: Arrays, examples: Examples) -> dict[str, float]:
        """``loss`` and the task's own figures. The weights are on every device already."""
        return self.figures(examples, *self.outputs(params, fixed, examples))

    def outputs(
        self,
        params: Arrays,
        fixed: Arrays,
        examples: Examples,
        between_batches: Callable[[], None] = lambda: None,
        step: int = 0,
    ) -> tuple[Part, float]:
        """The model's outputs in the examples' own order, and its loss.

        Validation gives its ``step``, so that each epoch has other shots.
        """
        model, slots = self.skeleton.merge(params, fixed), self.slots
        carry = slots.divide(self.objective.initial_carry(model, slots.rows))
        layouts = [slots.pad(ids) for ids in examples.batches(min(slots.rows, len(examples)), None)]
        scores: list[Scores] = []
        for ids in layouts:
            between_batches()
            batch = slots.collate(examples, ids, self.seed, step)
            latest, carry = self.program(params, fixed, carry, batch)
            if scores:  # fetch the batch before, while the device works on this one
                scores[-1] = jax.device_get(scores[-1])
            scores.append(latest)
        return in_order(scores, np.concatenate(layouts))

    def figures(self, examples: Examples, outputs: Part, loss: float) -> dict[str, Any]:
        """As a call gives them, from the outputs in the examples' own order."""
        if not math.isfinite(loss):  # metrics need not cope with outputs that are not numbers
            return {"loss": loss}
        metrics = self.objective.metrics(examples, outputs, loss)
        plain = {name: x if isinstance(x, dict) else float(x) for name, x in metrics.items()}
        return {"loss": loss} | plain
