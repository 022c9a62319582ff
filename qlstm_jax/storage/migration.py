"""Every release opens the runs of every earlier one. ``run.json`` says which ``format`` a run has.

An earlier format is brought up to date in memory, so opening a run writes nothing, and its folder
may be read-only. Resuming writes the present format, which earlier releases refuse.

| format | release | what changed |
|---|---|---|
| 1 | 0.1.0 | |
| 2 | 0.2.0 | A run records every setting, and there is one set of rules for reading data. |
"""

from typing import Any

FORMAT = 2

# Settings were added while the format was 1, so such a run may lack any of these. Each value is
# the one under which the run trained, which need not be today's default.
_SHARED_IN_1 = {
    "plateau": 0,
    "heads": 1,
    "memory_qubits": 2,
    "reset": True,
    "memory": True,
    "noise": None,
    "share": "none",
    "entangle": True,
    "shots": None,
    "gradient": "exact",
    "tensorboard": False,
    "header_line": None,
}
_BY_TASK_IN_1: dict[str, dict[str, Any]] = {
    "classify": {"missing": ["none"], "exact_labels": False, "widen": []},
    "sequences": {
        "date_format": None,
        "missing": [],
        "group_column": "none",
        "per_step": False,
        "window": None,
    },
    "forecast": {
        "date_format": None,
        "missing": [],
        "known": [],
        "calendar": False,
        "series_column": None,
        "series": None,
        "series_in_rows": False,
        "repeated": "last",
        "patch": 1,
        "season": None,
        "lead": 1,
        "split_by": "rows",
        "split": [],
        "loss": "mse",
        "intervals": [],
        "residual": "none",
        "independent": False,
        "blend": 0,
        "init": "default",
        "widen": [],
        "refit": False,
    },
}


def _from_1_to_2(record: dict[str, Any]) -> dict[str, Any]:
    settings = _SHARED_IN_1 | _BY_TASK_IN_1.get(record["task"], {}) | record["settings"]
    settings.pop("reader_version", None)
    if record["task"] in ("lm", "seq2seq", "sequences"):
        settings["not_given"] = ["unrecorded"]
    if record["task"] in ("forecast", "lm"):  # they split in order, so it had no effect
        del settings["split_seed"]
    return record | {"settings": settings}


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """The content of a ``run.json`` as the present format has it. ``format`` stays as it is."""
    if record["format"] < 2:
        record = _from_1_to_2(record)
    return record
