import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.heavy
@pytest.mark.slow
def test_killed_runs_resume_bit_for_bit():
    script = Path(__file__).parents[2] / "scripts/stress/soak.py"
    done = subprocess.run([sys.executable, script, "--kills", "2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 of 2 resumed runs are identical" in done.stdout
