"""Lets a read with syntax that sqlglot does not know run, if its tokens show that it comes near nothing secret."""

from collections.abc import Sequence
from itertools import pairwise

from sqlglot import exp

from dbmcp.access.policy.tables import user_table
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.sql.bodies import sources
from dbmcp.sql.classify import first_match
from dbmcp.sql.rules import Rules, Token
from dbmcp.sql.statements import Statement

# After these, a table can be named outside any FROM.
_OTHER_WAYS_TO_A_TABLE = frozenset(
    "/*! { apply describe into pivot pivot_longer pivot_wider show summarize table unpivot".split()
)


def is_harmless(statement: Statement, catalog: Catalog) -> bool:
    """Whether each table that it reads is in the catalog, and none of its words names one with something to hide."""
    tokens, rules = statement.tokens, statement.rules
    if not _only_reads(statement) or not _has_plain_sources(tokens):
        return False
    names = [token.name for token in tokens if token.name]
    if _may_read_system_catalog(tokens, names, rules):
        return False
    named = [table for name in names for table in catalog.namesakes(name)]
    if not all(is_open(table, catalog) for table in named):
        return False
    return _reads_known_tables(tokens, named, catalog, rules)


def _only_reads(statement: Statement) -> bool:
    return statement.verdict.is_query and not statement.verdict.writes_at


def _may_read_system_catalog(tokens: Sequence[Token], names: list[str], rules: Rules) -> bool:
    qualified = [f"{first.name}.{last.name}" for first, last in _dotted(tokens)]
    if first_match(rules.system_tables, [*qualified, *(f".{name}" for name in names)]):
        return True
    return bool(first_match(rules.catalog_functions, names))


def is_open(table: Table, catalog: Catalog) -> bool:
    """Whether the policy keeps nothing of the table from the caller. A shadow table holds its owner's values."""
    return not catalog.is_hidden(table) and not catalog.masked(table) and table.listed


def _has_plain_sources(tokens: Sequence[Token]) -> bool:
    """Some engines take a string for a table, `DESC` in brackets for a report, or `name@link` for a remote table."""
    is_in_from = False
    for place, (before, token) in enumerate(pairwise(tokens)):
        if token.key in _OTHER_WAYS_TO_A_TABLE or (before.key, token.key) == ("(", "desc"):
            return False
        if before.key in ("from", "join") and not token.name and token.key != "(" and token.kind != "number":
            return False
        is_in_from |= before.key == "from"
        opens_tables = before.key == "(" and tokens[place - 1].key in ("from", "join", ",", "(")
        may_be_table = before.key in (".", "in") or (is_in_from and (before.key == "," or opens_tables))
        if token.kind == "string" and may_be_table:
            return False
        if token.key == "@" and before.name and before.key != "select":
            return False
    return True


def _dotted(tokens: Sequence[Token]) -> list[tuple[Token, Token]]:
    return [(tokens[place - 1], tokens[place + 1]) for place in range(1, len(tokens) - 1) if tokens[place].key == "."]


def _reads_known_tables(tokens: Sequence[Token], named: Sequence[Table], catalog: Catalog, rules: Rules) -> bool:
    """What is not in the catalog may be a synonym, or a table of another database."""
    columns = {column.name.lower() for table in named for column in table.columns}
    others = columns | _with_items(tokens)
    if not rules.tables_as_values:
        others |= _called(tokens)
    for parts in sources(tokens, rules):
        is_table = user_table([exp.to_identifier(part, quoted=True) for part in parts], catalog, rules)
        if not is_table and not (len(parts) == 1 and parts[0].lower() in others):
            return False
    return _has_known_members(tokens, columns | {table.name.lower() for table in named})


def _called(tokens: Sequence[Token]) -> set[str]:
    return {token.name.lower() for token, after in pairwise(tokens) if after.key == "("}


def _has_known_members(tokens: Sequence[Token], known: set[str]) -> bool:
    """Whether each name after a dot is a star or one of these."""
    return all(last.key == "*" or last.name.lower() in known for _, last in _dotted(tokens))


def _with_items(tokens: Sequence[Token]) -> set[str]:
    """Those of the statement's own WITH list whose names stand nowhere before their end, and so are no table's."""
    items: set[str] = set()
    seen: list[str] = []
    depth, item = 0, ""
    for place, token in enumerate(tokens if tokens[0].key == "with" else ()):
        if token.key == "(" and not depth and tokens[place - 1].key == "as":
            item = tokens[place - 2].name.lower()
        depth += (token.key == "(") - (token.key == ")")
        seen.append(token.name.lower())
        if item and not depth:
            items.update([item] if seen.count(item) == 1 else [])
            item = ""
    return items
