"""What ``run.json`` says: all that makes a run this one, and no other."""

import functools
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from typing import Any

from qlstm_jax.settings import CELLS, Role, Settings, cell_kind
from qlstm_jax.storage.migration import FORMAT, migrated
from qlstm_jax.tasks import restore


@dataclass(frozen=True)
class Record:
    task: str
    settings: Settings
    data_path: str | None
    data_digest: str
    circuit: dict[str, Any] | None = None
    """The fingerprint of the user's own circuit."""
    optimizer: list[float] | None = None
    """The fingerprint of the user's own optimiser."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The names of the columns that were read, whether given or detected."""
    fitted_digest: str | None = None
    began_with: dict[str, Any] = field(default_factory=dict)
    """The first values of the settings that resuming has changed."""
    cell: dict[str, Any] | None = None
    """The fingerprint of the user's own cell."""
    noise: dict[str, Any] | None = None
    """The fingerprint of the user's noise model."""
    digests: dict[str, str] = field(default_factory=dict)
    """By setting, those of the user's own optimiser and of the files that gave first weights."""
    format: int = FORMAT
    """That of the file. The other fields have been migrated to the present one."""

    @property
    def classical(self) -> bool:
        """Whether the model has no circuit, be its cell a control or the user's own."""
        return cell_kind(self.settings.cell, self.cell).classical

    def resumed(self, settings: Settings, data_path: str | None) -> "Record":
        """This record, after resuming with these settings, and with data that may have moved."""
        old, new = asdict(self.settings), asdict(settings)
        changed = {name: value for name, value in old.items() if value != new[name]}
        return replace(
            self,
            settings=settings,
            data_path=data_path or self.data_path,
            began_with=changed | self.began_with,
            format=FORMAT,
        )

    def as_json(self) -> dict[str, Any]:
        """The file's content, in the present format."""
        content: dict[str, Any] = asdict(self) | {"format": FORMAT, "versions": versions()}
        for name in self.settings.having(Role.LAUNCH):
            del content["settings"][name]
        return content

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Record":
        """The record in a file's content, of this format or an earlier one."""
        content.pop("versions", None)
        content = migrated(content)
        content["settings"] = restore(content["task"], content["settings"])
        if content["settings"].cell not in CELLS and not content.get("cell"):
            raise ValueError("it lacks the fingerprint of its cell")
        return cls(**content)


@functools.cache
def versions(*more: str) -> dict[str, str]:
    """The installed versions of the packages that a run depends on, and of some ``more``."""
    found = {}
    for package in ("qlstm-jax", "jax", "flax", "optax", "orbax-checkpoint", "pennylane", *more):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
