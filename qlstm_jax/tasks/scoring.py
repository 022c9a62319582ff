"""The figures and the answers of any task that predicts a class."""

from typing import Any

import numpy as np

from qlstm_jax.console import option
from qlstm_jax.data.wording import excerpt, some
from qlstm_jax.errors import InputError


def class_numbers(labels: list[str], classes: list[str]) -> np.ndarray:
    """Each label's place among a run's classes."""
    numbers = {name: number for number, name in enumerate(classes)}
    if strange := sorted(set(labels) - set(numbers)):
        raise InputError(
            f"the data has the label {some(map(excerpt, strange))}, but the run knows only "
            f"{some(map(excerpt, classes), 20)}; relabel it, or check {option('label_column')}"
        )
    return np.array([numbers[label] for label in labels], np.int32)


def class_figures(truth: np.ndarray, predicted: np.ndarray, n_classes: int) -> dict[str, float]:
    """F1 is the second class's if there are two, and otherwise the mean of the classes' own."""
    from sklearn.metrics import f1_score

    average = "binary" if n_classes == 2 else "macro"
    f1 = f1_score(truth, predicted, average=average, zero_division=0)
    return {"accuracy": float(np.mean(truth == predicted)), "f1": float(f1)}


def class_columns(
    classes: list[str], names: list[str], probabilities: np.ndarray
) -> dict[str, Any]:
    """Each row's likeliest ``label``, and under ``names`` each class's probability."""
    labels = [classes[best] for best in probabilities.argmax(axis=1)]
    return {"label": labels, **dict(zip(names, probabilities.T, strict=True))}
