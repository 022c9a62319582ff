"""The linear model that per-step answers are shown beside."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from qlstm_jax.tasks.per_step import Steps

_MOST_VALUES = 20_000_000
"""In the table that the model is fitted to. Of more steps, it takes an even sample."""
_PIECES_AT_ONCE, _SINGLE_ROWS = 32, 8


def _summaries(examples: Steps) -> Iterator[Float[np.ndarray, "scored terms"]]:
    """The inputs of each step's last few rows, and their means over the last 16, 32, 64, ….

    They stay within its piece. If the cell reads both ways, so do they.
    """
    powers = range(_SINGLE_ROWS.bit_length(), (examples.window - 1).bit_length() + 1)
    spans = [(-lag, 1 - lag) for lag in range(_SINGLE_ROWS)] + [(1 - 2**n, 1) for n in powers]
    if examples.both_ways:
        spans += [(1 - stop, 1 - start) for start, stop in spans[1:]]
    for ids in examples.batches(_PIECES_AT_ONCE, None):
        part, terms = examples.collate(ids), []
        sums = np.pad(part["inputs"].cumsum(axis=1, dtype=float), ((0, 0), (1, 0), (0, 0)))
        piece, step = np.nonzero(part["scored"])
        for span in spans:
            start, stop = (np.clip(step + end, 0, part["lengths"][piece]) for end in span)
            total = sums[piece, stop] - sums[piece, start]
            terms.append(total / np.maximum(stop - start, 1)[:, None])
        yield np.hstack(terms)


def linear_outputs(
    train: Steps, test: Steps, n_classes: int
) -> Float[np.ndarray, "scored outputs"]:
    """Logistic regression's logits, or with no classes ridge's answers, from the cell's window."""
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
