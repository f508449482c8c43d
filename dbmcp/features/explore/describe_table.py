"""describe_table: a table's columns, keys, indexes and rules, on request its DDL and a profile, or an object's SQL."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from dbmcp.catalog.catalog import Catalog, name_parts
from dbmcp.catalog.model import Column, Details, Table
from dbmcp.engine.objects import KINDS
from dbmcp.errors import InvalidArgument, NotAvailable, SqlError, did_you_mean
from dbmcp.features.explore.compact_description import column_text
from dbmcp.features.explore.object_description import describe_object
from dbmcp.features.explore.profile import profile
from dbmcp.features.explore.table_description import column_entry, table_entry
from dbmcp.gate.arguments import Argument
from dbmcp.gate.object_reading import table_ddl
from dbmcp.gate.request import Answer, Request, sql_connection
from dbmcp.gate.table_knowledge import known_of
from dbmcp.gate.tool import Tool
from dbmcp.results.page import fitting
from dbmcp.results.values import size
from dbmcp.settings.mask_forms import Form
from dbmcp.sources.catalog_cache import Fresh

_SUGGESTION = "Did you mean"
_MORE_HINT = "Pass columns, a glob such as addr*, to see the others."


def describe_table(request: Request) -> Answer:
    arguments = request.arguments
    name, globs, offset = arguments["table"], arguments["columns"], arguments["offset"] or 0
    if arguments["type"] in KINDS:
        return describe_object(request, name, arguments["type"], offset)
    try:
        profiled = bool(arguments["profile"])
        extras = {"with_ddl": bool(arguments["ddl"]), "with_users": bool(arguments["used_by"])}
        compact = (arguments["format"] or request.options.format) == "compact"
        return describe(request, name, globs, profiled, request.answer_bytes, compact=compact, **extras)[1]
    except NotAvailable as no_table:
        try:
            return describe_object(request, name, None, offset)
        except (NotAvailable, SqlError) as no_object:
            if no_object.hint.startswith(_SUGGESTION) and not no_table.hint.startswith(_SUGGESTION):
                no_table.hint = no_object.hint
            raise no_table from None


def describe(
    request: Request,
    name: str,
    globs: str | None,
    profiled: bool,
    max_bytes: int,
    *,
    with_ddl: bool = False,
    with_users: bool = False,
    compact: bool = False,
) -> tuple[Table, Answer]:
    def look(fresh: Fresh) -> tuple[Catalog, Table, list[Column], Details]:
        request.catalog_for([name.lower(), name_parts(name)[-1].lower()], fresh=fresh)
        catalog, table = request.look_up(lambda catalog: (catalog, catalog.find(name)))
        return catalog, table, _chosen(table, globs), _details(request, catalog, table)

    try:
        catalog, table, columns, details = look(Fresh.NOTHING)
    except (InvalidArgument, SqlError):  # The table may have changed since the catalog was read.
        catalog, table, columns, details = look(Fresh.ALL)
    view = request.view_of(catalog)
    masked = view.masks(table)
    entries = [column_entry(view, column, details, masked.get(column.name)) for column in columns]
    script = table_ddl(request, view, table, details, max_bytes * 2 // 3) if with_ddl else {}
    if with_users:
        from dbmcp.features.explore.used_by import used_by

        script |= used_by(request, catalog, table, columns if globs else None, (max_bytes - size(script)) // 2)
    remaining_bytes = max_bytes - (size(script) if script else 0)
    details = view.details_without_constants(table, details)
    answer = table_entry(view, table, columns, details, remaining_bytes // 2, compact=compact) | script
    answer |= known_of(request, catalog, table, remaining_bytes // 4)
    if profiled:
        countable = [column for column in columns if masked.get(column.name) in (None, Form.PSEUDONYM)]
        _add_profiles(request, catalog, table, countable, answer, entries)
    names = [column.name for column in columns]
    if not compact:
        return table, _with_columns(answer, names, entries, max_bytes)
    texts = [column_text(catalog, column, entry) for column, entry in zip(columns, entries, strict=True)]
    if not profiled:
        return table, _with_columns(answer, names, texts, max_bytes)
    return table, _with_profiled_texts(answer, texts, entries, max_bytes)


def _with_profiled_texts(answer: Answer, texts: Sequence[str], entries: Sequence[Answer], max_bytes: int) -> Answer:
    """A string has no room for a profile, so those stand beside the columns, and are cut with them."""
    names = [entry["name"] for entry in entries]
    both = [[text, entry["name"], entry.get("profile")] for text, entry in zip(texts, entries, strict=True)]
    answer = _with_columns(answer | {"profiles": {}}, names, both, max_bytes)
    shown = answer["columns"]
    profiles = {name: found for _, name, found in shown if found}
    return answer | {"columns": texts[: len(shown)], "profiles": profiles}


def _add_profiles(
    request: Request, catalog: Catalog, table: Table, columns: Sequence[Column], answer: Answer, entries: list[Answer]
) -> None:
    """Adds to each column's entry, and tells in the answer what was sampled, or why nothing could be."""
    try:
        about_sample, profiles = profile(request, catalog, table, columns)
    except SqlError as error:
        failure = f"No profile: {error.message[:200]} Pass columns to profile just some."
        answer["warning"] = f"{answer.get('warning', '')} {failure}".lstrip()
        return
    answer.update(about_sample)
    for entry in entries:
        if found := profiles.get(entry["name"]):
            entry["profile"] = found


def _details(request: Request, catalog: Catalog, table: Table) -> Details:
    with request.lease() as lease, lease.connection.reading_catalog(request.call.remaining_ms()):
        details = sql_connection(lease).details(table)
    return request.view_of(catalog).granted_details(table, details)


def _chosen(table: Table, globs: str | None) -> list[Column]:
    patterns = [glob.strip().lower() for glob in (globs or "").split(",") if glob.strip()]
    if not patterns:
        return list(table.columns)
    columns = [column for column in table.columns if _matches(column.name.lower(), patterns)]
    if not columns:
        hint = did_you_mean(patterns[0].strip("*"), [column.name for column in table.columns], "Leave columns out.")
        raise InvalidArgument(f"No column of {table.name} matches {', '.join(patterns)[:100]}.", hint)
    return columns


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) or name == glob for glob in globs)


def _with_columns(answer: Answer, names: Sequence[Any], entries: Sequence[Any], max_bytes: int) -> Answer:
    if size(answer) + size(entries) <= max_bytes:
        return answer | {"columns": entries}
    answer |= {"truncated": True, "hint": _MORE_HINT, "moreColumns": [], "moreColumnCount": len(entries)}
    remaining_bytes = max_bytes - size(answer)
    count = _described_count(names, entries, remaining_bytes)
    more = fitting(names[count:], remaining_bytes - size(entries[:count]) + 2)
    return answer | {"columns": entries[:count], "moreColumns": more, "moreColumnCount": len(entries) - count}


def _described_count(names: Sequence[str], entries: Sequence[Any], max_bytes: int) -> int:
    """How many columns can be described whole, when all the others are named, or half the bytes go to names."""
    names_bytes = size(names)
    all_named = names_bytes <= max_bytes
    remaining_bytes = max_bytes - (names_bytes if all_named else max_bytes // 2)
    for count, entry in enumerate(entries):
        remaining_bytes -= size(entry) + 1
        if all_named:
            remaining_bytes += size(names[count]) + 1
        if remaining_bytes < 0:
            return count
    return len(entries)


TOOL = Tool(
    "describe_table",
    "Show a table's columns, keys and rules, or another object's SQL.",
    [
        Argument("table", "string", required=True),
        Argument("columns", "string", "Glob of names"),
        Argument("profile", "boolean", "Add common values and ranges"),
        Argument("ddl", "boolean"),
        Argument("used_by", "boolean"),
        Argument("format", "string", choices=("json", "compact")),
        # An answer names these where they are needed.
        Argument("type", "string", choices=("table", "view", *KINDS), listed=False),
        Argument("offset", "integer", minimum=0, listed=False),
    ],
    describe_table,
)
