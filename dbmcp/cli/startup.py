"""Makes what the settings call for: folders, the audit log, the sample database and the sources."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import TextIO, cast

from dbmcp.errors import InvalidArgument, Refused
from dbmcp.gate.audit import append
from dbmcp.server.dispatcher import Dispatcher
from dbmcp.server.outlet import LogStream, Outlet
from dbmcp.server.tools import ToolRegistry
from dbmcp.settings.model import Caller, Settings
from dbmcp.sources.callers import before_claims
from dbmcp.sources.change_feed import ChangeFeed
from dbmcp.sources.sources import Sources
from dbmcp.system import secrets
from dbmcp.system.logs import start_logging
from dbmcp.system.scratch import remove_abandoned_folders

_LAST_LOG_SECONDS = 0.5


@contextmanager
def started(settings: Settings) -> Iterator[Dispatcher]:
    """Gives a dispatcher over the sources. At the end of the block, every connection is closed."""
    prepare_files(settings)
    remove_abandoned_folders()
    with ExitStack() as cleanup:
        cleanup.enter_context(_logging(settings.options.log_level))
        if settings.options.demo:
            from dbmcp.cli.sample import sample_database

            settings = with_sample(settings, str(cleanup.enter_context(sample_database())))
        dispatcher = dispatcher_for(settings)
        cleanup.callback(dispatcher.sources.close)
        yield dispatcher


def dispatcher_for(settings: Settings, earlier: Dispatcher | None = None) -> Dispatcher:
    """It opens no connection, and leaves the `earlier` one as it is."""
    for token in settings.http.tokens if settings.http else ():
        secrets.remember(token.secret)
    changes = earlier.changes if earlier else ChangeFeed()
    sources = Sources(settings, changes, earlier.sources if earlier else None)
    for caller in settings.http.callers if settings.http else ():
        _check_caller(caller, sources)
    return Dispatcher(settings, sources, ToolRegistry(settings, sources), changes)


def _check_caller(caller: Caller, sources: Sources) -> None:
    for source in sources.visible(caller):
        try:
            source.check_caller(before_claims(caller))
        except Refused as error:
            hint = "Change their role, settings or mode, or leave this source out of their sources."
            raise InvalidArgument(f"In the source {source.name}: {error.message}", hint) from None


@contextmanager
def _logging(level: str) -> Iterator[None]:
    """A pipe or a terminal that nobody reads must hold up no call. A file takes its lines directly."""
    if not sys.stderr or stat.S_ISREG(os.fstat(sys.stderr.fileno()).st_mode):
        start_logging(level)
        yield
        return
    outlet = Outlet(sys.stderr.fileno())
    stream = LogStream(outlet)
    with redirect_stderr(cast(TextIO, stream)):
        start_logging(level)
    try:
        yield
    finally:
        stream.report_dropped()
        outlet.drain(_LAST_LOG_SECONDS)
        start_logging(level)


def with_sample(settings: Settings, conn: str) -> Settings:
    sample, *others = settings.sources
    return replace(settings, sources=(replace(sample, conn=conn), *others))


def _check_records_are_private(settings: Settings) -> None:
    """An undo record holds whole rows, whatever the policy and whoever wrote them."""
    if not (undo_dir := settings.options.undo_dir):
        return
    every = (settings.options, *(source.options for source in settings.sources))
    for folder in (settings.options.files, *(folder for options in every for folder in options.data_dirs)):
        if folder and undo_dir.resolve().is_relative_to(folder.resolve()):
            raise InvalidArgument(f"--undo-dir lies in {folder}, whose files callers can read.", "Name another folder.")


def prepare_files(settings: Settings) -> None:
    _check_records_are_private(settings)
    options = settings.options
    _create_folder("--export-dir", options.export_dir)
    _create_folder("--undo-dir", options.undo_dir)
    folders = {"--export-dir": options.export_dir, "--files": options.files, "--resources": options.resources}
    for flag, folder in (folders | {"--undo-dir": options.undo_dir}).items():
        if folder and not folder.is_dir():
            raise InvalidArgument(f"{flag}: {folder} is not a folder.")
    if options.notes and options.config and options.notes.resolve() == options.config.resolve():
        raise InvalidArgument("--notes cannot be the config file, as a model writes to it.", "Name another file.")
    try:
        if options.audit_log:
            append(options.audit_log, b"")
    except OSError as error:
        raise InvalidArgument(f"--audit-log: {options.audit_log} cannot be written: {error.strerror}.") from None


def _create_folder(flag: str, folder: Path | None) -> None:
    try:
        if folder and not folder.exists():
            folder.mkdir(0o700, parents=True)
    except OSError as error:
        raise InvalidArgument(f"{flag}: {folder} cannot be created: {error.strerror}.") from None
