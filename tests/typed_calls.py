"""Calls that mypy must accept or refuse. It reports an ignore that no error needs. Never run."""

from pathlib import Path
from typing import assert_type

import optax
import pandas as pd

import qlstm_jax as qj


def accepted(frame: pd.DataFrame, task: str) -> None:
    assert_type(qj.train("classify", "imdb", out=Path("a"), pooling="mean", limit=None), qj.Run)
    qj.train("forecast", frame, target="Close", features=["Volume"], window=30, learning_rate=1)
    qj.train("lm", Path("book.txt"), circuit=qj.circuits.chain(3), optimizer=optax.sgd(0.1))
    qj.train("seq2seq", frame, matching=True, split_seed=1, vocab_size=99, callback=print)
    qj.train(task, frame, epochs=3)
    qj.train("forecast", frame, cell=qj.QGRUCell)


def refused(frame: pd.DataFrame) -> None:
    qj.train("classify", frame, epoch=3)  # type: ignore[call-overload]
    qj.train("classify", frame, window=30)  # type: ignore[call-overload]
    qj.train("forecast", frame, split_seed=1)  # type: ignore[call-overload]
    qj.train("forecast", frame, window="30")  # type: ignore[call-overload]
    qj.train("forecast", frame, cell="gru")  # type: ignore[call-overload]
