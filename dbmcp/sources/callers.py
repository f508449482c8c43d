"""Which roles and settings can hold on a source."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import replace

from dbmcp.engine.driver import Driver
from dbmcp.engine.roles import RoleRules, cannot_act_for
from dbmcp.settings.model import Caller
from dbmcp.settings.modes import Mode

# Even in quotes, an engine may take these for the login itself, or for all its roles.
_KEYWORDS = frozenset({"", "none", "all", "default", "public", "current_role", "current_user", "session_user"})


def check_caller(caller: Caller, driver: Driver, mode: Mode) -> None:
    """Raises unless the caller's role and settings can hold. `mode` is what the caller gets on the source."""
    if driver.role_rules is None:
        raise cannot_act_for(caller, f"the driver {driver.id} takes no role and no settings")
    if mode is Mode.FULL:
        raise cannot_act_for(caller, "in full mode they could undo that, so give them readwrite or readonly")
    if reason := _about_role(caller.role, driver.role_rules) or _about_settings(caller.settings, driver.role_rules):
        raise cannot_act_for(caller, reason)


def before_claims(caller: Caller) -> Caller:
    """A role that a claim fills in has no name to check yet."""
    return replace(caller, role=re.sub(r"\{[^{}]+\}", "{claim}", caller.role)) if caller.role else caller


def catalog_key(caller: Caller, driver: Driver) -> Hashable | None:
    """Equal for callers who see the same catalog, and None for those who see the login's."""
    pattern = driver.role_rules.catalog_settings if driver.role_rules else ""
    settings = tuple(each for each in caller.settings if re.fullmatch(pattern, each[0].lower()))
    return (caller.role, settings) if caller.role is not None or settings else None


def _about_role(role: str | None, rules: RoleRules) -> str:
    if role is None:
        return ""
    if role.strip().lower() in _KEYWORDS:
        return "that is not the name of a role"
    if not _is_sendable(role):
        return "its name has a character that cannot be sent"
    if len(role.encode()) > rules.longest_role:
        return f"its name is longer than the {rules.longest_role} bytes that the engine reads"
    return ""


def _about_settings(settings: Iterable[tuple[str, str]], rules: RoleRules) -> str:
    for name, value in settings:
        if not rules.settings:
            return "this engine takes a role, but no settings"
        if not re.fullmatch(rules.settings, name.lower()):
            return f"{name!r} is not the name of a setting"
        if re.fullmatch(rules.reserved_settings, name.lower()):
            return f"the setting {name} is dbmcp's own"
        if not _is_sendable(value):
            return f"the value of {name} has a character that cannot be sent"
    return ""


def _is_sendable(text: str) -> bool:
    return re.search("[\0\ud800-\udfff]", text) is None
