"""A model in training: its state, its place in the data, and its best weights so far."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jaxtyping import Int

from qlstm_jax.console import option
from qlstm_jax.errors import ModelFailed
from qlstm_jax.nn.programs import Identity, Program
from qlstm_jax.nn.quantum import engine_report
from qlstm_jax.settings import Settings
from qlstm_jax.tasks.protocol import Examples, Objective
from qlstm_jax.training import many_steps, optimizers, stopping
from qlstm_jax.training.mesh import STEPS_AHEAD, DeviceMesh
from qlstm_jax.training.progress import Orders, Progress, Tally
from qlstm_jax.training.steps import Evaluator, Slots, State, StepsTaken, into_rows, training_step
from qlstm_jax.training.watching import Epoch
from qlstm_jax.training.weights import Arrays, Checkpoint, Skeleton, from_host, to_host


@dataclass
class Usage:
    """Sums over the steps since training last started or resumed."""

    examples: Int[np.ndarray, " devices"]
    tokens: int = 0
    seconds: float = 0.0
    waiting: float = 0.0
    """The seconds for which the devices waited for a batch."""


class Trainer:
    """Trains a copy of ``model`` on ``devices``, or the default one. It needs no run folder.

    ``splits`` is (training, validation or None, test or None). ``train()`` runs an epoch and
    ``end_epoch()`` validates it. ``step.jitted`` is the jitted step, and takes ``arguments()``.
    Trainers of one ``identity`` share their compiled programs.

    On one device, examples that can stay there are trained on by `many_steps.ManySteps`. That
    compiles for the size of the data, which ``any_size`` forbids. Otherwise a call is one step.
    """

    def __init__(
        self,
        objective: Objective,
        model: nnx.Module,
        settings: Settings,
        splits: tuple[Examples, Examples | None, Examples | None],
        optimizer: optax.GradientTransformation | None = None,
        devices: Sequence[jax.Device] = (),
        identity: Identity | None = None,
        any_size: bool = False,
    ) -> None:
        self.objective, self.model, self.settings = objective, model, settings
        self.examples, self.val, self.test = splits
        self.skeleton, self.mesh = Skeleton(model), DeviceMesh(devices)
        self.slots = Slots(settings.rows(len(self.examples)), settings.accumulate, self.mesh)
        identity = identity and identity.also(facts=self.mesh.devices)
        held_out = self.val, self.test
        self.evaluate = Evaluator(objective, self.skeleton, settings, self.mesh, held_out, identity)
        identity = identity and identity.also(facts=bool(settings.clip_norm))
        step = training_step(objective, self.skeleton, settings, optimizer, self.mesh)
        self.step = Program(step, identity, donate=(0,), note=lambda: engine_report(model))
        self._orders = Orders(self.examples, self.slots.rows, settings)

        def first_moments(params: Arrays) -> optax.OptState:
            return (optimizers.build(settings) if optimizer is None else optimizer).init(params)

        params, fixed = Skeleton.split(model)
        self._first_carry = objective.initial_carry(model, self.slots.rows)
        moments = Program(first_moments, identity)(params)
        state = State(params, moments, self._first_carry, params if settings.averaging else None)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (state, fixed))
        self._state_shapes, self._fixed_shapes = shapes
        self.many_steps: many_steps.ManySteps | None = None
        used = self.examples, self.val
        if self.mesh.count == 1 and not any_size and (data := many_steps.on_device(*used)):
            self.many_steps = many_steps.ManySteps(
                data, used, settings, self.slots, self.step, self.evaluate, state
            )
        self.restore(Checkpoint(to_host(state), to_host(params), to_host(fixed), {}))

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go back to a snapshot, on today's devices."""
        state = from_host(checkpoint.latest, self._state_shapes)
        fixed = from_host(checkpoint.fixed, self._fixed_shapes)
        whole, self.fixed = self.mesh.copy((state._replace(carry=None), fixed))
        self.state: State = whole._replace(carry=self.slots.divide(state.carry))
        self.best, self._fixed_on_host = checkpoint.best, checkpoint.fixed
        self.usage = Usage(np.zeros(self.mesh.count, np.int64))
        self.progress = Progress(**checkpoint.progress)
        self.progress.tally = Tally(**checkpoint.progress.get("tally", {}))
        self.progress.history = list(self.progress.history)
        if self.many_steps:
            self.many_steps.forget()

    @property
    def batches(self) -> list[np.ndarray]:
        """The example numbers of the current epoch's batches."""
        return self._orders(self.progress).batches

    @property
    def stopped_early(self) -> tuple[str, str] | None:
        """Why training stops before the planned epochs are done, and the setting that says so."""
        return stopping.reason(self.settings, self.progress.history, self.progress.best_epoch)

    @property
    def lowest_loss(self) -> float:
        """The validation loss to beat."""
        best = self.progress.best_epoch
        loss = self.progress.history[best - 1]["val_loss"] if best else None
        return math.inf if loss is None else loss

    @property
    def finished(self) -> bool:
        """Whether there is no epoch left to train."""
        return self.progress.epoch >= self.settings.epochs or bool(self.stopped_early)

    @property
    def next_epoch_is_sound(self) -> bool:
        """Whether a call has trained it already, and found every loss and weight finite."""
        return bool(self.many_steps and self.many_steps.ahead)

    @property
    def compile_seconds(self) -> float:
        """Time spent tracing and compiling."""
        seconds = self.step.seconds + self.evaluate.program.seconds
        return seconds + (self.many_steps.program.seconds if self.many_steps else 0)

    def arguments(self) -> tuple[State, Arrays, Any]:
        """What the next step takes."""
        _, batch = self._next_batch()
        return self.state, self.fixed, batch

    def sample_call(self) -> tuple[Program, tuple[object, ...]]:
        """The program that `train` runs, and arguments to trace and compile it with."""
        if self.many_steps:
            return self.many_steps.sample_call(self.state, self.fixed)
        return self.step, self.arguments()

    def train(self, steps: int = sys.maxsize, pause: Callable[[], bool] = lambda: False) -> bool:
        """Take up to so many steps, and return whether the epoch's last one is done.

        ``pause`` is asked whether to stop after each call that takes less than a whole epoch.
        Losses are read a few calls late, so the next batch is collated while the device works.
        """
        progress, batches = self.progress, len(self.batches)
        start, last_step = self._clock(), progress.step + steps
        unread = deque[tuple[int, Any]]()  # for each call, the steps before it and its totals
        while progress.batch < batches and progress.step < last_step:
            if self.many_steps:
                most = last_step - progress.step
                taken = self.many_steps.take(self.state, self.fixed, progress, self._orders, most)
            else:
                taken = self._one_step(unread[-1][1] if unread else None)
            unread.append((progress.step, taken.totals))
            self._move_on(taken)
            if len(unread) > STEPS_AHEAD:
                self._tally(*unread.popleft())
            if len(taken.ids) < batches and pause():
                break
        while unread:
            self._tally(*unread.popleft())
        seconds = self._clock() - start
        progress.tally.seconds += seconds
        self.usage.seconds += seconds
        return progress.batch == batches

    def _clock(self) -> float:
        """Seconds, without those spent on compiling or on epochs that are yet to be counted."""
        ahead = self.many_steps.seconds_ahead if self.many_steps else 0
        return time.perf_counter() - self.compile_seconds - ahead

    def _next_batch(self) -> tuple[np.ndarray, Any]:
        """Its ids, and the batch as the step takes it."""
        batches, schedule = self._orders(self.progress)
        index = min(self.progress.batch, len(batches) - 1)
        ids = self.slots.pad(batches[index])
        seed, step = self.settings.seed, self.progress.step
        return ids, self.slots.collate(self.examples, ids, seed, step, schedule[index])

    def _one_step(self, totals_before: jax.Array | None) -> StepsTaken:
        """Collate a batch and start its step, without waiting for it to end."""
        start = time.perf_counter()
        ids, batch = self._next_batch()
        device_is_idle = totals_before is None or totals_before.is_ready()  # type: ignore[attr-defined]
        waited = time.perf_counter() - start if device_is_idle else 0.0
        state, totals = self.step(self.state, self.fixed, batch)
        totals.copy_to_host_async()
        return StepsTaken(state, ids[None], totals, waited)

    def _move_on(self, taken: StepsTaken) -> None:
        steps, real = len(taken.ids), taken.ids >= 0
        self.state = taken.state
        self.progress.batch += steps
        self.progress.step += steps
        self.usage.examples += real.reshape(steps, self.mesh.count, -1).sum(axis=(0, 2))
        self.usage.tokens += self.examples.tokens(taken.ids[real])
        self.usage.waiting += taken.waited

    def _tally(self, steps_before: int, totals: Any) -> None:
        """Add up one step after another, so that the sums do not depend on the calls."""
        rows = totals.tolist() if self.many_steps else [totals.tolist()]
        for step, (loss, weight) in enumerate(rows, steps_before + 1):
            if not math.isfinite(loss):
                raise self._diverged(f"the loss is {loss} at step {step}")
            self.progress.tally.loss += loss
            self.progress.tally.weight += weight

    def end_epoch(self, between_calls: Callable[[], None] = lambda: None) -> Epoch:
        """Validate, keep the weights if they are the best so far, and return the epoch's record."""
        progress, figures = self.progress, self._validate(between_calls)
        val_loss = figures.pop("loss", None)
        if val_loss is not None and not math.isfinite(val_loss):
            raise self._diverged(f"the validation loss is {val_loss} in epoch {progress.epoch + 1}")
        progress.epoch += 1
        if val_loss is None or val_loss < self.lowest_loss:
            progress.best_epoch = progress.epoch
            self.best = {name: np.array(array) for name, array in self.state.validated.items()}
        record = {
            "epoch": progress.epoch,
            "seconds": progress.tally.seconds,
            "train_loss": progress.tally.loss / progress.tally.weight,
            "val_loss": val_loss,
            **figures,
        }
        progress.history.append(record)
        progress.batch, progress.tally = 0, Tally()
        if self._first_carry is not None:
            self.state = self.state._replace(carry=self.slots.divide(self._first_carry))
        return record

    def _validate(self, between_calls: Callable[[], None]) -> dict[str, float]:
        """The figures on the validation split, if there is one."""
        if self.val is None:
            return {}
        state, fixed, step = self.state, self.fixed, self.progress.step
        if self.many_steps:
            found = self.many_steps.validate(state, fixed, step, between_calls)
        else:
            found = self.evaluate.outputs(state.validated, fixed, self.val, between_calls, step)
        return self.evaluate.figures(self.val, *found)

    def snapshot(self) -> Checkpoint:
        """Everything that ``restore`` needs. Weights that are not finite are never handed out.

        It does not depend on the number of devices. Every process must ask.
        """
        ids = self.slots.pad(np.arange(self.slots.rows))
        carry = into_rows(self.mesh.gather(self.state.carry), ids)
        latest = to_host(self.state._replace(carry=carry))
        params = {name: latest[f"params.{name}"] for name in self.state.params}
        for name, array in params.items():
            if not np.isfinite(array).all():
                raise self._diverged(f"{name} is not finite after step {self.progress.step}")
        best = self.best if self.progress.best_epoch else params
        progress = asdict(replace(self.progress, history=[]))
        progress["history"] = list(self.progress.history)  # `asdict` would copy every record
        return Checkpoint(latest, best, self._fixed_on_host, progress)

    @staticmethod
    def _diverged(what: str) -> ModelFailed:
        return ModelFailed(
            f"training stopped because {what}; no checkpoint was replaced. Start a new run with a "
            f"lower {option('learning_rate')} or {option('clip_norm')}, or with "
            f"{option('precision', 'float64')}"
        )
