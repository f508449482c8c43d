"""Copies columns of every type between each pair of engines. A value arrives unchanged, or the load names its row.

Both tables are read with the engines' own client libraries, and their values compared by what they mean.
"""

import json
import random
import re
import uuid
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from itertools import count, product

import pytest

from tests.support.client import Session

ENGINES = ("postgresql", "mariadb", "sqlite")
TEXTS = ["", " ", "a", "ab  ", "abcdef", "Björn ☃ 🙂", "tab\tnew\nline\\", "\\N", "007", "12", "1.50", "1e3", "x" * 300]
TEXTS += ["2024-02-29", "01/02/2024", "NULL", "true", '{"a": 1}', "small", "SMALL", "1", "[1, 2]"]
INTEGERS = [0, 1, -1, 127, 128, 255, 2024, 32_767, 32_768, -(2**31), 2**31, 2**24 + 1, 2**53 + 1, 2**63 - 1, -(2**63)]
DECIMALS = ["0", "1", "-0.5", "1.25", "1.005", "99999999.99", "100000000", "0.1234567890123456789", "1e25", "NaN"]
FLOATS = ["0", "1", "0.1", "-2.5", "0.30000000000000004", "16777217", "1e22", "1e300", "5e-324", "Infinity", "NaN"]
DAYS = ["2024-02-29", "1000-01-01", "9999-12-31", "1969-12-31", "infinity", "0044-03-15 BC", "0000-00-00"]
CLOCKS = ["00:00:00", "23:59:59", "12:30:00.5", "12:30:00.123456", "24:00:00", "-01:30:00", "838:59:59"]
MOMENTS = [f"{day} {clock}" for day in DAYS[:4] for clock in CLOCKS[:4]] + ["infinity", "0000-00-00 00:00:00"]
DOCUMENTS = ['{"a": [1, 2.50, null], "b": "é\\n"}', "[]", "[1, 2]", '"text"', "12", "123456789012345678901234567890.1"]
BYTES = [b"", b"\0", b"abcd", b"\xff\xfe\0\\", bytes(range(256))]
UUIDS = [str(uuid.UUID(int=n * 2**100 + n)) for n in (1, 77)]


def each(types, values):
    return dict.fromkeys(types.split(";"), values)


TYPES = {
    "postgresql": each("smallint;integer;bigint", INTEGERS)
    | each("numeric;numeric(10,2);numeric(5,0);price", DECIMALS)
    | each("real;double precision", FLOATS)
    | each("text;varchar(5);char(4);size", TEXTS)
    | each("boolean", ["true", "false"])
    | each("bytea", BYTES)
    | each("date", DAYS)
    | each("time;time(0);interval", CLOCKS)
    | each("timestamp;timestamp(0);timestamptz", MOMENTS)
    | each("json;jsonb", DOCUMENTS)
    | each("uuid", UUIDS)
    | each("inet", ["10.0.0.1", "::1"])
    | each(
        "integer[];numeric(4,1)[];numeric[];text[]", ["{}", "{1,NULL}", "{1.25}", "{{1,2},{3,4}}", '{"a,b","\\\\"}']
    ),
    "mariadb": each("tinyint;smallint unsigned;int;bigint;bigint unsigned;year", [*INTEGERS, 2**64 - 1])
    | each("bit(8)", [0, 1, 255])
    | each("decimal(10,2);decimal(65,30)", DECIMALS)
    | each("float;double;double(8,2)", FLOATS)
    | each("varchar(5);char(4);tinytext;text;varchar(20) charset latin1", [*TEXTS, "a\0b"])
    | each("enum('small','large');set('small','a')", TEXTS)
    | each("binary(4);varbinary(4);blob", BYTES)
    | each("date", DAYS)
    | each("time;time(6)", CLOCKS)
    | each("datetime;datetime(6);timestamp(3) null", MOMENTS)
    | each("json", DOCUMENTS)
    | each("uuid", UUIDS),
    "sqlite": each("integer", INTEGERS)
    | each("numeric;decimal(10,2)", DECIMALS)
    | each("real", FLOATS)
    | each("text;varchar(5)", [*TEXTS, "a\0b"])
    | each("blob", BYTES)
    | each("boolean", [0, 1])
    | each("date", DAYS)
    | each("datetime", MOMENTS)
    | each("json", DOCUMENTS)
    | each("", [1, 2.5, "text", b"\xff", "12"]),
}
OWN_TYPES = ["CREATE DOMAIN price AS numeric(6,1)", "CREATE TYPE size AS ENUM ('small', 'large')"]

_tables = count()


def meaning(value):
    """Equal for two values that say the same, whatever their types."""
    if isinstance(value, memoryview | bytes):
        try:
            return meaning(bytes(value).decode())
        except UnicodeDecodeError:
            return bytes(value)
    if isinstance(value, bool | int | Decimal | float):
        number = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
        return "NaN" if number.is_nan() else number
    if isinstance(value, list):
        return [meaning(item) for item in value]
    if isinstance(value, dict):
        return {key: meaning(item) for key, item in value.items()}
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)  # The servers are in UTC.
    if isinstance(value, date):
        return datetime.combine(value, time())
    if isinstance(value, time):
        return datetime.combine(date.min, value) - datetime.min
    return _meaning_of_text(str(value)) if isinstance(value, str | uuid.UUID) else value


def _meaning_of_text(text):
    if found := re.fullmatch(r"(-?)(\d+):(\d\d):([\d.]+)", text):
        span = timedelta(hours=int(found[2]), minutes=int(found[3]), seconds=float(found[4]))
        return -span if found[1] else span
    if re.match(r"\d{4}-\d\d-\d\d", text) and "-00" not in text and "BC" not in text:
        return meaning(datetime.fromisoformat(text))
    if text in ("NaN", "Infinity", "infinity"):
        return meaning(Decimal(text))
    try:
        parsed = json.loads(text, parse_float=Decimal)
    except (ValueError, InvalidOperation):
        return re.sub(r" 00:00:00[.0]*", "", text) if text.startswith("0000") else text
    return ("quoted", parsed) if isinstance(parsed, str) else meaning(parsed)


class Side:
    """One engine's database, on a connection of the test's own."""

    def __init__(self, name, database):
        self.name, self.database, self.types = name, database, TYPES[name]
        self.connection = database.engine.connect(database.name)
        for statement in OWN_TYPES if name == "postgresql" else ():
            self.run(statement)

    def run(self, sql, *values):
        with closing(self.connection.cursor()) as cursor:
            try:
                cursor.execute(sql.replace("?", "?" if self.name == "sqlite" else "%s"), *filter(None, [values]))
                rows = cursor.fetchall() if cursor.description else []
            except Exception:
                self.connection.rollback()
                raise
        self.connection.commit()
        return rows

    def table(self, kind):
        name = f"t{next(_tables)}"
        self.run(f"CREATE TABLE {name} (id integer PRIMARY KEY, v {kind})")
        return name

    def filled(self, kind):
        """With those of the type's samples that the engine takes."""
        name = self.table(kind)
        for number, value in enumerate([None, *self.types[kind]], 1):
            try:
                self.run(f"INSERT INTO {name} VALUES (?, ?)", number, value)
            except Exception:
                continue
        return name

    def values(self, table, kind):
        column = "v"
        if self.name == "postgresql" and not re.search(r"\]$|bytea|boolean|real|double|^char", kind):
            column = "host(v)" if kind == "inet" else "v::text"  # psycopg has no infinity, and rounds JSON.
        elif self.name == "mariadb":
            column = {"bit(8)": "v + 0", "float": "CAST(v AS double)"}.get(kind, "v")
        rows = self.run(f"SELECT id, {column} FROM {table} ORDER BY id")
        return {key: meaning(_shortest(value) if kind == "float" else value) for key, value in rows}


def _shortest(value):
    numpy = pytest.importorskip("numpy")
    return value and float(str(numpy.float32(value)))


@pytest.fixture(scope="module")
def sides(engine_named):
    made = {name: Side(name, engine_named(name).empty_database()) for name in ENGINES}
    yield made
    for side in made.values():
        side.connection.close()


@pytest.fixture(scope="module")
def server(sides, tmp_path_factory):
    config = tmp_path_factory.mktemp("load") / "sources.yaml"
    sources = [json.dumps({"kind": "source", "name": name, "conn": side.database.conn}) for name, side in sides.items()]
    config.write_text("\n---\n".join(sources))
    with Session("--config", config, "--mode", "full", "--checks", "none") as session:
        yield session


def load(server, source, table, target, into, ids, **arguments):
    sql = f"SELECT id, v FROM {table} WHERE id IN (:ids) ORDER BY id"
    result = server.ok("run_query", source=source.name, sql=sql, params={"ids": ids})["result"]
    return server.call("load_rows", source=target.name, table=into, result=result, **arguments)


def copied(server, source, table, ids, target, kind, on_conflict):
    """Leaves out each row that is refused, until the others go in. Gives what arrived."""
    into, ids = target.table(kind), list(ids)
    while "error" in (answer := load(server, source, table, target, into, ids, on_conflict=on_conflict)):
        assert answer["error"] in ("invalid_argument", "sql_error"), answer
        assert answer.get("column") == "v", answer
        assert target.values(into, kind) == {}
        del ids[answer["row"] - 1]
    arrived = target.values(into, kind)
    assert list(arrived) == ids
    return arrived


def is_padding(before, kind, after, other):
    """A CHAR adds spaces, and only another CHAR's may be dropped."""
    if not other.startswith("char") or not isinstance(before, str):
        return False
    return str(after).rstrip(" ") == (before.rstrip(" ") if kind.startswith("char") else before)


@pytest.mark.slow
@pytest.mark.parametrize(("origin", "destination"), product(ENGINES, ENGINES))
def test_each_value_arrives_unchanged_or_is_refused(sides, server, request, origin, destination):
    source, target, chance = sides[origin], sides[destination], random.Random(f"{origin} {destination}")
    is_long = request.config.getoption("--hypothesis-profile") == "long"
    arrived_count = 0
    for kind, samples in source.types.items():
        table = source.filled(kind)
        before = source.values(table, kind)
        alike = [other for other, theirs in target.types.items() if theirs[0] == samples[0]] or list(target.types)
        for other in target.types if is_long else {chance.choice(alike), chance.choice(list(target.types))}:
            arrived = copied(server, source, table, before, target, other, chance.choice(("fail", "update")))
            assert arrived.keys() <= before.keys()
            for key, value in arrived.items():
                assert value == before[key] or is_padding(before[key], kind, value, other), f"{kind} into {other}"
            arrived_count += len(arrived) - 1
    assert arrived_count > 2 * len(source.types)


@pytest.mark.parametrize("name", ENGINES)
def test_nothing_is_refused_by_a_column_of_its_own_type(sides, server, name):
    side = sides[name]
    for kind in side.types:
        table, into = side.filled(kind), side.table(kind)
        before = side.values(table, kind)
        if name == "sqlite":  # Its columns take anything, but dbmcp puts no text into one that is declared for numbers.
            before = {key: value for key, value in before.items() if value != "NaN"}
        assert "error" not in (answer := load(server, side, table, side, into, list(before))), f"{kind}: {answer}"
        assert side.values(into, kind) == before, kind


@pytest.mark.slow
@pytest.mark.parametrize(("origin", "destination"), product(ENGINES, ENGINES))
def test_a_new_table_holds_every_value(sides, server, origin, destination):
    source, target = sides[origin], sides[destination]
    for kind in source.types:
        table, into = source.filled(kind), f"t{next(_tables)}"
        before = source.values(table, kind)
        if destination == "postgresql":  # Its text cannot hold a NUL.
            before = {key: value for key, value in before.items() if value != "a\0b"}
        answer = load(server, source, table, target, into, list(before), create=True)
        assert "error" not in answer, f"{kind}: {answer}"
        assert target.values(into, answer["columns"][1]["type"]) == before, f"{kind} as {answer['columns']}"
