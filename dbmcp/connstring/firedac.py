"""FireDAC's parameters on lines of their own, as Delphi's editor and FDConnectionDefs.ini hold them."""

import re

from dbmcp.errors import InvalidArgument

_NAMING_LINE = re.compile(r"(?im)^[ \t]*(DriverID|ConnectionDef)[ \t]*=[^;\n]*$")
_SECTION = re.compile(r"\[.*\]")
_PARAMETER = re.compile(r"(?P<key>[A-Za-z][\w .\-]*?)\s*=\s*(?P<value>.*)")
_FILE_SETTINGS = "[fdconnectiondefs.ini]"  # The file's first section, which is no connection.


def is_parameter_list(text: str) -> bool:
    """False for `Key=Value;` pairs that are merely wrapped after their semicolons."""
    lines = _lines(text)
    if len(lines) < 2 or not _NAMING_LINE.search(text):
        return False
    return not all(line.endswith(";") for line in lines[:-1])


def read_parameter_list(text: str) -> dict[str, str]:
    """A value runs to the end of its line, and has no quotes."""
    parameters: dict[str, str] = {}
    for number, line in enumerate(_definition(_lines(text)), 1):
        found = _PARAMETER.fullmatch(line)
        if not found:
            raise InvalidArgument(f"Parameter {number} of the connection string is not Key=Value.")
        if found["key"].lower() in map(str.lower, parameters):
            raise InvalidArgument(f"Parameter {number} of the connection string repeats a key.")
        parameters[found["key"]] = found["value"]
    return parameters


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _definition(lines: list[str]) -> list[str]:
    """The lines of the one connection, without the file's headings and comments."""
    if not any(map(_SECTION.fullmatch, lines)):
        return lines
    sections: dict[str, list[str]] = {}
    heading = ""
    for line in lines:
        if _SECTION.fullmatch(line):
            heading = line.lower()
        elif heading != _FILE_SETTINGS and not line.startswith(";"):
            sections.setdefault(heading, []).append(line)
    if len(sections) != 1:
        raise InvalidArgument(
            f"The connection string holds {len(sections)} connection definitions.",
            "Paste the lines under one [name].",
        )
    return next(iter(sections.values()))
