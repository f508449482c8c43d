"""Puts a note into the text of a notes file, and leaves every other line as it is."""

import re
import sys
from typing import Any

import yaml

from dbmcp.settings.model import Note

_AFTER_LINE = re.compile("(?<=[\n\x85\u2028\u2029])|(?<=\r)(?!\n)")  # As YAML counts lines.
_MARKER = re.compile(r"(---|\.\.\.)(\s|$)")
_COMMENT = re.compile(r"#[^\r\n]*")


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Several lines are written as a block, which people can edit."""
        style = '"' if not text.replace("\n", "").isprintable() else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def with_note_added(text: str, note: Note) -> str:
    if text and not text.endswith(("\n", "\r")):
        text += _line_end(text)
    separator = "---\n" if text.strip() and text.rstrip().splitlines()[-1] != "---" else ""
    return text + (separator + "".join(_entries(note).values())).replace("\n", _line_end(text))


def with_note_replaced(text: str, line: int, note: Note) -> str:
    """`line` is where the old note begins, from 1. Each comment in it comes to stand above the key that it was at."""
    lines = _AFTER_LINE.split(text)
    start = line - 1
    end = next((place for place in range(line, len(lines)) if _MARKER.match(lines[place])), len(lines))
    old = "".join(lines[start:end])
    comments, entries = _comments_by_key(old), _entries(note)
    new = "---\n" if _MARKER.match(old) else ""
    for key in dict.fromkeys([*entries, *comments]):
        new += "".join(f"{comment}\n" for comment in comments.get(key, ())) + entries.get(key, "")
    new += "\n" * max(old[len(old.rstrip()) :].count("\n") - 1, 0)
    return "".join([*lines[:start], new.replace("\n", _line_end(text)), *lines[end:]])


def _line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _entries(note: Note) -> dict[str, str]:
    values = {"kind": "note", "name": note.name, "source": note.source, "tables": list(note.tables)}
    values |= {"text": note.text, "sql": note.sql}
    return {key: _entry(key, value) for key, value in values.items() if value}


def _entry(key: str, value: Any) -> str:
    flow_style = None if isinstance(value, list) else False
    return yaml.dump({key: value}, Dumper=_Dumper, allow_unicode=True, width=sys.maxsize, default_flow_style=flow_style)


def _comments_by_key(document: str) -> dict[str, list[str]]:
    """Those below the last key have the key ""."""
    last_lines = {}
    tokens = [token for token in yaml.scan(document, yaml.SafeLoader) if token.end_mark.index > token.start_mark.index]
    (mapping,) = yaml.compose_all(document, yaml.SafeLoader)
    for key, value in mapping.value:
        own = [token for token in tokens if token.start_mark.index < value.end_mark.index]
        last_lines[key.value.strip().lower()] = _line_at(document, len(document[: own[-1].end_mark.index].rstrip()))
    comments: dict[str, list[str]] = {}
    for found in _comments(document, tokens):
        line = _line_at(document, found.start())
        comments.setdefault(next((key for key, last in last_lines.items() if last >= line), ""), []).append(found[0])
    return comments


def _comments(document: str, tokens: list[Any]) -> list[re.Match[str]]:
    """A comment is what stands between two tokens, or on the line that opens a block of text."""
    found: list[re.Match[str]] = []
    position = 0
    for token in tokens:
        found += _COMMENT.finditer(document, position, token.start_mark.index)
        if getattr(token, "style", None) in ("|", ">"):
            found += _COMMENT.finditer(document, token.start_mark.index, document.find("\n", token.start_mark.index))
        position = token.end_mark.index
    return [*found, *_COMMENT.finditer(document, position)]


def _line_at(document: str, position: int) -> int:
    return document.count("\n", 0, position)
