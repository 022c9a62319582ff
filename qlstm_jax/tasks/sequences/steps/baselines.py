"""The linear model that per-step answers are shown beside."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from qlstm_jax.tasks.per_step import Steps

_MOST_VALUES = 20_000_000
"""In the table that the model is fitted to. Of more steps, it takes an even sample."""
_PIECES_AT_ONCE = 32


def _summaries(examples: Steps) -> Iterator[Float[np.ndarray, "scored terms"]]:
    """Each step's inputs, and their means over its last 2, 4, 8, … rows within its piece.

    A cell that reads both ways sees the next rows too, and then so do these.
    """
    now = np.arange(examples.window)
    reaches = 2 ** np.arange(1, (examples.window - 1).bit_length() + 1)
    for ids in examples.batches(_PIECES_AT_ONCE, None):
        part = examples.collate(ids)
        sums = np.pad(part["inputs"].cumsum(axis=1, dtype=float), ((0, 0), (1, 0), (0, 0)))
        piece, step = np.nonzero(part["scored"])
        spans = [(np.maximum(now - reach + 1, 0)[step], step + 1) for reach in (1, *reaches)]
        if examples.both_ways:
            spans += [(step, np.minimum(step + reach, part["lengths"][piece])) for reach in reaches]
        yield np.hstack([(sums[piece, b] - sums[piece, a]) / (b - a)[:, None] for a, b in spans])


def linear_outputs(
    train: Steps, test: Steps, n_classes: int | None
) -> Float[np.ndarray, "scored outputs"]:
    """Ridge regression's answers, or logistic regression's logits, from the cell's own window."""
    from sklearn.linear_model import LogisticRegression, RidgeCV

    values = len(train.truth) * next(_summaries(train)).shape[1]
    taken = np.zeros(len(train.truth), bool)
    taken[:: 1 + values // _MOST_VALUES] = True
    if n_classes:  # however rare a class is
        taken[np.unique(train.truth, return_index=True)[1]] = True
    inputs, done = [], 0
    for terms in _summaries(train):
        inputs.append(terms[taken[done : done + len(terms)]])
        done += len(terms)
    x, y = np.concatenate(inputs), train.truth[taken]
    if not n_classes:
        ridge = RidgeCV(alphas=np.logspace(-2, 4, 7)).fit(x, y)
        return np.concatenate(list(map(ridge.predict, _summaries(test))))[:, None]
    model = LogisticRegression(max_iter=1000).fit(x, y)
    chances = np.zeros((len(test.truth), n_classes))
    chances[:, model.classes_] = np.concatenate(list(map(model.predict_proba, _summaries(test))))
    return np.log(np.maximum(chances, np.finfo(float).tiny))
