"""The text of a view, a routine or a trigger. Written from Microsoft's manuals, and not run on a server."""

import re

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.objects import Unreadable

_MODULE = """
    SELECT OBJECT_DEFINITION(object_id), SCHEMA_NAME(schema_id), name, OBJECT_NAME(NULLIF(parent_object_id, 0))
    FROM sys.objects WHERE object_id = {id}
"""
_NO_MODULE = "This login may not read the definition, which needs VIEW DEFINITION, or it is encrypted or compiled."

_GAP = r"(?:\s|\0)"  # A comment has been overwritten with NULs.
_PART = r'(?:\[(?:[^\]]|\]\])*\]|"(?:[^"]|"")*"|[\w@#$]+)'
_NAME = rf"{_PART}(?:{_GAP}*\.{_GAP}*{_PART})*"
_HEADING = re.compile(
    rf"[\s\0;]*CREATE{_GAP}+(?:OR{_GAP}+ALTER{_GAP}+)?(?:VIEW|FUNCTION|PROCEDURE|PROC|TRIGGER)\b{_GAP}*"
    rf"(?P<name>{_NAME})(?:{_GAP}*\bON\b{_GAP}*(?P<table>{_NAME}))?",
    re.IGNORECASE,
)
_QUOTED_OR_COMMENT = re.compile(r'\[(?:[^\]]|\]\])*\]|"[^"]*"|--[^\n]*|/\*')
_COMMENT_MARK = re.compile(r"/\*|\*/")


def module(connection: SqlConnection, number: int) -> str:
    """With its present name and its table's, as sp_rename and ALTER SCHEMA leave the stored text as it was."""
    rows = connection.fetch(_MODULE.format(id=number))
    if not rows or not rows[0][0]:
        raise Unreadable(_NO_MODULE)
    stored, schema, name, table = rows[0]
    text = str(stored).strip()
    heading = _HEADING.match(_without_comments(text))
    if not heading:
        raise Unreadable("The stored text does not begin with the object's name, which may have changed since.")
    quote = connection.rules.quote
    for group, present in (("table", table), ("name", name)):  # From the end, so that the places hold.
        if heading[group] and present:
            start, end = heading.span(group)
            text = f"{text[:start]}{quote(schema)}.{quote(present)}{text[end:]}"
    return text


def _without_comments(text: str) -> str:
    """The text at its own length. Block comments nest."""
    position = 0
    while found := _QUOTED_OR_COMMENT.search(text, position):
        start, position = found.span()
        if found[0] == "/*":
            position = _comment_end(text, start)
        if found[0].startswith(("/*", "--")):
            text = text[:start] + "\0" * (position - start) + text[position:]
    return text


def _comment_end(text: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(text)
