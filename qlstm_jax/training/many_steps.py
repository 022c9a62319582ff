"""Many steps in one compiled call, on batches that the device cuts from data that stays there.

A tiny model's step takes less time than Python needs to start it. So a call takes as many steps as
fit in `CALL_SECONDS`: a part of an epoch, a part of its validation, or several whole epochs with
theirs. One program does all three, so how training is cut into calls changes no bit of it.

A call never stops early or picks the best weights: the trainer does, from each epoch's `Log`.
"""

import functools
import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from qlstm_jax.engines.machine.hardware import device_memory
from qlstm_jax.nn.programs import Program
from qlstm_jax.tasks.protocol import Examples, OnDevice, Part
from qlstm_jax.training.lockstep import Lockstep
from qlstm_jax.training.optimizers import Schedule
from qlstm_jax.training.steps import Batch, Evaluator, Scores, State, in_order
from qlstm_jax.training.trainer import StepsTaken, Trainer
from qlstm_jax.training.weights import Arrays, Checkpoint

CALL_SECONDS = 0.2
"""About how long a call lasts, and so how long an interrupt waits."""
_MOST_EPOCHS, _MOST_EXAMPLES, _MOST_LOGGED_BYTES = 64, 2**17, 2**24
"""In one call. They bound what the host lays out before it, and gets back after it."""
_VALIDATION_BATCHES = 4
"""A forward pass needs little memory, so it takes so many batches' examples at once."""
_MEMORY_SHARE = 0.25
"""Of the device's memory, for the data that stays there."""


class Call(NamedTuple):
    """What one call is to do. The arrays always have one shape, and the counts say what is used."""

    epochs: np.int32
    steps: np.int32
    """In each epoch."""
    val_batches: np.int32
    """After each epoch's steps."""
    seed: np.int32
    first_step: np.int32
    ids: Int[np.ndarray, "epochs steps parts size"]
    schedule: Float[np.ndarray, "epochs steps schedule"]
    val_ids: Int[np.ndarray, "val_batches parts size"]


class Log(NamedTuple):
    """What a call tells of an epoch. It returns them stacked."""

    state: State
    totals: Float[Array, "steps 2"]
    """Each step's summed loss and summed weight."""
    scores: Scores | None
    """Those of each validation batch."""
    finite: Bool[Array, ""]


def fastest_trainer(
    splits: Sequence[Examples | None], devices: Sequence[jax.Device] = ()
) -> Callable[..., Trainer]:
    """What makes a trainer for these, from `Trainer`'s arguments.

    It is `ManySteps` on one device, if the batches have one shape and the data fits there.
    """
    used: Any = [split for split in splits[:2] if split is not None]
    if len(devices) > 1 or not hasattr(used[0], "on_device"):
        return Trainer
    data = [split.on_device() for split in used]
    if not all(data) or _bytes([one.arrays for one in data]) > _MEMORY_SHARE * device_memory():
        return Trainer
    return functools.partial(ManySteps, data)


def _bytes(tree: object) -> int:
    return sum(array.nbytes for array in jax.tree.leaves(tree))


class ManySteps(Trainer):
    """A trainer whose training and validation ``data`` stay on the device. It compiles for them."""

    def __init__(self, data: list[OnDevice], *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        examples, val, slots = self.examples, self.val, self.slots
        self._data = jax.device_put([split.arrays for split in data])
        self.program = _build_program(self.step, self.evaluate, [split.cut for split in data])
        """``program(state, fixed, data, plan) -> Log``."""
        self.example_bytes = _bytes(examples.collate(np.zeros((1, 1), np.int32)))
        self._lockstep: tuple[Lockstep, int] | None = None
        self._batches_per_call = 1
        """The steps and validation batches that fit in `CALL_SECONDS`, as far as is known."""
        self._epoch_seconds = 0.0

        self._ids_shape = slots.pad(np.arange(0)).shape  # [parts, size]
        self._val_ids = np.empty((0, *self._ids_shape), np.int32)
        if val is not None:
            rows = min(len(val), _VALIDATION_BATCHES * self.settings.batch_size)
            val_slots = slots._replace(rows=rows)
            self._val_ids = np.stack([val_slots.pad(ids) for ids in val.batches(rows, None)])

        # An example's outputs are taken to be no larger than the example.
        val_batch_bytes = self.example_bytes * math.prod(self._val_ids.shape[1:])
        epoch_bytes = _bytes(self.state) + len(self._val_ids) * val_batch_bytes
        batches = math.ceil(len(examples) / slots.rows)
        most_steps = max(_MOST_EXAMPLES // slots.rows, 1)
        epochs = min(_MOST_EPOCHS, most_steps // batches, _MOST_LOGGED_BYTES // epoch_bytes)
        # The room in a `Call`.
        self._most_epochs, self._most_steps = max(epochs, 1), min(batches, most_steps)
        self._most_val_batches = min(len(self._val_ids), _MOST_LOGGED_BYTES // val_batch_bytes + 1)

    def restore(self, checkpoint: Checkpoint) -> None:
        super().restore(checkpoint)
        self._epochs_ahead = deque[tuple[StepsTaken, Scores | None]]()
        """Whole epochs that a call has trained and validated, and that are yet to be counted."""
        self._val_scores: Scores | None = None
        """The scores of the current epoch, if the call that trained it validated it too."""

    @property
    def next_epoch_is_sound(self) -> bool:
        return bool(self._epochs_ahead)

    @property
    def compile_seconds(self) -> float:
        return super().compile_seconds + self.program.seconds

    def _clock(self) -> float:
        return super()._clock() - len(self._epochs_ahead) * self._epoch_seconds

    def join(self, lockstep: Lockstep, place: int) -> None:
        """Make every call together with other models'."""
        lockstep.join(place, self.program)
        self._lockstep = lockstep, place

    def sample_call(self) -> tuple[Program, tuple[object, ...]]:
        arguments = self.state, self.fixed, self._data, self._plan(epochs=0)
        if self._lockstep is None:
            return self.program, arguments
        lockstep, _ = self._lockstep
        return lockstep.program, ([arguments] * lockstep.width,)

    def _take_steps(self, most: int) -> StepsTaken:
        if most < len(self.batches):  # so a whole epoch would be too many
            self._epochs_ahead.clear()
        if not self._epochs_ahead:
            start = self._clock()
            plan = self._plan_steps(most)
            self.usage.waiting += self._clock() - start
            for log, ids in zip(self._call(plan), plan.ids, strict=False):
                taken = StepsTaken(log.state, ids[: plan.steps], log.totals[: plan.steps])
                self._epochs_ahead.append((taken, log.scores if plan.val_batches else None))
        taken, self._val_scores = self._epochs_ahead.popleft()
        return taken

    def _validate(self, val: Examples, between_calls: Callable[[], None]) -> tuple[Part, float]:
        scores, done = [], 0
        if self._val_scores is not None:
            scores, done = [self._val_scores], len(self._val_ids)
        while done < len(self._val_ids):
            between_calls()
            count = min(len(self._val_ids) - done, self._most_val_batches, self._batches_per_call)
            plan = self._plan(val_batches=count)
            plan.val_ids[:count] = self._val_ids[done : done + count]
            (log,) = self._call(plan)
            scores.append(jax.tree.map(lambda x, count=count: x[:count], log.scores))
            done += count
        by_part = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), scores)
        return in_order(by_part, self._val_ids.reshape(-1, self._val_ids.shape[-1]))

    def _plan(self, epochs: int = 1, steps: int = 0, val_batches: int = 0) -> Call:
        """A call with these counts, in which the training ids and the schedule are still blank."""
        room = self._most_epochs, self._most_steps
        return Call(
            epochs=np.int32(epochs),
            steps=np.int32(steps),
            val_batches=np.int32(val_batches),
            seed=np.int32(self.settings.seed),
            first_step=np.int32(self.progress.step),
            ids=np.full((*room, *self._ids_shape), -1, np.int32),
            schedule=np.zeros((*room, len(Schedule._fields)), self.settings.precision),
            val_ids=self._val_ids[: self._most_val_batches].copy(),
        )

    def _plan_steps(self, most: int) -> Call:
        """Whole epochs if there is time and room for any, or else a part of the current one."""
        settings, progress = self.settings, self.progress
        batches, val_batches = len(self.batches), len(self._val_ids)
        epochs = min(
            self._batches_per_call // (batches + val_batches),
            self._most_epochs,
            most // batches,
            settings.epochs - progress.epoch,
            settings.patience or settings.epochs,  # so that an early stop wastes little
        )
        has_room = batches <= self._most_steps and val_batches <= self._most_val_batches
        if epochs > 0 and has_room and progress.batch == 0:
            plan = self._plan(epochs, batches, val_batches)
        else:
            steps = min(batches - progress.batch, self._most_steps, self._batches_per_call, most)
            plan = self._plan(steps=steps)
        span = slice(progress.batch, progress.batch + plan.steps)
        for epoch in range(plan.epochs):
            order = self._orders(progress, epoch)
            places = plan.ids[epoch].reshape(self._most_steps, -1)
            plan.schedule[epoch, : plan.steps] = order.schedule[span]
            for step, ids in enumerate(order.batches[span]):
                places[step, : len(ids)] = ids
        return plan

    def _call(self, plan: Call) -> list[Log]:
        """Each epoch's log, on the host. Its time sets how much the next call takes on."""
        start, arguments = self._clock(), (self.state, self.fixed, self._data, plan)
        if self._lockstep is None:
            stacked = jax.device_get(self.program(*arguments))
        else:
            lockstep, place = self._lockstep
            stacked = jax.device_get(lockstep.call(place, arguments))
        seconds = max(self._clock() - start, 1e-6)

        work = int(plan.epochs * (plan.steps + plan.val_batches))
        # A call that had little to do says nothing against the estimate so far.
        least = self._batches_per_call if seconds < CALL_SECONDS else 1
        self._batches_per_call = max(int(work * CALL_SECONDS / seconds), least)
        self._epoch_seconds = seconds / int(plan.epochs)

        # An epoch that is not finite is trained again later, once those before it are saved.
        sound = int(np.logical_and.accumulate(stacked.finite[: plan.epochs]).sum())
        arrays, structure = jax.tree.flatten(stacked)
        return [
            jax.tree.unflatten(structure, [x[epoch, ...] for x in arrays])
            for epoch in range(sound or 1)
        ]


def _build_program(step: Program, evaluate: Evaluator, cuts: list[Callable[..., Part]]) -> Program:
    """``cuts`` holds the training split's `OnDevice.cut`, and then any validation split's."""
    engines: list[object] = []  # the training step's, each time that it is traced

    def train(state: State, fixed: Arrays, data: Part, plan: Call, epoch: Array) -> Any:
        def one_step(index: Array, so_far: tuple[State, Array]) -> tuple[State, Array]:
            state, totals = so_far
            ids, number = plan.ids[epoch, index], plan.first_step + epoch * plan.steps + index
            seed_and_step = jnp.array([[plan.seed, number]], jnp.uint32)
            batch = Batch(cuts[0](data, ids), ids, seed_and_step, plan.schedule[epoch, index][None])
            state, step_totals = step.function(state, fixed, batch)
            engines.append(step.note())  # now, since validation may choose another
            return state, totals.at[index].set(step_totals)

        return jax.lax.fori_loop(0, plan.steps, one_step, (state, _no_totals(plan)))

    def many_steps(state: State, fixed: Arrays, data: list[Part], plan: Call) -> Log:
        @jax.jit  # so that finding its shapes and calling it trace it once
        def score(params: Arrays, ids: Array, step_number: Array) -> Scores:
            batch = Batch(cuts[1](data[1], ids), ids, jnp.array([[plan.seed, step_number]]))
            scores, _ = evaluate.program.function(params, fixed, None, batch)
            return scores

        no_scores = None
        if len(plan.val_ids):
            shapes = score.eval_shape(state.params, plan.val_ids[0], plan.first_step)
            no_scores = _room_for(shapes, len(plan.val_ids))

        def one_epoch(epoch: Array, so_far: tuple[State, Log]) -> tuple[State, Log]:
            state, logs = so_far
            state, totals = train(state, fixed, data[0], plan, epoch)
            step_number = plan.first_step + (epoch + 1) * plan.steps

            def one_batch(index: Array, scores: Scores) -> Scores:
                latest = score(state.validated, plan.val_ids[index], step_number)
                return _set_row(scores, index, latest)

            scores, val_losses = None, None
            if no_scores is not None:
                scores = jax.lax.fori_loop(0, plan.val_batches, one_batch, no_scores)
                val_losses = scores.loss
            finite = jnp.isfinite(optax.tree.sum((state.params, totals, val_losses)))
            return state, _set_row(logs, epoch, Log(state, totals, scores, finite))

        logs = _room_for(Log(state, _no_totals(plan), no_scores, jnp.array(True)), len(plan.ids))
        _, logs = jax.lax.fori_loop(0, plan.epochs, one_epoch, (state, logs))
        return logs

    return Program(many_steps, step.identity, note=lambda: engines[-1])


def _no_totals(plan: Call) -> Float[Array, "steps 2"]:
    """Room for each step's summed loss and summed weight."""
    return jnp.zeros((plan.ids.shape[1], 2))


def _room_for(like: Any, count: int) -> Any:
    """Zeros for so many trees like this one, stacked."""
    return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), like)


def _set_row(stacked: Any, index: Array, tree: Any) -> Any:
    return jax.tree.map(lambda rows, row: rows.at[index].set(row), stacked, tree)
