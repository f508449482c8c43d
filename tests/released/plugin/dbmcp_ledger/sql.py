"""`ledger:///file`: a SQL engine, which is SQLite underneath. Its roles are the rows of the table ledger_grants."""

import re
import sqlite3
from contextlib import closing, contextmanager

from dbmcp.plugin import (
    Lexicon,
    Mode,
    Query,
    Refused,
    ResultColumn,
    Rows,
    Rules,
    ServerInfo,
    SqlConnection,
    SqlDriver,
    SqlError,
    Timeout,
    exact_json,
)
from dbmcp.plugin.roles import RoleRules, cannot_act_for

from . import catalog

RULES = Rules(
    dialect="sqlite",
    lexicon=Lexicon(name_quotes='"`['),
    write_verbs=frozenset({"insert", "update", "delete", "replace"}),
    system_tables=r".*\.(sqlite_.*|pragma_.*|ledger_grants)",
    empty_lists=("()", "()"),
    transactional_ddl=True,
)
_ON_A_TABLE = (sqlite3.SQLITE_READ, sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)


class Ledger(SqlDriver):
    id = "Ledger"
    schemes = ("ledger",)
    rules = RULES
    role_rules = RoleRules(longest_role=60)

    def connect(self, mode, timeout_ms):
        return LedgerConnection(self.target.database, "ro" if mode is Mode.READONLY else "rw")

    def checkup(self, connection):
        from .health import LedgerCheckup

        return LedgerCheckup(connection)


class LedgerConnection(SqlConnection):
    rules = RULES
    read_only_enforced_by = ("guard", "engine")

    def __init__(self, path, access):
        self.path = path
        self.raw = sqlite3.connect(
            f"file:{path}?mode={access}", uri=True, isolation_level=None, check_same_thread=False
        )
        self.raw.execute("PRAGMA foreign_keys = ON")
        self._caller = self._granted = None

    def begin(self, *, read_only, timeout_ms):
        self.raw.execute(f"PRAGMA query_only = {read_only}")
        self.raw.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
        if self._caller and self._caller.role:
            rows = self.raw.execute("SELECT name FROM ledger_grants WHERE role = ?", [self._caller.role])
            self._granted = {name for (name,) in rows}
            if not self._granted:
                self.rollback()
                raise cannot_act_for(self._caller, "there is no such role")
            self.raw.set_authorizer(self._authorize)

    def act_for(self, caller):
        self._caller = caller

    def readable(self):
        return {("", name): None for name in self._granted}

    def _authorize(self, action, table, *_):
        is_allowed = action not in _ON_A_TABLE or table in self._granted or table.startswith(("sqlite_", "pragma_"))
        return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY

    @contextmanager
    def execute(self, query, limit=None):
        values = [
            exact_json.dumps(each) if isinstance(each, dict | list) else each for each in query.positional_values()
        ]
        with closing(self.raw.execute(query.text(lambda _: "?"), values)) as cursor:
            columns = [ResultColumn(each[0], "any") for each in cursor.description or ()]
            result = Rows(columns, iter(()))
            result.rows = self._rows(cursor, result)
            yield result

    def _rows(self, cursor, result):
        yield from iter(cursor.fetchone, None)
        if not result.columns or cursor.rowcount >= 0:
            result.affected = cursor.rowcount if cursor.rowcount >= 0 else self.fetch("SELECT changes()")[0][0]

    def select(self, sql, *values):
        return self.fetch(Query(sql.split("?"), range(len(values)), values))

    def commit(self):
        self.raw.commit()

    def rollback(self):
        self.raw.set_authorizer(None)
        self.raw.rollback()

    def explain(self, query):
        return "\n".join(row[3] for row in self.fetch(query.prefixed("EXPLAIN QUERY PLAN ")))

    def info(self):
        return ServerInfo("1.0", "ledger")

    def tables(self):
        return catalog.tables(self)

    def details(self, table):
        return catalog.details(self, table)

    def object_reader(self):
        from .stored import StoredSql

        return StoredSql(self)

    def definitions_reader(self):
        from .stored import StoredSql

        return StoredSql(self)

    def changes(self):
        from .changes import LedgerChanges

        return LedgerChanges(self)

    def translate(self, error):
        if not isinstance(error, sqlite3.Error):
            return None
        if str(error) == "interrupted":
            return Timeout("It was stopped.")
        if "readonly" in str(error):
            return Refused("The engine's lock stopped a write.")
        missing = re.match(r"no such (table|column): (.*)", str(error))
        return SqlError(str(error), missing=missing.groups() if missing else None)

    def cancel(self):
        self.raw.interrupt()

    def close(self):
        self.raw.close()
