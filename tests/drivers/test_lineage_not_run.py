"""SQL Server's and Oracle's definitions, from rows that are written after their manuals. No server has given them."""

import pytest

from dbmcp.access.lineage.snapshot import Lineage
from dbmcp.access.lineage.text import Text
from dbmcp.access.policy.check import check_policy
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, ServerInfo, Table
from dbmcp.catalog.visibility import Visibility
from dbmcp.drivers.mssql import lineage as sql_server
from dbmcp.drivers.mssql.rules import RULES as SQL_SERVER
from dbmcp.drivers.oracle import lineage as oracle
from dbmcp.drivers.oracle.rules import RULES as ORACLE
from dbmcp.errors import NotAvailable, Refused
from dbmcp.sql.statements import read_statements


class Scripted:
    """Answers each query with the rows of the first phrase that it holds."""

    def __init__(self, answers):
        self._answers = answers

    def fetch(self, query):
        return next((rows for phrase, rows in self._answers.items() if phrase in str(query)), [])


def lineage_of(reader, rules, schema, columns, views):
    def table(name, names, kind):
        return Table(schema, name, kind, columns=[Column(each, "text") for each in names.split()])

    tables = [table(name, names, "view" if name in views else "table") for name, names in columns.items()]
    return Lineage(
        ServerInfo("", "shop", [schema]), tables, reader.definitions(), Visibility(mask=["person.email"]), rules
    )


def test_on_oracle_an_unknown_routine_may_read_anything():
    views = {
        "UNLISTED": "SELECT hr.secrets.email_of(id) a, initcap(nvl2(name, name, 'x')) b FROM person",
        "BARE": "SELECT first_email a, rownum || user || sysdate b FROM letter",
        "BARE_UNLISTED": "SELECT hr.last_email a, l.body b FROM letter l",
    }
    answers = {
        "FROM all_views": [(name, "SHOP", sql) for name, sql in views.items()],
        "FROM all_tab_cols": [
            ("SHOP", "PERSON", "LOUD", 'UPPER("EMAIL")', "NO"),
            ("SHOP", "PERSON", "ID", '"SHOP"."EMAIL"."NEXTVAL"', "NO"),
            ("SHOP", "PERSON", "NAME", "'none'", "NO"),
        ],
        "FROM all_procedures": [("FIRST_EMAIL",)],
        "FROM all_triggers": [
            ("PERSON", "SHOP", "REFERENCING NEW AS NEW OLD AS WAS", "BEGIN :new.copy := :was.email; END;")
        ],
    }
    columns = {"PERSON": "ID NAME EMAIL LOUD COPY", "LETTER": "ID BODY"} | dict.fromkeys(views, "A B")
    lineage = lineage_of(oracle.OracleDefinitions(Scripted(answers)), ORACLE, "SHOP", columns, views)
    assert {name: lineage.masks.masked(("SHOP", name)) for name in views} == {name: {"A"} for name in views}
    assert lineage.masks.masked(("SHOP", "PERSON")) == {"EMAIL", "LOUD", "COPY"}
    with pytest.raises(Refused):
        lineage.check_calls(Text("SELECT first_email FROM dual", ORACLE))


def test_on_sql_server_so_may_one_and_a_column_set_shows_its_sparse_columns():
    views = {"unlisted": "CREATE VIEW dbo.unlisted (a, b) AS SELECT hr.email_of(id), quotename(name) FROM person"}
    trigger = """CREATE TRIGGER keep ON person AFTER UPDATE AS BEGIN
        DECLARE @e varchar(90) SELECT @e = email FROM deleted
        INSERT INTO history (id, was) SELECT d.id, d.email FROM deleted d
        UPDATE h SET h.latest = @e, h.name = i.name FROM history h JOIN inserted i ON i.id = h.id
    END"""
    function = "CREATE FUNCTION dbo.{0}_of(@n int) RETURNS text AS BEGIN RETURN (SELECT {0} FROM person) END"
    answers = {
        "FROM sys.triggers": [("dbo", "person", trigger)],
        "OBJECT_DEFINITION": [
            *(("dbo", name, "V", sql) for name, sql in views.items()),
            *(("dbo", f"{column}_of", "FN", function.format(column)) for column in ("email", "name")),
        ],
        "is_column_set": [("dbo", "person", "extras", "[email]"), ("dbo", "person", "extras", "[name]")],
    }
    columns = {"person": "id name email extras", "history": "id was latest name", "unlisted": "a b"}
    lineage = lineage_of(sql_server.SQLServerDefinitions(Scripted(answers)), SQL_SERVER, "dbo", columns, views)
    masked = {name: lineage.masks.masked(("dbo", name)) for name in columns}
    assert masked == {"person": {"email", "extras"}, "history": {"was", "latest"}, "unlisted": {"a"}}
    assert [lineage.why_refused(name) for name in ("email_of", "name_of")] == ["a masked column", None]


def test_a_temporal_table_does_not_show_a_denied_history():
    columns = [Column("id", "int")]
    tables = [Table("dbo", "pay", columns=columns), Table("dbo", "old_pay", columns=columns, parents=[("dbo", "pay")])]
    catalog = Catalog(ServerInfo("", "shop", ["dbo"]), tables, Visibility(deny=["old_pay"]), str, SQL_SERVER.quote)
    check_policy(read_statements("SELECT id FROM pay", SQL_SERVER)[0], catalog)
    with pytest.raises(NotAvailable):
        check_policy(read_statements("SELECT id FROM pay FOR SYSTEM_TIME ALL", SQL_SERVER)[0], catalog)
