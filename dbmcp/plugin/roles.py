"""The optional part that runs a caller's transactions as their own role."""

from dbmcp.engine.roles import Readable, RoleRules, cannot_act_for, has_own_rights
from dbmcp.settings.model import Caller

__all__ = [
    "Caller",
    "Readable",
    "RoleRules",
    "cannot_act_for",
    "has_own_rights",
]
