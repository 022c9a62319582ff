"""The benchmark runs, and its baselines do the work that we do."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pytest
from bench import peers, plain_jax, simulators, startup, workload
from flax import nnx

import qlstm_jax as qj

SCRIPT = Path(__file__).parents[1] / "scripts" / "benchmark.py"
QUICKLY = {"xla_backend_optimization_level": 0}
EVERY_SECTION = ["epoch", "sweeps", "circuits", "cells", "cores", "startup", "scaling"]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("sections", "only"),
    [
        (["epoch", "sweeps"], ["cpu_kernel", "kernel_alone", "unpacked", "torch_lstm"]),
        pytest.param(EVERY_SECTION, [], marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_the_smoke_size_writes_tables_and_plots(sections, only, tmp_path):
    command = [sys.executable, SCRIPT, *sections, "--smoke", "--out", tmp_path]
    variables = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    done = subprocess.run(
        command + ["--only", *only] * bool(only), env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    results = {name: json.loads((tmp_path / f"{name}.json").read_text()) for name in sections}
    for section, found in results.items():
        text = (tmp_path / f"{section}.md").read_text(encoding="utf-8")
        assert f"jax {jax.__version__}" in text and "| --- |" in text
        for name, row in found["rows"].items():
            if name.startswith("torch") or name.endswith("_qubit"):
                assert ('".[bench]"' in row.get("skipped", "")) == (find_spec("torch") is None)
            elif section != "cores":  # which needs Linux and two cores
                assert "skipped" not in row, row
    rows = results["epoch"]["rows"]
    assert rows["kernel_alone"]["tokens"] == rows["cpu_kernel"]["tokens"]
    assert rows["cpu_kernel"]["tokens"] < rows["unpacked"]["tokens"]
    for name in "epoch", "sweeps":
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def ours(tiny_reviews, tmp_path_factory):
    """A few texts, and the reference model's logits and gradients on them."""
    vectors, words = tmp_path_factory.mktemp("vectors") / "v.txt", ["the", "film", "plot", "awful"]
    vectors.write_text("".join(f"{w} {i / 3} {1 - i / 2} -0.5\n" for i, w in enumerate(words)))
    changes = {"embeddings": str(vectors), "hidden_size": 4, "max_length": 5}
    job = workload.Reference(str(tiny_reviews), changes).job()
    work, ids = workload.arrays_of(job), np.arange(6)
    assert 0 < work.lengths[ids].min() < 5, "padding must be among what is compared"
    part = {name: array[0] for name, array in job.trainer.examples.collate(ids[None]).items()}
    graph, params, rest = nnx.split(job.trainer.model, nnx.Param, ...)
    logits, gradients = differentiated(lambda p: nnx.merge(graph, p, rest)(part)[:, 1], params)
    return work, work.tokens[ids], logits, plain_jax.weights_of(nnx.merge(graph, gradients, rest))


def differentiated(function, weights):
    """The logits, and the gradient of the sum of their exponentials."""

    def both(weights):
        logits, pull = jax.vjp(function, weights)
        return logits, pull(jax.numpy.exp(logits))[0]

    return jax.jit(both, compiler_options=QUICKLY)(weights)


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["plain JAX", "default.qubit", "lightning.qubit"])
def test_a_baseline_computes_our_function(baseline, ours):
    work, tokens, expected, wanted = ours
    if baseline == "plain JAX":
        circuit = qj.circuits.chain(2)
        logits, gradients = differentiated(
            lambda w: plain_jax.classifier(circuit, w | work.frozen, tokens, 1.0), work.params
        )
    else:
        import torch
        from bench.torch_models import Quantum

        model = Quantum(work.params, work.frozen, baseline)
        logits = model(torch.tensor(tokens.T))
        logits.exp().sum().backward()
        logits, gradients = logits.detach(), {name: w.grad for name, w in model.w.items()}
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    for name, gradient in wanted.items():
        np.testing.assert_allclose(gradients[name], gradient, atol=1e-5, rtol=1e-4, err_msg=name)


def test_the_time_outside_the_epochs_is_all_accounted_for():
    found = startup.split_time(total=40, ends=[13, 17, 22, 25], epochs=[2, 3, 2, 2])
    assert found == {"outside": 31, "start": 10, "between": 6, "end": 15}


@pytest.mark.heavy
def test_a_peer_is_timed_only_if_it_agrees_with_pennylane(monkeypatch):
    assert peers.circuits("lightning", [3], 0)["points"][0] > 0
    gates = simulators.gates
    monkeypatch.setattr(simulators, "gates", lambda *sizes: list(gates(*sizes))[:-1])
    with pytest.raises(AssertionError):
        peers.circuits("lightning", [3], 0)
