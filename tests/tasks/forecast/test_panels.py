"""Many series in one table, features whose future is known, and the backtest."""

import numpy as np
import pandas as pd
import pytest
from forecasting import dated, everything, prepared, walk

import qlstm_jax as qj
from qlstm_jax import cli

HOW = {"series_column": "shop", "target": "y", "window": 6, "horizon": 2}


def shop(name, rows, size, coming=0):
    """Sales that an offer on the same day decides. The last days have an offer and no sales."""
    rng = np.random.default_rng(rows)
    offer = rng.integers(2, size=rows + coming)
    y = size * (10 + 4 * offer + 0.1 * rng.normal(size=len(offer)))
    return dated(np.where(np.arange(len(y)) < rows, y, np.nan), offer=offer, shop=name)


SHOPS = pd.concat([shop("=small", 200, 1, 2), shop("<b>large", 140, 1000, 2)], ignore_index=True)


def test_each_series_has_the_windows_that_it_would_have_alone():
    _, together = prepared(SHOPS.sort_values("date", kind="stable"), scaling="standard", **HOW)
    for place, name in enumerate(SHOPS["shop"].unique()):
        _, alone = prepared(SHOPS, series=name, scaling="standard", **HOW)
        for both, one in zip(together, alone, strict=True):
            for key, wanted in everything(one).items():
                np.testing.assert_allclose(everything(both)[key][both.owner == place], wanted)


def test_a_series_that_cannot_train_is_named(capsys):
    flat = dated(np.ones(100), shop="flat", offer=0)
    task, _ = prepared(pd.concat([SHOPS, shop("young", 4, 1), flat]), **HOW)
    said = capsys.readouterr().err
    assert task.fitted["series"] == ["=small", "<b>large"]
    assert "a window needs: 'young'" in said and "never changes: 'flat'" in said


OPTIONS = [
    {"known": "offer"},
    {"calendar": True},
    {"residual": "linear", "known": "offer"},
    {"intervals": 80, "loss": "mae"},
    {"target": ["y", "other"], "independent": True, "scaling": "window", "patch": 3},
    {"split": "-40,-21", "season": 3},
    {"window": 0},
    {"blend": 3, "known": "offer"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
def test_the_test_rows_reach_nothing_that_training_reads(options):
    data = SHOPS.dropna().assign(other=walk(340))
    last = data.groupby("shop").cumcount(ascending=False) < 21
    spoilt = data.copy()
    spoilt.loc[last, ["y", "other", "offer"]] += 777 * np.arange(1, 43)[:, None]
    (task, splits), (other, changed) = (prepared(x, **HOW | options) for x in (data, spoilt))
    assert (task.settings, task.fitted) == (other.settings, other.fitted)
    np.testing.assert_equal(*([*map(everything, parts[:2])] for parts in (splits, changed)))
    ids = np.concatenate(splits.train.batches(16, np.random.default_rng(0)))
    np.testing.assert_equal(splits.train.collate(ids), changed.train.collate(ids))
    assert not np.allclose(*(everything(parts.test)["targets"] for parts in (splits, changed)))


def test_the_calendar_of_the_rows_to_forecast_is_read():
    _, (train, _, _) = prepared(dated(walk(100)), calendar=True, window=3, horizon=2)
    days = train.series.dates[train.forecast_rows()[0].ravel()].day_of_week
    np.testing.assert_array_equal(everything(train)["ahead"].reshape(-1, 7), np.eye(7)[days])
    with pytest.raises(qj.InputError, match="--calendar needs dates"):
        prepared("sine", calendar=True)


def test_a_price_that_first_changes_after_training_is_on_the_other_shops_scale():
    varied = dated(walk(100), price=np.tile([2000, 1500], 50), shop="a")
    steady = dated(walk(100), price=np.where(np.arange(100) < 95, 17.5, 15), shop="b")
    _, (_, _, test) = prepared(pd.concat([varied, steady]), known="price", **HOW)
    ahead = everything(test)["ahead"]
    assert (ahead[test.owner == 0].min(), ahead[test.owner == 1].min()) == pytest.approx((-1, -1))


def test_the_time_of_year_means_the_same_in_a_short_series():
    data = pd.concat([dated(walk(1100), shop="old"), dated(walk(60), shop="young")])
    task, _ = prepared(data, calendar=True, **HOW)
    assert task.encode.dated > 7
    assert not task.scale.centre[:, 1:].any() and (task.scale.spread[:, 1:] == 1).all()


def test_a_series_without_a_test_window_or_with_crossed_cuts_is_named(capsys):
    prepared(SHOPS, split="100,150", **HOW)
    assert "they have no test window: '<b>large'" in capsys.readouterr().err
    with pytest.raises(qj.InputError, match="cross in the series '<b>large'"):
        prepared(SHOPS, split="130,-20", **HOW)


def test_a_jump_in_the_coming_dates_leaves_their_features_unknown(read):
    data = SHOPS.copy()
    data.loc[len(data) - 1, "date"] += pd.Timedelta(days=30)
    offers = read("forecast", data, known="offer", **HOW).coming.values[:, -1]
    assert np.isnan(offers[-31:]).tolist() == [True] * 30 + [False]


@pytest.mark.heavy
@pytest.mark.slow
def test_a_series_keeps_its_own_scale_however_it_is_chosen(tmp_path):
    data = pd.concat([SHOPS.dropna(), shop("young", 10, 5)])
    how = HOW | {"cell": "lstm", "epochs": 1, "scaling": "standard"}
    both = qj.train("forecast", data, out=tmp_path / "both", **how)
    alone = both.predict(data, series="<b>large")["forecast"]
    np.testing.assert_allclose(alone, both.predict(data)["forecast"][2:4], rtol=1e-5)
    assert set(both.predict(data, backtest=True)["series"]) == set(both.summary["by_series"])
    one = qj.train("forecast", data, out=tmp_path / "one", series="<b>large", **how)
    assert one.predict(data, series="=small")["forecast"].between(5, 20).all()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shops")
    SHOPS.to_csv(folder / "shops.csv", index=False)
    settings = HOW | {"known": "offer", "intervals": 80, "epochs": 40}
    return qj.train("forecast", folder / "shops.csv", out=folder / "run", **settings)


@pytest.mark.heavy
class TestARunOnTwoShops:
    def test_uses_the_offer_in_each(self, run):
        each = run.summary["by_series"]
        # Without the offer, the least RMSE is 2 times a shop's size.
        assert each["=small"]["rmse"] < 0.5 and 50 < each["<b>large"]["rmse"] < 500
        assert run.evaluate()["coverage"] == run.summary["test"]["coverage"]

    def test_predicts_each_from_its_coming_offers(self, run):
        table, coming = run.predict(), SHOPS[SHOPS["y"].isna()]
        assert list(table) == ["series", "step", "date", "forecast", "lower_80", "upper_80"]
        assert [*table["series"], *table["date"]] == [*coming["shop"], *coming["date"]]
        wanted = (10 + 4 * coming["offer"]) * [1, 1, 1000, 1000]
        np.testing.assert_allclose(table["forecast"], wanted, rtol=0.1)
        with pytest.raises(qj.InputError, match="needs 'offer' in the 2 rows after the last"):
            run.predict(SHOPS.dropna())

    def test_scales_a_new_series_by_itself(self, run, capsys):
        first = SHOPS[SHOPS["shop"] == "=small"]
        table = run.predict(first.assign(shop="new", y=50 * first["y"]))
        assert "did not see 1 series ('new')" in capsys.readouterr().err
        np.testing.assert_allclose(table["forecast"], 50 * run.predict(first)["forecast"], 0.02)

    def test_has_a_backtest_that_gives_its_figures(self, run, tmp_path):
        table, figures = run.predict(backtest=True), run.summary["test"]
        assert list(table)[:6] == ["series", "cutoff", "step", "date", "truth", "forecast"]
        assert (table["date"] - table["cutoff"]).dt.days.tolist() == table["step"].tolist()
        truth = SHOPS.set_index(["shop", "date"])["y"][
            [*zip(table["series"], table["date"], strict=True)]
        ]
        np.testing.assert_allclose(table["truth"], truth)
        errors = table["forecast"] - table["truth"]
        assert errors.abs().mean() == pytest.approx(figures["mae"], rel=1e-4)
        inside = table["truth"].between(table["lower_80"], table["upper_80"])
        assert inside.mean() == pytest.approx(figures["coverage"]["80"])
        for _ in range(2):
            flags = ["--backtest", "--out", str(out := tmp_path / "backtest.csv")]
            assert cli.execute(["predict", str(run.path), *flags]) == 0
        assert "\n'=small," in out.read_text()

    def test_shows_each_in_its_report(self, run, tmp_path):
        near = run.plot("forecast", series="<b>large").axes[1]
        assert "80% interval" in near.get_legend_handles_labels()[1]
        assert near.get_ylim()[0] > 1000
        run.report(tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        assert "&lt;b&gt;large" in page and "<b>large" not in page and "coverage" in page
