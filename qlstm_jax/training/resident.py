"""Training on data that stays on the device: many epochs, validated, in one compiled call.

A tiny model's step takes less time than Python needs to start it. The call is one loop over steps,
which can begin and end at any step, so how training is cut into calls changes no bit of it.
"""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from qlstm_jax.nn.programs import Program
from qlstm_jax.tasks.protocol import Examples, Part
from qlstm_jax.training import stopping
from qlstm_jax.training.interrupts import Interrupt
from qlstm_jax.training.lockstep import Seat
from qlstm_jax.training.steps import Batch, Slots, State, into_rows
from qlstm_jax.training.trainer import Trainer
from qlstm_jax.training.watching import Watcher
from qlstm_jax.training.weights import Arrays, to_host

CALL_SECONDS = 0.2
"""About how long a call lasts, and so how long an interrupt waits."""
_FIRST_STEPS = 16
_FEW_BYTES = 2**23
"""So much data always stays on the device, and the host lays out so much at a time."""
_MOST_BYTES, _MOST_ROWS, _NARROW_BYTES = 2**27, 2**19, 2**12
"""More stays only if its rows are narrow: a step on wide rows outlasts Python's work anyway."""
_MOST_EPOCHS, _MOST_EXAMPLES = 64, 2**16
"""In one call. The second bounds what the host lays out before it, and gets back after it."""
_SLACK = 1e-4
"""The device pauses wherever the loss may be level, and the host, in float64, has the last word."""


class Tables(NamedTuple):
    """The data, as it stays on the device."""

    train: Part
    """A row for each example, and last the filler that the id -1 takes."""
    val: Part | None
    """Batch after batch, in the examples' order."""


class Course(NamedTuple):
    """What one call is to do. Its arrays have room for more epochs than it may take."""

    ids: Int[np.ndarray, "epochs batches parts size"]
    schedule: Float[np.ndarray, "epochs batches 5"]
    counters: Int[np.ndarray, "7"]
    """The seed; the step at which the first epoch began; the number of epochs; the batch at which
    the first begins, and that at which the last ends; the patience; the epochs since the best."""
    losses: Float[np.ndarray, " n"]
    """The validation loss to beat, and then `stopping.recent_losses`."""

    def idle(self) -> "Course":
        """A course of the same shapes, with nothing to do."""
        return self._replace(counters=np.zeros_like(self.counters))


class Log(NamedTuple):
    """What a call tells of each epoch."""

    totals: Float[Array, "epochs batches 2"]
    val_loss: Float[Array, " epochs"]
    improved: Bool[Array, " epochs"]
    outputs: Part


class Position(NamedTuple):
    """How far a call has come."""

    state: State
    best: Arrays
    log: Log
    epochs: Int[Array, ""]
    """How many it has worked on."""
    waited: Int[Array, ""]
    losses: Float[Array, " n"]
    finite: Bool[Array, ""]
    stops: Bool[Array, ""]


def suits(examples: Examples, val: Examples | None) -> bool:
    """Whether the data is small, and its examples are rows that any batch can gather."""
    if not getattr(examples, "uniform", False):
        return False
    row, rows = _row_bytes(examples), len(examples) + len(val or ())
    narrow = row <= _NARROW_BYTES and rows <= _MOST_ROWS
    return row * rows <= (_MOST_BYTES if narrow else _FEW_BYTES)


def _row_bytes(examples: Examples) -> int:
    return sum(x.nbytes for x in jax.tree.leaves(examples.collate(np.zeros((1, 1), np.int32))))


class ResidentTrainer(Trainer):
    """A `Trainer` on one device whose `advance` takes many epochs. The data must suit it."""

    seat: Seat | None = None
    """With one, its calls run together with other models'."""
    _steps_a_call = _FIRST_STEPS

    @functools.cached_property
    def epochs(self) -> Program:
        """``epochs(state, best, fixed, tables, course) -> Position``."""
        notes: list[object] = []

        def step(*args: Any) -> tuple[State, Array]:
            stepped = self.step.function(*args)
            notes.append(self.step.note())  # validation may choose another engine
            return stepped

        def epochs(*args: Any) -> Position:
            return _epochs(step, self._validate, *args)

        identity = self.step.identity and self.step.identity.also(facts=len(self.val or ()))
        return Program(epochs, identity, note=lambda: notes[-1])

    @functools.cached_property
    def _val_ids(self) -> Int[np.ndarray, "batches parts size"]:
        """A forward pass needs little memory, so it takes several batches' examples at once."""
        rows = min(len(self.val or ()), 4 * self.settings.batch_size)
        slots = Slots(rows, self.settings.accumulate, self.mesh)
        return np.stack([slots.pad(ids) for ids in self.val.batches(rows, None)])  # type: ignore[union-attr]

    @functools.cached_property
    def _tables(self) -> Tables:
        ids = np.append(np.arange(len(self.examples)), -1).astype(np.int32)
        chunks = np.array_split(
            ids[None], len(ids) * _row_bytes(self.examples) // _FEW_BYTES + 1, 1
        )
        train = jax.tree.map(lambda *xs: np.hstack(xs)[0], *map(self.examples.collate, chunks))
        val = self.val and jax.tree.map(_stack, *map(self.val.collate, self._val_ids))
        return jax.device_put(Tables(train, val or None))

    def _validate(
        self, params: Arrays, fixed: Arrays, val: Part, seed: Array, step: Array
    ) -> tuple[Array, Part]:
        def one_batch(batch: tuple[Part, Array]) -> Any:
            parts = self.evaluate.with_shot_keys(*batch, seed, step)
            return self.evaluate.program.function(params, fixed, None, parts)[0]

        losses, weights, outputs = jax.lax.map(one_batch, (val, self._val_ids))
        return losses.sum() / weights.sum(), outputs

    @property
    def compile_seconds(self) -> float:
        return super().compile_seconds + self.epochs.seconds

    def next_call(self) -> tuple[Program, tuple[object, ...]]:
        arguments = self._arguments(self._course(0))
        if self.seat is None:
            return self.epochs, arguments
        return self.seat.program, ([arguments] * self.seat.lockstep.width,)

    def _arguments(self, course: Course) -> tuple[object, ...]:
        return self.state, self.best, self.fixed, self._tables, course

    def _course(self, steps: int, most_epochs: int = _MOST_EPOCHS) -> Course:
        """Up to this many more steps, or as many as there is room for."""
        settings, progress, batches = self.settings, self.progress, len(self.batches)
        room = min(
            max(_MOST_EXAMPLES // (len(self.examples) + len(self.val or ())), 1), _MOST_EPOCHS
        )
        most_epochs = min(most_epochs, room, max(settings.epochs - progress.epoch, 1))
        end = max(min(progress.batch + steps, most_epochs * batches), 1)
        count, first_step = -(-end // batches), progress.step - progress.batch
        ids = np.full((room, batches, *self.slots.pad(np.arange(0)).shape), -1, np.int32)
        schedule = np.zeros((room, batches, 5), settings.precision)
        for e in range(count):
            order, schedule[e] = self._epoch(progress.epoch + e, first_step + e * batches)
            places = ids[e].reshape(batches, -1)
            for b in range(0 if e else progress.batch, min(end - e * batches, batches)):
                places[b, : len(order[b])] = order[b]
        span = progress.batch, end - (count - 1) * batches
        waited = progress.epoch - progress.best_epoch
        counters = [settings.seed, first_step, count, *span, min(settings.patience, 2**30), waited]
        losses = [self.lowest_loss, *stopping.recent_losses(settings, progress.history)]
        return Course(
            ids, schedule, np.array(counters, np.int32), np.array(losses, settings.precision)
        )

    def sample(self, steps: int) -> int:
        jax.block_until_ready(self.epochs(*self._arguments(course := self._course(steps))))
        _, _, count, begin, end, *_ = course.counters.tolist()
        return (count - 1) * len(self.batches) + end - begin

    def advance(self, watcher: Watcher, interrupt: Interrupt) -> None:
        progress, every, batches = self.progress, self.settings.checkpoint_every, len(self.batches)
        steps = self._steps_a_call
        if steps >= batches:  # end with an epoch
            steps -= (progress.batch + steps) % batches
        steps = min(steps, every - progress.step % every) if every else steps

        asked = time.perf_counter()
        course = self._course(steps, 1 if watcher.callback else _MOST_EPOCHS)
        self.usage.waiting += time.perf_counter() - asked
        call, compiling = self.seat or self.epochs, self.epochs.seconds
        reached = call(*self._arguments(course))
        if not reached.finite and reached.epochs > 1:  # keep the sound epochs; the next call fails
            whole = int(reached.epochs - 1)
            course = self._course(whole * batches - progress.batch)
            reached = call(*self._arguments(course))
        log, first = jax.device_get(reached.log), progress.step
        seconds = time.perf_counter() - asked - (self.epochs.seconds - compiling)
        self._take_in(course, log, int(reached.epochs), seconds)
        self.state, self.best = reached.state, to_host(reached.best)

        affordable = int(CALL_SECONDS / max(seconds, 1e-6) * (progress.step - first))
        self._steps_a_call = max(min(affordable, 16 * self._steps_a_call, 2**30), 1)
        if progress.batch:
            tally = progress.tally
            watcher.step(progress.epoch, progress.batch, batches, tally.loss, tally.weight)

    def _take_in(self, course: Course, log: Log, epochs: int, seconds: float) -> None:
        """Count what a call did, as `train` and `end_epoch` would have."""
        progress, batches = self.progress, log.totals.shape[1]
        _, _, planned, begin, end, *_ = course.counters.tolist()
        end = (epochs - 1) * batches + (end if epochs == planned else batches)
        ids = course.ids.reshape(-1, self.slots.pad(np.arange(0)).size)[begin:end]
        self.usage.examples += np.count_nonzero(ids >= 0)
        self.usage.tokens += self.examples.tokens(ids[ids >= 0])
        self.usage.seconds += seconds
        if self.val is not None:  # as [examples, epochs, ...]
            layout = np.concatenate(self._val_ids)
            outputs = jax.tree.map(lambda x: _by_part(x[:epochs], layout), log.outputs)
            outputs = into_rows(outputs, layout)
        for e, totals in enumerate(log.totals[:epochs]):
            for loss, weight in totals[progress.batch : end - e * batches].tolist():
                progress.batch, progress.step = progress.batch + 1, progress.step + 1
                progress.tally.seconds += seconds / (end - begin)
                self._tally(loss, weight, progress.step)
            if progress.batch == batches:
                figures = None
                if self.val is not None:
                    own = jax.tree.map(lambda x, e=e: x[:, e], outputs)
                    figures = self.evaluate.figures(self.val, own, float(log.val_loss[e]))
                self._record(figures, bool(log.improved[e]))


def _stack(*arrays: np.ndarray) -> np.ndarray:
    return np.stack(arrays)


def _by_part(outputs: np.ndarray, layout: np.ndarray) -> np.ndarray:
    """From ``[epochs, batches, parts, size, ...]`` to ``[batches × parts, size, epochs, ...]``."""
    return np.moveaxis(outputs.reshape(len(outputs), *layout.shape, *outputs.shape[4:]), 0, 2)


def _epochs(
    step: Callable[[State, Arrays, Batch], tuple[State, Array]],
    validate: Callable[[Arrays, Arrays, Part, Array, Array], tuple[Array, Part]],
    state: State,
    best: Arrays,
    fixed: Arrays,
    tables: Tables,
    course: Course,
) -> Position:
    seed, first_step, count, begin, end, patience, waited = course.counters
    room, batches = course.ids.shape[:2]
    validated = jax.jit(
        lambda params, step: validate(params, fixed, tables.val, seed, step) if tables.val else ()
    )

    def one_epoch(at: Position) -> Position:
        def one_step(b: Array, so_far: tuple[State, Array]) -> tuple[State, Array]:
            ids = course.ids[at.epochs, b]
            parts = jax.tree.map(lambda rows: rows[ids], tables.train)
            counters: Any = jnp.array([seed, first_step + at.epochs * batches + b], jnp.uint32)
            batch = Batch(parts, ids, counters, course.schedule[at.epochs, b])
            state, totals = step(so_far[0], fixed, batch)
            return state, so_far[1].at[b].set(totals)

        span = jnp.where(at.epochs == 0, begin, 0), jnp.where(at.epochs == count - 1, end, batches)
        state, totals = jax.lax.fori_loop(*span, one_step, (at.state, at.log.totals[at.epochs]))
        finite = jnp.isfinite(totals).all() & jnp.isfinite(optax.tree.sum(state.params))
        log = at.log._replace(totals=at.log.totals.at[at.epochs].set(totals))
        at = at._replace(state=state, log=log, finite=finite)
        at = jax.lax.cond(span[1] == batches, end_epoch, lambda at: at, at)
        return at._replace(epochs=at.epochs + 1)

    def end_epoch(at: Position) -> Position:
        params = at.state.average or at.state.params
        steps = first_step + (at.epochs + 1) * batches
        loss, outputs = validated(params, steps) or (jnp.zeros(()), {})
        improved = loss < at.losses[0] if tables.val else jnp.array(True)
        entry = Log(at.log.totals[at.epochs], loss, improved, outputs)
        waited = jnp.where(improved, 0, at.waited + 1)
        recent = jnp.append(at.losses[1:], loss if tables.val else jnp.nan)[1:]
        return at._replace(
            best=optax.tree.where(improved, params, at.best),
            log=jax.tree.map(lambda all, one: all.at[at.epochs].set(one), at.log, entry),
            waited=waited,
            losses=jnp.append(jnp.minimum(loss, at.losses[0]), recent),
            finite=at.finite & jnp.isfinite(loss),
            stops=stopping.out_of_patience(patience, waited) | stopping.is_level(recent, _SLACK),
        )

    outputs = validated.eval_shape(state.params, first_step)[1] if tables.val else {}
    log = Log(
        jnp.zeros((room, batches, 2)),
        jnp.zeros(room),
        jnp.zeros(room, bool),
        jax.tree.map(lambda x: jnp.zeros((room, *x.shape), x.dtype), outputs),
    )
    yes, zero = jnp.array(True), jnp.zeros((), jnp.int32)
    start = Position(state, best, log, zero, waited, jnp.asarray(course.losses), yes, ~yes)
    return jax.lax.while_loop(
        lambda at: (at.epochs < count) & at.finite & ~at.stops, one_epoch, start
    )
