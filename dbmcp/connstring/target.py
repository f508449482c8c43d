"""A connection string after reading, whatever form it came in."""

import logging
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeVar
from urllib.parse import quote

from dbmcp.errors import InvalidArgument, did_you_mean, nearest
from dbmcp.system.secrets import HIDDEN

_T = TypeVar("_T")

Form = Literal["url", "jdbc", "firedac", "path", "keywords", "odbc", "ado"]

_TLS_KEY = re.compile(r"ssl|tls|encrypt|cert|trust|keystore|wallet|secure|crypt", re.IGNORECASE)
_SECRET_KEY = re.compile(r"pass|pwd|secret|token|credential|key$|^auth(orization)?$", re.IGNORECASE)
_FIREDAC_TUNING = re.compile(
    r"pooled|pool_\w+|monitorby|meta(def|cur|case)\w+|extendedmetadata|(login|read|write)timeout|tinyintformat"
    r"|unknownformat|oidasblob|guidendian|arrayscansample|resultmode|compress|(variant|boolean|guid|numeric)format"
    r"|charlenmode|odbcversion|(create|drop)database|name",
    re.IGNORECASE,
)
# What Prisma, Rails, Django, Go, Node and .NET read from a connection string to set up their own pools and types.
_FRAMEWORK_TUNING = re.compile(
    r"connectionlimit|pool(ing|size|timeout|recycle|preping)?|(min|max)(imum)?poolsize|maxoverflow|checkouttimeout"
    r"|reapingfrequency|statementcachesize|sockettimeout|connmaxage|connhealthchecks|(auto)?reconnect|parsetime"
    r"|servertimezone|useunicode|persistsecurityinfo|enlist|connectionlifetime|supa",
    re.IGNORECASE,
)
_SWITCHES = dict.fromkeys(("yes", "true", "on", "1"), True) | dict.fromkeys(("no", "false", "off", "0"), False)

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Entrance:
    """The near end of a tunnel. Each opening has its own, so that no client from before a break is used after it."""

    host: str
    port: int


class Passwords(Protocol):
    """Where a password that changes comes from."""

    def log_in(self, attempt: Callable[[str], _T]) -> _T: ...


@dataclass(frozen=True, repr=False)
class Target:
    """Where a database is, and how to log in to it."""

    form: Form
    scheme: str = ""  # The URL's scheme or the DriverID, in lower case.
    host: str = ""  # Several hosts stay as written, with their ports: "a:1,b:2".
    port: int | None = None
    database: str = ""  # Or a file's path.
    user: str = ""
    password: str = ""
    options: Mapping[str, str] = field(default_factory=dict)  # Keys as written.
    # The key after an unquoted password may be the rest of that password, so no message repeats it.
    doubtful_key: str = ""
    # A string that was taken for a path only because it is nothing else may be a secret, unless the file is there.
    doubtful_path: bool = False
    repeated_options: tuple[tuple[str, str], ...] = ()  # In order, by lower-case key. `options` has the last of each.
    connect_args: Mapping[str, Any] = field(default_factory=dict)  # From --connect-args, and never from a model.
    entrance: Entrance | None = None  # What to dial instead of `host` and `port`, which still name the database.
    passwords: Passwords | None = None

    def log_in(self, attempt: Callable[[str], _T]) -> _T:
        """Opens a further connection, long after the first perhaps: `attempt` gets the password that holds now."""
        return self.passwords.log_in(attempt) if self.passwords else attempt(self.password)

    def option(self, key: str) -> str | None:
        """The value of an option, by its key in lower case."""
        return next((value for name, value in self.options.items() if name.lower() == key), None)

    def option_values(self, key: str) -> list[str]:
        """Every value of an option that a URL may repeat, in the order given."""
        only = self.option(key)
        return [value for name, value in self.repeated_options if name == key] or ([] if only is None else [only])

    def known_options(self, known: Collection[str]) -> dict[str, str]:
        """The options by lower-case key. An unknown one is an error, unless it is a framework's and not about TLS."""
        options = {}
        for key, value in self.options.items():
            if key.lower() in known:
                options[key.lower()] = value
            elif _TLS_KEY.search(key):
                raise InvalidArgument(
                    f"The TLS setting {key} cannot be passed on to this engine.",
                    f"Its TLS settings are: {', '.join(sorted(filter(_TLS_KEY.search, known))) or 'none'}.",
                )
            elif client := self._client_of(key, lists_all=True):
                self._ignore(key, client, known)
            else:
                raise InvalidArgument(
                    f"The connection string has an unknown key: {self._shown_key(key, known)}.",
                    did_you_mean(key, known, 'Remove it. A password that holds ; goes in quotes: Password="a;b".'),
                )
        return options

    def without_tuning(self, known: Collection[str], *, lists_all: bool) -> "Target":
        """Leaves out the options that only tune another client. `lists_all` says that the engine has only `known`."""
        options = {}
        for key, value in self.options.items():
            client = self._client_of(key, lists_all=lists_all)
            if client and key.lower() not in known:
                self._ignore(key, client, known)
            else:
                options[key] = value
        return replace(self, options=options)

    def _client_of(self, key: str, *, lists_all: bool) -> str:
        """Who reads a key that the engine does not; empty if that is not known, or if the key is about TLS."""
        if _TLS_KEY.search(key):
            return ""
        if self.form == "jdbc" and lists_all:
            return "a JDBC driver"
        if self.form == "firedac" and _FIREDAC_TUNING.fullmatch(key):
            return "FireDAC"
        if _FRAMEWORK_TUNING.fullmatch(re.sub(r"[ _\-]", "", key)):
            return "an application's framework"
        return ""

    def _ignore(self, key: str, client: str, known: Collection[str]) -> None:
        log.warning("Ignoring %s, which only %s knows.", self._shown_key(key, known), client)

    def _shown_key(self, key: str, known: Collection[str]) -> str:
        return "the one after the password" if key == self.doubtful_key and not nearest(key, known) else key

    def secrets(self) -> list[str]:
        """The password, and the values of the options that look like one."""
        return [self.password, *_secrets_in(self.options), *_secrets_in(self.connect_args)]

    def redacted(self, shown: Collection[str]) -> str:
        """Built anew from the parts, so no reading of the original can leave a secret in it."""
        options = {
            key: value for key, value in self.options.items() if key.lower() in shown and not _SECRET_KEY.search(key)
        }
        if self.form == "path":
            is_unknown = self.doubtful_path and not os.path.exists(os.path.expanduser(self.database))
            return HIDDEN if is_unknown else self.database
        if self.form in ("url", "jdbc"):
            return self._redacted_url(options)
        return self._redacted_pairs(options)

    def _redacted_pairs(self, options: Mapping[str, str]) -> str:
        fields: dict[str, object] = {
            "DriverID": self.scheme,
            "Server": self.host,
            "Port": self.port,
            "Database": self.database,
            "User_Name": self.user,
            "Password": HIDDEN if self.password else "",
        }
        fields.update(options)
        return ";".join(f"{key}={value}" for key, value in fields.items() if value)

    def _redacted_url(self, options: Mapping[str, str]) -> str:
        login = quote(self.user, safe="")
        if self.password:
            login += f":{HIDDEN}"
        is_ipv6 = self.host.count(":") > 1 and "," not in self.host
        address = f"[{self.host}]" if is_ipv6 else self.host
        if login:
            address = f"{login}@{address}"
        if self.port:
            address += f":{self.port}"
        url = f"{self.scheme}://{address}/{self.database}"
        if query := "&".join(f"{key}={value}" for key, value in options.items()):
            url += f"?{query}"
        return url


def _secrets_in(value: Any, is_secret: bool = False) -> list[str]:
    """The texts under a key that looks like a secret's, at any depth."""
    if isinstance(value, Mapping):
        inner = [(item, is_secret or bool(_SECRET_KEY.search(key))) for key, item in value.items()]
    elif isinstance(value, list):
        inner = [(item, is_secret) for item in value]
    else:
        return [value] if is_secret and isinstance(value, str) else []
    return [secret for each in inner for secret in _secrets_in(*each)]


def switch(key: str, value: str) -> bool:
    """A yes-or-no option's value."""
    if value.strip().lower() not in _SWITCHES:
        raise InvalidArgument(f"The connection option {key} takes yes or no.")
    return _SWITCHES[value.strip().lower()]


def port_number(text: str) -> int | None:
    if text and not (re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 65536):
        raise InvalidArgument("The connection string's port is not a number from 1 to 65535.")
    return int(text) if text else None
