"""All of a database's tables. SQLAlchemy's reflection takes three times as long, and renames types."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from dbmcp.plugin import Column, ForeignKey, ServerInfo, Table

from .reader import CatalogReader

_column = partial(tuple.__new__, Column)  # Twice as quick as calling the class.
_KINDS = {"r": "table", "p": "table", "v": "view", "m": "materialized view", "f": "foreign table"}
_ACTIONS = {"a": "NO ACTION", "r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}
_STOCK_COMMENT = "standard public schema"

IS_TABLE = "relkind IN ('r', 'p', 'v', 'm', 'f')"
CLASSES = "pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace"
SEARCH_PATH = "array_to_string(current_schemas(true), chr(31))"
# Each domain with the innermost type under it, as a domain can be over another domain.
WITH_DOMAINS = """
    WITH RECURSIVE domains(oid, base) AS (
        SELECT d.oid, b.oid FROM pg_catalog.pg_type d JOIN pg_catalog.pg_type b ON b.oid = d.typbasetype
        WHERE d.typtype = 'd' AND b.typtype <> 'd'
        UNION ALL
        SELECT d.oid, base FROM domains JOIN pg_catalog.pg_type d ON d.typbasetype = domains.oid WHERE d.typtype = 'd'
    )
"""
# Triggers keep a foreign key. Each key that has one switched off, and whether it has any left.
_WEAKENED_KEYS = """
    SELECT tgconstraint, bool_or(tgenabled IN ('O', 'A')) FROM pg_catalog.pg_trigger
    WHERE tgconstraint IN (SELECT tgconstraint FROM pg_catalog.pg_trigger WHERE tgenabled IN ('D', 'R')) GROUP BY 1
"""

_Rows = Sequence[Sequence[Any]]
_Tables = Mapping[int, Table]  # By the table's oid.
_Comments = Mapping[tuple[int, int], str]  # By the table's oid and the column's number, or 0 for the table itself.
_ColumnNames = Mapping[int, Mapping[int, str]]  # By the table's oid, and then the column's number.


def info(reader: CatalogReader) -> ServerInfo:
    """The server's version, the database, the search path and the schemas' comments."""
    text = reader.text
    # Redshift shows the setting only to a superuser.
    version_sql = "version()" if reader.is_redshift else "current_setting('server_version')"
    session = f"SELECT {version_sql}, {text('current_database()')}, {text(SEARCH_PATH)}"
    of_schemas = f"""
        SELECT {text("nspname")}, {text("description")}
        FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_description ON objoid = n.oid
        WHERE classoid = 'pg_catalog.pg_namespace'::regclass AND {reader.user_schemas} ORDER BY nspname
    """
    ((version, database, path),), comments = reader.fetch_each(session, of_schemas)
    written = {schema: comment for schema, comment in comments if comment.lower() != _STOCK_COMMENT}
    return ServerInfo(version, database, path.split("\x1f"), written)


def tables(reader: CatalogReader) -> list[Table]:
    """Every user table and view, with its columns and keys."""
    rows, inheritance, comments, columns, types, labels, hidden, keys, weakened = reader.together(
        _relations, _inheritance, _comments, _columns, _type_names, _enum_labels, _hidden_columns, _keys, _weakened_keys
    )
    found = {oid: Table(schema, name, _KINDS[kind], transactional=kind != "f") for oid, schema, name, kind, _ in rows}
    partitions = {oid for oid, _, _, _, is_partition in rows if is_partition}
    for oid, parent in inheritance:
        if oid in found and parent in found:
            found[oid].parents = (found[parent].key, *found[oid].parents)
            found[oid].listed = oid not in partitions
    for oid, table in found.items():
        table.comment = comments.get((oid, 0))
    column_names = _add_columns(found, columns, comments, types, labels, hidden)
    _add_keys(found, keys, weakened, column_names)
    return list(found.values())


def _relations(reader: CatalogReader) -> _Rows:
    return reader.fetch(f"""
        SELECT c.oid, {reader.text("nspname")}, {reader.text("relname")}, relkind,
            {reader.column("relispartition", "false")}
        FROM {CLASSES} WHERE {IS_TABLE} AND {reader.user_schemas}
    """)


def _inheritance(reader: CatalogReader) -> _Rows:
    return reader.fetch("SELECT inhrelid, inhparent FROM pg_catalog.pg_inherits ORDER BY inhparent DESC")


def _first_oid(reader: CatalogReader) -> str:
    """The server's own tables mostly have lower ones."""
    return f"(SELECT min(c.oid) FROM {CLASSES} WHERE {IS_TABLE} AND {reader.user_schemas})"


def _comments(reader: CatalogReader) -> _Comments:
    rows = reader.fetch(f"""
        SELECT objoid, objsubid, {reader.text("description")} FROM pg_catalog.pg_description
        WHERE classoid = 'pg_catalog.pg_class'::regclass AND objoid >= {_first_oid(reader)}
    """)
    return {(oid, number): comment for oid, number, comment in rows}


def _columns(reader: CatalogReader) -> _Rows:
    computed = [f"{name} <> ''" for name in ("attidentity", "attgenerated") if reader.has(name)]
    return reader.fetch(f"""
        SELECT attrelid, attnum, {reader.text("attname")}, atttypid, atttypmod, NOT attnotnull,
            coalesce({" OR ".join(computed) or "false"}, false)
        FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class c ON c.oid = attrelid
        WHERE attrelid >= {_first_oid(reader)} AND attnum > 0 AND NOT attisdropped AND {IS_TABLE}
    """)


def _add_columns(
    found: _Tables,
    columns: _Rows,
    comments: _Comments,
    types: Mapping[tuple[int, int], str],
    labels: Mapping[int, Sequence[str]],
    hidden: set[tuple[int, int]],
) -> _ColumnNames:
    names = {}
    for oid, group in groupby(sorted(columns, key=itemgetter(0)), itemgetter(0)):
        if oid in found:
            own = sorted(group, key=itemgetter(1))
            names[oid] = dict(map(itemgetter(1, 2), own))
            found[oid].columns = [
                _column(
                    (
                        name,
                        types[kind, modifier],
                        nullable,
                        generated,
                        comments.get((oid, number)),
                        labels.get(kind, ()),
                        not hidden or (oid, number) not in hidden,
                    )
                )
                for _, number, name, kind, modifier, nullable, generated in own
            ]
    return names


def _hidden_columns(reader: CatalogReader) -> set[tuple[int, int]]:
    """Those that `SELECT *` leaves out, such as CockroachDB's rowid."""
    sql = "SELECT attrelid, attnum FROM pg_catalog.pg_attribute WHERE attishidden"
    return {(oid, number) for oid, number in reader.fetch(sql)} if reader.has("attishidden") else set()


def _type_names(reader: CatalogReader) -> dict[tuple[int, int], str]:
    """By a type's oid and its modifier. Naming each once is quicker than naming the type of every column."""
    rows = reader.fetch(f"""
        SELECT t, m, {reader.text("lower(format_type(t, m))")} FROM (
            SELECT DISTINCT atttypid, atttypmod FROM pg_catalog.pg_attribute WHERE attrelid >= {_first_oid(reader)}
        ) used(t, m)
    """)
    return defaultdict(lambda: "unknown", {(oid, modifier): name for oid, modifier, name in rows})


def _enum_labels(reader: CatalogReader) -> dict[int, list[str]]:
    """A domain takes the labels of the enum under it."""
    labels: dict[int, list[str]] = defaultdict(list)
    if not reader.has("enumsortorder"):
        return labels
    text = reader.text("enumlabel::text")
    for oid, label, _ in reader.fetch(f"""
        {WITH_DOMAINS}
        SELECT enumtypid, {text}, enumsortorder FROM pg_catalog.pg_enum
        UNION ALL
        SELECT domains.oid, {text}, enumsortorder FROM domains JOIN pg_catalog.pg_enum ON enumtypid = domains.base
        ORDER BY 3
    """):
        labels[oid].append(label)
    return labels


def _keys(reader: CatalogReader) -> _Rows:
    validated = reader.column("convalidated", "true")
    return reader.fetch(f"""
        SELECT oid, contype, conrelid, array_to_string(conkey, ' '), confrelid, array_to_string(confkey, ' '),
            confdeltype, confupdtype, {validated}, {reader.column("conenforced", str(not reader.is_redshift))},
            {reader.column("conperiod", "false")}
        FROM pg_catalog.pg_constraint
        WHERE contype IN ('p', 'f') AND coalesce({reader.column("conparentid", "0")}, 0) = 0
            OR contype = 'n' AND NOT {validated}
        ORDER BY oid
    """)


def _add_keys(found: _Tables, keys: _Rows, weakened: Mapping[int, bool], column_names: _ColumnNames) -> None:
    def named(oid: int, numbers: str) -> list[str]:
        return [column_names.get(oid, {}).get(int(number), "") for number in numbers.split()]

    for key, kind, oid, numbers, target, references, on_delete, on_update, valid, enforced, has_period in keys:
        if not (table := found.get(oid)):
            continue
        columns = named(oid, numbers)
        if kind == "p":
            table.primary_key = columns
        elif kind == "n":  # A NOT NULL that is NOT VALID: older rows may hold nulls.
            table.columns = _made_nullable(table.columns, columns)
        elif target in found:
            table.foreign_keys.append(
                ForeignKey(
                    columns,
                    found[target].key,
                    named(target, references),
                    _ACTIONS.get(on_delete, "NO ACTION"),
                    _ACTIONS.get(on_update, "NO ACTION"),
                    valid=valid and key not in weakened,
                    enforced=enforced and weakened.get(key, True),
                    period_operator="&&" if has_period else None,
                )
            )


def _weakened_keys(reader: CatalogReader) -> dict[int, bool]:
    """Whether each is still enforced."""
    if not reader.has("tgisinternal"):
        return {}
    return {row[0]: row[1] for row in reader.fetch(_WEAKENED_KEYS)}


def _made_nullable(columns: list[Column], names: list[str]) -> list[Column]:
    return [column._replace(nullable=True) if column.name in names else column for column in columns]
