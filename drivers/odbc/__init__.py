"""Any ODBC source, through pyodbc. A source of a known engine gets that engine's dialect."""

import os
import re
from dataclasses import replace

from dbmcp.plugin import (
    InvalidArgument,
    Mode,
    Refused,
    Rules,
    SqlConnection,
    SqlDriver,
    Target,
    TooManyConnections,
    Unavailable,
    split_pairs,
    switch,
)
from dbmcp.plugin.indexes import IndexRules

from ..mssql import freetds
from ..odbc_strings import connection_string

_SAFE = frozenset(
    {"driver", "dsn", "sslmode", "sslverify", "forcetls", "tlsversion", "encrypt", "trustservercertificate"}
    | {"hostnameincertificate", "trusted_connection", "applicationintent", "multisubnetfailover", "app", "readonly"}
    | {"encryption", "tds_version", "fksupport", "timeout", "logintimeout", "schema", "warehouse", "role"}
    | {"dbq"}
)
_RENAMED = {"datasource": "DSN", "odbcdriver": "Driver"}
_FIELDS = {
    **dict.fromkeys(("server", "servername", "host"), "host"),
    **dict.fromkeys(("uid", "user", "username"), "user"),
    **dict.fromkeys(("pwd", "password"), "password"),
    "database": "database",
}
# A driver ignores a key that it does not know, so the TLS keys of these are checked here.
_TLS_KEYS = {
    "psqlodbc": {"sslmode"},
    "maodbc": {"sslca", "sslcapath", "sslcert", "sslkey", "sslcipher", "sslcrl", "sslcrlpath", "sslverify"}
    | {"forcetls", "tlsversion", "tlspeerfp", "tlspeerfplist", "tlskeypwd", "sslfp", "sslfplist"},
    "tdsodbc": {"encryption", "encrypt", "trustservercertificate"},
}
# Bits of MariaDB's OPTION. A silent reconnection would lose the read-only setting.
_COUNT_MATCHED_ROWS, _RECONNECT, _SEVERAL_STATEMENTS = 1 << 1, 1 << 22, 1 << 26
_SQL_SERVER = r"sql ?server|msodbcsql|sqlncli"
# The drivers that are known to read the key Server.
_KNOWS_SERVER = rf"{_SQL_SERVER}|psqlodbc|maodbc|myodbc|sqlite|tdsodbc"


class ODBC(SqlDriver):
    """The driver for a data source's name or an ODBC driver's. The engine is known only once it is connected."""

    id = "ODBC"
    variables = r"ODBC(SYSINI|INSTINI|INI)|FREETDS(CONF)?|TDSVER|PG[A-Z_]+|MYSQL_PWD|KRB5\w+"
    schemes = ("odbc",)
    safe_options = _SAFE
    install = "apt install unixodbc (dnf install unixODBC, brew install unixodbc), and pip install pyodbc"

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        self._session_rules: Rules | None = None
        self._keeps_to_database = False
        if not any(map(target.option, ("dsn", "driver", "filedsn"))):
            raise InvalidArgument(
                "The ODBC connection string names no data source and no driver.",
                "Write DSN=name or Driver={name}; with DriverID=ODBC, DataSource=name or ODBCDriver=name.",
            )
        if not trusted:
            _refuse_hidden_keys(target)

    @property
    def rules(self) -> Rules:  # type: ignore[override]
        """Those of the engine that the last connection found; until then, the strictest."""
        from .rules import UNKNOWN_RULES

        return self._session_rules or UNKNOWN_RULES

    @classmethod
    def claims(cls, target: Target) -> bool:
        return super().claims(target) or target.form == "odbc"

    @classmethod
    def normalise(cls, target: Target) -> Target:
        advanced, doubtful_key = split_pairs(target.option("odbcadvanced") or "")
        target = replace(target, doubtful_key=doubtful_key or target.doubtful_key)
        options: dict[str, tuple[str, str]] = {}
        for key, value in {**target.options, **advanced}.items():
            name = _RENAMED.get(key.lower(), key)
            if key.lower() in _FIELDS:
                target = replace(target, **{_FIELDS[key.lower()]: value})  # type: ignore[arg-type]
            elif key.lower() == "port" and value.isdecimal():
                target = replace(target, port=int(value))
            elif key.lower() == "osauthent" and switch(key, value):
                options["trusted_connection"] = "Trusted_Connection", "yes"
            elif key.lower() not in ("odbcadvanced", "osauthent"):
                options[name.lower()] = name, value
        return replace(target, options=dict(options.values()))

    def keep_to_database(self) -> None:
        self._keeps_to_database = True

    def index_rules(self, version: str) -> IndexRules:
        return IndexRules()

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        from ..odbc_connection import open_connection
        from .engines import DuckDBSource, connection_for
        from .mysql import MySQLSource

        library = self._library()
        self._check_tls_keys(library)
        text = connection_string(self._pairs(library, mode), for_freetds="tdsodbc" in library)
        seconds = self.target.option("logintimeout") or ""
        login_ms = 1000 * int(seconds) if re.fullmatch("[1-9][0-9]{0,8}", seconds) else timeout_ms
        try:
            connection = connection_for(open_connection(text, login_ms, autocommit=True), mode, timeout_ms)
        except Exception as error:
            raise _unavailable(error, library) from None
        if isinstance(connection, MySQLSource):
            connection.open_another = lambda: open_connection(text, 1000, autocommit=True)
        if isinstance(connection, DuckDBSource) and self._keeps_to_database:
            connection.shut_out_files()
        self._session_rules = connection.rules
        return connection

    def _library(self) -> str:
        """The driver's name and file, in lower case, which tell how it wants to be spoken to."""
        from . import registered

        source, driver = self.target.option("dsn"), self.target.option("driver")
        sources = {name.lower(): its_driver for name, its_driver in registered.data_sources().items()}
        unknown_source = source is not None and source.lower() not in sources
        if not self.trusted and (unknown_source or driver not in (None, *registered.drivers())):
            raise Refused("The connect tool takes only the name of a registered ODBC driver or data source.", _names())
        driver = driver or sources.get((source or "").lower(), "")
        return f"{driver} {registered.library_of(driver)}".lower()

    def _check_tls_keys(self, library: str) -> None:
        given = {
            key: value for key, value in self.target.options.items() if re.search("ssl|tls|encrypt|cert", key.lower())
        }
        for name, known in _TLS_KEYS.items():
            if name in library:
                replace(self.target, options=given).known_options(known)

    def _pairs(self, library: str, mode: Mode) -> dict[str, str | int | None]:
        target = self.target
        host, port = _host_and_port(target, library)
        pairs: dict[str, str | int | None] = dict(target.options)
        pairs |= {
            "Server": host,
            "Host": None if re.search(_KNOWS_SERVER, library) else host,  # Drivers differ on which they read.
            "Port": port,
            "Database": target.database or None,
            "UID": target.user or None,
            "PWD": target.password or self._stand_in_password(library),
        }
        own = self._own_keys(library, mode)
        return {key: value for key, value in pairs.items() if key.upper() not in own} | own

    def _own_keys(self, library: str, mode: Mode) -> dict[str, str | int | None]:
        """What makes a known driver behave as the engine's native one does."""
        if "sqlite" in library:
            return self._sqlite_keys(mode)
        if "maodbc" in library:
            flags = int(self._setting("OPTION") or self._setting("OPTIONS") or 0)
            return {"OPTION": (flags | _COUNT_MATCHED_ROWS) & ~(_RECONNECT | _SEVERAL_STATEMENTS), "OPTIONS": None}
        if "tdsodbc" in library:  # It would skip the keys of Microsoft's driver, and so not encrypt.
            wanted = freetds.encryption(self.target.option("encrypt"), self.target.option("trustservercertificate"))
            return {"ENCRYPTION": wanted or self.target.option("encryption")}
        return {"FOUND_ROWS": 1} if "myodbc" in library else {}

    def _sqlite_keys(self, mode: Mode) -> dict[str, str | int | None]:
        no_new_file = (self._setting("NoCreat") or 0) if mode is Mode.FULL else 1
        return {"FKSUPPORT": self._setting("FKSupport") or 1, "NOCREAT": no_new_file, "STEPAPI": 1, "NOTXN": 0}

    def _setting(self, key: str) -> str:
        """From the connection string, or else from the data source."""
        from . import registered

        return self.target.option(key.lower()) or registered.stored(self.target.option("dsn"), key)

    def _stand_in_password(self, library: str) -> str | None:
        """With no password at all, these drivers' client libraries take one from the environment."""
        from . import registered

        is_taken = "psqlodbc" in library or ("MYSQL_PWD" in os.environ and re.search("m[ay]odbc", library))
        if self.trusted or not is_taken or registered.stored(self.target.option("dsn"), "Password", "PWD"):
            return None
        return "none-given"


def _refuse_hidden_keys(target: Target) -> None:
    if any(re.search(r"[/\\]", target.option(key) or "") for key in ("driver", "dsn")):
        raise Refused(
            "The connect tool takes the name of a registered ODBC driver or data source, and never a path.",
            "For a driver's file, start the server with --conn.",
        )
    if target.option("dsn") and _names_destination(target):
        raise Refused(
            "The connect tool may not send a data source's stored login to another server or driver.",
            "Give DSN alone, or Driver and Server without it.",
        )
    for value in (target.host, target.database, target.user, target.password, *target.options.values()):
        # Some drivers know no braces, and unixODBC may hand them only the low byte of each character.
        if re.search(rb"(?s);.*=", value.encode("utf-16-le")[::2]):
            raise Refused(
                "An ODBC driver could read a value that holds ; and then = as a further key.",
                "For such a value, start the server with --conn.",
            )


def _names_destination(target: Target) -> bool:
    return bool(target.host or target.port or target.option("driver") or target.option("dbq"))


def _host_and_port(target: Target, library: str) -> tuple[str | None, int | None]:
    """As the library takes them."""
    host, port = target.host, target.port
    if not host:
        return None, port
    if port and re.search(_SQL_SERVER, library):
        return f"{host},{port}", None
    if "tdsodbc" in library:
        return host.removeprefix("tcp:"), port
    return host, port


def _unavailable(error: Exception, library: str) -> Unavailable:
    from ..mysql.dialect import is_at_connection_limit
    from ..odbc_connection import diagnosis

    state, message, number = diagnosis(error)
    if re.search("m[ay]odbc", library) and is_at_connection_limit(number, message):
        return TooManyConnections(f"Cannot connect: {message}")
    if state == "IM002" or "Can't open lib" in message:
        return Unavailable(f"The ODBC driver or data source is not installed: {message}", _names())
    return Unavailable(f"Cannot connect: {message}")


def _names() -> str:
    from . import registered

    drivers, sources = (", ".join(names) or "none" for names in (registered.drivers(), registered.data_sources()))
    return f"Registered drivers: {drivers}. Data sources: {sources}."
