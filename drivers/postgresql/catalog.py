"""All of a database's tables. SQLAlchemy's reflection takes three times as long, and renames types."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from itertools import groupby
from operator import itemgetter

from dbmcp.plugin import Column, ForeignKey, ServerInfo, Table

from ..dbapi import query_with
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

_Tables = Mapping[int, Table]  # By the table's oid.
_Comments = Mapping[tuple[int, int], str]  # By the table's oid and the column's number, or 0 for the table itself.
_ColumnNames = Mapping[int, Mapping[int, str]]  # By the table's oid, and then the column's number.


def info(reader: CatalogReader) -> ServerInfo:
    """The server's version, the database, the search path and the schemas' comments."""
    text = reader.text
    # Redshift shows the setting only to a superuser.
    version_sql = "version()" if reader.is_redshift else "current_setting('server_version')"
    version, database, path = reader.fetch(f"SELECT {version_sql}, {text('current_database()')}, {text(SEARCH_PATH)}")[
        0
    ]
    comments = reader.fetch(f"""
        SELECT {text("nspname")}, {text("description")}
        FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_description ON objoid = n.oid
        WHERE classoid = 'pg_catalog.pg_namespace'::regclass AND {reader.user_schemas} ORDER BY nspname
    """)
    written = {schema: comment for schema, comment in comments if comment.lower() != _STOCK_COMMENT}
    return ServerInfo(version, database, path.split("\x1f"), written)


def tables(reader: CatalogReader) -> list[Table]:
    """Every user table and view, with its columns and keys."""
    rows = reader.fetch(f"""
        SELECT c.oid, {reader.text("nspname")}, {reader.text("relname")}, relkind,
            {reader.column("relispartition", "false")}
        FROM {CLASSES} WHERE {IS_TABLE} AND {reader.user_schemas}
    """)
    found = {oid: Table(schema, name, _KINDS[kind], transactional=kind != "f") for oid, schema, name, kind, _ in rows}
    if not found:
        return []
    partitions = {oid for oid, _, _, _, is_partition in rows if is_partition}
    for oid, parent in reader.fetch("SELECT inhrelid, inhparent FROM pg_catalog.pg_inherits ORDER BY inhparent DESC"):
        if oid in found and parent in found:
            found[oid].parents = (found[parent].key, *found[oid].parents)
            found[oid].listed = oid not in partitions
    comments = _comments(reader, min(found))
    for oid, table in found.items():
        table.comment = comments.get((oid, 0))
    _add_keys(reader, found, _add_columns(reader, found, comments))
    return list(found.values())


def _comments(reader: CatalogReader, first_oid: int) -> _Comments:
    rows = reader.fetch(f"""
        SELECT objoid, objsubid, {reader.text("description")} FROM pg_catalog.pg_description
        WHERE classoid = 'pg_catalog.pg_class'::regclass AND objoid >= {first_oid}
    """)
    return {(oid, number): comment for oid, number, comment in rows}


def _add_columns(reader: CatalogReader, found: _Tables, comments: _Comments) -> _ColumnNames:
    computed = [f"{name} <> ''" for name in ("attidentity", "attgenerated") if reader.has(name)]
    columns = reader.fetch(f"""
        SELECT attrelid, attnum, {reader.text("attname")}, atttypid, atttypmod, NOT attnotnull,
            coalesce({" OR ".join(computed) or "false"}, false)
        FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class c ON c.oid = attrelid
        WHERE attrelid >= {min(found)} AND attnum > 0 AND NOT attisdropped AND {IS_TABLE}
    """)
    types = _type_names(reader, set(map(itemgetter(3, 4), columns)))
    labels = _enum_labels(reader)
    hidden = _hidden_columns(reader)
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


def _type_names(reader: CatalogReader, used: set[tuple[int, int]]) -> dict[tuple[int, int], str]:
    """By a type's oid and its modifier. Naming each once is quicker than naming the type of every column."""
    select = f"SELECT t, m, {reader.text('lower(format_type(t, m))')}"
    if reader.has("unnest"):
        query = query_with(
            f"{select} FROM unnest(string_to_array(?, ' ')::oid[], string_to_array(?, ' ')::int[]) AS used(t, m)",
            " ".join(str(oid) for oid, _ in used),
            " ".join(str(modifier) for _, modifier in used),
        )
    else:
        query = query_with(f"{select} FROM (SELECT DISTINCT atttypid, atttypmod FROM pg_catalog.pg_attribute) u(t, m)")
    return dict.fromkeys(used, "unknown") | {(oid, modifier): name for oid, modifier, name in reader.fetch(query)}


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


def _add_keys(reader: CatalogReader, found: _Tables, column_names: _ColumnNames) -> None:
    def named(oid: int, numbers: str) -> list[str]:
        return [column_names.get(oid, {}).get(int(number), "") for number in numbers.split()]

    validated = reader.column("convalidated", "true")
    keys = reader.fetch(f"""
        SELECT oid, contype, conrelid, array_to_string(conkey, ' '), confrelid, array_to_string(confkey, ' '),
            confdeltype, confupdtype, {validated}, {reader.column("conenforced", str(not reader.is_redshift))},
            {reader.column("conperiod", "false")}
        FROM pg_catalog.pg_constraint
        WHERE contype IN ('p', 'f') AND coalesce({reader.column("conparentid", "0")}, 0) = 0
            OR contype = 'n' AND NOT {validated}
        ORDER BY oid
    """)
    weakened = _weakened_keys(reader)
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
