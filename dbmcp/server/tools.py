"""The tools of one server, and which of them each caller is offered."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from importlib import import_module

from dbmcp.errors import InvalidArgument, Refused, did_you_mean
from dbmcp.gate.arguments import Argument
from dbmcp.gate.selection import CORE, check_selected, check_selection, is_selected, within_selection
from dbmcp.gate.tool import Tool
from dbmcp.server.saved_queries import saved_tool
from dbmcp.settings.model import LOCAL_CALLER, Caller, Settings
from dbmcp.settings.modes import Mode
from dbmcp.settings.options import Options
from dbmcp.sources.source import Source
from dbmcp.sources.sources import Sources

# The modules of dbmcp.features that have a TOOL, in the order in which clients list them.
_MODULES = (
    "explore.db_info",
    "explore.list_tables",
    "explore.describe_table",
    "search.search_schema",
    "query.run_query",
    "query.query_results",
    "compare.compare_schemas",
    "charts.show_result",
    "health.db_health",
    "advice.advise_indexes",
    "write.run_statement",
    "write.load.tool",
    "write.undo.tool",
    "export.export_query",
    "documents.list_collections",
    "documents.describe_collection",
    "documents.find",
    "documents.aggregate",
    "documents.count",
    "notes.save_note",
    "explore.connect",
)
BUILT_IN: Sequence[Tool] = [import_module(f"dbmcp.features.{name}").TOOL for name in _MODULES]

_REMEMBERED_CALLERS = 256

log = logging.getLogger(__name__)


class ToolRegistry:
    """The built-in tools and the saved queries, by name."""

    def __init__(self, settings: Settings, sources: Sources, tools: Sequence[Tool] = BUILT_IN) -> None:
        self._settings = settings
        self._sources = sources
        self._tools = {tool.name: _adapted(tool, settings) for tool in tools}
        by_name = {source.name: source for source in sources.all()}
        for saved in settings.queries:
            if saved.name in self._tools:
                raise InvalidArgument(f"{saved.origin}: the name {saved.name} is taken by a tool.", "Rename the query.")
            self._tools[saved.name] = saved_tool(saved, by_name[saved.source])
        self._offered = lru_cache(_REMEMBERED_CALLERS)(self._offered_over)
        self._apply_selection()
        for saved in settings.queries:
            source = by_name[saved.source]
            if (tool := self._tools.get(saved.name)) and is_selected(tool, source.options):
                source.saved_queries.append((saved, tool.needs))

    def _apply_selection(self) -> None:
        options = self._settings.options
        check_selection(options, self._tools, "--tools")
        for source in self._settings.sources:
            check_selection(source.options, self._tools, f"In the source {source.name}, tools")
        self._tools = {name: tool for name, tool in self._tools.items() if is_selected(tool, options)}
        self._warn_of_selection(options)

    def _warn_of_selection(self, options: Options) -> None:
        if options.tools and self._settings.is_deferred and not any(tool.opens_source for tool in self._tools.values()):
            log.warning("No database is given, and --tools leaves out connect, so none can be opened.")
        for name in (name for listed in options.tools for name in listed):
            if name.lower() not in (CORE, *map(str.lower, self.offered(LOCAL_CALLER))):
                log.warning("--tools names %s, which the mode, the engine or a missing option rules out.", name)

    def offered(self, caller: Caller) -> Mapping[str, Tool]:
        """The tools that a caller sees, with the argument `source` where there are several to choose from."""
        return self._offered(caller, self._sources.visible(caller))

    def unaffected_by_connect(self, caller: Caller) -> Mapping[str, Tool]:
        """From protocol 2026-07-28, no call may change the list. So it stays as it was before `connect`."""
        return self._offered(caller, ()) if self._settings.is_deferred else self.offered(caller)

    def _offered_over(self, caller: Caller, visible: Sequence[Source]) -> dict[str, Tool]:
        offered = {}
        for name, tool in self._tools.items():
            if not tool.is_offered():
                continue
            serving = [source.name for source in visible if self._serves(tool, source, caller)]
            if tool.takes_other and len(serving) < 2:
                continue
            if self._could_apply_later(tool, visible) and tool.is_enabled(self._settings, caller):
                offered[name] = tool
            elif serving:
                offered[name] = self._with_source_choice(tool, serving, visible)
        return offered

    @staticmethod
    def _with_source_choice(tool: Tool, serving: list[str], visible: Sequence[Source]) -> Tool:
        """The tool takes a `source` only where there is something to choose."""
        if len(visible) == 1 or tool.source or tool.own_source:
            return tool
        is_optional = tool.across_sources or tool.takes_result
        choice = Argument("source", "string", required=not is_optional, choices=serving)
        return replace(tool, arguments=[choice, *tool.arguments])

    def _could_apply_later(self, tool: Tool, visible: Sequence[Source]) -> bool:
        """Many clients read the list once, so before the first connection it holds every tool that could apply."""
        awaits_connection = self._settings.is_deferred and not visible
        return bool(tool.opens_source or awaits_connection) and tool.needs <= (self._settings.options.mode or Mode.FULL)

    def _serves(self, tool: Tool, source: Source, caller: Caller) -> bool:
        return (
            tool.applies_to(source.driver)
            and tool.source in (None, source.name)
            and tool.needs <= source.mode_for(caller)
            and not tool.opens_source
            and is_selected(tool, source.options)
            and tool.is_enabled(self._settings, caller)
        )

    def usable_hint(self, hint: str, options: Options, caller: Caller) -> str:
        """If all of it was about tools that are left out, it names those that there are."""
        usable = within_selection(hint, options)
        if usable or not hint:
            return usable
        names = [name for name, tool in self.offered(caller).items() if is_selected(tool, options)]
        return f"The tools are: {', '.join(names)}."

    def find(self, name: str, caller: Caller) -> Tool:
        """Finds a tool even if a source's mode or engine rules it out, so that `check_serves` can say why."""
        tool = self._tools.get(name)
        if tool and tool.is_enabled(self._settings, caller) and (not tool.source or caller.may_use(tool.source)):
            return tool
        offered = self.offered(caller)
        hint = did_you_mean(name, offered, f"The tools are: {', '.join(offered)}.")
        raise InvalidArgument(f"There is no tool {name[:100]}.", hint)

    def check_serves(self, tool: Tool, source: Source, caller: Caller) -> None:
        """Raises if the caller's mode on this source, its kind of engine or its list of tools rules the tool out."""
        if tool.needs > (mode := source.mode_for(caller)):
            raise Refused(
                f"{tool.name} needs {tool.needs} mode or more, and the mode is {mode}.",
                "run_query takes reads. Changing rows needs --mode readwrite, and all else --mode full.",
            )
        check_selected(tool, source)
        if not tool.applies_to(source.driver):
            others = [name for name, each in self._tools.items() if self._serves(each, source, caller)]
            raise InvalidArgument(f"{tool.name} does not apply to {source.driver.id}.", f"Use: {', '.join(others)}.")


def _adapted(tool: Tool, settings: Settings) -> Tool:
    tool = tool.adapt(tool, settings)
    return replace(tool, description=within_selection(tool.description, settings.options))
