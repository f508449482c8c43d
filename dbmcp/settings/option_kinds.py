"""The kinds of value that an option takes. The command line and the config file each know how to read every kind."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbmcp.errors import InvalidArgument
from dbmcp.settings.mask_forms import has_unknown_suffix, split_entry


@dataclass(frozen=True)
class Kind:
    metavar: str = ""

    def value(self, given: Any, origin: str) -> Any:
        """What `Options` holds, from what was read. `origin` names the option, to begin an error message with."""
        return given


class Text(Kind):
    """Any text."""


class Command(Text):
    """A program with its arguments, any of which may be a secret."""


class JsonObject(Text):
    """A JSON object, which may hold secrets. A config file may have a mapping. It is kept as its text."""

    def value(self, given: str, origin: str) -> str:
        with suppress(ValueError, RecursionError):
            if isinstance(json.loads(given), dict):
                return given
        raise InvalidArgument(f"{origin} is not a JSON object.", 'Write it as {"name": "value"}.')


class NameOrFolder(Text):
    """A name, or the path of a folder."""


class Switch(Kind):
    """A flag without a value, or yes or no in a variable or a config file."""


@dataclass(frozen=True)
class Number(Kind):
    """A whole number."""

    least: int = 0


@dataclass(frozen=True)
class Choice(Kind):
    """One of some words, in any letter case. A mapping gives the value that each word stands for."""

    choices: Collection[str] = ()

    def value(self, given: str, origin: str) -> Any:
        return self.choices[given] if isinstance(self.choices, Mapping) else given


class File(Kind):
    """The path of a file or a folder."""

    def value(self, given: Path, origin: str) -> Path:
        return given.absolute()


class Names(Kind):
    """Names with commas between them. The flag may be repeated, and a config file may have a list."""

    def value(self, given: Sequence[str], origin: str) -> tuple[Any, ...]:
        return split_names(given)


class AllowList(Names):
    """Stays a list of its own beside another, because a name must be on every allow list."""

    def value(self, given: Sequence[str], origin: str) -> tuple[Any, ...]:
        return (split_names(given),)


class Folders(Names):
    """The paths of folders that exist."""

    @staticmethod
    def within(base: Path, given: Sequence[str | Path]) -> list[Path]:
        """Each as a path from `base`, which for a config file is its own folder."""
        names = [name for each in given for name in ([each] if isinstance(each, Path) else split_names([each]))]
        return [base / os.path.expanduser(name) for name in names]

    def value(self, given: Sequence[Any], origin: str) -> tuple[Any, ...]:
        folders = tuple(self.within(Path.cwd(), given))
        for folder in folders:
            if not os.path.isdir(folder):
                raise InvalidArgument(f"{origin}: {folder} is not a folder.")
        return folders


class ColumnNames(Names):
    """Names of the form table.column, each perhaps with a mask's form."""

    def value(self, given: Sequence[str], origin: str) -> tuple[Any, ...]:
        names = split_names(given)
        for entry in names:
            name, _ = split_entry(entry)
            if has_unknown_suffix(name):
                raise InvalidArgument(
                    f"{origin}: {entry} ends in neither :pseudonym nor :last4.",
                    'If the colon is part of the column\'s name, quote that name: table."a:b".',
                )
            if not all(name.rpartition(".")):
                raise InvalidArgument(
                    f"{origin} takes table.column, and {name} is not that.", f"For every table, write *.{name}."
                )
        return names


@dataclass(frozen=True)
class SomeOf(Names):
    """Some of a few words, or the word none."""

    choices: Sequence[str] = ()

    def value(self, given: Sequence[str], origin: str) -> tuple[Any, ...]:
        names = tuple(name.lower() for name in split_names(given))
        if set(names) != {"none"} and not set(names) <= set(self.choices):
            raise InvalidArgument(
                f"{origin} cannot be {','.join(names)}.", f"Write none alone, or some of {', '.join(self.choices)}."
            )
        return names


def split_names(values: Sequence[str]) -> tuple[str, ...]:
    return tuple(name.strip() for value in values for name in value.split(",") if name.strip())
