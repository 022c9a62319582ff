"""How the results of ``compare``, ``diagnose`` and ``robustness`` show and save themselves."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from qlstm_jax.drawing.markup import Html, piece, table, tag
from qlstm_jax.report import page
from qlstm_jax.report.tables import Table
from qlstm_jax.report.text import aligned, wrapped
from qlstm_jax.storage import outputs


class Result:
    """A title, some tables and paragraphs, notes, and a plot."""

    FILES = outputs.PAGE | outputs.PICTURE | outputs.TABLE
    notes: list[str]
    plot: Callable[..., Any]
    _inputs: Collection[object] = ()
    """The data files behind it, which no output may replace."""

    def _title(self) -> str:
        raise NotImplementedError

    def _parts(self) -> list[Table | str]:
        """What a terminal, a notebook and a page all show, above the notes."""
        raise NotImplementedError

    def _exported(self, ending: str) -> str:
        """The text of a ``.csv``, ``.md`` or ``.tex`` file, if ``FILES`` has those."""
        raise NotImplementedError

    def __repr__(self) -> str:
        parts = [self._title(), *self._parts()]
        blocks = [wrapped(p) if isinstance(p, str) else "\n".join(aligned(p)) for p in parts]
        return "\n\n".join([*blocks, "\n".join(map(wrapped, self.notes))])

    def _repr_html_(self) -> str:
        return str(piece(tag("b", self._title()), *self._html()))

    def _html(self) -> list[Html]:
        parts = [tag("p", p) if isinstance(p, str) else table(p) for p in self._parts()]
        notes = [tag("b", note) if note.startswith("Warning") else note for note in self.notes]
        return [*parts, tag("ul", *(tag("li", note) for note in notes))]

    def _only_on_a_page(self) -> list[Html]:
        return []

    def save(self, out: str | os.PathLike) -> Path:
        """Write a file in the format that its ending names, and return its path.

        ``.html`` is a page with everything, and ``.png``, ``.svg`` and ``.pdf`` are the plot. A
        result that has a ``table`` writes that as ``.csv``, ``.md`` or ``.tex``.
        """
        return self._write(outputs.Output(out, self.FILES, *self._inputs))

    def _write(self, file: outputs.Output, *plot: str) -> Path:
        if file.ending in outputs.PICTURE:
            from qlstm_jax.drawing.canvas import render

            file.write(render(self.plot(*plot), file.ending[1:]))
        elif file.ending in outputs.PAGE:
            file.write(page.document(self._title(), *self._html(), *self._only_on_a_page()))
        else:
            file.write(self._exported(file.ending))
        return file.path
