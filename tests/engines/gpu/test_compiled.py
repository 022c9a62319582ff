"""The GPU path through real compilers, and the command for a machine with a card."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from stress.compile_gpu import launches

SCRIPTS = Path(__file__).parents[3] / "scripts"
SLOW = pytest.mark.slow


def script(name, *flags):
    done = subprocess.run([sys.executable, SCRIPTS / name, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(
    scope="module",
    params=[["--few", "--lengths", "512"], pytest.param(["--lengths", "32", "512"], marks=SLOW)],
    ids=["few", "all"],
)
def compiled(request):
    found = json.loads(script("stress/compile_gpu.py", "--json", *request.param))
    return found | {"few": "--few" in request.param}


@pytest.mark.heavy
def test_no_register_is_spilled(compiled):
    reference = [row for row in compiled["kernels"] if (row["qubits"], row["width"]) == (2, 128)]
    expected = [80] * 4 if compiled["few"] else [75] * 6 + [80] * 6 + [90] * 6
    assert sorted(row["architecture"] for row in reference) == expected
    assert max(row["qubits"] for row in compiled["kernels"]) == 10
    assert [row for row in compiled["kernels"] if row["spilled"]] == []


@pytest.mark.heavy
def test_a_step_is_at_most_300_launches_whatever_the_length(compiled):
    assert len(compiled["steps"]) == (2 if compiled["few"] else 4)
    for row in compiled["steps"]:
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
