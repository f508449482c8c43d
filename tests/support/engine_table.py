"""The table of engines by features in docs/engines.md, from what each driver gives. scripts/reference writes it."""

from contextlib import suppress
from importlib import import_module
from pkgutil import iter_modules

from dbmcp.engine.abilities import gives
from dbmcp.plugin import DocumentConnection, ServesFiles, SqlConnection, SqlDriver
from dbmcp.plugin.changes import RowStore
from dbmcp.sources.registry import driver_classes
from tests.support.client import ROOT

PAGE = ROOT / "docs/engines.md"

# By the driver's class: its name in the table, and the class of its connections.
_ENGINES = {
    "PostgreSQL": ("PostgreSQL", "postgresql.connection.PostgreSQLConnection"),
    "MySQL": ("MySQL, MariaDB", "mysql.acting.ActingConnection"),
    "SQLite": ("SQLite", "sqlite.connection.SQLiteConnection"),
    "DuckDB": ("DuckDB", "duckdb.connection.DuckDBConnection"),
    "Files": ("Data files", "datafiles.connection.FilesConnection"),
    "Firebird": ("Firebird", "firebird.connection.FirebirdConnection"),
    "ClickHouse": ("ClickHouse", "clickhouse.connection.ClickHouseConnection"),
    "MongoDB": ("MongoDB", "mongodb.connection.MongoConnection"),
    "ODBC": ("ODBC", "odbc.source.SourceConnection"),
    "Generic": ("SQLAlchemy", "generic.connection.GenericConnection"),
    "SQLServer": ("SQL Server", "mssql.connection.SQLServerConnection"),
    "Oracle": ("Oracle", "oracle.connection.OracleConnection"),
}


def _features(driver, connection):
    is_sql = isinstance(driver, SqlDriver)
    writes = is_sql and not isinstance(driver, ServesFiles)
    rules = driver.rules if writes else None
    return {
        "Writes": writes,
        "Dry runs": writes and rules.transactional_writes,
        "Undo": writes and _keeps_undo(driver),
        "Loads": gives(driver, SqlDriver.loader),
        "Plans": gives(connection, SqlConnection.explain) or gives(connection, DocumentConnection.plan),
        "Measured plans": is_sql and connection.measures_plans,
        "Objects": gives(connection, SqlConnection.object_reader),
        "Health": gives(driver, SqlDriver.checkup),
        "Index advice": gives(driver, SqlDriver.index_rules),
        "Roles": driver.role_rules is not None,
    }


def _keeps_undo(driver):
    """Only an open connection gives its row store, so this looks for the class."""
    package = import_module(type(driver).__module__)
    for module in iter_modules(package.__path__, f"{package.__name__}."):
        with suppress(ModuleNotFoundError):  # Such as PyHive.
            import_module(module.name)
    return any(kind.__module__.startswith(f"{package.__name__}.") for kind in RowStore.__subclasses__())


def engines_table():
    drivers = {kind.__name__: kind for kind in driver_classes()}
    assert drivers.keys() == _ENGINES.keys()
    rows = []
    for name, (title, path) in _ENGINES.items():
        module, _, kind = path.rpartition(".")
        driver = object.__new__(drivers[name])
        connection = object.__new__(getattr(import_module(f"dbmcp.drivers.{module}"), kind))
        driver._session_rules = None  # ODBC's rules are those of its last connection.
        features = _features(driver, connection)
        rows.append([title, *("yes" if has else "" for has in features.values())])
    lines = [f"| {' | '.join(row)} |" for row in (["Engine", *features], *rows)]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    return "\n".join(lines) + "\n"
