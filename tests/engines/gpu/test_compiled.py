"""The GPU path through real compilers, and the command for a machine with a card."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from stress.compile_gpu import launches

SCRIPTS = Path(__file__).parents[3] / "scripts"


def script(name, *flags):
    done = subprocess.run([sys.executable, SCRIPTS / name, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compiled(*flags):
    return json.loads(script("stress/compile_gpu.py", "--json", *flags))


@pytest.mark.heavy
def test_no_register_is_spilled_on_one_card():
    kernels = compiled("--few")["kernels"]
    assert [row["spilled"] for row in kernels] == [0] * 8
    assert max(row["qubits"] for row in kernels) == 10


@pytest.mark.slow
def test_nothing_spills_on_any_card_and_a_step_is_at_most_300_launches_whatever_the_length():
    kernels, steps = compiled("--lengths", "32", "512").values()
    reference = [row for row in kernels if (row["qubits"], row["width"]) == (2, 128)]
    assert sorted(row["architecture"] for row in reference) == [75] * 6 + [80] * 6 + [90] * 6
    assert [row for row in kernels if row["spilled"]] == []
    assert len(steps) == 4
    for row in steps:
        assert row["launches"] <= 300
        assert row["loops"] == 0
        # The loop and the attention, and the probes of each.
        assert row["of"]["qlstm_forward"] == row["of"]["qlstm_backward"] == 4


def test_a_loops_launches_count_once_a_trip():
    program = """
%body (p: f32[2]) -> f32[2] {
  %p = f32[2]{0} parameter(0)
  %a = f32[2]{0} fusion(%p), kind=kLoop
  ROOT %b = f32[2]{0} copy(%a)
}
ENTRY %main (x: f32[2]) -> f32[2] {
  %x = f32[2]{0} parameter(0)
  %y = (f32[2]{0}, s8[0]{0}) custom-call(%x), custom_call_target="gemm"
  ROOT %w = f32[2]{0} while(%x), body=%body, backend_config={"known_trip_count":{"n":"512"}}
}
"""
    assert launches(program) == {"gemm": 1, "fusion": 512, "copy": 512}


@pytest.mark.heavy
@pytest.mark.slow
def test_the_check_for_a_card_runs_under_emulation(tmp_path):
    script("check_gpu.py", "--emulate", "--out", tmp_path / "gpu.md")
    table = (tmp_path / "gpu.md").read_text()
    assert "Emulated" in table
    assert table.count("| passed |") == 13
    assert table.count("| not run |") == 1  # compute-sanitizer
    for contender in ("gpu_kernel", "our scan", "plain JAX", "torch.nn.LSTM"):
        assert contender in table
