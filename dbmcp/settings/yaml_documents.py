"""Reads the YAML of a config file or a notes file into plain values that remember their lines."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dbmcp.errors import InvalidArgument

MAX_BYTES = 4 * 1024 * 1024
_MAX_NODES = 200_000  # Aliases can make a small file a vast one.
_MAX_DEPTH = 20
VARIABLE = re.compile(r"\$(\$)(?=\{)|\$\{(\w+)(?::-([^}]*))?\}|\$\{")
_LOST_BACKSLASH = re.compile(r"(?:^|[/=])[A-Za-z]:[\x00-\x1f\x85\xa0\u2028\u2029]")  # Of "C:\temp" or "C:\new".
_BACKSLASH_HINT = "In double quotes a backslash begins an escape. Put a Windows path in single quotes, or in none."

Place = tuple[str | int, ...]


@dataclass
class Document:
    """One YAML document, and the line on which each of its keys and items stands."""

    file: Path
    values: Any = None
    lines: dict[Place, int] = field(default_factory=dict)

    def origin(self, *place: str | int) -> str:
        while place not in self.lines:
            place = place[:-1]
        return f"{self.file}, line {self.lines[place]}"

    def error(self, place: Place, message: str, hint: str = "") -> InvalidArgument:
        return InvalidArgument(f"{self.origin(*place)}: {message}", hint)


def read_documents(file: Path, *, fill: bool = True) -> list[Document]:
    return parse_documents(read_bytes(file), file, fill=fill)


def read_bytes(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidArgument(f"--config: {file} cannot be read: {error.strerror}.") from None


def parse_documents(data: bytes, file: Path, *, fill: bool) -> list[Document]:
    """Every scalar stays text, so `NO` is Norway and `007` keeps its zeros; the schema decides what it means."""
    if len(data) > MAX_BYTES:
        raise InvalidArgument(f"{file}: the file is over 4 MB.")
    try:
        nodes = list(yaml.compose_all(data, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        raise _invalid_yaml(error, file) from None
    except yaml.reader.ReaderError as error:
        line = _unreadable_line(error, data)
        raise InvalidArgument(f"{file}, line {line}: this is not YAML text.", "Save it as UTF-8.") from None
    except (yaml.YAMLError, RecursionError):
        raise InvalidArgument(f"{file}: this is not YAML text.", "Save it as UTF-8.") from None
    documents = []
    for node in nodes:
        document = Document(file, lines={(): node.start_mark.line + 1})
        document.values = _value(node, (), document, fill)
        if document.values is not None:
            documents.append(document)
    return documents


def _invalid_yaml(error: yaml.MarkedYAMLError, file: Path) -> InvalidArgument:
    # PyYAML's own text quotes the line, which may hold a password.
    problem = re.sub(r" '[^'<]{3,}'", "", error.problem or "")
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if error.context_mark and (error.context or "").endswith(("quoted scalar", "simple key")):
        line = error.context_mark.line + 1  # An open quote or a lost colon is noticed only further on.
    hint = "Indent with spaces, and put a value that holds : or # or begins with a symbol such as * in quotes."
    if "escape" in problem:
        hint = _BACKSLASH_HINT
    return InvalidArgument(f"{file}, line {line}: this is not valid YAML: {problem}.", hint)


def _unreadable_line(error: yaml.reader.ReaderError, data: bytes) -> int:
    """The error's position counts characters if the text could be decoded, and else bytes."""
    if error.encoding == "unicode":
        return 1 + data.decode(errors="replace").count("\n", 0, error.position)
    return 1 + data.count(b"\n", 0, error.position)


class _Unquoted(str):
    """A number or a truth value. It stays text, as most keys want their value as it was written."""


def with_types(value: Any) -> Any:
    """For a mapping whose keys are not known: its unquoted numbers and truth values become what they are."""
    if isinstance(value, dict):
        return {key: with_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_types, value))
    return yaml.safe_load(str(value)) if isinstance(value, _Unquoted) else value


def _value(node: yaml.Node, place: Place, document: Document, fill: bool) -> Any:
    if len(document.lines) > _MAX_NODES or len(place) > _MAX_DEPTH:
        raise document.error((), "the document is too large or too deeply nested.")
    if isinstance(node, yaml.SequenceNode):
        document.lines |= {(*place, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
        return [_value(item, (*place, index), document, fill) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, place, document, fill)
    if node.tag.endswith(":null"):
        return None
    if node.tag.startswith("!"):
        raise document.error(place, "a value that begins with ! must be in quotes.")
    if fill and isinstance(node, yaml.ScalarNode) and node.style == '"' and _LOST_BACKSLASH.search(node.value):
        raise document.error(place, "the path has lost a backslash.", _BACKSLASH_HINT)
    if node.tag.endswith((":bool", ":int", ":float")):
        return _Unquoted(node.value)
    return _filled(node.value, place, document) if fill else node.value


def _mapping(node: yaml.MappingNode, place: Place, document: Document, fill: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key_node, item in node.value:
        key = key_node.value.strip() if isinstance(key_node.value, str) else "?"
        document.lines[*place, key] = key_node.start_mark.line + 1
        if key.lower() in map(str.lower, values):
            raise document.error((*place, key), f"the key {key} is given twice.", "Put --- between documents.")
        values[key] = _value(item, (*place, key), document, fill)
    return values


def _filled(text: str, place: Place, document: Document) -> str:
    def value(found: re.Match[str]) -> str:
        dollar, name, default = found.groups()
        if not (dollar or name):
            raise document.error(
                place, "a variable is written ${NAME} or ${NAME:-default}.", "For a plain ${, write $${."
            )
        if filled := dollar or os.environ.get(name):
            return filled
        if default is None:
            raise document.error(place, f"the variable {name} is not set.", f"Set it, or write ${{{name}:-a default}}.")
        return default

    return VARIABLE.sub(value, text)
