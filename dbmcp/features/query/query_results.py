"""query_results: a read in the workspace's SQL over the caller's results and data files."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

from dbmcp.engine.driver import Driver
from dbmcp.features.query.run_query import PAGE_ARGUMENTS
from dbmcp.gate.arguments import PARAMS, SQL
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.selection import check_selected
from dbmcp.gate.tool import Tool
from dbmcp.results.store import ResultStore
from dbmcp.settings.model import Caller, Settings
from dbmcp.sources.registry import workspace_class
from dbmcp.sources.source import Source
from dbmcp.sources.sources import Sources

_DESCRIPTION = f"Run {workspace_class().dialect} SQL over earlier answers: each result name is a table of all its rows."


def query_results(request: Request) -> Answer:
    from dbmcp.features.query.workspace import WorkspaceReader

    return WorkspaceReader(request).answer()


def _own_source(
    arguments: Mapping[str, Any], caller: Caller, sources: Sources, settings: Settings, results: ResultStore[Any]
) -> Source:
    from dbmcp.features.query.workspace import host_for

    host = host_for(arguments["sql"], caller, results, sources.visible(caller), settings.options)
    for source in host.read_from:
        check_selected(TOOL, source)
    return host


@cache
def _is_installed() -> bool:
    return all(map(find_spec, workspace_class().libraries))


def _with_files(tool: Tool, settings: Settings) -> Tool:
    if not any(options.data_dirs for options in (settings.options, *(each.options for each in settings.sources))):
        return tool
    return replace(tool, description=f"{_DESCRIPTION} Data files are the tables of the schema files.")


TOOL = Tool(
    "query_results",
    _DESCRIPTION,
    [SQL, replace(PARAMS, description=""), *PAGE_ARGUMENTS],  # run_query explains them.
    query_results,
    serves=Driver,
    own_source=_own_source,
    is_offered=_is_installed,
    adapt=_with_files,
)
