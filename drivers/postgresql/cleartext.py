"""Keeps a password from crossing a network in clear text. libpq sends one whenever the server asks, with TLS or not."""

import os
from collections.abc import Callable, Mapping
from typing import TypeVar

import psycopg

from dbmcp.plugin import Unavailable

from ..tunnels import THIS_MACHINE, password_not_sent

_T = TypeVar("_T")

_WAS_ASKED = "server requested a cleartext password"
_HAS_NO_TLS = "server does not support SSL"


def connect_privately(parameters: dict[str, str], connect: Callable[[dict[str, str]], _T]) -> _T:
    """Only a server's demand shows that it needs TLS, so the first attempt bars clear text and a second demands TLS."""
    if _is_on_this_machine(parameters):
        return connect(parameters)
    effective = unopened_options(parameters) | parameters
    methods = effective.get("require_auth", "")
    if _is_settled(effective.get("sslmode"), methods) or _is_on_this_machine(effective):
        return connect(parameters)
    try:
        return connect(parameters | {"require_auth": f"{methods},!password".lstrip(",")})
    except psycopg.OperationalError as error:
        if _WAS_ASKED not in str(error):
            raise
    try:
        return connect(parameters | {"sslmode": "require"})
    except psycopg.OperationalError as error:
        if _HAS_NO_TLS in str(error):
            raise _not_sent() from None
        raise


def _is_settled(ssl_mode: str | None, methods: str) -> bool:
    """Whether the user's own options decide if a password may go in clear text."""
    if ssl_mode not in ("allow", "prefer") or "password" in methods:
        return True
    return bool(methods) and not methods.startswith("!")


def unopened_options(parameters: Mapping[str, str]) -> dict[str, str]:
    """All options as libpq takes them, with those of the environment, a service file and a password file."""
    # libpq reads those before it looks at the address, and with this one it then dials nothing.
    conninfo = psycopg.conninfo.make_conninfo("", **{**parameters, "hostaddr": "-"})
    unopened = psycopg.pq.PGconn.connect_start(conninfo.encode())
    try:
        given = {each.keyword.decode(): each.val for each in unopened.info} | {"password": unopened.password}
    finally:
        unopened.finish()
    del given["hostaddr"]
    return {name: value.decode(errors="replace") for name, value in given.items() if value}


def _is_on_this_machine(options: Mapping[str, str]) -> bool:
    """A tunnel's entrance is, too."""
    addresses = options.get("hostaddr") or os.environ.get("PGHOSTADDR") or options.get("host")
    return bool(addresses) and all(
        address in THIS_MACHINE or address.startswith(("/", "@")) for address in str(addresses).split(",")
    )


def _not_sent() -> Unavailable:
    return password_not_sent("sslmode=verify-full", "sslmode=disable")
