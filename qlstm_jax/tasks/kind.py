"""What is known of a task before its code is imported."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from qlstm_jax.errors import InputError
from qlstm_jax.settings import Declaration, Settings


@dataclass(frozen=True, kw_only=True)
class TaskKind:
    """A task's declaration. Its code is named as ``module:name``, and imported on first use."""

    name: str
    settings: type[Settings]
    """The first line of its docstring describes the task in ``qlstm train --help``."""
    example: str
    """The data, and any flags that it needs, in the help's example."""
    headline: tuple[str, int]
    """The figure that results are compared by, and +1 if more is better or -1 if less is."""
    other_headlines: tuple[tuple[str, int], ...] = ()
    """The first of these that a run has replaces ``headline``."""
    pooled_headline: tuple[str, int] | None = None
    """It replaces ``headline`` where the test has several parts, such as series, in own units."""
    reader: str
    """A function of ``source, settings, *, training`` that returns a ``Dataset``."""
    task: str
    """The subclass of ``Task``."""
    pictures: str | None = None
    """A dict of the task's own ``View``s, by name."""
    is_built_in: str | None = None
    """A function that tells whether a source names data that ``reader`` has without a file."""
    files: tuple[str, ...] = ()
    """The settings that may name a file from which a new model takes weights."""
    predict_options: tuple[Declaration, ...] = ()
    """The keywords, and so the flags, that ``predict`` takes."""
    without_input: Literal["refuse", "training data", "nothing"] = "refuse"
    """What ``predict`` starts from when it is given neither data nor text."""
    variant: "tuple[str, TaskKind] | None" = None
    """A setting, and the ``reader``, ``task`` and ``pictures`` of a run that has it on."""

    def under(self, settings: Settings | None) -> "TaskKind":
        """This declaration, or the `variant` that the settings choose."""
        if settings and self.variant and getattr(settings, self.variant[0]):
            return self.variant[1]
        return self

    def headline_among(
        self, figures: Container[str], summary: Mapping[str, Any] | None = None
    ) -> tuple[str, int]:
        """The headline of a run that has these figures, and any ``by_NAME`` in this summary."""
        parts = (len(x) for name, x in (summary or {}).items() if name.startswith("by_"))
        if (pooled := self.pooled_headline) and pooled[0] in figures and max(parts, default=1) > 1:
            return pooled
        return next((one for one in self.other_headlines if one[0] in figures), self.headline)

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """Every option of ``predict``, checked, or at its default."""
        known = {option.name: option for option in self.predict_options}
        if strange := " or ".join(name for name in given if name not in known):
            raise InputError(f"predict takes no {strange} for a {self.name} run; leave it out")
        return {name: one.accept(given.get(name, one.default)) for name, one in known.items()}
