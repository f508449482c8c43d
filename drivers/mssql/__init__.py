"""SQL Server and Azure SQL, through pyodbc and Microsoft's ODBC driver or FreeTDS. Not run on a real server."""

from dbmcp.plugin import Mode, SqlConnection, SqlDriver, Target
from dbmcp.plugin.health import Checkup
from dbmcp.plugin.indexes import IndexRules

from ..oracle.addresses import is_oracles
from ..tunnels import no_single_address
from .keywords import OTHER_OPTIONS, SAFE_OPTIONS, login_seconds, normalised, odbc_keywords
from .rules import RULES


class SQLServer(SqlDriver):
    """The driver for `mssql://` and `sqlserver://` URLs, and for ADO.NET connection strings."""

    id = "MSSQL"
    variables = r"ODBC(SYSINI|INSTINI|INI)|FREETDS(CONF)?|TDSVER|KRB5\w+|OPENSSL_CONF"
    title = "SQL Server"
    schemes = ("mssql", "sqlserver", "mssqlms", "sqlsrv", "pdo-sqlsrv", "pdo_sqlsrv")
    rules = RULES
    safe_options = SAFE_OPTIONS
    other_options = OTHER_OPTIONS
    install = "pip install pyodbc, and on Linux or macOS the system package unixodbc"

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        self.keywords = odbc_keywords(target, trusted=trusted)
        self._login_timeout_ms = 1000 * login_seconds(target)

    @classmethod
    def claims(cls, target: Target) -> bool:
        return super().claims(target) or (target.form == "ado" and bool(target.host) and not is_oracles(target))

    @classmethod
    def normalise(cls, target: Target) -> Target:
        return normalised(target)

    def checkup(self, connection: SqlConnection) -> Checkup:
        from .health import SQLServerCheckup

        return SQLServerCheckup(connection)

    def index_rules(self, version: str) -> IndexRules:
        return IndexRules(
            includes=True,
            holds_primary_key=True,
            unindexable_types=r"n?text|image|xml|geo.*|.*\(max\)",
            longest_name=128,
            full_scan=r"(Table|Index) Scan.*",
        )

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        from .connection import SQLServerConnection
        from .opening import opened

        keywords, own_name = self.keywords, ""
        if entrance := self.target.entrance:
            keywords, own_name = keywords | {"Server": f"tcp:{entrance.host},{entrance.port}"}, self.far_end()[0]
        raw = opened(keywords, self._login_timeout_ms or timeout_ms, own_name)
        return SQLServerConnection(raw, timeout_ms)

    def far_end(self) -> tuple[str, int]:
        """Where an SSH tunnel must lead."""
        host, _, instance = self.target.host.removeprefix("tcp:").partition("\\")
        if self.keywords.keys() & {"DSN", "Failover_Partner"} or (instance and not self.target.port):
            raise no_single_address("names a DSN, a failover partner or an instance without its port")
        return "localhost" if host.lower() in ("", ".", "(local)") else host, self.target.port or 1433
