"""The statements that create PostgreSQL's objects other than tables, each by its oid."""

import json
from typing import Any

from dbmcp.plugin.objects import Unreadable

from ..ddl import bracketed, words
from .reader import CatalogReader

# Neither a foreign key's trigger, nor the copy that a partition has of its parent's.
IS_OWN_TRIGGER = """NOT tgisinternal AND {0}.oid NOT IN (
    SELECT objid FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_trigger'::regclass AND deptype = 'P')"""
_TRIGGER_STATES = {"D": "DISABLE", "R": "ENABLE REPLICA", "A": "ENABLE ALWAYS"}
_AGGREGATE_OPTIONS = {
    "SFUNC": "aggtransfn",
    "STYPE": "stype",
    "SSPACE": "aggtransspace",
    "FINALFUNC": "aggfinalfn",
    "FINALFUNC_EXTRA": "aggfinalextra",
    "COMBINEFUNC": "aggcombinefn",
    "SERIALFUNC": "aggserialfn",
    "DESERIALFUNC": "aggdeserialfn",
    "INITCOND": "initcond",
    "MSFUNC": "aggmtransfn",
    "MINVFUNC": "aggminvtransfn",
    "MSTYPE": "mstype",
    "MSSPACE": "aggmtransspace",
    "MFINALFUNC": "aggmfinalfn",
    "MFINALFUNC_EXTRA": "aggmfinalextra",
    "MINITCOND": "minitcond",
    "SORTOP": "sortop",
}
_LARGEST = {"smallint": 2**15 - 1, "integer": 2**31 - 1, "bigint": 2**63 - 1}


def records(reader: CatalogReader, sql: str) -> list[dict[str, Any]]:
    """Rows by their columns' names. So `SELECT *` serves every version, whichever columns its catalogs have."""
    return [json.loads(row) for (row,) in reader.fetch(f"SELECT {reader.text('row_to_json(r)::text')} FROM ({sql}) r")]


def record(reader: CatalogReader, sql: str) -> dict[str, Any]:
    if not (found := records(reader, sql)):
        raise Unreadable("It has just been dropped.")
    return found[0]


def collation(own: str, usual: str) -> str:
    """SQL for a COLLATE clause, which is NULL where the collation is the type's."""
    return f"""(
        SELECT 'COLLATE ' || CASE WHEN pg_collation_is_visible(k.oid) THEN ''
            ELSE collnamespace::regnamespace || '.' END || quote_ident(collname)
        FROM pg_catalog.pg_collation k WHERE k.oid = {own} AND {own} <> {usual}
    )"""


def aggregates(reader: CatalogReader, where: str) -> dict[int, str]:
    """By oid. pg_get_functiondef takes no aggregate."""
    found = records(
        reader,
        f"""SELECT a.*, o.oid::bigint AS id, o.oid::regproc AS name, pg_get_function_arguments(o.oid) AS arguments,
            format_type(aggtranstype, NULL) AS stype, format_type(aggmtranstype, NULL) AS mstype,
            quote_literal(agginitval) AS initcond, quote_literal(aggminitval) AS minitcond,
            'OPERATOR(' || nullif(aggsortop, 0)::regoper || ')' AS sortop, row_to_json(o) ->> 'proparallel' AS parallel
        FROM pg_catalog.pg_aggregate a JOIN pg_catalog.pg_proc o ON o.oid = aggfnoid WHERE {where}""",
    )
    return {each["id"]: _aggregate(each) for each in found}


def _aggregate(found: dict[str, Any]) -> str:
    values = {option: found.get(column) for option, column in _AGGREGATE_OPTIONS.items()}
    values["PARALLEL"] = {"s": "SAFE", "r": "RESTRICTED"}.get(found["parallel"])
    usual = "r" if found["aggkind"] == "n" else "w"
    for option, column in (("FINALFUNC_MODIFY", "aggfinalmodify"), ("MFINALFUNC_MODIFY", "aggmfinalmodify")):
        if found.get(column, usual) != usual:
            values[option] = {"r": "READ_ONLY", "s": "SHAREABLE", "w": "READ_WRITE"}[found[column]]
    options = [f"{option} = {value}" for option, value in values.items() if value and value != "-"]
    if found["aggkind"] == "h":
        options.append("HYPOTHETICAL")
    return f"CREATE AGGREGATE {found['name']}({found['arguments'] or '*'}) ({', '.join(options)})"


def routine(reader: CatalogReader, oid: int) -> str:
    if aggregate := aggregates(reader, f"o.oid = {oid}"):
        return aggregate[oid]
    sql = f"SELECT pg_get_functiondef(oid) AS text FROM pg_catalog.pg_proc WHERE oid = {oid}"
    return str(record(reader, sql)["text"]).strip()


def trigger(reader: CatalogReader, oid: int) -> str:
    """With its function before it, which says what it does."""
    found = record(
        reader,
        f"""SELECT pg_get_triggerdef(oid) AS text, tgfoid, tgenabled, tgrelid::regclass AS owner,
            quote_ident(tgname) AS name, (
                SELECT quote_ident(extname) FROM pg_catalog.pg_depend JOIN pg_catalog.pg_extension e ON e.oid = refobjid
                WHERE (classid, objid, deptype) = ('pg_catalog.pg_proc'::regclass, tgfoid, 'e')
            ) AS extension,
            (SELECT pronamespace = 'pg_catalog'::regnamespace FROM pg_catalog.pg_proc WHERE oid = tgfoid) AS is_built_in
        FROM pg_catalog.pg_trigger WHERE oid = {oid}""",
    )
    statements = [found["text"]]
    if found["extension"]:
        statements.insert(0, f"CREATE EXTENSION IF NOT EXISTS {found['extension']}")
    elif not found["is_built_in"]:
        statements.insert(0, routine(reader, int(found["tgfoid"])))
    if state := _TRIGGER_STATES.get(found["tgenabled"]):
        statements.append(f"ALTER TABLE {found['owner']} {state} TRIGGER {found['name']}")
    return ";\n".join(statements)


def sequence(reader: CatalogReader, oid: int) -> str:
    name = record(reader, f"SELECT {oid}::regclass AS name")["name"]
    return words("CREATE SEQUENCE", name, sequence_options(reader, oid, with_type=True))


def sequence_options(reader: CatalogReader, oid: int, *, with_type: bool) -> str:
    """Those that are not the default."""
    sql = f"SELECT *, format_type(seqtypid, NULL) AS type FROM pg_catalog.pg_sequence WHERE seqrelid = {oid}"
    if not reader.has("attidentity"):  # Before version 10, a sequence holds them in its own row.
        own = record(reader, f"SELECT {oid}::regclass AS name, has_sequence_privilege({oid}::oid, 'SELECT') AS may")
        if not own["may"]:
            raise Unreadable("This login may not read the sequence.")
        sql = f"""SELECT 'bigint'::text AS type, start_value AS seqstart, increment_by AS seqincrement, min_value AS
            seqmin, max_value AS seqmax, cache_value AS seqcache, is_cycled AS seqcycle FROM {own["name"]}"""
    return stated_options(record(reader, sql), with_type=with_type)


def stated_options(found: dict[str, Any], *, with_type: bool) -> str:
    """`found` is a row of pg_sequence, with its `type`."""
    largest = _LARGEST[found["type"]]
    if found["seqincrement"] > 0:
        usual_min, usual_max, usual_start = 1, largest, found["seqmin"]
    else:
        usual_min, usual_max, usual_start = -largest - 1, -1, found["seqmax"]
    usual = {
        "INCREMENT BY": (found["seqincrement"], 1),
        "MINVALUE": (found["seqmin"], usual_min),
        "MAXVALUE": (found["seqmax"], usual_max),
        "START WITH": (found["seqstart"], usual_start),
        "CACHE": (found["seqcache"], 1),
    }
    return words(
        with_type and found["type"] != "bigint" and f"AS {found['type']}",
        *(f"{option} {value}" for option, (value, default) in usual.items() if value != default),
        found["seqcycle"] and "CYCLE",
    )


def data_type(reader: CatalogReader, oid: int) -> str:
    if not (found := data_types(reader, f"t.oid = {oid}")):
        raise Unreadable("It has just been dropped.")
    return found[oid]


def data_types(reader: CatalogReader, where: str) -> dict[int, str]:
    """Enums, domains, composite types, ranges and base types, by oid."""
    found = records(
        reader,
        f"""SELECT t.oid::bigint AS id, format_type(t.oid, NULL) AS name, t.typtype, t.typnotnull,
            t.typinput, t.typoutput,
            format_type(t.typbasetype, t.typtypmod) AS base, pg_get_expr(t.typdefaultbin, 0) AS default_value,
            {collation("t.typcollation", "b.typcollation")} AS collation,
            ARRAY(SELECT quote_literal(enumlabel) FROM pg_catalog.pg_enum WHERE enumtypid = t.oid
                ORDER BY enumsortorder) AS labels,
            ARRAY(SELECT 'CONSTRAINT ' || quote_ident(conname) || ' ' || pg_get_constraintdef(oid, true)
                FROM pg_catalog.pg_constraint WHERE contypid = t.oid AND contype = 'c' ORDER BY conname) AS checks,
            ARRAY(SELECT quote_ident(attname) || ' ' || format_type(atttypid, atttypmod)
                    || coalesce(' ' || {collation("attcollation", "f.typcollation")}, '')
                FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type f ON f.oid = atttypid
                WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS fields,
            (SELECT 'SUBTYPE = ' || format_type(rngsubtype, NULL)
                    || coalesce(', SUBTYPE_DIFF = ' || nullif(rngsubdiff::text, '-'), '')
                FROM pg_catalog.pg_range WHERE rngtypid = t.oid) AS range
        FROM pg_catalog.pg_type t LEFT JOIN pg_catalog.pg_type b ON b.oid = t.typbasetype WHERE {where}""",
    )
    return {each["id"]: _data_type(each) for each in found}


def _data_type(found: dict[str, Any]) -> str:
    if found["typtype"] == "d":
        return _domain(found)
    body = {
        "e": f"AS ENUM ({', '.join(found['labels'])})",
        "c": f"AS {bracketed(found['fields'])}",
        "r": f"AS RANGE ({found['range']})",
    }.get(found["typtype"], f"(INPUT = {found['typinput']}, OUTPUT = {found['typoutput']})")
    return f"CREATE TYPE {found['name']} {body}"


def _domain(found: dict[str, Any]) -> str:
    later = [check for check in found["checks"] if check.endswith(" NOT VALID")]  # CREATE DOMAIN takes none of these.
    create = words(
        f"CREATE DOMAIN {found['name']} AS {found['base']}",
        found["collation"],
        found["default_value"] and f"DEFAULT {found['default_value']}",
        found["typnotnull"] and "NOT NULL",
        *(check for check in found["checks"] if check not in later),
    )
    return ";\n".join([create, *(f"ALTER DOMAIN {found['name']} ADD {check}" for check in later)])
