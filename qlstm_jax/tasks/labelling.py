"""The loss, the outputs and the start of the models that label sequences or their steps."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.nn.cells import Cell
from qlstm_jax.nn.cells.mapped import MappedCell
from qlstm_jax.nn.stack import Stack
from qlstm_jax.tasks.base import D, Figures, S, Splits, Task, filled_batches
from qlstm_jax.tasks.protocol import Part, Result, TrainingPass

_NARROW = 12


def narrowed(x: Float[Array, "... inputs"]) -> Float[Array, "... inputs"]:
    """Wide inputs scaled down: Adam moves every weight alike, and an angle must not spin."""
    return x * min(1, math.sqrt(_NARROW / x.shape[-1]))


def calm_stack(blueprint: Blueprint, inputs: int, both_ways: bool, rngs: nnx.Rngs) -> Stack:
    """Recurrent layers that start with no feedback, and with small weights on their inputs."""
    stack = blueprint.stack(inputs, rngs, both_ways)
    for cell in stack.cells:
        if isinstance(cell, Cell):
            cell.silence_feedback()
        if isinstance(cell, MappedCell):  # angles that start near π/2 are read almost linearly
            cell.input_map.kernel[...] /= 2
    return stack


class Labelling(Task[S, D]):
    """Its model takes a part and any keys, and gives logits or a standardised number for each of
    the part's ``targets``, of which only the ``scored`` count. A split has its scored targets as
    ``truth``, and their places among all its examples' as ``answered``.

    ``fitted`` holds the ``classes``, or None. A target past them is a class that training lacked:
    it has no loss, and every answer to it is wrong.
    """

    scores_each_class: ClassVar[bool] = True

    @property
    def classes(self) -> list[str] | None:
        return self.fitted["classes"]

    def kept(self, outputs: Any) -> Part:
        """What `figures` needs of the model's outputs, which are NumPy's or JAX's."""
        return {"predicted": outputs.argmax(axis=-1) if self.classes else outputs[..., 0]}

    @abstractmethod
    def figures(self, examples: Any, answers: Part) -> Figures:
        """From what was `kept` for each scored target."""

    def forward(self, model: Any, part: Part, carry: None, training: TrainingPass | None) -> Result:
        outputs = model(part, None if training is None else training.keys)
        targets, scored = part["targets"], part["scored"]
        if self.classes is None:
            loss = (outputs[..., 0] - targets) ** 2
        else:
            n = len(self.classes)
            smoothing = 0 if training is None else self.settings.label_smoothing  # type: ignore[attr-defined]
            wanted = (1 - smoothing) * jax.nn.one_hot(targets, n) + smoothing / n
            loss, scored = -(wanted * jax.nn.log_softmax(outputs)).sum(-1), scored & (targets < n)
        steps = range(1, loss.ndim)  # no axis, if a whole sequence has one target
        weight = scored.sum(axis=steps).astype(loss.dtype)
        return Result(jnp.where(scored, loss, 0).sum(axis=steps), weight, self.kept(outputs))

    def metrics(self, examples: Any, outputs: Part, loss: float) -> Figures:
        return self.figures(examples, {name: x[examples.answered] for name, x in outputs.items()})

    def conclude(self, splits: Splits, run: Callable[[Any], Part]) -> dict[str, Any]:
        """The figures of each class that the test has."""
        if self.classes is None or not self.scores_each_class:
            return {}

        from sklearn.metrics import precision_recall_fscore_support

        truth, predicted = splits.test.truth, run(splits.test)["predicted"][splits.test.answered]
        present = np.unique(truth[truth < len(self.classes)])
        found = precision_recall_fscore_support(truth, predicted, labels=present, zero_division=0)
        table = {}
        for number, *row in zip(present, *(column.tolist() for column in found), strict=True):
            names = "precision", "recall", "f1", "count"
            table[self.classes[number]] = dict(zip(names, row, strict=True))
        return {"by_class": table}

    def outputs(self, model: Any, examples: Any) -> Float[np.ndarray, "scored outputs"]:
        """The model's, for each scored target."""
        answer, found = self.compiled(type(model).__call__, model), []
        # One size of batch serves any data, so an answer is the same to the last bit.
        for ids in filled_batches(np.arange(len(examples)), self.settings.batch_size):
            part = examples.collate(ids)
            found.append(np.asarray(answer(part))[part["scored"]])
        return np.concatenate(found, dtype=float)
