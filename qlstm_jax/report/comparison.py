"""Runs side by side."""

from collections.abc import Sequence

import pandas as pd

from qlstm_jax.report.facts import Facts


class Comparison:
    """Each finished run's test figures."""

    def __init__(self, runs: Sequence[Facts]) -> None:
        rows = {str(run.path): run.summary["test"] for run in runs if run.summary}
        self.table = pd.DataFrame.from_dict(rows, orient="index")
