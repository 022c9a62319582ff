"""An argument parser that makes flags of settings, and answers misuse in one line."""

import argparse
import difflib
from collections.abc import Iterable, Mapping, Sequence
from configparser import ConfigParser
from contextlib import suppress
from typing import Any, NoReturn

from qlstm_jax.errors import InputError, suggest
from qlstm_jax.settings import Declaration


class Parser(argparse.ArgumentParser):
    """Passes on only the flags that were given, and reports misuse in one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **options,
        )
        self.commands: dict[str, Parser] = {}

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")

    def add_commands(self, metavar: str) -> None:
        """Make room for subcommands, which ``parse`` hands the rest of the line to."""
        self._subcommands = self.add_subparsers(metavar=metavar, required=True)

    def add_command(self, name: str, text: str, example: str) -> "Parser":
        """A subcommand. ``example`` is what follows its name."""
        epilog = f"example: {self.prog} {name} {example}"
        parser = self._subcommands.add_parser(name, help=text, description=text, epilog=epilog)
        return self.commands.setdefault(name, parser)

    def flag(self, name: str, metavar: str, help: str, default: str = "none", **how: Any) -> None:
        """An argument that may be left out."""
        self.add_argument(name, metavar=metavar, help=f"{help} (default: {default})", **how)

    def parse(self, words: Sequence[str]) -> dict[str, Any]:
        """The given arguments by name. Flags may come before, between or after the others."""
        if self.commands:
            if not words or words[0].startswith("-"):
                self.parse_args(words[:1])  # prints the help, or says what is missing
            if words[0] not in self.commands:
                raise InputError(
                    f"{self.prog} has no {words[0]!r}; {suggest(words[0], self.commands)}"
                )
            return self.commands[words[0]].parse(words[1:])
        given, unknown = self.parse_known_intermixed_args(words)
        for flag in (word.partition("=")[0] for word in unknown if word.startswith("--")):
            if close := difflib.get_close_matches(flag, self._option_string_actions, 1, 0.75):
                raise InputError(f"there is no flag {flag}; did you mean {close[0]}?")
            self.error(f"there is no flag {flag}")
        if unknown:
            self.error(f"did not expect {' '.join(unknown)}")
        return vars(given)

    def add_settings(
        self, title: str, settings: Iterable[Declaration], default: str | None = None
    ) -> None:
        """A group of flags. ``default`` describes all their defaults, if not their own."""
        group = self.add_argument_group(title)
        for setting in settings:
            how: dict[str, Any] = {"type": setting.kind, "metavar": "TEXT"}
            if setting.kind is bool:
                how = {"action": argparse.BooleanOptionalAction}
            elif setting.kind is tuple:
                how = {"nargs": "+", "action": "extend", "metavar": "VALUE"}
            elif setting.repeats:
                how["action"] = "append"
            elif setting.choices:
                how["metavar"] = "|".join(setting.choices)
                how["metavar"] += f"|{setting.others.wanted}" if setting.others else ""
            elif setting.kind is not str:
                how["metavar"] = "N" if setting.kind is int else "X"
            shown = {None: "none", (): "none"}.get(setting.default, setting.default)
            if isinstance(setting.default, bool):
                shown = "on" if setting.default else "off"
            text = f"{setting.help} (default: {default or shown})".replace("%", "%%")
            group.add_argument(f"--{setting.name.replace('_', '-')}", help=text, **how)


def varied(words: Sequence[str], known: Mapping[str, Declaration]) -> dict[str, list[Any]]:
    """``NAME=A,B`` as values of each setting's type. A name that comes again gains values."""
    axes: dict[str, list[Any]] = {}
    for word in words:
        name, _, listed = word.partition("=")
        name, texts = name.strip().replace("-", "_"), [text.strip() for text in listed.split(",")]
        if not all(texts):
            raise InputError(f"--vary is {word!r}, but it must be NAME=A,B, as in qubits=2,4")
        if name not in known:
            raise InputError(f"there is no setting {name!r} to vary; {suggest(name, known)}")
        axes.setdefault(name, []).extend(_typed(text, known[name]) for text in texts)
    return axes


def _typed(text: str, setting: Declaration) -> Any:
    """Text that is not of the setting's type stays text, for the setting to refuse."""
    if setting.optional and text.lower() == "none":
        return None
    if setting.kind is bool:
        return ConfigParser.BOOLEAN_STATES.get(text.lower(), text)
    with suppress(ValueError):
        return setting.kind(text) if setting.kind in (int, float) else text
    return text
