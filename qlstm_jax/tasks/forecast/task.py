"""Forecasting: what is learned from the training rows, the loss, and the figures."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from flax import nnx

from qlstm_jax.console import command, number, option, options, say
from qlstm_jax.data.source import Source
from qlstm_jax.data.wording import excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.nn.blueprint import Blueprint
from qlstm_jax.tasks.base import Figures, Splits, Task
from qlstm_jax.tasks.forecast import KIND, baselines, predictions, screening
from qlstm_jax.tasks.forecast.blending import Blends
from qlstm_jax.tasks.forecast.calibration import Calibration, check_enough
from qlstm_jax.tasks.forecast.classical.linear import Linear
from qlstm_jax.tasks.forecast.columns import Encoding, Scale
from qlstm_jax.tasks.forecast.data import seasons, split
from qlstm_jax.tasks.forecast.data.dates import closed_weekdays
from qlstm_jax.tasks.forecast.data.reading import load_series
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.figures import Errors, losses
from qlstm_jax.tasks.forecast.model import Forecaster, Sizes
from qlstm_jax.tasks.forecast.settings import ForecastSettings
from qlstm_jax.tasks.forecast.windows import Bridges, Residual, Steps, Windows
from qlstm_jax.tasks.protocol import Part, Result, TrainingPass


class Forecast(Task[ForecastSettings, Series]):
    """``fitted`` holds the columns' names and words, each series' scale, and any linear model."""

    kind = KIND

    @classmethod
    def fit(cls, settings: ForecastSettings, data: Series) -> dict[str, Any]:
        split.check_lengths(data, settings)
        data = screening.learnable(data, settings, split.parts(data, settings).train)
        widened = (n for n in settings.widen if getattr(settings, n) != getattr(type(settings), n))
        names = "window", "patch", "scaling", "loss", "weight_decay", *widened
        say(f"Forecasting with {options(**{name: getattr(settings, name) for name in names})}.")
        train, _, test = split.parts(data, settings)
        untested = ~split.has_windows(data, settings, test)
        screening.say_left_out(
            data, untested, "in the test figures alone, as they have no test window"
        )
        screening.say_cut_short(settings, test)
        seen = data.values[data.rows_in(train)]
        words = {c: [w[int(i)] for i in np.unique(seen[:, c])] for c, w in data.categories.items()}
        encode = Encoding(words, seasons.cycles(data, train) if settings.calendar else [])
        values, known = encode(data, data.values, data.dates), encode.known(data)
        scale = Scale.fit(settings.scaling, data, values, known, train, encode.dated)
        fitted = {
            "columns": data.names,
            "categories": {str(column): listed for column, listed in words.items()},
            "calendar": encode.cycles,
            "known": [data.known, known],
            "bridges_gaps": True,
            **_of_each_series(data, train, scale),
        }
        if data.dates is not None:
            fitted["closed"] = closed_weekdays(data.dates[data.owner == np.diff(train).argmax()])
        if settings.padded and 1 < (settings.season or 1) <= settings.window // 2:
            task = cls(settings, fitted | {"shaped": True})
            fitted["shaped"] = baselines.shape_helps(task._windows(data, task.scale, train))
        if settings.residual == "linear":
            task = cls(settings, fitted)
            windows = task._windows(data, task.scale, train, training=True)
            linear, share = baselines.residual(windows)
            fitted["residual"] = {"linear": linear.record(), "share": share.tolist()}
        return fitted

    @cached_property
    def scale(self) -> Scale:
        return Scale.recorded(self.fitted)

    @cached_property
    def encode(self) -> Encoding:
        words = {int(column): w for column, w in self.fitted.get("categories", {}).items()}
        return Encoding(words, self.fitted.get("calendar", []))

    @cached_property
    def residual(self) -> Residual | None:
        found = self.fitted.get("residual")
        if not found:
            return None
        return Residual(Linear.recorded(found["linear"]), np.array(found["share"]))

    @property
    def calibration(self) -> Calibration:
        return Calibration(**self.concluded.get("calibration", {}))

    @property
    def shaping(self) -> Sizes:
        _, known = self.fitted.get("known", [0, 0])
        columns, targets = self.scale.centre.shape[1], self.scale.unit.shape[1]
        return Sizes(columns, targets, known, self.fitted.get("shaped", False))

    @property
    def _known_in_file(self) -> int:
        """The known features, before words and the calendar add columns."""
        return self.fitted.get("known", [0, 0])[0]

    @property
    def refits(self) -> bool:
        return self.settings.refit

    def on_all_rows(self, settings: ForecastSettings, data: Series) -> tuple["Forecast", Windows]:
        """It keeps training's scales, because the intervals were measured in those."""
        data = screening.learnable(data, settings, data.spans)
        scale = self._scale_of(data, data.spans)
        task = Forecast(settings, self.fitted | _of_each_series(data, data.spans, scale))
        windows = task._windows(data, scale, data.spans, training=True)
        if self.residual is not None:
            linear = baselines.fit_linear(self.residual.linear, windows)
            residual = self.fitted["residual"] | {"linear": linear.record()}
            task = Forecast(settings, task.fitted | {"residual": residual})
            windows = replace(windows, residual=task.residual)
        return task, task._with_blends(windows)

    def looks_ahead(self, options: dict[str, Any]) -> bool:
        return not options["backtest"]

    def _windows(
        self, data: Series, scale: Scale, part: split.Spans, training: bool = False
    ) -> Windows:
        values = self.encode(data, data.values, data.dates)
        levels = (values - scale.centre[data.owner]) / scale.spread[data.owner]
        starts = split.window_starts(data, self.settings, part, training)
        # A run of format 1 was trained to read gaps as flat.
        bridged = data.gaps.any() and self.fitted.get("bridges_gaps")
        bridges = Bridges.across(data.gaps, levels) if bridged else None
        return Windows(
            series=data,
            levels=levels,
            known=self.shaping.known,
            scale=scale,
            starts=starts,
            part=part,
            settings=self.settings,
            residual=self.residual,
            lowest=self._lowest(data),
            bridges=bridges,
            shaped=self.shaping.shaped,
        )

    def _with_blends(self, windows: Windows) -> Windows:
        blend = self.settings.blend
        return replace(windows, blends=Blends(len(windows), blend) if blend else None)

    def _lowest(self, data: Series) -> np.ndarray:
        """For each row and target, 0 unless it has been negative up to there or in training."""
        negative = _negative_so_far(data)
        if trained := self.fitted.get("negative"):
            own = dict(zip(self.fitted["series"], trained, strict=False))
            other = np.any(trained, axis=0)  # a new series may be like any of them
            negative |= np.array([own.get(x, other) for x in data.called] or [other])[data.owner]
        return np.where(negative, -np.inf, 0.0)

    def splits(self, data: Series) -> Splits[Windows]:
        if data.labels:
            data = data.only(np.isin(data.labels, self.fitted["series"]))
        split.check_lengths(data, self.settings)
        parts = split.parts(data, self.settings)
        train = self._windows(data, self.scale, parts.train, training=True)
        val, test = (
            replace(train, starts=split.window_starts(data, self.settings, part), part=part)
            for part in parts[1:]
        )
        check_enough(val)
        return Splits(self._with_blends(train), val if len(val) else None, test)

    def examples(self, data: Series) -> Windows:
        """Every window. A new series is scaled on as much of its start as training would take."""
        share = 1 - self.settings.val_fraction - self.settings.test_fraction
        first, end = data.spans.T
        early = np.column_stack([first, first + np.ceil(share * (end - first)).astype(int)])
        return self._scored(data, early, data.spans)

    def _scored(self, data: Series, scaled_on: split.Spans, spans: split.Spans) -> Windows:
        """The windows in ``spans`` of some other data, for each series that has a scale and any."""
        scale = self._scale_of(data, scaled_on)
        usable = split.has_windows(data, self.settings, spans) & scale.mean_change.all(axis=1)
        if not usable.any():
            cuts = self.settings.split_text
            where = f" on both sides of {option('split', cuts)}" if self.settings.split else ""
            raise InputError(
                f"the data has nothing to score in its {len(data.values):,} rows: the run reads "
                f"{self.settings.window} and forecasts up to step {self.settings.reach}, and the "
                f"values to forecast must not all be gaps; add rows{where}"
            )
        screening.say_left_out(
            data, ~usable, "with nothing to score, or no change to take a scale from"
        )
        offsets = (spans - data.spans[:, :1])[usable]
        data = data.only(usable)
        return self._windows(data, scale.take(usable), offsets + data.spans[:, :1])

    def _scale_of(self, data: Series, on: split.Spans) -> Scale:
        """Training's scale for the series that it saw, and for others that of their rows ``on``."""
        self._check_columns(data)
        trained = {label: n for n, label in enumerate(self.fitted.get("series", []))}
        if not data.called and len(trained) <= 1:
            return self.scale
        places = np.array([trained.get(label, -1) for label in data.called] or [-1])
        if (places >= 0).all():
            return self.scale.take(places)
        new = [excerpt(label) for label in data.called if label not in trained] or ["this one"]
        say(f"Training did not see {len(new):,} series ({some(new)}); each is on its own scale.")
        values = self.encode(data, data.values, data.dates)
        own = Scale.fit(self.settings.scaling, data, values, self.shaping.known, on)
        # The columns that training left as they were given are left so here.
        as_given = ((self.scale.centre == 0) & (self.scale.spread == 1)).all(axis=0)
        own.centre[:, as_given], own.spread[:, as_given] = 0, 1
        pairs = zip(own, self.scale.take(places), strict=True)
        return Scale(*(np.where(places[:, None] < 0, mine, kept) for mine, kept in pairs))

    def _check_columns(self, data: Series) -> None:
        names, n = self.fitted["columns"], self.shaping.targets
        known, words = self._known_in_file, self.encode.words
        if (len(data.names), data.targets, data.known) != (len(names), n, known):
            roles = ["target", "features", "known"] if known else ["target", "features"]
            flags = ", ".join(map(option, roles))
            raise InputError(
                f"the run reads the columns {names} and forecasts {n}, but this data gives "
                f"{data.names}, with {data.targets} to forecast; name the same columns with {flags}"
            )
        if self.encode.cycles and data.dates is None:
            raise InputError("the run reads the calendar, but this data has no dates; add them")
        for column in data.categories.keys() ^ words.keys():
            kinds = ("words", "numbers") if column in words else ("numbers", "words")
            raise InputError(
                f"the run read {names[column]!r} as {kinds[0]}, but {data.names[column]!r} holds "
                f"{kinds[1]}; check {option('features')}"
            )
        for column, listed in words.items():
            if new := [repr(word) for word in data.categories[column] if word not in listed]:
                say(f"Training never saw {some(new)} in {names[column]!r}; that counts as no word.")
        for then, now in zip(names[:n], data.names, strict=False):
            if then != now:
                say(f"The run trained on {then!r}; the target here is {now!r}.")

    def build(self, blueprint: Blueprint, rngs: nnx.Rngs) -> Forecaster:
        model = Forecaster(blueprint, self.shaping, rngs)
        if self.settings.init == "pytorch":
            model.start_as_pytorch(rngs)
        return model

    def forward(
        self, model: Forecaster, part: Part, carry: None, training: TrainingPass | None
    ) -> Result:
        outputs = model(
            part["inputs"], None if training is None else training.keys, part.get("ahead")
        )
        scaled = part["gain"] * outputs.reshape(part["targets"].shape)
        errors = scaled - part["targets"]
        loss = part["scored"] * losses(self.settings.loss, errors, part.get("truth"))
        return Result(loss.sum(axis=(1, 2)), part["scored"].sum(axis=(1, 2)), {"scaled": scaled})

    def metrics(self, examples: Windows, outputs: Part, loss: float) -> dict[str, Any]:
        calibration = self.calibration
        errors = _errors(examples, outputs["scaled"], calibration)
        figures = errors.overall()
        if calibration.cell_weight == 1:  # keep the loss that chose the best epoch, to the bit
            figures["loss"] = loss
        return figures | (
            calibration.coverage(examples, errors.floored) if calibration.widths else {}
        )

    def conclude(self, splits: Splits[Windows], run: Callable[[Windows], Part]) -> dict[str, Any]:
        _, val, test = splits
        found: dict[str, Any] = {}
        calibration = Calibration()
        if val is not None and (self.settings.intervals or self.residual):
            calibration = Calibration.fit(val, run(val)["scaled"].astype(np.float64))
            found["calibration"] = asdict(calibration)
        if not (inside := test.forecast_rows()[1]).all():  # other scalings would test less
            found["tested_rows"] = int(inside.sum())
        if test.series.targets > 1 or test.series.labels or self.residual:
            errors = _errors(test, run(test)["scaled"], calibration)
            if test.series.targets > 1:
                found["by_target"] = errors.by_target()
            if test.series.labels:
                found["by_series"] = errors.by_series()
            if self.residual:
                alone = Errors(test, -test.wanted[0]).overall()["scaled_mse"]
                found["cell_added"] = 1 - errors.overall()["scaled_mse"] / alone if alone else 0.0
        return found

    def baselines(self, splits: Splits[Windows]) -> dict[str, Figures]:
        train, _, test = splits
        (wanted, _), origin = test.wanted, test.frames.origin
        return {
            name: Errors(test, (levels - origin) / test.unit - wanted).overall()
            for name, levels in baselines.forecasts(train, test).items()
        }

    def verdict(self, test: Figures, baselines: dict[str, Figures]) -> str | None:
        figure, _ = self.kind.headline_among(test, self.concluded)
        said = [super().verdict(test, baselines)]
        if self.residual and not self.calibration.cell_weight:
            said.append(
                "The cell adds nothing: on the validation part its correction of the linear model "
                "was within chance, so the forecasts are the linear model's."
            )
        elif self.residual:
            added = self.concluded["cell_added"]
            said.append(
                f"The linear model alone has {figure} {number(baselines['linear'][figure])}; the "
                f"cell {'lowers' if added > 0 else 'raises'} its squared error by {abs(added):.1%}."
            )
        return " ".join(filter(None, said)) or None

    def predictor(self, model: Forecaster) -> predictions.Predictor:
        """The model with all else that its forecasts need."""
        if not self.concluded.get("calibration") and (self.settings.intervals or self.residual):
            say(
                "The run has not finished, so the validation errors have set neither intervals "
                f"nor the weight of a residual cell; {command('resume')} finishes it."
            )
        run, closed = self.compiled(_without_dropout, model), self.fitted.get("closed", ())
        return predictions.Predictor(run, self.encode, self.calibration, closed)

    def predict(
        self, model: Forecaster, data: Source | None, text: list[str] | None, **options: Any
    ) -> pd.DataFrame:
        if data is None:
            raise InputError("predict takes no text for a forecast run; leave it out")
        steps, backtest = options["steps"], options.get("backtest")
        if steps and backtest:
            raise InputError(
                f"a backtest covers the run's own horizon; leave out {option('steps')}"
            )
        self._check_reach(steps or 1)
        series = load_series(data, self.settings, training=False)
        series.notes.tell(series.digest)
        if backtest:
            return self.predictor(model).backtest(self._tested(series))
        self._check_columns(series)
        series = screening.continuable(series, self.settings)
        screening.warn_of_gaps(series, self.settings)
        windows = self._windows(series, self._scale_of(series, series.spans), series.spans)
        last = replace(windows, starts=series.spans[:, 1])
        return self.predictor(model).continued(last, steps or self.settings.horizon)

    def _tested(self, data: Series) -> Windows:
        """The test part, without the series that were or would be too short to train on."""
        if data.labels:
            train = split.parts(data, self.settings).train
            long = split.has_windows(data, self.settings, train, training=True)
            if (usable := long | np.isin(data.labels, self.fitted.get("series", []))).any():
                screening.say_left_out(
                    data, ~usable, "with too few rows before the validation part"
                )
                data = data.only(usable)
        train, _, test = split.parts(data, self.settings)
        return self._scored(data, train, test)

    def _check_reach(self, steps: int) -> None:
        horizon, names = self.settings.horizon, self.fitted["columns"]
        features = names[self.shaping.targets : len(names) - self._known_in_file]
        needs = f"the steps before its {option('lead')}, which it does not forecast"
        remedy = f"train with {option('horizon', steps)}"
        if features:
            needs = f"future values of {', '.join(map(repr, features))}, which are unknown"
            remedy += f", or without {option('features')}"
        if steps > horizon and (features or self.settings.lead > 1):
            raise InputError(
                f"steps is {steps}, but going past the run's horizon ({horizon}) needs {needs}; "
                f"{remedy}"
            )


def _without_dropout(model: Forecaster, inputs: Any, ahead: Any = None) -> Any:
    return model(inputs, None, ahead)


def _errors(windows: Windows, scaled: Steps, calibration: Calibration) -> Errors:
    return Errors(windows, calibration.cell_weight * scaled.astype(np.float64) - windows.wanted[0])


def _of_each_series(data: Series, train: split.Spans, scale: Scale) -> dict[str, Any]:
    """The part of ``fitted`` that has an entry for each series."""
    negative = _negative_so_far(data)[train[:, 1] - 1].tolist()
    return {"series": data.called, "negative": negative, **scale.record()}


def _negative_so_far(data: Series) -> np.ndarray:
    """For each row and target, whether its series has had a negative reading up to there."""
    negative = (data.values[:, : data.targets] < 0) & ~data.gaps
    latest = np.maximum.accumulate(np.where(negative, np.arange(len(negative))[:, None], -1))
    return latest >= data.spans[data.owner, :1]
