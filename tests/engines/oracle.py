"""An Oracle database that TEST_ORACLE_CONN names, with a login that may create users. Each shop is a user."""

import os
from contextlib import closing
from secrets import token_hex
from typing import ClassVar

from dbmcp.sources.registry import driver_for, target_for
from tests.support.engine import Engine, Gap, wrong_answer
from tests.support.programs import Missing

_RIGHTS = "CREATE SESSION, CREATE VIEW, RESOURCE, UNLIMITED TABLESPACE"
_RUNNING = """
    SELECT count(*) FROM v$session s JOIN v$sqlarea a ON a.sql_id = s.sql_id
    WHERE s.username = upper(:1) AND s.status = 'ACTIVE' AND instr(a.sql_fulltext, :2) > 0
"""


class Oracle(Engine):
    name = "oracle"
    driver_id = "Ora"
    installable = False
    cannot: ClassVar = {"undoable_ddl": Gap("DDL commits by itself", wrong_answer("refused"))}

    def __init__(self, folder):
        super().__init__(folder)
        if not (conn := os.environ.get("TEST_ORACLE_CONN")):
            raise Missing("TEST_ORACLE_CONN names no Oracle database")
        self._driver = driver_for(target_for(conn), trusted=True)
        self._prefix = f"dbmcp_{token_hex(4)}_"
        self._password = f"Secret-91-{token_hex(8)}"
        self._created = []

    def _open(self, **login):
        from dbmcp.drivers.oracle.opening import open_connection

        return open_connection(self._driver.addresses, self._driver.parameters | login)

    def _administer(self, sql, *values):
        with closing(self._open()) as connection, connection.cursor() as cursor:
            cursor.execute(sql, values)
            return cursor.fetchone()[0] if cursor.description else None

    def stop(self):
        for user in self._created:
            self._administer(f"DROP USER {user} CASCADE")

    def create(self, name):
        from dbmcp.drivers.odbc_strings import connection_string

        user, target = self._prefix + name, self._driver.target
        self._administer(f'CREATE USER {user} IDENTIFIED BY "{self._password}"')
        self._created.append(user)
        self._administer(f"GRANT {_RIGHTS} TO {user}")
        address = {"Server": target.host or None, "Port": target.port, "Database": target.database}
        options = {key: value for key, value in target.options.items() if key.lower() not in ("mode", "osauthent")}
        return connection_string({"DriverID": "Ora", **address, **options, "UID": user, "PWD": self._password})

    def connect(self, name):
        return self._open(user=self._prefix + name, password=self._password, mode=0, externalauth=False)

    def running(self, name, text):
        return self._administer(_RUNNING, self._prefix + name, text)


ENGINES = [Oracle]
