"""Connection URLs, also with a password that nobody escaped."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from urllib.parse import unquote

from dbmcp.connstring.pairs import split_pairs, with_fields
from dbmcp.connstring.target import Form, Target, port_number
from dbmcp.errors import InvalidArgument

_HOST = r"(?:\[[0-9A-Fa-f:.%\w]+\]|[\w.\-%\\]*)(?::[0-9]+)?"
_AFTER_LOGIN = re.compile(
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/(?P<path>[^?;@]*))?"
    r"(?:\?(?P<query>(?:[\w.\-]+=[^&]*&?)*+)|;(?P<pairs>[\w .\-]+=.*))?",
    re.DOTALL,
)
_LOGIN_IN_OPTIONS = re.compile(r"[?&;]\s*(user|username|user id|uid|password|pwd)\s*=", re.IGNORECASE)
_ESCAPING = "In a URL's user name, password and options, write @ as %40, / as %2F, ? as %3F, # as %23 and % as %25."


def read_url(form: Form, scheme: str, rest: str) -> Target:
    """`rest` is what follows `://`."""
    if rest.startswith("/"):
        path, _, query = rest[1:].partition("?")
        return with_query(Target(form, scheme, database=decoded(path)), query)
    login, address = _split_login(rest)
    user, _, password = login.partition(":")
    host, port = address["hosts"], ""
    if "," not in host and (found := re.fullmatch(r"\[?(.*?)\]?(?::([0-9]+))?", host)):
        host, port = found[1], found[2] or ""
    target = Target(
        form,
        scheme,
        decoded(host),
        port_number(port),
        decoded(address["path"] or ""),
        decoded(user),
        decoded(password),
    )
    if address["pairs"]:
        pairs, doubtful_key = split_pairs(address["pairs"])
        return with_fields(replace(target, doubtful_key=doubtful_key), pairs)
    return with_query(target, address["query"] or "")


def with_query(target: Target, query: str) -> Target:
    """The target with what follows a URL's `?`."""
    pairs = _query(query)
    after_password = next((after for (key, _), (after, _) in pairwise(pairs) if key.lower() == "password"), "")
    given = [("database", target.database), *pairs] if target.database else pairs  # The path names it first.
    counts = Counter(key.lower() for key, _ in given)
    repeated = tuple((key.lower(), value) for key, value in given if counts[key.lower()] > 1)
    return with_fields(replace(target, doubtful_key=after_password, repeated_options=repeated), dict(pairs))


def _readings(rest: str) -> list[tuple[str, re.Match[str]]]:
    """Tries each `@`, and none, as the end of the login."""
    readings = []
    for at in [-1, *(index for index, character in enumerate(rest) if character == "@")]:
        login = rest[: max(at, 0)]
        address = _AFTER_LOGIN.fullmatch(rest, at + 1)
        if address and not re.search(r"[/?;]", login.partition(":")[0]):
            readings.append((login, address))
    return readings


def _is_whole(address: re.Match[str]) -> bool:
    return bool(address["hosts"] and address["path"] is not None and address["query"])


def _split_login(rest: str) -> tuple[str, re.Match[str]]:
    """The login and the address. Exactly one reading must make sense."""
    readings = _readings(rest)
    if len(readings) > 1:
        # `?user=me@corp` names a login, and is not the end of one.
        readings = [reading for reading in readings if not _LOGIN_IN_OPTIONS.search(reading[0])]
    if any(_is_whole(address) for _, address in readings):
        # Beside a whole host/database?key=value, the @ of `appName=@account@` or `=me@corp` is part of the value.
        readings = [(login, address) for login, address in readings if re.search("[:/?;]", address[0])]
    if len(readings) > 1:
        raise InvalidArgument("The connection URL has an @ that can be read in two ways.", _ESCAPING)
    if not readings:
        raise InvalidArgument("The connection URL is not user:password@host:port/database?key=value.", _ESCAPING)
    return readings[0]


def _query(text: str) -> list[tuple[str, str]]:
    pairs = [part.partition("=") for part in text.split("&") if part]
    if not all(key and equals for key, equals, _ in pairs):
        raise InvalidArgument("An option of the connection URL is not key=value.", _ESCAPING + " Write & as %26.")
    # SQLAlchemy's URLs write the spaces of an ODBC driver's name as +.
    return [
        (key.strip(), decoded(value.replace("+", " ") if key.lower() in ("driver", "odbc_connect") else value))
        for key, _, value in pairs
    ]


def decoded(text: str) -> str:
    """Text with a % that escapes nothing was never escaped, and stands as it is."""
    if re.search(r"%(?![0-9A-Fa-f]{2})", text):
        return text
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text
