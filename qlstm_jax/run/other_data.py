"""How a run reads data after training.

``predict`` and ``evaluate`` read a new file with the reading flags that the run was given, unless
you give others. Where the file leaves no doubt, it outranks them: valid UTF-8, ISO dates and a
decimal mark that a number proves are read as such. The layout (``--separator``, ``--sheet``,
``--header`` and ``--header-line``) is detected afresh if the run's finds none of its columns.

Columns with the names that training read are preferred, in any order, and otherwise detected. A
forecast's features must be there, or be named with ``--features``. A series to continue may have
grown.
"""

from dataclasses import replace
from typing import Any

from qlstm_jax.data.source import Source
from qlstm_jax.data.tables.names import Preferred
from qlstm_jax.settings import Settings, declarations
from qlstm_jax.storage.record import Record
from qlstm_jax.tasks import locate

_YIELDING = "encoding", "separator", "sheet", "decimal"
"""The run's flags that give way where another file leaves no doubt."""


def reading_settings(record: Record, other: Source | None, given: dict[str, Any]) -> Settings:
    """The settings to read all of ``other`` with, or with None the run's own file.

    The run's columns are preferred by name, and ``given`` overrides everything.
    """
    settings, known = record.settings, declarations(type(record.settings))
    if other is not None and (locate(record.task, other) or "") != record.data_path:
        inherited = {name: known[name].default for name in record.columns}
        for name in known.keys() & _YIELDING:
            if (value := getattr(settings, name)) != known[name].default:
                inherited[name] = Preferred(value)
        if given.keys() & {"header", "header_line"}:
            inherited |= {"header": "auto", "header_line": None}
        elif settings.header != "auto" or settings.header_line:
            inherited["header"] = Preferred(settings.header)
        settings = replace(settings, **inherited)
    changes: dict[str, Any] = {
        name: Preferred(column) if isinstance(column, str) else column
        for name, column in record.columns.items()
        if not getattr(settings, name)
    }
    if "limit" in known:
        changes["limit"] = None
    return replace(settings, **changes | given)
