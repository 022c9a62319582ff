"""Store a tiny run of each task, and a study, in tests/formats/N, where N is the present format.

tests/storage/test_formats.py opens them, predicts and resumes, so that no release loses a run.
Run this once for each new format. Runs of a released format are never written again, so a task
that comes later is stored beside them with --add.
"""

import argparse
import json
import math
import random
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

import qlstm_jax as qj
from qlstm_jax.storage.migration import FORMAT

ROOT = Path(__file__).resolve().parents[2]
FORMATS = ROOT / "tests" / "formats"
EPOCHS = 4


def reviews(rng: random.Random) -> dict[str, list[Any]]:
    filler = ["the", "film", "plot", "was", "very", "cast", "and"]
    words = {"negative": "awful", "positive": "superb"}
    labels = list(words) * 30
    texts = [" ".join([*rng.choices(filler, k=rng.randint(2, 6)), words[x]]) for x in labels]
    return {"text": texts, "label": labels}


def series(rng: random.Random) -> dict[str, list[Any]]:
    dates = pd.date_range("2020-01-01", periods=80).strftime("%Y-%m-%d")
    level = [round(10 + t / 20 + math.sin(t / 2) + rng.random() / 10, 2) for t in range(80)]
    return {"date": list(dates), "level": level}


def sentences(rng: random.Random) -> dict[str, list[Any]]:
    return {"text": [f"a {rng.choice(['cat', 'cat', 'cat', 'rat'])} sat" for _ in range(120)]}


def reversals(rng: random.Random) -> dict[str, list[Any]]:
    sources = sorted({"".join(rng.choices("abcd", k=rng.randint(2, 4))) for _ in range(120)})
    return {"source": sources, "target": [source[::-1] for source in sources]}


def ramps(rng: random.Random) -> dict[str, list[Any]]:
    steps = [(one, step) for one in range(30) for step in range(3 + one % 4)]
    return {
        "id": [one for one, _ in steps],
        "level": [round((-1) ** one * step + rng.random(), 2) for one, step in steps],
        "label": ["down" if one % 2 else "up" for one, _ in steps],
    }


def tagged(rng: random.Random) -> dict[str, list[Any]]:
    words = {"DET": ["the", "a"], "NOUN": ["cat", "Rat", "walk"], "VERB": ["walk", "sat"]}
    tags = list(words) * 40
    return {
        "sentence": [f"s{row // len(words)}" for row in range(len(tags))],
        "word": [rng.choice(words[tag]) for tag in tags],
        "tag": tags,
    }


SMALL = {"epochs": EPOCHS, "patience": 0, "batch_size": 8, "hidden_size": 6, "qubits": 2}
TEXT = SMALL | {"embedding_size": 4, "learning_rate": 0.05}

# For each task: its data, its settings, and what to ask of `predict`. A dash adds another sort.
CASES: dict[str, Any] = {
    "classify": (reviews, TEXT, {"text": ["the plot was superb", "awful cast", "a new film"]}),
    "forecast": (series, SMALL | {"window": 8, "horizon": 2}, {"steps": 3}),
    "lm": (sentences, TEXT | {"chunk_length": 8}, {"text": "a c", "temperature": 0, "length": 12}),
    "seq2seq": (reversals, TEXT | {"max_length": 6}, {"text": ["ab", "dca", "bbd"]}),
    "sequences": (ramps, SMALL | {"val_fraction": 0.2}, {"data": [[0, 1, 2], [0.5, -1, -2, -3]]}),
    "sequences-per-step": (
        ramps,
        SMALL | {"per_step": True, "val_fraction": 0.2, "window": 4},
        {"data": [[0, 1, 2], [0.5, -1, -2, -3, -4, -5, -6]]},
    ),
    "tag": (tagged, TEXT | {"heads": 4}, {"text": ["the walk sat", "a Bat walk " * 9]}),
}
STUDY = {"vary": {"cell": ["qlstm", "lstm"]}, **CASES["forecast"][1]}


def copy_run(run: Path, place: Path) -> None:
    """Copy a run with its newest checkpoint alone."""
    earlier = [path.name for path in sorted((run / "checkpoints").iterdir())[:-1]]
    shutil.copytree(run, place, ignore=shutil.ignore_patterns(".lock", *earlier))


def store_study(place: Path, scratch: Path) -> None:
    """Write the data, and a finished study of one seed."""
    frame = pd.DataFrame(series(random.Random(0)))
    qj.study("forecast", frame, out=scratch, seeds=1, **STUDY)
    for member in scratch.glob("*seed-0"):
        copy_run(member, place / "study" / member.name)
    for table in scratch.glob("table.*"):
        shutil.copy(table, place / "study")
    frame.to_csv(place / "data.csv", index=False, lineterminator="\n")


def store(task: str, place: Path, scratch: Path) -> None:
    """Write the data, the finished run, and what it predicts and gives in one more epoch."""
    make, settings, question = CASES[task]
    frame = pd.DataFrame(make(random.Random(0)))
    # A run records the path of a file, but nothing of a DataFrame except its digest.
    run = qj.train(task.partition("-")[0], frame, out=scratch, **settings)
    copy_run(scratch, place / "run")
    frame.to_csv(place / "data.csv", index=False, lineterminator="\n")
    answer = json.loads(run.predict(**question).to_json(orient="records", date_format="iso"))
    record = run.resume(EPOCHS + 1).history[-1]
    losses = {name: record[name] for name in ("train_loss", "val_loss")}
    expected = {"predict": question, "predictions": answer, "next_epoch": losses}
    (place / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--force", action="store_true", help="replace an unreleased format's runs")
    parser.add_argument("--add", choices=CASES, help="store this task alone, beside the others")
    options = parser.parse_args()
    target = FORMATS / str(FORMAT) / (options.add or "")
    if target.exists() and not options.force:
        sys.exit(
            f"{target} exists. If format {FORMAT} has been released, keep its runs and make the "
            "code read them; if not, give --force"
        )
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary).resolve()
        for task in [options.add] if options.add else CASES:
            store(task, work / "stored" / task, work / task)
        if not options.add:
            store_study(work / "stored" / "study", work / "study")
        files = [file for file in (work / "stored").rglob("*") if file.is_file()]
        for file in files:
            for private in (work.name, f"{ROOT}/", f"{sys.prefix}/"):
                if private.encode() in file.read_bytes():
                    sys.exit(
                        f"{file.relative_to(work)} holds the path {private}; nothing is stored"
                    )
        size = sum(file.stat().st_size for file in files)
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(work / "stored" / (options.add or ""), target)
    print(f"Stored {len(files)} files, {size // 1000} kB, in {target}")


if __name__ == "__main__":
    main()
