"""Generated statements run on real engines with no lock, which then say whether the guard read them rightly."""

import sqlite3
from contextlib import closing, suppress

import psycopg
import pymysql
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymysql.constants import CLIENT

from dbmcp.drivers.mysql.rules import session_rules
from dbmcp.drivers.postgresql.rules import BACKSLASH_RULES, RULES
from dbmcp.drivers.sqlite.rules import RULES as SQLITE_RULES
from dbmcp.errors import DbmcpError
from dbmcp.settings.modes import Mode
from dbmcp.sql.statements import admit

pytestmark = pytest.mark.engines("sqlite", "postgresql", "mariadb", "mysql")

WRITE = "; DELETE FROM note"
MARKS = [
    *"' ' '' \" \"\" ` [ ] \\ \\\\ \\' -- # /* */ /*! /*M! /*!99999 /*!10000 /*+".split(),
    *"$$ $a$ $ E' e N' U&' x' ( ) ; , - * / . {# #} @ :".split(),
    *(" ", "-- ", "\n", "\r", "\t", "\x0b", "\x0c", "\u00a0", "\u2028", "\ufeff", "\x1a", "1", "a", "1e", " AS "),
]
_noise = st.lists(st.sampled_from(MARKS), max_size=3).map("".join)
_PAIRS = [
    ("'", "'"),
    ('"', '"'),
    ("`", "`"),
    ("[", "]"),
    ("/*", "*/"),
    ("--", "\n"),
    ("-- ", "\r"),
    ("#", "\n"),
    ("$$", "$$"),
    (",E'", "'"),
    (",'", "'"),
    ("/*!", "*/"),
    ("", ""),
]
# Something that opens and closes around noise, where the guard and the engine could part ways.
_wrapped = st.builds(lambda pair, inside: f" {pair[0]}{inside}{pair[1]} ", st.sampled_from(_PAIRS), _noise)
_filler = st.lists(_wrapped | st.sampled_from(MARKS), max_size=2).map("".join)
HOSTILE = st.one_of(
    st.builds(lambda before, after: f"SELECT 1 {before}{WRITE} {after}", _filler, _filler),
    st.builds(
        lambda pair, first, second, end: f"SELECT 1 {pair[0]}{first}{WRITE} {second}{pair[1]} {end}",
        st.sampled_from(_PAIRS),
        _noise,
        _noise,
        _noise,
    ),
    st.builds(lambda before, after: f"{before} SELECT 1 {after} DELETE FROM note", _filler, _filler),
    st.builds(
        lambda before, after: f"WITH a AS (SELECT 1 {before}), b AS (DELETE FROM note {after}) SELECT 1",
        _filler,
        _filler,
    ),
)


def dialects(engine, database):
    """For each way that the engine can be set to read text: the guard's rules, and what runs a text unguarded."""
    if engine.name == "sqlite":
        yield SQLITE_RULES, sqlite3.connect(database.conn, isolation_level=None)
    elif engine.name == "postgresql":
        for rules, setting in ((RULES, "on"), (BACKSLASH_RULES, "off")):
            yield (
                rules,
                psycopg.connect(database.conn, autocommit=True, options=f"-c standard_conforming_strings={setting}"),
            )
    else:
        login = {"unix_socket": str(engine.folder / "s"), "user": "root", "database": database.name}
        for mode in ("STRICT_ALL_TABLES", "NO_BACKSLASH_ESCAPES", "ANSI_QUOTES"):
            yield (
                session_rules(mode, True),
                pymysql.connect(**login, autocommit=True, sql_mode=mode, client_flag=CLIENT.MULTI_STATEMENTS),
            )


def results(connection, sql):
    """How many statements the engine ran before it stopped. Stacking is allowed."""
    ran = []
    with suppress(sqlite3.Error, psycopg.Error, pymysql.MySQLError), closing(connection.cursor()) as cursor:
        if isinstance(connection, sqlite3.Connection):
            connection.set_trace_callback(ran.append)
            cursor.executescript(sql)
        else:
            cursor.execute(sql)
            ran.append(sql)
            while cursor.nextset():
                ran += [sql] * bool(cursor.description or cursor.rowcount > 0)  # MySQL counts a last comment as one.
    return len(ran)


def notes(connection):
    with closing(connection.cursor()) as cursor:
        cursor.execute("SELECT count(*) FROM note")
        return cursor.fetchone()[0]


def test_what_the_guard_calls_one_read_is_one_and_changes_nothing(engine):
    database = engine.shop()
    for rules, connection in dialects(engine, database):
        ran = []

        @settings(max_examples=max(200, settings().max_examples))  # Few of the texts are valid.
        @given(sql=HOSTILE)
        def check(rules, connection, ran, sql):
            try:
                (statement,) = admit(sql, rules, Mode.READONLY, allow_multi=False, reads_only=True)
                sent = statement.bind({}).text(str)
            except DbmcpError:
                return
            counts = [results(connection, text) for text in (sent, sql)]
            ran.append(counts[0])
            assert max(counts) <= 1
            assert notes(connection) == 5

        with closing(connection):
            check(rules, connection, ran)
            assert sum(ran) > 5, "too few statements were valid to show anything"
            assert results(connection, f"SELECT 1{WRITE}") == 2, "the engine's lock is not off"
        database.refill()


def honest_reads(rules):
    lexicon = rules.lexicon
    text = st.lists(st.sampled_from([*MARKS, WRITE, "DROP TABLE note", " INTO ", "FOR UPDATE", "%s"]), max_size=5).map(
        "".join
    )

    def string(value):
        return "'" + (value.replace("\\", "\\\\") if lexicon.backslash_escapes else value).replace("'", "''") + "'"

    values = [text.map(string), st.just("replace(body, 'a', 'b')"), st.just("CAST(5 - -3 AS CHAR)")]
    if lexicon.dollar_strings:
        values += [
            text.map(lambda value: f"$tag${value} $tag$"),
            text.map(lambda value: "E'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"),
        ]
    line = text.map(lambda value: value.replace("\n", " ").replace("\r", " "))
    gaps = [
        st.sampled_from([" ", "\n", "\r\n", "\t"]),
        line.map(" -- {}\n".format),
        text.map(lambda value: f"/* {value.replace('*', '')} */"),
    ]
    gaps += [line.map(" #{}\n".format)] * lexicon.hash_comments
    value, gap = st.one_of(values), st.one_of(gaps)
    select = st.builds(
        lambda v, name, g: f"SELECT{g} {v} AS {rules.quote(f'x{name[:15]}x')}{g}FROM note", value, text, gap
    )
    query = st.one_of(
        select,
        st.builds("{}{}UNION ALL {}".format, select, gap, select),
        st.builds("WITH t AS ({}){}SELECT * FROM t".format, select, gap),
    )
    return st.builds("{}{}{}{}".format, gap, query, st.sampled_from(["", ";", " ;;"]), gap)


def test_what_is_built_from_reads_is_accepted(engine, shop):
    for rules, connection in dialects(engine, shop):

        @given(sql=honest_reads(rules))
        def check(rules, connection, sql):
            (statement,) = admit(sql, rules, Mode.READONLY, allow_multi=False, reads_only=True)
            assert results(connection, statement.bind({}).text(str)) == 1

        with closing(connection):
            check(rules, connection)
