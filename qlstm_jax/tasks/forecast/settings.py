"""The settings of ``forecast``."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any, ClassVar, Literal, Self

from qlstm_jax.console import option
from qlstm_jax.errors import InputError
from qlstm_jax.settings import (
    NOT_NEGATIVE,
    POSITIVE,
    Check,
    DatedSettings,
    Role,
    Settings,
    setting,
)

USUAL_WINDOW = 24
RELATIVE = ("adjusted", "changes", "window")
"""The scalings under which each window has an origin and a size of its own."""
WIDER = ("qubits", "hidden_size", "batch_size", "learning_rate", "epochs", "averaging")
"""The settings whose defaults depend on the data."""
_AS_PUBLISHED = {"patch": 1, "weight_decay": 0.0, "loss": "mse", "refit": False}
_FELLNER = {
    **_AS_PUBLISHED,
    "circuit": "fellner",
    "qubits": 4,
    "init": "pytorch",
    "target": "all",
    "scaling": "zero-one",
    "window": 4,
    "split_by": "windows",
    "val_fraction": 0.2,
    "test_fraction": 0.2,
    "epochs": 100_000,
    "patience": 0,
    "plateau": 200,
    "batch_size": 64,
    "learning_rate": 0.001,
    "schedule": "constant",
    "clip_norm": 0.0,
}


@dataclass(frozen=True, kw_only=True)
class ForecastSettings(DatedSettings):
    """Continue a time series."""

    in_studies: ClassVar[dict[str, Any]] = {"refit": False}
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "chen": {
            **_AS_PUBLISHED,
            "cell": "chen",
            "circuit": "chen",
            "qubits": 4,
            "circuit_layers": 2,
            "hidden_size": 3,
            "scaling": "minmax",
            "window": 4,
            "val_fraction": 0.0,
            "test_fraction": 0.33,
            "patience": 0,
            "epochs": 100,
            "batch_size": 10,
            "shuffle": False,
            "optimizer": "rmsprop",
            "learning_rate": 0.01,
            "schedule": "constant",
            "clip_norm": 0.0,
        },
        "fellner": {**_FELLNER, "cell": "chen", "circuit_layers": 2, "hidden_size": 0},
        "fellner-qrnn": {**_FELLNER, "cell": "qrnn", "circuit_layers": 1, "reset": False},
        "long-horizon": {
            "target": "all",
            "independent": True,
            "horizon": 96,
            "window": 504,
            "patch": 24,
            "scaling": "adjusted",
            "loss": "mae",
            "circuit": "strong",
            "qubits": 4,
            "hidden_size": 32,
            "epochs": 4,
            "batch_size": 128,
            "learning_rate": 0.003,
            "weight_decay": 2.0,
            "averaging": 0.0,
            "refit": False,
        },
    }

    epochs: int = 100
    batch_size: int = 16
    learning_rate: float = 0.02
    patience: int = 30

    widen: tuple[str, ...] = setting(
        WIDER,
        "the settings that the data may choose, unless given",
        Check(lambda names: set(names) <= set(WIDER), f"among {', '.join(WIDER)}"),
        roles=Role.DEFAULTS,
    )
    hidden_size: int = setting(
        32,
        "width of the recurrent state; 0 takes the qubits that the columns leave free",
        NOT_NEGATIVE,
        Role.TIMED,
    )
    weight_decay: float | None = setting(  # type: ignore[assignment]
        None,
        "decoupled decay of matrices, if not as chosen: up to 1 for a short series with a season",
        NOT_NEGATIVE,
        Role.UPDATE | Role.VALUE,
    )
    target: str | tuple[str, ...] | None = setting(
        None, "the column to forecast, if not the one detected; repeatable, or all", roles=Role.READ
    )
    features: tuple[str, ...] = setting((), "other columns that the model reads", roles=Role.READ)
    known: tuple[str, ...] = setting(
        (), "features whose future is known, such as holidays or prices", roles=Role.READ
    )
    calendar: bool = setting(
        False, "read the hour, the weekday and the time of year as known features"
    )
    series_column: str | None = setting(
        None,
        "in a long table of several series, the column that names them, several as a,b, or none",
        roles=Role.READ,
    )
    series: str | None = setting(
        None, "one series of that column to forecast alone", roles=Role.READ
    )
    series_in_rows: bool | None = setting(
        None,
        "whether time runs across the columns, with a series, or a year of one, in each row; "
        "with neither flag, a table that looks so is refused",
        roles=Role.READ,
    )
    repeated: str | None = setting(
        None,
        "which value counts where a date comes again with others",
        roles=Role.READ,
        choices=("last", "mean"),
    )
    window: int = setting(
        0, "past rows that the model reads; 0 chooses them from the season", NOT_NEGATIVE
    )
    patch: int = setting(
        0, "rows that the cell reads at each of its steps; 0 chooses", NOT_NEGATIVE
    )
    season: int | None = setting(
        None,
        "rows after which the pattern repeats, if not as the dates say; 1 for no season",
        POSITIVE,
    )
    horizon: int = setting(1, "future steps that it predicts", POSITIVE, Role.SCORING)
    lead: int = setting(1, "the first future step that it predicts", POSITIVE, Role.SCORING)
    split_by: Literal["rows", "windows"] = setting(
        "rows", "what the validation and test shares are shares of", roles=Role.SCORING
    )
    split: tuple[str, ...] = setting(
        (),
        "A,B or A,B,C: the rows or dates at which validation begins, the test begins and the test "
        "ends, in place of the shares",
        roles=Role.SCORING,
    )
    loss: Literal["auto", "mse", "mae", "smape"] = setting(
        "auto",
        "train on the squared, the absolute or the symmetric percentage error; auto takes smape "
        "for several positive series, and otherwise mse",
        roles=Role.UNIT,
    )
    refit: bool = setting(
        True,
        "after the test, train again on all rows for the forecasts of the future; off in a study",
        roles=Role.RESUME | Role.LOG,
    )
    intervals: tuple[str, ...] = setting(
        (),
        "levels of prediction intervals in per cent, such as 80,95",
        roles=Role.RESUME | Role.LOG,
    )
    residual: Literal["none", "linear"] = setting(
        "none", "with linear, the cell learns only what the linear baseline leaves"
    )
    independent: bool = setting(
        False, "forecast each target from its own past, with one model for all"
    )
    blend: int = setting(
        0,
        "train on random weighted sums of this many windows, which curbs overfitting; 0 for none",
        Check(lambda x: 0 <= x <= 16, "from 0 to 16"),
    )
    init: Literal["default", "pytorch"] = setting(
        "default", "pytorch draws the linear maps' first weights as PyTorch does"
    )
    scaling: Literal["auto", "adjusted", "changes", "window", "standard", "minmax", "zero-one"] = (
        setting(
            "auto",
            "adjusted, changes and window can follow a trend, and the others read levels on the "
            "training part's scale; auto chooses from the training part",
            roles=Role.UNIT,
        )
    )
    shuffle: bool = setting(True, "take the training windows in a new order each epoch")

    def __post_init__(self) -> None:
        for name in ("split", "intervals"):
            object.__setattr__(self, name, _words(getattr(self, name)))
        super().__post_init__()
        object.__setattr__(self, "intervals", _levels(self.intervals))
        if self.split and len(self.cuts) not in (2, 3):
            raise InputError(
                f"split is {self.split_text}, but it must be A,B or A,B,C: where validation "
                "begins, where the test begins, and where it ends; write numbers without separators"
            )
        if self.window == 1 and self.scaling in RELATIVE:
            raise InputError(
                "window is 1, but one value shows no change; raise it, or give "
                f"{option('scaling', 'standard')}"
            )
        if self.blend and (self.padded or self.loss == "smape"):
            name = "scaling" if self.padded else "loss"
            raise InputError(
                f"{option(name, getattr(self, name))} needs the data's own values, and "
                f"{option('blend')} trains on sums of them; leave out either"
            )
        if 0 < self.window < self.patch:
            raise InputError(
                f"patch is {self.patch}, but it must be at most window ({self.window})"
            )
        if not self.validated and (self.intervals or self.residual == "linear"):
            flag = option("intervals") if self.intervals else option("residual")
            remedy = f"move {option('split')}" if self.split else f"raise {option('val_fraction')}"
            raise InputError(f"{flag} needs a validation part, and there is none; {remedy}")

    @classmethod
    def from_given(cls, given: dict[str, Any]) -> Self:
        implied: dict[str, Any] = {"widen": [name for name in WIDER if name not in given]}
        return cls(**implied | given)

    def continuing(self, earlier: Settings) -> Self:
        """A run of format 1 lists nothing under ``widen``, and keeps what ``auto`` meant then."""
        if not isinstance(earlier, ForecastSettings) or earlier.widen or earlier.padded:
            return self
        kept = {n: getattr(earlier, n) for n in ("scaling", "loss") if getattr(self, n) == "auto"}
        return replace(self, widen=(), refit=earlier.refit, **kept)

    @property
    def padded(self) -> bool:
        """Whether a window may begin before its series does, and reach past the end of its part."""
        return self.scaling == "adjusted"

    @property
    def cuts(self) -> list[int | datetime]:
        """``split``, as rows and dates. A negative row counts from the end."""
        return [_cut(word) for word in self.split]

    @property
    def split_text(self) -> str:
        return ",".join(self.split)

    @property
    def validated(self) -> bool:
        """Whether a validation part is asked for."""
        return self.cuts[0] != self.cuts[1] if self.split else self.val_fraction > 0

    @property
    def reach(self) -> int:
        """The last future step that it predicts."""
        return self.lead + self.horizon - 1

    @property
    def span_text(self) -> str:
        """The flags that say which steps it predicts."""
        horizon = option("horizon", self.horizon)
        return f"{horizon} from {option('lead', self.lead)}" if self.lead > 1 else horizon

    def examined(self) -> list[str]:
        moves_the_test = self.split_by == "windows" and not self.split
        return [*super().examined(), "window"] if moves_the_test else super().examined()

    def sequence_shape(self) -> tuple[int, int]:
        patch = self.patch or 1
        return -(-(self.window or USUAL_WINDOW) // patch), patch


def _words(given: object) -> object:
    """Numbers, dates and ``"a,b"``, alone or in a list, as a word each."""
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    texts = (x.isoformat() if isinstance(x, date) else str(x) for x in items)
    return tuple(word.strip() for text in texts for word in text.split(",") if word.strip())


def _levels(words: tuple[str, ...]) -> tuple[str, ...]:
    for word in words:
        if not re.fullmatch(r"0*[1-9]\d?(\.\d+)? ?%?", word):
            raise InputError(
                f"intervals holds {word!r}, but a level is in per cent, from 1 to below 100, such "
                "as 80,95"
            )
    return tuple(f"{level:g}" for level in sorted({float(word.rstrip("% ")) for word in words}))


def _cut(word: str) -> int | datetime:
    if re.fullmatch(r"[-+]?\d{1,9}(\.0)?", word):
        return int(float(word))
    is_month = re.fullmatch(r"\d{4}-\d\d", word)
    try:
        found = datetime.fromisoformat(f"{word}-01" if is_month else word)
    except ValueError:
        raise InputError(
            f"split holds {word!r}, but it must hold rows, such as 8640, or dates, such as "
            f"2017-06-26; for shares, give {option('val_fraction')} and {option('test_fraction')}"
        ) from None
    return found.astimezone(UTC).replace(tzinfo=None) if found.tzinfo else found
