"""Turns an engine's error into one that saves a round trip, and that keeps to the policy."""

import re
from collections.abc import Container, Sequence
from contextlib import suppress

from dbmcp.access.view import CallerView
from dbmcp.catalog.catalog import Catalog, name_parts
from dbmcp.catalog.model import Table
from dbmcp.engine.roles import has_own_rights
from dbmcp.errors import DbmcpError, Place, SqlError, nearest
from dbmcp.gate.request import Request
from dbmcp.settings.modes import Mode
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sql.refusals import ModeTooLow, slip_hint
from dbmcp.sql.statements import Statement

_LISTED_COLUMNS = 40
_AROUND_A_FAULT = 40  # The characters that are shown on each side.
_QUOTED_NAME = re.compile(r""""[^"]+"|`[^`]+`|'[^']+'|(?<=for table )\S+|(?<=for view )\S+""")
_FRESHNESS = {"table": Fresh.NAMES, "column": Fresh.ALL}


def explained(
    request: Request, error: SqlError, statements: Sequence[Statement], *, without_values: bool
) -> DbmcpError:
    """The error as the caller gets it. `without_values` withholds a message that may quote a masked value."""
    meaning = _with_hint(request, error, statements, without_values=without_values)
    if error.place and isinstance(meaning, SqlError):
        meaning.message += _pointing_at(error.place, statements, with_text=not without_values)
    return meaning


def _pointing_at(place: Place, statements: Sequence[Statement], *, with_text: bool) -> str:
    """The line of the caller's own text with a caret under it, as psql shows it."""
    offset = _offset_of(place, statements)
    if offset is None:
        return ""
    sql = statements[0].sql
    number = sql.count("\n", 0, offset) + 1
    before, after = sql[:offset].rpartition("\n")[2], sql[offset:].partition("\n")[0]
    if not with_text:
        return f"\nLINE {number}, column {len(before) + 1}"
    lead = f"LINE {number}: {'...' if len(before) > _AROUND_A_FAULT else ''}{before[-_AROUND_A_FAULT:]}"
    rest = after.rstrip()[:_AROUND_A_FAULT] + ("..." if len(after.rstrip()) > _AROUND_A_FAULT else "")
    return f"\n{lead}{rest}\n{' ' * len(lead)}^"


def _offset_of(place: Place, statements: Sequence[Statement]) -> int | None:
    """dbmcp may have put text of its own before the statement or after it, so one side may match alone."""
    for statement in statements if not place.after else ():
        start, end = statement.tokens[0].start, statement.tokens[-1].end
        if place.before.endswith(statement.sql[start:end]):
            return end
    for before, after in (place, ("", place.after), (place.before, "")):
        for statement in statements if before or after else ():
            start = statement.sql.find(before + after, statement.tokens[0].start, statement.tokens[-1].end)
            if start >= 0:
                return start + len(before)
    return None


def _with_hint(
    request: Request, error: SqlError, statements: Sequence[Statement], *, without_values: bool
) -> DbmcpError:
    if without_values:
        withheld = "The database rejected the statement. Its message is withheld, as it may show a masked value."
        error = SqlError(error.without_values or withheld, missing=error.missing)
    if slip := _slip_behind(error, statements):
        error.hint, error.missing = slip, None
    if not error.missing and not request.hides_tables:
        return error
    fresh = _FRESHNESS[error.missing[0]] if error.missing else Fresh.NOTHING
    # Without a catalog a hint is lost, but a hidden name must not get through.
    if request.caller.role is not None and error.missing:
        error.hint = error.default_hint  # The engine's own may suggest a column that the role cannot read.
    if request.hides_tables:
        return _with_catalog(error, request.view(fresh=fresh), statements)
    with suppress(DbmcpError):
        return _with_catalog(error, request.view_of(request.catalog(fresh=fresh)), statements)
    return error


def _slip_behind(error: SqlError, statements: Sequence[Statement]) -> str:
    """The hint for a slip in the SQL that explains the error, if there is one."""
    slip = next(filter(None, map(slip_hint, statements)), "")
    if not slip or not error.missing:
        return slip
    # A name that is missing is the engine's own finding, unless it has taken $1, or the s of %s, for a column.
    name = error.missing[1]
    return slip if slip.split()[0] in (name, f"%{name}") else ""


def mode_hint(request: Request, error: ModeTooLow) -> str:
    """What would let the statement run, where --mode alone would not."""
    if request.source.files:
        return request.source.files.why_read_only
    if error.needs is Mode.FULL and request.source.visibility.active:
        return "A source that hides tables or masks columns cannot be in full mode, so run it with another client."
    if error.needs is Mode.FULL and has_own_rights(request.caller):
        return "A caller with a role or settings cannot be in full mode, so run it with another client."
    if error.needs <= request.caller.mode:
        return error.hint
    token = f"It needs a token whose mode is {error.needs}."
    return token if error.needs <= request.source.mode else f"{error.hint} {token}"


def _with_catalog(error: SqlError, view: CallerView, statements: Sequence[Statement]) -> DbmcpError:
    catalog = view.catalog
    kind, name = error.missing or ("", "")
    parts = name_parts(name)
    if kind == "table" and view.has_policy:
        return catalog.missing(parts)
    if kind == "table":
        error.hint = catalog.table_hint(parts[-1]) or "list_tables and search_schema show the tables."
    elif kind == "column":
        error.hint = _column_hint(catalog, parts[-1], _named_tables(catalog, statements)) or error.hint
    if _tells_of_hidden(error, view, statements):
        return SqlError("The database rejected the statement, for a reason that lies in a table that is not available.")
    return error


def _tells_of_hidden(error: SqlError, view: CallerView, statements: Sequence[Statement]) -> bool:
    written = statements[0].sql if statements else ""
    told = f"{error.message} {error.hint}"
    if not view.has_policy:
        # A role may be kept from thousands of tables, and some will have a name that is also a word of the message.
        told = " ".join(_QUOTED_NAME.findall(told))
    return view.mentions_hidden(told, beyond=written)


def _named_tables(catalog: Catalog, statements: Sequence[Statement]) -> list[Table]:
    names = dict.fromkeys(token.name.lower() for statement in statements for token in statement.tokens)
    return [table for name in names for table in _tables_called(catalog, name, names)]


def _tables_called(catalog: Catalog, name: str, words: Container[str]) -> list[Table]:
    """Those in a schema that is among the SQL's `words`, or else those on the search path."""
    shown = [table for table in catalog.namesakes(name) if not catalog.is_hidden(table)]
    qualified = [table for table in shown if table.schema.lower() in words]
    return qualified or [table for table in shown if table.schema in catalog.info.search_path]


def _column_hint(catalog: Catalog, name: str, tables: Sequence[Table]) -> str:
    owners: dict[str, list[Table]] = {}
    for table in tables:
        for column in table.columns:
            owners.setdefault(column.name, []).append(table)
    similar = [column for column in owners if column.lower() == name.lower()] or nearest(name, owners)
    if similar:
        shown = [f"{catalog.spell(column)} (in {catalog.sql_name(owners[column][0])})" for column in similar]
        return f"Did you mean {' or '.join(shown)}?"
    if 0 < len(owners) <= _LISTED_COLUMNS:
        return " ".join(_columns_sentence(catalog, table) for table in tables)
    return ""


def _columns_sentence(catalog: Catalog, table: Table) -> str:
    columns = ", ".join(catalog.spell(column.name) for column in table.columns)
    return f"{catalog.sql_name(table)} has: {columns}."
