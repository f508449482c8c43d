"""SQL Server and Oracle were not run. Rows in the shapes of their manuals stand in, and sqlglot checks the syntax."""

from types import SimpleNamespace

import pytest
import sqlglot

from dbmcp.drivers.mssql import objects as mssql
from dbmcp.drivers.mssql import rules as mssql_rules
from dbmcp.drivers.oracle import objects as oracle
from dbmcp.drivers.oracle import rules as oracle_rules
from dbmcp.engine.objects import KINDS, Unreadable
from dbmcp.plugin import Column, Query, Table


def answering(rules, answers):
    def fetch(query):
        sql = query.text(lambda _: "'x'") if isinstance(query, Query) else query
        sqlglot.parse_one(sql, dialect=rules.dialect)
        return next((rows for piece, rows in answers.items() if piece in sql), [])

    return SimpleNamespace(fetch=fetch, rules=rules)


def test_sql_server_puts_a_tables_ddl_together():
    answers = {
        "SELECT OBJECT_ID": [[5]],
        "sys.identity_columns": [
            ["[id]", False, False, None, None, None, "10", "2", 0, None, "int", 4, 10, 0],
            ["[a]", True, False, None, None, "Latin1_General_BIN", None, None, 7, "('x')", "nvarchar", 20, 0, 0],
            ["[b]", True, True, "([id]*(2))", True, None, None, None, 0, None, "int", 4, 10, 0],
        ],
        "i.is_unique_constraint": [
            ["[pk]", "CLUSTERED", True, False, True, None, False, "[id]", 1, False, False],
            ["[i]", "NONCLUSTERED", False, False, False, "([id]>(0))", False, "[b]", 0, False, True],
            ["[i]", "NONCLUSTERED", False, False, False, "([id]>(0))", False, "[a]", 1, True, False],
        ],
        "sys.foreign_keys": [["[f]", True, False, "[dbo].[u]", "SET_NULL", "NO_ACTION", "[a]", "[code]"]],
        "sys.database_permissions": [["[ann]", "SELECT", "a", "W"]],
    }
    ddl = mssql.SQLServerObjects(answering(mssql_rules.RULES, answers)).ddl(Table("dbo", "t", comment="It's"))
    name = ".".join(map(mssql_rules.RULES.quote, ("dbo", "t")))
    assert [statement.replace(name, "t") for part in ddl for statement in part] == [
        "CREATE TABLE t (\n  [id] int IDENTITY(10, 2) NOT NULL,\n"
        "  [a] nvarchar(10) COLLATE Latin1_General_BIN NULL DEFAULT ('x'),\n  [b] AS ([id]*(2)) PERSISTED\n)",
        "ALTER TABLE t ADD CONSTRAINT [pk] PRIMARY KEY CLUSTERED ([id])",
        "CREATE NONCLUSTERED INDEX [i] ON t ([a] DESC) INCLUDE ([b]) WHERE ([id]>(0))",
        "ALTER TABLE t WITH NOCHECK ADD CONSTRAINT [f] FOREIGN KEY ([a]) REFERENCES [dbo].[u] ([code])"
        " ON DELETE SET NULL ON UPDATE NO ACTION",
        "EXEC sys.sp_addextendedproperty N'MS_Description', N'It''s', N'SCHEMA', N'dbo', N'TABLE', N't'",
        f"GRANT SELECT ({mssql_rules.RULES.quote('a')}) ON t TO [ann] WITH GRANT OPTION",
    ]


def test_sql_server_writes_or_names_what_a_table_has_beyond_its_keys():
    answers = {
        "SELECT OBJECT_ID": [[5]],
        "sys.identity_columns": [["[id]", False, False, None, None, None, None, None, 0, None, "int", 4, 10, 0]],
        "i.is_unique_constraint": [["[pk]", "NONCLUSTERED HASH", True, False, True, None, False, "[id]", 1, 0, 0]],
        "OBJECT_ID('sys.masked_columns')": [[1]],
        "masking_function": [["[id]", 'partial(1, "\'", 0)']],
        "encryption_type IS NOT NULL": [["Always Encrypted of", "[ssn]"]],
    }
    ddl = mssql.SQLServerObjects(answering(mssql_rules.RULES, answers)).ddl(Table("dbo", "t"))
    name = ".".join(map(mssql_rules.RULES.quote, ("dbo", "t")))
    assert [statement.replace(name, "t") for statement in ddl.additions] == [
        "/* The hashing of [pk] is not written here. */\n"
        "ALTER TABLE t ADD CONSTRAINT [pk] PRIMARY KEY NONCLUSTERED ([id])",
        "ALTER TABLE t ALTER COLUMN [id] ADD MASKED WITH (FUNCTION = N'partial(1, \"''\", 0)')",
        "/* Always Encrypted of [ssn] is not written here. */",
    ]


@pytest.mark.parametrize(
    ("stored", "table", "expected"),
    [
        ("CREATE VIEW old AS SELECT 1 AS old", None, "CREATE VIEW {0} AS SELECT 1 AS old"),
        (
            "/* CREATE VIEW a /* b */ */ -- c\ncreate proc[x--]].y] . old @n",
            None,
            "/* CREATE VIEW a /* b */ */ -- c\ncreate proc{0} @n",
        ),
        ("CREATE   TRIGGER dbo.old /**/ ON [was] AFTER", "t", "CREATE   TRIGGER {0} /**/ ON {1} AFTER"),
    ],
)
def test_sql_server_gives_a_renamed_object_its_present_name(stored, table, expected):
    answers = {"'P', 'PC'": [["sales", "new", 1, None, None]], "OBJECT_DEFINITION": [[stored, "sales", "new", table]]}
    reader = mssql.SQLServerObjects(answering(mssql_rules.RULES, answers))
    names = (".".join(map(mssql_rules.RULES.quote, ("sales", name))) for name in ("new", "t"))
    assert reader.definition(reader.objects(["procedure"])[0]) == expected.format(*names)


def test_sql_server_says_when_a_definition_is_closed():
    answers = {
        "'P', 'PC'": [["dbo", "p", 1, None, None]],
        "'SO'": [["dbo", "s", 2, None, None]],
        "is_user_defined": [["dbo", "code", 3, None, None]],
        "OBJECT_DEFINITION": [[None, "dbo", "p", None]],
        "sys.sequences": [["int", 10, "5", "1", "0", "9", True]],
        "sys.table_types": [[None, False, False, "char", 3, 0, 0]],
    }
    reader = mssql.SQLServerObjects(answering(mssql_rules.RULES, answers))
    procedure, sequence, kind = reader.objects(KINDS)
    assert reader.definition(sequence).endswith("AS int START WITH 5 INCREMENT BY 1 MINVALUE 0 MAXVALUE 9 CYCLE")
    assert reader.definition(kind).endswith("FROM char(3) NOT NULL")
    with pytest.raises(Unreadable, match="VIEW DEFINITION"):
        reader.definition(procedure)


def test_oracle_reads_sources_and_asks_for_ddl():
    answers = {
        "all_objects": [["A", "F", "FUNCTION", None, None], ["A", "S", "SEQUENCE", None, None]],
        "all_source": [["FUNCTION f RETURN NUMBER IS\n"], ["BEGIN RETURN 1; END;"]],
        "all_sequences": [["1", "1", "99", 0, "N"]],
        "get_ddl": [['\n  CREATE TABLE "A"."T" ("N" NUMBER)']],
        "all_tab_privs": [["PUBLIC", "SELECT", None, "NO"]],
    }
    reader = oracle.OracleObjects(answering(oracle_rules.RULES, answers))
    assert list(map(reader.definition, reader.objects(KINDS))) == [
        "CREATE OR REPLACE FUNCTION f RETURN NUMBER IS\nBEGIN RETURN 1; END;",
        'CREATE SEQUENCE "A"."S" INCREMENT BY 1 MINVALUE 1 MAXVALUE 99 NOCACHE',
    ]
    assert reader.ddl(Table("A", "T", columns=[Column("N", "number", comment="A count")])) == (
        ['CREATE TABLE "A"."T" ("N" NUMBER)'],
        ["""COMMENT ON COLUMN "A"."T"."N" IS 'A count'"""],
        ['GRANT SELECT ON "A"."T" TO PUBLIC'],
    )
