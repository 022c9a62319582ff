"""The ``.tsf`` files of the Monash forecasting archive, with a series on each line."""

import re

import numpy as np
import pandas as pd

from qlstm_jax.data import limits
from qlstm_jax.data.files.decoding import Text
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.wording import excerpt
from qlstm_jax.errors import InputError

FORMAT = "tsf"
_STEPS: dict[str, str | pd.offsets.BaseOffset] = {
    "yearly": pd.DateOffset(years=1),
    "quarterly": pd.DateOffset(months=3),
    "monthly": pd.DateOffset(months=1),
    "weekly": "7D",
    "daily": "D",
    "hourly": "h",
    "half_hourly": "30min",
    "minutely": "min",
}


def read_tsf(text: Text, notes: Notes) -> pd.DataFrame | None:
    """A row for each value, with its series' attributes and its date. None for any other text."""
    lines = (
        (number, line.strip())
        for number, line in enumerate(text.open(), start=1)
        if line.strip() and not line.startswith("#")
    )
    kinds, frequency = dict[str, str](), ""
    for _, line in lines:
        tag, *words = line.split()
        if not tag.startswith("@"):
            return None
        if tag.lower() == "@attribute" and len(words) == 2:
            kinds[words[0]] = words[1].lower()
        elif tag.lower() == "@frequency":
            frequency = "".join(words).lower()
        elif tag.lower() == "@data":
            break
    start = next((name for name, kind in kinds.items() if kind == "date"), None)
    rows: dict[int, tuple[dict[str, str], int]] = {}
    values, dates = list[str](), []
    for number, line in lines:
        *attributes, series = line.split(":")
        where = f"{text.name}, line {number}"
        if len(attributes) != len(kinds):
            raise InputError(
                f"{where}: {len(attributes)} attributes end in a colon, but the file declares "
                f"{len(kinds)}; correct it, or if it is ARFF rather than tsf, save it as CSV"
            )
        row = dict(zip(kinds, attributes, strict=True))
        values += (own := series.split(","))
        limits.check(text.name, len(values), limits.ROWS, "values")
        if start:
            dates.append(_dates(row.pop(start), frequency, len(own), where))
        rows[number] = row or {"series": str(len(rows) + 1)}, len(own)
    if not rows:
        return None
    notes.decided["format"] = FORMAT
    described, lengths = zip(*rows.values(), strict=True)
    frame = pd.DataFrame(described, pd.Index(list(rows), name="line"), dtype=object)
    frame = frame.iloc[np.repeat(np.arange(len(rows)), lengths)]
    return frame.assign(**({"date": np.concatenate(dates)} if start else {}), value=values)


def _dates(start: str, frequency: str, steps: int, where: str) -> np.ndarray:
    counted = re.fullmatch(r"(\d+)_(seconds|minutes|hours|days)", frequency)
    step = pd.Timedelta(" ".join(counted.groups())) if counted else _STEPS.get(frequency)
    if step is None:
        raise InputError(
            f"{where}: the series has a start, but its @frequency is {excerpt(frequency)}; write "
            f"one of {', '.join(_STEPS)}, or one such as 10_minutes"
        )
    try:
        first = pd.Timestamp(np.datetime64(re.sub(r" (\d\d)-(\d\d)-", r"T\1:\2:", start), "us"))
        if isinstance(step, pd.DateOffset) and first.is_month_end:
            step = pd.offsets.MonthEnd(step.kwds.get("months", 12))
        return pd.date_range(first, periods=steps, freq=step, unit="us").to_numpy()
    except ValueError:
        raise InputError(
            f"{where}: {excerpt(start)} is not a valid start; write it as 2017-03-06 00-00-00"
        ) from None
