"""Any text gets a reading or a clear error, and no reading drops or invents anything. scripts/fuzz runs this."""

import logging
import sys
from contextlib import suppress
from itertools import pairwise

import atheris

with atheris.instrument_imports(include=["dbmcp"]):
    from dbmcp.errors import DbmcpError
    from dbmcp.sources.registry import driver_classes, driver_for, target_for
    from dbmcp.sql.rules import Rules
    from dbmcp.sql.statements import read_statements
    from dbmcp.sql.write_parts import one_table_write
    from dbmcp.sql.writes import writes_of

    RULES = [driver.rules for driver in driver_classes() if isinstance(getattr(driver, "rules", None), Rules)]

# Bytes past ASCII stand for words, so that the fuzzer need not spell them out.
WORDS = (
    "SELECT WITH INSERT UPDATE DELETE MERGE EXPLAIN DESCRIBE ANALYZE PRAGMA CREATE TRIGGER BEGIN END CASE AS IN NOT "
    "INTO TABLE CYCLE SEARCH "
    "FROM SET WHERE RETURNING LIMIT TO USING FORMAT UNION OUTPUT TOP DECLARE IF :a :ids é \u00a0".split(" ")
)
BEGINNINGS = [
    *(
        f"{scheme}://"
        for scheme in "postgresql mysql sqlite duckdb mssql oracle firebird mongodb jdbc:sqlserver".split()
    ),
    *(f"DriverID={name};" for name in "PG MySQL SQLite MSSQL Ora FB ODBC MongoDB".split()),
    *("", "host=", "DSN=", "Server=", "jdbc:oracle:thin:", "jdbc:firebirdsql:"),
]
KEYS = "Password= User= Server= Database= Port= ODBCAdvanced= ssl= Encrypt= Driver= odbc_connect= %40 ~ é".split()


def spelled(data, words, gap):
    return "".join(chr(byte) if byte < 128 else f"{gap}{words[byte % len(words)]}{gap}" for byte in data)


def split(sql, rules):
    statements = read_statements(sql, rules)
    for alone, statement in zip(read_statements(sql, rules, parse=False), statements, strict=True):
        assert alone.verdict.needs <= statement.verdict.needs  # sqlglot never lowers the lexer's verdict.
    for first, second in pairwise(token for statement in statements for token in statement.tokens):
        assert first.start < first.end <= second.start
    for statement in statements:
        writes_of(statement)
        one_table_write(statement)
        query = statement.bind({"a": 1, "ids": []})
        if not statement.placeholders:  # What is sent needs no more than what was judged.
            (again,) = read_statements(query.text(str), rules, parse=False)
            assert again.verdict.needs <= statement.verdict.needs


def check(data):
    with suppress(DbmcpError):
        if data and data[0] % 2:
            split(spelled(data[1:], WORDS, " "), RULES[data[0] // 2 % len(RULES)])
        elif data:
            text = BEGINNINGS[data[0] // 2 % len(BEGINNINGS)] + spelled(data[1:], KEYS, "")
            driver = driver_for(target_for(text), trusted=True)
            assert driver.file or driver.redacted()


logging.disable()
atheris.Setup(sys.argv, check)
atheris.Fuzz()
