"""Codes that stand for a gap, and honest values that look like them."""

import numpy as np
import pandas as pd
import pytest

from qlstm_jax.errors import InputError

RNG = np.random.default_rng(0)
LEVEL = np.round(22 + RNG.normal(0, 2, 200), 2)
WIDE = np.round(RNG.uniform(600, 2000, 200))
RAIN = np.round(RNG.exponential(4, 200) * (RNG.random(200) < 0.2), 1)


def put(values, *others):
    values = np.array(values, float)
    values[20 : 20 + 9 * len(others) : 9] = others
    return pd.DataFrame({"v": values})


@pytest.mark.parametrize(
    ("values", "code", "times"),
    [
        (LEVEL, -200, 5),
        (LEVEL, -999, 1),
        (LEVEL, -99.9, 2),
        (LEVEL, 99.9, 3),
        (LEVEL, 9999.9, 3),
        (LEVEL, -999.25, 3),
        (LEVEL, 32767, 3),
        (LEVEL, 9.96921e36, 1),
        (LEVEL - 22, -100, 3),
        (LEVEL + 990, -1, 3),
        (WIDE, -200, 5),
        (WIDE / 6, 999, 5),
        (RAIN, -99, 4),
        (RAIN > 0, -9999, 4),
    ],
    ids=lambda x: "" if np.ndim(x) else str(x),
)
def test_a_code_stops_the_reader_until_it_is_settled(values, code, times, read):
    frame = put(values, *[code] * times)
    with pytest.raises(InputError, match=r"row 21: .*--missing \S+, .*--missing none") as error:
        read("forecast", frame)
    advised = str(error.value).split("--missing ")[1].split(",")[0]
    assert float(advised) == code
    for source in (frame, frame.to_csv(index=False)):
        found = read("forecast", source, missing=advised)
        assert (found.filled.sum(), found.values[20, 0]) == (times, values[19])
    assert read("forecast", frame, missing="none").values[20, 0] == code


@pytest.mark.parametrize(
    "frame",
    [
        put(WIDE + 2000, 0, 0, 0, 0),
        put(RAIN, 180.5, 95.25),
        put(LEVEL, 500, 730, -41.5, -60),
        put(np.round(10 + 11 * np.sin(np.arange(len(LEVEL)) / 5))),
        put(LEVEL, 1234),
        put(np.minimum(LEVEL * 4.4, 99.9)),
        put(np.minimum(WIDE, 999)),
        put(np.maximum((LEVEL - 22) * 90, -200)),
        put(np.where(LEVEL > 22, 9.99, 7.99)),
        put(np.where(LEVEL > 22, 1, -1)),
        put(np.where(LEVEL > 25, 1000, 0)),
        put(np.where(LEVEL > 25, -100, 100)),
    ],
    ids=range(12),
)
def test_zeros_spikes_clipping_and_switches_are_data(frame, read):
    assert read("forecast", frame).values[:, 0].tolist() == frame["v"].tolist()


@pytest.mark.parametrize(
    ("rest", "code", "times"),
    [
        (LEVEL, -1, 1),
        (LEVEL - 17, -1, 5),
        (LEVEL + 50, -9, 3),
        (LEVEL, 300, 3),
        (LEVEL, 9999, 1),
        (np.round(50 + 50 * np.sin(np.arange(len(LEVEL)) / 15)), -1, 4),
    ],
    ids=range(6),
)
def test_a_lone_value_far_from_the_rest_is_asked_about(rest, code, times, read):
    frame = put(rest, *[code] * times)
    with pytest.raises(InputError, match=f"give --missing {code}, and otherwise --missing none"):
        read("forecast", frame)
    assert read("forecast", frame, missing=code).gaps.sum() == times
    assert read("forecast", frame, missing="none").values[:, 0].tolist() == frame["v"].tolist()


def test_several_codes_and_a_code_in_a_feature(read):
    frame = put(LEVEL, -999, -999, -9999, -9999).assign(y=WIDE)
    how = {"target": "y", "features": "v"}
    with pytest.raises(InputError, match="'v' is -999 in 2 rows"):
        read("forecast", frame, missing=-9999, **how)
    with pytest.raises(InputError, match="--missing -999,"):
        read("forecast", put(LEVEL, -999, -998))
    assert read("forecast", frame, missing=[-9999, -999.0], **how).values.min() > 0


def test_a_code_in_letters(read):
    content = "date,v\n" + "".join(
        f"2020-01-{d:02},{'M' if d % 3 == 2 else d}\n" for d in range(1, 29)
    )
    with pytest.raises(InputError, match=r"line 3: 'M'.*--missing"):
        read("forecast", content, target="v")
    assert read("forecast", content, missing="M").filled.sum() == 9


def test_two_codes_of_a_logger_do_not_hide_each_other(read):
    frame = put(LEVEL, -7999, -7999, -6999, -6999)
    with pytest.raises(InputError, match="--missing -7999"):
        read("forecast", frame)
    assert read("forecast", frame, missing=["-7999", "-6999"]).gaps.sum() == 4
