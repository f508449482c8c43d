"""What a driver and its connections need, to run transactions as a caller's role."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dbmcp.catalog.model import TableKey
from dbmcp.errors import Refused
from dbmcp.settings.model import Caller

# The tables that a role may read, each with the columns that it may read, or with None for all of them.
Readable = Mapping[TableKey, Collection[str] | None]


class RoleRules(NamedTuple):
    """What an engine takes. The patterns match the whole name of a setting, in lower case."""

    longest_role: int  # In bytes.
    settings: str = ""  # Empty on an engine that takes none.
    reserved_settings: str = ""  # dbmcp's locks and its reading of values depend on them.
    catalog_settings: str = ""  # They may change what the catalog says, as a search path does.
    conceals_tables: bool = False  # A role's catalog lacks even the names of those that it may not read.


def has_own_rights(caller: Caller) -> bool:
    """Whether the database may show this caller other things than it shows the login."""
    return caller.role is not None or bool(caller.settings)


def cannot_act_for(caller: Caller, reason: str) -> Refused:
    wanted = "with their settings" if caller.role is None else f"as the role {caller.role[:200]!r}"
    return Refused(
        f"The caller {caller.name} cannot run {wanted}: {reason.rstrip('.')}.",
        "Nothing runs under the shared login instead. An administrator must correct the role or the settings.",
    )
