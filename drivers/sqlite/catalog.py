"""SQLite's catalog, from its pragmas and from the SQL that it keeps of each object."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from dbmcp.plugin import Column, Details, ForeignKey, Index, Query, Refused, SqlConnection, SqlError, Table, Trigger

from ..dbapi import query_with

_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/|\w+|\S""", re.DOTALL)
_TRIGGER = re.compile(r"\b(BEFORE|AFTER|INSTEAD\s+OF)?\s*\b(INSERT|UPDATE|DELETE)\s.*?\bBEGIN\b(.*)", re.I | re.DOTALL)
_GENERATED = {2: "virtual", 3: "stored"}  # By the column `hidden` of table_xinfo.
# The endings of the names of the tables in which a full-text or R*Tree table stores its rows.
_SHADOW_TABLES = "content|data|idx|docsize|config|segments|segdir|stat|node|parent|rowid"
_TABLES_AT_ONCE = 50


def tables(connection: SqlConnection) -> list[Table]:
    """Every table and view of the main, the temporary and each attached database."""
    return [table for row in _fetch(connection, "PRAGMA database_list") for table in _tables_of(connection, row[1])]


def version(connection: SqlConnection) -> int:
    """A hash of all the stored SQL. `schema_version` would be the same in a file that was made anew with others."""
    schemas = [row[1] for row in connection.fetch("PRAGMA database_list") if row[1] != "temp"]
    stored = "SELECT CAST(group_concat(sql) AS BLOB) FROM {}.sqlite_master"
    texts = [connection.fetch(stored.format(connection.rules.quote(schema)))[0][0] for schema in ("temp", *schemas)]
    return hash((*schemas, *texts))


def row_estimates(connection: SqlConnection) -> dict[tuple[str, str], int]:
    """Few files have statistics, so the span of a table's rowids stands in. It is read from the table's two ends."""
    stored = (
        "SELECT name FROM main.sqlite_master WHERE type = 'table' AND rootpage > 0 AND sql NOT LIKE '%without%rowid%'"
    )
    names = [name for (name,) in _fetch(connection, stored) if "\ufffd" not in name]
    span = "(SELECT max(_rowid_) FROM main.{0}) - (SELECT min(_rowid_) FROM main.{0}) + 1"
    estimates: dict[tuple[str, str], int] = {}
    for start in range(0, len(names), _TABLES_AT_ONCE):
        some = names[start : start + _TABLES_AT_ONCE]
        (spans,) = connection.fetch("SELECT " + ", ".join(span.format(connection.rules.quote(name)) for name in some))
        estimates |= {("main", name): int(float(rows or 0)) for name, rows in zip(some, spans, strict=True)}
    return estimates


def _fetch(connection: SqlConnection, query: Query | str) -> list[Sequence[Any]]:
    """SQLite stores names and SQL unchecked. A byte that is not UTF-8 becomes a replacement character."""
    return [row if bytes not in map(type, row) else list(map(_text, row)) for row in connection.fetch(query)]


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _stored_name(connection: SqlConnection, schema: str, name: str) -> str | bytes:
    """A name as a query must give it, inside CAST(? AS TEXT)."""
    if "\ufffd" not in name:
        return name
    names = connection.fetch(f"SELECT CAST(name AS BLOB) FROM {connection.rules.quote(schema)}.sqlite_master")
    return next((stored for (stored,) in names if _text(stored) == name), name)


def _tables_of(connection: SqlConnection, schema: str) -> list[Table]:
    master = f"{connection.rules.quote(schema)}.sqlite_master"
    objects = _fetch(
        connection,
        f"""SELECT name, type, rootpage FROM {master}
        WHERE type IN ('table', 'view') AND substr(name, 1, 7) <> 'sqlite_'""",
    )
    found = {_folded(name): Table(schema, name, kind) for name, kind, _ in objects}
    # Views and virtual tables have no pages of their own.
    _add_columns(connection, schema, master, found, [name for name, _, root_page in objects if not root_page])
    _add_foreign_keys(connection, schema, master, found)
    for virtual in [name for name, kind, root_page in objects if kind == "table" and not root_page]:
        for table in found.values():
            if re.fullmatch(f"{re.escape(virtual)}_({_SHADOW_TABLES})", table.name):
                table.parents, table.listed = [(schema, virtual)], False
    return list(found.values())


def _add_columns(
    connection: SqlConnection, schema: str, master: str, found: Mapping[str, Table], unstored: Sequence[str]
) -> None:
    """Stored tables are read in one query. The `unstored` are read one by one, as any of them may be broken."""
    columns = f"""SELECT m.name, c.name, lower(c.type), c."notnull", c.pk, c.hidden
        FROM {master} m, pragma_table_xinfo(m.name, ?) c WHERE m.type IN ('table', 'view') AND """
    rows = _fetch(connection, query_with(columns + "m.rootpage > 0", schema))
    for name in unstored:
        stored = _stored_name(connection, schema, name)
        rows += _rows_unless_broken(connection, query_with(columns + "m.name = CAST(? AS TEXT)", schema, stored))
    for name, group in groupby(rows, itemgetter(0)):
        if table := found.get(_folded(name)):
            own = list(group)
            table.primary_key = [row[1] for row in sorted(own, key=itemgetter(4)) if row[4]]
            for _, column, kind, not_null, key, hidden in own:
                is_rowid = bool(key) and kind == "integer" and len(table.primary_key) == 1
                # `hidden` is 1 for a virtual table's hidden column, and 2 or 3 for a generated one.
                column, kind = sys.intern(column), sys.intern(kind)  # Most of them repeat, in thousands of tables.
                table.columns.append(Column(column, kind, not (not_null or is_rowid), hidden > 0, in_star=hidden != 1))


def _rows_unless_broken(connection: SqlConnection, query: Query) -> list[Sequence[Any]]:
    """A view of a dropped table, or a virtual table of a missing module, must not hide all the others."""
    try:
        return _fetch(connection, query)
    except Exception as error:
        if not isinstance(connection.translate(error), SqlError | Refused):
            raise
        return []


def _folded(name: str) -> str:
    """SQLite ignores the case of ASCII letters alone."""
    return name.encode().lower().decode()


def _add_foreign_keys(connection: SqlConnection, schema: str, master: str, found: dict[str, Table]) -> None:
    keys = f"""SELECT m.name, k.id, k."table", k."from", k."to", k.on_delete, k.on_update
        FROM {master} m, pragma_foreign_key_list(m.name, ?) k WHERE m.type = 'table' AND m.rootpage > 0"""
    for (name, _), group in groupby(_fetch(connection, query_with(keys, schema)), itemgetter(0, 1)):
        rows = list(group)
        table, target = found.get(_folded(name)), found.get(_folded(rows[0][2]))
        if table and target:
            stored = {column.name.lower(): column.name for column in target.columns}
            references = [stored.get(row[4].lower(), row[4]) for row in rows if row[4]] or target.primary_key
            # The pragma lists a table's keys last first.
            table.foreign_keys.insert(0, ForeignKey([row[3] for row in rows], target.key, references, *rows[0][5:]))


def triggers(connection: SqlConnection) -> list[Sequence[Any]]:
    """The schema, name, table and SQL of each. A trigger keeps its table's name as it was typed."""
    sql = """SELECT ?, t.name, coalesce(o.name, t.tbl_name), t.sql FROM {0} t
        LEFT JOIN {0} o ON o.name = t.tbl_name COLLATE NOCASE AND o.type IN ('table', 'view')
        WHERE t.type = 'trigger'"""
    return _of_each_schema(connection, sql)


def _of_each_schema(connection: SqlConnection, sql: str) -> list[Sequence[Any]]:
    """`{0}` stands for its sqlite_master, and `?` for its name."""
    schemas = [row[1] for row in _fetch(connection, "PRAGMA database_list")]
    masters = {schema: f"{connection.rules.quote(schema)}.sqlite_master" for schema in schemas}
    return [row for name, master in masters.items() for row in _fetch(connection, query_with(sql.format(master), name))]


def every_sql(connection: SqlConnection) -> list[Sequence[Any]]:
    """The schema, type, name, table and SQL of each of the user's objects, but for those that a virtual table keeps."""
    sql = """SELECT ?, t.type, t.name, coalesce(o.name, t.tbl_name), t.sql FROM {0} t
        LEFT JOIN {0} o ON t.type = 'trigger' AND o.name = t.tbl_name COLLATE NOCASE AND o.type IN ('table', 'view')
        WHERE t.sql IS NOT NULL AND substr(t.name, 1, 7) <> 'sqlite_'"""
    rows = _of_each_schema(connection, sql)
    virtual = [re.escape(name) for _, _, name, _, text in rows if text.startswith("CREATE VIRTUAL")]
    shadow = re.compile(f"({'|'.join(virtual)})_({_SHADOW_TABLES})")
    return [row for row in rows if not (virtual and shadow.fullmatch(row[3]))]


def view_columns(connection: SqlConnection, schema: str, name: str) -> list[str]:
    """Empty for a view that is broken."""
    query = query_with("SELECT name FROM pragma_table_xinfo(?, ?)", name, schema)
    return [column for (column,) in _rows_unless_broken(connection, query)]


def stored_sql(connection: SqlConnection, table: Table) -> list[Sequence[Any]]:
    """The type, name and SQL of the table, and of its indexes and triggers."""
    master = f"{connection.rules.quote(table.schema)}.sqlite_master"
    sql = f"SELECT type, name, sql FROM {master} WHERE tbl_name = CAST(? AS TEXT) COLLATE NOCASE"
    return _fetch(connection, query_with(sql, _stored_name(connection, table.schema, table.name)))


def details(connection: SqlConnection, table: Table) -> Details:
    """One table's triggers, defaults, checks, indexes and estimated rows, or a view's definition."""
    stored = _stored_name(connection, table.schema, table.name)
    objects = stored_sql(connection, table)
    sql_of = {(kind, name): sql or "" for kind, name, sql in objects}
    own_sql = sql_of.get((table.type, table.name), "")
    result = Details(triggers=[_trigger(name, sql) for kind, name, sql in objects if kind == "trigger"])
    if table.type == "view":
        result.definition = own_sql
        return result
    sql = "SELECT name, dflt_value, hidden FROM pragma_table_xinfo(CAST(? AS TEXT), ?)"
    columns = _fetch(connection, query_with(sql, stored, table.schema))
    _add_defaults(result, columns, own_sql)
    result.checks = _expressions_after("check", own_sql)
    listed = query_with(
        'SELECT name, "unique", origin FROM pragma_index_list(CAST(? AS TEXT), ?)', stored, table.schema
    )
    result.indexes = [
        _index(connection, table.schema, name, bool(unique), sql_of.get(("index", name), ""))
        for name, unique, origin in reversed(_fetch(connection, listed))
        if origin != "pk"
    ]
    schema = connection.rules.quote(table.schema)
    if _fetch(connection, f"SELECT 1 FROM {schema}.sqlite_master WHERE name = 'sqlite_stat1'"):
        statistics = f"SELECT max(CAST(stat AS INTEGER)) FROM {schema}.sqlite_stat1"
        result.row_estimate = _fetch(connection, query_with(f"{statistics} WHERE tbl = ?", table.name))[0][0]
    return result


def _add_defaults(result: Details, columns: Sequence[Sequence[Any]], table_sql: str) -> None:
    """A generated column's expression counts as its default."""
    result.generated = {name: _GENERATED[hidden] for name, _, hidden in columns if hidden in _GENERATED}
    defaults = {name: text for name, text, _ in columns if text is not None}
    expressions = _expressions_after("as", table_sql)
    result.defaults = defaults | dict(zip(result.generated, expressions, strict=False))


def _expressions_after(keyword: str, table_sql: str) -> list[str]:
    return [", ".join(items) for before, items, _ in _brackets(table_sql, depth=2) if before == keyword]


def _index(connection: SqlConnection, schema: str, name: str, unique: bool, sql: str) -> Index:
    stored = _stored_name(connection, schema, name)
    keys = query_with("SELECT name FROM pragma_index_info(CAST(? AS TEXT), ?)", stored, schema)
    columns = [row[0] for row in _fetch(connection, keys)]
    _, written, rest = next(_brackets(sql, depth=1), ("", columns, ""))
    where = re.sub(r"(?i)^\s*where\s*", "", rest).strip()
    return Index(name, [column or text for column, text in zip(columns, written, strict=False)], unique, where or None)


def _trigger(name: str, sql: str) -> Trigger:
    found = _TRIGGER.search(sql, sql.find(name) + len(name))
    timing, event, body = found.groups() if found else (None, "", sql)
    return Trigger(name, " ".join((timing or "BEFORE").upper().split()), [event.upper()], body)


def _brackets(sql: str, depth: int) -> Iterator[tuple[str, list[str], str]]:
    """For each pair of brackets at `depth`: the word before it, its comma-separated items, and the text after it."""
    level, previous, before, start = 0, "", "", 0
    items: list[str] = []
    for token in _TOKEN.finditer(sql):
        text = token[0]
        if text == "(":
            level += 1
        if level == depth and text == "(":
            before, items, start = previous.lower(), [], token.end()
        elif level == depth and text in (",", ")"):
            items.append(sql[start : token.start()].strip())
            start = token.end()
            if text == ")":
                yield before, items, sql[start:]
        if text == ")":
            level -= 1
        previous = text
