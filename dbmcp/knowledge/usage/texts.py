"""Where SQL to learn from is found. Each of these is small enough to send to another process, and reads lazily."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import orjson

Text = tuple[str, int]  # One statement or a few, and how often they ran.

VERBS = r"(?:select|with|insert|update|delete|merge|create|alter|drop|begin|commit|rollback|set)\b"

# Not every semicolon ends a statement, and following the quotes would let one that is never closed swallow the file.
_END = re.compile(rf";(?=\s*(?:\Z|--|/\*|{VERBS}))|\A\s*(?:go|/)\s*\Z", re.IGNORECASE)
_BEGINNING = re.compile(VERBS, re.IGNORECASE)
_COMMENTS = re.compile(r"(?s)(?:\s|--[^\n]*|/\*.*?\*/)*+")
_LONGEST_LINE = 1_000_000
_LONG_TEXT = 50_000  # It is likely to be many statements without semicolons.


@dataclass(frozen=True)
class HistoryFile:
    """A file of statements."""

    path: Path

    def __iter__(self) -> Iterator[Text]:
        for text in self._texts():
            if not _COMMENTS.fullmatch(text):
                yield text, 1

    def _texts(self) -> Iterator[str]:
        text = ""
        for line in self._lines():
            if len(text) > _LONGEST_LINE or (len(text) > _LONG_TEXT and _BEGINNING.match(line)):
                yield text
                text = ""
            if line.lstrip().startswith("--"):  # It may hold a semicolon.
                continue
            *ends, rest = _END.split(line)
            for end in ends:
                yield text + end
                text = ""
            text += rest
        yield text

    def _lines(self) -> Iterator[str]:
        with self.path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        with self.path.open(encoding=encoding, errors="replace") as file:
            yield from iter(partial(file.readline, _LONGEST_LINE), "")


@dataclass(frozen=True)
class AuditLines:
    """The statements that ran well on one source, between two offsets of the audit log."""

    path: Path
    source: str
    start: int
    end: int

    def __iter__(self) -> Iterator[Text]:
        with self.path.open("rb") as file:
            file.seek(self.start)
            while file.tell() < self.end and (line := file.readline(_LONGEST_LINE)):
                if sql := self._sql(line):
                    yield sql, 1

    def _sql(self, line: bytes) -> str | None:
        with suppress(ValueError, LookupError, TypeError):
            entry = orjson.loads(line)
            if (entry["source"], entry["outcome"]) == (self.source, "ok") and isinstance(entry["sql"], str):
                return entry["sql"]
        return None
