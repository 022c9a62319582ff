"""The classical taggers that a result is shown beside."""

import numpy as np
from jaxtyping import Int
from scipy import sparse

from qlstm_jax.data.text.vocabulary import PADDING
from qlstm_jax.tasks.per_step import Steps

_REACH = 1


def commonest_tags(train: Steps, test: Steps, n_clues: int) -> Int[np.ndarray, " scored"]:
    """Each word's commonest tag in training, or for an unseen word the commonest of all."""
    words, ones = train.inputs[train.scored, 0], np.ones(len(train.truth))
    counts = sparse.coo_array((ones, (words, train.truth)), (n_clues, train.truth.max() + 1))
    best = np.asarray(counts.tocsr().argmax(axis=1)).ravel()
    asked = test.inputs[test.scored, 0]
    return np.where(asked == PADDING, np.bincount(train.truth).argmax(), best[asked])


def linear_tags(train: Steps, test: Steps, n_clues: int) -> Int[np.ndarray, " scored"]:
    """A linear support-vector machine's, from the clues of each word and of its neighbours."""
    from sklearn.svm import LinearSVC

    model = LinearSVC(C=0.25, random_state=0).fit(_in_context(train, n_clues), train.truth)
    return model.predict(_in_context(test, n_clues))


def _in_context(examples: Steps, n_clues: int) -> sparse.csr_array:
    rows, owners, blocks = np.flatnonzero(examples.scored), examples.owners, []
    for offset in range(-_REACH, _REACH * examples.both_ways + 1):
        near = np.clip(rows + offset, 0, len(owners) - 1)
        inside = (near == rows + offset) & (owners[near] == owners[rows])
        ids = examples.inputs[near] * inside[:, None]
        present = ids != PADDING
        present[:, 0] |= ~inside  # the unused column stands for the sentence's edge
        places = np.nonzero(present)[0].astype(np.int32), ids[present]
        weights = np.full(len(places[0]), 0.5 if offset else 1.0)
        blocks.append(sparse.csr_array((weights, places), (len(rows), n_clues)))
    return sparse.hstack(blocks, format="csr")
