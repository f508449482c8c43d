"""A call has three plain, synchronous steps: `prepare`, `run` and `encode`. `running.py` takes it through them."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from dbmcp.errors import ConnectionLost, DbmcpError, OtherColumns, Timeout, TooLarge, Unavailable
from dbmcp.gate.audit import AuditEntry
from dbmcp.gate.client import Client
from dbmcp.gate.request import Request
from dbmcp.gate.selection import check_selected
from dbmcp.gate.tool import Illustrated, Tool
from dbmcp.kept.result import KeptResult, named, names_in
from dbmcp.results.store import MEGABYTE, ResultStore
from dbmcp.server.export_links import add_link
from dbmcp.server.reply import Reply, error_reply, with_rows_last
from dbmcp.server.tools import ToolRegistry
from dbmcp.settings.model import Caller, Settings
from dbmcp.settings.options import Options
from dbmcp.sources.call import Interrupted
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sources.change_feed import ChangeFeed
from dbmcp.sources.source import Source
from dbmcp.sources.sources import Sources

_AUDITED_ERROR_FIELDS = ("statement", "committed")  # Others may hold values from the database.

log = logging.getLogger(__name__)


class PreparedCall(NamedTuple):
    """A call whose tool, source and arguments are known, and that has not run yet."""

    tool: Tool
    request: Request
    audit: AuditEntry


class Dispatcher:
    """Routes each call to its tool and source, and answers it, on every transport."""

    def __init__(self, settings: Settings, sources: Sources, tools: ToolRegistry, changes: ChangeFeed) -> None:
        self.settings = settings
        self.sources = sources
        self.tools = tools
        self.changes = changes
        self.results = ResultStore[KeptResult](settings.options.keep_results * MEGABYTE)

    def take_over_from(self, earlier: "Dispatcher") -> None:
        """The calls that are running go on in the `earlier` one, and what they keep is held to these settings."""
        self.sources.take_over_from(earlier.sources)
        earlier.results.max_bytes = self.results.max_bytes
        self.results = earlier.results
        self.results.keep_only(lambda kept: kept.origin.move_to(self.sources, has_masked=bool(kept.masked)))

    def prepare(self, name: str, given: Mapping[str, Any], caller: Caller, client: Client) -> PreparedCall | Reply:
        """Finds the tool and the source, and reads the arguments. A call that needs no database is answered here."""
        audit = AuditEntry(self.settings, name, caller, given.get("sql"))
        try:
            tool = self.tools.find(name, caller)
            audit.note_arguments(tool, given)
            own = {key: value for key, value in given.items() if key != "source" or tool.source or tool.opens_source}
            if tool.across_sources and not given.get("source") and len(visible := self.sources.visible(caller)) > 1:
                tool.read_arguments(own)
                answer = tool.across_sources(visible, caller)
                audit.finish("ok", answer)
                return Reply(orjson.dumps(answer).decode())
            source = self._source_for(tool, own, given.get("source"), caller, audit)
            return self.prepare_on(source, tool, own, caller, client, audit)
        except Exception as raised:
            return self._error_reply(failure(audit, raised), self.settings.options, caller)

    def _source_for(self, tool: Tool, own: Mapping[str, Any], named: Any, caller: Caller, audit: AuditEntry) -> Source:
        """The source that the call runs on, which is also noted in the audit entry."""
        if tool.opens_source:
            source = tool.opens_source(tool.read_arguments(own), self.sources, self.settings)
        elif tool.own_source:
            source = tool.own_source(tool.read_arguments(own), caller, self.sources, self.settings, self.results)
            audit.name_source(source)
        elif tool.takes_result and (names := names_in(tool.read_arguments(own)["result"])):
            source = self._source_of_results(tool, names, caller)
            audit.note_source(source)
            audit.fields["results"] = names
        else:
            source = self.sources.find(caller, tool.source or named)
            audit.note_source(source)
            self.tools.check_serves(tool, source, caller)
        return source

    def prepare_on(
        self, source: Source, tool: Tool, given: Mapping[str, Any], caller: Caller, client: Client, audit: AuditEntry
    ) -> PreparedCall:
        """Reads the arguments of a call whose source is known, and starts its deadline."""
        request = Request(source, caller, tool.read_arguments(given), source.new_call(), client, self.results)
        if tool.takes_other:
            request.other = self.sources.find(caller, request.arguments["other"])
            audit.fields["other"] = request.other.name
            self.tools.check_serves(tool, request.other, caller)
        if _writes(tool, request) and source.options.confirm and not request.arguments.get("dry_run"):
            request.approved = client.approval()
        return PreparedCall(tool, request, audit)

    def _source_of_results(self, tool: Tool, names: Sequence[str], caller: Caller) -> Source:
        """The first one's. Each source that they were read from must offer the tool."""
        origins = [named(self.results, caller, name).origin for name in names]
        for origin in origins:
            for source in origin.sources:
                check_selected(tool, source)
        return origins[0].source

    def encode(self, prepared: PreparedCall, outcome: Illustrated) -> Reply:
        """Ends a call that succeeded."""
        tool, request, audit = prepared
        link = None
        if outcome.export and self.settings.http:
            link = add_link(outcome.answer, outcome.export, request.caller)
        text = orjson.dumps(with_rows_last(outcome.answer))
        max_bytes = request.options.max_bytes
        # An answer that tells of a change has no limit, as an error would hide that the change was made.
        if len(text) > max_bytes and tool.changes == "nothing":
            raise TooLarge(f"The answer is over the limit of {max_bytes} bytes.", "Ask for less, or raise --max-bytes.")
        if tool.opens_source:
            audit.fields |= {"source": request.source.name, "connection": request.source.driver.redacted()}
            self.sources.switch_to(request.source)
            self.results.clear()  # They were read under another login.
        if "result" in outcome.answer:
            audit.fields["result"] = outcome.answer["result"]
        audit.finish("ok", outcome.answer)
        return Reply(text.decode(), outcome.images, link=link)

    def encode_failure(self, prepared: PreparedCall, raised: BaseException) -> Reply:
        """Ends a call that did not succeed."""
        if prepared.tool.opens_source:
            prepared.request.source.close()
        # A write that the engine or a bound turned down has a known outcome. One that was cut off may not.
        was_cut_off = isinstance(raised, Timeout | Interrupted | Unavailable) or not isinstance(raised, DbmcpError)
        prepared.audit.in_doubt = was_cut_off and prepared.request.call.may_have_committed
        return self._error_reply(failure(prepared.audit, raised), prepared.request.options, prepared.request.caller)

    def _error_reply(self, error: DbmcpError, options: Options, caller: Caller) -> Reply:
        error.hint = self.tools.usable_hint(error.hint, options, caller)
        return error_reply(error)


def _writes(tool: Tool, request: Request) -> bool:
    return tool.changes == "data" and not tool.only_looks(request.arguments)


def run(prepared: PreparedCall) -> Illustrated:
    """The blocking part of a call."""
    tool, request, audit = prepared
    if _writes(tool, request):
        audit.start_write()
    try:
        outcome = _run_with_retries(tool, request)
    except DbmcpError as error:
        if notice := request.source.take_notice():
            error.hint = f"{error.hint} {notice}".strip()
        raise
    if notice := request.source.take_notice():
        outcome.answer["notice"] = notice
    return outcome


def _run_with_retries(tool: Tool, request: Request) -> Illustrated:
    """A call that has sent no write is tried again after a lost connection, and again with a newer catalog."""
    causes: set[type[DbmcpError]] = set()
    while True:
        try:
            outcome = tool.run(request)
            return outcome if isinstance(outcome, Illustrated) else Illustrated(outcome, ())
        except (ConnectionLost, OtherColumns) as error:
            if isinstance(error, OtherColumns):
                request.catalog(fresh=Fresh.ALL)
            if request.call.wrote or type(error) in causes:
                raise
            causes.add(type(error))


def failure(audit: AuditEntry, raised: BaseException) -> DbmcpError:
    """Logs how a call ended, and gives the error for its caller. A cancellation is raised on."""
    if isinstance(raised, DbmcpError):
        audit.fields |= {key: raised.fields[key] for key in _AUDITED_ERROR_FIELDS if key in raised.fields}
        audit.finish("cancelled" if isinstance(raised, Interrupted) else raised.code)
        return raised
    if isinstance(raised, asyncio.CancelledError):
        audit.finish("cancelled")
        raise raised
    log.error("A call of %s failed.", audit.fields["tool"], exc_info=raised)
    audit.finish("unavailable")
    return Unavailable(f"dbmcp failed with an internal {type(raised).__name__}.", "The server's log says where.")
