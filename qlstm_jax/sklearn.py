"""The ``sequences`` task as scikit-learn estimators. They write no run folder and print nothing."""

import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from qlstm_jax import tasks
from qlstm_jax.circuits import Circuit
from qlstm_jax.console import quietly
from qlstm_jax.data.wording import count, some
from qlstm_jax.distributed.devices import computing
from qlstm_jax.errors import InputError
from qlstm_jax.nn.cells.own import Maker
from qlstm_jax.run import user_objects
from qlstm_jax.run.best_model import with_best_weights
from qlstm_jax.run.fitting import Job
from qlstm_jax.settings import SEED, Role, Settings
from qlstm_jax.training.weights import Checkpoint

__all__ = ["QLSTMClassifier", "QLSTMRegressor"]

Sequences = ArrayLike | Sequence[ArrayLike]

_TASK = "sequences"
_USUAL: Any = tasks.resolve(_TASK)
_OF_RUNS = (*_USUAL.having(Role.LAUNCH | Role.LOG | Role.READ), "test_data", "test_fraction")


class _Learned(NamedTuple):
    """A fitted model as plain data, which can be pickled."""

    settings: Settings
    own: user_objects.UserObjects
    fitted: dict[str, Any]
    weights: Checkpoint
    tabular: bool
    """Whether X was a table of [samples, time], whose columns scikit-learn then checks."""
    columns: list[Any] | None
    """The labels of X's columns, or of each sequence's, if it had any."""


@dataclass(eq=False, repr=False, kw_only=True)
class _Estimator(BaseEstimator):
    _labels: ClassVar[str]

    hidden_size: int = _USUAL.hidden_size
    qubits: int | None = None
    heads: int | None = None
    circuit: str | Circuit | None = None
    circuit_layers: int | None = None
    cell: str | Maker = _USUAL.cell
    rnn_layers: int = _USUAL.rnn_layers
    share: str = _USUAL.share
    bidirectional: bool = _USUAL.bidirectional
    patch: int | None = _USUAL.patch
    epochs: int = _USUAL.epochs
    batch_size: int = _USUAL.batch_size
    learning_rate: float = _USUAL.learning_rate
    weight_decay: float = _USUAL.weight_decay
    dropout: float = _USUAL.dropout
    jitter: float = _USUAL.jitter
    stretch: float = _USUAL.stretch
    engine: str = _USUAL.engine
    device: str = _USUAL.device
    random_state: int | np.random.RandomState | None = _USUAL.seed
    time_axis: int | None = None
    settings: dict[str, Any] | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learned")

    def _given(self) -> dict[str, Any]:
        """The keywords that ``qj.train`` would take for the same model."""
        own = {one.name: getattr(self, one.name) for one in fields(self)}
        more, seed = dict(own.pop("settings") or {}), own.pop("random_state")
        del own["time_axis"]
        for name in more:
            if name in (*own, "seed", "labels", *_OF_RUNS):
                argument = "random_state" if name == "seed" else name
                remedy = f"give it as {argument}=" if name in (*own, "seed") else "leave it out"
                raise InputError(f"an estimator's settings cannot hold {name}; {remedy}")
        if isinstance(seed, numbers.Integral) and not 0 <= int(seed) < 2**32:
            raise InputError(f"random_state is {seed}, but it must be from 0 to {2**32 - 1}")
        if not isinstance(seed, numbers.Integral) or not SEED.holds(seed):
            seed = check_random_state(seed).randint(2**31 - 1)
        plain = {name: x.item() if isinstance(x, np.generic) else x for name, x in own.items()}
        changed = {name: x for name, x in plain.items() if x != getattr(_Estimator, name)}
        return changed | more | {"seed": seed, "labels": self._labels}

    def _fit(self, X: Sequences, targets: np.ndarray) -> None:
        for name in {"_learned", "feature_names_in_"} & vars(self).keys():
            delattr(self, name)
        settings, own = user_objects.separate(_TASK, None, None, self._given())
        tabular = _is_table(X)
        given = [X] if tabular else self._sequences(X)
        columns = next((list(one.columns) for one in given if isinstance(one, pd.DataFrame)), None)
        inputs = self._table(X, reset=True) if tabular else _all_by_name(given, columns)
        if not tabular and self.time_axis is None and columns is None:
            _check_time_is_first(given)
        check_consistent_length(inputs, targets)
        # Scoring is scikit-learn's part, so one training sequence stands in for the test set.
        data = {"train": (inputs, targets), "test": (inputs[:1], targets[:1])}
        with quietly():
            dataset: Any = tasks.load(_TASK, data, settings)
            job = Job(_TASK, settings, dataset, own, any_size=True)
            job.compile()
            with computing(job.settings):
                while not job.trainer.finished:
                    job.trainer.train()
                    job.trainer.end_epoch()
                weights = job.trainer.snapshot()._replace(latest={}, progress={})
        if not tabular:
            self.n_features_in_ = dataset.describe()["features"]
        self.history_ = job.trainer.progress.history
        own = own._replace(optimizer=None)  # predicting needs none, and pickle cannot take one
        self._learned = _Learned(settings, own, job.task.fitted, weights, tabular, columns)

    def _table(self, X: Sequences, reset: bool) -> np.ndarray:
        X = _unmasked(X)
        return validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")

    def _sequences(self, X: Any) -> list[Any]:
        """A list, since the task takes a tuple for (X, y), and a DataFrame for a long table."""
        if self.time_axis not in (None, 1, 2):
            raise InputError(f"time_axis is {self.time_axis!r}, but it must be 1 or 2")
        each = list(X if isinstance(X, list | tuple) else np.atleast_1d(np.asarray(_unmasked(X))))
        if self.time_axis == 2:
            return [one.T if hasattr(one, "T") else np.transpose(one) for one in each]
        return each

    def _answers(self, X: Sequences) -> pd.DataFrame:
        check_is_fitted(self)
        settings, own, fitted, weights, tabular, columns = self._learned
        inputs: Any
        if tabular and _is_table(X):
            # scikit-learn checks the labels only if they are strings.
            named = hasattr(self, "feature_names_in_")
            inputs = self._table(X if named else _by_name(X, columns, "X"), reset=False)
        elif columns and isinstance(X, pd.DataFrame):
            raise InputError("X is one DataFrame, but fit had one for each sequence; pass a list")
        else:
            inputs = _all_by_name(self._sequences(X), None if tabular else columns)
        task = tasks.get(_TASK)(settings, fitted)
        with quietly(), computing(settings):
            return task.predict(with_best_weights(task, weights, own), inputs, None)

    def _column(self, y: ArrayLike | None, dtype: str | None) -> np.ndarray:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y")


def _is_table(X: Any) -> bool:
    """Whether X is rows of equally many numbers, or else no sequences at all."""
    if isinstance(X, list | tuple):
        rows = all(isinstance(row, list | tuple) and all(map(np.isscalar, row)) for row in X)
        return rows and len(set(map(len, X))) <= 1
    shape = X.shape if hasattr(X, "shape") else np.asarray(X).shape
    holds_arrays = len(shape) == 1 and getattr(X, "dtype", None) == np.dtype(object)
    return len(shape) < 3 and not holds_arrays


def _all_by_name(sequences: list[Any], columns: list[Any] | None) -> list[Any]:
    return [_by_name(one, columns, f"X[{i}]") for i, one in enumerate(sequences)]


def _by_name(given: Any, columns: list[Any] | None, name: str) -> Any:
    """A DataFrame with its columns in this order. An array has no names to go by."""
    if columns is None or not isinstance(given, pd.DataFrame) or list(given.columns) == columns:
        return given
    if not given.columns.is_unique or Counter(given.columns) != Counter(columns):
        raise InputError(
            f"{name} has the columns {some(map(repr, given.columns))}, but the model's are "
            f"{some(map(repr, columns))}; give the same ones, in any order"
        )
    return given[columns]


def _check_time_is_first(sequences: list[Any]) -> None:
    try:
        steps, features = np.max([np.shape(one) for one in sequences], axis=0)
    except (TypeError, ValueError):  # they have no axis of features, or the task refuses them
        return
    if features > 4 * steps or steps == 1 < features:
        raise InputError(
            f"X would be read as {count(steps, 'step')} of {features:,} features; give time_axis=2 "
            "if time is its last axis, as in aeon and sktime, or time_axis=1 if that is right"
        )


def _unmasked(X: Any) -> Any:
    """NaN for what a mask hides, which NumPy and scikit-learn would otherwise read."""
    return np.ma.filled(X.astype(float), np.nan) if isinstance(X, np.ma.MaskedArray) else X


class QLSTMClassifier(ClassifierMixin, _Estimator):
    """A class for each sequence.

    ``X`` is [samples, time, features], or [samples, time] for one feature, or a list of sequences
    of any lengths. The parameters are settings of the ``sequences`` task, with its defaults, and
    ``settings`` is a dict of any others. A circuit or a size of None leaves the choice to the
    task. ``history_`` has a record for each epoch.

    For [samples, features, time], as in aeon and sktime, give ``time_axis=2``. An array that looks
    so is refused until ``time_axis`` is 1 or 2. DataFrames' columns go by their names.

    The inputs are standardised for you. NaN at a sequence's end is padding, and elsewhere a gap
    that is filled. After a fit on [samples, time], a later table must have the same columns.
    ``random_state`` is the seed; with None or a ``RandomState``, each fit draws one. A fitted
    estimator can be pickled, but only a run folder is sure to open in a later release.

    Folds share one compilation, as do values of ``epochs``, ``learning_rate``, ``weight_decay`` and
    ``random_state``. A fold compiles again if it lacks a class, if its longest sequence is across a
    power of two from the others', or if its median length gives another ``patch``.

    It passes all of ``check_estimator``'s checks that apply. It takes no sample or class weights,
    several labels, sparse data or infinite values.

    >>> import numpy as np
    >>> from qlstm_jax.sklearn import QLSTMClassifier
    >>> rising = np.linspace(0, 1, 8) + np.random.default_rng(0).normal(0, 0.1, (16, 8))
    >>> X, y = np.concatenate([rising, rising[:, ::-1]]), ["up"] * 16 + ["down"] * 16
    >>> model = QLSTMClassifier(qubits=2, hidden_size=8, bidirectional=False, epochs=20).fit(X, y)
    >>> model.predict([[0, 0, 0, 0.5, 0.5, 1, 1, 1]])
    array(['up'], dtype='<U4')
    """

    _labels = "classes"

    def fit(self, X: Sequences, y: ArrayLike) -> Self:
        """Train a new model."""
        labels = self._column(y, None)
        check_classification_targets(labels)
        self.classes_, targets = np.unique(labels, return_inverse=True)
        self._fit(X, targets)
        return self

    def predict_proba(self, X: Sequences) -> np.ndarray:
        """Each sequence's probabilities, in the order of ``classes_``."""
        return self._answers(X).drop(columns=["id", "label"]).to_numpy(copy=True)

    def predict(self, X: Sequences) -> np.ndarray:
        """Each sequence's likeliest class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class QLSTMRegressor(RegressorMixin, _Estimator):
    """A number for each sequence. It takes what `QLSTMClassifier` does.

    >>> import numpy as np
    >>> from qlstm_jax.sklearn import QLSTMRegressor
    >>> slopes = np.linspace(-1, 1, 32)
    >>> X = slopes[:, None] * np.arange(8)
    >>> model = QLSTMRegressor(qubits=2, hidden_size=8, bidirectional=False, epochs=50)
    >>> model.fit(X, slopes).score(X, slopes) > 0.9
    True
    """

    _labels = "numbers"

    def fit(self, X: Sequences, y: ArrayLike) -> Self:
        """Train a new model."""
        self._fit(X, self._column(y, "float64"))
        return self

    def predict(self, X: Sequences) -> np.ndarray:
        """Each sequence's number."""
        return self._answers(X)["value"].to_numpy(copy=True)
