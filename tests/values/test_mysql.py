"""Generated values of every type, as dbmcp gives them, against the engine's own text for them."""

import base64
import json
import re
import struct
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.client import Session
from tests.support.kept import assert_unchanged_by_query_results

pytestmark = pytest.mark.engines("mariadb", "mysql", "odbc_mariadb")


def text(value):
    return f"_utf8mb4 x'{value.encode().hex()}'"


def quoted(strategy):
    return strategy.map(lambda value: f"'{value}'")


def integers(bits):
    return st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def floats(width):
    return st.floats(width=width, allow_nan=False, allow_infinity=False, allow_subnormal=False)


def listed(strategy, least=1):
    return st.lists(strategy, min_size=least, max_size=3).map(lambda items: f"({','.join(items)})")


def geometry(strategy, system=0):
    return strategy.map(lambda shape: f"ST_GeomFromText('{shape}', {system})")


def pairs(first, second):
    return st.tuples(first, second).map(lambda pair: f"{pair[0]!r} {pair[1]!r}")


TEXTS = st.text(st.characters(codec="utf-8"), max_size=8).map(text)
BYTES = (st.binary(max_size=8) | st.just(bytes(300))).map(lambda value: f"x'{value.hex()}'")
DATES = st.dates() | st.just("0000-00-00")
MOMENTS = st.datetimes() | st.just("0000-00-00 00:00:00")
TIMES = st.builds(
    "{}{}:{}".format, st.sampled_from(["", "-"]), st.integers(0, 837), st.times().map(lambda t: f"{t:%M:%S.%f}")
)
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | integers(64) | st.text('aé🎵 "\\', max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab ", max_size=2), inner, max_size=2),
    max_leaves=3,
)
PAIRS = pairs(floats(64), floats(64))
POINTS, LINES = PAIRS.map("({})".format), listed(PAIRS, 2)
POLYGONS = listed(st.lists(PAIRS, min_size=3, max_size=3).map(lambda ring: f"({','.join([*ring, ring[0]])})"))
SHAPES = {
    "POINT": POINTS,
    "LINESTRING": LINES,
    "POLYGON": POLYGONS,
    "MULTIPOINT": listed(PAIRS),
    "MULTILINESTRING": listed(LINES),
    "MULTIPOLYGON": listed(POLYGONS),
}
SHAPES = {kind: strategy.map(kind.__add__) for kind, strategy in SHAPES.items()}
COLLECTIONS = listed(st.one_of(*SHAPES.values())).map("GEOMETRYCOLLECTION".__add__) | st.just(
    "GEOMETRYCOLLECTION EMPTY"
)
PLACES = pairs(st.integers(-320, 320).map(lambda n: n / 4), st.integers(-80, 80)).map("POINT({})".format)
INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}

# A type's literals, by the kind of comparison that it needs.
TYPES = {
    "integer": {
        **{name: integers(bits) for name, bits in INTEGER_BITS.items()},
        **{f"{name} UNSIGNED": st.integers(0, 2**bits - 1) for name, bits in INTEGER_BITS.items()},
        "INT(6) ZEROFILL": st.integers(0, 999),
        "BOOLEAN": st.booleans(),
        "YEAR": st.integers(1901, 2155) | st.just(0),
    },
    "bit": {
        f"BIT({bits})": st.integers(0, 2**bits - 1)
        | st.sampled_from([1, 5, 49, 12594]).map(lambda n, bits=bits: n % 2**bits)
        for bits in (1, 6, 8, 16, 33, 63)
    },
    "float": {"FLOAT": floats(32)},
    "double": {
        "DOUBLE": floats(64),
        "DOUBLE(12,3)": st.floats(-1e8, 1e8),
    },
    "scaled float": {"FLOAT(9,2)": st.floats(-1e6, 1e6)},
    "moment": {
        "DATETIME": quoted(MOMENTS.map(lambda moment: str(moment)[:19])),
        "DATETIME(6)": quoted(MOMENTS),
        "TIMESTAMP(3) NULL": st.integers(1000, 2**31 * 999).map(lambda ms: f"from_unixtime({ms} / 1000)"),
    },
    "text": {
        "DECIMAL(65,30)": st.integers(1 - 10**65, 10**65 - 1).map(lambda n: f"'{n}e-30'"),
        "DECIMAL(5,0)": integers(16),
        "DATE": quoted(DATES),
        "TIME": quoted(TIMES),
        "TIME(4)": quoted(TIMES),
        **dict.fromkeys(("CHAR(8)", "VARCHAR(8)", "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT"), TEXTS),
        "VARCHAR(8) CHARACTER SET latin1": st.text("aé€ÿ ", max_size=8).map(text),
        "VARCHAR(8) CHARACTER SET utf16": st.text("aé🎵 ", max_size=8).map(text),
        "ENUM('a','é b','')": st.integers(1, 3),
        "SET('a','é b','c')": st.integers(0, 7),
    },
    "bytes": dict.fromkeys(("BINARY(9)", "VARBINARY(300)", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB"), BYTES),
    "json": {"JSON": DOCUMENTS.map(json.dumps).map(text)},
    "geometry": {
        **{kind: geometry(strategy) for kind, strategy in SHAPES.items()},
        "GEOMETRYCOLLECTION": geometry(COLLECTIONS),
        "GEOMETRY": st.one_of(geometry(PLACES, system) for system in (4326, 3857, 4269, 7035, 31467)),
    },
}
ONLY_MARIADB = {
    "text": {
        "UUID": quoted(st.uuids(version=4)),
        "INET4": quoted(st.ip_addresses(v=4)),
        "INET6": quoted(st.ip_addresses(v=6)),
    }
}
ONLY_MYSQL = {
    "vector": {
        "VECTOR(3)": st.lists(floats(32), min_size=1, max_size=3).map(
            lambda v: f"x'{struct.pack(f'<{len(v)}f', *v).hex()}'"
        )
    }
}

# The ways in which a value reaches a result. Each takes the server down another path.
QUERIES = [
    "SELECT {} FROM t",
    "SELECT {} FROM t ORDER BY rand()",
    "SELECT * FROM (SELECT {} FROM t LIMIT 9) d",
]
EXPRESSIONS = ["{0}", "coalesce({0}, {0})", "if(id, {0}, NULL)", "(SELECT {0} FROM t u WHERE u.id = t.id)", "max({0})"]
UNORDERED = ("geometry", "vector", "json")
OWN_TEXT = {
    "bit": "CAST({} + 0 AS CHAR)",
    "float": "CAST({} AS DOUBLE)",
    "scaled float": "CAST({} AS DOUBLE)",
    "double": "{}",  # CAST AS CHAR has too little room for the longest.
    "bytes": "hex({})",
    "vector": "hex({})",
    "geometry": "ST_AsText({})",
}
_NUMBER = r"-?[\d.]+(?:e[+-]?\d+)?"


def agrees(kind, ours, own):
    if ours is None or own is None:
        return ours is own or (kind, own) == ("json", "null")
    if kind == "vector" and isinstance(ours, dict):  # In a temporary table, MySQL makes a computed one a BLOB.
        kind = "bytes"
    return {
        "integer": lambda: ours == (int(own) if abs(int(own)) < 2**53 else own),
        "bit": lambda: str(ours) == own,
        "float": lambda: struct.pack("f", ours) == struct.pack("f", float(own)),
        "scaled float": lambda: round(ours, 2) == round(float(own), 2) or agrees("float", ours, own),
        "double": lambda: ours == float(own),
        "moment": lambda: ours == (own if "-00" in own else own.replace(" ", "T")),
        "text": lambda: ours == own,
        "bytes": lambda: base64.b64decode(ours["base64"]) == bytes.fromhex(own),
        "json": lambda: ours in (json.loads(own), own),  # MariaDB's JSON is text.
        "vector": lambda: struct.pack(f"<{len(ours)}f", *ours) == bytes.fromhex(own),
        "geometry": lambda: _with_plain_numbers(ours) == _with_plain_numbers(own),
    }[kind]()


def _with_plain_numbers(shape):
    return re.sub(_NUMBER, lambda number: repr(float(number[0]) + 0), shape)


def test_answers_agree_with_the_engine_s_own_text(engine):
    groups = [*TYPES.items(), *(ONLY_MYSQL if engine.name == "mysql" else ONLY_MARIADB).items()]
    columns = [(kind, name, literals) for kind, types in groups for name, literals in types.items()]
    database = engine.empty_database()
    database.run(f"CREATE TABLE t (id int, {', '.join(f'c{n} {name}' for n, (_, name, _) in enumerate(columns))})")

    with Session("--conn", database.conn) as server, closing(engine.connect(database.name)) as connection:
        cursor = connection.cursor()
        cursor.execute("SET sql_mode = ''")  # For zero dates.

        @settings(max_examples=settings().max_examples // 8)
        @given(st.tuples(*(literals for _, _, literals in columns)), st.sampled_from(QUERIES), st.integers(0, 99))
        def check(literals, query, missing):
            values = ["NULL" if n % 20 == missing else str(literal) for n, literal in enumerate(literals)]
            cursor.execute("DELETE FROM t")
            cursor.execute(f"INSERT INTO t VALUES (1, {', '.join(values)})")
            for expression in EXPRESSIONS:
                selected = [
                    (kind, name, expression.format(f"c{n}"))
                    for n, (kind, name, _) in enumerate(columns)
                    if not (expression.startswith("max") and kind in UNORDERED)
                ]
                compare(server, cursor, selected, query)
                # Without a FLOAT, the rows come as text.
                compare(server, cursor, [each for each in selected if "float" not in each[0]], query)

        check()


def compare(server, cursor, selected, query):
    texts = [OWN_TEXT.get(kind, "CAST({} AS CHAR)").format(sql) for kind, _, sql in selected]
    cursor.execute(f"SELECT {', '.join(texts)} FROM t")
    select_list = ", ".join(f"{sql} AS v{place}" for place, (_, _, sql) in enumerate(selected))
    answer = server.ok("run_query", sql=query.format(select_list), format="compact")
    assert_unchanged_by_query_results(server, query.format(select_list))
    in_doubt = re.findall(r"ambiguous: in v(\d+)", str(answer.get("messages")))
    wrong = [
        (name, sql, ours, own)
        for place, ((kind, name, sql), ours, own) in enumerate(
            zip(selected, answer["rows"][0], cursor.fetchone(), strict=True)
        )
        if str(place) not in in_doubt and not agrees(kind, ours, own)
    ]
    assert wrong == [], query
