"""`dbmcp check`: whether each source connects, and how well its login fits its mode."""

import asyncio
from contextlib import suppress

import click

from dbmcp.catalog.catalog import Catalog
from dbmcp.cli.check_cost import about_cost
from dbmcp.cli.check_notes import about_notes
from dbmcp.cli.check_provider import provider_reports
from dbmcp.cli.check_roles import RoleTrials
from dbmcp.cli.scan import about_personal_data
from dbmcp.errors import DbmcpError, InvalidArgument, Unavailable
from dbmcp.server.dispatcher import Dispatcher
from dbmcp.server.resources.registry import ResourceRegistry
from dbmcp.settings.model import LOCAL_CALLER, Caller
from dbmcp.sources.call import Call
from dbmcp.sources.source import Source
from dbmcp.sources.sources import Sources

_LOCKS = {
    "guard": "the guard, which judges each statement before it is sent",
    "engine": "the engine's own read-only lock",
    "rollback": "a rollback after every read",
}


async def check_sources(dispatcher: Dispatcher) -> int:
    """Prints a report on each source, and gives the exit status."""
    ResourceRegistry(dispatcher)  # Checks the config's files, as the server's start does.
    sources = dispatcher.sources.all()
    if not sources:
        raise InvalidArgument("There is nothing to check.", "Give --conn, --conn-env, --demo or --config.")
    own = (_report(source, dispatcher.sources, RoleTrials(source, dispatcher.settings.callers)) for source in sources)
    reports = await asyncio.gather(*own, *provider_reports(dispatcher.settings))
    click.echo("\n\n".join(text for text, _ in reports))
    return 0 if all(connected for _, connected in reports) else 1


async def _report(source: Source, sources: Sources, roles: RoleTrials) -> tuple[str, bool]:
    call = source.new_call()
    lines = [f"{source.name}: {source.driver.redacted()}"]

    def take_each_step() -> None:
        """The lines of the steps that worked stay, and so show which one failed."""
        for hop in sources.hops(source):
            lines.append(hop.check(source.driver.target, call))
        try:
            lines.extend(_findings(source, call, LOCAL_CALLER))
        except Unavailable:
            tried = list(roles.lines(call)) if roles.all_have_roles else []
            if not roles.working:
                raise
            lines.append(f"The login can enter only with a role, so this is what {roles.working[0].name} gets.")
            lines.extend([*_findings(source, call, roles.working[0]), *tried])
        else:
            lines.extend(roles.lines(call))
        lines.extend(about_cost(source, call, [LOCAL_CALLER, *roles.working]))

    try:
        await call.run(take_each_step)
    except DbmcpError as error:
        return "\n  ".join([*lines, error.message, error.hint]), False
    with suppress(Unavailable):  # The login can enter only with a role.
        lines.append(await about_personal_data(source))
    return "\n  ".join(lines), not roles.failed


def _findings(source: Source, call: Call, caller: Caller) -> list[str]:
    with source.lease(call, source.mode_for(caller), caller) as lease:
        connection = lease.connection
        catalog = source.catalogs_for(caller).get(call, connection)
        with connection.reading(call.remaining_ms()):
            locks = connection.read_only_enforced_by
            excess = connection.excess_privileges(source.mode)
            grants = connection.tighter_login(source.mode) if excess else []
    return [
        f"Engine: {source.driver.id} {catalog.info.version}",
        f"Database: {catalog.info.database}, with {len(catalog.tables)} tables to show",
        f"Mode: {source.mode}",
        "Reads are kept read-only by:",
        *(f"  - {_LOCKS.get(lock, lock)}" for lock in locks),
        *(f"Warning: the policy entry {entry} matches nothing." for entry in catalog.unmatched_policy()),
        *_about_policy(source, caller, catalog),
        *(f"Warning: {table.comment}" for table in catalog.tables if table.type == "unreadable"),
        *about_notes(source, catalog),
        *_about_login(source, excess, grants),
    ]


def _about_policy(source: Source, caller: Caller, catalog: Catalog) -> list[str]:
    if not source.visibility.active:
        return []
    from dbmcp.cli.check_views import about_policy

    return about_policy(catalog, source.catalogs_for(caller).lineage(catalog))


def _about_login(source: Source, excess: list[str] | None, grants: list[str]) -> list[str]:
    if excess is None and source.driver.file:
        return ["Login: none is needed for a file."]
    if excess is None:
        return ["Login: its rights cannot be read on this engine."]
    if not excess:
        return [f"Login: it can do no more than {source.mode} needs."]
    lines = [f"Login: it can do more than {source.mode} needs. It:", *(f"  - {each}" for each in excess)]
    if grants:
        lines += ["An administrator can create a tighter one:", *(f"  {each}" for each in grants)]
    return lines
