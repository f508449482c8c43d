"""SQL over a caller's results and data files. It passes the gate like any other, on a source that is made for it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import Driver
from dbmcp.errors import DbmcpError, NotAvailable, Refused, SqlError, Unavailable
from dbmcp.gate.gate import Admitted, Gate, open_gate
from dbmcp.gate.request import Answer, Request
from dbmcp.kept.origin import Origin
from dbmcp.kept.reading import Reader
from dbmcp.kept.result import NAME_PATTERN, KeptResult, named
from dbmcp.kept.statements import StatementOrigin
from dbmcp.kept.whole import as_table, made_whole
from dbmcp.results.export import use_system_allocator
from dbmcp.results.masking import AlreadyMasked, MaskedPlaces, shows_no_more
from dbmcp.results.rows import ResultColumn, Rows
from dbmcp.results.store import ResultStore
from dbmcp.settings.mask_forms import Form, split_entry
from dbmcp.settings.model import LOCAL_CALLER, Caller
from dbmcp.settings.modes import Mode
from dbmcp.settings.options import Options
from dbmcp.sources.change_feed import ChangeFeed
from dbmcp.sources.entry_matches import EntryMatches
from dbmcp.sources.registry import workspace_class
from dbmcp.sources.source import Source
from dbmcp.sources.sources import Sources

if TYPE_CHECKING:
    from dbmcp.features.query.arrow_tables import ArrowTable

SOURCE_NAME = "query_results"

_FILES = "files"
_TABLES_NAMED = 30
_NOT_PLAIN = re.compile(r"[^\w ]")  # In a mask, these could mean something.
_STAR = re.compile(r"(?i)(\bselect|\bdistinct|\bcolumns\s*\(|[,.])\s*\*|\A\s*from\b")
_AS_AMOUNT = {
    "interval": "To compare or sort it, write CAST({} AS INTERVAL), or select its seconds in the source's query.",
    "money": "To compare or add it, write CAST({} AS numeric) in the source's query.",
}


class Input(NamedTuple):
    """A result that a query reads, without its rows, which may go before those of the query's own result."""

    name: str
    origin: Origin
    columns: Sequence[ResultColumn]
    masked: MaskedPlaces


class Files(NamedTuple):
    """The folders that a query may read, and the options whose policies hold for them."""

    folders: tuple[Path, ...] = ()
    policies: tuple[Options, ...] = ()


class Host(Source):
    """The source that a call runs on. It has no tables, and the tightest limits of those that the rows are from."""

    def __init__(self, server: Options, read_from: tuple[Source, ...], data_files: Files) -> None:
        every = [server, *(source.options for source in read_from)]
        options = replace(
            server,
            max_rows=min(options.max_rows for options in every),
            max_bytes=min(options.max_bytes for options in every),
            timeout=min((options.timeout for options in every if options.timeout), default=None),
            max_cost=None,
            mode=Mode.READONLY,
            allow_multi=False,
            allow_tables=(),
            deny_tables=(),
            mask=(),
            data_dirs=(),
        )
        super().__init__(SOURCE_NAME, workspace_class()({}, ()), options, ChangeFeed())
        self.server = server
        self.read_from = read_from
        self.data_files = data_files


_host = lru_cache(Host)  # Each has threads.


def host_for(
    sql: str, caller: Caller, results: ResultStore[KeptResult], visible: Sequence[Source], server: Options
) -> Host:
    inputs = _inputs(sql, results, caller)
    read_from = {source.name for each in inputs for source in each.origin.sources}
    files = Files()
    if caller.files and (not inputs or _FILES in sql.lower()):
        files = _files(visible, server)
        read_from |= {source.name for source in visible if source.options in files.policies}
    return _host(server, tuple(source for source in visible if source.name in read_from), files)


def _inputs(sql: str, results: ResultStore[KeptResult], caller: Caller) -> list[Input]:
    """A word that looks like the name of no result may be a column's, so the engine is left to miss it."""
    found = (results.named(caller, name) for name in dict.fromkeys(re.findall(NAME_PATTERN, sql.lower())))
    return [Input(kept.name, kept.origin, kept.columns, kept.masked) for kept in found if kept]


def _files(visible: Sequence[Source], server: Options) -> Files:
    """Under a policy, a database that reads files shows them through its views alone, which the policy knows."""
    if not visible:
        return Files(server.data_dirs, (server,))
    behind_views = {
        folder
        for source in visible
        if gives(source.driver, Driver.open_data_dirs) and source.visibility.active
        for folder in source.options.data_dirs
    }
    owners = [source.options for source in visible if source.options.data_dirs]
    folders = dict.fromkeys(folder for options in owners for folder in options.data_dirs if folder not in behind_views)
    return Files(tuple(folders), tuple(owners))


class WorkspaceReader(Reader):
    def __init__(self, request: Request) -> None:
        super().__init__(request, request.arguments["sql"], request.arguments["params"], request.arguments)

    def _new_origin(self, index: int) -> StatementOrigin:
        return WorkspaceOrigin(self.request, self.sql, self.params)

    def _hints(self) -> list[Answer]:
        return [{}]  # A page that is kept needs neither the workspace nor the results that it came of.


class WorkspaceOrigin(StatementOrigin):
    __slots__ = ("_inputs", "_remarks")

    source: Host

    def __init__(self, request: Request, sql: str, params: Mapping[str, Any] | None) -> None:
        super().__init__(request, sql, params, 0)
        self.key = (Host, self.key)  # A database's source may have the same name.
        self._inputs = _inputs(sql, request.results, request.caller)
        self._remarks: list[str] = []

    @property
    def sources(self) -> Sequence[Source]:
        return self.source.read_from

    @contextmanager
    def open(self, request: Request, sql: str) -> Iterator[Gate]:
        _check_installed()
        self._check_one_key()
        tables = {each.name: _table(request, each.name) for each in self._inputs}
        self._remarks = [remark for each in self._inputs for remark in _remarks(each, tables[each.name], sql)]
        files = self.source.data_files
        driver = workspace_class()({name: each.table for name, each in tables.items()}, files.folders)
        options = _with_policy(self.source.options, tables, files)
        source = Source(
            SOURCE_NAME, driver, options, ChangeFeed(), matches=self._entry_matches(), masker=AlreadyMasked()
        )
        own = replace(request, source=source, caller=LOCAL_CALLER)  # A caller's role held for the reads.
        try:
            with open_gate(own, sql, self._params, reads_only=True, single=True) as gate:
                if not files.folders:
                    own.catalog(gate.connection)  # Else the checks would open another database just for it.
                yield gate
        except Refused as error:
            if "describe_table" in error.hint:
                error.hint = "Write a plain SELECT. The answer that named a result lists its columns."
            raise
        except (SqlError, NotAvailable) as error:
            raise self._explained(request, own, error) from None

    def _check_one_key(self) -> None:
        """Each database that `connect` opens has its own, so a join of their pseudonyms would find nothing."""
        keyed = [each for each in self._inputs if Form.PSEUDONYM in each.masked.values()]
        if len({source.masker.key for each in keyed for source in each.origin.sources}) > 1:
            raise Refused(
                "These results have pseudonyms of different keys, which never match.",
                "Leave those columns out, or name both databases as sources in a config file.",
            )

    def _entry_matches(self) -> EntryMatches:
        """An entry of the policy that misses a file closes it, unless the entry is meant for one of the databases."""
        matches = EntryMatches(warns=not self.sources)  # Each source warns of its own entries.
        for source in self.sources:
            matches.add(source.name, source.visibility, partial(source.lease, mode=Mode.READONLY))
        return matches

    @contextmanager
    def rows_of(self, gate: Gate, admitted: Admitted, limit: int | None) -> Iterator[Rows]:
        with super().rows_of(gate, admitted, limit) as result:
            result.warnings += self._remarks
            yield result

    def _explained(self, request: Request, own: Request, error: SqlError | NotAvailable) -> DbmcpError:
        """The usual hints lead to the tools of a database."""
        if _misses_a_table(error):
            for name in re.findall(rf"\b{NAME_PATTERN}\b", error.message.lower()):
                named(request.results, request.caller, name)
            error.hint = "A table here is the result of an earlier read, by the name in its answer."
            if self.source.data_files.folders:
                catalog = own.catalog()
                listed = [f"{_FILES}.{catalog.spell(table.name)}" for table in catalog.tables if table.schema == _FILES]
                error.hint += f" The data files are: {', '.join(listed[:_TABLES_NAMED]) or 'none'}."
        elif error.hint == SqlError.default_hint:
            error.hint = f"Correct the statement, which is {workspace_class().dialect}'s SQL."
        return error

    def masked_now(self, request: Request, columns: Sequence[ResultColumn]) -> MaskedPlaces:
        for each in self._inputs:
            if not shows_no_more(each.masked, each.origin.masked_now(request, each.columns)):
                raise Refused(f"More columns of {each.name} are masked now.")
        return {}

    def move_to(self, sources: Sources, *, has_masked: bool) -> bool:
        host = self.source
        read_from = tuple(filter(None, map(sources.successor_of, host.read_from)))
        if read_from == host.read_from and sources.options == host.server:
            return True
        if host.data_files.folders or len(read_from) < len(host.read_from):
            return False
        if not all(each.origin.move_to(sources, has_masked=bool(each.masked)) for each in self._inputs):
            return False
        self.source = _host(sources.options, read_from, host.data_files)
        return True


def _misses_a_table(error: SqlError | NotAvailable) -> bool:
    if isinstance(error, SqlError):
        return bool(error.missing and error.missing[0] == "table")
    return type(error) is NotAvailable


def _check_installed() -> None:
    use_system_allocator()
    extra = workspace_class().extra
    try:
        for library in workspace_class().libraries:
            import_module(library)
    except ImportError:
        raise Unavailable(f"query_results needs the extra {extra}.", f"Run: pip install 'dbmcp[{extra}]'") from None


def _table(request: Request, name: str) -> "ArrowTable":
    from dbmcp.features.query.arrow_tables import arrow_table

    kept = made_whole(request, name)
    with kept.held(request):
        if kept.table is None:
            kept.table = arrow_table(request, as_table(request, kept))
            request.results.resized(request.caller, kept)
        table: ArrowTable = kept.table
        return table


def _remarks(result: Input, table: "ArrowTable", sql: str) -> list[str]:
    """A column of text sorts and compares as text, which gives a wrong answer and no error."""
    remarks = []
    for name in table.kept_as_text:
        if _is_named(name, sql) or _STAR.search(sql):
            remarks.append(f"{result.name}.{name} is text here, as no one type holds all its values exactly.")
    for column, field in zip(result.columns, table.table.schema, strict=False):  # A document is many fields.
        advice = _AS_AMOUNT.get(column.type)
        if advice and field.type == "string" and _is_named(field.name, sql):
            remarks.append(f"{result.name}.{field.name} is text here. {advice.format(field.name)}")
    return remarks


def _is_named(column: str, sql: str) -> bool:
    return bool(re.search(rf"(?i)(?<!\w){re.escape(column)}(?!\w)", sql))


def _with_policy(options: Options, tables: Mapping[str, "ArrowTable"], files: Files) -> Options:
    """A masked column holds only stand-ins, so a filter on it would give a wrong number.

    A data file may be of the caller's making, so its masks show asterisks whatever their form.
    """
    policies = files.policies if files.folders else ()
    masks = [_mask(name, table, column) for name, table in tables.items() for column in table.masked]
    return replace(
        options,
        allow_tables=tuple((*globs, *tables) for policy in policies for globs in policy.allow_tables),
        deny_tables=tuple(glob for policy in policies for glob in policy.deny_tables),
        mask=(*masks, *(split_entry(entry)[0] for policy in policies for entry in policy.mask)),
    )


def _mask(name: str, table: "ArrowTable", column: str) -> str:
    """The entry for a masked column of a result. One that matches other columns too shows nothing of any."""
    glob, form = _NOT_PLAIN.sub("?", column), table.masked[column]
    matched = [each for each in table.table.schema.names if fnmatchcase(each.lower(), glob.lower())]
    is_plain = form is Form.PLAIN or len(matched) > 1
    return f"{name}.{glob}" if is_plain else f'{name}."{glob}":{form}'
