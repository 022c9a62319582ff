from pathlib import Path

import numpy as np
import pytest

from qlstm_jax.errors import InputError
from qlstm_jax.settings import Role, declarations
from qlstm_jax.tasks import TASKS, resolve
from qlstm_jax.tasks.classify.settings import ClassifySettings


def test_keywords_override_the_file_which_overrides_the_preset(tmp_path):
    config = tmp_path / "a.toml"
    config.write_text('preset = "reference"\nhidden-size = 7\nepochs = 2\n', encoding="utf-8-sig")
    settings = resolve("classify", config=config, epochs=3)
    assert (settings.epochs, settings.hidden_size, settings.batch_size) == (3, 7, 1024)
    assert settings.vocab_size == ClassifySettings().vocab_size


def test_the_reference_preset_is_the_reference_workload():
    expected = {
        "limit": 10_000,
        "split_seed": 42,
        "val_fraction": 0.15,
        "test_fraction": 0.15,
        "max_length": 512,
        "embeddings": "glove-wiki-gigaword-50",
        "tune_embeddings": False,
        "cell": "qlstm",
        "circuit": "chain",
        "qubits": 2,
        "circuit_layers": 1,
        "pooling": "gate",
        "attention_qubits": 2,
        "hidden_size": 128,
        "dropout": 0.5,
        "batch_size": 1024,
        "epochs": 10,
        "patience": 0,
        "optimizer": "adam",
        "learning_rate": 0.01,
    }
    assert expected.items() <= vars(resolve("classify", "reference")).items()


@pytest.mark.parametrize("task", TASKS)
def test_every_preset_is_valid_and_every_setting_explained(task):
    for preset, values in TASKS[task].settings.presets.items():
        assert values.items() <= vars(resolve(task, preset)).items()
    assert all(setting.help for setting in declarations(TASKS[task].settings).values())


def test_a_role_gathers_the_settings_of_one_task():
    exam = {"val_fraction", "test_fraction"}
    assert set(resolve("classify").having(Role.SCORING)) == exam | {"limit", "split_seed"}
    assert exam | {"horizon"} <= set(resolve("forecast").having(Role.SCORING))
    assert "split_seed" not in resolve("forecast").having(Role.SCORING)
    assert resolve("lm").having(Role.PLAN | Role.PLACE) == [
        "epochs",
        "patience",
        "plateau",
        "engine",
        "device",
    ]


def test_values_become_plain_python():
    settings = resolve(
        "classify", epochs=np.int64(2), learning_rate=1, text_column=5, embeddings=Path("v.txt")
    )
    values = settings.epochs, settings.learning_rate, settings.text_column, settings.embeddings
    assert repr(values) == "(2, 1.0, '5', 'v.txt')"
    assert resolve("forecast", features="Open").features == ("Open",)
    assert resolve("forecast", features=["Open", "Low"]).features == ("Open", "Low")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epoch": 3}, "no setting 'epoch'; did you mean 'epochs'"),
        ({"window": 3}, "no setting 'window'; it belongs to forecast"),
        ({"preset": "refrence"}, "did you mean 'reference'"),
        ({"cell": "qlsmt"}, "did you mean 'qlstm'"),
        ({"circuit": "mine.py"}, "file.py:name"),
        ({"optimizer": "sgd"}, "adam or rmsprop"),
        ({"epochs": 0}, "epochs is 0, but it must be more than 0"),
        ({"epochs": 2.5}, "a whole number"),
        ({"epochs": True}, "a whole number"),
        ({"epochs": None}, "a whole number"),
        ({"learning_rate": float("nan")}, "a finite number"),
        ({"learning_rate": "0.1"}, "a finite number"),
        ({"dropout": 1}, "less than 1"),
        ({"depolarizing": -0.1}, "from 0 to 1"),
        ({"seed": 2**31}, "from 0 to"),
        ({"bidirectional": "no"}, "true or false"),
        ({"val_fraction": 0.5, "test_fraction": 0.5}, "nothing to train on"),
        ({"accumulate": 9, "batch_size": 8}, "at most batch_size"),
    ],
)
def test_a_bad_setting_is_refused_with_the_remedy(given, message):
    with pytest.raises(InputError, match=message):
        resolve("classify", **given)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read the settings file"),
        (b"epochs: 3", "is not TOML"),
        (b"\xff\xfe", "is not TOML"),
        (b"hiden_size = 3", r"a\.toml: .* did you mean 'hidden_size'"),
        (b"[model]\nqubits = 3", "no setting 'model'"),
        (b"batch-size = 3\nbatch_size = 4", "twice"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        resolve("classify", config=tmp_path / "a.toml")


def test_a_settings_file_may_lie_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.toml").write_text("epochs = 7")
    assert resolve("lm", config="~/a.toml").epochs == 7


def test_a_task_or_config_of_the_wrong_type_is_explained():
    with pytest.raises(InputError, match="the task is a list; name it first"):
        resolve(["a text"])
    with pytest.raises(InputError, match="config is a dict"):
        resolve("lm", config={"epochs": 7})


def test_a_small_files_batches_shrink_unless_their_size_is_given():
    assert [resolve("classify").rows(n) for n in (1, 40, 700, 17_500)] == [1, 2, 21, 64]
    assert resolve("classify", batch_size=64).rows(700) == 64
    assert resolve("classify", "reference").rows(7000) == 1024
    assert resolve("classify", batch_size=64, min_batches=70).rows(700) == 10
