import functools
import os
import sys
from importlib import metadata

import jax
import pytest

from qlstm_jax.distributed.devices import choose_device
from qlstm_jax.errors import InputError

JAXLIB = metadata.version("jaxlib")

pytestmark = pytest.mark.skipif("jax.default_backend() != 'cpu'", reason="a GPU is usable here")


@pytest.mark.versions
@pytest.mark.skipif(sys.platform != "linux", reason="JAX has CUDA builds for Linux only")
@pytest.mark.parametrize(
    ("plugins", "remedy"),
    [
        ({}, r"\.\[cuda12\].*\.\[cuda13\]"),
        ({"cuda13": JAXLIB}, "CUDA 13 needs 580"),
        ({"cuda13": "0.9.0"}, rf"is 0.9.0, but jaxlib is {JAXLIB}.*\.\[cuda13\]"),
        ({"cuda12": JAXLIB, "cuda13": JAXLIB}, "they clash.*pip uninstall"),
    ],
)
def test_asking_for_an_unusable_gpu_gives_the_remedy(tmp_path, monkeypatch, plugins, remedy):
    for extra, version in plugins.items():
        folder = tmp_path / f"jax_{extra}_plugin-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: jax-{extra}-plugin\nVersion: {version}\n")
    only_these = functools.partial(metadata.distributions, path=[str(tmp_path)])
    monkeypatch.setattr(metadata, "distributions", only_these)
    with pytest.raises(InputError, match=f"{remedy}.*--device cpu"):
        choose_device("gpu")


@pytest.mark.versions
def test_auto_warns_of_a_card_that_jax_cannot_use(tmp_path, monkeypatch, capsys):
    stand_in = tmp_path / "nvidia-smi"
    stand_in.write_text("#!/bin/sh\necho 'GPU 0: A card'\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    choose_device.cache_clear()
    assert choose_device("cpu") == jax.devices()[0]
    assert not capsys.readouterr().err
    assert choose_device("auto") == jax.devices()[0]
    assert "an NVIDIA card that JAX cannot use" in capsys.readouterr().err
