import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.heavy
@pytest.mark.slow
def test_killed_runs_resume_bit_for_bit():
    script = Path(__file__).parents[2] / "scripts/stress/soak.py"
    flags = "--kills", "6", "--cases", "forecast", "study"
    done = subprocess.run([sys.executable, script, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "results are identical after 6 kills" in done.stdout
