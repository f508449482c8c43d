"""Works out where a result's rows go: the table, its columns, and the key by which a row is found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dbmcp.catalog.catalog import Catalog, name_parts
from dbmcp.catalog.model import Details, Table
from dbmcp.engine.driver import SqlConnection
from dbmcp.engine.loading import Capacity, Creation, Load, Loader
from dbmcp.errors import InvalidArgument, Refused, did_you_mean
from dbmcp.features.write.load.new_table import new_types
from dbmcp.gate.hints import mode_hint
from dbmcp.gate.request import Request, sql_connection
from dbmcp.kept.whole import WholeResult
from dbmcp.settings.modes import Mode
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sql.refusals import ModeTooLow

_LISTED_COLUMNS = 40


@dataclass
class Plan:
    whole: WholeResult
    loader: Loader
    creation: Creation | None = None
    new_types: Mapping[str, str] = field(default_factory=dict)


def plan_for(request: Request, whole: WholeResult) -> Plan:
    _check_result(whole)
    if request.arguments["create"] and request.mode < Mode.FULL:
        error = ModeTooLow(f"create needs full mode, and the mode is {request.mode}.", Mode.FULL)
        hint = mode_hint(request, error).replace("It runs through run_statement", "It works")
        raise Refused(error.message, hint)
    with request.lease() as lease:
        connection = sql_connection(lease)
        catalog = request.catalog(connection, Fresh.ALL)
        loader = request.source.driver.loader(connection)
        if request.arguments["create"]:
            return _for_new_table(request, whole, catalog, loader)
        table = catalog.find(request.arguments["table"])
        if table.type != "table":
            raise InvalidArgument(f"{catalog.sql_name(table)} is a {table.type}.", "Load the rows into a table.")
        with connection.reading(request.call.remaining_ms()):
            loader.load = _load_into(table, whole, catalog, loader)
            loader.load = _with_conflicts(loader.load, request.arguments["on_conflict"], table, connection)
    return Plan(whole, loader)


def _check_result(whole: WholeResult) -> None:
    if not whole.columns:
        raise InvalidArgument(f"{whole.name} has no columns.", "Load the result of a query.")
    if masked := [whole.columns[place].name for place in sorted(whole.masked)]:
        raise Refused(
            f"A masked column is never loaded, and {whole.name} has {', '.join(masked)}.",
            "Run the query again without it.",
        )
    names = [column.name for column in whole.columns]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InvalidArgument(f"{whole.name} has two columns called {repeated}.", "Give each a name with AS.")


def _load_into(table: Table, whole: WholeResult, catalog: Catalog, loader: Loader) -> Load:
    capacities, masked = loader.capacities(table), catalog.masked(table)
    columns: dict[str, Capacity] = {}
    for given in whole.columns:
        name = _matching(given.name, table, catalog)
        if name in columns:
            raise InvalidArgument(f"Two columns of {whole.name} stand for {name}.", "Leave one of them out.")
        if name in masked:
            raise Refused(f"A masked column is never loaded, and {name} is one.", "Leave it out of the result.")
        if capacities[name].is_generated:
            raise InvalidArgument(f"The database computes {name}.", "Leave it out of the result.")
        columns[name] = capacities[name]
    return Load(catalog.quoted(table), columns)


def _matching(given: str, table: Table, catalog: Catalog) -> str:
    names = [column.name for column in table.columns]
    if given in names:
        return given
    alike = [name for name in names if name.casefold() == given.casefold()]
    if len(alike) == 1:
        return alike[0]
    known = did_you_mean(given, names, f"It has: {', '.join(names[:_LISTED_COLUMNS])}.")
    raise InvalidArgument(
        f"{catalog.sql_name(table)} has no column {given[:200]}.",
        f"{known} In the query that gives the result, rename the column with AS, or leave it out.",
    )


def _with_conflicts(load: Load, on_conflict: str, table: Table, connection: SqlConnection) -> Load:
    if on_conflict == "fail":
        return load
    if on_conflict == "skip":
        return load._replace(on_conflict="skip")
    keys, details = [table.primary_key], connection.details(table)
    if not table.primary_key or not set(table.primary_key) <= load.columns.keys():
        keys = [index.columns for index in details.indexes if index.unique and index.valid and not index.where]
    keys = list({frozenset(key): key for key in keys if set(key) <= load.columns.keys()}.values())
    key = _the_key(keys, table)
    # With no other column, a row that is there already is as the result has it.
    if len(key) == len(load.columns):
        return load._replace(on_conflict="skip", key=key)
    return load._replace(on_conflict="update", key=key, lacking=_lacking(load, table, details))


def _lacking(load: Load, table: Table, details: Details) -> list[str]:
    """An engine checks these before it looks for a conflict. A key's column may be numbered by the engine."""
    if any("INSERT" in trigger.events for trigger in details.triggers):  # It may fill them in.
        return []
    filled = {*load.columns, *details.defaults, *table.primary_key}
    return [each.name for each in table.columns if not (each.nullable or each.read_only or each.name in filled)]


def _the_key(keys: Sequence[Sequence[str]], table: Table) -> Sequence[str]:
    if len(keys) == 1:
        return keys[0]
    cause = "several of its unique keys and not its primary key" if keys else "none of its keys"
    raise InvalidArgument(
        f"update cannot tell which row of {table.name} to change, as the result has {cause}.",
        "Give the result the columns of the primary key, or of one unique key.",
    )


def _for_new_table(request: Request, whole: WholeResult, catalog: Catalog, loader: Loader) -> Plan:
    reference, rules = request.arguments["table"], loader.connection.rules
    parts = name_parts(reference)
    if len(parts) > 2 or not all(parts):
        raise InvalidArgument("table must be a name, or a schema and a name.", "Put a name with dots in quotes.")
    if not any(quote in reference for quote in '"`['):
        fold = {"lower": str.lower, "upper": str.upper}.get(rules.name_case, str)
        parts = list(map(fold, parts))
    existing = catalog.lookup(parts[0] if len(parts) > 1 else None, parts[-1])
    if existing and (len(parts) > 1 or existing.schema in catalog.info.search_path):
        raise InvalidArgument(f"{catalog.sql_name(existing)} exists already.", "To add to it, leave create out.")
    types = new_types(request.call, whole, loader)
    creation = loader.creation(".".join(map(rules.quote, parts)), types)
    loader.load = Load(creation.name, {name: loader.capacity(kind) for name, kind in types.items()})
    return Plan(whole, loader, creation, types)
