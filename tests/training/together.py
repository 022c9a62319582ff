"""The same training on whatever devices this process has, for the tests to compare."""

import pickle
import random
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
from training import toy

from qlstm_jax import tasks
from qlstm_jax.distributed import usage
from qlstm_jax.distributed.devices import peers
from qlstm_jax.errors import InputError
from qlstm_jax.run.fitting import Job
from qlstm_jax.tasks import resolve

STEPS = 20


def job(task):
    """Dropout is on, no number of devices divides the batch, and an epoch's last batch is short."""
    rng = random.Random(0)
    texts = [" ".join(rng.choices("abcde", k=rng.randint(1, 4))) for _ in range(66)]
    source, own = {
        "classify": ({"text": texts, "label": ["yes", "no"] * 33}, {}),
        "forecast": ({"value": np.sin(np.arange(70) / 3)}, {"window": 4}),
        "lm": ({"text": texts}, {"chunk_length": 6}),
        "seq2seq": ({"source": texts, "target": [t.upper() for t in texts]}, {}),
        "sequences": (
            [(i, t, np.sin(i + t), "ab"[i % 2]) for i in range(60) for t in range(2 + i % 3)],
            {"id_column": "id", "label_column": "label"},
        ),
        "tag": (
            {"id": np.arange(180) // 3, "word": [*"abcde"] * 36, "tag": [*"xxyxy"] * 36},
            {"heads": 1},
        ),
    }[task]
    columns = ["id", "time", "x", "label"] if task == "sequences" else None
    shared = {"batch_size": 7, "hidden_size": 4, "qubits": 2, "dropout": 0.3}
    settings = resolve(task, engine="cpu_kernel", learning_rate=0.02, **shared, **own)
    dataset = tasks.load(task, pd.DataFrame(source, columns=columns), settings)
    return Job(task, dataset.suit(settings), dataset)


def losses(trainer, steps):
    found = []
    for _ in range(steps):
        tally = trainer.progress.tally
        loss, weight = tally.loss, tally.weight
        ended = trainer.train(steps=1)
        found.append((tally.loss - loss) / (tally.weight - weight))
        if ended:
            trainer.end_epoch()
    return found


def toy_trainer(**settings):
    """With carried state, passes, and a random key in the optimiser's state."""
    optimizer = optax.chain(optax.add_noise(0.01, 0.55, key=jax.random.key(1)), optax.adam(1.0))
    return toy.trainer(optimizer=optimizer, devices=peers(jax.local_devices()[0]), **settings)


def everything(checkpoint, tasks):
    """``checkpoint`` is the toy's, from the middle of an epoch on one device."""
    found = {}
    for task in tasks:
        made = job(task)
        made.trainer.val = None  # which saves compiling; the toy covers evaluation
        found[task] = (
            losses(made.trainer, STEPS),
            usage.summary(made.trainer.usage, made.trainer.mesh),
        )
        if task == "lm" and jax.process_count() == 1:
            export = jax.export.export(made.trainer.step.jitted, platforms=["cuda"])
            found["cuda"] = export(*made.trainer.arguments()).mlir_module()
    try:
        made.check_team_agrees()
        made._data_digest = f"only in process {jax.process_index()}"
        made.check_team_agrees()
    except InputError as error:
        found["refusal"] = str(error)

    trainer = toy_trainer(accumulate=2)
    found["carry"] = {shard.data.shape for shard in trainer.state.carry.addressable_shards}
    trainer.restore(checkpoint)
    found["toy"] = losses(trainer, 6), trainer.snapshot()
    trainer = toy_trainer(batch_size=1)
    found["idle"] = losses(trainer, 3)
    return found


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_bytes(pickle.dumps(everything(pickle.loads(file.read_bytes()), sys.argv[2:])))
