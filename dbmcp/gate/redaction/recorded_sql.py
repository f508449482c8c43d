"""A caller's SQL as the audit log and the undo records keep it: without passwords, and without masked values."""

import re
from collections.abc import Collection, Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.engine.driver import SqlDriver
from dbmcp.gate.redaction.quoted_sql import QuotedSql
from dbmcp.settings.model import Caller
from dbmcp.sources.source import Source
from dbmcp.sql.rules import Lexicon
from dbmcp.sql.statements import MAX_SQL_BYTES
from dbmcp.system.secrets import HIDDEN, scrub

# SQL with one of these may hold a secret in any literal. The dialects quote in too many ways to pick out just that one.
_SECRET_WORD = re.compile(
    r"pass(?:word|wd|phrase)|pwd|identified|secret|credential|dblink|token|api_?key|crypt|\bkey\s*[='\"]|://[^/\s]*@",
    re.I,
)
_AFTER_KEYWORD = re.compile(r"(?is)\b(identified\s+(?:with\s+\S+\s+)?by\s+|identified\s+(?:via|using)\s+).*")
_LITERAL = re.compile(r"'(?:[^'\\]|'')*+'")
_ODD_QUOTING = re.compile(r"""\\|\$\w*\$|\bn?q'|--|/\*|#|`|\[""", re.I)
_QUOTE = re.compile(r"""['"]|\$\w*\$""")
_ANY_LEXICON = Lexicon(dollar_strings=True, q_strings=True, hash_comments=True)


def recorded(sql: str, source: Source | None, caller: Caller, *, has_masks: bool) -> str:
    """`source` is None for a call that ended before it had one."""
    sql = sql[:MAX_SQL_BYTES].encode(errors="replace").decode()
    if has_masks:
        sql = _without_masked_values(sql, source, caller)
    return scrub(without_passwords(sql))


def without_passwords(sql: str) -> str:
    """The SQL with its literals hidden, if it has a word that suggests a secret."""
    if not _SECRET_WORD.search(sql):
        return sql
    sql = _AFTER_KEYWORD.sub(rf"\1{HIDDEN}", sql)
    plain = _LITERAL.sub("?", sql)
    if not _ODD_QUOTING.search(plain) and not _QUOTE.search(plain):
        return _LITERAL.sub(f"'{HIDDEN}'", sql)
    first = _QUOTE.search(sql)
    return sql[: first.start()] + HIDDEN if first else sql


def _without_masked_values(sql: str, source: Source | None, caller: Caller) -> str:
    """A statement may be misspelt or refused, so its values stay only if it plainly touches nothing masked."""
    if not source or not isinstance(source.driver, SqlDriver):
        return QuotedSql(sql, _ANY_LEXICON, MAX_SQL_BYTES).with_only_names(())
    text = QuotedSql(sql, source.driver.rules.lexicon, MAX_SQL_BYTES)
    catalog = source.catalogs_for(caller).cached()
    if not catalog:
        return text.with_only_names(())
    tables = [table for name in text.names for table in catalog.namesakes(name)]
    if _may_hold_masked_value(text, tables, catalog):
        return text.with_only_names(_names_in(tables))
    return sql


def _may_hold_masked_value(text: QuotedSql, tables: Sequence[Table], catalog: Catalog) -> bool:
    if not tables or text.is_cut or text.passes_value_to_routine():
        return True
    if not all(catalog.namesakes(name.parts[-1]) for name in text.table_names()):
        return True
    return any(catalog.is_hidden(table) or catalog.masked(table) for table in tables)


def _names_in(tables: Sequence[Table]) -> Collection[str]:
    names = [name for table in tables for name in table.key]
    names += [column.name for table in tables for column in table.columns]
    return {name.lower() for name in names}
