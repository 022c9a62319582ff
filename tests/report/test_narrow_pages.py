"""Our pages in a real browser, on a phone's screen and on a wide one."""

import html
import itertools
import json
import re
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from installing import browser

import qlstm_jax as qj
from qlstm_jax.drawing.canvas import Picture
from qlstm_jax.drawing.markup import Html, table, tag
from qlstm_jax.report import page
from qlstm_jax.report.comparison import Comparison
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.storage.record import Record
from qlstm_jax.tasks import resolve

pytestmark = pytest.mark.heavy

PHONE, WIDE = 390, 1280


def hard_cases():
    figure = Picture(9.6, 3)
    left, right = figure.grid(1, 2)[0]
    left.loglog([1, 3], [1e-7, 1])
    right.plot([0, 1])
    small = Picture(5, 2)
    small.grid(1, 1)[0, 0].set_title("small print", fontsize=6)
    numbers = table([["qlstm circuit=" + "long" * 20, *["4.199e-06"] * 7]] * 3)
    plots = page.embedded(figure, "powers"), page.embedded(small, "small print")
    return page.document("hard" * 20, numbers, table([["a", "b"], ["1", "2"]]), *plots)


def two_rows():
    """A forecast with intervals has the most figures."""
    names = "loss", "rmse", "mae", "smape", "mase", "scaled_mse", "coverage_80", "coverage_95"
    history, runs = [{"epoch": 1, "train_loss": 1.0, "val_loss": 1.234e-5, "rmse": 1.0}], []
    for cell, seed in itertools.product(["qlstm", "lstm"], range(3)):
        record = Record("forecast", resolve("forecast", cell=cell, seed=seed), "sales.csv", "a")
        figures = dict.fromkeys(names, 4.199e-6 + seed * 1.3e-7)
        summary = {"test": figures, "baselines": {"persistence": figures}, "epochs": 100}
        summary |= {"parameters": {"trained": 12345}, "train_seconds": 1234.5}
        runs.append(SavedRun(Path(f"cell-{cell}_seed-{seed}"), record, history, summary))
    return Comparison(runs)


@pytest.fixture(scope="module")
def measured(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    comparison = qj.compare(tiny_run)
    paths = tiny_run.report(folder / "report.html"), two_rows().save(folder / "runs.html")
    in_a_notebook = comparison._repr_html_()
    pages = [*(path.read_text("utf-8") for path in paths), in_a_notebook, hard_cases()]
    frames = [tag("iframe", srcdoc=one, width=x) for x in (PHONE, WIDE) for one in pages]
    script = tag("script", Html(Path(__file__).with_name("measure.js").read_text()))
    harness = tag("html", tag("meta", charset="utf-8"), script, tag("body", *frames))
    (folder / "all.html").write_text(f"<!doctype html>{harness}", "utf-8")
    (text,) = re.findall("<body>(.*)</body>", browser.loaded(folder / "all.html"), re.DOTALL)
    found = json.loads(html.unescape(text))
    assert [one["screen"] for one in found] == [PHONE] * len(pages) + [WIDE] * len(pages)
    return found


def parts(measured, screen):
    return [part for one in measured if one["screen"] == screen for part in one["parts"]]


@pytest.mark.slow
def test_no_label_is_below_ten_pixels(measured):
    plots = [part for part in parts(measured, PHONE) if part["label"] is not None]
    assert len(plots) >= 7
    assert [plot for plot in plots if plot["label"] < 10] == []


def test_exactly_what_is_cut_says_that_it_scrolls(measured):
    narrow, wide = parts(measured, PHONE), parts(measured, WIDE)
    assert {part["cut"] for part in narrow if part["label"] is None} == {True, False}
    assert [part for part in narrow + wide if part["cut"] != part["signed"]] == []
    assert [part for part in wide if part["cut"] and part["label"]] == []


def test_the_first_column_stays_in_view_as_a_table_scrolls(measured):
    cut = [part for part in parts(measured, PHONE) if part["cut"] and part["label"] is None]
    assert len(cut) >= 3
    assert [part for part in cut if not part["stays"]] == []


def test_a_study_of_two_rows_with_many_figures_fits_a_wide_screen(measured):
    (study,) = (x for x in measured if (x["title"], x["screen"]) == ("forecast on sales.csv", WIDE))
    assert [part for part in study["parts"] if part["cut"]] == []


def test_a_page_itself_never_scrolls_sideways(measured):
    assert [one["title"] for one in measured if one["width"] > one["screen"]] == []


@pytest.mark.parametrize("is_root", [True, False])
def test_the_checks_install_a_browser_or_say_how(write, tmp_path, monkeypatch, is_root):
    fetch = f'case "$*" in *install*chromium*) {shutil.which("cp")} "$0" "$PATH/chromium";; esac'
    write(f"#!/bin/sh\n{fetch}\n", "apt-get").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(browser, "NAMES", ["chromium"])
    monkeypatch.setattr(browser, "_IS_ROOT", is_root)
    with nullcontext() if is_root else pytest.raises(SystemExit, match="apt-get install chromium"):
        browser.install()
    assert (browser.find() is not None) == is_root
