"""The private names of client libraries. If an upgrade breaks a test here, mend that driver's internals.py."""

import ast
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from dbmcp.drivers.mysql import internals as mysql
from tests.engines.firebird import PASSWORD
from tests.support.client import ROOT, eventually
from tests.support.engine import ENDLESS


def test_no_other_module_uses_a_private_name():
    def uses_one(node):
        if isinstance(node, ast.Attribute):
            is_own = ast.unparse(node.value) in ("self", "cls", "super()")
            is_own |= node.attr in ("_fields", "_make", "_replace")  # A named tuple's are public.
            return node.attr.startswith("_") and not node.attr.endswith("__") and not is_own
        if isinstance(node, ast.ImportFrom) and not node.level:
            return any(name.startswith("_") for name in [*node.module.split("."), *(each.name for each in node.names)])
        return False

    users = {
        path.relative_to(ROOT / "drivers").as_posix()
        for path in (ROOT / "drivers").rglob("*.py")
        if any(map(uses_one, ast.walk(ast.parse(path.read_text(encoding="utf-8")))))
    }
    assert users == {f"{driver}/internals.py" for driver in ("mysql", "firebird", "mongodb", "generic")}


@pytest.mark.engines("mariadb")
def test_pymysql(shop):
    import pymysql

    connection = pymysql.connect(unix_socket=str(shop.engine.folder / "s"), user="root", read_timeout=99)
    assert mysql.socket_of(connection).gettimeout() == 99
    mysql.abandon(connection)
    assert not connection.open


@pytest.mark.engines("firebird")
def test_firebird_driver(shop):
    from firebird.driver import DatabaseError
    from firebird.driver.types import SQLDataType

    from dbmcp.drivers.firebird import internals as firebird

    address = f"127.0.0.1/{shop.engine.port}:{shop.engine.path(shop.name)}"
    connection = firebird.attach(address, "UTF8", user="sysdba", password=PASSWORD)
    cursor = connection.cursor()

    with cursor.prepare("SELECT name FROM customer WHERE id = ?") as statement:
        assert firebird.parameter_types(statement) == [SQLDataType.LONG]
        (field,) = firebird.result_fields(statement)
        assert (field.alias, field.datatype) == ("NAME", SQLDataType.VARYING)
        firebird.result_fields(statement)[0] = replace(field, charset=1)  # OCTETS, for which the library gives bytes.
        assert cursor.execute(statement, [2]).fetchall() == [("Björn".encode(),)]
        cursor.close()

    with ThreadPoolExecutor() as threads:
        running = threads.submit(lambda: cursor.execute(ENDLESS).fetchall())
        try:
            eventually(lambda: shop.running("endless"))
            firebird.cancel(connection)
            assert "cancelled" in str(running.exception(timeout=60))
        finally:
            if not running.done():  # It would run for hours.
                shop.run("DELETE FROM mon$statements WHERE mon$attachment_id <> current_connection")
    cursor.close()
    connection.rollback()

    firebird.abort(connection)
    with pytest.raises(DatabaseError), closing(connection):
        connection.ping()
