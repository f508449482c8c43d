"""The part of `dbmcp check` that takes each role of the config file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dbmcp.engine.roles import has_own_rights
from dbmcp.errors import DbmcpError, Timeout
from dbmcp.server.grants import CLAIM
from dbmcp.settings.model import Caller
from dbmcp.sources.call import Call
from dbmcp.sources.callers import before_claims
from dbmcp.sources.source import Source


class RoleTrials:
    """Begins a transaction as each caller who has a role or settings on the source."""

    def __init__(self, source: Source, callers: Sequence[Caller]) -> None:
        self._source = source
        self._callers = [each for each in callers if has_own_rights(each) and each.may_use(source.name)]
        # Where each caller has a role, the login itself need not be able to enter the database.
        visitors = [each for each in callers if each.may_use(source.name)]
        self.all_have_roles = bool(visitors) and all(each.role is not None for each in visitors)
        self.working: list[Caller] = []
        self.failed = False

    def lines(self, call: Call) -> Iterator[str]:
        if self._callers:
            yield "Callers with rights of their own:"
        for caller in self._callers:
            who = f"{caller.name}, as the role {caller.role}" if caller.role is not None else caller.name
            yield f"  - {who}: {self._trial(caller, call)}"

    def _trial(self, caller: Caller, call: Call) -> str:
        source = self._source
        try:
            source.check_caller(before_claims(caller))
            if CLAIM.search(caller.role or ""):
                return "not tried, as a claim is filled in when someone signs in"
            untried = [name for name, value in caller.settings if CLAIM.search(value)]
            caller = replace(caller, settings=tuple(each for each in caller.settings if each[0] not in untried))
            with source.lease(call, source.mode_for(caller), caller) as lease:
                with lease.connection.reading(call.remaining_ms()):  # Callers may share a catalog that is read already.
                    pass
                catalog = source.catalogs_for(caller).get(call, lease.connection)
        except Timeout:
            raise
        except DbmcpError as error:
            self.failed = True
            return error.message
        self.working.append(caller)
        rest = f". Not tried, as a claim fills it in: {', '.join(untried)}" if untried else ""
        return f"{len(catalog.tables)} tables to show{rest}"
