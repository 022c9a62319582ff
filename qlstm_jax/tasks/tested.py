"""The settings of a task whose test set may be a file of its own. Imports no JAX or pandas."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from qlstm_jax.console import option
from qlstm_jax.data.wording import some
from qlstm_jax.errors import InputError
from qlstm_jax.settings import Role, ShuffledSettings, setting


@dataclass(frozen=True, kw_only=True)
class TestedSettings(ShuffledSettings):
    """What the tasks share that take ``--test-data``."""

    test_data: str | None = setting(
        None,
        "a file to test on, in place of a share of the data",
        roles=Role.RESUME | Role.EVALUATE,
    )

    @classmethod
    def from_given(cls, given: dict[str, Any]) -> Self:
        if isinstance(test := given.get("test_data"), str | os.PathLike):
            from qlstm_jax.data.source import as_path

            # A run is resumed from any folder.
            given = given | {"test_data": as_path(test).resolve()}
        elif test is not None:
            raise InputError(
                f"test_data is a {type(test).__name__}, but it must be a path; for a test set in "
                'memory, pass the data as {"train": ..., "test": ...}'
            )
        return cls(**given)

    def sources(self, source: Any) -> tuple[Any, Any]:
        """The data to train on, and the test set if one is given."""
        if not isinstance(source, Mapping):
            return source, self.test_data
        if source.keys() != {"train", "test"} or self.test_data is not None:
            raise InputError(
                f"data is a dict with the keys {some(map(repr, source))}; give it the keys 'train' "
                f"and 'test' alone, and leave out {option('test_data')}"
            )
        return source["train"], source["test"]
