"""Saved queries, each a tool with typed arguments."""

from collections.abc import Sequence
from functools import partial

from dbmcp.engine.driver import SqlDriver
from dbmcp.errors import DbmcpError, InvalidArgument, did_you_mean
from dbmcp.features.write.bounds import Bounds
from dbmcp.features.write.writing import write
from dbmcp.gate.arguments import WITHOUT_UNDO, Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.kept.reading import read
from dbmcp.settings.model import QueryParameter, SavedQuery
from dbmcp.settings.modes import Mode
from dbmcp.sources.source import Source
from dbmcp.sql.statements import admit
from dbmcp.sql.vouched import Vouched


def saved_tool(saved: SavedQuery, source: Source) -> Tool:
    try:
        return _tool(saved, source)
    except DbmcpError as error:
        raise InvalidArgument(f"{saved.origin}: the query {saved.name}: {error.message}", error.hint) from None


def _tool(saved: SavedQuery, source: Source) -> Tool:
    if not isinstance(source.driver, SqlDriver):
        raise InvalidArgument(f"{source.name} takes no SQL.", "Give it a SQL source.")
    allow_multi = source.options.allow_multi
    routines = source.options.allow_routines if source.mode < Mode.FULL else ()
    vouched = Vouched(routines, source.mode) if routines else None
    rules = source.driver.rules
    statements = admit(saved.sql, rules, source.mode, allow_multi=allow_multi, reads_only=False, vouched=vouched)
    needs = max(statement.verdict.needs for statement in statements)
    declared = [parameter.name for parameter in saved.parameters]
    _check_parameters(declared, [name for statement in statements for name in statement.placeholders])
    is_read = needs is Mode.READONLY
    return Tool(
        saved.name,
        saved.description or f"Run the saved query {saved.name}.",
        _arguments(saved, source, is_read),
        partial(_read if is_read else _write, saved),
        changes="nothing" if is_read else "data",
        source=source.name,
        sql=saved.sql,
        needs=needs,
    )


def _arguments(saved: SavedQuery, source: Source, is_read: bool) -> list[Argument]:
    declared = [parameter.name for parameter in saved.parameters]
    arguments = [_argument(parameter) for parameter in saved.parameters]
    if is_read and "offset" not in declared:
        arguments.append(Argument("offset", "integer", minimum=0, listed=False))  # An answer's nextOffset leads here.
    if not is_read and source.options.undo_dir and WITHOUT_UNDO.name not in declared:
        arguments.append(WITHOUT_UNDO)
    return arguments


def _check_parameters(declared: Sequence[str], used: Sequence[str]) -> None:
    for name in used:
        if name not in declared:
            raise InvalidArgument(f"its SQL uses :{name}.", did_you_mean(name, declared, "Add it under parameters."))
    for name in declared:
        if name not in used:
            raise InvalidArgument(f"its SQL never uses :{name}.", "Use the parameter, or remove it.")


def _argument(parameter: QueryParameter) -> Argument:
    items = parameter.item_type if parameter.type == "array" else ""
    default = parameter.default
    if default is not None:
        default = Argument(parameter.name, parameter.type, items=items).read(default)
    return Argument(parameter.name, parameter.type, parameter.description, parameter.required, default, items=items)


def _read(saved: SavedQuery, request: Request) -> Answer:
    params = {parameter.name: request.arguments[parameter.name] for parameter in saved.parameters}
    shape = {key: value for key, value in request.arguments.items() if key not in params}
    return read(request, saved.sql, params, shape)


def _write(saved: SavedQuery, request: Request) -> Answer:
    arguments = dict(request.arguments)
    params = {parameter.name: arguments.pop(parameter.name) for parameter in saved.parameters}
    bounds = Bounds(most=request.options.max_affected)
    return write(request, saved.sql, params, bounds, without_undo=bool(arguments.get(WITHOUT_UNDO.name)))
