"""Seeded samples and splits. NumPy alone, so that a class with one row is no obstacle."""

import numpy as np

from qlstm_jax.console import option
from qlstm_jax.data.datasets.base import Split
from qlstm_jax.errors import InputError
from qlstm_jax.settings import Settings

NO_SPLIT: Split = (np.empty(0, int), np.empty(0, int), np.empty(0, int))


def sample_classes(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """``size`` row numbers with the classes in proportion, and at least one row of each."""
    sizes = np.bincount(labels)
    if size < len(sizes):
        raise InputError(f"{option('limit', size)} is less than the {len(sizes)} classes; raise it")
    quota = 1 + _apportion(size - len(sizes), sizes, sizes - 1)
    return np.sort(
        np.concatenate([r[:n] for r, n in zip(_shuffled(labels, rng), quota, strict=True)])
    )


def split_classes(
    labels: np.ndarray, settings: Settings, rng: np.random.Generator, name: str
) -> Split:
    """Train, validation and test rows with the classes in proportion. Training has every class."""
    sizes = np.bincount(labels)
    n_val, n_test = held_out(len(labels), len(sizes), settings, name, "rows")
    test = _apportion(n_test, sizes, sizes - 1)
    val = _apportion(n_val, sizes, sizes - 1 - test)
    parts = [
        np.split(rows, [t, t + v])
        for rows, t, v in zip(_shuffled(labels, rng), test, val, strict=True)
    ]
    test, val, train = (rng.permutation(np.concatenate(part)) for part in zip(*parts, strict=True))
    return train, val, test


def held_out(total: int, least: int, settings: Settings, name: str, what: str) -> tuple[int, int]:
    """How many to validate and test on, leaving ``least`` to train on."""
    val, test = (
        max(round(total * fraction), 1) if fraction else 0
        for fraction in (settings.val_fraction, settings.test_fraction)
    )
    if total - val - test < least:
        raise InputError(
            f"{name}: too few {what} ({total:,}) to train, validate and test on; add more, raise "
            f"{option('limit')}, or lower {option('val_fraction')} and {option('test_fraction')}"
        )
    return val, test


def _shuffled(labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Each class's row numbers, in random order."""
    rows = rng.permutation(len(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    return np.split(rows, np.cumsum(np.bincount(labels))[:-1])


def _apportion(total: int, weights: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Whole shares of ``total`` by largest remainder, none above ``most``."""
    exact = total * weights / weights.sum()
    shares = np.minimum(exact.astype(int), most)
    for _ in range(total - shares.sum()):
        shares[np.where(shares < most, exact - shares, -np.inf).argmax()] += 1
    return shares
