"""A statement's tree, with the values that the guard's parser leaves out, so that it can be written out again."""

import re

from sqlglot import exp

from dbmcp.errors import DbmcpError
from dbmcp.sql.parsing import Parsed, parse
from dbmcp.sql.rules import Rules
from dbmcp.sql.statements import Statement, read_statements

_PLAIN_IN_DOUBLE_QUOTES = re.compile(r'"[^"\\]*"')
# Limits that sqlglot does not read: SELECT FIRST 5 SKIP 10 ..., and ... ROWS 5.
_FIRST = re.compile(r"(?is)select\s+first\s+(\d+)\s+(?:skip\s+(\d+)\s+)?(.*)")
_ROWS = re.compile(r"(?is)(.*)\srows\s+(\d+)")


def tree_of(statement: Statement) -> exp.Expr | None:
    """None unless sqlglot has read all of it."""
    parsed = parse(statement)
    root = parsed.roots[0] if len(parsed.roots) == 1 else None
    if root is None or root.find(exp.Command) or _lacks_a_value(parsed):
        standard = _with_standard_limit(statement)
        return tree_of_text(standard, statement.rules) if standard else None
    for marker in root.find_all(exp.Placeholder):
        if not marker.this:  # The engine's own.
            return None
        marker.set("this", parsed.tokens[int(marker.name[1:])].name)
    return root if _restore_strings(root, parsed, statement) else None


def tree_of_text(sql: str, rules: Rules) -> exp.Expr | None:
    try:
        statements = read_statements(sql, rules, parse=False)
    except DbmcpError:
        return None
    return tree_of(statements[0]) if len(statements) == 1 else None


def _lacks_a_value(parsed: Parsed) -> bool:
    """The parser is spared long lists, and phrases that it does not know. Those of words alone are mere hints."""
    given = set(parsed.place_of_offset.values())
    return any(not token.key for place, token in enumerate(parsed.tokens) if place not in given)


def _with_standard_limit(statement: Statement) -> str:
    sql = statement.sql[statement.tokens[0].start : statement.tokens[-1].end]
    if found := _FIRST.fullmatch(sql):
        return f"SELECT {found[3]} OFFSET {found[2] or 0} ROWS FETCH FIRST {found[1]} ROWS ONLY"
    if found := _ROWS.fullmatch(sql):
        return f"{found[1]} FETCH FIRST {found[2]} ROWS ONLY"
    return ""


def _restore_strings(root: exp.Expr, parsed: Parsed, statement: Statement) -> bool:
    """The parser is given '' for a string with escapes. False if one of those is no longer in the tree."""
    emptied = {}
    for offset, place in parsed.place_of_offset.items():
        token = parsed.tokens[place]
        text = statement.sql[token.start : token.end]
        if token.kind == "string" and not parsed.text.startswith(text, offset):
            emptied[offset] = text
    for literal in list(root.find_all(exp.Literal)) if emptied else ():
        text = emptied.pop(literal.meta_get("start", -1), "")
        if plain := _plain(text):
            literal.set("this", plain)
        elif text:
            literal.replace(exp.Var(this=text))
    return not emptied


def _plain(string: str) -> str:
    """What a string holds, if it has no escapes but doubled quotes."""
    if _PLAIN_IN_DOUBLE_QUOTES.fullmatch(string):
        return string[1:-1]
    if string.startswith("'") and "\\" not in string:
        return string[1:-1].replace("''", "'")
    return ""
