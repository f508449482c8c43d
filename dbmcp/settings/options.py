"""The table of options. One row gives an option's flag, variable, config key, merge rule and row in the reference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import add, or_
from pathlib import Path
from typing import Any, TypeVar

from dbmcp.settings.modes import MODES, Mode
from dbmcp.settings.option_kinds import (
    AllowList,
    Choice,
    ColumnNames,
    Command,
    File,
    Folders,
    JsonObject,
    Kind,
    NameOrFolder,
    Names,
    Number,
    SomeOf,
    Switch,
    Text,
)

_T = TypeVar("_T")

# The gravest first, as an answer has room for three.
CHECK_KINDS = tuple(
    "join_key fan_out null_logic integer_division date_range float_equality outer_join soft_delete spelling "
    "tied_limit".split()
)

TRANSFER_TIMEOUT_MS = 30 * 60 * 1000


@dataclass(frozen=True)
class Option:
    """All that is known of one option."""

    name: str
    default: Any
    kind: Kind
    about: str
    aliases: Sequence[str] = ()
    # Combines the server's value with a source's own. A source cannot set an option that has none.
    merge: Callable[[Any, Any], Any] | None = None
    unset: str = ""  # What holds when it is not set, where `default` does not say.
    page: str = ""  # The page of the manual that explains it.

    @property
    def flag(self) -> str:
        return flag(self.name)

    @property
    def variable(self) -> str:
        return f"DBMCP_{self.name.upper()}"

    @property
    def config_key(self) -> str:
        first, *others = self.name.split("_")
        return first + "".join(word.title() for word in others)

    @property
    def shown_default(self) -> str:
        return self.unset or (str(self.default) if self.default else "")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _own(server: _T, source: _T) -> _T:
    return source


def _tighter(server: int, source: int) -> int:
    """Of two limits, where 0 stands for none."""
    return min(server or source, source or server)


def _row(default: _T, kind: Kind, about: str, *aliases: str, **details: Any) -> _T:
    return field(default=default, metadata={"kind": kind, "about": about, "aliases": aliases, **details})


# fmt: off
@dataclass(frozen=True, repr=False)
class Options:
    """The value of every option, for the server or for one source. Aliases with one dash are the FireDAC server's."""

    conn: str | None = _row(
        None, Text("TEXT"), "The database's connection string: a URL, Key=Value;... or a file's path.",
        "-conn", page="engines")
    conn_env: str | None = _row(
        None, Text("VAR"), "Read the connection string from this environment variable.", "-conn-env")
    database: str | None = _row(
        None, Text("NAME"), "Use this database instead of the connection string's.", "-database")
    ssh: str | None = _row(
        None, Text("[USER@]HOST[:PORT]"), "Reach the database through this SSH server.", merge=_own, page="reaching")
    ssh_config: Path | None = _row(
        None, File("FILE"), "The SSH configuration to use instead of ~/.ssh/config.", merge=_own, page="reaching")
    password_command: str | None = _row(
        None, Command("COMMAND"), "A command that prints the database's password.", merge=_own, page="reaching")
    connect_args: str | None = _row(
        None, JsonObject("JSON"), "Arguments for the client library of a SQLAlchemy dialect, as a JSON object.",
        merge=_own, page="engines")
    demo: bool = _row(
        False, Switch(), "Serve a small sample database, which is deleted at exit.", "-demo")
    mode: Mode | None = _row(
        None, Choice("MODE", MODES), "What may run: readonly, readwrite (also row changes) or full (anything).",
        "-mode", merge=min, unset="readonly", page="modes")
    max_rows: int = _row(
        1000, Number("N", least=1), "The most rows in one answer.", "--maxrows", "-maxrows", "-max-rows", merge=min)
    max_bytes: int = _row(
        40_000, Number("N", least=100), "The most bytes in one answer (100 or more). Errors are exempt.",
        "-max-bytes", merge=min)
    timeout: int | None = _row(
        None, Number("MS", least=1), "The milliseconds for one call, including waits for locks and connections.",
        "-timeout", merge=min, unset="30000, or 5000 on MongoDB")
    transfer_timeout: int | None = _row(
        None, Number("MS", least=1), "The milliseconds for an export or a load that keeps making progress.",
        merge=min, unset="1800000, or --timeout if that is given", page="exports")
    lock_timeout: int = _row(
        1000, Number("MS", least=0), "The milliseconds that DDL or a dry run waits for a lock, or 0 for no limit.",
        merge=_tighter, page="writing")
    max_cost: int | None = _row(
        None, Number("N", least=1), "Refuse a statement whose estimated cost is above N, in the engine's own unit.",
        merge=min, page="modes")
    keep_results: int = _row(
        1024, Number("MB", least=1), "The megabytes of results that are kept for each caller.", page="results")
    max_connections: int = _row(
        10, Number("N", least=1), "The most connections to one database. Further calls wait.", merge=min)
    allow_multi: bool = _row(
        False, Switch(), "Allow several SQL statements in one call.", "-allow-multi", merge=min)
    format: str = _row(
        "json", Choice("FORMAT", ("json", "compact")), "Give each row as an object (json) or an array (compact).")
    tools: tuple[tuple[str, ...], ...] = _row(
        (), AllowList("NAME,..."), "Offer only these tools. The name core stands for the basic ones and saved queries.",
        merge=add, unset="all")
    checks: tuple[str, ...] = _row(
        (), SomeOf("KIND,...", CHECK_KINDS), "Look only for these mistakes in a query's meaning, or for none.",
        merge=_own, unset="all", page="checks")
    embeddings: str | None = _row(
        None, NameOrFolder("MODEL"), "Also find tables by meaning. MODEL is default, a Hugging Face name or a folder.",
        merge=lambda server, source: source, page="search")
    history: Path | None = _row(
        None, File("FILE"), "Let search learn from the SQL statements in this file.", merge=_own, page="search")
    notes: Path | None = _row(
        None, File("FILE"), "Keep notes about the data in this YAML file, and offer the save_note tool.",
        merge=_own, page="notes")
    dbt: Path | None = _row(
        None, File("FILE"), "Take descriptions and joins from this dbt manifest.json.", merge=_own, page="notes")
    allow_tables: tuple[tuple[str, ...], ...] = _row(
        (), AllowList("GLOB,..."), "Show only the tables that match, such as sales.*.", merge=add, page="policy")
    deny_tables: tuple[str, ...] = _row(
        (), Names("GLOB,..."), "Hide the tables that match.", merge=add, page="policy")
    mask: tuple[str, ...] = _row(
        (), ColumnNames("TABLE.COLUMN,..."),
        "Show the values of these columns as asterisks. An entry may end in :pseudonym or :last4.",
        merge=add, page="policy")
    mask_key_env: str | None = _row(
        None, Text("VAR"), "Make pseudonyms with the key in this environment variable.",
        unset="a random key for each start", page="policy")
    allow_routines: tuple[str, ...] = _row(
        (), Names("GLOB,..."), "Let these routines be called short of full mode, with no look inside them.",
        merge=_own, page="modes")
    max_affected: int | None = _row(
        None, Number("N", least=0), "Roll back a write that affects more than N rows.", merge=min, page="writing")
    confirm: bool = _row(
        False, Switch(), "Ask the person to approve each write.", merge=or_, page="writing")
    undo_dir: Path | None = _row(
        None, File("DIR"), "Keep the old rows of each write in this folder, and offer the undo tool.", page="writing")
    undo_days: int = _row(
        7, Number("N", least=1), "The number of days for which a write can be undone.", page="writing")
    audit_log: Path | None = _row(
        None, File("FILE"), "Append a JSON line for each call to this file.", page="writing")
    export_dir: Path | None = _row(
        None, File("DIR"), "Offer the export_query tool, which saves results in this folder.", page="exports")
    data_dirs: tuple[Path, ...] = _row(
        (), Folders("DIR,..."), "Let query_results, and reads on a DuckDB database, reach these folders' files.",
        merge=_own, page="results")
    config: Path | None = _row(
        None, File("FILE"), "Read options, databases, saved queries and more from this YAML file.", page="config")
    files: Path | None = _row(
        None, File("DIR"), "Let clients read this folder's files as MCP resources.", page="resources")
    resources: Path | None = _row(
        None, File("DIR"), "Publish as MCP resources the files that .meta.json files under this folder describe.",
        page="resources")
    http: str | None = _row(
        None, Text("[HOST:]PORT"), "Serve HTTP instead of standard input and output.", page="http")
    token_env: str | None = _row(
        None, Text("VAR"), "Over HTTP, require the bearer token in this environment variable.", page="http")
    allowed_hosts: tuple[str, ...] = _row(
        (), Names("HOST,..."), "The host names by which HTTP clients may reach this server.", page="http")
    stateless: bool = _row(
        False, Switch(), "Keep no HTTP sessions, so that any replica can answer.", page="http")
    log_level: str = _row(
        "info", Choice("LEVEL", ("debug", "info", "warning", "error")),
        "How much to log: debug, info, warning or error.")
# fmt: on


OPTIONS: Mapping[str, Option] = {
    each.name: Option(each.name, each.default, **each.metadata) for each in fields(Options)
}
SOURCE_OPTIONS: Mapping[str, Option] = {name: option for name, option in OPTIONS.items() if option.merge}


def for_source(server: Mapping[str, Any], source: Mapping[str, Any]) -> Options:
    """A source's options, from the values that were set for the server and for the source itself."""
    values = {**server, **source}
    for name in server.keys() & source.keys():
        merge = OPTIONS[name].merge
        assert merge
        values[name] = merge(server[name], source[name])
    return Options(**values)
