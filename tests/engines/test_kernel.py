"""The kernels themselves: awkward sizes against their twins, odd values, and their own checks."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernels import (
    BUILDS,
    CARD,
    Kernel,
    attended,
    attention_twin,
    gate_problem,
    lstm_program,
    problem,
    run,
    twin,
)
from reference import assert_close

import qlstm_jax as qj
from qlstm_jax.engines import cpu
from qlstm_jax.engines.features import ARCTAN, TANH


def test_the_kernel_was_built():
    assert cpu.unavailable() is None
    assert cpu.instruction_sets()[-1] == "baseline"


@pytest.fixture(params=BUILDS)
def kernel(request, monkeypatch):
    return Kernel(request.param, monkeypatch)


@pytest.fixture(params=["baseline", "gpu-card" if CARD else "gpu-forward"])
def each_platform(request, monkeypatch):
    return Kernel(request.param, monkeypatch)


# batch, hidden, feature codes, outputs, reverse
SIZES = [
    (1, 1, (1,), 1, False),
    (37, 33, (1, 1), 2, False),
    (17, 16, (2, 0, 1), 3, True),
    (16, 7, (ARCTAN,) * 4, 4, False),
    (1100, 2, (TANH, 3), 7, True),
    # On a GPU: several warps; a lane with two outputs; a polynomial in shared memory, and one in
    # global memory; weights that do not fit in registers; a block with several sequences.
    (3, 128, (1, 1), 2, True),
    (3, 70, (TANH,) * 8, 11, False),
    (3, 5, (1,) * 4, 4, True),
    (2, 1000, (1, 1), 2, False),
    (2100, 1, (1,), 1, False),
]


@functools.cache
def expected(size):
    *sizes, reverse = size
    drive, starts, lengths, *rest = problem(0, *sizes)
    with jax.enable_x64(True):
        drive, *rest = jax.tree.map(lambda a: a.astype(float), (drive, *rest))
        return run(twin, drive, starts, lengths, *rest, codes=sizes[2], reverse=reverse)


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.one_in(6)
def test_odd_sizes(size, kernel):
    *sizes, reverse = size
    actual = run(kernel.recur, *problem(0, *sizes), codes=sizes[2], reverse=reverse)
    assert_close(actual, expected(size), "float32")


@pytest.mark.parametrize(
    ("batch", "width", "codes", "level"),
    [(1, 1, (1,), 0), (37, 33, (1, 1), 100), (9, 16, (2, ARCTAN, TANH), -100), (3, 2100, (1,), 0)],
)
@pytest.mark.one_in(3)
def test_attention(batch, width, codes, level, kernel):
    given = gate_problem(batch, width, codes, level)
    with jax.enable_x64(True):
        wanted = attended(attention_twin, np.float64, *given, codes)
    assert_close(attended(kernel.attend, np.float32, *given, codes), wanted, "float32")


def test_attention_keeps_a_nan_in_its_sequence_and_leaves_the_callers_states_alone(each_platform):
    attend = each_platform.attend
    states, starts, lengths, gate = jax.tree.map(jnp.asarray, gate_problem(4, 3, (1,)))
    states = states.at[starts[3] + 1, 0].set(np.nan)
    before = np.array(states)
    pooled, pull = jax.vjp(lambda h: attend(h, starts, lengths, gate, codes=(1,)), states)
    assert np.isnan(pooled).any(axis=1).tolist() == [False, False, False, True]
    assert np.isnan(pull(jnp.ones_like(pooled))[0]).any(axis=1).sum() == lengths[3]
    np.testing.assert_array_equal(states, before)


@pytest.mark.versions
def test_the_same_inputs_give_the_same_bits(each_platform):
    recur = each_platform.recur
    given = problem(1, 300, 20, (1, 1), 2)
    first, *others = (run(recur, *given, codes=(1, 1), reverse=False) for _ in range(5))
    for other in others:
        np.testing.assert_equal(other, first)


@pytest.mark.parametrize("code", [1, ARCTAN, TANH])
def test_a_nan_stays_a_nan_in_its_own_sequence(code, kernel):
    drive, starts, *rest = problem(2, 6, 5, (code,), 1)
    drive[starts[0] + 4, 1] = np.nan
    ((c, _), h), (ddrive, _, dweights) = run(
        kernel.recur, drive, starts, *rest, codes=(code,), reverse=False
    )
    assert np.flatnonzero(np.isnan(h).any(axis=1)).tolist() == [
        *range(starts[0] + 4, starts[0] + 9)
    ]
    assert np.isnan(c).all(axis=1).tolist() == [True] + [False] * 5
    assert np.isnan(ddrive).any(axis=1).sum() == 9
    assert np.isnan(dweights.bias).all()


@pytest.mark.parametrize("code", [1, ARCTAN])
@pytest.mark.parametrize("scale", [4e3, 1e7, 1e30])
def test_huge_angles(scale, code, each_platform):
    drive, starts, lengths, carry, weights = problem(3, 5, 3, (code,), 1)
    given = drive * scale, starts, lengths, carry, weights._replace(recurrent=0 * weights.recurrent)
    _, actual = each_platform.recur(*given, codes=(code,), reverse=False)
    _, wanted = twin(jnp.asarray(given[0]), *given[1:], codes=(code,), reverse=False)
    np.testing.assert_allclose(actual, wanted, atol=1e-5, equal_nan=False)


def test_a_huge_input_to_an_arctangent_has_no_slope(each_platform):
    """The least slope would count, once the gradient of a map's weights multiplies it by 1e30."""
    drive, *rest = problem(3, 5, 3, (ARCTAN,), 1)
    _, (ddrive, *_) = run(each_platform.recur, drive * 1e30, *rest, codes=(ARCTAN,), reverse=False)
    assert not ddrive.any()


def with_numbers(one, part):
    (circuit,) = one.circuits
    return one._replace(circuits=[circuit._replace(numbers=circuit.numbers[part])])


@pytest.mark.parametrize(
    ("spoil_spans", "spoil", "message"),
    [
        (None, lambda p: p._replace(drive=p.drive[:, :-1]), "rows must have shape"),
        (None, lambda p: p._replace(carry=p.carry[:, 1:]), "carry must have shape"),
        (None, lambda p: p._replace(carry=p.carry[1:]), "starts must have shape"),
        (None, lambda p: p._replace(weights=p.weights[1:]), "weights must have shape"),
        (None, lambda p: with_numbers(p, np.s_[:, 1:]), "coefficients must have shape"),
        (None, lambda p: with_numbers(p, np.s_[1:]), "coefficients must have a shape"),
        (lambda s, n, end: (s[1:], n), None, "starts must have shape"),
        (lambda s, n, end: (s, n[1:]), None, "lengths must have shape"),
        (lambda s, n, end: (s, n - 10), None, "negative"),
        (lambda s, n, end: (0 * s, n), None, "overlap"),
        (lambda s, n, end: (s + end, n), None, "outside the buffer"),
        (lambda s, n, end: (s - end, n), None, "outside the buffer"),
    ],
)
def test_bad_buffers_are_refused(spoil_spans, spoil, message, each_platform):
    drive, starts, lengths, *rest = problem(4, 6, 3, (1,), 1)
    where = spoil_spans(starts, lengths, len(drive)) if spoil_spans else (starts, lengths)
    options = {"codes": (1,), "reverse": False} | ({"spoil": spoil} if spoil else {})

    def call():
        return jax.block_until_ready(each_platform.recur(drive, *where, *rest, **options))

    if each_platform.loop is cpu or "shape" in message:
        with pytest.raises(Exception, match=message if each_platform.loop is cpu else "shape"):
            call()
    else:  # a GPU cannot refuse a span, and keeps it inside the buffer
        assert np.isfinite(call()[0]).all()


def test_a_program_that_reaches_outside_its_memory_is_refused(monkeypatch):
    """Each word in turn becomes far too large. Some are unused, and then nothing changes."""
    recur, given = Kernel("baseline", monkeypatch).recur, problem(5, 3, 9, (1,), 1)
    code = cpu.assemble(lstm_program(9, 1, 1, cpu.WIDE_FROM), False)
    _, expected = recur(*given, codes=(1,), reverse=False)
    refused = 0
    for place in range(3, len(code.words), 5):
        words = (*code.words[:place], 2**20, *code.words[place + 1 :])
        monkeypatch.setattr(cpu, "assemble", lambda *_, words=words: code._replace(words=words))
        try:
            np.testing.assert_array_equal(recur(*given, codes=(1,), reverse=False)[1], expected)
        except jax.errors.JaxRuntimeError:
            refused += 1
    assert refused > 15


def test_an_instruction_set_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setenv("QLSTM_INSTRUCTIONS", "sve9")
    with pytest.raises(qj.InputError, match=r"this processor has .*baseline"):
        cpu.instruction_set()


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs Linux, g++")
@pytest.mark.slow
def test_clean_under_the_sanitizers():
    script = Path(__file__).parents[2] / "scripts/stress/sanitize_kernel.py"
    done = subprocess.run([sys.executable, script, "--cases", "6"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("ran clean") == len(cpu.instruction_sets())
