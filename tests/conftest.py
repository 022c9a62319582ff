"""Set-up that every test shares."""

import gc
import os
import random
import tempfile
from collections import Counter
from pathlib import Path

import pytest

import qlstm_jax as qj
from qlstm_jax import console, tasks


def pytest_configure(config):
    """Give all the workers, and the commands that they start, one compilation cache."""
    gc.set_threshold(100_000, 20)  # as the command does: tracing makes many objects
    if hasattr(config, "workerinput"):  # it has inherited the variables
        return
    cache = tempfile.TemporaryDirectory(prefix="qlstm-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["XDG_CACHE_HOME"] = cache.name
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(cache.name, "compiled"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"


def pytest_addoption(parser):
    parser.addoption("--whole-tables", action="store_true", help="ignore the marks one_in(n)")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    """Of a table that is marked ``one_in(n)``, leave all but every n-th case to the slow tests."""
    if config.getoption("--whole-tables"):
        return
    seen = Counter()
    for item in items:
        if (mark := item.get_closest_marker("one_in")) and not item.get_closest_marker("slow"):
            if seen[item.function] % mark.args[0]:
                item.add_marker(pytest.mark.slow)
            seen[item.function] += 1


@pytest.fixture(autouse=True, scope="module")
def _messages_name_flags():
    """Tests match the flags in messages. test_messages.py holds Python's keywords."""
    with console.command_line():
        yield


@pytest.fixture(autouse=True)
def _gpu_kernel_is_emulated(request, monkeypatch):
    """A test that takes ``engine="gpu_kernel"`` runs on an emulated card, if there is no other."""
    if getattr(request.node, "callspec", None) and "gpu_kernel" in request.node.callspec.id:
        import jax

        monkeypatch.setenv("QLSTM_EMULATE_GPU", str(int(jax.default_backend() == "cpu")))


@pytest.fixture(autouse=True)
def _kernels_pass_their_trial(request, monkeypatch):
    """A trial would hide a wrong kernel behind another engine. Its own tests take `first_use`."""
    if "first_use" not in request.fixturenames:
        monkeypatch.setattr("qlstm_jax.engines.gpu.trial._verdict", lambda *given: None)


@pytest.fixture(scope="session")
def tiny_reviews(tmp_path_factory):
    """A CSV of 120 short texts, in which one word gives the label."""
    rng = random.Random(0)
    filler = ["the", "film", "plot", "was", "very", "cast", "story", "and"]
    lines = ["text,label"]
    for row in range(120):
        label, word = [("negative", "awful"), ("positive", "superb")][row % 2]
        lines.append(f"{' '.join(rng.choices(filler, k=rng.randint(2, 6)))} {word},{label}")
    path = tmp_path_factory.mktemp("data") / "reviews.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="session")
def tiny_settings():
    """Six steps an epoch on ``tiny_reviews``, with dropout on."""
    sizes = {"batch_size": 16, "hidden_size": 4, "embedding_size": 4, "bidirectional": False}
    return {"epochs": 4, "learning_rate": 0.05, "dropout": 0.25, "patience": 0, **sizes}


@pytest.fixture(scope="session")
def tiny_run(tiny_reviews, tiny_settings, tmp_path_factory):
    """A finished classify run. Copy its folder before changing it."""
    out = tmp_path_factory.mktemp("runs") / "tiny"
    return qj.train("classify", tiny_reviews, out=out, **tiny_settings)


@pytest.fixture
def write(tmp_path):
    """Write text or bytes, exactly as given, to a new file."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    """Load a path, a DataFrame or a file's content. Tiny files are allowed unless training."""

    def read(task, source, *, name="data.csv", training=False, **settings):
        if isinstance(source, str | bytes):
            source = write(source, name)
        return tasks.load(task, source, tasks.resolve(task, **settings), training=training)

    return read
