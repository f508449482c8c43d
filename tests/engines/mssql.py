"""A SQL Server that TEST_MSSQL_CONN names, with a login that may create databases."""

import os
from contextlib import closing
from secrets import token_hex

from dbmcp.sources.registry import driver_for, target_for
from tests.support.engine import Engine
from tests.support.programs import Missing

_RUNNING = """
    SELECT COUNT(*) FROM sys.dm_exec_requests r CROSS APPLY sys.dm_exec_sql_text(r.sql_handle) t
    WHERE r.database_id = DB_ID(?) AND CHARINDEX(?, t.text) > 0
"""


class SQLServer(Engine):
    name = "mssql"
    driver_id = "MSSQL"
    installable = False

    def __init__(self, folder):
        super().__init__(folder)
        if not (conn := os.environ.get("TEST_MSSQL_CONN")):
            raise Missing("TEST_MSSQL_CONN names no SQL Server")
        self._keywords = driver_for(target_for(conn), trusted=True).keywords
        self._prefix = f"dbmcp_{token_hex(4)}_"
        self._created = []

    def _open(self, **keywords):
        from dbmcp.drivers.mssql.opening import opened

        connection = opened(self._keywords | keywords, 30_000)
        connection.autocommit = True
        return connection

    def _administer(self, sql, *values):
        with closing(self._open()) as connection:
            cursor = connection.execute(sql, *values)
            return cursor.fetchval() if cursor.description else None

    def stop(self):
        for database in self._created:
            self._administer(f"ALTER DATABASE {database} SET SINGLE_USER WITH ROLLBACK IMMEDIATE")
            self._administer(f"DROP DATABASE {database}")

    def create(self, name):
        from dbmcp.drivers.odbc_strings import connection_string

        self._administer(f"CREATE DATABASE {self._prefix}{name}")
        self._created.append(self._prefix + name)
        return connection_string({"DriverID": "MSSQL", **self._keywords, "Database": self._prefix + name})

    def connect(self, name):
        return self._open(Database=self._prefix + name)

    def running(self, name, text):
        return self._administer(_RUNNING, self._prefix + name, text)


ENGINES = [SQLServer]
