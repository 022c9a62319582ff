"""However a clean table is saved again, it gives the same digest."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import unicodedata
import zipfile

import pandas as pd
import pytest

PHRASES = [
    "a fine film",
    "dull, flat",
    'so "good"',
    "café; déjà vu",
    "it's 10/10",
    "a | b",
    "x < y",
]
ODD_TEXTS = ["NA", "null", "007", "1,5", "None", "#1 hit", "=1+1", "2024-01-01"]
ROUNDS = range(100)


def respell(rng, write, header, rows, *, needs_header=False):
    """Save rows of strings in a random mix of layouts, containers, encodings and compressions."""
    chance = lambda p=0.25: rng.random() < p  # noqa: E731
    header = [rng.choice([str, str.upper, str.title, " {} ".format])(name) for name in header]
    container = rng.choice(["csv"] * 14 + ["jsonl", "json", "parquet", "xlsx"])
    headless = container == "csv" and not needs_header and chance(0.15)
    if chance():
        header, rows = ["", *header], [[str(i), *row] for i, row in enumerate(rows)]
    buffer = io.BytesIO()
    if container in ("jsonl", "json"):
        records = [dict(zip(header, row, strict=True)) for row in rows]
        lines = "\n".join(json.dumps(record, ensure_ascii=chance()) for record in records)
        content = (lines if container == "jsonl" else json.dumps(records, indent=1)).encode()
    elif container == "parquet":
        content = pd.DataFrame(rows, columns=header).to_parquet()
    else:
        rows = list(rows)
        for _ in range(rng.choice([0, 0, 1, 3])):
            rows.insert(rng.randrange(len(rows)), rng.choice([[], [""] * len(header)]))
        titles = [
            [],
            [],
            [["Export of March"]],
            [["Export"], []],
            [["Rows", "40"], ["By", "me"], []],
        ]
        footers = [[], [], [[], ["Source: our survey"]], [[], []], [["# end of data"]]]
        rows = [*([] if headless else [*rng.choice(titles), header]), *rows, *rng.choice(footers)]
        if container == "xlsx" or chance():
            rows = [row + [""] * (len(header) - len(row)) for row in rows]
        if container == "xlsx":
            rows = [[" " + c if c.startswith("=") else c for c in row] for row in rows]
            pd.DataFrame(rows).to_excel(buffer, header=False, index=False, engine="openpyxl")
            content = buffer.getvalue()
        else:
            text, end = io.StringIO(), rng.choice(["\n", "\r\n", "\r"])
            csv.writer(
                text,
                delimiter=rng.choice(",;\t|"),
                quoting=csv.QUOTE_ALL if end == "\r" or chance() else csv.QUOTE_MINIMAL,
                lineterminator=end,
            ).writerows([[*row, ""] for row in rows] if chance(0.1) else rows)
            whole = text.getvalue().removesuffix(end if chance() else "")
            encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
            if encoding != "cp1252" and chance():
                whole = unicodedata.normalize("NFD", whole)
            content = whole.encode(encoding)
    pack = rng.choice([bytes] * 6 + [gzip.compress, bz2.compress, lzma.compress, zipped])
    return write(pack(content), f"data.{container}")


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/data", content)
        archive.writestr("__MACOSX/export/._data", b"\0")
    return buffer.getvalue()


def sentences(rng, n):
    return [f"{rng.choice(PHRASES)} {rng.choice(PHRASES)} take {i}" for i in range(n)]


@pytest.mark.versions
@pytest.mark.parametrize("seed", ROUNDS)
def test_labelled_texts(seed, read, write):
    rng = random.Random(seed)
    texts = sentences(rng, rng.randrange(20, 50))
    for odd in rng.sample(ODD_TEXTS, 3):
        texts.insert(rng.randrange(len(texts)), odd)
    classes = rng.choice([["pos", "neg"], ["0", "1"], ["-1", "0", "1"], ["very good", "bad"]])
    labels = [classes[i % len(classes)] for i in range(len(texts))]
    clean = read("classify", pd.DataFrame({"text": texts, "label": labels}))

    numeric = "0" in classes
    spellings = [str, " {} ".format, *(["{}.0".format] if numeric else [str.upper, str.title])]
    markup = [str, "<p>{}</p>".format, lambda text: text.replace(" take", "<br />take")]
    markup += [lambda text: text.replace(" take", "\ntake").replace("<", "&lt;")]
    header = list(rng.choice([("text", "label"), ("review", "sentiment"), ("Meinung", "Urteil")]))
    rows = [
        [rng.choice(markup)(text), rng.choice(spellings)(label)]
        for text, label in zip(texts, labels, strict=True)
    ]
    if rng.random() < 0.5:
        header, rows = header[::-1], [row[::-1] for row in rows]
    found = read("classify", respell(rng, write, header, rows))
    assert found.texts == texts
    assert found.digest == clean.digest


DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%d-%b-%Y", "%B %d, %Y"]
DATES += ["%a, %d %b %Y", "%Y-%m-%dT00:00:00+01:00", "%m/%d/%Y 12:00 AM"]
AMOUNTS = [
    repr,
    "{:,.2f}".format,
    "{:.8e}".format,
    "${:,.2f}".format,
    lambda x: f"{x:.2f}".replace(".", ","),
    lambda x: f"{x:_.2f} €".replace(".", ",").replace("_", "."),
    lambda x: f"{x:_.2f}".replace(".", ",").replace("_", "\xa0"),
    lambda x: f"{x:_.2f}".replace("_", "'"),
    lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f}",
]


@pytest.mark.versions
@pytest.mark.parametrize("seed", ROUNDS)
def test_series(seed, read, write):
    rng = random.Random(seed)
    start = f"{rng.randrange(1975, 2030)}-{rng.randrange(1, 13)}-1"
    dates = pd.date_range(start, periods=40, freq=rng.choice(["D", "B", "W", "MS"]))
    values = [round(rng.uniform(-1, 3) * 10 ** rng.choice([1, 3, 6]), 2) for _ in dates]
    gaps = rng.sample(range(1, 39), rng.choice([0, 3]))
    with_gaps = [None if i in gaps else value for i, value in enumerate(values)]
    clean = read("forecast", pd.DataFrame({"close": with_gaps}, index=dates))

    spelling, amount = rng.choice(DATES), rng.choice(AMOUNTS)
    rows = [
        [
            f"{date:{spelling}}",
            rng.choice(["", "NA", "null", "-", "#N/A"]) if x is None else amount(x),
        ]
        for date, x in zip(dates, with_gaps, strict=True)
    ]
    if rng.random() < 0.3:
        rows.insert(row := rng.randrange(40), rows[row])
    if rng.random() < 0.5:
        rows.reverse()
    header = rng.choice([["date", "close"], ["Tag", "Umsatz"]])
    found = read("forecast", respell(rng, write, header, rows))
    assert found.values[~found.filled, 0].tolist() == [x for x in with_gaps if x is not None]
    assert found.dates.tolist() == dates.tolist()
    assert found.digest == clean.digest


@pytest.mark.parametrize("seed", ROUNDS[:70])
def test_pairs(seed, read, write):
    rng = random.Random(seed)
    sources, targets = sentences(rng, 25), sentences(rng, 25)
    clean = read("seq2seq", pd.DataFrame({"source": sources, "target": targets}))
    header = rng.choice([["source", "target"], ["en", "fr"], ["Frage", "Antwort"]])
    found = read(
        "seq2seq", respell(rng, write, header, list(map(list, zip(sources, targets, strict=True))))
    )
    assert (found.sources, found.targets) == (sources, targets)
    assert found.digest == clean.digest


@pytest.mark.parametrize("seed", ROUNDS[:20])
def test_corpus(seed, read, write):
    rng = random.Random(seed)
    lines = sentences(rng, 20)
    end, encoding = rng.choice(["\n", "\r\n", "\r"]), rng.choice(["utf-8-sig", "utf-16", "cp1252"])
    pack = rng.choice([bytes, gzip.compress, zipped])
    plain = read("lm", pack((end.join(lines) + end).encode(encoding)), name="book.txt")
    rows = [[line, str(i % 2)] for i, line in enumerate(lines)]
    column = read("lm", respell(rng, write, ["text", "label"], rows, needs_header=True))
    assert plain.text == column.text == "\n".join(lines)
    assert plain.digest == column.digest
