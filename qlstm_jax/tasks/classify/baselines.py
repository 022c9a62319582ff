"""The classical classifiers that a result is shown beside."""

import numpy as np
from scipy import sparse

from qlstm_jax.tasks.scoring import class_figures

Counted = tuple[sparse.csr_array, np.ndarray]
"""A split's counts of each term in each text, and its labels."""

_MOST_WEIGHTS = 4_000_000
"""Fitting all the classes at once takes about 250 bytes a weight; past this, they go in turn."""


def classical_baselines(
    train: Counted, test: Counted, n_classes: int
) -> dict[str, dict[str, float]]:
    """The commonest class, and TF-IDF with logistic regression on the model's own terms."""
    (_, labels), (test_counts, truth) = train, test
    shares = np.bincount(labels, minlength=n_classes) / len(labels)
    probabilities = {
        "majority": np.tile(shares, (len(truth), 1)),
        "tfidf": _tfidf(train, test_counts, n_classes),
    }
    figures = {}
    for name, p in probabilities.items():
        loss = -np.log(np.maximum(p[np.arange(len(p)), truth], 1e-12)).mean()
        figures[name] = {"loss": float(loss), **class_figures(truth, p.argmax(1), n_classes)}
    return figures


def _tfidf(train: Counted, test: sparse.csr_array, n_classes: int) -> np.ndarray:
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    weighting = TfidfTransformer(sublinear_tf=True)
    model = LogisticRegression(max_iter=1000)
    # scikit-learn 1.10 replaces C with its inverse, alpha.
    model.set_params(**{"alpha": 0.25} if "alpha" in model.get_params() else {"C": 4.0})
    if n_classes > 2 and n_classes * test.shape[1] > _MOST_WEIGHTS:
        model = OneVsRestClassifier(model)
    counts, labels = train
    model.fit(weighting.fit_transform(counts), labels)
    probabilities = np.zeros((test.shape[0], n_classes))
    probabilities[:, model.classes_] = model.predict_proba(weighting.transform(test))
    return probabilities
