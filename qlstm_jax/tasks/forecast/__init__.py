"""Forecasting a time series."""

from qlstm_jax.settings import POSITIVE, Declaration
from qlstm_jax.tasks.forecast.settings import ForecastSettings
from qlstm_jax.tasks.kind import TaskKind

KIND = TaskKind(
    name="forecast",
    settings=ForecastSettings,
    example="prices.csv --target Close",
    headline=("rmse", -1),
    pooled_headline=("scaled_mse", -1),
    reader=f"{__name__}.data.reading:load_series",
    task=f"{__name__}.task:Forecast",
    pictures=f"{__name__}.pictures:VIEWS",
    is_built_in="qlstm_jax.data.datasets.builtin_series:is_meant",
    predict_options=(
        Declaration("steps", int, POSITIVE, optional=True, help="steps ahead, if not the horizon"),
        Declaration(
            "backtest", bool, default=False, help="every forecast of the test part, with the truth"
        ),
    ),
    without_input="training data",
)
