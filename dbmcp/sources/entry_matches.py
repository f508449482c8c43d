"""Which entries of the policy match something in which of a server's sources.

An entry that the server gives to all its sources is no slip as long as one of them has what it names.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import NamedTuple

from dbmcp.catalog.model import Column, Table, TableKey
from dbmcp.catalog.slips import Entry, closing, exact_entries, meant_by
from dbmcp.catalog.visibility import Visibility
from dbmcp.engine.abilities import gives
from dbmcp.engine.definitions import Witness
from dbmcp.engine.driver import Connection, DocumentConnection
from dbmcp.errors import DbmcpError
from dbmcp.sources.call import Call
from dbmcp.sources.pool import Lease

_KEPT_SECONDS = 60
_LONGEST_LOOK_SECONDS = 5


class _Member(NamedTuple):
    entries: Sequence[Entry]
    lease: Callable[[Call], AbstractContextManager[Lease]]


class _Matched(NamedTuple):
    entries: frozenset[Entry]
    at: float


class EntryMatches:
    """Is shared by the sources of one server. It asks another source only when a table would be closed otherwise."""

    def __init__(self, *, warns: bool = True) -> None:
        self.warns = warns  # Whether the log names an entry that matches nothing in a source.
        self._members: dict[str, _Member] = {}
        self._matched: dict[str, _Matched] = {}

    def add(self, source: str, policy: Visibility, lease: Callable[[Call], AbstractContextManager[Lease]]) -> None:
        """`lease` lends a connection of the source's own login."""
        self._members = {**self._members, source: _Member(exact_entries(policy), lease)}  # Calls may be reading it.

    def remove(self, source: str) -> None:
        self._members = {name: member for name, member in self._members.items() if name != source}
        self._matched.pop(source, None)

    def note(self, source: str, entries: frozenset[Entry]) -> None:
        """Comes before a source asks about the others, so that no two wait for each other's connection."""
        self._matched[source] = _Matched(entries, time.monotonic())

    def is_matched(self, entry: Entry, call: Call, *, but_in: str | None) -> bool:
        """A source that cannot be reached counts as it was last seen."""
        others = {name: member for name, member in self._members.items() if name != but_in and entry in member.entries}
        for name in sorted(others, key=lambda name: name not in self._matched):
            known = self._matched.get(name)
            if not known or time.monotonic() - known.at > _KEPT_SECONDS:
                self._look(name, others[name], call)
            if (known := self._matched.get(name)) and entry in known.entries:
                return True
        return False

    def _look(self, source: str, member: _Member, call: Call) -> None:
        seconds = min(call.remaining_ms() / 2000, _LONGEST_LOOK_SECONDS)
        with suppress(DbmcpError), call.part(time.monotonic() + seconds) as part, member.lease(part) as lease:
            with lease.connection.reading(part.remaining_ms()):
                tables, _ = with_fields(lease.connection, lease.connection.tables(), member.entries)
            self.note(source, frozenset(entry for entry in member.entries if any(map(entry.matches, tables))))


class SlipCheck:
    """For the catalogs that one login or role has of one source."""

    def __init__(self, source: str, policy: Visibility, matches: EntryMatches, *, of_role: bool) -> None:
        self._source = source
        self._policy = policy
        self._matches = matches
        self._of_role = of_role
        self._entries = exact_entries(policy)
        self._last_matched: dict[Entry, list[Table]] = {}
        self._keys_then: dict[Entry, set[TableKey]] = {}
        self.is_settled = True  # False while the outcome rests on other sources.

    def policy_for(
        self, tables: Sequence[Table], connection: Connection, call: Call
    ) -> tuple[Visibility, list[Witness]]:
        """The policy with what it has missed closed, and the documents that show its masked fields to be there."""
        tables, witnesses = with_fields(connection, tables, self._entries)
        matched = {entry: list(filter(entry.matches, tables)) for entry in self._entries}
        if not self._of_role:
            self._matches.note(self._source, frozenset(entry for entry in matched if matched[entry]))
        policy, self.is_settled = self._policy, True
        keys = {table.key for table in tables}
        for entry, found in matched.items():
            if found:
                self._last_matched[entry] = [replace(table) for table in found]
                self._keys_then[entry] = keys
            elif missed := self._missed(entry, tables, call):
                policy = closing(policy, entry, missed)
        return policy, witnesses

    def _missed(self, entry: Entry, tables: Sequence[Table], call: Call) -> list[Table]:
        """What an entry has matched here is its own, whatever other sources have."""
        if entry in self._last_matched and not self._of_role:
            return self._successors(entry, tables)
        meant = meant_by(entry, tables)
        if not meant:
            return []
        self.is_settled = False
        # A role may just not be shown what the login is.
        but_in = None if self._of_role else self._source
        return [] if self._matches.is_matched(entry, call, but_in=but_in) else meant

    def _successors(self, entry: Entry, tables: Sequence[Table]) -> list[Table]:
        """The tables that it matched, or the new ones that have a similar name or the same columns."""
        former = self._last_matched[entry]
        former_keys = {table.key for table in former}
        if kept := [table for table in tables if table.key in former_keys]:
            return kept
        new = [table for table in tables if table.key not in self._keys_then[entry]]
        return list(dict.fromkeys([*meant_by(entry, new), *self._shaped_like(former, new)]))

    @staticmethod
    def _shaped_like(former: Sequence[Table], tables: Sequence[Table]) -> list[Table]:
        shapes = [_shape(table) for table in former if table.columns]
        return [table for table in tables if _shape(table) in shapes]


def _shape(table: Table) -> list[str]:
    return [column.name for column in table.columns]


def with_fields(
    connection: Connection, tables: Sequence[Table], entries: Sequence[Entry]
) -> tuple[Sequence[Table], list[Witness]]:
    """A collection declares no fields, so those that masks name are looked for in its documents."""
    if not isinstance(connection, DocumentConnection) or not gives(connection, DocumentConnection.find_fields):
        return tables, []
    wanted: Mapping[Table, list[str]] = {
        table: [path for entry in entries if entry.is_mask for path in entry.columns_named(table)] for table in tables
    }
    described, witnesses = [], []
    for table, paths in wanted.items():
        known, found = connection.find_fields(table.name, paths) if paths else ([], [])
        described.append(replace(table, columns=[Column(path, "") for path in known]))
        witnesses += found
    return described, witnesses
