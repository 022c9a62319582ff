"""What a run would ask of a quantum device. The circuits' calls are counted, and nothing is run."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from qlstm_jax.engines.shots import executions
from qlstm_jax.nn.cells import QRNNCell
from qlstm_jax.nn.programs import Program
from qlstm_jax.nn.quantum import Bank, Frozen, banks
from qlstm_jax.nn.shots import give_shots, seed_shots
from qlstm_jax.tasks.protocol import Examples, Part, TrainingPass
from qlstm_jax.training.trainer import Trainer
from qlstm_jax.training.weights import Skeleton

_NO_RULE = -1


def bill(trainer: Trainer) -> dict[str, dict[str, int | None]] | None:
    """Executions and shots for the finished epochs with their validation, and for a test example.

    A device has no gradient but the parameter-shift rule's, so that is what training is billed
    for, whichever the run took. Where the circuit has no such rule, training's figures are None.
    """
    each = trainer.settings.shots
    if each is None or not trainer.settings.sampled:
        return None
    assert trainer.test is not None
    training = _executions(trainer, trainer.examples, training=True)
    validation = trainer.val and _executions(trainer, trainer.val, training=False)
    test = _executions(trainer, trainer.test, training=False) or 0
    totals = {
        "training": training and trainer.progress.epoch * (training + (validation or 0)),
        "prediction": round(test / len(trainer.test)),
    }
    return {name: {"executions": n, "shots": n and n * each} for name, n in totals.items()}


def _executions(trainer: Trainer, examples: Examples, training: bool) -> int | None:
    """Those of one pass over a split."""
    objective, skeleton = trainer.objective, trainer.skeleton

    def count(weights: Any, batch: tuple[Part, Array]) -> Int[Array, "calls 2"]:
        """For each call of a circuit, how many samples it serves and what each costs."""
        part, ids = batch
        model, key, calls = skeleton.merge(*weights), jax.random.key(0), []
        give_shots(model, 1)
        for bank in banks(seed_shots(model, key, ids, training)).values():
            bank.meter = lambda bank, steps, n: calls.append([n * steps.sum(), _each_call(bank)])
        training_pass = (
            TrainingPass(jax.random.split(key, len(ids)), jnp.zeros(())) if training else None
        )
        objective.forward(model, part, objective.initial_carry(model, len(ids)), training_pass)
        return jnp.array(calls, jnp.int32).reshape(-1, 2)

    identity = trainer.step.identity
    program = Program(count, identity.also(facts=training) if identity else None)
    weights, size = Skeleton.split(trainer.model), min(trainer.slots.rows, len(examples))
    calls: list[Sequence[int]] = []
    for batch in examples.batches(size, np.random.default_rng(0) if training else None):
        ids = np.pad(batch, (0, size - len(batch)), constant_values=-1).astype(np.int32)
        part = jax.tree.map(lambda parts: parts[0], examples.collate(ids[None]))
        calls += program(weights, (part, ids)).tolist()
    if any(each == _NO_RULE for _, each in calls):
        return None
    return sum(runs * each for runs, each in calls)


def _each_call(bank: Bank) -> int:
    assert bank.sampler is not None
    if isinstance(bank, QRNNCell) and bank.differentiated:
        return _NO_RULE
    each = executions(bank.sampler.circuit, bank.differentiated, isinstance(bank.weights, Frozen))
    return _NO_RULE if each is None else each
