"""The catalog of MySQL and MariaDB. SQLAlchemy's reflection would send a query per table."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from dbmcp.plugin import Column, Details, ForeignKey, Grant, Index, Query, SqlConnection, Table, Trigger
from dbmcp.plugin.roles import Readable

from ..dbapi import query_with
from .optional import fetch_if_able

USER_SCHEMAS = "NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"
DATABASE = "SELECT database()"
_NAMES = """
    SELECT database(), count(*), bit_xor(cast(
        conv(left(sha2(concat(hex(table_schema), '.', hex(table_name)), 256), 15), 16, 10) AS UNSIGNED))
    FROM information_schema.tables WHERE table_schema {schemas}
"""
_SCHEMA_COMMENTS = """
    SELECT schema_name, schema_comment FROM information_schema.schemata
    WHERE schema_name {schemas} AND schema_comment <> ''
"""
_TABLES = """
    SELECT t.table_schema, t.table_name, t.table_type, t.table_comment, e.transactions
    FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine
    WHERE t.table_schema {schemas} AND t.table_type <> 'SEQUENCE'
"""
_COLUMNS = """
    SELECT table_schema, table_name, ordinal_position, column_name, column_type, is_nullable, extra, column_comment
    FROM information_schema.columns WHERE table_schema {schemas}
"""
_READABLE = """
    SELECT table_schema, table_name, column_name, privileges FROM information_schema.columns
    WHERE table_schema {schemas}
"""
_KEYS = """
    SELECT table_schema, table_name, constraint_name, ordinal_position, column_name,
        referenced_table_schema, referenced_table_name, referenced_column_name
    FROM information_schema.key_column_usage
    WHERE table_schema {schemas} AND (constraint_name = 'PRIMARY' OR referenced_table_name IS NOT NULL)
"""
_ACTIONS = """
    SELECT constraint_schema, table_name, constraint_name, delete_rule, update_rule
    FROM information_schema.referential_constraints WHERE constraint_schema {schemas}
"""
_ONE = "WHERE table_schema = ? AND table_name = ?"
_DEFAULTS = f"""
    SELECT column_name, coalesce(nullif(generation_expression, ''), column_default), extra
    FROM information_schema.columns {_ONE}
"""
_MARIADB_CHECKS = """
    SELECT check_clause FROM information_schema.check_constraints WHERE constraint_schema = ? AND table_name = ?
"""
_GRANTS = f"""
    SELECT grantee, privilege_type, NULL, is_grantable FROM information_schema.table_privileges {_ONE}
    UNION ALL SELECT grantee, privilege_type, column_name, is_grantable FROM information_schema.column_privileges {_ONE}
"""
_GENERATED = re.compile(r"(STORED|VIRTUAL) GENERATED")
_SIZES = f"SELECT table_rows, data_length + index_length FROM information_schema.tables {_ONE}"
_ROWS = "SELECT table_schema, table_name, table_rows FROM information_schema.tables WHERE table_schema {schemas}"
_PARTITION_KEY = f"SELECT partition_method, partition_expression FROM information_schema.partitions {_ONE} LIMIT 1"
_TRIGGERS = """
    SELECT trigger_name, action_timing, event_manipulation, action_statement FROM information_schema.triggers
    WHERE event_object_schema = ? AND event_object_table = ? ORDER BY 1
"""
# In the text of SHOW CREATE TABLE, whose quotes depend on the session's sql_mode.
_NAME = r"""(?:`[^`]*`|"[^"]*"|[^\s`"])+"""
_CHECK_LINE = re.compile(rf"^  CONSTRAINT ({_NAME}) CHECK \((.+)\)(.*NOT ENFORCED)?", re.MULTILINE)
_VIEW_HEADING = re.compile(rf"\ACREATE .*? VIEW {_NAME} AS ", re.DOTALL)

Records = Callable[[str], list[dict[str, Any]]]  # Gives a query's rows by their columns' names.


def text(value: str | bytes) -> str:
    """The catalog holds bytes where a default or a comment is not valid text."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def texts(connection: SqlConnection, query: Query | str) -> list[Sequence[Any]]:
    return [list(map(text, row)) if bytes in map(type, row) else row for row in connection.fetch(query)]


def schemas_of(database: str | None) -> str:
    return "= database()" if database else USER_SCHEMAS


def own_schemas(connection: SqlConnection) -> str:
    return schemas_of(connection.fetch(DATABASE)[0][0])


def schema_comments(connection: SqlConnection) -> dict[str, str]:
    """MariaDB has them since 10.5."""
    rows = fetch_if_able(connection, _SCHEMA_COMMENTS.format(schemas=own_schemas(connection)))
    return {text(name): text(comment) for name, comment in rows or ()}


def digest_of_names(connection: SqlConnection) -> Hashable | None:
    """The server can list its tables' names without opening the tables."""
    rows = fetch_if_able(connection, _NAMES.format(schemas=own_schemas(connection)))
    return tuple(rows[0]) if rows else None


def tables(connection: SqlConnection) -> list[Table]:
    """The tables and views of the connection's database, or of every user database if it has none."""
    schemas = own_schemas(connection)
    listed, columns, actions, keys = connection.together(
        *(partial(texts, connection, sql.format(schemas=schemas)) for sql in (_TABLES, _COLUMNS, _ACTIONS, _KEYS))
    )
    found = {
        (schema, name): Table(schema, name, "view")
        if "VIEW" in kind
        else Table(schema, name, "table", comment or None, transactional=transactions != "NO")
        for schema, name, kind, comment, transactions in listed
    }
    for schema, table, _, name, kind, nullable, extra, comment in sorted(columns, key=itemgetter(2)):
        if (schema, table) in found:
            found[schema, table].columns.append(_column(name, kind, nullable == "YES", (extra or "").lower(), comment))
    _add_keys(connection, found, keys, {tuple(row[:3]): row[3:] for row in actions})
    return list(found.values())


def row_estimates(connection: SqlConnection) -> dict[tuple[str, str], int]:
    """Of the tables that `tables` gives."""
    counted = texts(connection, _ROWS.format(schemas=own_schemas(connection)))
    return {(schema, name): int(rows) for schema, name, rows in counted if rows is not None}


def quoted_names(expression: str) -> list[str]:
    """The columns of an expression, as the server prints it."""
    return [name.replace("``", "`") for name in re.findall(r"`((?:[^`]|``)+)`", expression)]


def readable(connection: SqlConnection) -> Readable:
    """The server also lists what a session may only write."""
    found: dict[tuple[str, str], set[str]] = {}
    for schema, table, column, rights in texts(connection, _READABLE.format(schemas=own_schemas(connection))):
        if "select" in rights.split(","):
            found.setdefault((schema, table), set()).add(column)
    return found


def _add_keys(
    connection: SqlConnection,
    found: Mapping[tuple[str, str], Table],
    keys: list[Sequence[Any]],
    actions: Mapping[tuple[Any, ...], Sequence[Any]],
) -> None:
    keys.sort(key=itemgetter(0, 1, 2, 3))
    unshown = {row[:2] for row in map(tuple, keys) if row[2] != "PRIMARY" and row[:3] not in actions}
    hidden = [table for key, table in found.items() if key in unshown]
    shown = connection.together(*(partial(_shown_definition, connection, table) for table in hidden))
    definitions = {table.key: definition for table, definition in zip(hidden, shown, strict=True)}
    for (schema, name, constraint), group in groupby(keys, itemgetter(0, 1, 2)):
        rows = list(group)
        table, columns = found.get((schema, name)), [row[4] for row in rows]
        if table and constraint == "PRIMARY":
            table.primary_key = columns
        elif table:
            rules: Any = actions.get((schema, name, constraint)) or _shown_actions(definitions[table.key], constraint)
            table.foreign_keys.append(ForeignKey(columns, (rows[0][5], rows[0][6]), [row[7] for row in rows], *rules))


def _shown_actions(definition: str, constraint: str) -> list[str]:
    """MariaDB keeps referential_constraints from a login that has rights on single tables."""
    if not definition:
        return ["UNKNOWN", "UNKNOWN"]
    line = "".join(re.findall(rf"CONSTRAINT .{re.escape(constraint)}. FOREIGN KEY.*", definition))
    found = [re.search(f"ON {event} (CASCADE|SET NULL|SET DEFAULT|NO ACTION)", line) for event in ("DELETE", "UPDATE")]
    return [action[1] if action else "RESTRICT" for action in found]


def _shown_definition(connection: SqlConnection, table: Table) -> str:
    """The CREATE statement of a table or a view; empty for a login that may read its rows but not its definition."""
    shown = fetch_if_able(connection, f"SHOW CREATE TABLE {_quoted(connection, table)}")
    return text(shown[0][1]) if shown else ""


def _quoted(connection: SqlConnection, table: Table) -> str:
    return ".".join(map(connection.rules.quote, table.key))


def _column(name: str, kind: str, nullable: bool, extra: str, comment: str) -> Column:
    values = []
    if kind.startswith(("enum(", "set(")):
        values = [value.replace("''", "'").replace("\\\\", "\\") for value in re.findall(r"'((?:[^']|'')*)'", kind)]
        kind = kind.partition("(")[0]
    generated = "auto_increment" in extra or "generated" in extra.replace("default_generated", "")
    return Column(name, kind.lower(), nullable, generated, comment or None, values, "invisible" not in extra)


def details(connection: SqlConnection, table: Table, records: Records, *, is_mariadb: bool) -> Details:
    """One table's defaults, triggers, indexes, checks and size, or a view's definition."""

    def fetching(sql: str) -> Callable[[], list[Sequence[Any]]]:
        return partial(texts, connection, query_with(sql, *table.key))

    of_stored: list[Callable[[], Any]] = [
        partial(records, f"SHOW INDEX FROM {_quoted(connection, table)}"),
        # On MariaDB, a check that stands beside a column has no line of its own in the definition.
        fetching(_MARIADB_CHECKS) if is_mariadb else list,
        fetching(_SIZES),
        fetching(_PARTITION_KEY),
    ]
    definition, columns, granted, triggers, *stored = connection.together(
        partial(_shown_definition, connection, table),
        fetching(_DEFAULTS),
        partial(grants, connection, table),
        fetching(_TRIGGERS),
        *([] if table.type == "view" else of_stored),
    )
    found = Details(
        defaults=_defaults(columns),
        generated=_generated(columns),
        grants=granted,
        triggers=[Trigger(name, timing, [event], body) for name, timing, event, body in triggers],
    )
    if table.type == "view":
        found.definition = _VIEW_HEADING.sub("", definition.strip()) or None  # The heading names the definer's login.
        return found
    index_parts, checks, sizes, partitioning = stored
    found.indexes = _indexes(index_parts)
    found.checks = [clause for (clause,) in checks]
    _add_checks(found, definition)
    for rows, size in sizes:
        found.row_estimate, found.size_bytes = rows, size
    found.partition_key = next((f"{method} ({key})" for method, key in partitioning if method), None)
    return found


def _defaults(columns: Sequence[Sequence[Any]]) -> dict[str, str]:
    return {name: default for name, default, _ in columns if default not in (None, "NULL")}


def _generated(columns: Sequence[Sequence[Any]]) -> dict[str, str]:
    generated = {}
    for name, _, extra in columns:
        if kind := _GENERATED.search(extra or ""):
            generated[name] = kind[1].lower()
    return generated


def _add_checks(found: Details, definition: str) -> None:
    lines = sorted(_CHECK_LINE.findall(definition), key=lambda line: line[0].strip('`"'))
    checks = [check for _, check, _ in lines]
    enforced = {check for _, check, is_off in lines if not is_off}
    found.checks = found.checks or checks
    found.unenforced_checks = set(checks) - enforced


def grants(connection: SqlConnection, table: Table) -> list[Grant]:
    """Those on this very table or its columns. A login that may not read the grant tables sees only its own."""
    rows = fetch_if_able(connection, query_with(_GRANTS, *table.key, *table.key)) or ()
    found = [
        Grant(text(to), text(right), column and text(column), passes == "YES") for to, right, column, passes in rows
    ]
    return sorted(found, key=lambda grant: (grant.grantee, grant.privilege, grant.column or ""))


def _indexes(parts: Sequence[Mapping[str, Any]]) -> list[Index]:
    return [_index(name, list(own)) for name, own in groupby(parts, itemgetter("key_name")) if name != "PRIMARY"]


def _index(name: str, parts: Sequence[Mapping[str, Any]]) -> Index:
    first = parts[0]
    # MySQL's INVISIBLE, MariaDB's IGNORED, and MyISAM's DISABLE KEYS.
    is_unused = first.get("visible") == "NO" or first.get("ignored") == "YES" or first.get("comment") == "disabled"
    columns = [text(part["column_name"] or part["expression"]) for part in parts]
    method = first["index_type"].lower()
    return Index(
        name, columns, not int(first["non_unique"]), None, not is_unused, None if method == "btree" else method
    )
