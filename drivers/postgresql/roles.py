"""A caller's role and settings. They are local to each transaction, so nothing is left to take back."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache

from dbmcp.plugin import Rules
from dbmcp.plugin.roles import Caller, Readable, RoleRules

from .catalog import CLASSES, IS_TABLE
from .reader import CatalogReader

Literal = Callable[[str], bytes]  # Quotes a text, in the connection's encoding.

_LONGEST_NAME = 63

ROLE_RULES = RoleRules(
    longest_role=_LONGEST_NAME,
    settings=r"[^\W\d][\w$]*(\.[^\W\d][\w$]*)*",
    reserved_settings=(
        r"role|session_authorization|(default_)?transaction_\w+|statement_timeout|application_name|seed"
        r"|client_encoding|standard_conforming_strings|backslash_quote|datestyle|extra_float_digits"
    ),
    catalog_settings=r"search_path|quote_all_identifiers",
)

# Where the server and its extensions show statements, often with their values, to everyone who has the same role.
_STATEMENT_RECORDS = (
    r"pg_stat_(statements|monitor(_internal)?|(get_(backend_)?)?activity)|pg_qualstats\w*|pg_(store|show)_plans"
)

# Where it counts a table's rows or bytes, whatever row-level security hides.
_ROW_COUNTS = (
    r"pg_class|pg_stat(io)?_(xact_)?(all|user)_(tables|indexes)|pg_stat_get_(xact_)?(\w+_tuples|tuples_\w+)"
    r"|pg_((total_)?relation|table|indexes)_size|pgstat(tuple|index)\w*|pg_relpages"
)

_READABLE = f"""
    FROM {CLASSES} LEFT JOIN pg_catalog.pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        AND NOT has_table_privilege(c.oid, 'SELECT') AND has_column_privilege(c.oid, attnum, 'SELECT')
    WHERE {IS_TABLE} AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
"""


def acting_statement(caller: Caller, application: str, literal: Literal) -> bytes:
    """The role comes first, so that a setting is made with the role's rights and not with the login's."""
    name = f"{application} {caller.name}".strip().encode("ascii", "replace").decode().replace("\0", "?")
    named = ("application_name", name[:_LONGEST_NAME])
    if not (own := _own_settings(caller)):
        return b"SET LOCAL application_name = " + literal(named[1])  # A query would take the snapshot.
    calls = [b"pg_catalog.set_config(%b, %b, true)" % (literal(key), literal(value)) for key, value in (*own, named)]
    return b"SELECT " + b", ".join(calls)


def noting_statement(caller: Caller, literal: Literal) -> bytes:
    """A query for the statement that brings a session's values back, should a function change them for good.

    pg_settings shows neither the role nor an application's own settings, so they are asked for by name.
    """
    names = b", ".join(map(literal, dict.fromkeys(["role", *(name for name, _ in caller.settings)])))
    call = b"format('pg_catalog.set_config(%L, %L, false)', name, current_setting(name, true))"
    return b"SELECT 'SELECT ' || string_agg(%b, ', ') FROM unnest(ARRAY[%b]) name WHERE %b" % (
        call,
        names,
        b"name = 'role' OR strpos(name, '.') > 0",
    )


def _own_settings(caller: Caller) -> list[tuple[str, str]]:
    return [*([] if caller.role is None else [("role", caller.role)]), *caller.settings]


@cache
def among_tenants(rules: Rules) -> Rules:
    """For a caller with settings. The server cannot tell them from others who have the same role."""
    closed = filter(None, (rules.privileged_names, _STATEMENT_RECORDS, _ROW_COUNTS))
    return replace(rules, privileged_names="|".join(closed))


def readable(reader: CatalogReader) -> Readable:
    names = ", ".join(map(reader.text, ("nspname", "relname", "attname")))
    found: dict[tuple[str, str], set[str] | None] = {}
    for schema, table, column in reader.fetch(f"SELECT {names} {_READABLE} AND {reader.user_schemas}"):
        found[schema, table] = None if column is None else {column, *(found.get((schema, table)) or ())}
    return found


def rights_version(reader: CatalogReader) -> Hashable:
    """A role's rights also change with its memberships, which touch no table's row in the catalog."""
    digest = "count(*), sum(hashtext(concat(c.oid, ' ', attnum)))::text"
    return tuple(reader.fetch(f"SELECT {digest} {_READABLE} AND {reader.user_schemas}")[0])
