"""Turns the claims of a verified token into a caller, by the first grant that matches them."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dbmcp.settings.model import Caller, Grant

Claims = Mapping[str, Any]

CLAIM = re.compile(r"\{([\w.:/@\-]+)\}")  # How a role or a setting names one.
_MAX_CLAIM = 1000
_NAMING = ("preferred_username", "email", "upn")
_SPACE_SEPARATED = ("scope", "scp")
# They ask for an ID token, a refresh token or whatever was consented to, and give no right of their own.
_NO_RIGHTS = frozenset({"openid", "profile", "email", "address", "phone", "offline_access", ".default"})
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


class Forbidden(Exception):
    """The token is valid, and gives no rights here."""


def check_scopes(claims: Claims, scopes: Sequence[str]) -> None:
    """The token needs one of the scopes that clients ask for. Entra ID puts only a URL's last part into it."""
    wanted = [scope for scope in scopes if scope.rpartition("/")[2] not in _NO_RIGHTS]
    spellings = {spelling for scope in wanted for spelling in (scope, scope.rpartition("/")[2])}
    if wanted and not any(_holds(claims, name, each) for name in _SPACE_SEPARATED for each in spellings):
        raise Forbidden(f"The token lacks the scope {' or '.join(wanted)}.")


def caller_for(claims: Claims, grants: Sequence[Grant]) -> Caller:
    """A grant that matches and cannot be filled is final, since a later one may allow more."""
    subject = _value(claims, "sub")
    for grant in grants:
        if all(_holds(claims, name, wanted) for name, wanted in grant.when):
            return _granted(grant.caller, claims, subject)
    absent = {name for grant in grants for name, _ in grant.when if _claim(claims, name) is None}
    detail = f" It has no claim {' or '.join(sorted(absent))}." if absent else ""
    raise Forbidden(f"No grant matches the token.{detail}")


def _granted(template: Caller, claims: Claims, subject: str) -> Caller:
    """The grant's caller, filled in from the claims."""
    role = template.role and _filled(template.role, claims)
    if role and role.strip().lower() == "none":  # To an engine, this means the login itself.
        raise Forbidden(f"The role {template.role} comes out as none, which is not a role.")
    settings = tuple((name, _filled(value, claims)) for name, value in template.settings)
    return replace(template, name=_name(claims) or subject, subject=subject, role=role, settings=settings)


def _claim(claims: Claims, name: str) -> Any:
    """A name with dots is a claim's own, such as a URL, or else a path, such as realm_access.roles."""
    if name in claims:
        return claims[name]
    found: Any = claims
    for key in name.split("."):
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def _holds(claims: Claims, name: str, wanted: str) -> bool:
    found = _claim(claims, name)
    if name in _SPACE_SEPARATED and isinstance(found, str):
        found = found.split()
    values = found if isinstance(found, list) else [found]
    return any(_text(each) == (wanted.lower() if isinstance(each, bool) else wanted) for each in values)


def _text(value: object) -> str | None:
    if isinstance(value, int | float):
        return json.dumps(value)
    return value if isinstance(value, str) else None


def _filled(template: str, claims: Claims) -> str:
    return CLAIM.sub(lambda found: _value(claims, found[1]), template)


def _value(claims: Claims, name: str) -> str:
    found = _claim(claims, name)
    if found is None:
        raise Forbidden(f"The token has no claim {name}.")
    text = _text(found)
    if text is None:
        raise Forbidden(f"The token's claim {name} is a list or an object, and one value is needed.")
    if not text.strip():
        raise Forbidden(f"The token's claim {name} is empty.")
    if not _is_plain(text):
        raise Forbidden(f"The token's claim {name} has a control character, or over {_MAX_CLAIM} characters.")
    return text


def _is_plain(text: str) -> bool:
    return len(text) <= _MAX_CLAIM and not _UNPRINTABLE.search(text)


def _name(claims: Claims) -> str | None:
    names = (claims.get(name) for name in _NAMING)
    return next((name for name in names if isinstance(name, str) and name.strip() and _is_plain(name)), None)
