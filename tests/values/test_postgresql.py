"""Generated values of every type, in expressions, arrays, domains and rows, against the server's own text for them."""

import base64
import json
import re
from datetime import date, time
from decimal import Decimal
from functools import partial

import orjson
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dbmcp.drivers.postgresql.values import parameter
from tests.engines.postgresql_versions import VERSIONS
from tests.support.client import Session
from tests.support.kept import assert_unchanged_by_query_results


def either(*values):
    return st.sampled_from(values)


def shaped(template, *parts):
    return st.builds(template.format, *parts)


def whole(bits):
    return st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def floats(width):
    return st.floats(width=width).map(repr) | either("0.1", "1234567.9", "-0", "1e20")


def ranges(bound):
    ends = st.lists(bound, min_size=2, max_size=2).map(sorted)
    return st.builds('{0}"{1[0]}","{1[1]}"{2}'.format, either("[", "("), ends, either("]", ")")) | either(
        "empty", "(,)"
    )


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8) | either(
    "NULL", "null", " a ", '"', "\\", "{a,b}", "[1:2]={a}", "a;b", "it's", ":a ? %s", "\r\n", "\ufeff", "😀"
)
UNSIGNED = st.integers(0, 2**32 - 1)
SMALL = st.integers(-99, 99)
NUMERIC = shaped("{}e{}", whole(130), st.integers(-45, 10)) | either("NaN", "Infinity", "-Infinity", "0.10")
FRACTION = either("", ".5", ".000001", ".120", ".999999")
TIME = shaped("{:%H:%M:%S}{}", st.times(), FRACTION)
OFFSET = either("+00", "-03", "+05:45", "-00:30", "+01:02:03")
ENDS_OF_TIME = either("infinity", "-infinity", "0044-03-15 12:00 BC", "12345-01-02 03:04", "1890-01-01", "epoch")
TIMESTAMP = shaped("{} {}", st.dates(), TIME)
POINT = shaped("({},{})", SMALL, either("0.1", "1e-20", "-7"))
BITS = st.text("01", max_size=70)
JSON = st.recursive(
    st.none() | st.booleans() | whole(100) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
).map(json.dumps) | either("1.10", "1e400", ' { "a" : 0.10 ,\n "a" : "b \\" c" } ')
RANGES = {"int4": SMALL, "int8": whole(60), "num": SMALL, "date": st.dates(), "ts": st.datetimes(), "tstz": st.dates()}

# What can be written between quotes for each type.
LITERALS = {
    "bool": either("t", "f"),
    "int2": whole(16),
    "int4": whole(32),
    "int8": whole(64) | either(2**53 - 1, 2**53, -(2**53)),
    **dict.fromkeys(("oid", "xid", "cid"), UNSIGNED),
    "xid8": st.integers(0, 2**64 - 1),
    "float4": floats(32),
    "float8": floats(64),
    "numeric": NUMERIC,
    "money": shaped("{}.{}", whole(50), st.integers(0, 99)),
    **dict.fromkeys(("text", "varchar", "bpchar", "name", '"char"', "refcursor"), TEXT),
    "bytea": st.binary(max_size=9).map(lambda raw: "\\x" + raw.hex()),
    '"bit"': BITS,
    "varbit": BITS,
    "date": st.dates() | ENDS_OF_TIME,
    "time": TIME | either("24:00"),
    "timetz": shaped("{}{}", TIME, OFFSET),
    "timestamp": TIMESTAMP | ENDS_OF_TIME,
    "timestamptz": shaped("{}{}", TIMESTAMP, OFFSET) | ENDS_OF_TIME,
    "interval": shaped("{} months {} days {}{} seconds", SMALL, SMALL, whole(32), FRACTION) | either("infinity"),
    "uuid": st.uuids(),
    "json": JSON,
    "jsonb": JSON,
    "jsonpath": either("$.a[*] ? (@ > 1.50)", 'strict $."a b"'),
    "xml": either("<a b='c'>d &amp; é</a>", "text", ""),
    "inet": st.ip_addresses() | either("10.1.2.3/8"),
    "cidr": st.ip_addresses() | either("10.0.0.0/8"),
    "macaddr": st.binary(min_size=6, max_size=6).map(bytes.hex),
    "macaddr8": st.binary(min_size=8, max_size=8).map(bytes.hex),
    "point": POINT,
    **dict.fromkeys(("lseg", "box", "path", "polygon"), shaped("({},{})", POINT, POINT)),
    "line": shaped("{{1,{},{}}}", SMALL, SMALL),
    "circle": shaped("<{},2.5>", POINT),
    "tsvector": either("a:1A 'b c':2", ""),
    "tsquery": either("a & !b:*", "'a b' <-> c"),
    "tid": shaped("({},7)", UNSIGNED),
    "pg_lsn": shaped("{:X}/{:X}", UNSIGNED, UNSIGNED),
    **dict.fromkeys(("int2vector", "oidvector"), either("", "1", "1 2 3")),
    **dict.fromkeys(("txid_snapshot", "pg_snapshot"), either("10:20:", "10:20:11,14")),
    "aclitem": either("postgres=r*w/postgres", "=r/postgres"),
    "regclass": either("pg_class", "7"),
    "regcollation": either('"C"'),
    "regconfig": either("english"),
    "regdictionary": either("simple"),
    "regnamespace": either("public"),
    "regoper": either("||/"),
    "regoperator": either("+(int4,int4)"),
    "regproc": either("now", "-"),
    "regprocedure": either("left(text,int4)"),
    "regrole": either("postgres"),
    "regtype": either("int4", "timestamptz[]"),
    **{f"{name}range": ranges(bound) for name, bound in RANGES.items()},
    **{f"{name}multirange": shaped("{{{0},{0}}}", ranges(bound)) for name, bound in RANGES.items()},
    "mood": either("glad", "NULL", "a,b", ""),
    "textrange": ranges(st.text("ab ,", max_size=3)),
}
# psqlODBC spoils the dates outside the years 1 to 9999 before dbmcp sees them.
ODBC_LITERALS = LITERALS | {
    "date": st.dates(),
    "timestamp": TIMESTAMP,
    "timestamptz": shaped(
        "{} {:%H:%M:%S}+02", st.dates(date(1980, 1, 1), date(9998, 1, 1)), st.times(time(6), time(20))
    ),
}
# Ways to the same value. The server may give each another type modifier, or none.
EXPRESSIONS = either(
    "{}",
    "(SELECT {})",
    "coalesce(NULL, {})",
    "CASE WHEN random() < 2 THEN {} END",
    "(SELECT v FROM (VALUES ({})) t(v))",
)
_VECTORS = ("int2vector", "oidvector")  # ARRAY[...] treats them as arrays themselves.
_ODBC_SHOWS_AS = {"json": "text", "jsonb": "text", "timetz": "text", "xid": "oid"}
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d )?\d\d:[\d:.+-]+")


class Number(str):
    """A JSON number as it was written."""

    def __eq__(self, other):
        return isinstance(other, Number) and str(self) == str(other)

    def __ne__(self, other):
        return not self == other

    __hash__ = str.__hash__


# Keeps every digit, and both members of an object that has one name twice.
parse = partial(json.loads, parse_int=Number, parse_float=Number, object_pairs_hook=tuple)


def expected(kind, text):
    """What the reference promises for a value that the server writes as `text`."""
    if text is None:
        return None
    if kind in ("int2", "int4", "int8", "oid"):
        return Number(text) if abs(int(text)) < 2**53 else text
    if kind == "bytea":
        raw = bytes.fromhex(text[2:])
        return ("base64", base64.b64encode(raw).decode()), ("bytes", Number(len(raw)))
    if kind.startswith("time") and _MOMENT.fullmatch(text):
        return re.sub(r"(:[\d.]+[+-]\d\d)$", r"\1:00", text.replace(" ", "T"))
    if kind.startswith("float") and text[-1].isdigit():
        return parse(orjson.dumps(float(text)))
    return {"bool": "t".__eq__, "json": parse, "jsonb": parse}.get(kind, str)(text)


def named(kind, suffix):
    return kind.strip('"') + "_" + suffix


class Both:
    """One database, through dbmcp and through libpq alone."""

    def __init__(self, server, connection, is_native):
        self.server, self.connection, self.is_native = server, connection, is_native

    def texts(self, sql):
        result = self.connection.execute(sql).pgresult
        cells = [result.get_value(row, 0) for row in range(result.ntuples)]
        return [None if cell is None else cell.decode() for cell in cells]

    def answers(self, expressions):
        answer = dict(parse(self.server.text("run_query", sql=f"SELECT {', '.join(expressions)}", format="compact")))
        assert "rows" in answer, answer
        assert_unchanged_by_query_results(self.server, f"SELECT {', '.join(expressions)}")
        return answer["rows"][0]


@pytest.fixture(scope="module", params=["postgresql_18", "odbc_postgresql_18"])
def both(request, start_engine):
    engine = start_engine(VERSIONS[request.param])
    database = engine.empty_database()
    database.run(
        f"ALTER DATABASE {database.name} SET timezone = 'Europe/Amsterdam'",
        "CREATE TYPE mood AS ENUM ('glad', 'NULL', 'a,b', '')",
        "CREATE TYPE textrange AS RANGE (subtype = text)",
        *(f"CREATE DOMAIN {named(kind, 'domain')} AS {kind}" for kind in LITERALS),
        *(f"CREATE TYPE {named(kind, 'row')} AS (n int, v {kind})" for kind in LITERALS),
    )
    with Session("--conn", database.conn) as server, engine.connect(database.name) as connection:
        yield Both(server, connection, is_native=engine.driver_id == "PG")
    engine.stop()


def test_every_type_has_values(both):
    """Left out are those that take no input."""
    names = both.texts(
        "SELECT typname FROM pg_type WHERE typtype IN ('b', 'r', 'm') AND typnamespace = 'pg_catalog'::regnamespace"
        " AND typarray <> 0 AND typname <> 'gtsvector'"
    )
    assert set(names) - {kind.strip('"') for kind in LITERALS} == set()


@pytest.mark.parametrize("kind", LITERALS)
@settings(max_examples=settings.default.max_examples // 25, phases=[Phase.generate])
@given(data=st.data())
def test_an_answer_says_what_the_server_says(both, kind, data):
    literals = data.draw(
        st.lists((LITERALS if both.is_native else ODBC_LITERALS)[kind].map(str), min_size=3, max_size=3)
    )
    values = [data.draw(EXPRESSIONS).format("'" + text.replace("'", "''") + f"'::{kind}") for text in literals]
    values.append(f"NULL::{kind}")
    a, b, c, null = values
    shown_as = kind if both.is_native else _ODBC_SHOWS_AS.get(kind, kind)
    items = [expected(shown_as, both.texts(f"SELECT {value}")[0]) for value in values]
    domain, row = named(kind, "domain"), named(kind, "row")
    cases = dict(zip(values, items, strict=True)) | {f"({a})::{domain}": items[0]}
    as_text = [f"ROW({a}, {null}, {b})", f"ROW(1, {c})::{row}"]
    lists = {f"ARRAY[ROW(1, {c})::{row}]": both.texts(f"SELECT {as_text[1]}"), f"'{{}}'::{kind}[]": []}
    if kind not in _VECTORS:
        lists[f"ARRAY[{a}, {b}, {c}, {null}]"] = items
        lists[f"ARRAY[[{a}, {b}], [{c}, {null}]]"] = [items[:2], items[2:]]
        lists[f"ARRAY[({b})::{domain}, NULL]"] = [items[1], None]
        as_text.append(f"array_fill({a}, ARRAY[2], ARRAY[0])")  # A list cannot say that it begins at 0.
    cases |= lists if both.is_native else {}
    cases |= {sql: both.texts(f"SELECT {sql}")[0] for sql in [*as_text, *lists] if sql not in cases}
    assert dict(zip(cases, both.answers(cases), strict=True)) == cases


def test_the_ends_of_time(both):
    ends = ["infinity", "-infinity", "0044-03-15 BC", "12345-01-02"]
    assert both.answers([f"'{end}'::date" for end in ends]) == ends


def test_a_number_in_params_keeps_every_digit(both):
    long = "12345678901234567890.1234567890"
    params = f'{{"n": {long}, "cents": 0.10, "list": [1.50, 0.10], "object": {{"k": [2.00]}}}}'
    columns = {"CAST(:n AS numeric)": long, "CAST(:cents AS text)": "0.10"}
    if both.is_native:
        columns |= {":list::numeric[]": ["1.50", "0.10"], ":object::jsonb #>> '{k,0}'": "2.00"}
    for sql, value in columns.items():
        assert both.server.ok("run_query", sql=f"SELECT {sql} AS v", params=params)["rows"] == [{"v": value}]


def test_a_decimal_is_bound_exactly(both):
    long = Decimal("12345678901234567890.1234567890")
    sent = [parameter(value) for value in (long, [[long], [None]], {"k": [long]})]
    sql = b"SELECT concat_ws(' ', $1 + 0, $2::numeric[], $3::jsonb)"
    result = both.connection.pgconn.exec_params(sql, *zip(*sent, strict=True))
    assert result.get_value(0, 0).decode() == f'{long} {{{{{long}}},{{NULL}}}} {{"k": [{long}]}}'
