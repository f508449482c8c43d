"""The optional part that runs a caller's transactions as their own role."""

from dbmcp.engine.roles import Caller, Readable, RoleRules, cannot_act_for, has_own_rights

__all__ = [
    "Caller",
    "Readable",
    "RoleRules",
    "cannot_act_for",
    "has_own_rights",
]
