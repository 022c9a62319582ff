"""Calling ``train`` again with the same ``out``, and TensorBoard's logs across such breaks."""

import json
import shutil
import struct
import sys

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from run.outcomes import as_flags, contents, outcome, stop_after

import qlstm_jax as qj
from qlstm_jax import cli
from qlstm_jax.report import page
from qlstm_jax.training import optimizers

pytestmark = pytest.mark.heavy

SMALL = {"cell": "lstm", "window": 4, "hidden_size": 2, "epochs": 3}


@pytest.fixture
def copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.path, tmp_path / "copy")


def logged(run, tag):
    from tensorboardX.proto.event_pb2 import Event

    (path,) = (run.path / "tensorboard").iterdir()
    rest, found = path.read_bytes(), []
    while rest:  # a record is its length, a checksum, the event and a checksum
        end = 12 + struct.unpack_from("<Q", rest)[0]
        event, rest = Event.FromString(rest[12:end]), rest[end + 4 :]
        found += [(event.step, v.simple_value) for v in event.summary.value if v.tag == tag]
    return found


def test_a_finished_run_is_returned_untouched(tiny_run, tiny_reviews, tiny_settings, copy, capsys):
    before = contents(copy)
    run = qj.train("classify", pd.read_csv(tiny_reviews), out=copy, **tiny_settings)
    assert "has finished, so nothing is trained" in capsys.readouterr().err
    assert (outcome(run), contents(copy)) == (outcome(tiny_run), before)


def test_anything_else_is_refused_by_name(tiny_reviews, tiny_settings, copy, capsys):
    before, frame = contents(copy), pd.read_csv(tiny_reviews)
    for data, changes, message in [
        (frame, {"seed": 1}, "with seed=0, where this call has seed=1; .* the folder$"),
        (frame, {"epochs": 6}, r"\.resume\(epochs=6\)$"),
        (frame, {"engine": "qnode"}, "engine='auto'"),
        (frame[:100], {}, "on other data"),
    ]:
        with pytest.raises(qj.InputError, match=message):
            qj.train("classify", data, out=copy, **tiny_settings | changes)
    with pytest.raises(qj.InputError, match="of the task classify"):
        qj.train("forecast", "sine", out=copy)
    flags = as_flags(tiny_settings)
    assert cli.execute(["train", "classify", str(tiny_reviews), "--out", str(copy), *flags]) == 2
    assert "qlstm resume" in capsys.readouterr().err
    assert contents(copy) == before


@pytest.mark.slow
def test_a_call_with_an_own_optimiser_goes_on_and_logs_each_epoch_once(tmp_path, capsys):
    def train(rate=0.1, **more):
        return qj.train("forecast", "sine", out=tmp_path, optimizer=optax.sgd(rate), **SMALL | more)

    with pytest.raises(qj.TrainingError):
        train(1e38)
    card = qj.load(tmp_path)._repr_html_()
    assert "Failed after 0 of 3 epochs" in card and "Resuming" not in card
    with pytest.raises(KeyboardInterrupt):
        train(callback=stop_after(1))
    assert "had saved nothing, so this one replaces it" in capsys.readouterr().err
    with pytest.raises(qj.InputError, match="another optimiser"):
        train(0.2)
    later = optax.sgd(optax.piecewise_constant_schedule(0.1, {10_000: 0.5}))
    with pytest.raises(qj.InputError, match="another optimiser"):
        qj.train("forecast", "sine", out=tmp_path, optimizer=later, **SMALL)
    with pytest.raises(qj.InputError, match="does not update as"):
        qj.load(tmp_path, optimizer=later).resume()
    seen = []
    run = train(callback=seen.append, tensorboard=True)
    assert seen == run.history[1:]

    (tmp_path / "report.html").write_text(page.document("Weights of epoch 0"))
    run.resume(epochs=4)
    assert f"epoch {run.summary['best_epoch']} of 4" in (tmp_path / "report.html").read_text()
    for name, tag in [("train_loss", "train/loss"), ("rmse", "validation/rmse")]:
        assert logged(run, tag) == [(r["epoch"], pytest.approx(r[name])) for r in run.history]
    assert len(train().history) == 4
    assert "began with epochs=3, tensorboard=False" in capsys.readouterr().err


def test_an_optimiser_is_known_by_all_that_it_will_ever_do():
    def digests():
        kinds = [
            lambda x: optax.adam(optax.piecewise_constant_schedule(0.01, {1000 + x: 0.1})),
            lambda x: optax.MultiSteps(optax.sgd(0.1), 8 + x),
            lambda x: optax.chain(optax.clip(100 + x), optax.sgd(0.1)),
            lambda x: optax.inject_hyperparams(optax.sgd)(0.1 + x),
            lambda x: optax.sgd(lambda step: jnp.asarray(np.r_[np.ones(999), x])[step]),
        ]
        params = {"w": np.ones(3, np.float32)}
        return [optimizers.digest(kind(x), params) for kind in kinds for x in (0, 1)]

    assert len(set(found := digests())) == 10 and found == digests()


def test_other_content_in_the_file_of_vectors_is_refused(tiny_reviews, tiny_settings, write):
    vectors = write("awful 1 0\nsuperb 0 1\n", "v.txt")
    settings = tiny_settings | {"cell": "lstm", "pooling": "mean", "embeddings": vectors}
    del settings["embedding_size"]
    frame, out = tiny_reviews, vectors.with_name("s")
    run = qj.train("classify", frame, out=out / "seed-0", **settings)
    assert qj.train("classify", frame, out=run.path, **settings).summary == run.summary
    vectors.write_text("awful 0 1\nsuperb 1 0\n")
    with pytest.raises(qj.InputError, match=r"read other content from .*v\.txt"):
        qj.train("classify", frame, out=run.path, **settings)
    with pytest.raises(qj.InputError, match=r"other content from .* that study"):
        qj.study("classify", frame, out=out, seeds=2, **settings)


def test_the_attention_picture_takes_labels_with_capitals(copy, tiny_run):
    fitted, record = (json.loads((copy / f"{n}.json").read_text()) for n in ("fitted", "run"))
    (copy / "fitted.json").write_text(json.dumps(fitted | {"classes": ["Negative", "Positive"]}))
    (copy / "run.json").write_text(json.dumps(record | {"fitted_digest": None}))
    ours, theirs = (run.plot("attention", text="superb") for run in (qj.load(copy), tiny_run))
    assert str(ours).replace("Positive", "positive").replace("Neg", "neg") == str(theirs)


def test_what_would_fail_later_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    for given, message in [({"tensorboard": True}, "pip install"), ({"callback": []}, "function")]:
        with pytest.raises(qj.InputError, match=message):
            qj.train("forecast", "sine", out=tmp_path / "run", **given)
    assert not any(tmp_path.iterdir())
