"""The definitions that the policy follows on PostgreSQL."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial

from dbmcp.plugin import TableKey
from dbmcp.plugin.lineage import Definitions, Routine, Signature, TriggerBody

from ..dbapi import query_with
from ..named import among
from .catalog import CLASSES, IS_TABLE
from .kept_plans import Recurring
from .reader import CatalogReader

_QUERY_FUNCTIONS = r"(query|cursor|table|schema|database)_to_xml\w*|ts_stat|crosstab\d?|connectby|xpath_table|dblink\w*"
_SCHEMA_TABLES = (
    r"information_schema\.\w+|(pg_catalog\.)?pg_(class|namespace|attribute|type|enum|index|constraint|inherits|depend"
    r"|description|tables|indexes|database|roles|timezone_(names|abbrevs)|stat(io)?_(user|all)_(tables|indexes))"
)
_ROUTINES = "pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace"
# Writing a view out locks it and its tables, so it would wait for any REFRESH or migration that is under way.
_EXCLUSIVELY_LOCKED = """
    SELECT relation FROM pg_catalog.pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL
        AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
"""
_LOCKED = f"""c.oid IN ({_EXCLUSIVELY_LOCKED}) OR c.oid IN (
    SELECT ev_class FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_depend ON objid = r.oid
    WHERE classid = 'pg_catalog.pg_rewrite'::regclass AND refobjid IN ({_EXCLUSIVELY_LOCKED})
)"""

_BODY = """CASE WHEN lanname NOT IN ('sql', 'plpgsql') THEN NULL
    WHEN prosrc = '' THEN pg_get_functiondef(p.oid) ELSE prosrc END"""
_LANGUAGE = "JOIN pg_catalog.pg_language l ON l.oid = prolang"
_IS_TRIGGER_FUNCTION = "prorettype = 'pg_catalog.trigger'::regtype"
_FIRST_USER_OID = 16384
# Each thing through which a statement runs a function without naming it: its name, its kind and the function.
_FUNCTION_USERS = f"""(
    SELECT oprname AS name, 'operator' AS kind, oprcode::oid AS runs, xmin::text AS stamp
    FROM pg_catalog.pg_operator WHERE oid >= {_FIRST_USER_OID}
    UNION ALL SELECT typname, 'cast', castfunc, k.xmin::text
    FROM pg_catalog.pg_cast k JOIN pg_catalog.pg_type t ON t.oid = casttarget WHERE k.oid >= {_FIRST_USER_OID}
    UNION ALL SELECT proname, 'routine', unnest(ARRAY[aggtransfn::oid, aggfinalfn::oid]), a.xmin::text
    FROM pg_catalog.pg_aggregate a JOIN pg_catalog.pg_proc g ON g.oid = aggfnoid WHERE g.oid >= {_FIRST_USER_OID}
) users"""


class PostgreSQLDefinitions:
    def __init__(self, reader: CatalogReader) -> None:
        self._reader = reader
        # As in catalog_version: each change to a row of a catalog gives it a new xmin.
        self._has_xmin = reader.has("xmin") and reader.has("enumsortorder") and "-YB-" not in reader.banner

    def views(self) -> dict[TableKey, str | None]:
        """One that is locked has no text."""
        reader, text = self._reader, self._reader.text
        views = reader.fetch(f"""
            SELECT {text("nspname")}, {text("relname")},
                CASE WHEN {_LOCKED if self._has_xmin else "false"} THEN NULL ELSE {text("pg_get_viewdef(c.oid)")} END
            FROM {CLASSES} WHERE relkind IN ('v', 'm') AND {reader.user_schemas}
        """)
        return {(schema, name): sql for schema, name, sql in views}

    def definitions(self) -> Definitions:
        of_code = [self._routines_and_their_users, self._triggers, self._rules, self._defaults]
        views, generated, *code = self._reader.connection.together(
            self.views, self._generated, *(of_code if self._has_xmin else [])
        )
        routines, *triggers = code or [()]
        return Definitions(
            views,
            generated,
            routines,
            _QUERY_FUNCTIONS,
            triggers=[each for of_one_kind in triggers for each in of_one_kind],
            parents_show_heirs=True,
            own_schema_first=False,  # The server qualifies each name that the search path does not reach.
            locked=[key for key, sql in views.items() if sql is None],
            schema_tables=_SCHEMA_TABLES,
        )

    def _generated(self) -> dict[TableKey, dict[str, str | None]]:
        """The stored tree has the number of each column that is read, and reading it takes no lock."""
        reader, text = self._reader, self._reader.text
        if not reader.has("attgenerated"):
            return {}
        rows = reader.fetch(f"""
            SELECT {text("nspname")}, {text("relname")}, attnum, {text("attname")},
                CASE WHEN attgenerated <> '' THEN adbin::text END
            FROM {CLASSES} JOIN pg_catalog.pg_attribute ON attrelid = c.oid
            LEFT JOIN pg_catalog.pg_attrdef ON adrelid = attrelid AND adnum = attnum
            WHERE c.oid IN (SELECT attrelid FROM pg_catalog.pg_attribute WHERE attgenerated <> '') AND attnum > 0
        """)
        names = {(schema, table, number): name for schema, table, number, name, _ in rows}
        quote = reader.connection.rules.quote
        found: dict[TableKey, dict[str, str | None]] = defaultdict(dict)
        for schema, table, _, name, tree in rows:
            if tree:
                read = [names.get((schema, table, int(number))) for number in re.findall(r":varattno (-?\d+)", tree)]
                found[schema, table][name] = ", ".join(map(quote, filter(None, read))) or None
        return found

    def _routines_and_their_users(self) -> list[Routine]:
        """An operator, a cast or an aggregate is given as a routine that calls its function, with any arguments."""
        reader, text = self._reader, self._reader.text
        of_users = f"""
            SELECT {text("name")}, kind, {text("proname")}
            FROM {_FUNCTION_USERS} JOIN pg_catalog.pg_proc p ON p.oid = runs
        """
        routines, users = reader.connection.together(self._routines, partial(reader.fetch, of_users))
        names = {routine.name for routine in routines}
        quote = reader.connection.rules.quote
        callers = [Routine(name, f"{quote(runs)}(*)", kind=kind) for name, kind, runs in users if runs in names]
        return [*routines, *callers]

    def _routines(self) -> list[Routine]:
        """Without those in C and the extensions'. A body in another language than SQL cannot be judged."""
        reader, text = self._reader, self._reader.text
        rows = reader.fetch(f"""
            SELECT {text("proname")}, {text(_BODY)}, {text("pg_get_expr(proargdefaults, 0)")},
                {text("nspname")}, {text("array_to_string(proconfig, chr(31))")},
                pronargs - pronargdefaults, CASE WHEN provariadic = 0 THEN pronargs END,
                {text("array_to_string(proargnames, chr(31))")}, array_to_string(proargmodes, ''),
                {reader.column("prokind", "'f'")}::text
            FROM {_ROUTINES} {_LANGUAGE}
            WHERE lanname NOT IN ('c', 'internal') AND NOT {_IS_TRIGGER_FUNCTION} AND {reader.user_schemas}
            AND p.oid NOT IN (
                SELECT objid FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_proc'::regclass AND deptype = 'e'
            )
        """)
        routines = []
        for name, body, defaults, schema, settings, fewest, most, names, modes, kind in rows:
            schemas = [schema, *_search_path(settings)]
            is_counted = most is not None and kind != "p"  # A procedure's call names its results too.
            signature = Signature(schema, range(int(fewest), int(most) + 1) if is_counted else None)
            parameters = _given_parameters(names, modes, kind)
            routines.append(Routine(name, body, schemas, parameters, signature=signature))
            if defaults and "(" in defaults:  # A parameter's default may call a routine too.
                routines.append(Routine(name, f"SELECT {defaults}", schemas, signature=signature))
        return routines

    def _triggers(self) -> list[TriggerBody]:
        reader, text = self._reader, self._reader.text
        transition_tables = [text(f"to_json(t) ->> '{name}'") for name in ("tgnewtable", "tgoldtable")]
        rows = reader.fetch(f"""
            SELECT {text("nspname")}, {text("relname")}, {text("proname")}, {text(_BODY)},
                encode(tgargs, 'hex'), {", ".join(transition_tables)}
            FROM {CLASSES} JOIN pg_catalog.pg_trigger t ON tgrelid = c.oid
            JOIN pg_catalog.pg_proc p ON p.oid = tgfoid {_LANGUAGE}
            WHERE NOT tgisinternal AND {reader.user_schemas}
        """)
        triggers = []
        for schema, table, function, body, arguments, *row_names in rows:
            given = bytes.fromhex(arguments).decode(errors="replace").split("\0")[:-1]
            if function.startswith("tsvector_update_trigger"):
                sql = self._search_vector(given)
            else:
                sql = body and _as_it_runs(body, given)
            triggers.append(TriggerBody((schema, table), sql, list(filter(None, row_names))))
        return triggers

    def _search_vector(self, names: Sequence[str]) -> str:
        """What the built-in trigger does. Its arguments are the vector, a configuration and the texts."""
        columns = [f"NEW.{self._reader.connection.rules.quote(name)}" for name in names]
        return f"{''.join(columns[:1])} := {' || '.join(columns[2:])}"

    def _rules(self) -> list[TriggerBody]:
        reader, text = self._reader, self._reader.text
        rows = reader.fetch(f"""
            SELECT {text("nspname")}, {text("relname")},
                CASE WHEN {_LOCKED} THEN NULL ELSE {text("pg_get_ruledef(w.oid)")} END
            FROM {CLASSES} JOIN pg_catalog.pg_rewrite w ON w.ev_class = c.oid
            WHERE w.ev_type <> '1' AND {reader.user_schemas}
        """)
        return [TriggerBody((schema, table), sql and sql.split(" DO ", 1)[-1]) for schema, table, sql in rows]

    def _defaults(self) -> list[TriggerBody]:
        """A default that calls a function fills its column as a trigger would."""
        reader, text = self._reader, self._reader.text
        rows = reader.fetch(f"""
            SELECT {text("nspname")}, {text("relname")}, {text("attname")}, {text("proname")}
            FROM {CLASSES} JOIN pg_catalog.pg_attrdef d ON adrelid = c.oid
            JOIN pg_catalog.pg_attribute ON attrelid = adrelid AND attnum = adnum
            JOIN pg_catalog.pg_depend ON classid = 'pg_catalog.pg_attrdef'::regclass AND objid = d.oid
            JOIN pg_catalog.pg_proc p ON refclassid = 'pg_catalog.pg_proc'::regclass AND refobjid = p.oid
        """)
        quote = reader.connection.rules.quote
        return [
            TriggerBody((schema, table), f"NEW.{quote(column)} := {quote(function)}()")
            for schema, table, column, function in rows
        ]

    def stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        reader, text = self._reader, self._reader.text
        # A name that is not valid text cannot be sent back.
        names = None if reader.has_unchecked_text else names
        tables = f"FROM {CLASSES} WHERE {IS_TABLE} AND {reader.user_schemas} AND {among('relname', names)}"
        if not self._has_xmin:
            shape = "relnatts, CASE WHEN relkind IN ('v', 'm') THEN pg_get_viewdef(c.oid) END"
            return reader.fetch(query_with(f"SELECT relname, c.oid, {shape} {tables}", *names or ()))
        parts = [
            "pg_attribute WHERE attrelid = c.oid AND attnum > 0",
            "pg_rewrite WHERE ev_class = c.oid",
            "pg_attrdef WHERE adrelid = c.oid",
            "pg_inherits WHERE inhrelid = c.oid",
            "pg_inherits WHERE inhparent = c.oid",
            "pg_trigger WHERE tgrelid = c.oid",  # A foreign key has triggers on both its tables.
            "pg_proc WHERE oid IN (SELECT tgfoid FROM pg_catalog.pg_trigger WHERE tgrelid = c.oid)",
        ]
        sums = ", ' ', ".join(f"(SELECT sum(hashtext(xmin::text)) FROM pg_catalog.{rows})" for rows in parts)
        sql = f"SELECT {text('relname')}, c.oid, concat(n.xmin, ' ', {sums}) {tables}"
        return reader.fetch(_recurring(sql, names or ()))

    def routine_stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        reader = self._reader
        names = None if reader.has_unchecked_text else names
        sql = f"""
            SELECT {reader.text("proname")}, p.oid, p.xmin::text || ' ' || n.xmin::text
            FROM {_ROUTINES} WHERE {reader.user_schemas} AND {among("proname", names)}
            UNION ALL SELECT {reader.text("name")}, runs, stamp FROM {_FUNCTION_USERS} WHERE {among("name", names)}
        """
        return reader.fetch(_recurring(sql, [*(names or ())] * 2)) if self._has_xmin else []


def _recurring(sql: str, names: Sequence[str]) -> Recurring:
    query = query_with(sql, *names)
    return Recurring(query.parts, query.slots, query.values)


def _as_it_runs(body: str, arguments: Sequence[str]) -> str:
    """A trigger's arguments count as strings of its body, as one may name the table that it writes."""
    body = re.sub(r"(?i)\bcurrent_query\s*\(\s*\)", "to_json(NEW)", body)  # A write's text holds its values.
    strings = ["'" + argument.replace("'", "''") + "'" for argument in arguments]
    return "\n;".join([body, *strings])


def _search_path(settings: str | None) -> list[str]:
    """The schemas that a routine's own `SET search_path` names."""
    paths = [each.removeprefix("search_path=") for each in (settings or "").split("\x1f") if "search_path=" in each]
    return [schema.strip(' "') for path in paths for schema in path.split(",")]


def _given_parameters(names: str | None, modes: str | None, kind: str) -> list[str]:
    """A call names a procedure's results among its arguments, and not a function's."""
    every = names.split("\x1f") if names else []
    if not modes or kind == "p":
        return every
    return [name for name, mode in zip(every, modes, strict=False) if mode not in "ot"]
