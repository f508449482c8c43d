"""Generated values and expressions of every type of SQLite, DuckDB and Firebird, against the engine's own text."""

import base64
import json
import math
import struct
from datetime import date, datetime, time
from decimal import Decimal

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.kept import assert_unchanged_by_query_results

QUICK = settings(max_examples=settings().max_examples // 10, phases=[Phase.generate])
TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
BYTES = st.binary(max_size=12).map(bytes.hex)
DATES = st.dates()
DOUBLES = st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False)
SINGLES = st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False)


def quoted(value):
    return "'" + str(value).replace("'", "''") + "'"


def cast(values, kind):
    return values.map(lambda value: f"CAST({quoted(value)} AS {kind})")


def whole(bits, *, signed=True):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    return st.integers(low, high) | st.sampled_from([low, high])


def decimals(digits, places):
    return st.integers(1 - 10**digits, 10**digits - 1).map(lambda number: f"{Decimal(f'{number}e-{places}'):f}")


def same_text(ours, text):
    return ours == text


def same_integer(ours, text):
    return ours == (int(text) if abs(int(text)) < 2**53 else text)


def same_decimal(ours, text):
    return isinstance(ours, str) and Decimal(ours).as_tuple() == Decimal(text).as_tuple()


def same_double(ours, text):
    return repr(float(ours)) == repr(float(text))


def same_single(ours, text):
    return struct.pack("f", float(ours)) == struct.pack("f", float(text))


def same_bytes(ours, text):
    return base64.b64decode(ours["base64"]) == bytes.fromhex(text)


def same_truth(ours, text):
    return ours is (text.lower() == "true")


def same_json(ours, text):
    return ours == json.loads(text)


def same_moment(kind):
    def digits(text):
        return text.partition(".")[2].partition("+")[0].partition("-")[0].rstrip("0")

    return lambda ours, text: (kind.fromisoformat(ours), digits(ours)) == (kind.fromisoformat(text), digits(text))


def about(digits):
    """For an engine whose text is rounded."""
    return lambda ours, text: math.isclose(float(ours), float(text), rel_tol=10**-digits)


# Each type has its literals, the SQL for the engine's text of one, and the comparison of our value with that text.
SQLITE = [
    (cast(whole(64), "INTEGER"), "CAST({} AS TEXT)", same_integer),
    (DOUBLES.map(repr) | st.sampled_from(["9e999", "-9e999"]), "printf('%!.20e', {})", about(15)),
    (TEXTS.map(quoted), "hex({})", lambda ours, text: ours.encode() == bytes.fromhex(text)),
    (BYTES.map("x'{}'".format), "hex({})", same_bytes),
    (BYTES.map("CAST(x'ff{}' AS TEXT)".format), "hex({})", same_bytes),
]
_AS_TEXT = "CAST({} AS VARCHAR)"
_INTEGERS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_NANOSECONDS = st.builds(
    "{:%Y-%m-%d %T}.{:09}".format, st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)), whole(29, signed=False)
)
_JSON = st.recursive(
    st.none() | st.booleans() | whole(32) | TEXTS, lambda inner: st.lists(inner, max_size=3), max_leaves=4
)
DUCKDB = [
    *((cast(whole(bits), kind), _AS_TEXT, same_integer) for kind, bits in _INTEGERS.items()),
    *((cast(whole(bits, signed=False), f"U{kind}"), _AS_TEXT, same_integer) for kind, bits in _INTEGERS.items()),
    (cast(whole(200), "BIGNUM"), _AS_TEXT, same_integer),
    *((cast(decimals(*size), f"DECIMAL{size}"), _AS_TEXT, same_decimal) for size in ((4, 1), (18, 18), (38, 10))),
    (cast(st.floats(), "DOUBLE"), _AS_TEXT, same_double),
    (cast(st.floats(width=32), "FLOAT"), _AS_TEXT, same_double),
    (cast(st.booleans(), "BOOLEAN"), _AS_TEXT, same_truth),
    (cast(TEXTS, "VARCHAR"), _AS_TEXT, same_text),
    (cast(st.sampled_from("ab"), "ENUM('a', 'b')"), _AS_TEXT, same_text),
    (cast(st.uuids(), "UUID"), _AS_TEXT, same_text),
    (cast(st.text("01", min_size=1, max_size=20), "BIT"), _AS_TEXT, same_text),
    (BYTES.map("unhex('{}')".format), "hex({})", same_bytes),
    (cast(DATES | st.sampled_from(["infinity", "0044-03-15 (BC)", "20000-01-01"]), "DATE"), _AS_TEXT, same_text),
    *((cast(st.times(), kind), _AS_TEXT, same_moment(time)) for kind in ("TIME", "TIME_NS")),
    (cast(st.times().map("{}-03:30".format), "TIMETZ"), _AS_TEXT, same_moment(time)),
    *(
        (cast(_NANOSECONDS, f"TIMESTAMP{kind}"), _AS_TEXT, same_moment(datetime))
        for kind in ("", "_S", "_MS", "_NS", "TZ", "TZ_NS")
    ),
    (
        cast(st.builds("{} months {} days {} us".format, whole(16), whole(16), whole(40)), "INTERVAL"),
        _AS_TEXT,
        same_text,
    ),
    (cast(st.builds("POINT({} {})".format, whole(16), whole(16)), "GEOMETRY"), _AS_TEXT, same_text),
    (cast(_JSON.map(json.dumps), "JSON"), _AS_TEXT, same_json),
    (cast(whole(32), "INTEGER").map("CAST([{}] AS VARIANT)".format), "CAST(CAST({} AS JSON) AS VARCHAR)", same_json),
    (cast(whole(32), "INTEGER").map("union_value(n := {})".format), _AS_TEXT, same_integer),
]
_AS_VARCHAR = "CAST({} AS VARCHAR(100))"
_TEN_THOUSANDTHS = st.builds("{:%T}.{:04}".format, st.times(), st.integers(0, 9999))
FIREBIRD = [
    *((cast(whole(_INTEGERS[kind]), kind), _AS_VARCHAR, same_integer) for kind in ("SMALLINT", "INTEGER", "BIGINT")),
    *((cast(decimals(*size), f"NUMERIC{size}"), _AS_VARCHAR, same_decimal) for size in ((4, 2), (9, 9), (18, 4))),
    (cast(decimals(18, 0), "DECIMAL(18, 0)"), _AS_VARCHAR, lambda ours, text: str(ours) == text),
    (cast(DOUBLES.filter(lambda number: 1e-280 < abs(number) < 1e300), "DOUBLE PRECISION"), _AS_VARCHAR, about(14)),
    (
        cast(SINGLES.filter(lambda number: abs(number) < 3e38), "FLOAT"),
        "CAST(CAST({} AS DOUBLE PRECISION) AS VARCHAR(30))",
        same_single,
    ),
    (cast(st.booleans(), "BOOLEAN"), _AS_VARCHAR, same_truth),
    *((cast(TEXTS, kind), _AS_VARCHAR, same_text) for kind in ("VARCHAR(12)", "CHAR(12)", "BLOB SUB_TYPE TEXT")),
    *(
        (
            st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=12)
            .map(str.encode)
            .map(bytes.hex)
            .map(f"CAST(x'{{}}' AS {kind})".format),
            _AS_VARCHAR,
            lambda ours, text: same_bytes(ours, text.encode().hex()),
        )
        for kind in ("VARCHAR(48) CHARACTER SET OCTETS", "BLOB")
    ),
    (cast(DATES, "DATE"), _AS_VARCHAR, same_moment(date)),
    (cast(_TEN_THOUSANDTHS, "TIME"), _AS_VARCHAR, same_moment(time)),
    (cast(st.builds("{} {}".format, DATES, _TEN_THOUSANDTHS), "TIMESTAMP"), _AS_VARCHAR, same_moment(datetime)),
]

# Expressions that give their operand back, with the way to it in our answer.
PLAIN = [("{}", ()), ("coalesce(NULL, {})", ()), ("CASE WHEN 1 = 1 THEN {} END", ())]
NESTED = [
    ("[NULL, {}]", (1,)),
    ("array_value({})", (0,)),
    ("{{'k': [{}]}}", ("k", 0)),
    ("MAP {{'k': {}}}", ("k",)),
    ("(1, {})", (1,)),
]
ENGINES = {
    "sqlite": (SQLITE, [*PLAIN, ("(SELECT max({}))", ())], ""),
    "duckdb": (DUCKDB, [*PLAIN, ("(SELECT first({}))", ()), *NESTED], ""),
    "firebird": (FIREBIRD, [*PLAIN, ("(SELECT max({}) FROM rdb$database)", ())], " FROM rdb$database"),
}


@pytest.mark.engines(*ENGINES)
def test_a_value_says_what_the_engines_own_text_says(engine, serve):
    types, expressions, no_table = ENGINES[engine.name]
    server = serve()

    @QUICK
    @given(st.tuples(*(st.tuples(literals, st.sampled_from(expressions)) for literals, _, _ in types)))
    def check(drawn):
        columns = [
            f"{expression.format(literal)} AS v{place}, {text_sql.format(literal)} AS t{place}"
            for place, ((literal, (expression, _)), (_, text_sql, _)) in enumerate(zip(drawn, types, strict=True))
        ]
        sql = f"SELECT {', '.join(columns)}{no_table}"
        (row,) = server.rows(sql)
        assert_unchanged_by_query_results(server, sql)
        for column, ours, text, (_, (_, path)), (_, _, same) in zip(
            columns, row[::2], row[1::2], drawn, types, strict=True
        ):
            for step in path:
                ours = ours[step]
            assert same(ours, text), (column, ours, text)

    check()
