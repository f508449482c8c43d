"""What must be there before a table can be made: schemas, extensions, types, functions, collations and sequences.

Several tables may need the same, so each statement can also run where its object exists.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from dbmcp.plugin.objects import Unreadable

from . import definitions
from .definitions import record, records
from .reader import CatalogReader

_Object = tuple[str, int]  # A system catalog's name, and an oid in it.

_FIRST_USER_OID = 16384
# The object and its parts, such as defaults, indexes and a view's rule, each with what it depends on.
_NEEDS = f"""
    WITH RECURSIVE parts(classid, objid) AS (
        SELECT 'pg_catalog.{{catalog}}'::regclass::oid, {{oid}}::oid
        UNION SELECT d.classid, d.objid
        FROM parts p JOIN pg_catalog.pg_depend d ON (d.refclassid, d.refobjid) = (p.classid, p.objid)
        WHERE deptype IN ('a', 'i') AND d.classid <> 'pg_catalog.pg_trigger'::regclass
            AND d.objid NOT IN (
                SELECT oid FROM pg_catalog.pg_class WHERE relkind = 'S' AND d.classid = tableoid AND deptype = 'a'
            )
    )
    SELECT DISTINCT k.relname AS catalog, refobjid::bigint AS oid, deptype = 'e' AS is_part_of_it
    FROM parts JOIN pg_catalog.pg_depend USING (classid, objid) JOIN pg_catalog.pg_class k ON k.oid = refclassid
    WHERE deptype IN ('n', 'e', 'i') AND refobjid >= {_FIRST_USER_OID}
        AND (refclassid, refobjid) NOT IN (SELECT * FROM parts) ORDER BY 2
"""
_OTHER_USERS = """
    SELECT count(*) AS count FROM pg_catalog.pg_depend LEFT JOIN pg_catalog.pg_class c ON c.oid = objid
    WHERE refclassid = 'pg_catalog.pg_type'::regclass AND deptype = 'n'
        AND refobjid IN (SELECT unnest(ARRAY[oid, typarray]) FROM pg_catalog.pg_type WHERE oid = {oid})
        AND classid IN ('pg_catalog.pg_class'::regclass, 'pg_catalog.pg_type'::regclass) AND objid NOT IN ({family})
        AND c.relkind IS DISTINCT FROM 'i'
"""


def prerequisites(reader: CatalogReader, family: Sequence[int]) -> list[str]:
    """For a table and its partitions, in an order that works. Other tables are not among them."""
    walk = _Walk(reader, family)
    statements = list(walk.needs_of(("pg_class", family[0])))
    schemas = records(
        reader,
        f"""SELECT DISTINCT quote_ident(nspname) AS name FROM pg_catalog.pg_namespace n WHERE nspname <> 'public'
            AND oid >= {_FIRST_USER_OID} AND oid IN (
                SELECT relnamespace FROM pg_catalog.pg_class WHERE oid IN ({", ".join(map(str, family))})
                UNION SELECT pronamespace FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_trigger ON tgfoid = p.oid
                WHERE tgrelid IN ({", ".join(map(str, family))})
            ) ORDER BY 1""",
    )
    return list(dict.fromkeys([*(f"CREATE SCHEMA IF NOT EXISTS {each['name']}" for each in schemas), *statements]))


class _Walk:
    def __init__(self, reader: CatalogReader, family: Sequence[int]) -> None:
        self._reader = reader
        self._family = ", ".join(map(str, family))
        self._seen: set[_Object] = {("pg_class", oid) for oid in family}

    def needs_of(self, dependant: _Object) -> Iterator[str]:
        for need in self._needs(dependant):
            yield from self._create((need["catalog"], need["oid"]))

    def _needs(self, dependant: _Object) -> list[dict[str, Any]]:
        return records(self._reader, _NEEDS.format(catalog=dependant[0], oid=dependant[1]))

    def _create(self, needed: _Object) -> Iterator[str]:
        if needed in self._seen:
            return
        self._seen.add(needed)
        catalog, oid = needed
        if catalog == "pg_class" and self._row(needed, "relkind")["relkind"] != "S":
            return
        if catalog == "pg_type" and self._is_row_of_table(oid):
            return
        if (extension := self._extension_of(needed)) is not None:
            yield from self._create(extension)
            return
        yield from self.needs_of(needed)
        if statement := self._statement(needed):
            yield statement

    def _extension_of(self, needed: _Object) -> _Object | None:
        catalog, _ = needed
        if catalog == "pg_extension":
            return None
        for need in self._needs(needed):
            if need["is_part_of_it"]:
                return "pg_extension", need["oid"]
        return None

    def _row(self, wanted: _Object, columns: str) -> dict[str, Any]:
        return record(self._reader, f"SELECT {columns} FROM pg_catalog.{wanted[0]} o WHERE oid = {wanted[1]}")

    def _is_row_of_table(self, oid: int) -> bool:
        test = "EXISTS (SELECT 1 FROM pg_catalog.pg_class WHERE reltype = o.oid AND relkind <> 'c') AS is_row"
        return bool(self._row(("pg_type", oid), test)["is_row"])

    def _statement(self, needed: _Object) -> str | None:
        catalog, oid = needed
        if catalog == "pg_proc":
            return definitions.routine(self._reader, oid)
        if catalog == "pg_class":
            return definitions.sequence(self._reader, oid).replace("SEQUENCE", "SEQUENCE IF NOT EXISTS", 1)
        if catalog == "pg_type":
            return self._type(oid)
        if catalog == "pg_namespace":
            name = self._row(needed, "quote_ident(nspname) AS name")["name"]
            return None if name == "public" else f"CREATE SCHEMA IF NOT EXISTS {name}"
        if catalog == "pg_extension":
            found = self._row(needed, "quote_ident(extname) AS name, extnamespace::regnamespace AS schema")
            return f"CREATE EXTENSION IF NOT EXISTS {found['name']} SCHEMA {found['schema']}"
        return self._collation(needed) if catalog == "pg_collation" else None

    def _type(self, oid: int) -> str | None:
        """CREATE TYPE has no IF NOT EXISTS, so one that others use too goes in a block."""
        if self._row(("pg_type", oid), "typtype = 'm' OR typcategory = 'A' AND typtype = 'b' AS implied")["implied"]:
            return None
        statement = definitions.data_type(self._reader, oid)
        if not record(self._reader, _OTHER_USERS.format(oid=oid, family=self._family))["count"]:
            return statement
        if "$type$" in statement:
            raise Unreadable("A type's definition holds the quote that would enclose it.")
        return f"DO $type$ BEGIN {statement}; EXCEPTION WHEN duplicate_object THEN END $type$"

    def _collation(self, needed: _Object) -> str:
        found = self._row(needed, "*, collnamespace::regnamespace || '.' || quote_ident(collname) AS name")
        locale = (found.get("colllocale") or found.get("colliculocale") or found["collcollate"]).replace("'", "''")
        provider = {"i": "icu", "b": "builtin"}.get(found.get("collprovider", ""), "libc")
        options = "" if found.get("collisdeterministic", True) else ", DETERMINISTIC = false"
        return f"CREATE COLLATION IF NOT EXISTS {found['name']} (PROVIDER = {provider}, LOCALE = '{locale}'{options})"
