"""An engine's rules list its own quirks. Rules that list none must allow for those of any engine."""

from dataclasses import fields

import pytest

from dbmcp.access.policy.check import check_policy
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.visibility import Visibility
from dbmcp.drivers.duckdb.rules import RULES as DUCKDB
from dbmcp.drivers.firebird.rules import RULES as FIREBIRD
from dbmcp.drivers.mssql.rules import RULES as SQL_SERVER
from dbmcp.drivers.mysql.rules import RULES as MYSQL
from dbmcp.drivers.odbc.rules import UNKNOWN_RULES
from dbmcp.drivers.oracle.rules import RULES as ORACLE
from dbmcp.drivers.postgresql.rules import RULES as POSTGRESQL
from dbmcp.drivers.sqlite.rules import RULES as SQLITE
from dbmcp.plugin import STANDARD_SQL, Column, Mode, Refused, Rules, ServerInfo, Table
from dbmcp.sql.statements import read_statements
from dbmcp.sql.writes import writes_of

RULES = {
    "sqlite": SQLITE,
    "postgresql": POSTGRESQL,
    "mariadb": MYSQL,
    "mysql": MYSQL,
    "duckdb": DUCKDB,
    "firebird": FIREBIRD,
}


def checked(sql, rules):
    """Under a policy that masks the primary key of the one table."""
    tables = [Table("", "note", columns=[Column("id", "int"), Column("body", "text")], primary_key=["id"])]
    catalog = Catalog(ServerInfo("1", "shop"), tables, Visibility(mask=["note.id"]), str, rules.quote)
    return check_policy(read_statements(sql, rules)[0], catalog)


def test_the_default_holds_every_word_of_every_engine():
    for rules in (*RULES.values(), SQL_SERVER, ORACLE):
        for field in fields(rules):
            words = getattr(rules, field.name)
            if isinstance(words, frozenset) and getattr(STANDARD_SQL, field.name) != getattr(Rules(), field.name):
                assert words <= getattr(Rules(), field.name), field.name


@pytest.mark.parametrize(
    ("own_rules", "sql"),
    [
        (SQLITE, "SELECT body FROM note WHERE oid = 1"),
        (SQLITE, "SELECT body FROM note n WHERE n.rowid = 1"),
        (SQLITE, "SELECT * FROM note ORDER BY unlikely(1)"),
        (SQLITE, "PRAGMA table_info(note)"),
        (MYSQL, "SELECT body FROM note WHERE _rowid = 1"),
        (MYSQL, "SELECT DISTINCTROW id FROM note"),
        (MYSQL, "SELECT 1 FROM (SELECT (SELECT id FROM note)) t WHERE Name_exp_1 = 1"),
        (POSTGRESQL, f"SELECT 1 FROM (SELECT id AS {'a' * 63} FROM note) t WHERE {'a' * 64} = 1"),
    ],
)
def test_a_quirk_is_no_way_to_a_masked_column(own_rules, sql):
    for rules in (own_rules, Rules(dialect=own_rules.dialect)):
        with pytest.raises(Refused):
            checked(sql, rules)


@pytest.mark.parametrize("rules", [Rules(), UNKNOWN_RULES])
def test_an_engine_that_is_not_known_may_have_any_syntax(rules):
    for sql in ("EXPLAIN QUERY PLAN SELECT 1", "EXPLAIN EXTENDED SELECT 1", "WITH XMLNAMESPACES ('a' AS a) SELECT 1"):
        assert read_statements(sql, rules)[0].verdict.needs is Mode.READONLY
    for sql in ("UPDATE OR IGNORE note SET id = 1", "DELETE LOW_PRIORITY QUICK FROM note"):
        assert [write.table for write in writes_of(read_statements(sql, rules)[0])] == [["note"]]


@pytest.mark.engines(*RULES)
def test_an_engine_lacks_the_ways_to_a_column_that_its_rules_leave_out(engine, shop):
    own, every = RULES[engine.name], Rules()
    statements = [
        *(f"SELECT {name} FROM note" for name in every.key_aliases - own.key_aliases),
        *(f"DELETE FROM note WHERE id = 0 RETURNING {name}.id" for name in every.row_versions - own.row_versions),
    ]
    if not own.transparent_functions:
        statements.append("SELECT id FROM note ORDER BY likely(1)")

    def runs(sql):
        try:
            shop.run(sql)
        except Exception:  # Each client library has errors of its own.
            return False
        return True

    assert runs("SELECT id FROM note")
    assert [sql for sql in statements if runs(sql)] == []
