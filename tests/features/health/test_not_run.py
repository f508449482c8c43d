"""SQL Server and Oracle, with no server: each query must parse, and its rows are made up here."""

import sqlglot

from dbmcp.drivers.mssql import health as mssql
from dbmcp.drivers.mssql.rules import RULES as MSSQL_RULES
from dbmcp.drivers.oracle import health as oracle
from dbmcp.drivers.oracle.rules import RULES as ORACLE_RULES
from dbmcp.engine.health import CHECKS
from dbmcp.plugin import Column, ForeignKey, Table


class Scripted:
    def __init__(self, rules, answers):
        self.rules, self._answers = rules, answers

    def tables(self):
        key = ForeignKey(["up"], ("s", "t"), ["id"])
        return [Table("s", "t", columns=[Column("up", "int")], foreign_keys=[key])]

    def fetch(self, sql):
        rows = self._answers[sql]
        assert len(sqlglot.parse_one(sql, read=self.rules.dialect).selects) == len(rows[0])
        return rows


def fixes(checkup):
    assert "not been run on a real server" in checkup.caveat
    return {name: [each.fix for each in check()] for name in CHECKS if (check := checkup.check(name))}


def test_sql_server():
    answers = {
        mssql._SEES_EVERY_TABLE: [[1]],
        mssql._ROWS: [["s", "t", 5]],
        mssql._INDEXES: [["s", "t", name, 0, 0, name == "c", None, 0, "n", 0, 1] for name in "abc"],
        mssql._UNTRUSTED: [["s", "t", "k]", 0, "s", "t"]],
        mssql._IDENTITIES: [["s", "t", "n", "int", 10, "1", "2100000000", "1"]],
        mssql._SEQUENCES: [["s", "q", "1", "2", "100"]],
    }
    quote = MSSQL_RULES.quote
    table = f"{quote('s')}.{quote('t')}"
    assert fixes(mssql.SQLServerCheckup(Scripted(MSSQL_RULES, answers))) == {
        "invalid_indexes": [f"ALTER INDEX {quote('c')} ON {table} REBUILD;"],
        "duplicate_indexes": [f"DROP INDEX {quote('b')} ON {table};"],
        "unindexed_foreign_keys": [f"CREATE INDEX {quote('t_up_idx')} ON {table} ({quote('up')});"],
        "missing_primary_keys": [f"ALTER TABLE {table} ADD id bigint IDENTITY PRIMARY KEY NONCLUSTERED;"],
        "sequences": [""],
        "invalid_constraints": [f"ALTER TABLE {table} WITH CHECK CHECK CONSTRAINT {quote('k]')};"],
    }


def test_oracle():
    answers = {
        oracle._SEES_ITS_SCHEMA: [[1]],
        oracle._STATISTICS: [["s", "t", 5, "YES"]],
        oracle._INDEXES: [["s", "t", "s", name, "NONUNIQUE", "NORMAL", "VALID", None, "n", "ASC"] for name in "ab"],
        oracle._UNUSABLE: [["s", "t", "s", "c", "p"]],
        oracle._UNCHECKED: [["s", "t", "k", "DISABLED", "s", "t"]],
        oracle._SEQUENCES: [
            ["s", "q", 1, 10**28 - 1, 1, 950, "t", "n", 3],
            ["s", "r", 1, 100, 1, 95, None, None, None],
        ],
    }
    assert fixes(oracle.OracleCheckup(Scripted(ORACLE_RULES, answers))) == {
        "invalid_indexes": ['ALTER INDEX "s"."c" REBUILD PARTITION "p";'],
        "duplicate_indexes": ['DROP INDEX "s"."b";'],
        "unindexed_foreign_keys": ['CREATE INDEX "s"."t_up_idx" ON "s"."t" ("up");'],
        "missing_primary_keys": ['ALTER TABLE "s"."t" ADD (id NUMBER GENERATED ALWAYS AS IDENTITY PRIMARY KEY);'],
        "sequences": ['ALTER TABLE "s"."t" MODIFY ("n" NUMBER(38));', 'ALTER SEQUENCE "s"."r" NOMAXVALUE;'],
        "stale_statistics": ["""CALL dbms_stats.gather_table_stats('"s"', '"t"');"""],
        "invalid_constraints": ['ALTER TABLE "s"."t" ENABLE VALIDATE CONSTRAINT "k";'],
    }
