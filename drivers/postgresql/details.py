"""What is read for one table at a time."""

import re
from functools import partial
from itertools import groupby
from operator import itemgetter

from dbmcp.plugin import Details, Index, Table, Trigger

from . import access, storage
from .reader import CatalogReader, Oid

# The bits of pg_trigger.tgtype.
_BEFORE, _INSTEAD_OF = 2, 64
_TRIGGER_EVENTS = {4: "INSERT", 8: "DELETE", 16: "UPDATE", 32: "TRUNCATE"}
_GENERATED = {"s": "stored", "v": "virtual"}
_QUOTED_OR_BRACKET = re.compile(r"""'[^']*'|"[^"]*"|[()]""")
# A trigger fires always, or only in a replica's sessions, or only in the others.
_FIRES = """
    tgenabled = 'A' OR tgenabled = CASE
        (SELECT setting FROM pg_catalog.pg_settings WHERE name = 'session_replication_role')
        WHEN 'replica' THEN 'R' ELSE 'O' END
"""


def details(reader: CatalogReader, table: Table) -> Details:
    """One table's defaults, triggers, indexes, constraints and size, and a view's definition."""
    found, oid = Details(), storage.oid_in_sql(reader, table)
    adders = [_add_defaults, _add_grants, _add_row_security, _add_triggers]
    if table.type.endswith("view"):
        adders.append(_add_definition)
    if table.type != "view":
        adders += [_add_indexes, _add_constraints, _add_sizes, _add_partition_key]
    reader.connection.together(*(partial(add, reader, oid, found) for add in adders))
    if found.row_security and found.row_security.applies:  # The sizes would count the hidden rows too.
        found.row_estimate = found.size_bytes = None
    return found


def _add_grants(reader: CatalogReader, oid: Oid, found: Details) -> None:
    found.grants = access.grants(reader, oid)


def _add_row_security(reader: CatalogReader, oid: Oid, found: Details) -> None:
    found.row_security = access.row_security(reader, oid)


def _add_definition(reader: CatalogReader, oid: Oid, found: Details) -> None:
    if definition := _text_of(reader, "pg_get_viewdef", oid):
        found.definition = re.sub(r"\n\s+", "\n", definition.strip())


def _add_sizes(reader: CatalogReader, oid: Oid, found: Details) -> None:
    family = storage.parts(reader, oid, with_heirs=False)
    found.row_estimate, found.size_bytes = storage.row_estimate(family), storage.size_bytes(family)


def _add_partition_key(reader: CatalogReader, oid: Oid, found: Details) -> None:
    if reader.has("pg_get_partkeydef"):
        found.partition_key = _text_of(reader, "pg_get_partkeydef", oid)


def _text_of(reader: CatalogReader, function: str, oid: Oid) -> str | None:
    text: str | None = reader.fetch(f"SELECT {reader.text(f'{function}({oid}::oid)')}")[0][0]
    return text


def _add_defaults(reader: CatalogReader, oid: Oid, found: Details) -> None:
    rows = reader.fetch(f"""
        SELECT {reader.text("attname")}, {reader.text("pg_get_expr(adbin, adrelid)")},
            {reader.column("attgenerated", "NULL")}
        FROM pg_catalog.pg_attrdef JOIN pg_catalog.pg_attribute ON attrelid = adrelid AND attnum = adnum
        WHERE adrelid = {oid}
    """)
    found.defaults = {name: expression for name, expression, _ in rows}
    found.generated = {name: _GENERATED[kind] for name, _, kind in rows if kind in _GENERATED}


def _add_triggers(reader: CatalogReader, oid: Oid, found: Details) -> None:
    if not reader.has("tgisinternal"):
        return
    rows = reader.fetch(f"""
        SELECT {reader.text("tgname")}, tgtype, {reader.text("prosrc")}, {_FIRES},
            {reader.text("tgfoid::regproc::text")}
        FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc p ON p.oid = tgfoid
        WHERE tgrelid = {oid} AND NOT tgisinternal ORDER BY tgname
    """)
    found.triggers = [_trigger(*row) for row in rows]


def _trigger(name: str, bits: int, source: str, enabled: bool, function: str) -> Trigger:
    timing = "BEFORE" if bits & _BEFORE else "INSTEAD OF" if bits & _INSTEAD_OF else "AFTER"
    events = [event for bit, event in _TRIGGER_EVENTS.items() if bits & bit]
    return Trigger(name, timing, events, source, enabled, function)


def _add_indexes(reader: CatalogReader, oid: Oid, found: Details) -> None:
    """The primary key's own index is among them only if it is not valid."""
    if not reader.has("indisvalid"):
        return
    # One row for each column or expression of an index's key. An expression has the column number 0.
    rows = reader.fetch(f"""
        SELECT {reader.text("own.relname")}, indisunique, {reader.text("pg_get_expr(indpred, indrelid)")}, indisvalid,
            {reader.text("coalesce(attname::text, pg_get_indexdef(indexrelid, place + 1, true))")},
            (SELECT nullif(amname::text, 'btree') FROM pg_catalog.pg_am WHERE oid = own.relam)
        FROM pg_catalog.pg_index JOIN pg_catalog.pg_class own ON own.oid = indexrelid
        CROSS JOIN generate_series(0, {reader.column("indnkeyatts", "indnatts")} - 1) AS places(place)
        LEFT JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
        WHERE indrelid = {oid} AND NOT (indisprimary AND indisvalid) ORDER BY own.relname, place
    """)
    found.indexes = [
        Index(name, [row[4] for row in key], unique, where, valid, method)
        for (name, unique, where, valid, method), key in groupby(rows, itemgetter(0, 1, 2, 3, 5))
    ]


def _add_constraints(reader: CatalogReader, oid: Oid, found: Details) -> None:
    """A NOT NULL that is NOT VALID goes as a check, since its column may still hold nulls."""
    validated = reader.column("convalidated", "true")
    definition = """CASE contype
        WHEN 'c' THEN pg_get_expr(conbin, conrelid, true)
        WHEN 'n' THEN quote_ident(attname) || ' IS NOT NULL'
        ELSE pg_get_constraintdef(c.oid, true) END"""
    rows = reader.fetch(f"""
        SELECT contype IN ('c', 'n'), {reader.text(definition)}, {validated}, {reader.column("conenforced", "true")}
        FROM pg_catalog.pg_constraint c LEFT JOIN pg_catalog.pg_attribute ON attrelid = conrelid AND attnum = conkey[1]
        WHERE conrelid = {oid} AND (
            contype IN ('c', 'x') OR contype = 'n' AND NOT {validated}
            OR contype IN ('p', 'u') AND {reader.column("conperiod", "false")}
        )
        ORDER BY conname
    """)
    checks = [(_without_outer_brackets(text), valid, enforced) for is_check, text, valid, enforced in rows if is_check]
    found.checks = [text for text, _, _ in checks]
    # Two checks may have one text, and then the stronger holds.
    found.unvalidated_checks = set(found.checks) - {text for text, valid, _ in checks if valid}
    found.unenforced_checks = set(found.checks) - {text for text, _, enforced in checks if enforced}
    found.exclusions = [text for is_check, text, _, _ in rows if not is_check]


def _without_outer_brackets(expression: str) -> str:
    """Takes off a pair that encloses the whole, as in `(a)` but not in `(a) AND (b)`."""
    if not expression.startswith("("):
        return expression
    depth = 0
    for token in _QUOTED_OR_BRACKET.finditer(expression):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0:
            return expression[1:-1] if token.end() == len(expression) else expression
    return expression
