"""The statements that would create a Firebird table or view."""

import re
from collections.abc import Sequence

from dbmcp.plugin import SqlConnection, Table
from dbmcp.plugin.objects import Ddl

from ..ddl import bracketed, grant_statements, literal, readable, words
from . import catalog
from .definitions import Definitions, Record, source

_TEMPORARY = {4: "ON COMMIT PRESERVE ROWS", 5: "ON COMMIT DELETE ROWS"}
_IDENTITY = {0: "ALWAYS", 1: "BY DEFAULT"}
_COLUMNS = """
    SELECT c.*, g.rdb$initial_value, g.rdb$generator_increment, k.rdb$collation_name
    FROM rdb$relation_fields c JOIN rdb$fields f ON f.rdb$field_name = c.rdb$field_source
    LEFT JOIN rdb$generators g ON g.rdb$generator_name = c.rdb$generator_name
    LEFT JOIN rdb$collations k ON k.rdb$character_set_id = f.rdb$character_set_id
        AND k.rdb$collation_id = nullif(c.rdb$collation_id, 0)
    WHERE c.rdb$relation_name = ? ORDER BY c.rdb$field_position
"""
_INDEXES = """
    SELECT i.*, k.rdb$constraint_name, k.rdb$constraint_type, r.rdb$update_rule, r.rdb$delete_rule,
        p.rdb$relation_name AS target
    FROM rdb$indices i LEFT JOIN rdb$relation_constraints k ON k.rdb$index_name = i.rdb$index_name
    LEFT JOIN rdb$ref_constraints r ON r.rdb$constraint_name = k.rdb$constraint_name
    LEFT JOIN rdb$indices p ON p.rdb$index_name = i.rdb$foreign_key
    WHERE i.rdb$relation_name = ? ORDER BY i.rdb$index_id
"""
_SEGMENTS = "SELECT rdb$field_name FROM rdb$index_segments WHERE rdb$index_name = ? ORDER BY rdb$field_position"
_CHECKS = """
    SELECT k.rdb$constraint_name, t.rdb$trigger_source
    FROM rdb$triggers t JOIN rdb$check_constraints k ON k.rdb$trigger_name = t.rdb$trigger_name
    WHERE t.rdb$relation_name = ? AND t.rdb$system_flag = 3 AND t.rdb$trigger_type = 1 ORDER BY t.rdb$trigger_name
"""
_TRIGGERS = """
    SELECT rdb$trigger_name, rdb$trigger_source FROM rdb$triggers
    WHERE rdb$relation_name = ? AND coalesce(rdb$system_flag, 0) = 0 ORDER BY rdb$trigger_sequence, 1
"""
_SEQUENCES = """
    SELECT rdb$depended_on_name FROM rdb$dependencies
    WHERE rdb$dependent_name = ? AND rdb$dependent_type = 2 AND rdb$depended_on_type = 14
"""


def table_ddl(connection: SqlConnection, table: Table) -> Ddl:
    read = Definitions(connection)
    name = read.quote(table.name)
    relation = read.record("SELECT * FROM rdb$relations WHERE rdb$relation_name = ?", table.name)
    columns, indexes = read.records(_COLUMNS, table.name), read.records(_INDEXES, table.name)
    if table.type == "view":
        names = ", ".join(read.quote(column["field_name"]) for column in columns)
        create = [f"CREATE VIEW {name} ({names}) AS\n{readable(relation['view_source']).strip()}"]
    else:
        create = _domains_and_table(read, table, relation, columns, indexes)
    triggers = [each["trigger_name"] for each in read.records(_TRIGGERS, table.name) if each["trigger_source"]]
    sequences = dict.fromkeys(each["depended_on_name"] for own in triggers for each in read.records(_SEQUENCES, own))
    additions = [
        *_indexes_and_foreign_keys(read, name, indexes),
        *_comments(read, table, relation, columns),
        *map(read.sequence, sequences),
        *map(read.trigger, triggers),
    ]
    return Ddl(create, additions, grant_statements(catalog.grants(connection, table), name, read.quote))


def _domains_and_table(
    read: Definitions, table: Table, relation: Record, columns: Sequence[Record], indexes: Sequence[Record]
) -> list[str]:
    domains = dict.fromkeys(each["field_source"] for each in columns if not each["field_source"].startswith("RDB$"))
    items = [_column(read, column) for column in columns]
    items += [_key(read, index) for index in indexes if index["constraint_name"] and not index["target"]]
    for check in read.records(_CHECKS, table.name):
        items.append(words(_named(read, check), source(check["trigger_source"])))
    return [*map(read.domain, domains), _create(read.quote(table.name), relation, items)]


def _indexes_and_foreign_keys(read: Definitions, name: str, indexes: Sequence[Record]) -> list[str]:
    plain = [_index(read, name, index) for index in indexes if not index["constraint_name"]]
    foreign_keys = [f"ALTER TABLE {name} ADD {_key(read, index)}" for index in indexes if index["target"]]
    return plain + foreign_keys


def _comments(read: Definitions, table: Table, relation: Record, columns: Sequence[Record]) -> list[str]:
    name = read.quote(table.name)
    kind = "VIEW" if table.type == "view" else "TABLE"
    comments = [(f"{kind} {name}", relation["description"])]
    comments += [(f"COLUMN {name}.{read.quote(column['field_name'])}", column["description"]) for column in columns]
    return [f"COMMENT ON {subject} IS {literal(text)}" for subject, text in comments if text]


def _create(name: str, relation: Record, items: list[str]) -> str:
    lifetime, file = _TEMPORARY.get(relation["relation_type"]), relation["external_file"]
    external = file and f"EXTERNAL FILE {literal(file)}"
    return words("CREATE", lifetime and "GLOBAL TEMPORARY", "TABLE", name, external, bracketed(items), lifetime)


def _column(read: Definitions, column: Record) -> str:
    field = read.field(column["field_source"])
    start = f"{read.quote(column['field_name'])} {read.type_of(field)}"
    if field["computed_source"]:
        return f"{start} COMPUTED BY {field['computed_source'].strip()}"
    value = source(column["default_source"])
    if when := _IDENTITY.get(column["identity_type"]):
        step = column["generator_increment"] != 1 and f"INCREMENT BY {column['generator_increment']}"
        value = f"GENERATED {when} AS IDENTITY ({words('START WITH', str(column['initial_value'] or 0), step)})"
    collation = column["collation_name"] and f"COLLATE {column['collation_name']}"
    return words(start, value, column["null_flag"] and "NOT NULL", collation)


def _named(read: Definitions, constraint: Record) -> str:
    """A name that the engine made up may be taken in another database."""
    name = constraint["constraint_name"]
    return "" if re.fullmatch(r"INTEG_\d+", name) else f"CONSTRAINT {read.quote(name)}"


def _columns(read: Definitions, index: str) -> str:
    return f"({', '.join(read.quote(each['field_name']) for each in read.records(_SEGMENTS, index))})"


def _key(read: Definitions, index: Record) -> str:
    rules = [(event, index[f"{event.lower()}_rule"]) for event in ("DELETE", "UPDATE")]
    has_own_name = index["index_name"] != index["constraint_name"] and not index["index_name"].startswith("RDB$")
    return words(
        _named(read, index),
        index["constraint_type"],
        _columns(read, index["index_name"]),
        index["target"] and f"REFERENCES {read.quote(index['target'])} {_columns(read, index['foreign_key'])}",
        *(f"ON {event} {rule}" for event, rule in rules if rule not in (None, "RESTRICT")),
        has_own_name and words("USING", index["index_type"] and "DESCENDING", "INDEX", read.quote(index["index_name"])),
    )


def _index(read: Definitions, table: str, index: Record) -> str:
    name, expression = read.quote(index["index_name"]), index["expression_source"]
    create = words(
        "CREATE",
        index["unique_flag"] and "UNIQUE",
        index["index_type"] and "DESCENDING",
        f"INDEX {name} ON {table}",
        f"COMPUTED BY {expression.strip()}" if expression else _columns(read, index["index_name"]),
        index.get("condition_source"),
    )
    return f"{create};\nALTER INDEX {name} INACTIVE" if index["index_inactive"] else create
