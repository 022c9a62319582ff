"""A model in training: its state, its place in the data, and its best weights so far."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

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
from qlstm_jax.tasks.protocol import Examples, Objective, Part
from qlstm_jax.training import optimizers, stopping
from qlstm_jax.training.mesh import STEPS_AHEAD, DeviceMesh
from qlstm_jax.training.progress import Orders, Progress, Tally
from qlstm_jax.training.steps import Evaluator, Slots, State, into_rows, training_step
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


class StepsTaken(NamedTuple):
    """One or more steps of an epoch, and the state after them."""

    state: State
    ids: Int[np.ndarray, "steps parts size"]
    totals: Any
    """For each step, an array of its summed loss and summed weight."""


class Trainer:
    """Trains a copy of ``model`` on ``devices``, or the default one. It needs no run folder.

    ``splits`` is (training, validation or None, test or None). ``train()`` runs an epoch and
    ``end_epoch()`` validates it. ``step.jitted`` is the jitted step, and takes ``arguments()``.
    Trainers of one ``identity`` share their compiled programs.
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
    ) -> None:
        self.objective, self.model, self.settings = objective, model, settings
        self.examples, self.val, self.test = splits
        self.skeleton, self.mesh = Skeleton(model), DeviceMesh(devices)
        self.slots = Slots(settings.rows(len(self.examples)), settings.accumulate, self.mesh)
        identity = identity.also(facts=self.mesh.devices) if identity else None
        held_out = self.val, self.test
        self.evaluate = Evaluator(objective, self.skeleton, settings, self.mesh, held_out, identity)
        identity = identity.also(facts=bool(settings.clip_norm)) if identity else None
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
        self._latest_totals: Any = None
        """The last step's. Once they are ready, the device has nothing to do."""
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
        """Whether the next epoch is known to stay finite. Only `ManySteps` trains ahead to know."""
        return False

    @property
    def compile_seconds(self) -> float:
        """Time spent tracing and compiling."""
        return self.step.seconds + self.evaluate.program.seconds

    def arguments(self) -> tuple[State, Arrays, Any]:
        """What the next step takes."""
        _, batch = self._next_batch()
        return self.state, self.fixed, batch

    def sample_call(self) -> tuple[Program, tuple[object, ...]]:
        """The program that `train` runs, and arguments to trace and compile it with."""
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
            taken = self._take_steps(last_step - progress.step)
            unread.append((progress.step, taken.totals))
            self._record_steps(taken)
            if len(unread) > STEPS_AHEAD:
                self._add_losses(*unread.popleft())
            if len(taken.ids) < batches and pause():
                break
        while unread:
            self._add_losses(*unread.popleft())
        seconds = self._clock() - start
        progress.tally.seconds += seconds
        self.usage.seconds += seconds
        return progress.batch == batches

    def _clock(self) -> float:
        """Seconds, without those spent on compiling."""
        return time.perf_counter() - self.compile_seconds

    def _next_batch(self) -> tuple[np.ndarray, Any]:
        """Its ids, and the batch as the step takes it."""
        batches, schedule = self._orders(self.progress)
        index = min(self.progress.batch, len(batches) - 1)
        ids = self.slots.pad(batches[index])
        seed, step = self.settings.seed, self.progress.step
        return ids, self.slots.collate(self.examples, ids, seed, step, schedule[index])

    def _take_steps(self, most: int) -> StepsTaken:
        """Start one step, and do not wait for it. `ManySteps` takes up to ``most`` instead."""
        start = time.perf_counter()
        ids, batch = self._next_batch()
        if self._latest_totals is None or self._latest_totals.is_ready():
            self.usage.waiting += time.perf_counter() - start
        state, self._latest_totals = self.step(self.state, self.fixed, batch)
        self._latest_totals.copy_to_host_async()
        return StepsTaken(state, ids[None], [self._latest_totals])

    def _record_steps(self, taken: StepsTaken) -> None:
        steps, real = len(taken.ids), taken.ids >= 0
        self.state = taken.state
        self.progress.batch += steps
        self.progress.step += steps
        self.usage.examples += real.reshape(steps, self.mesh.count, -1).sum(axis=(0, 2))
        self.usage.tokens += self.examples.tokens(taken.ids[real])

    def _add_losses(self, steps_before: int, totals: Any) -> None:
        """One step at a time, so that rounding does not depend on how many steps a call took."""
        for step, step_totals in enumerate(totals, steps_before + 1):
            loss, weight = step_totals.tolist()
            if not math.isfinite(loss):
                raise self._diverged(f"the loss is {loss} at step {step}")
            self.progress.tally.loss += loss
            self.progress.tally.weight += weight

    def end_epoch(self, between_calls: Callable[[], None] = lambda: None) -> Epoch:
        """Validate, keep the weights if they are the best so far, and return the epoch's record."""
        progress, figures = self.progress, {}
        if self.val is not None:
            figures = self.evaluate.figures(self.val, *self._validate(self.val, between_calls))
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

    def _validate(self, val: Examples, between_calls: Callable[[], None]) -> tuple[Part, float]:
        """The outputs on the validation split, and its loss."""
        params, step = self.state.validated, self.progress.step
        return self.evaluate.outputs(params, self.fixed, val, between_calls, step)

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
