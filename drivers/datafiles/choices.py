"""What a connection string may settle about its files, where the files themselves leave it open."""

import io
import re
from typing import Any, NamedTuple
from unicodedata import normalize
from urllib.parse import quote

from dbmcp.plugin import InvalidArgument, Target

# Of two that fit, the rarer in text wins.
SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ","}
_VALUES = {
    "separator": SEPARATORS,
    "quote": {"double": "double", "none": "none"},
    "decimal_mark": {"point": ".", "comma": ","},
    "date_order": {"dmy": "DMY", "mdy": "MDY"},
    "totals": {"keep": "keep", "omit": "omit"},
}
OPTION_NAMES = frozenset({"encoding", "header_row", *_VALUES})


class Setting(NamedTuple):
    name: str  # Of the file or table that it is for, or empty for all.
    key: str
    value: Any


class Choices(NamedTuple):
    """Each is worked out from the file if it is not given, but for the encoding."""

    encoding: str = "utf-8"
    separator: str = ""
    quote: str = ""
    header_row: int | None = None  # From 1. With 0, the file has no header.
    decimal_mark: str = ""
    date_order: str = ""
    totals: str = ""
    settings: tuple[Setting, ...] = ()
    subject: str = ""  # The file or table that a hint must name, as there are others beside it.

    def for_name(self, name: str) -> "Choices":
        """With the settings that name this file or table."""
        given = {each.key: each.value for each in self.settings if each.name == comparable(name)}
        return self._replace(**given)

    def option(self, key: str, value: str) -> str:
        """What to add to the path, so that it changes this table and no other."""
        subject = f"{quote(self.subject)}:" if self.subject else ""
        return f"?{key}={subject}{value}"


def comparable(name: str) -> str:
    return normalize("NFC", name).lower()


def choices_in(target: Target) -> Choices:
    """Reads and checks a connection string's options, each of which may be given as file:value."""
    settings = []
    for key in target.known_options(OPTION_NAMES):
        for text in target.option_values(key):
            name, _, value = text.rpartition(":")
            value = value.strip(" ").lower()
            settings.append(Setting(comparable(name.strip()), key, _checked(key, value)))
    return Choices(settings=tuple(settings)).for_name("")


def _checked(key: str, value: str) -> str | int:
    if key == "encoding":
        return _encoding(value)
    if key == "header_row":
        if not re.fullmatch("[0-9]{1,6}", value):
            raise InvalidArgument("The connection option header_row takes a row's number, or 0 for no header.")
        return int(value)
    values = _VALUES[key]
    if value not in values and value not in values.values():
        raise InvalidArgument(f"The connection option {key} takes one of: {', '.join(values)}.")
    return values.get(value, value)


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise InvalidArgument(
            "The connection option encoding names no known encoding.", "Common ones are cp1252, latin-1 and utf-16."
        ) from None
    return name
