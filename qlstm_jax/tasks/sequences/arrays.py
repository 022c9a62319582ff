"""Sequences from arrays in memory."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.wording import count
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.sequences.cases import Cases, Series, as_numbers, spell

_SHAPES = "give X as [sequences, time, features], or as a list of [time, features] arrays"


def read_arrays(source: Any, missing: tuple[str, ...], per_step: bool) -> Cases:
    """``X``, or the tuple ``(X, y)``. One feature needs no axis of its own."""
    if isinstance(source, tuple) and len(source) != 2:
        raise InputError(
            f"data is a tuple of {len(source)}, but it must be (X, y); for a test set of your own, "
            'pass {"train": (X, y), "test": (X_test, y_test)}'
        )
    inputs, labels = source if isinstance(source, tuple) else (source, None)
    if not isinstance(inputs, list | tuple | np.ma.MaskedArray):
        inputs = np.asarray(inputs)
        if not inputs.ndim:
            raise InputError(
                f"data must be a path, a DataFrame or (X, y), not {type(inputs.item()).__name__}"
            )
    series = [_series(one, number) for number, one in enumerate(inputs)]
    notes = Notes()
    if series and series[0].shape[1] > 4 * max(map(len, series)):
        steps, features = series[0].shape
        notes.append(
            f"Warning: X is read as {count(steps, 'step')} of {features:,} features; if time is "
            "its last axis, as in aeon and sktime, pass X.swapaxes(1, 2)"
        )
    names = []
    if labels is not None:
        names = _step_labels(labels, series) if per_step else _labels(labels, len(series))
    for code in map(spell, missing):
        if code.lower() == "none":
            continue
        names = [["" if name == code else name for name in own] for own in names]
        if (number := as_numbers([code])) is not None:
            for values in series:
                values[values == number] = np.nan
    return Cases("X", series, names, range(len(series)), notes)


def _series(given: object, number: int) -> Series:
    try:
        with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
            values: Series = np.ma.filled(np.ma.array(given, dtype=float, copy=True), np.nan)
    except (TypeError, ValueError, np.exceptions.ComplexWarning) as error:
        raise InputError(f"X[{number}] is no array of real numbers ({error}); {_SHAPES}") from None
    if values.ndim not in (1, 2):
        raise InputError(f"X[{number}] has the shape {values.shape}; {_SHAPES}")
    return values[:, None] if values.ndim == 1 else values


def _labels(given: Any, sequences: int) -> list[list[str]]:
    labels = np.asarray(given if hasattr(given, "shape") else np.array(given, object))
    if labels.shape not in ((sequences,), (sequences, 1)):
        raise InputError(
            f"y has the shape {labels.shape}, but X holds {count(sequences, 'sequence')}; give one "
            f"class or one number for each, or {option('per_step', True)} for one at each step"
        )
    return [[label] for label in _spelt(labels)]


def _step_labels(given: Any, series: list[Series]) -> list[list[str]]:
    remedy = "give y as [sequences, time], or as a list with an array for each sequence"
    each = list(given if isinstance(given, list | tuple) else np.atleast_1d(given))
    if len(each) != len(series):
        raise InputError(
            f"y has {count(len(each), 'row')}, but X holds {count(len(series), 'sequence')}; "
            f"{remedy}"
        )
    found = []
    for number, (own, values) in enumerate(zip(each, series, strict=True)):
        labels: np.ndarray = np.ma.filled(np.ma.array(own, dtype=object), np.nan)
        if labels.shape not in ((len(values),), (len(values), 1)):
            raise InputError(
                f"y[{number}] has the shape {labels.shape}, but X[{number}] has "
                f"{count(len(values), 'step')}; {remedy}. One recording is ([X], [y])"
            )
        found.append(_spelt(labels))
    return found


def _spelt(labels: np.ndarray) -> list[str]:
    return ["" if pd.isna(label) else spell(label) for label in labels.reshape(-1)]
