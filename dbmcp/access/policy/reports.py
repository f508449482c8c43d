"""SHOW, DESCRIBE and PRAGMA, which can tell of any table. Only those that are known to tell of nothing secret run."""

import re

from sqlglot import exp

from dbmcp.access.policy.tables import user_table
from dbmcp.access.policy.unparsed import is_open
from dbmcp.catalog.catalog import Catalog
from dbmcp.sql.split import outline
from dbmcp.sql.statements import Statement


def is_open_report(statement: Statement, catalog: Catalog) -> bool:
    """Whether it is one of the dialect's `open_reports`, and any table that it describes has nothing to hide."""
    text = outline(statement.tokens)
    matches = (re.fullmatch(f"(?:{pattern}) ", text) for pattern in statement.rules.open_reports)
    found = next(filter(None, matches), None)
    if not found or "table" not in found.groupdict():
        return bool(found)
    token = statement.tokens[text.count(" ", 0, found.start("table"))]
    name = token.name or statement.sql[token.start + 1 : token.end - 1]
    table = user_table([exp.to_identifier(name, quoted=token.kind != "word")], catalog, statement.rules)
    if not table or catalog.is_hidden(table):
        raise catalog.missing([name])
    return is_open(table, catalog) and table.type == "table" and not catalog.refers_to_hidden(table)
