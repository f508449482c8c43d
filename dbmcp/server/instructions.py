"""The few lines that a client is given at the start, for its model. They need no connection."""

from collections.abc import Collection, Sequence

from dbmcp.settings.model import Caller
from dbmcp.settings.modes import Mode
from dbmcp.sources.source import Source

_MODES = {
    Mode.READONLY: "reads only",
    Mode.READWRITE: "reads and changes of rows, but no DDL",
    Mode.FULL: "any statement",
}
_MOST_SOURCES = 5
# In the order of use. Where a step has several tools, the first that is offered takes it.
_STEPS = (
    (("search_schema",), "with the question, to find its tables"),
    (("describe_table",), "for keys, and with profile for real values"),
    (("describe_collection",), "for fields"),
    (("run_query",), "to read, with values in params"),
    (("find", "aggregate"), "to read documents"),
    (("show_result",), "to show the user a table or chart"),
)
_MIGRATING = "Before DDL, check describe_table's used_by, and a dry_run's locks, breaks and hint."
_ADVICE = {
    "query_results": "To join or reshape earlier results, even of different sources, use query_results.",
    "compare_schemas": "To see how two sources' schemas differ, use compare_schemas.",
    "run_statement": "Preview a write with run_statement's dry_run, then pass expect_rows.",
    "load_rows": "To insert a file's or a query's rows, pass their result to load_rows; never retype them.",
    "undo": "To take a write back, pass its undoId to undo.",
    "save_note": "Keep what the user explains about the data with save_note.",
}


def instructions(sources: Sequence[Source], caller: Caller, offered: Collection[str]) -> str:
    """They name only tools that are `offered`."""
    lines = [_about(sources, caller, offered)]
    if steps := _steps(offered):
        lines.append(f"Use {'; then '.join(steps)}.")
    if "run_query" in offered and any(source.options.checks != ("none",) for source in sources):
        lines.append("If an answer has checks, its numbers may be wrong: fix the query first.")
    if any(source.notebook for source in sources):
        lines.append("Follow the team's notes where an answer has them.")
    if tuning := [name for name in ("db_health", "advise_indexes") if name in offered]:
        lines.append(f"If the database is slow, use {'; then '.join(tuning)}.")
    lines += [advice for name, advice in _ADVICE.items() if name in offered]
    may_change_schema = any(source.mode_for(caller) is Mode.FULL for source in sources)
    if may_change_schema and "run_statement" in offered and "describe_table" in offered:
        lines.append(_MIGRATING)
    return "\n".join(filter(None, lines))


def _steps(offered: Collection[str]) -> list[str]:
    steps = []
    if "search_schema" not in offered:
        steps += [f"{name} for names" for name in ("list_tables", "list_collections") if name in offered]
    for names, purpose in _STEPS:
        if usable := [name for name in names if name in offered]:
            steps.append(f"{usable[0]} {purpose}")
    return steps


def _about(sources: Sequence[Source], caller: Caller, offered: Collection[str]) -> str:
    if not sources:
        return "No database is open yet: call connect first." if "connect" in offered else "There is no database."
    if len(sources) == 1:
        mode = sources[0].mode_for(caller)
        return f"The database is {sources[0].driver.title}, in {mode} mode: {_MODES[mode]}."
    named = [f"{each.name} ({each.driver.title}, {each.mode_for(caller)})" for each in sources[:_MOST_SOURCES]]
    more = f", and {len(sources) - len(named)} more" if len(sources) > len(named) else ""
    return f"The argument source picks a database: {', '.join(named)}{more}."
