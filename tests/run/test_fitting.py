"""What a job says as it begins."""

import pytest
from forecasting import dated, walk

import qlstm_jax as qj


@pytest.mark.heavy
def test_training_names_its_engine_in_one_short_line_and_the_summary_says_why(tmp_path, capsys):
    run = qj.train("forecast", dated(walk(60)), out=tmp_path / "run", window=4, epochs=1)
    said = capsys.readouterr().err
    assert [line for line in said.splitlines() if "Engine" in line] == [
        "Device: cpu. Engine: statevector."
    ]
    assert "do not pay" in run.summary["engine_reason"] and "do not pay" not in said
