"""The `dbmcp` executable. What is slow to import is imported by the command that needs it."""

import gc
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

import click
from click.core import ParameterSource

from dbmcp import __version__
from dbmcp.catalog.building import without_collecting
from dbmcp.cli.clients import CLIENTS, print_entry
from dbmcp.cli.flags import FLAGS
from dbmcp.errors import DbmcpError
from dbmcp.system.secrets import scrub

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from dbmcp.cli.config import Config
    from dbmcp.cli.signals import Stop
    from dbmcp.server.dispatcher import Dispatcher
    from dbmcp.server.setups import Follower

_SIGNALLED = 128  # Added to a signal's number, for the exit status.
_OBJECTS_PER_COLLECTION = 5000  # At Python's 700, a page's rows would be searched for cycles several times.

log = logging.getLogger(__name__)


@click.group(
    "dbmcp",
    params=list(FLAGS.values()),
    invoke_without_command=True,
    subcommand_metavar="[COMMAND]",
    context_settings={"help_option_names": ["--help", "-help", "-h"], "max_content_width": 110},
)
@click.version_option(__version__, "--version", "-version", message="dbmcp %(version)s")
@click.pass_context
def dbmcp(context: click.Context, /, **_: Any) -> int | None:
    """Serve a database to an AI assistant over MCP, the Model Context Protocol.

    Without a command, dbmcp runs as a server: on standard input and output for the client that starts it, or on HTTP
    with --http. If you name no database, the assistant can open one with the connect tool.

    \b
    Examples:
      dbmcp check --conn postgresql://app@db/shop
      dbmcp client-config claude-code --conn shop.db
      dbmcp call list_tables --demo

    Each option can also be set as an environment variable, such as DBMCP_MAX_ROWS for --max-rows.
    """
    if context.invoked_subcommand:
        return None
    with _running(context) as (dispatcher, stop):
        serving = _serve(dispatcher, _reloader(context), stop)
        stop.run(serving, _http_loop() if dispatcher.settings.http else None)
    return _SIGNALLED + signal.SIGINT if stop.signal == signal.SIGINT else 0


def _http_loop() -> "AbstractEventLoop":
    """uvloop's, where that is installed."""
    from uvicorn.loops.auto import auto_loop_factory

    return auto_loop_factory()()


def _reloader(context: click.Context) -> "Follower | None":
    """A config that came through a pipe cannot be read again."""
    config: Config | None = context.obj
    if not config or not config.file.is_file():
        return None
    from dbmcp.cli.reloading import Reloader

    return Reloader(_layers(context), config)


async def _serve(dispatcher: "Dispatcher", follower: "Follower | None", stop: "Stop") -> None:
    import asyncio

    from dbmcp.server.resources.registry import ResourceRegistry

    resources = ResourceRegistry(dispatcher)
    with without_collecting():
        from dbmcp.server.setups import Setup, Setups

        setups = Setups(Setup(dispatcher, resources), follower)
        if http := dispatcher.settings.http:
            from dbmcp.server.http import serve_http

            serving = serve_http(setups, http, stop.requested)
        else:
            from dbmcp.server.stdio import serve_stdio

            serving = serve_stdio(setups, stop.requested)
        gc.freeze()  # The garbage collector need never look at what the imports made.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
    following = asyncio.create_task(setups.keep_current())
    try:
        await serving
    finally:
        following.cancel()
        setups.latest.dispatcher.sources.close()


@dbmcp.command(params=list(FLAGS.values()))
@click.argument("tool")
@click.argument("arguments", nargs=-1, metavar="[KEY=VALUE]...")
@click.pass_context
def call(context: click.Context, /, tool: str, arguments: tuple[str, ...], **_: Any) -> int:
    """Run one tool, as an assistant would.

    It prints a table in a terminal and JSON into a pipe, and exits 1 if the tool fails.

    \b
    Examples:
      dbmcp call search_schema --demo query="orders by country"
      dbmcp call run_query --demo sql="SELECT count(*) FROM orders"
    """
    from dbmcp.cli.call import call_tool, show

    with _running(context) as (dispatcher, stop):
        reply = stop.run(stop.until_stopped(call_tool(dispatcher, tool, arguments)))
    if reply:
        show(reply)
    return _status(int(reply.is_error) if reply else None, stop)


@dbmcp.command(params=list(FLAGS.values()))
@click.pass_context
def check(context: click.Context, /, **_: Any) -> int:
    """Test the connection and the login's rights.

    It connects to each database, and says whether the login can do more than the mode needs. It exits 1 if a
    connection fails.
    """
    from dbmcp.cli.check import check_sources

    with _running(context) as (dispatcher, stop):
        return _status(stop.run(stop.until_stopped(check_sources(dispatcher))), stop)


@dbmcp.command(params=list(FLAGS.values()))
@click.argument("chosen", nargs=-1, metavar="[CHECK]...")
@click.option("--all", "shows_all", is_flag=True, help="Print every finding, instead of five of each kind.")
@click.pass_context
def health(context: click.Context, /, chosen: tuple[str, ...], shows_all: bool, **_: Any) -> int:
    """Report slow queries, locks and other problems.

    It runs every check on each database, or only the CHECKs that you name, such as blocking or bloat. It exits 1 on a
    critical finding, or if a database cannot be reached.
    """
    from dbmcp.cli.health import report_health

    with _running(context) as (dispatcher, stop):
        reporting = report_health(dispatcher.sources.all(), chosen, shows_all=shows_all)
        return _status(stop.run(stop.until_stopped(reporting)), stop)


@dbmcp.command(params=list(FLAGS.values()))
@click.pass_context
def scan(context: click.Context, /, **_: Any) -> int:
    """Find the columns that hold personal data or secrets.

    It judges each column by its name and a small sample of its values, and prints no value. It prints a table and a
    mask entry in a terminal, and JSON into a pipe. It exits 1 if a database cannot be reached.
    """
    from dbmcp.cli.scan import report_scan

    with _running(context) as (dispatcher, stop):
        return _status(stop.run(stop.until_stopped(report_scan(dispatcher.sources.all()))), stop)


@dbmcp.command("client-config", params=list(FLAGS.values()))
@click.argument("client", type=click.Choice(list(CLIENTS), case_sensitive=False))
@click.pass_context
def client_config(context: click.Context, /, client: str, **_: Any) -> None:
    """Print the entry to add to an MCP client's settings.

    Give it the options that the server should have. The entry names an environment variable in place of a password.
    """
    from dbmcp.cli.merge import check_policy_can_hold, merged

    options = merged(_layers(context))
    if "config" not in options:
        check_policy_can_hold(options)
    print_entry(client, options)


def _layers(context: click.Context) -> list[dict[str, Any]]:
    """What the flags say, after a command's name and before it, and then what the variables say."""
    places = [
        (context, ParameterSource.COMMANDLINE),
        (context.parent, ParameterSource.COMMANDLINE),
        (context, ParameterSource.ENVIRONMENT),
    ]
    return [
        {name: place.params[name] for name in FLAGS if place.get_parameter_source(name) is source}
        for place, source in places
        if place
    ]


@contextmanager
def _running(context: click.Context) -> Iterator[tuple["Dispatcher", "Stop"]]:
    """It leaves the config file, as it was read, in `context.obj`."""
    from dbmcp.cli.merge import config_in, settings_from
    from dbmcp.cli.signals import Stop
    from dbmcp.cli.startup import started
    from dbmcp.system.signals import handling_signals

    def leave(number: int, _: object) -> None:
        """Takes a signal while no call can be running, when it is enough to unwind and clean up."""
        is_usual_end = number != signal.SIGINT and not context.parent  # A server then exits 0, unlike a command.
        sys.exit(0 if is_usual_end else _SIGNALLED + number)

    with handling_signals(leave):
        layers = _layers(context)
        context.obj = config_in(layers)
        with started(settings_from(layers, context.obj)) as dispatcher:
            yield dispatcher, Stop()


def _status(status: int | None, stop: "Stop") -> int:
    """A command that a signal kept from succeeding exits as a shell would report it."""
    if status != 0 and stop.signal:
        return _SIGNALLED + stop.signal
    return status or 0


def main() -> NoReturn:
    status: Any = 0
    _print_any_text()
    try:
        # On Windows click would expand the globs of a policy into file names, and $ and % in a password.
        status = dbmcp.main(prog_name="dbmcp", standalone_mode=False, windows_expand_args=False)
    except click.Abort:
        status = 130
    except SystemExit as stop:
        status = stop.code
    except (click.ClickException, DbmcpError) as error:
        status = 2
        click.echo(f"dbmcp: {scrub(' '.join(_complaint(error).split()))}", err=True)
    except Exception:
        status = 1
        log.exception("dbmcp failed.")
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status or 0)  # A thread that waits on a silent server would keep the process alive.


def _print_any_text() -> None:
    """Into a pipe or a file, Windows would write its code page, which lacks most letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8":
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def _complaint(error: click.ClickException | DbmcpError) -> str:
    """A stray argument is often a connection string, or a piece of one that lost its quotes."""
    if isinstance(error, DbmcpError):
        return str(error)
    message = error.format_message()
    if re.match(r"No such command(?! '[a-z\-]+'\.)|Got unexpected extra", message):
        return "An argument belongs to no option. A connection string follows --conn, in quotes."
    return re.sub(r"'[^' ]*(?:://|=)[^']*'", "that value", message)
