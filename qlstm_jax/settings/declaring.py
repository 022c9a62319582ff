"""How a setting is declared, and how a value is checked against its declaration."""

import enum
import functools
import math
import numbers
import os
from collections.abc import Callable, Collection
from dataclasses import field, fields
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from qlstm_jax.errors import InputError, suggest


class Check(NamedTuple):
    """A condition on a value, and the words that finish "it must be"."""

    holds: Callable[[Any], bool]
    wanted: str


class Role(enum.Flag):
    """What the rest of the package must know of a setting. One with no role defines the run."""

    NONE = 0
    RESUME = enum.auto()
    """It may change on resuming."""
    EVALUATE = enum.auto()
    """It may change on evaluating."""
    PLACE = enum.auto()
    """It says where or how the same numbers are computed, so any command may change it."""
    READ = enum.auto()
    """It says how a file is read, so any command may change it."""
    LAUNCH = enum.auto()
    """It holds for one command, and is never recorded."""
    PLAN = enum.auto()
    """It says how long to train. Resuming may change it, but a new run would then differ."""
    LOG = enum.auto()
    """It says what is written on the way, and changes neither a result nor a compiled step."""
    VALUE = enum.auto()
    """The compiled step takes it as a number, so runs that differ in it share a compilation."""
    UPDATE = enum.auto()
    """It is a part of the update rule, which the user's own optimiser replaces."""
    CIRCUIT = enum.auto()
    """It means nothing to a cell that has no circuits."""
    SCORING = enum.auto()
    """It decides what is tested or what counts as right, so compared runs must agree on it."""
    UNIT = enum.auto()
    """It changes the unit of the loss."""
    DEFAULTS = enum.auto()
    """It lists the settings that data may choose. A run records those, so it is not compared."""
    TIMED = enum.auto()
    """It shapes the step that ``qlstm doctor`` times."""


def setting(
    default: object,
    help: str,
    check: Check | None = None,
    roles: Role = Role.NONE,
    *,
    choices: Collection[str] = (),
    others: Check | None = None,
) -> Any:
    """Declare a setting. Its annotation gives its type, and a ``Literal`` its ``choices``.

    ``others`` says what it takes beside its choices.
    """
    metadata = {"help": help, "check": check, "roles": roles, "choices": choices, "others": others}
    return field(default=default, metadata=metadata)


class Declaration(NamedTuple):
    """One setting of one task. ``kind`` is bool, int, float, str or tuple (of strings)."""

    name: str
    kind: type
    check: Check | None = None
    choices: Collection[str] = ()
    optional: bool = False
    default: Any = None
    help: str = ""
    roles: Role = Role.NONE
    repeats: bool = False
    """Whether it also takes several strings, as a tuple or by giving its flag again."""
    others: Check | None = None

    def accept(self, value: object) -> Any:
        """The value as plain Python of the declared type, or an error that says what is wanted."""
        if value is None and self.optional:
            return None
        if self.repeats and isinstance(value, list | tuple) and value:
            several = tuple(
                dict.fromkeys(map(self._replace(repeats=False, optional=False).accept, value))
            )
            return several if len(several) > 1 else several[0]
        plain = _plain(value, self.kind)
        if plain is None:
            raise InputError(f"{self.name} is {value!r}, but it must be {_KINDS[self.kind]}")
        if self.choices and plain not in self.choices:
            remedy = suggest(plain, self.choices)
            if self.others and not remedy.endswith("?"):
                remedy += f", or {self.others.wanted}"
            if not (self.others and self.others.holds(plain)):
                raise InputError(f"{self.name} cannot be {value!r}; {remedy}")
        if self.check and not self.check.holds(plain):
            raise InputError(f"{self.name} is {value!r}, but it must be {self.check.wanted}")
        return plain


def checked(name: str, value: object, kind: type, check: Check) -> Any:
    """An argument that is no setting, accepted or refused as a setting would be."""
    return Declaration(name, kind, check).accept(value)


_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "a string",
    tuple: "a list of names",
}


def _plain(value: object, kind: type) -> Any:
    """``value`` as ``kind``, or None if it is something else."""
    if kind is bool or isinstance(value, bool):
        return value if type(value) is kind else None
    if kind is int:
        return int(value) if isinstance(value, numbers.Integral) else None
    if kind is float:
        return float(value) if isinstance(value, numbers.Real) and math.isfinite(value) else None
    if kind is str:  # a column may be named by a number, and a file by a path
        return str(value) if isinstance(value, str | os.PathLike | numbers.Integral) else None
    items = value if isinstance(value, list | tuple) else [value]
    names = [str(v) if isinstance(v, float) else _plain(v, str) for v in items]
    return None if None in names else tuple(names)


def _declarations(cls: type) -> dict[str, Declaration]:
    metadata = {f.name: f.metadata for c in cls.__mro__[-2::-1] for f in fields(c) if f.metadata}
    hints, found = get_type_hints(cls), {}
    for f in fields(cls):
        hint, args = hints[f.name], get_args(hints[f.name])
        optional, declared = type(None) in args, dict(metadata[f.name])
        kind = args[0] if optional else get_origin(hint) or hint
        declared["repeats"] = kind is str and tuple[str, ...] in args
        if kind is Literal:
            kind, declared["choices"] = str, args
        found[f.name] = Declaration(f.name, kind, optional=optional, default=f.default, **declared)
    return found


declarations: Callable[[type], dict[str, Declaration]] = functools.cache(_declarations)
"""A task's settings by name."""
