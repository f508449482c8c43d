"""The statements that would create a table. PostgreSQL has no function for that, so they are put together here.

Names are written as the session's search path needs them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from dbmcp.plugin import Policy, Table
from dbmcp.plugin.objects import Ddl, Unreadable

from ..ddl import bracketed, grant_statements, words
from . import access, definitions, storage
from .definitions import collation, records
from .prerequisites import prerequisites
from .reader import CatalogReader

_Record = dict[str, Any]

_KINDS = {"v": "VIEW", "m": "MATERIALIZED VIEW", "f": "FOREIGN TABLE"}
_GENERATED = {"s": "STORED", "v": "VIRTUAL"}
_IDENTITY = {"a": "ALWAYS", "d": "BY DEFAULT"}

_FAMILY = """
    WITH RECURSIVE family(oid, depth) AS (
        SELECT {oid}::oid, 0
        UNION ALL SELECT inhrelid, depth + 1 FROM family JOIN pg_catalog.pg_inherits ON inhparent = family.oid
        JOIN pg_catalog.pg_class c ON c.oid = inhparent WHERE relkind = 'p'
    )
    SELECT c.oid::bigint AS oid, c.oid::regclass AS name, relkind, relpersistence, reloptions, relrowsecurity,
        relforcerowsecurity, {bound} AS bound, {key} AS partition_key,
        quote_literal(obj_description(c.oid, 'pg_class')) AS comment,
        CASE WHEN relkind IN ('v', 'm') THEN pg_get_viewdef(c.oid) END AS query,
        ARRAY(SELECT inhparent::regclass FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno) parents,
        (SELECT quote_ident(srvname) || coalesce(' OPTIONS (' || (
                SELECT string_agg(quote_ident(option_name) || ' ' || quote_literal(option_value), ', ')
                FROM pg_options_to_table(ftoptions) WHERE option_name ~ '^(schema|table)_name$') || ')', '')
            FROM pg_catalog.pg_foreign_table JOIN pg_catalog.pg_foreign_server s ON s.oid = ftserver
            WHERE ftrelid = c.oid) AS server
    FROM family JOIN pg_catalog.pg_class c ON c.oid = family.oid ORDER BY depth, relname
"""
_COLUMNS = f"""
    SELECT a.*, quote_ident(attname) AS name, format_type(atttypid, atttypmod) AS type,
        {collation("attcollation", "typcollation")} AS collation, pg_get_expr(adbin, adrelid) AS expression,
        quote_literal(col_description(attrelid, attnum)) AS comment, s.oid::bigint AS sequence,
        s.oid::regclass AS sequence_name, s.relname = c.relname || '_' || attname || '_seq' AS has_usual_name
    FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = atttypid
    JOIN pg_catalog.pg_class c ON c.oid = attrelid
    LEFT JOIN pg_catalog.pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    LEFT JOIN LATERAL (
        SELECT o.oid, o.relname FROM pg_catalog.pg_depend JOIN pg_catalog.pg_class o ON o.oid = objid
        WHERE (classid, refclassid) = ('pg_catalog.pg_class'::regclass, 'pg_catalog.pg_class'::regclass)
            AND (refobjid, refobjsubid) = (attrelid, attnum) AND deptype IN ('a', 'i') AND o.relkind = 'S' LIMIT 1
    ) s ON true
    WHERE attrelid = {{oid}} AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# Of a column that CREATE does not spell out: what it has beyond the parent's, or in a view.
_ADJUSTED = """
    SELECT a.attrelid::regclass AS owner, quote_ident(a.attname) AS name, own AS expression,
        own IS DISTINCT FROM inherited AS has_own_default, a.attnotnull AND NOT parent.attnotnull AS is_required
    FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_class c ON c.oid = a.attrelid
    LEFT JOIN pg_catalog.pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    LEFT JOIN LATERAL (
        SELECT p.attnotnull, pg_get_expr(e.adbin, e.adrelid) AS inherited
        FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_attribute p ON (p.attrelid, p.attname) = (inhparent, a.attname)
        LEFT JOIN pg_catalog.pg_attrdef e ON (e.adrelid, e.adnum) = (p.attrelid, p.attnum)
        WHERE inhrelid = a.attrelid ORDER BY inhseqno LIMIT 1
    ) parent ON true, pg_get_expr(d.adbin, d.adrelid) own
    WHERE a.attrelid IN ({family}) AND a.attnum > 0 AND (NOT a.attislocal OR relkind = 'v') AND {is_plain}
        AND (own IS DISTINCT FROM inherited OR a.attnotnull AND NOT parent.attnotnull)
    ORDER BY a.attrelid, a.attnum
"""
# A partition gets its parent's constraints and indexes by itself.
_CONSTRAINTS = """
    SELECT conrelid::regclass AS owner, conrelid = {oid} AS is_root, contype, convalidated, conkey,
        'CONSTRAINT ' || quote_ident(conname) || ' ' || pg_get_constraintdef(c.oid) AS text
    FROM pg_catalog.pg_constraint c WHERE conrelid IN ({family}) AND conislocal AND {parent} = 0
        AND (contype IN ('p', 'u', 'c', 'x', 'f') OR contype = 'n' AND NOT convalidated) ORDER BY c.oid
"""
_INDEXES = """
    SELECT pg_get_indexdef(indexrelid, 0, true) AS text, indrelid::regclass AS owner
    FROM pg_catalog.pg_index WHERE indrelid IN ({family})
        AND indexrelid NOT IN (SELECT conindid FROM pg_catalog.pg_constraint WHERE contype IN ('p', 'u', 'x'))
        AND indexrelid NOT IN (SELECT inhrelid FROM pg_catalog.pg_inherits) ORDER BY indexrelid
"""


def table_ddl(reader: CatalogReader, table: Table) -> Ddl:
    if not reader.has("row_security_active"):
        raise Unreadable("DDL needs the catalogs of PostgreSQL 9.5 or later.")
    if (oid := storage.oid_of(reader, table)) is None:
        raise Unreadable("It has just been dropped.")
    root, *partitions = members = _family(reader, oid)
    oids = [member["oid"] for member in members]
    family = ", ".join(map(str, oids))
    columns = records(reader, _COLUMNS.format(oid=oid))
    constraints = records(reader, _CONSTRAINTS.format(oid=oid, family=family, parent=reader.column("conparentid", "0")))
    inline = [each for each in constraints if _is_inline(each) and not root["bound"]]
    items = _own_columns(reader, columns, constraints)
    items += [each["text"] for each in inline]

    additions = list(_sequence_ownerships(root, columns))
    additions += [_create(partition, []) for partition in partitions]
    additions += _adjustments(reader, family)
    additions += _indexes(reader, family)
    additions += _added_constraints(constraints, inline)
    additions += _comments(root, columns)
    for partition in partitions:
        additions += _comments(partition, [])
    additions += _triggers(reader, family)
    additions += _row_security(root)

    rights = _rights(reader, oid, root["name"])
    return Ddl([*prerequisites(reader, oids), _create(root, items)], additions, rights)


def _family(reader: CatalogReader, oid: int) -> Sequence[_Record]:
    """The table, and then its partitions."""
    bound = key = "NULL"
    if reader.has("pg_get_partkeydef"):
        bound, key = "pg_get_expr(relpartbound, c.oid)", "pg_get_partkeydef(c.oid)"
    return records(reader, _FAMILY.format(oid=oid, bound=bound, key=key))


def _own_columns(reader: CatalogReader, columns: Sequence[_Record], constraints: Sequence[_Record]) -> list[str]:
    unchecked = {each["conkey"][0] for each in constraints if each["contype"] == "n" and each["is_root"]}
    return [_column(reader, column, unchecked) for column in columns if column["attislocal"]]


def _sequence_ownerships(table: _Record, columns: Sequence[_Record]) -> Iterator[str]:
    for column in columns:
        if not column["sequence"] or column.get("attidentity"):
            continue
        sequence = column["sequence_name"]
        if f"{sequence}'" in str(column["expression"]):
            yield f"ALTER SEQUENCE {sequence} OWNED BY {table['name']}.{column['name']}"


def _indexes(reader: CatalogReader, family: str) -> Iterator[str]:
    for index in records(reader, _INDEXES.format(family=family)):
        # ONLY would leave the partitions without the index.
        yield index["text"].replace(f" ON ONLY {index['owner']} ", f" ON {index['owner']} ", 1)


def _added_constraints(constraints: Sequence[_Record], inline: Sequence[_Record]) -> list[str]:
    return [f"ALTER TABLE {each['owner']} ADD {each['text']}" for each in constraints if each not in inline]


def _triggers(reader: CatalogReader, family: str) -> list[str]:
    sql = f"""SELECT oid::bigint FROM pg_catalog.pg_trigger t
        WHERE tgrelid IN ({family}) AND {definitions.IS_OWN_TRIGGER.format("t")} ORDER BY tgname"""
    return [definitions.trigger(reader, trigger["oid"]) for trigger in records(reader, sql)]


def _rights(reader: CatalogReader, oid: int, name: str) -> list[str]:
    policies = [_policy(reader, policy, name) for policy in access.policies(reader, oid)]
    return [*policies, *grant_statements(access.grants(reader, oid), name, reader.connection.rules.quote)]


def _is_inline(constraint: _Record) -> bool:
    """A foreign key comes last, as it needs another table. CREATE TABLE would ignore a NOT VALID."""
    return bool(constraint["is_root"] and constraint["convalidated"] and constraint["contype"] != "f")


def _create(table: _Record, items: Sequence[str]) -> str:
    head = words("CREATE", table["relpersistence"] == "u" and "UNLOGGED", _kind(table), table["name"])
    options = table["reloptions"] and f"WITH ({', '.join(table['reloptions'])})"
    if table["query"]:
        return words(head, options, "AS\n" + table["query"].strip().removesuffix(";"))
    parents = ", ".join(table["parents"])
    body = f"PARTITION OF {parents} {table['bound']}" if table["bound"] else bracketed(items)
    return words(
        head,
        body,
        parents and not table["bound"] and f"INHERITS ({parents})",
        table["partition_key"] and f"PARTITION BY {table['partition_key']}",
        table["server"] and f"SERVER {table['server']}",
        options,
    )


def _kind(table: _Record) -> str:
    return _KINDS.get(table["relkind"], "TABLE")


def _column(reader: CatalogReader, column: _Record, unchecked: set[int]) -> str:
    """`unchecked` has the columns whose NOT NULL is not valid."""
    value = column["expression"] and f"DEFAULT {column['expression']}"
    if storing := _GENERATED.get(column.get("attgenerated", "")):
        value = f"GENERATED ALWAYS AS ({column['expression']}) {storing}"
    if (when := _IDENTITY.get(column.get("attidentity", ""))) and column["sequence"]:
        options = words(
            not column["has_usual_name"] and f"SEQUENCE NAME {column['sequence_name']}",
            definitions.sequence_options(reader, column["sequence"], with_type=False),
        )
        value = words(f"GENERATED {when} AS IDENTITY", options and f"({options})")
    is_required = column["attnotnull"] and column["attnum"] not in unchecked
    return words(column["name"], column["type"], column["collation"], value, is_required and "NOT NULL")


def _adjustments(reader: CatalogReader, family: str) -> Iterator[str]:
    is_plain = "a.attgenerated = ''" if reader.has("attgenerated") else "true"
    for column in records(reader, _ADJUSTED.format(family=family, is_plain=is_plain)):
        alter, default = f"ALTER TABLE {column['owner']} ALTER {column['name']}", column["expression"]
        if column["has_own_default"]:
            yield f"{alter} SET DEFAULT {default}" if default else f"{alter} DROP DEFAULT"
        if column["is_required"]:
            yield f"{alter} SET NOT NULL"


def _comments(table: _Record, columns: Sequence[_Record]) -> list[str]:
    subjects = [(f"{_kind(table)} {table['name']}", table["comment"])]
    subjects += [(f"COLUMN {table['name']}.{column['name']}", column["comment"]) for column in columns]
    return [f"COMMENT ON {subject} IS {comment}" for subject, comment in subjects if comment]


def _row_security(table: _Record) -> list[str]:
    switches = {"ENABLE": table["relrowsecurity"], "FORCE": table["relforcerowsecurity"]}
    return [f"ALTER TABLE {table['name']} {switch} ROW LEVEL SECURITY" for switch, is_on in switches.items() if is_on]


def _policy(reader: CatalogReader, policy: Policy, table: str) -> str:
    return words(
        f"CREATE POLICY {reader.connection.rules.quote(policy.name)} ON {table}",
        policy.restrictive and "AS RESTRICTIVE",
        f"FOR {policy.command} TO {', '.join(policy.roles)}",
        policy.using and f"USING ({policy.using})",
        policy.check and f"WITH CHECK ({policy.check})",
    )
